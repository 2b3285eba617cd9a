"""The forecast task's data: what it trains on, and the states from which it predicts."""

from collections.abc import Sequence

import numpy as np

from isopleth.config.forecast import ForecastConfig
from isopleth.config.run import Run
from isopleth.config.sources import FIELD_KINDS
from isopleth.config.splits import SplitName
from isopleth.data.calendar import HOUR
from isopleth.data.predictor import Inputs
from isopleth.data.splits import sample_times
from isopleth.data.store import Store
from isopleth.data.tiles import TileSampler
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError


def settings(run: Run) -> ForecastConfig:
    assert isinstance(run.model, ForecastConfig)
    return run.model


def offsets(store: Store, steps: int) -> list[int]:
    """Seconds from a start to the end of each step."""
    if not store.step:
        raise IsoplethError(f"{store.path} has fewer than two times, so there is nothing to forecast.")
    return [store.step * step for step in range(1, steps + 1)]


class StateFeed:
    """A store's states, each the start of a forecast."""

    def __init__(self, store: Store, channels: Sequence[Channel], steps: int) -> None:
        self.store, self.channels = store, tuple(channels)
        self.grid, self.calendar, self.times = store.grid, store.calendar, store.times
        self.lead_hours = tuple(offset / HOUR for offset in offsets(store, steps))

    def inputs(self, times: np.ndarray) -> Inputs:
        fields = self.store.read(times, self.channels)
        return Inputs(
            times, self.calendar, self.grid, fields, extra={"lead_hours": np.array(self.lead_hours)}
        )


def open_feed(run: Run) -> StateFeed:
    config = settings(run)
    store = _gridded(run, "data")
    return StateFeed(store, store.select(config.variables), config.lead_steps)


def static_fields(run: Run) -> dict[str, np.ndarray]:
    data = _gridded(run, "data")
    if not settings(run).terrain:
        return data.static
    terrain = _gridded(run, "terrain")
    if not terrain.static:
        raise IsoplethError(f"{run.key}.terrain: {terrain.path} has no static fields, such as orog or lsm.")
    if not terrain.grid.matches(data.grid):
        raise IsoplethError(f"{run.key}.terrain has {terrain.grid}, but the data has {data.grid}.")
    return data.static | terrain.static


def starts(run: Run, store: Store, split: SplitName) -> np.ndarray:
    """The times from which a whole rollout stays within the split and meets no gap."""
    reach = offsets(store, 1 if split == "test" else settings(run).rollout_steps)
    return sample_times(store.times, store.calendar, run.splits, split, reach=reach, what=str(store.path))


def tile_sampler(run: Run, store: Store) -> TileSampler:
    return TileSampler(store.grid, run.model.train.tile, run.model.train.tiles, f"{run.key}.train")


def check(run: Run) -> None:
    store = open_feed(run).store
    static_fields(run)
    tile_sampler(run, store)
    for split in ("train", "validation", "test"):
        starts(run, store, split)


def _gridded(run: Run, key: str) -> Store:
    name = run.model.sources()[key]
    if name not in run.data or run.data[name].kind not in FIELD_KINDS:
        raise IsoplethError(f"{run.key}.{key} must name a source of gridded fields, and '{name}' is not one.")
    return Store(run.store(name))
