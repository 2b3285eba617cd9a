"""The ridge with noise, Bernoulli–gamma for rain; and its mixture with analogues."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from isopleth.data.series import in_parts, some_of
from isopleth.downscaling.baselines.analogues import Analogues
from isopleth.downscaling.baselines.classical_ensembles import (
    ClassicalEnsemble,
    best_on_validation,
    guesses,
    training_cases,
)
from isopleth.downscaling.data import DownscalingData
from isopleth.model.predictor import Inputs

_WET = 0.02  # of the rain's standard deviation
_VALUES_AT_ONCE = 2**19
_RAIN_PENALTIES = {
    0.9: 3.0,
    1.0: 30.0,
    1.1: 300.0,
}  # by the setting, which for other channels scales the errors


def _features(guess: np.ndarray, amounts: np.ndarray, usual: float) -> np.ndarray:
    """(cell, time, feature), from the ridge's guess (time, cell), standardised and in mm."""
    root = np.sqrt(amounts / usual)
    features = np.stack([np.ones_like(root), guess.clip(-4, 4), root, np.log(root**2 + 0.05)], -1)
    return features.swapaxes(0, 1).astype(float)


def _linear(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(cell, time), from features (cell, time, feature) and weights (cell, feature)."""
    return (x @ weights[..., None])[..., 0].clip(-20, 20)


def _glm(
    x: np.ndarray, y: np.ndarray, used: np.ndarray, prior: np.ndarray, penalty: float, logistic: bool
) -> np.ndarray:
    """For each cell a logistic or a log-link gamma regression, drawn towards `prior`, by Fisher scoring."""
    weights = np.tile(prior, (len(x), 1))
    for _ in range(12):
        if logistic:
            mean = special.expit(_linear(x, weights))
            slope = y - mean
            curvature = mean * (1 - mean)
        else:
            slope = y / np.exp(_linear(x, weights)) - 1
            curvature = 1.0
        information = (x * (used * curvature)[..., None]).mT @ x + penalty * np.eye(len(prior))
        gradient = x.mT @ (used * slope)[..., None] - penalty * (weights - prior)[..., None]
        step = np.linalg.solve(information, gradient)
        # No prediction moves by more than 2.
        weights += step[..., 0] / np.abs(x @ step).max(1).clip(min=2) * 2
    return weights


def _bernoulli_gamma(
    x: np.ndarray, y: np.ndarray, priors: list[np.ndarray], penalty: float
) -> list[np.ndarray]:
    """The arrays of a `BernoulliGamma`, from features (cell, time, feature) and rain (cell, time) in its unit."""
    known = np.isfinite(y)
    wet = y > _WET
    y = np.nan_to_num(y)
    chance = _glm(x, wet.astype(float), known, priors[0], penalty, logistic=True)
    amount = _glm(x, y, wet, priors[1], penalty, logistic=False)
    misfit = wet * (y / np.exp(_linear(x, amount)) - 1) ** 2
    return [chance, amount, (wet.sum(1) + 5) / (misfit.sum(1) + 5), y.max(1)]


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
        """From (time, cell). Each cell's regressions are drawn towards those of a sample of all cells together."""
        usual = float(np.nanstd(truth) or 1)

        def cases(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return _features(guess[:, cells], amounts[:, cells], usual), truth[:, cells].T / usual

        seen = np.flatnonzero(np.isfinite(truth).any(0))
        x, y = cases(some_of(seen, _VALUES_AT_ONCE // 4 // len(truth) + 1))
        pooled = _bernoulli_gamma(x.reshape(1, -1, x.shape[2]), y.reshape(1, -1), [np.zeros(4)] * 2, penalty)
        priors = [pooled[0][0], pooled[1][0]]
        count = truth.shape[1]
        arrays = [
            np.tile(priors[0], (count, 1)),
            np.tile(priors[1], (count, 1)),
            np.ones(count),
            np.zeros(count),
        ]
        for cells in in_parts(seen, len(truth), _VALUES_AT_ONCE):
            for array, fitted in zip(arrays, _bernoulli_gamma(*cases(cells), priors, penalty), strict=True):
                array[cells] = fitted
        return cls(usual, *(array.astype(np.float32) for array in arrays))

    def _parameters(self, guess: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chance, and the gamma's scale in mm: (time, cell)."""
        x = _features(guess, amounts, self.usual)
        chance = special.expit(_linear(x, self.chance).T)
        mean = np.minimum(np.exp(_linear(x, self.amount).T), self.most.clip(_WET))
        return chance, mean * self.usual / self.shape

    def levels(self, guess: np.ndarray, amounts: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Where each truth lies in its distribution, made uniform in each cell. Dry cells of one time lie alike."""
        levels = np.empty_like(truth)
        for rows in in_parts(np.arange(len(truth)), truth.shape[1], _VALUES_AT_ONCE):
            chance, scale = self._parameters(guess[rows], amounts[rows])
            drawn = np.random.default_rng(rows[0]).random((len(rows), 1))
            probabilities = np.where(np.isnan(truth[rows]), drawn, (1 - chance) * drawn)
            wet = truth[rows] > _WET * self.usual
            shape = np.broadcast_to(self.shape, wet.shape)[wet]
            probabilities[wet] = 1 - chance[wet] * special.gammaincc(shape, truth[rows][wet] / scale[wet])
            levels[rows] = probabilities
        uniform = (np.arange(len(levels))[:, None] + 0.5) / len(levels)
        np.put_along_axis(levels, levels.argsort(0), uniform, 0)
        return levels

    def at(self, levels: np.ndarray, guess: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """The rain at `levels` (time, member, cell)."""
        chance, scale = self._parameters(guess, amounts)
        above = (1 - levels) / chance[:, None]
        wet = (above < 1) & (self.most > 0)
        rain = np.zeros_like(levels)
        rain[wet] = special.gammainccinv(np.broadcast_to(self.shape, above.shape)[wet], above[wet])
        return np.minimum(rain * scale[:, None].astype(np.float32), 1.5 * self.usual * self.most)


class NoisyRegression(ClassicalEnsemble):
    """The ridge plus a whole field of its errors on a time that it was not fitted on. The setting scales them.

    Rain takes from that time each cell's level in a Bernoulli–gamma distribution, so members stay coherent.
    """

    errors: np.ndarray  # (time, channel, cell); for rain, the levels
    rain: list[BernoulliGamma | None]

    @classmethod
    def _of(cls, common: dict[str, Any], cases: np.ndarray, settings: list[float]) -> Self:
        guess, amounts, truth = cases
        errors = np.nan_to_num(truth - amounts)
        laws: list[BernoulliGamma | None] = [None] * len(settings)
        for k, channel in enumerate(common["channels"]):
            if channel.rain:
                law = BernoulliGamma.of(guess[:, k], amounts[:, k], truth[:, k], _RAIN_PENALTIES[settings[k]])
                errors[:, k] = law.levels(guess[:, k], amounts[:, k], truth[:, k])
                laws[k] = law
        return cls(**common | {"settings": settings}, errors=errors, rain=laws)

    @classmethod
    def fit(cls, data: DownscalingData) -> Self | None:
        if not data.config.ensemble:
            return None
        common = cls.common_fields(data)
        cases = training_cases(data)
        candidates = [cls._of(common, cases, [setting] * len(data.channels)) for setting in _RAIN_PENALTIES]
        best = [candidates[number] for number in best_on_validation(data, candidates)]
        return cls(
            **common | {"settings": [method.settings[k] for k, method in enumerate(best)]},
            errors=np.stack([method.errors[:, k] for k, method in enumerate(best)], 1),
            rain=[method.rain[k] for k, method in enumerate(best)],
        )

    def refit(self, data: DownscalingData) -> Self:
        return self._of(self.common_fields(data), training_cases(data), self.settings)

    def fields(self, inputs: Inputs) -> np.ndarray:
        guess, amounts = guesses(self.ridge, inputs)
        members = self.errors[self.keys(inputs, 3) * len(self.errors) >> 31]
        for k, (scale, law) in enumerate(zip(self.settings, self.rain, strict=True)):
            if law:
                members[:, :, k] = law.at(members[:, :, k], guess[:, k], amounts[:, k])
            else:
                members[:, :, k] = amounts[:, None, k] + scale * members[:, :, k]
        return self.on_domain(members, inputs)


class Mixture(ClassicalEnsemble):
    """Each member is an analogue or the regression's. The setting is the chance of an analogue."""

    analogues: Analogues
    regression: NoisyRegression

    @classmethod
    def untuned(cls, data: DownscalingData) -> Self:
        analogues = Analogues.load(data.run.fitted("analogues"))
        regression = NoisyRegression.load(data.run.fitted("regression"))
        return cls(**cls.common_fields(data), analogues=analogues, regression=regression)

    @classmethod
    def fit(cls, data: DownscalingData) -> Self | None:
        if not data.config.ensemble:
            return None
        return cls.untuned(data).tuned(data, (0.25, 0.5, 0.75))

    def fields(self, inputs: Inputs) -> np.ndarray:
        analogues = self.analogues.fields(inputs)
        is_analogue = self.keys(inputs, 4)[..., None] < np.multiply(self.settings, 2**31)
        is_analogue = is_analogue.reshape(*is_analogue.shape, *[1] * (analogues.ndim - 3))
        return np.where(is_analogue, analogues, self.regression.fields(inputs))
