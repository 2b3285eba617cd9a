"""Predictions beside their truth. Missing truth is left out; a missing or misplaced prediction is refused."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from isopleth.config.layout import forecasts_from
from isopleth.config.run import Scored
from isopleth.config.splits import Splits
from isopleth.data.calendar import HOUR
from isopleth.data.grid import Grid
from isopleth.data.predictions import Predictions
from isopleth.data.splits import in_split
from isopleth.data.store import Store
from isopleth.errors import IsoplethError


def prediction_sets(entry: Scored) -> list[dict[str, Path]]:
    """Each method's predictions, `model` first; then the forecasts that start from them, if there are any."""
    stores = sorted(entry.baselines.glob("[!.]*.zarr"))
    forecasts = set(map(forecasts_from, stores))
    paths = {"model": entry.methods["model"]} | entry.methods
    paths |= {path.stem: path for path in stores if path not in forecasts and path.stem not in paths}
    onward = {method: forecasts_from(path) for method, path in paths.items() if forecasts_from(path).exists()}
    return [paths, onward] if "model" in onward else [paths]


def window(grid: Grid, whole: Grid) -> tuple[slice, slice] | None:
    """The rows and columns of `whole` that `grid` consists of, if it is a crop of it."""
    corner = np.ravel(whole.locate(grid.latitude[:1, 0], grid.longitude[:1, 0]))
    if np.isnan(corner).any():
        return None
    rows, columns = (slice(round(at), round(at) + size) for at, size in zip(corner, grid.shape, strict=True))
    for candidate in ((slice(None), slice(None)), (rows, columns)):
        if whole.crop(*candidate).matches(grid):
            return candidate
    return None


class Aligned:
    """The predictions of several methods, on the model's channels, cells, times and leads.

    A method other than `model` may lack a channel, as a lapse rate has nothing to say of wind.
    """

    def __init__(self, paths: Mapping[str, Path], truth: Store, splits: Splits) -> None:
        self.paths, self.truth = paths, truth
        self.methods = {method: Predictions(path) for method, path in paths.items()}
        self.model = self.methods["model"]
        self.channels, self.starts, self.grid = self.model.channels, self.model.times, self.model.grid
        self.leads = self.model.lead_hours or (0,)

        cells = window(self.grid, truth.grid)
        if cells is None:
            raise self._refusal("model", f"its grid ({self.grid}) is no part of the truth's ({truth.grid})")
        self.cells = cells
        for method in paths:
            self._check(method)
        self.has = {
            method: np.isin(_names(self.model), _names(found)) for method, found in self.methods.items()
        }

        # (start, lead): the time at which a prediction is valid, and whether it is scored there.
        self.valid_times = self.starts[:, None] + np.rint(np.multiply(self.leads, HOUR)).astype(np.int64)
        self.scored = np.isin(self.valid_times, truth.times)
        self.scored &= in_split(self.valid_times, truth.calendar, splits, "test")
        if not self.scored.any():
            raise self._refusal("model", f"none of its times is both in splits.test and in {truth.path}")

    def _refusal(self, method: str, cause: str) -> IsoplethError:
        return IsoplethError(f"{self.paths[method]} cannot be scored: {cause}.")

    def _check(self, method: str) -> None:
        found, truth = self.methods[method], self.truth
        if found.calendar != truth.calendar:
            cause = f"its calendar is {found.calendar.name}, and the truth's is {truth.calendar.name}"
            raise self._refusal(method, cause)
        if not found.grid.matches(self.grid):
            raise self._refusal(method, f"its grid ({found.grid}) is not the model's ({self.grid})")
        if found.lead_hours != self.model.lead_hours:
            raise self._refusal(method, f"its leads are {found.lead_hours}, not {self.model.lead_hours}")
        for lacking, times in (
            (method, np.setdiff1d(self.starts, found.times)),
            ("model", np.setdiff1d(found.times, self.starts)),
        ):
            if len(times):
                cause = (
                    f"it has no prediction at {truth.calendar.text(times[0])}, where another method has one"
                )
                raise self._refusal(lacking, cause)
        units = {channel.name: channel.units for channel in truth.channels}
        for channel in found.channels:
            if channel.name in _names(self.model) and units.get(channel.name) != channel.units:
                raise self._refusal(method, f"{truth.path} has no {channel.name} in {channel.units}")

    def read_truth(self, times: np.ndarray) -> np.ndarray:
        """(time, channel, y, x), of the model's channels and cells."""
        return np.ascontiguousarray(self.truth.read(times, self.channels)[..., *self.cells])

    def read(self, method: str, starts: np.ndarray, output: str = "mean") -> np.ndarray:
        """(start, lead, channel, y, x), with zeros in the channels that the method lacks."""
        found = self.methods[method]
        values = found.read(starts, output=output)
        values = values if found.lead_hours else values[:, None]
        if found.channels == self.channels:
            return values
        theirs = [_names(found).index(name) for name in _names(self.model) if name in _names(found)]
        full = np.zeros((*values.shape[:2], len(self.channels), *self.grid.shape), values.dtype)
        full[:, :, self.has[method]] = values[:, :, theirs]
        return full

    def require(self, method: str, good: np.ndarray, times: np.ndarray, fault: str) -> None:
        """Refuse a prediction unless `good` (time, channel, y, x) holds everywhere."""
        if not good.all():
            time, channel, row, column = np.unravel_index(good.argmin(), good.shape)
            place = f"{self.grid.latitude[row, column]:g}°N {self.grid.longitude[row, column]:g}°E"
            when = self.truth.calendar.text(times[time])
            cause = f"{self.channels[channel].name} {fault} at {place}, {when}, where the truth is known"
            raise self._refusal(method, cause)


def _names(holder: Store | Predictions) -> list[str]:
    return [channel.name for channel in holder.channels]
