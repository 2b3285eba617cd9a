"""A linear observation operator for a satellite, fitted on the training split."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from isopleth.data.predictor import Inputs
from isopleth.data.store import Store
from isopleth.tasks.assimilate.feed import RunData, spread_out

MOST_CELLS = 2**18  # cells × times in a fit
FEWEST_TIMES = 32
BLOCK_CELLS = 2**15


def layout(satellite: Store) -> tuple[list[str], list[int]]:
    """A satellite store's bands, and the minutes from the analysis to each of its frames."""
    notes = satellite.header["notes"]["satellite"]
    return list(notes["bands"]), list(notes["frame_minutes"])


def frame_mean(images: np.ndarray, bands: int) -> np.ndarray:
    """Each band's mean over the frames that saw a cell, from a store's (time, channel, y, x)."""
    frames = images[:, :-1].reshape(len(images), bands, -1, *images.shape[2:])
    seen = np.isfinite(frames).sum(2)
    return np.where(seen > 0, np.nansum(frames, 2) / seen.clip(min=1), np.nan).astype(np.float32)


def fitting_blocks(data: RunData, times: np.ndarray) -> Iterator[Inputs]:
    """Inputs at a sample of `times`, a few at once."""
    cells = data.grid.area.size
    times, length = spread_out(times, max(FEWEST_TIMES, MOST_CELLS // cells)), max(1, BLOCK_CELLS // cells)
    for start in range(0, len(times), length):
        yield data.feed.inputs(times[start : start + length])


def ridge(gram: np.ndarray, moments: np.ndarray, penalty: float) -> np.ndarray:
    """Coefficients from X'X and X'y, where X begins with a column of ones.

    The penalty is on the other columns, standardised, and is relative to the number of rows.
    """
    count = max(gram[0, 0], 1)
    mean, target = gram[0, 1:] / count, moments[0] / count
    covariance = gram[1:, 1:] / count - np.outer(mean, mean)
    variance = covariance.diagonal()
    varies = variance > 1e-12 * mean**2
    scale = np.where(varies, 1 / np.sqrt(np.where(varies, variance, 1)), 0)[:, None]
    system = covariance * scale * scale.T + penalty * np.eye(len(mean))
    slopes = scale * np.linalg.solve(system, scale * (moments[1:] / count - np.outer(mean, target)))
    return np.vstack([target - mean @ slopes, slopes])


def _predictors(background: np.ndarray, images: np.ndarray) -> np.ndarray:
    return np.concatenate([np.ones_like(background[:, :1]), background, images[:, -1:]], 1).astype(np.float64)


@dataclass(frozen=True)
class RadianceOperator:
    """A band's brightness temperature from 1, the background's column and cos(zenith)."""

    weights: np.ndarray  # (band, 1 + channel + 1)
    scale: np.ndarray  # (band,): the size of what that leaves

    def departures(self, background: np.ndarray, images: np.ndarray) -> np.ndarray:
        """(time, band, y, x) in units of `scale`, averaged over the frames; NaN where none saw the cell."""
        expected = np.einsum("bp,tpyx->tbyx", self.weights, _predictors(background, images), optimize=True)
        return (frame_mean(images, len(self.scale)) - expected) / self.scale[:, None, None]


def fit_operator(data: RunData, constant: bool = False) -> RadianceOperator:
    """Least squares, band by band. A `constant` operator has each band's mean and standard deviation."""
    assert data.feed.satellite is not None
    bands, size = len(layout(data.feed.satellite)[0]), len(data.feed.channels) + 2
    sums = np.zeros((bands, size + 1, size + 1))
    for inputs in fitting_blocks(data, np.intersect1d(data.times("train"), data.feed.satellite.times)):
        images = inputs.extra["satellite"]
        predictors = np.moveaxis(_predictors(inputs.fields, images), 1, -1).reshape(-1, size)
        for band, seen in enumerate(np.moveaxis(frame_mean(images, bands), 1, 0)):
            rows = np.column_stack([predictors, seen.ravel()])
            rows = rows[np.isfinite(rows).all(1)]
            sums[band] += rows.T @ rows
    used, weights = 1 if constant else size, np.zeros((bands, size))
    weights[:, :used] = [ridge(band[:used, :used], band[:used, -1:], 1e-3)[:, 0] for band in sums]
    residual = np.column_stack([-weights, np.ones(bands)])
    variance = np.einsum("bi,bij,bj->b", residual, sums, residual) / sums[:, 0, 0].clip(min=1)
    return RadianceOperator(weights, np.sqrt(np.where(variance > 1e-6, variance, 1)))
