"""Methods with their own loss and sampler, flow matching among them, and the field's reference networks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from fitted import new_data
from scipy.ndimage import gaussian_filter

import isopleth
from isopleth import IsoplethError
from isopleth.config.downscale import DownscaleConfig
from isopleth.config.messages import checked
from isopleth.model.saved import load_model

pytestmark = pytest.mark.slow

GAUSSIAN = {"method": "gaussian_errors:GaussianErrors", "ensemble": True}
UNET = {"name": "unet", "width": 8, "depth": 1}
FLOW = {"method": "flow", "network": UNET, "sampler_steps": 2}
FLOW_GEOAN = FLOW | {"network": {"name": "geoan", "width": 3, "windows": [2]}}


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.syspath_prepend(Path(__file__).parent)


class Unchanged(isopleth.Method):
    """Gives the classical start, without a look at `residual` or `fields`."""

    def __init__(self, **sizes):
        super().__init__()
        self.sizes = sizes

    def loss(self, features, target, random):
        return (features.guess - target).abs().mean()

    def predict(self, features, random):
        return features.guess


def train(task, steps, rate=0.01):
    optimizer = torch.optim.Adam(task.model.parameters(), rate, (0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    rng = np.random.default_rng(0)
    task.model.train()
    for _ in range(steps):
        batch = task.batch("train", rng.integers(task.size("train"), size=8), rng.integers(2**40, size=8))
        optimizer.zero_grad()
        (task.loss(task.outputs(batch), batch).sum() / task.loss.counts(batch).sum()).backward()
        optimizer.step()
        schedule.step()
    task.model.eval()


def inputs_of(task, members=(0, 1, 2), times=3):
    return replace(task.data.feed.inputs(task.times["validation"][:times]), members=members)


def members_of(task, **options):
    """(time, member, channel, y, x)."""
    return task.model.predict(inputs_of(task, **options)).values[:, 0]


def test_flow_matching_learns_two_modes_and_how_often_it_rains(world):
    def coins(fine, coarse):
        rng = np.random.default_rng(1)
        shape = fine["t2m"].shape
        level = 285 + 5 * rng.normal(size=(shape[0], 1, 1))
        coarse["t2m"] = level + 0 * coarse["t2m"]
        fine["t2m"] = level + rng.choice([-2, 2], shape) + 0.3 * rng.normal(size=shape)
        fine["tp"] = rng.gamma(2, 2, shape) * (rng.random(shape) < 0.4)

    settings = FLOW | {"sampler_steps": 8, "start": "interpolation", "network": UNET | {"width": 4}}
    task = world.task(edit=coins, variables=["t2m", "tp"], input_variables=["t2m"], **settings)
    level = world.coarse.read(task.times["validation"][:3])[:, :1, :1, :1]
    assert (abs(members_of(task)[:, :, 0] - level) < 1).mean() > 0.3  # normal, until it is trained
    train(task, 300)
    members = members_of(task, members=tuple(range(6)))
    anomaly = members[:, :, 0] - level
    rain = members[:, :, 1]
    assert (abs(anomaly) < 1).mean() < 0.08
    assert abs(anomaly).mean() == pytest.approx(2, abs=0.2)
    assert (anomaly > 0).mean() == pytest.approx(0.5, abs=0.06)
    assert (rain > 0.1).mean() == pytest.approx(0.4, abs=0.06)
    assert rain.mean() == pytest.approx(1.6, rel=0.2)


def test_a_new_flow_spreads_heavy_rain_more_even_as_a_root(world):
    def showers(fine, coarse):
        shape = fine["tp"].shape
        root = np.resize([1.0, 4.0], shape[0])[:, None, None]
        coarse["tp"] = root**2 + 0 * coarse["tp"]
        fine["tp"] = (root + 0.1 * np.random.default_rng(1).normal(size=shape)) ** 2

    task = world.task(edit=showers, variables=["tp"], start="interpolation", **FLOW)
    light, heavy = sorted(np.sqrt(members_of(task, members=tuple(range(8)), times=2)).std((1, 2, 3, 4)))
    assert heavy / light == pytest.approx(np.sqrt((0.4 + 0.6 * 4 / 2.5) / (0.4 + 0.6 / 2.5)), rel=0.05)


@pytest.mark.parametrize("network", [UNET, {"name": "geoan", "width": 18, "windows": [2]}])
def test_flow_matching_learns_how_neighbours_correlate(world, network):
    def smooth(fine, coarse):
        noise = np.random.default_rng(1).normal(size=fine["t2m"].shape)
        coarse["t2m"] = coarse["t2m"][:, :1, :1] + 0 * coarse["t2m"]
        fine["t2m"] = coarse["t2m"][:, :1, :1] + 5 * gaussian_filter(noise, (0, 1, 1), mode="wrap")

    settings = FLOW | {"sampler_steps": 6, "start": "interpolation", "network": network}
    task = world.task(edit=smooth, factor=2, variables=["t2m"], **settings)
    train(task, 700)
    level = world.coarse.read(task.times["validation"][:3])[:, :1, :1, :1]
    anomaly = members_of(task, members=tuple(range(6)))[:, :, 0] - level
    correlation = np.corrcoef(anomaly[..., 1:].ravel(), anomaly[..., :-1].ravel())[0, 1]
    assert correlation == pytest.approx(np.exp(-1 / 4), abs=0.08)
    assert anomaly.std() == pytest.approx(5 / np.sqrt(4 * np.pi), rel=0.15)


def test_an_own_method_learns_a_spread_that_grows_with_height(world):
    height = world.fields(world.grid())[1]
    spread = 0.5 + height / 500

    def noisy(fine, coarse):
        noise = np.random.default_rng(1).normal(size=fine["t2m"].shape)
        coarse["t2m"] = coarse["t2m"][:, :1, :1] + 0 * coarse["t2m"]
        fine["t2m"] = coarse["t2m"][:, :1, :1] + spread * noise

    task = world.task(edit=noisy, variables=["t2m"], start="interpolation", **GAUSSIAN)
    train(task, 100)
    drawn = members_of(task, members=tuple(range(100)))[:, :, 0].std(1).mean(0)
    assert np.abs(drawn / spread - 1).mean() < 0.1


@pytest.mark.parametrize("network", [UNET, {"name": "deepesd", "filters": [8, 4]}])
def test_a_reference_network_learns_what_interpolation_misses(world, network):
    task = world.task(network=network, variables=["t2m"], train={"loss": "mse"})
    truth = world.fine.read(task.times["validation"][:3])[:, :1]
    before = np.std(world.predict(task) - truth)
    train(task, 80)
    assert np.std(world.predict(task) - truth) < 0.3 * before


@pytest.mark.parametrize("settings", [GAUSSIAN, FLOW, FLOW_GEOAN], ids=["own", "flow", "flow_geoan"])
def test_members_depend_on_no_tile_batch_or_other_member(world, settings):
    task = world.task(noise=0.03, fine=world.grid(12, 160), start="interpolation", conserve=True, **settings)
    whole = members_of(task)
    assert whole[:, :, 0].std(1).min() > 0
    close = {"rtol": 1e-4, "atol": 2e-2}
    np.testing.assert_allclose(members_of(task, members=(2,), times=1), whole[:1, 2:], **close)
    task.model.tile = 32
    np.testing.assert_allclose(members_of(task), whole, **close)

    def losses(indices):
        indices = np.array(indices)
        return task.outputs(task.batch("train", indices, indices + 77))["loss"]

    task.model.train()
    torch.testing.assert_close(losses([3, 5])[1:], losses([5]), rtol=1e-3, atol=1e-3)


def test_a_file_never_chooses_the_method_to_run(world, tmp_path):
    task = world.task(noise=0.1, **GAUSSIAN)
    path = tmp_path / "model.safetensors"
    task.model.export(path)
    with pytest.raises(IsoplethError, match=r"gaussian_errors:GaussianErrors\. If you trust that code"):
        load_model(path)
    loaded = load_model(path, GAUSSIAN["method"])
    inputs = loaded.feed(new_data(input=[world.coarse])).inputs(task.times["validation"][:3])
    np.testing.assert_array_equal(
        loaded.predict(replace(inputs, members=(0, 1, 2))).values[:, 0], members_of(task)
    )


def test_a_method_gets_its_sizes_and_a_change_of_the_climate(world):
    task = world.task(method="test_own_methods:Unchanged", start="interpolation")
    sizes = {"inputs": 3, "outputs": 3, "statics": 2, "patterns": 0, "factor": 4, "shape": (3, 4)}
    assert task.model.network.sizes == sizes | {"channels": ["t2m", "msl", "tp"]}
    today = inputs_of(task, members=None)
    warmer = today.fields + np.array([3, 0, 0], np.float32)[:, None, None]
    future = replace(today, fields=warmer, extra=today.extra | {"unchanged": today.fields})
    change = task.model.predict(future).mean() - task.model.predict(today).mean()
    np.testing.assert_allclose(change[:, 0], 3, atol=1e-3)
    np.testing.assert_allclose(change[:, 2], 0, atol=1e-3)
    with pytest.raises(
        IsoplethError, match=r"`loss` of .* gave shape \(\), where \(8, 3, 12, 16\) is needed"
    ):
        task.outputs(task.batch("train", np.arange(8), np.arange(8)))


def test_a_method_that_draws_needs_an_ensemble(world):
    with pytest.raises(IsoplethError, match="needs `ensemble: true`"):
        world.task(method=GAUSSIAN["method"])


def config_of(**settings):
    return checked(DownscaleConfig, {"task": "downscale", "input": "a", "target": "b"} | settings)


def test_methods_share_their_baselines():
    own = config_of(method={"name": "custom", "path": "mine:Mine", "options": {"width": 3}}, ensemble=True)
    assert own.network.arguments() == {"width": 3}
    assert own.baseline_settings() == config_of(**FLOW).baseline_settings()
    assert own.fit_settings() == config_of(ensemble=True).fit_settings()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "flows"}, "'correction', 'quantiles' or 'flow'"),
        ({"method": "flow", "network": {"name": "stencil"}}, "`unet` or `geoan`"),
        ({"method": "flow", "ensemble": False}, "neither `ensemble: false`"),
        ({"network": {"name": "deepesd"}, "train": {"tile": 8}}, "whole domain"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(IsoplethError, match=message):
        config_of(**settings)
