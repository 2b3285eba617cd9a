"""The cycling experiment: the model and the classical methods, each cycled on its own over the test period."""

import logging
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from isopleth.baselines.interpolation import OptimalInterpolation
from isopleth.config.run import Run
from isopleth.data.calendar import DAY
from isopleth.data.predictions import write_predictions
from isopleth.data.predictor import Predictor
from isopleth.inference.cycle_tuning import Trial, retune
from isopleth.inference.cycler import Cycler, DivergedError
from isopleth.inference.experiment import Errors, Record, blocks, compare, curves, open_methods, write_result
from isopleth.inference.model import describe
from isopleth.progress import track
from isopleth.tasks.assimilate.feed import RunData
from isopleth.tasks.forecast.rollout import open_forecaster

log = logging.getLogger(__name__)

CURVE_POINTS = 52


def cycle(run: Run, out: Path) -> None:
    data = RunData(run)
    assert data.config.cycling is not None
    cycler = Cycler(data.feed, open_forecaster(run, 1), data.step)
    trial = Trial.of(data, cycler, data.config.cycling.validation_times)
    methods = open_methods(run)
    methods["free_run"] = methods.pop("background")  # cycled, the background is a forecast never corrected
    if isinstance(methods.get("oi"), OptimalInterpolation):
        log.info("Tuning optimal interpolation for cycling")
        methods["oi"] = retune(methods["oi"], trial)  # type: ignore[arg-type]

    times, errors, diverged = data.times("test"), {}, []
    for name, method in methods.items():
        try:
            errors[name] = _write_cycle(out / f"{name}.zarr", method, cycler, data, times)
        except DivergedError as error:
            if name == "model":
                raise
            log.warning("%s is left out. %s", name, error)
            diverged.append(name)

    quarters = _by_quarter(errors, times, data)
    validation = [
        {"variable": channel.name, "method": name, "rmse": rmse, "units": channel.units}
        for name, method in methods.items()
        for channel, rmse in zip(method.channels, trial(method)[0], strict=True)
    ]
    tables = [
        {"title": "Cycled analyses by quarter", "rows": quarters},
        {"title": "Cycled over stretches of the validation period", "rows": validation},
    ]
    summary = _summary(quarters, len(times)) + "".join(f" The cycle of {name} diverged." for name in diverged)
    write_result(
        out,
        {"title": "Cycling", "summary": summary, "tables": tables, "curves": _curves(errors, times, data)},
    )


def _write_cycle(path: Path, method: Predictor, cycler: Cycler, data: RunData, times: np.ndarray) -> Errors:
    """One unbroken cycle from the first of `times` to the last. It runs on through times that are not scored."""
    steps = cycler.run(method, times[:1], (times[-1] - times[0]) // cycler.step + 1)
    wanted, errors = set(times.tolist()), []
    analyses = (outputs for now, _, outputs in steps if now[0] in wanted)

    def written() -> Iterator[dict[str, np.ndarray]]:
        for part in track(list(blocks(times, data.grid)), f"Cycling {path.stem}"):
            some = list(islice(analyses, len(part)))
            block = {name: np.concatenate([outputs[name] for outputs in some]) for name in some[0]}
            errors.append(Errors.on_grid(block["mean"], data.truth.read(part, method.channels), data.grid))
            yield block

    write_predictions(
        path,
        grid=data.grid,
        calendar=data.calendar,
        times=times,
        channels=method.channels,
        blocks=written(),
        notes=getattr(method, "notes", None),
        attrs=describe(data.run.layout.model(data.run.name)) if path.stem == "model" else None,
    )
    return Errors.join(errors)


def _by_quarter(errors: Mapping[str, Errors], times: np.ndarray, data: RunData) -> list[Record]:
    quarters, records = data.calendar.months(times) // 3, []
    for quarter in np.unique(quarters):
        inside = quarters == quarter
        scores = compare(
            {name: own[inside] for name, own in errors.items()},
            times[inside],
            data.feed.channels,
            data.run.seed,
        )
        records += [{"quarter": f"{quarter // 4} Q{quarter % 4 + 1}"} | score for score in scores]
    return records


def _summary(quarters: list[Record], count: int) -> str:
    text = f"Each method made {count:,} analyses, each from a forecast of its own last one."
    for method in dict.fromkeys(row["method"] for row in quarters if row["method"] != "model"):
        rows = [row for row in quarters if row["method"] == method]
        text += (
            f" The model's RMSE is below that of {method} in {sum(row['change'] < 0 for row in rows)} of "
            f"{len(rows)} pairs of quarter and variable ({sum(row['high'] < 0 for row in rows)} significantly)."
        )
    return text


def _curves(errors: Mapping[str, Errors], times: np.ndarray, data: RunData) -> list[Record]:
    """A free run's error is so large that it would flatten the others' curves; the table has it."""
    periods = np.array_split(np.arange(len(times)), min(CURVE_POINTS, len(times)))
    days = [(times[period].mean() - times[0]) / DAY for period in periods]
    rmse = {
        name: np.stack([own[period].rmse for period in periods])
        for name, own in errors.items()
        if name != "free_run"
    }
    return curves("Error while cycling", "Days since the cycle began", days, rmse, data.feed.channels)
