"""The climate that anomalies are measured from, fitted on the training split alone."""

from collections.abc import Sequence

import numpy as np

from isopleth.config.splits import Splits
from isopleth.data.splits import sample_times
from isopleth.data.store import Store
from isopleth.data.variables import Channel

MOST_TIMES = 3000
HARMONICS = (1, 2)


class Climatology:
    """For each cell, a least-squares mean and daily cycle; a yearly one too if training has every month."""

    def __init__(self, store: Store, channels: Sequence[Channel], splits: Splits) -> None:
        self.calendar = store.calendar
        times = sample_times(store.times, store.calendar, splits, "train", what=str(store.path))
        self.seasonal = len(np.unique(store.calendar.months(times) % 12)) == 12
        if len(times) > MOST_TIMES:  # at random, since a stride would alias the daily cycle
            times = np.sort(np.random.default_rng(0).choice(times, MOST_TIMES, replace=False))

        solver = np.linalg.pinv(self._features(times), rtol=1e-6)
        shape = (len(channels), *store.grid.shape)
        terms, gaps = np.zeros((len(solver), *shape)), np.zeros((len(solver), *shape))
        total, count = np.zeros(shape), np.full(shape, len(times))
        for part, block in store.blocks(times, channels):
            weights = solver[:, np.searchsorted(times, part)]
            if (missing := np.isnan(block)).any():
                block[missing] = 0
                count -= missing.sum(0)
                gaps += np.tensordot(weights, missing, 1)
            total += block.sum(0, np.float64)
            terms += np.tensordot(weights, block, 1)
        # The fit is linear, so a missing value can take its cell's mean afterwards.
        self.terms = (terms + gaps * (total / np.where(count > 0, count, np.nan))).astype(np.float32)

    def _features(self, times: np.ndarray) -> np.ndarray:
        cycles = self.calendar.phases(times)[:, : 1 + self.seasonal]
        angles = 2 * np.pi * np.hstack([harmonic * cycles for harmonic in HARMONICS])
        return np.hstack([np.ones((len(times), 1)), np.cos(angles), np.sin(angles)])

    def at(self, times: np.ndarray) -> np.ndarray:
        """(time, channel, y, x) on the store's grid; NaN at a cell that training never saw."""
        return np.tensordot(self._features(times).astype(np.float32), self.terms, 1)
