"""Monthly means of fields over a few cells of a downscaler's input, and a correction that gives them a run's change."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from isopleth.data.domain import Domain
from isopleth.data.grid import Grid
from isopleth.data.regrid import Regridder, bilinear_at, positions
from isopleth.downscaling.seasons import Trend, ratio, through_the_year

MOST_NODES = 24  # along a side. A larger input has a node at every few cells
SMOOTHING = 1.5  # the standard deviation of a Gaussian filter, in nodes


def from_nodes(source: Grid, domain: Domain) -> tuple[Regridder, tuple[int, int]]:
    """Interpolation to a domain from the nodes, which are the cells of a model's input; and their shape."""
    stride = math.ceil(max(source.shape) / MOST_NODES)
    rows, columns = (math.ceil((size - 1) / stride) + 1 for size in source.shape)
    nodes = Grid(np.arange(float(rows)), np.arange(float(columns)))  # only its shape counts
    return bilinear_at(nodes, np.stack(positions(source, domain), -1) / stride), (rows, columns)


class MonthlyMeans:
    """One channel's area-weighted sums in each month of a run.

    A place counts for a node as much as that node counts in the interpolation to it. So a correction at the nodes
    changes the mean over the domain by just as much as it changes theirs.
    """

    def __init__(self, source: Grid, domain: Domain) -> None:
        interpolation, self.shape = from_nodes(source, domain)
        self._gather = interpolation.weights.T
        self._area = domain.weights.ravel()
        self.sums: dict[int, np.ndarray] = {}  # by month, (2, y, x): of the values, and of their weights
        self.known = np.zeros(domain.shape, bool)  # the places that have had a value
        self.least = math.inf

    def add(self, month: int, values: np.ndarray, weight: float = 1) -> None:
        """`values` are (sample, *domain.shape), and each sample counts `weight` times."""
        counts = np.isfinite(values).sum(0)
        self.known |= counts > 0
        self.least = float(np.fmin.reduce(values, None, initial=self.least))
        totals = np.stack([np.nansum(values, 0, np.float64), counts]).reshape(2, -1)
        gathered = (self._gather @ (weight * totals * self._area).T).T.reshape(2, *self.shape)
        self.sums[month] = self.sums.get(month, 0) + gathered

    @property
    def mean(self) -> float:
        """Over all months and places. NaN if there was no value."""
        total, weight = sum((sums.sum((1, 2)) for sums in self.sums.values()), np.zeros(2))
        return total / weight if weight else math.nan

    def trend(self) -> Trend:
        """Of the means round each node."""
        months = np.array([*self.sums])
        smooth = gaussian_filter(np.stack([*self.sums.values()]), SMOOTHING, mode="constant", axes=(2, 3))
        means = smooth[:, 0] / np.where(smooth[:, 1] > 0, smooth[:, 1], np.nan)
        return Trend.fit(months, [(months, means)])


@dataclass(frozen=True)
class MeanChange:
    """One channel's means in the historical run and in the other. The change is `relative` for an amount."""

    past: MonthlyMeans
    future: MonthlyMeans
    relative: bool

    @property
    def overall(self) -> float:
        """A ratio or a difference. NaN where it is undefined."""
        if not self.relative:
            return self.future.mean - self.past.mean
        return self.future.mean / self.past.mean if self.past.mean > 0 else math.nan


class Correction:
    """What to add to a `downscaled` channel, or to multiply it by, so that its large-scale change is the `run`'s."""

    def __init__(self, downscaled: MeanChange, run: MeanChange) -> None:
        self.relative = downscaled.relative
        self._trends = []
        for change in (downscaled, run):
            past = change.past.trend()
            self._trends.append((change.future.trend(), past.monthly(float(np.mean(past.span)))))
        # Smoothing leaves a small rest in the mean over all places and times, which one number takes up.
        self._rest = 1.0 if self.relative else 0.0
        mean = self._corrected_mean(downscaled.future)
        if not self.relative:
            self._rest = downscaled.past.mean + run.overall - mean
        elif mean > 0:
            self._rest = downscaled.past.mean * run.overall / mean
        self.overall = run.overall if mean > 0 or not self.relative else downscaled.overall

    def at(self, numbers: np.ndarray) -> np.ndarray:
        """(time, y, x) at the nodes, for times given by `month_numbers`."""
        if self.relative:
            downscaled, run = (future.relative_to(past, numbers) for future, past in self._trends)
            return np.nan_to_num(ratio(run, downscaled), nan=1) * self._rest
        downscaled, run = (
            future.at(numbers) - through_the_year(past, numbers) for future, past in self._trends
        )
        return np.nan_to_num(run - downscaled) + self._rest

    def _corrected_mean(self, means: MonthlyMeans) -> float:
        months = np.array([*means.sums])
        totals, weights = np.stack([*means.sums.values()], 1)
        correction = (self.at(months - 0.25) + self.at(months + 0.25)) / 2  # its mean over each month
        corrected = totals * correction if self.relative else totals + weights * correction
        return float(corrected.sum() / weights.sum())
