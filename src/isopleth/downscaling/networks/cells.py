"""Fields as lists of coarse cells, for layers that have weights of their own in each cell.

A list is (cell, sample, feature), so that one batched product applies every cell's weights.
Coarse fields are (sample, channel, y, x) with a margin, or a window for each cell: (sample, cell, channel, y, x).
"""

import torch
from torch import Tensor


def to_cells(fields: Tensor, factor: int = 1) -> Tensor:
    """(sample, channel, y, x) as (cell, sample, channel, fine cell within it)."""
    samples, channels, rows, columns = fields.shape
    blocks = fields.reshape(samples, channels, rows // factor, factor, columns // factor, factor)
    return blocks.permute(2, 4, 0, 1, 3, 5).reshape(rows * columns // factor**2, samples, channels, factor**2)


def from_cells(cells: Tensor, shape: tuple[int, int], factor: int) -> Tensor:
    """The inverse of `to_cells`, for `shape` coarse cells. The last two axes may be joined."""
    blocks = cells.reshape(*shape, cells.shape[1], -1, factor, factor)
    return blocks.permute(2, 3, 0, 4, 1, 5).reshape(cells.shape[1], -1, shape[0] * factor, shape[1] * factor)


def trim(fields: Tensor, cells: int) -> Tensor:
    """Without so many rows and columns on each side."""
    return fields[..., cells : fields.shape[-2] - cells, cells : fields.shape[-1] - cells]


def side_by_side(fields: Tensor) -> Tensor:
    """Windows without a margin as one row of cells. Other fields stay as they are."""
    return fields.permute(0, 2, 3, 1, 4).flatten(3) if fields.ndim == 5 else fields


def distances(radius: int) -> Tensor:
    """From the centre of a stencil to each of its cells, row by row."""
    steps = torch.arange(-radius, radius + 1.0)
    return torch.hypot(steps[:, None], steps).flatten()


def stencils(fields: Tensor, radius: int, contrast: Tensor) -> Tensor:
    """(cell, sample, channel, neighbour) of fields that have a margin of `radius`.

    The centre holds the cell's own value. The others hold their difference from it over `contrast`, which
    has one number a channel: fine detail follows gradients, which are small beside the values themselves.
    """
    side = 2 * radius + 1
    if fields.ndim == 5:
        windows = fields.transpose(0, 1)
    else:
        windows = fields.unfold(2, side, 1).unfold(3, side, 1).permute(2, 3, 0, 1, 4, 5)
    stencil = windows.clone(memory_format=torch.contiguous_format).view(
        -1, len(fields), len(contrast), side**2
    )
    centre = stencil[..., side**2 // 2].clone()
    stencil.sub_(centre[..., None]).div_(contrast[:, None])
    stencil[..., side**2 // 2] = centre
    return stencil


def contrast_of(fields: Tensor) -> Tensor:
    """Each channel's root mean square difference between adjacent cells; 1 where there is none."""
    along_y, along_x = (fields.diff(dim=axis).square().nanmean((0, 2, 3)) for axis in (2, 3))
    squares = (along_y + along_x) / 2
    return torch.where(squares > 0, squares**0.5, 1.0)


class CellIndex:
    """Where a batch's tiles lie in the domain, and so which cells' weights they use.

    Tiles at one place share their weights. Tiles at different places are joined into one list of cells,
    with one sample each. `corners` are (sample, 2), or one row if all share it, or None for the whole domain.
    Columns wrap.
    """

    def __init__(self, corners: Tensor | None, tile: tuple[int, int], domain: tuple[int, int]) -> None:
        self.tile = tile
        self.cells = tile[0] * tile[1]
        self.shared = corners is None or len(corners) == 1
        self.index: Tensor | None = None
        if corners is not None:
            rows = torch.arange(tile[0], device=corners.device)[:, None, None] + corners[:, 0]
            columns = (torch.arange(tile[1], device=corners.device)[:, None] + corners[:, 1]) % domain[1]
            self.index = (rows * domain[1] + columns).flatten()

    def select(self, weights: Tensor) -> Tensor:
        """The tiles' part of weights whose first axis is the domain's cells."""
        return weights if self.index is None else weights.index_select(0, self.index)

    def field(self, values: Tensor, factor: int = 1) -> Tensor:
        """The tiles' part of values (cell, 1, ...) that never change, as (sample or 1, channel, y, x)."""
        return from_cells(self.part(self.select(values)), self.tile, factor)

    def join(self, cells: Tensor) -> Tensor:
        return cells if self.shared else cells.flatten(0, 1)[:, None]

    def part(self, cells: Tensor) -> Tensor:
        return cells if self.shared else cells.view(self.cells, -1, *cells.shape[2:])
