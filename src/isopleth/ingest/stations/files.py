"""Any kind of station file, an archive of them, a DataFrame or a Dataset → tables of cells."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import pandas as pd
import pyarrow
import xarray as xr

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError
from isopleth.ingest.formats import DAMAGE, NOT_READ, decompressed, members_of, stream_format
from isopleth.ingest.netcdf_files import open_netcdf
from isopleth.ingest.stations.bufr import read_bufr
from isopleth.ingest.stations.delimited import read_text
from isopleth.ingest.stations.netcdf import holds_stations, read_dataset
from isopleth.ingest.stations.producers import producer_of_archive
from isopleth.ingest.stations.spellings import is_known, split_heading
from isopleth.ingest.stations.table import CELLS_AT_ONCE, RawTable, check_size, from_frame

__all__ = ["Tabular", "holds_stations", "is_table", "tables"]

Tabular: TypeAlias = Path | str | pd.DataFrame | xr.Dataset | RawTable

_PACKING = r"(\.(gz|bz2|xz|zip))?$"
_NAMED_AS_TABLE = re.compile(rf"\.([ctp]sv|tab|txt|dat|parquet|pq|bufr4?|bfr|buf|xlsx?|ods){_PACKING}", re.I)
_NAMED_AS_FIELDS = re.compile(rf"\.(nc4?|cdf|gri?b2?|h5|hdf5|tiff?){_PACKING}", re.IGNORECASE)
_BESIDE_DATA = re.compile(r"(^|/)(\.[^./]|__MACOSX|read.?me|licen[sc]e)|(note|terms)[^/]*\.txt$", re.I)
_OF_A_WORKBOOK = {"xl/workbook.xml", "content.xml"}
_GRIDS = {"grib": "GRIB", "geotiff": "GeoTIFF", "hdf4": "HDF4"}


class Member(NamedTuple):
    """A file, or one in an archive, unpacked."""

    origin: str
    format: str
    stream: IO[bytes]
    path: Path | None  # if it lies on disk as it is
    settings: dict[str, Any]  # its producer's


def _members(path: Path) -> Iterator[Member]:
    """The file itself, or each file in it that may be a table."""
    with members_of(path) as openers:
        if _OF_A_WORKBOOK & openers.keys():
            raise _is_a_workbook(str(path))
        names = [name for name in openers if not _BESIDE_DATA.search(name)]
        producer = producer_of_archive(names)
        if producer.archive:
            names = [name for name in names if re.search("|".join(producer.archive), name)]
        named_as_data = [
            name for name in names if _NAMED_AS_TABLE.search(name) or _NAMED_AS_FIELDS.search(name)
        ]
        for name in named_as_data or names:
            with openers[name]() as packed, decompressed(packed) as stream:
                origin = f"{path}/{name}" if name else str(path)
                on_disk = path if not name and stream is packed else None
                yield Member(origin, stream_format(stream), stream, on_disk, producer.in_archive)


def _is_a_workbook(origin: str) -> IsoplethError:
    return IsoplethError(f"{origin} {NOT_READ['workbook']}")


@contextlib.contextmanager
def _on_disk(member: Member) -> Iterator[Path]:
    if member.path:
        yield member.path
        return
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(member.stream, copy)
        copy.flush()
        yield Path(copy.name)


def is_table(path: Path | str) -> bool:
    """Whether a file holds station reports rather than grids. Plain text needs a table's suffix, too."""
    path = Path(path)
    has_table = False
    try:
        for member in _members(path):
            if member.format == "netcdf":
                with _on_disk(member) as file, open_netcdf(file) as dataset:
                    return holds_stations(dataset)
            if member.format in _GRIDS or _NAMED_AS_FIELDS.search(member.origin):
                return False
            has_table |= member.format in ("parquet", "bufr", "workbook")
            has_table |= member.format == "text" and member.path is None
            has_table |= _NAMED_AS_TABLE.search(member.origin) is not None
    except (*DAMAGE, ValueError, IsoplethError):  # whichever reader its name suggests says what is wrong
        return _NAMED_AS_TABLE.search(path.name) is not None
    return has_table


def _wanted_names(source: StationSource) -> Callable[[str], bool]:
    """Says whether a heading is known by name, or is one that the settings name."""
    names = [*source.variables, *source.variables.values(), *source.columns.time]
    names += [*vars(source.columns).values(), *vars(source.position_columns).values()]
    named = {split_heading(name).name for name in names if isinstance(name, str)}
    return lambda heading: is_known(heading) or split_heading(heading).name in named


def tables(given: Tabular, source: StationSource) -> Iterator[RawTable]:
    """The rows of one file or object, some at a time."""
    if isinstance(given, RawTable):
        yield given
    elif isinstance(given, pd.DataFrame):
        check_size("The DataFrame", len(given), given.shape[1])
        step = CELLS_AT_ONCE // max(given.shape[1], 1)
        for start in range(0, max(len(given), 1), step):
            yield from_frame(given.iloc[start : start + step], "The DataFrame", start + 1)
    elif isinstance(given, xr.Dataset):
        yield from read_dataset(given, "The Dataset", _wanted_names(source), source)
    elif Path(given).is_file():
        yield from _tables_in_file(Path(given), source)
    elif ":/" in str(given):  # an address may hold a token, so it is not quoted
        raise IsoplethError("A table's address is remote. Download the table first.")
    else:
        raise IsoplethError(f"{given} does not exist, or is not a file.")


def _tables_in_file(path: Path, source: StationSource) -> Iterator[RawTable]:
    origin = str(path)
    try:
        for member in _members(path):
            origin = member.origin
            yield from _tables_in_member(member, source.over(member.settings))
    except PermissionError as error:
        raise IsoplethError(f"{origin} cannot be read: {error.strerror}.") from None
    except (*DAMAGE, ValueError, pyarrow.ArrowException) as error:
        raise IsoplethError(
            f"{origin} cannot be read ({error}). If it was cut short, fetch it again."
        ) from None


def _tables_in_member(member: Member, source: StationSource) -> Iterator[RawTable]:
    origin = member.origin
    if member.format == "bufr":
        with _on_disk(member) as path:
            yield from read_bufr(path, origin)
    elif member.format == "netcdf":
        with _on_disk(member) as path, open_netcdf(path) as dataset:
            yield from read_dataset(dataset, origin, _wanted_names(source), source)
    elif member.format == "parquet":
        with _on_disk(member) as path:
            yield from _read_parquet(path, origin)
    elif member.format == "page":
        raise IsoplethError(f"{origin} cannot be read: it {NOT_READ['page']}")
    elif member.format in ("workbook", "packed", "empty"):
        raise IsoplethError(f"{origin} {NOT_READ[member.format]}")
    elif member.format == "archive":
        raise IsoplethError(f"{origin} is an archive within an archive. Unpack the outer one.")
    elif member.format in _GRIDS:
        raise IsoplethError(f"{origin} is {_GRIDS[member.format]}, which holds grids and no station reports.")
    else:
        yield from read_text(member.stream, origin, source, _wanted_names(source))


def _read_parquet(path: Path, origin: str) -> Iterator[RawTable]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        column_count = file.metadata.num_columns
        check_size(origin, file.metadata.num_rows, column_count)
        first_row = 1
        for batch in file.iter_batches(CELLS_AT_ONCE // max(column_count, 1), use_threads=False):
            yield from_frame(batch.to_pandas(), origin, first_row)
            first_row += batch.num_rows
