"""GeoAN (Song et al. 2025, Earth System Science Data 17, 1501), reimplemented from a description.

Two streams on the coarse grid carry weather and terrain. Tensors are (sample, y, x, channel) throughout, so
convolutions run channels-last and norms read them in place. Every norm is over one cell's channels.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from isopleth.downscaling.networks.cells import CellIndex, from_cells
from isopleth.downscaling.networks.geoan_attention import CrossAttention

LARGEST_HALO = 96
"""In coarse cells. A deep network reaches further in theory, but hardly in effect."""


def _fold(x: Tensor, factor: int) -> Tensor:
    """Each block of `factor` × `factor` cells as one cell."""
    samples, rows, columns, channels = x.shape
    blocks = x.reshape(samples, rows // factor, factor, columns // factor, factor * channels).transpose(2, 3)
    return blocks.reshape(samples, rows // factor, columns // factor, factor**2 * channels)


def _unfold(x: Tensor, factor: int) -> Tensor:
    """The inverse of `_fold`: a pixel shuffle."""
    samples, rows, columns, channels = x.shape
    blocks = x.reshape(samples, rows, columns, factor, channels // factor).transpose(2, 3)
    return blocks.reshape(samples, rows * factor, columns * factor, channels // factor**2)


class _Conv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)
        self.weight.data = self.weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _stem(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(_Conv(inputs, width), nn.LayerNorm(width), nn.SiLU(), _Conv(width, width))


class _Stream(nn.Module):
    """One stream's part of a block: down by 2, and later a feed-forward layer and up again."""

    def __init__(self, width: int, expansion: int, goes_on: bool = True) -> None:
        super().__init__()
        inner = 2 * width
        hidden = inner * expansion
        self.down = nn.Linear(4 * width, inner)
        self.norm = nn.LayerNorm(inner)
        if goes_on:
            self.feed = nn.Sequential(
                nn.LayerNorm(inner), _Conv(inner, hidden), nn.SiLU(), _Conv(hidden, inner)
            )
            self.up = nn.Linear(inner, 4 * width)

    def finish(self, x: Tensor) -> Tensor:
        return _unfold(self.up(x + self.feed(x)), 2)


class _Block(nn.Module):
    """Nothing reads the terrain after the last block, so that one has no layers to update it."""

    def __init__(self, width: int, window: int, heads: int, expansion: int, last: bool) -> None:
        super().__init__()
        self.last = last
        self.weather = _Stream(width, expansion)
        self.terrain = _Stream(width, expansion, goes_on=not last)
        self.attention = CrossAttention(2 * width, window, heads)

    def forward(self, weather: Tensor, terrain: Tensor) -> tuple[Tensor, Tensor]:
        air = self.weather.down(_fold(weather, 2))
        ground = self.terrain.down(_fold(terrain, 2))
        air = air + self.attention(self.weather.norm(air), self.terrain.norm(ground))
        weather = weather + self.weather.finish(air)
        if self.last:
            return weather, terrain
        return weather, terrain + self.terrain.finish(ground)


def _even(x: Tensor) -> Tensor:
    """With a row and a column of zeros added where their number is odd."""
    return F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2))


class GeoANBody(nn.Module):
    """The two stems and the blocks, which give `width` features in each coarse cell."""

    def __init__(
        self, inputs: int, statics: int, width: int, windows: Sequence[int], heads: int, expansion: int
    ) -> None:
        super().__init__()
        self.weather = _stem(inputs, width)
        self.terrain = _stem(statics, width)
        self.blocks = nn.ModuleList(
            _Block(width, window, heads, expansion, last=k == len(windows))
            for k, window in enumerate(windows, 1)
        )
        self.norm = nn.LayerNorm(width)

    def attend(self, stem: Tensor, ground: Tensor) -> Tensor:
        """The features, from what the two stems give."""
        weather = stem
        for block in self.blocks:
            weather, ground = block(weather, ground)
        return self.norm(weather) + stem


class GeoANEncoder(GeoANBody):
    """GeoAN without its head, for a method that has its own."""

    def forward(self, weather: Tensor, terrain: Tensor) -> Tensor:
        """The features, from fields (sample, y, x, channel). One sample of terrain serves for all."""
        features = self.attend(self.weather(_even(weather)), self.terrain(_even(terrain)))
        return features[:, : weather.shape[1], : weather.shape[2]]


class GeoAN(GeoANBody):
    """A correction to the first guess, on a domain of any size. Only `own_weights` belong to one grid."""

    def __init__(
        self,
        *,
        inputs: int,
        outputs: int,
        statics: int,
        factor: int,
        width: int,
        windows: Sequence[int],
        heads: int,
        expansion: int,
        shape: tuple[int, int] = (0, 0),
        own_weights: bool = False,
        details: int | None = None,
        layers: int = 1,
        patterns: int = 0,
        **_: Any,
    ) -> None:
        weather = inputs + 4 + (details or outputs) * factor**2
        super().__init__(weather, statics * factor**2, width, windows, heads, expansion)
        self.factor = factor
        self.outputs = layers * outputs
        self.tied_to_grid = own_weights
        # In coarse cells: the period of the windows' lattice, and how far a cell's result can see.
        self.stride = 4 * math.lcm(*windows)
        self.halo = min(3 + sum(4 * window + 3 for window in windows), LARGEST_HALO)
        self.head = _Conv(width, self.outputs * factor**2)
        self.slopes = nn.Linear(width, self.outputs * statics)
        with torch.no_grad():  # small, so that training starts near the first guess
            for parameter in (*self.head.parameters(), *self.slopes.parameters()):
                parameter.mul_(0.05)
        self.patterns = nn.Linear(patterns, width, bias=False) if patterns else None
        if own_weights:
            self.embedding = nn.Parameter(0.3 * torch.randn(math.prod(shape), 1, 2 * width))
            self.own_out = nn.Parameter(torch.zeros(math.prod(shape), width, self.outputs * factor**2))

    def forward(
        self,
        *,
        coarse: Tensor,
        detail: Tensor,
        terrain: Tensor,
        time: Tensor,
        place: CellIndex | None = None,
        patterns: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        rows, columns = coarse.shape[-2:]
        if terrain.stride(0) == 0:  # the samples share it, so its stream runs once
            terrain = terrain[:1]
        coarse, detail, terrain, time = (x.permute(0, 2, 3, 1) for x in (coarse, detail, terrain, time))
        stem = self.weather(_even(torch.cat([coarse, time, _fold(detail, self.factor)], -1)))
        relief = _fold(terrain, self.factor)
        ground = self.terrain(_even(relief))
        if self.patterns:
            stem = stem + self.patterns(patterns)[:, None, None]
        per_cell = place if self.tied_to_grid else None
        if per_cell:
            for_weather, for_ground = _even(per_cell.field(self.embedding).permute(0, 2, 3, 1)).chunk(2, -1)
            stem = stem + for_weather
            ground = ground + for_ground
        features = self.attend(stem, ground)[:, :rows, :columns]
        # The weather also sets a slope against each fine static field, as a lapse rate is one against height.
        slopes = self.slopes(features).unflatten(-1, (-1, self.outputs))
        sloped = torch.einsum("byxfs,byxso->byxfo", relief.unflatten(-1, (self.factor**2, -1)), slopes)
        fine = _unfold(self.head(features) + sloped.flatten(-2), self.factor).permute(0, 3, 1, 2)
        if not per_cell:
            return fine
        cells = per_cell.join(features.flatten(1, 2).transpose(0, 1)) @ per_cell.select(self.own_out)
        return fine + from_cells(per_cell.part(cells), per_cell.tile, self.factor)
