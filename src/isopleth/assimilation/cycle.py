"""`isopleth cycle`, and its Python function."""

import logging
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from isopleth.assimilation.apply import opened, screen
from isopleth.assimilation.cycle_spread import CycleSpread
from isopleth.assimilation.cycler import Cycler
from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.feedback_file import recording
from isopleth.assimilation.memory import memory_of, recall
from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.new_data import background_of, feed_on, refuse_unknown_times
from isopleth.assimilation.restart import Restart, written
from isopleth.config.splits import Period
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
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.model import geotiff
from isopleth.model.apply import Application, Data, as_result, is_file_or_zarr, period_of
from isopleth.model.loaded import ModelSource, open_model
from isopleth.model.predictor import Inputs
from isopleth.outputs import guard_output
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
        model = open_model(self.model, self.network, analysis.error.device.type)
        if not isinstance(model, LearnedForecast):
            raise IsoplethError(
                f"--forecast: {model.path} was trained to {model.card.task}, so it cannot forecast."
            )
        require_same(model.path, [channel.name for channel in model.channels], model.step, channels, step)
        if not model.grid.matches(grid):
            raise IsoplethError(f"--forecast: {model.path} has {model.grid}, but the background has {grid}.")
        return Forecaster(model, channels, 1), model.sha256


def _restart(application: Application, out: Path) -> tuple[Restart | None, bool]:
    """What the cycle goes on from, and whether that is `out` itself. It may be another cycle, as the background."""
    background: Any = application.inputs["background"]
    if isinstance(background, list | tuple) and len(background) == 1:
        background = background[0]
    with tempfile.TemporaryDirectory(prefix="isopleth-") as scratch:
        if out.exists() and not application.overwrite:
            restart = Restart.of(out, Path(scratch))
        elif isinstance(background, Path | str):
            return Restart.of(Path(background), Path(scratch)), False
        else:
            return None, False
    if restart is None:
        raise IsoplethError(
            f"{out} already exists, and is no cycle to go on from. Pass --overwrite to replace it."
        )
    if application.feedback and application.feedback.exists():
        raise IsoplethError(
            f"{application.feedback} already exists. Give each run of a cycle a feedback file of its own."
        )
    return restart, True


def _starting_from(restart: Restart, new: CommandInputs) -> CommandInputs:
    """With the last analysis's background as the only one."""
    path = new.scratch / "background"
    write_store(
        path,
        grid=Grid.from_json(restart.grid),
        calendar=restart.calendar,
        times=restart.times[-1:],
        channels=restart.channels,
        blocks=[restart.backgrounds[:1]],
        origin="forecast",
        step=restart.step,
    )
    settings = {role: block for role, block in new.settings.items() if role != "background"}
    return replace(new, by_role={**new.by_role, "background": [str(path)]}, settings=settings)


def _times(feed: AnalysisFeed, start: int) -> np.ndarray:
    """Up to the last whose window has begun to fill."""
    observed = np.unique(np.concatenate([[start], *(kind.times for kind in feed.observations.values())]))
    observed = observed[observed >= start]
    gaps = np.flatnonzero(np.diff(observed) > LONGEST_GAP * feed.step)
    if len(gaps):
        first, second = map(feed.calendar.text, observed[gaps[0] : gaps[0] + 2])
        raise IsoplethError(
            f"There is no observation between {first} and {second}. If a report's time is wrong, or to cycle through "
            "such a gap, say where to stop with --period."
        )
    return np.arange(start, observed[-1] + min(feed.backgrounds.window[0], feed.step // 2) + 1, feed.step)


@dataclass(frozen=True)
class _Resumed:
    """The last analysis is made again, as more of its reports may have come. If its images have not, it is kept."""

    model: AnalysisModel
    restart: Restart

    def predict(self, inputs: Inputs) -> Prediction:
        analysis = self.model.predict(inputs)
        last = self.restart.last
        counts = self.restart.counts
        images = [e.counted for e in self.model.encoders.values() if e not in self.model.reporting]
        has_fewer = any(analysis.counts[name] < counts.get(name, 0) for name in images)
        if inputs.times[0] == self.restart.times[-1] and has_fewer:
            spread = last.get("spread", analysis.spread)
            return replace(analysis, values=last["values"], spread=spread, counts=counts)
        return analysis

    def notes(self) -> dict[str, Any]:
        return self.model.notes()


class _Run:
    """One run of a cycle: its analyses, and afterwards what the next run needs."""

    def __init__(
        self, model: AnalysisModel, cycler: Cycler, times: np.ndarray, restart: Restart | None
    ) -> None:
        feed = cycler.feed
        self.model = model
        self.cycler = cycler
        self.times = times
        self.method = CycleSpread(model, model)
        self.first_backgrounds = feed.store.read(times[:1], feed.channels)  # the latest first
        if restart:
            state = restart.spread if restart.channels == feed.channels else None
            self.method = CycleSpread(model, _Resumed(model, restart), state)
            self.first_backgrounds = restart.backgrounds[:, list(map(restart.channels.index, feed.channels))]
        self.backgrounds = deque(self.first_backgrounds[1:], 1 + cycler.depth)

    def analyses(self, out: Path, earlier: np.ndarray) -> Iterator[Prediction]:
        """Those that `out` holds for the `earlier` times, and then the new ones."""
        steps = self.cycler.run(self.method, self.times[:1], len(self.times), self.first_backgrounds[None])
        for (background, analysis), time in zip(steps, track(self.times, "Cycling"), strict=True):
            if len(earlier) and time == self.times[0]:
                yield from written(out, earlier, analysis)
            self.backgrounds.appendleft(background[0])
            yield analysis

    def restart(self, models: list[str], times: np.ndarray) -> Restart:
        """For an output that has these `times`."""
        feed = self.cycler.feed
        last = self.method.unwidened
        assert last is not None
        arrays = {"values": last.values, "spread": last.spread}
        return Restart(
            **dict(memory_of(self.model, feed, int(times[-1]))),
            models=models,
            grid=feed.grid.to_json(),
            channels=feed.channels,
            step=feed.step,
            times=times,
            backgrounds=np.stack(self.backgrounds),
            last={name: array for name, array in arrays.items() if array is not None},
            counts=dict(last.counts),
            spread=self.method.previous_state,
        )


def _feed(
    model: AnalysisModel, new: CommandInputs, period: Period | None, resumed: bool
) -> tuple[AnalysisFeed, np.ndarray]:
    """The feed of the first background, and the times to analyse."""
    store, times = background_of(model, new, None if resumed else period, first=True)
    if period:
        times = np.arange(times[0], max(span_of(store.calendar, period)[1], times[0]) + 1, model.card.step)
    feed = feed_on(model, new, at_times(store, times))
    if not period:
        if "satellite" in feed.observations and model.card.observations["satellite"]["source"]:
            raise IsoplethError(
                "A cycle that reads a satellite's own files must be told where to stop, with --period."
            )
        times = _times(feed, times[0])
    refuse_unknown_times(model, new, at_times(store, times))
    return feed, times


def write_cycle(application: Application, forecast: ForecastChoice, out: Path) -> None:
    """The output is locked before it is read, so that a slow run cannot undo the analyses of a later one."""
    if out.suffix in geotiff.SUFFIXES:
        raise IsoplethError(f"A cycle goes on from its output, so {out} must end in .nc or .zarr.")
    with guard_output(out, overwrite=True, replaceable=is_file_or_zarr):
        restart, same_file = _restart(application, out)
        application = replace(application, overwrite=application.overwrite or same_file)
        if isinstance(forecast.model, Path | str):  # as an input, no output may replace it
            application = replace(application, inputs={**application.inputs, "forecast": forecast.model})
        with opened(application, out) as (model, new):
            if restart:
                new = _starting_from(restart, new)
            feed, times = _feed(model, new, application.period, resumed=bool(restart))
            forecaster, forecast_hash = forecast.open(model, feed.grid)
            models = [model.sha256, forecast_hash]
            earlier = times[:0]
            if restart and same_file:
                if restart.models != models:
                    raise IsoplethError(
                        f"{out} was made by other models. To go on from it with these, give it as "
                        "--background, with a new --out."
                    )
                earlier = restart.times[:-1]
            if restart:
                log.info("Going on from the analysis of %s.", feed.calendar.text(times[0]))

            every = np.concatenate([earlier, times])
            with recording(model, feed, times, application.feedback), atomic(out) as scratch:
                recall(restart, model, feed, times[0], until=times[-1] + 2 * feed.step)
                screen(application, model, feed, times)
                run = _Run(model, Cycler(feed, forecaster, feed.step), times, restart)
                analyses = run.analyses(out, earlier)
                write_predictions(
                    scratch, feed.store.axis.at(every), analyses, attrs=model.origin(), as_given=True
                )
                run.restart(models, every).add_to(scratch, new.scratch)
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
    application = Application(
        model,
        inputs,
        period=period_of(period),
        settings=settings,
        network=network,
        tile=tile,
        extrapolate=extrapolate,
        other_times=other_times,
        overwrite=overwrite,
        blacklist=blacklist,
        feedback=Path(feedback) if feedback else None,
    )
    with tempfile.TemporaryDirectory(prefix="isopleth-") as scratch:
        out = Path(out or Path(scratch) / "out.zarr")
        write_cycle(application, ForecastChoice(forecast, forecast_network), out)
        return as_result(xr.load_dataset(out, engine="zarr" if out.is_dir() else "netcdf4"))
