import logging

import numpy as np
import pytest
import torch
from fitted import check, new_data

from isopleth.data.grid import Grid
from isopleth.data.regrid import block_means, coarsen_grid, conservative
from isopleth.downscaling import samples as training
from isopleth.downscaling.data import DownscalingData
from isopleth.downscaling.networks.first_guess import Interpolation
from isopleth.errors import IsoplethError
from isopleth.model.saved import load_model

GEOAN = {"name": "geoan", "width": 3, "windows": [2]}
STENCIL = {"name": "stencil", "width": 8, "dropout": 0.5}


def outputs(task, indices, split="train"):
    indices = np.array(indices)
    batch = task.batch(split, indices, indices * 7919 + 2**40)
    return task.outputs(batch)["mean"].detach(), batch


def test_interpolation_keeps_block_means_and_a_cubic():
    x = (torch.arange(27) + 0.5) / 9
    antiderivative = lambda at: at**4 / 4 - at**2  # noqa: E731
    fine = ((antiderivative(x + 1 / 18) - antiderivative(x - 1 / 18)) * 9).expand(27, 27)
    coarse = fine.reshape(9, 3, 9, 3).mean((1, 3))
    torch.testing.assert_close(Interpolation(3)(coarse, 2), fine[6:-6, 6:-6], atol=1e-4, rtol=0)


def test_a_perfect_fit_has_no_error_though_the_statistics_differ(world):
    def warmer_and_wilder(fine, coarse):
        coarse["t2m"] = 2 * coarse["t2m"] - 250

    task = world.task(edit=warmer_and_wilder)
    guess, batch = task.model.guess, outputs(task, [0, 1])[1]
    assert guess.source.centre[0] > guess.target.centre[0] + 20
    restored = task.physical(batch.targets["mean"])
    np.testing.assert_allclose(restored, world.fine.read(task.times["train"][:2]), rtol=1e-6, atol=1e-5)


def test_weights_fall_towards_the_pole(world):
    weights = outputs(world.task(network=GEOAN), [0])[1].weights["mean"][0, 0, :, 0].numpy()
    cosines = np.cos(np.deg2rad(world.fine.grid.y))
    np.testing.assert_allclose(weights, cosines / cosines.mean(), rtol=1e-5)


@pytest.mark.parametrize("network", [STENCIL, GEOAN])
def test_training_a_saved_model_and_tiles_give_the_same_fields(world, network, tmp_path):
    task = world.task(noise=0.1, fine=world.grid(12, 90), factor=3, network=network, conserve=True)
    whole, model = world.predict(task), task.model
    trained = task.physical(outputs(task, [0, 1, 2], "validation")[0])
    np.testing.assert_allclose(trained, whole, rtol=2e-6, atol=1e-4)
    np.testing.assert_allclose(world.predict(task, tile=9), whole, rtol=1e-6, atol=1e-4)
    model.export(tmp_path / "model.safetensors")
    loaded = load_model(tmp_path / "model.safetensors")
    feed = loaded.feed(new_data(**{"input": [world.coarse], "terrain": []}))
    np.testing.assert_array_equal(loaded.predict(feed.inputs(task.times["validation"][:3])).mean(), whole)


def test_a_global_grid_has_no_edge_in_longitude(world):
    grid = world.grid(8, 64, periodic=True)
    task = world.task(noise=0.1, fine=grid, network=GEOAN)
    fields, height = world.fields(grid)
    turned, coarse = Grid(grid.y, grid.x - 180), world.coarse.read(world.coarse.times)
    coarse = dict(zip(fields, np.roll(coarse, 8, -1).swapaxes(0, 1), strict=True))
    sources = {
        "input": [world.store(coarsen_grid(turned, 4), coarse)],
        "terrain": [world.store(turned, {}, np.roll(height, 32, -1))],
    }
    found = task.model.predict(
        task.model.feed(new_data(**sources)).inputs(task.times["validation"][:3])
    ).mean()
    np.testing.assert_allclose(found, np.roll(world.predict(task), 32, -1), rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("periodic", [False, True])
def test_tiles_of_a_batch_are_cuts_of_the_whole_domain(world, periodic):
    fine = world.grid(13, 24, periodic)
    coarse = Grid(
        39.5 + 1.5 * np.arange(7), (fine.x[1] * 3) * np.arange(8 if periodic else 9)
    )  # offsets of 2 and 1
    settings = {"noise": 0.1, "fine": fine, "coarse": coarse, "network": STENCIL}
    whole_task, tiled_task = world.task(**settings), world.task(**settings, train={"tile": 6})
    lattice, indices = tiled_task.lattice, range(60)
    assert (lattice.factor, lattice.offset) == (3, (2, 1))
    (whole, everything), (tiles, batch) = outputs(whole_task, indices), outputs(tiled_task, indices)
    assert batch.origins[:, 0].unique().tolist() == [0, 1, 2, 3]
    pairs = [(whole, tiles), (everything.targets["mean"], batch.targets["mean"])]
    for big, small in [*pairs, (everything.weights["mean"], batch.weights["mean"])]:
        cuts = [
            lattice.cut(x.numpy(), at.tolist(), (2, 2), fine=True)
            for x, at in zip(big, batch.origins, strict=True)
        ]
        np.testing.assert_allclose(small, cuts, atol=2e-3, rtol=1e-5)
    restored = whole_task.physical(everything.targets["mean"]).numpy()
    expected = world.fine.read(whole_task.times["train"][:60])
    np.testing.assert_allclose(lattice.unpad(restored), expected, rtol=1e-6, atol=1e-5)


def test_dropout_follows_the_samples_seed_alone(world):
    task = world.task(noise=0.1, network=STENCIL)
    plain = outputs(task, [3, 4, 5])[0]
    task.model.train()
    together = outputs(task, [3, 4, 5])[0]
    torch.manual_seed(99)
    torch.testing.assert_close(torch.cat([outputs(task, [k])[0] for k in (3, 4, 5)]), together)
    assert (together - plain).abs().max() > 0.1


def test_samples_are_the_same_whether_held_in_memory_or_read(world, monkeypatch):
    held = world.task(noise=0.1)
    monkeypatch.setattr(training, "_HELD_VALUES", 0)
    read = world.task(noise=0.1)
    assert held.prepared
    assert not read.prepared
    torch.testing.assert_close(outputs(read, [5, 1])[0], outputs(held, [5, 1])[0], atol=2e-3, rtol=1e-5)


@pytest.mark.parametrize("conserve", [False, True])
def test_rain_is_never_negative_and_area_means_can_be_kept(world, conserve):
    task = world.task(noise=0.5, conserve=conserve)
    fields, coarse = world.predict(task), world.coarse.read(task.times["validation"][:3])
    assert fields[:, 2].min() == 0
    assert np.allclose(block_means(fields, task.lattice.grid, 4), coarse, rtol=1e-6, atol=1e-4) == conserve


def test_missing_targets_weigh_nothing_and_means_are_kept_over_the_rest(world):
    grid = world.grid()

    def sea_and_gaps(fine, coarse):
        for name, field in fine.items():
            field[:, :6, :6] = np.nan
            coarse[name] = block_means(field, grid, 4)
        fine["t2m"][::3, 9, 9] = np.nan
        coarse["msl"][7] = np.nan

    task = world.task(noise=0.1, edit=sea_and_gaps, conserve=True)
    assert task.size("train") == 99
    found, batch = outputs(task, [0, 1])
    truth = world.fine.read(task.times["train"][:2])
    np.testing.assert_array_equal(batch.weights["mean"] > 0, np.isfinite(truth))
    assert found.isfinite().all()
    assert batch.targets["mean"].isfinite().all()
    on_land = np.where(np.isfinite(truth[1]), world.predict(task), np.nan)
    coarse = world.coarse.read(task.times["validation"][:3])
    np.testing.assert_allclose(block_means(on_land, grid, 4), coarse, rtol=1e-6, atol=1e-4)
    assert world.coarse.times[7] not in task.data.times("train")


def test_grids_that_do_not_nest_are_regridded(world, caplog):
    coarse = Grid(39 + 1.4 * np.arange(7), -1 + 1.4 * np.arange(8))

    def planes(_, fields):
        fields["t2m"][:] = coarse.latitude + 2 * coarse.longitude
        fields["tp"] = np.nan_to_num(fields["tp"])

    run = world.run(coarse=coarse, edit=planes)
    with caplog.at_level(logging.INFO):
        check(run)
    assert "do not nest" in caplog.text
    pairs, times = DownscalingData(run), world.coarse.times[:2]
    blocks, found = pairs.lattice.blocks, pairs.lattice.core(pairs.feed.read(times))
    assert pairs.lattice.factor == 3
    np.testing.assert_allclose(found[0, 0], blocks.latitude + 2 * blocks.longitude, rtol=1e-5)
    np.testing.assert_allclose(found[:, 2], conservative(coarse, blocks)(world.coarse.read(times)[:, 2]))


def test_cells_outside_the_input_are_left_out(world):
    lattice = DownscalingData(world.run(fine=world.grid(13, 19))).lattice
    assert lattice.grid.matches(world.fine.grid.crop(slice(1, 13), slice(16)))
    assert lattice.offset == (0, 0)


def test_a_target_can_be_predicted_from_other_variables(world):
    def pressure_from_temperature(fine, _):
        fine["sp"] = 300 * fine["t2m"]

    task = world.task(
        edit=pressure_from_temperature, variables=["sp"], input_variables=["t2m", "tp"], flat=True
    )
    truth = world.fine.read(task.times["validation"][:3], task.model.channels)
    assert (world.predict(task) - truth).std() < 0.15 * truth.std(0).mean()


def without_rain(fine, coarse):
    del coarse["tp"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variables": ["t2n"]}, r"downscaler\.variables: .* Did you mean 't2m'"),
        (
            {"input_variables": ["tp"], "edit": without_rain},
            r"downscaler\.input_variables: .* no variable 'tp'",
        ),
        ({"train": {"tile": 40}}, "larger than the domain"),
        ({"network": GEOAN, "flat": True}, "Set `terrain`"),
        ({"input": "fine", "target": "coarse"}, "Swap `input` and `target`"),
        ({"coarse": Grid(np.arange(4.0), np.arange(4.0))}, "does not cover"),
        ({"conserve": True, "variables": ["tp"], "input_variables": ["msl"]}, "conserve is set"),
        ({"coarse_times": np.arange(132) * 12 * 3600}, "the same step with `every`"),
    ],
)
def test_a_bad_pair_is_refused_before_training(world, settings, message):
    with pytest.raises(IsoplethError, match=message):
        check(world.run(**settings))


@pytest.mark.parametrize(("error", "origin"), [(0, "coarsened"), (0.07, "coarsened"), (0.13, "real")])
def test_files_of_the_targets_own_block_means_are_known_for_that(world, error, origin):
    """`error` is a share of the cells' mean distance from their block's mean."""

    def with_errors(fine, coarse):
        for name, fields in fine.items():
            coarse[name] += error * np.abs(fields - coarse[name].repeat(4, -1).repeat(4, -2)).mean()
        fine["t2m"][:, :3, :5] = np.nan  # a sea
        coarse["t2m"][:, :1, :2] = np.nan

    data = DownscalingData(world.run(edit=with_errors, variables=["t2m"]))
    assert data.training_domain.card.input_origin == origin
