"""Random fields at several scales. A value depends on its key and its position alone, so tiles have no seams."""

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.data.domain import Points
from isopleth.data.grid import cartesian_km
from isopleth.downscaling.lattice import Lattice

SCALES = 5  # white noise, and then knots ever further apart
_SPACINGS = (2, 6, 18, 54)  # in fine cells, or in the usual distance between neighbouring stations
TABLE_ROWS = 4093  # a prime
_BITS = 0x7FFFFFFF


def mix(keys: Tensor) -> Tensor:
    """Scatter non-negative integers over 31 bits."""
    for multiplier in (0x2C1B3C6D, 0x297A2D39):
        keys = ((keys ^ (keys >> 15)) & _BITS) * multiplier
    return (keys >> 16) & _BITS


def period_of(lattice: Lattice) -> int:
    """After how many fine columns a lattice repeats; 0 if it does not."""
    return lattice.inside.shape[1] if lattice.periodic else 0


def table_rows(seeds: Tensor, uses: int, cells: int) -> Tensor:
    """(use, cell, sample): rows of a fixed table of random numbers, which follow from each sample's seed."""
    slots = torch.arange(uses * cells, device=seeds.device).view(uses, cells, 1)
    return mix(mix(seeds) + slots) % TABLE_ROWS


class GridNoise(nn.Module):
    """On a grid: a quadratic B-spline through independent normal values at knots, brought to unit variance."""

    normal: Tensor

    def __init__(self) -> None:
        super().__init__()
        quantiles = torch.special.ndtri((torch.arange(2**16, dtype=torch.float64) + 0.5) / 2**16)
        self.register_buffer("normal", quantiles.float(), persistent=False)

    def _at_knots(self, keys: Tensor, memory: Tensor, scale: int, knots: Tensor) -> Tensor:
        """(sample, member, channel, y, x) at numbered `knots` (sample or 1, y, x)."""
        channels = torch.arange(len(memory), device=keys.device)[:, None, None]
        places = mix(mix(knots)[:, None, None] + (channels * SCALES + scale))

        def at(step: int) -> Tensor:
            drawn = (keys[:, step, :, None, None, None] ^ places).mul_(0x2C1B3C6D).bitwise_right_shift_(15)
            return self.normal.index_select(0, drawn.bitwise_and_(0xFFFF).flatten()).view(drawn.shape)

        if keys.shape[1] == 1:
            return at(0)
        values = at(0) * memory[:, 0, None, None]
        for step in range(1, keys.shape[1]):
            values.addcmul_(at(step), memory[:, step, None, None])
        return values

    def forward(
        self,
        keys: Tensor,
        memory: Tensor,
        corners: Tensor,
        shape: tuple[int, int],
        period: int = 0,
        scales: int = SCALES,
    ) -> list[Tensor]:
        """For each scale, (sample, member, channel, *shape) of unit variance.

        `keys` are (sample, step, member), for the time itself and those before it, and `memory` (channel, step) is
        how much each step counts. `corners` are (sample or 1, 2), in fine cells. Columns repeat after `period`.
        """
        rows, columns = (corners[:, k, None] + torch.arange(shape[k], device=keys.device) for k in (0, 1))
        fields = [self._at_knots(keys, memory, 0, _numbered(rows, columns % period if period else columns))]
        for scale, spacing in enumerate(_SPACINGS[: scales - 1], 1):
            count = max(round(period / spacing), 3) if period else 0
            along_y, knots_y = self._spline(rows, spacing)
            along_x, knots_x = self._spline(columns, period / count if period else spacing)
            knots = self._at_knots(
                keys, memory, scale, _numbered(knots_y, knots_x % count if count else knots_x)
            )
            fields.append(
                along_y[:, None, None] @ (knots.flatten(1, 3) @ along_x.mT).unflatten(1, knots.shape[1:4])
            )
        return fields

    def _spline(self, cells: Tensor, spacing: float) -> tuple[Tensor, Tensor]:
        """Weights (sample, cell, knot) of unit length, and the knots' numbers."""
        places = cells.double() / spacing + 1
        first = places[:, :1].round().long() - 1
        knots = first + torch.arange(int(cells.shape[1] / spacing) + 4, device=cells.device)
        apart = (places[..., None] - knots[:, None]).abs()
        weights = torch.where(apart < 0.5, 0.75 - apart**2, (1.5 - apart).clamp(min=0) ** 2 / 2)
        return (weights / weights.norm(dim=2, keepdim=True)).to(self.normal.dtype), knots


def _numbered(rows: Tensor, columns: Tensor) -> Tensor:
    return mix(rows)[:, :, None] ^ columns[:, None]


class StationNoise(GridNoise):
    """At stations: trilinear between the knots of a lattice in space, which has no seam or pole."""

    knots: Tensor
    weights: Tensor

    def __init__(self, lattice: Lattice, points: Points) -> None:
        from scipy.spatial import KDTree

        super().__init__()
        places = lattice.pad(cartesian_km(points.latitude, points.longitude).T)[:, 0].T
        nearest = KDTree(places).query(places, 2)[0][:, 1].clip(1, 1000)
        places = places / (np.median(nearest) * np.array(_SPACINGS))[:, None, None, None] + 2**14
        corners = np.floor(places) + np.array(list(np.ndindex(2, 2, 2)))[:, None]
        weights = (1 - np.abs(places - corners)).prod(-1)
        x, y, z = torch.from_numpy(corners).long().unbind(-1)
        self.register_buffer("knots", mix(mix(x) ^ y) ^ z, persistent=False)
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        self.register_buffer("weights", torch.from_numpy(weights).float(), persistent=False)

    def forward(
        self,
        keys: Tensor,
        memory: Tensor,
        corners: Tensor,
        shape: tuple[int, int],
        period: int = 0,
        scales: int = SCALES,
    ) -> list[Tensor]:
        stations = corners[0, 1] + torch.arange(shape[1], device=keys.device)
        fields = [self._at_knots(keys, memory, 0, stations[None, None])]
        for scale, (knots, weights) in enumerate(zip(self.knots, self.weights, strict=True), 1):
            values = self._at_knots(keys, memory, scale, knots.index_select(1, stations)[None])
            fields.append((values * weights.index_select(1, stations)).sum(-2, keepdim=True))
        return fields
