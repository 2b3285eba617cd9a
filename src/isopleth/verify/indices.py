"""Climate indices of daily rain, after the ETCCDI's definitions. Days are summed up as they come, and not kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from isopleth.data.calendar import DAY, Calendar
from isopleth.data.series import Series
from isopleth.data.variables import Channel

WET_DAY = 1.0  # mm
# Each index is one row of `Year.sums` over another, in some units.
INDICES = {
    "wet_days": (1, 0, "1"),
    "intensity": (2, 1, "mm"),
    "wettest_day": (3, 0, "mm"),
    "longest_wet_spell": (4, 0, "days"),
    "longest_dry_spell": (5, 0, "days"),
}


@dataclass(frozen=True)
class Year:
    """The days from `first` to `last`, of one year. A day that is absent or has no truth ends a spell."""

    number: int  # of the month in which it starts
    first: int
    last: int
    weight: np.ndarray  # (channel, cell): area × days known
    wet: np.ndarray  # (wet days or their rain, channel), weighted by area
    wettest: np.ndarray  # (member, channel, cell)
    spells: np.ndarray  # (opening, longest or closing; wet or dry; member, channel, cell), in days

    def then(self, later: "Year") -> "Year":
        """Followed by later days of the same year."""
        opening, longest, closing = self.spells
        next_opening, next_longest, next_closing = later.spells
        if later.first == self.last + 1:
            across = closing + next_opening
            opening = np.where(opening > self.last - self.first, across, opening)
            next_closing = np.where(next_closing > later.last - later.first, across, next_closing)
            longest = np.maximum(longest, across)
        return Year(
            number=self.number,
            first=self.first,
            last=later.last,
            weight=self.weight + later.weight,
            wet=self.wet + later.wet,
            wettest=np.maximum(self.wettest, later.wettest),
            spells=np.array([opening, np.maximum(longest, next_longest), next_closing]),
        )

    def sums(self) -> np.ndarray:
        """(6, channel): weight, wet days, their rain, wettest day, longest wet and longest dry spell."""
        extremes = [(x.mean(0, float) * self.weight).sum(1) for x in (self.wettest, *self.spells[1])]
        return np.array([self.weight.sum(1), *self.wet, *extremes])


@dataclass(frozen=True)
class Days:
    """How times make up UTC days, and days make up years, which start in the month of the first scored day."""

    calendar: Calendar
    channels: np.ndarray  # true for the rain that adds up to days
    period: int  # that a value covers
    shift: int  # from a time to the middle of its interval
    first_month: int

    @classmethod
    def of(cls, truth: Series, channels: Sequence[Channel], first: int) -> "Days | None":
        """None if no rain adds up to days. `first` is the first scored time."""
        periods = [(channel.rain and (channel.period or truth.step)) or 0 for channel in channels]
        fitting = [period for period in periods if period and DAY % period == 0]
        if not fitting:
            return None
        period = fitting[0]
        shift = -(period // 2) if truth.stamp else 0
        month = int(truth.calendar.months(np.array([first + shift]))[0])
        return cls(truth.calendar, np.equal(periods, period), period, shift, month)

    def years_of(self, days: np.ndarray) -> np.ndarray:
        """The number of the month in which each day's year starts."""
        months = self.calendar.months(days * DAY)
        return months - (months - self.first_month) % 12


def _spells(flags: np.ndarray) -> np.ndarray:
    """(opening, longest or closing; ...): the lengths of runs of true values along the first axis."""
    opening, longest, running = spells = np.zeros((3, *flags.shape[1:]), np.uint16)
    unbroken = np.ones(flags.shape[1:], bool)
    for today in flags:
        unbroken &= today
        opening += unbroken
        running += 1
        running *= today
        np.maximum(longest, running, out=longest)
    return spells


class DailyRain:
    """Adds one method's rain up to days. A cell's day counts only if the truth covers all of it."""

    def __init__(self, days: Days, area: np.ndarray) -> None:
        self.days = days
        self.area = area.ravel()
        self.open_day: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None  # as `_runs` takes them

    def add(self, times: np.ndarray, members: np.ndarray, valid: np.ndarray) -> Iterator[Year]:
        """The runs of days that have ended. `members` is (member, time, channel, ...)."""
        days, firsts = np.unique((times + self.days.shift) // DAY, return_index=True)
        rain = members.reshape(*members.shape[:3], -1).swapaxes(0, 1)
        known = valid.reshape(*valid.shape[:2], -1).astype(np.uint16)
        if len(days) < len(times):
            rain = np.array([steps.sum(0) for steps in np.split(rain, firsts[1:])])
            known = np.array([steps.sum(0, np.uint16) for steps in np.split(known, firsts[1:])])
        else:
            rain = rain.copy()
        if self.open_day and self.open_day[0][0] == days[0]:
            rain[:1] += self.open_day[1]
            known[:1] += self.open_day[2]
        else:
            yield from self.close()
        yield from self._runs(days[:-1], rain[:-1], known[:-1])
        self.open_day = days[-1:], rain[-1:].copy(), known[-1:].copy()

    def close(self) -> Iterator[Year]:
        """The day that was still being added up."""
        if self.open_day:
            yield from self._runs(*self.open_day)
        self.open_day = None

    def _runs(self, days: np.ndarray, rain: np.ndarray, known: np.ndarray) -> Iterator[Year]:
        """Consecutive days of one year each, from rain (day, member, channel, cell) and counts (day, channel, cell)."""
        if not len(days):
            return
        years = self.days.years_of(days)
        breaks = np.flatnonzero((np.diff(days) > 1) | (np.diff(years) > 0)) + 1
        for first, stop in pairwise([0, *breaks, len(days)]):
            whole = known[first:stop, None] == DAY // self.days.period
            if not whole.any():
                continue
            amounts = rain[first:stop] * whole
            wet = amounts >= WET_DAY
            totals = np.array([wet.sum(0, float), (amounts * wet).sum(0, float)])
            yield Year(
                number=int(years[first]),
                first=int(days[first]),
                last=int(days[stop - 1]),
                weight=whole.sum((0, 1)) * self.area,
                wet=totals.mean(1) @ self.area,
                wettest=amounts.max(0),
                spells=_spells(np.stack([wet, whole & ~wet], 1)),
            )
