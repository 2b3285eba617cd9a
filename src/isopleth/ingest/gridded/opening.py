"""Opening an input by its content."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import xarray as xr

from isopleth.config.grids import GridSource
from isopleth.data.units import conversion
from isopleth.errors import IsoplethError
from isopleth.ingest.formats import NOT_READ, blaming, file_format, unpacked
from isopleth.ingest.gridded.file_variables import FileReader, FileVariable
from isopleth.ingest.gridded.netcdf import NetcdfReader
from isopleth.ingest.gridded.zarr_input import open_zarr
from isopleth.ingest.netcdf_files import open_netcdf
from isopleth.remote import public


def _open_geotiff(path: Path) -> xr.Dataset:
    """A lone band of heights that says nothing else of itself is terrain, and one of bytes is a map of classes."""
    try:
        import rioxarray
    except ImportError:
        raise IsoplethError(
            f"{path} is a GeoTIFF. To read it, run: pip install 'isopleth[geotiff]'"
        ) from None
    dataset = rioxarray.open_rasterio(path, mask_and_scale=True, band_as_variable=True, cache=False)
    assert isinstance(dataset, xr.Dataset)
    if dataset.rio.transform().is_identity or not {"y", "x"} <= set(dataset.indexes):
        raise IsoplethError(
            f"{path} is a TIFF that is not placed on the Earth, or is rotated. Run `gdalwarp` on it."
        )
    first, *others = dataset.data_vars.values()
    units = first.attrs.get("units") or "m"
    one_byte = np.dtype(first.encoding.get("rasterio_dtype", "f4")).itemsize == 1
    if not (others or first.attrs.get("long_name")):
        if not one_byte and conversion(units, "m"):
            first.attrs |= {"standard_name": "surface_altitude", "units": units}
        elif one_byte and "units" not in first.attrs and first.encoding.get("scale_factor", 1) == 1:
            first.attrs["long_name"] = "Class codes"
    return dataset


class ArchiveReader:
    """The gridded files in a download, unpacked for as long as it is open."""

    def __init__(self, file: str, source: GridSource) -> None:
        self.file = file
        self.source = source
        self._held = contextlib.ExitStack()
        self.members = self._held.enter_context(unpacked(file))
        self._last: tuple[str, FileReader] | None = None

    def _reader(self, member: str) -> FileReader:
        if self._last is None or self._last[0] != member:
            self._close_member()
            try:
                self._last = member, open_input(self.members[member], self.source, within=True)
            except IsoplethError as error:
                raise IsoplethError(
                    str(error).replace(self.members[member], f"{self.file} ({member})")
                ) from None
        return self._last[1]

    def scan(self) -> list[FileVariable]:
        gridded = [name for name, path in self.members.items() if file_format(path) not in NOT_READ]
        return [
            dataclasses.replace(variable, address=variable.address | {"in_archive": member})
            for member in gridded or list(self.members)[:1]  # the first one's refusal says what it is
            for variable in self._reader(member).scan()
        ]

    def read(
        self, variable: FileVariable, records: np.ndarray, levels: list[int], window: tuple[slice, slice]
    ) -> np.ndarray:
        return self._reader(variable.address["in_archive"]).read(variable, records, levels, window)

    def _close_member(self) -> None:
        if self._last:
            self._last[1].close()
        self._last = None

    def close(self) -> None:
        with self._held:
            self._close_member()


def open_input(file: str, source: GridSource, *, within: bool = False) -> FileReader:
    kind = file_format(file)
    if kind in NOT_READ:
        raise IsoplethError(f"{file} {NOT_READ[kind]}")
    if kind == "archive" and within:
        raise IsoplethError(f"{file} is an archive within an archive. Unpack the outer one.")
    with blaming(file):
        if kind == "archive":
            return ArchiveReader(file, source)
        if kind == "grib":
            from isopleth.ingest.gridded.grib import GribReader

            return GribReader(file)
        if kind == "zarr":
            return NetcdfReader(public(file), open_zarr(file, source), source)
        if kind == "netcdf":
            return NetcdfReader(file, open_netcdf(Path(file)), source)
        return NetcdfReader(file, _open_geotiff(Path(file)), source)
