"""What a model or a classical method predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from isopleth.data.calendar import Calendar
from isopleth.data.domain import Domain
from isopleth.data.variables import Channel, fold_angles

LEFT_MISSING = "values_left_missing"  # the count of those whose input has a gap


@dataclass(frozen=True)
class Prediction:
    """Values (time, lead, member, channel, *domain.shape), in canonical units and NaN where missing.

    The axes of leads and members are always there, with length one if they have no labels, so that neither a
    forecast nor an ensemble is a special case. With leads, `times` are when the forecasts start.
    """

    domain: Domain
    calendar: Calendar
    times: np.ndarray
    channels: tuple[Channel, ...]
    values: np.ndarray
    spread: np.ndarray | None = None  # like `values`: the standard deviation of each one's error
    lead_hours: tuple[float, ...] | None = None
    members: tuple[int, ...] | None = None
    counts: Mapping[str, np.ndarray] = field(default_factory=dict)  # (time,), such as the reports used

    def __post_init__(self) -> None:
        """Axes without labels may be left out of what is given."""
        axes = (len(labels or [0]) for labels in (self.lead_hours, self.members))
        shape = (len(self.times), *axes, len(self.channels), *self.domain.shape)
        for name in ("values", "spread"):
            array = getattr(self, name)
            if array is not None:
                object.__setattr__(self, name, np.asarray(array, np.float32).reshape(shape))

    @staticmethod
    def join(parts: Sequence["Prediction"]) -> "Prediction":
        """One after another in time."""
        first = parts[0]
        arrays = [name for name in ("times", "values", "spread") if getattr(first, name) is not None]
        counts = {name: np.concatenate([part.counts[name] for part in parts]) for name in first.counts}
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays
        }
        return replace(first, counts=counts, **joined)

    def mean(self) -> np.ndarray:
        """(time, channel, ...) at the first lead: the members' mean, or the only value."""
        return self.values[:, 0].mean(1) if self.members else self.values[:, 0, 0]

    def folded(self) -> "Prediction":
        """With each angle in degrees, in place of its sine and cosine."""
        if not any(channel.component for channel in self.channels):
            return self
        values, channels = fold_angles(self.values, self.channels, 3)
        if self.spread is None:
            return replace(self, values=values, channels=channels)
        spread = self.spread.copy()
        for k, channel in enumerate(self.channels):
            if channel.component == "sin":
                across = np.hypot(self.spread[:, :, :, k], self.spread[:, :, :, k + 1])
                length = np.hypot(self.values[:, :, :, k], self.values[:, :, :, k + 1])
                spread[:, :, :, k] = np.degrees(np.arctan2(across, length))
        shown = [channel.component != "cos" for channel in self.channels]
        return replace(self, values=values, channels=channels, spread=spread[:, :, :, shown])

    def at(self, times: np.ndarray | slice, lead: int = 0) -> "Prediction":
        """Some of the times, by position or by a mask, at one of the leads."""
        return replace(
            self,
            times=self.times[times],
            values=self.values[times, lead],
            spread=None if self.spread is None else self.spread[times, lead],
            lead_hours=self.lead_hours and self.lead_hours[lead : lead + 1],
            counts={name: count[times] for name, count in self.counts.items()},
        )
