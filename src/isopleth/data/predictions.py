"""Predictions on disk: CF Zarr or NetCDF with one variable a field, written block by block."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from isopleth.data.calendar import Calendar
from isopleth.data.dataset import LEVEL_ATTRS, by_variable
from isopleth.data.grid import Grid
from isopleth.data.store import open_array, read_header
from isopleth.data.variables import Channel, channels_from_json, channels_to_json
from isopleth.data.writer import COMPRESSOR, seal
from isopleth.errors import IsoplethError
from isopleth.files import atomic

FORMAT = 1
_CHUNK_BYTES = 2**20
_SUFFIXES = {"mean": "", "spread": "_spread"}
_LEAD_ATTRS = {"standard_name": "forecast_period", "units": "hours"}


def _attrs(channel: Channel, output: str, has_spread: bool, grid: Grid) -> dict[str, str]:
    attrs = channel.attrs
    if output == "spread":
        attrs["long_name"] += ", estimated error (one standard deviation)"
        if "standard_name" in attrs:
            attrs["standard_name"] += " standard_error"
    elif has_spread:
        attrs["ancillary_variables"] = f"{channel.variable}_spread"
    if grid.projected:
        attrs["coordinates"] = "latitude longitude"
    return attrs | ({"grid_mapping": "crs"} if grid.crs else {})


@contextmanager
def _zarr_arrays(frame: xr.Dataset, path: Path) -> Iterator[Callable[..., Any]]:
    frame.to_zarr(path, zarr_format=3, consolidated=False, write_empty_chunks=True)

    def create(name: str, dims: tuple[str, ...], chunks: tuple[int, ...], attrs: dict[str, Any]) -> Any:
        shape = tuple(frame.sizes[dim] for dim in dims)
        options: dict[str, Any] = {"compressors": COMPRESSOR, "fill_value": np.nan, "attributes": attrs}
        zarr.create_array(
            path / name, shape=shape, dtype="f4", chunks=chunks, dimension_names=dims, **options
        )
        return open_array(path / name)

    yield create


@contextmanager
def _netcdf_arrays(frame: xr.Dataset, path: Path) -> Iterator[Callable[..., Any]]:
    import netCDF4

    frame.to_netcdf(path, engine="netcdf4", encoding={name: {"_FillValue": None} for name in frame.variables})
    with netCDF4.Dataset(path, "a") as file:

        def create(name: str, dims: tuple[str, ...], chunks: tuple[int, ...], attrs: dict[str, Any]) -> Any:
            array = file.createVariable(
                name, "f4", dims, zlib=True, complevel=1, chunksizes=chunks, fill_value=np.nan
            )
            array.setncatts(attrs)
            return array

        yield create


def write_predictions(
    path: Path,
    *,
    grid: Grid,
    calendar: Calendar,
    times: np.ndarray,
    channels: Sequence[Channel],
    blocks: Iterable[Mapping[str, np.ndarray]],
    lead_hours: Sequence[float] | None = None,
    notes: Callable[[], Any] | None = None,
    attrs: Mapping[str, str] | None = None,
) -> None:
    """Write a predictor's outputs for consecutive blocks of `times`: all of them, or nothing.

    The file is Zarr if its name ends in `.zarr`, else NetCDF. `notes` is called once the blocks are done.
    """
    levels, variables = by_variable(channels)
    # As float64, which CF allows everywhere and which holds every second exactly.
    frame = xr.Dataset(
        coords={"time": ("time", np.asarray(times, np.float64), calendar.attrs)} | grid.coords()
    )
    frame.attrs = {"Conventions": "CF-1.8", **(attrs or {})}
    if levels:
        frame.coords["level"] = ("level", levels, LEVEL_ATTRS)
    if lead_hours is not None:
        frame.coords["lead_hours"] = ("lead_hours", list(lead_hours), _LEAD_ATTRS)
    frame = frame.reset_coords()  # each field names its own auxiliary coordinates
    blocks = iter(blocks)
    first = next(blocks)
    outputs = [output for output in _SUFFIXES if output in first]
    is_zarr = path.suffix == ".zarr"
    with atomic(path) as scratch:
        with (_zarr_arrays if is_zarr else _netcdf_arrays)(frame, scratch) as create:
            arrays = []
            for name, index in variables.items():
                dims = (
                    "time",
                    *["lead_hours"] * (lead_hours is not None),
                    *["level"] * index.ndim,
                    *grid.dims,
                )
                rest = tuple(frame.sizes[dim] for dim in dims[1:])
                chunks = (int(np.clip(_CHUNK_BYTES // (4 * np.prod(rest)), 1, len(times))), *rest)
                for output in outputs:
                    described = _attrs(channels[index.max()], output, "spread" in outputs, grid)
                    arrays.append((create(name + _SUFFIXES[output], dims, chunks, described), output, index))
            done = 0
            for block in chain([first], blocks):
                span = slice(done, done := done + len(block["mean"]))
                for array, output, index in arrays:
                    values = np.take(block[output], index, axis=-3).astype(np.float32, copy=False)
                    array[span] = np.where(index[..., None, None] < 0, np.float32("nan"), values)
            if done != len(times):
                raise ValueError(f"{path} got {done} of its {len(times)} times")
        if is_zarr:
            header = {
                "format": FORMAT,
                "kind": "predictions",
                "grid": grid.to_json(),
                "calendar": calendar.name,
                "channels": channels_to_json(channels),
                "lead_hours": None if lead_hours is None else list(lead_hours),
                "outputs": outputs,
                "notes": json.loads(json.dumps(notes() if notes else {}, allow_nan=False)),
            }
            seal(scratch, header)


class Predictions:
    """Reads Zarr predictions as a `Store` reads fields. With `lead_hours`, `times` are when forecasts start."""

    def __init__(self, path: Path) -> None:
        header = read_header(path, FORMAT)
        if header["kind"] != "predictions":
            raise IsoplethError(f"{path} holds data, where predictions are needed.")
        self.path = path
        self.grid = Grid.from_json(header["grid"])
        self.calendar = Calendar(header["calendar"])
        self.channels = channels_from_json(header["channels"])
        self.lead_hours = header["lead_hours"] and tuple(header["lead_hours"])
        self.has_spread = "spread" in header["outputs"]
        self.notes = header["notes"]
        self.times = open_array(path / "time").read().result().astype(np.int64)

    def read(self, times: np.ndarray, output: str = "mean") -> np.ndarray:
        """(time, [lead], channel, y, x)."""
        rows = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        absent = np.asarray(times)[self.times[rows] != times]
        if absent.size:
            raise IsoplethError(f"{self.path} has no prediction at {self.calendar.text(absent[0])}.")
        leads = (len(self.lead_hours),) if self.lead_hours else ()
        values = np.empty((len(rows), *leads, len(self.channels), *self.grid.shape), np.float32)
        for name, index in by_variable(self.channels)[1].items():
            try:
                field = open_array(self.path / (name + _SUFFIXES[output]))[rows].read().result()
            except ValueError:
                raise IsoplethError(f"{self.path} has lost part of {name}; predict again.") from None
            if index.ndim:
                field, index = field[..., index >= 0, :, :], index[index >= 0]
            values[..., index, :, :] = field
        return values
