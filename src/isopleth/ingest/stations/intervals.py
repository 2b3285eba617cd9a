"""What period each value covers, and so when it ends: from settings, bounds, the producer, or the table's step."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from isopleth.config.intervals import MONTH, Method, Stamp, seconds_in
from isopleth.config.observations import StationSource
from isopleth.data import pairing
from isopleth.data.calendar import DAY, HOUR
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.stations.producers import Meaning
from isopleth.ingest.stations.spellings import REPORTED
from isopleth.ingest.stations.stated_units import is_rain_per_period
from isopleth.ingest.stations.times import Stamps

# From how much the step is first judged. `StepCheck` then holds it against all reports.
_SAMPLE_ROWS = 200_000
_SAMPLE_TABLES = 200


class Interval(NamedTuple):
    """What each value of a variable covers."""

    method: Method | None = "point"  # None where nothing says
    period: int | None = None  # seconds
    stamp: Stamp | None = None  # where the table's time lies in the period
    by_step: bool = False  # the period is only the step of the table
    by_date: bool = False  # there is no method and no time of day, so values may be instants or whole days

    def in_words(self) -> str:
        if self.by_date:
            return "given by date alone"
        return pairing.interval(Channel("", method=self.method or "point", period=self.period), None)


class TableTimes(NamedTuple):
    """All that one table says about time."""

    stamps: Stamps
    bounds: list[Stamps]  # the start and end of each row's interval, or none
    methods: set[Method]  # of any of its variables, read or not, that may cover a day


class Ends(NamedTuple):
    times: np.ndarray  # by row, when the value ends, in seconds since 1970; NaN if it cannot be used
    seconds: float | np.ndarray  # how long it lasts


class Cadence(NamedTuple):
    step: int | None  # the least time between two reports of one station
    dates_only: bool


def as_months(seconds: Any) -> Any:
    """Lengths of time, with that of any calendar month replaced by `MONTH`."""
    return np.where((seconds >= 28 * DAY - HOUR) & (seconds <= 31 * DAY + HOUR), MONTH, seconds)


class IntervalFinder:
    """`sample` gives the first tables of the source again, each as its stamps and its rows' stations."""

    def __init__(
        self, source: StationSource, sample: Callable[[], Iterable[tuple[Stamps, np.ndarray]]]
    ) -> None:
        self.source = source
        self.sample = sample
        self.intervals: dict[str, Interval] = {}  # by variable
        self._origins: dict[str, str] = {}  # the file that first showed each

    def method(self, name: str, meaning: Meaning) -> Method | None:
        """Rain is a total, also where a file calls it the mean of a rate or gives the rate at an instant."""
        implied = REPORTED[meaning.variable].method if meaning.variable in REPORTED else None
        method = self.source.cell_methods.get(name) or meaning.method or implied
        if meaning.variable != "tp":
            return method
        if method in ("mean", "point") and is_rain_per_period(self.source.units.get(name) or meaning.units):
            return "sum"
        if method == "mean" and name not in self.source.cell_methods:
            return "sum"
        return method

    def methods_over_days(self, meanings: Iterable[tuple[str, Meaning]]) -> set[Method]:
        """The methods of those variables that are no instants, and state no period under a day."""
        methods = {
            self.method(name, meaning)
            for name, meaning in meanings
            if seconds_in(meaning.period or "1d") >= DAY
        }
        return {method for method in methods if method and method != "point"}

    @functools.cached_property
    def _cadence(self) -> Cadence:
        stations = []
        times = []
        dates_only = True
        for stamps, names in self.sample():
            stations.append(names)
            times.append(stamps.utc())
            dates_only &= stamps.dates_only
            if sum(map(len, times)) > _SAMPLE_ROWS or len(times) > _SAMPLE_TABLES:
                break
        reports = pd.DataFrame({"station": np.concatenate(stations), "time": np.concatenate(times)})
        reports = reports.dropna().drop_duplicates().sort_values("time")
        step = reports.groupby("station")["time"].diff().min()
        if np.isnan(step):
            return Cadence(None, dates_only)
        if dates_only:  # a day on which the clocks change is an hour off
            step = round(step / DAY) * DAY
        return Cadence(int(as_months(step)), dates_only)

    def ends(self, name: str, meaning: Meaning, times: TableTimes, dropped: Counter[str]) -> Ends:
        """When a variable's values end. `dropped` counts those that cover another period than the rest."""
        method = self.method(name, meaning)
        ends = None
        if times.bounds and method != "point":
            ends = self._ends_by_bounds(name, method, times, dropped)
        if ends is None:
            interval = self._interval(name, meaning, method, times)
            self.keep(name, interval, times.stamps.table.origin)
            ends = self._ends_by_stamps(meaning, interval, times.stamps)
        self._refuse_mean_amounts(name, meaning, times.stamps.table.origin)
        return ends

    def _ends_by_bounds(
        self, name: str, method: Method | None, times: TableTimes, dropped: Counter[str]
    ) -> Ends | None:
        """None if no interval has a length."""
        since, until = times.bounds
        starts = np.round(since.utc() / 60) * 60
        ends = np.round(until.utc(DAY if until.dates_only else 0) / 60) * 60  # 23:59:59 ends a day
        periods = as_months(ends - starts)
        lengths, counts = np.unique(periods[periods > 0], return_counts=True)
        if not len(lengths):
            return None
        period = self.intervals.get(name, Interval()).period or int(lengths[counts.argmax()])
        self.keep(name, Interval(method or "mean", period, "end"), times.stamps.table.origin)
        slack = HOUR if period >= DAY else 0
        of_another_period = np.abs(periods - period) > slack
        dropped["over another period"] += int(of_another_period.sum())
        return Ends(np.where(of_another_period, np.nan, ends), ends - starts)

    def _ends_by_stamps(self, meaning: Meaning, interval: Interval, stamps: Stamps) -> Ends:
        if interval.period is None:
            return Ends(stamps.utc(), 0)
        if interval.period == MONTH:
            within = stamps.written - np.timedelta64(1 if interval.stamp == "end" else 0, "s")
            months = within.astype("datetime64[M]")
            starts = replace(stamps, written=months.astype("datetime64[s]")).utc()
            ends = replace(stamps, written=(months + 1).astype("datetime64[s]")).utc()
            return Ends(ends, ends - starts)
        later = {"start": interval.period, "middle": interval.period // 2}.get(interval.stamp or "", 0)
        if meaning.ends and not (self.source.stamp or self.source.day_start):
            later = seconds_in(meaning.ends)
        elif interval.period == DAY and not (stamps.distinct_seconds() % (DAY // 2)).any():
            later += round(self.source.day_start * HOUR)
        return Ends(stamps.utc(later), interval.period)

    def _interval(self, name: str, meaning: Meaning, method: Method | None, times: TableTimes) -> Interval:
        """The interval of a variable in a table without bounds."""
        if method == "point":
            return Interval()
        stamps = times.stamps
        seconds = stamps.distinct_seconds()
        times_of_day = set(np.unique(seconds % DAY).tolist())
        if not method and len(times_of_day) != 1:
            return Interval()
        if not method:
            instant_or_unknown = self._unless_mean(times, len(seconds), times_of_day == {0})
            if instant_or_unknown:
                return instant_or_unknown
            method = "mean"

        by_date = stamps.dates_only and (len(seconds) > 1 or self._cadence.dates_only)
        period = self._stated_period(name, meaning, method)
        by_step = period is None
        if period is None:
            period = self._period_of_dates(seconds) if by_date else self._cadence.step
        what = f"{stamps.table.origin}: '{meaning.label}' is a {method}"
        if period is None:
            raise MissingSettingError(
                f"{what} over a period that nothing states. Set `accumulation`, such as {{{name}: 1h}}.",
                "accumulation",
                {name: "1h"},
            )
        stamp = self.source.stamp
        if not stamp and (meaning.ends or (by_date and period >= DAY)):
            stamp = "start"
        if not stamp and period >= DAY and by_step and times_of_day <= {0, DAY // 2}:
            raise MissingSettingError(
                f"{what} over a day or more, and nothing says whether its time is the start, middle or end of that. "
                "Set `stamp`.",
                "stamp",
                "start" if times_of_day == {0} else "middle",
            )
        return Interval(method, period, stamp or "end", by_step)

    def _unless_mean(self, times: TableTimes, time_count: int, at_midnight: bool) -> Interval | None:
        """The interval of a variable with no method and one time of day. None if its values are means.

        pandas writes instants at 00 UTC as bare dates, so a bare date alone does not prove a mean.
        """
        stamps = times.stamps
        step, all_dates = self._cadence
        is_daily = (step or 0) >= DAY
        has_extremes = bool(times.methods & {"maximum", "minimum"})
        one_date_is_a_day = bool(step) or has_extremes or stamps.headed_as_date
        by_date = stamps.dates_only and (time_count > 1 or (all_dates and one_date_is_a_day))
        if by_date and (times.methods or step == MONTH or self.source.day_start):
            return None
        if self.source.stamp and (is_daily or by_date):
            return None
        if by_date or (at_midnight and is_daily and (stamps.typed or has_extremes)):
            return Interval(None, by_date=True)
        return Interval(None) if is_daily else Interval()

    def _stated_period(self, name: str, meaning: Meaning, method: Method) -> int | None:
        accumulation = self.source.accumulation
        if isinstance(accumulation, dict):
            stated = accumulation.get(name)
        else:
            stated = accumulation if method == "sum" else None
        return seconds_in(stated or meaning.period or "0h") or None

    def _period_of_dates(self, seconds: np.ndarray) -> int:
        """A month, if dates come once a month and on the same day of it. Otherwise a day."""
        if self._cadence.step != MONTH:
            return DAY
        dates = pd.to_datetime(seconds, unit="s")
        return MONTH if dates.day.nunique() == 1 or dates.is_month_end.all() else DAY

    def _refuse_mean_amounts(self, name: str, meaning: Meaning, origin: str) -> None:
        """A day's mean of amounts in mm is how many archives label its total. That of a month is no total."""
        is_mean_of_rain = meaning.variable == "tp" and meaning.method == "mean"
        if not is_mean_of_rain or name in self.source.cell_methods:
            return
        units = self.source.units.get(name) or meaning.units
        if (self.intervals[name].period or 0) > DAY and not is_rain_per_period(units):
            raise MissingSettingError(
                f"{origin}: '{meaning.label}' is a mean over more than a day, in units that are no rate. Set `units`, "
                f"such as {{{name}: mm/day}}, or `cell_methods: {{{name}: sum}}` if the values are totals.",
                "units",
                {name: "mm/day"},
            )

    def keep(self, name: str, interval: Interval, origin: str) -> None:
        """Remember a variable's interval. One that differs from an earlier table's is refused."""
        first = self.intervals.setdefault(name, interval)
        first_origin = self._origins.setdefault(name, origin)
        both = (first, interval)
        dates_and_instants = any(one.by_date for one in both) and any(one.method == "point" for one in both)
        if dates_and_instants or len({(one.method or "point", one.period) for one in both}) > 1:
            raise IsoplethError(
                f"{name} is {first.in_words()} in {first_origin}, and {interval.in_words()} in {origin}. "
                "Make a source of each, or say what they are in `cell_methods` and `accumulation`."
            )
