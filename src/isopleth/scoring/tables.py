"""Tables of stations or areas as series. Ingest knows no members, leads or spread there, so those are split off."""

import logging
import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from isopleth.config.observations import StationSource
from isopleth.data.calendar import commonest
from isopleth.data.dataset import open_store
from isopleth.data.domain import Points
from isopleth.data.report_store import ReportStore, write_reports
from isopleth.data.reports import Reports
from isopleth.data.series import Series
from isopleth.data.units import conversion
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.command_inputs import InputItem, stored_kind
from isopleth.ingest.gridded.times import is_start
from isopleth.ingest.netcdf_files import open_netcdf
from isopleth.ingest.stations import stage as stations
from isopleth.ingest.stations.account import left_out
from isopleth.ingest.stations.files import Tabular, tables
from isopleth.ingest.stations.merging import MergedTables
from isopleth.ingest.stations.table import RawTable
from isopleth.scoring.inputs import BOOKKEEPING, SPREAD, Input, MethodSeries
from isopleth.scoring.reports import SPEED_OF, ReportSeries

log = logging.getLogger(__name__)

MOST_HELD = 2**21  # of the truth's reports, in memory
MEMBER_NAMES = ("member", "realization", "ensemble_member")
POSITION_NAMES = ("latitude", "longitude", "lat", "lon")
START_NAMES = ("forecast_reference_time", "reftime", "init_time", "issue_time", "base_time")
# A heading of leads, with any units after it.
LEAD = re.compile(
    r"(?i)(?:lead(?:[_ ]?time)?|step|forecast_period|prediction_timedelta)(?:[_ (\[]+([a-z]+)[)\]]?)?"
)


@dataclass(frozen=True)
class Part:
    """The rows of one member at one lead."""

    table: Tabular
    member: Any = None
    lead: int | None = None  # seconds
    dated_by_start: bool = False  # or else by the valid time


class TableInput(Input):
    """A method at stations or areas. It is held in memory."""

    def _source(self, settings: Mapping[str, Any]) -> StationSource:
        origin = {} if self.role == "truth" else {"origin": "forecast"}
        return self.new.source(StationSource, self.role, {**origin, **settings})

    @cached_property
    def parts(self) -> list[Part]:
        with self.naming_settings():
            return [part for item in self.items for part in _split(item, self._source({}))]

    def leads(self, meanings: Collection[str]) -> list[int]:
        leads = sorted({part.lead for part in self.parts if part.lead is not None})
        return leads if any(leads) else []

    def open(
        self, held: ExitStack, meanings: Collection[str], lead: int | None, places: Points | None
    ) -> MethodSeries:
        if not self.parts:
            raise IsoplethError(f"{self} has no rows.")
        leads = self.leads(meanings)
        if leads and (lead or 0) not in leads:
            hours = ", ".join(f"{seconds / 3600:g}" for seconds in leads)
            raise IsoplethError(f"{self} has no lead of {(lead or 0) / 3600:g} h, only {hours}.")
        position_lists = [part.table for part in self.parts if part.member is None and part.lead is None]
        by_member: dict[Any, list[Part]] = defaultdict(list)
        for part in self.parts:
            if (part.member, part.lead) != (None, None) and (part.lead or 0) == ((lead or 0) if leads else 0):
                by_member[part.member].append(part)

        def read(parts: list[Part], settings: Mapping[str, Any]) -> Series:
            source = self._source(settings)
            given = [*(part.table for part in parts), *position_lists]
            directions = not SPEED_OF.keys().isdisjoint(meanings)
            reports = stations.read_reports(source, given, _positions(source, places), directions=directions)
            if parts and parts[0].dated_by_start:
                reports = replace(reports, time=reports.time + (parts[0].lead or 0))
            return ReportSeries(_over_lead_steps(reports, leads))

        first_parts, *other_parts = list(by_member.values()) or [[]]
        with self.naming_settings():
            first, stamp = self.with_stamp(partial(read, first_parts))
            members = [first, *(read(parts, stamp) for parts in other_parts)]
        reports = cast(Reports, cast(ReportSeries, first).reports)
        has_spread = len(members) == 1 and np.isfinite(reports.errors[np.isfinite(reports.values)]).all()
        spread = ReportSeries(replace(reports, values=reports.errors)) if has_spread else None
        return MethodSeries(str(self), members, spread)


class ReportInput(TableInput):
    """The truth at stations or areas. A large one goes through a store, so it may be of any size."""

    def leads(self, meanings: Collection[str]) -> list[int]:
        return []

    def open(
        self, held: ExitStack, meanings: Collection[str], lead: int | None, places: Points | None
    ) -> MethodSeries:
        """`places` are areas, which a table may name."""
        given: list[Tabular] = list(self.items)
        if places:
            given = [part.table for part in self.parts]

        def read(settings: Mapping[str, Any]) -> Series:
            source = self._source(settings)
            directions = not meanings or not SPEED_OF.keys().isdisjoint(meanings)
            with tempfile.TemporaryDirectory(dir=self.new.scratch) as runs:
                merged = MergedTables(
                    source, given, _positions(source, places), Path(runs), directions=directions
                )
                undated = any(channel.period and not channel.method for channel in merged.channels)
                if self.stamp and undated and not source.stamp:
                    raise MissingSettingError("Its dates need a `stamp`.", "stamp")  # before the costly part
                reports = self._gathered(merged)
            for line in left_out(reports.notes):
                log.info("%s: left out %s.", self, line)
            return ReportSeries(reports)

        with self.naming_settings():
            return MethodSeries(str(self), [self.with_stamp(read)[0]])

    def _gathered(self, merged: MergedTables) -> Reports | ReportStore:
        if merged.count <= MOST_HELD:
            return Reports.merged(list(merged.blocks()))
        write_reports(self.new.scratch / self.role, merged.blocks())
        return ReportStore(self.new.scratch / self.role)


def _positions(source: StationSource, places: Points | None) -> list[Any]:
    if source.positions or places is None:
        return list(source.positions)
    return [pd.DataFrame(vars(places))]


def _over_lead_steps(reports: Reports, leads: list[int]) -> Reports:
    """A forecast's sums and means run from one lead to the next, however far apart its starts are."""
    step = commonest(np.diff(leads))
    if not step:
        return reports
    channels = [
        replace(channel, period=step) if channel.over_interval else channel for channel in reports.channels
    ]
    return replace(reports, channels=tuple(channels))


def _split(item: InputItem, source: StationSource) -> Iterator[Part]:
    """An item that needs no splitting and no renaming is left for ingest to read."""
    if isinstance(item, xr.Dataset):
        yield from _split_dataset(item)
    elif stored_kind(item):
        yield from _split_dataset(open_store(str(item)))
    elif isinstance(item, str) and Path(item).suffix in (".nc", ".nc4"):
        with open_netcdf(Path(item)) as dataset:
            yield from _split_dataset(dataset.load())
    else:
        chunks = tables(item, source)
        first = next(chunks, None)
        if first is None or not any(map(_needs_work, first.headings)):
            yield Part(item)
            return
        for chunk in chain([first], chunks):
            yield from _split_rows(chunk)


def _needs_work(name: str) -> bool:
    is_label = name.lower() in (*MEMBER_NAMES, *START_NAMES, "area")
    return is_label or name.endswith(SPREAD) or bool(LEAD.fullmatch(name) or BOOKKEEPING.fullmatch(name))


def _for_ingest(names: Collection[str]) -> tuple[list[str], dict[str, str]]:
    """The names to drop, and new ones for others: a spread is read as the reports' errors, an area as a station."""
    renamed = {name: name.removesuffix(SPREAD) + "_error" for name in names if name.endswith(SPREAD)}
    dropped = [name for name in names if BOOKKEEPING.fullmatch(name)]
    if "area" in names and "station" not in names:
        renamed["area"] = "station"
        dropped += [name for name in names if name in POSITION_NAMES]  # an area lies at its centroid
    return dropped, renamed


def _lead_seconds(values: pd.Series, units: str | None, name: str) -> pd.Series:
    """From numbers in some units, or from durations such as `6h` and `1 days`."""
    if values.dtype.kind != "m":
        numbers = pd.to_numeric(values.astype(str).str.replace(",", "."), errors="coerce")
        line = conversion(units.lower(), "s") if units else None
        if numbers.notna().all() and line:
            return (numbers * line[0]).round().astype(np.int64)
        if numbers.notna().any():
            raise IsoplethError(
                f"'{name}' must give a lead time in every row, in stated units. Call a column of hours `lead_hours`."
            )
        values = pd.to_timedelta(values, errors="coerce")
    if values.isna().any():
        raise IsoplethError(f"'{name}' holds a value that is no lead time.")
    return values.dt.total_seconds().round().astype(np.int64)


def _split_rows(table: RawTable) -> Iterator[Part]:
    """`time` beside a lead is the forecast's start, unless another column holds that."""
    dropped, renamed = _for_ingest(table.headings)
    cells = table.to_frame().drop(columns=dropped).rename(columns=renamed)
    by_spelling = {name.lower(): name for name in cells}
    member = next((by_spelling[name] for name in MEMBER_NAMES if name in by_spelling), None)
    start = next((by_spelling[name] for name in START_NAMES if name in by_spelling), None)
    valid = by_spelling.get("valid_time")
    if valid and not start:
        start = by_spelling.get("time")
    elif start and not valid:
        valid = by_spelling.get("time")
    lead = next(filter(None, map(LEAD.fullmatch, cells)), None)

    keys = {}
    if member:
        keys["member"] = cells.pop(member).astype(str).str.strip()
    if lead:
        keys["lead"] = _lead_seconds(cells.pop(lead[0]), lead[1] or table.units.get(lead[0]), lead[0])
    elif start and valid:
        starts, ends = (
            pd.to_datetime(cells[x], format="ISO8601", utc=True, errors="coerce") for x in (start, valid)
        )
        keys["lead"] = _lead_seconds(ends - starts, None, f"{valid} less {start}")
    if start and valid:
        cells = cells.drop(columns=start)
    elif start:
        cells = cells.rename(columns={start: "time"})

    if not keys:
        yield Part(table.with_frame(cells))
        return
    for labels, rows in cells.groupby(list(keys.values()), sort=False):
        by_key: dict[str, Any] = dict(zip(keys, labels, strict=True))
        yield Part(table.with_frame(rows), by_key.get("member"), by_key.get("lead"), not valid)


def _split_dataset(dataset: xr.Dataset) -> Iterator[Part]:
    dropped, renamed = _for_ingest([str(name) for name in dataset.variables])
    dataset = dataset.drop_vars(dropped).rename(renamed)
    member = next((name for name in (*MEMBER_NAMES, "number") if name in dataset.dims), None)
    if member:
        for k in range(dataset.sizes[member]):
            parts = _split_leads(dataset.isel({member: k}, drop=True))
            yield from (replace(part, member=dataset[member].values[k]) for part in parts)
    else:
        yield from _split_leads(dataset)


def _split_leads(dataset: xr.Dataset) -> Iterator[Part]:
    lead = next(filter(None, (LEAD.fullmatch(str(name)) for name in dataset.coords)), None)
    if lead is None or dataset[lead[0]].dims not in ((), (lead[0],)):
        yield Part(dataset)
        return
    name = lead[0]
    leads = dataset[name]
    seconds = _lead_seconds(pd.Series(np.atleast_1d(leads.values)), leads.attrs.get("units") or lead[1], name)
    start = next((label for label in (*START_NAMES, "time") if label in dataset.coords), None)
    dated_by_start = start is not None and (
        leads.ndim > 0 or start != "time" or is_start(start, dataset[start].variable, name)
    )
    if dated_by_start and start != "time":
        dataset = dataset.drop_vars("time", errors="ignore").rename({start: "time"})
    if dated_by_start:
        dataset = dataset.drop_vars("valid_time", errors="ignore")
        dataset = dataset.assign_coords(time=dataset["time"].assign_attrs(standard_name="time"))
    for k, lead_seconds in enumerate(seconds.tolist()):
        at_lead = dataset.isel({name: k}, missing_dims="ignore").drop_vars(name)
        yield Part(at_lead, None, lead_seconds, dated_by_start)
