"""The ridge with noise, Bernoulli–gamma for rain; and its mixture with analogues."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from isopleth.data.series import in_parts, some_of
from isopleth.downscaling.baselines.classical_ensembles import (
    Analogues,
    ClassicalEnsemble,
    guesses,
    remembered,
)
from isopleth.downscaling.data import DownscalingData
from isopleth.model.predictor import Inputs

_WET = 0.02  # of the rain's standard deviation
_VALUES_AT_ONCE = 2**19


def _features(guess: np.ndarray, amounts: np.ndarray, usual: float) -> np.ndarray:
    """(cell, time, feature), from the ridge's guess (time, cell), standardised and in mm."""
    root = np.sqrt(amounts / usual)
    return (
        np.stack([np.ones_like(root), guess.clip(-4, 4), root, np.log(root**2 + 0.05)], -1)
        .swapaxes(0, 1)
        .astype(float)
    )


def _glm(
    x: np.ndarray, y: np.ndarray, used: np.ndarray, prior: np.ndarray, penalty: float, logistic: bool
) -> np.ndarray:
    """For each cell a logistic or a log-link gamma regression, drawn towards `prior`, by Fisher scoring."""
    weights = np.tile(prior, (len(x), 1))
    for _ in range(12):
        linear = (x @ weights[..., None])[..., 0].clip(-20, 20)
        mean = special.expit(linear) if logistic else np.exp(linear)
        slope, curve = (y - mean, mean * (1 - mean)) if logistic else (y / mean - 1, 1.0)
        information = (x * (used * curve)[..., None]).mT @ x + penalty * np.eye(len(prior))
        step = np.linalg.solve(
            information, x.mT @ (used * slope)[..., None] - penalty * (weights - prior)[..., None]
        )
        weights += step[..., 0] / np.abs(x @ step).max(1).clip(min=2) * 2
    return weights


@dataclass(frozen=True)
class BernoulliGamma:
    """For each cell the chance of rain and its mean, as regressions on the ridge's guess, and the gamma's shape."""

    usual: float  # the unit of amounts
    chance: np.ndarray  # (cell, feature)
    amount: np.ndarray
    shape: np.ndarray  # (cell,)
    most: np.ndarray  # the wettest value of training, which no mean exceeds, nor a member by half

    @classmethod
    def of(cls, guess: np.ndarray, amounts: np.ndarray, truth: np.ndarray, penalty: float) -> Self:
        usual = float(np.nanstd(truth) or 1)

        def fitted(cells: np.ndarray, priors: list[np.ndarray], pooled: bool) -> list[np.ndarray]:
            x, y = _features(guess[:, cells], amounts[:, cells], usual), truth[:, cells].T / usual
            if pooled:
                x, y = x.reshape(1, -1, x.shape[2]), y.reshape(1, -1)
            known, wet, y = np.isfinite(y), y > _WET, np.nan_to_num(y)
            chance, amount = (
                _glm(x, 1.0 * wet, known, priors[0], penalty, True),
                _glm(x, y, wet, priors[1], penalty, False),
            )
            misfit = wet * (y / np.exp((x @ amount[..., None])[..., 0].clip(-20, 20)) - 1) ** 2
            return [chance, amount, (wet.sum(1) + 5) / (misfit.sum(1) + 5), y.max(1)]

        seen = np.flatnonzero(np.isfinite(truth).any(0))
        priors = [
            x[0]
            for x in fitted(some_of(seen, _VALUES_AT_ONCE // 4 // len(truth) + 1), [np.zeros(4)] * 2, True)
        ]
        parts = [
            fitted(cells, priors, False)
            for cells in in_parts(np.arange(truth.shape[1]), len(truth), _VALUES_AT_ONCE)
        ]
        return cls(usual, *(np.concatenate(arrays).astype(np.float32) for arrays in zip(*parts, strict=True)))

    def _parameters(self, guess: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chance, and the gamma's scale in mm: (time, cell)."""
        x = _features(guess, amounts, self.usual)
        chance, amount = (
            np.einsum("ctf,cf->tc", x, weights).clip(-20, 20) for weights in (self.chance, self.amount)
        )
        return special.expit(chance), np.minimum(
            np.exp(amount), self.most.clip(_WET)
        ) * self.usual / self.shape

    def levels(self, guess: np.ndarray, amounts: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Where each truth lies in its distribution, made uniform in each cell. Dry cells of one time lie alike."""
        levels = np.empty_like(truth)
        for rows in in_parts(np.arange(len(truth)), truth.shape[1], _VALUES_AT_ONCE):
            chance, scale = self._parameters(guess[rows], amounts[rows])
            drawn = np.random.default_rng(rows[0]).random((len(rows), 1))
            found, wet = (
                np.where(np.isnan(truth[rows]), drawn, (1 - chance) * drawn),
                truth[rows] > _WET * self.usual,
            )
            shape = np.broadcast_to(self.shape, wet.shape)[wet]
            found[wet] = 1 - chance[wet] * special.gammaincc(shape, truth[rows][wet] / scale[wet])
            levels[rows] = found
        np.put_along_axis(levels, levels.argsort(0), (np.arange(len(levels))[:, None] + 0.5) / len(levels), 0)
        return levels

    def at(self, levels: np.ndarray, guess: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """The rain at `levels` (time, member, cell)."""
        chance, scale = (x[:, None] for x in self._parameters(guess, amounts))
        above, rain = (1 - levels) / chance, np.zeros_like(levels)
        rain[above < 1] = special.gammainccinv(
            np.broadcast_to(self.shape, above.shape)[above < 1], above[above < 1]
        )
        return np.minimum(rain * scale.astype(np.float32), 1.5 * self.usual * self.most)


class NoisyRegression(ClassicalEnsemble):
    """The ridge plus a whole field of its errors on a time that it was not fitted on. The setting scales them.

    Rain takes from that time each cell's level in a Bernoulli–gamma distribution, so members stay coherent.
    """

    errors: np.ndarray  # (time, channel, cell); for rain, the levels
    rain: list[BernoulliGamma | None]

    @classmethod
    def fit(cls, data: DownscalingData) -> Self | None:
        if not data.config.ensemble:
            return None
        base, (guess, amounts, truth), candidates = cls.base(data), remembered(data), []
        errors = np.nan_to_num(truth - amounts)
        for penalty, scale in ((3.0, 0.9), (30.0, 1.0), (300.0, 1.1)):
            rain = [
                BernoulliGamma.of(guess[:, k], amounts[:, k], truth[:, k], penalty) if channel.rain else None
                for k, channel in enumerate(data.channels)
            ]
            errors = errors.copy() if any(rain) else errors
            for k, law in enumerate(rain):
                if law:
                    errors[:, k] = law.levels(guess[:, k], amounts[:, k], truth[:, k])
            candidates.append(cls(**base, errors=errors, rain=rain).with_setting(scale))
        best = [candidates[k] for k in candidates[0].scores(data, candidates).argmin(0)]
        chosen = {
            name: [getattr(one, name)[k] for k, one in enumerate(best)] for name in ("settings", "rain")
        }
        return cls(**base | chosen, errors=np.stack([one.errors[:, k] for k, one in enumerate(best)], 1))

    def fields(self, inputs: Inputs) -> np.ndarray:
        guess, amounts = guesses(self.ridge, inputs)
        members = self.errors[self.keys(inputs, 3) * len(self.errors) >> 31]
        for k, (scale, law) in enumerate(zip(self.settings, self.rain, strict=True)):
            drawn = members[:, :, k]
            drawn[:] = (
                law.at(drawn, guess[:, k], amounts[:, k]) if law else amounts[:, None, k] + scale * drawn
            )
        return self.finished(members, inputs)


class Mixture(ClassicalEnsemble):
    """Each member is an analogue or the regression's. The setting is the chance of an analogue."""

    analogues: Analogues
    regression: NoisyRegression

    @classmethod
    def fit(cls, data: DownscalingData) -> Self | None:
        if not data.config.ensemble:
            return None
        parts = {"analogues": Analogues, "regression": NoisyRegression}
        loaded = {name: kind.load(data.run.fitted(name)) for name, kind in parts.items()}  # type: ignore[attr-defined]
        return cls(**cls.base(data), **loaded).tuned(data, (0.25, 0.5, 0.75))

    def fields(self, inputs: Inputs) -> np.ndarray:
        analogues = self.analogues.fields(inputs)
        chosen = self.keys(inputs, 4)[..., None] < np.multiply(self.settings, 2**31)
        return np.where(
            chosen.reshape(*chosen.shape, *[1] * (analogues.ndim - 3)),
            analogues,
            self.regression.fields(inputs),
        )
