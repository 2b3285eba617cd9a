"""WRF's files, rewritten lazily in CF's terms."""

import re
from collections.abc import Sequence

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from isopleth.data.cell_methods import format_cell_methods
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded.times import spelled_dates

_PLANE = ("south_north", "west_east")
_PROJECTIONS = {
    1: "+proj=lcc +lat_1={TRUELAT1} +lat_2={TRUELAT2} +lat_0={MOAD_CEN_LAT} +lon_0={STAND_LON}",
    2: "+proj=stere +lat_0={pole} +lat_ts={TRUELAT1} +lon_0={STAND_LON}",
    3: "+proj=merc +lat_ts={TRUELAT1} +lon_0={STAND_LON}",
}
_PROJECTION_ATTRS = {"TRUELAT1", "TRUELAT2", "STAND_LON", "MOAD_CEN_LAT", "CEN_LAT", "CEN_LON", "DX", "DY"}
_RUNNING_TOTALS = ("SFROFF", "UDROFF", "RAINC", "RAINNC")  # whatever their descriptions say
_STANDARD_NAMES = {
    "x_wind": "U U10 U_PL",
    "y_wind": "V V10 V_PL",
    "air_temperature": "T_PL",
    "relative_humidity": "RH_PL",
    "geopotential_height": "GHT_PL",
}


class _WeightedSum(BackendArray):
    def __init__(self, terms: Sequence[tuple[float, xr.Variable]]) -> None:
        self.terms = terms
        self.shape = terms[0][1].shape
        self.dtype = np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        return np.sum([weight * array[key].values.astype(float) for weight, array in self.terms], 0)


def _sum(*terms: tuple[float, xr.Variable]) -> xr.Variable:
    first = terms[0][1]
    dims = [str(dim).removesuffix("_stag") if str(dim).startswith(_PLANE) else dim for dim in first.dims]
    return xr.Variable(dims, indexing.LazilyIndexedArray(_WeightedSum(terms)), dict(first.attrs))


def _positions(dataset: xr.Dataset) -> dict[str, xr.Variable]:
    """Latitudes and longitudes; and x, y and the projection, which are used if they agree with them."""
    import pyproj

    attrs = dataset.attrs
    coords = {}
    for name, axis in (("XLAT", "latitude"), ("XLONG", "longitude")):
        array = dataset.variables.get(name, dataset.variables.get(f"{name}_M"))
        if array is not None:
            first, last = (array.isel(Time=k, missing_dims="ignore").values for k in (0, -1))
            if not np.allclose(first, last, rtol=0, atol=1e-4):
                raise IsoplethError(
                    "It is a moving nest of WRF, which has no one grid. Use its parent domain."
                )
            coords[axis] = xr.Variable(_PLANE, first)
    template = _PROJECTIONS.get(int(attrs["MAP_PROJ"]))
    if template is None or not attrs.keys() >= _PROJECTION_ATTRS:
        return coords
    projection = pyproj.Proj(
        template.format(pole=np.copysign(90, attrs["TRUELAT1"]), **attrs) + " +R=6370000"
    )
    y = float(attrs["DY"]) * np.arange(dataset.sizes["south_north"])
    x = float(attrs["DX"]) * np.arange(dataset.sizes["west_east"])
    if len(coords) == 2:
        west, south = projection(coords["longitude"].values[0, 0], coords["latitude"].values[0, 0])
    else:
        west, south = np.subtract(projection(attrs["CEN_LON"], attrs["CEN_LAT"]), (x.mean(), y.mean()))
    coords["y"] = xr.Variable("south_north", south + y)
    coords["x"] = xr.Variable("west_east", west + x)
    coords["crs"] = xr.Variable((), 0, {"crs_wkt": projection.crs.to_wkt()})
    return coords


def _field(dataset: xr.Dataset, name: str) -> xr.Variable:
    """On the mass points, and with what was emptied into its bucket put back."""
    array = dataset.variables[name].copy(deep=False)
    array.encoding.pop("coordinates", None)
    array.attrs["units"] = re.sub("[{}]", "", str(array.attrs.get("units", "")))
    for dim in {f"{dim}_stag" for dim in _PLANE}.intersection(array.dims):
        array = _sum((0.5, array.isel({dim: slice(-1)})), (0.5, array.isel({dim: slice(1, None)})))
    bucket = float(dataset.attrs.get("BUCKET_MM" if array.attrs["units"] == "mm" else "BUCKET_J", -1))
    description = str(array.attrs.get("description", "")).upper()
    minutes = dataset.attrs.get("PREC_ACC_DT")
    if name in _RUNNING_TOTALS or (description.startswith("ACCUMULATED") and "PERIOD" not in description):
        if bucket > 0 and f"I_{name}" in dataset.variables:
            array = _sum((1, array), (bucket, dataset.variables[f"I_{name}"]))
        array.attrs |= {"cell_methods": format_cell_methods("sum"), "since_start": True}
    elif "PERIOD" in description and minutes:
        array.attrs["cell_methods"] = format_cell_methods("sum", round(60 * minutes))
    elif not re.search("MAX|MIN|MEAN|STD|_ACC", name):
        array.attrs["cell_methods"] = format_cell_methods("point")
    for standard_name, names in _STANDARD_NAMES.items():
        if name in names.split():
            array.attrs["standard_name"] = standard_name
    return array


def is_wrf(dataset: xr.Dataset) -> bool:
    return "MAP_PROJ" in dataset.attrs and set(_PLANE) <= set(dataset.dims)


def in_cf_terms(dataset: xr.Dataset) -> xr.Dataset:
    coords = _positions(dataset)
    for name in ("XTIME", "Times"):  # the second is exact
        if name in dataset.variables:
            coords["time"] = spelled_dates(name, dataset.variables[name])
    start = re.match(r"[12]\d{3}-\d\d-\d\d_[\d:]+", str(dataset.attrs.get("SIMULATION_START_DATE")))
    if start:
        coords["forecast_reference_time"] = xr.Variable((), np.datetime64(start[0].replace("_", "T"), "s"))
    if "P_PL" in dataset.variables:
        coords["level"] = dataset.variables["P_PL"].isel(Time=-1, missing_dims="ignore")
    fields = {
        str(name): _field(dataset, str(name))
        for name, array in dataset.variables.items()
        if sum(str(dim).startswith(_PLANE) for dim in array.dims) == 2
        and not re.match("XLAT|XLONG|I_", str(name))
    }
    if {"RAINC", "RAINNC"} <= fields.keys():
        fields["precipitation"] = _sum(
            *((1, fields[name]) for name in ("RAINNC", "RAINC", "RAINSH") if name in fields)
        )
        fields["precipitation"].attrs["description"] = "RAINNC + RAINC"
    return xr.Dataset(fields, coords, dataset.attrs)
