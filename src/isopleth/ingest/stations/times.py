"""Columns of cells → times in UTC."""

import re
from dataclasses import dataclass
from datetime import UTC

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute as pc

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.stations.cells import Words, words
from isopleth.ingest.stations.spellings import role_of
from isopleth.ingest.stations.table import RawTable
from isopleth.ingest.stations.time_spellings import has_time_of_day, parse_time, remedy_for

_ISO = r"^\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3])(:\d\d){0,2}Z?)?$"
_MOST_UNREAD = 100  # distinct texts that `impossible: drop` lets pass


@dataclass(frozen=True)
class Stamps:
    """The times of a table's rows, as it writes them."""

    table: RawTable
    zone: str
    codes: np.ndarray  # each row's place among the distinct times
    written: np.ndarray  # those times, as datetime64[s]; NaT where missing
    has_offset: np.ndarray  # whether each gave an offset, and so is in UTC by now
    dates_only: bool = False  # text without any time of day
    headed_as_date: bool = False
    typed: bool = False  # not text, so a date cannot be told from its midnight

    def distinct_seconds(self) -> np.ndarray:
        """The times that are not missing, in order, as seconds since 1970 on the table's own clock."""
        return np.unique(self.written[~np.isnat(self.written)].astype(np.int64))

    def utc(self, later: int = 0) -> np.ndarray:
        """By row, the seconds since 1970 of the time `later` seconds after its stamp, or NaN.

        A date moves on the local clock, so that a day ends at midnight even if the clocks change in it.
        """
        on_the_clock = later if self.dates_only else 0
        times = self.written + np.timedelta64(on_the_clock, "s")
        if self.zone != "UTC":
            times[~self.has_offset] = self._in_utc(times[~self.has_offset])
        seconds = times.astype(np.int64) + float(later - on_the_clock)
        seconds[np.isnat(times)] = np.nan
        return seconds[self.codes]

    def _in_utc(self, times: np.ndarray) -> np.ndarray:
        local = pd.DatetimeIndex(times)
        if self.dates_only:
            placed = local.tz_localize(self.zone, np.ones(len(local), bool), "shift_forward")
        else:
            placed = local.tz_localize(self.zone, "NaT", "NaT")
        unclear = placed.isna() & local.notna()
        if unclear.any():
            raise IsoplethError(
                f"{self.table.origin}: {local[unclear][0]} came twice or not at all in {self.zone}, as the clocks "
                "changed. Write the times with their offsets, or set a `time_zone` with no summer time, such as "
                "Etc/GMT-1."
            )
        return placed.tz_convert(None).to_numpy("datetime64[s]")


def read_stamps(table: RawTable, columns: list[str], source: StationSource) -> Stamps:
    """The times that one column holds, or that several make up."""
    headed_as_date = role_of(columns[-1]) in ("date", "day")
    first = table.column(columns[0])
    if len(columns) == 1 and pyarrow.types.is_timestamp(first.type):
        codes, moments = pd.factorize(first.to_numpy(), use_na_sentinel=False)
        written = pd.DatetimeIndex(moments).round("s").to_numpy("datetime64[s]")
        has_offset = np.full(len(written), first.type.tz is not None)
        return Stamps(table, source.time_zone, codes, written, has_offset, False, headed_as_date, typed=True)

    codes, texts = _joined(table, columns, source)
    written = np.full(len(texts), "NaT", "datetime64[s]")
    has_offset = np.zeros(len(texts), bool)
    dates_only = True
    if not source.time_format:
        written, has_offset, dates_only = _read_iso(texts)
    remaining = [place for place in np.flatnonzero(np.isnat(written)).tolist() if texts[place]]
    unread = []
    for place in remaining:
        try:
            moment = parse_time(texts[place], source.time_format)
            has_offset[place] = moment.tzinfo is not None
            if moment.tzinfo:
                moment = moment.astimezone(UTC).replace(tzinfo=None)
        except (ValueError, OverflowError):
            unread.append(place)
            if source.impossible == "refuse" or len(unread) > _MOST_UNREAD:
                raise _unreadable(table, Words(codes, texts), unread[0], source) from None
            continue
        written[place] = moment
        dates_only = dates_only and not has_time_of_day(texts[place], source.time_format)
    if unread and np.isin(codes, unread).mean() > 0.5:
        raise _unreadable(table, Words(codes, texts), unread[0], source)
    return Stamps(table, source.time_zone, codes, written, has_offset, dates_only, headed_as_date)


def _unreadable(table: RawTable, times: Words, place: int, source: StationSource) -> IsoplethError:
    text = times.texts[place]
    remedy, time_format = remedy_for(text, times.texts, source.time_format)
    message = f"{table.at(np.argmax(times.codes == place))}: the time '{text[:60]}' {remedy}"
    if time_format:
        return MissingSettingError(message, "time_format", time_format)
    return IsoplethError(message)


def _read_iso(texts: list[str]) -> tuple[np.ndarray, np.ndarray, bool]:
    """The commonest spellings, all at once: their times (NaT for the rest), which are in UTC, and if all are dates."""
    cells = pyarrow.array(texts, pyarrow.string())
    if any(text.isdigit() for text in texts[:3]):  # as in 20241201 and 2024120106
        cells = pc.replace_substring_regex(cells, r"^((?:1[789]|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3")
        cells = pc.replace_substring_regex(
            cells, r"^((?:19|20)\d\d)(\d\d)(\d\d)(\d\d)(\d\d)?(\d\d)?$", r"\1-\2-\3T\4:\5:\6"
        )
        cells = pc.ascii_rtrim(cells, ":")
    is_iso = pc.match_substring_regex(cells, _ISO)
    cells = cells.filter(is_iso)
    places = np.flatnonzero(is_iso.to_numpy(zero_copy_only=False))
    written = np.full(len(texts), "NaT", "datetime64[s]")
    has_offset = np.zeros(len(texts), bool)
    try:
        written[places] = pc.ascii_rtrim(cells, "Z").cast(pyarrow.timestamp("s")).to_numpy()
    except pyarrow.ArrowInvalid:  # such as 30 February; read one by one, the culprit is found
        return written, has_offset, True
    has_offset[places] = pc.ends_with(cells, "Z").to_numpy(zero_copy_only=False)
    dates_only = bool((pc.binary_length(cells).to_numpy() == len("2024-12-01")).all())
    return written, has_offset, dates_only


def _joined(table: RawTable, columns: list[str], source: StationSource) -> Words:
    """One text from a date and a time of day, or from year, month, day, hour and minute."""
    parts = [words(table, heading, source.missing) for heading in columns]
    if len(parts) == 1:
        return parts[0]
    codes = np.zeros(table.row_count, np.int64)
    for part in parts:
        codes, _ = pd.factorize(codes * len(part.texts) + part.codes)
    _, examples = np.unique(codes, return_index=True)
    texts = [part.by_row()[examples].tolist() for part in parts]
    absent = [not all(cells) for cells in zip(*texts, strict=True)]
    if source.time_format:
        joined = [" ".join(cells) for cells in zip(*texts, strict=True)]
    else:
        joined = _date_and_clock(texts)
    return Words(codes, ["" if is_absent else text for text, is_absent in zip(joined, absent, strict=True)])


def _any_matches(pattern: str, texts: list[str]) -> bool:
    return any(map(re.compile(pattern).search, set(texts)))


def _date_and_clock(parts: list[list[str]]) -> list[str]:
    """The parts of each time, from the largest to the smallest, as one text."""
    if not _any_matches(r"^(?!\d{4}$).", parts[0]):  # all are years
        days = parts[2] if len(parts) > 2 else ["1"] * len(parts[0])
        triples = zip(parts[0], parts[1], days, strict=True)
        dates = [f"{year}-{month.zfill(2)}-{day.zfill(2)}" for year, month, day in triples]
        parts = [dates, *parts[3:]]
    written_dates, *clock = parts
    if not clock:
        return written_dates
    midnight = re.compile(r"[T ]00:00(:00)?$")
    dates = [midnight.sub("", date) for date in written_dates]
    if _any_matches(r"\d:\d|^\d{10,}$", dates):  # the other columns only repeat its hour
        return written_dates
    if _any_matches(r"\d{4}[-/.]\d|\d[-/.]\d{4}$|^\d{8}", clock[0]):  # or it only repeats their date
        return clock[0]
    if _any_matches(r"^\d{3,4}$", clock[0]):  # hours and minutes run together: 600 is 06:00
        clock[0] = [text.zfill(4) for text in clock[0]]
    return [
        f"{date} {':'.join(cell.zfill(2) for cell in cells[:3])}"
        for date, *cells in zip(dates, *clock, strict=True)
    ]
