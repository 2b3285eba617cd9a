"""Times as files show them: stamped as the user's were, with the bounds of their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isopleth.config.intervals import Stamp
from isopleth.data.calendar import Calendar
from isopleth.data.variables import Channel


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """`times` are the ends of intervals if there is a `stamp`. `labels` are the user's own stamps, if at hand."""

    calendar: Calendar
    times: np.ndarray
    step: int | None = None
    stamp: Stamp | None = None
    labels: np.ndarray | None = None

    def at(self, times: np.ndarray) -> "TimeAxis":
        """For other times of the same kind. The user's own stamps are kept if all are known."""
        labels = None
        if self.labels is not None and np.isin(times, self.times).all():
            labels = self.labels[np.searchsorted(self.times, times)]
        return replace(self, times=times, labels=labels)

    def bounds(self, channels: Sequence[Channel]) -> np.ndarray | None:
        """(time, 2): the step before each time, or the period if all the channels have the same."""
        periods = {channel.period or self.step for channel in channels if channel.over_interval}
        length = next(iter(periods)) if len(periods) == 1 else self.step
        if not (periods and length and self.stamp):
            return None
        return np.stack([self.calendar.shift(self.times, length, -1), self.times], -1)

    def shown(self, channels: Sequence[Channel], as_given: bool = False) -> np.ndarray:
        """The user's stamps; but unless `as_given`, a sum or an instant stands at the end of its step."""
        bounds = self.bounds(channels)
        at_end = not as_given and any(c.method == "sum" or not c.over_interval for c in channels)
        if bounds is None or at_end:
            return np.asarray(self.times, np.int64)
        if self.labels is not None:
            return self.labels
        if self.stamp == "middle":
            return bounds.sum(-1) // 2
        return bounds[:, 1] if self.stamp == "end" else bounds[:, 0]

    def coords(self, channels: Sequence[Channel], as_given: bool = False) -> dict[str, Any]:
        """`time` and `time_bounds` for an xarray Dataset, as CF numbers. `xr.decode_cf` makes dates of them."""
        bounds = self.bounds(channels)
        if bounds is None:
            return {"time": ("time", self.shown(channels), self.calendar.attrs)}
        return {
            "time": ("time", self.shown(channels, as_given), self.calendar.attrs | {"bounds": "time_bounds"}),
            "time_bounds": (("time", "bounds"), bounds),
        }
