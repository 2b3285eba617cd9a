"""The target `diagnostics`: how an assimilation model uses its observations, beside the classical methods."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.assimilation.baselines.background_errors import BackgroundErrors
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.experiments.experiment import (
    Record,
    curves,
    grid_scorer,
    open_methods,
    parts_of,
    write_result,
)
from isopleth.assimilation.experiments.gain import gain_over_control, later_truth, shown
from isopleth.assimilation.experiments.increments import satellite_increments, station_increments
from isopleth.assimilation.experiments.withheld import score_withheld, verifying
from isopleth.config.evaluation import Evaluation
from isopleth.config.run import Run
from isopleth.data.prediction import Prediction
from isopleth.data.series import in_parts, some_of
from isopleth.forecasting.frozen import forecaster
from isopleth.model.loaded import trained_model
from isopleth.model.period import BLOCK_CELLS
from isopleth.model.predictor import Inputs, Predictor
from isopleth.progress import track
from isopleth.verify.scorer import Scorer


def diagnose(run: Run, out: Path, evaluation: Evaluation) -> None:
    """Without a target, there is nothing to score on the grid."""
    methods = open_methods(data := AnalysisData(run))
    settings, feed, forecast = data.config.diagnostics, data.feed, forecaster(run)
    times, shares = some_of(data.every_time(settings.split), settings.times), sorted(set(settings.shares))
    found: list[Mapping[str, Any]] = [
        {"summary": f"Measured at {len(times):,} times of the {settings.split} period."}
    ]
    scores, scale = {}, BackgroundErrors.load(run.fitted("background_errors")).scale
    if data.config.target and data.config.control:
        control = trained_model(run.model_copy(update={"name": f"{run.name}.control"}))
        scores["gain"] = gain_over_control(methods["model"], control, forecast, data, times, evaluation)
        found.append(shown(scores["gain"], data))

    increments, maps = list[Record](), list[Record]()
    if "stations" in feed.observations:
        increments, maps = station_increments(methods, data, times[len(times) // 2], scale)
    if "satellite" in feed.observations:
        more = satellite_increments(
            methods, data, in_parts(times, data.grid.area.size, BLOCK_CELLS)[0], scale
        )
        increments, maps = increments + more[0], maps + more[1]
        found.append(more[2])
    found.append({"tables": [{"title": "Single-observation increments", "rows": increments}], "maps": maps})
    if reported := verifying(feed, data, times):
        sentence, tables = score_withheld(methods, feed, data, reported, settings.folds, evaluation)
        found.append({"summary": sentence, "tables": tables})

    if data.config.target:
        by_share = error_by_share(methods, data, times, shares)
        found.append(
            {"curves": curves("Observations withheld", "Share withheld", shares, by_share, feed.channels)}
        )
        scores["withheld_share"] = _records("share", shares, by_share, data)
    if forecast:
        hours, by_lead = [0, *forecast.lead_hours], error_by_lead(methods, forecast, data, times)
        found.append(
            {"curves": curves("Forecasts from each analysis", "Lead time (h)", hours, by_lead, feed.channels)}
        )
        scores["lead_time"] = _records("lead_hours", hours, by_lead, data)
    elif data.config.target:
        found.append({"summary": f"For forecast error by lead time, name a `forecast` model in {run.key}."})
    result = {key: [x for part in found for x in part.get(key, [])] for key in ("tables", "curves", "maps")}
    summary = " ".join(part["summary"] for part in found if part.get("summary"))
    write_result(out, {"title": "Diagnostics", "summary": summary} | result | scores)


def withhold(inputs: Inputs, share: float, seed: tuple[int, ...]) -> Inputs:
    """Inputs without a share of each type of observation. A larger share also loses these."""
    rng = np.random.default_rng(seed)
    return replace(
        inputs, observations={name: own.withhold(share, rng) for name, own in inputs.observations.items()}
    )


def _rmse(scorers: list[Scorer]) -> dict[str, np.ndarray]:
    """By method, (scorer, channel)."""
    return {name: np.stack([scorer.sums().value(name) for scorer in scorers]) for name in scorers[0].parts}


def error_by_share(
    methods: Mapping[str, Predictor], data: AnalysisData, times: np.ndarray, shares: list[float]
) -> dict[str, np.ndarray]:
    """Each method's RMSE (share, channel) against the target."""
    scorers = [grid_scorer(data) for _ in shares]
    for draw, part in enumerate(track(parts_of(times, data), "Withholding observations")):
        inputs, truth = data.feed.inputs(part), data.truth.read(part, data.channels)
        for share, scorer in zip(shares, scorers, strict=True):
            fewer = withhold(inputs, share, (data.run.seed, draw))
            scorer.add(part, truth, {name: method.predict(fewer) for name, method in methods.items()})
    return _rmse(scorers)


def error_by_lead(
    methods: Mapping[str, Predictor], forecast: Predictor, data: AnalysisData, times: np.ndarray
) -> dict[str, np.ndarray]:
    """RMSE (lead, channel) from lead 0. Forecasts from `target` show what a perfect analysis would give."""
    scorers = [grid_scorer(data) for _ in range(data.config.lead_steps + 1)]
    for part in track(parts_of(times, data), "Forecasting from analyses"):
        inputs, (valid, truth) = data.feed.inputs(part), later_truth(data, part, len(scorers) - 1)
        starts: dict[str, Prediction] = {name: method.predict(inputs) for name, method in methods.items()}
        starts["target"] = inputs.prediction(data.channels, truth[:, 0])
        ahead = {
            name: forecast.predict(replace(inputs, fields=start.mean())) for name, start in starts.items()
        }
        for k, scorer in enumerate(scorers):
            found = {name: own.at(slice(None), k - 1) for name, own in ahead.items()} if k else starts
            scorer.add(valid[:, k], truth[:, k], found)
    return _rmse(scorers)


def _records(
    key: str, values: list[float], rmse: Mapping[str, np.ndarray], data: AnalysisData
) -> list[Record]:
    return [
        {"variable": channel.name, "method": method, key: value, "rmse": own[j, k], "units": channel.units}
        for k, channel in enumerate(data.feed.channels)
        for method, own in rmse.items()
        for j, value in enumerate(values)
    ]
