"""`isopleth assimilate`, and its Python function."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.delivery import checked_leads, write_delivery
from isopleth.assimilation.feedback_file import check_name, recording
from isopleth.assimilation.memory import MemoryFile, catch_up, memory_of, recall
from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.observations.stations import StationReports, timely
from isopleth.data.reports import station_key
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.ingest.stations.stage import read_blacklist
from isopleth.model.apply import Application, Data, in_memory, period_of
from isopleth.model.loaded import ModelSource
from isopleth.model.output_form import Output

log = logging.getLogger(__name__)


@contextmanager
def opened(application: Application, out: Output) -> Iterator[tuple[AnalysisModel, CommandInputs]]:
    """As `Application.opened`. Afterwards, the reports that were left out are named."""
    if application.feedback:
        check_name(application.feedback, out)
    with application.opened("assimilate", out) as (model, new):
        assert isinstance(model, AnalysisModel)
        yield model, new
    for row in model.notes().get("left_out", []):
        log.warning("%(reports)d reports of %(variable)s were left out (%(reason)s): %(stations)s.", row)


def screen(application: Application, model: AnalysisModel, feed: AnalysisFeed, times: np.ndarray) -> None:
    """Apply the blacklist to the feed, and say which of `times` have no report."""
    if isinstance(application.blacklist, Path | str):
        blacklist = read_blacklist(Path(application.blacklist))
    else:
        blacklist = list(map(str, application.blacklist or []))
    names = {name for encoder in model.reporting for name in encoder.observer.known.station}
    stations = feed.observations.get("stations")
    if isinstance(stations, StationReports):
        feed.observations["stations"] = replace(stations, blacklist=frozenset(blacklist))
        names |= stations.identifiers()
        _say_where_none(stations, feed, times)
    _say_what_is_no_station(blacklist, names)


def _say_what_is_no_station(blacklist: Sequence[str], names: set[str]) -> None:
    """It is no refusal: an hourly job must go on, and the station may be a new one that is silent this hour."""
    keys = set(map(station_key, names))
    for entry in dict.fromkeys(blacklist):
        if station_key(entry) not in keys:
            hint = "".join(f" Did you mean '{name}'?" for name in get_close_matches(entry, names, n=1))
            log.warning("'%s' of the blacklist is no station of the reports or the model.%s", entry, hint)


def _say_where_none(stations: StationReports, feed: AnalysisFeed, times: np.ndarray) -> None:
    bare = times[~timely(times, stations.times, feed.backgrounds.window[::-1])]
    if len(bare):
        message = "%d of the %d times have no report in their window, the first at %s."
        log.warning(message, len(bare), len(times), feed.calendar.text(bare[0]))


def write_analyses(
    application: Application, out: Output, memory: Path | bool = False, leads: Sequence[float] | None = None
) -> None:
    """`memory` is quality control's file. True keeps one beside `out`, for one analysis or those of a period."""
    memory_file = MemoryFile(memory) if isinstance(memory, Path) else None
    with opened(application, out) as (model, new):
        lead_hours = checked_leads(leads, model)
        feed = model.feed(new, application.period)
        times = feed.times
        remembers = memory is True and model.reporting and (application.period or len(times) == 1)
        if remembers and model.path and isinstance(out, Path):
            memory_file = MemoryFile.beside(out, model.path)
        with recording(model, feed, times, application.feedback):
            # What only this call's first analysis would read must be given, so that a rerun can withdraw a report.
            before, after = feed.backgrounds.window
            until = times[0] + max(-before - 1, after - feed.step)
            recall(memory_file.read(new.scratch) if memory_file else None, model, feed, times[0], until)
            screen(application, model, feed, times)
            catch_up(model, feed, times[0])
            write_delivery(out, model, new, feed, lead_hours)
        if memory_file:
            memory_file.add(memory_of(model, feed, int(times[-1])), feed)


def assimilate(
    model: ModelSource,
    background: Data,
    observations: Data,
    *,
    at: Data = None,
    terrain: Data = None,
    leads: Sequence[float] | None = None,
    period: Sequence[Any] | None = None,
    blacklist: Path | str | Sequence[str] | None = None,
    feedback: Path | str | None = None,
    memory: Path | str | None = None,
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
    or paths. `at` is a table of sites, at which values are given in place of the grid. `terrain` has orog on a
    finer grid, on which they are given instead. `leads` are hours after each analysis, at which the background's later
    times are corrected from the reports up to the analysis. `period` is a start and an
    end, and `blacklist` a file or a list of stations to leave out. `feedback` is a .csv or .nc to write with a row
    for each report, which `overwrite` lets replace an older one. `memory` is a .memory file, in which quality
    control keeps what it needs from one call to the next. `tile` bounds the size of a step, `network` names a custom
    network's class, and `settings` says how to read each input, such as
    `{"observations": {"units": {"t2m": "degC"}}}`. `extrapolate` accepts values far from training's, `other_times`
    seasons and hours that training never saw, and `other_grid` another grid. Raises `IsoplethError` on bad input.
    """
    inputs = {"background": background, "observations": observations, "at": at, "terrain": terrain}
    application = Application(
        model,
        inputs,
        period=period_of(period),
        settings=settings,
        network=network,
        tile=tile,
        extrapolate=extrapolate,
        other_times=other_times,
        other_grid=other_grid,
        overwrite=overwrite,
        blacklist=blacklist,
        feedback=Path(feedback) if feedback else None,
    )
    return in_memory(
        partial(write_analyses, application, memory=Path(memory) if memory else False, leads=leads)
    )
