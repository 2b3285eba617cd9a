"""The background's later times, corrected from the reports up to the analysis, beside damped persistence."""

from pathlib import Path

import numpy as np

from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.delivery import DeliveryFeed
from isopleth.assimilation.experiments.experiment import ERRORS, curves, error_table
from isopleth.assimilation.kriging.record import some_runs
from isopleth.config.evaluation import Evaluation
from isopleth.config.run import Run
from isopleth.config.splits import SplitName
from isopleth.data.calendar import HOUR
from isopleth.data.domain import Points
from isopleth.data.heights import at_stations
from isopleth.data.prediction import Prediction
from isopleth.data.series import read_or_missing, some_of
from isopleth.model.loaded import trained_model
from isopleth.model.period import blocks_of
from isopleth.verify.experiment_result import write_result
from isopleth.verify.scorer import Scorer

MOST_TIMES = 96
RUN = 12  # times
MOST_STATIONS = 128


class _Stations:
    """Some of the scored stations, and their reports beside the background."""

    def __init__(self, data: AnalysisData, lead_hours: tuple[float, ...]) -> None:
        self.data = data
        self.channels = data.withheld.channels
        self.numbers = some_of(data.withheld.numbers, MOST_STATIONS)
        self.points = Points(*(column[self.numbers] for column in vars(data.withheld.stations).values()))
        self.feed = DeliveryFeed(data.feed, lead_hours, len(self.numbers))

    def read(self, times: np.ndarray, split: SplitName) -> tuple[np.ndarray, np.ndarray]:
        """The background and the departures from it, (time, 1 + lead, channel, station). NaN beyond the split."""
        data = self.data
        valid = np.column_stack([times, self.feed.valid_times(times)])
        distinct, inverse = np.unique(valid, return_inverse=True)
        fields = read_or_missing(data.feed.store, distinct, self.channels)
        background = at_stations(fields, self.channels, data.grid, data.feed.static.get("orog"), self.points)
        reports = data.truth.read(distinct, self.channels)[..., self.numbers]
        reports[~np.isin(distinct, data.every_time(split))] = np.nan
        return background[inverse], (reports - background)[inverse]

    def blocks(self, split: SplitName) -> list[np.ndarray]:
        return blocks_of(self.feed, some_runs(self.data.every_time(split), MOST_TIMES, RUN))

    def damping(self) -> np.ndarray:
        """(lead, channel, 1): the least-squares fraction of a station's last departure that is left, on validation."""
        departures = np.concatenate(
            [self.read(block, "validation")[1] for block in self.blocks("validation")]
        )
        last = departures[:, :1] + 0 * departures[:, 1:]
        products = np.nansum(last * departures[:, 1:], (0, 3))
        return (products / np.nansum(last**2, (0, 3)).clip(min=1e-12)).clip(0, 1)[..., None]


def score_leads(run: Run, out: Path, evaluation: Evaluation) -> None:
    """Every method has the stations' own earlier reports, so this scores a forecast for places that report."""
    data = AnalysisData(run)
    model = trained_model(run)
    lead_hours = tuple(k * data.step / HOUR for k in range(1, data.config.lead_steps + 1))
    stations = _Stations(data, lead_hours)
    damping = stations.damping()
    labels = stations.points, data.calendar
    scored = [data.channels.index(channel) for channel in stations.channels]
    scorers = [Scorer(*labels, stations.channels, evaluation, only=ERRORS) for _ in lead_hours]
    for times in stations.blocks("test"):
        background, departures = stations.read(times, "test")
        methods = {
            "model": model.predict_at(stations.feed.inputs(times), stations.points).values[:, :, 0, scored],
            "damped_persistence": background[:, 1:] + damping * np.nan_to_num(departures[:, :1]),
            "background": background[:, 1:],
        }
        for k, valid in enumerate(stations.feed.valid_times(times).T):
            truth = background[:, 1 + k] + departures[:, 1 + k]
            if np.isfinite(truth).any():
                predictions = {
                    name: Prediction(*labels, valid, stations.channels, values[:, k])
                    for name, values in methods.items()
                }
                scorers[k].add(valid, truth, predictions)

    sums = {hours: scorer.sums() for hours, scorer in zip(lead_hours, scorers, strict=True) if scorer.times}
    rows = [
        {"lead_hours": hours} | row
        for hours in sums
        for row in error_table(sums[hours], evaluation, run.seed)
    ]
    rmse = {name: np.array([part.value(name) for part in sums.values()]) for name in methods}
    summary = (
        f"At {len(stations.numbers):,} stations, from their reports up to the analysis time. Damped persistence adds "
        "to the background a fraction of each station's last departure, fitted for each lead on validation data."
    )
    result = {
        "title": "Later times",
        "summary": summary,
        "tables": [{"title": "Errors by lead", "rows": rows}],
    }
    charts = curves("Later times", "Lead time (h)", list(sums), rmse, stations.channels) if sums else []
    write_result(out, result | {"curves": charts})
