"""A downscaler's `Samples`: its guess, members, and cells without a target."""

import numpy as np
import pytest
import torch
import xarray as xr
from fitted import prepare

from isopleth import IsoplethError
from isopleth.training.samples import Samples


def flooded(fine, coarse):
    fine["t2m"][:, :2] = np.nan


@pytest.mark.parametrize("tile", [None, 8])
def test_the_guess_is_in_the_targets_units(world, tile):
    run = world.run(start="ridge", train={"tile": tile})
    prepare(run)
    samples = Samples(run, "validation")
    sample = samples[0]
    guess = samples.physical(sample["inputs"]["guess"])
    truth = samples.physical(sample["targets"]["mean"])
    assert ((guess - truth).abs().mean((1, 2)) < 0.3 * truth.std((1, 2)) + 0.05).all()
    with pytest.raises(IsoplethError, match=r"channels t2m, msl, tp, and got shape \(1, "):
        samples.physical(sample["inputs"]["guess"][:1])


def test_members_are_written_without_cells_that_never_had_a_target(world, tmp_path):
    run = world.run(edit=flooded, start="interpolation")
    prepare(run)
    samples = Samples(run, "test")

    def members(batch):
        truth = samples.physical(batch["targets"]["mean"])
        return torch.stack([truth, truth + 1], 1)

    samples.write(tmp_path / "mine.nc", members, physical=True)
    written = xr.load_dataset(tmp_path / "mine.nc")
    assert written.t2m[..., :2, :].isnull().all() and written.msl.notnull().all()
    np.testing.assert_allclose(written.t2m.diff("member")[..., 2:, :], 1, atol=1e-3)
