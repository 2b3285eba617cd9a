"""The target `diagnostics`: how an assimilation model uses its observations, beside the classical methods."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.config.run import Run
from isopleth.data.predictor import Inputs, Predictor
from isopleth.data.splits import in_split
from isopleth.inference.experiment import Errors, Record, blocks, curves, open_methods, write_result
from isopleth.inference.increments import satellite_increments, station_increments
from isopleth.inference.withheld import score_withheld, verifying
from isopleth.progress import track
from isopleth.tasks.assimilate.feed import RunData, read_or_missing, spread_out
from isopleth.tasks.forecast.rollout import forecaster

TIMES_A_DRAW = 8  # so many times share one draw of the observations to withhold


def diagnose(run: Run, out: Path) -> None:
    data, methods = RunData(run), open_methods(run)
    settings, feed = data.config.diagnostics, data.feed
    times, shares = spread_out(data.times(settings.split), settings.times), sorted(set(settings.shares))
    summary = f"Measured at {len(times):,} times of the {settings.split} period."
    tables: list[dict[str, Any]] = []
    increments: list[dict[str, Any]] = []
    maps: list[dict[str, Any]] = []

    by_share = error_by_share(methods, data, times, shares)
    charts = curves("Observations withheld", "Share withheld", shares, by_share, feed.channels)
    scores = {"withheld_share": _records("share", shares, by_share, data)}

    scale = by_share["background"][0]
    if feed.reports is not None:
        increments, maps = station_increments(methods, data, times[len(times) // 2], scale)
        if len(verifying(feed, data, times)[0]):
            sentence, tables = score_withheld(methods, feed, data, times, settings.folds)
            summary += f" {sentence}"
    if feed.satellite is not None:
        more = satellite_increments(methods, data, next(blocks(times, data.grid)), scale)
        increments, maps = increments + more[0], maps + more[1]

    if (forecast := forecaster(run)) is None:
        summary += f" For forecast error by lead time, name a `forecast` model in {run.key}."
    else:
        hours, by_lead = [0, *forecast.lead_hours], error_by_lead(methods, forecast, data, times)
        charts += curves("Forecasts from each analysis", "Lead time (h)", hours, by_lead, feed.channels)
        scores["lead_time"] = _records("lead_hours", hours, by_lead, data)
    tables = [{"title": "Single-observation increments", "rows": increments}, *tables]
    result = {"summary": summary, "tables": tables, "curves": charts, "maps": maps}
    write_result(out, {"title": "Diagnostics"} | result | scores)


def withhold(inputs: Inputs, share: float, seed: tuple[int, ...]) -> Inputs:
    """Inputs without a share of the stations and of the satellite's cells. A larger share also loses these."""
    rng, reports, extra = np.random.default_rng(seed), inputs.reports, dict(inputs.extra)
    if reports is not None:
        stations, number = np.unique(reports.station, return_inverse=True)
        reports = reports.take(rng.permutation(len(stations))[number] >= round(share * len(stations)))
    if "satellite" in extra:
        hidden = rng.random((len(inputs.times), 1, *inputs.grid.shape)) < share
        extra["satellite"] = np.where(hidden, np.float32("nan"), extra["satellite"])
    return replace(inputs, reports=reports, extra=extra)


def error_by_share(
    methods: Mapping[str, Predictor], data: RunData, times: np.ndarray, shares: list[float]
) -> dict[str, np.ndarray]:
    """Each method's RMSE (share, channel) against the target."""
    errors: dict[str, list[list[Errors]]] = {name: [[] for _ in shares] for name in methods}
    for draw, part in enumerate(
        track(list(blocks(times, data.grid, TIMES_A_DRAW)), "Withholding observations")
    ):
        inputs, truth = data.feed.inputs(part), data.truth.read(part, data.feed.channels)
        for k, share in enumerate(shares):
            fewer = withhold(inputs, share, (data.run.seed, draw))
            for name, method in methods.items():
                errors[name][k].append(Errors.on_grid(method(fewer)["mean"], truth, data.grid))
    return {name: np.stack([Errors.join(parts).rmse for parts in own]) for name, own in errors.items()}


def error_by_lead(
    methods: Mapping[str, Predictor], forecast: Predictor, data: RunData, times: np.ndarray
) -> dict[str, np.ndarray]:
    """RMSE (lead, channel) from lead 0. Forecasts from `target` show what a perfect analysis would give."""
    errors: dict[str, list[Errors]] = {name: [] for name in (*methods, "target")}
    for part in track(list(blocks(times, data.grid, TIMES_A_DRAW)), "Forecasting from analyses"):
        valid = part[:, None] + data.step * np.arange(data.config.lead_steps + 1)
        inputs, truth = data.feed.inputs(part), read_or_missing(data.truth, valid, data.feed.channels)
        truth[~in_split(valid, data.calendar, data.run.splits, data.config.diagnostics.split)] = np.nan
        for name, parts in errors.items():
            start = truth[:, 0] if name == "target" else methods[name](inputs)["mean"]
            ahead = forecast(Inputs(part, data.calendar, data.grid, start))["mean"]
            parts.append(Errors.on_grid(np.concatenate([start[:, None], ahead], 1), truth, data.grid))
    return {name: Errors.join(parts).rmse for name, parts in errors.items()}


def _records(key: str, values: list[float], rmse: Mapping[str, np.ndarray], data: RunData) -> list[Record]:
    return [
        {"variable": channel.name, "method": method, key: value, "rmse": own[j, k], "units": channel.units}
        for k, channel in enumerate(data.feed.channels)
        for method, own in rmse.items()
        for j, value in enumerate(values)
    ]
