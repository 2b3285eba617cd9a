"""Gridded results as a GeoTIFF, with a band for each field."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from types import ModuleType

import numpy as np
import xarray as xr

from isopleth.errors import IsoplethError
from isopleth.files import atomic
from isopleth.model.wide_table import field_names, plain_times

SUFFIXES = (".tif", ".tiff")
MOST_BANDS = 65_535


def _rasterio() -> ModuleType:
    try:
        import rasterio
    except ImportError:
        raise IsoplethError("To write a GeoTIFF, run: pip install 'isopleth[geotiff]'") from None
    return rasterio


def _step(axis: np.ndarray) -> float:
    steps = np.diff(axis)
    if not len(steps) or np.abs(axis - np.linspace(axis[0], axis[-1], len(axis))).max() > 0.02 * abs(
        steps.mean()
    ):
        raise IsoplethError("A GeoTIFF needs evenly spaced cells, which this grid lacks. Write .nc or .zarr.")
    return float(steps.mean())


def georeference(result: xr.Dataset, bands: int) -> tuple[str, str, dict]:
    """The dimensions of rows and columns, and rasterio's settings. What a GeoTIFF cannot hold is refused."""
    rasterio = _rasterio()
    if {"latitude", "longitude"} <= set(result.dims):
        rows = "latitude"
        columns = "longitude"
        crs = "EPSG:4326"
    elif {"y", "x"} <= set(result.dims) and "crs" in result.variables and "crs_wkt" in result["crs"].attrs:
        rows = "y"
        columns = "x"
        crs = result["crs"].attrs["crs_wkt"]
    else:
        raise IsoplethError(
            "A GeoTIFF holds a grid with a known projection, and this is none. Write .nc or .zarr."
        )
    if bands > MOST_BANDS:
        raise IsoplethError(
            f"That makes {bands:,} fields, and a GeoTIFF holds {MOST_BANDS:,}. "
            "Take fewer times or members, or write .nc."
        )
    y = np.sort(result[rows].values)
    x = np.sort(result[columns].values)
    west = x[0] - _step(x) / 2
    if columns == "longitude" and west >= 180:
        west -= 360
    transform = rasterio.Affine(_step(x), 0, west, 0, -_step(y), y[-1] + _step(y) / 2)
    return (
        rows,
        columns,
        {"crs": crs, "transform": transform, "height": len(y), "width": len(x), "count": bands},
    )


def _bands(result: xr.Dataset, plane: set[str]) -> Iterator[tuple[str, dict[str, int], dict[str, str]]]:
    """Each band's variable, its index along the other dimensions, and its labels."""
    times = plain_times(result) if "time" in result.coords else []
    for name in field_names(result, plane):
        dims = [str(dim) for dim in result[name].dims if dim not in plane]
        texts = {dim: times if dim == "time" else [f"{x:g}" for x in result[dim].values] for dim in dims}
        fixed = {"time": times[0]} if times and "time" not in dims else {}
        for position in product(*(range(result.sizes[dim]) for dim in dims)):
            index = dict(zip(dims, position, strict=True))
            yield name, index, fixed | {dim: texts[dim][k] for dim, k in index.items()}


def write_geotiff(result: xr.Dataset, path: Path | str) -> None:
    """Write a gridded result as a GeoTIFF, replacing any file of that name.

    It has a band for each variable, time, lead, member and level, in that order. A band's description names them, as
    in `tp 2021-05-03 member=0`. Needs `isopleth[geotiff]`.
    """
    rows, columns, _ = georeference(result, 1)
    bands = list(_bands(result, {rows, columns}))
    settings = georeference(result, len(bands))[2]
    settings |= {"driver": "GTiff", "dtype": "float32", "nodata": np.nan, "interleave": "band"}
    settings |= {"compress": "deflate", "zlevel": 1, "predictor": 3, "bigtiff": "if_safer"}
    north_up = np.ix_(np.argsort(-result[rows].values), np.argsort(result[columns].values))
    with atomic(Path(path)) as scratch, _rasterio().open(scratch, "w", **settings) as file:
        file.update_tags(**{key: value for key, value in result.attrs.items() if isinstance(value, str)})
        for number, (name, index, labels) in enumerate(bands, 1):
            field = result.variables[name].isel(index).transpose(rows, columns).values
            file.write(field[north_up].astype(np.float32), number)
            words = [text if key == "time" else f"{key}={text}" for key, text in labels.items()]
            file.set_band_description(number, " ".join([name, *words]))
            file.set_band_unit(number, result[name].attrs.get("units", ""))
            file.update_tags(number, variable=name, **labels)
