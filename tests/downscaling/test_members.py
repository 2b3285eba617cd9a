from dataclasses import replace

import numpy as np
import pytest
import scores
import torch
import xarray as xr
from fitted import baselines
from scipy import stats

from isopleth.data.calendar import DAY, Calendar
from isopleth.data.draws import member_keys
from isopleth.data.regrid import block_means
from isopleth.downscaling import crps
from isopleth.downscaling.baselines.bias_correction import CellSeries
from isopleth.downscaling.baselines.noisy_regression import BernoulliGamma
from isopleth.downscaling.baselines.quantile_delta import delta_map
from isopleth.downscaling.networks.noise import GridNoise
from isopleth.downscaling.seasons import Trend
from isopleth.verify.pair import fair_crps

NETWORKS = {
    "stencil": {"name": "stencil", "width": 8},
    "geoan": {"name": "geoan", "width": 3, "windows": [2], "own_weights": True},
}


def members(task, times, numbers, tile=None):
    task.model.tile = tile
    inputs = replace(task.data.feed.inputs(task.times["validation"][times]), members=numbers)
    return task.model.predict(inputs).values[:, 0]


@pytest.mark.parametrize("network", NETWORKS)
def test_a_member_depends_on_no_tile_batch_or_other_member_and_keeps_the_rain(world, network):
    grid = world.grid(8, 80)
    task = world.task(0.1, fine=grid, network=NETWORKS[network], ensemble=True, conserve=True, neighbours=[1])
    whole = members(task, [0, 1, 2], (0, 1, 2, 3))
    np.testing.assert_allclose(members(task, [2], (1, 3), tile=8), whole[2:, 1::2], rtol=1e-5, atol=1e-3)
    coarse = world.coarse.read(task.times["validation"][:3])[:, None].repeat(4, 1)
    np.testing.assert_allclose(block_means(whole, grid, 4), coarse, rtol=1e-5, atol=1e-4)
    assert whole[:, :, 2].min() == 0 and np.ptp(whole, axis=1).mean((0, 2, 3)).all()

    task.model.train()  # ranks share out a batch, so a sample's members must not depend on the others
    drawn = [task.outputs(task.batch("train", x, 5 * x))["members"] for x in (np.arange(3), np.array([2]))]
    torch.testing.assert_close(drawn[0][2:], drawn[1], rtol=1e-5, atol=1e-2)


def test_noise_has_unit_variance_at_every_scale_and_no_seam():
    keys = torch.from_numpy(member_keys(0, range(2000), np.zeros((1, 1))))
    fields = torch.cat(GridNoise()(keys, torch.ones(2, 1), torch.tensor([[3, 0]]), (1, 61), period=60))
    np.testing.assert_allclose(fields.std(1), 1, atol=0.07)
    torch.testing.assert_close(fields[..., 0], fields[..., 60])
    beside, between = (fields[..., 1:] * fields[..., :-1]).mean((1, 2, 3, 4)), fields.prod(2).mean((1, 2, 3))
    assert abs(beside[0]) < 0.02 and (beside.diff()[:3] > 0).all() and between.abs().max() < 0.05


def test_the_loss_is_the_fair_crps_on_average(monkeypatch):
    monkeypatch.setattr(crps, "_FAIRNESS", 1.0)
    drawn, truth = (np.random.default_rng(k).gamma(2, size=size) for k, size in enumerate([(9000, 6), 9000]))
    expected = scores.probability.crps_for_ensemble(
        xr.DataArray(drawn), xr.DataArray(truth), "dim_1", method="fair"
    )
    found = crps.almost_fair_crps(torch.from_numpy(drawn), torch.from_numpy(truth)).mean()
    assert float(found) == pytest.approx(float(expected), rel=0.01)


def test_classical_ensembles_keep_the_rain_leave_the_sea_and_never_read_the_test(world):
    def coast(fine, coarse, spoil=0):
        fine["tp"][:, :4, :4] = np.nan
        fine["tp"][120:] += spoil

    found = []
    for edit in (coast, lambda *fields: coast(*fields, spoil=50)):
        task = world.task(edit=edit, variables=["tp"], input_variables=["tp"], ensemble=True, conserve=True)
        inputs = task.data.feed.inputs(task.data.times("test")[:2])
        found.append(
            {name: one.predict(inputs).values[:, 0] for name, one in baselines(task.data.run).items()}
        )
    assert {"quantile_delta_mapping", "ridge"} < found[0].keys()
    for name, values in found[0].items():
        np.testing.assert_array_equal(values, found[1][name])
        assert np.isnan(values[..., :4, :4]).all() and np.isnan(values).mean() == pytest.approx(1 / 12)
    for name in ("analogues", "analogue_errors", "regression", "mixture", "cascade"):
        excess = block_means(found[0][name], task.lattice.grid, 4) - inputs.fields[:, None]
        assert excess.shape[1] == 20 and np.nanmax(np.abs(excess)) < 1e-3


def test_where_the_ridge_is_sharp_its_errors_at_analogues_make_the_best_classical_ensemble(world):
    def sharp(fine, coarse):
        for fields in (fine, coarse):
            fields["tp"] = ((fields["msl"] - 1e5) / 200 + 10).clip(min=0)

    task = world.task(edit=sharp, variables=["tp", "t2m"], ensemble=True, conserve=True)
    times = task.data.times("test")
    inputs = task.data.feed.inputs(times)
    truth = task.data.read_truth(times)
    found = {}
    for name, method in baselines(task.data.run).items():
        values = method.predict(inputs).values[:, 0].swapaxes(0, 1)
        errors = fair_crps(values, truth[:, : values.shape[2]]) if method.draws else abs(values[0] - truth)
        found[name] = errors.mean((0, 2, 3))
    assert min(found, key=lambda name: found[name][0]) == "analogue_errors"
    assert (found["analogue_errors"] < 0.85 * found["ridge"]).all()


def test_bernoulli_gamma_finds_the_law_that_made_the_rain():
    rng = np.random.default_rng(0)
    guess = rng.normal(size=(6000, 1))
    truth = (rng.random(guess.shape) < 1 / (1 + np.exp(-guess))) * rng.gamma(3, np.exp(guess / 2))
    law = BernoulliGamma.of(guess, np.ones_like(guess), truth, 3.0)
    rain = law.at(np.array([0.2, 0.5, 0.9])[None, :, None], np.ones((1, 1)), np.ones((1, 1))).ravel()
    chance = 1 / (1 + np.exp(-1))
    expected = [0, *stats.gamma.isf(np.array([0.5, 0.1]) / chance, 3, scale=np.exp(0.5))]
    np.testing.assert_allclose(rain, expected, rtol=0.07)


@pytest.mark.parametrize("rain", [False, True])
def test_quantile_delta_mapping_removes_the_bias_and_keeps_each_quantiles_change(rain):
    times, truth = np.arange(2000) * DAY, np.random.default_rng(0).gamma(4, size=(2000, 2)).astype(np.float32)
    past = 2 * truth + (not rain)
    mapping = delta_map(
        1, 50, 0.01 if rain else None, CellSeries(Calendar(), times, past, truth, np.arange(2))
    )
    expected = 1.5 * truth if rain else truth + 0.5 * past
    assert np.abs(mapping(1.5 * past, Calendar(), times) - expected).mean() < 0.03


def test_a_long_run_has_its_own_warming_followed():
    months = np.arange(1200).repeat(5) + 2000 * 12
    mean = 4 * ((months - months[0]) / 1200) ** 2 + months % 12
    values = (mean + np.random.default_rng(0).normal(0, 0.5, len(months)))[:, None, None, None]
    trend = Trend.fit(months, zip(np.split(months, 8), np.split(values, 8), strict=True))
    assert np.abs(trend.at(months).ravel() - mean).mean() < 0.06
    np.testing.assert_allclose(trend.spread, 0.5, atol=0.05)
