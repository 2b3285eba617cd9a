"""Cycles over stretches of the validation period, and the classical analyses tuned on them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from isopleth.assimilation.baselines.classical import ClassicalAnalysis
from isopleth.assimilation.cycler import Cycler, DivergedError
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.experiments.experiment import grid_scorer
from isopleth.data.climatology import Climatology
from isopleth.data.prediction import Prediction
from isopleth.errors import IsoplethError
from isopleth.model.predictor import Inputs, Predictor

STRETCH = 48  # steps, of which the first quarter is spin-up and is not scored
CELLS_AT_ONCE = 2**18
SEARCH = (("gain", 1.5), ("stretch", 1.25), ("inflation", 2.0), ("smoothing", 1.4), ("relaxation", 2.0))
MOST_MOVES = 4


@dataclass(frozen=True)
class Trial:
    """Stretches spread over the validation period, so that they meet every season, and cycled side by side."""

    data: AnalysisData
    cycler: Cycler
    starts: np.ndarray
    length: int

    @classmethod
    def of(cls, data: AnalysisData, cycler: Cycler, times: int) -> "Trial":
        known = data.every_time("validation")
        runs = np.split(known, np.flatnonzero(np.diff(known) != data.step) + 1)
        length = min(STRETCH, times, max(map(len, runs)))
        if length < 2:
            raise IsoplethError(f"{data.run.key}.cycling needs consecutive times in splits.validation.")
        possible = np.concatenate([run[: max(len(run) - length + 1, 0) : length] for run in runs])
        count = min(times // length, len(possible), max(CELLS_AT_ONCE // data.grid.area.size, 1))
        evenly = ((np.arange(count) + 0.5) * len(possible) / count).astype(int)
        return cls(data, cycler, possible[evenly], length)

    def __call__(self, method: Predictor) -> tuple[np.ndarray, np.ndarray]:
        """The analyses' RMSE by channel, and the standard deviation of the backgrounds' errors at each cell."""
        data = self.data
        scorer = grid_scorer(data)
        moments = np.zeros((3, len(data.channels), *data.grid.shape))
        try:
            for step, (background, analysis) in enumerate(self.cycler.run(method, self.starts, self.length)):
                if step >= self.length // 4:
                    truth = data.truth.read(analysis.times, data.channels)
                    scorer.add(analysis.times, truth + 0 * background, {"cycled": analysis})
                    error = (truth - background).astype(np.float64)
                    moments += [np.isfinite(error).sum(0), np.nansum(error, 0), np.nansum(error**2, 0)]
        except DivergedError:
            return np.full(len(data.channels), np.inf), moments[0] + 1
        mean, mean_square = moments[1:] / moments[0].clip(min=1)
        return scorer.sums().value("cycled"), np.sqrt((mean_square - mean**2).clip(min=0))


@dataclass(frozen=True)
class Damped:
    """A classical analysis into a background whose departure from the climate is first smoothed and shrunk.

    Plain OI cannot touch errors that are finer than its stations or far from them, and in a cycle those pile
    up. Damping them keeps it a fair opponent. Each array has one entry for each channel.
    """

    method: ClassicalAnalysis
    climate: Climatology
    smoothing: np.ndarray  # a Gaussian's standard deviation, in cells
    relaxation: np.ndarray  # the fraction of the departure that each step forgets
    tendency: np.ndarray  # whether the regression reads it: in a cycle it holds the last increment too

    def setting(self, name: str) -> np.ndarray:
        return getattr(self, name) if hasattr(self, name) else self.method.state[f"start.{name}"]

    def changed(self, name: str, values: np.ndarray) -> "Damped":
        """A new method, whose counts of quality control have seen nothing."""
        if hasattr(self, name):
            return replace(self, method=self.method.changed(), **{name: values})  # type: ignore[arg-type]
        return replace(self, method=self.method.changed(**{name: values}))

    def _damped(self, fields: np.ndarray, times: np.ndarray, periodic: bool) -> np.ndarray:
        fields = fields.copy()
        usual = self.climate.at(times)
        edges = ("nearest", "wrap" if periodic else "nearest")
        for k in np.flatnonzero(self.smoothing + self.relaxation):
            anomaly = np.nan_to_num(fields[:, k] - usual[:, k])
            smooth = gaussian_filter(anomaly, self.smoothing[k], mode=edges, axes=(1, 2))
            fields[:, k] += max(1 - self.relaxation[k], 0) * smooth - anomaly
        return fields

    def predict(self, inputs: Inputs) -> Prediction:
        extra = {name: x for name, x in inputs.extra.items() if name != "previous" or self.tendency.all()}
        fields = self._damped(inputs.fields, inputs.times, inputs.grid.periodic)
        return self.method.predict(replace(inputs, fields=fields, extra=extra))

    def notes(self) -> dict[str, Any]:
        notes = self.method.notes()
        names = [channel.name for channel in self.method.channels]
        for row in notes["tuned"]:
            k = names.index(row["variable"])
            row |= {"smoothing_cells": float(self.smoothing[k]), "relaxation": float(self.relaxation[k])}
            row["regression"] = float(self.setting("gain")[k])
        return notes


def retune(plain: ClassicalAnalysis, trial: Trial) -> Damped:
    """Search for the settings with the least error when cycled, which are not those for a single analysis.

    One cycle tries a move for all observed variables, and each keeps it if it gained.
    """
    analyser = plain.analyser
    climate = Climatology.load(trial.data.run.fitted("climatology"))
    observed = np.isin(np.arange(len(plain.channels)), analyser.observed)
    method = Damped(plain, climate, 0.0 * observed, 0.0 * observed, np.ones(len(observed)))
    rmse = trial(method)[0]

    def attempt(name: str, values: np.ndarray, together: bool = False) -> bool:
        nonlocal method, rmse
        if np.array_equal(values, method.setting(name)):
            return False
        tried = trial(method.changed(name, values))[0]
        gained = (tried < rmse) | together
        if not gained[observed].any():
            return False
        mixed = method.changed(
            name, np.where(gained.reshape(-1, *[1] * (values.ndim - 1)), values, method.setting(name))
        )
        tried = tried if gained.all() else trial(mixed)[0]
        if not np.log(tried[observed]).sum() < np.log(rmse[observed]).sum():
            return False
        method = mixed
        rmse = tried
        return True

    attempt("smoothing", 0.8 * observed)
    attempt("relaxation", 0.08 * observed)
    if plain.card.start and plain.card.start.get("scales"):
        attempt("tendency", 0.0 * observed, together=True)
    attempt("gain", 0.0 * observed)
    attempt("std", (trial(method)[1] / (analyser.error * analyser.scaling.scale).numpy()).clip(min=1e-3))
    one_group = len((plain.card.start or {}).get("groups", [])) == 1
    for name, factor in SEARCH:
        for move in (factor, 1 / factor):
            for _ in range(MOST_MOVES):
                moved = method.setting(name) * np.where(observed, move, 1)
                if not attempt(name, moved, together=name == "stretch" and one_group):
                    break
    return replace(method, method=method.method.changed())
