"""How much each source holds: from its store if that is up to date, and else from its files or its settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from isopleth.config.sources import STATION_KINDS, parent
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
    def of(cls, found: Any, config: Config, reports: int = 0) -> "Volume":
        """Of a store or an `Extent`."""
        counts = {
            name: math.ceil(
                in_split(found, found.times, config.splits, name).sum() / getattr(config.splits, name).stride
            )
            for name in get_args(SplitName)
        }
        return cls((*found.domain.shape,), found.channels, len(found.times), counts, reports)

    def keeping(self, names: Sequence[str]) -> "Volume":
        kept = tuple(c for c in self.channels if not names or {c.name, c.variable} & {*names})
        return replace(self, channels=kept)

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
        return Volume.of(found := of_reports(ReportStore(path)), config, found.reports)
    return Volume.of(Store(path), config)


def _simulated(source: Any, config: Config) -> Volume:
    from isopleth.simulate.atmosphere import channels_of

    calendar, step = Calendar(), source.step_hours * HOUR
    times = calendar.seconds(np.datetime64(source.start)) + step * np.arange(source.length)
    grid = Grid(np.linspace(0, 1, source.shape[0]), np.linspace(0, 1, source.shape[1]))
    return Volume.of(Extent(calendar, times, step, domain=grid, channels=channels_of(source)), config)


def _derived(source: Any, of: Volume) -> Volume:
    from isopleth.simulate.radiance import BANDS

    if source.kind == "simulated_stations":
        reports = int(source.count * of.times * (1 - source.missing)) * max(len(source.pressures), 1)
        return replace(
            of, shape=(source.count,), channels=(*map(Channel, source.variables),), reports=reports
        )
    of = replace(of, shape=tuple(side // getattr(source, "factor", 1) for side in of.shape))
    if source.kind == "coarsened":
        return of.keeping(source.variables)
    images = len(getattr(source, "bands", BANDS)) * len(source.frames) + 1
    return replace(of, channels=(Channel("image"),) * images)


def volumes(plan: Plan, starting: Stage | None = None) -> dict[str, Volume]:
    """Of every source; or of those behind a stage that is `starting`, whose stores are made."""
    config, found = plan.config, dict[str, Volume]()
    stages, unmade = (starting.chain, [starting.name]) if starting else (plan.stages, [*plan.why])
    for stage in (stage for stage in stages.values() if stage.makes_store):
        source: Any = config.data[name := stage.name.partition("/")[2]]
        if stage.name not in unmade or stage.rule == "borrow":
            found[name] = stored(config, name)
        elif made_from := parent(source):
            found[name] = _derived(source, found[made_from[1]])
        elif stage.rule == "generate":
            found[name] = _simulated(source, config)
        else:
            survey = survey_grids if source.kind == "grid" else survey_tables
            try:
                extent = survey(source, *(plan.files.names(key) for key in stage.files))
            except IsoplethError as error:
                raise IsoplethError(f"data.{name}: {error}") from None
            found[name] = Volume.of(extent, config, extent.reports)
    return found
