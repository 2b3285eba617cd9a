"""How the fine grid is divided into coarse cells, and how an input reaches those cells."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType

import numpy as np

from isopleth.data.domain import Domain
from isopleth.data.grid import Grid
from isopleth.data.regrid import coarsen_grid, positions, spacing
from isopleth.data.tiles import cover
from isopleth.errors import IsoplethError
from isopleth.progress import track

_BLOCKS_A_SIDE = 64

Tile = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Lattice:
    """Blocks of `factor` × `factor` fine cells that cover a grid. Models see one input value a block.

    The first block starts `offset` rows and columns before the grid. The canvas is the grid padded to whole
    blocks; on a periodic grid its columns are turned instead. The input is held on `surrounded`: the blocks, and
    `reach` more rows before and after them, and more columns before and after.
    """

    grid: Grid
    factor: int
    offset: tuple[int, int]
    reach: tuple[int, int, int, int] = (0, 0, 0, 0)

    @classmethod
    def under(cls, coarse: Grid, fine: Grid, factor: int) -> "Lattice":
        """The lattice whose blocks lie closest to the coarse cells: exactly on them, if the grids nest."""
        corner = np.array(positions(coarse, fine))[:, 0, 0]  # of the first fine cell, in coarse cells
        row, column = (np.floor((corner + 0.5) * factor - 0.25).astype(int) % factor).tolist()
        return cls(fine, factor, (row, column))

    def reaching(self, coarse: Grid, most: int) -> "Lattice":
        """With as much of its surroundings as the coarse grid covers, up to so many blocks on each side."""
        across = 0 if self.periodic else most
        widest = replace(self, reach=(most, most, across, across))
        covered = ~np.isnan(positions(coarse, widest.surrounded)[0])
        rows = covered.any(1)
        columns = covered.any(0)
        top, bottom = (int(side[:most].sum()) for side in (rows, rows[::-1]))
        left, right = (int(side[:across].sum()) for side in (columns, columns[::-1]))
        return replace(self, reach=(top, bottom, left, right))

    @property
    def domain(self) -> Domain:
        """Where the output lies."""
        return self.grid

    @cached_property
    def periodic(self) -> bool:
        return self.grid.periodic and len(self.grid.x) % self.factor == 0

    @property
    def wraps(self) -> bool:
        """Whether the input's columns do."""
        return self.periodic

    @cached_property
    def shape(self) -> tuple[int, int]:
        """In blocks."""
        rows, columns = (math.ceil(cells / self.factor) for cells in np.add(self.grid.shape, self.offset))
        if self.periodic:
            columns = len(self.grid.x) // self.factor
        return rows, columns

    @cached_property
    def canvas(self) -> Grid:
        """The grid, continued at the same spacing into the padding."""
        rows_after, columns_after = np.multiply(self.shape, self.factor) - self.offset - self.grid.shape
        return continued(self.grid, (self.offset[0], rows_after, self.offset[1], columns_after))

    @cached_property
    def blocks(self) -> Grid:
        return coarsen_grid(self.canvas, self.factor)

    @cached_property
    def surrounded(self) -> Grid:
        return continued(self.blocks, self.reach)

    @cached_property
    def longitude(self) -> np.ndarray:
        """Of the blocks, in radians."""
        return np.deg2rad(self.blocks.longitude)

    def pad(self, fields: np.ndarray) -> np.ndarray:
        """(..., y, x) from the grid to the canvas. The padding repeats the edge."""
        rows, columns = (
            np.arange(size) - offset for size, offset in zip(self.inside.shape, self.offset, strict=True)
        )
        return fields.take(rows, -2, mode="clip").take(columns, -1, mode="wrap" if self.periodic else "clip")

    def unpad(self, fields: np.ndarray) -> np.ndarray:
        rows, columns = (
            np.arange(size) + offset for size, offset in zip(self.grid.shape, self.offset, strict=True)
        )
        return fields.take(rows, -2).take(columns, -1, mode="wrap")

    def core(self, fields: np.ndarray) -> np.ndarray:
        """The input on the blocks alone."""
        return self.around(fields, (0, 0), self.shape, 0)

    def reached_by(self, mask: np.ndarray) -> np.ndarray:
        """From a mask of the input's cells, that of the domain under them."""
        return self.unpad(self.core(mask).repeat(self.factor, -2).repeat(self.factor, -1))

    @cached_property
    def inside(self) -> np.ndarray:
        """False in the canvas's padding."""
        inside = np.zeros(np.multiply(self.shape, self.factor), bool)
        top, left = self.offset
        rows, columns = self.grid.shape
        inside[top : top + rows, slice(None) if self.periodic else slice(left, left + columns)] = True
        return inside

    def cut(
        self,
        fields: np.ndarray,
        origin: Sequence[int],
        shape: Sequence[int],
        margin: int = 0,
        fine: bool = False,
    ) -> np.ndarray:
        """A tile of blocks, or of the canvas if `fine`, with a margin. Beyond an edge it repeats or wraps."""
        unit = self.factor if fine else 1
        rows, columns = (
            np.arange((start - margin) * unit, (start + size + margin) * unit)
            for start, size in zip(origin, shape, strict=True)
        )
        return fields.take(rows, -2, mode="clip").take(columns, -1, mode="wrap" if self.periodic else "clip")

    def around(
        self, fields: np.ndarray, origin: Sequence[int], shape: Sequence[int], margin: int
    ) -> np.ndarray:
        """The input for a tile, with a margin that reaches into the surroundings."""
        return self.cut(fields, np.add(origin, self.reach[::2]).tolist(), shape, margin)

    def windows(self, fields: np.ndarray, cells: np.ndarray, margin: int) -> np.ndarray:
        """The input round each of some blocks, by their numbers: (time, cell, channel, y, x)."""
        row, column = np.divmod(cells, self.shape[1])
        return self._squares(
            fields, row + self.reach[0] - margin, column + self.reach[2] - margin, 2 * margin + 1
        )

    def _squares(self, fields: np.ndarray, top: np.ndarray, left: np.ndarray, side: int) -> np.ndarray:
        """Squares of the input, from the row and column of each one's corner: (time, square, channel, y, x)."""
        height, width = fields.shape[-2:]
        rows = (top[:, None] + np.arange(side)).clip(0, height - 1)
        columns = left[:, None] + np.arange(side)
        columns = columns % width if self.wraps else columns.clip(0, width - 1)
        flat = fields.reshape(*fields.shape[:2], -1)
        return flat.take(rows[:, :, None] * width + columns[:, None], -1).swapaxes(1, 2)


def continued(grid: Grid, more: Sequence[int]) -> Grid:
    """With more rows before and after, and more columns, at the same spacing. A negative number cuts some off."""

    def longer(values: np.ndarray, axis: int, before: int, after: int) -> np.ndarray:
        widths = [(0, 0)] * values.ndim
        widths[axis] = (before, max(after, 0))
        padded = np.pad(values, widths, "reflect", reflect_type="odd")
        return padded.take(np.arange(values.shape[axis] + before + after), axis)

    centres = grid.centres
    if centres is not None:
        longitude = np.unwrap(np.unwrap(centres[1], period=360, axis=1), period=360, axis=0)
        centres = longer(longer(np.stack([centres[0], longitude]), 1, *more[:2]), 2, *more[2:])
    return Grid(longer(grid.y, 0, *more[:2]), longer(grid.x, 0, *more[2:]), grid.crs, centres)


def in_tiles(
    lattice: Lattice,
    predict: Callable[[Tile, Tile], np.ndarray],
    tile: int | None = None,
    halo: int = 0,
    stride: int = 1,
) -> np.ndarray:
    """Join `predict(origin, shape)`, whose arguments count blocks, into (..., y, x) on the lattice's canvas.

    `tile` counts fine cells. Tiles and halos grow to multiples of `stride`, so that a network's windows fall
    on the same cells in every tile.
    """
    factor = lattice.factor
    side = math.ceil(tile / factor) if tile else max(_BLOCKS_A_SIDE, 2 * halo)
    side, halo = (math.ceil(blocks / stride) * stride for blocks in (side, halo))

    def fine(parts: tuple[slice, slice]) -> tuple[EllipsisType, slice, slice]:
        rows, columns = (slice(part.start * factor, part.stop * factor) for part in parts)
        return ..., rows, columns

    canvas = None
    for window in track(cover(lattice.shape, side, halo, lattice.periodic), "Tiles"):
        values = predict(
            (int(window.rows[0]), int(window.columns[0])), (len(window.rows), len(window.columns))
        )
        if canvas is None:
            canvas = np.empty((*values.shape[:-2], *lattice.canvas.shape), np.float32)
        canvas[fine(window.target)] = values[fine(window.core)]
    assert canvas is not None
    return canvas


def nearest_factor(coarse: Grid, fine: Grid) -> int:
    """The whole ratio of the grids' spacings. On a periodic grid it divides the columns, so that blocks wrap."""
    ratio = spacing(coarse) / spacing(fine)
    columns = len(fine.x)
    choices = [k for k in range(1, int(ratio) + 2) if not fine.periodic or columns % k == 0]
    return min(choices, key=lambda k: abs(k - ratio))


def covered_part(coarse: Grid, fine: Grid, what: str) -> tuple[slice, slice]:
    """A rectangle of fine cells that all lie in coarse cells. `what` names both grids, for messages."""
    outside = np.isnan(positions(coarse, fine)[0])
    reached = np.flatnonzero(~outside.all(0))
    if fine.periodic and (np.diff(reached) > 1).any():
        raise IsoplethError(
            f"{what}: the coarse grid ({coarse}) lies across the first meridian of the global fine grid. "
            "Cut the fine one to it, with `region`."
        )
    top = left = 0
    bottom, right = fine.shape
    while bottom - top > 1 and right - left > 1:
        part = outside[top:bottom, left:right]
        uncovered = [edge.mean() for edge in (part[0], part[-1], part[:, 0], part[:, -1])]
        if not any(uncovered):
            return slice(top, bottom), slice(left, right)
        worst = int(np.argmax(uncovered))  # that edge is cut off
        top += worst == 0
        bottom -= worst == 1
        left += worst == 2
        right -= worst == 3
    raise IsoplethError(f"{what}: the coarse grid ({coarse}) does not cover the fine one ({fine}).")


def cut_to(grid: Grid, cells: np.ndarray, more: int = 0) -> Grid:
    """The smallest crop that holds some cells, by their numbers, and `more` on each side. It may cross the seam."""
    width = len(grid.x)
    rows, columns = map(np.unique, np.divmod(cells, width))
    part = slice(max(rows[0] - more, 0), rows[-1] + more + 1)
    if not grid.periodic:
        return grid.crop(part, slice(max(columns[0] - more, 0), columns[-1] + more + 1))
    gaps = np.diff(columns, prepend=columns[-1] - width)
    if gaps.max() <= 2 * more + 2:
        return grid.crop(part, slice(None))
    unwrapped = columns[gaps.argmax()] - more + np.arange(width - gaps.max() + 1 + 2 * more)
    return Grid(grid.y[part], grid.x[unwrapped % width] + 360 * (unwrapped // width))


def fill_gaps(fields: np.ndarray) -> np.ndarray:
    """Give each missing cell of (..., y, x) the nearest value, in place. A field with no value stays missing."""
    missing = np.isnan(fields)
    if not missing.any():
        return fields
    from scipy.ndimage import distance_transform_edt

    last = None
    nearest = ()
    for index in map(tuple, np.argwhere(missing.any((-2, -1)) & ~missing.all((-2, -1)))):
        if last is None or not np.array_equal(missing[index], last):  # mostly the same sea in every field
            last = missing[index]
            nearest = tuple(distance_transform_edt(last, return_distances=False, return_indices=True))
        fields[index] = fields[index][nearest]
    return fields
