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
)
from isopleth.assimilation.experiments.gain import at_each_lead, gain_over_control, gain_section, later_truth
from isopleth.assimilation.experiments.increments import satellite_increments, station_increments
from isopleth.assimilation.experiments.withheld import score_withheld, verifying
from isopleth.config.evaluation import Evaluation
from isopleth.config.run import Run
from isopleth.data.series import in_parts, some_of
from isopleth.forecasting.frozen import forecaster
from isopleth.model.loaded import trained_model
from isopleth.model.period import BLOCK_CELLS
from isopleth.model.predictor import Inputs, Predictor
from isopleth.progress import track
from isopleth.verify.experiment_result import write_result
from isopleth.verify.scorer import Scorer


def diagnose(run: Run, out: Path, evaluation: Evaluation) -> None:
    """Without a target, there is nothing to score on the grid."""
    data = AnalysisData(run)
    methods = open_methods(data)
    settings = data.config.diagnostics
    forecast = forecaster(run)
    times = some_of(data.every_time(settings.split), settings.times)
    sections: list[Mapping[str, Any]] = [
        {"summary": f"Measured at {len(times):,} times of the {settings.split} period."}
    ]
    scores = {}
    if data.config.target and data.config.control:
        control = trained_model(run.model_copy(update={"name": f"{run.name}.control"}))
        scores["gain"] = gain_over_control(methods["model"], control, forecast, data, times, evaluation)
        sections.append(gain_section(scores["gain"], data))

    sections += _single_observations(methods, data, times)
    reported = verifying(data.feed, data, times)
    if reported:
        sentence, tables = score_withheld(methods, data.feed, data, reported, settings.folds, evaluation)
        sections.append({"summary": sentence, "tables": tables})

    channels = data.feed.channels
    if data.config.target:
        fractions = sorted(set(settings.shares))
        rmse = error_by_share(methods, data, times, fractions)
        sections.append(
            {"curves": curves("Observations withheld", "Share withheld", fractions, rmse, channels)}
        )
        scores["withheld_share"] = _records("share", fractions, rmse, data)
    if forecast:
        hours = [0, *forecast.lead_hours]
        rmse = error_by_lead(methods, forecast, data, times)
        sections.append(
            {"curves": curves("Forecasts from each analysis", "Lead time (h)", hours, rmse, channels)}
        )
        scores["lead_time"] = _records("lead_hours", hours, rmse, data)
    elif data.config.target:
        sections.append(
            {"summary": f"For forecast error by lead time, name a `forecast` model in {run.key}."}
        )

    result = {
        key: [x for part in sections for x in part.get(key, [])] for key in ("tables", "curves", "maps")
    }
    summary = " ".join(part["summary"] for part in sections if part.get("summary"))
    write_result(out, {"title": "Diagnostics", "summary": summary} | result | scores)


def _single_observations(methods: Mapping[str, Any], data: AnalysisData, times: np.ndarray) -> list[Record]:
    """The result's sections on what one report, and one radiance, does."""
    scale = BackgroundErrors.load(data.run.fitted("background_errors")).scale
    sections: list[Record] = []
    rows: list[Record] = []
    maps: list[Record] = []
    if "stations" in data.feed.observations:
        rows, maps = station_increments(methods, data, times[len(times) // 2], scale)
    if "satellite" in data.feed.observations:
        some = in_parts(times, data.grid.area.size, BLOCK_CELLS)[0]
        radiance_rows, radiance_maps, humidity = satellite_increments(methods, data, some, scale)
        rows += radiance_rows
        maps += radiance_maps
        sections.append(humidity)
    if rows:
        sections.append({"tables": [{"title": "Single-observation increments", "rows": rows}], "maps": maps})
    return sections


def withhold(inputs: Inputs, share: float, seed: tuple[int, ...]) -> Inputs:
    """Inputs without a share of each type of observation. A larger share also loses these."""
    rng = np.random.default_rng(seed)
    observations = {name: kind.withhold(share, rng) for name, kind in inputs.observations.items()}
    return replace(inputs, observations=observations)


def _rmse(scorers: list[Scorer]) -> dict[str, np.ndarray]:
    """By method, (scorer, channel)."""
    return {name: np.stack([scorer.sums().value(name) for scorer in scorers]) for name in scorers[0].parts}


def error_by_share(
    methods: Mapping[str, Predictor], data: AnalysisData, times: np.ndarray, shares: list[float]
) -> dict[str, np.ndarray]:
    """Each method's RMSE (share, channel) against the target."""
    scorers = [grid_scorer(data) for _ in shares]
    for draw, part in enumerate(track(parts_of(times, data), "Withholding observations")):
        inputs = data.feed.inputs(part)
        truth = data.truth.read(part, data.channels)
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
        inputs = data.feed.inputs(part)
        valid, truth = later_truth(data, part, data.config.lead_steps)
        analyses = {name: method.predict(inputs) for name, method in methods.items()}
        analyses["target"] = inputs.prediction(data.channels, truth[:, 0])
        for k, predictions in enumerate(at_each_lead(analyses, forecast, inputs, data.config.lead_steps)):
            scorers[k].add(valid[:, k], truth[:, k], predictions)
    return _rmse(scorers)


def _records(
    key: str, values: list[float], rmse: Mapping[str, np.ndarray], data: AnalysisData
) -> list[Record]:
    return [
        {"variable": channel.name, "method": method, key: value, "rmse": errors[j, k], "units": channel.units}
        for k, channel in enumerate(data.feed.channels)
        for method, errors in rmse.items()
        for j, value in enumerate(values)
    ]
