"""From users' files to the output: intervals, seasons, angles, ranges and gaps."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter
from studies import build

import isopleth
from isopleth import IsoplethError
from isopleth.config.study import Config
from isopleth.files import read_json

pytestmark = pytest.mark.slow

DAYS = pd.date_range("2021-01-01", "2021-03-31")
ATTRS = {
    "t2m": {"units": "K"},
    "tp": {"units": "mm", "cell_methods": "time: sum"},
    "hurs": {"units": "%"},
    "wdir": {"units": "degree", "standard_name": "wind_from_direction"},
}
SPLITS = {"train": ("01-01", "02-28"), "validation": ("03-01", "03-15"), "test": ("03-16", "03-31")}


def weather(seed):
    field = gaussian_filter(
        np.random.default_rng(seed).normal(size=(len(DAYS), 12, 12)), (0, 2.5, 2.5), mode="wrap"
    )
    return field / field.std()


FINE = {
    "t2m": 280 + 3 * weather(0) + weather(9)[0],
    "tp": (3 * weather(1)).clip(min=0),
    "hurs": (92 + 12 * weather(2)).clip(max=100),
    "wdir": 25 * weather(3),
}


def dataset(names, factor=1, hour=0, bounds=True, days=DAYS):
    """Daily means, stamped `hour` hours into their day."""
    coords = {
        "time": days + pd.Timedelta(hours=hour),
        "latitude": 40 + np.arange(12) / 4,
        "longitude": np.arange(12) / 4,
    }
    method = {"cell_methods": "time: mean"} if bounds else {}
    found = xr.Dataset({name: (list(coords), FINE[name], method | ATTRS[name]) for name in names}, coords)
    found = found.coarsen(latitude=factor, longitude=factor).mean(keep_attrs=True)
    if "wdir" in names:
        found.wdir.values %= 360
    if bounds:
        found["time_bnds"] = ("time", "nv"), np.stack([days, days + pd.Timedelta("1D")], 1)
        found.time.attrs["bounds"], found.time.encoding["units"] = "time_bnds", "hours since 2000-01-01"
    return found


def study(folder, coarse, fine, through="report", settings=None, **model):
    coarse.to_netcdf(folder / "coarse.nc")
    fine.to_netcdf(folder / "fine.nc")
    model = {
        "task": "downscale",
        "input": "coarse",
        "target": "fine",
        "network": {"name": "stencil", "width": 4},
    } | model
    config = Config.checked(
        {
            "name": "s",
            "data_dir": folder,
            "results_dir": folder,
            "splits": {name: {"start": f"2021-{a}", "end": f"2021-{b}"} for name, (a, b) in SPLITS.items()},
            "data": {"coarse": {"files": "coarse.nc"} | (settings or {}), "fine": {"files": "fine.nc"}},
            "models": {"m": model | {"train": {"steps": 2, "validate_every": 2, "tensorboard": False}}},
            "evaluation": {"keep_baselines": True},
        }
    )
    build(config, through, threads=1)
    return config.layout


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The input is stamped at noon and the target at the day's end. One test day's input has a gap."""
    coarse = dataset(FINE, 2, hour=12)
    coarse.t2m[-3, :, 4:] = np.nan
    return study(tmp_path_factory.mktemp("daily"), coarse, dataset(FINE, hour=24))


def test_days_are_paired_and_split_by_their_intervals(trained):
    found = isopleth.open_store(trained.prediction("m"))
    np.testing.assert_array_equal(found.time_bounds[:, 0], DAYS[-16:])
    assert np.abs(found.t2m[:13] - FINE["t2m"][-16:-3]).mean() < 0.1


@pytest.mark.parametrize(("hour", "bounds"), [(0, True), (12, True), (24, True), (0, False), (12, False)])
def test_the_stamp_changes_nothing_and_comes_back(trained, hour, bounds):
    given = dataset(FINE, 2, hour, bounds)
    found = isopleth.downscale(trained.model("m"), given)
    np.testing.assert_allclose(
        found.t2m[-16:-3], isopleth.open_store(trained.prediction("m")).t2m[:13], rtol=1e-6
    )
    np.testing.assert_array_equal(found.time, given.time)
    assert (found.t2m.cell_methods, found.tp.cell_methods) == ("time: mean", "time: sum")
    assert found[found.t2m.grid_mapping].grid_mapping_name == "latitude_longitude"
    if bounds:
        np.testing.assert_array_equal(found.time_bounds, given.time_bnds)


def test_another_interval_is_refused_and_another_season_must_be_asked_for(trained):
    maxima = dataset(FINE, 2)
    maxima.hurs.attrs["cell_methods"] = "time: maximum"
    with pytest.raises(IsoplethError, match="hurs is the maximum over 1 d, and in training it was the mean"):
        isopleth.downscale(trained.model("m"), maxima)
    summer = dataset(FINE, 2, days=DAYS + pd.Timedelta(days=181))
    with pytest.raises(IsoplethError, match=r"in July, a season that the model never saw.*--other-times"):
        isopleth.downscale(trained.model("m"), summer)
    assert isopleth.downscale(trained.model("m"), summer, other_times=True).t2m.notnull().all()


def test_another_hour_is_refused(tiny):
    coarse = isopleth.open_store(tiny.store("state"))[["t2m", "tp"]].isel(time=slice(8))
    coarse = coarse.assign_coords(time=coarse.time.values + np.timedelta64(3, "h"))
    with pytest.raises(IsoplethError, match="an hour that the model never saw: it knows 00, 06, 12, 18 UTC"):
        isopleth.downscale(tiny.model("downscaler"), coarse)


def test_every_method_keeps_to_the_range_and_goes_the_short_way_round(trained):
    for path in (trained.prediction("m"), *trained.baselines("m").glob("*.zarr")):
        found = isopleth.open_store(path)
        assert found.hurs.max() <= 100 and found.tp.min() >= 0
        assert 0 <= found.wdir.min() < 5 and 355 < found.wdir.max() <= 360
    scores = [
        s for s in read_json(trained.metrics)["scores"] if (s["variable"], s["method"]) == ("wdir", "model")
    ]
    error = (isopleth.open_store(trained.prediction("m")).wdir - FINE["wdir"][-16:] + 180) % 360 - 180
    rmse = np.sqrt((error**2).weighted(np.cos(np.deg2rad(error.latitude))).mean()).item()
    assert {score["metric"] for score in scores} == {"rmse", "mae", "bias"}
    assert scores[0]["value"] == pytest.approx(rmse, rel=1e-3) and rmse < 2


def test_a_gap_that_training_never_saw_is_missing_and_counted(trained):
    for path in (trained.prediction("m"), trained.baselines("m") / "bilinear.zarr"):
        found = isopleth.open_store(path)
        assert found.t2m[-3, :, 8:].isnull().all() and found.t2m.isnull().sum() == 48
        assert found.values_left_missing.values.tolist() == [0] * 13 + [48 * 4, 0, 0]
    assert read_json(trained.metrics)["models"]["m"]["values_left_missing"] == 48 * 4


@pytest.mark.parametrize(
    ("coarse", "fine", "message"),
    [
        ({"bounds": False}, {}, "files of 'coarse' do not say .* `stamp`"),
        ({"bounds": False, "hour": 12}, {"bounds": False}, "`stamp`"),
        (
            {"days": DAYS + pd.Timedelta("1D")},
            {},
            r"t2m agrees clearly better .* one step later.* models.m.shift to 1",
        ),
        (
            {"days": pd.date_range("2021", periods=90, freq="6h"), "bounds": False},
            {"bounds": False},
            "files of 'fine' do not say .* `stamp`",
        ),
        (
            {},
            {"days": pd.date_range("2021", periods=90, freq="6h"), "bounds": False},
            "the mean over 1 d, and 'fine' has a step of 6 h",
        ),
    ],
)
def test_a_pair_that_is_out_of_step_is_refused(tmp_path, coarse, fine, message):
    with pytest.raises(IsoplethError, match=message):
        study(tmp_path, dataset(["t2m"], 2, **coarse), dataset(["t2m"], **fine), "data")


def test_a_shift_of_other_variables_is_noticed_too(tmp_path):
    late = dataset(["t2m"], 2, days=DAYS - pd.Timedelta("1D")).rename(t2m="skin")
    with pytest.raises(IsoplethError, match="one step earlier"):
        study(tmp_path, late, dataset(["t2m"]), "data")
    study(tmp_path, late, dataset(["t2m"]), "data", shift=0)


def test_a_model_reads_the_workflows_files_as_the_config_did_and_others_as_they_are(tmp_path):
    late = dataset(["t2m"], 2, bounds=False, days=DAYS + pd.Timedelta("1D"))
    odd = late.assign(warmth=(late.t2m - 273.15).drop_attrs()).drop_vars("t2m")
    settings = {
        "variables": "t2m=warmth",
        "units": {"t2m": "degC"},
        "stamp": "start",
        "cell_methods": {"t2m": "mean"},
    }
    layout = study(tmp_path, odd, dataset(["t2m"]), "predict", settings, shift=1)
    scored = isopleth.open_store(layout.prediction("m")).t2m
    assert np.abs(scored - FINE["t2m"][-16:]).mean() < 0.1
    for given in (tmp_path / "coarse.nc", late):
        np.testing.assert_allclose(
            isopleth.downscale(layout.model("m"), given).t2m.sel(time=scored.time), scored, rtol=1e-6
        )


def test_months_have_their_own_lengths(tmp_path):
    months = pd.date_range("2014", periods=91, freq="MS")
    coarse, fine = (dataset(["t2m"], factor, days=months[:-1]) for factor in (2, 1))
    for one in (coarse, fine):
        one.time_bnds[:, 1] = months[1:].values
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(
            globals(), "SPLITS", {"train": ("01", "02"), "validation": ("03", "04"), "test": ("05", "06")}
        )
        layout = study(tmp_path, coarse, fine, "predict")
    found = isopleth.open_store(layout.prediction("m"))
    assert found.time_bounds.diff("bounds").dt.days.values.ravel().tolist() == [31, 30]
