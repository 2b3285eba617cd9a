"""A whole fine grid from tiles of blocks."""

from collections.abc import Callable
from types import EllipsisType

import numpy as np

from isopleth.data.tiles import cover
from isopleth.progress import track
from isopleth.tasks.downscale.lattice import Lattice

_BLOCKS_A_SIDE = 64

Tile = tuple[int, int]


def in_tiles(
    lattice: Lattice,
    predict: Callable[[Tile, Tile], np.ndarray],
    tile: int | None = None,
    halo: int = 0,
    stride: int = 1,
) -> np.ndarray:
    """Join `predict(origin, shape)`, whose arguments count blocks, into (..., y, x) on the lattice's grid.

    `tile` counts fine cells. Tiles and halos grow to multiples of `stride`, so that a network's windows fall
    on the same cells in every tile.
    """
    factor = lattice.factor
    side = -(-tile // factor) if tile else max(_BLOCKS_A_SIDE, 2 * halo)
    side, halo = (-(-blocks // stride) * stride for blocks in (side, halo))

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
    return lattice.unpad(canvas)
