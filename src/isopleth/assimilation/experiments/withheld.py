"""Scores at stations that the analysis was not given: each group of stations is withheld in turn."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.assimilation.data import AnalysisData, AnalysisFeed
from isopleth.assimilation.experiments.experiment import ERRORS, error_table, open_methods
from isopleth.assimilation.observations.stations import StationReports
from isopleth.config.evaluation import Evaluation
from isopleth.config.run import Run
from isopleth.data.heights import at_stations
from isopleth.data.prediction import Prediction
from isopleth.data.series import StationSeries, in_parts
from isopleth.errors import IsoplethError
from isopleth.model.period import BLOCK_CELLS
from isopleth.progress import track
from isopleth.verify.experiment_result import write_result
from isopleth.verify.metrics_file import Record
from isopleth.verify.scorer import Scorer


def apply(run: Run, out: Path, evaluation: Evaluation) -> None:
    """The model on other reports than it was trained on, over the part of the test period that they cover."""
    data = AnalysisData(run)
    settings = data.config.withheld
    key = f"{run.key}.withheld.observations"
    assert settings is not None
    other = data.open_observations([settings.observations], key).get("stations")
    trained_on = _stations(data.feed)
    if not isinstance(other, StationReports) or trained_on is None:
        raise IsoplethError(f"{key} must name stations, and the model must read some.")
    feed = replace(data.feed, observations=data.feed.observations | {"stations": other})
    feed.refuse_misfits(key)
    truth = verifying(feed, data, data.times("test"))
    if not truth:
        raise IsoplethError(
            f"{key}: '{settings.observations}' has no report of an assimilated variable in the grid ({feed.grid}) "
            "at a time of splits.test. Check the table's positions and `time_zone`."
        )
    summary, tables = score_withheld(open_methods(data), feed, data, truth, settings.folds, evaluation)
    caveats = [
        f"The reports ({settings.observations}) are {other.described.origin}.",
        f"The model and the classical methods were fitted on {trained_on.described.origin} reports.",
    ]
    if other.described.origin == "real" and data.config.target:
        caveats.append(
            "A reanalysis such as ERA5 has assimilated the stations of the weather services, so the target, "
            "and any background forecast from it, is not independent of them."
        )
    write_result(
        out, {"title": "Withheld stations", "summary": summary, "caveats": caveats, "tables": tables}
    )


def _stations(feed: AnalysisFeed) -> StationReports | None:
    return next((kind for kind in feed.observations.values() if isinstance(kind, StationReports)), None)


def verifying(feed: AnalysisFeed, data: AnalysisData, times: np.ndarray) -> StationSeries | None:
    """The feed's reports of the assimilated variables in the grid, at those of `times` that have any."""
    stations = _stations(feed)
    trained_on = _stations(data.feed)
    if stations is None or trained_on is None:
        return None
    names = [data.channels[k].name for k in trained_on.observed(data.channels)]
    reports = stations.usable(times, feed.backgrounds)
    reports = reports.with_channels([channel for channel in reports.channels if channel.name in names])
    reports = reports.take(np.isfinite(reports.values).any(1) & ~reports.aloft)
    if not len(reports):
        return None
    truth = StationSeries(reports, feed.backgrounds.window)
    truth.times = times[truth.covers(times)]
    return truth


def score_withheld(
    methods: Mapping[str, Any],
    feed: AnalysisFeed,
    data: AnalysisData,
    truth: StationSeries,
    folds: int,
    evaluation: Evaluation,
) -> tuple[str, list[Record]]:
    """A sentence, and tables by method and by station. `target` is the gridded truth, if any, at the stations.

    A withheld station is absent at earlier times too. Its reports are scored as they are, unchecked.
    """
    points = truth.domain
    channels = truth.channels
    folds = min(folds, len(points.station))
    fold_of = np.random.default_rng(data.run.seed).permutation(len(points.station)) % folds
    scorer = Scorer(points, feed.calendar, channels, evaluation, wanted=["maps"], only=ERRORS)
    columns = [[c.name for c in data.channels].index(channel.name) for channel in channels]

    def sampled(fields: np.ndarray) -> np.ndarray:
        return at_stations(fields[:, columns], channels, feed.grid, feed.static.get("orog"), points)

    for part in track(in_parts(truth.times, feed.grid.area.size, BLOCK_CELLS), "Withholding stations"):
        inputs = feed.inputs(part)
        values = {name: sampled(inputs.fields) for name in methods}
        for fold in range(folds):
            hidden = fold_of == fold
            others = replace(inputs.observations["stations"], blacklist=frozenset(points.station[hidden]))
            fewer = replace(inputs, observations={**inputs.observations, "stations": others})
            for name, method in methods.items():
                values[name][..., hidden] = method.predict_at(fewer, points).mean()[:, columns][..., hidden]
        if data.config.target:
            values["target"] = sampled(data.target.read(part, data.channels))
        reported = np.where(
            np.isnan(values["background"] + values.get("target", 0)), np.nan, truth.read(part)
        )
        predictions = {
            name: Prediction(points, feed.calendar, part, channels, x) for name, x in values.items()
        }
        scorer.add(part, reported, predictions)

    counts = dict(zip((channel.name for channel in channels), scorer.maps["model"][0].sum(1), strict=True))
    overall = error_table(scorer.sums(), evaluation, data.run.seed)
    each = [
        {"station": station, "variable": channel.name, "reports": int(count), "units": channel.units}
        | {name: np.sqrt(sums[2, k, s] / count) for name, sums in scorer.maps.items()}
        for s, station in enumerate(points.station)
        for k, (channel, count) in enumerate(zip(channels, scorer.maps["model"][0, :, s], strict=True))
        if count
    ]
    summary = (
        f"{len(points.station):,} stations were withheld in {folds} groups, at {len(truth.times):,} times. "
        "The scores include the reports' own errors."
    )
    return summary, [
        {
            "title": "Errors at withheld stations",
            "rows": [row | {"reports": int(counts[row["variable"]])} for row in overall],
        },
        {"title": "RMSE at each withheld station", "rows": each},
    ]
