"""Cycles over stretches of the validation period, and optimal interpolation tuned on them."""

from dataclasses import dataclass, replace

import numpy as np

from isopleth.baselines.interpolation import OptimalInterpolation
from isopleth.data.predictor import Predictor
from isopleth.errors import IsoplethError
from isopleth.inference.cycler import Cycler, DivergedError
from isopleth.inference.experiment import Errors
from isopleth.tasks.assimilate.feed import RunData

STRETCH = 48  # steps, of which the first quarter is spin-up and is not scored
CELLS_AT_ONCE = 2**18
SEARCH = (("length_km", 1.3), ("inflation", 2.5), ("length_km", 1.12), ("inflation", 1.5))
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


def retune(method: OptimalInterpolation, trial: Trial) -> OptimalInterpolation:
    """Search for the settings with the least error when cycled, which are not those for a single analysis.

    Variables meet only in the forecast, so one cycle tries a move for all, and each keeps it if it gained.
    """
    observed = method.observer.observed
    rmse, cycled_std = trial(method)

    def attempt(name: str, values: np.ndarray) -> bool:
        nonlocal method, rmse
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

    attempt("std", cycled_std)
    attempt("bias", np.zeros_like(method.bias))
    for name, factor in SEARCH:
        for move in (factor, 1 / factor):
            for _ in range(MOST_MOVES):
                if not attempt(name, getattr(method, name) * move):
                    break
    return replace(method)  # with a tally of quality control that has seen none of the trials
