"""Area-weighted sums over a field, of which every score is a function.

Fields are (time, channel, y, x) and sums are (time, channel), so times can be added in any grouping.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter
from scipy.special import ndtr, ndtri

Array = NDArray[np.float64]
Field = NDArray[np.floating]

COVERAGES = (50, 90)  # per cent


class Truth:
    """The true fields of a few times, with what every method's sums share. NaN marks a missing cell."""

    def __init__(self, values: Field, area: Field):
        self.valid = np.isfinite(values)
        self.complete = bool(self.valid.all())
        self.raw = values
        self.values = self.masked(values)
        self.area = np.asarray(area, np.float64)
        self.weight = self.total(self.valid)

    def masked(self, field: Field) -> Field:
        """The field, with zero wherever the truth is missing."""
        return field if self.complete else np.where(self.valid, field, 0)

    def total(self, field: NDArray) -> Array:
        """Σ area × field in float64, for a field that is already masked."""
        return field.reshape(*field.shape[:2], -1).astype(np.float64, copy=False) @ self.area.ravel()


def truth_sums(truth: Truth, centre: Field, climate: Field) -> dict[str, Array]:
    """The truth's own variance and anomaly. Taking off `centre`, one value a channel, keeps the digits."""
    centred = truth.masked(truth.values - centre.astype(np.float64)[:, None, None])
    return {
        "weight": truth.weight,
        "times": (truth.weight > 0).astype(np.float64),
        "truth_centred": truth.total(centred),
        "truth_centred_squared": truth.total(centred**2),
        "truth_anomaly_squared": truth.total(truth.masked(truth.values - climate) ** 2),
    }


def error_sums(prediction: Field, truth: Truth, climate: Field) -> dict[str, Array]:
    error = truth.masked(prediction - truth.values)
    anomaly = truth.masked(prediction - climate)
    return {
        "error": truth.total(error),
        "absolute_error": truth.total(np.abs(error)),
        "squared_error": truth.total(error**2),
        "anomaly_squared": truth.total(anomaly**2),
    }


def spread_sums(prediction: Field, spread: Field, truth: Truth) -> dict[str, Array]:
    """For a normal distribution of standard deviation σ = `spread`.

    CRPS = σ (z (2Φ(z) − 1) + 2φ(z) − 1/√π), where z = error / σ (Gneiting et al. 2005).
    """
    error = np.abs(truth.masked(prediction - truth.values), dtype=np.float64)
    sigma = truth.masked(spread).astype(np.float64)
    z = error / np.maximum(sigma, 1e-30)
    crps = error * (2 * ndtr(z) - 1) + sigma * (2**0.5 * np.exp(-0.5 * z**2) - 1) / np.pi**0.5
    sums = {"variance": truth.total(sigma**2), "crps": truth.total(crps)}
    for share in COVERAGES:
        sums[f"covered_{share}"] = truth.total(truth.valid & (z <= ndtri(0.5 + share / 200)))
    return sums


def rain_sums(prediction: Field, truth: Truth, threshold: float, windows: Sequence[int]) -> dict[str, Array]:
    """Totals, wet area, and the two sums of the fractions skill score (Roberts and Lean 2008).

    Windows lie wholly inside the field and are centred on a valid cell. A missing cell is dry in both.
    """
    prediction = truth.masked(prediction)
    wet, truly_wet = prediction >= threshold, truth.values >= threshold
    sums = {
        "rain": truth.total(prediction),
        "true_rain": truth.total(truth.values),
        "wet": truth.total(wet),
        "truly_wet": truth.total(truly_wet),
    }
    rows, columns = wet.shape[-2:]
    for width in (width for width in windows if width <= min(rows, columns)):
        half = width // 2
        inside = np.zeros((rows, columns))
        inside[half : rows - half, half : columns - half] = 1
        share, true_share = (
            truth.masked(uniform_filter(field.astype(float), width, axes=(-2, -1)) * inside)
            for field in (wet, truly_wet)
        )
        sums[f"fractions_error_{width}"] = truth.total((share - true_share) ** 2)
        sums[f"fractions_worst_{width}"] = truth.total(share**2 + true_share**2)
    return sums
