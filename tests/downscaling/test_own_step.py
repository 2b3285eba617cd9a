"""From files with other steps, hours and gaps to the output of the workflow and of `downscale`."""

import logging

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter
from studies import build

import isopleth
from isopleth import IsoplethError
from isopleth.config.study import Config
from isopleth.downscaling.data import DownscalingData
from isopleth.model.run_data import SPLITS

DAYS = pd.date_range("2021-01-01T09", periods=120)
HOURS = pd.date_range("2021-01-01", periods=24 * 122, freq="h")
AXES = {"latitude": 40 + np.arange(12) / 4, "longitude": np.arange(12) / 4}
RELIEF = 6 * np.random.default_rng(1).normal(size=(12, 12))
WEATHER = 20 * gaussian_filter(np.random.default_rng(0).normal(size=(len(HOURS), 12, 12)), (0, 3, 3))
HOURLY = xr.DataArray(280 + RELIEF + WEATHER, {"time": HOURS} | AXES, attrs={"units": "K"})
COARSE = HOURLY.coarsen(latitude=3, longitude=3).mean().assign_attrs(units="K").to_dataset(name="t2m")
SIX_HOURLY = COARSE.isel(time=slice(None, None, 6))


def at_hour(hours):
    """The fine field so many hours after the start of each day."""
    return HOURLY.sel(time=DAYS + pd.Timedelta(hours=hours)).values


def target():
    """Days from 09 to 09 UTC. The maximum follows the noon within and the noon after."""
    dims = ("time", *AXES)
    fields = {
        "t2m": (dims, np.mean([at_hour(h) for h in (3, 9, 15, 21)], 0), {"cell_methods": "time: mean"}),
        "tasmax": (dims, 15 + (at_hour(3) + at_hour(27)) / 2, {"cell_methods": "time: maximum"}),
    }
    days = xr.Dataset(fields, {"time": DAYS} | AXES)
    for field in days.values():
        field.attrs["units"] = "K"
    days["time_bnds"] = ("time", "nv"), np.stack([DAYS, DAYS + pd.Timedelta("1D")], 1)
    days.time.attrs["bounds"] = "time_bnds"
    days.time.encoding["units"] = "hours since 2000-01-01"
    return days


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own_step")
    SIX_HOURLY.to_netcdf(folder / "coarse.nc")
    target().to_netcdf(folder / "fine.nc")
    months = {"train": ("01", "03-15"), "validation": ("03-16", "04-15"), "test": ("04-16", "04")}
    model = {"task": "downscale", "input": "coarse", "target": "fine", "patterns": 0}
    model |= {"network": {"name": "stencil", "width": 4}, "train": {"steps": 2, "tensorboard": False}}
    config = Config.checked(
        {
            "name": "s",
            "data_dir": folder,
            "results_dir": folder,
            "splits": {name: {"start": f"2021-{a}", "end": f"2021-{b}"} for name, (a, b) in months.items()},
            "data": {"coarse": {"files": "coarse.nc"}, "fine": {"files": "fine.nc"}},
            "models": {"m": model},
            "evaluation": {"keep_baselines": True},
        }
    )
    build(config, "predict", threads=1)
    return config


def test_a_day_reads_the_instants_in_and_next_to_it_and_none_of_another_split(study):
    data = DownscalingData(study.runs()["m"])
    [fields] = data.feed.read(data.times("train")[:1])
    instants = SIX_HOURLY.t2m.values[1:7]
    np.testing.assert_allclose(fields, [instants[1:5].mean(0), *instants], rtol=1e-6)
    assert [len(data.times(split)) for split in ("train", "validation", "test")] == [73, 29, 15]


def test_the_network_and_the_baselines_gain_from_them(study):
    truth = target().isel(time=slice(-15, None))
    for path in (study.layout.prediction("m"), study.layout.baselines("m") / "ridge.zarr"):
        predicted = isopleth.open_store(path)
        np.testing.assert_array_equal(predicted.time_bounds, truth.time_bnds)
        error = (predicted.tasmax.values - truth.tasmax.values).std()
        assert error < 0.55 * truth.tasmax.std("time").mean()  # the day's mean alone would leave 0.94


@pytest.mark.parametrize("given", [SIX_HOURLY, COARSE])
def test_downscale_gives_the_days_that_were_scored(study, given):
    applied = isopleth.downscale(study.layout.model("m"), given)
    scored = isopleth.open_store(study.layout.prediction("m"))
    np.testing.assert_array_equal(applied.time[:120], DAYS)
    np.testing.assert_allclose(applied.tasmax[105:120], scored.tasmax, rtol=1e-6)


def test_input_that_cannot_fill_the_days_is_refused(study):
    with pytest.raises(IsoplethError, match="every 1 d, and the model reads one every 6 h"):
        isopleth.downscale(study.layout.model("m"), SIX_HOURLY.isel(time=slice(None, None, 4)))
    with pytest.raises(IsoplethError, match=r"covers none of the intervals.*starts at 9 UTC"):
        isopleth.downscale(study.layout.model("m"), SIX_HOURLY.isel(time=slice(4)))


def test_a_variable_meets_its_twin_under_another_name(tmp_path):
    fine = (HOURLY[:60] - 220).assign_attrs(units="%")
    fine.to_dataset(name="r2").to_netcdf(tmp_path / "fine.nc")
    coarse = fine.coarsen(latitude=3, longitude=3).mean().assign_attrs(units="%").to_dataset(name="hurs")
    coarse.to_netcdf(tmp_path / "coarse.nc")
    days = {name: {"start": f"2021-01-0{k}", "end": f"2021-01-0{k}"} for k, name in enumerate(SPLITS, 1)}
    data = {"coarse": {"files": "coarse.nc"}, "fine": {"files": "fine.nc"}}
    model = {"task": "downscale", "input": "coarse", "target": "fine", "conserve": True}
    model |= {"network": {"name": "stencil", "width": 4}, "train": {"steps": 2, "tensorboard": False}}
    study = {"name": "s", "data_dir": tmp_path, "results_dir": tmp_path, "splits": days, "data": data}
    config = Config.checked(study | {"models": {"m": model}})
    build(config, "train", threads=1)
    applied = isopleth.downscale(config.layout.model("m"), coarse).r2
    np.testing.assert_allclose(applied.coarsen(latitude=3, longitude=3).mean(), coarse.hurs, atol=0.05)


def test_a_missing_cell_blanks_only_what_lies_under_it_and_the_user_is_told(study, caplog):
    week = SIX_HOURLY.isel(time=slice(400, 430)).copy(deep=True)
    whole = isopleth.downscale(study.layout.model("m"), week).t2m.values
    week.t2m[11, 1, 2] = np.nan
    with caplog.at_level(logging.WARNING):
        gapped = isopleth.downscale(study.layout.model("m"), week).t2m.values
    assert np.isnan(gapped[2, 3:6, 6:9]).all() and np.isnan(gapped).sum() == 9
    assert np.nanmax(np.abs(gapped - whole)) < 0.4  # the coarse cells differ by 2 K from their neighbours
    assert "18 values" in caplog.text and "2021-04-13 09:00" in caplog.text
