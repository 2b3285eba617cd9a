"""A compact forecast network: one state in, its change over one time step out."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STRIDE = 4  # tiles whose origins are multiples of this meet the same pooling as the whole domain


class _Gated(nn.Module):
    """A residual block that multiplies features, since transport is a product of a wind and a gradient.

    The gate is bounded: a stack of unbounded products is a polynomial of high degree, and long forecasts blow up.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.spread = nn.Conv2d(width, width, 3, padding=1)
        self.mix = nn.Conv2d(width // 2, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.spread(x).chunk(2, dim=1)
        return x + self.mix(value * gate.tanh())


class ForecastNetwork(nn.Module):
    """A two-level U-Net on 2×2 patches, beside a linear path. No layer looks at the whole field."""

    def __init__(self, channels: int, context: int, width: int = 48, depth: int = 2) -> None:
        super().__init__()
        # One more input marks the cells that exist, so that the network knows an edge from a mean value.
        self.stem = nn.Conv2d(channels + context + 1, width, 2, stride=2)
        self.before = nn.Sequential(*(_Gated(width) for _ in range(depth)))
        self.down = nn.Conv2d(width, 2 * width, 2, stride=2)
        self.middle = nn.Sequential(*(_Gated(2 * width) for _ in range(depth)))
        self.up = nn.Conv2d(2 * width, 4 * width, 1)
        self.after = nn.Sequential(*(_Gated(width) for _ in range(depth)))
        self.head = nn.Conv2d(width, 4 * channels, 1)
        self.linear = nn.Conv2d(channels + context + 1, channels, 3, padding=1)
        for layer in (self.head, self.linear):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)
        self.reach = STRIDE * (2 * depth + 1)  # cells beyond which an input cannot affect an output

    def forward(self, state: Tensor, context: Tensor) -> Tensor:
        rows, columns = state.shape[-2:]
        x = torch.cat([state, context, torch.ones_like(state[:, :1])], dim=1)
        x = F.pad(x, (0, -columns % STRIDE, 0, -rows % STRIDE)).contiguous(memory_format=torch.channels_last)
        h = self.before(self.stem(x))
        h = self.after(h + F.pixel_shuffle(self.up(self.middle(self.down(h))), 2))
        return (F.pixel_shuffle(self.head(h), 2) + self.linear(x))[..., :rows, :columns]
