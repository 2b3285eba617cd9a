"""Bilinear interpolation, and corrections to it: for height, for each cell's bias, and for its distribution.

Each is fitted on training samples. Where it has a choice, each channel takes what is best on validation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from isopleth.config.splits import SplitName
from isopleth.data.calendar import Calendar
from isopleth.data.domain import Points
from isopleth.data.regrid import Regridder, bilinear, conservative
from isopleth.data.series import in_parts, some_of
from isopleth.data.spill import spilled
from isopleth.data.variables import Channel
from isopleth.downscaling.adjustment import between_knots
from isopleth.downscaling.baselines.base import ClassicalMethod, places
from isopleth.downscaling.coarse import CoarseFeed
from isopleth.downscaling.data import VALUES_AT_ONCE, DownscalingData
from isopleth.downscaling.lattice import fill_gaps
from isopleth.model.predictor import Inputs

STANDARD_LAPSE_RATE = -0.0065  # K/m
SAMPLED_VALUES = 2**24  # of the training samples, unless that is under 64 times
CELLS_AT_ONCE = 2**15  # that are fitted together
_CHOICE_VALUES = 2**19  # that a choice is made on, but at least 1,024 cells
_KEPT_VALUES = 2**26  # a choice that would keep more is not offered


@dataclass(frozen=True)
class CellSeries:
    """Of one channel: (time, cell), at the domain's numbered `cells`."""

    calendar: Calendar
    times: np.ndarray
    interpolated: np.ndarray
    truth: np.ndarray
    cells: np.ndarray

    def at(self, cells: np.ndarray) -> "CellSeries":
        return replace(
            self, interpolated=self.interpolated[:, cells], truth=self.truth[:, cells], cells=cells
        )


def bin_of(bins: tuple[int, int], calendar: Calendar, times: np.ndarray) -> np.ndarray:
    """Out of so many parts of the day, times so many of the year."""
    day, year = (calendar.phases(times) * bins + (1e-6, 1 / 3)).astype(int).T  # winter from December
    return day % bins[0] * bins[1] + year % bins[1]


@dataclass(frozen=True)
class Offsets:
    """A field to add: one, or one for each part of the day, each season, or both."""

    bins: tuple[int, int]
    offsets: np.ndarray  # (bin, cell)

    def __call__(self, fields: np.ndarray, calendar: Calendar, times: np.ndarray) -> np.ndarray:
        return fields + self.offsets[bin_of(self.bins, calendar, times)]


@dataclass(frozen=True)
class QuantileMap:
    """Each cell's shift at some quantiles (knot, cell). Beyond them the outer shift holds."""

    knots: np.ndarray
    shifts: np.ndarray

    def __call__(self, fields: np.ndarray, calendar: Calendar, times: np.ndarray) -> np.ndarray:
        return fields + between_knots(fields, self.knots, self.shifts)


def _mean(values: np.ndarray, default: np.ndarray | float = 0.0) -> np.ndarray:
    """Over the first axis, without NaN; `default` where there is nothing else."""
    counts = np.isfinite(values).sum(0)
    return np.where(counts > 0, np.nansum(values, 0, np.float64) / counts.clip(1), default).astype(np.float32)


Choice = Callable[[CellSeries], Any]  # fits a correction, whose arrays end in the cells


class Bilinear(ClassicalMethod):
    """From the input's own grid, for the targets that are inputs too. A subclass offers corrections."""

    corrections: Sequence[Any] = []  # by channel
    chosen: list[int] = []  # by channel, which of its `choices` was best on validation

    @classmethod
    def targets(cls, data: DownscalingData) -> list[Channel]:
        inputs = {channel.name for channel in data.feed.channels}
        return [channel for channel in data.channels if channel.name in inputs]

    @classmethod
    def choices(cls, train: CellSeries, channel: Channel, data: DownscalingData) -> list[Choice]:
        raise NotImplementedError

    @classmethod
    def fit(cls, data: DownscalingData) -> Self | None:
        channels = tuple(cls.targets(data))
        if not channels:
            return None
        method = cls(channels=channels, training_domain=data.training_domain)
        if cls is Bilinear:
            return method
        training = method._samples(data, "train", SAMPLED_VALUES)
        validation = method._samples(data, "validation", SAMPLED_VALUES // 4)
        chosen = [cls._best(data, *case) for case in zip(channels, training, validation, strict=True)]
        return method._with_corrections(data, training, chosen)

    def refit(self, data: DownscalingData) -> Self:
        method = type(self)(channels=self.channels, training_domain=data.training_domain)
        if not self.chosen:
            return method
        return method._with_corrections(data, method._samples(data, "train", SAMPLED_VALUES), self.chosen)

    @classmethod
    def _best(cls, data: DownscalingData, channel: Channel, train: CellSeries, validation: CellSeries) -> int:
        """The number of the choice with the least squared error on validation."""
        cells = _deciding_cells(data, channel, train)
        train = train.at(cells)
        validation = validation.at(cells)
        errors = []
        for choice in cls.choices(train, channel, data):
            fields = choice(train)(validation.interpolated, validation.calendar, validation.times)
            squares = (fields.clip(*channel.range) - validation.truth) ** 2
            errors.append(np.nansum(squares * data.domain.weights.ravel()[cells]))
        return int(np.argmin(errors))

    def _with_corrections(self, data: DownscalingData, training: list[CellSeries], chosen: list[int]) -> Self:
        """The chosen corrections, fitted in all cells."""
        corrections = []
        for channel, train, number in zip(self.channels, training, chosen, strict=True):
            choice = self.choices(train.at(_deciding_cells(data, channel, train)), channel, data)[number]
            parts = [choice(train.at(cells)) for cells in in_parts(train.cells, 1, CELLS_AT_ONCE)]
            arrays = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
            joined = {name: np.concatenate([getattr(part, name) for part in parts], -1) for name in arrays}
            corrections.append(replace(parts[0], **joined))
        return self.model_copy(update={"corrections": corrections, "chosen": chosen})

    def _samples(self, data: DownscalingData, split: SplitName, values: int) -> list[CellSeries]:
        """By channel, at times of a split that hold about so many values."""
        times = some_of(data.times(split), max(values // data.training_domain.seen.size, 64))
        channels = places(self.channels, data.channels)
        folder = data.run.layout.root
        blocks = (x[:, channels].reshape(len(x), len(channels), -1) for _, x in data.truth_blocks(times))
        fields = self.series(data.feed, times, folder)
        truth = spilled(blocks, len(times), folder)
        cells = np.arange(truth.shape[2])
        return [
            CellSeries(data.feed.calendar, times, fields[:, k], truth[:, k], cells)
            for k in range(len(channels))
        ]

    def series(self, feed: CoarseFeed, times: np.ndarray, folder: Path | None) -> np.ndarray:
        """The interpolated input, (time, channel, cell)."""
        parts = in_parts(times, self.training_domain.seen.size + feed.size, VALUES_AT_ONCE)
        return spilled((self._interpolate(feed.native(part)) for part in parts), len(times), folder)

    @cached_property
    def _regrid(self) -> Regridder:
        return bilinear(self.training_domain.layout.source, self.training_domain.layout.lattice.domain)

    def _interpolate(self, native: np.ndarray) -> np.ndarray:
        """A target that is no input starts from zero."""
        names = [channel.name for channel in self.training_domain.layout.inputs]
        fields = np.zeros((len(native), len(self.channels), *self._regrid.shape), np.float32)
        for k, channel in enumerate(self.channels):
            if channel.name in names and isinstance(self.training_domain.layout.lattice.domain, Points):
                fields[:, k] = self._regrid(fill_gaps(native[:, names.index(channel.name)].copy()))
            elif channel.name in names:
                fields[:, k] = fill_gaps(self._regrid(native[:, names.index(channel.name)]))
        return fields.reshape(*fields.shape[:2], -1)

    def corrected(self, fields: np.ndarray, inputs: Inputs) -> np.ndarray:
        for k, correction in enumerate(self.corrections):
            fields[:, k] = correction(fields[:, k], inputs.calendar, inputs.times)
        return fields

    def fields(self, inputs: Inputs) -> np.ndarray:
        fields = self.corrected(self._interpolate(inputs.extra["native"]), inputs)
        return fields.reshape(*fields.shape[:2], *self._regrid.shape)


def _deciding_cells(data: DownscalingData, channel: Channel, train: CellSeries) -> np.ndarray:
    """The cells on which a channel's choice is made."""
    seen = data.training_domain.seen[data.channels.index(channel)]
    candidates = np.flatnonzero(seen) if seen.any() else train.cells
    return some_of(candidates, max(_CHOICE_VALUES // len(train.times), 1024))


def affordable(each: int, data: DownscalingData) -> bool:
    """Whether a choice may keep so many values for each cell."""
    return each <= 8 or each * data.training_domain.seen.size <= _KEPT_VALUES


class LapseRate(Bilinear):
    """Adds a rate times the height above the coarse terrain: the least-squares rate, or the standard one."""

    corrections: Sequence[Offsets] = []

    @classmethod
    def targets(cls, data: DownscalingData) -> list[Channel]:
        coarse_known = "orog" in data.feed.store.static or not data.at_stations
        return super().targets(data) if "orog" in data.statics and coarse_known else []

    @classmethod
    def choices(cls, train: CellSeries, channel: Channel, data: DownscalingData) -> list[Choice]:
        """The coarse terrain is the input's own, or else the fine one's means."""
        height = data.feed.terrain[data.statics.index("orog")]
        coarse = data.feed.store
        coarse_height = coarse.static.get("orog")
        if coarse_height is None:
            coarse_height = conservative(data.grid, coarse.grid)(height)
        rise = (
            np.nan_to_num(height - bilinear(coarse.grid, data.domain)(coarse_height))
            .ravel()
            .astype(np.float32)
        )
        error = _mean(train.truth - train.interpolated, np.nan)
        squares = (np.isfinite(error) * rise[train.cells] ** 2).sum()
        fitted = np.nansum(error * rise[train.cells]) / (squares or 1)
        standard = STANDARD_LAPSE_RATE if channel.units == "K" else 0.0

        def at_rate(rate: float, samples: CellSeries) -> Offsets:
            return Offsets((1, 1), float(rate) * rise[None, samples.cells])

        return [partial(at_rate, rate) for rate in (fitted, standard)]


class PixelBias(Bilinear):
    """Adds each cell's mean error. For a target that is no input, that is a climatology."""

    corrections: Sequence[Offsets] = []

    @classmethod
    def targets(cls, data: DownscalingData) -> list[Channel]:
        return list(data.channels)

    @classmethod
    def choices(cls, train: CellSeries, channel: Channel, data: DownscalingData) -> list[Choice]:
        options = [(1, 1), (8, 1), (1, 4), (8, 4)]
        return [partial(mean_errors, bins) for bins in options if affordable(bins[0] * bins[1], data)]


def mean_errors(bins: tuple[int, int], train: CellSeries) -> Offsets:
    errors = train.truth - train.interpolated
    numbers = bin_of(bins, train.calendar, train.times)
    overall = _mean(errors)
    return Offsets(bins, np.stack([_mean(errors[numbers == k], overall) for k in range(bins[0] * bins[1])]))


class QuantileMapping(Bilinear):
    """Maps each cell's quantiles to the truth's, with few knots or many."""

    corrections: Sequence[QuantileMap] = []

    @classmethod
    def choices(cls, train: CellSeries, channel: Channel, data: DownscalingData) -> list[Choice]:
        return [partial(quantile_map, knots) for knots in (3, 10, 40) if affordable(2 * knots, data)]


def quantile_map(knots: int, train: CellSeries) -> QuantileMap:
    paired = np.isfinite(train.truth)
    ranks = ((np.arange(knots)[:, None] + 0.5) / knots * paired.sum(0)).astype(np.int64)
    source, target = (
        np.nan_to_num(np.take_along_axis(np.sort(np.where(paired, x, np.nan), axis=0), ranks, 0))
        for x in (train.interpolated, train.truth)
    )
    return QuantileMap(source, target - source)
