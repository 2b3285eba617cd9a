"""The store of gridded data: Zarr 3, with `fields(time, channel, y, x)` in tiles and `static(static_channel, y, x)`."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.config.intervals import Stamp
from isopleth.data.arrays import ArrayReader, damaged, refusing_damage
from isopleth.data.calendar import Calendar
from isopleth.data.grid import Grid
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel, channels_from_json
from isopleth.digests import digest
from isopleth.errors import IsoplethError, check_format, suggest
from isopleth.files import read_json
from isopleth.migrations import FORMAT, upgrade_store_header

HELD_BYTES = 256 * 2**20  # a store up to this size is read once and kept in memory
BLOCK_BYTES = 32 * 2**20  # what a pass over a store holds at once


def header_checksum(header: Mapping[str, Any]) -> str:
    """Zarr's checksums cover the chunks alone, and the header holds the grid and the channels."""
    content = {key: value for key, value in header.items() if key != "checksum"}
    return digest(json.loads(json.dumps(content)))


def read_header(path: Path, newest: int = FORMAT) -> dict[str, Any]:
    """What Isopleth recorded about a Zarr folder. It is written last, so only a finished folder has it."""
    if not path.exists():
        raise IsoplethError(f"{path} does not exist.")
    header = {}
    if (path / "zarr.json").is_file():
        with refusing_damage(path):
            header = read_json(path / "zarr.json").get("attributes", {}).get("isopleth", {})
    check_format(header.get("format"), newest, path)
    if "checksum" in header and header.pop("checksum") != header_checksum(header):
        raise damaged(path, "its header does not match its checksum")
    return upgrade_store_header(header)


class Store:
    """Reads a store. Values are float32 in canonical units, and NaN where missing.

    With a `stamp`, `times` are the ends of the intervals, and the stamp is how the user's files labelled them.
    Without one, the values are instants or nothing says where their intervals lie, and `times` are the files' own.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.header = read_header(self.path)
        if self.header.get("kind") != "grid":
            raise IsoplethError(f"{self.path} holds {self.header.get('kind')}, where gridded data is needed.")
        self.fields = ArrayReader(self.path / "fields")
        self.grid = self.domain = Grid.from_json(self.header["grid"])
        self.calendar = Calendar(self.header["calendar"])
        self.channels = channels_from_json(self.header["channels"])
        self.static_channels = channels_from_json(self.header["static"])
        # Seconds between times, gaps aside; or a multiple of MONTH.
        self.step: int | None = self.header["step"]
        self.stamp: Stamp | None = self.header.get("stamp")
        self.origin: str = self.header["origin"]  # real, simulated, coarsened or forecast

    @cached_property
    def labels(self) -> np.ndarray:
        """The times that users see."""
        return ArrayReader(self.path / "time").read() if self.channels else np.zeros(0, np.int64)

    @cached_property
    def bounds(self) -> np.ndarray | None:
        """Each interval's start and end, (time, 2), where they are known."""
        if self.header.get("stamp") and self.header.get("has_bounds", True):
            return ArrayReader(self.path / "time_bounds").read()
        return None

    @cached_property
    def times(self) -> np.ndarray:
        """Sorted, and perhaps with gaps."""
        return self.labels if self.bounds is None else self.bounds[:, 1].copy()

    @property
    def axis(self) -> TimeAxis:
        """For writing results at these times. A store with sums does not show the user's own stamps."""
        shows_stamps = self.stamp == "end" or not np.array_equal(self.labels, self.times)
        labels = self.labels if shows_stamps else None
        return TimeAxis(self.calendar, self.times, self.step, self.stamp, labels)

    @cached_property
    def static(self) -> dict[str, np.ndarray]:
        """Fields that do not change, by name."""
        values = ArrayReader(self.path / "static").read() if self.static_channels else ()
        return {channel.name: field for channel, field in zip(self.static_channels, values, strict=True)}

    @cached_property
    def _held(self) -> np.ndarray | None:
        size = 4 * len(self.times) * len(self.channels) * math.prod(self.grid.shape)
        return self.fields.read() if size <= HELD_BYTES else None

    def select(self, names: Sequence[str] | None = None) -> tuple[Channel, ...]:
        """The channels that variables (`t`: every level) or channel names (`t850`) stand for; all by default."""
        chosen: list[Channel] = []
        for name in names or []:
            matching = [channel for channel in self.channels if name in _names_of(channel)]
            if not matching:
                variables = {channel.variable for channel in self.channels}
                raise IsoplethError(f"{self.path} has no variable '{name}'. {suggest(name, variables)}")
            chosen += matching
        return tuple(dict.fromkeys(chosen)) or self.channels

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {channel.name: position for position, channel in enumerate(self.channels)}

    def _channel_index(self, channels: Sequence[Channel] | None) -> slice | np.ndarray:
        """Where channels lie along the store's axis: a slice if they are consecutive, which is read fastest."""
        if channels is None or tuple(channels) == self.channels:
            return slice(None)
        positions = []
        for channel in channels:
            name = channel.name if channel.name in self._positions else self.select([channel.name])[0].name
            positions.append(self._positions[name])
        if positions and positions == list(range(positions[0], positions[-1] + 1)):
            return slice(positions[0], positions[-1] + 1)
        return np.array(positions, np.int64)

    def index(self, times: np.ndarray) -> np.ndarray:
        """Positions of times along the store's axis."""
        index = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        absent = np.asarray(times)[self.times[index] != times]
        if absent.size:
            raise IsoplethError(f"{self.path} has no data at {self.calendar.text(absent[0])}.")
        return index

    def read(self, times: np.ndarray, channels: Sequence[Channel] | None = None) -> np.ndarray:
        """Whole fields, (time, channel, y, x), in an array of the caller's own."""
        rows = self.index(times)
        chosen = self._channel_index(channels)
        if self._held is None:
            return self.fields.read((rows, chosen))
        if isinstance(chosen, slice):
            return self._held[rows, chosen]
        return self._held[np.ix_(rows, chosen)]

    def blocks(
        self, times: np.ndarray, channels: Sequence[Channel] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """(times, fields) in pieces of bounded size, for one pass over many times."""
        length = max(1, BLOCK_BYTES // (4 * len(self.channels) * math.prod(self.grid.shape)))
        chosen = self._channel_index(channels)
        for start in range(0, len(times), length):
            part = times[start : start + length]
            yield part, self.fields.read((self.index(part), chosen))

    def read_tiles(
        self,
        times: np.ndarray,
        origins: np.ndarray,
        shape: tuple[int, int],
        channels: Sequence[Channel] | None = None,
    ) -> np.ndarray:
        """One tile a time, from its (row, column): (tile, channel, *shape). Columns wrap on a periodic grid."""
        if tuple(shape) == self.grid.shape and not np.any(origins):
            return self.read(times, channels)
        height, width = shape
        chosen = self._channel_index(channels)
        count = len(self.channels if channels is None else channels)
        tiles = np.empty((len(times), count, height, width), np.float32)
        parts = []
        for tile, time, (row, column) in zip(
            tiles, self.index(times), np.asarray(origins).tolist(), strict=True
        ):
            for in_tile, in_grid in self.column_runs(column, width):
                parts.append((tile[..., in_tile], (int(time), chosen, slice(row, row + height), in_grid)))
        if self._held is None:
            self.fields.read_into(parts)
        else:
            for out, key in parts:
                out[...] = self._held[key]
        return tiles

    def column_runs(self, column: int, width: int) -> Iterator[tuple[slice, slice]]:
        """A tile's columns and the grid's, in runs that end at the seam of a periodic grid."""
        if not self.grid.periodic:
            yield slice(0, width), slice(column, column + width)
            return
        columns = self.grid.shape[1]
        done = 0
        while done < width:
            start = (column + done) % columns
            length = min(width - done, columns - start)
            yield slice(done, done + length), slice(start, start + length)
            done += length


def _names_of(channel: Channel) -> tuple[str, ...]:
    """The names that select a channel: `wdir`, `wdir850_sin` and `wdir850`."""
    return channel.variable, channel.name, channel.name.removesuffix(f"_{channel.component}")
