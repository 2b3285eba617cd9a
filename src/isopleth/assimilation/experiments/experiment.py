"""What the experiments on an assimilation model share: the methods, their scores, and the result file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isopleth.assimilation.data import AnalysisData
from isopleth.config.evaluation import Evaluation
from isopleth.data.series import in_parts
from isopleth.data.variables import Channel
from isopleth.model.fitting import load_baselines
from isopleth.model.loaded import trained_model
from isopleth.model.period import BLOCK_CELLS
from isopleth.verify.bootstrap import Resampling
from isopleth.verify.change import changes
from isopleth.verify.metrics import RMSE
from isopleth.verify.metrics_file import Record
from isopleth.verify.score_sums import ScoreSums
from isopleth.verify.scorer import Scorer

TIMES_AT_ONCE = 8  # they also share one draw of the observations to withhold
ERRORS = ("rmse", "bias")


def open_methods(data: AnalysisData) -> dict[str, Any]:
    """The trained model, `background`, and the classical methods that read observations."""
    classical = {name: method for name, method in load_baselines(data).items() if name != "persistence"}
    return {"model": trained_model(data.run), **classical}


def parts_of(times: np.ndarray, data: AnalysisData) -> list[np.ndarray]:
    return in_parts(times, 1, min(TIMES_AT_ONCE, BLOCK_CELLS // data.grid.area.size))


def grid_scorer(data: AnalysisData) -> Scorer:
    return Scorer(data.grid, data.calendar, data.channels, Evaluation(), only=ERRORS)


def error_table(scores: ScoreSums, settings: Evaluation, seed: int) -> list[Record]:
    """Each method's RMSE and bias, and the model's relative change from it, with a paired 95% interval."""
    resampling = Resampling.of(scores.times, settings, seed)
    compared = {
        name: changes(RMSE, scores.sums["model"], sums, resampling, scores.at_stations("model", name))
        for name, sums in scores.sums.items()
        if name != "model"
    }
    rows = []
    for k, channel in enumerate(scores.channels):
        for method in scores.sums:
            row: Record = {"variable": channel.name, "method": method}
            row |= {metric: scores.value(method, metric)[k] for metric in ERRORS}
            row |= {"units": channel.units, "change": None, "low": None, "high": None}
            if method in compared:
                row |= compared[method][k] or {}
            rows.append(row)
    return rows


def curves(
    title: str, x_label: str, x: Sequence[float], rmse: Mapping[str, np.ndarray], channels: Sequence[Channel]
) -> list[Record]:
    """From each method's RMSE (x, channel), one chart for each variable, with its levels pooled."""
    charts = []
    for variable, units in {channel.variable: channel.units for channel in channels}.items():
        levels = [channel.variable == variable for channel in channels]
        series = {
            method: {"x": list(x), "y": np.sqrt(np.square(values[:, levels]).mean(1))}
            for method, values in rmse.items()
        }
        label = f"{variable}, all levels" if sum(levels) > 1 else variable
        charts.append(
            {"title": f"{title}: {label}", "x_label": x_label, "y_label": f"RMSE ({units})", "series": series}
        )
    return charts
