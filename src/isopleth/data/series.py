"""Values that are read by time, from a gridded store or from station reports."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from isopleth.config.intervals import Stamp
from isopleth.config.splits import Period
from isopleth.data.calendar import Calendar
from isopleth.data.domain import Domain, Points
from isopleth.data.report_store import ReportStore
from isopleth.data.reports import Reports
from isopleth.data.store import Store, read_header
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel

NEVER = np.iinfo(np.int64).min  # a time that no store has
Window = tuple[int, int]  # seconds before a time, and after it


class Series(Protocol):
    """Values (time, channel, *domain.shape) that are read by time: a `Store`, or a `StationSeries`."""

    calendar: Calendar
    channels: tuple[Channel, ...]
    step: int | None
    stamp: Stamp | None

    @property
    def domain(self) -> Domain: ...

    @property
    def times(self) -> np.ndarray: ...

    def read(self, times: np.ndarray, channels: Sequence[Channel] | None = None) -> np.ndarray: ...

    def blocks(
        self, times: np.ndarray, channels: Sequence[Channel] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]: ...


class StationSeries:
    """At each time, each station's nearest surface value in the `window`. A station is where it last was."""

    def __init__(self, reports: Reports | ReportStore, window: Window = (0, 0)) -> None:
        self.reports = reports
        self.window = window
        self.calendar = reports.calendar
        self.channels = reports.channels
        self.origin = reports.origin
        self.stamp: Stamp | None = None
        if isinstance(reports, ReportStore):
            self.path = reports.path
            self.times = reports.times
            self.stamp = reports.stamp
            self.domain = reports.stations
        else:
            self.numbers, identifiers = pd.factorize(reports.station, sort=True)  # of each report's station
            last = np.zeros(len(identifiers), int)
            np.maximum.at(last, self.numbers, np.arange(len(reports)))
            self.times = np.unique(reports.time)
            self.domain = Points(
                reports.station[last], reports.latitude[last], reports.longitude[last], reports.height[last]
            )
        self.step = self.calendar.step(self.times)

    def named_like(self, others: Sequence[Channel]) -> "StationSeries":
        """The same series, with the names and units that `others` give the same variables."""
        series = copy.copy(self)
        series.reports = self.reports.named_like(others)
        series.channels = series.reports.channels
        return series

    @property
    def axis(self) -> TimeAxis:
        return TimeAxis(self.calendar, self.times, self.step, self.stamp)

    def covers(self, times: np.ndarray) -> np.ndarray:
        """Whether each of `times` has a report in its window."""
        first = np.searchsorted(self.times, times - self.window[0])
        return np.searchsorted(self.times, times + self.window[1], "right") > first

    def read(self, times: np.ndarray, channels: Sequence[Channel] | None = None) -> np.ndarray:
        """(time, channel, station), NaN where there is no report."""
        names = [channel.name for channel in self.channels]
        stations = pd.Index(self.domain.station)
        columns = [names.index(channel.name) for channel in channels or self.channels]
        values = np.full((len(times), len(columns), len(stations)), np.nan, np.float32)
        for fields, time in zip(values, times, strict=True):
            reports = self.reports.between(time - self.window[0], time + self.window[1])
            nearest_last = np.argsort(np.abs(reports.time - time), kind="stable")[::-1]
            reports = reports.take(nearest_last)
            number = stations.get_indexer(reports.station)
            for field, reported in zip(fields, reports.values[:, columns].T, strict=True):
                usable = ~np.isnan(reported) & ~reports.aloft & (number >= 0)
                field[number[usable]] = reported[usable]
        return values

    def blocks(
        self, times: np.ndarray, channels: Sequence[Channel] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in in_parts(times, len(self.channels) * len(self.domain.station), 2**22):
            yield part, self.read(part, channels)


def open_series(path: Path, window: Window = (0, 0)) -> Store | StationSeries:
    if read_header(path)["kind"] == "stations":
        return StationSeries(ReportStore(path), window)
    return Store(path)


def covered(series: Series, times: np.ndarray) -> np.ndarray:
    """Whether a series has values at each of `times`."""
    return series.covers(times) if isinstance(series, StationSeries) else np.isin(times, series.times)


def read_or_missing(
    store: Store,
    times: np.ndarray,
    channels: Sequence[Channel] | None = None,
    origins: np.ndarray | None = None,
    shape: tuple[int, int] | None = None,
) -> np.ndarray:
    """Fields or tiles (*times.shape, channel, y, x), NaN at the times that a store lacks."""
    shape = shape or store.grid.shape
    origins = np.zeros((len(times), 2), int) if origins is None else origins
    held = store.times[np.searchsorted(store.times, times).clip(max=len(store.times) - 1)] == times
    size = (*times.shape, len(channels or store.channels), *shape)
    if not held.any():
        return np.full(size, np.nan, np.float32)
    tiles = store.read_tiles(times[held], origins[held.nonzero()[0]], shape, channels)
    if held.all():
        return tiles.reshape(size)
    values = np.empty(size, np.float32)
    values[held] = tiles
    values[~held] = np.nan
    return values


def shifted(store: Store, steps: int) -> Store:
    """The same store, with all its times so many steps earlier."""
    moved = copy.copy(store)
    if steps and store.step:
        moved.times = store.calendar.shift(store.times, store.step, -steps)
        moved.labels = store.calendar.shift(store.labels, store.step, -steps)
        if store.bounds is not None:
            moved.bounds = store.calendar.shift(store.bounds, store.step, -steps)
    return moved


def at_times(store: Store, times: np.ndarray) -> Store:
    """The same store, showing these times. Only those that it really has can be read."""
    view = copy.copy(store)
    view.times = times
    view.labels = store.axis.at(times).shown(store.channels, True)
    view.bounds = None
    view.index = store.index  # type: ignore[method-assign]
    return view


def span_of(calendar: Calendar, period: Period) -> tuple[int, int]:
    """A period's first second and its last."""
    return calendar.span(period.start)[0], calendar.span(period.end)[1] - 1


def in_parts(times: np.ndarray, size: int, most: int) -> list[np.ndarray]:
    """Times in runs that hold at most `most` values, where each time has `size`; but at least one time a run."""
    length = max(1, most // size)
    return [times[start : start + length] for start in range(0, len(times), length)]


def some_of(times: np.ndarray, most: int) -> np.ndarray:
    """At most so many times, drawn with a fixed seed: a stride could meet only one hour of the day."""
    if len(times) <= most:
        return times
    return np.sort(np.random.default_rng(0).choice(times, most, False))
