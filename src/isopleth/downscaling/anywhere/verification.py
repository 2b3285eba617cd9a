"""Scores in the test period at stations that were never seen: each fold's, by what was fitted without that fold."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from isopleth.config.evaluation import Evaluation
from isopleth.config.run import Run
from isopleth.data.domain import Points
from isopleth.data.series import in_parts
from isopleth.downscaling.anywhere.head import KRIGING, METHODS
from isopleth.downscaling.anywhere.model import CASES_AT_ONCE, Anywhere, ChannelModel
from isopleth.downscaling.anywhere.reading import Sites
from isopleth.downscaling.anywhere.regression import FOLDS
from isopleth.downscaling.data import DownscalingData
from isopleth.downscaling.quantiles.distribution import SCORES, crps
from isopleth.verify.bootstrap import Resampling
from isopleth.verify.change import changes
from isopleth.verify.experiment_result import write_result
from isopleth.verify.metrics import CRPS, RMSE
from isopleth.verify.metrics_file import Record

_TITLE = "Stations that it never saw"
_INTERVAL = torch.tensor([-1.645, 1.645])  # the scores between which nine values in ten should lie
_CAVEATS = [
    "These scores hold for `isopleth downscale --at` and `--terrain`, at places like the stations. The other "
    "chapters score the stations' own records.",
    "Each group had only three quarters of the stations round it, and the exported model has all.",
    "A few settings, which both methods share or have alike, were chosen on all the groups before the test period: "
    "penalties, covariances, calibration and the network's weight.",
]


class _Tally:
    """The sums of both methods for one channel, by time and by station."""

    def __init__(self, model: ChannelModel, sites: Sites, index: int, times: int) -> None:
        self.model = model
        self.sites = sites
        self.index = index
        self.groups = [model.numbers[model.folds == fold] for fold in range(FOLDS)]
        self.weights = [model.weights(sites.described[group], fold) for fold, group in enumerate(self.groups)]
        self.by_time: dict[str, dict[str, np.ndarray]] = {
            m: defaultdict(lambda: np.zeros((times, 1))) for m in METHODS
        }
        self.by_station: dict[str, dict[str, np.ndarray]] = {
            m: defaultdict(lambda: np.zeros((len(sites), 1))) for m in METHODS
        }

    def add(self, rows: np.ndarray, predictors: Tensor, truth: np.ndarray) -> None:
        """`predictors` are (time, station, predictor), and `truth` is (time, channel, station)."""
        for fold, group in enumerate(self.groups):
            place = (self.sites.described[group], self.sites.usual[group, self.index])
            by_method = self.model.quantiles(predictors[:, group], *place, self.weights[fold], fold)
            reported = torch.from_numpy(truth[:, self.index, group])
            for method, quantiles in by_method.items():
                for name, values in self._scores(method, quantiles, reported).items():
                    counted = np.where(reported.isfinite(), values, 0)
                    self.by_time[method][name][rows, 0] += counted.sum(1)
                    self.by_station[method][name][group, 0] += counted.sum(0)

    def _scores(self, method: str, quantiles: Tensor, reported: Tensor) -> dict[str, Tensor]:
        model = self.model
        error = model.mean_and_spread(quantiles, method)[0] - reported
        low, high = model.values(quantiles, _INTERVAL, method).unbind(2)
        calibrated = model.values(quantiles, SCORES, method)
        return {
            "weight": torch.ones_like(error),
            "error": error,
            "squared_error": error**2,
            "crps": crps(calibrated[:, :, None], reported[..., None], model.head.bounds)[..., 0],
            "within": (low <= reported) & (reported <= high),
        }

    def rows(self, resampling: Resampling | None) -> list[Record]:
        """A row for each score, with the model's change from regression kriging."""
        totals = {m: {name: x.sum(0) for name, x in sums.items()} for m, sums in self.by_time.items()}
        if not totals["model"]["weight"].any():
            return []
        channel = self.model.channel
        stations = (self.by_station["model"], self.by_station[KRIGING])
        rows = []
        for name, metric in {"CRPS": CRPS, "RMSE": RMSE}.items():
            [change] = changes(metric, self.by_time["model"], self.by_time[KRIGING], resampling, stations)
            values = {method: metric.formula(sums)[0] for method, sums in totals.items()}
            rows.append({"score": name, **values, "units": channel.units, **(change or {})})
        for name, key, units in (
            ("bias", "error", channel.units),
            ("within the 90% interval", "within", "1"),
        ):
            values = {method: (sums[key] / sums["weight"])[0] for method, sums in totals.items()}
            rows.append({"score": name, **values, "units": units})
        return [{"variable": channel.name} | row for row in rows]


@torch.no_grad()
def verify(run: Run, out: Path, evaluation: Evaluation) -> None:
    anywhere = Anywhere.load(run.fitted("anywhere"))
    reader = anywhere.reader
    if reader is None:
        summary = f"The model predicts at its own stations only. {anywhere.shortage()}"
        write_result(out, {"title": _TITLE, "summary": summary, "caveats": []})
        return
    data = DownscalingData(run)
    assert isinstance(data.domain, Points)
    sites = reader.sites(data.domain)
    times = data.times("test")
    names = [channel.name for channel in data.channels]
    tallies = [_Tally(model, sites, names.index(model.channel.name), len(times)) for model in anywhere.models]
    for rows in in_parts(np.arange(len(times)), max(len(sites), data.feed.size, 64), 4 * CASES_AT_ONCE):
        inputs = data.feed.inputs(times[rows])
        departures = reader.departures(inputs.fields)
        predictors = reader.predictors(
            departures, inputs.calendar, inputs.times, sites, np.arange(len(sites))
        )
        truth = np.where(inputs.unknown, np.float32("nan"), data.read_truth(times[rows]))  # type: ignore[arg-type]
        for tally in tallies:
            tally.add(rows, predictors, truth)

    resampling = Resampling.of(times, evaluation, run.seed)
    count = len(np.unique(np.concatenate([model.numbers for model in anywhere.models])))
    summary = (
        f"{count:,} stations were left out in {FOLDS} groups. Each group was predicted over the test period by "
        "regressions and a network that never saw its records, beside regression kriging from the same stations. "
        f"{anywhere.shortage()}"
    )
    table = {
        "title": "Errors at unseen stations",
        "rows": [row for one in tallies for row in one.rows(resampling)],
    }
    write_result(out, {"title": _TITLE, "summary": summary.strip(), "caveats": _CAVEATS, "tables": [table]})
