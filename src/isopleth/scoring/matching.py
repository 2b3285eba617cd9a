"""Bringing a method and the truth to the same names, places and intervals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.data.calendar import HOUR
from isopleth.data.domain import Domain
from isopleth.data.pairing import interval
from isopleth.data.prediction import Prediction
from isopleth.data.reports import channels_like
from isopleth.data.series import Series, covered, in_parts
from isopleth.data.units import conversion
from isopleth.data.variables import Channel, folded, split_angles
from isopleth.errors import IsoplethError
from isopleth.scoring.places import Move
from isopleth.scoring.reports import ReportSeries

READ_VALUES = 2**21  # of a source at once
_OVER_TIME: dict[Any, np.ufunc] = {"minimum": np.minimum, "maximum": np.maximum}


def length(channel: Channel, series: Series) -> int:
    """Of the interval that a value covers; 0 for an instant, or where nothing says."""
    if not (channel.over_interval and series.stamp):
        return 0
    return channel.period or series.step or 0


class RenamedSeries:
    """A gridded `Series` whose channels have other names, and perhaps other units."""

    def __init__(self, series: Series, channels: tuple[Channel, ...]) -> None:
        self.series = series
        self.channels = channels
        self.domain = series.domain
        self.calendar = series.calendar
        self.times = series.times
        self.step = series.step
        self.stamp = series.stamp
        self.origin = getattr(series, "origin", "real")

    def read(self, times: np.ndarray, channels: Sequence[Channel] | None = None) -> np.ndarray:
        return np.concatenate([values for _, values in self.blocks(times, channels)])

    def blocks(
        self, times: np.ndarray, channels: Sequence[Channel] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        channels = channels or self.channels
        originals = [self.series.channels[self.channels.index(channel)] for channel in channels]
        lines = [
            conversion(old.units, new.units) or (1, 0) for old, new in zip(originals, channels, strict=True)
        ]
        scale, offset = np.array(lines, np.float32).T[..., None, None]
        for part, values in self.series.blocks(times, originals):
            yield part, values * scale + offset


def named_like(series: Series, others: Sequence[Channel]) -> Series:
    """A series with the names and units that `others` give the same variables: `tg` as `t2m`."""
    if isinstance(series, ReportSeries):
        return series.named_like(others)
    channels = channels_like(series.channels, others)
    return series if channels == series.channels else RenamedSeries(series, channels)


class MatchedSeries:
    """A `Series` on the scored domain, whose values are summed or averaged over the intervals that are `wanted`.

    Those are the scored fields by name, each with its `period`. Like a store, it holds an angle as sine and cosine.
    """

    def __init__(self, series: Series, wanted: Mapping[str, Channel], domain: Domain, move: Move, name: str):
        self.series = series
        self.domain = domain
        self.move = move
        self.path = Path(name)
        self.calendar = series.calendar
        self.stamp = series.stamp
        self.step = series.step
        self.times = series.times
        self.origin = getattr(series, "origin", "real")
        self.sources = [c for field in wanted for c in series.channels if _field_name(c) == field]
        self.originals = [part for source in self.sources for part in source.components()]
        # For each channel, the step of the values that make one; 0 if a single value does.
        self.steps = [self._step(channel, wanted[_field_name(channel)]) for channel in self.originals]
        channels = []
        for channel, step in zip(self.originals, self.steps, strict=True):
            if step:
                target = wanted[_field_name(channel)]
                channel = replace(channel, method=target.method, period=target.period)
                self.stamp = "end"
                self.step = target.period
            channels.append(channel)
        self.channels = tuple(channels)

    def _step(self, channel: Channel, target: Channel) -> int:
        series = self.series
        covers = length(channel, series)
        if not target.period or (covers == target.period and channel.method == target.method):
            return 0
        if not channel.method and (series.step or 0) >= target.period:
            return 0  # nothing says that it is not of that interval
        if channel.over_interval and not covers and series.step == target.period:
            return 0  # nothing says where its intervals lie, which is refused by name
        step = covers or series.step or target.period
        combinable = channel.method == target.method if channel.over_interval else target.method != "sum"
        lengths = np.diff(self.calendar.shift(np.zeros(13, int), target.period, np.arange(13)))
        if not combinable or step >= target.period or (lengths % step).any():
            raise IsoplethError(
                f"{self.path}: {target.name} is {interval(channel, series.step)}, which cannot be made "
                f"{interval(target, None)}. If the files are wrong about it, give `cell_methods` in --settings."
            )
        return step

    def _parts(self, time: int, k: int) -> np.ndarray:
        """The times of the values that make one of a channel. An instant stands for the time until the next."""
        start = int(self.calendar.shift([time], self.channels[k].period or 0, -1)[0])
        starts = np.arange(start, time, self.steps[k])
        return starts + self.steps[k] if self.originals[k].over_interval else starts

    def _combined_alike(self) -> list[list[int]]:
        """The numbers of the channels that are combined over time, in groups that read the same times."""
        groups: dict[tuple, list[int]] = {}
        for k in np.flatnonzero(self.steps).tolist():
            channel = self.channels[k]
            key = (self.steps[k], channel.period, channel.method, self.originals[k].over_interval)
            groups.setdefault(key, []).append(k)
        return list(groups.values())

    def covers(self, times: np.ndarray) -> np.ndarray:
        """Whether it has all that makes each time."""
        whole = np.ones(len(times), bool)
        if not len(times):
            return whole
        if 0 in self.steps:
            whole &= covered(self.series, times)
        for first, *_ in self._combined_alike():
            parts = [self._parts(time, first) for time in times.tolist()]
            starts = np.cumsum([0, *map(len, parts)])[:-1]
            whole &= np.logical_and.reduceat(covered(self.series, np.concatenate(parts)), starts)
        return whole

    def _blocks(self, times: np.ndarray) -> Iterator[np.ndarray]:
        for _, values in self.series.blocks(times, self.sources):
            if len(self.sources) < len(self.channels):
                values = split_angles(values, self.sources)[0]
            yield values

    def _combined(self, time: int, group: list[int]) -> np.ndarray:
        parts = self._parts(time, group[0])
        method = self.channels[group[0]].method
        combine = _OVER_TIME.get(method, np.add)
        total = reduce(combine, (combine.reduce(block[:, group], 0, float) for block in self._blocks(parts)))
        return total / len(parts) if method == "mean" else total

    def read(self, times: np.ndarray, channels: Sequence[Channel] | None = None) -> np.ndarray:
        """Block by block, since the source may have far more cells than there are places."""
        return _joined(values for _, values in self.blocks(times, channels))

    def _moved(self, times: np.ndarray, channels: Sequence[Channel] | None) -> np.ndarray:
        if 0 in self.steps:
            values = _joined(self._blocks(times))
        else:
            values = np.empty((len(times), len(self.channels), *self.series.domain.shape), np.float32)
        for group in self._combined_alike():
            values[:, group] = [self._combined(time, group) for time in times.tolist()]
        if channels and tuple(channels) != self.channels:
            values = values[:, [self.channels.index(channel) for channel in channels]]
        return self.move(values, times, channels or self.channels)

    def blocks(
        self, times: np.ndarray, channels: Sequence[Channel] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        size = len(self.channels) * max(self.domain.weights.size, self.series.domain.weights.size)
        return ((part, self._moved(part, channels)) for part in in_parts(times, size, READ_VALUES))


def _joined(blocks: Iterable[np.ndarray]) -> np.ndarray:
    first, *others = blocks
    return np.concatenate([first, *others]) if others else first


def _field_name(channel: Channel) -> str:
    return replace(channel, component=None).name


@dataclass
class MatchedPredictions:
    """One method's `Predictions` at one lead. Its `times` are when they start."""

    series: list[MatchedSeries]  # of each member
    spread: MatchedSeries | None
    times: np.ndarray
    lead: int  # seconds

    def __post_init__(self) -> None:
        first = self.series[0]
        self.path = first.path
        self.domain = first.domain
        self.calendar = first.calendar
        self.channels = folded(first.channels)
        self.lead_hours: tuple[float, ...] | None = (self.lead / HOUR,) if self.lead else None
        self.members = tuple(range(len(self.series))) if len(self.series) > 1 else None

    def read(self, times: np.ndarray) -> Prediction:
        valid_times = times + self.lead
        channels = self.series[0].channels
        # Each member's values lie together, as the scores take them.
        values = np.empty((len(self.series), len(times), len(channels), *self.domain.shape), np.float32)
        for fields, member in zip(values, self.series, strict=True):
            fields[:] = member.read(valid_times)
        labels = self.domain, self.calendar, times, channels
        prediction = Prediction(
            *labels, values.swapaxes(0, 1), lead_hours=self.lead_hours, members=self.members
        )
        spread = self.spread.read(valid_times) if self.spread else None
        return replace(prediction.folded(), spread=spread)
