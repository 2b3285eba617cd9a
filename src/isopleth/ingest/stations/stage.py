"""What the commands call: ingest or read station tables, say what is in them, and read lists of sites."""

import logging
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from isopleth.config.observations import StationSource
from isopleth.data.domain import Points
from isopleth.data.report_store import ReportStore, write_reports
from isopleth.data.reports import Reports
from isopleth.errors import IsoplethError
from isopleth.files import atomic, scratch_beside
from isopleth.ingest.replacing import check_nothing_lost
from isopleth.ingest.stations.account import left_out
from isopleth.ingest.stations.cells import words
from isopleth.ingest.stations.columns import ColumnFinder
from isopleth.ingest.stations.files import Tabular, is_table, tables
from isopleth.ingest.stations.merging import MergedTables
from isopleth.ingest.stations.positions import POSITION, PositionList, StationIndex
from isopleth.ingest.stations.rows import layout_of, lists_positions
from isopleth.ingest.stations.spellings import role_of
from isopleth.ingest.stations.summary import summarise
from isopleth.ingest.stations.units import UnitConverter

__all__ = ["describe", "ingest", "is_table", "read_blacklist", "read_reports", "read_sites"]

log = logging.getLogger(__name__)

POSITIONS = "a list of positions"
MAX_HELD = 50_000_000  # rows that are read into memory at once


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="isopleth-") as folder:
        yield Path(folder)


def ingest(
    source: StationSource,
    files: Sequence[Tabular],
    positions: Sequence[Tabular],
    out: Path,
    overwrite: bool = True,
    directions: bool = False,
) -> str:
    """Make a store, in memory that does not grow with the tables, and give its summary."""
    with atomic(out) as store:
        with scratch_beside(store.with_name("runs")) as runs:
            write_reports(store, MergedTables(source, files, positions, runs, directions=directions).blocks())
        if not overwrite:
            check_nothing_lost(out, ReportStore(store))
    return summarise(ReportStore(out))


def read_reports(
    source: StationSource,
    files: Sequence[Tabular],
    positions: Sequence[Tabular] = (),
    partial: bool = False,
    directions: bool = False,
) -> Reports:
    """Read paths, DataFrames or Datasets as `source` describes them; its own `files` are not looked at.

    Lists of positions may be among `files`. If `partial`, a wanted variable or every report may be absent.
    """
    with _scratch() as runs:
        merged = MergedTables(source, files, positions, runs, partial, directions)
        if merged.count > MAX_HELD:
            raise IsoplethError(
                f"{merged.origin} has over {MAX_HELD:,} rows, the limit for tables that are used as they are. Make a "
                "store of them with `isopleth ingest`, and use that."
            )
        reports = Reports.merged(list(merged.blocks()))
    for line in left_out(reports.notes):
        log.info("%s: left out %s.", merged.origin, line)
    return reports


def describe(
    paths: Sequence[Path], source: StationSource | None = None, positions: Sequence[Path] = ()
) -> tuple[str, dict[str, object]]:
    """A summary for `isopleth inspect`, and the source's block of config."""
    with _scratch() as folder:
        merged = MergedTables(source or StationSource(), paths, positions, folder)
        write_reports(folder / "store", merged.blocks())
        text = summarise(ReportStore(folder / "store"))
    block: dict[str, object] = {"kind": "stations", "files": [str(path) for path in merged.files]}
    if lists := [str(path) for path in dict.fromkeys([*paths, *positions]) if path not in merged.files]:
        block["positions"] = lists
    return text, block | {"variables": [channel.name for channel in merged.channels]}


def layout(given: Tabular, source: StationSource) -> str | None:
    """What a store's `reading` records of a table, or `POSITIONS`. None if these settings cannot read it."""
    try:
        table = next(tables(given, source), None)
        return None if table is None else POSITIONS if lists_positions(table, source) else layout_of(table)
    except IsoplethError:
        return None


def has_positions(given: Tabular, source: StationSource) -> bool:
    table = next(tables(given, source), None)
    return table is None or bool(ColumnFinder(table, source.columns).column("latitude"))


def read_sites(files: Sequence[Tabular], source: StationSource | None = None) -> Points:
    """The places that tables of positions list, in their order and their spelling."""
    source, stations = source or StationSource(), StationIndex()
    listed = PositionList(stations, UnitConverter(source.model_copy(update={"impossible": "refuse"})))
    for given in files:
        for table in tables(given, source):
            listed.add(table, source, by_position=True, complete=True)
    sites = listed.table()
    if sites.empty:
        raise IsoplethError(f"{table.origin} lists no site.")
    sites = sites.sort_values("since", kind="stable").drop_duplicates("station", keep="last").sort_index()
    return Points(
        np.array(stations.names, object)[sites["station"]], *(sites[role].to_numpy() for role in POSITION)
    )


def read_blacklist(path: Path) -> list[str]:
    """The identifiers in a table's column of stations, or in a bare list. After # or an identifier comes a remark."""
    source, lines = StationSource(), []
    if path.suffix.lower() not in (".parquet", ".pq", ".nc", ".gz", ".zip"):
        try:
            text = path.read_text(source.encoding)
        except (OSError, UnicodeError) as error:
            raise IsoplethError(f"The blacklist {path} cannot be read as UTF-8 text ({error}).") from None
        lines = [cells for line in text.splitlines() if (cells := _cells(line))]
        headed = next((k for k, cells in enumerate(lines) if "station" in map(role_of, cells)), None)
        if headed is None:
            return [cell for cells in lines for cell in _identifiers(cells)]
        if len(lines[headed]) == 1:
            return [cells[0] for cells in lines[headed + 1 :]]
    columns = (
        table.cells[ColumnFinder(table, source.columns).required("station")] for table in tables(path, source)
    )
    return [name for column in columns for name in words(column, always_missing={""}) if name]


def _cells(line: str) -> list[str]:
    return [name for cell in re.split(r"[,;\t|]", line.partition("#")[0]) if (name := cell.strip(" \"'="))]


def _identifiers(cells: list[str]) -> list[str]:
    """Several on a line, if all look like the first. A name may hold spaces, but a code does not."""
    parts = [part for cell in cells for part in cell.split()]
    if all(
        re.fullmatch(r"[A-Z\d_.-]+", part) and len(part) >= len(parts[0].lstrip("0")) - 1 for part in parts
    ):
        return list(dict.fromkeys([*cells, *parts]))
    return [parts[0] if re.search(r"\d", parts[0]) and not re.fullmatch(r"\S+N \S+E", cells[0]) else cells[0]]
