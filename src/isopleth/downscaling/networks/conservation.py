"""Making the area mean over each coarse cell equal the coarse value."""

import numpy as np
import torch
from torch import Tensor

from isopleth.data.regrid import in_blocks
from isopleth.downscaling.lattice import Lattice

_TRACE = 0.01  # mm; rain for a block that was predicted dry is spread evenly
MEMBERS_TRACE = 1e-9  # a member's dry cells stay dry


def area_shares(lattice: Lattice, known: np.ndarray) -> np.ndarray:
    """Each `known` cell's share of its block's known area, on the canvas.

    A block that the grid's edge cuts has no shares, since its coarse value also stands for what lies outside.
    """
    whole = in_blocks(lattice.inside, lattice.factor).all((-3, -1), keepdims=True)
    area = in_blocks(lattice.pad(lattice.grid.area) * known, lattice.factor) * whole
    totals = area.sum((-3, -1), keepdims=True)
    return (area / np.where(totals > 0, totals, 1)).reshape(known.shape).astype(np.float32)


def conserve_fields(
    lattice: Lattice,
    fine: np.ndarray,
    coarse: np.ndarray,
    known: np.ndarray,
    rain: Tensor,
    trace: float = _TRACE,
) -> np.ndarray:
    """`conserve` for whole fields on the lattice's grid, over the `known` cells."""
    arrays = lattice.pad(fine), coarse, area_shares(lattice, lattice.pad(known))
    padded, wanted, shares = map(torch.from_numpy, arrays)
    return lattice.unpad(conserve(padded, wanted, shares, rain, trace).numpy())


def conserve(fine: Tensor, coarse: Tensor, shares: Tensor, rain: Tensor, trace: float = _TRACE) -> Tensor:
    """Shift each block of (..., channel, y, x), or scale it where it is `rain`, which so stays positive."""
    rows, columns = coarse.shape[-2:]
    factor = fine.shape[-1] // columns
    blocks, shares = (x.reshape(*x.shape[:-2], rows, factor, columns, factor) for x in (fine, shares))
    wanted = coarse[..., None, :, None]
    rain = rain[..., None, None]
    excess = ((blocks - wanted) * shares).sum((-3, -1), keepdim=True)
    scaled = (
        (blocks + trace)
        * wanted.clamp(min=0)
        / ((blocks + trace) * shares).sum((-3, -1), keepdim=True).clamp(min=trace)
    )
    scaled = torch.where(scaled < 1e3 * MEMBERS_TRACE, 0, scaled) if trace == MEMBERS_TRACE else scaled
    return torch.where(rain & (shares.sum((-3, -1), keepdim=True) > 0), scaled, blocks - excess).reshape(
        fine.shape
    )


def spill_over(rain: Tensor, shares: Tensor, ceiling: float, factor: int) -> Tensor:
    """Rain (..., y, x) under a ceiling, with each block's mean kept.

    What is cut off goes to the block's other cells, in proportion to their room. A block whose own mean is over the
    ceiling is left as it is.
    """
    blocks, shares = (x.unflatten(-1, (-1, factor)).unflatten(-3, (-1, factor)) for x in (rain, shares))
    cut = blocks.clamp(max=ceiling)
    excess = ((blocks - cut) * shares).sum((-3, -1), keepdim=True)
    room = ((ceiling - cut) * shares).sum((-3, -1), keepdim=True)
    spilt = cut + (ceiling - cut) * excess / room
    return torch.where((excess > 0) & (excess < room), spilt, blocks).reshape(rain.shape)
