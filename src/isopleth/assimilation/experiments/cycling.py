"""The cycling experiment: the model and the classical methods, each cycled on its own over the test period."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from isopleth.assimilation.cycle_spread import CycleSpread
from isopleth.assimilation.cycler import Cycler, DivergedError
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.experiments.cycle_tuning import Trial, retune
from isopleth.assimilation.experiments.experiment import (
    curves,
    error_table,
    grid_scorer,
    open_methods,
)
from isopleth.assimilation.model import AnalysisModel
from isopleth.config.evaluation import Evaluation
from isopleth.config.run import Run
from isopleth.data.calendar import DAY
from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import write_predictions
from isopleth.data.series import in_parts
from isopleth.forecasting.frozen import open_forecaster
from isopleth.model.period import BLOCK_CELLS
from isopleth.model.predictor import Predictor
from isopleth.model.saved import SavedModel
from isopleth.progress import track
from isopleth.verify.aligned import AlignedPredictions
from isopleth.verify.experiment_result import write_result
from isopleth.verify.metrics_file import Record
from isopleth.verify.records import quarters
from isopleth.verify.score_sums import ScoreSums

log = logging.getLogger(__name__)

CURVE_POINTS = 52


def cycle(run: Run, out: Path, evaluation: Evaluation) -> None:
    data = AnalysisData(run)
    assert data.config.cycling is not None
    # A rival that touches a limit in one cell may still be the best. Its scores show what that cost.
    cycler = Cycler(data.feed, open_forecaster(run, 1), data.step, stops_at_limits=False)
    trial = Trial.of(data, cycler, data.config.cycling.validation_times)
    methods = open_methods(data)
    methods["free_run"] = methods.pop("background")  # cycled, the background is a forecast never corrected
    for name in sorted(methods.keys() & {"oi", "mos_oi"}):
        log.info("Tuning %s for cycling", name)
        methods[name] = retune(methods[name], trial)

    times = data.times("test")
    paths = {}
    diverged = []
    for name, method in methods.items():
        try:
            paths[name] = _write_cycle(out / f"{name}.zarr", method, cycler, data, times)
        except DivergedError as error:
            if name == "model":
                raise
            log.warning("%s is left out. %s", name, error)
            diverged.append(name)

    scorer = grid_scorer(data)
    AlignedPredictions(paths, data.truth, run.splits).feed([scorer], "the cycles")
    by_quarter = [
        {"quarter": label.replace("-", " ")} | row
        for label, part in quarters(scorer.sums()).items()
        for row in error_table(part, evaluation, run.seed)
    ]
    validation = [
        {"variable": channel.name, "method": name, "rmse": rmse, "units": channel.units}
        for name, method in methods.items()
        for channel, rmse in zip(data.channels, trial(method)[0], strict=True)
    ]
    tables = [
        {"title": "Cycled analyses by quarter", "rows": by_quarter},
        {"title": "Cycled over stretches of the validation period", "rows": validation},
    ]
    summary = _summary(by_quarter, len(times)) + "".join(
        f" The cycle of {name} diverged." for name in diverged
    )
    write_result(
        out,
        {"title": "Cycling", "summary": summary, "tables": tables, "curves": _curves(scorer.sums())},
    )


def _write_cycle(
    path: Path, method: Predictor, cycler: Cycler, data: AnalysisData, times: np.ndarray
) -> Path:
    """One unbroken cycle from the first of `times` to the last. It runs on through times that are not scored."""
    cycled = CycleSpread(method, method) if isinstance(method, AnalysisModel) else method
    steps = cycler.run(cycled, times[:1], (times[-1] - times[0]) // cycler.step + 1)
    wanted = set(times.tolist())
    analyses = (analysis for _, analysis in steps if analysis.times[0] in wanted)

    def blocks() -> Iterator[Prediction]:
        for part in track(in_parts(times, data.grid.area.size, BLOCK_CELLS), f"Cycling {path.stem}"):
            yield Prediction.join(list(islice(analyses, len(part))))

    attrs = method.origin() if isinstance(method, SavedModel) else None
    write_predictions(path, data.truth.axis.at(times), blocks(), notes=method.notes, attrs=attrs)
    return path


def _summary(table: list[Record], count: int) -> str:
    text = f"Each method made {count:,} analyses, each from a forecast of its own last one."
    for method in dict.fromkeys(row["method"] for row in table if row["method"] != "model"):
        rows = [row for row in table if row["method"] == method]
        text += (
            f" The model's RMSE is below that of {method} in {sum((row['change'] or 0) < 0 for row in rows)} of "
            f"{len(rows)} pairs of quarter and variable "
            f"({sum(row.get('outcome') == 'better' for row in rows)} significantly)."
        )
    return text


def _curves(sums: ScoreSums) -> list[Record]:
    """A free run's error is so large that it would flatten the others' curves; the table has it."""
    times = sums.times
    periods = np.array_split(np.arange(len(times)), min(CURVE_POINTS, len(times)))
    days = [(times[period].mean() - times[0]) / DAY for period in periods]
    rmse = {
        name: np.stack([sums.during(period).value(name) for period in periods])
        for name in sums.sums
        if name != "free_run"
    }
    return curves("Error while cycling", "Days since the cycle began", days, rmse, sums.channels)
