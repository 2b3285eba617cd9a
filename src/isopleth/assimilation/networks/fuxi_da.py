"""FuXi-DA (Xu et al. 2025, npj Climate and Atmospheric Science 8, 156), reimplemented from descriptions.

Three streams carry the background, the observations and the two joined. Each of three stages passes every
stream through a block of its own and then through a shared fusion. Tensors stay channels-last throughout,
so that the layer norms read them in place.

The published network has no path at the grid's own resolution. `detail` adds one.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from isopleth.model.scaling import without_autocast

MULTIPLE = 16
"""The coarsest features are this many cells apart."""


class _NormAct(nn.LayerNorm):
    """Layer norm over the channels of each pixel, then SiLU."""

    def forward(self, input: Tensor) -> Tensor:
        # Autocast would copy the input to 32 bits; the kernel accumulates in 32 bits without that.
        with without_autocast(input):
            weight = self.weight.to(input.dtype)
            bias = self.bias.to(input.dtype)
            normed = F.layer_norm(input.permute(0, 2, 3, 1), self.normalized_shape, weight, bias, self.eps)
        return F.silu(normed).permute(0, 3, 1, 2)


class _Shuffle(nn.Module):
    """Pixel shuffle by 2 that moves whole runs of channels, and stays channels-last on every device."""

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, rows, columns = x.shape
        blocks = x.permute(0, 2, 3, 1).reshape(batch, rows, columns, 2, channels // 2).transpose(2, 3)
        return blocks.reshape(batch, 2 * rows, 2 * columns, channels // 4).permute(0, 3, 1, 2)


def _down(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 2, stride=2),
        _NormAct(outputs),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        _NormAct(outputs),
    )


def _up(inputs: int, outputs: int, residual: bool = False, hidden: int | None = None) -> nn.Sequential:
    hidden = hidden or outputs
    last = nn.Conv2d(hidden, 4 * outputs, 3, padding=1)
    layers = nn.Sequential(nn.Conv2d(inputs, hidden, 3, padding=1), _NormAct(hidden), last, _Shuffle())
    if not residual:
        return layers.append(_NormAct(outputs))
    for parameter in last.parameters():
        nn.init.zeros_(parameter)
    return layers


class _Fusion(nn.Module):
    """A small U-Net that reads all three streams and has one decoder for each of the first `read`."""

    def __init__(self, channels: int, width: int, read: int = 3) -> None:
        super().__init__()
        self.fine = _down(3 * channels, width)
        self.coarse = _down(width, 2 * width)
        self.lower = nn.ModuleList(_up(2 * width, width) for _ in range(read))
        self.upper = nn.ModuleList(_up(2 * width, channels, residual=k < 2) for k in range(read))

    def forward(self, streams: Sequence[Tensor]) -> list[Tensor]:
        skip = self.fine(torch.cat(list(streams), 1))
        bottom = self.coarse(skip)
        decoded = [
            upper(torch.cat([lower(bottom), skip], 1))
            for lower, upper in zip(self.lower, self.upper, strict=True)
        ]
        return [streams[k] + x if k < 2 else x for k, x in enumerate(decoded)]


class _Refinement(nn.Module):
    """A residual U-Net that reads the background and the increment so far."""

    def __init__(self, inputs: int, channels: int, width: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            [_down(inputs, width), _down(width, 2 * width), _down(2 * width, 4 * width)]
        )
        last = _up(2 * width, channels, residual=True, hidden=width)
        self.up = nn.ModuleList([_up(4 * width, 2 * width), _up(4 * width, width), last])

    def forward(self, background: Tensor, increment: Tensor) -> Tensor:
        fine = self.down[0](torch.cat([background, increment], 1))
        middle = self.down[1](fine)
        x = self.up[1](torch.cat([self.up[0](self.down[2](middle)), middle], 1))
        return increment + self.up[2](torch.cat([x, fine], 1))


class _Gate(nn.Module):
    """A residual block that multiplies features: what a radiance says depends on the air that it came through."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        hidden = width if size == 1 else width // 2
        self.spread = nn.Conv2d(width, 2 * hidden, size, padding=size // 2)
        self.mix = nn.Conv2d(hidden, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.spread(x).chunk(2, 1)
        return x + self.mix(value * F.silu(gate))


class _Detail(nn.Module):
    """Reads the inputs at every cell, and half way also the features of the three streams."""

    def __init__(self, inputs: int, features: int, channels: int, width: int) -> None:
        super().__init__()
        self.before = nn.Sequential(nn.Conv2d(inputs, width, 1), _Gate(width, 3))
        self.streams = nn.Sequential(nn.Conv2d(features, 4 * width, 1), _Shuffle())
        self.after = nn.Sequential(_Gate(width, 3), _Gate(width, 1))
        self.head = nn.Conv2d(width, channels, 1)
        self.error_head = nn.Conv2d(width, channels, 1)
        for layer in (self.streams, self.head, self.error_head):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        x = self.after(self.before(inputs) + self.streams(features))
        return self.head(x), self.error_head(x.detach())


class FuXiDA(nn.Module):
    """A background and gridded observations in, an increment out; a new network's increment is zero.

    The background has `channels` and then `context` channels, which are read but not analysed.
    """

    def __init__(
        self,
        channels: int,
        observation_channels: int,
        width: int = 256,
        context: int = 0,
        detail: int = 0,
        refine: bool = False,
    ) -> None:
        super().__init__()
        inputs = (channels + context, observation_channels, channels + context + observation_channels)
        self.blocks = nn.ModuleList(
            [
                nn.ModuleList(_down(count, width) for count in inputs),
                nn.ModuleList(_down(width, 2 * width) for _ in inputs),
                nn.ModuleList(_up(2 * width, width) for _ in inputs),
            ]
        )
        # The head reads only the background stream; decoders that nothing reads would break DDP.
        self.fusions = nn.ModuleList(
            [_Fusion(width, width), _Fusion(2 * width, width), _Fusion(width, width, read=1)]
        )
        self.head = _up(2 * width, channels, residual=True, hidden=width)
        self.error_head = nn.Sequential(nn.Conv2d(2 * width, 4 * channels, 1), _Shuffle())
        for parameter in self.error_head.parameters():
            nn.init.zeros_(parameter)
        self.detail = _Detail(inputs[2], 2 * width, channels, detail) if detail else None
        self.refinements = nn.ModuleList(
            _Refinement(inputs[0] + channels, channels, width) for _ in range(2 * refine)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, background: Tensor, observations: Tensor) -> tuple[Tensor, Tensor]:
        """The increment and the log of the analysis error (batch, channels, rows, columns), for a tile of any size."""
        rows, columns = background.shape[-2:]
        streams = [x.contiguous(memory_format=torch.channels_last) for x in (background, observations)]
        if rows % MULTIPLE or columns % MULTIPLE:
            streams = [F.pad(x, (0, -columns % MULTIPLE, 0, -rows % MULTIPLE)) for x in streams]
        streams.append(torch.cat(streams, 1))
        background, _, joined = streams
        backgrounds = []
        for blocks, fusion in zip(self.blocks, self.fusions, strict=True):
            assert isinstance(blocks, nn.ModuleList)
            streams = fusion([block(x) for block, x in zip(blocks, streams, strict=True)])
            backgrounds.append(streams[0])
        features = torch.cat([backgrounds[0], backgrounds[-1]], 1)
        # The error estimate is our addition. It is detached, so that the rest learns as published.
        increment = self.head(features)
        log_error = self.error_head(features.detach())
        if self.detail is not None:
            more = self.detail(joined, features)
            increment = increment + more[0]
            log_error = log_error + more[1]
        for refinement in self.refinements:
            increment = refinement(background, increment)
        return increment[..., :rows, :columns], log_error[..., :rows, :columns]
