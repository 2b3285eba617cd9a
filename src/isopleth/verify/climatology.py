"""The climate that anomalies are measured from, fitted on the training split alone."""

import numpy as np

from isopleth.config.splits import Splits
from isopleth.data.splits import sample_times
from isopleth.data.store import Store

MOST_TIMES = 3000
HARMONICS = (1, 2)


class Climatology:
    """For each cell, a least-squares mean and daily cycle; a yearly one too if training has every month."""

    def __init__(self, store: Store, splits: Splits) -> None:
        self.calendar = store.calendar
        times = sample_times(store.times, store.calendar, splits, "train", what=str(store.path))
        self.seasonal = len(np.unique(store.calendar.months(times) % 12)) == 12
        if len(times) > MOST_TIMES:  # at random, since a stride would alias the daily cycle
            times = np.sort(np.random.default_rng(0).choice(times, MOST_TIMES, replace=False))

        features = self._features(times)
        solver = np.linalg.pinv(features, rtol=1e-6).astype(np.float32)
        mean = _cell_means(store, times)
        self.terms = np.zeros((len(solver), *mean.shape), np.float32)
        for part, block in store.blocks(times):
            departure = np.nan_to_num(block - mean, copy=False)
            self.terms += np.tensordot(solver[:, np.searchsorted(times, part)], departure, 1)
        self.mean = mean

    def _features(self, times: np.ndarray) -> np.ndarray:
        cycles = self.calendar.phases(times)[:, : 1 + self.seasonal]
        angles = 2 * np.pi * np.hstack([harmonic * cycles for harmonic in HARMONICS])
        return np.hstack([np.ones((len(times), 1)), np.cos(angles), np.sin(angles)])

    def at(self, times: np.ndarray) -> np.ndarray:
        """(time, channel, y, x) on the store's grid; NaN at a cell that training never saw."""
        return self.mean + np.tensordot(self._features(times).astype(np.float32), self.terms, 1)


def _cell_means(store: Store, times: np.ndarray) -> np.ndarray:
    total, count = np.zeros((2, len(store.channels), *store.grid.shape))
    for _, block in store.blocks(times):
        known = np.isfinite(block)
        total += block.sum(0, np.float64, where=known)
        count += known.sum(0)
    return (total / np.where(count > 0, count, np.nan)).astype(np.float32)
