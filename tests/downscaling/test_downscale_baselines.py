from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import xarray as xr
from fitted import baselines
from studies import build

from isopleth import open_store
from isopleth.config.load import load_config
from isopleth.data.calendar import HOUR, Calendar
from isopleth.data.grid import Grid
from isopleth.data.variables import Channel
from isopleth.downscaling.baselines.bias_correction import CellSeries, LapseRate, mean_errors, quantile_map
from isopleth.downscaling.baselines.ridge_problems import least_squares_problems, penalties_of, tune
from isopleth.downscaling.data import DownscalingData

CONFIGS = Path(__file__).parents[2] / "config"


def predictions(run):
    pairs = DownscalingData(run)
    inputs = pairs.feed.inputs(pairs.times("test"))
    return {name: method.predict(inputs).mean() for name, method in baselines(run).items()}, pairs.truth.read(
        inputs.times
    )


def samples(truth_of):
    times = np.arange(400) * 6 * HOUR
    fields = np.random.default_rng(0).normal(size=(400, 6)).astype(np.float32)
    return CellSeries(Calendar(), times, fields, truth_of(fields, times[:, None]), np.arange(6))


def corrected(choice, train):
    return choice(train)(train.interpolated, train.calendar, train.times)


def test_the_lapse_rate_is_recovered():
    rise, grid = np.array([[-300.0, 0, 200], [50, 100, -80]]), Grid(np.arange(2.0), np.arange(3.0))
    feed = SimpleNamespace(terrain=[rise], store=SimpleNamespace(grid=grid, static={"orog": 0 * rise}))
    train = samples(lambda fields, _: fields - 0.004 * rise.ravel())
    data = SimpleNamespace(feed=feed, statics=["orog"], domain=grid)
    fitted, standard = (corrected(one, train) for one in LapseRate.choices(train, Channel.of("t2m"), data))
    np.testing.assert_allclose(fitted, train.truth, atol=1e-5)
    np.testing.assert_allclose(standard, train.interpolated - 0.0065 * rise.ravel(), atol=1e-5)


def test_a_bias_that_follows_the_day_is_removed():
    train = samples(lambda fields, times: fields + np.arange(6) * (times % (24 * HOUR) == 12 * HOUR))
    overall, by_hour = (corrected(partial(mean_errors, bins), train) for bins in [(1, 1), (8, 1)])
    np.testing.assert_allclose(by_hour, train.truth, atol=1e-5)
    np.testing.assert_allclose(overall, train.interpolated + np.arange(6) / 4, atol=1e-5)


def test_quantile_mapping_finds_a_monotone_relation_despite_gaps():
    train = samples(lambda fields, _: np.sinh(fields) + np.arange(6))
    train.truth[::5, 0] = np.nan
    probe = np.linspace(-1.5, 1.5, 7)[:, None] * np.ones(6)
    mapped = quantile_map(40, train)(probe, None, None)
    np.testing.assert_allclose(mapped, np.sinh(probe) + np.arange(6), atol=0.03)


def test_each_fine_cell_is_regressed_on_the_times_at_which_it_is_known():
    torch.manual_seed(0)
    features, residuals = torch.randn(60, 5).double(), torch.randn(60, 1, 4).double()
    residuals[::4, 0, 1] = residuals[:, 0, 3] = torch.nan
    systems = [
        one.system()
        for _, one in least_squares_problems(np.arange(1), features[None], residuals[None], [40, 60])
    ]
    solved = sum((gram + 0.1 * torch.eye(5))[0].inverse() @ cross[0] for gram, cross in systems)
    assert not solved[:, 3].any()
    for column, weights in enumerate(solved.T[:3]):
        known = residuals[:40, 0, column].isfinite()
        x, y = features[:40][known].numpy(), residuals[:40, 0, column][known].numpy()
        stacked = np.vstack([x, np.sqrt(0.1 * len(x)) * np.eye(5)])
        np.testing.assert_allclose(weights, np.linalg.lstsq(stacked, np.append(y, np.zeros(5)))[0], atol=1e-7)


def test_the_methods_rank_as_the_data_was_made(world):
    found, truth = predictions(world.run())
    assert list(found) == ["bilinear", "lapse_rate", "pixel_bias", "quantile_mapping", "ridge"]
    rmse = {name: np.sqrt(np.mean((fields - truth) ** 2, (0, 2, 3))) for name, fields in found.items()}
    assert rmse["ridge"][0] < 0.5 * rmse["lapse_rate"][0] < 0.35 * rmse["bilinear"][0]
    assert (rmse["ridge"] <= np.min(list(rmse.values()), 0)).all()
    assert all(fields[:, 2].min() >= 0 for fields in found.values())

    coarse = open_store(world.coarse.path).msl[-len(truth) :]
    expected = coarse.interp(latitude=world.fine.grid.y[2:-2], longitude=world.fine.grid.x[2:-2])
    np.testing.assert_allclose(found["bilinear"][:, 1, 2:-2, 2:-2], expected, rtol=1e-6)


def test_no_method_reads_the_test_truth(world):
    def spoil(fine, _):
        for field in fine.values():
            field[120:] += 50

    settings = {"variables": ["t2m", "tp"], "input_variables": ["t2m"], "conserve": True}
    honest, spoilt = (predictions(world.run(edit=edit, **settings))[0] for edit in (None, spoil))
    assert [fields.shape[1] for fields in honest.values()] == [1, 1, 2, 1, 2]
    for name in honest:
        np.testing.assert_array_equal(honest[name], spoilt[name])


@pytest.mark.parametrize("in_mm", [False, True])
def test_a_new_model_is_the_ridge_baseline_with_rain_fitted_as_suits_it(world, in_mm):
    def rain(fine, coarse):
        """Exactly linear in the coarse rain, or in its logarithm."""
        share, wet = (
            np.random.default_rng(0).uniform(0.5, 1.5, (12, 16)),
            coarse["tp"].repeat(4, 1).repeat(4, 2),
        )
        fine["tp"] = share * wet if in_mm else np.expm1(share * np.log1p(wet))

    task = world.task(variables=["t2m", "tp"], input_variables=["t2m", "tp"], edit=rain)
    assert task.model.guess.in_mm.flatten().tolist() == [False, in_mm]
    inputs = task.data.feed.inputs(task.times["validation"][:3])
    np.testing.assert_allclose(
        world.predict(task), baselines(task.data.run)["ridge"].predict(inputs).mean(), rtol=1e-6, atol=1e-5
    )


@pytest.mark.parametrize("name", ["europe", "uk", "efas", "western-usa"])
def test_the_example_configs_load(name):
    assert load_config(CONFIGS / f"{name}.yaml").models["downscaler"].first_guess.endswith("ridge")


def test_twenty_days_are_enough_to_match_the_ridge(real_data, tmp_path):
    config = load_config(CONFIGS / "uk.yaml", {"data_dir": str(real_data), "results_dir": str(tmp_path)})
    config = config.changed(
        {"models": {"downscaler": {"train": {"steps": 20}}}, "evaluation": {"keep_baselines": True}}
    )
    build(config, through="predict")
    truth = open_store(config.layout.store("era5")).t2m
    for path in (
        config.layout.prediction("downscaler"),
        config.layout.baselines("downscaler") / "ridge.zarr",
    ):
        found, wanted = xr.align(open_store(path).t2m, truth)
        assert found.shape == (144, 32, 48)
        assert np.sqrt(((found - wanted) ** 2).weighted(np.cos(np.deg2rad(found.latitude))).mean()) < 0.31


def test_a_target_that_nothing_explains_gets_no_more_than_its_mean():
    """With more features than times, the error is level at weak penalties, and a search from there finds no way out."""
    random = np.random.default_rng(0)
    features = np.concatenate([random.normal(size=(6, 36, 60)), np.ones((6, 36, 1))], 2)
    truth = torch.from_numpy(random.normal(size=(6, 36, 1, 4)))
    [(_, problems)] = least_squares_problems(np.arange(6), torch.from_numpy(features), truth, [28, 36])
    traits = np.eye(1, 10).repeat(60, 0)
    weights = problems.solve(penalties_of(traits, tune([problems], traits, torch.ones(6).double())))
    assert weights[:, :-1].square().sum(1).mean() < 0.01
