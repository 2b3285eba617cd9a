"""Isopleth's own downscaling network: a gated MLP that all coarse cells share, between weights of their own.

Each cell reads its neighbours, the time and the first guess's detail, and corrects its fine cells. The gates
multiply features, as weather does: a coast shows in the temperature when the wind blows across it.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from isopleth.downscaling.networks.cells import CellIndex, distances, from_cells, stencils, to_cells
from isopleth.downscaling.networks.noise import TABLE_ROWS, mix, table_rows

_MOST_OWN = 2**24  # weights, unless they are asked for
_DATE_BLUR = 2 * math.pi * 25 / 365  # in training the date is off by up to 25 days, so it cannot name a storm


class _Dropout(nn.Module):
    """Masks from a fixed table, chosen by a sample's seed: the same on any rank, and cheaper than drawing."""

    masks: Tensor

    def __init__(self, width: int, fraction: float) -> None:
        super().__init__()
        draws = torch.rand(TABLE_ROWS, width, generator=torch.Generator().manual_seed(0))
        self.register_buffer("masks", (draws >= fraction) / (1 - fraction), persistent=False)

    def forward(self, x: Tensor, rows: Tensor | None) -> Tensor:
        return x if rows is None else x * self.masks.index_select(0, rows).view_as(x)


class _Gated(nn.Module):
    def __init__(self, cells: int, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.gate_embedding = nn.Parameter(torch.zeros(cells, 1, width))

    def forward(self, x: Tensor, place: CellIndex, dropout: _Dropout, rows: Tensor | None) -> Tensor:
        normed = F.layer_norm(x, x.shape[-1:])
        gate = F.relu(self.gate(normed) + place.select(self.gate_embedding))
        return x + self.out(dropout(gate * self.value(normed), rows))


class StencilNet(nn.Module):
    """A correction to the first guess; zero in a new network. Tiles have no seams, since cells are independent.

    A cell's own weights are added to shared ones and start at zero, so weight decay pulls cells together.
    Without them a cell has only its offsets, and reads its terrain.
    """

    tied_to_grid = True
    cpu_budget_share = 0.4  # of the usual bytes of activations; its cells alone keep a CPU busy
    fading: Tensor

    def __init__(
        self,
        *,
        inputs: int,
        outputs: int,
        statics: int,
        factor: int,
        shape: tuple[int, int],
        width: int,
        depth: int,
        radius: int,
        dropout: float,
        own_weights: str | None = None,
        layers: int = 1,
        patterns: int = 0,
        **_: Any,
    ) -> None:
        super().__init__()
        self.factor = factor
        self.shape = shape
        self.margin = radius
        cells = shape[0] * shape[1]
        fine = outputs * factor**2
        features = inputs * (2 * radius + 1) ** 2 + 8 + fine
        sizes = {"all": features + fine, "output": layers * fine, "none": 0}
        affordable = [name for name, size in sizes.items() if cells * size * width <= _MOST_OWN]
        self.per_cell = own_weights or next(name for name in affordable if name != "all" or layers == 1)
        if self.per_cell == "none":
            features += statics * factor**2
        self.shared_in = nn.Parameter(torch.empty(features, width).uniform_(-1, 1) / math.sqrt(features))
        self.own_in = nn.Parameter(torch.zeros(cells, features, width)) if self.per_cell == "all" else None
        self.patterns = nn.Linear(patterns, width, bias=False) if patterns else None
        self.embedding = nn.Parameter(0.3 * torch.randn(cells, 1, width))
        self.layers = nn.ModuleList(_Gated(cells, width) for _ in range(depth))
        self.shared_out = nn.Parameter(torch.zeros(width, layers * fine))
        self.own_out = (
            nn.Parameter(torch.zeros(cells, width, layers * fine)) if self.per_cell != "none" else None
        )
        self.dropout = _Dropout(width, dropout)
        self.register_buffer("fading", 1 / distances(radius).clamp(min=1), persistent=False)

    def forward(
        self,
        *,
        coarse: Tensor,
        contrast: Tensor,
        detail: Tensor,
        time: Tensor,
        terrain: Tensor,
        place: CellIndex,
        patterns: Tensor | None,
        seeds: Tensor | None,
        **_: Any,
    ) -> Tensor:
        seeds = seeds if self.training else None
        features = [
            (stencils(coarse, self.margin, contrast) * self.fading).flatten(2),
            self._harmonics(time, seeds),
            to_cells(detail, self.factor).flatten(2),
        ]
        if self.per_cell == "none":
            features.append(to_cells(terrain, self.factor).flatten(2))
        joined = place.join(torch.cat(features, 2))
        masks = self._masks(seeds, place.cells)
        if self.own_in is None:
            x = place.select(self.embedding) + joined @ self.shared_in
        else:
            x = torch.baddbmm(
                place.select(self.embedding), joined, place.select(self.own_in) + self.shared_in
            )
        if self.patterns:
            x = x + place.join(self.patterns(patterns).expand(place.cells, -1, -1))
        for layer, rows in zip(self.layers, masks[1:], strict=True):
            x = layer(x, place, self.dropout, rows)
        weights = self.shared_out if self.own_out is None else place.select(self.own_out) + self.shared_out
        return from_cells(place.part(self.dropout(x, masks[0]) @ weights), place.tile, self.factor)

    def _masks(self, seeds: Tensor | None, cells: int) -> list[Tensor | None]:
        """For each use of dropout, the table's row for every cell and sample."""
        uses = len(self.layers) + 1
        if seeds is None:
            return [None] * uses
        return list(table_rows(seeds, uses, cells).flatten(1))

    @staticmethod
    def _harmonics(time: Tensor, seeds: Tensor | None) -> Tensor:
        """Two harmonics of the day and two of the year, (cell, sample, 8)."""
        time = time.flatten(2).permute(2, 0, 1)
        cos = time[..., ::2]
        sin = time[..., 1::2]
        if seeds is not None:
            turn = F.pad((mix(seeds).to(time.dtype)[:, None] / 2**30 - 1) * _DATE_BLUR, (1, 0))
            turned_cos = cos * turn.cos() - sin * turn.sin()
            sin = sin * turn.cos() + cos * turn.sin()
            cos = turned_cos
        return torch.cat([cos, sin, cos**2 - sin**2, 2 * cos * sin], 2)
