"""Scores at stations that the analysis was not given: each group of stations is withheld in turn."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from isopleth.config.run import Run
from isopleth.data.predictor import Predictor
from isopleth.data.reports import Reports
from isopleth.errors import IsoplethError
from isopleth.inference.experiment import Errors, Record, blocks, compare, open_methods, write_result
from isopleth.progress import track
from isopleth.tasks.assimilate.feed import AnalysisFeed, RunData
from isopleth.tasks.assimilate.points import equivalent


def apply(run: Run, out: Path) -> None:
    """The model on other reports than it was trained on, over the part of the test period that they cover."""
    data = RunData(run)
    settings, key = data.config.withheld, f"{run.key}.withheld.observations"
    assert settings is not None
    reports = Reports.read(run.store(settings.observations))
    feed = replace(data.feed, reports=reports)
    feed.refuse_misfits(key)
    times = data.times("test")
    if not len(verifying(feed, data, times)[0]):
        raise IsoplethError(
            f"{key}: '{settings.observations}' has no report of an assimilated variable in the grid ({feed.grid}) "
            "at a time of splits.test. Check the table's positions and `time_zone`."
        )
    summary, tables = score_withheld(open_methods(run), feed, data, times, settings.folds)
    caveats = [f"The reports ({settings.observations}) are {reports.origin}."]
    if data.feed.reports is not None:
        caveats.append(f"The model and OI were fitted on {data.feed.reports.origin} reports.")
    if reports.origin == "real":
        caveats.append(
            "A reanalysis such as ERA5 has assimilated the stations of the weather services, so the target, "
            "and any background forecast from it, is not independent of them."
        )
    write_result(
        out, {"title": "Withheld stations", "summary": summary, "caveats": caveats, "tables": tables}
    )


def verifying(feed: AnalysisFeed, data: RunData, times: np.ndarray) -> tuple[Reports, np.ndarray]:
    """The reports in the grid and in the window of one of `times`, of the assimilated variables, and that time."""
    assert feed.reports is not None
    reports = feed.reports.between(times[0] - feed.window, times[-1])
    assimilated = [feed.channels[k].name for k in data.observed]
    kept = [k for k, channel in enumerate(reports.channels) if channel.name in assimilated]
    reports = replace(
        reports,
        values=reports.values[:, kept],
        errors=reports.errors[:, kept],
        channels=tuple(reports.channels[k] for k in kept),
    )
    when = times[np.searchsorted(times, reports.time)]
    usable = (when - reports.time <= feed.window) & np.isfinite(reports.values).any(1)
    usable &= np.isfinite(feed.grid.locate(reports.latitude, reports.longitude)[0])
    return reports.take(usable), when[usable]


def score_withheld(
    methods: Mapping[str, Predictor], feed: AnalysisFeed, data: RunData, times: np.ndarray, folds: int
) -> tuple[str, list[Record]]:
    """A sentence, and tables by method and by station. `target` is the truth itself at the stations.

    A withheld station is absent at earlier times too. Its reports are scored as they are, unchecked.
    """
    reports, when = verifying(feed, data, times)
    stations, number = np.unique(reports.station, return_inverse=True)
    folds, times = min(folds, len(stations)), np.unique(when)
    fold_of = np.random.default_rng(data.run.seed).permutation(len(stations)) % folds
    misses = {name: np.full(reports.values.shape, np.nan) for name in (*methods, "target")}
    for part in track(list(blocks(times, feed.grid)), "Withholding stations"):
        inputs, truth = feed.inputs(part), data.truth.read(part, feed.channels)
        assert inputs.reports is not None
        for fold in range(folds):
            hidden = set(stations[fold_of == fold])
            given = inputs.reports.take(
                np.array([name not in hidden for name in inputs.reports.station], bool)
            )
            rows = np.isin(when, part) & (fold_of[number] == fold)
            held, slot = reports.take(rows), np.searchsorted(part, when[rows])
            for name, miss in misses.items():
                fields = truth if name == "target" else methods[name](replace(inputs, reports=given))["mean"]
                miss[rows] = (
                    equivalent(fields, slot, held, feed.grid, feed.channels, feed.static.get("orog"))
                    - held.values
                )

    scored = np.isfinite(misses["background"]) & np.isfinite(misses["target"])
    by_time = {name: _grouped(miss, scored, np.searchsorted(times, when)) for name, miss in misses.items()}
    by_station = {name: _grouped(miss, scored, number) for name, miss in misses.items()}
    counts = {channel.name: count for channel, count in zip(reports.channels, scored.sum(0), strict=True)}
    overall = [
        row | {"reports": counts[row["variable"]]}
        for row in compare(by_time, times, reports.channels, data.run.seed)
    ]
    each = [
        {"station": station, "variable": channel.name, "reports": int(count), "units": channel.units}
        | {name: np.sqrt(errors.squares[s, k] / count) for name, errors in by_station.items()}
        for s, station in enumerate(stations)
        for k, channel in enumerate(reports.channels)
        if (count := by_station["model"].weight[s, k])
    ]
    summary = (
        f"{len(stations):,} stations were withheld in {folds} groups, at {len(times):,} times. "
        "The scores include the reports' own errors."
    )
    return summary, [
        {"title": "Errors at withheld stations", "rows": overall},
        {"title": "RMSE at each withheld station", "rows": each},
    ]


def _grouped(miss: np.ndarray, scored: np.ndarray, group: np.ndarray) -> Errors:
    sums, miss = np.zeros((3, group.max() + 1, miss.shape[1])), np.where(scored, miss, 0)
    for total, values in zip(sums, (miss**2, miss, scored), strict=True):
        np.add.at(total, group, values)
    return Errors(*sums)
