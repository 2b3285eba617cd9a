"""The record that the quantile method learns from: inputs and truth in tables, and each time's fold."""

import numpy as np
import torch
from torch import Tensor

from isopleth.data.calendar import DAY
from isopleth.data.series import some_of
from isopleth.data.spill import spilled
from isopleth.data.splits import in_split
from isopleth.downscaling.data import DownscalingData
from isopleth.downscaling.quantiles.model import QuantileDownscaler, Weather

_MOST_VALUES = 2**29  # in the tables, which lie on disk if they are large
_FEWEST_TIMES = 256  # of each split that are held, however large the grid
_RUN = 16  # consecutive times, where only some are taken
_FOLD_DAYS = 25  # the longest stretch of one fold
_PATTERN_VALUES = 2**22


def some_runs(count: int, most: int) -> np.ndarray:
    """About `most` of the numbers below `count`, in runs of consecutive ones."""
    runs = some_of(np.arange(0, count, _RUN), -(-most // _RUN))
    numbers = (runs[:, None] + np.arange(_RUN)).ravel()
    return numbers[numbers < count]


def deal(times: np.ndarray, folds: int) -> np.ndarray:
    """Each time's fold. The folds take stretches in turn, so that each meets all seasons."""
    turns = max(3, int(np.ptp(times)) // (_FOLD_DAYS * DAY * folds))
    stretches = min(folds * turns, len(times))
    return np.arange(len(times)) * stretches // len(times) % folds


class Record:
    """The times of training and validation, which are its rows.

    With `refit`, the validation split is fold 0. Otherwise its fold is −1, from which no network learns.
    Making a record also sets how the model scales its input, and its patterns.
    """

    def __init__(self, data: DownscalingData, model: QuantileDownscaler) -> None:
        self.data = data
        self.model = model
        self.count = model.card.folds
        self.places = model.places
        feed = data.feed

        times = np.union1d(data.times("train"), data.times("validation"))
        validating = in_split(data.truth, times, data.run.splits, "validation")
        each = (
            len(self.places) * len(data.channels)
            + len(model.source.channels) * data.lattice.surrounded.area.size
        )
        most = max(_MOST_VALUES // each, _FEWEST_TIMES)
        splits = (np.flatnonzero(validating), np.flatnonzero(~validating))
        held = np.union1d(*(rows[some_runs(len(rows), most)] for rows in splits))
        self.times = times[held]
        self.validating = validating[held]

        first = int(data.config.refit)
        self.folds = np.full(len(self.times), first - 1)
        self.folds[~self.validating] = first + deal(self.times[~self.validating], self.count - first)
        self.learnt = np.flatnonzero(self.folds >= 0)

        folder = data.run.layout.root
        model.source.fit(data.statistics(data.config.input, feed.channels))
        standard = (model.standardised(feed.read(part)).numpy() for part in feed.parts(self.times))
        fields = torch.from_numpy(spilled(standard, len(self.times), folder))
        model.fit_patterns(fields[some_of(self.learnt, max(_PATTERN_VALUES // fields[0].numel(), 64))])
        self.weather = Weather(feed.calendar, self.times, fields, model.patterns_of(fields))

        blocks = (
            x.reshape(*x.shape[:2], -1)[..., self.places.cells].mT for _, x in data.truth_blocks(self.times)
        )
        self.truth = spilled(blocks, len(self.times), folder)  # (time, place, channel)

    def times_learnt(self) -> np.ndarray:
        """(fold,): how many times each fold's network learns from."""
        return (self.folds[self.learnt, None] != np.arange(self.count)).sum(0)

    def learning_weights(self, rows: np.ndarray) -> Tensor:
        """(row, fold): equal weights for the networks that learn from each row."""
        learns = torch.from_numpy(self.folds[rows, None] != np.arange(self.count))
        return learns / learns.sum(1, keepdim=True)

    def held_out_weights(self, rows: np.ndarray) -> Tensor:
        """(row, fold): equal weights for the networks that never see each row."""
        folds = self.folds[rows, None]
        unseen = torch.from_numpy((folds == np.arange(self.count)) | (folds < 0))
        return unseen / unseen.sum(1, keepdim=True)
