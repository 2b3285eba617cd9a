"""Quantile delta mapping (Cannon et al. 2015), fitted by xsdba.

A value is corrected by its rank among the values that are being corrected, so a change in each quantile is kept.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from pydantic import PrivateAttr

from isopleth.data.calendar import Calendar
from isopleth.data.series import in_parts, some_of
from isopleth.data.variables import Channel
from isopleth.downscaling.baselines.bias_correction import (
    CELLS_AT_ONCE,
    SAMPLED_VALUES,
    Bilinear,
    CellSeries,
    Choice,
    affordable,
    between_knots,
    bin_of,
)
from isopleth.downscaling.coarse import CoarseFeed
from isopleth.downscaling.data import DownscalingData
from isopleth.model.predictor import Inputs

FEWEST_TIMES = 30  # of a season; fewer are ranked among training's values, which is plain quantile mapping
_YEARS = 30  # a longer run is ranked in equal parts of about this length
_TRACE = 0.01  # of the rain's standard deviation: what counts as dry


@dataclass(frozen=True)
class DeltaMap:
    """What to add, or for rain to multiply by, at evenly spaced quantiles. Arrays are (season, quantile, cell)."""

    factors: np.ndarray
    knots: np.ndarray  # training's input
    dry: float | None  # for rain, the amount below which it is none

    def quantiles(self, fields: np.ndarray, calendar: Calendar, times: np.ndarray) -> np.ndarray:
        """The knots of another series of the input."""
        knots = self.knots.copy()
        probabilities = (np.arange(knots.shape[1])[:, None] + 0.5) / knots.shape[1]
        seasons = bin_of((1, len(knots)), calendar, times)
        for season in np.flatnonzero(np.bincount(seasons) >= FEWEST_TIMES):
            for cells in in_parts(np.arange(fields.shape[1]), 1, CELLS_AT_ONCE):
                ordered = np.sort(fields[:, cells][seasons == season], axis=0)
                ranks = probabilities * (np.isfinite(ordered).sum(0) - 1).clip(0)
                low = np.take_along_axis(ordered, np.floor(ranks).astype(int), 0)
                high = np.take_along_axis(ordered, np.ceil(ranks).astype(int), 0)
                knots[season][:, cells] = low + ranks % 1 * (high - low)
        return knots

    def __call__(
        self, fields: np.ndarray, calendar: Calendar, times: np.ndarray, knots: np.ndarray | None = None
    ) -> np.ndarray:
        if knots is None:
            knots = self.quantiles(fields, calendar, times)
        seasons = bin_of((1, len(knots)), calendar, times)
        factors = np.empty_like(fields)
        for k in np.unique(seasons):
            factors[seasons == k] = between_knots(fields[seasons == k], knots[k], self.factors[k])
        if self.dry is None:
            return fields + factors
        amounts = fields * factors
        return amounts * (amounts >= self.dry)


def _fitted_by_xsdba(pair: np.ndarray, quantiles: int, kind: str) -> list[xr.DataArray]:
    """The factors and the input's knots (quantile, cell), from the truth and the input (2, time, cell)."""
    time = {"time": np.arange(pair.shape[1]).astype("datetime64[D]").astype("datetime64[s]")}
    series = [xr.DataArray(x.astype(np.float32), time, ("time", "cell"), attrs={"units": ""}) for x in pair]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about its own optional parts, and cells without a truth
        import xsdba

        fitted = xsdba.QuantileDeltaMapping.train(*series, nquantiles=quantiles, kind=kind, group="time").ds
        return [fitted[name].squeeze("group").transpose("quantiles", "cell") for name in ("af", "hist_q")]


def delta_map(seasons: int, quantiles: int, dry: float | None, train: CellSeries) -> DeltaMap:
    """A season with too few times is fitted on all of them."""
    pair = np.where(np.isfinite(train.truth), [train.truth, train.interpolated], np.nan)
    if dry is not None:  # a ratio needs more than zero on both sides
        traces = dry * np.random.default_rng(0).uniform(0.5, 1, (2, pair.shape[1], 1))
        pair = np.where(pair < dry, traces, pair)
    season_of = bin_of((1, seasons), train.calendar, train.times)
    by_season = []
    for season in range(seasons):
        rows = season_of == season
        cases = pair[:, rows] if rows.sum() >= FEWEST_TIMES else pair
        by_season.append(_fitted_by_xsdba(cases, quantiles, "+" if dry is None else "*"))
    factors, knots = np.nan_to_num(np.array(by_season, np.float32)).swapaxes(0, 1)
    return DeltaMap(factors, knots, dry)


class QuantileDeltaMapping(Bilinear):
    """It runs for an ensemble, and for a real coarse model with a test period long enough to rank values in."""

    corrections: Sequence[DeltaMap] = []
    _read: tuple[CoarseFeed, list[np.ndarray], Path]  # the series in which values are ranked
    _knots: WeakKeyDictionary[CoarseFeed, tuple[int, list[np.ndarray]]] = PrivateAttr(
        default_factory=WeakKeyDictionary
    )

    @classmethod
    def targets(cls, data: DownscalingData) -> list[Channel]:
        real = data.feed.store.origin != "coarsened" and len(data.times("test")) >= FEWEST_TIMES
        return super().targets(data) if real or data.config.ensemble else []

    @classmethod
    def choices(cls, train: CellSeries, channel: Channel, data: DownscalingData) -> list[Choice]:
        dry = _TRACE * float(np.nanstd(train.truth) or 1) if channel.rain else None
        full_seasons = (np.bincount(bin_of((1, 4), train.calendar, train.times)) >= FEWEST_TIMES).sum()
        options = product((1, 4) if full_seasons > 1 else (1,), (4, 15, 50))
        return [
            partial(delta_map, seasons, count, dry)
            for seasons, count in options
            if affordable(2 * seasons * count, data)
        ]

    def attach(self, data: DownscalingData) -> Self:
        self._read = data.feed, [data.times("validation"), data.times("test")], data.run.layout.root
        return self

    def reading(self, feed: CoarseFeed, scratch: Path) -> None:
        self._read = feed, [feed.times], scratch

    def corrected(self, fields: np.ndarray, inputs: Inputs) -> np.ndarray:
        feed, all_series, _ = self._read
        times = next((series for series in all_series if inputs.times[0] in series), all_series[-1])
        years = np.unique(feed.calendar.months(times) // 12)
        parts = np.array_split(years, max(round(len(years) / _YEARS), 1))
        starts = feed.calendar.month_starts(12 * np.array([part[0] for part in parts[1:]], np.int64))
        periods = np.searchsorted(starts, inputs.times, "right")
        for period in np.unique(periods):
            knots = self._knots_of(times[np.searchsorted(starts, times, "right") == period], fields[0].size)
            rows = periods == period
            for k, correction in enumerate(self.corrections):
                fields[rows, k] = correction(fields[rows, k], inputs.calendar, inputs.times[rows], knots[k])
        return fields

    def _knots_of(self, period: np.ndarray, values_a_time: int) -> list[np.ndarray]:
        """By channel, the input's quantiles over a period. Those of the last period are remembered."""
        feed, _, scratch = self._read
        if feed not in self._knots or self._knots[feed][0] != period[0]:
            times = some_of(period, max(SAMPLED_VALUES // values_a_time, 256))
            series = self.series(feed, times, scratch)
            knots = [
                one.quantiles(series[:, k], feed.calendar, times) for k, one in enumerate(self.corrections)
            ]
            self._knots[feed] = (period[0], knots)
        return self._knots[feed][1]
