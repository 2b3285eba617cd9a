import numpy as np
import pytest
from fitted import new_data

from isopleth.data.grid import Grid
from isopleth.data.regrid import block_means, coarsen_grid
from isopleth.errors import IsoplethError

GEOAN = {"name": "geoan", "width": 3, "windows": [2]}


def elsewhere(world, grid, factor=4):
    fields, height = world.fields(grid)
    coarse = {name: block_means(field, grid, factor) for name, field in fields.items()}
    return {
        "input": [world.store(coarsen_grid(grid, factor), coarse)],
        "terrain": [world.store(grid, {}, height)],
    }


def test_geoan_moves_to_another_domain(world):
    model, grid = (
        world.task(network=GEOAN, conserve=True).model,
        Grid(np.arange(-30, -20, 0.5), np.arange(100, 114, 0.5)),
    )
    assert not model.card.tied_to_grid
    sources = elsewhere(world, grid)
    feed = model.feed(new_data(**sources))
    assert feed.grid.matches(grid)
    found = model.predict(feed.inputs(feed.times[:2])).mean()
    np.testing.assert_allclose(
        block_means(found, grid, 4), sources["input"][0].read(feed.times[:2]), 1e-6, 1e-4
    )
    with pytest.raises(IsoplethError, match=r"wrong grid.*pass the new fine terrain"):
        model.feed(new_data(**sources | {"terrain": []}))
    with pytest.raises(IsoplethError, match="trained on 222 km"):
        model.feed(new_data(**elsewhere(world, grid, factor=2)))


def test_a_tied_model_reads_its_cells_out_of_a_larger_input_and_no_others(world):
    task = world.task(noise=0.1)
    model, old, times = task.model, world.coarse.grid, task.times["validation"][:3]
    assert model.card.tied_to_grid
    fields = dict(
        zip(["t2m", "msl", "tp"], world.coarse.read(world.coarse.times).swapaxes(0, 1), strict=True)
    )
    wider = Grid(old.y[0] - 2 + 2 * np.arange(5), old.x[0] - 4 + 2 * np.arange(7))
    padded = {name: np.pad(fields[name], [(0, 0), (1, 1), (2, 1)], "wrap") for name in reversed(fields)}
    feed = model.feed(new_data(**{"input": [world.store(wider, padded)], "terrain": [world.fine]}))
    np.testing.assert_array_equal(model.predict(feed.inputs(times)).mean(), world.predict(task))
    higher = world.store(world.fine.grid, {}, world.fine.static["orog"] + 300)
    with pytest.raises(IsoplethError, match=r"cannot use another\. Leave out --terrain"):
        model.feed(new_data(**{"input": [world.coarse], "terrain": [higher]}))

    for grid, values in [(Grid(wider.y + 0.5, wider.x), padded), (Grid(old.y, old.x + 2), fields)]:
        with pytest.raises(IsoplethError, match=r"wrong grid.*tied"):
            model.feed(new_data(**{"input": [world.store(grid, values)]}))
    moved = elsewhere(world, Grid(np.arange(0, 6, 0.5), np.arange(0, 8, 0.5)))
    with pytest.raises(IsoplethError, match="tied to its own"):
        model.feed(new_data(**{"input": [world.coarse], "terrain": moved["terrain"]}))
    with pytest.raises(IsoplethError, match="no variable 'msl'"):
        model.feed(new_data(**{"input": [world.store(old, {"t2m": fields["t2m"]})]}))
    with pytest.raises(
        IsoplethError, match="tp is the sum over 3 h, and in training it was the sum over 6 h"
    ):
        model.feed(new_data(**{"input": [world.store(old, fields, times=world.coarse.times // 2)]}))


def test_a_warmer_climate_and_a_record_storm_pass_and_another_world_does_not(world):
    model, grid = world.task().model, world.coarse.grid
    t2m, msl, tp = world.coarse.read(world.coarse.times).swapaxes(0, 1)
    model.feed(new_data(input=[world.store(grid, {"t2m": t2m + 7, "msl": msl - 6000, "tp": 8 * tp})]))
    for change in ({"t2m": t2m + 41}, {"msl": msl / 100}, {"tp": 1000 * tp}):
        store = world.store(grid, {"t2m": t2m, "msl": msl, "tp": tp} | change)
        with pytest.raises(IsoplethError, match=f"{next(iter(change))} runs from .* --extrapolate"):
            model.feed(new_data(input=[store]))
        assert len(model.feed(new_data(input=[store], extrapolate=True)).times) == len(t2m)
