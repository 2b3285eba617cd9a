"""All the tables of a source → reports in order of time, by period, with an account of all that was left out."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isopleth.config.observations import StationSource
from isopleth.data.reports import Reports, station_key
from isopleth.errors import IsoplethError
from isopleth.ingest.stations.account import Account
from isopleth.ingest.stations.by_station import with_named_variable
from isopleth.ingest.stations.cells import words
from isopleth.ingest.stations.channels import channel_of, hint_for, refuse_lacking, refuse_unused_settings
from isopleth.ingest.stations.columns import ColumnFinder, listed
from isopleth.ingest.stations.derived import DIRECTIONS, ONLY_INGREDIENTS, derivable, derive
from isopleth.ingest.stations.duplicates import Deduplicator
from isopleth.ingest.stations.files import Tabular, tables
from isopleth.ingest.stations.identifiers import NO_STATION
from isopleth.ingest.stations.intervals import Interval
from isopleth.ingest.stations.positions import POSITION, PositionList, fill_positions
from isopleth.ingest.stations.rows import RowReader, lists_positions
from isopleth.ingest.stations.sorting import Sorter
from isopleth.ingest.stations.step_check import StepCheck
from isopleth.ingest.stations.table import RawTable, check_size


class Ranges:
    """For each channel, over all blocks so far: the least and greatest value, and how many there are."""

    def __init__(self, channel_count: int) -> None:
        self.report_count = 0
        self.least = np.full(channel_count, np.inf)
        self.most = np.full(channel_count, -np.inf)
        self.known = np.zeros(channel_count, int)
        self.rejected = np.zeros(channel_count, int)

    def add(self, reports: Reports) -> None:
        self.report_count += len(reports)
        self.least = np.fmin(self.least, np.fmin.reduce(reports.values, initial=np.inf))
        self.most = np.fmax(self.most, np.fmax.reduce(reports.values, initial=-np.inf))
        self.known += (~np.isnan(reports.values)).sum(0)
        self.rejected += (~np.isnan(reports.rejected)).sum(0)

    def notes(self, names: list[str]) -> dict[str, dict[str, Any]]:
        notes: dict[str, dict[str, Any]] = {"impossible_values": {}, "missing": {}, "ranges": {}}
        for place, name in enumerate(names):
            notes["missing"][name] = self.report_count - int(self.known[place])
            if self.rejected[place]:
                notes["impossible_values"][name] = int(self.rejected[place])
            if self.known[place]:
                notes["ranges"][name] = [float(self.least[place]), float(self.most[place])]
        return notes


class MergedTables:
    """Reads every table into `scratch` at once. `blocks` then gives the reports.

    If `partial`, the tables may lack a wanted variable, or any report at all, as one hour of a feed may.
    With `directions`, a wind's direction is kept beside the components that are made from it.
    """

    def __init__(
        self,
        source: StationSource,
        files: Sequence[Tabular],
        positions: Sequence[Tabular],
        scratch: Path,
        partial: bool = False,
        directions: bool = False,
        keep_discarded: bool = False,
    ) -> None:
        paths = [given for given in positions if isinstance(given, Path | str)]
        self._files = [given for given in files if not isinstance(given, Path | str) or given not in paths]
        if not self._files:
            raise IsoplethError("No table of station reports was given. Set `files`.")
        self._lists = positions
        self.source = source
        self.partial = partial
        self.account = Account(keep_discarded)
        self.reader = RowReader(source, self._all_tables, self.account)
        self.files: list[Tabular] = []  # those that hold reports
        self.present: set[str] = set()  # the variables that have a value
        self.count = 0  # of rows
        self.notes: dict[str, Any] = {}
        self._sorter = Sorter(scratch)
        self._listing = PositionList(self.reader.stations, self.reader.converter)
        self._origins: dict[str, int] = {}  # how messages refer to the rows of each file, numbered

        for given in positions:
            for table in tables(given, source):
                self._listing.add(table, source)
        for given in self._files:
            self._read(given)
        first = (self.files or self._files)[0]
        self.origin = str(first) if isinstance(first, Path | str) else "The table"
        if len(self.files) > 1:
            self.origin += " (with the other tables)"

        stations = self.reader.stations
        self._lasting = stations.resolved(self._listing.listed())
        self._positions = self._listing.positions(stations.reporting)
        self.identifiers = np.array(stations.names, object)
        self.reader.converter.check()
        self._read_names = list(self.reader.interval_finder.intervals)
        self.intervals = dict(self.reader.interval_finder.intervals)
        self.recipes = derivable(self.intervals, source.variables)
        self._add_derived_variables()
        self.channels = tuple(
            channel_of(name, self.intervals.get(name, Interval(None)), self.reader)
            for name in self._names(ONLY_INGREDIENTS - DIRECTIONS if directions else ONLY_INGREDIENTS)
        )
        if self.reader.unplaced and not self._listing.lists:
            raise IsoplethError(self.reader.unplaced)

    def _tables(self, given: Tabular) -> Iterator[RawTable]:
        return with_named_variable(tables(given, self.source), self.source, lambda: self._listed_keys)

    def _all_tables(self) -> Iterator[RawTable]:
        for given in self._files:
            yield from self._tables(given)

    @cached_property
    def _listed_keys(self) -> set[str]:
        """The stations of all lists, even those that come later among the files. It costs a pass over them all."""
        keys: set[str] = set()
        for given in (*self._lists, *self._files):
            for table in tables(given, self.source):
                if not lists_positions(table, self.source):
                    continue
                heading = ColumnFinder(table, self.source.position_columns).column("station")
                if heading:
                    keys.update(map(station_key, words(table, heading, always_missing={""}).texts))
        return keys

    def _read(self, given: Tabular) -> None:
        is_list: dict[str, bool] = {}  # by file, as its first rows say
        for table in self._tables(given):
            if table.origin not in is_list:
                alone = len(self._files) == 1 and isinstance(given, Path | str) and table.origin == str(given)
                is_list[table.origin] = lists_positions(table, self.source, alone)
            if is_list[table.origin]:
                self._listing.add(table, self.source)
            else:
                self._add_reports(table)
        if not all(is_list.values()):
            self.files.append(given)

    def _add_reports(self, table: RawTable) -> None:
        table_number = self._origins.setdefault(f"{table.origin}, {table.row_word}", len(self._origins))
        for rows in self.reader.rows(table):
            row_count = len(rows["time"])
            for name in self.reader.interval_finder.intervals.keys() - self.present:
                if name in rows and not np.isnan(rows[name]).all():
                    self.present.add(name)
            self._sorter.add(rows | {"from table": np.full(row_count, table_number, np.int32)})
            self.count += row_count
        check_size(f"The source that includes {table.origin}", self.count)

    def _add_derived_variables(self) -> None:
        for recipe in self.recipes:
            interval = self.intervals[recipe.ingredients[0]]
            self.intervals.setdefault(recipe.name, interval._replace(by_step=False))
            if self.present.issuperset(recipe.ingredients):
                self.present.add(recipe.name)

    def _names(self, unwanted: set[str]) -> list[str]:
        """The variables of the store: those that were asked for, or else all that were read but the `unwanted`."""
        reader = self.reader
        labels = list(filter(None, reader.labels))
        if not labels and self._listing.lists:
            labels = self._listing.lists[-1].finder.headings
        if not self.partial:
            if self.files and not self.count and (self.intervals or not reader.labels):
                raise self._nothing_usable()
            refuse_lacking(reader, set(self.intervals), self.present, self.origin, labels)
        read = sorted(self.intervals.keys() - unwanted)
        names = list(self.source.variables) or [name for name in read if name in self.present or self.partial]
        if not names and (self.count or not self.partial):
            what = "value of any variable" if read else "variable whose name is known"
            raise IsoplethError(
                f"{self.origin} has no {what} among {listed(labels)}. {hint_for('t2m', reader)}"
            )
        if not self.partial:
            refuse_unused_settings(reader, names, self.origin)
        return names

    def _nothing_usable(self) -> IsoplethError:
        dropped = +self.account.rows
        why = "It has no rows."
        if dropped:
            why = f"Rows left out: {', '.join(f'{count:,} ({reason})' for reason, count in dropped.items())}."
        if "no position" in self.account.stations:
            some = listed(self.identifiers[sorted(self.account.stations["no position"])[:3]])
            why += f" Is {some} among the identifiers in `positions`? If that is no station, set `columns.station`."
        return IsoplethError(f"{self.origin} holds no usable report. {why}")

    def _step_checks(self) -> list[StepCheck]:
        rates = {column.name for column in self.reader.converter.columns.values() if column.is_rate}
        return [
            StepCheck(name, interval, self.origin, may_run_on=interval.method == "sum" and name not in rates)
            for name, interval in self.intervals.items()
            if interval.by_step
        ]

    def blocks(self) -> Iterator[Reports]:
        """One period after another, and at least one. The last one's notes cover them all."""
        without_repeats = Deduplicator(
            self._read_names,
            self.reader.duplicates,
            self.identifiers,
            list(self.reader.stations.anonymous),
            list(self._origins),
            self.account,
        )
        checks = self._step_checks()
        ranges = Ranges(len(self.channels))
        for rows in self._sorter.periods():
            rows = without_repeats(self._placed(rows))
            derive(rows, self.recipes)
            for check in checks:
                check.add(rows)
            reports = self._reports(rows)
            ranges.add(reports)
            yield reports
        for check in checks:
            check.finish()
        if not ranges.report_count and not self.partial:
            raise self._nothing_usable()
        self.notes |= self.account.notes(self.identifiers)
        self.notes |= ranges.notes([channel.name for channel in self.channels])
        self.notes |= self._notes_on_reading()
        yield self._reports(
            pd.DataFrame(columns=["time", "station", "aloft", "pressure", *POSITION], dtype=np.int64)
        )

    def _placed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows that have a position, of their own or from a list, with a column for every variable."""
        rows = rows.assign(**{name: np.float32("nan") for name in self._read_names if name not in rows})
        rows["station"] = self._lasting[rows["station"]]
        fill_positions(rows, self._positions)
        unplaced = rows["latitude"].isna() | rows["longitude"].isna()
        if not unplaced.any():
            return rows
        self.account.count("no position", rows["station"][unplaced])
        self.account.discard("no position", rows, unplaced)
        return rows[~unplaced]

    def _reports(self, rows: pd.DataFrame) -> Reports:
        names = [channel.name for channel in self.channels]

        def by_channel(suffix: str) -> np.ndarray:
            with np.errstate(over="ignore"):
                return rows.reindex(columns=[name + suffix for name in names]).to_numpy(np.float32, copy=True)

        values = by_channel("")
        errors = by_channel(" error")
        stated_errors = np.array([self.source.errors.get(name, np.nan) for name in names], np.float32)
        return Reports(
            rows["time"].to_numpy(np.int64),
            self.identifiers[rows["station"].to_numpy(np.int64)],
            **{role: rows[role].to_numpy(np.float64) for role in (*POSITION, "pressure")},
            values=values,
            errors=np.where(np.isnan(errors), stated_errors, errors),
            channels=self.channels,
            origin=self.source.origin,
            notes=self.notes,
            aloft=rows["aloft"].to_numpy(bool),
            rejected=np.where(np.isnan(values), by_channel(" rejected"), np.float32("nan")),
        )

    def _notes_on_reading(self) -> dict[str, Any]:
        columns: dict[str, list[tuple[str, str]]] = {}  # the headings and units that each variable had
        for column in self.reader.converter.columns.values():
            columns.setdefault(column.name, []).append((column.meaning.label, column.units or ""))
        derived = {
            recipe.name: [columns[name][0] for name in recipe.ingredients]
            for recipe in self.recipes
            if self.present.issuperset(recipe.ingredients)
        }
        names = [channel.name for channel in self.channels if channel.name in self.intervals]
        settings = self.source.model_dump(mode="json", exclude_defaults=True, exclude={"files", "positions"})
        return {
            "stamps": {name: self.intervals[name].stamp for name in names},
            "producers": sorted({producer.name for producer in self.reader.layouts.values()} - {""}),
            "columns": columns,
            "derived": derived,
            "reading": {"settings": settings, "layouts": sorted(self.reader.layouts)},
        }

    def discarded(self) -> pd.DataFrame | None:
        """After `blocks`, each value that was left out: its time, station, variable, value and reason.

        Exact repeats are not among them. The time is in seconds since 1970, or NaN.
        """
        if not self.account.discarded:
            return None
        rows = pd.concat(self.account.discarded, ignore_index=True)
        rows = rows.assign(**{name: np.nan for name in self._read_names if name not in rows})
        derive(rows, self.recipes)
        names = [channel.name for channel in self.channels if channel.name in rows]
        identifiers = np.r_[self.identifiers[self._lasting], [""]]  # the last is that of NO_STATION
        rows["station"] = identifiers[rows["station"].fillna(NO_STATION).to_numpy(np.int64)]
        values = rows.melt(["time", "station", "reason"], names).dropna(subset="value")
        values = values[["time", "station", "variable", "value", "reason"]].drop_duplicates(ignore_index=True)
        return None if values.empty else values
