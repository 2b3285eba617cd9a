"""The reader of whatever xarray opens: NetCDF, Zarr, or a dataset in memory."""

import dataclasses
import re

import numpy as np
import xarray as xr

from isopleth.config.grids import GridSource
from isopleth.config.intervals import Method
from isopleth.data.calendar import DAY, commonest
from isopleth.data.cell_methods import parse_cell_methods
from isopleth.data.vocabulary import ALIASES, VARIABLES
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded import axes, dating, limits, producers, wrf
from isopleth.ingest.gridded.chunks import ChunkReader
from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.gridded.times import (
    Records,
    find_records,
    holds_dates,
    spelled_dates,
)

# Coordinates that careless writers leave among the data variables.
_COORDINATES = {"lat", "lon", "latitude", "longitude", "xlat", "xlong", "nav_lat", "nav_lon", "valid_time"}


def _lists_classes(array: xr.Variable) -> bool:
    """Whether its values are codes. Products of a scaled quantity, such as sea ice, use flags for land and gaps."""
    scaled = np.ravel(array.encoding.get("scale_factor", 1))[0] != 1
    return not scaled and not array.attrs.keys().isdisjoint(producers.CLASS_ATTRIBUTES)


def _described(label: str, name: str, array: xr.Variable) -> FileVariable:
    """A variable with its names and units alone."""
    attrs = array.attrs
    descriptions = dict.fromkeys(str(attrs[key]) for key in ("long_name", "description") if key in attrs)
    return FileVariable(
        label,
        name,
        standard_name=str(attrs.get("standard_name", "")),
        long_name="; ".join(descriptions),
        units=str(attrs.get("units", "")),
        class_codes=_lists_classes(array),
    )


def _coordinates_of(array: xr.Variable, coords: axes.Coords) -> axes.Coords:
    """A variable's coordinates, less the heights and levels of its neighbours that xarray lends it."""
    listed = str(array.encoding.get("coordinates") or "").split()
    coords = {name: v for name, v in coords.items() if set(v.dims) <= set(array.dims)}
    if not listed:
        return coords
    for axis in ("level", "height"):
        name = axes.find(axis, coords, {})
        while name and not coords[name].ndim and name not in listed:
            del coords[name]
            name = axes.find(axis, coords, {})
    return coords


def _quantum(array: xr.Variable) -> float:
    """The resolution of values that are packed as integers."""
    if np.dtype(array.encoding.get("dtype", array.dtype)).kind not in "iu":
        return 0.0
    return abs(float(np.ravel(array.encoding.get("scale_factor", 0))[0]))


class NetcdfReader:
    def __init__(self, label: str, dataset: xr.Dataset, source: GridSource) -> None:
        self.label = label
        self.source = source
        self._opened = dataset
        if wrf.is_wrf(dataset):
            try:
                dataset = wrf.in_cf_terms(dataset)
            except IsoplethError as error:
                raise IsoplethError(f"{label}: {error}") from None
        self.coverage = dating.coverage_of(dataset)
        self.dataset = dating.with_dates(dataset, self.coverage) if self.coverage else dataset
        times = [
            array.attrs for array in dataset.variables.values() if array.ndim == 1 and holds_dates(array)
        ]
        attributes = [pair for attrs in (dataset.attrs, *times) for pair in attrs.items()]
        self.attributes = "\n".join(f"{key}={value}"[:2000] for key, value in attributes)
        self.producer = producers.producer_of(self.attributes)
        self.axis_names: dict[str, str] = dict(source.axes.items())
        self._records: dict[tuple[str, ...], Records | None] = {}
        self._meshes: dict[tuple, axes.Plane] = {}
        self._chunks = ChunkReader(self.dataset)

    def close(self) -> None:
        self._opened.close()

    def read(
        self, variable: FileVariable, records: np.ndarray, levels: list[int], window: tuple[slice, slice]
    ) -> np.ndarray:
        return self._chunks.read(variable, records, levels, window)

    def scan(self) -> list[FileVariable]:
        arrays = {str(name): spelled_dates(str(name), v) for name, v in self.dataset.variables.items()}
        bounds = {str(v.attrs.get("bounds") or v.encoding.get("bounds")) for v in arrays.values()}
        arrays = {name: array for name, array in arrays.items() if name not in bounds}
        coords = {name: array for name, array in arrays.items() if self._is_coordinate(name, array)}
        variables = []
        for name, array in arrays.items():
            if name in coords or array.dtype.kind not in "iufb" or not array.ndim:
                continue
            if re.search(r"_(bnds|bounds|vertices)$", name):
                continue
            variable = _described(self.label, name, array)
            try:
                variables += self._describe(variable, array, _coordinates_of(array, coords))
            except IsoplethError as error:
                variables.append(self._with_problem(variable, error))
        return variables

    def _is_coordinate(self, name: str, array: xr.Variable) -> bool:
        return (
            name in self.dataset.coords
            or name.lower() in _COORDINATES
            or name in self.axis_names.values()
            or array.attrs.get("standard_name") in ("latitude", "longitude")
            or (array.ndim <= 1 and holds_dates(array))
        )

    def _with_problem(self, variable: FileVariable, error: IsoplethError) -> FileVariable:
        for sign, advice in producers.UNREAD.items():
            if re.search(sign, self.attributes, re.MULTILINE):
                return dataclasses.replace(variable, problem=advice)
        if isinstance(error, MissingSettingError):
            variable = dataclasses.replace(variable, question=(error.key, error.example))
        return dataclasses.replace(variable, problem=str(error))

    def _mesh_of(self, array: xr.Variable, coords: axes.Coords) -> axes.Plane:
        """Most variables of a file share their mesh and their times, which are worked out once."""
        key = (array.dims, tuple(coords), str(array.attrs.get("grid_mapping")))
        if key not in self._meshes:
            self._meshes[key] = axes.find_mesh(self.dataset, array, coords, self.axis_names)
        return self._meshes[key]

    def _records_of(self, coords: axes.Coords) -> Records | None:
        key = tuple(coords)
        if key not in self._records:
            time = self.axis_names.get("time")
            self._records[key] = find_records(self.dataset, coords, time, self.producer.calendar)
        return self._records[key]

    def _describe(
        self, variable: FileVariable, array: xr.Variable, coords: axes.Coords
    ) -> list[FileVariable]:
        """The variable with its mesh, levels and times, once for each member."""
        plane, mesh = self._mesh_of(array, coords)
        coords = {name: v for name, v in coords.items() if not set(v.dims) & set(plane)}
        records = self._records_of(coords)
        time_dims = list(records.dims) if records else []
        level, levels = axes.find_levels(coords, self.axis_names, self.source.units.get("level"))
        level_dim = str(coords[level].dims[0]) if level and coords[level].ndim else None
        known = {*plane, level_dim, *time_dims}
        rest = {str(dim): size for dim, size in array.sizes.items() if dim not in known}
        if 0 in array.shape or (records and not records.times.size):
            raise IsoplethError("it holds no values.")

        members = self._members(coords, rest)
        streams = self._streams(coords, rest)
        fixed = {dim: self._choose(dim, size, coords, records is None) for dim, size in rest.items()}
        coords = {name: v.isel(fixed, missing_dims="ignore") for name, v in coords.items()}
        variable = dataclasses.replace(
            variable,
            mesh=mesh,
            levels=tuple(levels),
            height=axes.find_height(coords),
            from_ecmwf="GRIB_stepType" in array.attrs or "grib_to_netcdf" in self.attributes,
            grid_relative={"0": False, "1": True}.get(str(array.attrs.get("GRIB_uvRelativeToGrid"))),
            quantum=_quantum(array),
        )
        if records:
            variable = self._in_time(variable, array, records)
        address = {
            "time": time_dims,
            "level": level_dim,
            "plane": list(plane),
            "streams": streams,
            "cut": any(size > 1 for size in rest.values()),
        }
        return [
            dataclasses.replace(variable, member=member, address=address | {"fixed": fixed | at})
            for member, at in members.items()
        ]

    def _streams(self, coords: axes.Coords, rest: dict[str, int]) -> list[int] | None:
        """Indices along `expver`: final ERA5, which is 1, before the preliminary 5. Takes it out of `rest`."""
        if "expver" not in rest or "expver" in self.source.select:
            return None
        size = rest.pop("expver")
        limits.check("the length of 'expver'", size, 100)
        labels = coords["expver"].values if "expver" in coords else np.arange(size)
        return np.argsort(labels).tolist()

    def _unstated_method(
        self, variable: FileVariable, records: Records, grib: Method | None
    ) -> Method | None:
        """The method of a variable without `cell_methods`, by its GRIB step type or its producer."""
        times = records.times
        daily = len(times) > 1 and np.diff(np.sort(times)).min() >= DAY
        analysed = records.origins is None or (records.origins == times).all()
        # Daily means keep the attributes of the instants that they were made from.
        may_be_means = records.bounds is not None or (daily and analysed)
        if grib and not (grib == "point" and may_be_means):
            return grib
        if daily and records.bounds is None and self._as_retrieved(variable, times):
            return "point"
        return self.producer.method

    def _in_time(self, variable: FileVariable, array: xr.Variable, records: Records) -> FileVariable:
        """With its times, and all that the file or its producer says of what they cover."""
        times = records.times
        bounds = records.bounds
        origins = records.origins
        step_type = str(array.attrs.get("GRIB_stepType"))
        grib_method, units = producers.grib_method(step_type, variable.units)
        stated = parse_cell_methods(str(array.attrs.get("cell_methods", "")))
        long_name = variable.long_name
        if stated.words:
            method = stated.method
            if stated.words[0] != stated.words[-1] or method is None:  # as in a month's mean of daily maxima
                long_name += f"; daily {stated.words[0]}"
        else:
            method = self._unstated_method(variable, records, grib_method)
        since_start = array.attrs.get("since_start") or re.search(producers.SINCE_START, variable.name)
        if origins is not None and since_start:
            method = "sum"
            bounds = np.stack([origins, times], 1)
        if method == "point" or (stated.period and bounds is not None and (bounds[:, 1] == times).all()):
            bounds = None  # they are those of its neighbours
        converted_mean = step_type == "avg" and "GRIB_centre=ecmf" not in self.attributes
        forecast = origins is not None and bool((times > origins).any())
        return dataclasses.replace(
            variable,
            long_name=long_name,
            units=units,
            method=method,
            period=stated.period,
            stamp=self.producer.stamp,
            calendar=records.calendar,
            times=times,
            bounds=bounds,
            range_lost=converted_mean and forecast and bounds is None,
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
        listed = ", ".join(texts[:12])
        if size > 12:
            listed += ", ..."
        cause = f"has no value {wanted}" if wanted else "is neither time, pressure nor a horizontal axis"
        raise MissingSettingError(
            f"its dimension '{dim}' {cause}. Pick one of {listed} with `select` (--select {dim}={texts[0]}); "
            "or, if these are pressures, set `axes` and `units` for `level`.",
            f"select.{dim}",
            texts[0],
        )
