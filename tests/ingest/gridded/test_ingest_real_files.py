"""Known values in files as their makers deliver them."""

import shutil

import numpy as np
import pyproj
import pytest
import xarray as xr
from made import load

from isopleth.config.splits import Splits
from isopleth.data.splits import sample_times
from isopleth.data.store import Store
from isopleth.errors import IsoplethError


@pytest.fixture
def formats(real_data):
    return real_data / "formats"


def test_years_out_of_order_with_their_terrain(real_data, tmp_path):
    europe = real_data / "europe"
    found = load(tmp_path, europe / "era5_2021.nc", europe / "terrain.nc", europe / "era5_2020.nc")
    assert found.sizes == {"time": 1464 + 1460, "latitude": 21, "longitude": 31}
    assert set(found) == {"t2m", "msl", "orog", "lsm"}
    with xr.open_dataset(europe / "era5_2021.nc") as year, xr.open_dataset(europe / "terrain.nc") as terrain:
        np.testing.assert_array_equal(found.msl.sel(time="2021"), year.msl[:, ::-1])
        np.testing.assert_allclose(found.orog, terrain.orog[::-1], atol=1e-3)


def test_celsius_spelt_c_on_a_grid_with_only_an_esri_projection(real_data, tmp_path):
    found = load(tmp_path, real_data / "efas/ta.nc")
    assert float(found.t2m.astype(float).mean()) == pytest.approx(282.49, abs=0.005)
    east, north = pyproj.Transformer.from_crs(3035, 4326, always_xy=True).transform(5002500, 2202500)
    assert (float(found.latitude[0, 0]), float(found.longitude[0, 0])) == pytest.approx(
        (north, east), abs=1e-5
    )
    np.testing.assert_allclose(Store(tmp_path / "store.zarr").grid.area, 25e6, rtol=5e-3)


def test_terrain_with_no_projection_borrows_one_or_asks(real_data, tmp_path, caplog):
    efas = real_data / "efas"
    with pytest.raises(IsoplethError, match=r"terrain\.nc.*--crs"):
        load(tmp_path, efas / "terrain.nc")
    alone = load(tmp_path, efas / "terrain.nc", crs="EPSG:3035")
    together = load(tmp_path, *efas.glob("*.nc"))
    np.testing.assert_allclose(alone.latitude, together.latitude, atol=1e-6)
    assert together.sizes["time"] == 365
    assert "2 times are dropped" in caplog.text
    with xr.open_dataset(efas / "pr.nc") as rain:
        np.testing.assert_array_equal(together.tp, rain.pr[1:, ::-1])


def test_hourly_rain_is_summed_into_whole_windows(formats, tmp_path, caplog):
    found = load(tmp_path, formats / "data_stream-oper_stepType-accum.nc", every="6h")
    value = found.tp.sel(time="2018-05-30 12:00", latitude=50.25, longitude=-5)
    assert float(value) == pytest.approx(7.627, abs=5e-4)
    assert found.sizes["time"] == 123
    assert "123 whole windows of 6 h; 2 partial ones dropped" in caplog.text


def test_z_is_both_geopotential_and_terrain(formats, tmp_path):
    found = load(tmp_path, formats / "PLEV_202001.nc", formats / "SURF_202001.nc")
    assert found.z.dims == ("time", "level", "latitude", "longitude")
    assert found.sizes["level"] == 6
    assert found.orog.dims == ("latitude", "longitude")
    assert float(found.orog[-1, 0]) == pytest.approx(1065.6, abs=0.05)
    asked = load(tmp_path, formats / "PLEV_202001.nc", formats / "SURF_202001.nc", variables=["z", "orog=z"])
    xr.testing.assert_equal(asked, found[["z", "orog"]])


def test_grib_that_mixes_level_types(formats, tmp_path):
    folder = tmp_path / "download"
    folder.mkdir()
    file = shutil.copy(formats / "nam.t00z.awp21100.tm00.grib2", folder)
    found = load(tmp_path, file)
    assert len(list(folder.iterdir())) == 1
    assert float(found.t2m.mean()) == pytest.approx(292.92, abs=0.005)
    assert found.t.sizes["level"] == 19
    assert not found.t.isnull().any()
    assert found.time.values == np.datetime64("2018-09-17T00")
    assert {"t_tropopause", "orog", "z", "msl"} <= set(found)

    options = {"indexpath": "", "filter_by_keys": {"shortName": "v", "typeOfLevel": "isobaricInhPa"}}
    with xr.open_dataset(file, engine="cfgrib", backend_kwargs=options) as oracle:
        along_y = oracle.v.sortby("isobaricInhPa").values  # stored after u
        turn = np.radians(
            np.sin(np.radians(25)) * (oracle.longitude.values - 265)
        )  # NCEP's formula for this grid
        np.testing.assert_allclose(found.u[0] * np.sin(turn) + found.v[0] * np.cos(turn), along_y, atol=0.01)
        np.testing.assert_allclose(found.latitude, oracle.latitude, atol=1e-4)
        np.testing.assert_allclose(found.longitude % 360, oracle.longitude, atol=1e-4)
    grid = Store(tmp_path / "store.zarr").grid
    true_scale = np.abs(grid.latitude - 25) < 0.5
    np.testing.assert_allclose(grid.area[true_scale], 81271.0**2, rtol=2e-3)


def test_an_ensemble_asks_which_member(formats, tmp_path):
    file = formats / "era5-levels-members.grib"
    with pytest.raises(IsoplethError, match=r"era5-levels-members.*Which member.*--member"):
        load(tmp_path, file)
    with pytest.raises(IsoplethError, match="no member 10"):
        load(tmp_path, file, member=10)
    place = {"time": "2017-01-01 00:00", "level": 850, "latitude": 51, "longitude": -3}
    first = float(load(tmp_path, file, member=0).t.sel(place))
    assert first == pytest.approx(271.77, abs=0.005)
    assert Store(tmp_path / "store.zarr").grid.periodic
    assert float(load(tmp_path, file, member=4).t.sel(place)) != first


def test_a_rotated_pole(formats, tmp_path):
    found = load(tmp_path, formats / "tas_rotated_grid_EUR11.nc")
    # The corners of the domain, as CORDEX publishes them.
    np.testing.assert_allclose(found.latitude[[0, -1], [0, -1]].values.diagonal(), [21.99, 66.69], atol=0.01)
    np.testing.assert_allclose(
        found.longitude[[0, -1], [0, -1]].values.diagonal(), [-10.06, 64.96], atol=0.01
    )
    grid = Store(tmp_path / "store.zarr").grid
    expected = (6371e3 * np.radians(0.11)) ** 2 * np.cos(np.radians(grid.y))
    np.testing.assert_allclose(grid.area[:, 200], expected, rtol=1e-3)


def test_a_reduced_gaussian_grid_is_regridded_on_request(formats, tmp_path):
    file = formats / "reduced_gg.grib"
    with pytest.raises(IsoplethError, match=r"reduced_gg\.grib.*reduced Gaussian.*--regrid"):
        load(tmp_path, file)
    found = load(tmp_path, file, regrid=2).u10[0]
    assert Store(tmp_path / "store.zarr").grid.periodic
    with xr.open_dataset(file, engine="cfgrib", indexpath="") as points:
        circles = dict(points.u10.groupby("latitude"))
        rows = [np.interp(found.longitude, row.longitude, row, period=360) for row in circles.values()]
    expected = xr.DataArray(rows, {"latitude": list(circles), "longitude": found.longitude})
    np.testing.assert_allclose(found, expected.interp(latitude=found.latitude), atol=1e-4)


def test_a_360_day_calendar(formats, tmp_path, caplog):
    found = load(tmp_path, formats / "A1B_north_america.nc")
    assert found.time.values[0].calendar == "360_day"
    assert "gaps" not in caplog.text
    store = Store(tmp_path / "store.zarr")
    periods = {"train": ("1860", "1999-02-30"), "validation": ("2000", "2049"), "test": ("2050", "2099")}
    splits = Splits(**{name: {"start": start, "end": end} for name, (start, end) in periods.items()})
    assert len(sample_times(store, splits, "train")) == 139
    np.testing.assert_allclose(store.calendar.phases(store.labels)[:, 1], 150 / 360)


def test_terrain_repeated_at_every_time_of_two_grib_files(real_data, tmp_path):
    found = load(tmp_path, *(real_data / "western-usa").glob("*.grib"), variables=["t2m", "orog"])
    assert found.t2m.shape == (56, 61, 61)
    assert found.orog.shape == (61, 61)
    assert float(found.orog.max()) == pytest.approx(3100, abs=5)


def test_a_satellite_scene_is_not_taken_for_a_grid(formats, tmp_path):
    with pytest.raises(IsoplethError, match="kind: satellite"):
        load(tmp_path, *formats.glob("OR_ABI*"))
