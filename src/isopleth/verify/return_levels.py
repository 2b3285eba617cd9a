"""Return levels of rain from peaks over a threshold, as the mean over places and members, with intervals.

Each series has its own threshold and scale. The generalised Pareto distribution's shape is common to all, and is
fitted by L-moments (Hosking and Wallis 1987). A level is passed once in so many years, on average.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import boxcox

from isopleth.verify.bootstrap import Array

PERIODS = (2, 5, 10, 20, 50, 100)  # years
PEAKS_A_YEAR = 3
LONGEST_EXTRAPOLATION = 5  # times the length of the record
SHAPES = (-0.3, 0.4)  # what is plausible for rain
BLOCK_DAYS = 30  # of the bootstrap
FULL_YEAR_DAYS = 330


def record_years(days: np.ndarray) -> float:
    """How many years some days make. In a record of one season a year, each season counts as a year.

    It is 0 for a single part of a year.
    """
    counts = np.bincount(((days - days[0]) / 365.25).astype(int))
    if counts.max() < FULL_YEAR_DAYS and (counts > counts.max() / 2).sum() < 2:
        return 0
    return len(days) / counts.max()


def periods_for(years: float) -> list[int]:
    return [period for period in PERIODS if period <= LONGEST_EXTRAPOLATION * years]


def _peaks(days: np.ndarray, amounts: np.ndarray, apart: int) -> np.ndarray:
    """The amounts (day, series) that are the greatest within so many days, and zero elsewhere."""
    amounts = np.nan_to_num(amounts)
    is_peak = np.ones(amounts.shape, bool)
    for lag in range(1, apart + 1):
        far = (days[lag:] - days[:-lag] > apart)[:, None]
        rising = amounts[lag:] > amounts[:-lag]
        is_peak[lag:] &= rising | far
        is_peak[:-lag] &= ~rising | far
    return amounts * is_peak


def return_levels(
    days: np.ndarray, amounts: np.ndarray, duration: int, years: float, periods: Sequence[int], resamples: int
) -> Array:
    """(period; level, low, high) of amounts (day, series) that each cover `duration` days, NaN where unknown.

    The 95% interval comes from resampling blocks of days, at all places together.
    """
    count = round(PEAKS_A_YEAR * years)
    peaks = _peaks(days, amounts, duration + 1)
    rows = np.argpartition(peaks, -count - 1, axis=0)[-count - 1 :]
    rows = np.take_along_axis(rows, np.take_along_axis(peaks, rows, 0).argsort(0), 0)
    highest = np.take_along_axis(peaks, rows, 0).astype(float)
    threshold = highest[0]
    excess = highest[1:] - threshold

    # Half of each excess's mean distance from the others of its series. The mean of these is the second L-moment.
    ranks = np.arange(count)[:, None]
    distance = ((2 * ranks - count + 2) * excess + excess.sum(0) - 2 * excess.cumsum(0)) / (2 * (count - 1))

    block_of_day = np.unique((days - days[0]) // BLOCK_DAYS, return_inverse=True)[1]
    blocks = block_of_day.max() + 1
    block_of_peak = block_of_day[rows[1:]].ravel()
    sums = [np.bincount(block_of_peak, x.ravel(), blocks) for x in (np.ones_like(excess), excess, distance)]
    series_years = np.bincount(block_of_day, np.isfinite(amounts).sum(1)) * years / len(days)

    drawn = np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), resamples)
    weights = np.vstack([np.ones(blocks), drawn])  # the record itself comes first
    peak_count, excess_total, distance_total = (weights @ values for values in sums)
    with np.errstate(all="ignore"):
        mean_excess = excess_total / peak_count
        l_scale = distance_total / peak_count
        l_scale = 2 * l_scale - l_scale[0]  # a distance depends on two peaks, and both are resampled
        shape = np.clip(2 - mean_excess / l_scale.clip(min=0), *SHAPES)
        rate = peak_count / (weights @ series_years)
        levels = threshold.mean() + mean_excess * (1 - shape) * boxcox(np.outer(periods, rate), shape)
    if not np.isfinite(levels[:, 0]).all():
        return np.full((len(periods), 3), np.nan)
    margin = np.exp(1.96 * np.nanstd(levels[:, 1:], axis=1) / levels[:, 0])
    return np.column_stack([levels[:, 0], levels[:, 0] / margin, levels[:, 0] * margin])
