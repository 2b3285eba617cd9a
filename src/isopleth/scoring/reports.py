"""Reports as a series: at the surface and at pressure levels, from stations and from what moves."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from isopleth.data.calendar import HOUR
from isopleth.data.grid import Grid, cartesian_km
from isopleth.data.report_store import ReportStore
from isopleth.data.reports import Reports
from isopleth.data.series import StationSeries
from isopleth.data.variables import Channel

NEARBY = 15 * 60  # seconds within which an instant at the surface verifies a prediction
NEARBY_ALOFT = 90 * 60  # a radiosonde is launched about an hour before its nominal time
AT_LEVEL = 0.5  # hPa
WIDEST_LAYER = 50  # hPa, across which a profile is interpolated
SAME_PLACE_KM = 0.2
SAME_HEIGHT = 5.0  # m
TRAVEL_KM = 10  # what gets this far from its last position is under way, and was not just moved
REPORT_TIMES_AT_ONCE = 512
SPEED_OF = {"wdir10": "si10", "wdir": "ws"}


class ReportSeries(StationSeries):
    """At each time, each station's nearest value, and where it was measured. In a calm there is no direction."""

    def __init__(self, reports: Reports | ReportStore) -> None:
        super().__init__(reports)
        if isinstance(reports, Reports):
            self.stamp = "end" if any(channel.over_interval for channel in reports.channels) else None
        self.grid: Grid | None = None  # reports from outside it are passed over
        self.without_travellers = False
        self._stations = pd.Index(self.domain.station, object)
        self._survey(reports.blocks() if isinstance(reports, ReportStore) else [reports])
        self.channels = self._channels_at(self.pressures)
        self._last_read: tuple[bytes, dict[str, np.ndarray]] = (b"", {})

    def _numbers(self, reports: Reports) -> np.ndarray:
        """The stations of all the reports of some consecutive times."""
        if isinstance(self.reports, Reports) and len(reports):
            first = np.searchsorted(self.reports.time, reports.time[0])
            return self.numbers[first : first + len(reports)]
        return self._stations.get_indexer(pd.Index(reports.station, object))

    def _survey(self, blocks: Iterable[Reports]) -> None:
        """Find which variables are reported aloft, at what pressures, and which stations move."""
        last = self.domain
        self._at_surface = np.zeros(len(self.channels), bool)
        self._aloft = np.zeros(len(self.channels), bool)
        self.pressures = np.zeros(0)
        self.travels = np.zeros(last.shape, bool)
        tracks = [np.zeros((0, 3))]
        for reports in blocks:
            known = np.isfinite(reports.values)
            has_level = np.isfinite(reports.pressure)
            self._at_surface |= known[~reports.aloft].any(0)
            self._aloft |= known[has_level].any(0)
            self.pressures = np.union1d(self.pressures, reports.pressure[has_level].round())
            station = self._numbers(reports)
            lifted = ~reports.aloft & (np.abs(reports.height - last.height[station]) > SAME_HEIGHT)
            elsewhere = (reports.latitude != last.latitude[station]) | (
                reports.longitude != last.longitude[station]
            )
            rows = np.flatnonzero(lifted | elsewhere)
            station = station[rows]
            offsets = cartesian_km(reports.latitude[rows], reports.longitude[rows])
            offsets -= cartesian_km(last.latitude[station], last.longitude[station])
            distance = np.linalg.norm(offsets, axis=-1)
            self.travels[station[distance > TRAVEL_KM]] = True
            track = np.column_stack([station, reports.latitude[rows], reports.longitude[rows]])
            tracks.append(np.unique(track[lifted[rows] | (distance > SAME_PLACE_KM)], axis=0))
        # (station's number, latitude, longitude), away from its last place.
        self._tracks = np.concatenate(tracks)

    @property
    def moves(self) -> bool:
        return bool(len(self._tracks))

    def _channels_at(self, levels: Iterable[float]) -> tuple[Channel, ...]:
        channels = []
        for channel, at_surface, aloft in zip(
            self.reports.channels, self._at_surface, self._aloft, strict=True
        ):
            if at_surface or not aloft:
                channels.append(channel)
            if aloft:
                channels += [replace(channel, level=float(level)) for level in levels]
        return tuple(channels)

    def named_like(self, others: Sequence[Channel]) -> Self:
        """With the names and units that `others` give the same variables, and at their levels."""
        series = copy(self)
        series.reports = self.reports.named_like(others)
        levels = sorted({channel.level for channel in others if channel.level is not None})
        series.channels = series._channels_at(levels or self.pressures.tolist())
        series._last_read = (b"", {})
        return series

    def allow_nearby_times(self, step: int | None) -> None:
        """Let instants verify a prediction with that step, even if they are a little early or late."""
        nearby = NEARBY_ALOFT if self._aloft.any() else NEARBY
        seconds = min(nearby, ((step or 4 * HOUR) - 1) // 2)
        self.window = (seconds, seconds)

    def ever_inside(self, grid: Grid) -> np.ndarray:
        """Whether each station ever reports from within a grid."""
        inside = ~np.isnan(grid.locate(self.domain.latitude, self.domain.longitude)[0])
        if self.moves:
            station, latitude, longitude = self._tracks.T
            inside[station[~np.isnan(grid.locate(latitude, longitude)[0])].astype(int)] = True
        return inside

    def read(self, times: np.ndarray, channels: Sequence[Channel] | None = None) -> np.ndarray:
        """(time, channel, station), NaN where there is no report."""
        channels = channels or self.channels
        return np.stack([table[0] for table in self._tables(times, channels)], 1).astype(np.float32)

    def positions(self, times: np.ndarray, name: str) -> np.ndarray:
        """(latitude, longitude or height; time, station) of a channel's reports. Without one, the last position."""
        [table] = self._tables(times, [channel for channel in self.channels if channel.name == name])
        last = np.array([self.domain.latitude, self.domain.longitude, self.domain.height])
        return np.where(np.isnan(table[0]), last[:, None], table[1:])

    def _tables(self, times: np.ndarray, channels: Sequence[Channel]) -> list[np.ndarray]:
        """For each channel (value and, if any station moves, latitude, longitude and height; time, station)."""
        if self._last_read[0] != times.tobytes():
            self._last_read = (times.tobytes(), {})
        tables = self._last_read[1]
        unread = [channel for channel in channels if channel.name not in tables]
        if unread:
            distinct, back = np.unique(times, return_inverse=True)
            run_of_time = np.searchsorted(self.times, distinct) // REPORT_TIMES_AT_ONCE
            runs = [
                self._read_run(run, unread)
                for run in np.split(distinct, np.flatnonzero(np.diff(run_of_time)) + 1)
            ]
            tables |= zip(
                (channel.name for channel in unread), np.concatenate(runs, 2)[:, :, back], strict=True
            )
        return [tables[channel.name] for channel in channels]

    def _read_run(self, times: np.ndarray, channels: Sequence[Channel]) -> np.ndarray:
        reports = self.reports.between(times[0] - self.window[0], times[-1] + self.window[1])
        ends = np.searchsorted(reports.time, (times[1:] + times[:-1]) // 2, "right")
        row = np.repeat(np.arange(len(times)), np.diff(ends, prepend=0, append=len(reports)))
        lag = np.abs(reports.time - times[row])
        station = self._numbers(reports)
        usable = (lag <= self.window[0]) & (reports.aloft | (lag <= NEARBY))
        if self.without_travellers:
            usable &= ~self.travels[station]
        if self.moves and self.grid and len(reports):
            usable &= ~np.isnan(self.grid.locate(reports.latitude, reports.longitude)[0])
        slot = row * len(self._stations) + station

        tables = np.full((len(channels), 4 if self.moves else 1, len(times) * len(self._stations)), np.nan)
        for table, channel in zip(tables, channels, strict=True):
            values = _values_of(reports, channel.variable)
            rows = np.flatnonzero(usable & ~np.isnan(values) & (reports.aloft == (channel.level is not None)))
            values = values[rows]
            if channel.level is not None:
                chosen, values = _at_level(channel, values, reports.pressure[rows], slot[rows])
                rows = rows[chosen]
            nearest_last = np.argsort(-lag[rows], kind="stable")
            rows = rows[nearest_last]
            table[0, slot[rows]] = values[nearest_last]
            if self.moves:
                table[1:, slot[rows]] = [
                    reports.latitude[rows],
                    reports.longitude[rows],
                    reports.height[rows],
                ]
        return tables.reshape(*tables.shape[:2], len(times), -1)


def _values_of(reports: Reports, variable: str) -> np.ndarray:
    columns = dict(zip((channel.variable for channel in reports.channels), reports.values.T, strict=True))
    speed = columns.get(SPEED_OF.get(variable, ""))
    if speed is None:
        return columns[variable]
    return np.where(speed == 0, np.nan, columns[variable])


def _at_level(
    channel: Channel, values: np.ndarray, pressure: np.ndarray, profile: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The reports that give a channel's level, and its values: first those interpolated in log p, then those at it."""
    assert channel.level is not None
    order = np.lexsort([pressure, profile])
    upper = order[:-1]
    lower = order[1:]
    across = (pressure[upper] < channel.level) & (channel.level < pressure[lower])
    across &= (profile[upper] == profile[lower]) & (pressure[lower] - pressure[upper] <= WIDEST_LAYER)
    upper = upper[across]
    lower = lower[across]
    change = values[lower] - values[upper]
    if channel.quantity.kind == "angle":
        change = (change + 180) % 360 - 180
    fraction = np.log(channel.level / pressure[upper]) / np.log(pressure[lower] / pressure[upper])
    exact = np.flatnonzero(np.abs(pressure - channel.level) <= AT_LEVEL)
    return np.concatenate([upper, exact]), np.concatenate([values[upper] + fraction * change, values[exact]])
