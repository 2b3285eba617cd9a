"""What lets a downscaler run on millions of cells and on a GPU, shown on few cells and without one."""

import numpy as np
import pytest
import torch

from isopleth.data import spill
from isopleth.downscaling.baselines import ridge_fitting
from isopleth.downscaling.calibration import set_shrinkage
from isopleth.downscaling.networks.regression import Design, LocalRegression
from isopleth.downscaling.networks.stencil import StencilNet
from isopleth.model.batch import Batch

pytestmark = pytest.mark.slow

GEOAN = {"name": "geoan", "width": 3, "windows": [2], "own_weights": True}


def test_a_million_cells_have_few_weights_each():
    with torch.device("meta"):
        sizes = {"inputs": 3, "outputs": 3, "statics": 2, "factor": 4, "shape": (250, 250)}
        network = StencilNet(**sizes, width=96, depth=2, radius=2, dropout=0)
    ridge = LocalRegression(3, [0, 1, 2], 4, 250**2, Design("ridge", (0,), 0, True, True))
    assert sum(weight.numel() for weight in network.parameters()) < 20e6
    assert 16 * 3e6 <= ridge.weights.numel() <= 2**26


def test_the_ridge_is_the_same_by_tiles_and_from_disk(world, monkeypatch):
    whole = world.predict(world.task())
    monkeypatch.setattr(ridge_fitting, "_TILE_VALUES", 1)
    monkeypatch.setattr(spill, "_IN_MEMORY", 0)
    np.testing.assert_allclose(world.predict(world.task()), whole, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"patterns": 2, "train": {"tile": 8}}, {"network": GEOAN, "ensemble": True}],
    ids=["stencil in tiles", "geoan ensemble"],
)
def test_a_step_is_one_graph_and_never_waits_for_the_device(world, settings):
    task = world.task(0.1, conserve=True, **settings)
    batch = task.batch("train", np.arange(2), np.arange(2))
    task.model.train()

    def step(batch):
        return task.loss(task.outputs(batch), batch)

    compiled = torch.compile(step, fullgraph=True, dynamic=False, backend="eager")
    torch.testing.assert_close(compiled(batch), step(batch))
    task.model.to("meta")
    task.loss.to("meta")
    parts = (
        {name: x.to("meta") for name, x in part.items()}
        for part in (batch.inputs, batch.targets, batch.weights)
    )
    step(Batch(*parts, batch.origins)).sum().backward()
    assert all(weight.grad.is_meta for weight in task.model.parameters())


def test_a_correction_is_trusted_as_far_as_it_holds_on_validation():
    torch.manual_seed(0)
    trust, correction = torch.ones(3, 1, 1), torch.randn(40, 3, 9, 9)
    truth = correction * torch.tensor([1.3, 0.5, 0])[:, None, None] + torch.randn(40, 3, 9, 9)
    batch = Batch({}, {"mean": truth}, {"mean": torch.ones(1, 1, 9, 9)}, torch.zeros(40, 2))
    set_shrinkage(trust, lambda _: trust * correction, [batch])
    assert trust.flatten().tolist() == [1, 0.5, 0]
