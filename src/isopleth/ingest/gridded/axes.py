"""Horizontal and vertical axes in a NetCDF or Zarr dataset, by CF attributes first and then by name."""

import functools
import json
import re
from collections.abc import Mapping

import numpy as np
import xarray as xr

from isopleth.data.units import conversion
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded import limits
from isopleth.ingest.gridded.file_variables import Mesh

Coords = dict[str, xr.Variable]
Plane = tuple[tuple[str, ...], Mesh]  # a variable's horizontal dimensions, y first, and its mesh

# For each axis: standard names, units, and names in lower case.
_SIGNS = {
    "latitude": (
        ("latitude",),
        ("degrees_north", "degree_north", "degrees_n", "degree_n", "degreesn", "degreen"),
        ("latitude", "lat", "lats", "nav_lat", "xlat", "latitudes"),
    ),
    "longitude": (
        ("longitude",),
        ("degrees_east", "degree_east", "degrees_e", "degree_e", "degreese", "degreee"),
        ("longitude", "lon", "lons", "long", "nav_lon", "xlong", "longitudes"),
    ),
    "y": (("projection_y_coordinate", "grid_latitude"), (), ("y", "rlat", "northing", "yc")),
    "x": (("projection_x_coordinate", "grid_longitude"), (), ("x", "rlon", "easting", "xc")),
    "level": (
        ("air_pressure",),
        (),
        ("level", "pressure_level", "isobaricinhpa", "plev", "lev", "levels", "pressure", "isobaric"),
    ),
    "height": (("height",), (), ("height", "heightaboveground")),
    "member": (("realization",), (), ("number", "member", "realization", "ensemble", "ens", "member_id")),
}


def _units(variable: xr.Variable) -> str:
    return str(variable.attrs.get("units", ""))


def find(axis: str, coords: Coords, settings: Mapping[str, str]) -> str | None:
    if settings.get(axis) in coords:
        return settings[axis]
    standard_names, units, names = _SIGNS[axis]
    if axis in ("latitude", "longitude"):  # rotated axes often carry the units of true ones
        rotated = ("grid_latitude", "grid_longitude", "rlat", "rlon")
        coords = {n: v for n, v in coords.items() if {n, v.attrs.get("standard_name")}.isdisjoint(rotated)}
    candidates = [n for n, v in coords.items() if v.attrs.get("standard_name") in standard_names]
    candidates += [n for n, v in coords.items() if _units(v).lower() in units]
    candidates += [n for n in coords if n.lower() in names]
    if axis == "height":
        candidates += [n for n in coords if re.fullmatch(r"height(_above_ground)?_?\d*m?", n.lower())]
    if axis == "level":
        candidates += [n for n, v in coords.items() if v.dims == (n,) and conversion(_units(v), "hPa")]
    return next(iter(candidates), None)


def _positions(name: str, variable: xr.Variable, limit: int) -> np.ndarray:
    limits.check(f"the size of '{name}'", variable.size, limit)
    values = variable.values
    if values.dtype.kind not in "iuf" or not values.size or not np.isfinite(values).all():
        raise IsoplethError(
            f"the coordinate '{name}' is empty, or has values that are missing or not numbers."
        )
    on_the_sphere = variable.attrs.get("standard_name") in ("latitude", "longitude")
    if on_the_sphere and _units(variable).startswith("rad"):
        return np.degrees(values.astype(float))
    if values.dtype == np.float32 and values.ndim == 1 and values.size <= limits.AXIS_LENGTH:
        return values.astype(str).astype(float)  # 0.1 in single precision means 0.1
    return values.astype(float)


@functools.cache
def _from_cf(attrs: str) -> str:
    """PROJ takes a third of a second over this, and every file of a series has the same."""
    import pyproj

    return pyproj.CRS.from_cf(json.loads(attrs)).to_wkt()


def _stated_crs(dataset: xr.Dataset, variable: xr.Variable) -> str:
    import pyproj

    name = str(variable.attrs.get("grid_mapping") or variable.encoding.get("grid_mapping") or "")
    mappings = {
        n: v
        for n, v in dataset.variables.items()
        if {"grid_mapping_name", "crs_wkt", "spatial_ref"} & set(v.attrs)
    }
    mapping = mappings.get(name.partition(":")[0])
    if len(mappings) == 1:
        (mapping,) = mappings.values()
    try:
        if mapping is not None:
            return _from_cf(json.dumps({key: np.asarray(v).tolist() for key, v in mapping.attrs.items()}))
        for attrs in (variable.attrs, dataset.attrs):
            for key in ("crs_wkt", "esri_pe_string", "proj4_params", "proj4", "crs"):
                if key in attrs:
                    return pyproj.CRS.from_user_input(attrs[key]).to_wkt()
    except (pyproj.exceptions.CRSError, KeyError, TypeError, ValueError):
        pass  # the layout asks for `crs` unless latitudes and longitudes are there
    return ""


def true_positions(crs: str, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Latitudes and longitudes of projected points."""
    import pyproj

    longitudes, latitudes = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(x, y)
    return latitudes, longitudes


def projection_fits(mesh: Mesh, latitudes: np.ndarray, longitudes: np.ndarray) -> bool:
    """Whether a projection puts the corners and the centre within 0.01° of where the file says they are."""
    rows = [0, 0, -1, -1, mesh.y.size // 2]
    columns = [0, -1, 0, -1, mesh.x.size // 2]
    north, east = true_positions(mesh.crs, mesh.y[rows], mesh.x[columns])
    if not np.isfinite([north, east]).all():
        return False
    across = ((east - longitudes[rows, columns] + 180) % 360 - 180) * np.cos(np.radians(north))
    return bool(np.hypot(north - latitudes[rows, columns], across).max() < 0.01)


def _along_degrees(dataset: xr.Dataset, variable: xr.Variable, coords: Coords, lat: str, lon: str) -> Plane:
    """From 1-D latitudes and longitudes: two axes, which may be those of a rotated pole, or a list of points."""
    dims = (str(coords[lat].dims[0]), str(coords[lon].dims[0]))
    scattered = dims[0] == dims[1]
    limit = limits.POINTS if scattered else limits.AXIS_LENGTH
    north = _positions(lat, coords[lat], limit)
    east = _positions(lon, coords[lon], limit)
    if scattered:
        return dims[:1], Mesh("scattered", north, east, label=str(variable.attrs.get("GRIB_gridType", "")))
    if "rotated" in str(variable.attrs.get("grid_mapping")):
        crs = _stated_crs(dataset, variable)
        if crs:
            return dims, Mesh("projected", north, east, crs)
    return dims, Mesh("geographic", north, east)


def _along_projection(dataset: xr.Dataset, variable: xr.Variable, coords: Coords, y: str, x: str) -> Plane:
    """From 1-D y and x, which are brought to the units of the projection."""
    north = _positions(y, coords[y], limits.AXIS_LENGTH)
    east = _positions(x, coords[x], limits.AXIS_LENGTH)
    crs = _stated_crs(dataset, variable)
    to_metres = conversion(_units(coords[x]), "m")
    scale = to_metres[0] if to_metres else 1.0
    if crs and to_metres:
        import pyproj

        scale /= pyproj.CRS(crs).axis_info[0].unit_conversion_factor  # a projection may be in feet
    dims = (str(coords[y].dims[0]), str(coords[x].dims[0]))
    return dims, Mesh("projected", north * scale, east * scale, crs)


def _from_positions(coords: Coords, lat: str, lon: str, projected: Plane | None) -> Plane:
    """From 2-D latitudes and longitudes. A `projected` mesh is kept if it agrees with them."""
    dims = tuple(map(str, coords[lat].dims[-2:]))
    mesh = None
    if projected and set(projected[0]) <= set(coords[lat].dims):
        dims, mesh = projected
    first = {dim: 0 for dim in coords[lat].dims if dim not in dims}  # WRF repeats them at every time
    north = _positions(lat, coords[lat].isel(first).transpose(*dims), limits.POINTS)
    east = _positions(lon, coords[lon].isel(first).transpose(*dims), limits.POINTS)
    if mesh and mesh.crs and projection_fits(mesh, north, east):
        return dims, mesh
    if (north == north[:, :1]).all() and (east == east[:1]).all():
        return dims, Mesh("geographic", north[:, 0], east[0])
    if (north == north[:1]).all() and (east == east[:, :1]).all():
        return dims[::-1], Mesh("geographic", north[0], east[:, 0])
    return dims, Mesh("curvilinear", north, east)


def find_mesh(
    dataset: xr.Dataset, variable: xr.Variable, coords: Coords, settings: Mapping[str, str]
) -> Plane:
    coords = {name: v for name, v in coords.items() if v.ndim}
    lat = find("latitude", coords, settings)
    lon = find("longitude", coords, settings)
    if lat and lon and coords[lat].ndim == coords[lon].ndim == 1:
        return _along_degrees(dataset, variable, coords, lat, lon)
    axes = {name: v for name, v in coords.items() if v.ndim == 1}
    y = find("y", axes, settings)
    x = find("x", axes, settings)
    projected = None
    if y and x and axes[y].dims != axes[x].dims:
        if _units(axes[x]).startswith("rad") and not (lat and lon):
            raise IsoplethError("its x and y are a satellite's scan angles. Read it with `kind: satellite`.")
        projected = _along_projection(dataset, variable, coords, y, x)
    if lat and lon and coords[lat].ndim >= 2 and set(coords[lat].dims) == set(coords[lon].dims):
        return _from_positions(coords, lat, lon, projected)
    if projected:
        return projected
    raise IsoplethError(
        f"none of its dimensions ({', '.join(map(str, variable.dims))}) has coordinates that are recognised "
        "as horizontal. Name them with `axes` (--axes latitude=NAME longitude=NAME)."
    )


def find_levels(
    coords: Coords, settings: Mapping[str, str], units: str | None
) -> tuple[str | None, list[float]]:
    """The pressure coordinate and its levels in hPa. Other vertical axes are not levels."""
    name = find("level", {n: v for n, v in coords.items() if v.ndim <= 1}, settings)
    if name is None:
        return None, []
    values = np.atleast_1d(_positions(name, coords[name], limits.CHANNELS))
    stated = units or _units(coords[name])
    if not stated:
        # Model levels count from 1 to under 200; pressures in hPa reach beyond that, and those in Pa beyond 1200.
        if values.max() < 200 or "model" in str(coords[name].attrs.get("long_name", "")).lower():
            return None, []
        stated = "Pa" if values.max() > 1200 else "hPa"
    line = conversion(stated, "hPa")
    if line is None:
        return None, []
    levels = [round(float(value) * line[0], 4) for value in values]
    if max(levels) > 1200 or min(levels) <= 0 or len(set(levels)) < len(levels):
        raise IsoplethError(
            f"its levels, {values.min():g} to {values.max():g} {stated}, repeat or are not pressures of the "
            "atmosphere. If the units are wrong, set `units` (--units level=Pa)."
        )
    return name, levels


def find_height(coords: Coords) -> float | None:
    """Metres above the ground, if the variable has one such height."""
    name = find("height", coords, {})
    if name is None or coords[name].size != 1 or coords[name].dtype.kind not in "iuf":
        return None
    return float(coords[name].values.item())
