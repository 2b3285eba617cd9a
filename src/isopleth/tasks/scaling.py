"""Between physical values and what a network sees."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.data.statistics import Statistics
from isopleth.data.variables import Channel

log = logging.getLogger(__name__)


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
        if self.has_rain:
            values = values.clone()
            for k in (k for k, channel in enumerate(self.channels) if channel.rain):
                values.select(-3, k).clamp_(min=0).log1p_()
        return (values - self.centre) / self.scale

    def restore(self, standard: Tensor) -> Tensor:
        """The inverse. Rain is never negative."""
        values = standard * self.scale + self.centre
        if self.has_rain:
            values = torch.where(self.rain, values.clamp(0, 20).expm1(), values)
        return values

    @property
    def ranges(self) -> np.ndarray:
        """Each channel's range over training, standardised; 1 where it was constant."""
        span = (self(self.maximum) - self(self.minimum)).flatten().cpu().numpy()
        return np.where(span > 0, span, 1.0)

    def warn_if_unlike_training(self, values: np.ndarray, what: str) -> None:
        """Warn of channels in (time, channel, y, x) that leave the training range by over a quarter of it."""
        lowest, highest = np.fmin.reduce(values, (0, 2, 3)), np.fmax.reduce(values, (0, 2, 3))
        limits = zip(self.minimum.flatten().tolist(), self.maximum.flatten().tolist(), strict=True)
        for channel, low, high, (floor, ceiling) in zip(self.channels, lowest, highest, limits, strict=True):
            ends = np.array([floor, low, high, ceiling])
            a, b, c, d = np.log1p(ends.clip(min=0)) if channel.rain else ends
            if max(a - b, c - d) > (d - a) / 4:
                log.warning(
                    f"{what}: {channel.name} runs from {low:.5g} to {high:.5g} {channel.units}, "
                    f"far outside the training range of {floor:.5g} to {ceiling:.5g}."
                )
