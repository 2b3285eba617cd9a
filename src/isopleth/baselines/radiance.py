"""A linear regression of the background's error on a satellite's radiance departures."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from isopleth.data.predictor import Inputs
from isopleth.data.variables import Channel
from isopleth.tasks.assimilate.feed import RunData
from isopleth.tasks.assimilate.radiances import RadianceOperator, fit_operator, fitting_blocks, ridge

PENALTIES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e3)
SMOOTHING = (1.0, 3.0)  # cells


def _features(operator: RadianceOperator, inputs: Inputs) -> np.ndarray:
    """(time, y, x, feature): 1, the background, and departures, apart for clear and cloudy cells.

    A cell whose bands are on average colder than expected counts as cloudy. Smoothed departures average
    out noise, and carry information under clouds and into gaps.
    """
    groups = [np.ones_like(inputs.fields[:, :1]), inputs.fields]
    departures = np.full((len(inputs.times), len(operator.scale), *inputs.grid.shape), np.nan)
    if "satellite" in inputs.extra:
        departures = operator.departures(inputs.fields, inputs.extra["satellite"])
    seen, departures = np.isfinite(departures).any(1, keepdims=True), np.nan_to_num(departures)
    cloudy = departures.mean(1, keepdims=True) < 0
    edges = ("constant", "wrap" if inputs.grid.periodic else "constant")
    for cells in (seen & ~cloudy, seen & cloudy):
        group = np.concatenate([departures * cells, cells], 1, dtype=np.float32)
        groups.append(group)
        for width in SMOOTHING:
            smooth = gaussian_filter(group, width, mode=edges, axes=(2, 3))
            groups += [smooth[:, :-1] / (smooth[:, -1:] + 0.1), smooth[:, -1:]]
    return np.moveaxis(np.concatenate(groups, 1, dtype=np.float64), 1, -1)


@dataclass(frozen=True)
class RadianceRegression:
    """Adds one linear function of each cell's features, the same everywhere, to the background less its bias."""

    channels: tuple[Channel, ...]
    operator: RadianceOperator
    bias: np.ndarray  # (channel, y, x)
    coefficients: np.ndarray  # (feature, channel)

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]:
        increment = np.moveaxis(np.nan_to_num(_features(self.operator, inputs) @ self.coefficients), -1, 1)
        floor = np.array([0 if channel.rain else -np.inf for channel in self.channels])[:, None, None]
        return {"mean": np.maximum(inputs.fields + self.bias + increment, floor).astype(np.float32)}


def fit_regression(data: RunData, bias: np.ndarray) -> RadianceRegression:
    """Area-weighted ridge on training data, with each channel's penalty chosen on validation data."""
    operator, channels = fit_operator(data), data.feed.channels

    def normal_equations(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        products = []
        for inputs in fitting_blocks(data, times):
            error = np.moveaxis(data.truth.read(inputs.times, channels) - inputs.fields - bias, 1, -1)
            rows = (
                np.concatenate([_features(operator, inputs), error], -1)
                * np.sqrt(data.grid.weights)[..., None]
            )
            rows = rows[np.isfinite(rows).all(-1)]
            products.append(rows.T @ rows)
        total, size = np.sum(products, 0), -len(channels)
        return total[:size, :size], total[:size, size:]

    training, (gram, moments) = (
        normal_equations(data.times("train")),
        normal_equations(data.samples("validation")),
    )
    fits = np.stack([ridge(*training, penalty) for penalty in PENALTIES])
    best = (fits * (gram @ fits - 2 * moments)).sum(1).argmin(0)  # squared error, but for a constant
    return RadianceRegression(channels, operator, bias, fits[best, :, np.arange(len(channels))].T)
