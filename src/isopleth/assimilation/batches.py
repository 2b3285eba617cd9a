"""A run's data as batches for a `TiledModel`, to fit or to train it."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isopleth.assimilation.analyser import Analyser, Arrays, as_tensors
from isopleth.assimilation.baselines.background_errors import BackgroundErrors
from isopleth.assimilation.card import AnalysisCard
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.observations.augmentation import Augmentation
from isopleth.assimilation.observations.encoder import Scene, Tiles
from isopleth.assimilation.tiled_model import TiledModel
from isopleth.config.splits import SplitName
from isopleth.data.climatology import Cycles
from isopleth.data.series import NEVER, in_parts, read_or_missing, some_of
from isopleth.data.variables import variables_of
from isopleth.model.run_data import timing_of

BLOCK_CELLS = 2**15

Hidden = Callable[[int, np.ndarray], np.ndarray]


def plain_card(data: AnalysisData, errors: BackgroundErrors, start: dict[str, Any] | None) -> AnalysisCard:
    """The card of a classical method, which a model's adds to."""
    cycles = Cycles.of(data.calendar, data.times("train"))
    return AnalysisCard(
        tied_to_grid=bool(data.config.target),
        step=data.step,
        inputs={"background": variables_of(data.channels)},
        timing=timing_of(data.feed.store, data),
        reading={"background": data.feed.store.header.get("reading")},
        window=data.feed.backgrounds.window,
        channels=data.channels,
        grid=data.grid.to_json(),
        static={name: _standard(field) for name, field in data.feed.static.items()},
        climate_std=errors.climate_std,
        climate_pattern=errors.climate_pattern,
        daily=cycles.daily,
        seasons=cycles.seasonal,
        history=[],
        observations={name: operator.settings for name, operator in errors.operators.items()},
        departures=True,
        control=False,
        target=bool(data.config.target),
        start=start,
        tendency=True,
    )


def _standard(field: np.ndarray) -> list[float]:
    known = field[np.isfinite(field)].astype(np.float64)
    return [float(known.mean()), float(known.std()) or 1.0] if known.size else [0.0, 1.0]


def fill(analyser: Analyser, data: AnalysisData, errors: BackgroundErrors) -> None:
    """Give a new analyser the statistics and static fields of the training split."""
    analyser.scaling.fit(data.statistics(data.config.target or data.config.background, data.channels))
    analyser.error.copy_(torch.from_numpy(errors.scale)[:, None, None] / analyser.scaling.scale)
    analyser.masked.copy_(torch.from_numpy(errors.masked))
    for buffer, name in zip(analyser.static, sorted(data.feed.static), strict=True):
        buffer.copy_(torch.tensor(data.feed.static[name]))
    for name, encoder in analyser.encoders.items():
        encoder.start(errors.operators[name].arrays)


class AnalysisSamples:
    """Batches are made on the CPU, wherever the analyser is moved. Training never sees the withheld stations."""

    def __init__(self, data: AnalysisData, analyser: TiledModel) -> None:
        self.data = data
        self.feed = data.feed
        self.analyser = analyser
        self.context = analyser.context(data.grid, {})
        self.scaling = copy.deepcopy(analyser.scaling)
        self.error = analyser.error.clone()
        self.times = {split: data.every_time(split) for split in ("train", "validation")}
        self.observations = {
            "train": data.without_withheld(self.feed.observations),
            "validation": self.feed.observations,
        }
        self.held: dict[str, dict[int, Any]] = {name: {} for name in analyser.encoders}

    def arrays(
        self,
        split: SplitName,
        now: np.ndarray,
        origins: np.ndarray,
        shape: tuple[int, int],
        changes: Sequence[Augmentation],
        hidden: Hidden | None = None,
        without: Collection[str] = (),
    ) -> Arrays:
        """An earlier time outside the split counts as missing. `without` are types of observation to leave out."""
        feed = self.feed
        analyser = self.analyser
        known = self.times[split]
        times = now[:, None] - np.append(0, analyser.history)
        remembered = np.stack([np.broadcast_to(change.remembered, times.shape[1]) for change in changes])
        read = (known[np.searchsorted(known, times)] == times) & remembered
        times = np.where(read, times, NEVER)
        slots = np.where(read, read.cumsum().reshape(read.shape) - 1, -1)
        backgrounds = read_or_missing(feed.store, times, feed.channels, origins, shape)
        arrays = self.context.tiles(now, feed.calendar, origins, shape)
        arrays |= {"background": backgrounds[:, 0], "earlier": backgrounds[:, 1:]}
        if analyser.card.tendency:
            before = now - feed.step
            before[(known[np.searchsorted(known, before)] != before) | [c.lone for c in changes]] = NEVER
            arrays["previous"] = read_or_missing(feed.store, before, feed.channels, origins, shape)

        def errors(k: int) -> tuple[np.ndarray, np.ndarray]:
            truth = read_or_missing(self.data.target, times[[k]], feed.channels, origins[[k]], shape)[0]
            return truth - backgrounds[k], arrays["position"][k]

        corners = None if shape == feed.grid.shape and not origins.any() else origins[read.nonzero()[0]]
        fields = backgrounds.reshape(-1, *backgrounds.shape[2:]) if read.all() else backgrounds[read]
        for name, encoder in analyser.encoders.items():
            scene = Scene(times[read], fields, feed.grid, self.context.orog, corners, self.held[name])
            available = (
                None
                if (analyser.card.control and not hidden) or name in without
                else self.observations[split][name]
            )
            arrays |= encoder.compare(available, scene).tiles(
                Tiles(slots, origins, shape, changes, errors, hidden)
            )
        return analyser.planned(arrays)

    def wanted(
        self, inputs: dict[str, Tensor], now: np.ndarray, origins: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """The increments that would be right, and their weights. The hidden stations' are taken out of `inputs`."""
        if "site_target" in inputs:
            target = inputs.pop("site_target").mT[:, :, None]
            wanted = target.new_full((len(target), len(self.error), *target.shape[2:]), torch.nan)
            wanted[:, self.analyser.observed] = target
            return wanted.nan_to_num(), wanted.isfinite().float()
        truth, weight = self.truth(inputs, now, origins)
        wanted = truth - self.scaling(inputs["background"]) / self.error
        return wanted.where(weight > 0, 0), weight

    def truth(self, inputs: dict[str, Tensor], now: np.ndarray, origins: np.ndarray) -> tuple[Tensor, Tensor]:
        """The standardised target in background errors, and its weights. Both are zero without a background too."""
        background = inputs["background"]
        shape = background.shape[2], background.shape[3]
        tiles = self.data.target.read_tiles(now, origins, shape, self.feed.channels)
        truth = self.scaling(torch.from_numpy(tiles)).div_(self.error)
        area = torch.from_numpy(self.context.cut(self.data.grid.weights[None], origins, shape)).float()
        if np.isfinite(tiles.max() + background.numpy().max()):
            return truth, area.expand_as(truth)
        known = (truth + background).isfinite()
        return truth.where(known, 0), area * known

    def some(
        self,
        split: SplitName,
        most: int,
        **options: Any,
    ) -> Iterator[tuple[dict[str, Tensor], Tensor, Tensor]]:
        """Inputs, wanted increments and weights of the whole domain, at a sample of a split's times."""
        grid = self.feed.grid
        for now in in_parts(some_of(self.data.times(split), most), grid.area.size, BLOCK_CELLS):
            origins = np.zeros((len(now), 2), int)
            inputs = as_tensors(
                self.arrays(split, now, origins, grid.shape, [Augmentation()] * len(now), **options)
            )
            yield inputs, *self.wanted(inputs, now, origins)
