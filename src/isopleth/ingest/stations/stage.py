"""What the commands call: ingest or read station tables, say what is in them, and read lists of sites."""

import logging
import math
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
from isopleth.ingest.stations.blacklist import read_blacklist
from isopleth.ingest.stations.by_station import with_named_variable
from isopleth.ingest.stations.columns import ColumnFinder
from isopleth.ingest.stations.files import Tabular, is_table, tables
from isopleth.ingest.stations.identifiers import NO_STATION, StationIndex
from isopleth.ingest.stations.merging import MergedTables
from isopleth.ingest.stations.positions import POSITION, PositionList
from isopleth.ingest.stations.rows import layout_of, lists_positions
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
            merged = MergedTables(source, files, positions, runs, directions=directions)
            write_reports(store, merged.blocks())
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

    Lists of positions may be among `files`. If `partial`, a wanted variable or every report may be absent, and the
    note `discarded` holds any values that were left out. With `directions`, a wind keeps its direction.
    """
    with _scratch() as runs:
        merged = MergedTables(source, files, positions, runs, partial, directions, keep_discarded=partial)
        if merged.count > MAX_HELD:
            raise IsoplethError(
                f"{merged.origin} has over {MAX_HELD:,} rows, the limit for tables that are used as they are. Make a "
                "store of them with `isopleth ingest`, and use that."
            )
        reports = Reports.merged(list(merged.blocks()))
    discarded = merged.discarded()
    if discarded is not None:
        reports.notes["discarded"] = discarded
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
    of_reports = set(merged.files)
    lists = [str(path) for path in dict.fromkeys([*paths, *positions]) if path not in of_reports]
    if lists:
        block["positions"] = lists
    block["variables"] = [channel.name for channel in merged.channels]
    return text, block


def layout(given: Tabular, source: StationSource) -> str | None:
    """What a store's `reading` records of a table, or `POSITIONS`. None if these settings cannot read it."""
    try:
        table = next(with_named_variable(tables(given, source), source, set), None)
        if table is None:
            return None
        return POSITIONS if lists_positions(table, source) else layout_of(table)
    except IsoplethError:
        return None


def has_positions(given: Tabular, source: StationSource) -> bool:
    """Whether a table's rows give their own positions."""
    table = next(tables(given, source), None)
    return table is None or bool(ColumnFinder(table, source.columns).column("latitude"))


def read_sites(files: Sequence[Tabular], source: StationSource | None = None) -> Points:
    """The places that tables of positions list, in their order and their spelling. One that moved has its last."""
    source = (source or StationSource()).model_copy(update={"impossible": "refuse"})
    stations = StationIndex()
    listing = PositionList(stations, UnitConverter(source))
    origin = "The table"
    for given in files:
        for table in tables(given, source):
            listing.add(table, source, named=False)
            origin = table.origin
    for row in listing.rows():
        if row.station == NO_STATION or math.isnan(row.latitude + row.longitude):
            raise IsoplethError(f"{row.where} lacks its identifier, latitude or longitude.")
    sites = {position.station: position for position in listing.positions()}
    if not sites:
        raise IsoplethError(f"{origin} lists no site.")
    identifiers = np.array([stations.names[number] for number in sites], object)
    return Points(
        identifiers, *(np.array([getattr(site, role) for site in sites.values()]) for role in POSITION)
    )
