"""What a file is, by its content; what to do with one that is not read; and unpacking downloads."""

import bz2
import contextlib
import errno
import functools
import gzip
import lzma
import os
import re
import shutil
import tarfile
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from isopleth.config.inputs import expand, is_url, is_zarr
from isopleth.errors import IsoplethError
from isopleth.files import scratch_beside
from isopleth.remote import public

AGAIN = "Download or copy it again."
_TO_NETCDF = "Convert it with `gdal_translate -of netCDF`."

# How each format starts. The first that fits holds.
_SIGNATURES = {
    "netcdf": rb"CDF[\x01\x02\x05]|(.{512})?\x89HDF",
    "parquet": rb"PAR1\x15",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "geotiff": rb"II[*+]\x00|MM\x00[*+]",
    "archive": rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar",
    "grib": rb".{0,1000}GRIB...[\x01\x02]",
    "bufr": rb".{0,200}BUFR...[\x02-\x04]",
    "hdf4": rb"\x0e\x03\x13\x01",
    "packed": rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|\x1f\x9d",
    "pp": rb"\x00\x00\x01\x00.{256}\x00\x00\x01\x00|\x00\x01\x00\x00.{256}\x00\x01\x00\x00|"
    rb"\x00{7}[\x0f\x14]|\xff{6}\x80\x00",
    "fst": rb".{8}XDF0",
    "nexrad": rb"AR2V|ARCHIVE2",
    "radolan": rb"[A-Z]{2}\d{15}BY",
    "grads": rb"(?i:(.*\n)?dset\s)",
    "esri": rb"(?i:\s*(ncols|byteorder)\s)",
    "empty": rb"\Z",
    "page": rb"(\xef\xbb\xbf)?\s*[<{]",
    "unknown": rb".*\x00",
}
NOT_READ = {
    "empty": f"is empty. {AGAIN}",
    "page": "is a web page or a server's error message, not data. Open it as text to see why the download failed.",
    "text": "is text, not NetCDF, GRIB or Zarr. A failed download can leave that; a station table needs "
    "`kind: stations`.",
    "bufr": "is BUFR, which holds reports and no grid. It needs `kind: stations`.",
    "parquet": "is Parquet, which holds a table and no grid. It needs `kind: stations`.",
    "workbook": "is a spreadsheet's workbook. Save the sheet as CSV in UTF-8.",
    "hdf4": f"is HDF4. {_TO_NETCDF}",
    "esri": f"is an ESRI grid. {_TO_NETCDF}",
    "packed": "is packed by 7-Zip, RAR, Zstandard or `compress`. Unpack it with `7z x`.",
    "pp": "is a PP file or fieldsfile of the Unified Model. Convert it to NetCDF with Iris (`iris.save`).",
    "fst": "is an RPN standard file. Convert it with `fstd2nc`.",
    "nexrad": "is a NEXRAD radar volume. Grid it with Py-ART.",
    "radolan": "is a RADOLAN composite. Convert it to NetCDF with wradlib.",
    "grads": "is a GrADS descriptor. Convert its data with `cdo -f nc import_binary`.",
    "unknown": f"is not NetCDF, GRIB or Zarr, nor GeoTIFF. If it is a raster that GDAL reads (BIL, IMG): {_TO_NETCDF}",
}
# What reading a damaged file or archive raises.
DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)

_HEAD = 1024  # bytes that tell the format
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


@contextlib.contextmanager
def blaming(file: str) -> Iterator[None]:
    """Turn a decoding library's failure into a refusal that names the file, and keep its warnings from the user."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (IsoplethError, MemoryError):
        raise
    except PermissionError as error:
        raise IsoplethError(f"{file} cannot be read: {error.strerror}.") from error
    except Exception as error:  # HDF5, ecCodes and each codec raise errors of their own
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise IsoplethError(
                f"There is no room to unpack {file} in {tempfile.gettempdir()}. Set TMPDIR."
            ) from error
        raise IsoplethError(f"{public(file)} is truncated or damaged ({error}). {AGAIN}") from error


def file_format(file: str) -> str:
    """`zarr`, `netcdf`, `grib`, `geotiff` or `archive`; or else a key of `NOT_READ`, such as `text` for a table."""
    if is_url(file) or is_zarr(Path(file)):
        return "zarr"
    with blaming(file), Path(file).open("rb") as stream:
        return stream_format(stream)


def stream_format(stream: IO[bytes]) -> str:
    """The `file_format` of an open file, which is left at its start."""
    head = _head(stream)
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), "text")


def _head(stream: IO[bytes]) -> bytes:
    head = stream.read(_HEAD)
    stream.seek(0)
    return head


def decompressed(stream: IO[bytes]) -> IO[bytes]:
    """The content of a gzip, bzip2 or xz stream. Any other is given back as it is."""
    head = _head(stream)
    for signature, decompressor in _DECOMPRESSORS.items():
        if head.startswith(signature):
            return decompressor(stream)
    return stream


@contextlib.contextmanager
def members_of(path: Path) -> Iterator[dict[str, Callable[[], Any]]]:
    """For each file in a zip or tar archive, by its name there, a function that opens it.

    Any other file is its own one member, with an empty name.
    """
    with path.open("rb") as packed, decompressed(packed) as stream:
        head = _head(stream)
    if head.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
            yield {name: functools.partial(archive.open, name) for name in names}
    elif head[257:262] == b"ustar":
        with tarfile.open(path) as tar:
            yield {entry.name: functools.partial(tar.extractfile, entry) for entry in tar if entry.isfile()}
    else:
        yield {"": functools.partial(path.open, "rb")}


@contextlib.contextmanager
def unpacked(file: str) -> Iterator[dict[str, str]]:
    """The files and Zarr stores in an archive, as paths in a temporary folder by their names in it."""
    with scratch_beside(Path(tempfile.gettempdir(), f"isopleth-{os.getuid()}")) as scratch:
        folder = scratch / "members"
        folder.mkdir()
        with blaming(file), members_of(Path(file)) as openers:
            for name, opener in openers.items():
                copy = folder / _within_folder(name or "content")
                copy.parent.mkdir(parents=True, exist_ok=True)
                with opener() as stream, copy.open("wb") as plain:
                    shutil.copyfileobj(stream if name else decompressed(stream), plain)
        members: list[str] = []
        with contextlib.suppress(IsoplethError):  # there are none
            members = expand([folder])
        yield {str(Path(member).relative_to(folder)): member for member in members}


def _within_folder(name: str) -> Path:
    """A member's name without the parts that would lead out of the folder that it is unpacked in."""
    return Path(*(part for part in name.split("/") if part not in ("", ".", "..")))
