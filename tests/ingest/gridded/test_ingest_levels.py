"""Upper-air fields under producers' names, and levels that only a name or a setting gives."""

import numpy as np
import pytest
import xarray as xr
from made import load, weather

from isopleth.config.grids import GridSource
from isopleth.data.store import Store
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded.inspection import examine
from isopleth.ingest.gridded.reading import settings_for

GRAVITY = 9.80665
CDS = {"history": "2020-03-22 09:27:50 GMT by grib_to_netcdf-2.15.0: grib_to_netcdf in -o out"}


def names(folder):
    store = Store(folder / "store.zarr")
    return [channel.name for channel in (*store.channels, *store.static_channels)]


def saved(folder, name, dataset):
    dataset.to_netcdf(folder / name)
    return folder / name


def height(name, **axes):
    return weather(name=name, units="gpm", mean=5500, spread=100, **axes)


@pytest.mark.parametrize(
    "name",
    ["HGT_GDS0_ISBL", "HGT_P0_L100_GLL0", "HGT_L100", "Geopotential_height_isobaric", "zg", "hgt-pres-an"],
)
def test_geopotential_height_becomes_z(tmp_path, name):
    dataset = height(name, level=[500, 850])
    np.testing.assert_allclose(load(tmp_path, dataset).z, dataset[name] * GRAVITY, rtol=1e-6)


def test_a_converted_name_is_kept_if_it_is_asked_for(tmp_path):
    assert load(tmp_path, height("HGT_L100", level=[500]), variables=["HGT_L100"]).HGT_L100.units == "gpm"


def test_a_climate_run_gives_single_levels(tmp_path):
    plev = {"plev": [85000.0, 50000.0]}
    run = xr.merge(
        [
            height("zg", **plev),
            weather(name="ta", **plev),
            weather(name="ua", units="m s-1", mean=5, **plev),
            weather(name="hus", units="1", mean=0.004, spread=0.001, **plev),
            weather(name="psl", units="Pa", mean=101_000),
        ]
    )
    store = load(tmp_path, run, variables=["z500", "t850", "u850", "u500", "q850", "msl"])
    assert names(tmp_path) == ["z500", "t850", "u500", "u850", "q850", "msl"]
    np.testing.assert_allclose(store.z.sel(level=500), run.zg.sel(plev=50000) * GRAVITY, rtol=1e-6)
    load(tmp_path, run, levels={"z": 500, "t": [850]}, variables=["z", "t", "u"])
    assert names(tmp_path) == ["z500", "t850", "u500", "u850"]
    load(tmp_path, run, variables=["z500=zg"])
    assert names(tmp_path) == ["z500"]
    with pytest.raises(IsoplethError, match="has no level 700 hPa"):
        load(tmp_path, run, variables=["z700"])


@pytest.mark.parametrize(
    ("name", "variables", "stored"),
    [
        ("zg500", [], "z"),
        ("zg500", ["z500"], "z"),
        ("z500", ["z"], "z"),
        ("z500", [], "z500"),
        ("zg500", ["zg500"], "zg500"),
    ],
)
def test_a_level_in_the_variable_name(tmp_path, name, variables, stored):
    assert list(load(tmp_path, height(name), variables=variables)) == [stored]


def test_a_wind_at_a_height_is_on_no_level(tmp_path):
    wind = weather(name="u", units="m s-1", mean=5)
    assert "level" not in load(tmp_path, saved(tmp_path, "u100.nc", wind), wind.rename(u="ua200")).dims


def test_levels_that_files_omit(tmp_path):
    t = weather("2020-01-01 12:00", freq="1D", name="t").assign_attrs(CDS)
    z = weather("2020-01-01 12:00", freq="1D", name="z", units="m2 s-2", mean=55_000, spread=500)
    terrain = weather(periods=1, name="z", units="m2 s-2", mean=900)
    for dataset, key in ((t, "levels.t"), (z, "levels.z")):
        with pytest.raises(MissingSettingError) as question:
            load(tmp_path, dataset)
        assert question.value.key == key
    load(tmp_path, t, z, terrain, levels={"t": 850, "z": 500})
    assert names(tmp_path) == ["z500", "t850", "orog"]

    files = [saved(tmp_path, "t850_old.nc", t), saved(tmp_path, "era_z_500hPa.nc", z)]
    assert load(tmp_path, *files).t.cell_methods == "time: point"
    assert names(tmp_path) == ["z500", "t850"]
    assert "t" in examine(GridSource(), list(map(str, files))).source.variables
    reading = Store(tmp_path / "store.zarr").header["reading"]
    load(tmp_path, t, **settings_for(reading, t, ["t"]))
    assert names(tmp_path) == ["t850"]
    assert load(tmp_path, *files, variables=["z500=z"]).z500.ndim == 3


def test_levels_of_an_unknown_variable(tmp_path):
    with pytest.raises(IsoplethError, match="`levels` names 'tt'"):
        load(tmp_path, weather(name="t", level=[850]), levels={"tt": 850})


def test_the_balearic_predictors_need_no_setting(tmp_path, real_data):
    load(tmp_path, *(real_data / "balearics").glob("*_ei.nc"))
    store = Store(tmp_path / "store.zarr")
    assert [(c.name, c.method) for c in store.channels] == [
        ("z500", "point"),
        ("t850", "point"),
        ("msl", "point"),
    ]
