"""Detrended quantile mapping of a climate run (Cannon et al. 2015), in a window that moves through the year.

Arrays of a climate are (month, channel, y, x). Of an amount that ends at zero, such as rain or snow, the values
themselves are mapped, and a change is relative. Of any other channel the standardised anomalies are mapped.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv

from isopleth.data.variables import Channel
from isopleth.downscaling.seasons import Trend, month_weights, nearest_months, ratio, through_the_year

PROBABILITIES = np.array([0.01, 0.025, *np.linspace(0.05, 0.9, 18), 0.925, 0.95, 0.975, 0.99])
_BETWEEN_KNOTS = np.array([0, *(PROBABILITIES[:-1] + PROBABILITIES[1:]) / 2, 1])
MOST_VALUES = 2**14  # of one time. A larger input keeps no quantiles
SAMPLED_VALUES = 2**23  # from which quantiles are taken
_NEAR_ZERO = 0.05  # of a channel's mean


def amounts_among(channels: Sequence[Channel], means: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Which channels end at zero, from their monthly `means` and the `least` (channel, y, x) that each cell has had."""
    lowest = np.nanmin(least, (1, 2))
    near = _NEAR_ZERO * np.nanmean(means, (0, 2, 3))
    rain = np.array([channel.rain for channel in channels])
    return rain | ((np.abs(lowest) <= near) & (lowest > -0.01 * near))


def standardised(values: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return (values - mean) / np.where(spread > 0, spread, np.inf)


def window_quantiles(months: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(month, quantile, ...) of values (time, ...), from each month and the two beside it. NaN where there are none."""
    quantiles = np.full((12, len(PROBABILITIES), *values.shape[1:]), np.nan, np.float32)
    probabilities = PROBABILITIES.reshape(-1, *[1] * (values.ndim - 1))
    for month in np.unique(months % 12):
        ordered = np.sort(values[(months - month + 1) % 12 <= 2], axis=0)
        ranks = probabilities * (np.isfinite(ordered).sum(0) - 1).clip(min=0)
        below = np.take_along_axis(ordered, np.floor(ranks).astype(int), 0)
        above = np.take_along_axis(ordered, np.ceil(ranks).astype(int), 0)
        quantiles[month] = below + ranks % 1 * (above - below)
    return quantiles


def gamma_quantiles(mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """(month, quantile, ...) of amounts of which only the monthly mean and standard deviation are known."""
    varies = (mean > 0) & (spread > 0)
    shape = np.where(varies, np.square(mean / np.where(varies, spread, 1)), 1).clip(1e-3, 1e6)[:, None]
    unit = gammaincinv(shape, PROBABILITIES.reshape(-1, *[1] * (mean.ndim - 1))) / shape
    return (mean.clip(min=0)[:, None] * np.where(varies[:, None], unit, 1)).astype(np.float32)


def between_knots(fields: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each cell, `values` at its own ascending `knots` (knot, ...), interpolated to `fields` (time, ...)."""
    above = np.zeros(fields.shape, np.int16)
    for knot in knots:
        above += fields > knot
    lower = (above - 1).clip(min=0)
    upper = above.clip(max=len(knots) - 1)
    low, high = (np.take_along_axis(knots, index, 0) for index in (lower, upper))
    first, second = (np.take_along_axis(values, index, 0) for index in (lower, upper))
    return first + (second - first) * (fields - low) / np.where(high > low, high - low, 1)


def _mapped_amounts(
    values: np.ndarray, chance: np.ndarray, run: np.ndarray, reference: np.ndarray
) -> np.ndarray:
    """From a run's quantiles (quantile, ...) to the reference's. Beyond the outer ones, their factor holds.

    Where the run is dry more often, its zeros take the reference's lowest ranks by `chance` (time,), from 0 to 1.
    """
    mapped = between_knots(values, run, reference)
    mapped = np.where(values > run[-1], values * ratio(reference[-1], run[-1]), mapped)
    mapped = np.where(values < run[0], values * ratio(reference[0], run[0]), mapped)
    dry_fraction = _BETWEEN_KNOTS[(run <= 0).sum(0)]
    ranks = chance.reshape(-1, 1, 1, 1) * dry_fraction
    knots = np.broadcast_to(PROBABILITIES.reshape(-1, 1, 1, 1), reference.shape)
    return np.where((values <= 0) & (dry_fraction > 0), between_knots(ranks, knots, reference), mapped)


def _by_month(
    numbers: np.ndarray, like: np.ndarray, mapped: Callable[[np.ndarray, int], np.ndarray]
) -> np.ndarray:
    """Blend `mapped(rows, month)` between the two months round each time."""
    blend = np.zeros_like(like)
    for month, weights in enumerate(month_weights(numbers).T):
        rows = np.flatnonzero(weights)
        if len(rows):
            blend[rows] += weights[rows, None, None, None] * mapped(rows, month)
    return blend


@dataclass(frozen=True)
class Climate:
    """A mean and a standard deviation for each month, and perhaps quantiles (month, quantile, channel, y, x)."""

    mean: np.ndarray
    spread: np.ndarray
    quantiles: np.ndarray | None


class Adjustment:
    """Gives the `historical` run the `reference`'s distribution, and another `run` the same round its own mean.

    `months` (12,) are those that both climates know. Another month takes the correction of the nearest.
    """

    def __init__(
        self, reference: Climate, historical: Climate, run: Trend, amounts: np.ndarray, months: np.ndarray
    ) -> None:
        self.run = run
        self.amounts = amounts
        self.historical = historical
        nearest = nearest_months(months)
        self.shift = (reference.mean - historical.mean)[nearest]
        self.stretch = ratio(reference.spread, historical.spread)[nearest]
        self.amount_quantiles = [self._of_amounts(climate)[nearest] for climate in (historical, reference)]
        self.anomaly_quantiles = None
        if reference.quantiles is not None and historical.quantiles is not None:
            both = (historical.quantiles, reference.quantiles)
            self.anomaly_quantiles = [quantiles[nearest][:, :, ~amounts] for quantiles in both]

    def _of_amounts(self, climate: Climate) -> np.ndarray:
        if climate.quantiles is None:
            return gamma_quantiles(climate.mean[:, self.amounts], climate.spread[:, self.amounts])
        return climate.quantiles[:, :, self.amounts]

    def __call__(
        self, values: np.ndarray, numbers: np.ndarray, chance: np.ndarray, keeps_change: np.ndarray
    ) -> np.ndarray:
        """Adjusted values (time, channel, y, x), at times given by `month_numbers`.

        A channel that does not keep its change has the same weather in the historical climate.
        """
        amounts = self.amounts
        keeps_change = keeps_change[:, None, None]
        run_mean = self.run.at(numbers)
        mean = np.where(keeps_change, run_mean, through_the_year(self.historical.mean, numbers))
        anomalies = self._reshaped(values - run_mean, numbers) * through_the_year(self.stretch, numbers)
        adjusted = mean + through_the_year(self.shift, numbers) + anomalies
        if amounts.any():
            change = self.run.relative_to(self.historical.mean, numbers)[:, amounts]
            detrended = values[:, amounts].clip(min=0) / np.where(change > 0, change, np.inf)
            run, reference = self.amount_quantiles
            mapped = _by_month(
                numbers,
                detrended,
                lambda rows, month: _mapped_amounts(
                    detrended[rows], chance[rows], run[month], reference[month]
                ),
            )
            adjusted[:, amounts] = np.where(np.isnan(detrended), np.nan, mapped)
            adjusted[:, amounts] *= np.where(keeps_change[amounts], change, 1)
        return adjusted

    def _reshaped(self, anomalies: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Anomalies with the shape of the reference's distribution, and still the run's own variance."""
        if self.anomaly_quantiles is None:
            return anomalies
        run, reference = self.anomaly_quantiles
        spread = through_the_year(self.historical.spread[:, ~self.amounts], numbers)
        scores = standardised(anomalies[:, ~self.amounts], np.zeros_like(spread), spread)
        shifts = _by_month(
            numbers,
            scores,
            lambda rows, month: between_knots(scores[rows], run[month], reference[month] - run[month]),
        )
        anomalies[:, ~self.amounts] += shifts * spread
        return anomalies
