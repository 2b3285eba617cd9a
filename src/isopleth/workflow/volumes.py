"""How much each source holds: from its store if that is up to date, and else from its files or its settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from isopleth.config.sources import STATION_KINDS
from isopleth.config.splits import SplitName
from isopleth.config.study import Config
from isopleth.data.calendar import HOUR, Calendar
from isopleth.data.grid import Grid
from isopleth.data.report_store import ReportStore
from isopleth.data.splits import in_split
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.ingest.survey import Extent, of_reports, survey_grids, survey_tables
from isopleth.workflow.plan import Plan
from isopleth.workflow.stages import Stage


@dataclass(frozen=True)
class Volume:
    shape: tuple[int, ...]  # of its grid, or its number of stations
    channels: tuple[Channel, ...]
    times: int
    in_split: dict[str, int]  # the times that each split takes
    reports: int = 0

    @classmethod
    def of(cls, extent: Any, config: Config, reports: int = 0) -> "Volume":
        """Of a store or an `Extent`."""
        times_in_split = {}
        for split in get_args(SplitName):
            times = in_split(extent, extent.times, config.splits, split).sum()
            times_in_split[split] = math.ceil(times / getattr(config.splits, split).stride)
        return cls(tuple(extent.domain.shape), extent.channels, len(extent.times), times_in_split, reports)

    def keeping(self, names: Sequence[str]) -> "Volume":
        """With only these channels or variables, or with all if none is named."""
        if not names:
            return self
        channels = [
            channel for channel in self.channels if channel.name in names or channel.variable in names
        ]
        return replace(self, channels=tuple(channels))

    @property
    def places(self) -> int:
        return math.prod(self.shape)

    @property
    def field(self) -> int:
        """The values of one time."""
        return self.places * len(self.channels)

    @property
    def values(self) -> int:
        return self.reports * len(self.channels) or self.field * self.times


def stored(config: Config, name: str) -> Volume:
    path = config.borrowed(name) if name in config.borrow else config.layout.store(name)
    if config.data[name].kind in STATION_KINDS:
        extent = of_reports(ReportStore(path))
        return Volume.of(extent, config, extent.reports)
    return Volume.of(Store(path), config)


def _simulated(source: Any, config: Config) -> Volume:
    from isopleth.simulate.atmosphere import channels_of

    calendar = Calendar()
    step = source.step_hours * HOUR
    times = calendar.seconds(np.datetime64(source.start)) + step * np.arange(source.length)
    grid = Grid(np.linspace(0, 1, source.shape[0]), np.linspace(0, 1, source.shape[1]))
    return Volume.of(Extent(calendar, times, step, domain=grid, channels=channels_of(source)), config)


def _derived(source: Any, origin: Volume) -> Volume:
    from isopleth.simulate.radiance import BANDS

    if source.kind == "simulated_stations":
        reports = int(source.count * origin.times * (1 - source.missing)) * max(len(source.pressures), 1)
        channels = tuple(map(Channel, source.variables))
        return replace(origin, shape=(source.count,), channels=channels, reports=reports)
    factor = getattr(source, "factor", 1)
    coarser = replace(origin, shape=tuple(side // factor for side in origin.shape))
    if source.kind == "coarsened":
        return coarser.keeping(source.variables)
    images = len(getattr(source, "bands", BANDS)) * len(source.frames) + 1
    return replace(coarser, channels=(Channel("image"),) * images)


def _surveyed(plan: Plan, stage: Stage) -> Volume:
    source: Any = plan.config.data[stage.subject]
    survey = survey_grids if source.kind == "grid" else survey_tables
    try:
        extent = survey(source, *(plan.files.names(key) for key in stage.files))
    except IsoplethError as error:
        raise IsoplethError(f"data.{stage.subject}: {error}") from None
    return Volume.of(extent, plan.config, extent.reports)


def volumes(plan: Plan, starting: Stage | None = None) -> dict[str, Volume]:
    """Of every source; or of those behind a stage that is `starting`, whose stores are made."""
    config = plan.config
    stages = starting.chain if starting else plan.stages
    unmade = [starting.name] if starting else list(plan.reasons)
    by_source: dict[str, Volume] = {}
    for stage in stages.values():
        if not stage.makes_store:
            continue
        name = stage.subject
        if stage.name not in unmade or stage.rule == "borrow":
            by_source[name] = stored(config, name)
        elif stage.needs:
            by_source[name] = _derived(config.data[name], by_source[stage.needs[0].subject])
        elif stage.rule == "generate":
            by_source[name] = _simulated(config.data[name], config)
        else:
            by_source[name] = _surveyed(plan, stage)
    return by_source
