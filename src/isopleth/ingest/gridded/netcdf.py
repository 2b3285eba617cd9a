"""The reader of whatever xarray opens: NetCDF, Zarr, or a dataset in memory."""

import dataclasses
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from isopleth.config.grids import GridSource
from isopleth.data.calendar import DAY, commonest
from isopleth.data.cell_methods import parse_cell_methods
from isopleth.data.vocabulary import ALIASES, VARIABLES
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded import axes, dating, limits, producers, wrf
from isopleth.ingest.gridded.file_variables import FileVariable, Mesh
from isopleth.ingest.gridded.times import (
    Records,
    find_records,
    holds_dates,
    spelled_dates,
)
from isopleth.ingest.netcdf_files import without_invalid

AHEAD_BYTES = 2**28  # of one variable
_NOTHING = np.zeros(0)

# Coordinates that careless writers leave among the data variables.
_COORDINATES = {"lat", "lon", "latitude", "longitude", "xlat", "xlong", "nav_lat", "nav_lon", "valid_time"}


def _index(values: Any) -> slice | np.ndarray:
    """Ascending indices as a slice where possible, which libraries read in one call."""
    steps = np.unique(np.diff(values))
    if len(steps) > 1:
        return np.asarray(values)
    return slice(int(values[0]), int(values[-1]) + 1, int(steps[0]) if len(steps) else 1)


def _lists_classes(array: xr.Variable) -> bool:
    """Whether its values are codes. Products of a scaled quantity, such as sea ice, use flags for land and gaps."""
    scaled = np.ravel(array.encoding.get("scale_factor", 1))[0] != 1
    return not scaled and not array.attrs.keys().isdisjoint(producers.CLASS_ATTRIBUTES)


class NetcdfReader:
    def __init__(self, label: str, dataset: xr.Dataset, source: GridSource) -> None:
        self.label, self.source, self._opened = label, source, dataset
        try:
            dataset = wrf.in_cf_terms(dataset) if wrf.is_wrf(dataset) else dataset
        except IsoplethError as error:
            raise IsoplethError(f"{label}: {error}") from None
        self.coverage = dating.coverage_of(dataset)
        self.dataset = dating.with_dates(dataset, self.coverage) if self.coverage else dataset
        times = (
            array.attrs for array in dataset.variables.values() if array.ndim == 1 and holds_dates(array)
        )
        self.about = "\n".join(
            f"{k}={v}"[:2000] for attrs in (dataset.attrs, *times) for k, v in attrs.items()
        )
        self.producer = producers.producer_of(self.about)
        self.given: dict[str, str] = dict(source.axes.items())
        self._records: dict[tuple[str, ...], Records | None] = {}
        self._ahead: dict[str, tuple[str, int, np.ndarray]] = {}

    def close(self) -> None:
        self._opened.close()

    def scan(self) -> list[FileVariable]:
        arrays = {str(name): spelled_dates(str(name), v) for name, v in self.dataset.variables.items()}
        bounds = {str(v.attrs.get("bounds") or v.encoding.get("bounds")) for v in arrays.values()}
        coords = {
            name: array
            for name, array in arrays.items()
            if name not in bounds
            and (
                name in self.dataset.coords
                or name.lower() in _COORDINATES
                or name in self.given.values()
                or array.attrs.get("standard_name") in ("latitude", "longitude")
                or (array.ndim <= 1 and holds_dates(array))
            )
        }
        meshes: dict[tuple, tuple[tuple[str, ...], Mesh]] = {}
        variables = []
        for name, array in arrays.items():
            if name in coords or name in bounds or array.dtype.kind not in "iufb" or not array.ndim:
                continue
            if re.search(r"_(bnds|bounds|vertices)$", name):
                continue
            attrs = array.attrs
            variable = FileVariable(
                self.label,
                name,
                standard_name=str(attrs.get("standard_name", "")),
                long_name="; ".join(
                    {str(attrs[key]): 0 for key in ("long_name", "description") if key in attrs}
                ),
                units=str(attrs.get("units", "")),
                class_codes=_lists_classes(array),
            )
            try:
                variables += self._describe(variable, array, self._own(array, coords), meshes)
            except IsoplethError as error:
                hints = [hint for sign, hint in producers.UNREAD.items() if re.search(sign, self.about, re.M)]
                variable = dataclasses.replace(variable, problem=next(iter(hints), str(error)))
                if isinstance(error, MissingSettingError) and not hints:
                    variable = dataclasses.replace(variable, question=(error.key, error.example))
                variables.append(variable)
        return variables

    @staticmethod
    def _own(array: xr.Variable, coords: axes.Coords) -> axes.Coords:
        """A variable's coordinates, less the heights and levels of its neighbours that xarray lends it."""
        listed = str(array.encoding.get("coordinates") or "").split()
        own = {name: v for name, v in coords.items() if set(v.dims) <= set(array.dims)}
        for axis in ("level", "height"):
            while listed and (name := axes.find(axis, own, {})) and not own[name].ndim and name not in listed:
                del own[name]
        return own

    def _records_of(self, coords: axes.Coords) -> Records | None:
        """Most variables of a file share their times, which are worked out once."""
        key = tuple(coords)
        if key not in self._records:
            self._records[key] = find_records(
                self.dataset, coords, self.given.get("time"), self.producer.calendar
            )
        return self._records[key]

    def _describe(
        self, variable: FileVariable, array: xr.Variable, coords: axes.Coords, meshes: dict
    ) -> list[FileVariable]:
        key = (array.dims, tuple(coords), str(array.attrs.get("grid_mapping")))
        if key not in meshes:
            meshes[key] = axes.find_mesh(self.dataset, array, coords, self.given)
        plane, mesh = meshes[key]
        coords = {name: v for name, v in coords.items() if not set(v.dims) & set(plane)}
        records = self._records_of(coords)
        level, levels = axes.find_levels(coords, self.given, self.source.units.get("level"))
        level_dim = str(coords[level].dims[0]) if level and coords[level].ndim else None
        known = {*plane, level_dim, *(records.dims if records else ())}
        rest = {str(dim): size for dim, size in array.sizes.items() if dim not in known}
        if 0 in array.shape or (records and not records.times.size):
            raise IsoplethError("it holds no values.")

        members = self._members(coords, rest)
        streams = None
        if "expver" in rest and "expver" not in self.source.select:
            limits.check("the length of 'expver'", rest["expver"], 100)
            labels = coords["expver"].values if "expver" in coords else np.arange(rest["expver"])
            streams = np.argsort(labels).tolist()  # final ERA5, which is 1, before the preliminary 5
            del rest["expver"]
        fixed = {dim: self._choose(dim, size, coords, records is None) for dim, size in rest.items()}
        coords = {n: v.isel(fixed, missing_dims="ignore") for n, v in coords.items()}

        packed = np.dtype(array.encoding.get("dtype", array.dtype)).kind in "iu"
        variable = dataclasses.replace(
            variable,
            mesh=mesh,
            levels=tuple(levels),
            height=axes.find_height(coords),
            from_ecmwf="GRIB_stepType" in array.attrs or "grib_to_netcdf" in self.about,
            grid_relative={"0": False, "1": True}.get(str(array.attrs.get("GRIB_uvRelativeToGrid"))),
            quantum=abs(float(np.ravel(array.encoding.get("scale_factor", 0))[0])) if packed else 0.0,
        )
        if records:
            variable = self._in_time(variable, array, records)
        address = {
            "time": list(records.dims) if records else [],
            "level": level_dim,
            "plane": list(plane),
            "streams": streams,
            "cut": any(size > 1 for size in rest.values()),
        }
        return [
            dataclasses.replace(variable, member=member, address=address | {"fixed": fixed | at})
            for member, at in members.items()
        ]

    def _in_time(self, variable: FileVariable, array: xr.Variable, records: Records) -> FileVariable:
        """With its times, and all that the file or its producer says of what they cover."""
        times, bounds, origins = records.times, records.bounds, records.origins
        method, units = producers.grib_method(str(array.attrs.get("GRIB_stepType")), variable.units)
        daily = len(times) > 1 and np.diff(np.sort(times)).min() >= DAY
        if method == "point" and (
            bounds is not None or (daily and (origins is None or (origins == times).all()))
        ):
            method = None  # daily means keep the attributes of the instants that they were made from
        stated = parse_cell_methods(str(array.attrs.get("cell_methods", "")))
        if stated.words:
            method = stated.method
            first = stated.words[0]
            if first != stated.words[-1] or method is None:  # such as a month's mean of each day's maximum
                variable = dataclasses.replace(variable, long_name=f"{variable.long_name}; daily {first}")
        elif method is None and daily and bounds is None and self._as_retrieved(variable, times):
            method = "point"
        elif method is None:
            method = self.producer.method
        if origins is not None and (
            array.attrs.get("since_start") or re.search(producers.SINCE_START, variable.name)
        ):
            method, bounds = "sum", np.stack([origins, times], 1)
        if method == "point" or (stated.period and bounds is not None and (bounds[:, 1] == times).all()):
            bounds = None  # they are those of its neighbours
        converted = array.attrs.get("GRIB_stepType") == "avg" and "GRIB_centre=ecmf" not in self.about
        return dataclasses.replace(
            variable,
            units=units,
            method=method,
            period=stated.period,
            stamp=self.producer.stamp,
            calendar=records.calendar,
            times=times,
            bounds=bounds,
            range_lost=converted and bounds is None and origins is not None and bool((times > origins).any()),
            origins=origins,
            positions=records.positions,
            dated_by_attributes=self.coverage is not None,
            coverage=self.coverage.seconds if self.coverage else None,
        )

    def _as_retrieved(self, variable: FileVariable, times: np.ndarray) -> bool:
        """Whether it is one hour of each day, as ECMWF's archive gave it. Tools stamp a day's mean at 00 UTC."""
        history = str(self.dataset.attrs.get("history", ""))
        untouched = re.fullmatch(r"[^\n]{,30} by grib_to_netcdf[^\n]*", history.strip())
        name = ALIASES.get(variable.name)
        instant = name is not None and VARIABLES[name].method is None
        return bool(untouched and instant and commonest(np.diff(times)) == DAY and (times % DAY).all())

    @staticmethod
    def _members(coords: axes.Coords, rest: dict[str, int]) -> dict[int | None, dict[str, int]]:
        """Each member's number and index. Takes their dimension out of `rest`."""
        bare = {dim: xr.Variable(dim, range(min(size, limits.CHANNELS))) for dim, size in rest.items()}
        candidates = {n: v for n, v in (bare | coords).items() if v.ndim <= 1 and set(v.dims) <= set(rest)}
        name = axes.find("member", candidates, {})
        if name is None:
            return {None: {}}
        labels = candidates[name]
        if not labels.ndim:
            return {int(labels.values) if labels.dtype.kind in "iu" else None: {}}
        dim = str(labels.dims[0])
        limits.check("the number of members", rest.pop(dim), limits.CHANNELS)
        numbers = labels.values.astype(int) if labels.dtype.kind in "iuf" else range(labels.size)
        return {int(number): {dim: index} for index, number in enumerate(numbers)}

    def _choose(self, dim: str, size: int, coords: axes.Coords, timeless: bool) -> int:
        """The index to read along a dimension that the store does not have."""
        if timeless and "time" in dim.lower() and size > 1 and dim not in self.source.select:
            raise IsoplethError(
                f"its dimension '{dim}' has no dates. It needs a coordinate with units such as 'hours since "
                "2000-01-01'; if another variable holds them, name it with `axes` (--axes time=NAME)."
            )
        limits.check(f"the length of '{dim}'", size, limits.TIMES)
        labels = coords[dim].values if dim in coords else np.arange(size)
        texts = [f"{label:.8g}" if labels.dtype.kind in "iuf" else str(label) for label in labels[:1000]]
        wanted = self.source.select.get(dim)
        if wanted is None and size == 1:
            return 0
        for index, text in enumerate(texts):
            if wanted in (text, f"{text}.0"):
                return index
        listed = ", ".join(texts[:12]) + (", ..." if size > 12 else "")
        cause = f"has no value {wanted}" if wanted else "is neither time, pressure nor a horizontal axis"
        raise MissingSettingError(
            f"its dimension '{dim}' {cause}. Pick one of {listed} with `select` (--select {dim}={texts[0]}); "
            "or, if these are pressures, set `axes` and `units` for `level`.",
            f"select.{dim}",
            texts[0],
        )

    def read(
        self, variable: FileVariable, records: np.ndarray, levels: list[int], window: tuple[slice, slice]
    ) -> np.ndarray:
        address = variable.address
        plane, level, time = address["plane"], address["level"], address["time"]
        index = address["fixed"] | dict(zip(plane, window[-len(plane) :], strict=True))
        if level:
            index[level] = _index(levels)
        array = self.dataset.variables[variable.name]
        if not time:
            return self._load(variable, array, index, None)
        assert variable.positions is not None
        *outer, inner = np.unravel_index(variable.positions[records], [array.sizes[dim] for dim in time])
        size = len(levels) * math.prod(side.stop - side.start for side in window) * array.dtype.itemsize
        # One read for each run of records that differ only along the last dimension of time.
        breaks = np.flatnonzero(np.diff(variable.positions[records] // array.sizes[time[-1]])) + 1
        blocks: list[np.ndarray] = []
        for run in np.split(np.arange(len(records)), breaks):
            at = {dim: int(values[run[0]]) for dim, values in zip(time, outer, strict=False)}
            blocks += self._along_time(variable, array, index | at, inner[run], size)
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _along_time(
        self, variable: FileVariable, array: xr.Variable, index: dict[str, Any], wanted: np.ndarray, size: int
    ) -> Iterator[np.ndarray]:
        """Records of `size` bytes. Where a chunk holds many times, its later ones are kept for the next call."""
        time = variable.address["time"][-1]
        chunk = array.encoding.get("preferred_chunks", {}).get(time, 1)
        room = min(AHEAD_BYTES, 4 * AHEAD_BYTES // (len(self._ahead) + 1)) // size
        if not isinstance(chunk, int) or min(chunk, room) <= len(wanted) // 4 + 1:
            yield self._load(variable, array, index | {time: _index(wanted)}, time)
            return
        while wanted.size:
            where, start, values = self._ahead.pop(variable.name, ("", 0, _NOTHING))
            if where != repr(index) or not start <= wanted[0] < start + len(values):
                start, values = int(wanted[0]), _NOTHING
                stop = min(start + room, (start // chunk + 1) * chunk)
                values = self._load(variable, array, index | {time: slice(start, stop)}, time)
            held = wanted < start + len(values)
            if wanted[held][-1] < start + len(values) - 1:
                self._ahead[variable.name] = repr(index), start, values
            yield values[wanted[held] - start]
            wanted = wanted[~held]

    @staticmethod
    def _load(
        variable: FileVariable, array: xr.Variable, index: dict[str, Any], time: str | None
    ) -> np.ndarray:
        address = variable.address
        order = [time or "_time", address["level"] or "_level", *["_row", *address["plane"]][-2:]]
        merged = None
        for stream in address["streams"] or [None]:
            block = array.isel(index if stream is None else index | {"expver": stream}).compute()
            block.encoding = array.encoding
            values = block.copy(data=without_invalid(block)).set_dims(order).values
            merged = values if merged is None else np.where(np.isnan(merged), values, merged)
        assert merged is not None
        return merged
