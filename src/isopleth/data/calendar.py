"""Time. Everywhere in Isopleth a time is an int64 count of seconds since 1970 in the data's own calendar."""

from dataclasses import dataclass
from typing import Any

import cftime
import numpy as np

from isopleth.config.intervals import MONTH, Stamp
from isopleth.config.splits import date_parts
from isopleth.errors import IsoplethError

UNITS = "seconds since 1970-01-01 00:00:00"
HOUR = 3600
DAY = 24 * HOUR
YEAR = 12 * MONTH

_ALIASES = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}
_YEAR_DAYS = {"standard": 365.2425, "julian": 365.25, "noleap": 365, "all_leap": 366, "360_day": 360}


def in_months(step: int | None) -> int:
    """How many calendar months a step stands for; 0 if it is a plain number of seconds."""
    return step // MONTH if step and not step % MONTH else 0


def duration(step: int) -> str:
    """A step in words: `6 h`, `1 d`, `3 months`."""
    months = in_months(step)
    if months:
        return "1 month" if months == 1 else f"{months} months"
    if step % DAY == 0:
        return f"{step // DAY} d"
    return f"{step / HOUR:g} h" if step >= HOUR else f"{step / 60:g} min"


def commonest(values: np.ndarray) -> int | None:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()]) if len(distinct) else None


@dataclass(frozen=True)
class Calendar:
    """A CF calendar. `standard` is the proleptic Gregorian one, as in numpy."""

    name: str = "standard"

    def __post_init__(self) -> None:
        name = _ALIASES.get(self.name.lower(), self.name.lower())
        if name not in _YEAR_DAYS:
            raise IsoplethError(f"The calendar '{self.name}' is not one of {', '.join(_YEAR_DAYS)}.")
        object.__setattr__(self, "name", name)

    @classmethod
    def of(cls, dates: np.ndarray) -> "Calendar":
        """The calendar of datetime64 or cftime values."""
        return cls(getattr(np.ravel(dates)[0], "calendar", "standard"))

    @property
    def attrs(self) -> dict[str, str]:
        """CF attributes of a time coordinate."""
        name = "proleptic_gregorian" if self.name == "standard" else self.name
        return {"standard_name": "time", "axis": "T", "units": UNITS, "calendar": name}

    def seconds(self, dates: Any) -> np.ndarray:
        """Times of datetime64 or cftime values, to the nearest second."""
        dates = np.asarray(dates)
        if dates.dtype.kind == "M":
            return (dates.astype("datetime64[ms]").astype(np.int64) + 500) // 1000
        return np.round(cftime.date2num(dates, UNITS, self.attrs["calendar"])).astype(np.int64)

    def dates(self, times: Any) -> np.ndarray:
        """Times as xarray holds them: datetime64 in the standard calendar, else cftime."""
        times = np.asarray(times, dtype=np.int64)
        if self.name == "standard":
            return times.astype("datetime64[s]")
        return np.asarray(cftime.num2date(times, UNITS, self.name))

    def text(self, time: int) -> str:
        return str(cftime.num2date(int(time), UNITS, self.attrs["calendar"]).strftime("%Y-%m-%d %H:%M"))

    def months(self, times: np.ndarray) -> np.ndarray:
        """Months since the start of the year 0: `// 12` is the year and `% 12` the month, from 0."""
        dates = self.dates(times)
        if self.name == "standard":
            return dates.astype("datetime64[M]").astype(np.int64) + 1970 * 12
        return np.reshape([date.year * 12 + date.month - 1 for date in dates.flat], dates.shape)

    def month_starts(self, months: np.ndarray) -> np.ndarray:
        """The first second of each month, numbered as by `months`."""
        if self.name == "standard":
            return self.seconds((np.asarray(months) - 1970 * 12).astype("datetime64[M]"))
        distinct, back = np.unique(months, return_inverse=True)
        starts = [self._second((month // 12, month % 12 + 1), "") for month in distinct.tolist()]
        return np.array(starts, np.int64)[back].reshape(np.shape(months))

    def shift(self, times: Any, step: int, count: Any = 1) -> np.ndarray:
        """The times `count` steps later. A step in months keeps the distance from the nearest start of a month."""
        times = np.asarray(times, np.int64)
        if not in_months(step) or not times.size:
            return times + step * count
        months = self.months(times + 7 * DAY)
        return times + self.month_starts(months + in_months(step) * count) - self.month_starts(months)

    def step(self, times: np.ndarray) -> int | None:
        """The commonest interval between sorted times. It is in months if they keep their place in the month."""
        usual = commonest(np.diff(times))
        if usual is None or usual < 28 * DAY:
            return usual
        months = self.months(times)
        steady = np.diff(months).all() and np.ptp(times - self.month_starts(months)) <= 3 * DAY
        return MONTH * (commonest(np.diff(months)) or 1) if steady else usual

    def lengths(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The lengths of intervals as steps: in months where they are whole months, else in seconds."""
        lengths = ends - starts
        if not (lengths >= 28 * DAY).any():
            return lengths
        months = np.round(lengths / (DAY * _YEAR_DAYS[self.name] / 12)).astype(np.int64)
        whole = (months > 0) & (self.shift(starts, MONTH, months) == ends)
        from_month_start = np.abs(starts - self.month_starts(self.months(starts + DAY))) < DAY
        return np.where(whole & from_month_start, months * MONTH, lengths)

    def stamps(self, ends: np.ndarray, step: int, stamp: Stamp) -> np.ndarray:
        """The start, middle or end of the intervals that end at these times."""
        starts = self.shift(ends, step, -1)
        return {"start": starts, "middle": (starts + ends) // 2, "end": np.asarray(ends)}[stamp]

    def ends(self, stamps: np.ndarray, step: int, stamp: Stamp) -> np.ndarray:
        """The inverse of `stamps`. A month may be stamped on any of its days, and at its `end` on the next."""
        count = in_months(step)
        if not count:
            return stamps + {"start": step, "middle": step // 2, "end": 0}[stamp]
        if stamp == "end":
            return self.month_starts(self.months(stamps - DAY) + 1)
        if count % 2 == 0:  # the middle of two months lies within days of the second one's start
            stamps = stamps + 3 * DAY
        months_left = count if stamp == "start" else (count + 1) // 2
        return self.month_starts(self.months(stamps) + months_left)

    def span(self, date: str) -> tuple[int, int]:
        """The first second of a year, month, day or instant, and the first one after it."""
        parts = date_parts(date)
        start = self._second(parts, date)
        if len(parts) > 2:
            return start, start + (DAY if len(parts) == 3 else 1)
        if len(parts) == 1 or parts[1] == 12:
            return start, self._second((parts[0] + 1,), date)
        return start, self._second((parts[0], parts[1] + 1), date)

    def _second(self, parts: tuple[int, ...], date: str) -> int:
        year, month, day, hour, minute, second = parts + (0, 1, 1, 0, 0, 0)[len(parts) :]
        name: Any = self.attrs["calendar"]
        try:
            instant = cftime.datetime(year, month, day, hour, minute, second, calendar=name)
        except ValueError:
            raise IsoplethError(
                f"The date {date} does not exist in the data's {self.name} calendar."
            ) from None
        return int(self.seconds([instant])[0])

    def phases(self, times: np.ndarray) -> np.ndarray:
        """The fraction of the UTC day and of the year that has passed, (..., 2)."""
        times = np.asarray(times)
        return np.stack([times / DAY % 1, times / (DAY * _YEAR_DAYS[self.name]) % 1], -1)

    def features(self, times: np.ndarray) -> np.ndarray:
        """Cosine and sine of the time of day, then of the time of year: float32 (..., 4)."""
        angles = 2 * np.pi * self.phases(times)
        pairs = np.stack([np.cos(angles), np.sin(angles)], -1)
        return pairs.reshape(*angles.shape[:-1], 4).astype(np.float32)
