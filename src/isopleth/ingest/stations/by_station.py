"""Files of one variable that no heading names: those with a column for each station, or with one of `value`."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pyarrow

from isopleth.config.observations import StationSource
from isopleth.data.reports import station_key
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.stations.cells import words
from isopleth.ingest.stations.columns import ColumnFinder, listed
from isopleth.ingest.stations.producers import producer_of
from isopleth.ingest.stations.rows import lists_positions
from isopleth.ingest.stations.spellings import is_known, plain, role_of, split_heading, variable_of
from isopleth.ingest.stations.stated_units import could_be
from isopleth.ingest.stations.table import RawTable, from_texts

_WORDS_IN_A_NAME = 4  # of a variable, with its period and units


def with_named_variable(
    tables: Iterable[RawTable], source: StationSource, listed_keys: Callable[[], Collection[str]]
) -> Iterator[RawTable]:
    """The tables of a file, each with a row for a station and time, and its variable's name over its values.

    `listed_keys` gives the `station_key` of each station in the source's lists of positions.
    """
    previous = None
    for table in tables:
        table = _with_index_named(table, source)
        finder = ColumnFinder(table, source.columns)
        if _names_its_variables(finder, source):
            yield table
        elif finder.column("value"):
            yield _with_value_named(finder, source)
        else:
            table = _stacked_if_by_station(finder, source, listed_keys)
            if table.by_station and previous and previous.origin == table.origin:
                table.title = previous.title
            previous = table
            yield table


def _with_index_named(table: RawTable, source: StationSource) -> RawTable:
    """pandas writes an index of times under no heading."""
    if table.headings[:1] != [""] or not table.row_count or source.columns.time:
        return table
    is_date = re.search(r"\d{4}[-/.]\d|\d[-/.]\d{4}", str(table.cells.column(0)[0].as_py()))
    if not is_date or ColumnFinder(table).time():
        return table
    return replace(table, cells=table.cells.rename_columns(["time", *table.headings[1:]]))


def _names_its_variables(finder: ColumnFinder, source: StationSource) -> bool:
    """Whether headings or labels say what a table holds, or it holds no reports at all."""
    table = finder.table
    variables = [heading for heading in finder.headings if variable_of(heading, aloft=True)]
    if 10 * len(variables) > len(finder.headings):  # fewer may be stations: Rain is a town
        return True
    if table.standard_names or table.aloft or producer_of(finder.headings).name:
        return True
    if any(finder.matching(label or name) for name, label in source.variables.items()):
        return True
    if lists_positions(table, source) or finder.column("variable") or not finder.time():
        return True
    return bool(variables and finder.column("value"))


def _stem(origin: str) -> str:
    return re.sub(r"(\.[A-Za-z]\w{1,6})?(\.(gz|bz2|xz))?$", "", PurePath(origin).name)


def _label_in(stem: str, source: StationSource) -> str | None:
    """The words of a file's name that say its variable: `tmax` in `tmax_2000`, `rain_24h_mm` in `uk_rain_24h_mm`."""
    spans = [match.span() for match in re.finditer(r"[^\W_]+", stem)]
    phrases = [stem]
    for first, last in itertools.combinations_with_replacement(range(len(spans)), 2):
        phrase = stem[spans[first][0] : spans[last][1]]
        units = split_heading(phrase).units or ""
        may_be_a_word = last < len(spans) - 1 and (len(units) == 1 or units == "in")  # rain_in_spain
        if last - first < _WORDS_IN_A_NAME and not may_be_a_word:
            phrases.append(phrase)
    phrases += re.findall(r"[^\W\d_]{3,}(?=\d{4})", stem)  # tmax2000

    for name, label in source.variables.items():
        if label and plain(label) in map(plain, phrases):
            return label
        if not label and not variable_of(name, aloft=True) and plain(name) in map(plain, phrases):
            return name
    known = sorted(filter(variable_of, phrases), key=len, reverse=True)
    if not known:
        return None
    others = [phrase for phrase in known if phrase not in known[0]]
    if any(variable_of(phrase) != variable_of(known[0]) for phrase in others):
        return None
    return known[0]


def _with_value_named(finder: ColumnFinder, source: StationSource) -> RawTable:
    table = finder.table
    stem = _stem(table.origin)
    label = _label_in(stem, source)
    if label is None or source.columns.value:
        return table
    value = finder.required("value")
    units = finder.units(value)
    of_units = finder.column("units")
    if of_units:  # they may differ from row to row, as in any long table
        cells = table.cells.append_column("variable", pyarrow.repeat(label, table.row_count))
    else:
        cells = table.cells.rename_columns([label if name == value else name for name in table.headings])
    stated = table.units | {label: units} if units else table.units
    return replace(table, cells=cells, units=stated, descriptions={label: stem}, named_variable=label)


def _identifier(heading: str, keys: Collection[str]) -> str:
    """The station that a column is of. The heading may add units, or the X that R puts before a number."""
    bare = re.sub(r"\s*[(\[][^()\[\]]*[)\]]$", "", heading)
    for spelling in (heading, bare, re.sub(r"^X(?=\d)", "", bare)):
        if station_key(spelling) in keys:
            return spelling
    return heading


def _stacked_if_by_station(
    finder: ColumnFinder, source: StationSource, listed_keys: Callable[[], Collection[str]]
) -> RawTable:
    table = finder.table
    if finder.column("station") or finder.column("latitude"):
        return table
    time_columns = list(dict.fromkeys([*finder.time(), *finder.bounds()]))
    places = [
        place for place, heading in enumerate(table.headings) if heading and heading not in time_columns
    ]
    headings = [table.headings[place] for place in places]
    keys = listed_keys()
    identifiers = [_identifier(heading, keys) for heading in headings]
    stem = _stem(table.origin)
    label = _label_in(stem, source)
    title = _positions_under_header(table, time_columns[0], places, identifiers)

    is_listed = [station_key(identifier) in keys for identifier in identifiers]
    look_like_stations = len(headings) >= 5 or (
        len(headings) >= 2 and all(map(re.compile(r"\d").search, headings))
    )
    if not (any(is_listed) or title or (label and look_like_stations and not any(map(is_known, headings)))):
        return table
    if label is None and len(source.variables) == 1:
        ((name, wanted),) = source.variables.items()
        label = wanted or name
    if label is None:
        raise MissingSettingError(
            f"{table.origin} has a column for each station ({listed(identifiers, 3)}), and nothing says which "
            f"variable it holds. Name the file after it, as in tmax.csv, or set `variables`, as {{t2m: {stem}}}.",
            "variables",
            {"t2m": stem},
        )

    # Beside a date, columns such as `month` only repeat a part of it.
    of_stations = [k for k, heading in enumerate(headings) if is_listed[k] or not role_of(heading)]
    if title:
        table = table.take(np.arange(len(title.headings) - 1, table.row_count))
    stacked = _stacked(table, time_columns, label, {places[k]: identifiers[k] for k in of_stations})
    stacked.title = title or table.title
    stacked.descriptions = {label: stem}
    stacked.units = {heading: table.units[heading] for heading in time_columns if heading in table.units}
    units = {_units_of(finder, headings[k], identifiers[k]) for k in of_stations}
    if len(units) > 1 and any(_are_units_of(label, stated) for stated in units):
        raise IsoplethError(
            f"{table.origin}: the stations' columns differ in their units ({listed(sorted(map(str, units)), 3)}). "
            "Give each unit a file of its own."
        )
    if len(units) == 1 and None not in units:
        stacked.units[label] = str(units.pop())
    return stacked


def _units_of(finder: ColumnFinder, heading: str, identifier: str) -> str | None:
    """What a row of units, or brackets after the identifier, state for a station's column."""
    return finder.units(heading) if heading != identifier else finder.table.units.get(heading)


def _are_units_of(label: str, text: str | None) -> bool:
    """A row under the header may hold the stations' names instead."""
    variable = variable_of(label)
    return bool(text and variable and could_be(variable, text))


def _positions_under_header(
    table: RawTable, first_heading: str, places: list[int], identifiers: list[str]
) -> RawTable | None:
    """The list that the first rows make, if they are labelled `lat`, `lon` and perhaps `elevation`."""
    head = table.take(np.arange(min(table.row_count, 3)))
    labels = words(head, first_heading).by_row().tolist()
    labels = list(
        itertools.takewhile(lambda text: role_of(text) in ("latitude", "longitude", "height"), labels)
    )
    if not {"latitude", "longitude"} <= set(map(role_of, labels)):
        return None
    rows = [[str(head.cells.column(place)[row].as_py()) for place in places] for row in range(len(labels))]
    return from_texts(["station", *labels], [identifiers, *rows], table.origin, "station's column")


def _stacked(table: RawTable, time_columns: list[str], label: str, identifiers: dict[int, str]) -> RawTable:
    """The columns at these places, one under the other."""
    rows = np.tile(np.arange(table.row_count), len(identifiers))
    of_row = np.repeat(np.arange(len(identifiers)), table.row_count)
    columns = [table.cells.column(place) for place in identifiers]
    if len({column.type for column in columns}) > 1:
        columns = [column.cast(pyarrow.string()) for column in columns]
    values = pyarrow.concat_arrays([column.combine_chunks() for column in columns])
    stations = pyarrow.array(list(identifiers.values()), pyarrow.string()).take(of_row)
    times = [table.column(heading).take(rows) for heading in time_columns]
    cells = pyarrow.table([*times, stations, values], names=[*time_columns, "station", label])
    return replace(
        table, cells=cells, row_numbers=table.row_numbers[rows], named_variable=label, by_station=True
    )
