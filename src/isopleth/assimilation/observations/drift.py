"""A station's bias, followed as it drifts away from what training knew.

A station's anomaly is its daily mean departure from the background, less its usual one and less the median of
its neighbours' anomalies, so that a bias of the background is not blamed on the stations. Weather gives every
station such anomalies for a few days. A drift is one that has lasted, still holds, and is large for that station.
"""

import numpy as np
from scipy.spatial import KDTree

from isopleth.data.calendar import DAY

WINDOW_DAYS = 14  # that an estimate reads, before the day that it is for
KEPT_DAYS = WINDOW_DAYS + 3  # so that the analyses of the last two days can be made again
FEWEST_DAYS = 7  # with reports, among those
RECENT_DAYS = 3  # with reports: a sensor that was mended loses its correction after two
NEIGHBOURS = 10
FEWEST_NEIGHBOURS = 3
# In standard deviations of a station's daily anomaly: no correction below the first, and all of it above the second.
ONSET = 1.5
FULL = 2.0
FEWEST_TRAINING_DAYS = 10
PRIOR_DAYS = 5  # a station's scatter is drawn towards the network's, as if by so many days
INDEPENDENT_95 = (
    0.65  # the size that the median of a window of standard normal days stays below, 95% of the time
)
OUTLYING = 9  # median absolute deviations, at which a day's anomaly is cut off in the fit
LARGEST = float(np.finfo(np.float16).max)


def median_of_known(values: np.ndarray, fewest: int = 1) -> np.ndarray:
    """Along the first axis, NaN where fewer than `fewest` are known. `np.nanmedian` is many times slower."""
    count = np.isfinite(values).sum(0, keepdims=True)
    ordered = np.sort(values, 0)
    lower = np.take_along_axis(ordered, ((count - 1) // 2).clip(min=0), 0)
    upper = np.take_along_axis(ordered, count // 2, 0)
    return np.where(count >= fewest, (lower + upper) / 2, np.nan)[0]


def mean_of_known(values: np.ndarray, fewest: int = 1) -> np.ndarray:
    """Along the first axis, NaN where fewer than `fewest` are known."""
    count = np.isfinite(values).sum(0)
    return np.nansum(values, 0, np.float32) / np.where(count >= fewest, count, np.nan)


class Anomalies:
    """From a day's mean departures to anomalies. `usual` is (station, channel), and `position` (station, 3) in km."""

    def __init__(self, position: np.ndarray, usual: np.ndarray) -> None:
        self.usual = usual
        self.neighbours = np.full((NEIGHBOURS, *usual.shape), -1)
        for k, column in enumerate(usual.T):
            reporting = np.flatnonzero(np.isfinite(column))
            if len(reporting):
                near = KDTree(position[reporting]).query(position[reporting], NEIGHBOURS + 1)[1][:, 1:]
                self.neighbours[:, reporting, k] = np.append(reporting, -1)[near].T

    def __call__(self, daily_mean: np.ndarray) -> np.ndarray:
        unusual = daily_mean - self.usual
        padded = np.vstack([unusual, np.full(unusual.shape[1], np.nan)])
        theirs = padded[self.neighbours, np.arange(unusual.shape[1])]
        return unusual - median_of_known(theirs, FEWEST_NEIGHBOURS)


def fit_anomalies(position: np.ndarray, daily_means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each station's usual departure and the scatter of its anomaly, from (day, station, channel) of training.

    The days come in runs of WINDOW_DAYS. Where weather's anomalies last, as inversions do, the scatter is raised
    to that of independent days which would give as large a median.
    """
    centre = median_of_known(daily_means)
    limit = OUTLYING * median_of_known(np.abs(daily_means - centre))
    daily_means = daily_means.clip(centre - limit, centre + limit)
    usual = mean_of_known(daily_means, FEWEST_TRAINING_DAYS)
    anomalies = np.stack(list(map(Anomalies(position, usual), daily_means)))
    variance = mean_of_known(anomalies**2, FEWEST_TRAINING_DAYS)
    days = np.isfinite(anomalies).sum(0)
    scatter = np.sqrt((days * variance + PRIOR_DAYS * median_of_known(variance)) / (days + PRIOR_DAYS))
    scatter[scatter == 0] = np.nan

    runs = np.split(anomalies / scatter, np.arange(WINDOW_DAYS, len(anomalies), WINDOW_DAYS))
    lasting = np.abs(np.concatenate([median_of_known(run, FEWEST_DAYS) for run in runs]))
    for k, column in enumerate(lasting.T):
        if np.isfinite(column).any():
            scatter[:, k] *= max(np.nanquantile(column, 0.95) / INDEPENDENT_95, 1)
    return usual, scatter


class Drift:
    """The departures of the known stations at earlier times, and the drifts that follow from them.

    All arrays are (station, channel), in background errors. `departures` has one a time, and is changed in place.
    """

    def __init__(self, anomalies: Anomalies, scatter: np.ndarray, departures: dict[int, np.ndarray]) -> None:
        self.anomalies = anomalies
        self.scatter = scatter
        self.departures = departures
        self._daily: dict[int, np.ndarray] = {}

    def record(self, time: int, departures: np.ndarray) -> None:
        """A time's departures count as they were when it was first analysed, not as a later analysis reads them."""
        if time not in self.departures and np.isfinite(departures).any():
            self.departures[time] = departures.clip(-LARGEST, LARGEST).astype(np.float16)
            self._daily.pop(time // DAY, None)

    def forget_before(self, time: int) -> None:
        for old in [key for key in self.departures if key < time]:
            del self.departures[old]

    def on(self, day: int) -> np.ndarray:
        """The drift on a day, counted from the calendar's origin, from the days before it."""
        window = np.stack([self._anomaly(day - back) for back in range(1, WINDOW_DAYS + 1)])
        lasting = median_of_known(window, FEWEST_DAYS)
        drift = np.zeros(self.scatter.shape, np.float32)
        suspect = np.abs(lasting) > ONSET * self.scatter
        if not suspect.any():
            return drift
        days = window[:, suspect]
        recent = median_of_known(np.where(np.isfinite(days).cumsum(0) <= RECENT_DAYS, days, np.nan))
        sign = np.sign(lasting[suspect])
        size = np.minimum(sign * lasting[suspect], sign * recent)
        drift[suspect] = sign * size * ((size / self.scatter[suspect] - ONSET) / (FULL - ONSET)).clip(0, 1)
        return drift

    def _anomaly(self, day: int) -> np.ndarray:
        if day not in self._daily:
            times = sorted(time for time in self.departures if time // DAY == day)
            anomaly = np.full(self.scatter.shape, np.nan)
            if times:
                anomaly = self.anomalies(mean_of_known(np.stack([self.departures[time] for time in times])))
            self._daily[day] = anomaly.astype(np.float32)
        return self._daily[day]
