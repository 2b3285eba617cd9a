"""Stuck sensors and frozen feeds: runs of equal values that are too long to be chance.

The chance of a repeat is taken from the station's own reports before the run, so a station that reports whole
degrees may repeat itself for longer than one that reports tenths. A verdict reads no later report, and none
that is older than the lookback.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from isopleth.assimilation.observations.quality_control import FROZEN, STUCK
from isopleth.data.calendar import DAY, HOUR
from isopleth.data.reports import Reports, station_key
from isopleth.data.variables import Channel

# These never stay as they are, but in a calm or in saturated air. Others, such as the depth of snow, may.
WINDS = {"si10", "u10", "v10"}
CHANGEABLE = {"t2m", "tasmax", "tasmin", "d2m", "r2", "huss", "msl", "sp", *WINDS}
CALM = 0.5  # m/s, below which a cup anemometer stands still
SATURATED = 0.95  # of the greatest relative humidity: many sensors stop short of it

EVIDENCE = np.log(1e7)  # a run is no chance if its probability is below one in ten million
SHORTEST_STUCK = 12 * HOUR  # for one sensor
SHORTEST_FROZEN = 3 * HOUR  # for all of a station's sensors
SHORTEST_NETWORK_FROZEN = HOUR // 2  # for nearly all stations at once
FROZEN_FRACTION = 0.9  # of the stations
RARE_REPEAT = 0.5  # the chance, on average, above which a whole network may repeat itself by accident
RESTING_DOUBT = 36 * HOUR  # a calm that has lasted so long must be within one standard error of its buddies


def lookback_for(step: int) -> int:
    """How many seconds of earlier reports the checks read, for analyses that are `step` apart."""
    return max(2 * DAY, 20 * step)


class Repeats(NamedTuple):
    """What the runs say of each value. Both are (report, variable)."""

    verdict: np.ndarray  # STUCK, FROZEN or zero
    buddy_limit: np.ndarray  # in standard errors, for a long calm or saturation; elsewhere infinite

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Repeats":
        return cls(np.zeros(shape, np.int8), np.full(shape, np.inf, np.float32))


class Runs(NamedTuple):
    """The run of equal values that ends at each value."""

    repeats: np.ndarray  # zero if the value has just changed
    seconds: np.ndarray
    rarity: np.ndarray  # -log of the chance of one repeat at this sensor


def _runs(station: np.ndarray, time: np.ndarray, values: np.ndarray, lookback: int) -> Runs:
    """Of one variable's values, sorted by station and time."""
    repeated = np.r_[False, (values[1:] == values[:-1]) & (station[1:] == station[:-1])]
    index = np.arange(len(values))
    clock = station * (np.ptp(time) + lookback + 1) + time
    oldest = np.searchsorted(clock, clock - lookback)
    start = np.maximum(np.maximum.accumulate(np.where(repeated, 0, index)), oldest)
    repeats_so_far = repeated.cumsum()
    chance = (repeats_so_far[start] - repeats_so_far[oldest] + 1) / (start - oldest + 3)
    return Runs(index - start, time - time[start], -np.log(chance))


def _at_rest(values: np.ndarray, channel: Channel) -> np.ndarray:
    if channel.meaning in WINDS:
        return np.abs(values) <= CALM
    if channel.meaning == "r2":
        return values >= SATURATED * channel.range[1]
    return np.zeros(len(values), bool)


def _station_numbers(identifiers: np.ndarray) -> np.ndarray:
    """One number for all spellings of an identifier."""
    codes, names = pd.factorize(identifiers)
    return pd.factorize(np.array([station_key(name) for name in names], object))[0][codes]


def find_repeats(reports: Reports, lookback: int) -> Repeats:
    """Judge each surface report by the reports of the `lookback` seconds up to it."""
    station = _station_numbers(reports.station)
    by_station = np.argsort(station, kind="stable")
    by_station = by_station[~reports.aloft[by_station]]
    repeats = np.full(reports.values.shape, np.inf)  # as for a value that is not checked
    seconds = np.full(reports.values.shape, np.inf)
    rarity = np.zeros(reports.values.shape)
    resting = np.zeros(reports.values.shape, bool)
    for k, channel in enumerate(reports.channels):
        rows = by_station[np.isfinite(reports.values[by_station, k])]
        if channel.meaning not in CHANGEABLE or not len(rows):
            continue
        # Two tables may hold the same report, which is no repeat.
        is_new = np.r_[True, (np.diff(station[rows]) != 0) | (np.diff(reports.time[rows]) != 0)]
        once = rows[is_new]
        runs = _runs(station[once], reports.time[once], reports.values[once, k], lookback)
        for table, column in zip((repeats, seconds, rarity), runs, strict=True):
            table[rows, k] = column[is_new.cumsum() - 1]
        resting[rows, k] = _at_rest(reports.values[rows, k], channel)

    checked = np.isfinite(repeats)
    too_long = (np.where(checked, repeats, 0) * rarity >= EVIDENCE) & (seconds >= SHORTEST_STUCK)
    result = Repeats.none(reports.values.shape)
    result.verdict[too_long & ~resting] = STUCK
    result.buddy_limit[too_long & resting] = (RESTING_DOUBT / seconds[too_long & resting]).clip(min=1)

    telling = checked & ~resting
    rows = np.flatnonzero(telling.any(1))
    whole_reports = Runs(
        repeats[rows].min(1, initial=np.inf),
        seconds[rows].min(1, initial=np.inf),
        (rarity * telling)[rows].sum(1),
    )
    result.verdict[rows[_frozen(whole_reports, telling[rows].sum(1), reports.time[rows])]] = FROZEN
    return result


def _frozen(runs: Runs, sensors: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Which reports repeat all their values: for hours at one station, or at nearly all stations at once."""
    evidence = runs.repeats * runs.rarity
    alone = (sensors > 1) & (evidence >= EVIDENCE) & (runs.seconds >= SHORTEST_FROZEN)

    repeated = runs.seconds >= SHORTEST_NETWORK_FROZEN
    moment = pd.factorize(time)[0]
    stations = np.bincount(moment)
    together = np.bincount(moment, repeated) >= FROZEN_FRACTION * stations
    together &= np.bincount(moment, np.exp(-runs.rarity)) <= RARE_REPEAT * stations
    together &= (stations > 2) & (np.bincount(moment, evidence) >= 2 * EVIDENCE)
    return alone | (repeated & together[moment])


@dataclass(frozen=True)
class _Suspects:
    """The few reports of one period that have a verdict or a limit."""

    keys: pd.MultiIndex  # time and station
    repeats: Repeats


class RepeatFinder:
    """Judges any reports of a record, which `between` reads. Each period is searched once, when it is first needed."""

    def __init__(self, between: Callable[[int, int], Reports], lookback: int) -> None:
        self.between = between
        self.lookback = lookback
        self.period = 3 * lookback
        self._suspects: dict[int, _Suspects | None] = {}

    def __call__(self, reports: Reports) -> Repeats:
        result = Repeats.none(reports.values.shape)
        period = reports.time // self.period
        for number in pd.unique(period).tolist():
            if number not in self._suspects:
                self._suspects[number] = self._search(number * self.period)
            suspects = self._suspects[number]
            if suspects is None:
                continue
            rows = np.flatnonzero((period == number) & ~reports.aloft)
            place = suspects.keys.get_indexer(_keys(reports, rows))
            for whole, part in zip(result, suspects.repeats, strict=True):
                whole[rows[place >= 0]] = part[place[place >= 0]]
        return result

    def _search(self, start: int) -> _Suspects | None:
        reports = self.between(start - self.lookback, start + self.period - 1)
        verdict, buddy_limit = find_repeats(reports, self.lookback)
        rows = np.flatnonzero(((verdict > 0) | np.isfinite(buddy_limit)).any(1) & (reports.time >= start))
        if not len(rows):
            return None
        # A station's variables may come in several tables, and so in several rows.
        which, keys = _keys(reports, rows).factorize()
        merged = Repeats.none((len(keys), len(reports.channels)))
        np.maximum.at(merged.verdict, which, verdict[rows])
        np.minimum.at(merged.buddy_limit, which, buddy_limit[rows])
        return _Suspects(keys, merged)


def _keys(reports: Reports, rows: np.ndarray) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([reports.time[rows], reports.station[rows]])
