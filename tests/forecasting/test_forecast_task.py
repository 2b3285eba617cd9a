import json

import numpy as np
import pytest
import torch
from fitted import baselines, check, prepare
from studies import build

from isopleth.config.study import Config
from isopleth.data.calendar import DAY, HOUR, Calendar
from isopleth.data.climatology import Climatology
from isopleth.data.store import Store
from isopleth.errors import IsoplethError
from isopleth.forecasting import backgrounds
from isopleth.forecasting.data import ForecastData
from isopleth.forecasting.networks import ForecastNetwork
from isopleth.model.physical import rain_ceiling
from isopleth.model.saved import load_model

STEP = 6 * HOUR


@pytest.mark.parametrize("shape", [(1, 1), (21, 31), (8, 5)])
def test_the_network_takes_any_size_and_starts_as_persistence(shape):
    change = ForecastNetwork(2, 3, width=4, depth=1)(torch.ones(2, 2, *shape), torch.ones(2, 3, *shape))
    assert change.shape == (2, 2, *shape) and not change.any()


@pytest.mark.parametrize("depth", [1, 3])
def test_the_network_sees_no_further_than_its_reach(depth):
    network = ForecastNetwork(1, 1, width=4, depth=depth).double()
    torch.nn.init.normal_(network.head.weight)
    state = torch.randn(1, 1, 4, 80, dtype=torch.float64, requires_grad=True)
    network(state, state.detach())[..., 40:44].sum().backward()
    seen = state.grad.any(2).flatten().nonzero()
    assert 40 - network.reach <= seen.min() < 40 - network.reach / 2 and seen.max() < 44 + network.reach


@pytest.mark.parametrize("periodic", [False, True])
def test_tiles_leave_no_seams(study, untrained, periodic):
    run = study((37, 70), periodic)[0]["forecast"]
    untrained(run)
    model, inputs = (
        load_model(run.layout.model("forecast")),
        ForecastData(run).feed.inputs(np.array([0, STEP])),
    )
    whole = model.predict(inputs).values
    assert whole.shape == (2, 4, 1, 3, 37, 70) and whole[:, :, 0, 2].min() >= 0
    model.tile = 10
    np.testing.assert_allclose(model.predict(inputs).values, whole, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("periodic", [False, True])
def test_only_a_global_grid_wraps_and_prediction_repeats_training(study, untrained, periodic):
    run = study((8, 48), periodic, rollout_steps=2)[0]["forecast"]
    task = untrained(run)
    batch = task.batch("train", np.array([1]), np.array([0]))
    batch.inputs["state"].requires_grad_()
    outputs = task.outputs(batch)
    outputs["mean"][..., 0].sum().backward()
    assert batch.inputs["state"].grad[..., -1].any() == periodic
    predicted = task.model.predict(ForecastData(run).feed.inputs(np.array([STEP]))).values[:, :, 0]
    ceilings = np.reshape([rain_ceiling(channel) for channel in task.channels], (-1, 1, 1))
    trained = np.minimum(task.scaling.restore(outputs["step2"].detach()).numpy(), ceilings)
    np.testing.assert_allclose(trained, predicted[:, 1], rtol=1e-3, atol=1e-3)


def test_no_sample_crosses_a_gap_or_leaves_its_split(study):
    task = prepare(study(rollout_steps=3)[0]["forecast"])
    assert (task.times["train"] // STEP).tolist() == [*range(6), *range(10, 37)]
    assert (task.times["validation"] // STEP).tolist() == list(range(40, 49))


def test_a_sample_depends_on_its_index_and_seed_alone(study, untrained):
    task = untrained(study(train={"tile": 8}, rollout_steps=2)[0]["forecast"])
    many, one = (task.batch("train", np.array(i), np.array(i) + 7) for i in ([3, 5, 8], [5]))
    assert len(many.origins.unique(dim=0)) == 3
    for term in task.loss.names:
        assert torch.equal(many.targets[term][1], one.targets[term][0])
        torch.testing.assert_close(task.outputs(many)[term][1], task.outputs(one)[term][0])


def test_missing_values_weigh_nothing_and_spoil_nothing(study, untrained):
    run = study(holes=True)[0]["forecast"]
    task = untrained(run)
    batch = task.batch("train", np.array([0]), np.array([0]))
    assert (batch.weights["mean"] == 0).nonzero().tolist() == [[0, 0, 2, 3]]
    assert task.outputs(batch)["mean"].isfinite().all() and batch.targets["mean"].isfinite().all()
    inputs = ForecastData(run).feed.inputs(np.array([0]))
    for method in (task.model, *baselines(run).values()):
        assert (np.isnan(method.predict(inputs).values) == np.isnan(inputs.fields)).all()


def test_backgrounds_are_forecasts_by_valid_time(study, untrained, tmp_path):
    run = study()[0]["forecast"]
    model = untrained(run).model
    backgrounds.make(run, 2, tmp_path / "backgrounds.zarr")
    store = Store(tmp_path / "backgrounds.zarr")
    assert (store.times // STEP).tolist() == [*range(2, 9), *range(12, 60)]
    expected = model.predict(ForecastData(run).feed.inputs(np.array([20 * STEP]))).values[:, 1, 0]
    np.testing.assert_allclose(store.read(np.array([22 * STEP])), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"variables": ["t2"]}, "no variable 't2'"),
        ({"train": {"tile": 64}}, "larger than the domain"),
        ({"rollout_steps": 20}, "splits.validation .* is empty"),
        ({"data": "reports"}, "models.forecast.data must name gridded fields"),
    ],
)
def test_bad_settings_are_refused_before_training(study, settings, cause):
    with pytest.raises(IsoplethError, match=cause):
        check(study(**settings)[0]["forecast"])


def test_climatology_recovers_daily_and_yearly_cycles(tmp_path):
    def cycles(times):
        year = np.cos(2 * np.pi * times / (360 * DAY) - 1)
        return 280 + 10 * year + (3 + year) * np.sin(2 * np.pi * times / DAY)

    times, calendar = np.arange(0, 360 * DAY, STEP), Calendar("360_day")
    fields = cycles(times)[:, None, None, None] * np.ones((1, 2, 2))
    climatology = Climatology.of(
        calendar, times, lambda _: [(times[:100], fields[:100]), (times[100:], fields[100:])]
    )
    np.testing.assert_allclose(
        climatology.at(times[::50] + 2 * STEP)[:, 0, 0, 0], cycles(times[::50] + 2 * STEP), atol=1e-3
    )


def test_a_trained_model_beats_persistence_and_climatology(tmp_path):
    network, train = (
        {"name": "unet", "width": 16, "depth": 1},
        {"steps": 120, "batch_size": 8, "learning_rate": 0.01},
    )
    config = Config.checked(
        {
            "name": "learns",
            "results_dir": tmp_path,
            "splits": {
                "train": {"start": "2020-01", "end": "2020-02"},
                "validation": {"start": "2020-03-01", "end": "2020-03-03"},
                "test": {"start": "2020-03-05", "end": "2020-03-31"},
            },
            "data": {"world": {"kind": "atmosphere", "shape": [12, 16], "levels": [500], "length": 364}},
            "models": {
                "forecast": {
                    "task": "forecast",
                    "data": "world",
                    "lead_steps": 1,
                    "network": network,
                    "train": train,
                }
            },
        }
    )
    build(config, through="evaluate", threads=1)
    comparisons = json.loads(config.layout.metrics.read_text())["comparisons"]
    highs = {c["reference"]: c["high"] for c in comparisons if (c["variable"], c["metric"]) == ("t", "rmse")}
    assert highs["persistence"] < 0 and highs["climatology"] < 0


def test_even_a_wild_network_gives_bounded_forecasts(study, untrained):
    runs, store = study(lead_steps=60)
    model = untrained(runs["forecast"]).model
    for weight in model.parameters():
        weight.data *= 20
    t2m = model.predict(ForecastData(runs["forecast"]).feed.inputs(store.times[:1])).values[:, :, 0, 0]
    assert 259.9 < t2m.min() < 265 and 295 < t2m.max() < 300.1  # it was trained on 270 to 290 K
