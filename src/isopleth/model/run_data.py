"""What the data of every run offers, whatever its task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from isopleth.config.run import Run
from isopleth.config.sources import FIELD_KINDS
from isopleth.config.splits import SplitName
from isopleth.data.calendar import DAY, HOUR
from isopleth.data.domain import Domain
from isopleth.data.grid import Grid
from isopleth.data.series import Series
from isopleth.data.splits import dated
from isopleth.data.statistics import Statistics
from isopleth.data.store import Store
from isopleth.data.tiles import TileSampler
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.model.card import Timing
from isopleth.model.predictor import Feed, Inputs, Predictor

SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")


class Withholding(NamedTuple):
    """Inputs that lack some stations' reports, those stations, and the channels that are scored there."""

    inputs: Inputs
    stations: Domain
    channels: Sequence[Channel]


class RunData:
    """A run's inputs, and the truth that its predictions should match."""

    run: Run
    feed: Feed
    truth: Store
    grid: Grid  # of the output, and its channels
    channels: tuple[Channel, ...]

    @classmethod
    def before_training(cls, run: Run) -> Self:
        """With something in place of what another model has yet to make."""
        return cls(run)  # type: ignore[call-arg]

    @cached_property
    def held_out(self) -> Self:
        """The same data, for fits that must not have learnt from validation data."""
        if not self.run.model.refit:
            return self
        return type(self)(self.run.held_out())  # type: ignore[call-arg]

    @cached_property
    def refitted(self) -> Self:
        """The same data, in which with `refit` the training split has the times of validation too."""
        return type(self)(self.run.refitted())  # type: ignore[call-arg]

    @cached_property
    def domain(self) -> Domain:
        """Of the truth, as far as it is predicted."""
        return self.grid if isinstance(self.truth, Store) else self.truth.domain

    def times(self, split: SplitName) -> np.ndarray:
        """The times of a split's samples."""
        raise NotImplementedError

    def truth_blocks(self, times: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """(times, true fields) on the output's grid, in pieces of bounded size."""
        return self.truth.blocks(times, self.channels)

    def scored(self, predictor: Predictor) -> Predictor:
        """What makes the predictions that are scored."""
        return predictor

    def tiles(self) -> TileSampler:
        train = self.run.model.train
        return TileSampler(self.grid, train.tile, train.tiles, f"{self.run.key}.train")

    def gridded(self, key: str) -> Store:
        """The store that a key of the model's config names."""
        name = self.run.model.sources()[key]
        if name not in self.run.data or self.run.data[name].kind not in FIELD_KINDS:
            raise IsoplethError(f"{self.run.key}.{key} must name gridded fields, and '{name}' does not.")
        return Store(self.run.store(name))

    def statistics(self, source: str, channels: Sequence[Channel]) -> Statistics:
        statistics = Statistics.read(self.run.layout.statistics(source)).select(channels)
        for name in statistics.names[statistics.count == 0]:
            raise IsoplethError(
                f"{self.run.key}: {name} of '{source}' is missing throughout splits.train. "
                "Leave it out of the variables, or move the split."
            )
        return statistics

    def bounded(self, channels: Sequence[Channel], source: str = "") -> tuple[Channel, ...]:
        """The channels of the truth or of another `source`, with the upper limits that training saw.

        Rain gets its record. Another channel gets a ceiling only if its data is clearly over its quantity's range:
        ERA5's relative humidity, for one, is over ice in cold air and reaches 160%.
        """
        maxima = self.statistics(source or self.run.model.truth(), channels).maximum.tolist()
        bounded = []
        for channel, maximum in zip(channels, maxima, strict=True):
            if channel.rain:
                channel = replace(channel, record=maximum)
            elif maximum > 1.01 * channel.range[1]:
                channel = replace(channel, ceiling=maximum)
            bounded.append(channel)
        return tuple(bounded)

    def static_fields(self, store: Store | None = None) -> dict[str, np.ndarray]:
        """Those of the truth or of another `store`, and those of the source `terrain`, which must be on its grid."""
        static = (store or self.truth).static
        if "terrain" not in self.run.model.sources():
            return dict(static)
        terrain = self.gridded("terrain")
        key = f"{self.run.key}.terrain"
        if not terrain.static:
            raise IsoplethError(f"{key}: {terrain.path} has no static fields, such as orog or lsm.")
        if not terrain.grid.matches(self.grid):
            raise IsoplethError(f"{key} has {terrain.grid}, but the fields have {self.grid}.")
        return static | terrain.static

    def terrain(self) -> dict[str, np.ndarray]:
        """The static fields that its predictors read."""
        return self.static_fields()

    @property
    def input_channels(self) -> tuple[Channel, ...]:
        """Those of `Inputs.fields`."""
        return self.channels

    @property
    def terrain_domain(self) -> Domain:
        """The domain on which the fields of `terrain` lie."""
        return self.domain

    def labelled_observations(self, inputs: Inputs) -> dict[str, Any]:
        """The observations in `inputs` as DataFrames and Datasets, by the name of their type."""
        return {}

    def withholding(self, inputs: Inputs) -> Withholding | None:
        """`inputs` without the stations at which the run is scored, or None if it withholds none."""
        return None

    def check(self) -> None:
        """Refuse what training or scoring would fail on."""
        self.tiles()
        for split in SPLITS:
            self.times(split)


def timing_of(store: Series, data: RunData) -> Timing:
    """For a card: the months and hours at which training and validation read an input, and its step."""
    times = np.concatenate([data.times("train"), data.times("validation")])
    return Timing(
        step=store.step,
        stamped=bool(store.stamp),
        months=(np.unique(store.calendar.months(dated(store, times)) % 12) + 1).tolist(),
        hours=np.unique(times % DAY // HOUR).tolist(),
    )
