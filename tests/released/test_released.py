"""What a release wrote opens, whole, in every later one. Each archive holds the results of study.yaml."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import isopleth
from isopleth.config.layout import Layout
from isopleth.data.statistics import Statistics
from isopleth.model.saved import load_model
from isopleth.training import checkpoints
from isopleth.verify.compare import compare
from isopleth.verify.table import print_table


@pytest.fixture(scope="module", params=["format1", "format2", "format3"])
def old(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    shutil.unpack_archive(Path(__file__).with_name(f"{request.param}.tar.xz"), folder, filter="data")
    return Layout(root=folder / "study")


since_format2 = pytest.mark.parametrize("old", ["format2", "format3"], indirect=True)
since_format3 = pytest.mark.parametrize("old", ["format3"], indirect=True)


def assert_predicted(now, then):
    gained = set(now.variables) - set(then.variables)
    xr.testing.assert_allclose(now.drop_vars(gained).sel(time=then.time), then, rtol=1e-5, atol=1e-3)


def test_stores_and_statistics_agree(old):
    statistics = Statistics.read(old.statistics("state"))
    training = isopleth.open_store(old.store("state")).t2m.sel(time=slice("2020-01-07")).astype(float)
    assert statistics.mean[statistics.names == "t2m"] == pytest.approx(training.mean().item())
    assert len(set(isopleth.open_store(old.store("stations")).station.values)) == 6


@pytest.mark.parametrize("name", ["analysis", "analysis.covariance", "downscaler", "downscaler.geoan"])
def test_models_predict_what_they_did(old, name):
    if name.startswith("analysis"):
        observations = [old.store("stations"), old.store("satellite")]
        now = isopleth.assimilate(old.model(name), old.backgrounds("forecast", 1), observations)
    else:
        now = isopleth.downscale(old.model(name), old.store("state"))
    assert_predicted(now, isopleth.open_store(old.prediction(name)))


@since_format2
@pytest.mark.parametrize("name", ["downscaler.ensemble", "sites"])
def test_members_and_stations_are_what_they_were(old, name):
    now = isopleth.downscale(old.model(name), old.store("state"))
    assert_predicted(now, isopleth.open_store(old.prediction(name)))


@since_format3
@pytest.mark.parametrize("name", ["quantiles", "downscaler.flow"])
def test_a_method_draws_the_members_that_it_did(old, name):
    now = isopleth.downscale(old.model(name), old.store("state"), members=3)
    assert_predicted(now, isopleth.open_store(old.prediction(name)))


@since_format3
def test_regression_kriging_analyses_as_it_did(old):
    now = isopleth.assimilate(old.model("kriging"), old.store("state"), old.store("stations"))
    assert_predicted(now, xr.load_dataset(old.root / "applied/kriging.nc", decode_coords="all"))


@pytest.mark.parametrize("old", ["format2"], indirect=True)
def test_a_model_of_stations_alone_gives_the_withheld_what_it_did(old):
    then = isopleth.open_store(old.prediction("kriging"))
    sites = then[["latitude", "longitude", "height"]].drop_vars("crs").to_dataframe().reset_index()
    inputs = old.model("kriging"), old.store("state"), old.store("stations")
    now = isopleth.assimilate(*inputs, at=sites, blacklist=list(sites.station))
    assert_predicted(now, then[["t2m", "msl", "t2m_spread", "msl_spread"]])


@since_format2
def test_a_baseline_is_near_the_model_that_started_from_it(old):
    then = isopleth.open_store(old.prediction("downscaler"))
    now = isopleth.downscale(old.root / "fitted/downscaler/ridge.safetensors", old.store("state"))
    assert abs(now.t2m.sel(time=then.time) - then.t2m).mean() < 0.05


def test_a_checkpoint_holds_the_model_and_its_optimiser(old):
    weights = load_model(old.model("forecast")).state_dict()
    read = [checkpoints.read(file) for file in old.model_dir("forecast").glob("checkpoints/*/*.safetensors")]
    header, tensors = next(pair for pair in read if "history" in pair[1])
    assert header["progress"]["step"] == 4
    assert any(name.startswith("optimizer/") for name in tensors)
    assert all(np.array_equal(tensors[f"model/{name}"], weight) for name, weight in weights.items())


def test_metrics_can_be_compared(old, capsys):
    compare([old.root, old.root])
    assert "downscaler.geoan" in capsys.readouterr().out
    print_table(old.metrics)
    assert "level" in capsys.readouterr().out
