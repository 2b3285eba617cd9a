"""Between physical values and what a network sees."""

from collections.abc import Sequence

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

    def restore(self, standard: Tensor) -> Tensor:
        """The inverse. Rain is never negative."""
        values = standard * self.scale.to(standard.device) + self.centre.to(standard.device)
        if self.has_rain:
            values = torch.where(self.rain.to(values.device), values.clamp(0, 20).expm1(), values)
        return values

    def restore_for_training(self, standard: Tensor) -> Tensor:
        """As `restore`, but rain that is cut off at zero keeps its gradient, so a dry cell can learn to be wet."""
        values = standard * self.scale + self.centre
        if not self.has_rain:
            return values
        amounts = values.mul(self.rain).clamp(max=20).expm1()
        return torch.where(self.rain, amounts - amounts.detach().clamp(max=0), values)

    @property
    def ranges(self) -> np.ndarray:
        """Each channel's range over training, standardised; 1 where it was constant."""
        span = (self(self.maximum) - self(self.minimum)).flatten().cpu().numpy()
        return np.where(span > 0, span, 1.0)
