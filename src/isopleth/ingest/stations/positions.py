"""Where stations stand: the columns of a position, and lists of positions."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError
from isopleth.ingest.stations.columns import ColumnFinder
from isopleth.ingest.stations.identifiers import NO_STATION, StationIndex
from isopleth.ingest.stations.numbers import NumberColumn, NumberColumns, decimal_marks, read_numbers
from isopleth.ingest.stations.producers import Meaning
from isopleth.ingest.stations.spellings import plain, split_heading
from isopleth.ingest.stations.stated_units import HEMISPHERES, hemisphere_sign
from isopleth.ingest.stations.table import RawTable, Rows
from isopleth.ingest.stations.times import read_stamps
from isopleth.ingest.stations.units import UnitConverter

POSITION = ["latitude", "longitude", "height"]

_NO_HEIGHT = (-999, -999.9, -9999, -9999.9, -99999, 9999, 9999.9, 99999)  # marks that are no height on land
_ABOVE_GROUND = re.compile(r"above (the )?(ground|surface)|\ba\.?g\.?l\b", re.IGNORECASE)
_PARTS_OF_A_DEGREE = {"min": 60, "sec": 3600}
_ROUNDED_TO_HUNDREDTHS = 0.0051  # degrees
_TIME_BITS = 38  # hold any time in seconds, so that a station and a time make one key


def position_columns(finder: ColumnFinder, source: StationSource) -> dict[str, NumberColumn]:
    """The columns of the position, by role. Minutes of arc in a column of their own are `latitude min`."""
    columns = {}
    for role in HEMISPHERES:
        heading = finder.column(role)
        if heading is None:
            continue
        units = finder.units(heading)
        description = "" if role in source.units else finder.table.descriptions.get(heading, "")
        sign = hemisphere_sign(role, source.units.get(role, units), description)
        columns[role] = NumberColumn(
            heading, Meaning(role, units, label=heading, columns=[heading], sign=sign)
        )
        if units and units.startswith("deg"):  # as in lat_deg, lat_min
            for part in _PARTS_OF_A_DEGREE:
                for other in finder.headings:
                    if plain(other).startswith(split_heading(heading).name + part):
                        columns[f"{role} {part}"] = NumberColumn(other, Meaning(f"{role} {part}"))
    heading = finder.column("height")
    if heading and (finder.named.height or not _ABOVE_GROUND.search(finder.units(heading) or "")):
        columns["height"] = _height_column(finder, heading)
    return columns


def _height_column(finder: ColumnFinder, heading: str) -> NumberColumn:
    meaning = Meaning("height", finder.units(heading), label=heading, columns=[heading], missing=_NO_HEIGHT)
    return NumberColumn(heading, meaning)


def converted_positions(
    table: RawTable, columns: NumberColumns, numbers: Rows, converter: UnitConverter
) -> Rows:
    """A column for each role, in degrees, m and hPa. An impossible position, where that is no refusal, is unknown."""
    rows = {role: np.full(table.row_count, np.nan) for role in POSITION}
    for role, (_, meaning) in columns.items():
        if " " in role:
            continue
        written = numbers[role]
        for part, per_degree in _PARTS_OF_A_DEGREE.items():
            if f"{role} {part}" in columns:
                written = written + np.copysign(
                    np.nan_to_num(numbers[f"{role} {part}"]) / per_degree, written
                )
        values, impossible = converter.values(table, role, meaning, written)
        rows[role] = np.where(impossible, np.nan, values)
    return rows


def degrees_apart(first: Any, second: Any) -> Any:
    """The difference between latitudes, or between longitudes however they are counted."""
    return abs((first - second + 180) % 360 - 180)


class Position(NamedTuple):
    """One row of a list."""

    station: int
    since: float  # seconds since 1970; NaN if it always holds
    latitude: float
    longitude: float
    height: float
    where: str  # in its file

    def agrees_with(self, other: "Position") -> bool:
        """Whether two lists give one place, if perhaps rounded or without its height."""
        return (
            degrees_apart(self.latitude, other.latitude) < _ROUNDED_TO_HUNDREDTHS
            and degrees_apart(self.longitude, other.longitude) < _ROUNDED_TO_HUNDREDTHS
            and not abs(self.height - other.height) > 0.5
        )


class _List(NamedTuple):
    finder: ColumnFinder
    source: StationSource
    stations: np.ndarray | None  # by row; None for a list without identifiers


class PositionList:
    """Tables that list positions. A station that moved has one from each date.

    A row is read only if its station is wanted, so a fault in any other row does no harm.
    """

    def __init__(self, stations: StationIndex, converter: UnitConverter) -> None:
        self.stations = stations
        self.converter = converter
        self.lists: list[_List] = []

    def add(
        self, table: RawTable, source: StationSource, named: bool = True, station: int | None = None
    ) -> None:
        """A list that need not be `named` is of one `station`, or else names its rows after their positions."""
        finder = ColumnFinder(table, source.position_columns, "position_columns")
        finder.required("latitude")
        finder.required("longitude")
        stations = None
        if named or finder.column("station"):
            stations = self.stations.of_column(table, finder.required("station"), listed=True)
        elif station is not None:
            stations = np.full(table.row_count, station)
        self.lists.append(_List(finder, source.over({"missing": table.missing}), stations))

    def listed(self) -> set[int]:
        """The stations that have a row."""
        columns = [one.stations for one in self.lists if one.stations is not None]
        return {station for column in columns for station in column.tolist()} - {NO_STATION}

    def rows(self, wanted: Collection[int] | None = None) -> list[Position]:
        """The rows of the `wanted` stations, or all, as they stand."""
        return [position for one in self.lists for position in self._read(one, wanted)]

    def _read(self, one: _List, wanted: Collection[int] | None) -> list[Position]:
        finder, source, stations = one
        table = finder.table
        self._refuse_malformed(finder, wanted)
        columns = position_columns(finder, source)
        if "height" not in columns and finder.matching("z"):  # beside a latitude and longitude alone
            columns["height"] = _height_column(finder, finder.matching("z")[0])
        marks = None
        if wanted is not None and stations is not None:
            marks = decimal_marks(table, columns, source)
            used = np.flatnonzero([station in wanted for station in stations.tolist()])
            table = table.take(used)
            stations = stations[used]
        numbers = read_numbers(table, columns, source, Counter(), marks)
        places = converted_positions(table, columns, numbers, self.converter)
        if stations is None:
            stations = self.stations.by_position(places["latitude"], places["longitude"])
        since = np.full(table.row_count, np.nan)
        heading_of_since = finder.column("since")
        if heading_of_since and len(np.unique(stations)) < len(stations):
            since = read_stamps(table, [heading_of_since], StationSource()).utc()
        fields = [column.tolist() for column in (stations, since, *(places[role] for role in POSITION))]
        wheres = map(table.at, range(table.row_count))
        return list(map(Position._make, zip(*fields, wheres, strict=True)))

    def _refuse_malformed(self, finder: ColumnFinder, wanted: Collection[int] | None) -> None:
        """Refuse a row of the wrong width that names a wanted station."""
        heading = finder.column("station")
        if wanted is None or heading is None:
            return finder.table.refuse_malformed()
        place = finder.table.headings.index(heading)
        for row in finder.table.malformed:
            shift = len(row.cells) - len(finder.table.headings)
            places = {place, place + shift} if place else {0}
            names = [cell for column, cell in enumerate(row.cells) if column in places]
            if any(self.stations.number(name, listed=True) in wanted for name in names):
                raise IsoplethError(row.message)

    def positions(self, wanted: Collection[int] | None = None) -> list[Position]:
        """One position for each station and date, in the order of the lists. Two that disagree are refused."""
        by_station = defaultdict(list)
        for position in self.rows(wanted):
            if position.station != NO_STATION and not math.isnan(position.latitude + position.longitude):
                by_station[position.station].append(position)
        positions = []
        for rows in by_station.values():
            dated = [position for position in rows if not math.isnan(position.since)]
            by_date = defaultdict(list)
            for position in dated or rows:
                by_date[position.since if dated else 0].append(position)
            positions += [self._agreed(by_date[since]) for since in sorted(by_date)]
        return positions

    def _agreed(self, rows: list[Position]) -> Position:
        first = next((position for position in rows if not math.isnan(position.height)), rows[0])
        for position in rows:
            if not first.agrees_with(position):
                raise IsoplethError(
                    f"Station {self.stations.names[first.station]} has two positions: {first.where} and "
                    f"{position.where}. Remove one, say from when each holds in a column `valid_from`, or give the "
                    "position with each report."
                )
        return first


def fill_positions(rows: Any, positions: list[Position]) -> None:
    """Give rows, in a DataFrame or as arrays, the positions that they lack.

    Before a station's first date, its first position holds.
    """
    if not positions:
        return
    listed = np.array([position[:-1] for position in sorted(positions)])
    listed_stations = listed[:, 0].astype(np.int64)
    is_first = np.r_[True, np.diff(listed_stations) > 0]
    since = np.where(is_first, -(2.0 ** (_TIME_BITS - 2)), listed[:, 1]).astype(np.int64)
    stations = np.asarray(rows["station"], np.int64)
    times = np.nan_to_num(np.asarray(rows["time"])).astype(np.int64)
    keys = (listed_stations << _TIME_BITS) + since
    places = np.searchsorted(keys, (stations << _TIME_BITS) + times, "right") - 1
    is_listed = listed_stations[places] == stations
    for role, column in zip(POSITION, listed[:, 2:].T, strict=True):
        lacking = is_listed & np.isnan(np.asarray(rows[role]))
        if role == "height":
            lacking &= ~np.asarray(rows["aloft"])
        rows[role] = np.where(lacking, column[places], rows[role])
