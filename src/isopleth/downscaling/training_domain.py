"""What training saw. A network and a classical method both need it to read new data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from isopleth.data.calendar import DAY, Calendar
from isopleth.data.climatology import Cycles
from isopleth.data.domain import Points, domain_from_json
from isopleth.data.grid import Grid
from isopleth.data.moments import Moments
from isopleth.data.regrid import bilinear, conservative
from isopleth.data.series import some_of
from isopleth.data.splits import dated
from isopleth.downscaling.adjustment import (
    PROBABILITIES,
    SAMPLED_VALUES,
    amounts_among,
    standardised,
    window_quantiles,
)
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.coarse import CoarseFeed
from isopleth.downscaling.lattice import Lattice, cut_to
from isopleth.downscaling.seasons import month_numbers, nearest_months, through_the_year
from isopleth.downscaling.station_lattice import StationLattice

WEEKS = 52


@dataclass(frozen=True, eq=False)
class TrainingDomain:
    """The places and the input's climate that a downscaler was trained on.

    Arrays of the input lie on `layout.source`. Those that are not among `layout.climate_shapes` are None.
    """

    card: DownscalingCard
    terrain: np.ndarray  # (field, *domain.shape)
    seen: np.ndarray  # (channel, *domain.shape): where there was ever a target
    limits: np.ndarray  # (2, input): the least and the most anywhere
    climate: np.ndarray | None = None  # (2, month, input, y, x): mean and standard deviation, or NaN
    extremes: np.ndarray | None = None  # (2, input, y, x): the least and the most in each cell
    quantiles: np.ndarray | None = None  # (month, quantile, input, y, x), as `adjustment` maps them

    @cached_property
    def layout(self) -> "CardLayout":
        return CardLayout(self.card)

    def normals(self) -> np.ndarray | None:
        """The input's mean over the months of training, (input, y, x)."""
        if self.climate is None:
            return None
        months = np.isfinite(self.climate[0]).sum(0)
        return np.nansum(self.climate[0], 0) / np.where(months > 0, months, np.nan).astype(np.float32)


class CardLayout:
    """The channels, grids and cycles that a downscaler's card describes."""

    def __init__(self, card: DownscalingCard) -> None:
        self.card = card
        self.source = Grid.from_json(card.input_grid)
        self.channels = card.channels
        self.inputs = card.input_channels
        lags = card.alignment.lags if card.alignment else ()
        self.steps: tuple[int, ...] = (0, *lags, *card.neighbours)  # as in `CoarseFeed`
        self.lattice: Lattice
        domain = domain_from_json(card.grid)
        if isinstance(domain, Points):
            self.lattice = StationLattice.of(self.source, domain)
        else:
            self.lattice = Lattice(domain, card.factor, card.offset, card.reach)
        if not card.input_grid_is_cut:
            by_area = card.conserve or any(channel.rain for channel in self.inputs)
            self.source = source_of(self.source, self.lattice, by_area)
        self.cycles = Cycles(card.daily, card.seasonal)

    @property
    def climate_shapes(self) -> dict[str, tuple[int, ...]]:
        """The arrays of a `TrainingDomain` that describe the input's climate, as far as the model has them."""
        field = (len(self.inputs), *self.source.shape)
        shapes: dict[str, tuple[int, ...]] = {}
        if self.card.knows_climate:
            shapes = {"climate": (2, 12, *field), "extremes": (2, *field)}
        if self.card.knows_quantiles:
            shapes["quantiles"] = (12, len(PROBABILITIES), *field)
        return shapes

    def time(self, calendar: Calendar, times: np.ndarray, longitude: np.ndarray) -> np.ndarray:
        """`Cycles.fields`. A date outside the seasons of training counts as the nearest within them."""
        if self.card.weeks:
            middles = (np.array(self.card.weeks) + 0.5) / WEEKS
            years_to = (middles - calendar.phases(times)[:, 1:] + 0.5) % 1 - 0.5
            nearest = np.take_along_axis(years_to, np.abs(years_to).argmin(1)[:, None], 1)[:, 0]
            beyond_a_week = nearest - nearest.clip(-1 / WEEKS, 1 / WEEKS)
            times = times + DAY * np.round(365 * beyond_a_week).astype(np.int64)
        return self.cycles.fields(calendar, times, longitude)


def source_of(coarse: Grid, lattice: Lattice, by_area: bool) -> Grid:
    """The part of the input's grid that a lattice reads, by interpolation and perhaps `by_area` too."""
    methods = [bilinear, conservative] if by_area else [bilinear]
    used = [method(coarse, lattice.surrounded).weights.indices for method in methods]
    return cut_to(coarse, np.concatenate(used))


def cycles_of(calendar: Calendar, times: np.ndarray) -> dict[str, Any]:
    """The cycles that training covers, for a card. Part of the year is a cycle too, once it has come three times."""
    daily, whole_year = Cycles.of(calendar, times)
    months = np.unique(calendar.months(times))
    seasons = not whole_year and len(months) >= 3 * len(np.unique(months % 12))
    weeks = np.unique(calendar.phases(times)[:, 1] * WEEKS // 1).tolist() if seasons else []
    return {"daily": daily, "seasonal": whole_year or seasons, "weeks": weeks}


def climate_of(feed: CoarseFeed, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A `TrainingDomain`'s `climate` and `extremes`, from the input at some times."""
    field = (len(feed.channels), *feed.source.shape)
    monthly = [Moments.empty(*field)] * 12
    least, most = np.full((2, *field), np.nan, np.float32)
    for part in feed.parts(times):
        fields = feed.native(part)
        months = feed.calendar.months(dated(feed.store, part)) % 12
        for k in np.unique(months):
            monthly[k] += Moments.over_time(fields[months == k])
        least = np.fmin(least, np.fmin.reduce(fields))
        most = np.fmax(most, np.fmax.reduce(fields))
    climate = [np.where(month.count > 0, [month.mean, month.std], np.nan) for month in monthly]
    return np.stack(climate, 1, dtype=np.float32), np.stack([least, most])


def quantiles_of(
    feed: CoarseFeed, times: np.ndarray, climate: np.ndarray, extremes: np.ndarray
) -> np.ndarray:
    """A `TrainingDomain`'s `quantiles`, from a sample of the input at some times."""
    times = some_of(times, SAMPLED_VALUES // climate[0, 0].size)
    dates = dated(feed.store, times)
    values = np.concatenate([feed.native(part) for part in feed.parts(times)])
    known = nearest_months(np.isfinite(climate[0]).any((1, 2, 3)))
    mean, spread = (
        through_the_year(monthly[known], month_numbers(feed.calendar, dates)) for monthly in climate
    )
    amounts = amounts_among(feed.channels, climate[0], extremes[0])[:, None, None]
    values = np.where(amounts, values.clip(min=0), standardised(values, mean, spread))
    return window_quantiles(feed.calendar.months(dates), values)
