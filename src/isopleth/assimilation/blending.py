"""Overlapping tiles whose results fade into one another.

An analysis has no finite reach, since each report changes the weights of the others. So no halo makes tiles
agree exactly, and they are blended instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.tiles import cover

TILE = 384
HALO = 128
ALIGNMENT = 16  # a network with strides gives the same answer only to tiles that start on its multiples


@dataclass(frozen=True)
class Tile:
    rows: np.ndarray
    columns: np.ndarray
    weight: np.ndarray  # (y, x); over all tiles these sum to one

    @property
    def origin(self) -> np.ndarray:
        return np.array([self.rows[0], self.columns[0]])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def cut(self, field: np.ndarray) -> np.ndarray:
        return (
            field
            if field.shape[-2:] == self.shape and not self.origin.any()
            else field[..., self.rows, :][..., self.columns]
        )

    def add(self, total: np.ndarray, values: np.ndarray) -> None:
        """Add the tile's share of its values to the whole domain's."""
        if total.shape[-2:] == self.shape and not self.origin.any():
            total += values * self.weight
        else:
            total[..., self.rows[:, None], self.columns] += values * self.weight

    def holds(self, grid: Grid, points: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which of some points it holds, their fractional rows and columns in it, and their weights."""
        cell = np.stack(grid.locate(points.latitude, points.longitude), -1) - self.origin + 0.5
        cell = np.where(np.isclose(cell, self.shape), cell - 1e-6, cell) % grid.shape
        held = np.flatnonzero((cell < self.shape).all(1))
        return held, cell[held] - 0.5, self.weight[*cell[held].astype(int).T]


def _fade(length: int, core: slice, halo: int) -> np.ndarray:
    """Weights that fall from 1 to 0 across each end of the core that has a halo beyond it."""
    cells = np.arange(length) + 0.5
    weight = np.ones(length)
    for inward, open_end in ((cells - core.start, core.start > 0), (core.stop - cells, core.stop < length)):
        if open_end:
            weight *= np.sin(np.pi / 2 * (inward / halo + 0.5).clip(0, 1)) ** 2
    return weight


def blended_tiles(grid: Grid, tile: int | None = None) -> Iterator[Tile]:
    """Tiles of about `tile` cells a side, and their halos."""
    side = -(-(tile or TILE) // ALIGNMENT) * ALIGNMENT
    halo = HALO
    if grid.periodic:  # a tile that met itself round the globe would hold a station twice
        side, halo = (_aligned(min(size, grid.shape[1] // share)) for size, share in ((side, 2), (halo, 4)))
    windows = cover(grid.shape, side, halo, grid.periodic)
    fades = [(_fade(len(w.rows), w.core[0], halo), _fade(len(w.columns), w.core[1], halo)) for w in windows]
    total = np.zeros(grid.shape)
    for window, fade in zip(windows, fades, strict=True):
        total[window.rows[:, None], window.columns] += np.outer(*fade)
    for window, fade in zip(windows, fades, strict=True):
        yield Tile(window.rows, window.columns, (np.outer(*fade) / window.cut(total)).astype(np.float32))


def _aligned(cells: int) -> int:
    return cells // ALIGNMENT * ALIGNMENT or max(cells, 1)
