"""The error of knowing nothing of the weather, to which a cycle's spread rises where nothing is observed."""

from typing import NamedTuple

import numpy as np

from isopleth.assimilation.data import AnalysisData
from isopleth.data.calendar import DAY
from isopleth.data.series import some_of

UNRELATED_DAYS = 10  # after which the weather is another
UNRELATED_STEPS = 20  # likewise, for a state that is slow enough to have long steps
UNRELATED_PAIRS = 96
SEASON_SHARPNESS = 4  # of the weights in a month's climate: a pair that is five weeks away counts half
REGIONS = 8  # along each axis of the grid
PRIOR_PAIRS = 4  # a region's variance is drawn towards the grid's, as if by so many unrelated pairs


class Climate(NamedTuple):
    std: list[list[float]] | None = None  # (month, channel), over the whole grid
    pattern: list[list[list[float]]] | None = None  # (channel, y, x): each region's variance over the grid's


def measure_climate(data: AnalysisData) -> Climate:
    """From pairs of backgrounds that share the hour and the season, but not the weather. Empty if there are none."""
    times = data.times("train")
    apart = min(max(UNRELATED_DAYS * DAY, UNRELATED_STEPS * data.step), (times[-1] - times[0]) // 2)
    cycle = max(DAY, data.step)
    apart -= apart % cycle
    firsts = some_of(times[np.isin(times + apart, times)], UNRELATED_PAIRS)
    if not apart or not len(firsts):
        return Climate()
    sums = []
    for time in firsts:
        earlier, later = data.feed.store.read(np.array([time, time + apart]), data.channels)
        halved = (later - earlier) ** 2 / 2
        sums.append([_by_region(data.grid.weights * x) for x in (np.nan_to_num(halved), np.isfinite(halved))])
    squares, weights = np.swapaxes(sums, 0, 1)  # (pair, channel, y, x)

    years_away = (np.arange(12)[:, None] + 0.5) / 12 - data.calendar.phases(firsts + apart // 2)[:, 1]
    nearness = np.exp(SEASON_SHARPNESS * np.cos(2 * np.pi * years_away))
    variance = nearness @ squares.sum((2, 3)) / (nearness @ weights.sum((2, 3))).clip(min=1e-9)
    unrelated = min(len(firsts), (times[-1] - times[0]) // apart)
    return Climate(np.sqrt(variance).tolist(), _pattern(squares.sum(0), weights.sum(0), unrelated).tolist())


def _by_region(fields: np.ndarray) -> np.ndarray:
    """Sums over nearly equal parts of the last two axes."""
    for axis in (-2, -1):
        starts = np.unique(np.arange(REGIONS) * fields.shape[axis] // REGIONS)
        fields = np.add.reduceat(fields, starts, axis, np.float64)
    return fields


def _pattern(squares: np.ndarray, weights: np.ndarray, pairs: int) -> np.ndarray:
    """One in a region that has no values, and in a channel that never changes."""
    expected = (
        weights * squares.sum((1, 2), keepdims=True) / weights.sum((1, 2), keepdims=True).clip(min=1e-9)
    )
    measured = np.divide(squares, expected, out=np.ones_like(squares), where=expected > 0)
    return ((pairs * measured + PRIOR_PAIRS) / (pairs + PRIOR_PAIRS)).round(3)
