"""The store of station reports: Zarr 3, with one array a column along `report`, written and read by period."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr

from isopleth.config.intervals import Stamp
from isopleth.data.arrays import refusing_damage
from isopleth.data.calendar import Calendar
from isopleth.data.domain import Points
from isopleth.data.reports import PER_REPORT, Reports, channels_like
from isopleth.data.store import read_header
from isopleth.data.variables import Channel, channels_from_json, channels_to_json
from isopleth.data.writer import COLUMN_CODECS, seal
from isopleth.errors import IsoplethError
from isopleth.files import atomic
from isopleth.migrations import FORMAT

CHUNK = 2**17  # reports
HELD_CHUNKS = 16  # what a reader keeps in memory

_OF_A_STATION = ("station", "latitude", "longitude", "height")
_SUFFIXES = {"values": "", "errors": "_error", "rejected": "_rejected"}
_COORDINATES = {
    "station": {"long_name": "Station identifier"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
    "height": {"long_name": "Height of the ground, or of a report aloft, above sea level", "units": "m"},
    "pressure": {"standard_name": "air_pressure", "units": "hPa"},
    "aloft": {"long_name": "Whether the report was made above the surface"},
}


def _create(group: zarr.Group, name: str, like: np.ndarray, dim: str, attrs: dict[str, Any]) -> zarr.Array:
    return group.create_array(
        name,
        shape=(0,),
        chunks=(CHUNK,),
        dtype=str if like.dtype == object else like.dtype,
        fill_value=np.nan if like.dtype.kind == "f" else None,
        compressors=COLUMN_CODECS,
        dimension_names=(dim,),
        attributes=attrs,
        config={"write_empty_chunks": True},
    )


def _columns(reports: Reports) -> Iterator[tuple[str, np.ndarray, dict[str, str], bool]]:
    """Each array's name, values and attributes, and whether these reports need it."""
    yield "time", reports.time.astype(np.int64), reports.calendar.attrs, True
    for name, attrs in _COORDINATES.items():
        values = getattr(reports, name).astype({"station": object, "aloft": bool}.get(name, float))
        yield name, values, attrs, name not in ("pressure", "aloft") or bool(reports.aloft.any())
    for k, channel in enumerate(reports.channels):
        for field, suffix in _SUFFIXES.items():
            values = getattr(reports, field)[:, k].astype(np.float32)
            needed = field != "rejected" or not np.isnan(values).all()
            yield channel.name + suffix, values, {"units": channel.units} if suffix else channel.attrs, needed


def _last_positions(columns: Iterable[np.ndarray], earlier: pd.DataFrame | None = None) -> pd.DataFrame:
    latest = pd.DataFrame(dict(zip(_OF_A_STATION, columns, strict=True)))
    return pd.concat([earlier, latest]).drop_duplicates("station", keep="last").sort_values("station")


def write_reports(path: Path, blocks: Iterable[Reports]) -> None:
    """Write a whole store, or nothing, from one or more blocks in order of time. The last one's notes are kept."""
    with atomic(path) as scratch:
        root = zarr.open_group(scratch, mode="w", zarr_format=3)
        arrays: dict[str, zarr.Array] = {}
        written = 0
        stations = None
        counts = []
        for block in blocks:
            for name, values, attrs, needed in _columns(block):
                if needed and name not in arrays:
                    arrays[name] = _create(root, name, values, "report", attrs)
                    for start in range(0, written, CHUNK):  # the reports before the first that needs it
                        arrays[name].append(np.full(min(CHUNK, written - start), arrays[name].fill_value))
                if name in arrays:
                    arrays[name].append(values)
            ground = np.where(block.aloft, np.nan, block.height)
            stations = _last_positions((block.station, block.latitude, block.longitude, ground), stations)
            counts.append(pd.Series(block.time, dtype=np.int64).value_counts())
            written += len(block)
        assert stations is not None
        by_time = pd.concat(counts).groupby(level=0).sum()
        index = root.create_group("index")
        for name, column in (*stations.items(), ("time", by_time.index), ("count", by_time)):
            values = column.to_numpy(object if name == "station" else None)
            dim = "time" if name in ("time", "count") else "station"
            _create(index, name, values, dim, {}).append(values)
        root.attrs["coordinates"] = " ".join(name for name in PER_REPORT if name in arrays)
        header = {
            "format": FORMAT,
            "kind": "stations",
            "calendar": block.calendar.name,
            "origin": block.origin,
        }
        notes = dict(block.notes)
        header["reading"] = notes.pop("reading", None)
        seal(scratch, header | {"channels": channels_to_json(block.channels), "notes": notes})


class ReportStore:
    """Reads a store of reports by period. Never fork after reading."""

    def __init__(self, path: Path | str, like: Sequence[Channel] = ()) -> None:
        self.path = Path(path)
        self.header = read_header(self.path)
        if self.header["kind"] != "stations":
            raise IsoplethError(f"{path} holds gridded data, where station reports are needed.")
        self._like = tuple(like)
        self._stored_channels = channels_from_json(self.header["channels"])
        self.channels = channels_like(self._stored_channels, like)
        self.calendar = Calendar(self.header["calendar"])
        self.origin: str = self.header["origin"]
        self.notes: dict[str, Any] = self.header["notes"]
        with refusing_damage(self.path):
            self._root = zarr.open_group(self.path, mode="r")
        self._chunk = lru_cache(HELD_CHUNKS)(self._read_chunk)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self._like)

    def named_like(self, others: Sequence[Channel]) -> "ReportStore":
        """The same store, whose reports are read as `Reports.named_like` gives them."""
        return ReportStore(self.path, others)

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        if "index" in self._root:
            return self._read("index/time"), self._read("index/count")
        return np.unique(self._read("time"), return_counts=True)

    @property
    def times(self) -> np.ndarray:
        """The times that have a report, sorted."""
        return self._index[0]

    @property
    def counts(self) -> np.ndarray:
        """The number of reports at each of `times`."""
        return self._index[1]

    @property
    def span(self) -> tuple[int, int]:
        """The first time and the last."""
        return (int(self.times[0]), int(self.times[-1])) if len(self.times) else (0, 0)

    @property
    def stamp(self) -> Stamp | None:
        """Where the user's times lay in their intervals. None if all are instants, or if nothing says."""
        return next(filter(None, self.notes.get("stamps", {}).values()), None)

    @cached_property
    def step(self) -> int | None:
        return self.calendar.step(self.times)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.r_[0, self.counts.cumsum()]

    @cached_property
    def stations(self) -> Points:
        """Every station where it last reported, in order of identifier."""
        if "index" in self._root:
            return Points(*(self._read(f"index/{name}") for name in _OF_A_STATION))
        last = _last_positions(map(self._read, _OF_A_STATION))
        return Points(
            last["station"].to_numpy(object), *(last[name].to_numpy() for name in _OF_A_STATION[1:])
        )

    def between(self, first: int, last: int) -> Reports:
        """The reports from one time to another, both included, in arrays of the caller's own."""
        start = self._starts[np.searchsorted(self.times, first)]
        stop = self._starts[np.searchsorted(self.times, last, "right")]
        parts = []
        for k in range(start // CHUNK, max(start, stop - 1) // CHUNK + 1):
            rows = slice(max(start - k * CHUNK, 0), max(stop - k * CHUNK, 0))
            parts.append(self._chunk(k).take(rows))
        if len(parts) > 1:
            return Reports.merged(parts)
        return parts[0].take(np.arange(len(parts[0])))  # a copy, since the chunk is cached

    def blocks(self) -> Iterator[Reports]:
        """All reports in pieces of bounded size, for one pass. No time is split between two."""
        if not len(self):
            return
        firsts = np.unique(self._starts[:-1] // CHUNK, return_index=True)[1]
        for times in np.split(self.times, firsts[1:]):
            yield self.between(times[0], times[-1])

    def _read_chunk(self, k: int) -> Reports:
        rows = slice(k * CHUNK, (k + 1) * CHUNK)
        optional = ("pressure", "aloft")
        columns: dict[str, Any] = {
            name: self._read(name, rows) for name in PER_REPORT if name not in optional or name in self._root
        }
        for field, suffix in _SUFFIXES.items():
            columns[field] = np.full((len(columns["time"]), len(self.channels)), np.nan, np.float32)
            for place, channel in enumerate(self._stored_channels):
                if field != "rejected" or channel.name + suffix in self._root:
                    columns[field][:, place] = self._read(channel.name + suffix, rows)
        reports = Reports(
            **columns,
            channels=self._stored_channels,
            calendar=self.calendar,
            origin=self.origin,
            notes=self.notes,
        )
        return reports.named_like(self._like)

    def _read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        """A lost chunk is an error here, where zarr would give the fill value."""
        with refusing_damage(self.path):
            array: Any = self._root[name]
            start, stop, _ = rows.indices(array.shape[0])
            for k in range(start // array.chunks[0], -(-stop // array.chunks[0])):
                (self.path / name / "c" / str(k)).stat()
            values = array[rows]
        if values.dtype.kind in "OTU":  # one object for each identifier, not one for each report
            codes, names = pd.factorize(values.astype(object))
            return names[codes]
        return values


def read_all_reports(path: Path) -> Reports:
    """Every report of a store. `ReportStore` reads them by period."""
    store = ReportStore(path)
    return store.between(*store.span)
