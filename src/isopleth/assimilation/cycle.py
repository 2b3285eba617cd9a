"""`isopleth cycle`, and its Python function."""

import logging
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from isopleth.assimilation.apply import Operation
from isopleth.assimilation.cycler import Cycler
from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.new_data import background_of, feed_on, refuse_unknown_times
from isopleth.assimilation.observations.stations import StationReports
from isopleth.assimilation.restart import Restart, written
from isopleth.data.grid import Grid
from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import write_predictions
from isopleth.data.series import at_times, span_of
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError
from isopleth.files import atomic, sha256
from isopleth.forecasting.data import require_same
from isopleth.forecasting.exported import Exported
from isopleth.forecasting.forecaster import Forecaster
from isopleth.forecasting.model import LearnedForecast
from isopleth.ingest.given import NewData
from isopleth.model.apply import Application, Data, as_result, in_memory, period_of
from isopleth.model.loaded import ModelSource, open_model
from isopleth.model.predictor import Inputs
from isopleth.progress import track

log = logging.getLogger(__name__)

LONGEST_GAP = 120  # steps without a report, beyond which a cycle's end must be asked for


@dataclass(frozen=True)
class ForecastChoice:
    model: ModelSource
    network: str | None = None

    def open(self, analysis: AnalysisModel, grid: Grid) -> tuple[Forecaster, str]:
        """One step of the analysis's channels, and the hash of its file."""
        step = analysis.card.step
        channels = analysis.channels
        if isinstance(self.model, str | Path) and Path(self.model).suffix == ".pt2":
            path = Path(self.model)
            exported = Exported(path, channels, step, analysis.scaling, None)
            exported.try_on(grid.shape, "the domain")
            return Forecaster(exported, channels, 1), sha256(path)
        model = open_model(self.model, self.network)
        if not isinstance(model, LearnedForecast):
            raise IsoplethError(
                f"--forecast: {model.path} was trained to {model.card.task}, so it cannot forecast."
            )
        require_same(model.path, [channel.name for channel in model.channels], model.step, channels, step)
        if not model.grid.matches(grid):
            raise IsoplethError(f"--forecast: {model.path} has {model.grid}, but the background has {grid}.")
        return Forecaster(model, channels, 1), model.sha256


def _restart(application: Application, operation: Operation, out: Path) -> tuple[Restart | None, bool]:
    """What the cycle goes on from, and whether that is `out` itself. It may be another cycle, as the background."""
    background: Any = application.inputs["background"]
    given = background[0] if isinstance(background, list | tuple) and len(background) == 1 else background
    with tempfile.TemporaryDirectory(prefix="isopleth-") as scratch:
        if not out.exists() or application.overwrite:
            return Restart.of(Path(given), Path(scratch)) if isinstance(given, Path | str) else None, False
        restart = Restart.of(out, Path(scratch))
    if restart is None:
        raise IsoplethError(
            f"{out} already exists, and is no cycle to go on from. Pass --overwrite to replace it."
        )
    if operation.feedback and operation.feedback.exists():
        raise IsoplethError(
            f"{operation.feedback} already exists. Give each run of a cycle a feedback file of its own."
        )
    return restart, True


def _starting_from(restart: Restart, new: NewData) -> NewData:
    """With the last analysis's background as the only one."""
    write_store(
        path := new.scratch / "background",
        grid=Grid.from_json(restart.grid),
        calendar=restart.calendar,
        times=restart.times[-1:],
        channels=restart.channels,
        blocks=[restart.backgrounds[:1]],
        origin="forecast",
        step=restart.step,
    )
    settings = {role: own for role, own in new.settings.items() if role != "background"}
    return replace(new, given={**new.given, "background": [str(path)]}, settings=settings)


def _remember(feed: AnalysisFeed, restart: Restart) -> None:
    """Add the reports that the last run read, but for those that are given again."""
    if (earlier := restart.reports()) is None or not len(earlier):
        return
    stations = feed.observations.get("stations", StationReports([]))
    assert isinstance(stations, StationReports)
    if stations.tables:
        again = stations.between(earlier.time[0], earlier.time[-1])
        keys = [pd.MultiIndex.from_arrays([own.station, own.time, own.aloft]) for own in (earlier, again)]
        earlier = earlier.take(~keys[0].isin(keys[1]))
    feed.observations["stations"] = replace(stations, tables=[earlier, *stations.tables])


def _times(feed: AnalysisFeed, start: int) -> np.ndarray:
    """Up to the last whose window has begun to fill."""
    known = np.unique(np.concatenate([[start], *(found.times for found in feed.observations.values())]))
    known = known[known >= start]
    for k in np.flatnonzero(np.diff(known) > LONGEST_GAP * feed.step)[:1]:
        first, second = (feed.calendar.text(time) for time in known[k : k + 2])
        raise IsoplethError(
            f"There is no observation between {first} and {second}. If a report's time is wrong, or to cycle through "
            "such a gap, say where to stop with --period."
        )
    return np.arange(start, known[-1] + min(feed.backgrounds.window[0], feed.step // 2) + 1, feed.step)


@dataclass(frozen=True)
class _Resumed:
    """The last analysis is made again, as more of its reports may have come. If its images have not, it is kept."""

    model: AnalysisModel
    restart: Restart

    def predict(self, inputs: Inputs) -> Prediction:
        found, last, counts = self.model.predict(inputs), self.restart.last, self.restart.counts
        images = [e.counted for e in self.model.encoders.values() if e not in self.model.reporting]
        if inputs.times[0] == self.restart.times[-1] and any(
            found.counts[n] < counts.get(n, 0) for n in images
        ):
            return replace(
                found, values=last["values"], spread=last.get("spread", found.spread), counts=counts
            )
        return found

    def notes(self) -> dict[str, Any]:
        return self.model.notes()


def write_cycle(application: Application, forecast: ForecastChoice, operation: Operation, out: Path) -> None:
    restart, same_file = _restart(application, operation, out)
    application, period = replace(application, overwrite=application.overwrite or same_file), operation.period
    if isinstance(forecast.model, Path | str):  # as an input, no output may replace it
        application = replace(application, inputs={**application.inputs, "forecast": forecast.model})
    with operation.opened(application, out) as (model, new):
        new, step = _starting_from(restart, new) if restart else new, model.card.step
        store, times = background_of(model, new, None if restart else period, first=True)
        if period:
            times = np.arange(times[0], max(span_of(store.calendar, period)[1], times[0]) + 1, step)
        feed = feed_on(model, new, at_times(store, times))
        if "satellite" in feed.observations and model.card.observations["satellite"]["source"] and not period:
            raise IsoplethError(
                "A cycle that reads a satellite's own files must be told where to stop, with --period."
            )
        forecaster, forecast_hash = forecast.open(model, store.grid)
        models, past = [model.sha256, forecast_hash], store.read(times[:1], feed.channels)
        if restart:
            if same_file and restart.models != models:
                raise IsoplethError(
                    f"{out} was made by other models. To go on from it with these, give it as "
                    "--background, with a new --out."
                )
            log.info("Going on from the analysis of %s.", feed.calendar.text(times[0]))
            _remember(feed, restart)
            past = restart.backgrounds[:, [restart.channels.index(channel) for channel in feed.channels]]
        times = times if period else _times(feed, times[0])
        refuse_unknown_times(model, new, at_times(store, times))
        before = restart.times[:-1] if restart and same_file else times[:0]
        cycler, method = Cycler(feed, forecaster, step), _Resumed(model, restart) if restart else model
        held, last = deque(past[1:], 1 + cycler.depth), list[Prediction]()

        def blocks() -> Iterator[Prediction]:
            steps = cycler.run(method, times[:1], len(times), past[None])
            for (background, analysis), _ in zip(steps, track(times, "Cycling"), strict=True):
                yield from written(out, before, analysis) if len(before) and not last else ()
                held.appendleft(background[0])
                last[:] = [analysis]
                yield analysis

        with operation.analysing(model, feed, times, whole=not restart), atomic(out) as scratch:
            every = np.concatenate([before, times])
            write_predictions(scratch, store.axis.at(every), blocks(), attrs=model.origin(), as_given=True)
            arrays = {name: x for name in ("values", "spread") if (x := getattr(last[0], name)) is not None}
            state = Restart(
                **{"models": models, "calendar": feed.calendar, "grid": feed.grid.to_json(), "step": step},
                **{"channels": feed.channels, "times": every, "backgrounds": np.stack(held)},
                **{"last": arrays, "counts": dict(last[0].counts)},
            )
            if isinstance(stations := feed.observations.get("stations"), StationReports):
                first = times[-1] - feed.history.max(initial=0) - feed.backgrounds.window[0]
                state = state.with_reports(
                    stations.between(first, times[-1] + step + feed.backgrounds.window[1])
                )
            state.add_to(scratch, new.scratch)
    log.info("Wrote %s: %d times on %s, up to %s.", out, len(every), feed.grid, feed.calendar.text(times[-1]))


def cycle(
    model: ModelSource,
    forecast: ModelSource,
    background: Data,
    observations: Data,
    *,
    out: Path | str | None = None,
    period: Sequence[Any] | None = None,
    blacklist: Path | str | Sequence[str] | None = None,
    feedback: Path | str | None = None,
    overwrite: bool = False,
    tile: int | None = None,
    network: str | None = None,
    forecast_network: str | None = None,
    settings: Mapping[str, Any] | None = None,
    extrapolate: bool = False,
    other_times: bool = False,
) -> xr.Dataset:
    """Analyses from the background's first time to the last observation, each from a forecast of the one before.

    `forecast` is a forecast model's model.safetensors, or a `torch.export` file. With `out`, a .nc or .zarr, the cycle
    is kept there, and a later call goes on from it unless it says `overwrite`. The rest is as for `assimilate`.
    """
    inputs = {"background": background, "observations": observations}
    allowed = {"extrapolate": extrapolate, "other_times": other_times}
    application = Application(model, inputs, settings, network, tile, overwrite, allowed)
    operation = Operation(period_of(period), blacklist, Path(feedback) if feedback else None)
    write = partial(write_cycle, application, ForecastChoice(forecast, forecast_network), operation)
    if out is None:
        return in_memory(write)
    write(Path(out))
    return as_result(xr.load_dataset(out, engine="zarr" if Path(out).is_dir() else "netcdf4"))
