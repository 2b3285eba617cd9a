import numpy as np
import pytest
import xarray as xr
from made import assert_same, load, weather, write_grib

from isopleth.data.statistics import measure
from isopleth.data.store import Store
from isopleth.data.units import conversion, convert
from isopleth.errors import IsoplethError

G = 9.80665


@pytest.mark.parametrize(
    ("value", "found", "wanted", "expected"),
    [
        (10, "C", "K", 283.15),
        (10, "Degrees C", "K", 283.15),
        (212, "°F", "K", 373.15),
        (0.5, "(0 - 1)", "%", 50),
        (850, "millibars", "Pa", 85000),
        (850, "mb", "hPa", 850),
        (3600, "kt", "m s-1", 1852),
        (2, "m s**-1", "m s-1", 2),
        (0.002, "m of water equivalent", "mm", 2),
        (2, "kg m**-2", "mm", 2),
        (86400, "mm/day", "kg m-2 s-1", 1),
        (100, "gpm", "m2 s-2", 100 * G),
        (227, "0.1 degC", "K", 295.85),
        (227, "0.1°C", "K", 295.85),
        (27, "10 deg", "degree", 270),
        (6, "mm/3h", "mm h-1", 2),
        (5, "1e-3", "1", 0.005),
        (5, "g/kg", "kg kg-1", 0.005),
    ],
)
def test_conversions(value, found, wanted, expected):
    assert convert(value, found, wanted) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("found", "wanted"),
    [("K", "Pa"), ("s m-1", "m s-1"), ("", "K"), ("furlongs?", "m"), ("-0.1 degC", "K"), ("-1 m", "m")],
)
def test_what_does_not_convert(found, wanted):
    assert conversion(found, wanted) is None


@pytest.mark.parametrize(
    ("in_file", "attrs", "mean", "name", "scale", "offset"),
    [
        ("tas", {"units": "degC"}, 10, "t2m", 1, 273.15),
        ("2m_temperature", {"units": "K"}, 280, "t2m", 1, 0),
        ("T2M", {}, 280, "t2m", 1, 0),
        ("psl", {"units": "hPa"}, 1000, "msl", 100, 0),
        ("p", {"units": "Pa", "standard_name": "air_pressure_at_mean_sea_level"}, 1e5, "msl", 1, 0),
        ("uas", {"units": "km/h"}, 10, "u10", 1 / 3.6, 0),
        ("tasmax", {"units": "degC", "standard_name": "air_temperature"}, 10, "tasmax", 1, 273.15),
        ("t2m_anomaly", {"units": "degC"}, 0, "t2m_anomaly", 1, 0),
        ("tx", {"units": "K", "standard_name": "air_temperature", "long_name": "Maximum"}, 280, "tx", 1, 0),
        ("t850", {"units": "K", "standard_name": "air_temperature"}, 280, "t850", 1, 0),
        ("ozone", {"units": "DU"}, 300, "ozone", 1, 0),
    ],
)
def test_names_and_units(tmp_path, in_file, attrs, mean, name, scale, offset):
    dataset = weather(name=in_file, units=None, mean=mean)
    dataset[in_file].attrs = attrs
    for variables in ([], [name], [in_file]):
        found = load(tmp_path, dataset, variables=variables)
        assert list(found) == [name]
        np.testing.assert_allclose(found[name], dataset[in_file] * scale + offset, rtol=1e-6)


@pytest.mark.parametrize(
    ("axis", "units", "factor"), [("plev", "Pa", 100), ("level", "millibars", 1), ("p", "kPa", 0.1)]
)
def test_levels_are_in_hpa(tmp_path, axis, units, factor):
    dataset = weather(name="zg", units="m", mean=3000, **{axis: np.array([850, 500, 10]) * factor})
    dataset[axis].attrs["units"] = units
    found = load(tmp_path, dataset, levels=[500, 850])
    assert found.level.values.tolist() == [500, 850]
    np.testing.assert_allclose(found.z, dataset.zg[:, [1, 0]] * G, rtol=1e-6)
    with pytest.raises(IsoplethError, match="no level 700 hPa, only 10, 500, 850"):
        load(tmp_path, dataset, levels=700)


def test_model_levels_are_not_pressures(tmp_path):
    with pytest.raises(IsoplethError, match="--select level=136"):
        load(tmp_path, weather(name="t", level=[136, 137]))


def test_wind_at_10_hpa_is_not_wind_at_10_m(tmp_path):
    high = weather(name="u", units="m/s", mean=40, level=[10, 500])
    low = weather(name="u10", units="m/s", mean=3)
    found = load(tmp_path, high, low)
    assert_same(found.u, high.u)
    assert_same(found.u10, low.u10)
    assert len(Store(tmp_path / "store.zarr").select(["u10"])) == 1


def test_the_users_mapping(tmp_path):
    dataset = weather(name="warmth", units="C", mean=5)
    assert_same(load(tmp_path, dataset, variables="t2m=warmth").t2m, dataset.warmth + 273.15, 1e-4)
    with pytest.raises(IsoplethError, match=r"in1\.nc has no variable 'warmt'. Did you mean 'warmth'"):
        load(tmp_path, dataset, variables="t2m=warmt")
    with pytest.raises(IsoplethError, match="cannot be converted to 'Pa'"):
        load(tmp_path, dataset, variables="msl=warmth")
    with pytest.raises(IsoplethError, match="the name of an axis"):
        load(tmp_path, dataset, variables="time=warmth")
    with pytest.raises(IsoplethError, match="`units` names 'warm'"):
        load(tmp_path, dataset, units={"warm": "K"})


@pytest.mark.parametrize(
    ("name", "stated", "mean", "true"),
    [
        ("t2m", None, 10, "degC"),
        ("t2m", "K", 10, "degC"),
        ("t2m", "degC", 280, "K"),
        ("msl", "Pa", 1000, "hPa"),
        ("tp", None, 4, "mm"),
        ("u10", None, 4, "knots"),
    ],
)
def test_absent_or_wrong_units_are_asked_for(tmp_path, name, stated, mean, true):
    dataset = weather(name=name, units=stated, mean=mean)
    with pytest.raises(IsoplethError, match=rf"in0\.nc: '{name}'.*--units"):
        load(tmp_path, dataset)
    found = load(tmp_path, dataset, units={name: true})[name]
    np.testing.assert_allclose(found, convert(dataset[name], true, found.units), rtol=1e-6)


def test_z_without_a_level_is_terrain_only_if_it_stays_put(tmp_path):
    moving = weather(name="z", units="m**2 s**-2", mean=55000, spread=500)
    with pytest.raises(IsoplethError, match=r"not terrain.*--levels"):
        load(tmp_path, moving)
    assert_same(load(tmp_path, moving, levels=500).z.sel(level=500), moving.z)
    still = moving.isel(time=[0] * 4).assign_coords(time=moving.time)
    assert_same(load(tmp_path, still).orog, moving.z[0] / G, 1e-3)


def test_a_familiar_name_for_another_quantity_can_be_renamed(tmp_path):
    discharge = weather(name="q", units="m3 s-1")
    with pytest.raises(IsoplethError, match="rename it"):
        load(tmp_path, discharge)
    assert_same(load(tmp_path, discharge, variables="flow=q").flow, discharge.q)
    height = weather(name="z", units="m2 s-2", mean=55000, spread=500)
    assert_same(load(tmp_path, height, variables="z500=z").z500, height.z)


def test_temperature_on_other_surfaces_is_not_taken_for_t2m(tmp_path):
    assert list(load(tmp_path, weather(name="temp", depth=[5, 10]), select={"depth": 5})) == ["temp"]
    message = {"shortName": "t", "typeOfLevel": "tropopause"}, weather().t2m[0]
    assert list(load(tmp_path, write_grib(tmp_path / "a.grib", [message]))) == ["t_tropopause"]


def test_a_store_of_static_fields_alone(tmp_path):
    mask = weather(name="lsm", units="(0 - 1)", mean=0.5, spread=0.5).isel(time=0, drop=True)
    found = load(tmp_path, mask)
    assert "time" not in found.dims
    assert found.lsm.units == "1"
    assert_same(found.lsm, mask.lsm)


def test_terrain_from_another_date_does_not_cut_the_times(tmp_path):
    terrain = weather("1979-01-01", 1, name="z", units="m2 s-2", mean=900)
    found = load(tmp_path, weather(), terrain)
    assert found.sizes["time"] == 4
    assert found.orog.ndim == 2


@pytest.mark.parametrize("marker", [-9999, 1e20, 9.96921e36, np.inf])
def test_undeclared_fill_values_are_missing(tmp_path, marker):
    dataset = weather(units="degC", mean=10)
    expected = dataset.t2m + 273.15
    dataset.t2m[1, 1, 1], expected[1, 1, 1] = marker, np.nan
    assert_same(load(tmp_path, dataset).t2m, expected, 1e-4)


def test_impossible_values_are_refused_or_dropped_but_packing_noise_passes(tmp_path):
    dataset = weather()
    dataset.t2m[1, 1, 1] = 650
    with pytest.raises(IsoplethError, match=r"650 K, which is impossible.*impossible=drop"):
        load(tmp_path, dataset)
    assert not list(tmp_path.glob("*store*"))
    assert_same(load(tmp_path, dataset, impossible="drop").t2m, dataset.t2m.where(dataset.t2m < 600))
    assert load(tmp_path, weather(name="tp", units="mm", mean=0, spread=0.01)).tp.min() == 0


def test_humidity_as_a_fraction(tmp_path):
    def humidity(units):
        return weather(name="r", units=units, mean=0.6, spread=0.3, level=[850])

    assert_same(load(tmp_path, humidity("1")).r, 100 * humidity("1").r, 1e-4)
    with pytest.raises(IsoplethError, match="--units 'r=1'"):
        load(tmp_path, humidity("%"))


def test_an_empty_field_is_refused_and_a_constant_one_leaves_statistics_finite(tmp_path):
    good = weather()
    with pytest.raises(IsoplethError, match="d2m is all missing"):
        load(tmp_path, good.assign(d2m=good.t2m.where(False)))
    assert not list(tmp_path.glob("*store*"))
    load(tmp_path, good.assign(skt=xr.full_like(good.t2m, 270)))
    store = Store(tmp_path / "store.zarr")
    assert store.header["notes"]["statistics"]["t2m"]["std"] == pytest.approx(float(good.t2m.std()), rel=1e-5)
    statistics = measure(store, store.times)
    assert np.isfinite([statistics.mean, statistics.centre, 1 / statistics.scale]).all()
