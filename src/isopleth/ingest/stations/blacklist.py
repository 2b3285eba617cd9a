"""The identifiers in a blacklist: a table with a column of stations, or a bare list."""

import re
from pathlib import Path

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError
from isopleth.ingest.formats import file_format
from isopleth.ingest.stations.cells import words
from isopleth.ingest.stations.columns import ColumnFinder
from isopleth.ingest.stations.files import tables
from isopleth.ingest.stations.spellings import role_of
from isopleth.ingest.stations.splitting import split_line

_TO_COMMAS = str.maketrans(";\t|", ",,,")


def read_blacklist(path: Path) -> list[str]:
    """In a bare list, a remark may follow a # or an identifier."""
    if file_format(str(path)) in ("parquet", "netcdf", "archive"):
        return _column_of_stations(path)
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise IsoplethError(f"The blacklist {path} cannot be read as UTF-8 text ({error}).") from None
    lines = list(filter(None, map(_cells, text.splitlines())))
    header = next((cells for cells in lines if "station" in map(role_of, cells)), None)
    if header is None:
        return [identifier for cells in lines for identifier in _identifiers(cells)]
    if len(header) > 1:
        return _column_of_stations(path)
    return [cells[0] for cells in lines[lines.index(header) + 1 :]]


def _column_of_stations(path: Path) -> list[str]:
    identifiers: list[str] = []
    for table in tables(path, StationSource()):
        table.refuse_malformed()
        heading = ColumnFinder(table).required("station")
        identifiers += filter(None, words(table, heading, always_missing={""}).texts)
    return identifiers


def _cells(line: str) -> list[str]:
    """The cells of a line that are not empty, up to any remark."""
    cells = split_line(line.partition("#")[0].translate(_TO_COMMAS), ",")
    return list(filter(None, (cell.strip(" \"'=") for cell in cells)))


def _identifiers(cells: list[str]) -> list[str]:
    """Several on a line, if all look like the first. A name may hold spaces, but a code does not."""
    parts = " ".join(cells).split() or cells
    shortest = len(parts[0].lstrip("0")) - 1
    is_named_by_position = re.fullmatch(r"(\w+ )?[\d.-]+N [\d.-]+E", cells[0])
    if is_named_by_position:
        return [cells[0]]
    if all(re.fullmatch(r"[A-Z\d_.-]+", part) and len(part) >= shortest for part in parts):
        return list(dict.fromkeys([*cells, *parts]))
    return [parts[0] if re.search(r"\d", parts[0]) else cells[0]]
