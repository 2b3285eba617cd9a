"""What is exported: a model that has learnt from validation data too, and is never worse than a classical method."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from fitted import baselines

from isopleth.config.run import TrainJob
from isopleth.downscaling.baselines import linear_quantiles
from isopleth.downscaling.data import DownscalingData
from isopleth.model.blend import choose
from isopleth.model.description import describe
from isopleth.model.fitting import fit_alone
from isopleth.model.saved import load_model
from isopleth.training.launch import launch

pytestmark = pytest.mark.slow

TRAIN = {"steps": 4, "batch_size": 4, "validate_every": 4, "tensorboard": False, "export": "latest"}


def trained(run):
    for name in ("ridge", *run.model.starts_from(), "rivals"):
        fit_alone(run, name)
    job = TrainJob(run=run, settings_hash="s", data_hash="d", code_hash="c", settings={})
    (run.layout.root / "job.json").write_text(job.model_dump_json())
    launch(run.layout.root / "job.json", 1)
    return {path.stem: load_model(path) for path in run.folder.glob("*.safetensors")}


class Noisy:
    """The truth with errors of its own, as one answer or as a calibrated ensemble."""

    def __init__(self, data, size, seed, spread=None, bias=0):
        self.data, self.size, self.random = data, size, np.random.default_rng(seed)
        self.spread = spread or size
        self.bias = bias

    def predict(self, inputs):
        truth = self.data.read_truth(inputs.times)[:, None]
        values = truth + self.bias + self.size * self.random.normal(size=truth.shape)
        if inputs.members:
            values = values + self.spread * self.random.normal(
                size=(len(truth), len(inputs.members), *truth.shape[2:])
            )
        return inputs.prediction(self.data.channels, values, members=inputs.members)


@pytest.mark.parametrize(
    ("size", "baseline", "weight", "rmse"), [(20, None, 1, 1), (1, "b", 0.5, 0.5**0.5), (0.05, "b", 0, 0.05)]
)
def test_the_choice_is_the_network_a_blend_or_the_baseline(world, size, baseline, weight, rmse):
    data = DownscalingData(world.run(variables=["t2m"]))
    chosen = choose(data, Noisy(data, 1, 0), {"a": Noisy(data, 30, 1), "b": Noisy(data, size, 2)})["t2m"]
    assert (chosen.baseline, chosen.network_weight) == (baseline, weight)
    assert chosen.scores["model"] == pytest.approx(rmse, rel=0.05)


def test_ensembles_are_chosen_by_their_crps(world):
    data = DownscalingData(world.run(variables=["t2m"], ensemble=True))
    chosen = choose(data, Noisy(data, 1, 0), {"better": Noisy(data, 0.2, 1)})["t2m"]
    assert chosen.scores["network"] == pytest.approx(np.pi**-0.5, rel=0.05)  # of a calibrated normal ensemble
    assert (chosen.baseline, chosen.network_weight) == ("better", 0)


@pytest.mark.parametrize(("spread", "blended"), [(0.2, True), (1, False)])
def test_ensembles_are_blended_only_if_that_leaves_their_spread_true(world, spread, blended):
    """Half of each has an error of √(0.4² + ½), a spread of √(spread² + ½), and either way the lowest CRPS."""
    data = DownscalingData(world.run(variables=["t2m"], ensemble=True))
    chosen = choose(data, Noisy(data, 1, 0, spread, 0.4), {"twin": Noisy(data, 1, 1, spread, 0.4)})["t2m"]
    assert (0 < chosen.network_weight < 1) == blended


def test_a_refitted_model_and_its_ridge_have_learnt_from_validation(world):
    def warmer(fine, coarse):
        fine["t2m"][100:120] += 6

    run = world.run(edit=warmer, variables=["t2m"], refit=True, train=TRAIN)
    models = trained(run)
    data = DownscalingData(run)
    inputs = data.feed.inputs(data.times("test"))
    bias = {
        name: (model.predict(inputs).mean() - data.read_truth(inputs.times)).mean()
        for name, model in models.items()
    }
    assert bias == {"holdout": pytest.approx(0, abs=0.1), "model": pytest.approx(1, abs=0.4)}
    assert not torch.equal(models["model"].network.shared_out, models["holdout"].network.shared_out)
    assert "validation split too" in describe(run.folder / "model.safetensors")


def test_a_poor_network_gives_way_to_the_ridge_in_the_model_file(world):
    network = {"name": "geoan", "width": 3, "windows": [2]}
    run = world.run(variables=["t2m"], network=network, blend=True, train=TRAIN)
    models = trained(run)
    assert json.loads((run.folder / "choice.json").read_text())["t2m"]["network_weight"] == 0
    name = models["model"].card.choice["t2m"].baseline
    assert f"t2m is from {name}" in describe(run.folder / "model.safetensors")
    data = DownscalingData(run)
    inputs = data.feed.inputs(data.times("test"))
    np.testing.assert_array_equal(
        models["model"].predict(inputs).values, baselines(run)[name].predict(inputs).values
    )
    elsewhere = replace(inputs, extra=inputs.extra | {"terrain": inputs.extra["terrain"][:, ::-1].copy()})
    np.testing.assert_array_equal(
        models["model"].predict(elsewhere).values, models["network"].predict(elsewhere).values
    )


def test_the_quantile_method_trains_and_its_blend_draws_the_same_members_for_any_times(world, monkeypatch):
    monkeypatch.setattr(linear_quantiles, "_STEPS", 5)
    run = world.run(
        method="quantiles", network={"name": "mlp", "width": 8}, variables=["t2m", "tp"], train=TRAIN
    )
    models = trained(run)
    assert models["holdout"].method.fold_weights.tolist() == [1, 0, 0, 0]
    assert models["network"].method.fold_weights.min() > 0.2
    model = models["model"]
    choice = model.card.choice["tp"].model_copy(
        update={"baseline": next(iter(model.classical)), "network_weight": 0.5}
    )
    model.card.choice["tp"] = choice
    feed = DownscalingData(run).feed
    whole = model.predict(feed.inputs(feed.times[-6:])).values[:, 0]
    one = model.predict(replace(feed.inputs(feed.times[-2:]), members=(7,))).values[:, 0]
    np.testing.assert_allclose(one[:, 0], whole[-2:, 7], rtol=1e-5, atol=1e-3)
    from_network = (whole == models["network"].predict(feed.inputs(feed.times[-6:])).values[:, 0])[
        :, :, 1
    ].all((2, 3))
    assert 0.2 < from_network.mean() < 0.8


@pytest.mark.parametrize(
    "settings",
    [{"method": "quantiles", "network": {"name": "mlp", "width": 8}, "blend": False}, {"refit": True}],
    ids=["in folds", "twice"],
)
def test_a_resumed_training_exports_the_same_bits(world, settings):
    def run_of(steps):
        train = TRAIN | {"steps": steps, "schedule": "constant", "warmup_steps": 0}
        return world.run(variables=["tp"], train=train, **settings)

    unbroken = trained(run_of(4))["model"].state_dict()
    short = run_of(2)
    trained(short)
    longer = short.model_copy(update={"model": run_of(4).model})
    resumed = trained(longer)["model"].state_dict()
    assert json.loads((longer.folder / "summary.json").read_text())["resumed_from"] == [2]
    assert all(torch.equal(resumed[name], value) for name, value in unbroken.items())
