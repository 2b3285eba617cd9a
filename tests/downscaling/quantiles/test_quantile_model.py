"""The quantile method as a whole, on the made-up world."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fitted import baselines

from isopleth.config.downscale import DownscaleConfig
from isopleth.data.regrid import block_means
from isopleth.downscaling.quantiles import model as quantile_model
from isopleth.downscaling.quantiles import record
from isopleth.downscaling.quantiles.places import interpolate
from isopleth.model.batch import Batch
from isopleth.model.saved import load_model

SMALL = {"method": "quantiles", "network": {"name": "mlp", "width": 8}}
GEOAN = {"method": "quantiles", "network": {"name": "geoan", "width": 3, "windows": [2]}}


def members(model, inputs, **changes):
    return model.predict(replace(inputs, **changes)).values[:, 0]


def calibrated(task):
    task.model.load_state_dict(task.calibrate(task.model.state_dict()))
    return task.model


def test_the_method_has_defaults_of_its_own_that_settings_override():
    base = {"task": "downscale", "input": "a", "target": "b", "method": "quantiles"}
    config = DownscaleConfig(**base, train={"learning_rate": 1})
    assert (config.network.name, config.ensemble, config.refit) == ("mlp", True, True)
    assert (config.train.learning_rate, config.train.batch_size) == (1, 128)
    assert config.model_dump(exclude_unset=True) == base | {"train": {"learning_rate": 1}}
    assert DownscaleConfig.model_validate_json(config.model_dump_json()).train == config.train.model_copy(
        update=dict(config.train)
    )
    assert DownscaleConfig(**base, train={"epochs": 2}).train.total_steps(128) == 2
    assert DownscaleConfig(task="downscale", input="a", target="b").train.batch_size == 16


@pytest.mark.parametrize(
    "settings",
    [{"ensemble": False}, {"start": "ridge"}, {"network": {"name": "stencil"}}, {"train": {"tile": 8}}],
)
def test_settings_of_the_other_method_are_refused(settings):
    with pytest.raises(ValueError, match="method: quantiles"):
        DownscaleConfig(task="downscale", input="a", target="b", method="quantiles", **settings)


def test_interpolation_is_exact_for_a_plane_and_wraps():
    rows, columns = torch.meshgrid(torch.arange(4.0), torch.arange(6.0), indexing="ij")
    table = torch.stack([10 * rows + columns, 100 + 10 * rows + columns])[..., None]
    index = torch.tensor([[[1.25, 2.5], [-3.0, 5.5]]])
    assert interpolate(table, torch.tensor([1]), index).flatten().tolist() == [115, 105]
    assert interpolate(table, torch.tensor([0]), index, wraps=True).flatten().tolist() == [15, 2.5]


@pytest.mark.parametrize("settings", [SMALL, GEOAN], ids=["mlp", "geoan"])
def test_a_member_does_not_depend_on_what_else_is_asked_for(world, monkeypatch, tmp_path, settings):
    task = world.task(0.05, patterns=2, **settings)
    model = calibrated(task)
    times = task.data.times("test")
    whole = members(model, task.data.feed.inputs(times), members=(0, 1, 2))
    model.export(tmp_path / "model.safetensors")
    monkeypatch.setattr(quantile_model, "CASES_AT_ONCE", 50)
    one = members(load_model(tmp_path / "model.safetensors"), task.data.feed.inputs(times[5:6]), members=(2,))
    np.testing.assert_allclose(one[0, 0], whole[5, 2], rtol=1e-5, atol=1e-3)
    assert np.abs(whole[:, 0] - whole[:, 1]).mean((0, 2, 3)).min() > 0.01
    assert whole[:, :, 2].min() == 0


def test_the_untrained_model_is_a_calibrated_ridge_that_leaves_the_sea_missing(world):
    def coast(fine, coarse):
        fine["t2m"][:, :4, :4] = np.nan
        fine["t2m"][::2, 5, 5] = np.nan

    task = world.task(edit=coast, variables=["t2m"], **SMALL)
    times = task.data.times("test")
    drawn = members(calibrated(task), task.data.feed.inputs(times))
    truth = task.data.read_truth(times)
    assert np.isnan(drawn[..., :4, :4]).all() and np.isnan(drawn).mean() == pytest.approx(1 / 12)
    error = np.sqrt(np.nanmean((drawn.mean(1) - truth) ** 2))
    assert error < 0.2 * np.nanstd(truth)
    assert np.sqrt(np.nanmean(drawn.var(1, ddof=1))) == pytest.approx(error, rel=0.3)


def test_members_keep_block_means_if_asked(world):
    task = world.task(0.05, conserve=True, **SMALL)
    inputs = task.data.feed.inputs(task.data.times("test")[:2])
    means = block_means(members(calibrated(task), inputs), task.data.grid, 4)
    np.testing.assert_allclose(
        means, np.broadcast_to(inputs.fields[:, None], means.shape), rtol=1e-5, atol=1e-3
    )


@pytest.mark.parametrize("refit", [True, False])
def test_a_network_learns_nothing_from_its_own_fold(world, refit):
    task = world.task(0.05, refit=refit, **SMALL)
    folds = task.record.folds
    assert set(folds[task.record.validating]) == ({0} if refit else {-1})
    assert task.size("train") == (120 if refit else 100)
    indices = np.flatnonzero(folds[task.rows["train"]] == 2)
    batch = task.batch("train", indices, indices)
    task.model.train()
    task.loss(task.outputs(batch), batch).sum().backward()
    for weight in task.model.parameters():
        assert weight.grad.flatten(1).any(1).tolist() == [True, True, False, True]


def test_the_holdout_never_reads_validation_and_nothing_reads_the_test(world):
    def quantiles(spoilt):
        def spoil(fine, coarse):
            fine["t2m"][spoilt] += 0.3 * np.arange(16)

        task = world.task(edit=spoil, variables=["t2m"], **SMALL)
        model = task.model
        features = model.read(task.record.weather, np.arange(4), model.places, np.arange(50)[None])
        return model.method.fold_quantiles(features)[..., 8].detach()

    clean = quantiles(slice(0))
    assert torch.equal(quantiles(slice(120, None)), clean)
    change = (quantiles(slice(100, 120)) - clean).abs().mean((1, 2, 3))
    assert change[0] < 0.2 * change[1:].min()  # validation still sets the units and the ridges' penalty


def test_a_long_record_is_held_in_runs_of_both_splits(world, monkeypatch):
    monkeypatch.setattr(record, "_MOST_VALUES", 0)
    monkeypatch.setattr(record, "_FEWEST_TIMES", 32)
    held = world.task(**SMALL).record
    assert held.validating.sum() == 20 and 16 < (~held.validating).sum() <= 32
    assert set(held.folds) == {0, 1, 2, 3}


def test_a_step_never_waits_for_the_device(world):
    task = world.task(0.1, patterns=2, **SMALL)
    batch = task.batch("train", np.arange(2), np.arange(2))
    task.model.train().to("meta")
    parts = [
        {name: x.to("meta") for name, x in part.items()}
        for part in (batch.inputs, batch.targets, batch.weights)
    ]
    batch = Batch(*parts, batch.origins)
    task.loss.to("meta")(task.outputs(batch), batch).sum().backward()
    assert all(weight.grad.is_meta for weight in task.model.parameters())


def test_a_warmer_climate_reaches_the_members_through_the_ridges(world):
    task = world.task(0.3, variables=["t2m"], input_variables=["t2m"], **SMALL)
    inputs = task.data.feed.inputs(task.data.times("test")[:2])
    warmer = members(task.model, inputs, fields=inputs.fields + 30, extra={"unchanged": inputs.fields})
    np.testing.assert_allclose(warmer - members(task.model, inputs), 30, rtol=0.03)


@pytest.mark.slow
def test_every_baseline_learns_from_validation_once_it_is_tuned(world, monkeypatch):
    from isopleth.downscaling.baselines import linear_quantiles
    from isopleth.downscaling.data import DownscalingData
    from isopleth.model.fitting import load_baselines

    def wetter(fine, coarse):
        fine["tp"][100:120] += 20

    monkeypatch.setattr(linear_quantiles, "_STEPS", 5)
    run = world.run(edit=wetter, variables=["tp"], input_variables=["tp"], **SMALL)
    refitted = baselines(run)
    data = DownscalingData(run.held_out())
    inputs = data.feed.inputs(data.times("test"))
    held_out = load_baselines(data)
    assert {"ridge", "mixture", "linear_quantiles", "quantile_mapping"} < held_out.keys() == refitted.keys()
    for name in held_out.keys() - {"bilinear", "lapse_rate"}:
        change = refitted[name].predict(inputs).mean() - held_out[name].predict(inputs).mean()
        assert np.abs(change).mean() > 0.02, name
        assert change.mean() > 1 or name not in ("pixel_bias", "quantile_mapping")


@pytest.mark.parametrize("settings", [SMALL, GEOAN], ids=["mlp", "geoan"])
def test_a_samples_loss_does_not_depend_on_its_batch(world, settings):
    task = world.task(0.1, **settings)
    task.model.train()  # ranks divide a batch, so noise and dropout must follow each sample's seed
    whole, last = (task.outputs(task.batch("train", x, 5 * x))["loss"] for x in (np.arange(3), np.array([2])))
    torch.testing.assert_close(whole[2:], last, rtol=1e-3, atol=1e-3)


def test_sixteen_bits_still_hold_the_detail_of_a_pressure(world):
    task = world.task(variables=["msl"], **GEOAN)
    batch = task.batch("validation", np.arange(4), np.arange(4))
    exact = task.outputs(batch)["mean"]
    with torch.autocast("cpu", torch.bfloat16):
        halved = task.outputs(batch)
    halved["loss"].sum().backward()
    torch.testing.assert_close(halved["mean"], exact, rtol=0, atol=0.05)
