"""A downscaled change beside the truth: the simulator's own fine fields in a warmer climate."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from studies import build

import isopleth
from isopleth import IsoplethError
from isopleth.config.simulate import AtmosphereSource
from isopleth.config.study import Config
from isopleth.downscaling.model import Downscaler
from isopleth.simulate.atmosphere import generate

pytestmark = pytest.mark.slow

WARMING = 4
DAYS = {"train": ("01-01", "01-24"), "validation": ("01-25", "01-28"), "test": ("01-29", "01-31")}


@pytest.fixture(scope="module")
def climates(tmp_path_factory):
    """January's fine fields in today's climate, and in a warmer one."""
    folder = tmp_path_factory.mktemp("climates")
    fields = []
    for warming in (0, WARMING):
        settings = {"shape": (16, 16), "refinement": 1, "levels": [850], "length": 120, "warming": warming}
        generate(
            AtmosphereSource(kind="atmosphere", start="2020-01-01T06:00", **settings), folder / f"{warming}"
        )
        fields.append(isopleth.open_store(folder / f"{warming}")[["t", "r", "msl", "t2m", "tp"]].load())
    return fields


def in_year(fields, year):
    times = fields.time.values + (np.datetime64(f"{year}-01-01") - np.datetime64("2020-01-01"))
    return fields.drop_encoding().assign_coords(time=times)


def blocks(fields):
    return fields.coarsen(latitude=4, longitude=4).mean(keep_attrs=True)


def run_of(fields, year):
    """A climate model's, which is too cold and too wet."""
    run = blocks(in_year(fields, year))
    return run.assign(
        t=run.t.copy(data=run.t - 2), t2m=run.t2m.copy(data=run.t2m - 3), tp=run.tp.copy(data=2 * run.tp)
    )


def trained(folder, fine, first_year):
    fine.to_netcdf(folder / "fine.nc")
    splits = {name: {"start": f"2020-{start}", "end": f"2020-{end}"} for name, (start, end) in DAYS.items()}
    splits["train"]["start"] = f"{first_year}-01-01"
    model = {"task": "downscale", "input": "coarse", "target": "fine", "patterns": 0}
    model |= {"input_variables": ["t", "r", "msl"], "variables": ["t2m", "tp"]}
    model |= {"network": {"name": "stencil", "width": 4}, "train": {"steps": 2, "tensorboard": False}}
    data = {"fine": {"files": "fine.nc"}, "coarse": {"kind": "coarsened", "of": "fine", "factor": 4}}
    study = {"name": "s", "data_dir": folder, "results_dir": folder, "splits": splits, "data": data}
    config = Config.checked(study | {"models": {"m": model}})
    build(config, "train", threads=1)
    return config.layout.model("m")


@pytest.fixture(scope="module")
def model(tmp_path_factory, climates):
    return trained(tmp_path_factory.mktemp("today"), in_year(climates[0], 2020), 2020)


def warming(past, future):
    return future.t2m.mean("time").values - past.t2m.mean("time").values


def test_a_model_of_one_climate_gives_the_change_to_a_warmer_one(model, climates):
    historical, future_run = run_of(climates[0], 2020), run_of(climates[1], 2080)
    past, future = (isopleth.downscale(model, run, historical=historical) for run in (historical, future_run))
    truth = warming(*climates)
    assert abs(past.t2m.mean() - climates[0].t2m.mean()) < 0.2
    assert warming(past, future).mean() == pytest.approx(truth.mean(), rel=0.02)
    assert np.sqrt(np.mean((warming(past, future) - truth) ** 2)) < 0.25 * WARMING
    assert float(future.tp.mean() / past.tp.mean()) - 1 == pytest.approx(1.03**WARMING - 1, rel=0.05)
    assert "large-scale change of t2m, tp is the run's own" in future.comment and "+12.6%" in future.change

    alone = isopleth.downscale(model, future_run, historical=historical, keep_change=False)
    assert abs(warming(past, alone).mean() / truth.mean() - 1) > 0.05
    predictors = [run.drop_vars(["t2m", "tp"]) for run in (future_run, historical)]
    without = isopleth.downscale(model, predictors[0], historical=predictors[1])
    np.testing.assert_allclose(without.t2m, alone.t2m, atol=1e-3)
    assert "change of t2m, tp is what the downscaler makes" in without.comment


def test_a_model_of_both_climates_adds_the_warming_of_the_summits(tmp_path, climates):
    both = xr.concat([in_year(climates[1], 2019), in_year(climates[0], 2020)], "time", data_vars="minimal")
    model = trained(tmp_path, both, 2019)
    historical = xr.concat(
        [run_of(climates[1], 2019), run_of(climates[0], 2020)], "time", data_vars="minimal"
    )
    cold, warm = (
        isopleth.downscale(model, run_of(fields, 2080), historical=historical) for fields in climates
    )
    truth = warming(*climates)
    assert warming(cold, warm).mean() == pytest.approx(truth.mean(), rel=0.02)
    assert np.sqrt(np.mean((warming(cold, warm) - truth) ** 2)) < truth.std()


def test_a_historical_run_must_share_a_year_with_training(model, climates):
    with pytest.raises(IsoplethError, match=r"years 2021 to 2021.* trained on 2020 to 2020.* overlaps"):
        isopleth.downscale(model, run_of(climates[1], 2080), historical=run_of(climates[0], 2021))


def test_a_released_model_takes_a_climate_run_of_about_its_years(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/format2.tar.xz", tmp_path, filter="data")
    model = tmp_path / "study/models/downscaler/model.safetensors"
    past = isopleth.open_store(tmp_path / "study/data/state.zarr").load()
    historical = in_year(past, 2020)
    future = in_year(past, 2080)
    future["t2m"] = future.t2m.copy(data=future.t2m + 3)
    cold, warm = (isopleth.downscale(model, run, historical=historical) for run in (historical, future))
    assert warming(cold, warm).mean() == pytest.approx(3, rel=0.02)
    with pytest.raises(IsoplethError, match="trained on the years round 2020"):
        isopleth.downscale(model, future, historical=future)


def test_the_future_is_predicted_once_if_there_is_room_to_set_it_aside(model, climates, monkeypatch):
    predicted = []
    predict = Downscaler.predict

    def counted(self, inputs):
        predicted.extend(inputs.times)
        return predict(self, inputs)

    monkeypatch.setattr(Downscaler, "predict", counted)
    past = run_of(climates[0], 2020)
    futures = xr.concat([run_of(fields, 2090) for fields in climates], "member").assign_coords(member=[0, 1])
    once = isopleth.downscale(model, futures, historical=past)
    assert len(predicted) == 2 * 2 * len(past.time)
    predicted.clear()
    monkeypatch.setattr("isopleth.downscaling.set_aside.ROOM", 0)
    xr.testing.assert_identical(isopleth.downscale(model, futures, historical=past), once)
    assert len(predicted) == 2 * 3 * len(past.time)
