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
from isopleth.assimilation.observations.observer import Observer
from isopleth.assimilation.observations.station_files import read_tables
from isopleth.assimilation.observations.station_networks import StationNetwork, listed_stations
from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.base import Section
from isopleth.data.calendar import DAY, HOUR
from isopleth.data.pairing import refuse_other_units
from isopleth.data.report_store import CHUNK, ReportStore
from isopleth.data.reports import Reports
from isopleth.data.series import Window, some_of
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.ingest.given import Given, NewData, holds_reports, stored_kind

SAMPLED_TIMES = 64  # at which a network's stated errors are looked up


def _index(table: Reports | ReportStore) -> tuple[np.ndarray, np.ndarray]:
    """The times that have reports, and how many each has."""
    return (
        np.unique(table.time, return_counts=True)
        if isinstance(table, Reports)
        else (table.times, table.counts)
    )


def _count(table: Reports | ReportStore, first: int, last: int) -> int:
    if isinstance(table, Reports):
        return int(np.searchsorted(table.time, last, "right") - np.searchsorted(table.time, first))
    return int(
        table.counts[np.searchsorted(table.times, first) : np.searchsorted(table.times, last, "right")].sum()
    )


def reports_around(table: Reports | ReportStore, times: np.ndarray, window: Window) -> Reports:
    """At least the reports in the windows of some sorted times. Long gaps between these are not read."""
    first, last, gaps = times[0] - window[0], times[-1] + window[1], np.diff(times)
    if gaps.max(initial=0) <= sum(window) or _count(table, first, last) <= CHUNK // 8:
        return table.between(first, last)
    halves = np.split(times, [gaps.argmax() + 1 if gaps.min() <= sum(window) else len(times) // 2])
    return Reports.merged([reports_around(table, half, window) for half in halves])


@dataclass(frozen=True)
class StationReports(Observations):
    """Tables, each in memory or read by period. The reports of the stations in `blacklist` are never used."""

    tables: Sequence[Reports | ReportStore]
    blacklist: frozenset[str] = frozenset()

    @classmethod
    def open(cls, sources: Mapping[Path, Section], key: str) -> Self:
        return cls([ReportStore(path) for path in sources])

    @classmethod
    def reads(cls, item: Given) -> bool:
        return holds_reports(item)

    @classmethod
    def read(cls, items: list[Given], settings: Mapping[str, Any], new: NewData, on: Backgrounds) -> Self:
        stores = [ReportStore(str(item)) for item in items if stored_kind(item)]
        tables = [Path(item) if isinstance(item, str) else item for item in items if not stored_kind(item)]
        return cls([*stores, *read_tables(tables, Observer.model_validate(settings).networks, new)])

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
            yield from (table.between(own[0], own[-1]) for own in np.split(times[inside], edges) if len(own))

    @cached_property
    def times(self) -> np.ndarray:
        return np.unique(np.concatenate([_index(table)[0] for table in self.tables]))

    def observed(self, channels: Sequence[Channel]) -> list[int]:
        """The channels that are reported, level by level. Sums over time are left out: their periods differ."""
        names = [channel.name for channel in self.described.channels]
        found = [k for k, c in enumerate(channels) if {c.name, c.variable} & {*names} and c.method != "sum"]
        return sorted(found, key=lambda k: -(channels[k].level or np.inf))

    def refuse_misfits(self, on: Backgrounds, key: str) -> None:
        reports, grid = self.described, on.store.grid
        if reports.calendar != on.store.calendar:
            raise IsoplethError(
                f"{key} are in the {reports.calendar.name} calendar, "
                f"and the background in the {on.store.calendar.name} one."
            )
        refuse_other_units(
            reports.channels, [*on.channels, *(replace(c, level=None) for c in on.channels)], key
        )
        for field in (on.channels[k] for k in self.observed(on.channels)):
            report = next(
                channel for channel in reports.channels if channel.name in (field.name, field.variable)
            )
            long = [
                c.method if c.over_interval and (c.period or on.store.step or 0) > HOUR else None
                for c in (report, field)
            ]
            if long[0] != long[1] and (field.method or (on.store.step or 0) < DAY):
                raise IsoplethError(
                    f"{key}: the stations' {field.name} is {'the ' + long[0] if long[0] else 'an instant'}, and the "
                    f"background's is {'the ' + long[1] if long[1] else 'an instant'}. Leave it out of `variables`, "
                    "or correct the source's `cell_methods`."
                )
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

    def fit(
        self, times: np.ndarray, on: Backgrounds, error: np.ndarray, km: np.ndarray, config: AssimilateConfig
    ) -> Operator:
        observed = self.observed(on.channels)
        observer = Observer(
            observed=observed,
            scale=error[observed].tolist(),
            length_km=km[observed].tolist(),
            window=on.window,
            quality=config.quality,
            groups=[len(list(own)) for _, own in groupby(observed, lambda k: on.channels[k].level)],
            networks=[
                _network(table, times, on.window) for table in self.tables if isinstance(table, ReportStore)
            ],
        )
        return Operator(observer.model_dump(mode="json"))

    def at(self, times: np.ndarray, reach: Window) -> Self:
        return replace(self, tables=[self.around(times, reach)])

    def labelled(self, times: np.ndarray, window: Window) -> pd.DataFrame:
        reports = self.around(times, window)
        reports = reports.take(~reports.among(self.blacklist))
        ahead = reports.time - times[:, None]
        analysis, rows = np.nonzero((ahead >= -window[0]) & (ahead <= window[1]))
        reports, dates, names = reports.take(rows), reports.calendar.dates, [c.name for c in reports.channels]
        return pd.DataFrame(
            {"analysis_time": dates(times[analysis]), "time": dates(reports.time)}
            | {
                key: getattr(reports, key)
                for key in ("station", "latitude", "longitude", "height", "pressure")
            }
            | dict(zip(names, reports.values.T, strict=True))
            | {f"{name}_error": errors for name, errors in zip(names, reports.errors.T, strict=True)}
        )

    def withhold(self, share: float, rng: np.random.Generator) -> Self:
        stations = np.unique(np.concatenate([block.station for block in self.blocks()]))
        lost = stations[rng.permutation(len(stations)) < round(share * len(stations))]
        return replace(self, blacklist=self.blacklist | set(lost))


def timely(reported: np.ndarray, times: np.ndarray, window: Window) -> np.ndarray:
    """Whether each time of a report lies in the window of one of some sorted `times`."""
    return np.searchsorted(times, reported + window[0], "right") > np.searchsorted(
        times, reported - window[1]
    )


def _network(store: ReportStore, times: np.ndarray, window: Window) -> StationNetwork:
    own = store.times[timely(store.times, times, window)]
    sample = reports_around(store, some_of(own if len(own) else store.times, SAMPLED_TIMES), (0, 0))
    stated = {
        c.name: errors[~np.isnan(errors)] for c, errors in zip(store.channels, sample.errors.T, strict=True)
    }
    return StationNetwork(
        name=store.path.stem,
        reading=store.header.get("reading"),
        units={channel.name: channel.units for channel in store.channels},
        errors={name: float(np.median(errors)) for name, errors in stated.items() if len(errors)},
        stations=listed_stations(store.stations),
    )
