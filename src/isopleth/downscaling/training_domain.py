"""What training saw. A network and a classical method both need it to read new data."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from isopleth.data.calendar import DAY, Calendar
from isopleth.data.climatology import Cycles
from isopleth.data.domain import Points, domain_from_json
from isopleth.data.grid import Grid
from isopleth.data.regrid import bilinear, conservative
from isopleth.data.variables import Channel
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.lattice import Lattice, cut_to
from isopleth.downscaling.station_lattice import StationLattice

WEEKS = 52


@dataclass(frozen=True, eq=False)
class Experience:
    """Arrays of the input lie on `source`. `climate` and `extremes` are None unless the card `knows_climate`."""

    card: DownscalingCard
    terrain: np.ndarray  # (field, *domain.shape)
    seen: np.ndarray  # (channel, *domain.shape): where there was ever a target
    limits: np.ndarray  # (2, input): the least and the most anywhere
    climate: np.ndarray | None = None  # (2, month, input, y, x): mean and standard deviation, or NaN
    extremes: np.ndarray | None = None  # (2, input, y, x): the least and the most in each cell

    @cached_property
    def layout(self) -> "CardLayout":
        return CardLayout(self.card)


class CardLayout:
    """The channels, grids and cycles that a downscaler's card describes."""

    def __init__(self, card: DownscalingCard) -> None:
        self.card, self.source = card, Grid.from_json(card.input_grid)
        self.channels: tuple[Channel, ...] = card.channels
        self.inputs: tuple[Channel, ...] = card.input_channels
        self.steps: tuple[int, ...] = (0, *card.neighbours)
        self.lattice: Lattice
        if isinstance(domain := domain_from_json(card.grid), Points):
            self.lattice = StationLattice.of(self.source, domain)
        else:
            self.lattice = Lattice(domain, card.factor, card.offset, card.reach)
        if not card.input_grid_is_cut:
            by_area = card.conserve or any(channel.rain for channel in self.inputs)
            self.source = source_of(self.source, self.lattice, by_area)
        self.cycles = Cycles(card.daily, card.seasonal)

    def time(self, calendar: Calendar, times: np.ndarray, longitude: np.ndarray) -> np.ndarray:
        """`Cycles.fields`. A date outside the seasons of training counts as the nearest within them."""
        if weeks := self.card.weeks:
            apart = ((np.array(weeks) + 0.5) / WEEKS - calendar.phases(times)[:, 1:] + 0.5) % 1 - 0.5
            nearest = np.take_along_axis(apart, np.abs(apart).argmin(1)[:, None], 1)[:, 0]
            times = times + DAY * np.round(365 * (nearest - nearest.clip(-1 / WEEKS, 1 / WEEKS))).astype(
                np.int64
            )
        return self.cycles.fields(calendar, times, longitude)


def source_of(coarse: Grid, lattice: Lattice, by_area: bool) -> Grid:
    """The part of the input's grid that a lattice reads."""
    used = [
        method(coarse, lattice.surrounded).weights.indices
        for method in (bilinear, conservative)[: 1 + by_area]
    ]
    return cut_to(coarse, np.concatenate(used))


def cycles_of(calendar: Calendar, times: np.ndarray) -> dict[str, Any]:
    """For a card. Part of the year is a cycle too, once it has come three times."""
    (daily, whole_year), months = Cycles.of(calendar, times), np.unique(calendar.months(times))
    seasons = not whole_year and len(months) >= 3 * len(np.unique(months % 12))
    weeks = np.unique(calendar.phases(times)[:, 1] * WEEKS // 1).tolist() if seasons else []
    return {"daily": daily, "seasonal": whole_year or seasons, "weeks": weeks}


def climate_of(blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """`climate` and `extremes`, from (months, fields)."""
    sums, extremes = np.zeros(0), np.zeros(0)
    for months, fields in blocks:
        if not sums.size:
            sums, extremes = (
                np.zeros((3, 12, *fields.shape[1:])),
                np.full((2, *fields.shape[1:]), np.nan, np.float32),
            )
        for month in np.unique(months % 12):
            own = fields[months % 12 == month].astype(np.float64)
            sums[:, month] += np.isfinite(own).sum(0), np.nansum(own, 0), np.nansum(own**2, 0)
        extremes[:] = (
            np.fmin(extremes[0], np.fmin.reduce(fields)),
            np.fmax(extremes[1], np.fmax.reduce(fields)),
        )
    mean, squares = sums[1:] / np.where(sums[0] > 0, sums[0], np.nan)
    return np.stack([mean, np.sqrt((squares - mean**2).clip(min=0))], dtype=np.float32), extremes
