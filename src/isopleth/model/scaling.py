"""Between physical values and what a network sees."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.data.statistics import Statistics
from isopleth.data.variables import Channel


def without_autocast(like: Tensor) -> torch.autocast:
    """On a tensor's device. The meta device has no autocast to turn off."""
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)


class Scaling(nn.Module):
    """Standardises (..., channel, y, x), with rain as log1p. Its buffers are (channel, 1, 1)."""

    centre: Tensor
    scale: Tensor
    step_scale: Tensor
    minimum: Tensor
    maximum: Tensor
    rain: Tensor
    _FITTED = ("centre", "scale", "step_scale", "minimum", "maximum")

    def __init__(self, channels: Sequence[Channel]) -> None:
        super().__init__()
        self.channels = tuple(channels)
        self.has_rain = any(channel.rain for channel in channels)
        self._runs = [(rain, len(list(run))) for rain, run in groupby(channel.rain for channel in channels)]
        for name in self._FITTED:
            self.register_buffer(name, torch.ones(len(channels), 1, 1))
        rain = torch.tensor([channel.rain for channel in channels], dtype=torch.bool)
        self.register_buffer("rain", rain[:, None, None], persistent=False)

    def fit(self, statistics: Statistics) -> "Scaling":
        chosen = statistics.select(self.channels)
        for name in self._FITTED:
            getattr(self, name).copy_(torch.from_numpy(getattr(chosen, name))[:, None, None])
        return self

    def forward(self, values: Tensor) -> Tensor:
        """NaN stays NaN."""
        anomalies = values - self.centre
        for k in (k for k, channel in enumerate(self.channels) if channel.rain):
            anomalies[..., k, :, :] = values[..., k, :, :].clamp(min=0).log1p() - self.centre[k]
        return anomalies.div_(self.scale)

    def _on_rain(self, function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        """The values, with a function applied to the channels of rain alone."""
        if not self.has_rain:
            return values
        parts = values.split([count for _, count in self._runs], -3)
        return torch.cat(
            [function(x) if rain else x for x, (rain, _) in zip(parts, self._runs, strict=True)], -3
        )

    def restore(self, standard: Tensor) -> Tensor:
        """The inverse. Rain is never negative."""
        values = standard * self.scale.to(standard.device) + self.centre.to(standard.device)
        return self._on_rain(lambda logs: logs.clamp(0, 20).expm1(), values)

    def restore_for_training(self, standard: Tensor) -> Tensor:
        """As `restore`, but rain that is cut off at zero keeps its gradient, so a dry cell can learn to be wet."""

        def amounts(logs: Tensor) -> Tensor:
            signed = logs.clamp(max=20).expm1()
            return signed - signed.detach().clamp(max=0)

        return self._on_rain(amounts, standard * self.scale + self.centre)

    @property
    def ranges(self) -> np.ndarray:
        """Each channel's range over training, standardised; 1 where it was constant."""
        span = (self(self.maximum) - self(self.minimum)).flatten().cpu().numpy()
        return np.where(span > 0, span, 1.0)
