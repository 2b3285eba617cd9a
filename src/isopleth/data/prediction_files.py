"""Predictions on disk: CF Zarr or NetCDF with one variable a field, written block by block."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from isopleth.data.arrays import ArrayReader, open_array
from isopleth.data.calendar import Calendar
from isopleth.data.dataset import LEVEL_ATTRS, by_variable
from isopleth.data.domain import domain_from_json
from isopleth.data.prediction import LEFT_MISSING, Prediction
from isopleth.data.store import read_header
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel, channels_from_json, channels_to_json
from isopleth.data.writer import FIELD_CODECS, seal, write_frame
from isopleth.errors import IsoplethError
from isopleth.files import atomic
from isopleth.migrations import FORMAT

_CHUNK_BYTES = 2**20
_SUFFIXES = {"values": "", "spread": "_spread"}
_LEAD_ATTRS = {"standard_name": "forecast_period", "units": "hours"}
_START_ATTRS = {"standard_name": "forecast_reference_time", "long_name": "Start of the forecast"}
_DEGREES = {"grid_mapping_name": "latitude_longitude"}
_MEMBER_ATTRS = {"standard_name": "realization", "units": "1"}


def _attrs(channel: Channel, output: str, has_spread: bool, frame: xr.Dataset) -> dict[str, str]:
    attrs = channel.attrs
    if output == "spread":
        attrs["long_name"] += ", estimated error (one standard deviation)"
        if "standard_name" in attrs:
            attrs["standard_name"] += " standard_error"
    elif has_spread:
        attrs["ancillary_variables"] = f"{channel.variable}_spread"
    auxiliary = [str(name) for name in frame.coords if name not in (*frame.dims, "crs", "time_bounds")]
    if "x" not in frame.dims or "crs_wkt" in frame.crs.attrs:  # a curvilinear grid has no mapping
        attrs["grid_mapping"] = "crs"
    return attrs | ({"coordinates": " ".join(auxiliary)} if auxiliary else {})


@contextmanager
def _zarr_arrays(frame: xr.Dataset, path: Path) -> Iterator[Callable[..., Any]]:
    write_frame(frame, path)

    def create(name: str, dims: tuple[str, ...], chunks: tuple[int, ...], attrs: dict[str, Any]) -> Any:
        shape = tuple(frame.sizes[dim] for dim in dims)
        options: dict[str, Any] = {"compressors": FIELD_CODECS, "fill_value": np.nan, "attributes": attrs}
        zarr.create_array(
            path / name, shape=shape, dtype="f4", chunks=chunks, dimension_names=dims, **options
        )
        return open_array(path / name)

    yield create


@contextmanager
def _netcdf_arrays(frame: xr.Dataset, path: Path) -> Iterator[Callable[..., Any]]:
    import netCDF4

    frame = frame.copy()
    encoding: dict[Any, dict[str, Any]] = {name: {"_FillValue": None} for name in frame.variables}
    for places in {"station", "area"} & set(frame.dims):
        # CDO skips variables along an axis of strings, and takes one more axis only as a vertical one.
        encoding[places]["dtype"] = "S1"
        further = [dim for dim in ("lead_hours", "member", "level") if dim in frame.dims]
        if len(further) == 1:
            frame[further[0]].attrs["axis"] = "Z"
    frame.to_netcdf(path, engine="netcdf4", encoding=encoding)
    with netCDF4.Dataset(path, "a") as file:

        def create(name: str, dims: tuple[str, ...], chunks: tuple[int, ...], attrs: dict[str, Any]) -> Any:
            array = file.createVariable(
                name, "f4", dims, zlib=True, complevel=1, chunksizes=chunks, fill_value=np.nan
            )
            array.setncatts(attrs)
            return array

        yield create


def _frame(
    first: Prediction,
    axis: TimeAxis,
    *,
    members: int | None = None,
    attrs: Mapping[str, str] | None = None,
    as_given: bool = False,
    coords: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """The coordinates. Times are float64, which CF allows everywhere and which holds every second exactly.

    `as_given` keeps the user's stamps even on sums. `coords` are more labels along `time` or `member`.
    """
    members = members or (len(first.members) if first.members else None)
    axes: dict[str, Any] = {
        name: (dims, np.asarray(x, np.float64), *rest)
        for name, (dims, x, *rest) in axis.coords(first.channels, as_given).items()
    }
    axes |= {"crs": ((), np.int32(0), _DEGREES)} | first.domain.coords()
    levels = by_variable(first.channels)[0]
    if levels:
        axes["level"] = ("level", levels, LEVEL_ATTRS)
    if first.lead_hours:
        axes["lead_hours"] = ("lead_hours", list(first.lead_hours), _LEAD_ATTRS)
        dims, starts, of_time = axes["time"]
        axes["time"] = (dims, starts, of_time | _START_ATTRS)
    if members:
        axes["member"] = ("member", np.arange(members, dtype=np.int32), _MEMBER_ATTRS)
    return xr.Dataset(coords=axes, attrs={"Conventions": "CF-1.8", **(attrs or {})}).assign_coords(coords)


class _BlockWriter:
    """Makes a file's arrays after the `first` block, and fills them."""

    def __init__(
        self, create: Callable[..., Any], frame: xr.Dataset, first: Prediction, times: np.ndarray
    ) -> None:
        self.create = create
        self.times = times
        self.outputs = [output for output in _SUFFIXES if getattr(first, output) is not None]
        self.leading = [dim for dim in ("time", "lead_hours", "member") if dim in frame.dims]
        self.counts = {
            name: np.zeros(len(times), np.float32) for name in first.counts
        }  # the most of any member
        self.field_count = len(times) * frame.sizes.get("member", 1)
        self.fields_written = 0
        field_bytes = (
            4 * first.domain.weights.size * frame.sizes.get("lead_hours", 1) * frame.sizes.get("level", 1)
        )
        blocks_a_chunk = max(_CHUNK_BYTES // (field_bytes * len(first.times)), 1)
        self.times_a_chunk = min(blocks_a_chunk * len(first.times), len(times))
        self.arrays = []
        for name, index in by_variable(first.channels)[1].items():
            levels = ["level"] if index.ndim else []
            dims = (*self.leading, *levels, *first.domain.dims)
            one_time = [1 if dim == "member" else frame.sizes[dim] for dim in dims[1:]]
            for output in self.outputs:
                attrs = _attrs(first.channels[index.max()], output, "spread" in self.outputs, frame)
                array = create(name + _SUFFIXES[output], dims, (self.times_a_chunk, *one_time), attrs)
                self.arrays.append((array, output, index))

    def write(self, block: Prediction) -> None:
        first_row = int(np.searchsorted(self.times, block.times[0]))
        first_member = block.members[0] if block.members else 0
        members = block.values.shape[2]
        rows = slice(first_row, first_row + len(block.times))
        spans = {
            "time": rows,
            "lead_hours": slice(None),
            "member": slice(first_member, first_member + members),
        }
        labelled_axes = tuple(slice(None) if dim in self.leading else 0 for dim in spans)
        for array, output, index in self.arrays:
            values = np.take(getattr(block, output), index, 3)
            values[:, :, :, index < 0] = np.nan
            array[tuple(spans[dim] for dim in self.leading)] = values[labelled_axes]
        for name, count in block.counts.items():
            self.counts[name][rows] = np.maximum(self.counts[name][rows], count)
        self.fields_written += len(block.times) * members

    def finish(self) -> list[str]:
        """Write the counts, and give their names. That of the values left missing is written only if there are any."""
        if self.fields_written != self.field_count:
            raise ValueError(f"The output got {self.fields_written} of its {self.field_count} fields")
        names = [name for name, count in self.counts.items() if name != LEFT_MISSING or count.any()]
        for name in names:
            attrs = {"long_name": name.replace("_", " ").capitalize(), "units": "1"}
            self.create(name, ("time",), (len(self.times),), attrs)[:] = self.counts[name]
        return names


def _joined(blocks: Iterable[Prediction], times: int) -> Iterator[Prediction]:
    """Blocks of about so many times. A chunk that is written in parts is read and compressed again for each."""
    for _, of_members in groupby(blocks, lambda block: block.members):
        waiting: list[Prediction] = []
        for block in of_members:
            waiting.append(block)
            if sum(len(part.times) for part in waiting) >= times:
                yield Prediction.join(waiting)
                waiting = []
        if waiting:
            yield Prediction.join(waiting)


def write_predictions(
    path: Path,
    axis: TimeAxis,
    blocks: Iterable[Prediction],
    *,
    notes: Callable[[], Any] = dict,
    **described: Any,
) -> None:
    """Write all the times, or nothing. A block holds consecutive times and, of an ensemble, consecutive members.

    The file is Zarr if its name ends in `.zarr`, else NetCDF. `notes` is called once the blocks are done.
    `described` is as for `_frame`.
    """
    blocks = (block.folded() for block in blocks)
    first = next(blocks)
    frame = _frame(first, axis, **described)
    open_arrays = _zarr_arrays if path.suffix == ".zarr" else _netcdf_arrays
    with atomic(path) as scratch:
        with open_arrays(frame, scratch) as create:
            writer = _BlockWriter(create, frame, first, axis.times)
            for block in _joined(chain([first], blocks), writer.times_a_chunk):
                writer.write(block)
            counts = writer.finish()
        if path.suffix == ".zarr":
            header = {
                "format": FORMAT,
                "kind": "predictions",
                "grid": first.domain.to_json(),
                "calendar": first.calendar.name,
                "channels": channels_to_json(first.channels),
                "lead_hours": first.lead_hours,
                "members": frame.sizes.get("member"),
                "outputs": writer.outputs,
                "counts": counts,
                "notes": notes(),
            }
            seal(scratch, json.loads(json.dumps(header, allow_nan=False)))


def gather_predictions(axis: TimeAxis, blocks: Iterable[Prediction], **described: Any) -> xr.Dataset:
    """What xarray would read from the file of `write_predictions`, with no file."""
    blocks = (block.folded() for block in blocks)
    first = next(blocks)
    frame = _frame(first, axis, **described)
    variables = {}

    def create(name: str, dims: tuple[str, ...], chunks: tuple[int, ...], attrs: dict[str, Any]) -> Any:
        values = np.empty([frame.sizes[dim] for dim in dims], np.float32)
        variables[name] = xr.Variable(dims, values, attrs)
        return values

    writer = _BlockWriter(create, frame, first, axis.times)
    for block in chain([first], blocks):
        writer.write(block)
    writer.finish()
    return xr.decode_cf(frame.copy(deep=True).assign(variables), decode_timedelta=False).load()


class PredictionStore:
    """Reads Zarr predictions, a few times at once. Its labels are those of a `Prediction`."""

    def __init__(self, path: Path) -> None:
        header = read_header(path, FORMAT)
        if header["kind"] != "predictions":
            raise IsoplethError(f"{path} holds data, where predictions are needed.")
        self.path = path
        self.notes = header["notes"]
        self.domain = domain_from_json(header["grid"])
        self.calendar = Calendar(header["calendar"])
        self.channels = channels_from_json(header["channels"])
        self.lead_hours = header["lead_hours"] and tuple(header["lead_hours"])
        self.members = tuple(range(header.get("members") or 0)) or None
        self.has_spread = "spread" in header["outputs"]
        if (path / "time_bounds").is_dir():
            self.times = self._read("time_bounds")[:, 1].astype(np.int64)
        else:
            self.times = self._read("time").astype(np.int64)
        self.counts = {name: self._read(name) for name in header.get("counts", [])}

    def _read(self, name: str, rows: Any = ...) -> np.ndarray:
        return ArrayReader(self.path / name).read(rows)

    def _fields(self, suffix: str, rows: np.ndarray) -> np.ndarray:
        """(time, lead, member, channel, ...) of the variables whose names have that suffix."""
        leading = (len(rows), len(self.lead_hours or [0]), len(self.members or [0]))
        values = np.empty((*leading, len(self.channels), *self.domain.shape), np.float32)
        for name, index in by_variable(self.channels)[1].items():
            index = np.atleast_1d(index)
            by_level = self._read(name + suffix, rows).reshape(*leading, len(index), *self.domain.shape)
            values[:, :, :, index[index >= 0]] = by_level[:, :, :, index >= 0]
        return values

    def read(self, times: np.ndarray) -> Prediction:
        rows = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        absent = np.asarray(times)[self.times[rows] != times]
        if len(absent):
            raise IsoplethError(f"{self.path} has no prediction at {self.calendar.text(absent[0])}.")
        return Prediction(
            self.domain,
            self.calendar,
            times,
            self.channels,
            self._fields(_SUFFIXES["values"], rows),
            spread=self._fields(_SUFFIXES["spread"], rows) if self.has_spread else None,
            lead_hours=self.lead_hours,
            members=self.members,
            counts={name: count[rows] for name, count in self.counts.items()},
        )
