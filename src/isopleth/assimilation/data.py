"""What an analysis reads at each time, and the checks of a run's data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from isopleth.assimilation.observations.base import Backgrounds, Observations
from isopleth.assimilation.observations.stations import StationReports
from isopleth.assimilation.observations.table import OBSERVATION_TYPES, type_of
from isopleth.assimilation.withholding import (
    AtWithheld,
    WithheldStations,
    station_truth,
    withheld_stations,
    without_stations,
)
from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.run import Run
from isopleth.config.splits import SplitName
from isopleth.data.calendar import DAY
from isopleth.data.grid import Grid
from isopleth.data.pairing import refuse_other_units, refuse_unpaired
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import conservative
from isopleth.data.series import StationSeries, read_or_missing
from isopleth.data.splits import sample_times
from isopleth.data.store import Store
from isopleth.errors import IsoplethError
from isopleth.forecasting.data import offsets
from isopleth.model.predictor import Inputs, Predictor
from isopleth.model.run_data import SPLITS, RunData, Withholding

CARRIED_STEPS = (2, 12)  # the fewest and the most for which a report is carried


@dataclass
class AnalysisFeed:
    """Backgrounds with their observations.

    `Inputs.extra` has each static field by name; `earlier` (time, history, channel, y, x), the backgrounds `history`
    seconds before; and `previous`, those one `step` before. They are NaN where there is none.
    """

    backgrounds: Backgrounds
    observations: dict[str, Observations]
    static: dict[str, np.ndarray]
    step: int
    history: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def __post_init__(self) -> None:
        self.backgrounds = replace(self.backgrounds, step=self.step, orog=self.static.get("orog"))
        self.observations = {name: kind.beside(self.backgrounds) for name, kind in self.observations.items()}
        self.store = self.backgrounds.store
        self.channels = self.backgrounds.channels
        self.grid = self.store.grid
        self.calendar = self.store.calendar
        self.times = self.store.times

    @property
    def lags(self) -> np.ndarray:
        """Seconds back to each of the earlier backgrounds, and last to the previous one."""
        return np.append(self.history, self.step)

    def inputs(self, times: np.ndarray) -> Inputs:
        earlier = read_or_missing(self.store, times[:, None] - self.lags, self.channels)
        return self.with_backgrounds(times, self.store.read(times, self.channels), earlier)

    def with_backgrounds(self, times: np.ndarray, fields: np.ndarray, earlier: np.ndarray) -> Inputs:
        """`earlier` are the backgrounds at each of `lags`."""
        before, after = self.backgrounds.window
        reach = int(self.history.max(initial=0)) + before, after
        return Inputs(
            times,
            self.calendar,
            self.grid,
            fields,
            {name: observations.at(times, reach) for name, observations in self.observations.items()},
            self.static | {"earlier": earlier[:, :-1], "previous": earlier[:, -1]},
            unknown=np.isnan(fields),
        )

    def refuse_misfits(self, key: str) -> None:
        for observations in self.observations.values():
            observations.refuse_misfits(self.backgrounds, key)


@dataclass(frozen=True)
class FollowingDrifts:
    """A method that is given its times in order, so that the stations' biases follow them as they do in use."""

    method: Predictor
    departures: dict[int, np.ndarray] = field(default_factory=dict)

    def predict(self, inputs: Inputs) -> Prediction:
        observations = dict(inputs.observations)
        if "stations" in observations:
            observations["stations"] = replace(observations["stations"], departures=self.departures)
        return self.method.predict(replace(inputs, observations=observations))

    def notes(self) -> dict[str, Any]:
        return self.method.notes()


class AnalysisData(RunData):
    """Until a forecast model has `made` the backgrounds, the target stands in for them.

    Without a target, the truth is the first source of stations, and its withheld ones are scored.
    """

    feed: AnalysisFeed
    truth: Store | StationSeries  # type: ignore[assignment]
    target: Store  # only if there is one

    def __init__(self, run: Run, made: bool = True) -> None:
        assert isinstance(run.model, AssimilateConfig)
        self.run = run
        self.config = run.model
        if self.config.target:
            self.truth = self.target = first = self.gridded("target")
        elif self.config.background not in run.data:
            raise IsoplethError(
                f"{run.key}.background: without a `target`, it must be a source of your own forecasts."
            )
        else:
            self.truth = station_truth(run, self.config.window)
            first = self.gridded("background")
        self.grid = first.grid
        self.calendar = first.calendar
        self.step = offsets(first, 1)[0]
        store = self._backgrounds(made) if self.config.target else first
        self.channels = self.bounded(
            first.select([channel.name for channel in store.select(self.config.variables)]),
            self.config.target or self.config.background,
        )
        refuse_other_units(store.channels, self.channels, f"{run.key}.background")
        self.feed = AnalysisFeed(
            Backgrounds(store, self.channels, self.config.window),
            self.open_observations(self.config.observations, f"{run.key}.observations"),
            self.static_fields(first),
            self.step,
            np.array(self._history(), np.int64) * self.step,
        )
        self.feed.refuse_misfits(f"{run.key}.observations")

    def _history(self) -> list[int]:
        """Kriging carries reports for a day, unless it reads images too. It needs the tendency of the earliest."""
        kinds = {type_of(self.run.data[name].kind) for name in self.config.observations}
        if not self.config.by_folds or kinds != {"stations"}:
            return self.config.history
        carried = int(np.clip(DAY // self.step, *CARRIED_STEPS))
        return list(range(1, carried + 2))

    @cached_property
    def fine_terrain(self) -> Store | None:
        """The source `terrain`, if it lies on another grid than the analysis."""
        if not self.config.terrain:
            return None
        terrain = self.gridded("terrain")
        if terrain.grid.matches(self.grid):
            return None
        key = f"{self.run.key}.terrain"
        if not terrain.static.keys() & {"orog", "lsm"}:
            raise IsoplethError(
                f"{key}: {terrain.path} lies on another grid than the fields, and has no orog or lsm."
            )
        if np.isnan(terrain.grid.locate(self.grid.latitude, self.grid.longitude)[0]).all():
            raise IsoplethError(f"{key} has {terrain.grid}, which lies outside the fields' {self.grid}.")
        return terrain

    def static_fields(self, store: Store | None = None) -> dict[str, np.ndarray]:
        """Where the fields have no terrain of their own, theirs is the mean in each cell of a finer one."""
        fine = self.fine_terrain
        if fine is None:
            return super().static_fields(store)
        static = dict((store or self.target).static)
        lacking = {
            name: fine.static[name] for name in ("orog", "lsm") if name in fine.static and name not in static
        }
        if (
            "orog" in lacking and "lsm" in fine.static
        ):  # a model's terrain is the sea's surface, and not its floor
            lacking["orog"] = np.where(fine.static["lsm"] < 0.5, np.fmax(lacking["orog"], 0), lacking["orog"])
        if lacking:
            cell_means = conservative(fine.grid, self.grid)
            static |= {name: cell_means(field) for name, field in lacking.items()}
        return static

    @classmethod
    def before_training(cls, run: Run) -> Self:
        return cls(run, made=False)

    def terrain(self) -> dict[str, np.ndarray]:
        return self.feed.static

    @property
    def terrain_domain(self) -> Grid:
        return self.grid

    def labelled_observations(self, inputs: Inputs) -> dict[str, Any]:
        window = self.config.window
        return {name: reports.labelled(inputs.times, window) for name, reports in inputs.observations.items()}

    def withholding(self, inputs: Inputs) -> Withholding | None:
        if self.config.target:
            return None
        remaining = replace(inputs, observations=self.without_withheld(inputs.observations))
        return Withholding(remaining, self.withheld.points_in(0), self.withheld.channels)

    def stations(self) -> StationReports:
        reports = self.feed.observations["stations"]
        assert isinstance(reports, StationReports)
        return reports

    @cached_property
    def withheld(self) -> WithheldStations:
        assert isinstance(self.truth, StationSeries)
        times = self.times("train"), self.times("validation")
        return withheld_stations(self.run, self.truth, self.feed.backgrounds, *times)

    def is_withheld(self, number: np.ndarray) -> np.ndarray:
        """Whether stations are in the first fold, by their number in a model's card, where the first source's lead."""
        return np.isin(number, np.flatnonzero(self.withheld.fold == 0))

    def without_withheld(self, observations: Mapping[str, Any]) -> dict[str, Any]:
        if self.config.target:
            return dict(observations)
        return without_stations(observations, self.withheld.points_in(0))

    def scored(self, predictor: Predictor) -> Predictor:
        return FollowingDrifts(predictor) if self.config.target else AtWithheld(predictor, self.withheld)

    def truth_blocks(self, times: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if self.config.target:
            return super().truth_blocks(times)
        numbers = self.withheld.numbers
        channels = self.withheld.channels
        return ((part, values[..., numbers]) for part, values in self.truth.blocks(times, channels))

    def _backgrounds(self, made: bool) -> Store:
        name = self.config.background
        key = f"{self.run.key}.background"
        if name not in self.run.data:
            return Store(self.run.store(name)) if made else self.target
        store = self.gridded("background")
        if not store.channels:
            raise IsoplethError(f"{key}: {store.path} has no fields that change in time.")
        if not store.grid.matches(self.grid):
            raise IsoplethError(f"{key} has {store.grid}, but the target has {self.grid}.")
        chosen = store.select(self.config.variables)
        truth = self.target.select([channel.name for channel in chosen])
        refuse_unpaired([(name, store, chosen), (self.config.truth(), self.target, truth)], key)
        return store

    def open_observations(self, names: list[str], key: str) -> dict[str, Observations]:
        run = self.run
        sources = dict[str, dict[Path, Any]]()
        for name in names:
            kind = name in run.data and type_of(run.data[name].kind)
            if not kind:
                raise IsoplethError(f"{key}: '{name}' is neither {' nor '.join(OBSERVATION_TYPES)}.")
            sources.setdefault(kind, {})[run.store(name)] = run.data[name]
        return {
            name: resolve_name(known.observations).open(sources[name], key)
            for name, known in OBSERVATION_TYPES.items()
            if name in sources
        }

    def every_time(self, split: SplitName, steps: int = 0) -> np.ndarray:
        """Times with a background and a truth, where its start and `steps` more times are in the split."""
        splits = self.run.splits
        lead = self.config.background_lead
        every = splits.model_copy(update={split: getattr(splits, split).model_copy(update={"stride": 1})})
        reach = [] if split == "test" else [self.step * k for k in (-lead, *range(1, steps + 1))]
        if isinstance(self.truth, StationSeries):
            times = sample_times(self.feed.store, every, split)
            times = times[self.truth.covers(times)]
            if not len(times):
                raise IsoplethError(
                    f"{self.run.key}.observations: '{self.config.truth()}' has no report at a time of the background "
                    f"in splits.{split}. Check the table's `time_zone`, or raise `window_minutes`."
                )
            return times
        times = np.intersect1d(sample_times(self.truth, every, split, reach=reach), self.feed.times)
        if not len(times):
            raise IsoplethError(
                f"{self.run.key}.background has none of the target's times in splits.{split}. "
                "Backgrounds must be indexed by the time at which they are valid."
            )
        return times

    def times(self, split: SplitName, steps: int = 0) -> np.ndarray:
        return self.every_time(split, steps)[:: getattr(self.run.splits, split).stride]

    def check(self) -> None:
        super().check()
        config = self.config
        key = f"{self.run.key}.observations"
        shape = self.tiles().shape
        if min(shape) < 2:
            raise IsoplethError(
                f"{self.run.key}: a tile or a domain of {shape[0]}×{shape[1]} cells is too narrow to analyse."
            )
        if config.network.reads_points and "stations" not in self.feed.observations:
            raise IsoplethError(f"{key} has no stations, which the {config.network.name} network needs.")
        for split in SPLITS[:2]:
            times = self.every_time(split, config.forecast_steps)
            for observations in self.feed.observations.values():
                observations.require(times, self.feed.backgrounds, key, f"splits.{split}")
        if not config.target:
            self.without_withheld(self.feed.observations)
