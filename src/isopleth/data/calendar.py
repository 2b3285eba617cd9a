"""Time. Everywhere in Isopleth a time is an int64 count of seconds since 1970 in the data's own calendar."""

from dataclasses import dataclass
from typing import Any

import cftime
import numpy as np

from isopleth.config.splits import date_parts
from isopleth.errors import IsoplethError

UNITS = "seconds since 1970-01-01 00:00:00"
HOUR = 3600
DAY = 24 * HOUR

_ALIASES = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}
_YEAR_DAYS = {"standard": 365.2425, "julian": 365.25, "noleap": 365, "all_leap": 366, "360_day": 360}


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
        """The share of the UTC day and of the year that has passed, (..., 2)."""
        times = np.asarray(times)
        return np.stack([times / DAY % 1, times / (DAY * _YEAR_DAYS[self.name]) % 1], -1)

    def features(self, times: np.ndarray) -> np.ndarray:
        """Cosine and sine of the time of day, then of the time of year: float32 (..., 4)."""
        angles = 2 * np.pi * self.phases(times)
        pairs = np.stack([np.cos(angles), np.sin(angles)], -1)
        return pairs.reshape(*angles.shape[:-1], 4).astype(np.float32)
