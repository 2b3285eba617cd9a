"""Writing a store."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec

from isopleth.config.intervals import Stamp
from isopleth.data.arrays import open_array
from isopleth.data.calendar import Calendar
from isopleth.data.grid import Grid
from isopleth.data.store import BLOCK_BYTES, header_checksum
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel, channels_to_json
from isopleth.files import atomic, read_json
from isopleth.migrations import FORMAT

TILE = 32
CHUNK_BYTES = 2**17  # below this, a chunk of a small grid takes several times
SHARD_BYTES = BLOCK_BYTES // 4
# Large blocks keep each byte plane of the floats in one long run, which decodes faster. This codec leaves the noisy
# planes as they are: tiles are read 30% faster than with LZ4, for up to a quarter more disk.
COMPRESSOR = BloscCodec(cname="blosclz", clevel=1, shuffle="shuffle", blocksize=2**19)
# Every chunk ends in a checksum, so that a flipped bit is an error and never other values.
FIELD_CODECS = (COMPRESSOR, Crc32cCodec())
COLUMN_CODECS = (ZstdCodec(), Crc32cCodec())


def chunking(
    channels: int, shape: tuple[int, int], tile: int = TILE
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Shapes of a chunk (all channels of a tile) and of a shard (the whole grid at consecutive times)."""
    rows, columns = (size if size <= 2 * tile else tile for size in shape)
    padded_rows = math.ceil(shape[0] / rows) * rows
    padded_columns = math.ceil(shape[1] / columns) * columns
    times = max(1, CHUNK_BYTES // (4 * channels * rows * columns))
    chunks = max(1, SHARD_BYTES // (4 * times * channels * padded_rows * padded_columns))
    return (times, channels, rows, columns), (times * chunks, channels, padded_rows, padded_columns)


def seal(path: Path, header: Mapping[str, Any]) -> None:
    """Mark a Zarr folder as finished: give it its header, and consolidate its metadata."""
    root = zarr.open_group(path, mode="r+", use_consolidated=False)
    root.attrs["isopleth"] = {**header, "checksum": header_checksum(header)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Consolidated metadata|Object at \.")
        zarr.consolidate_metadata(path)


def write_frame(frame: xr.Dataset, path: Path) -> None:
    """Start a Zarr folder with its coordinates and other small arrays."""
    encoding = {name: {"compressors": COLUMN_CODECS} for name in frame.variables}
    frame.to_zarr(path, zarr_format=3, consolidated=False, write_empty_chunks=True, encoding=encoding)


def lay_out(
    path: Path,
    *,
    grid: Grid,
    axis: TimeAxis,
    channels: Sequence[Channel],
    static: Mapping[Channel, np.ndarray],
    tile: int,
) -> dict[str, Any]:
    """Write all of a new store but the values of `fields`, and give its header less origin and notes."""
    frame = xr.Dataset(coords=grid.coords())
    if static:
        frame["static"] = (("static_channel", *grid.dims), np.stack(list(static.values())).astype(np.float32))
        frame.coords["static_channel"] = np.array([channel.name for channel in static], dtype=object)
    if channels:
        frame = frame.assign_coords(axis.coords(channels))
        cell_methods = [channel.attrs.get("cell_methods", "") for channel in channels]
        frame.coords["cell_methods"] = ("channel", np.array(cell_methods, object))
        frame.coords["channel"] = np.array([channel.name for channel in channels], dtype=object)
    write_frame(frame, path)
    if channels:
        chunks, shards = chunking(len(channels), grid.shape, tile)
        zarr.create_array(
            path / "fields",
            shape=(len(axis.times), len(channels), *grid.shape),
            dtype="float32",
            chunks=chunks,
            shards=shards,
            compressors=FIELD_CODECS,
            fill_value=np.nan,
            dimension_names=("time", "channel", *grid.dims),
        )
    return {
        "format": FORMAT,
        "kind": "grid",
        "grid": grid.to_json(),
        "calendar": axis.calendar.name,
        "step": axis.step,
        "stamp": axis.stamp if "time_bounds" in frame.coords else None,
        "channels": channels_to_json(channels),
        "static": channels_to_json(static),
    }


def write_store(
    path: Path,
    *,
    grid: Grid,
    calendar: Calendar,
    times: np.ndarray,
    channels: Sequence[Channel],
    blocks: Iterable[np.ndarray],
    static: Mapping[Channel, np.ndarray] | None = None,
    origin: str = "real",
    step: int | None = None,
    stamp: Stamp | None = "end",
    labels: np.ndarray | None = None,
    notes: Mapping[str, Any] | None = None,
    tile: int = TILE,
) -> None:
    """Write a whole store, or nothing, from consecutive `blocks` of (time, channel, y, x) of any lengths.

    `times`, `step`, `stamp` and `labels` are as a `Store` gives them.
    """
    axis = TimeAxis(calendar, np.asarray(times, np.int64), step or calendar.step(times), stamp, labels)
    with atomic(path) as scratch:
        header = lay_out(scratch, grid=grid, axis=axis, channels=channels, static=static or {}, tile=tile)
        if channels:
            fill(scratch / "fields", blocks)
        seal(scratch, header | {"origin": origin, "notes": dict(notes or {})})


def times_a_file(array: Path) -> int:
    """The length of an array's shards, or of its chunks if it has none, along its first axis."""
    return read_json(array / "zarr.json")["chunk_grid"]["configuration"]["chunk_shape"][0]


def fill(path: Path, blocks: Iterable[np.ndarray]) -> None:
    """Fill an array along its first axis, writing each shard once."""
    array = open_array(path)
    shard = times_a_file(path)
    written = 0
    waiting: list[np.ndarray] = []
    for block in blocks:
        waiting.append(np.array(block, np.float32))
        ready = sum(map(len, waiting))
        if written + ready < array.shape[0]:
            ready -= ready % shard
        if ready:
            values = np.concatenate(waiting)
            array[written : written + ready].write(values[:ready]).result()
            written += ready
            waiting = [values[ready:]]
    if written != array.shape[0]:
        raise ValueError(f"{path} got {written} of its {array.shape[0]} times")
