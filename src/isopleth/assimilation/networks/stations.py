"""Stations as tensors: a list of points, and maps sampled at them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor


class Stations(NamedTuple):
    """Reports as points. Times run backwards from the analysis; values are in background errors."""

    cell: Tensor  # (batch, sites, 2): fractional row and column
    position: Tensor  # (batch, sites, 3): Cartesian, km
    height: Tensor  # (batch, sites, 2): km above sea level, and above the grid's terrain
    departure: Tensor  # (batch, sites, times, observed): report - background, zero where missing
    inverse_error: Tensor  # (batch, sites, times, observed): 1 / the report's error, zero where missing


class Places(NamedTuple):
    """Points at which an analysis is wanted, described like stations."""

    cell: Tensor
    position: Tensor
    height: Tensor


def spans(sizes: Sequence[int]) -> list[slice]:
    """Where each of some consecutive groups lies."""
    return [slice(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True)]


def sample_bilinear(maps: Tensor, index: Tensor) -> Tensor:
    """Values of maps (batch, rows, columns, channels) at fractional indices (batch, sites, 2)."""
    batch, rows, columns, channels = maps.shape
    corners = []
    shares = []
    for position, size in zip(index.unbind(-1), (rows, columns), strict=True):
        position = position.clamp(0, size - 1)
        low = position.floor()
        corners.append(torch.stack([low, (low + 1).clamp(max=size - 1)], -1).long())
        shares.append(torch.stack([1 - (position - low), position - low], -1).to(maps.dtype))
    first = torch.arange(batch, device=maps.device).view(-1, 1, 1, 1) * rows * columns
    cell = first + corners[0][..., :, None] * columns + corners[1][..., None, :]
    values = maps.reshape(-1, channels).index_select(0, cell.flatten()).view(*cell.shape, channels)
    return (values * (shares[0][..., :, None] * shares[1][..., None, :])[..., None]).sum((2, 3))
