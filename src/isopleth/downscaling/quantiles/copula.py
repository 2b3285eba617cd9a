"""A Gaussian copula: normal scores that are correlated in space, in time and between variables.

A field of scores is a sum of plane waves through the globe with random coefficients (Rahimi and Recht 2007). So it has
a value at any position, which depends on no other position that is asked for, and it has no seam or pole.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor, nn

REMEMBERED_STEPS = 16  # the time itself, and those before it whose draws it shares
_SCALES = 8
_WAVES = 48  # of each scale
_LARGEST_SCORE = 5.0
_DISTANCES = 16  # classes of distance, in each of which a correlation is measured
_MOST_CASES = 20_000  # for one correlation
_FEWEST_CASES = 10


@dataclass(frozen=True)
class Scores:
    """Where the truth lay in predictions that were made without it."""

    values: np.ndarray  # (time, place, channel): standard normal, or NaN
    # The same shape: true where the score is only known to be at most its value, as when dry.
    censored: np.ndarray
    follows: np.ndarray  # (time,): whether each is one step after the one before
    positions: np.ndarray  # (place, 3) in km

    def of(self, channel: int, times: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(2, time, place): a channel's values, and whether they are censored."""
        return np.stack([self.values[times, :, channel], self.censored[times, :, channel]])


class Copula(nn.Module):
    """Each channel's variance is divided among scales, whose correlation is exp(−d² / 2L²) at the distance d."""

    waves: Tensor  # (scale, wave, 3) in radians a km
    amplitudes: Tensor  # (channel, scale): the root of each scale's fraction of the variance
    mixing: Tensor  # (channel, channel): a root of the correlation between channels
    persistence: Tensor  # (channel,): what a draw counts, one step later

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("waves", torch.zeros(_SCALES, _WAVES, 3))
        self.register_buffer("amplitudes", torch.full((channels, _SCALES), _SCALES**-0.5))
        self.register_buffer("mixing", torch.eye(channels))
        self.register_buffer("persistence", torch.zeros(channels))

    def _memory(self) -> Tensor:
        """(step, channel): the weights of the draws of a time and of those before it."""
        weights = self.persistence ** torch.arange(REMEMBERED_STEPS).to(self.persistence)[:, None]
        return weights / weights.norm(dim=0)

    def forward(self, keys: Tensor, positions: Tensor) -> Tensor:
        """Scores (time, place, channel, member), from keys (time, step, member) and positions (place, 3) in km."""
        distinct, index = keys.unique(return_inverse=True)
        shape = (len(self.mixing), _SCALES, 2 * _WAVES)
        draws = np.stack(
            [np.random.default_rng(key).standard_normal(shape, np.float32) for key in distinct.tolist()]
        )
        mixed = torch.einsum("cd,kdsw->kcsw", self.mixing, torch.from_numpy(draws).to(self.mixing))
        weights = self._memory()[:, :, None, None] * self.amplitudes[..., None] / _WAVES**0.5
        coefficients = mixed.new_zeros(len(keys), keys.shape[2], *shape)
        for step in range(REMEMBERED_STEPS):
            coefficients.addcmul_(mixed[index[:, step]], weights[step])
        phases = torch.einsum("px,swx->psw", positions.double(), self.waves.double())
        basis = torch.cat([phases.cos(), phases.sin()], 2).to(coefficients)
        return torch.einsum("tmcsw,psw->tpcm", coefficients, basis).clamp(-_LARGEST_SCORE, _LARGEST_SCORE)

    def fit(self, scores: Scores) -> None:
        """Match the scores' correlations: by distance, from one step to the next, and between channels."""
        from scipy.stats import qmc

        first, second = np.triu_indices(len(scores.positions), 1)
        distances = np.linalg.norm(scores.positions[first] - scores.positions[second], axis=1).clip(0.01)
        nearest = np.quantile(distances, 0.002) if len(distances) else 1.0
        farthest = max(distances.max(initial=0), 2 * nearest)
        lengths = np.append(nearest / 20, np.geomspace(nearest, 2 * farthest, _SCALES - 1))
        evenly_spread = qmc.Halton(3, scramble=False).random(1 + _SCALES * _WAVES)[1:]
        waves = special.ndtri(evenly_spread).reshape(_SCALES, _WAVES, 3) / lengths[:, None, None]
        self.waves.copy_(torch.from_numpy(waves))

        later = np.flatnonzero(scores.follows)
        for channel in range(len(self.mixing)):
            fractions = _scale_fractions(scores.of(channel), first, second, distances, lengths)
            self.amplitudes[channel] = torch.from_numpy(fractions).sqrt()
            lagged = correlation(scores.of(channel, later), scores.of(channel, later - 1))
            self.persistence[channel] = np.nan_to_num(lagged).clip(0, 0.99)
        self._fit_mixing(scores)

    def _fit_mixing(self, scores: Scores) -> None:
        """Channels of unlike scales or memories overlap less, so their draws must be the more alike."""
        overlap = (self.amplitudes @ self.amplitudes.T) * (self._memory().T @ self._memory())
        wanted = np.eye(len(overlap))
        for one, other in combinations(range(len(overlap)), 2):
            measured = np.nan_to_num(correlation(scores.of(one), scores.of(other)))
            wanted[one, other] = wanted[other, one] = np.clip(
                measured / max(float(overlap[one, other]), 0.1), -1, 1
            )
        values, vectors = np.linalg.eigh(wanted)
        root = vectors * np.sqrt(values.clip(0)) @ vectors.T
        self.mixing.copy_(torch.from_numpy(root / np.linalg.norm(root, axis=1, keepdims=True)))


def _scale_fractions(
    scores: np.ndarray, first: np.ndarray, second: np.ndarray, distances: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Each scale's fraction of the variance, from the scores at pairs of places. The fit is to the semivariogram."""
    classes = np.digitize(distances, np.geomspace(lengths[1], lengths[-1] / 2, _DISTANCES))
    rows = [np.full(_SCALES, 30.0)]  # the fractions add up to one
    wanted = [30.0]
    for number in np.unique(classes):
        pairs = np.flatnonzero(classes == number)
        pairs = np.random.default_rng(0).permutation(pairs)[:64]
        semivariance = 1 - correlation(scores[..., first[pairs]], scores[..., second[pairs]])
        if np.isfinite(semivariance):
            weight = semivariance**-0.5
            rows.append(weight * (1 - np.exp(-((distances[pairs, None] / lengths) ** 2) / 2)).mean(0))
            wanted.append(weight * semivariance)
    fractions = optimize.nnls(np.array(rows), np.array(wanted))[0]
    return fractions / fractions.sum()


def correlation(one: np.ndarray, other: np.ndarray) -> float:
    """The likeliest correlation of two sets of standard normal scores, as `Scores.of` gives them; NaN if too few.

    Each score that is not censored says what to expect of its partner, which may be censored (a tobit model).
    """
    given = np.concatenate([one, other], 1).reshape(2, -1)
    partner = np.concatenate([other, one], 1).reshape(2, -1)
    cases = np.flatnonzero(np.isfinite(given[0] + partner[0]) & (given[1] == 0))
    if len(cases) < _FEWEST_CASES:
        return np.nan
    if len(cases) > _MOST_CASES:
        cases = np.random.default_rng(0).choice(cases, _MOST_CASES, replace=False)
    cost = partial(_tobit_cost, given[0, cases], partner[0, cases], partner[1, cases] > 0)
    return float(optimize.minimize_scalar(cost, bounds=(-0.999, 0.999), options={"xatol": 1e-3}).x)


def _tobit_cost(given: np.ndarray, partner: np.ndarray, censored: np.ndarray, correlation: float) -> float:
    deviation = np.sqrt(1 - correlation**2)
    misfit = (partner - correlation * given) / deviation
    return np.sum(misfit[~censored] ** 2 / 2 + np.log(deviation)) - special.log_ndtr(misfit[censored]).sum()
