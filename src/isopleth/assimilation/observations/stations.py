"""Station reports as a type of observation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from isopleth.assimilation.observations.base import Backgrounds, Observations, Operator
from isopleth.assimilation.observations.departures import Departures
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.observer import Comparison, Matches, Observer
from isopleth.assimilation.observations.observer_fit import network_of, with_usual_departures
from isopleth.assimilation.observations.station_files import read_tables
from isopleth.assimilation.observations.station_networks import StationNetwork
from isopleth.assimilation.observations.stuck import RepeatFinder, lookback_for
from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.base import Section
from isopleth.data.calendar import DAY, HOUR
from isopleth.data.pairing import refuse_other_units
from isopleth.data.report_store import CHUNK, ReportStore
from isopleth.data.reports import Reports
from isopleth.data.series import Window, some_of
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.ingest.command_inputs import CommandInputs, InputItem, holds_reports, stored_kind

SAMPLED_TIMES = 64  # at which a network's stated errors are looked up
DEPTH_KM = 0.4  # a difference in height that weakens the correlation of temperatures as their length does
LENIENCY = 0.3


def _index(table: Reports | ReportStore) -> tuple[np.ndarray, np.ndarray]:
    """The times that have reports, and how many each has."""
    if isinstance(table, Reports):
        return np.unique(table.time, return_counts=True)
    return table.times, table.counts


def _count(table: Reports | ReportStore, first: int, last: int) -> int:
    if isinstance(table, Reports):
        return int(np.searchsorted(table.time, last, "right") - np.searchsorted(table.time, first))
    start = np.searchsorted(table.times, first)
    return int(table.counts[start : np.searchsorted(table.times, last, "right")].sum())


def reports_around(table: Reports | ReportStore, times: np.ndarray, window: Window) -> Reports:
    """At least the reports in the windows of some sorted times. Long gaps between these are not read."""
    first = times[0] - window[0]
    last = times[-1] + window[1]
    gaps = np.diff(times)
    if gaps.max(initial=0) <= sum(window) or _count(table, first, last) <= CHUNK // 8:
        return table.between(first, last)
    cut = gaps.argmax() + 1 if gaps.min() <= sum(window) else len(times) // 2
    return Reports.merged([reports_around(table, half, window) for half in np.split(times, [cut])])


@dataclass(frozen=True)
class StationReports(Observations):
    """Tables, each in memory or read by period. The reports of the stations in `blacklist` are never used."""

    tables: Sequence[Reports | ReportStore]
    blacklist: frozenset[str] = frozenset()
    repeats: RepeatFinder | None = None  # it reads the whole record, of which `tables` may be a part
    # For analyses in order of time, the departures so far, from which biases follow drifts. Each adds its own.
    departures: dict[int, np.ndarray] | None = None

    @classmethod
    def open(cls, sources: Mapping[Path, Section], key: str) -> Self:
        return cls([ReportStore(path) for path in sources])

    @classmethod
    def reads(cls, item: InputItem) -> bool:
        return holds_reports(item)

    @classmethod
    def read(
        cls, items: list[InputItem], settings: Mapping[str, Any], new: CommandInputs, on: Backgrounds
    ) -> Self:
        stores = [ReportStore(str(item)) for item in items if stored_kind(item)]
        tables = [Path(item) if isinstance(item, str) else item for item in items if not stored_kind(item)]
        return cls([*stores, *read_tables(tables, Observer.model_validate(settings).networks, new)])

    def beside(self, on: Backgrounds) -> Self:
        if self.repeats:
            return self
        return self.with_tables([table.named_like(on.channels) for table in self.tables], on)

    def with_tables(self, tables: Sequence[Reports | ReportStore], on: Backgrounds) -> Self:
        """With another record."""
        repeats = RepeatFinder(StationReports(tables).between, lookback_for(on.step))
        return replace(self, tables=tables, repeats=repeats)

    def compare(self, comparison: Comparison, scene: Scene) -> tuple[Departures, Matches]:
        """The reports beside the scene's backgrounds, after all checks."""
        reports = self.around(scene.times, comparison.observer.window)
        return comparison(reports, scene, self.blacklist, self.repeats, self.departures)

    @cached_property
    def described(self) -> Reports:
        """No report, but the channels of them all."""
        return self.between(1, 0)

    def between(self, first: int, last: int) -> Reports:
        return Reports.merged([table.between(first, last) for table in self.tables])

    def around(self, times: np.ndarray, window: Window) -> Reports:
        return Reports.merged([reports_around(table, np.unique(times), window) for table in self.tables])

    def blocks(self, first: float = -np.inf, last: float = np.inf) -> Iterator[Reports]:
        """Those from one time to another, table by table, in pieces of bounded size."""
        for table in self.tables:
            times, counts = _index(table)
            inside = (times >= first) & (times <= last)
            edges = np.flatnonzero(np.diff(counts[inside].cumsum() // CHUNK)) + 1
            for part in np.split(times[inside], edges):
                if len(part):
                    yield table.between(part[0], part[-1])

    @cached_property
    def times(self) -> np.ndarray:
        return np.unique(np.concatenate([_index(table)[0] for table in self.tables]))

    def identifiers(self) -> set[str]:
        """Of all the stations that have a report."""
        names: set[str] = set()
        for table in self.tables:
            names.update(pd.unique(table.station if isinstance(table, Reports) else table.stations.station))
        return names

    def observed(self, channels: Sequence[Channel]) -> list[int]:
        """The channels that are reported, level by level. Sums over time are left out: their periods differ."""
        names = {channel.name for channel in self.described.channels}
        reported = [k for k, c in enumerate(channels) if {c.name, c.variable} & names and c.method != "sum"]
        return sorted(reported, key=lambda k: -(channels[k].level or np.inf))

    def refuse_misfits(self, on: Backgrounds, key: str) -> None:
        reports = self.described
        grid = on.store.grid
        if reports.calendar != on.store.calendar:
            raise IsoplethError(
                f"{key} are in the {reports.calendar.name} calendar, "
                f"and the background in the {on.store.calendar.name} one."
            )
        refuse_other_units(
            reports.channels, [*on.channels, *(replace(c, level=None) for c in on.channels)], key
        )
        for k in self.observed(on.channels):
            field = on.channels[k]
            report = next(c for c in reports.channels if c.name in (field.name, field.variable))
            _refuse_other_interval(report, field, on.step, key)
            _refuse_unplaced_days(report, on, key)
        inside = (
            np.isfinite(grid.locate(block.latitude, block.longitude)[0]).any() for block in self.blocks()
        )
        if len(self.times) and not any(inside):
            raise IsoplethError(
                f"{key}: no report lies in the grid ({grid}). Are latitude and longitude swapped? "
                "Name their columns under `columns`."
            )

    def usable(self, times: np.ndarray, on: Backgrounds) -> Reports:
        """The reports that lie in the grid and in the window of one of `times`."""
        reports = self.around(times, on.window)
        reports = reports.take(timely(reports.time, times, on.window))
        return reports.take(np.isfinite(on.store.grid.locate(reports.latitude, reports.longitude)[0]))

    def require(self, times: np.ndarray, on: Backgrounds, key: str, period: str) -> None:
        if not self.observed(on.channels):
            reported = ", ".join(channel.name for channel in self.described.channels)
            raise IsoplethError(
                f"{key}: the stations report {reported}, and the model assimilates none of them."
            )
        if not any(len(self.usable(part, on)) for part in np.split(times, np.arange(16, len(times), 16))):
            raise IsoplethError(
                f"{key}: no report lies in the grid ({on.store.grid}) at a time of {period}, or in the "
                f"{on.window[0] / 60:g} minutes before one. Check the table's positions and `time_zone`, "
                "or raise `window_minutes`."
            )

    def observer(
        self, times: np.ndarray, on: Backgrounds, error: np.ndarray, km: np.ndarray, config: AssimilateConfig
    ) -> Observer:
        """As `fit` gives it, but with nothing that is learnt from departures."""
        observed = self.observed(on.channels)
        stores = [table for table in self.tables if isinstance(table, ReportStore)]
        return Observer(
            observed=observed,
            scale=error[observed].tolist(),
            length_km=km[observed].tolist(),
            window=on.window,
            quality=config.quality,
            groups=[len(list(level)) for _, level in groupby(observed, lambda k: on.channels[k].level)],
            networks=[_network(store, times, on.window) for store in stores],
            depth_km=DEPTH_KM,
            leniency=LENIENCY,
        )

    def fit(
        self, times: np.ndarray, on: Backgrounds, error: np.ndarray, km: np.ndarray, config: AssimilateConfig
    ) -> Operator:
        def at_surface(comparison: Comparison, scene: Scene) -> Departures:
            reports = self.around(scene.times, on.window)
            return comparison(reports.take(~reports.aloft), scene, self.blacklist, self.repeats)[0]

        observer = with_usual_departures(self.observer(times, on, error, km, config), at_surface, times, on)
        return Operator(observer.model_dump(mode="json"))

    def at(self, times: np.ndarray, reach: Window) -> Self:
        return replace(self, tables=[self.around(times, reach)])

    def labelled(self, times: np.ndarray, window: Window) -> pd.DataFrame:
        reports = self.around(times, window)
        reports = reports.take(~reports.among(self.blacklist))
        ahead = reports.time - times[:, None]
        analysis, rows = np.nonzero((ahead >= -window[0]) & (ahead <= window[1]))
        reports = reports.take(rows)
        dates = reports.calendar.dates
        columns = {"analysis_time": dates(times[analysis]), "time": dates(reports.time)}
        for key in ("station", "latitude", "longitude", "height", "pressure"):
            columns[key] = getattr(reports, key)
        names = [channel.name for channel in reports.channels]
        columns |= dict(zip(names, reports.values.T, strict=True))
        columns |= {f"{name}_error": errors for name, errors in zip(names, reports.errors.T, strict=True)}
        return pd.DataFrame(columns)

    def withhold(self, share: float, rng: np.random.Generator) -> Self:
        stations = np.unique(np.concatenate([block.station for block in self.blocks()]))
        lost = stations[rng.permutation(len(stations)) < round(share * len(stations))]
        return replace(self, blacklist=self.blacklist | set(lost))


def timely(reported: np.ndarray, times: np.ndarray, window: Window) -> np.ndarray:
    """Whether each time of a report lies in the window of one of some sorted `times`."""
    first = np.searchsorted(times, reported - window[1])
    return np.searchsorted(times, reported + window[0], "right") > first


def _network(store: ReportStore, times: np.ndarray, window: Window) -> StationNetwork:
    reported = store.times[timely(store.times, times, window)]
    if not len(reported):
        reported = store.times
    return network_of(store, reports_around(store, some_of(reported, SAMPLED_TIMES), (0, 0)))


def _refuse_unplaced_days(report: Channel, on: Backgrounds, key: str) -> None:
    """A day's mean of reports stands at the day's end, where a background that is only dated has the next day."""
    covers_days = report.over_interval and (report.period or 0) >= DAY
    if covers_days and on.step >= DAY and not on.store.stamp:
        raise IsoplethError(
            f"{key}: the stations' {report.name} covers whole days, and the background's files do not say where "
            "a time lies in its day. Give the background `stamp`: start, middle or end."
        )


def _refuse_other_interval(report: Channel, field: Channel, step: int, key: str) -> None:
    """A mean or an extreme over more than an hour is no instant. A daily background may be either, unless it says."""

    def kind_of(channel: Channel) -> str:
        if channel.over_interval and (channel.period or step) > HOUR:
            return f"the {channel.method}"
        return "an instant"

    if not field.method and step >= DAY:
        return
    if not report.method and report.period == DAY and step < DAY:
        raise IsoplethError(
            f"{key}: the stations' {field.name} has dates with no time of day, so it may be a daily mean, and the "
            "background's is an instant. Give each report its time of day, or leave it out of `variables`."
        )
    if kind_of(report) != kind_of(field):
        raise IsoplethError(
            f"{key}: the stations' {field.name} is {kind_of(report)}, and the background's is {kind_of(field)}. "
            "Leave it out of `variables`, or correct the source's `cell_methods`."
        )
