"""`isopleth assimilate`, and its Python function."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.feedback_file import check_name, recording
from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.observations.stations import StationReports, timely
from isopleth.config.splits import Period
from isopleth.data.series import span_of
from isopleth.ingest.stations.stage import read_blacklist
from isopleth.model.apply import Application, Data, in_memory, period_of, write_output
from isopleth.model.loaded import ModelSource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Operation:
    """What `assimilate` and `cycle` share beyond an `Application`. A `blacklist` is a file, or the identifiers."""

    period: Period | None = None
    blacklist: Path | str | Sequence[str] | None = None
    feedback: Path | None = None

    @contextmanager
    def opened(self, application: Application, out: Path) -> Iterator[tuple[AnalysisModel, Any]]:
        if self.feedback:
            check_name(self.feedback, out)
        if isinstance(self.blacklist, Path | str):  # as an input, no output may replace it
            application = replace(application, inputs={**application.inputs, "blacklist": self.blacklist})
        with application.opened("assimilate", out, *filter(None, [self.feedback])) as (model, new):
            assert isinstance(model, AnalysisModel)
            yield model, new
        for row in model.notes().get("left_out", []):
            log.warning("%(reports)d reports of %(variable)s were left out (%(reason)s): %(stations)s.", row)

    @contextmanager
    def analysing(
        self, model: AnalysisModel, feed: AnalysisFeed, times: np.ndarray, whole: bool
    ) -> Iterator[None]:
        """The feedback covers the `whole` of the reports, or else those near `times` or in the period."""
        listed, stations = self.blacklist or [], feed.observations.get("stations")
        names = read_blacklist(Path(listed)) if isinstance(listed, Path | str) else map(str, listed)
        if isinstance(stations, StationReports):
            feed.observations["stations"] = replace(stations, blacklist=frozenset(names))
            _say_where_none(stations, feed, times)
        span = (-np.inf, np.inf) if whole else (times[0], times[-1])
        with recording(
            model, feed, times, self.feedback, span_of(feed.calendar, self.period) if self.period else span
        ):
            yield


def _say_where_none(stations: StationReports, feed: AnalysisFeed, times: np.ndarray) -> None:
    if len(bare := times[~timely(times, stations.times, feed.backgrounds.window[::-1])]):
        first = feed.calendar.text(bare[0])
        log.warning(
            "%d of the %d times have no report in their window, the first at %s.",
            len(bare),
            len(times),
            first,
        )


def write_analyses(application: Application, operation: Operation, out: Path) -> None:
    with operation.opened(application, out) as (model, new):
        feed = model.feed(new, operation.period)
        with operation.analysing(model, feed, feed.times, whole=True):
            write_output(out, model, new, feed, feed.times)


def assimilate(
    model: ModelSource,
    background: Data,
    observations: Data,
    *,
    at: Data = None,
    period: Sequence[Any] | None = None,
    blacklist: Path | str | Sequence[str] | None = None,
    feedback: Path | str | None = None,
    overwrite: bool = False,
    tile: int | None = None,
    network: str | None = None,
    settings: Mapping[str, Any] | None = None,
    extrapolate: bool = False,
    other_times: bool = False,
    other_grid: bool = False,
) -> xr.Dataset:
    """Analyses at each time of the background, with `<variable>_spread` where the model estimates its error.

    `model` is a model.safetensors. The background is a Dataset or paths; observations are Datasets, DataFrames
    or paths. `at` is a table of sites, at which values are given in place of the grid. `period` is a start and an
    end, and `blacklist` a file or a list of stations to leave out. `feedback` is a .csv or .nc to write with a row
    for each report, which `overwrite` lets replace an older one. `tile` bounds memory, `network` names a custom
    network's class, and `settings` says how to read each input, such as
    `{"observations": {"units": {"t2m": "degC"}}}`. `extrapolate` accepts values far from training's, `other_times`
    seasons and hours that training never saw, and `other_grid` another grid. Raises `IsoplethError` on bad input.
    """
    inputs = {"background": background, "observations": observations, "at": at}
    allowed = {"extrapolate": extrapolate, "other_times": other_times, "other_grid": other_grid}
    application = Application(model, inputs, settings, network, tile, overwrite, allowed)
    operation = Operation(period_of(period), blacklist, Path(feedback) if feedback else None)
    return in_memory(partial(write_analyses, application, operation))
