"""A climate model's run as a downscaler's input: regridded, and adjusted to the climate that training saw."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from isopleth.data.grid import Grid
from isopleth.data.regrid import Regridder, bilinear_at, positions
from isopleth.data.splits import dated
from isopleth.data.store import Store
from isopleth.downscaling.coarse import CoarseFeed, regridder
from isopleth.downscaling.lattice import continued
from isopleth.downscaling.training_domain import TrainingDomain
from isopleth.errors import IsoplethError
from isopleth.model.predictor import Inputs

log = logging.getLogger(__name__)

OUTSIDE = "inputs_outside_training_range"
FEWEST_VALUES = 10  # of each month in the historical run
_YEARS_A_DEGREE, _HIGHEST_DEGREE = 30, 3
_WIDEST_RATIO = 10.0
_LEEWAY = 0.1  # of a cell's range in training, which any record of that length would pass now and then


def to_source(store: Store, source: Grid) -> tuple[Regridder, int]:
    """From a run's grid to the cells that the model reads, and how many of those lie beyond its outer centres."""
    grid, across = store.grid, int(not store.grid.periodic)
    index = np.stack(positions(continued(grid, (1, 1, across, across)), source), -1) - (1, across)
    if np.isnan(index).any():
        raise IsoplethError(
            f"{store.path} ({grid}) ends more than a cell short of the grid that the model reads ({source})."
        )
    inside = index.clip((0, 0 if across else -np.inf), np.subtract(grid.shape, (1, across or -np.inf)))
    usual = regridder(grid, source)
    return usual if usual.covered.all() else bilinear_at(grid, inside), int((inside != index).any(-1).sum())


@dataclass(frozen=True)
class Trend:
    """For each month of the year and each cell, a run's mean as a polynomial in time, and its spread about that.

    A run of under 30 years has a plain mean. Each 30 years add a degree, so a century's own warming is followed.
    """

    span: tuple[int, int]  # its first and last month
    terms: np.ndarray  # (power, month, channel, y, x)
    spread: np.ndarray  # (month, channel, y, x)
    counts: np.ndarray  # (month,)

    @classmethod
    def of(cls, months: np.ndarray, blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> Self:
        """In one pass over (months, fields). Months are numbered as by `Calendar.months`."""
        span = int(months.min()), int(months.max())
        years = len(np.unique(months // 12))
        count = 1 + min((span[1] - span[0]) // 12 // _YEARS_A_DEGREE, years // 5, _HIGHEST_DEGREE)
        powers: np.ndarray
        moments: np.ndarray
        squares: np.ndarray = np.zeros(0)
        for part, values in blocks:
            if not squares.size:
                powers, moments, squares = (
                    np.zeros((n, 12, *values.shape[1:])) for n in (2 * count - 1, count, 1)
                )
            for month in np.unique(part % 12):
                own, basis = (
                    values[part % 12 == month].astype(float),
                    _powers(span, part[part % 12 == month], len(powers)),
                )
                powers[:, month] += np.tensordot(basis, np.isfinite(own), (0, 0))
                moments[:, month] += np.tensordot(basis[:, :count], np.nan_to_num(own), (0, 0))
                squares[0, month] += np.nansum(own**2, 0)
        terms, seen = np.empty_like(moments), np.where(powers[0] > 0, powers[0], np.nan)
        for month in range(12):
            gram = np.moveaxis(
                powers[np.add.outer(np.arange(count), np.arange(count)), month], (0, 1), (-2, -1)
            )
            gram = gram + np.diag([1e-30, *[1e-6] * (count - 1)])
            terms[:, month] = np.moveaxis(
                np.linalg.solve(gram, np.moveaxis(moments[:, month], 0, -1)[..., None])[..., 0], -1, 0
            )
        spread = np.sqrt(((squares[0] - (terms * moments).sum(0)) / seen).clip(min=0))
        return cls(
            span,
            (terms + 0 * seen).astype(np.float32),
            spread.astype(np.float32),
            np.bincount(months % 12, minlength=12),
        )

    def at(self, months: np.ndarray, years_like: float | None = None) -> np.ndarray:
        """(time, channel, y, x), perhaps as it was round another month, or as near to that as the run comes."""
        when = months if years_like is None else np.full(len(months), np.clip(years_like, *self.span))
        basis = _powers(self.span, when, len(self.terms)).astype(np.float32)
        return np.einsum("tp,pt...->t...", basis, self.terms[:, months % 12])


def _powers(span: tuple[int, int], months: np.ndarray, count: int) -> np.ndarray:
    return np.vander(2 * (months - span[0]) / max(span[1] - span[0], 1) - 1, count, increasing=True)


@dataclass(eq=False, kw_only=True)
class ProjectionFeed(CoarseFeed):
    """By cell and month, the historical run gets training's mean and variance, and this run keeps its change from it.

    Rain is scaled instead, which keeps its relative change and its dry times. `extra["unchanged"]` has the same
    weather without the change, which is all that a network is shown.
    """

    training_domain: TrainingDomain
    historical: "ProjectionFeed | None" = None  # None in that run itself
    keeps_change: bool = True

    @classmethod
    def of(
        cls, feed: CoarseFeed, training_domain: TrainingDomain, historical: "ProjectionFeed | None" = None
    ) -> Self:
        own = {field.name: getattr(feed, field.name) for field in fields(CoarseFeed)}
        return cls(**own, training_domain=training_domain, historical=historical)

    @cached_property
    def _regridding(self) -> tuple[Regridder, int]:
        return to_source(self.store, self.source)

    @property
    def _to_source(self) -> Regridder:
        return self._regridding[0]

    @property
    def beyond_edge(self) -> int:
        return self._regridding[1]

    def months(self, times: np.ndarray) -> np.ndarray:
        return self.calendar.months(dated(self.store, times))

    def raw(self, times: np.ndarray) -> np.ndarray:
        return super().native(times)

    @cached_property
    def trend(self) -> Trend:
        blocks = ((self.months(part), self.raw(part)) for part in self.parts(self.times))
        return Trend.of(self.months(self.times), blocks)

    @cached_property
    def _adjustment(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By month: the historical mean, what to add to it, and what to multiply anomalies by, or rain itself.

        A month that training lacks takes the corrections of the nearest that it has.
        """
        past, climate = self.historical or self, self.training_domain.climate
        assert climate is not None
        counts, mean = past.trend.counts, past.trend.at(np.arange(12), self.training_domain.card.mean_month)
        both = np.flatnonzero(np.isfinite(climate[0]).any((1, 2, 3)) & (counts >= FEWEST_VALUES))
        for month in np.flatnonzero((self.trend.counts > 0) & ((counts < FEWEST_VALUES) | (not len(both)))):
            raise IsoplethError(
                f"{past.store.path} has {counts[month]} times in month {month + 1}. A historical run needs at least "
                f"{FEWEST_VALUES} in each month of the input, and in one that the model was trained on."
            )
        nearest = both[np.abs((np.arange(12)[:, None] - both + 6) % 12 - 6).argmin(1)]
        rain = np.array([channel.rain for channel in self.channels])[:, None, None]
        wanted, found = np.where(rain, climate[0], climate[1]), np.where(rain, mean, past.trend.spread)
        ratio = np.divide(wanted, found, out=np.ones_like(found), where=found > 0).clip(max=_WIDEST_RATIO)
        return mean, (climate[0] - mean)[nearest], ratio[nearest]

    def native(self, times: np.ndarray, store: Store | None = None) -> np.ndarray:
        values, months = super().native(times, store), self.months(times)
        (past, shift, ratio), mean = (x[months % 12] for x in self._adjustment), self.trend.at(months)
        adjusted = (values - mean) * ratio + shift + (mean if self.keeps_change else past)
        for k, channel in enumerate(self.channels):
            adjusted[:, k] = (values[:, k] * ratio[:, k] if channel.rain else adjusted[:, k]).clip(
                *channel.range
            )
        return adjusted

    @cached_property
    def _unchanged(self) -> "ProjectionFeed":
        unchanged = replace(self, keeps_change=False)
        vars(unchanged).update(trend=self.trend, _adjustment=self._adjustment, _regridding=self._regridding)
        return unchanged

    def inputs(self, times: np.ndarray) -> Inputs:
        found, training_domain = super().inputs(times), self.training_domain
        assert training_domain.extremes is not None
        (low, high), native = training_domain.extremes, found.extra["native"]
        low, high = low - _LEEWAY * (high - low), high + _LEEWAY * (high - low)
        least, most = (
            np.nanmin(training_domain.extremes[0], (1, 2), keepdims=True),
            np.nanmax(training_domain.extremes[1], (1, 2), keepdims=True),
        )
        outside = (native < np.maximum(low, least)) | (native > np.minimum(high, most))
        extra = {**found.extra, "unchanged": self._unchanged.read(times)}
        return replace(found, extra=extra, counts={**found.counts, OUTSIDE: outside.sum((1, 2, 3))})
