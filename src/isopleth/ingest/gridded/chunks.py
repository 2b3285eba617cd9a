"""Reading the values of a NetCDF or Zarr variable, so that no chunk is decoded twice."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.netcdf_files import without_invalid

AHEAD_BYTES = 2**28  # of one variable


class _ReadAhead(NamedTuple):
    """Later records of a chunk that was decoded for an earlier one."""

    place: str  # its index along the other dimensions
    start: int
    values: np.ndarray

    @property
    def stop(self) -> int:
        return self.start + len(self.values)


def _as_index(values: Any) -> slice | np.ndarray:
    """Ascending indices as a slice where possible, which libraries read in one call."""
    steps = np.unique(np.diff(values))
    if len(steps) > 1:
        return np.asarray(values)
    step = int(steps[0]) if len(steps) else 1
    return slice(int(values[0]), int(values[-1]) + 1, step)


def _load(variable: FileVariable, array: xr.Variable, index: dict[str, Any], time: str | None) -> np.ndarray:
    """(records, levels, y, x). Of ERA5's two streams, the later fills only what the earlier lacks."""
    address = variable.address
    plane = ["_row", *address["plane"]][-2:]  # scattered points are one row
    order = [time or "_time", address["level"] or "_level", *plane]

    def load(index: dict[str, Any]) -> np.ndarray:
        block = array.isel(index).compute()
        block.encoding = array.encoding
        return block.copy(data=without_invalid(block)).set_dims(order).values

    if not address["streams"]:
        return load(index)
    first, *later = address["streams"]
    merged = load(index | {"expver": first})
    for stream in later:
        merged = np.where(np.isnan(merged), load(index | {"expver": stream}), merged)
    return merged


class ChunkReader:
    def __init__(self, dataset: xr.Dataset) -> None:
        self.dataset = dataset
        self._ahead: dict[str, _ReadAhead] = {}

    def read(
        self, variable: FileVariable, records: np.ndarray, levels: list[int], window: tuple[slice, slice]
    ) -> np.ndarray:
        """As a `FileReader` does."""
        address = variable.address
        plane = address["plane"]
        time_dims = address["time"]
        index = address["fixed"] | dict(zip(plane, window[-len(plane) :], strict=True))
        if address["level"]:
            index[address["level"]] = _as_index(levels)
        array = self.dataset.variables[variable.name]
        if not time_dims:
            return _load(variable, array, index, None)
        assert variable.positions is not None
        positions = variable.positions[records]
        *outer, inner = np.unravel_index(positions, [array.sizes[dim] for dim in time_dims])
        cells = math.prod(side.stop - side.start for side in window)
        record_bytes = len(levels) * cells * array.dtype.itemsize
        # One read for each run of records that differ only along the last dimension of time.
        breaks = np.flatnonzero(np.diff(positions // array.sizes[time_dims[-1]])) + 1
        blocks: list[np.ndarray] = []
        for run in np.split(np.arange(len(records)), breaks):
            at = {dim: int(along[run[0]]) for dim, along in zip(time_dims, outer, strict=False)}
            blocks += self._along_time(variable, array, index | at, inner[run], record_bytes)
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _along_time(
        self,
        variable: FileVariable,
        array: xr.Variable,
        index: dict[str, Any],
        wanted: np.ndarray,
        record_bytes: int,
    ) -> Iterator[np.ndarray]:
        """Where a chunk holds many times, its later ones are kept for the next call."""
        time = variable.address["time"][-1]
        chunk = array.encoding.get("preferred_chunks", {}).get(time, 1)
        room = min(AHEAD_BYTES, 4 * AHEAD_BYTES // (len(self._ahead) + 1)) // record_bytes
        if not isinstance(chunk, int) or min(chunk, room) <= len(wanted) // 4 + 1:
            yield _load(variable, array, index | {time: _as_index(wanted)}, time)
            return
        while wanted.size:
            ahead = self._ahead.pop(variable.name, None)
            if ahead is None or ahead.place != repr(index) or not ahead.start <= wanted[0] < ahead.stop:
                ahead = None  # frees the old values before the new ones are read
                start = int(wanted[0])
                stop = min(start + room, (start // chunk + 1) * chunk)
                ahead = _ReadAhead(
                    repr(index), start, _load(variable, array, index | {time: slice(start, stop)}, time)
                )
            at_hand = wanted < ahead.stop
            if wanted[at_hand][-1] < ahead.stop - 1:
                self._ahead[variable.name] = ahead
            yield ahead.values[wanted[at_hand] - ahead.start]
            wanted = wanted[~at_hand]
