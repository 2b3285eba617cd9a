"""One table → numeric rows: time, station number, position, level, and a column for each variable."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from isopleth.config.observations import StationSource
from isopleth.data.units import GRAVITY
from isopleth.errors import IsoplethError
from isopleth.ingest.stations.account import Account
from isopleth.ingest.stations.aloft import is_no_height, level_columns, set_levels
from isopleth.ingest.stations.cells import words
from isopleth.ingest.stations.columns import NO_COLUMNS, ColumnFinder
from isopleth.ingest.stations.identifiers import NO_STATION, StationIndex
from isopleth.ingest.stations.intervals import Interval, IntervalFinder, TableTimes
from isopleth.ingest.stations.meanings import Meanings
from isopleth.ingest.stations.numbers import NumberColumn
from isopleth.ingest.stations.positions import (
    PositionList,
    converted_positions,
    fill_positions,
    position_columns,
)
from isopleth.ingest.stations.producers import Producer, producer_of
from isopleth.ingest.stations.spellings import ALOFT, REPORTED, SURFACE, plain, role_of, split_heading
from isopleth.ingest.stations.table import RawTable, Rows
from isopleth.ingest.stations.times import Stamps, read_stamps
from isopleth.ingest.stations.units import UnitConverter
from isopleth.ingest.stations.values import TableValues, Values

_GEOPOTENTIAL_HEIGHTS = ("geopotentialheight", "gph", "hght", "hgt")


def layout_of(table: RawTable) -> str:
    """What two tables share if the same settings fit both."""
    headings = (plain(heading + table.units.get(heading, "")) for heading in table.headings)
    return producer_of(table.headings).name or ",".join(sorted(filter(None, headings)))


def lists_positions(table: RawTable, source: StationSource, alone: bool = False) -> bool:
    """Whether a table has latitudes and no variable, nor several times for a station.

    The only table of a source, which is `alone`, is taken for reports if it has any times.
    """
    finder = ColumnFinder(table, source.position_columns, "position_columns")
    named = filter(None, [source.columns.value, *source.variables, *source.variables.values()])
    try:
        if table.aloft or not finder.column("latitude") or finder.column("value"):
            return False
        if Meanings(finder, finder.headings, producer_of(finder.headings), aloft=False).offered:
            return False
        if any(map(finder.matching, named)):
            return False
        station = finder.column("station")
        if finder.column("since") or not ColumnFinder(table).time():
            return True
    except IsoplethError:  # it lacks a column that `position_columns` names
        return False
    return not alone and station is not None and len(table.column(station).unique()) == table.row_count


class RowReader:
    """Reads the tables of one source in turn, and keeps what they share. `again` gives them from the start."""

    def __init__(
        self, source: StationSource, again: Callable[[], Iterable[RawTable]], account: Account
    ) -> None:
        self.source = source
        self.again = again
        self.account = account
        self.stations = StationIndex()
        self.converter = UnitConverter(source)
        self.interval_finder = IntervalFinder(source, self._sample)
        self.duplicates = source.duplicates  # the user's rule, or else a producer's
        self.labels: dict[str, None] = {}  # the names that might have been variables, in order
        self.unplaced: str | None = None  # the refusal, unless a list of positions turns up
        self.layouts: dict[str, Producer] = {}
        self.aloft = False  # whether any table is
        self._levels: dict[tuple[str, bool], dict[str, NumberColumn]] = {}  # a file's first rows settle them

    def _settings_for(self, table: RawTable, producer: Producer) -> StationSource:
        return self.source.over(producer.settings).over({"missing": table.missing})

    def _sample(self) -> Iterator[tuple[Stamps, np.ndarray]]:
        for table in self.again():
            if not table.row_count or lists_positions(table, self.source):
                continue
            source = self._settings_for(table, producer_of(table.headings))
            finder = ColumnFinder(table, source.columns)
            if not finder.time():
                continue
            heading = finder.column("station") or finder.column("latitude")
            stations = words(table, heading).by_row() if heading else np.full(table.row_count, "", object)
            yield read_stamps(table, finder.time(), source), stations

    def rows(self, table: RawTable) -> list[Rows]:
        """Values that end at different times, such as a day's rain and its warmth, come in rows of their own."""
        table.refuse_malformed()
        self.account.rows.update(table.dropped)
        producer = producer_of(table.headings)
        source = self._settings_for(table, producer)
        finder = ColumnFinder(table, source.columns)
        time_columns = finder.time()
        if not time_columns:
            raise IsoplethError(f"{finder.lacks('time column')} Set `columns.time`.")
        self.layouts[layout_of(table)] = producer
        if self.duplicates == "refuse":
            self.duplicates = source.duplicates
        if not table.row_count:
            return []

        stamps = read_stamps(table, time_columns, source)
        local_by_custom = bool((stamps.written < np.datetime64(f"{producer.local_until:04}")).any())
        if local_by_custom or not (stamps.has_offset.all() or stamps.dates_only):
            finder.refuse_local_times(time_columns, source, local_by_custom)
        bounds = [read_stamps(table, [heading], source) for heading in finder.bounds()]

        levels = self._level_columns(finder)
        place = _ground_columns(finder, source, levels) | levels
        used = [*time_columns, *finder.bounds()]
        values = TableValues(finder, producer, source, place, used, bool(levels), self.account.values)
        self._note_columns(values)
        rows = converted_positions(table, place, values.place, self.converter)
        rows["time"] = stamps.utc()
        rows["from row"] = table.row_numbers
        set_levels(rows)
        self._identify(finder, source, rows)

        meanings = [*values.chosen.items(), *((meaning.variable, meaning) for meaning in values.unasked)]
        times = TableTimes(stamps, bounds, self.interval_finder.methods_over_days(meanings))
        groups: list[Rows] = []
        for variable in values.variables:
            self._add(groups, rows, variable, times)
        if _has_geopotential_heights(levels) and "z" in (source.variables or ["z"]):
            groups = groups or [rows]
            geopotential = np.where(np.isnan(rows["pressure"]), np.nan, rows["height"] * GRAVITY)
            _fill(groups[0], "z", geopotential.astype(np.float32))
            self.interval_finder.keep("z", Interval(), table.origin)
        usable = self._usable(rows, groups, values, bool(levels))
        return [_at_known_times(group, usable) for group in groups]

    def _level_columns(self, finder: ColumnFinder) -> dict[str, NumberColumn]:
        key = (finder.table.origin, finder.table.aloft)
        if key not in self._levels:
            self._levels = {key: level_columns(finder)}
        self.aloft |= bool(self._levels[key])
        return self._levels[key]

    def _note_columns(self, values: TableValues) -> None:
        """Account for the columns that are not read."""
        labels = values.meanings.labels
        self.labels |= dict.fromkeys(labels)
        self.account.unread |= values.meanings.unread
        if self.source.variables:
            self.account.unasked |= dict.fromkeys(meaning.label for meaning in values.unasked)
            return
        taken = {heading for meaning in values.chosen.values() for heading in meaning.columns}
        self.account.unknown |= dict.fromkeys(
            label for label in labels if not (label in taken or role_of(label))
        )

    def _usable(self, rows: Rows, groups: list[Rows], values: TableValues, aloft: bool) -> np.ndarray:
        """Which rows are reports. The others are counted, each under its first fault."""
        usable = np.ones(len(rows["time"]), bool)
        if values.is_long:
            usable[:] = False
            for variable in values.variables:
                usable[variable.rows] = True
            self.account.rows["another variable"] += int((~usable).sum())
        faults = {"no time": np.isnan(rows["time"]), "no station": rows["station"] == NO_STATION}
        if aloft and not any(variable.meaning.variable in SURFACE for variable in values.variables):
            faults["no level"] = ~rows["aloft"]
        for reason, has_fault in faults.items():
            self.account.count(reason, rows["station"][usable & has_fault])
            for group in groups:
                self.account.discard(reason, group, usable & has_fault)
            usable &= ~has_fault
        return usable

    def _add(self, groups: list[Rows], rows: Rows, values: Values, times: TableTimes) -> None:
        """Put a variable, in canonical units, with those that end when it does."""
        name = values.name
        meaning = values.meaning
        if meaning.variable in ALOFT:
            meaning = replace(meaning, method="point")
        ends, seconds = self.interval_finder.ends(name, meaning, times, self.account.values)
        if isinstance(seconds, np.ndarray):
            seconds = seconds[values.rows]
        converted, impossible = self.converter.values(values.table, name, meaning, values.numbers, seconds)
        columns = {name: np.where(impossible, np.nan, converted)}
        if impossible.any():
            columns[f"{name} rejected"] = np.where(impossible, converted, np.nan)
        if values.errors:
            columns[f"{name} error"] = self.converter.errors(values.table, name, *values.errors, seconds)

        group = next((group for group in groups if np.array_equal(group["time"], ends, equal_nan=True)), None)
        if group is None:
            group = rows | {"time": ends}
            groups.append(group)
        for key, column in columns.items():
            by_row = np.full(len(ends), np.nan, np.float32)
            with np.errstate(over="ignore"):
                by_row[values.rows] = column
            if meaning.variable in REPORTED:  # a row aloft has no value of the surface, and the reverse
                by_row[rows["aloft"] != (meaning.variable in ALOFT)] = np.nan
            _fill(group, key, by_row)

    def _identify(self, finder: ColumnFinder, source: StationSource, rows: Rows) -> None:
        """Number the stations: by their column, the title, their positions, or else the file's name."""
        table = finder.table
        heading = finder.column("station")
        name_in_title = _name_in_title(table)
        placed_in_rows = _has_positions(finder)
        placed_in_title = table.title is not None and _has_positions(ColumnFinder(table.title))
        if placed_in_rows:
            title_names_all = len(np.unique(rows["latitude"][~np.isnan(rows["latitude"])])) == 1
        else:
            title_names_all = placed_in_title

        if heading:
            rows["station"] = self.stations.of_column(table, heading)
        elif name_in_title and title_names_all:
            rows["station"] = np.full(table.row_count, self.stations.number(name_in_title), np.int32)
        elif placed_in_rows:
            rows["station"] = self.stations.by_position(rows["latitude"], rows["longitude"])
        elif not placed_in_title:
            number = self.stations.of_file(table.origin, name_in_title)
            rows["station"] = np.full(table.row_count, number, np.int32)

        if placed_in_rows:
            self.stations.tell_apart(rows["station"], rows["latitude"], rows["longitude"])
        if table.title and placed_in_title:
            self._place_by_title(table.title, source, rows)
        elif not placed_in_rows and not self.unplaced:
            self.unplaced = _without_positions(finder)

    def _place_by_title(self, title: RawTable, source: StationSource, rows: Rows) -> None:
        """The positions in a title hold for that file alone. Rows that name no station are of its one station."""
        source = source.model_copy(update={"position_columns": NO_COLUMNS})
        listing = PositionList(self.stations, self.converter)
        if "station" in rows:
            stations = set(rows["station"].tolist())
            listing.add(
                title, source, named=False, station=min(stations) if len(stations) == 1 else NO_STATION
            )
            positions = listing.positions(stations)
        else:
            listing.add(title, source, named=False)
            positions = listing.positions()
            stations = {position.station for position in positions}
            number = stations.pop() if len(stations) == 1 else NO_STATION
            rows["station"] = np.full(len(rows["time"]), number, np.int32)
        fill_positions(rows, positions)


def _ground_columns(
    finder: ColumnFinder, source: StationSource, levels: dict[str, NumberColumn]
) -> dict[str, NumberColumn]:
    """The columns of the position, less a height that is not the ground's."""
    columns = position_columns(finder, source)
    if "height" in columns:
        heading = columns["height"].heading
        if any(level.heading == heading for level in levels.values()) or is_no_height(finder, heading):
            del columns["height"]
    return columns


def _has_geopotential_heights(levels: dict[str, NumberColumn]) -> bool:
    """At a pressure, such a height is itself an observation."""
    if "pressure" not in levels or "altitude" not in levels:
        return False
    return split_heading(levels["altitude"].heading).name in _GEOPOTENTIAL_HEIGHTS


def _has_positions(finder: ColumnFinder) -> bool:
    return bool(finder.column("latitude") and finder.column("longitude"))


def _without_positions(finder: ColumnFinder) -> str:
    remedy = "a table of the stations' positions under `positions`."
    if finder.table.by_station:
        return f"{finder.table.origin} has a column for each station, and does not say where they are. Give {remedy}"
    role = "longitude" if finder.column("latitude") else "latitude"
    return f"{finder.lacks(f'{role} column')} Set `columns.{role}`, or give {remedy}"


def _name_in_title(table: RawTable) -> str | None:
    """The identifier of the one station that the title names."""
    heading = ColumnFinder(table.title).column("station") if table.title else None
    if table.title is None or heading is None:
        return None
    names = set(words(table.title, heading).texts)
    return names.pop() if len(names) == 1 else None


def _fill(rows: Rows, key: str, values: np.ndarray) -> None:
    """Add a column, or fill its gaps."""
    if key in rows:
        values = np.where(np.isnan(rows[key]), values, rows[key])
    rows[key] = values


def _at_known_times(rows: Rows, usable: np.ndarray) -> Rows:
    usable = usable & ~np.isnan(rows["time"])
    if not usable.all():
        rows = {key: column[usable] for key, column in rows.items()}
    return rows | {"time": rows["time"].astype(np.int64)}
