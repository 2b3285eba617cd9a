from dataclasses import replace

import numpy as np
import pytest
import torch
from fitted import check, new_data, prepare, reports_of, with_reports

from isopleth.assimilation.blending import blended_tiles
from isopleth.assimilation.networks.stations import sample_bilinear
from isopleth.data.grid import Grid
from isopleth.data.report_store import write_reports
from isopleth.data.store import Store
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError
from isopleth.model.saved import load_model

pytestmark = pytest.mark.slow

BOTH = {"observations": ["reports", "images"], "history": [1, 2]}
STARTED = {"network": {"name": "fuxi_da", "width": 4, "detail": 4}}
FUXI = {"network": {"name": "fuxi_da", "width": 4, "detail": 0}, "start": "none"}
KINDS = pytest.mark.parametrize(
    "settings",
    [BOTH, BOTH | FUXI, BOTH | STARTED],
    ids=["covariance", "published", "started"],
)


@KINDS
def test_an_analysis_reads_nothing_later_than_its_time(build_run, shaken, settings):
    task = shaken(build_run(**settings))
    times = task.data.times("test")[:6]
    inputs = task.feed.inputs(times)
    whole = task.model.predict(inputs)
    cut = task.model.predict(task.feed.inputs(times[2:3]))
    later = reports_of(inputs).values + 3.0 * (reports_of(inputs).time > times[2])[:, None]
    changed = task.model.predict(with_reports(inputs, replace(reports_of(inputs), values=later)))
    for name in ("values", "spread"):
        np.testing.assert_allclose(getattr(cut, name)[0], getattr(whole, name)[2], rtol=1e-5, atol=1e-4)
        np.testing.assert_allclose(getattr(changed, name)[:3], getattr(whole, name)[:3], rtol=1e-5, atol=1e-4)
    assert np.abs(changed.mean()[3] - whole.mean()[3]).max() > 1e-2
    assert whole.mean()[:, 2].min() >= 0 and whole.spread.min() > 0


@KINDS
def test_the_saved_model_predicts_what_training_saw(build_run, shaken, settings, tmp_path):
    task = shaken(build_run(**settings))
    task.model.export(tmp_path / "model.safetensors")
    model = load_model(tmp_path / "model.safetensors")
    stores = [task.data.run.store(name) for name in settings["observations"]]
    feed = model.feed(new_data(background=[task.feed.store], observations=stores))
    indices = np.array([5, 9])
    trained = task.outputs(task.batch("validation", indices, indices))["mean"].detach() * model.error
    predicted = model.predict(feed.inputs(task.samples["validation"][indices])).mean()
    np.testing.assert_allclose(predicted, model.scaling.restore(trained), rtol=1e-5, atol=1e-4)
    assert sum(row["used"] for row in model.notes()["feedback"]) in range(130, 160)


@KINDS
def test_a_sample_depends_on_its_index_and_seed_alone(build_run, shaken, settings):
    task = shaken(build_run(**settings, fresh_reports=0.7, train={"tile": [8, 10]}))
    task.model.double()
    indices, seeds = np.arange(0, 96, 8), np.arange(12)

    def outputs(chosen):
        batch = task.batch("train", indices[chosen], seeds[chosen])
        return task.outputs(replace(batch, inputs=task.model.on_device(batch.inputs)))

    together = outputs(slice(None))
    for k in range(0, 12, 3):
        torch.testing.assert_close(outputs([k])["mean"][0], together["mean"][k], rtol=0, atol=1e-9)
    (together["mean"].square().sum() + together["spread"].sum()).backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in task.model.parameters())


@pytest.mark.parametrize("settings", [BOTH, BOTH | STARTED])
def test_the_control_is_blind(build_run, shaken, settings):
    task = shaken(build_run(**settings, control=True))
    batch = task.batch("train", np.arange(4), np.arange(4))
    assert batch.inputs["station_inverse_error"].numel() == 0 and batch.inputs["satellite"].isnan().all()
    task.outputs(batch)["mean"].sum().backward()
    assert all(weight.grad is None or weight.grad.isfinite().all() for weight in task.model.parameters())
    inputs = task.feed.inputs(task.data.times("test")[:2])
    blind = replace(inputs, observations={})
    np.testing.assert_array_equal(task.model.predict(inputs).mean(), task.model.predict(blind).mean())


def test_a_missing_radiance_differs_from_an_average_one(build_run, shaken):
    task = shaken(build_run(observations="images", **FUXI))
    inputs = task.feed.inputs(task.data.times("test")[:1])
    results = []
    for value in (np.nan, task.model.satellite.weights[0, 0].item()):
        inputs.observations["satellite"].held[inputs.times[0]][0] = value
        results.append(task.model.predict(inputs).mean())
    assert np.abs(results[0] - results[1])[:, 0].max() > 1e-3


def test_a_gap_in_the_background_stays_a_gap_and_spoils_nothing_else(build_run, shaken):
    task = shaken(build_run())
    inputs = task.feed.inputs(task.data.times("test")[:1])
    inputs.fields[0, 0, 3:7, 4:9] = np.nan
    np.testing.assert_array_equal(np.isnan(task.model.predict(inputs).mean()), np.isnan(inputs.fields))


def test_tiles_come_from_the_list_and_keep_their_share_of_the_area(build_run):
    task = prepare(build_run(**FUXI, train={"tile": 4, "tiles": [[0, 1], [4, 9]]}))
    batch = task.batch("validation", np.arange(12), np.arange(12))
    assert {tuple(origin) for origin in batch.origins.tolist()} == {(0, 1), (4, 9)}
    for (row, column), weights in zip(batch.origins, batch.weights["mean"], strict=True):
        np.testing.assert_allclose(
            weights[0], task.data.grid.weights[row : row + 4, column : column + 4], 1e-6
        )
    assert task.loss.names == ["mean", "spread"]


def test_fresh_reports_have_the_stated_error(build_run):
    task = prepare(build_run(fresh_reports=1.0))
    batch = task.batch("train", np.arange(60), np.arange(60))

    errors = batch.targets["mean"] - task.scaling(batch.inputs["background"]) / task.error
    exact = sample_bilinear(errors[:, :2].permute(0, 2, 3, 1), batch.inputs["station_cell"])
    inverse_error = batch.inputs["station_inverse_error"][:, :, 0]
    noise = ((batch.inputs["station_departure"][:, :, 0] - exact) * inverse_error)[inverse_error > 0]
    assert noise.std() == pytest.approx(1, abs=0.05)
    assert len(batch.inputs["station_cell"].flatten(0, 1).unique(dim=0)) > 200  # 40 are real


def test_calibration_matches_the_spread_to_the_validation_error(build_run, shaken):
    task = shaken(build_run())
    task.model.load_state_dict(task.calibrate(task.model.state_dict()))
    times = task.samples["validation"]
    found = task.model.predict(task.feed.inputs(times))
    error = found.mean() - task.data.truth.read(times, task.feed.channels)
    ratio = np.sqrt((found.spread[:, 0, 0] ** 2).mean((0, 2, 3)) / (error**2).mean((0, 2, 3)))
    assert ratio[:2] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(40, 150), (5, 7), (70, 33)])
def test_tile_weights_sum_to_one(shape, periodic):
    grid = Grid(np.linspace(-60, 60, shape[0]), np.arange(shape[1]) * (360 / shape[1] if periodic else 1.0))
    total = np.zeros(shape)
    for tile in blended_tiles(grid, 32):
        assert len(set(tile.columns)) == len(tile.columns)
        total[tile.rows[:, None], tile.columns] += tile.weight
    np.testing.assert_allclose(total, 1, 1e-6)


@pytest.mark.parametrize("settings", [{}, FUXI])
def test_tiles_agree_with_a_whole_pass(build_run, shaken, settings):
    task = shaken(build_run(shape=(6, 384), spacing=0.5, stations=120, **settings))
    inputs = task.feed.inputs(task.data.times("test")[:1])
    whole = task.model.predict(inputs).mean()[0, 1]
    task.model.tile = 192
    tiled = task.model.predict(inputs).mean()[0, 1]
    assert np.abs(tiled - whole).max() < 0.02 * (whole - inputs.fields[0, 1]).std()


def test_a_report_reaches_across_the_first_meridian(build_run, shaken):
    task = shaken(build_run(shape=(8, 96), spacing=3.75, **FUXI))
    inputs = task.feed.inputs(task.data.times("test")[:1])
    one = replace(reports_of(inputs).take([0]), latitude=np.zeros(1), longitude=np.ones(1))
    one = replace(one, station=np.array(["new"], object), values=inputs.fields[:, :2, 4, 0])
    change = (
        task.model.predict(with_reports(inputs, one)).mean()
        - task.model.predict(with_reports(inputs, None)).mean()
    )
    by_column = np.abs(change[0, 1]).max(0)
    assert by_column[-1] > 0.1 * by_column.max() > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"observations": "images"}, "no stations, which the covariance network needs"),
        ({"observations": "first"}, "neither satellite nor products nor stations"),
        ({"target": "reports"}, "target must name gridded fields"),
        ({"variables": "tp"}, "assimilates none of them"),
        ({"variables": "t2n"}, "Did you mean 't2m'"),
        ({"train": {"tile": 13}}, "larger than the domain"),
        ({"days": 33}, "splits.test"),
        ({"forecast_steps": 2}, "needs `forecast`"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_training(build_run, settings, message):
    with pytest.raises(IsoplethError, match=message):
        check(build_run(**settings))


def test_reports_at_other_times_are_refused_with_the_remedy(build_run):
    run = build_run()
    reports = reports_of(prepare(run).feed)
    write_reports(run.layout.store("reports"), [replace(reports, time=reports.time - 3600)])
    with pytest.raises(IsoplethError, match="time_zone"):
        check(run)


def test_new_data_that_does_not_fit_is_refused(build_run, tmp_path):
    tied, free = prepare(build_run()), prepare(build_run(**FUXI))
    old, reports = tied.feed.store, tied.data.run.store("reports")

    def background(name, grid=old.grid, channels=old.channels, shift=0, static=None):
        fields = old.read(old.times[:2], channels) + shift
        frame = {"grid": grid, "calendar": old.calendar, "times": old.times[:2], "channels": channels}
        write_store(tmp_path / name, **frame, blocks=[fields], static=static)
        return {"background": [Store(tmp_path / name)], "observations": [reports]}

    moved = Grid(old.grid.y, old.grid.x + 4)
    for model, sources, message in [
        (tied.model, background("a", channels=old.channels[1:]), "lacks t2m"),
        (tied.model, background("b", moved), "that grid alone"),
        (free.model, background("c", moved), "skill there is unknown.*--other-grid"),
        (free.model, background("c", moved) | {"other_grid": True}, "add orog"),
        (free.model, background("g", shift=100), "t2m runs from .* --extrapolate"),
        (free.model, background("d", Grid(old.grid.y * 2, old.grid.x * 2)), "needs cells of about"),
        (free.model, background("e") | {"observations": [old]}, "it reads stations"),
    ]:
        with pytest.raises(IsoplethError, match=message):
            model.feed(new_data(**sources))
    terrain = {tied.data.truth.static_channels[0]: tied.feed.static["orog"]}
    feed = free.model.feed(new_data(True, True, **background("f", moved, shift=100, static=terrain)))
    assert np.isfinite(free.model.predict(feed.inputs(feed.times)).mean()).all()


def test_reports_outside_the_grid_are_refused_and_those_used_are_counted(build_run, tmp_path):
    task = prepare(build_run())
    reports, times = reports_of(task.feed), task.data.times("test")[:3]
    write_reports(tmp_path / "far", [replace(reports, latitude=reports.latitude + 50)])
    with pytest.raises(IsoplethError, match="no report lies in the grid"):
        task.model.feed(new_data(background=[task.feed.store], observations=[tmp_path / "far"]))
    some = reports.take(
        np.concatenate(
            [np.flatnonzero(reports.time == time)[:n] for time, n in zip(times, [3, 0, 7], strict=True)]
        )
    )
    assert task.model.predict(with_reports(task.feed.inputs(times), some)).counts[
        "reports_used"
    ].tolist() == [3, 0, 7]


@KINDS
def test_16_bit_products_leave_the_analysis_in_32_bits(build_run, shaken, settings):
    task = shaken(build_run(**settings))
    batch = task.batch("train", np.arange(2), np.arange(2))
    exact = task.outputs(batch)["mean"]
    with torch.autocast("cpu", torch.bfloat16):
        rough = task.outputs(batch)["mean"]
    rough.sum().backward()
    assert rough.dtype == torch.float32 and (rough - exact).abs().mean() < 0.02


class Pointwise(torch.nn.Conv2d):
    def __init__(self, channels, context, observation_channels):
        super().__init__(channels + context + observation_channels, channels, 1)

    def forward(self, background, observations):
        return super().forward(torch.cat([background, observations], 1))


def test_a_custom_network_need_not_estimate_its_error(build_run):
    task = prepare(build_run(network={"name": "custom", "path": f"{__name__}:Pointwise"}, **BOTH))
    task.model.load_state_dict(task.calibrate(task.model.state_dict()))
    assert task.model.predict(task.feed.inputs(task.data.times("test")[:1])).spread is None
