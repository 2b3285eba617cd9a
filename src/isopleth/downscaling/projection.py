"""A climate model's run as a downscaler's input: regridded, and adjusted to the climate that training saw."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from isopleth.data.domain import Domain
from isopleth.data.regrid import Regridder, bilinear_at, positions
from isopleth.data.series import some_of
from isopleth.data.splits import dated
from isopleth.data.store import Store
from isopleth.downscaling.adjustment import (
    MOST_VALUES,
    SAMPLED_VALUES,
    Adjustment,
    Climate,
    amounts_among,
    standardised,
    window_quantiles,
)
from isopleth.downscaling.coarse import CoarseFeed, regridder
from isopleth.downscaling.lattice import continued
from isopleth.downscaling.seasons import Trend, month_numbers, through_the_year
from isopleth.downscaling.training_domain import TrainingDomain
from isopleth.errors import IsoplethError
from isopleth.model.predictor import Inputs

OUTSIDE = "inputs_outside_training_range"
FEWEST_VALUES = 10  # of each month in the historical run
# Of a historical run from the middle of training, where a model knows no more of its years.
FARTHEST_YEARS = 20
_LEEWAY = 0.1  # of a cell's range in training, which any record of that length would pass now and then
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples fill the range from 0 to 1 evenly


def from_run(store: Store, domain: Domain) -> tuple[Regridder, int]:
    """From a run's grid to a model's places, and how many of those lie beyond its outer centres."""
    grid = store.grid
    across = int(not grid.periodic)
    index = np.stack(positions(continued(grid, (1, 1, across, across)), domain), -1) - (1, across)
    if np.isnan(index).any():
        raise IsoplethError(
            f"{store.path} ({grid}) ends more than a cell short of the grid that the model reads ({domain})."
        )
    inside = index.copy()
    inside[..., 0] = index[..., 0].clip(0, grid.shape[0] - 1)
    if not grid.periodic:
        inside[..., 1] = index[..., 1].clip(0, grid.shape[1] - 1)
    regrid = regridder(grid, domain)
    if not regrid.covered.all():
        regrid = bilinear_at(grid, inside)
    return regrid, int((inside != index).any(-1).sum())


@dataclass(eq=False, kw_only=True)
class ProjectionFeed(CoarseFeed):
    """In each cell, the historical run gets training's distribution, and this run keeps its change from that.

    `extra["unchanged"]` has the same weather without the change, which is all that a network is shown. Only rain has
    its change there too.
    """

    training_domain: TrainingDomain
    historical: "ProjectionFeed | None" = None  # None in that run itself

    @classmethod
    def of(
        cls, feed: CoarseFeed, training_domain: TrainingDomain, historical: "ProjectionFeed | None" = None
    ) -> Self:
        settings = {field.name: getattr(feed, field.name) for field in fields(CoarseFeed)}
        return cls(**settings, training_domain=training_domain, historical=historical)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._to_source, self.beyond_edge = from_run(self.store, self.source)
        self.keeps_change = np.ones(len(self.channels), bool)

    def months(self, times: np.ndarray) -> np.ndarray:
        return self.calendar.months(dated(self.store, times))

    def month_numbers(self, times: np.ndarray) -> np.ndarray:
        return month_numbers(self.calendar, dated(self.store, times))

    def raw(self, times: np.ndarray, store: Store | None = None) -> np.ndarray:
        """On `source`, and not adjusted."""
        return super().native(times, store)

    @cached_property
    def trend(self) -> Trend:
        blocks = ((self.months(part), self.raw(part)) for part in self.parts(self.times))
        return Trend.fit(self.months(self.times), blocks)

    @cached_property
    def _reference(self) -> Climate:
        assert self.training_domain.climate is not None
        mean, spread = self.training_domain.climate
        return Climate(mean, spread, self.training_domain.quantiles)

    @cached_property
    def _amounts(self) -> np.ndarray:
        assert self.training_domain.extremes is not None
        return amounts_among(self.channels, self._reference.mean, self.training_domain.extremes[0])

    @property
    def _middle_of_training(self) -> float:
        assert self.training_domain.card.mean_month is not None
        return self.training_domain.card.mean_month

    @cached_property
    def _quantiles(self) -> np.ndarray | None:
        """Those of this run without its trend, from a sample of its times. None for a large input."""
        size = self._reference.mean[0].size
        if size > MOST_VALUES:
            return None
        times = some_of(self.times, SAMPLED_VALUES // size)
        numbers = self.month_numbers(times)
        values = np.concatenate([self.raw(part) for part in self.parts(times)])
        change = self.trend.relative_to(self.trend.monthly(self._middle_of_training), numbers)
        amounts = values.clip(min=0) / np.where(change > 0, change, np.inf)
        scores = standardised(values, self.trend.at(numbers), through_the_year(self.trend.spread, numbers))
        return window_quantiles(self.months(times), np.where(self._amounts[:, None, None], amounts, scores))

    def refuse_other_years(self) -> None:
        """Refuse this run as the historical one if it lies in another climate than training did."""
        card = self.training_domain.card
        years = np.unique(self.months(self.times) // 12)
        if card.years:
            shared = np.isin(years, card.years).any()
            trained = f"{card.years[0]} to {card.years[-1]}"
        else:
            middle = int(self._middle_of_training // 12)
            shared = np.abs(years - middle).min() <= FARTHEST_YEARS
            trained = f"the years round {middle}"
        if not shared:
            raise IsoplethError(
                f"--historical: {self.store.path} has the years {years[0]} to {years[-1]}, and the model was trained "
                f"on {trained}. The change between them would be removed as a bias. Give a run that overlaps "
                "training, such as the historical one together with the first years of a scenario."
            )

    @cached_property
    def _adjustment(self) -> Adjustment:
        past = self.historical or self
        in_run = self.trend.counts > 0
        enough = past.trend.counts >= FEWEST_VALUES
        known = enough & np.isfinite(self._reference.mean).any((1, 2, 3))
        lacking = np.flatnonzero(in_run & ~(enough & known.any()))
        if len(lacking):
            raise IsoplethError(
                f"{past.store.path} has {past.trend.counts[lacking[0]]} times in month {lacking[0] + 1}. A historical "
                f"run needs at least {FEWEST_VALUES} in each month of the input, and in one that the model was "
                "trained on."
            )
        if (known & in_run).any():  # so that the two runs are compared in the same seasons
            known &= in_run
        trend = past.trend.within(in_run | known)
        historical = Climate(trend.monthly(self._middle_of_training), trend.spread, past._quantiles)
        return Adjustment(self._reference, historical, self.trend, self._amounts, known)

    def native(self, times: np.ndarray, store: Store | None = None) -> np.ndarray:
        """Adjusted. A part of an interval gets the correction of the whole, which keeps the daily cycle."""
        is_part = any(store is part for part in self.subintervals.values())
        whole = self.raw(times, None if is_part else store)
        chance = times // (self.step or 1) * _GOLDEN_RATIO % 1
        adjusted = self._adjustment(whole, self.month_numbers(times), chance, self.keeps_change)
        if is_part:
            part = self.raw(times, store)
            scaled = adjusted * np.divide(part, whole, out=np.ones_like(part), where=whole > 0)
            adjusted = np.where(
                self._amounts[:, None, None] & ~np.isnan(part), scaled, adjusted + part - whole
            )
        for k, channel in enumerate(self.channels):
            adjusted[:, k] = adjusted[:, k].clip(*channel.range)
        return adjusted

    @cached_property
    def _unchanged(self) -> "ProjectionFeed":
        unchanged = replace(self)
        unchanged.keeps_change = np.array([channel.rain for channel in self.channels])
        unchanged._adjustment = self._adjustment
        return unchanged

    @cached_property
    def _training_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's, with some leeway, but no wider than that of all cells."""
        assert self.training_domain.extremes is not None
        least, most = self.training_domain.extremes
        leeway = _LEEWAY * (most - least)
        return (
            np.maximum(least - leeway, np.nanmin(least, (1, 2), keepdims=True)),
            np.minimum(most + leeway, np.nanmax(most, (1, 2), keepdims=True)),
        )

    def inputs(self, times: np.ndarray) -> Inputs:
        inputs = super().inputs(times)
        low, high = self._training_range
        outside = (inputs.extra["native"] < low) | (inputs.extra["native"] > high)
        extra = {**inputs.extra, "unchanged": CoarseFeed.inputs(self._unchanged, times).fields}
        return replace(inputs, extra=extra, counts={**inputs.counts, OUTSIDE: outside.sum((1, 2, 3))})
