"""FuXi-DA (Xu et al. 2025, npj Climate and Atmospheric Science 8, 156), reimplemented from descriptions.

Three streams carry the background, the observations and the two joined. Each of three stages passes every
stream through a block of its own and then through a shared fusion. Tensors stay channels-last throughout,
so that the layer norms read them in place.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MULTIPLE = 16
"""The coarsest features are this many cells apart."""


class _NormAct(nn.LayerNorm):
    """Layer norm over the channels of each pixel, then SiLU."""

    def forward(self, input: Tensor) -> Tensor:
        # Autocast would copy the input to 32 bits; the kernel accumulates in 32 bits without that.
        with torch.autocast(input.device.type, enabled=False):
            weight, bias = self.weight.to(input.dtype), self.bias.to(input.dtype)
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
        self.fine, self.coarse = _down(3 * channels, width), _down(width, 2 * width)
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


class FuXiDA(nn.Module):
    """A background and gridded observations in, an increment out; a new network's increment is zero.

    The background has `channels` and then `context` channels, which are read but not analysed.
    """

    def __init__(self, channels: int, observation_channels: int, width: int = 256, context: int = 0) -> None:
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
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, background: Tensor, observations: Tensor) -> tuple[Tensor, Tensor]:
        """The increment and the log of the analysis error (batch, channels, rows, columns), for a tile of any size."""
        rows, columns = background.shape[-2:]
        streams = [x.contiguous(memory_format=torch.channels_last) for x in (background, observations)]
        if rows % MULTIPLE or columns % MULTIPLE:
            streams = [F.pad(x, (0, -columns % MULTIPLE, 0, -rows % MULTIPLE)) for x in streams]
        streams.append(torch.cat(streams, 1))
        backgrounds = []
        for blocks, fusion in zip(self.blocks, self.fusions, strict=True):
            assert isinstance(blocks, nn.ModuleList)
            streams = fusion([block(x) for block, x in zip(blocks, streams, strict=True)])
            backgrounds.append(streams[0])
        features = torch.cat([backgrounds[0], backgrounds[-1]], 1)
        # The error estimate is our addition. It is detached, so that the rest learns as published.
        increment, log_error = self.head(features), self.error_head(features.detach())
        return increment[..., :rows, :columns], log_error[..., :rows, :columns]
