"""A run's inputs and truth as xarray and pandas hold them, for a user's own baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from isopleth.config.splits import SplitName
from isopleth.data.calendar import HOUR
from isopleth.data.dataset import to_dataset
from isopleth.data.domain import Domain
from isopleth.data.prediction import Prediction
from isopleth.data.series import read_or_missing
from isopleth.data.splits import in_other_split
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.model.predictor import Inputs
from isopleth.model.run_data import RunData


class BaselineInputs:
    """All that a model of the run may read, at a few times. An interval stands at its end."""

    def __init__(self, data: RunData, inputs: Inputs, domain: Domain) -> None:
        self._data = data
        self._inputs = inputs
        self._domain = domain

    @cached_property
    def fields(self) -> xr.Dataset:
        """The coarse input on its own grid, the background, or the state that a forecast starts from."""
        return self.shifted(0)

    def shifted(self, steps: int) -> xr.Dataset:
        """`fields` so many steps later, under the same times, and NaN where there are none.

        Later ones are given only if the model's `neighbours` name them.
        """
        feed: Any = self._data.feed
        if steps > 0 and steps not in getattr(feed, "neighbours", ()):
            raise IsoplethError(
                f"{self._data.run.key} does not read {steps} steps ahead, so no baseline may."
            )
        store = feed.store
        times = self._inputs.times
        then = store.calendar.shift(times, store.step or 0, steps) if steps else times
        return self._read(store, then)

    @cached_property
    def subintervals(self) -> list[xr.Dataset]:
        """Where a downscaler's input has a shorter step or other hours than its target: `fields` at each of the
        input's own times in and next to the target's interval, in order. NaN where there are none."""
        stores = getattr(self._data.feed, "subintervals", {})
        return [self._read(store, self._inputs.times) for store in stores.values()]

    def _read(self, store: Store, times: np.ndarray) -> xr.Dataset:
        """A store's fields at some times, under the times of the samples."""
        feed: Any = self._data.feed
        values = read_or_missing(store, times, feed.channels)
        return to_dataset(Prediction(store.grid, store.calendar, self._inputs.times, feed.channels, values))

    @cached_property
    def static(self) -> xr.Dataset:
        """Terrain and other fields that do not change, on the run's output."""
        data = self._data
        on = data.terrain_domain
        return xr.Dataset({name: (on.dims, x) for name, x in data.terrain().items()}, on.coords())

    @cached_property
    def observations(self) -> dict[str, Any]:
        """`stations`, a DataFrame with a row for each report and the `analysis_time` that it belongs to; and
        `satellite`, a Dataset. Both are as ingested, before quality control."""
        return self._data.labelled_observations(self._inputs)

    @property
    def wanted(self) -> xr.Dataset:
        """The form of the prediction, full of NaN: its variables, times, leads and places."""
        inputs = self._inputs
        channels = self._data.channels
        shape = (len(inputs.times), len(inputs.lead_hours or [0]), len(channels), *self._domain.shape)
        return self._like(np.full(shape, np.nan, np.float32), channels)

    def _like(self, values: np.ndarray, channels: Sequence[Channel]) -> xr.Dataset:
        inputs = self._inputs
        labels = self._domain, inputs.calendar, inputs.times, tuple(channels)
        return to_dataset(Prediction(*labels, values, lead_hours=inputs.lead_hours))


@dataclass(frozen=True)
class Pairs:
    """A split's (inputs, truth), block by block, as often as it is looped over."""

    data: RunData
    split: SplitName
    blocks: Sequence[np.ndarray]

    def __iter__(self) -> Iterator[tuple[BaselineInputs, xr.Dataset | None]]:
        return map(self._pair, self.blocks)

    def _pair(self, times: np.ndarray) -> tuple[BaselineInputs, xr.Dataset | None]:
        data = self.data
        inputs = data.feed.inputs(times)
        withholding = data.withholding(inputs)
        if withholding:
            given = BaselineInputs(data, withholding.inputs, withholding.stations)
            if self.split == "train":  # withheld stations only choose between models
                return given, None
            truth = data.truth.read(times, withholding.channels)
            columns = withholding.stations.part_of(data.truth.domain)
            assert columns is not None
            return given, given._like(truth[..., *columns], withholding.channels)
        given = BaselineInputs(data, inputs, data.domain)
        if not inputs.lead_hours:
            return given, given._like(self._truth(times), data.channels)
        valid = times[:, None] + np.rint(np.multiply(inputs.lead_hours, HOUR)).astype(np.int64)
        truth = read_or_missing(data.truth, valid, data.channels)
        truth[in_other_split(data.truth, valid, data.run.splits, self.split)] = np.nan
        return given, given._like(truth, data.channels)

    def _truth(self, times: np.ndarray) -> np.ndarray:
        return np.concatenate([values for _, values in self.data.truth_blocks(times)])
