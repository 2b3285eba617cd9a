"""Any kind of station file, an archive of them, a DataFrame or a Dataset → tables of cells."""

import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import IO, Any, TypeAlias

import fsspec.compression
import fsspec.utils
import pandas as pd
import pyarrow
import pyarrow.parquet
import xarray as xr

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError
from isopleth.ingest.netcdf_files import open_netcdf
from isopleth.ingest.stations.bufr import read_bufr
from isopleth.ingest.stations.delimited import read_text
from isopleth.ingest.stations.netcdf import holds_stations, read_dataset
from isopleth.ingest.stations.producers import producer_of_archive
from isopleth.ingest.stations.spellings import is_known, split_heading
from isopleth.ingest.stations.table import CELLS_AT_ONCE, RawTable, check_size, from_frame

__all__ = ["Tabular", "holds_stations", "is_table", "tables"]

Tabular: TypeAlias = Path | str | pd.DataFrame | xr.Dataset | RawTable

_SUFFIXES = {
    "text": ".csv .tsv .tab .psv .txt .dat",
    "parquet": ".parquet .pq",
    "netcdf": ".nc .nc4 .cdf",
    "bufr": ".bufr .bufr4 .bfr .buf",
    "workbook": ".xlsx .xls .ods",
    "grid": ".grib .grib2 .grb .grb2 .h5 .hdf5 .tif .tiff .zarr",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_BESIDE_DATA = re.compile(r"(^|/)(\.[^./]|__MACOSX|read.?me|licen[sc]e)|(note|terms)[^/]*\.txt$", re.I)
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


def _packing(name: str) -> str | None:
    return fsspec.utils.infer_compression(name) if not name.lower().endswith(".zip") else None


def _kind(name: str, head: bytes = b"") -> str | None:
    if re.search(rb"(?s)^[^\0]{0,200}BUFR[\0-\7]..[\2-\4]", head):  # perhaps after a bulletin's heading
        return "bufr"
    return _KINDS.get(PurePath(PurePath(name).stem if _packing(name) else name).suffix.lower())


def _members(path: Path) -> Iterator[tuple[str, IO[bytes], dict[str, Any]]]:
    """The name and unpacked bytes of a file, or of each table in an archive, with its producer's settings."""
    with ExitStack() as held:
        openers: dict[str, Callable[[], Any]]
        if path.suffix.lower() == ".zip":
            zipped = held.enter_context(zipfile.ZipFile(path))
            openers = {n: lambda n=n: zipped.open(n) for n in zipped.namelist() if not n.endswith("/")}  # type: ignore[misc]
        elif re.search(r"\.(tgz|tar(\.\w+)?)$", path.name, re.I):
            tarred = held.enter_context(tarfile.open(path))
            openers = {m.name: lambda m=m: tarred.extractfile(m) for m in tarred if m.isfile()}  # type: ignore[misc]
        else:
            openers = {"": lambda: path.open("rb")}
        names = [name for name in openers if not _BESIDE_DATA.search(name)]
        producer = producer_of_archive(names)
        if producer.archive:
            names = [name for name in names if re.search("|".join(producer.archive), name)]
        names = [name for name in names if _kind(name)] or names
        for name in names:
            with openers[name]() as stream:
                packing = _packing(name or path.name)
                unpacked = fsspec.compression.compr[packing](stream, mode="rb") if packing else stream
                yield name, unpacked, producer.in_archive


@contextmanager
def _on_disk(path: Path, name: str, stream: IO[bytes]) -> Iterator[Path]:
    if not name and not _packing(path.name):
        yield path
        return
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield Path(copy.name)


def _head(stream: IO[bytes]) -> bytes:
    head = stream.read(256)
    stream.seek(0)
    return head


def is_table(path: Path | str) -> bool:
    """Whether a file holds station reports rather than grids: by its suffix, or for NetCDF by its layout."""
    path, found = Path(path), False
    try:
        for name, stream, _ in _members(path):
            head = _head(stream)
            kind = _kind(name or path.name, head)
            if kind == "netcdf":
                with _on_disk(path, name, stream) as file, open_netcdf(file) as dataset:
                    return holds_stations(dataset)
            if kind == "grid":
                return False
            found |= bool(kind) or bool((name or _packing(path.name)) and head and b"\0" not in head)
    except (*_DAMAGE, ValueError, IsoplethError):  # whichever reader its name suggests says what is wrong
        return _kind(path.name.lower().removesuffix(".zip")) not in (None, "netcdf", "grid")
    return found


def tables(given: Tabular, source: StationSource) -> Iterator[RawTable]:
    """The rows of one file, some at a time."""
    names = [*source.variables, *source.variables.values(), *source.columns.time]
    names += [name for columns in (source.columns, source.position_columns) for _, name in columns]
    configured = {split_heading(name)[0] for name in names if isinstance(name, str)}

    def is_wanted(name: str) -> bool:
        return is_known(name) or split_heading(name)[0] in configured

    if isinstance(given, RawTable):
        yield given
    elif isinstance(given, pd.DataFrame):
        check_size("The DataFrame", len(given), given.shape[1])
        step = CELLS_AT_ONCE // max(given.shape[1], 1)
        for start in range(0, max(len(given), 1), step):
            yield from_frame(given.iloc[start : start + step], "The DataFrame", start + 1)
    elif isinstance(given, xr.Dataset):
        yield from read_dataset(given, "The Dataset", is_wanted, source.columns.height)
    elif not (path := Path(given)).is_file():
        remote = "A table's address is remote. Download the table first."  # the address may hold a token
        raise IsoplethError(remote if ":/" in str(given) else f"{path} does not exist, or is not a file.")
    else:
        origin = str(path)
        try:
            for name, stream, settings in _members(path):
                origin = f"{path}/{name}" if name else str(path)
                kind = _kind(name or path.name, _head(stream))
                if kind == "workbook":
                    raise IsoplethError(
                        f"{origin} is a spreadsheet's workbook. Save the sheet as CSV in UTF-8."
                    )
                if kind in ("parquet", "netcdf", "bufr"):
                    with _on_disk(path, name, stream) as file:
                        yield from _binary(kind, file, origin, is_wanted, source)
                else:
                    yield from read_text(stream, origin, source.over(settings), is_wanted)
        except (*_DAMAGE, ValueError, pyarrow.ArrowException) as error:
            raise IsoplethError(
                f"{origin} cannot be read ({error}). If it was cut short, fetch it again."
            ) from None


def _binary(
    kind: str, path: Path, origin: str, is_wanted: Callable[[str], bool], source: StationSource
) -> Iterator[RawTable]:
    if kind == "bufr":
        yield from read_bufr(path, origin)
    elif kind == "netcdf":
        with open_netcdf(path) as dataset:
            yield from read_dataset(dataset, origin, is_wanted, source.columns.height)
    else:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_size(origin, file.metadata.num_rows, file.metadata.num_columns)
            row = 1
            for batch in file.iter_batches(
                CELLS_AT_ONCE // max(file.metadata.num_columns, 1), use_threads=False
            ):
                yield from_frame(batch.to_pandas(), origin, row)
                row += batch.num_rows
