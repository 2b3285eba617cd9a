"""A downscaler of stations at other places, in a made-up land whose climate is known everywhere."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fitted import prepare
from scipy.ndimage import gaussian_filter
from studies import build

from isopleth.config.evaluation import Evaluation
from isopleth.config.study import Config
from isopleth.downscaling.anywhere import fitting, model
from isopleth.downscaling.anywhere.regression import FOLDS
from isopleth.downscaling.anywhere.verification import verify
from isopleth.downscaling.apply import downscale
from isopleth.errors import IsoplethError
from isopleth.model.fitting import carry_fits, fit_alone

pytestmark = pytest.mark.slow

DAYS = pd.date_range("2001-01-01", periods=200)
TEST = slice(160, None)
NOISE = 0.5  # K, of a report
SPLITS = {
    "train": {"start": "2001-01-01", "end": "2001-04-30"},
    "validation": {"start": "2001-05-01", "end": "2001-06-09"},
    "test": {"start": "2001-06-10", "end": "2001-07-19"},
}


def ground(latitude, longitude):
    return 600 + 500 * np.sin(5 * latitude) * np.cos(4 * longitude)


def grid(step, **fields):
    axes = {"latitude": np.arange(44, 49.01, step), "longitude": np.arange(4, 9.01, step)}
    return xr.Dataset(fields, axes)


def terrain(step=0.1):
    fine = grid(step)
    return fine.assign(orog=ground(fine.latitude, fine.longitude).assign_attrs(units="m"))


def weather():
    waves = 7 * gaussian_filter(np.random.default_rng(0).normal(size=(2, len(DAYS), 6, 6)), (0, 0, 2, 2))
    dims = ("time", "latitude", "longitude")
    return grid(
        1.0,
        t2m=(dims, 285 + 3 * waves[0], {"units": "K"}),
        msl=(dims, 1e5 + 700 * waves[1], {"units": "Pa"}),
        orog=(dims[1:], np.full((6, 6), 600.0), {"units": "m"}),
    ).assign_coords(time=DAYS)


def sites(count, seed):
    latitude, longitude = np.random.default_rng(seed).uniform((44.5, 4.5), (48.5, 8.5), (count, 2)).T
    names = [f"s{seed}-{k}" for k in range(count)]
    height = ground(latitude, longitude)
    return pd.DataFrame({"station": names, "latitude": latitude, "longitude": longitude, "height": height})


def truth(places):
    """(day, place): the temperature without its noise, and rain.

    Temperature falls by 9 K a kilometre, the north is warm, and high pressure warms the east and cools the west.
    Low pressure brings rain, and more of it to high ground.
    """
    at = weather().interp(places.set_index("station")[["latitude", "longitude"]].to_xarray())
    pressure = (at.msl.values - 1e5) / 700
    regional = 1.5 * np.sin(places.latitude.values - 46.5) + pressure * np.sin(places.longitude.values - 6.5)
    temperature = at.t2m.values - 0.009 * (places.height.values - 600) + regional
    showers = np.random.default_rng(len(places)).normal(0, 0.5, pressure.shape)
    return temperature, (showers - pressure).clip(min=0) ** 2 * places.height.values / 100


def study(folder, stations, variables, edit=lambda reports: reports):
    temperature, rain = truth(stations)
    reports = pd.DataFrame({"time": DAYS}).merge(stations, how="cross")
    reports["t2m"] = (temperature + np.random.default_rng(1).normal(0, NOISE, temperature.shape)).ravel()
    reports["tp"] = rain.ravel()
    edit(reports).to_csv(folder / "stations.csv", index=False)
    weather().to_netcdf(folder / "input.nc")
    terrain().to_netcdf(folder / "terrain.nc")
    data = {name: {"files": str(folder / f"{name}.nc")} for name in ("input", "terrain")}
    data["target"] = {
        "kind": "stations",
        "files": str(folder / "stations.csv"),
        "units": {"t2m": "K", "tp": "mm"},
    }
    for name in ("input", "target"):
        data[name] |= {"stamp": "start", "cell_methods": {"t2m": "mean"}}
    downscaler = {name: name for name in data} | {"task": "downscale", "method": "quantiles"}
    downscaler |= {"variables": variables, "network": {"name": "mlp", "width": 4}, "train": {"steps": 2}}
    settings = {"splits": SPLITS, "data": data, "models": {"downscaler": downscaler}}
    return Config.checked({"name": "land", "results_dir": folder} | settings)


def fitted(config):
    """The run, and a model file whose own network is untrained."""
    build(config, "statistics")
    run = config.runs()["downscaler"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "_STEPS", (60, 60))
        fit_alone(run, "anywhere")
    path = config.layout.root / "model.safetensors"
    prepare(run).model.export(path)
    carry_fits(run, path)
    return run, path


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return fitted(study(tmp_path_factory.mktemp("dense"), sites(60, 1), ["t2m", "tp"]))


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """Eight thermometers, and seven gauges."""

    def one_gauge_less(reports):
        return reports.assign(tp=reports.tp.where(reports.station != "s1-0"))

    return fitted(study(tmp_path_factory.mktemp("sparse"), sites(8, 1), ["t2m", "tp"], one_gauge_less))


def applied(path, **options):
    return downscale(path, weather().isel(time=TEST), **options)


def test_new_sites_get_the_known_climate_and_an_honest_spread(dense):
    new = sites(40, 2)
    temperature, rain = (values[TEST] for values in truth(new))
    result = applied(dense[1], at=new, members=40).sel(station=new.station.values)
    members = result.t2m.transpose("member", "time", "station").values
    error = np.sqrt(np.mean((members.mean(0) - temperature) ** 2))
    assert error < 0.35
    assert np.sqrt(members.var(0).mean()) == pytest.approx(np.hypot(error, NOISE), rel=0.25)

    drawn = result.tp.transpose("member", "time", "station").values
    assert drawn.min() == 0
    assert (drawn > 0.1).mean() == pytest.approx((rain > 0.1).mean(), abs=0.06)
    assert drawn.mean() == pytest.approx(rain.mean(), rel=0.2)
    high = new.height.values > 600
    assert drawn[..., high].mean() > 1.3 * drawn[..., ~high].mean()


def test_a_grid_has_the_members_of_sites_at_its_cells_in_pieces_of_any_size(dense, monkeypatch):
    fine = terrain(0.5)
    cells = fine.orog.rename("height").to_dataframe().reset_index().iloc[::7]
    cells["station"] = [f"c{k}" for k in range(len(cells))]
    at_sites = applied(dense[1], at=cells, members=3).sel(station=cells.station.values)
    monkeypatch.setattr(model, "CASES_AT_ONCE", 50)
    on_grid = applied(dense[1], terrain=fine, members=2)
    picked = on_grid.sel(cells.set_index("station")[["latitude", "longitude"]].to_xarray())
    for name in ("t2m", "tp"):
        wanted = at_sites[name].isel(member=[0, 1]).transpose(*picked[name].dims)
        np.testing.assert_allclose(picked[name], wanted, atol=0.01)


def test_a_site_without_a_height_lies_on_the_terrain_and_one_outside_is_missing(dense):
    new = pd.DataFrame({"station": list("abc"), "latitude": [46, 46, 20], "longitude": 6})
    result = applied(dense[1], at=new.assign(height=[ground(46, 6), np.nan, 0]), members=2).t2m
    np.testing.assert_allclose(result.sel(station="a"), result.sel(station="b"), atol=0.01)
    assert result.sel(station="a").notnull().all() and result.sel(station="c").isnull().all()


def test_a_fold_gives_its_own_stations_no_weight(dense):
    channel = model.Anywhere.load(dense[0].fitted("anywhere")).models[0]
    for fold in range(FOLDS):
        weights = channel.weights(channel.stations.described, fold)
        read = (abs(weights.lasting) + abs(weights.varying)).sum(0) > 0
        np.testing.assert_array_equal(read, channel.folds != fold)


def test_unseen_stations_are_scored_beside_regression_kriging(dense, tmp_path):
    verify(dense[0], tmp_path, Evaluation())
    rows = json.loads((tmp_path / "result.json").read_text())["tables"][0]["rows"]
    scores = {row["score"]: row for row in rows if row["variable"] == "t2m"}
    for method in ("model", "regression_kriging"):
        assert NOISE < scores["RMSE"][method] < 1.4 * NOISE
        assert scores["CRPS"][method] == pytest.approx(scores["RMSE"][method] / np.sqrt(np.pi), rel=0.08)
        assert scores["within the 90% interval"][method] == pytest.approx(0.9, abs=0.06)


def test_eight_stations_are_enough_and_seven_are_not(sparse, caplog):
    new = sites(20, 2)
    result = applied(sparse[1], at=new).sel(station=new.station.values)
    assert "tp has 7" in caplog.text and result.tp.isnull().all()
    error = result.t2m.mean("member").transpose("time", "station") - truth(new)[0][TEST]
    coarse = weather().t2m.interp(new.set_index("station")[["latitude", "longitude"]].to_xarray()).values
    by_lapse_rate = coarse - 0.0065 * (new.height.values - 600) - truth(new)[0]
    assert np.mean(error.values**2) < np.mean(by_lapse_rate[TEST] ** 2)


def test_too_few_stations_are_refused_and_two_at_one_place_count_once(tmp_path):
    stations = sites(7, 1)
    stations = pd.concat([stations, stations[:1].assign(station="twin")])
    run, path = fitted(study(tmp_path, stations, ["t2m"]))
    with pytest.raises(IsoplethError, match=r"too few stations .* t2m has 7"):
        applied(path, terrain=terrain(0.5))
    verify(run, tmp_path, Evaluation())
    assert "t2m has 7" in json.loads((tmp_path / "result.json").read_text())["summary"]


def test_a_run_reports_unseen_stations_and_its_model_gives_a_spread(tmp_path):
    config = study(tmp_path, sites(12, 1), ["t2m"])
    build(config)
    page = config.layout.report.read_text()
    assert "Stations that it never saw" in page and "regression kriging" in page
    path = config.layout.model("downscaler")
    new = sites(5, 2)
    summed = applied(path, at=new)
    drawn = applied(path, at=new, members=200).t2m
    assert "member" not in summed.dims
    assert abs(drawn.mean("member") - summed.t2m).mean() < 0.15 * summed.t2m_spread.mean()
    assert float(drawn.std("member").mean()) == pytest.approx(float(summed.t2m_spread.mean()), rel=0.15)
