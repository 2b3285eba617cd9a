import numpy as np
import pytest
import torch

from isopleth.data.draws import member_keys
from isopleth.data.grid import cartesian_km
from isopleth.downscaling.quantiles.copula import REMEMBERED_STEPS, Copula, Scores, correlation

RANDOM = np.random.default_rng(0)
POSITIONS = cartesian_km(50 + RANDOM.uniform(0, 4, 30), 178 + RANDOM.uniform(0, 5, 30))
DISTANCES = np.linalg.norm(POSITIONS[:, None] - POSITIONS, axis=2)
IN_SPACE = 0.9 * np.exp(-DISTANCES / 200) + 0.1 * np.eye(30)


def keys(times, members):
    return torch.from_numpy(member_keys(0, members, times[:, None] - np.arange(REMEMBERED_STEPS)))


@pytest.fixture(scope="module")
def copula():
    """Fitted to two channels that correlate by -0.5 and persist by 0.4. The first is dry two times in three."""
    values = np.random.default_rng(1).normal(size=(1500, 30, 2))
    values = np.linalg.cholesky(IN_SPACE) @ values @ np.linalg.cholesky([[1, -0.5], [-0.5, 1]]).T
    for time in range(1, len(values)):
        values[time] = 0.4 * values[time - 1] + (1 - 0.4**2) ** 0.5 * values[time]
    censored = (values < 0.43) & [True, False]
    values[censored] = 0.43
    values[::7, ::3] = np.nan
    fitted = Copula(2)
    fitted.fit(Scores(values, censored, np.arange(1500) > 0, POSITIONS))
    return fitted


def test_drawn_scores_have_the_correlations_of_the_record(copula):
    drawn = copula(keys(np.arange(100), range(24)), torch.from_numpy(POSITIONS)).numpy()
    assert drawn.std((0, 1, 3)) == pytest.approx([1, 1], abs=0.04)
    assert (drawn[1:] * drawn[:-1]).mean((0, 1, 3)) == pytest.approx([0.4, 0.4], abs=0.05)
    assert (drawn[:, :, 0] * drawn[:, :, 1]).mean() == pytest.approx(-0.5, abs=0.05)
    for channel in (0, 1):
        in_space = np.corrcoef(drawn[:, :, channel].swapaxes(0, 1).reshape(30, -1))
        assert np.abs(in_space - IN_SPACE).mean() < 0.05


def test_a_score_depends_on_no_other_time_place_or_member(copula):
    whole = copula(keys(np.arange(6), range(4)), torch.from_numpy(POSITIONS))
    one = copula(keys(np.array([4]), [2]), torch.from_numpy(POSITIONS[7:9]))
    assert torch.allclose(one[0, :, :, 0], whole[4, 7:9, :, 2], atol=1e-5)


def test_one_place_that_is_always_dry_still_gives_standard_scores():
    fitted = Copula(1)
    fitted.fit(Scores(np.ones((20, 1, 1)), np.ones((20, 1, 1), bool), np.zeros(20, bool), POSITIONS[:1]))
    drawn = fitted(keys(np.arange(40), range(10)), torch.from_numpy(POSITIONS[:1]))
    assert drawn.std() == pytest.approx(1, abs=0.1)


def test_too_few_scores_give_no_correlation():
    few = np.stack([np.arange(4.0)[:, None], np.zeros((4, 1))])
    assert np.isnan(correlation(few, few))
