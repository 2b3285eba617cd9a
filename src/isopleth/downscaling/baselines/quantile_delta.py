"""Quantile delta mapping (Cannon et al. 2015), fitted by xsdba.

A value is corrected by its rank among the values that are being corrected, so a change in each quantile is kept.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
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
        knots, count = self.knots.copy(), self.knots.shape[1]
        seasons = bin_of((1, len(knots)), calendar, times)
        for season in np.flatnonzero(np.bincount(seasons) >= FEWEST_TIMES):
            for cells in in_parts(np.arange(fields.shape[1]), 1, CELLS_AT_ONCE):
                ordered = np.sort(fields[:, cells][seasons == season], axis=0)
                ranks = (np.arange(count)[:, None] + 0.5) / count * (np.isfinite(ordered).sum(0) - 1).clip(0)
                low, high = (
                    np.take_along_axis(ordered, f(ranks).astype(int), 0) for f in (np.floor, np.ceil)
                )
                knots[season][:, cells] = low + ranks % 1 * (high - low)
        return knots

    def __call__(
        self, fields: np.ndarray, calendar: Calendar, times: np.ndarray, knots: np.ndarray | None = None
    ) -> np.ndarray:
        knots = self.quantiles(fields, calendar, times) if knots is None else knots
        seasons, factors = bin_of((1, len(knots)), calendar, times), np.empty_like(fields)
        for k in np.unique(seasons):
            factors[seasons == k] = between_knots(fields[seasons == k], knots[k], self.factors[k])
        return fields + factors if self.dry is None else fields * factors * (fields * factors >= self.dry)


def delta_map(seasons: int, quantiles: int, dry: float | None, train: CellSeries) -> DeltaMap:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about its own optional parts, and cells without a truth
        import xsdba

        pair = np.where(np.isfinite(train.truth), [train.truth, train.interpolated], np.nan)
        if dry is not None:  # a ratio needs more than zero on both sides
            pair = np.where(
                pair < dry, dry * np.random.default_rng(0).uniform(0.5, 1, (2, pair.shape[1], 1)), pair
            )
        own, found = bin_of((1, seasons), train.calendar, train.times), []
        for season in range(seasons):
            rows = (own == season) | ((own == season).sum() < FEWEST_TIMES)
            time = {"time": np.arange(rows.sum()).astype("datetime64[D]").astype("datetime64[s]")}
            series = [
                xr.DataArray(x[rows].astype(np.float32), time, ("time", "cell"), attrs={"units": ""})
                for x in pair
            ]
            fitted = xsdba.QuantileDeltaMapping.train(
                *series, nquantiles=quantiles, kind="+" if dry is None else "*", group="time"
            ).ds
            found.append(
                [fitted[name].squeeze("group").transpose("quantiles", "cell") for name in ("af", "hist_q")]
            )
    factors, knots = np.nan_to_num(np.array(found, np.float32)).swapaxes(0, 1)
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
        several = (np.bincount(bin_of((1, 4), train.calendar, train.times)) >= FEWEST_TIMES).sum() > 1
        options = [(seasons, count) for seasons in (1, 4)[: 1 + several] for count in (4, 15, 50)]
        return [
            partial(delta_map, *option, dry)
            for option in options
            if affordable(2 * option[0] * option[1], data)
        ]

    def attach(self, data: DownscalingData) -> Self:
        self._read = data.feed, [data.times("validation"), data.times("test")], data.run.layout.root
        return self

    def reading(self, feed: CoarseFeed, scratch: Path) -> None:
        self._read = feed, [feed.times], scratch

    def corrected(self, fields: np.ndarray, inputs: Inputs) -> np.ndarray:
        feed, series, scratch = self._read
        times = next((own for own in series if inputs.times[0] in own), series[-1])
        years = np.unique(feed.calendar.months(times) // 12)
        firsts = [part[0] for part in np.array_split(years, max(round(len(years) / _YEARS), 1))[1:]]
        starts = feed.calendar.month_starts(12 * np.array(firsts, np.int64))
        periods = np.searchsorted(starts, inputs.times, "right")
        for period in np.unique(periods):
            own = times[np.searchsorted(starts, times, "right") == period]
            if feed not in self._knots or self._knots[feed][0] != own[0]:
                some = some_of(own, max(SAMPLED_VALUES // fields[0].size, 256))
                pairs = zip(self.corrections, self.series(feed, some, scratch).swapaxes(0, 1), strict=True)
                self._knots[feed] = (
                    own[0],
                    [one.quantiles(values, feed.calendar, some) for one, values in pairs],
                )
            rows = periods == period
            for k, (correction, knots) in enumerate(zip(self.corrections, self._knots[feed][1], strict=True)):
                fields[rows, k] = correction(fields[rows, k], inputs.calendar, inputs.times[rows], knots)
        return fields
