"""Inputs made for the tests, and a short way to ingest them."""

import numpy as np
import pandas as pd
import xarray as xr

from isopleth.config.grids import GridSource
from isopleth.data.dataset import open_store
from isopleth.ingest.gridded.stage import ingest

LATITUDES = np.array([50.0, 51.0, 52.0])
LONGITUDES = np.array([-2.0, -1.0, 0.0, 1.0])


def weather(start="2020-01-01", periods=4, freq="6h", name="t2m", units="K", mean=280.0, spread=3.0, **axes):
    """Random fields. The same arguments give the same values."""
    coords = {"time": pd.date_range(start, periods=periods, freq=freq)} | axes
    for axis, default in (("latitude", LATITUDES), ("longitude", LONGITUDES)):
        coords[axis] = coords.pop(axis, default)
    random = np.random.default_rng(pd.Timestamp(start).toordinal())
    values = mean + spread * random.uniform(-1, 1, [len(axis) for axis in coords.values()])
    return xr.Dataset({name: (list(coords), values.astype("f4"), {"units": units} if units else {})}, coords)


def rain(start="2020-01-01 01:00", periods=48, freq="1h", units="mm", **axes):
    return weather(start, periods, freq, "tp", units, 1.0, 1.0, **axes)


def save(folder, *datasets, **options):
    paths = []
    for dataset in datasets:
        paths.append(folder / f"in{len(list(folder.glob('in*.nc')))}.nc")
        dataset.to_netcdf(paths[-1], **options)
    return paths


def load(folder, *inputs, **settings):
    """Ingest datasets and files into `folder`/store.zarr, and read it all."""
    files = [save(folder, one)[0] if isinstance(one, xr.Dataset) else one for one in inputs]
    ingest(GridSource(**settings), [str(file) for file in files], folder / "store.zarr")
    return open_store(folder / "store.zarr").load()


def assert_same(found, expected, tolerance=0.0):
    assert found.dims == expected.dims
    np.testing.assert_allclose(found.values, expected.values, rtol=0, atol=tolerance)
    for dim in expected.dims:
        if dim == "time":
            np.testing.assert_array_equal(found.time.values, expected.time.values)
        else:
            np.testing.assert_allclose(found[dim].values, expected[dim].values, rtol=0, atol=1e-5)


def write_grib(path, messages, sample="regular_ll_sfc_grib2"):
    """GRIB from (keys, values) on a 3 × 4 grid; values run from south to north."""
    import eccodes

    grid = {
        "Ni": 4,
        "Nj": 3,
        "latitudeOfFirstGridPointInDegrees": 52,
        "latitudeOfLastGridPointInDegrees": 50,
        "longitudeOfFirstGridPointInDegrees": 358,
        "longitudeOfLastGridPointInDegrees": 1,
        "iDirectionIncrementInDegrees": 1,
        "jDirectionIncrementInDegrees": 1,
        "dataDate": 20200101,
        "dataTime": 0,
        "bitsPerValue": 24,
    }
    with path.open("wb") as file:
        for keys, values in messages:
            message = eccodes.codes_grib_new_from_samples(sample)
            for key, value in [*grid.items(), *keys.items()]:
                eccodes.codes_set(message, key, value)
            north_first = np.asarray(values, float)[::-1]
            eccodes.codes_set_values(
                message, north_first.ravel("F" if "jPointsAreConsecutive" in keys else "C")
            )
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    return path
