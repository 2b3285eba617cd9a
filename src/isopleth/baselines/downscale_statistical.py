"""Corrections to bilinear interpolation: for height, for each cell's bias, and for its distribution.

Each is fitted on training samples. Where it has a choice, each channel takes what is best on validation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from isopleth.data.calendar import Calendar
from isopleth.data.variables import Channel

STANDARD_LAPSE_RATE = -0.0065  # K/m

# Interpolated fields (time, channel, y, x) and their times, to corrected fields.
Correction = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Samples:
    times: np.ndarray
    interpolated: np.ndarray
    truth: np.ndarray


def _mean(values: np.ndarray, default: np.ndarray | float = 0.0) -> np.ndarray:
    """Over the first axis, without NaN; `default` where there is nothing else."""
    counts = np.isfinite(values).sum(0)
    return np.where(counts > 0, np.nansum(values, 0, np.float64) / counts.clip(1), default).astype(np.float32)


def lapse_rates(train: Samples, rise: np.ndarray, channels: Sequence[Channel]) -> list[Correction]:
    """Add a rate times `rise`, the height above the coarse terrain: the least-squares rate, or the standard one."""
    error = _mean(train.truth - train.interpolated, np.nan)
    squares = (np.isfinite(error) * rise**2).sum((1, 2))
    fitted = np.nansum(error * rise, (1, 2)) / np.where(squares > 0, squares, 1)
    standard = np.where([channel.units == "K" for channel in channels], STANDARD_LAPSE_RATE, 0)

    def with_rates(rates: np.ndarray) -> Correction:
        return lambda fields, _: fields + (rates[:, None, None] * rise).astype(np.float32)

    return [with_rates(fitted), with_rates(standard)]


def pixel_biases(train: Samples, calendar: Calendar) -> list[Correction]:
    """Add each cell's mean error: one, or one for each part of the day, each season, or both."""
    errors = train.truth - train.interpolated
    overall = _mean(errors)

    def by_bins(bins: tuple[int, int]) -> Correction:
        def bin_of(times: np.ndarray) -> np.ndarray:
            day, year = (calendar.phases(times) * bins + (1e-6, 1 / 3)).astype(int).T  # winter from December
            return day % bins[0] * bins[1] + year % bins[1]

        own = bin_of(train.times)
        biases = np.stack([_mean(errors[own == k], overall) for k in range(bins[0] * bins[1])])
        return lambda fields, times: fields + biases[bin_of(times)]

    return [by_bins(bins) for bins in [(1, 1), (8, 1), (1, 4), (8, 4)]]


def quantile_maps(train: Samples) -> list[Correction]:
    """Map each cell's quantiles to the truth's, with few knots or many. Beyond them the outer shift holds."""
    paired = np.isfinite(train.truth)
    counts = paired.sum(0)
    ordered = [np.sort(np.where(paired, x, np.nan), axis=0) for x in (train.interpolated, train.truth)]

    def with_knots(knots: int) -> Correction:
        levels = (np.arange(knots) + 0.5).reshape(-1, 1, 1, 1) / knots
        ranks = (levels * counts).astype(np.int64)
        source, target = (np.nan_to_num(np.take_along_axis(values, ranks, 0)) for values in ordered)
        shifts = target - source

        def correct(fields: np.ndarray, _: np.ndarray) -> np.ndarray:
            above = np.zeros(fields.shape, np.int16)
            for knot in source:
                above += fields > knot
            lower, upper = (above - 1).clip(min=0), above.clip(max=knots - 1)
            low, high, first, second = (
                np.take_along_axis(x, k, 0) for x in (source, shifts) for k in (lower, upper)
            )
            return fields + first + (second - first) * (fields - low) / np.where(high > low, high - low, 1)

        return correct

    return [with_knots(knots) for knots in (3, 10, 40)]
