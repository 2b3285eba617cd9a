"""Ridge regression from its normal equations."""

from collections.abc import Sequence

import numpy as np


def ridge(gram: np.ndarray, moments: np.ndarray, penalty: float) -> np.ndarray:
    """Coefficients from X'X and X'y, where X begins with a column of ones. Leading axes are separate problems.

    The penalty is on the other columns, standardised, and is relative to the number of rows.
    """
    count = np.maximum(gram[..., :1, :1], 1)
    mean = gram[..., 1:, :1] / count
    target = moments[..., :1, :] / count
    covariance = gram[..., 1:, 1:] / count - mean * mean.mT
    variance = covariance.diagonal(0, -2, -1)[..., None]
    varies = variance > 1e-12 * mean**2
    scale = np.where(varies, 1 / np.sqrt(np.where(varies, variance, 1)), 0)
    system = covariance * scale * scale.mT + penalty * np.eye(mean.shape[-2])
    slopes = scale * np.linalg.solve(system, scale * (moments[..., 1:, :] / count - mean * target))
    return np.concatenate([target - mean.mT @ slopes, slopes], -2)


def squared_error(coefficients: np.ndarray, gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Of each column of coefficients, but for a constant."""
    return (coefficients * (gram @ coefficients - 2 * moments)).sum(-2)


class NormalEquations:
    """Weighted sums for several targets. A row in which a target is missing counts for the others alone."""

    def __init__(self) -> None:
        self.gram, self.moments = np.zeros((2, 0, 0))
        self.lacking: dict[int, np.ndarray] = {}  # by target, the part of `gram` from the rows that it lacks

    def add(self, features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        """Each has a row for each case. A row's weights are all the same, or zero where a target is missing."""
        if not self.gram.size:
            self.gram = np.zeros((features.shape[1], features.shape[1]))
            self.moments = np.zeros((features.shape[1], targets.shape[1]))
        root = np.sqrt(weights.max(1, keepdims=True))
        rows = features * root
        missing = (weights == 0) & (root > 0)
        self.gram += rows.T @ rows
        self.moments += features.T @ (targets * weights)
        for k in np.flatnonzero(missing.any(0)).tolist():
            lacking_rows = rows[missing[:, k]].astype(np.float64)
            self.lacking[k] = self.lacking.get(k, 0) + lacking_rows.T @ lacking_rows

    def of_targets(self, targets: list[int], columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """X'X and X'y of some columns, for targets that are missing in the same rows."""
        gram = self.gram - self.lacking.get(targets[0], 0)
        return gram[np.ix_(columns, columns)], self.moments[columns][:, targets]

    def best(
        self, held: "NormalEquations", penalties: Sequence[float], columns: np.ndarray | None = None
    ) -> np.ndarray:
        """Coefficients (target, feature) of some columns, each target's with the penalty that does best on `held`."""
        if columns is None:
            columns = np.arange(len(self.gram))
        count = self.moments.shape[1]
        incomplete = self.lacking.keys() | held.lacking.keys()
        complete = [k for k in range(count) if k not in incomplete]
        groups = [complete, *([k] for k in incomplete)]
        coefficients = np.zeros((count, len(columns)))
        for targets in filter(None, groups):
            gram, moments = self.of_targets(targets, columns)
            if gram[0, 0] > 1e-4 * self.gram[0, 0]:  # or it is missing throughout, and only rounding is left
                fits = np.stack(
                    [ridge(gram, moments, penalty) for penalty in sorted(penalties, reverse=True)]
                )
                best = squared_error(fits, *held.of_targets(targets, columns)).argmin(0)
                coefficients[targets] = fits[best, :, np.arange(len(targets))]
        return coefficients


def cross_validated(
    folds: Sequence[NormalEquations], penalties: Sequence[float], fraction: float
) -> np.ndarray:
    """Coefficients (target, feature) from all folds.

    Each fold is predicted from the others. The penalty is the largest that keeps a `fraction` of the best one's gain.
    """
    folds = [fold for fold in folds if fold.gram.size]
    coefficients = []
    for k in range(folds[0].moments.shape[1]):
        parts = [(fold.gram - fold.lacking.get(k, 0), fold.moments[:, [k]]) for fold in folds]
        gram, moments = (np.sum(column, 0) for column in zip(*parts, strict=True))
        errors = {
            penalty: sum(squared_error(ridge(gram - g, moments - m, penalty), g, m)[0] for g, m in parts)
            for penalty in sorted(penalties, reverse=True)
        }
        enough = fraction * min(errors.values()) + (1 - fraction) * errors[max(penalties)]
        penalty = next((penalty for penalty, error in errors.items() if error < enough), max(penalties))
        coefficients.append(ridge(gram, moments, penalty)[:, 0] if gram[0, 0] > 0.5 else 0 * gram[0])
    return np.array(coefficients)
