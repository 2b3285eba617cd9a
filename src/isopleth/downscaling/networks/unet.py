"""A U-Net (Ronneberger et al. 2015) on the fine grid. Its convolutions are padded, so it keeps the grid's size."""

import math
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _convolutions(inputs: int, outputs: int) -> nn.Sequential:
    first = nn.Conv2d(inputs, outputs, 3, padding=1)
    second = nn.Conv2d(outputs, outputs, 3, padding=1)
    for layer in (first, second):
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


def _channels_last(features: Tensor) -> Tensor:
    return features.contiguous(memory_format=torch.channels_last)


class UNet(nn.Module):
    """A correction to the first guess, zero in a new network, on a domain of any size.

    `detail` has `details` channels, or as many as the output. Coarse inputs are projected to `width` channels before
    they are spread over their fine cells, so many of them cost little memory.
    """

    def __init__(
        self,
        *,
        inputs: int,
        outputs: int,
        statics: int,
        factor: int,
        width: int,
        depth: int,
        details: int | None = None,
        layers: int = 1,
        patterns: int = 0,
        **_: Any,
    ) -> None:
        super().__init__()
        self.factor = factor
        self.deepest_cell = 2**depth  # in fine cells
        # In coarse cells: the period of the pooling, and how far a cell's result can see.
        self.stride = math.lcm(self.deepest_cell, factor) // factor
        self.halo = math.ceil(7 * self.deepest_cell / factor)
        widths = [width * 2**level for level in range(depth + 1)]
        self.weather = nn.Conv2d(inputs + 4, width, 1)
        self.patterns = nn.Linear(patterns, width, bias=False) if patterns else None
        self.first = _convolutions(width + (details or outputs) + statics, width)
        self.contracting = nn.ModuleList(_convolutions(narrow, wide) for narrow, wide in pairwise(widths))
        self.doubling = nn.ModuleList(
            nn.ConvTranspose2d(2 * narrow, narrow, 2, 2) for narrow in widths[-2::-1]
        )
        self.expanding = nn.ModuleList(_convolutions(2 * narrow, narrow) for narrow in widths[-2::-1])
        self.head = nn.Conv2d(width, layers * outputs, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self,
        *,
        coarse: Tensor,
        detail: Tensor,
        terrain: Tensor,
        time: Tensor,
        patterns: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        rows, columns = detail.shape[-2:]
        weather = self.weather(torch.cat([coarse, time], 1))
        if self.patterns:
            weather = weather + self.patterns(patterns)[..., None, None]
        weather = F.interpolate(_channels_last(weather), (rows, columns), mode="nearest-exact")
        features = torch.cat([weather, _channels_last(torch.cat([detail, terrain], 1))], 1)
        padding = (0, -columns % self.deepest_cell, 0, -rows % self.deepest_cell)
        if any(padding):
            features = F.pad(features, padding)
        features = self.first(_channels_last(features))
        skipped = []
        for convolutions in self.contracting:
            skipped.append(features)
            features = convolutions(F.max_pool2d(features, 2))
        for doubling, convolutions in zip(self.doubling, self.expanding, strict=True):
            features = convolutions(torch.cat([skipped.pop(), doubling(features)], 1))
        return self.head(features)[..., :rows, :columns]
