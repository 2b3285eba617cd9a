"""What an analysis reads at each time, and the checks of a run's data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.run import Run
from isopleth.config.sources import FIELD_KINDS, SATELLITE_KINDS, STATION_KINDS
from isopleth.config.splits import SplitName
from isopleth.data.predictor import Inputs
from isopleth.data.reports import Reports
from isopleth.data.splits import sample_times
from isopleth.data.store import Store
from isopleth.data.tiles import TileSampler
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError


def read_or_missing(
    store: Store,
    times: np.ndarray,
    channels: Sequence[Channel] | None = None,
    origins: np.ndarray | None = None,
    shape: tuple[int, int] | None = None,
) -> np.ndarray:
    """Fields or tiles (*times.shape, channel, y, x), NaN at the times that a store lacks."""
    shape = shape or store.grid.shape
    origins = np.zeros((len(times), 2), int) if origins is None else origins
    held = store.times[np.searchsorted(store.times, times).clip(max=len(store.times) - 1)] == times
    size = (*times.shape, len(channels or store.channels), *shape)
    if not held.any():
        return np.full(size, np.nan, np.float32)
    found = store.read_tiles(times[held], origins[held.nonzero()[0]], shape, channels)
    if held.all():
        return found.reshape(size)
    values = np.empty(size, np.float32)
    values[held], values[~held] = found, np.nan
    return values


def merge_reports(tables: Sequence[Reports]) -> Reports | None:
    """Several tables as one, with every variable that any has."""
    if len(tables) < 2:
        return tables[0] if tables else None
    channels = {channel.name: channel for table in tables for channel in table.channels}
    columns = {
        name: np.concatenate([getattr(table, name) for table in tables])
        for name in ("time", "station", "latitude", "longitude", "height")
    }
    for name in ("values", "errors"):
        parts = [np.full((len(table), len(channels)), np.nan, np.float32) for table in tables]
        for part, table in zip(parts, tables, strict=True):
            part[:, [list(channels).index(channel.name) for channel in table.channels]] = getattr(table, name)
        columns[name] = np.concatenate(parts)
    merged = replace(tables[0], channels=tuple(channels.values()), **columns)  # type: ignore[arg-type]
    return merged.take(np.argsort(merged.time, kind="stable"))


@dataclass
class AnalysisFeed:
    """Backgrounds with their observations.

    `Inputs.extra` has `earlier` (time, history, channel, y, x), the backgrounds `history` seconds before;
    `satellite` (time, channel, y, x), as in its store; and each static field by name. Gaps are NaN.
    """

    background: Store
    channels: tuple[Channel, ...]
    reports: Reports | None
    satellite: Store | None
    static: dict[str, np.ndarray]
    window: int
    history: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def __post_init__(self) -> None:
        self.grid, self.calendar, self.times = (
            self.background.grid,
            self.background.calendar,
            self.background.times,
        )

    def inputs(self, times: np.ndarray) -> Inputs:
        extra, reports = dict(self.static), self.reports
        if len(self.history):
            extra["earlier"] = read_or_missing(self.background, times[:, None] - self.history, self.channels)
        if self.satellite is not None:
            extra["satellite"] = read_or_missing(self.satellite, times)
        if reports is not None:
            reports = reports.between(times.min() - self.history.max(initial=0) - self.window, times.max())
        return Inputs(
            times, self.calendar, self.grid, self.background.read(times, self.channels), reports, extra
        )

    def refuse_misfits(self, key: str) -> None:
        """Refuse observations in another calendar, on another grid or in other units than the background's."""
        for observations in (self.reports, self.satellite):
            if observations is not None and observations.calendar != self.calendar:
                raise IsoplethError(
                    f"{key} are in the {observations.calendar.name} calendar, "
                    f"and the background in the {self.calendar.name} one."
                )
        if self.satellite is not None and not self.satellite.grid.matches(self.grid):
            raise IsoplethError(
                f"{key}: the satellite images have {self.satellite.grid}, but the background has {self.grid}."
            )
        if self.reports is not None:
            refuse_other_units(self.reports.channels, self.channels, key)


def refuse_other_units(found: Sequence[Channel], wanted: Sequence[Channel], key: str) -> None:
    units = {channel.name: channel.units for channel in wanted}
    for channel in found:
        if units.get(channel.name, channel.units) != channel.units:
            raise IsoplethError(
                f"{key}: {channel.name} is in '{channel.units}', where '{units[channel.name]}' is needed. "
                "State the right ones under the source's `units`."
            )


class RunData:
    """The stores of a run. Until its forecast model has made the backgrounds, that model's data stands in."""

    def __init__(self, run: Run, made: bool = True) -> None:
        assert isinstance(run.model, AssimilateConfig)
        self.run, self.config, self.made = run, run.model, made
        self.truth = self._gridded("target")
        self.grid, self.calendar = self.truth.grid, self.truth.calendar
        if not self.truth.step:
            raise IsoplethError(f"{run.key}.target: {self.truth.path} has fewer than two times.")
        self.step = self.truth.step

    def _gridded(self, key: str) -> Store:
        name = self.config.sources()[key]
        if name not in self.run.data or self.run.data[name].kind not in FIELD_KINDS:
            raise IsoplethError(f"{self.run.key}.{key} must name gridded fields, and '{name}' does not.")
        return Store(self.run.store(name))

    def _on_grid(self, key: str, store: Store) -> Store:
        if not store.grid.matches(self.grid):
            raise IsoplethError(f"{self.run.key}.{key} has {store.grid}, but the target has {self.grid}.")
        if store.channels and store.calendar != self.calendar:
            raise IsoplethError(
                f"{self.run.key}.{key} is in the {store.calendar.name} calendar, "
                f"but the target is in the {self.calendar.name} one."
            )
        return store

    @cached_property
    def feed(self) -> AnalysisFeed:
        run, config = self.run, self.config
        if config.background in run.data:
            background = self._gridded("background")
        else:
            background = Store(run.store(config.background)) if self.made else self.truth
        if not background.channels:
            raise IsoplethError(f"{run.key}.background: {background.path} has no fields that change in time.")
        channels = self.truth.select([channel.name for channel in background.select(config.variables)])
        refuse_other_units(background.channels, channels, f"{run.key}.background")
        static = dict(self.truth.static)
        if config.terrain:
            terrain = self._on_grid("terrain", self._gridded("terrain"))
            if not terrain.static:
                raise IsoplethError(f"{run.key}.terrain: {terrain.path} has no static fields, such as orog.")
            static |= terrain.static
        feed = AnalysisFeed(
            self._on_grid("background", background),
            channels,
            *self._observations(),
            static,
            round(config.window_minutes * 60),
            np.array(config.history, np.int64) * self.step,
        )
        feed.refuse_misfits(f"{run.key}.observations")
        return feed

    def _observations(self) -> tuple[Reports | None, Store | None]:
        run, tables, images = self.run, [], []
        for name in self.config.observations:
            kind = run.data[name].kind if name in run.data else "model"
            if kind in STATION_KINDS:
                tables.append(Reports.read(run.store(name)))
            elif kind in SATELLITE_KINDS:
                images.append(Store(run.store(name)))
            else:
                raise IsoplethError(f"{run.key}.observations: '{name}' is neither stations nor a satellite.")
        if len(images) > 1:
            raise IsoplethError(f"{run.key}.observations names {len(images)} satellites; a model reads one.")
        return merge_reports(tables), images[0] if images else None

    @cached_property
    def observed(self) -> list[int]:
        """The analysed channels that stations report. Sums over time are left out: their periods differ."""
        reports = self.feed.reports
        names = [channel.name for channel in reports.channels] if reports is not None else []
        return [k for k, c in enumerate(self.feed.channels) if c.name in names and not c.accumulated]

    def times(self, split: SplitName, steps: int = 0) -> np.ndarray:
        """Times with a background, where its start and `steps` more times of the target are in the split."""
        splits, lead = self.run.splits, self.config.background_lead
        every = splits.model_copy(update={"validation": splits.validation.model_copy(update={"stride": 1})})
        reach = [] if split == "test" else [self.step * k for k in (-lead, *range(1, steps + 1))]
        times = sample_times(
            self.truth.times, self.calendar, every, split, reach=reach, what=str(self.truth.path)
        )
        times = np.intersect1d(times, self.feed.times)
        if not len(times):
            raise IsoplethError(
                f"{self.run.key}.background has none of the target's times in splits.{split}. "
                "Backgrounds must be indexed by the time at which they are valid."
            )
        return times

    def samples(self, split: SplitName, steps: int = 0) -> np.ndarray:
        return self.times(split, steps)[:: self.run.splits.validation.stride if split == "validation" else 1]

    def tiles(self) -> TileSampler:
        return TileSampler(
            self.grid, self.config.train.tile, self.config.train.tiles, f"{self.run.key}.train"
        )


def spread_out(times: np.ndarray, most: int) -> np.ndarray:
    """At most so many times, drawn with a fixed seed: a stride could meet only one hour of the day."""
    return times if len(times) <= most else np.sort(np.random.default_rng(0).choice(times, most, False))


def open_feed(run: Run) -> AnalysisFeed:
    return RunData(run).feed


def reports_in_reach(feed: AnalysisFeed, times: np.ndarray) -> int:
    """How many reports lie in the grid and in the window of one of `times`."""
    if feed.reports is None:
        return 0
    reports = feed.reports.between(times[0] - feed.window, times[-1])
    reports = reports.take(times[np.searchsorted(times, reports.time)] - reports.time <= feed.window)
    return int(np.isfinite(feed.grid.locate(reports.latitude, reports.longitude)[0]).sum())


def check(run: Run) -> None:
    data = RunData(run, made=False)
    feed, config, key = data.feed, data.config, f"{run.key}.observations"
    shape = data.tiles().shape
    data.times("test")
    if min(shape) < 2:
        raise IsoplethError(
            f"{run.key}: a tile or a domain of {shape[0]}×{shape[1]} cells is too narrow to analyse."
        )
    if feed.reports is None and config.network.name == "covariance":
        raise IsoplethError(f"{key} has no stations, which the covariance network needs. Use `fuxi_da`.")
    if feed.reports is not None and not data.observed:
        reported = ", ".join(channel.name for channel in feed.reports.channels)
        raise IsoplethError(f"{key}: the stations report {reported}, and the model assimilates none of them.")
    splits: tuple[SplitName, ...] = ("train", "validation")
    for split in splits:
        times = data.times(split, config.forecast_steps)
        if feed.reports is not None and not reports_in_reach(feed, times):
            raise IsoplethError(
                f"{key}: no report lies in the grid ({feed.grid}) at a time of splits.{split}, or in the "
                f"{config.window_minutes:g} minutes before one. Check the table's positions and `time_zone`, "
                "or raise `window_minutes`."
            )
        if feed.satellite is not None and not np.isin(times, feed.satellite.times).any():
            raise IsoplethError(f"{key}: the satellite has no images at the times of splits.{split}.")
    if "forecast" in run.files:
        from isopleth.tasks.forecast.exported import check_exported

        check_exported(run, data.truth, feed.channels, shape)
