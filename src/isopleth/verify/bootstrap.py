"""95% intervals for a statistic of sums: a circular block bootstrap over times, and a jackknife over stations.

Both methods of a comparison are resampled at the same times, so weather that is hard for both cancels.
Plain percentile intervals are too narrow when blocks are few or cut through the errors' memory. So the
bootstrap gives the standard error only; it is corrected for both faults, and multiplied by Student's t.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from isopleth.config.evaluation import Evaluation
from isopleth.data.series import in_parts

Array = NDArray[np.float64]
Sums = Mapping[str, Array]
Statistic = Callable[[Sums, Sums], Array]  # of two methods' sums

FEWEST_TIMES = 16
FEWEST_BLOCKS = 3
FEWEST_INDEPENDENT_TIMES = 3
FEWEST_STATIONS = 3
LONGEST_MEMORY = 0.98
DRAWN_AT_ONCE = 2**20


@dataclass(frozen=True)
class Resampling:
    """How often each time is drawn in each resample."""

    block: int  # in times
    block_hours: float
    times_a_day: int
    counts: Array  # (resamples, times)

    @classmethod
    def of(cls, times: NDArray[np.int64], settings: Evaluation, seed: int) -> "Resampling | None":
        """For sorted times in seconds; None if they are too few for any interval."""
        count = len(times)
        if count < FEWEST_TIMES:
            return None
        step_hours = float(np.median(np.diff(times))) / 3600
        times_a_day = max(round(24 / step_hours), 1)
        block = block_length(count, times_a_day)
        if settings.block_hours:
            block = max(round(settings.block_hours / step_hours), 1)
        if count < FEWEST_BLOCKS * block:
            return None
        random = np.random.default_rng(seed)
        starts = random.integers(count, size=(settings.bootstrap_samples, ceil(count / block), 1))
        counts = np.empty((settings.bootstrap_samples, count))
        for rows in in_parts(np.arange(len(counts)), count, DRAWN_AT_ONCE):
            drawn = (starts[rows] + np.arange(block)).reshape(len(rows), -1)[:, :count] % count
            drawn += count * np.arange(len(rows))[:, None]
            counts[rows] = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        return cls(block, block * step_hours, times_a_day, counts)

    def margin(self, statistic: Statistic, first: Sums, second: Sums) -> Array:
        """Half the width of the interval of `statistic(first, second)`, for each channel.

        The sums are (times, channels). The margin is NaN where the errors persist so long that the period
        holds fewer than three independent times.
        """
        times = self.counts.shape[1]
        blocks = times / self.block
        with np.errstate(all="ignore"):
            resampled = _through(statistic, first, second, lambda values: self.counts @ values)
            error = resampled.std(0, ddof=1)
            memory = _lag_one(_through(statistic, first, second, _without_each), self.times_a_day)
        of_period = _variance_of_mean(memory, times)
        of_block = _variance_of_mean(memory, self.block)
        correction = np.sqrt(blocks * of_period / (of_block - of_period))
        margin = stdtrit(1.5 * (blocks - 1), 0.975) * correction * error
        return np.where(1 / of_period < FEWEST_INDEPENDENT_TIMES, np.nan, margin)


def station_margin(statistic: Statistic, first: Sums, second: Sums) -> Array:
    """Half the width of the interval that the choice of stations gives, from sums (stations, channels).

    Each station is left out in turn. The margin is zero where under three stations have values.
    """
    with np.errstate(all="ignore"):
        whole = _through(statistic, first, second, lambda values: values.sum(0))
        shifts = _through(statistic, first, second, _without_each) - whole
        shifts = np.nan_to_num(shifts, posinf=0, neginf=0)
        stations = (np.abs(shifts) > 1e-12).sum(0)
        error = np.sqrt((shifts**2).sum(0) * (stations - 1) / stations)
        return np.where(stations >= FEWEST_STATIONS, stdtrit(stations - 1, 0.975) * error, 0)


def block_length(times: int, times_a_day: int) -> int:
    """1.3 √times (Lazarus et al. 2018), rounded up to whole days where the period has room."""
    block = round(1.3 * times**0.5)
    whole_days = ceil(block / times_a_day) * times_a_day
    return whole_days if whole_days * (FEWEST_BLOCKS + 1) <= times else block


def _without_each(values: Array) -> Array:
    return values.sum(0) - values


def _through(statistic: Statistic, first: Sums, second: Sums, combine: Callable[[Array], Array]) -> Array:
    return statistic(_CombinedSums(first, combine), _CombinedSums(second, combine))


class _CombinedSums(dict[str, Array]):
    """Sums combined along their first axis on demand, since a statistic reads few of them."""

    def __init__(self, sums: Sums, combine: Callable[[Array], Array]):
        self.sums = sums
        self.combine = combine

    def __missing__(self, name: str) -> Array:
        return self.setdefault(name, self.combine(self.sums[name]))


def _lag_one(influence: Array, times_a_day: int) -> Array:
    """Lag-one autocorrelation without the daily cycle, corrected for its small-sample bias."""
    times = len(influence)
    series = np.nan_to_num(influence - influence.mean(0), posinf=0, neginf=0)
    if times >= (FEWEST_BLOCKS + 1) * times_a_day:
        for hour in range(times_a_day):
            series[hour::times_a_day] -= series[hour::times_a_day].mean(0)
    lagged = np.nan_to_num((series[1:] * series[:-1]).sum(0) / (series**2).sum(0))
    return np.clip(lagged + (1 + 3 * lagged) / times, 0, LONGEST_MEMORY)


def _variance_of_mean(memory: Array, count: int) -> Array:
    """Of `count` consecutive values of a first-order autoregression with unit variance."""
    endless = (1 + memory) / (1 - memory)
    return (endless - 2 * memory * (1 - memory**count) / (count * (1 - memory) ** 2)) / count
