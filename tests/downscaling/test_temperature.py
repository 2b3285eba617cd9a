import pytest
import torch

from isopleth.downscaling.calibration import set_temperature
from isopleth.model.batch import Batch


def test_each_channel_gets_the_temperature_at_which_members_vary_as_the_truth_does():
    random = torch.Generator().manual_seed(0)
    deviations = torch.tensor([1, 1.25, 0.9, 1.07])[:, None, None]
    truth = deviations * torch.randn(50, 4, 20, 20, generator=random)
    noise = torch.randn(50, 4, 4, 20, 20, generator=random)
    batch = Batch({}, {"mean": truth}, {"mean": torch.ones_like(truth)}, torch.zeros(50, 2))
    temperature = torch.ones(4, 1, 1)
    set_temperature(temperature, lambda _: temperature * noise, [batch])
    assert temperature.flatten().tolist() == pytest.approx(deviations.flatten().tolist(), abs=0.02)


def test_a_few_outliers_do_not_widen_all_members():
    random = torch.Generator().manual_seed(0)
    truth = 0.85 * torch.randn(50, 1, 20, 20, generator=random)
    truth[0, 0, 0, :2] = 200
    noise = torch.randn(50, 4, 1, 20, 20, generator=random)
    batch = Batch({}, {"mean": truth}, {"mean": torch.ones_like(truth)}, torch.zeros(50, 2))
    temperature = torch.ones(1, 1, 1)
    set_temperature(temperature, lambda _: temperature * noise, [batch])
    assert temperature.item() <= 1.1
