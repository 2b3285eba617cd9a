"""A distribution as quantiles at fixed levels: its loss, its calibration and its tails.

Levels are given as normal scores, z = Φ⁻¹(probability). Quantiles lie along the last axis, and may pass a variable's
bounds: a quantile of rain below zero is dry.
"""

import math

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor, nn
from torch.special import log_ndtr, ndtr

LEVELS = 17
OUTERMOST = 2.5  # the last level's score, which is passed 0.6% of the time
SPACING = 2 * OUTERMOST / (LEVELS - 1)
SCORES = torch.linspace(-OUTERMOST, OUTERMOST, LEVELS)

_TAIL_LEVELS = 4  # the outer steps whose mean slope goes on beyond the last level
_LOG_TAIL = math.log(float(ndtr(torch.tensor(-OUTERMOST))))
_NORMAL_EXCESS = 0.32  # the mean by which a normal score passes `OUTERMOST`, when it does
_PRIOR_CASES = 100  # that speak for no calibration, at each level
_PRIOR_EXCESSES = 10  # that speak for a normal tail
# The quantiles of the wet values at which members are matched to the truth. Above the last they stay as they are.
_WET_QUANTILES = torch.tensor([0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95])
_FEWEST_WET = 500
_TRIED_SCORES = torch.linspace(-12, 12, 97)


def level_weights(like: Tensor) -> Tensor:
    """The probability that each level stands for."""
    return (-(SCORES.to(like) ** 2) / 2).softmax(0)


def crps(quantiles: Tensor, truth: Tensor, bounds: Tensor) -> Tensor:
    """Twice the pinball loss, summed over the levels. `truth` is (..., channel), and `bounds` (2, channel).

    Where the truth lies at a bound, as on a dry day, any quantile beyond that bound is right.
    """
    errors = truth[..., None] - quantiles
    errors = torch.where((truth <= bounds[0])[..., None], errors.clamp(max=0), errors)
    errors = torch.where((truth >= bounds[1])[..., None], errors.clamp(min=0), errors)
    pinball = errors * ndtr(SCORES.to(errors)) + (-errors).relu()
    return 2 * (pinball * level_weights(errors)).sum(-1)


def _between(knots: Tensor, scores: Tensor) -> Tensor:
    """Values (..., level) at `SCORES`, interpolated to scores (..., n). Beyond the outer levels they stay level."""
    position = (scores.clamp(-OUTERMOST, OUTERMOST) + OUTERMOST) / SPACING
    below = position.long().clamp(max=LEVELS - 2)
    return torch.lerp(knots.gather(-1, below), knots.gather(-1, below + 1), position - below)


def _tail_slopes(quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Of the lower and of the upper tail, (..., 1), in the variable's units for each unit of score."""
    lower = quantiles[..., _TAIL_LEVELS, None] - quantiles[..., :1]
    upper = quantiles[..., -1:] - quantiles[..., -1 - _TAIL_LEVELS, None]
    return lower / (_TAIL_LEVELS * SPACING), upper / (_TAIL_LEVELS * SPACING)


def values_at(quantiles: Tensor, scores: Tensor) -> Tensor:
    """The quantile function at scores (..., n). It is linear between the levels and beyond them."""
    lower, upper = _tail_slopes(quantiles)
    return (
        _between(quantiles, scores)
        + upper * (scores - OUTERMOST).relu()
        - lower * (-OUTERMOST - scores).relu()
    )


def scores_of(quantiles: Tensor, values: Tensor) -> Tensor:
    """The inverse of `values_at`, for one value of each distribution."""
    tiny = torch.finfo(quantiles.dtype).tiny
    lower, upper = _tail_slopes(quantiles)
    passed = (values[..., None] - quantiles[..., :-1]) / quantiles.diff().clamp(min=tiny)
    above = (values - quantiles[..., -1]).relu() / upper[..., 0].clamp(min=tiny)
    below = (quantiles[..., 0] - values).relu() / lower[..., 0].clamp(min=tiny)
    return passed.clamp(0, 1).sum(-1) * SPACING - OUTERMOST + above - below


class Calibration(nn.Module):
    """For each channel, the score at which the network's quantile function is read, given the true one.

    Beyond the outer levels the tails are exponential.
    """

    knots: Tensor  # (channel, level)
    excess: Tensor  # (2, channel, 1): the mean by which a score passes the first and the last knot

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("knots", SCORES.repeat(channels, 1))
        self.register_buffer("excess", torch.full((2, channels, 1), _NORMAL_EXCESS))

    def forward(self, scores: Tensor) -> Tensor:
        """From standard normal scores (..., channel, n)."""
        knots = self.knots.expand(*scores.shape[:-1], -1)
        below = (_LOG_TAIL - log_ndtr(scores)).relu()
        above = (_LOG_TAIL - log_ndtr(-scores)).relu()
        return _between(knots, scores) - self.excess[0] * below + self.excess[1] * above

    def true_scores(self, channel: int, scores: np.ndarray) -> np.ndarray:
        """The inverse, for one channel."""
        true = torch.linspace(-5, 5, 321)
        read = self(true.to(self.knots).expand(len(self.knots), -1))[channel]
        return np.interp(scores, read.cpu().numpy(), true.numpy())

    def fit(self, channel: int, quantiles: Tensor, truth: Tensor, bounds: Tensor) -> None:
        """Set a channel from quantiles (case, level) that were made without their `truth`.

        Each knot gets the least pinball loss. So a case counts by the slope of its quantile function, and a storm
        has more say than a drizzle.
        """
        probabilities = []
        support = []
        for score in _TRIED_SCORES:
            values, slopes = _value_and_slope(quantiles, float(score), bounds)
            cases = int(slopes.count_nonzero())
            fraction = (slopes * (truth < values)).sum() / slopes.sum().clamp(min=1e-30)
            support.append(cases + _PRIOR_CASES)
            probabilities.append(
                (cases * float(fraction) + _PRIOR_CASES * float(ndtr(score.double()))) / support[-1]
            )
        rising = optimize.isotonic_regression(probabilities, weights=support).x
        reached = special.ndtri(rising.clip(1e-12, 1 - 1e-12))
        knots = np.asarray(np.interp(SCORES.numpy(), reached, _TRIED_SCORES.numpy()))
        self.knots[channel] = torch.from_numpy(knots)

        for side, (knot, sign) in enumerate([(knots[0], -1), (knots[-1], 1)]):
            values, _ = _value_and_slope(quantiles, knot, bounds)
            excess = sign * (truth - values)
            beyond = (excess > 0) & (truth > bounds[0]) & (truth < bounds[1])
            mean = excess[beyond].sum() / _tail_slopes(quantiles)[side][beyond].sum().clamp(min=1e-30)
            cases = int(beyond.sum())
            self.excess[side, channel] = (cases * mean + _PRIOR_EXCESSES * _NORMAL_EXCESS) / (
                cases + _PRIOR_EXCESSES
            )


class LightRain(nn.Module):
    """A rising map of amounts, which gives members as many dry, light and moderate values as the truth has.

    Between two levels a quantile function is taken as straight. Where rain sets in it is curved, so that gives too
    much drizzle. Amounts are in each place's own unit.
    """

    drawn: Tensor  # (channel, knot)
    matched: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("drawn", torch.zeros(channels, len(_WET_QUANTILES)))
        self.register_buffer("matched", torch.zeros(channels, len(_WET_QUANTILES)))

    def forward(self, amounts: Tensor) -> Tensor:
        """Of amounts (..., channel, n) that are not negative."""
        mapped = (amounts - self.drawn[:, -1:]).relu()
        widths = self.drawn.diff().clamp(min=1e-9)
        for knot, rise in enumerate(self.matched.diff().T):
            passed = (amounts - self.drawn[:, knot, None]) / widths[:, knot, None]
            mapped += passed.clamp(0, 1) * rise[:, None]
        return mapped

    def fit(self, channel: int, members: Tensor, truth: Tensor) -> None:
        """Set a channel from members that were drawn without their `truth`. Too few wet values change nothing."""
        wet = min(float((members > 0).float().mean()), float((truth > 0).float().mean()))
        if not wet * len(truth) >= _FEWEST_WET:
            return
        probabilities = 1 - wet * (1 - _WET_QUANTILES)
        drawn = members.quantile(probabilities)
        matched = truth.quantile(probabilities).clamp(max=drawn[-1])
        matched[0] = 0
        matched[-1] = drawn[-1]
        self.drawn[channel] = drawn
        self.matched[channel] = matched


def _value_and_slope(quantiles: Tensor, score: float, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """Of each quantile function at one score. It has no slope beyond the variable's bounds."""
    scores = quantiles.new_tensor([score, score + SPACING]).expand(len(quantiles), -1)
    values, further = values_at(quantiles, scores).unbind(1)
    return values, (further - values) * (values > bounds[0]) * (values < bounds[1])
