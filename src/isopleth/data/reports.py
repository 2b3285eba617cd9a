"""Station reports in memory: a list of points, at the surface or aloft."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from isopleth.data.calendar import Calendar
from isopleth.data.units import conversion
from isopleth.data.variables import Channel, named_like
from isopleth.errors import IsoplethError

PER_REPORT = ("time", "station", "latitude", "longitude", "height", "pressure", "aloft")
PER_VALUE = ("values", "errors", "rejected")
_NOT_GIVEN: Any = None


def station_key(identifier: str) -> str:
    """What all spellings of an identifier share. Spreadsheets turn 07005 into 7005 or 7005.0."""
    digits = re.fullmatch(r"0*(\d+)(?:\.0)?", identifier)
    return digits[1] if digits else identifier.casefold()


def channels_like(channels: Sequence[Channel], others: Sequence[Channel]) -> tuple[Channel, ...]:
    """The channels of `Reports.named_like`. One that is renamed takes its counterpart's units, if they convert."""
    units = {other.variable: other.units for other in others}
    converted = []
    for old, new in zip(channels, named_like(channels, others), strict=True):
        if new.variable != old.variable and conversion(old.units, units[new.variable]):
            new = replace(new, units=units[new.variable])
        converted.append(new)
    return tuple(converted)


@dataclass(frozen=True, eq=False)
class Reports:
    """One row a report, sorted by time. A mean or sum ends at its time. What is unknown is NaN."""

    time: np.ndarray
    station: np.ndarray  # identifiers, as str objects
    latitude: np.ndarray
    longitude: np.ndarray
    height: np.ndarray  # m above sea level: of the ground, or of the report itself if it is aloft
    values: np.ndarray  # (report, channel), in canonical units
    errors: np.ndarray  # (report, channel), one standard deviation
    channels: tuple[Channel, ...]
    calendar: Calendar = field(default_factory=Calendar)
    origin: str = "real"  # or simulated
    notes: dict[str, Any] = field(default_factory=dict)  # such as the counts of dropped rows
    pressure: np.ndarray = _NOT_GIVEN  # hPa, of a report aloft
    aloft: np.ndarray = _NOT_GIVEN  # bool; by default, wherever there is a pressure
    rejected: np.ndarray = _NOT_GIVEN  # (report, channel), the impossible value where `values` lacks it

    def __post_init__(self) -> None:
        if self.pressure is None:
            object.__setattr__(self, "pressure", np.full(len(self), np.nan))
        if self.aloft is None:
            object.__setattr__(self, "aloft", np.isfinite(self.pressure))
        if self.rejected is None:
            object.__setattr__(self, "rejected", np.full(self.values.shape, np.nan, np.float32))

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: np.ndarray | slice) -> "Reports":
        """The reports at a slice, a mask or ascending positions."""
        return replace(self, **{name: getattr(self, name)[rows] for name in PER_REPORT + PER_VALUE})

    def between(self, first: int, last: int) -> "Reports":
        """The reports from one time to another, both included."""
        return self.take(slice(np.searchsorted(self.time, first), np.searchsorted(self.time, last, "right")))

    def among(self, identifiers: Iterable[str]) -> np.ndarray:
        """Which reports come from these stations, however they are spelled."""
        keys = set(map(station_key, identifiers))
        listed = {station: station_key(station) in keys for station in set(self.station)}
        return np.array([listed[station] for station in self.station], bool)

    def with_channels(self, channels: Sequence[Channel]) -> "Reports":
        """These channels, found by name, in this order. One that the reports lack is all NaN."""
        place = {channel.name: k for k, channel in enumerate(self.channels)}
        picked = [place.get(channel.name, -1) for channel in channels]
        gap = np.full((len(self), 1), np.nan, np.float32)
        columns: dict[str, Any] = {
            name: np.hstack([getattr(self, name), gap])[:, picked] for name in PER_VALUE
        }
        return replace(self, channels=tuple(channels), **columns)

    def named_like(self, others: Sequence[Channel]) -> "Reports":
        """The same reports, with the names and units that `others` give the same variables: `r2` as `hurs`."""
        channels = channels_like(self.channels, others)
        if channels == self.channels:
            return self
        lines = [conversion(old.units, new.units) for old, new in zip(self.channels, channels, strict=True)]
        scale, offset = np.array(lines, np.float32).T
        return replace(
            self,
            channels=channels,
            values=self.values * scale + offset,
            errors=self.errors * scale,
            rejected=self.rejected * scale + offset,
        )

    @classmethod
    def merged(cls, tables: Sequence["Reports"]) -> "Reports":
        """Several tables as one, with every channel that any has, and the notes of the first."""
        by_name: dict[str, Channel] = {}
        for channel in (channel for table in tables for channel in table.channels):
            first = by_name.setdefault(channel.name, channel)
            both_described = (first.method or first.period) and (channel.method or channel.period)
            if first != channel or (both_described and first.period != channel.period):
                raise IsoplethError(
                    f"Two sources of reports have {channel.name} in different units or over different periods. "
                    "Leave it out of one, with `variables`."
                )
        channels = tuple(by_name.values())
        tables = [table if table.channels == channels else table.with_channels(channels) for table in tables]
        if not any(map(len, tables[1:])):
            return tables[0]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(table, name) for table in tables])
            for name in PER_REPORT + PER_VALUE
        }
        whole = replace(tables[0], **columns)
        return whole.take(np.argsort(whole.time, kind="stable")) if (np.diff(whole.time) < 0).any() else whole
