import numpy as np
import pytest
import torch
from scipy import stats

from isopleth.downscaling.quantiles.distribution import (
    SCORES,
    Calibration,
    LightRain,
    crps,
    scores_of,
    values_at,
)

UNBOUNDED = torch.tensor([[-np.inf], [np.inf]])
NOT_NEGATIVE = torch.tensor([[0], [np.inf]])


def test_the_loss_is_the_crps_of_a_normal_distribution():
    z = np.array([-1.7, 0.0, 0.4, 1.2])
    exact = 3 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    truth = torch.tensor(10 + 3 * z).float()[:, None]
    assert crps((10 + 3 * SCORES).expand(4, 1, -1), truth, UNBOUNDED)[:, 0] == pytest.approx(exact, rel=0.03)


def test_a_quantile_below_zero_is_right_on_a_dry_day_and_learns_from_a_wet_one():
    quantiles = (SCORES - 5).expand(2, 1, -1).clone().requires_grad_()
    losses = crps(quantiles, torch.tensor([[0.0], [2.0]]), NOT_NEGATIVE)
    losses.sum().backward()
    assert losses[0] == 0
    assert (quantiles.grad[1] < 0).all()


def test_scores_and_values_are_inverses_in_the_tails_too():
    quantiles = torch.rand(50, len(SCORES), generator=torch.Generator().manual_seed(0)).add(0.05).cumsum(1)
    scores = torch.linspace(-6, 6, 50)
    assert scores_of(quantiles, values_at(quantiles, scores[:, None])[:, 0]) == pytest.approx(
        scores, abs=1e-4
    )


@pytest.mark.parametrize(
    ("law", "bounds"),
    [(stats.norm(0.5, 1.5), UNBOUNDED), (stats.laplace(), UNBOUNDED), (stats.expon(-1, 2), NOT_NEGATIVE)],
)
def test_calibration_finds_the_true_distribution_and_its_tail(law, bounds):
    truth = torch.tensor(law.rvs(40_000, random_state=0)).float().clamp(*bounds)
    calibration = Calibration(1)
    calibration.fit(0, SCORES.expand(len(truth), -1), truth, bounds[:, 0])
    probabilities = np.array([0.5, 0.9, 0.99, 0.999])
    scores = torch.tensor(stats.norm.ppf(probabilities)).float()
    drawn = values_at(SCORES[None], calibration(scores[None]))[0].numpy()
    assert drawn == pytest.approx(law.ppf(probabilities), rel=0.07, abs=0.05)
    assert calibration.true_scores(0, drawn) == pytest.approx(scores.numpy(), abs=0.01)


def test_calibration_without_cases_changes_nothing():
    calibration = Calibration(1)
    calibration.fit(0, torch.zeros(0, len(SCORES)), torch.zeros(0), NOT_NEGATIVE[:, 0])
    assert calibration.knots[0] == pytest.approx(SCORES, abs=1e-3)
    assert torch.allclose(calibration.excess, Calibration(1).excess)


@pytest.mark.parametrize("shift", [0.1, -0.05])
def test_light_rain_gets_the_truths_frequency_and_heavy_rain_stays(shift):
    amounts = torch.tensor(stats.expon(-1, 1).rvs((2, 100_000), random_state=0)).float()
    truth = amounts[0].relu()
    members = (amounts[1] + shift).relu()
    light_rain = LightRain(1)
    assert torch.equal(light_rain(members[None])[0], members)
    light_rain.fit(0, members, truth)
    mapped = light_rain(members[None])[0]
    for threshold in (0.2, 1.0):
        assert (mapped > threshold).sum() / (truth > threshold).sum() == pytest.approx(1, abs=0.025)
    assert not mapped[members == 0].any()
    assert torch.allclose(mapped[members > 4], members[members > 4])
