"""CF's discrete sampling geometries as tables: points, time series, profiles and trajectories, in any layout."""

import math
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from isopleth.config.observations import StationSource
from isopleth.data.cell_methods import parse_cell_methods
from isopleth.errors import IsoplethError
from isopleth.ingest.netcdf_files import without_invalid
from isopleth.ingest.stations.spellings import plain, role_of
from isopleth.ingest.stations.table import CELLS_AT_ONCE, RawTable, check_size, from_frame, from_texts

Arrays = dict[str, xr.Variable]

_FEATURES = ("point", "timeseries", "profile", "trajectory", "timeseriesprofile", "trajectoryprofile")
_CF_ROLES = ("timeseries_id", "trajectory_id", "profile_id")
_STATION_DIMS = ("station", "stationid", "site", "gauge", "location", "stn", "nstation")
_BAD_FLAG = re.compile(r"(?<!not_)(?:bad|fail|suspect|erroneous|missing|reject|invalid|wrong)", re.IGNORECASE)


def holds_stations(dataset: xr.Dataset) -> bool:
    """Whether it says so, or has positions along one dimension of named places, or one position and no more."""
    arrays = dataset.variables
    if str(dataset.attrs.get("featureType", "")).lower() in _FEATURES:
        return True
    if any(array.attrs.get("cf_role") in _CF_ROLES for array in arrays.values()):
        return True
    if any(plain(str(name)).removesuffix("s") in _STATION_DIMS for name in dataset.dims):
        return True
    dims_of = {_role(str(name), array): array.dims for name, array in arrays.items()}
    dims = dims_of.get("latitude")
    if dims is None or dims != dims_of.get("longitude") or len(dims) > 1:
        return False
    if not dims:
        bounds_size = 2 * max(dataset.sizes.values(), default=1)
        return not any(a.dtype.kind == "f" and a.ndim > 1 and a.size > bounds_size for a in arrays.values())
    has_names = any(_is_text(array) and array.dims[:1] == dims for array in arrays.values())
    return has_names or dims in (dims_of.get("time"), dims_of.get("station"))


def _role(name: str, array: xr.Variable) -> str | None:
    return role_of(_standard_name(array)) or role_of(name)


def _standard_name(array: xr.Variable) -> str:
    return str(array.attrs.get("standard_name", ""))


def _is_text(array: xr.Variable) -> bool:
    return array.dtype.kind in "OSUT"


def read_dataset(
    dataset: xr.Dataset, origin: str, is_known: Callable[[str], bool], source: StationSource
) -> Iterator[RawTable]:
    """A row for each station, time and level, some at a time, with a column for each variable that `is_known`."""
    check_size(origin, max(dataset.sizes.values(), default=0))
    with warnings.catch_warnings(action="ignore"):
        dataset = xr.decode_cf(dataset, decode_timedelta=False)
    arrays = {str(name): array for name, array in dataset.variables.items()}
    standard_names = {name: _standard_name(array) for name, array in arrays.items()}
    identifiers = _identifiers(arrays)
    if identifiers:
        standard_names[identifiers] = "station"
        if identifiers != "station":
            arrays.pop("station", None)

    columns = {}
    for name, array in arrays.items():
        is_sensors_height = standard_names[name] == "height" and name != source.columns.height
        if not is_sensors_height and (is_known(name) or is_known(standard_names[name]) or _is_error(name)):
            columns[name] = array
    described = _described(dataset, arrays, columns, origin)
    described.standard_names = standard_names
    described.encoding = source.encoding
    columns |= _bounds(arrays, columns)

    first_row = 1
    for frame in _frames(arrays, columns, origin, described.aloft):
        table = from_frame(frame, origin, first_row)
        yield replace(described, cells=table.cells, row_numbers=table.row_numbers)
        first_row += len(frame)


def _is_error(name: str) -> bool:
    return plain(name).endswith("error")


def _identifiers(arrays: Arrays) -> str | None:
    """The variable that names the stations, where its name alone does not settle that."""
    for cf_role in _CF_ROLES:
        for name, array in arrays.items():
            if array.attrs.get("cf_role") == cf_role:
                return name
    for name, array in arrays.items():
        if _standard_name(array) == "station":
            return name
    counter = arrays.get("station")
    if (
        counter is None
        or counter.dtype.kind != "i"
        or not counter.size
        or counter.values.flat[0] not in (0, 1)
    ):
        return None
    return next(
        (name for name, array in arrays.items() if _is_text(array) and role_of(name) == "station"), None
    )


def _frames(arrays: Arrays, columns: Arrays, origin: str, aloft: bool) -> Iterator[pd.DataFrame]:
    """The columns, broadcast against each other and flattened, less the values that are invalid or flagged as bad."""
    owners = _ragged_owners(arrays, origin)
    sizes = {
        dim: size for array in columns.values() for dim, size in array.sizes.items() if dim not in owners
    }
    has_levels = aloft or any(_role(name, array) in ("level", "pressure") for name, array in columns.items())
    if sum(size > 1 for size in sizes.values()) > (3 if has_levels else 2):
        raise IsoplethError(
            f"{origin} has the dimensions {', '.join(map(str, sizes))}, and station reports have only station, "
            "time and pressure. Select one level, or read the file as a grid."
        )
    row_count = math.prod(sizes.values())
    check_size(origin, row_count)
    bad_codes = {name: _bad_codes(array, arrays) for name, array in columns.items()}
    whole = xr.Dataset(columns | {flag: arrays[flag] for flags in bad_codes.values() for flag in flags})
    longest = max(sizes, key=sizes.__getitem__, default="")
    length = sizes.get(longest, 1)
    step = max(CELLS_AT_ONCE * length // max(row_count * len(columns), 1), 1)

    for start in range(0, length, step):
        run = {longest: slice(start, start + step)} if sizes else {}
        part = whole.isel(run).load()
        for dim, owner in owners.items():
            part = part.isel({dim: owner.isel(run, missing_dims="ignore")}, missing_dims="ignore")
        flat = {
            name: array.set_dims(dict(part.sizes)).values.ravel() for name, array in part.variables.items()
        }
        frame = pd.DataFrame()
        for name, array in columns.items():
            frame[name] = without_invalid(xr.Variable("row", flat[name], array.attrs, array.encoding))
            for flag, codes in bad_codes[name].items():
                frame[name] = frame[name].mask(np.isin(flat[flag], codes))
        yield frame


def _described(dataset: xr.Dataset, arrays: Arrays, columns: Arrays, origin: str) -> RawTable:
    """A table with no cells, that holds what the attributes say."""
    described = from_texts([], [], origin, "record")
    described.aloft = "profile" in str(dataset.attrs.get("featureType", "")).lower()
    for name, array in columns.items():
        calendar = array.encoding.get("calendar", "standard").lower()
        if calendar not in ("standard", "gregorian", "proleptic_gregorian"):
            raise IsoplethError(
                f"{origin}: '{name}' is in the {calendar} calendar, and reports need the standard one."
            )
        if "units" in array.attrs:
            described.units[name] = str(array.attrs["units"])
        described.cell_methods[name] = parse_cell_methods(str(array.attrs.get("cell_methods", "")))
        text = " ".join(str(array.attrs.get(key, "")) for key in ("long_name", "description"))
        described.descriptions[name] = text.strip() + _sensor_height(array, arrays)
    facts = {
        key: [str(text)]
        for key, text in dataset.attrs.items()
        if role_of(key) in ("station", "latitude", "longitude", "height") and key not in ("id", "name")
    }
    if facts:
        described.title = from_texts(list(facts), list(facts.values()), origin, "attributes, row")
    return described


def _sensor_height(array: xr.Variable, arrays: Arrays) -> str:
    """Such as ` at 2 m`. CF's `height` is the sensor's above the ground."""
    heights = {name: one for name, one in arrays.items() if _standard_name(one) == "height" and one.ndim < 2}
    coordinates = str(array.encoding.get("coordinates", array.attrs.get("coordinates", ""))).split()
    for name, height in heights.items():
        if name in coordinates or len(heights) == 1:
            return f" at {float(height.max()):g} m"
    return ""


def _bounds(arrays: Arrays, columns: Arrays) -> Arrays:
    """The start and end of each time's interval, as two more columns."""
    for name, times in columns.items():
        if times.dtype.kind != "M":
            continue
        linked = str(times.attrs.get("bounds") or times.encoding.get("bounds", ""))
        for key in (linked, f"{name}_bounds", f"{name}_bnds"):
            if key not in arrays or arrays[key].shape != (*times.shape, 2):
                continue
            bounds = arrays[key]
            if bounds.dtype.kind != "M":
                coding = {key: times.encoding[key] for key in ("units", "calendar") if key in times.encoding}
                bounds = xr.coders.CFDatetimeCoder().decode(xr.Variable(bounds.dims, bounds.values, coding))
            return {"interval start": bounds[..., 0], "interval end": bounds[..., 1]}
    return {}


def _bad_codes(array: xr.Variable, arrays: Arrays) -> dict[str, list[float]]:
    """The variable's quality flags, each with the codes that mark a bad value."""
    bad_codes = {}
    for name in str(array.attrs.get("ancillary_variables", "")).split():
        if name not in arrays or not set(arrays[name].dims) <= set(array.dims):
            continue
        codes = arrays[name].attrs.get("flag_values", "")
        codes = re.findall(r"-?\d+", codes) if isinstance(codes, str) else np.ravel(codes)
        meanings = str(arrays[name].attrs.get("flag_meanings", "")).split()
        pairs = zip(codes, meanings, strict=False)
        bad_codes[name] = [float(code) for code, meaning in pairs if _BAD_FLAG.search(meaning)]
    return bad_codes


def _ragged_owners(arrays: Arrays, origin: str) -> Arrays:
    """For a ragged layout, each dimension of stations or profiles, and the one that each sample belongs to."""
    owners = {}
    for name, array in arrays.items():
        samples = array.attrs.get("sample_dimension")
        if not samples:
            continue
        counts = np.nan_to_num(array.values).astype(np.int64)
        lengths = {other.sizes[samples] for other in arrays.values() if samples in other.dims}
        if (counts < 0).any() or lengths - {counts.sum()}:
            raise IsoplethError(
                f"{origin}: the counts in '{name}' do not add up to the length of '{samples}'."
            )
        owners[str(array.dims[0])] = xr.Variable(samples, np.repeat(np.arange(len(counts)), counts))
    for name, array in arrays.items():
        stations = array.attrs.get("instance_dimension")
        if not stations:
            continue
        size = max(other.sizes.get(stations, 0) for other in arrays.values())
        if not ((array.values >= 0) & (array.values < size)).all():
            raise IsoplethError(f"{origin}: '{name}' points outside the dimension '{stations}'.")
        owner = xr.Variable(array.dims, array.values.astype(np.int64))
        owners[stations] = owner.isel(owners, missing_dims="ignore")
    return owners
