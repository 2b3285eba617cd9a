"""Training a forecast model."""

import copy
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.config.run import Run
from isopleth.data.climatology import Cycles
from isopleth.data.grid import unit_vectors
from isopleth.data.splits import sample_times
from isopleth.data.tiles import crop
from isopleth.data.variables import variables_of
from isopleth.forecasting.card import ForecastCard
from isopleth.forecasting.data import ForecastData, offsets
from isopleth.forecasting.model import LearnedForecast
from isopleth.forecasting.rollout import Rollout
from isopleth.model.batch import Batch
from isopleth.model.losses import Loss, error_terms
from isopleth.model.run_data import timing_of
from isopleth.model.saved import SavedModel
from isopleth.model.task import TrainingSplit

T = TypeVar("T")


class Forecasting:
    """Errors count in units of each channel's usual change over a step, so that slow fields matter too."""

    def __init__(self, run: Run) -> None:
        self.data = data = ForecastData(run)
        config = data.config
        self.store = data.truth
        self.channels = data.channels
        self.tiles = data.tiles()
        self.times = {"train": data.times("train"), "validation": data.times("validation")}
        model = _new_model(data)
        self.scaling = copy.deepcopy(model.scaling)  # batches are made on the CPU
        self.scaling.scale = self.scaling.step_scale
        self.ranges = self.scaling.ranges
        self.rollout = Rollout(
            model,
            self.store,
            self.scaling,
            self.tiles.shape,
            config.rollout_steps,
            config.train.activation_checkpointing,
        )
        self.model: SavedModel = model
        self.frozen: Sequence[nn.Module] = [self.rollout]  # for its buffers, which must follow the model
        terms = error_terms(config.train, _scored(self.rollout.terms))
        self.loss = Loss(config.train, self.rollout.on_device(terms) | {"mean": terms["mean"]}, self.channels)

    def size(self, split: TrainingSplit) -> int:
        return len(self.times[split])

    def batch(self, split: TrainingSplit, indices: np.ndarray, seeds: np.ndarray) -> Batch:
        times = self.times[split][indices]
        origins = np.stack([self.tiles.draw(np.random.default_rng(seed)) for seed in seeds])
        start = self.store.read_tiles(times, origins, self.tiles.shape, self.channels)
        inputs, targets, weights = self.rollout.sample(times, origins)
        inputs["state"] = self.scaling(torch.from_numpy(start)).nan_to_num()
        first = targets["step1"]
        targets["step1"] = (self.scaling if first.is_cpu else self.rollout.scaling)(first)
        return Batch(inputs, _scored(targets), _scored(weights), torch.from_numpy(origins))

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        return _scored(self.rollout(batch.inputs["state"], batch.inputs))

    def physical(self, values: Tensor) -> Tensor:
        return self.scaling.restore(values)

    def where(self, split: TrainingSplit, indices: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        cells = np.arange(self.store.grid.area.size).reshape(self.store.grid.shape)
        times = self.times[split][indices] + self.rollout.reach[0]
        return times, crop(cells, batch.origins.numpy(), self.tiles.shape)


def _scored(terms: dict[str, T]) -> dict[str, T]:
    """The first step is the one that validation scores."""
    return {"mean" if name == "step1" else name: value for name, value in terms.items()}


def _new_model(data: ForecastData) -> LearnedForecast:
    config = data.config
    feed = data.feed
    static = data.static_fields()
    cycles = Cycles.of(feed.calendar, data.times("train"))
    statistics = data.statistics(config.data, data.channels)
    whole = len(sample_times(feed.store, data.run.splits, "train")) * feed.grid.area.size
    card = ForecastCard(
        network=config.network.model_dump(mode="json"),
        channels=feed.channels,
        grid=feed.grid.to_json(),
        tied_to_grid=True,
        step=offsets(feed.store, 1)[0],
        inputs={"initial": variables_of(feed.channels)},
        static=list(static),
        cell_features=config.cell_features,
        daily=cycles.daily,
        seasons=cycles.seasonal,
        timing=timing_of(feed.store, data),
        reading={"initial": feed.store.header.get("reading")},
        gaps=statistics.names[statistics.count < whole].tolist(),
    )
    model = LearnedForecast(card)
    model.scaling.fit(statistics)
    position = np.moveaxis(unit_vectors(feed.grid.latitude, feed.grid.longitude), -1, 0)
    place = np.ma.masked_invalid([*position, *static.values()])
    place = (place - place.mean(axis=(1, 2), keepdims=True)) / place.std(axis=(1, 2), keepdims=True)
    model.place.copy_(torch.from_numpy(place.filled(0)))
    return model
