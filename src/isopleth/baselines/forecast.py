"""Forecasts that need no model: persistence and climatology."""

from dataclasses import dataclass

import numpy as np

from isopleth.config.run import Run
from isopleth.data.calendar import HOUR, Calendar
from isopleth.data.predictor import Inputs, Predictor
from isopleth.data.splits import sample_times
from isopleth.data.variables import Channel
from isopleth.tasks.forecast.feed import StateFeed, open_feed

HARMONICS = 2  # of the day, and of the year


@dataclass(frozen=True)
class Climatology:
    """Each cell's mean daily and yearly cycle: a least-squares fit of harmonics to the training split."""

    channels: tuple[Channel, ...]
    lead_hours: tuple[float, ...]
    coefficients: np.ndarray  # (harmonic, channel, y, x)
    seasons: bool

    def at(self, times: np.ndarray, calendar: Calendar) -> np.ndarray:
        fields = np.tensordot(_harmonics(times, calendar, self.seasons), self.coefficients, 1)
        floor = np.array([0 if channel.rain else -np.inf for channel in self.channels])
        return np.maximum(fields, floor[:, None, None]).astype(np.float32)

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]:
        leads = np.round(np.array(self.lead_hours) * HOUR).astype(np.int64)
        return {"mean": self.at(inputs.times[:, None] + leads, inputs.calendar)}


@dataclass(frozen=True)
class Persistence:
    """The starting state at every lead time. Where a value is missing, the climatology's."""

    channels: tuple[Channel, ...]
    lead_hours: tuple[float, ...]
    climatology: Climatology

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]:
        state = inputs.fields
        if (missing := np.isnan(state)).any():
            state = np.where(missing, self.climatology.at(inputs.times, inputs.calendar), state)
        return {"mean": np.repeat(state[:, None], len(self.lead_hours), axis=1)}


def fit(run: Run) -> dict[str, Predictor]:
    feed = open_feed(run)
    times = sample_times(feed.times, feed.calendar, run.splits, "train", what=str(feed.store.path))
    climatology = fit_climatology(feed, times)
    return {
        "persistence": Persistence(feed.channels, feed.lead_hours, climatology),
        "climatology": climatology,
    }


def fit_climatology(feed: StateFeed, times: np.ndarray) -> Climatology:
    """In one pass. The yearly cycle is fitted only if every month is there; a missing value counts as the mean."""
    seasons = len(np.unique(feed.calendar.months(times) % 12)) == 12
    basis = _harmonics(times, feed.calendar, seasons)
    sums, seen = np.zeros((2, basis.shape[1], len(feed.channels), *feed.grid.shape))
    for part, block in feed.store.blocks(times, feed.channels):
        rows = basis[np.searchsorted(times, part)].T
        sums += np.tensordot(rows, np.nan_to_num(block), 1)
        seen += np.tensordot(rows, ~np.isnan(block), 1)
    mean = sums[0] / np.maximum(seen[0], 1)
    # With few times a day, some harmonics coincide; the pseudo-inverse shares the fit between them.
    coefficients = np.tensordot(np.linalg.pinv(basis.T @ basis, 1e-9), sums - mean * seen, 1)
    coefficients[0] += mean
    return Climatology(feed.channels, feed.lead_hours, coefficients, seasons)


def _harmonics(times: np.ndarray, calendar: Calendar, seasons: bool) -> np.ndarray:
    """(..., harmonic): every product of a daily and a yearly wave, starting with the constant."""
    angles = 2 * np.pi * calendar.phases(times)[..., None] * np.arange(1, HARMONICS + 1)
    waves = np.concatenate([np.ones_like(angles[..., :1]), np.cos(angles), np.sin(angles)], axis=-1)
    day, year = waves[..., 0, :], waves[..., 1, : None if seasons else 1]
    return (day[..., :, None] * year[..., None, :]).reshape(*np.shape(times), -1)
