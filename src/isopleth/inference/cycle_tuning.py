"""Cycles over stretches of the validation period, and optimal interpolation tuned on them."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from isopleth.baselines.interpolation import OptimalInterpolation
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.predictor import Inputs, Predictor
from isopleth.errors import IsoplethError
from isopleth.inference.cycler import Cycler, DivergedError
from isopleth.inference.experiment import Errors
from isopleth.tasks.assimilate.feed import RunData, spread_out

STRETCH = 48  # steps, of which the first quarter is spin-up and is not scored
CELLS_AT_ONCE = 2**18
SEARCH = (("length_km", 1.25), ("inflation", 2.0), ("smoothing", 1.4), ("relaxation", 2.0))
CLIMATE_VALUES = 2**24
MOST_MOVES = 4


@dataclass(frozen=True)
class Trial:
    """Stretches spread over the validation period, so that they meet every season, and cycled side by side."""

    data: RunData
    cycler: Cycler
    starts: np.ndarray
    length: int

    @classmethod
    def of(cls, data: RunData, cycler: Cycler, times: int) -> "Trial":
        known = data.times("validation")
        runs = np.split(known, np.flatnonzero(np.diff(known) != data.step) + 1)
        length = min(STRETCH, times, max(map(len, runs)))
        if length < 2:
            raise IsoplethError(f"{data.run.key}.cycling needs consecutive times in splits.validation.")
        possible = np.concatenate([run[: max(len(run) - length + 1, 0) : length] for run in runs])
        count = min(times // length, len(possible), max(CELLS_AT_ONCE // data.grid.area.size, 1))
        return cls(
            data, cycler, possible[((np.arange(count) + 0.5) * len(possible) / count).astype(int)], length
        )

    def __call__(self, method: Predictor) -> tuple[np.ndarray, np.ndarray]:
        """The analyses' RMSE by channel, and the standard deviation of the backgrounds' errors at each cell."""
        errors, moments = [], np.zeros((3, len(method.channels), *self.data.grid.shape))
        try:
            for step, (times, background, outputs) in enumerate(
                self.cycler.run(method, self.starts, self.length)
            ):
                if step >= self.length // 4:
                    truth = self.data.truth.read(times, method.channels)
                    errors.append(Errors.on_grid(outputs["mean"], truth, self.data.grid))
                    error = (truth - background).astype(np.float64)
                    moments += [np.isfinite(error).sum(0), np.nansum(error, 0), np.nansum(error**2, 0)]
        except DivergedError:
            return np.full(len(method.channels), np.inf), moments[0] + 1
        mean, mean_square = moments[1:] / moments[0].clip(min=1)
        return Errors.join(errors).rmse, np.sqrt((mean_square - mean**2).clip(min=0))


@dataclass(frozen=True)
class DampedInterpolation(OptimalInterpolation):
    """Optimal interpolation into a background whose departure from the climate is first smoothed and shrunk.

    Plain OI cannot touch errors that are finer than its stations or far from them, and in a cycle those pile
    up. Damping them keeps it a fair opponent. One entry for each observed channel.
    """

    climate: np.ndarray  # (feature, observed, y, x): coefficients of `_harmonics`
    smoothing: np.ndarray  # a Gaussian's standard deviation, in cells
    relaxation: np.ndarray  # the share of the departure that each step forgets

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]:
        background, edges = inputs.fields.copy(), ("nearest", "wrap" if inputs.grid.periodic else "nearest")
        usual = np.tensordot(
            _harmonics(inputs.calendar, inputs.times)[:, : len(self.climate)], self.climate, 1
        )
        for k, channel in enumerate(self.observer.observed):
            anomaly = np.nan_to_num(background[:, channel] - usual[:, k])
            smooth = gaussian_filter(anomaly, self.smoothing[k], mode=edges, axes=(1, 2))
            background[:, channel] += max(1 - self.relaxation[k], 0) * smooth - anomaly
        return super().__call__(replace(inputs, fields=background))

    def notes(self) -> dict[str, Any]:
        notes = super().notes()
        for row, cells, share in zip(notes["tuned"], self.smoothing, self.relaxation, strict=True):
            row |= {"smoothing_cells": float(cells), "relaxation": float(share)}
        return notes


def _harmonics(calendar: Calendar, times: np.ndarray) -> np.ndarray:
    return np.c_[np.ones(len(times)), calendar.features(times)]


def _undamped(method: OptimalInterpolation, data: RunData) -> DampedInterpolation:
    """The climate is each cell's training mean and daily cycle, and its seasons if training has a whole year."""
    channels = [method.channels[k] for k in method.observer.observed]
    times = spread_out(data.times("train"), max(CLIMATE_VALUES // (len(channels) * data.grid.area.size), 32))
    features = _harmonics(data.calendar, times)[:, : 5 if times[-1] - times[0] >= 350 * DAY else 3]
    weights = np.linalg.pinv(features, rcond=1e-4)
    climate = sum(
        np.tensordot(weights[:, np.searchsorted(times, part)], block, 1)
        for part, block in data.truth.blocks(times, channels)
    )
    settings = {field.name: getattr(method, field.name) for field in fields(method) if field.init}
    zeros = np.zeros(len(channels))
    return DampedInterpolation(**settings, climate=np.asarray(climate), smoothing=zeros, relaxation=zeros)


def retune(plain: OptimalInterpolation, trial: Trial) -> DampedInterpolation:
    """Search for the settings with the least error when cycled, which are not those for a single analysis.

    Variables meet only in the forecast, so one cycle tries a move for all, and each keeps it if it gained.
    """
    method, observed = _undamped(plain, trial.data), plain.observer.observed
    rmse = trial(method)[0]

    def attempt(name: str, values: np.ndarray) -> bool:
        nonlocal method, rmse
        if np.array_equal(values, getattr(method, name)):
            return False
        tried = trial(replace(method, **{name: values}))[0]  # type: ignore[arg-type]
        gained = tried < rmse if values.ndim == 3 else (tried < rmse)[observed]
        if not gained.any():
            return False
        kept = np.where(gained.reshape(-1, *[1] * (values.ndim - 1)), values, getattr(method, name))
        mixed = replace(method, **{name: kept})  # type: ignore[arg-type]
        tried = tried if gained.all() else trial(mixed)[0]
        if not np.log(tried / rmse)[observed].sum() < 0:
            return False
        method, rmse = mixed, tried
        return True

    attempt("smoothing", np.full(len(observed), 0.8))
    attempt("relaxation", np.full(len(observed), 0.08))
    attempt("std", trial(method)[1])
    attempt("bias", np.zeros_like(method.bias))
    for name, factor in SEARCH:
        for move in (factor, 1 / factor):
            for _ in range(MOST_MOVES):
                if not attempt(name, getattr(method, name) * move):
                    break
    return replace(method)  # with a tally of quality control that has seen none of the trials
