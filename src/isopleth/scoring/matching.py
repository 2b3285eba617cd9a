"""Bringing a method and the truth to the same places and the same intervals."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.data.calendar import HOUR
from isopleth.data.domain import Domain, Points
from isopleth.data.grid import Grid
from isopleth.data.pairing import interval
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import bilinear, bilinear_at, conservative, positions
from isopleth.data.reports import station_key
from isopleth.data.series import Series, covered, in_parts
from isopleth.data.variables import Channel, folded, split_angles
from isopleth.errors import IsoplethError

Move = Callable[[np.ndarray], np.ndarray]
_OVER_TIME: dict[Any, np.ufunc] = {"minimum": np.minimum, "maximum": np.maximum}


def _among(own: Points, points: Points) -> np.ndarray:
    """Where each of `points` is among `own`, however its id is spelt; -1 if it is not."""
    known = {station_key(name): k for k, name in enumerate(own.station)}
    return np.array([known.get(station_key(name), -1) for name in points.station], int)


def reached(own: Domain, truth: Domain, name: object) -> Domain:
    """The truth's stations that a prediction has or covers, or the rows and columns of its grid that it does."""
    if isinstance(own, Grid):
        inside = ~np.isnan(positions(own, truth)[0])
    elif isinstance(truth, Points):
        inside = _among(own, truth) >= 0
    else:
        raise IsoplethError(f"{name} is at stations, so its truth must be too.")
    if not inside.any():
        raise IsoplethError(f"{name} ({own}) has no place in common with the truth ({truth}).")
    if isinstance(truth, Points):
        return Points(*(values[inside] for values in vars(truth).values()))
    return truth.crop(*(slice(index.min(), index.max() + 1) for index in inside.nonzero()))


def mover(own: Domain, domain: Domain, regrid: str | None, name: object) -> Move:
    """From fields on `own` to fields on `domain`, which are missing where `own` does not reach."""
    if (cells := domain.part_of(own)) is not None:
        return lambda values: values[..., *cells]
    if isinstance(own, Points):
        if not isinstance(domain, Points):
            raise IsoplethError(f"{name} is at stations, so its truth must be too.")
        among = _among(own, domain)
        return lambda values: np.where(among >= 0, values[..., among], np.float32("nan"))
    index = np.stack(positions(own, domain), -1)
    if isinstance(domain, Grid):
        steps = np.concatenate([np.abs(np.diff(index, axis=axis)).sum(-1).ravel() for axis in (0, 1)])
        same_cells = not (index % 1 > 0).any() and not ((steps > 1) & (steps != len(own.x) - 1)).any()
        if not (same_cells or regrid):
            raise IsoplethError(
                f"{name} ({own}) is on another grid than the truth ({domain}). Name a way to bring it there: "
                "--regrid bilinear, nearest, or conservative, which keeps totals of rain."
            )
        if regrid == "conservative":
            return conservative(own, domain)
    return bilinear_at(own, index.round()) if regrid == "nearest" else bilinear(own, domain)


def length(channel: Channel, series: Series) -> int:
    """Of the interval that a value covers; 0 for an instant, or where nothing says."""
    return (channel.period or series.step or 0) if channel.over_interval and series.stamp else 0


class Matched:
    """A `Series` on the scored domain, whose values are summed or averaged over the intervals that are `wanted`.

    Those are the scored fields by name, each with its `period`. Like a store, it holds an angle as sine and cosine.
    """

    def __init__(
        self, series: Series, wanted: Mapping[str, Channel], domain: Domain, move: Move, name: object
    ):
        self.series, self.domain, self.move, self.path = series, domain, move, Path(str(name))
        self.calendar, self.stamp, self.step, self.times = (
            series.calendar,
            series.stamp,
            series.step,
            series.times,
        )
        self.origin = getattr(series, "origin", "real")
        self.own = [c for key in wanted for c in series.channels if replace(c, component=None).name == key]
        channels = []
        self.steps: list[int] = []  # for each channel, that of the values which make one; 0 if one does
        for channel in (part for c in self.own for part in c.components()):
            target = wanted[replace(channel, component=None).name]
            covers, step = length(channel, series), 0
            if target.period and (channel.method or covers or (series.step or 0) < target.period):
                step = self._step(channel, covers, target, name)
            if step:
                channel = replace(channel, method=target.method, period=target.period)
                self.stamp, self.step = "end", target.period
            channels.append(channel)
            self.steps.append(step)
        self.channels = tuple(channels)

    def _step(self, channel: Channel, covers: int, target: Channel, name: object) -> int:
        assert target.period
        if covers == target.period and channel.method == target.method:
            return 0
        if channel.over_interval and not covers and self.series.step == target.period:
            return 0  # nothing says where its intervals lie, which is refused by name
        step = covers or self.series.step or target.period
        alike = channel.method == target.method if channel.over_interval else target.method != "sum"
        lengths = np.diff(self.calendar.shift(np.zeros(13, int), target.period, np.arange(13)))
        if not alike or step >= target.period or (lengths % step).any():
            raise IsoplethError(
                f"{name}: {target.name} is {interval(channel, self.series.step)}, which cannot be made "
                f"{interval(target, None)}. If the files are wrong about it, give `cell_methods` in --settings."
            )
        return step

    def _parts(self, time: int, channel: Channel, step: int) -> np.ndarray:
        """The times of the values that make one. An instant stands for the time until the next."""
        start = int(self.calendar.shift([time], channel.period or 0, -1)[0])
        own = next(c for c in self.own if c.variable == channel.variable)
        return np.arange(start, time, step) + step * own.over_interval

    def covers(self, times: np.ndarray) -> np.ndarray:
        if not len(times):
            return np.zeros(0, bool)
        found = covered(self.series, times) if 0 in self.steps else np.ones(len(times), bool)
        for channel, step in {
            (c.variable, s): (c, s) for c, s in zip(self.channels, self.steps, strict=True) if s
        }.values():
            parts = [self._parts(time, channel, step) for time in times.tolist()]
            ends = np.cumsum([0, *map(len, parts)])[:-1]
            found &= np.logical_and.reduceat(covered(self.series, np.concatenate(parts)), ends)
        return found

    def _blocks(self, times: np.ndarray) -> Iterator[np.ndarray]:
        return (
            split_angles(values, self.own)[0] if len(self.own) < len(self.channels) else values
            for _, values in self.series.blocks(times, self.own)
        )

    def read(self, times: np.ndarray, channels: Sequence[Channel] | None = None) -> np.ndarray:
        if 0 in self.steps:
            values = np.concatenate(list(self._blocks(times)))
        else:
            values = np.empty((len(times), len(self.channels), *self.series.domain.shape), np.float32)
        for fields, time in zip(values, times.tolist(), strict=True) if any(self.steps) else ():
            groups: dict[tuple, list[int]] = {}
            for k in np.flatnonzero(self.steps).tolist():
                parts = tuple(self._parts(time, self.channels[k], self.steps[k]))
                groups.setdefault((parts, self.channels[k].method), []).append(k)
            for (parts, method), own in groups.items():
                combine = _OVER_TIME.get(method, np.add)
                total = reduce(
                    combine, (combine.reduce(x[:, own], 0, float) for x in self._blocks(np.array(parts)))
                )
                fields[own] = total / (len(parts) if method == "mean" else 1)
        if channels and tuple(channels) != self.channels:
            values = values[:, [self.channels.index(channel) for channel in channels]]
        return self.move(values)

    def blocks(
        self, times: np.ndarray, channels: Sequence[Channel] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        size = len(self.channels) * max(self.domain.weights.size, self.series.domain.weights.size)
        return ((part, self.read(part, channels)) for part in in_parts(times, size, 2**22))


@dataclass
class MatchedPredictions:
    """One method's `Predictions` at one lead. Its `times` are when they start."""

    drawn: list[Matched]  # its members
    spread: Matched | None
    times: np.ndarray
    lead: int

    def __post_init__(self) -> None:
        first = self.drawn[0]
        self.path, self.domain, self.calendar = first.path, first.domain, first.calendar
        self.channels = folded(first.channels)
        self.lead_hours: tuple[float, ...] | None = (self.lead / HOUR,) if self.lead else None
        self.members = tuple(range(len(self.drawn))) if len(self.drawn) > 1 else None

    def read(self, times: np.ndarray) -> Prediction:
        first, valid = self.drawn[0], times + self.lead
        values = np.empty((len(times), len(self.drawn), len(first.channels), *self.domain.shape), np.float32)
        for k, member in enumerate(self.drawn):
            values[:, k] = member.read(valid)
        labels = self.domain, self.calendar, times, first.channels
        found = Prediction(*labels, values, lead_hours=self.lead_hours, members=self.members).folded()
        return replace(found, spread=self.spread.read(valid)) if self.spread else found
