"""The relative change of a score from a reference, with its interval.

Sums are (time, channel). At stations, `stations` holds the two methods' sums (station, channel) as well, and the
interval then covers the choice of stations too.
"""

from collections.abc import Callable

import numpy as np

from isopleth.verify.bootstrap import Resampling, Statistic, Sums, station_margin
from isopleth.verify.metrics import Metric
from isopleth.verify.metrics_file import LEVEL, Record

StationSums = tuple[Sums, Sums] | None


def totals(sums: Sums) -> Sums:
    return {name: values.sum(0) for name, values in sums.items()}


def changes(
    metric: Metric, ours: Sums, theirs: Sums, resampling: Resampling | None, stations: StationSums = None
) -> list[Record | None]:
    """(ours − theirs) / |theirs| for each channel, or None where that is undefined.

    An error's interval is found on the log of the ratio, and a skill score's on the difference.
    """
    if metric.better == "lower":
        ends = _estimate(_log_ratio(metric), np.expm1, ours, theirs, resampling, stations)
        return [_record(*column, lower_is_better=True) for column in ends]

    with np.errstate(all="ignore"):
        scale = np.abs(metric.formula(totals(theirs)))

    def gain(first: Sums, second: Sums) -> np.ndarray:
        return (metric.formula(first) - metric.formula(second)) / scale

    ends = _estimate(gain, np.asarray, ours, theirs, resampling, stations)
    return [_record(*column, lower_is_better=False) for column in ends]


def overall_change(
    metric: Metric, ours: Sums, theirs: Sums, resampling: Resampling | None, stations: StationSums = None
) -> Record | None:
    """The change of an error over all channels: the geometric mean of their ratios, less one."""
    log_ratio = _log_ratio(metric)
    with np.errstate(all="ignore"):
        defined = np.isfinite(log_ratio(totals(ours), totals(theirs)))
    if not defined.any():
        return None

    def mean(first: Sums, second: Sums) -> np.ndarray:
        return log_ratio(first, second)[..., defined].mean(-1, keepdims=True)

    [ends] = _estimate(mean, np.expm1, ours, theirs, resampling, stations)
    return _record(*ends, lower_is_better=True)


def _log_ratio(metric: Metric) -> Statistic:
    return lambda first, second: np.log(metric.formula(first) / metric.formula(second))


def _estimate(
    statistic: Statistic,
    to_change: Callable[[np.ndarray], np.ndarray],
    ours: Sums,
    theirs: Sums,
    resampling: Resampling | None,
    stations: StationSums,
) -> list[tuple[float, float, float]]:
    """For each channel the change and the ends of its interval, which are NaN if there is none."""
    with np.errstate(all="ignore"):
        centre = statistic(totals(ours), totals(theirs))
        margin = resampling.margin(statistic, ours, theirs) if resampling else np.nan
        if stations:
            margin = np.hypot(margin, station_margin(statistic, *stations))
        return to_change(np.array([centre, centre - margin, centre + margin])).T.tolist()


def _record(change: float, low: float, high: float, lower_is_better: bool) -> Record | None:
    if not np.isfinite(change):
        return None
    has_interval = np.isfinite([low, high]).all()
    if abs(change) < LEVEL:
        outcome = "level"
    elif not has_interval:
        outcome = "untested"
    elif low <= 0 <= high:
        outcome = "unclear"
    elif (high < 0) == lower_is_better:
        outcome = "better"
    else:
        outcome = "worse"
    if not has_interval:
        return {"change": change, "low": None, "high": None, "outcome": outcome}
    return {"change": change, "low": low, "high": high, "outcome": outcome}
