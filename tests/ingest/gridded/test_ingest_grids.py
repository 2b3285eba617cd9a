"""Regions, projections and regridding, on fields that are known functions of position."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from made import load, weather, write_grib

from isopleth.config.grids import GridSource
from isopleth.data.store import Store
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded.cutout import place
from isopleth.ingest.gridded.file_variables import Mesh

LAMBERT = "+proj=lcc +lat_1=40 +lat_2=60 +lat_0=50 +lon_0=5 +R=6371000"


def smooth(latitude, longitude):
    return 280 + latitude / 5 + 10 * np.sin(np.radians(longitude))


def globe(longitudes):
    frame = weather(periods=1, latitude=np.arange(90.0, -91, -5), longitude=longitudes)
    frame.t2m[0] = smooth(frame.latitude, frame.longitude)
    return frame


def assert_placed(found, tolerance=1e-4):
    assert float(abs(found.t2m - smooth(found.latitude, found.longitude)).max()) < tolerance


def lambert(mapping=True, positions=False):
    y, x = np.arange(10, -11, -1) * 5e4, np.arange(-12, 13) * 5e4
    longitude, latitude = pyproj.Proj(LAMBERT)(*np.meshgrid(x, y), inverse=True)
    dataset = xr.Dataset(
        {"t2m": (("time", "y", "x"), smooth(latitude, longitude)[None], {"units": "K"})},
        {
            "time": weather(periods=1).time,
            "y": ("y", y / 1e3, {"units": "km"}),
            "x": ("x", x / 1e3, {"units": "km"}),
        },
    )
    if mapping:
        dataset["projection"] = ((), 0, pyproj.CRS(LAMBERT).to_cf())
        dataset.t2m.attrs["grid_mapping"] = "projection"
    return dataset.assign(lat=(("y", "x"), latitude), lon=(("y", "x"), longitude)) if positions else dataset


@pytest.mark.parametrize(
    "longitudes", [np.arange(0.0, 360, 5), np.arange(-180.0, 180, 5), np.arange(0.0, 361, 5)]
)
@pytest.mark.parametrize(
    ("west", "east", "first", "last"),
    [
        (-10, 20, -10, 20),
        (350, 20, -10, 20),
        (170, -170, 170, 190),
        (170, 190, 170, 190),
        (0, 360, -180, 175),
    ],
)
def test_regions_are_contiguous_and_ascending(tmp_path, longitudes, west, east, first, last):
    found = load(tmp_path, globe(longitudes), region=(40, 60, west, east))
    np.testing.assert_array_equal(found.longitude, np.arange(first, last + 1, 5))
    np.testing.assert_array_equal(found.latitude, np.arange(40, 61, 5))
    assert Store(tmp_path / "store.zarr").grid.periodic == (last - first == 355)
    assert_placed(found)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(-360, 0), st.integers(-360, 360), st.integers(3, 350), st.sampled_from([1, -1]))
def test_any_region_of_any_global_axis(start, west, span, direction):
    x = (start + np.arange(0.0, 360, 3))[::direction]
    region = (0, 1, west, west + span - 360 * (west + span > 180))
    cutout = place(Mesh("geographic", np.arange(2.0), x), GridSource(region=region), [])
    taken = cutout.apply(np.tile(x, (2, 1))[cutout.window])[0]
    np.testing.assert_allclose(np.diff(cutout.grid.x), 3)
    np.testing.assert_allclose(taken % 360, cutout.grid.x % 360)
    assert set(taken) == set(x[(x - west) % 360 <= span])
    assert -180 <= cutout.grid.x[0] < 180


def test_a_region_outside_the_data(tmp_path):
    with pytest.raises(IsoplethError, match=r"in0\.nc.*50 to 52°N, -2 to 1°E.*`region`"):
        load(tmp_path, weather(), region=(-2, 1, 50, 52))
    with pytest.raises(IsoplethError, match="swapped"):
        load(tmp_path, weather(), region=(50, 52, 1, -2))


@pytest.mark.parametrize(("mapping", "positions"), [(True, False), (True, True), (False, True)])
def test_projected_and_curvilinear_grids(tmp_path, mapping, positions):
    found = load(tmp_path, lambert(mapping, positions))
    assert found.t2m.dims == ("time", "y", "x")
    assert (found.latitude.diff("y") > 0).all()
    assert_placed(found)
    grid = Store(tmp_path / "store.zarr").grid
    factors = pyproj.Proj(LAMBERT).get_factors(grid.longitude, grid.latitude)
    np.testing.assert_allclose(grid.area, 5e4**2 / factors.areal_scale, rtol=1e-3)

    cut = load(tmp_path, lambert(mapping, positions), region=(49, 51, 3, 7))
    assert cut.t2m.shape == (1, 5, 5)
    assert_placed(cut)


def test_stated_positions_outrank_a_projection_that_contradicts_them(tmp_path):
    dataset = lambert(positions=True)
    assert_placed(load(tmp_path, dataset.assign_coords(x=dataset.x.copy(data=dataset.x + 500))))


def test_an_unstated_projection_is_asked_for(tmp_path):
    with pytest.raises(IsoplethError, match="--crs"):
        load(tmp_path, lambert(mapping=False))
    with pytest.raises(IsoplethError, match="PROJ does not know"):
        load(tmp_path, lambert(mapping=False), crs="flat earth")
    assert_placed(load(tmp_path, lambert(mapping=False), crs=LAMBERT))


def test_a_rotated_pole_in_grib(tmp_path):
    keys = {"shortName": "2t", "latitudeOfSouthernPoleInDegrees": -80, "longitudeOfSouthernPoleInDegrees": 10}
    file = write_grib(tmp_path / "a.grib", [(keys, weather().t2m[0])], "rotated_ll_sfc_grib2")
    found = load(tmp_path, file)
    assert "crs" in found.coords
    np.testing.assert_allclose(found.latitude.sel(x=0, method="nearest"), [60, 61, 62], atol=1e-3)
    np.testing.assert_allclose(found.longitude.sel(x=0, method="nearest"), 10, atol=1e-3)


def test_unrecognised_axes_can_be_named(tmp_path):
    dataset = weather().rename(latitude="phi", longitude="lam")
    with pytest.raises(IsoplethError, match="--axes"):
        load(tmp_path, dataset)
    np.testing.assert_array_equal(
        load(tmp_path, dataset, axes={"latitude": "phi", "longitude": "lam"}).t2m, dataset.t2m
    )


def test_regridding_wraps_round_the_globe(tmp_path):
    found = load(tmp_path, globe(np.arange(2.5, 360, 5)), regrid=2)
    assert found.t2m.shape == (1, 91, 180)
    assert not found.t2m.isnull().any()
    assert_placed(found, 0.01)


def test_regridding_a_projected_grid_leaves_the_outside_missing(tmp_path):
    inside = load(tmp_path, lambert(), regrid=0.5, region=(47, 53, 0, 10))
    assert inside.t2m.shape == (1, 13, 21)
    assert not inside.t2m.isnull().any()
    assert_placed(inside, 0.01)
    assert load(tmp_path, lambert(), regrid=1, region=(47, 53, 0, 40)).t2m.sel(longitude=30).isnull().all()


def test_regridding_unstructured_points(tmp_path):
    latitude, longitude = np.random.default_rng(0).uniform([40, 0], [50, 10], (4000, 2)).T
    dataset = xr.Dataset(
        {"t2m": (("time", "cell"), smooth(latitude, longitude)[None], {"units": "K"})},
        {"time": weather(periods=1).time, "lat": ("cell", latitude), "lon": ("cell", longitude)},
    )
    with pytest.raises(IsoplethError, match="--regrid"):
        load(tmp_path, dataset)
    found = load(tmp_path, dataset, regrid=1)
    assert found.t2m.isnull().mean() < 0.05
    assert_placed(found, 0.1)
