"""All the tables of a source → reports in order of time, by period, with an account of all that was left out."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isopleth.config.observations import StationSource
from isopleth.data.reports import Reports
from isopleth.data.variables import VARIABLES, Channel
from isopleth.errors import IsoplethError, suggest
from isopleth.ingest.stations.columns import listed
from isopleth.ingest.stations.derived import ONLY_INGREDIENTS, derivable, derive
from isopleth.ingest.stations.duplicates import without_duplicates
from isopleth.ingest.stations.files import Tabular, tables
from isopleth.ingest.stations.intervals import Interval, StepCheck
from isopleth.ingest.stations.positions import POSITION, PositionList, fill_positions
from isopleth.ingest.stations.rows import RowReader, lists_positions
from isopleth.ingest.stations.sorting import Sorter
from isopleth.ingest.stations.spellings import ALOFT, ALOFT_OF
from isopleth.ingest.stations.table import check_size
from isopleth.ingest.stations.units import is_rate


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
    ) -> None:
        paths = [given for given in positions if isinstance(given, Path | str)]
        files = [given for given in files if not isinstance(given, Path | str) or given not in paths]
        if not files:
            raise IsoplethError("No table of station reports was given. Set `files`.")
        self.source, self.partial, self.sorter = source, partial, Sorter(scratch)
        self.directions = directions
        self.reader = reader = RowReader(
            source, lambda: (table for given in files for table in tables(given, source))
        )
        self.files: list[Tabular] = []  # those that hold reports
        self.places: dict[str, int] = {}  # how messages refer to the rows of each file
        self.present: set[str] = set()  # the variables that have a value
        self.count = 0
        self.listed_headings: list[str] = []
        self.positions = PositionList(reader.stations, reader.converter)
        for given in positions:
            for table in tables(given, source):
                self.positions.add(table, source)
        for given in files:
            self._read(given, alone=len(files) == 1)
        first = (self.files or files)[0]
        self.origin = str(first) if isinstance(first, Path | str) else "The table"
        self.origin += " (with the other tables)" if len(self.files) > 1 else ""
        self.intervals = {name: interval for name, (interval, _) in reader.intervals.found.items()}
        reader.converter.check()
        self.recipes = list(derivable(self.intervals, source.variables))
        self.channels = tuple(map(self._channel, self._names()))
        if reader.unplaced and not self.positions.parts:
            raise IsoplethError(reader.unplaced)
        self.listed = self.positions.table() if self.positions.parts else None
        self.lasting = reader.stations.resolved(set() if self.listed is None else set(self.listed["station"]))
        self.identifiers = np.array(reader.stations.names, object)
        self.rank = np.argsort(np.argsort(self.identifiers))
        self.notes: dict[str, Any] = {}

    def _read(self, given: Tabular, alone: bool) -> None:
        origin, is_list, has_reports = None, False, False
        for table in tables(given, self.source):
            if table.origin != origin:
                origin = table.origin
                is_list = lists_positions(table, self.source, alone and origin == str(given))
            if is_list:
                self.positions.add(table, self.source)
                self.listed_headings = list(table.cells)
                continue
            has_reports = True
            place = self.places.setdefault(f"{table.origin}, {table.row_word}", len(self.places))
            for rows in self.reader.rows(table):
                self.present |= {
                    name for name in self.reader.intervals.found if name in rows and rows[name].count()
                }
                self.sorter.add(rows.assign(**{"from table": np.int32(place), "from row": rows.index}))
                self.count += len(rows)
            check_size(f"The source that includes {table.origin}", self.count)
        self.files += [given] * has_reports

    def _names(self) -> list[str]:
        source, reader = self.source, self.reader
        offered = listed(name for name in reader.offered or self.listed_headings if name)
        for name, parts, _ in self.recipes:
            self.intervals.setdefault(name, self.intervals[parts[0]]._replace(by_step=False))
            self.present |= {name} if self.present.issuperset(set(parts) - {"pressure"}) else set()
        if self.files and not self.count and not self.partial and (self.intervals or not reader.offered):
            raise IsoplethError(self._nothing_usable())
        for name, column in source.variables.items():
            if name not in self.intervals and not self.partial:
                raise IsoplethError(
                    f"{self.origin} has no variable '{column or name}'; it has {offered}. {self._hint(name)}"
                )
            if name not in self.present and not self.partial:
                raise IsoplethError(f"{self.origin} has no value of {name}. Check `variables` and `missing`.")
        unwanted = set(ONLY_INGREDIENTS)
        if self.directions:
            unwanted -= {"wdir10", "wdir", "ws"}
        found = sorted(self.intervals.keys() - unwanted)
        names = list(source.variables) or [name for name in found if name in self.present or self.partial]
        if not names and (self.count or not self.partial):
            what = "value of any variable" if found else "variable whose name is known"
            raise IsoplethError(f"{self.origin} has no {what} among {offered}. {self._hint('t2m')}")
        for setting in ("units", "errors", "cell_methods") if not self.partial else ():
            known = {*names, *(reader.converter.units if setting != "errors" else ())}
            for name in getattr(source, setting).keys() - known:
                raise IsoplethError(
                    f"`{setting}` names '{name}', which is not read from {self.origin}. {suggest(name, known)}"
                )
        return names

    def _hint(self, name: str) -> str:
        unread = "".join(
            f"'{column}' is not read: {why}. "
            for column, why in list(self.reader.account.columns.items())[:3]
        )
        if self.reader.aloft and name in ALOFT_OF:
            return "Its reports were made aloft, so its variables are among t, z, u, v, r and q."
        if name in ALOFT and not self.reader.aloft:
            return f"{name} is measured aloft: name the column of levels in `columns.pressure` or `columns.altitude`."
        return f"{unread}Name the column in `variables`, as {{{name}: NAME_IN_TABLE}}."

    def _channel(self, name: str) -> Channel:
        interval = self.intervals.get(name, Interval(None))
        variable = next(
            (c.meaning.variable for c in self.reader.converter.columns.values() if c.name == name), name
        )
        known = VARIABLES.get(variable)
        units = self.reader.converter.units.get(name) or (known.units if known else "1")
        return Channel(name, None, units, interval.method, interval.period, known and known.standard_name)

    def _nothing_usable(self) -> str:
        dropped = +self.reader.account.rows
        why = (
            f"Rows left out: {', '.join(f'{n:,} ({why})' for why, n in dropped.items())}."
            if dropped
            else "It has no rows."
        )
        if dropped["no position"]:
            some = listed(
                self.reader.stations.names[k] for k in sorted(self.reader.account.stations["no position"])[:3]
            )
            why += f" Is {some} among the identifiers in `positions`? If that is no station, set `columns.station`."
        return f"{self.origin} holds no usable report. {why}"

    def blocks(self) -> Iterator[Reports]:
        """One period after another, and at least one. The last one's notes cover them all."""
        reader = self.reader
        columns = reader.converter.columns.values()
        rates = {column.name for column in columns if is_rate(column.meaning.variable, column.units)}
        checks = [
            StepCheck(name, interval, self.origin, interval.method == "sum" and name not in rates)
            for name, interval in self.intervals.items()
            if interval.by_step
        ]
        wanted = [*POSITION, "pressure", *reader.intervals.found]
        ranges, count = [], 0
        for rows in self.sorter.periods():
            rows = rows.reindex(columns=list(dict.fromkeys([*rows, *wanted])))
            rows["station"] = self.lasting[rows["station"]]
            if self.listed is not None:
                fill_positions(rows, self.listed)
            rows = self.reader.account.kept(
                rows, "no position", rows["latitude"].isna() | rows["longitude"].isna()
            )
            rows = without_duplicates(
                rows, self.rank, reader.intervals.found, reader.duplicates, reader.account, self._disagreement
            )
            derive(rows, self.recipes)
            for check in checks:
                check.add(rows)
            reports = self._reports(rows)
            count += len(reports)
            values = pd.DataFrame(reports.values)
            ranges.append([values.min(), values.max(), values.count(), (~np.isnan(reports.rejected)).sum(0)])
            yield reports
        for check in checks:
            check.finish()
        if not count and not self.partial:
            raise IsoplethError(self._nothing_usable())
        self._note(np.array(ranges or np.zeros((1, 4, len(self.channels))), float), count)
        yield self._reports(pd.DataFrame(columns=["time", "station", "aloft", *wanted], dtype=np.int64))

    def _disagreement(self, name: str, pair: pd.DataFrame) -> str:
        places, first = list(self.places), pair.iloc[0]
        both = (
            f"{row[name]:g} ({places[row['from table']]} {row['from row']})" for _, row in pair.iterrows()
        )
        return (
            f"Station {self.identifiers[first['station']]} has two values of {name} at "
            f"{pd.Timestamp(first['time'], unit='s')}: {' and '.join(both)}"
        )

    def _reports(self, rows: pd.DataFrame) -> Reports:
        names = [channel.name for channel in self.channels]
        values, errors, rejected = (
            rows.reindex(columns=[name + suffix for name in names]).to_numpy(np.float32, copy=True)
            for suffix in ("", " error", " rejected")
        )
        stated = np.array([self.source.errors.get(name, np.nan) for name in names], np.float32)
        return Reports(
            rows["time"].to_numpy(np.int64),
            self.identifiers[rows["station"].to_numpy(np.int64)],
            **{role: rows[role].to_numpy(np.float64) for role in (*POSITION, "pressure")},
            values=values,
            errors=np.where(np.isnan(errors), stated, errors),
            channels=self.channels,
            origin=self.source.origin,
            notes=self.notes,
            aloft=rows["aloft"].to_numpy(bool),
            rejected=np.where(np.isnan(values), rejected, np.float32("nan")),
        )

    def _note(self, ranges: np.ndarray, count: int) -> None:
        account, names = self.reader.account, [channel.name for channel in self.channels]
        known, rejected = (ranges[:, k].sum(0).astype(int).tolist() for k in (2, 3))
        ends = zip(np.fmin.reduce(ranges[:, 0]).tolist(), np.fmax.reduce(ranges[:, 1]).tolist(), strict=True)
        settings = self.source.model_dump(mode="json", exclude_defaults=True, exclude={"files", "positions"})
        columns: dict[str, list[tuple[str, str]]] = {}  # the headings and units that each variable had
        for column in self.reader.converter.columns.values():
            columns.setdefault(column.name, []).append((column.meaning.label, column.units or ""))
        derived = {
            name: [columns[part][0] for part in parts if part != "pressure"]
            for name, parts, _ in self.recipes
            if self.present.issuperset(set(parts) - {"pressure"})
        }
        self.notes |= account.notes(self.identifiers) | {
            "impossible_values": {name: n for name, n in zip(names, rejected, strict=True) if n},
            "missing": {name: count - n for name, n in zip(names, known, strict=True)},
            "ranges": {name: list(pair) for name, pair, n in zip(names, ends, known, strict=True) if n},
            "stamps": {name: self.intervals[name].stamp for name in names if name in self.intervals},
            "producers": sorted({producer.name for producer in self.reader.layouts.values()} - {""}),
            "columns": columns,
            "derived": derived,
            "reading": {"settings": settings, "layouts": sorted(self.reader.layouts)},
        }
