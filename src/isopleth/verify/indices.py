"""Climate indices of daily rain, after the ETCCDI's definitions. Days are summed up as they come, and not kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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

    def year_of(self, day: int) -> int:
        """The number of the month in which a day's year starts."""
        month = int(self.calendar.months(np.array([day * DAY]))[0])
        return month - (month - self.first_month) % 12


class DailyRain:
    """Adds one method's rain up to days. A cell's day counts only if the truth covers all of it."""

    def __init__(self, days: Days, area: np.ndarray) -> None:
        self.days = days
        self.area = area.ravel()
        self.day: int | None = None
        self.total = np.zeros(())
        self.known = np.zeros(())

    def add(self, times: np.ndarray, members: np.ndarray, valid: np.ndarray) -> Iterator[Year]:
        """The days that have ended. `members` is (member, time, channel, ...)."""
        members = members.reshape(*members.shape[:3], -1)
        valid = valid.reshape(*valid.shape[:2], -1)
        for row, day in enumerate(((times + self.days.shift) // DAY).tolist()):
            if day != self.day:
                yield from self.close()
                self.day = day
                self.total = members[:, row].copy()
                self.known = valid[row].astype(np.int32)
            else:
                self.total += members[:, row]
                self.known += valid[row]

    def close(self) -> Iterator[Year]:
        """The day that was being added up, if any cell has all of it."""
        day = self.day
        self.day = None
        whole = self.known == DAY // self.days.period
        if day is None or not whole.any():
            return
        rain = self.total * whole
        weight = whole * self.area
        wet = rain >= WET_DAY
        amounts = np.array([(values.mean(0, float) * weight).sum(1) for values in (wet, rain * wet)])
        spells = np.broadcast_to(np.array([wet, whole & ~wet], np.uint16), (3, 2, *rain.shape))
        yield Year(self.days.year_of(day), day, day, weight, amounts, rain, spells)
