"""Tiles: drawing them for training, and covering a domain with them for prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isopleth.data.grid import Grid
from isopleth.errors import IsoplethError


class TileSampler:
    """Draws a tile's (row, column), anywhere or from a chosen list. With no `tile` it is the whole domain."""

    def __init__(
        self, grid: Grid, tile: Sequence[int] | None, chosen: Sequence[Sequence[int]] | None, key: str
    ) -> None:
        self.shape = (tile[0], tile[1]) if tile else grid.shape
        rows, columns = grid.shape
        height, width = self.shape
        if height > rows or width > columns:
            raise IsoplethError(
                f"{key}.tile is {height}×{width}, larger than the domain of {rows}×{columns} cells."
            )
        self.limits = (rows - height + 1, columns if grid.periodic and tile else columns - width + 1)
        self.chosen = np.array(chosen or [], dtype=np.int64).reshape(-1, 2)
        for origin in self.chosen:
            if (origin < 0).any() or (origin >= self.limits).any():
                raise IsoplethError(
                    f"{key}.tiles: a {height}×{width} tile at {origin.tolist()} "
                    f"does not fit in the domain of {rows}×{columns} cells."
                )

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if len(self.chosen):
            return self.chosen[rng.integers(len(self.chosen))]
        return np.zeros(2, np.int64) if self.limits == (1, 1) else rng.integers(self.limits)


def crop(field: np.ndarray, origins: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Tiles of a field (..., y, x) that does not change, as (tile, ..., *shape). Columns wrap."""
    height, width = shape
    whole = field.shape[-1]

    def columns(start: int) -> slice | np.ndarray:
        if 0 <= start <= whole - width:
            return slice(start, start + width)  # several times faster
        return (start + np.arange(width)) % whole

    return np.stack([field[..., i : i + height, columns(j)] for i, j in origins])


@dataclass(frozen=True)
class Window:
    """A tile with its halo: `out[..., *w.target] = predict(w.cut(field))[..., *w.core]`."""

    rows: np.ndarray
    columns: np.ndarray
    core: tuple[slice, slice]
    target: tuple[slice, slice]

    def cut(self, field: np.ndarray) -> np.ndarray:
        return field[..., self.rows[:, None], self.columns]


def cover(shape: tuple[int, int], tile: int, halo: int, periodic: bool = False) -> list[Window]:
    """Windows whose cores cover a domain once. Halos stop at its edges, or wrap if it is periodic.

    There are no seams if `halo` reaches as far as the network sees and, where it strides, if both `tile` and
    `halo` are multiples of its stride.
    """

    def along(size: int, wraps: bool) -> list[tuple[np.ndarray, slice, slice]]:
        spans = []
        for start in range(0, size, tile):
            stop = min(start + tile, size)
            first = start - halo
            last = stop + halo
            if not wraps:
                first = max(first, 0)
                last = min(last, size)
            core = slice(start - first, stop - first)
            spans.append((np.arange(first, last) % size, core, slice(start, stop)))
        return spans

    return [
        Window(rows, columns, (core_y, core_x), (target_y, target_x))
        for rows, core_y, target_y in along(shape[0], False)
        for columns, core_x, target_x in along(shape[1], periodic)
    ]
