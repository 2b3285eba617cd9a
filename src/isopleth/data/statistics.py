"""Statistics of each channel over the training split, merged in float64."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from isopleth.config.splits import Splits
from isopleth.data.moments import Moments
from isopleth.data.series import Series
from isopleth.data.splits import sample_times
from isopleth.data.variables import Channel
from isopleth.errors import check_format
from isopleth.files import read_json, write_json
from isopleth.migrations import FORMAT


@dataclass(frozen=True)
class Statistics:
    """One finite number a channel in each array.

    The first five are of the values themselves. `centre` and `scale` standardise what a network sees, which
    for rain is log1p, and `step_scale` is the size of its change over one time step. Scales are never zero.
    """

    names: np.ndarray
    count: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    step_scale: np.ndarray

    def select(self, channels: Sequence[Channel]) -> "Statistics":
        index = [self.names.tolist().index(channel.name) for channel in channels]
        return Statistics(*(getattr(self, column.name)[index] for column in fields(self)))

    def write(self, path: Path) -> None:
        columns = {column.name: getattr(self, column.name).tolist() for column in fields(self)}
        write_json(path, {"format": FORMAT} | columns)

    @classmethod
    def read(cls, path: Path) -> "Statistics":
        saved = read_json(path)
        check_format(saved.get("format"), FORMAT, path)
        return cls(*(np.array(saved[column.name]) for column in fields(cls)))


def measure(store: Series, times: np.ndarray) -> Statistics:
    """Statistics of a store at the given times, in one pass."""
    size = len(store.channels)
    rain = np.array([channel.rain for channel in store.channels])
    plain = Moments.empty(size)
    logged = Moments.empty(rain.sum())
    changes = Moments.empty(size)
    minimum, maximum = np.full((2, size), np.nan)
    last_time = np.zeros(0, np.int64)
    last = np.zeros((0, size, store.domain.weights.size), np.float32)
    for part, block in store.blocks(times):
        block = block.reshape(len(block), size, -1)
        plain += Moments.of_channels(block)
        minimum = np.fmin(minimum, np.fmin.reduce(block, (0, 2)))
        maximum = np.fmax(maximum, np.fmax.reduce(block, (0, 2)))
        block[:, rain] = np.log1p(block[:, rain].clip(min=0))
        logged += Moments.of_channels(block[:, rain])
        consecutive = np.diff(np.concatenate([last_time, part])) == store.step
        changes += Moments.of_channels(np.diff(np.concatenate([last, block]), axis=0)[consecutive])
        last_time = part[-1:]
        last = block[-1:].copy()

    centre = plain.mean.copy()
    centre[rain] = logged.mean
    scale = plain.std
    scale[rain] = logged.std
    varies = maximum > minimum
    scale = np.where(varies & (scale > 0), scale, 1.0)
    return Statistics(
        names=np.array([channel.name for channel in store.channels]),
        count=plain.count.astype(np.int64),
        mean=plain.mean,
        std=plain.std,
        minimum=np.nan_to_num(minimum),
        maximum=np.nan_to_num(maximum),
        centre=centre,
        scale=scale,
        step_scale=np.where(changes.std > 0, changes.std, scale),
    )


def measure_training(store: Series, splits: Splits) -> Statistics:
    if not store.channels:  # terrain alone
        return Statistics(*(np.zeros(0) for _ in fields(Statistics)))
    return measure(store, sample_times(store, splits, "train"))
