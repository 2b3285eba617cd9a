"""BUFR reports of stations, ships, radiosondes and aircraft as tables. pdbufr decodes them."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isopleth.errors import IsoplethError
from isopleth.ingest.stations.table import RawTable, from_frame

Report = dict[str, Any]  # a row of the table
Entries = list[tuple[str, Any]]  # the keys and values of a subset, in order; a missing value is None

ROWS_AT_ONCE = 20_000

# Categories of the WMO's table A.
_SURFACE = (0, 1)
_SOUNDING = 2
_AIRCRAFT = 4
# Descriptors of its table B.
_PERIOD_IN_HOURS = 4024
_PERIOD_IN_MINUTES = 4025
_AMOUNT_OF_RAIN = 13011

_DATE = ("year", "month", "day", "hour", "minute", "second")
_IDENTIFIERS = (
    "shipOrMobileLandStationIdentifier",
    "aircraftRegistrationNumberOrOtherIdentification",
    "aircraftFlightNumber",
    "marineObservingPlatformIdentifier",
    "buoyOrPlatformIdentifier",
    "icaoLocationIndicator",
    "wigosLocalIdentifierCharacter",
    "nationalStationNumber",
)
_WEATHER = ("airTemperature", "dewpointTemperature", "relativeHumidity", "windDirection", "windSpeed")
_AT_THE_SURFACE = (*_WEATHER, "nonCoordinatePressure", "pressureReducedToMeanSeaLevel", "3HourPressureChange")
_ALOFT = (*_WEATHER, "nonCoordinateGeopotential", "mixingRatio")
_VERTICAL = ("pressure", "flightLevel", "height", "geopotentialHeight")
_OF_A_LEVEL = (*_ALOFT, *_VERTICAL, "nonCoordinateGeopotentialHeight")
_STARTS_A_LEVEL = (*_VERTICAL, *_DATE, "latitude", "timePeriod")
_RAIN_HOURS = (1, 3, 6, 12, 24)


def read_bufr(path: Path, origin: str) -> Iterator[RawTable]:
    """Tables of reports at the surface, and tables of reports aloft."""
    held: dict[bool, list[Report]] = {False: [], True: []}  # by whether they are aloft
    other_count = 0
    first_row = 1
    for category, reports in _messages(path, origin):
        if category not in (*_SURFACE, _SOUNDING, _AIRCRAFT):
            other_count += len(reports)
            continue
        aloft = category not in _SURFACE
        held[aloft] += reports
        if len(held[aloft]) >= ROWS_AT_ONCE:
            yield _table(held[aloft], origin, first_row, aloft)
            first_row += len(held[aloft])
            held[aloft] = []
    tables = [_table(reports, origin, first_row, aloft) for aloft, reports in held.items() if reports]
    if tables:
        tables[0].dropped["another kind of BUFR report"] += other_count
    elif first_row == 1:
        raise IsoplethError(f"{origin} holds no BUFR report of a station, ship, radiosonde or aircraft.")
    yield from tables


def _messages(path: Path, origin: str) -> Iterator[tuple[int, list[Report]]]:
    """Each message's category and reports. Those of another category are not decoded, and are empty."""
    try:
        from eccodes import CodesInternalError
        from pdbufr.high_level_bufr.bufr import BufrFile
        from pdbufr.readers.flat import FlatReader
    except ImportError:
        raise IsoplethError(f"{origin} is BUFR, which needs pdbufr: pip install 'isopleth[bufr]'.") from None
    try:
        with BufrFile(str(path)) as file:
            for message in file:
                category = message["dataCategory"]
                if category not in (*_SURFACE, _SOUNDING, _AIRCRAFT):
                    yield category, [{}] * message["numberOfSubsets"]
                    message.close()
                    continue
                rain_in_hours = _rain_is_by_the_hour(message["expandedDescriptors"])
                reports: list[Report] = []
                for subset in FlatReader([]).read_records(
                    [message], "data", column_info=FlatReader.ColumnInfo()
                ):
                    entries = [(key.rpartition("#")[2], value) for key, value in subset.items()]
                    if category in _SURFACE:
                        reports.append(_surface_report(entries, rain_in_hours))
                    else:
                        reports += _levels(entries, category == _AIRCRAFT)
                yield category, reports
    except CodesInternalError as error:
        raise IsoplethError(
            f"{origin} cannot be decoded ({error}). If it was cut short, fetch it again; if it uses local tables, "
            "point ECCODES_DEFINITION_PATH at them."
        ) from None


def _table(reports: list[Report], origin: str, first_row: int, aloft: bool) -> RawTable:
    frame = pd.DataFrame(reports)
    numeric = frame.columns.difference(["station", "time"])
    frame[numeric] = frame[numeric].astype(float)
    frame["windDirection"] = frame["windDirection"].mask(frame["windDirection"] == 0)  # calm or variable
    table = from_frame(frame, origin, first_row)
    table.row_word = "report"
    table.aloft = aloft
    table.units = {"pressure": "Pa", "pressure_altitude": "m"}
    return table


def _rain_is_by_the_hour(descriptors: Any) -> bool:
    """Whether no amount of rain follows a period in minutes."""
    telling = (_PERIOD_IN_HOURS, _PERIOD_IN_MINUTES, _AMOUNT_OF_RAIN)
    codes = [int(code) for code in np.ravel(descriptors) if code in telling]
    return (_PERIOD_IN_MINUTES, _AMOUNT_OF_RAIN) not in itertools.pairwise(codes)


def _first_known(values: dict[str, Any], *keys: str) -> Any:
    return next((values[key] for key in keys if values.get(key) is not None), None)


def _station_time_and_position(values: dict[str, Any]) -> Report:
    position = {}
    for key in ("latitude", "longitude"):
        drift = values.get(f"{key}Displacement") or 0
        position[key] = None if values.get(key) is None else round(values[key] + drift, 5)
    return {"station": _identifier(values, **position), "time": _time(values), **position}


def _identifier(values: dict[str, Any], latitude: float | None, longitude: float | None) -> str | None:
    """The WMO's number, or else any other identifier, or else the position."""
    block = values.get("blockNumber")
    number = values.get("stationNumber")
    if block is not None and number is not None:
        return f"{block:02.0f}{number:03.0f}"
    names = [str(values[key]).strip() for key in _IDENTIFIERS if values.get(key) is not None]
    names = sorted(filter(None, names), key=lambda name: name == "SHIP")  # which many ships share
    if names:
        return names[0]
    if latitude is None or longitude is None:
        return None
    return f"{latitude:g}N {longitude:g}E"


def _time(values: dict[str, Any]) -> str | None:
    parts = [values.get(key) for key in _DATE[:4]] + [values.get(key) or 0 for key in _DATE[4:]]
    if None in parts:
        return None
    return "{:04.0f}-{:02.0f}-{:02.0f} {:02.0f}:{:02.0f}:{:02.0f}".format(*parts)


def _surface_report(entries: Entries, rain_in_hours: bool) -> Report:
    """Of a key that comes several times, the first value counts."""
    values: dict[str, Any] = {}
    for key, value in entries:
        values.setdefault(re.sub(r"At(2|10)M$", "", key), value)
    report = _station_time_and_position(values)
    report["elevation"] = _first_known(values, "heightOfStationGroundAboveMeanSeaLevel", "heightOfStation")
    report |= {key: values.get(key) for key in _AT_THE_SURFACE}
    rain = _rain_by_hours(entries, rain_in_hours)
    return report | {f"totalPrecipitation {hours}h": rain.get(hours) for hours in _RAIN_HOURS}


def _rain_by_hours(entries: Entries, rain_in_hours: bool) -> dict[int, float]:
    """Amounts of rain, by the period that their key names or that comes before them."""
    rain = {}
    period = None
    for key, value in entries:
        past = re.fullmatch(r"totalPrecipitationPast(\d+)Hours?", key)
        if key == "timePeriod":
            period = value
        elif value is None:
            continue
        elif past:
            rain[int(past[1])] = value
        elif key == "totalPrecipitationOrTotalWaterEquivalent" and rain_in_hours and period:
            rain[abs(period)] = value
    return rain


def _levels(entries: Entries, aircraft: bool) -> Iterator[Report]:
    """A row for each level. All of a sounding has the time of its launch, and each level its drifted position."""
    heights = ["nonCoordinateGeopotentialHeight", "geopotentialHeight", "flightLevel"]
    if aircraft or all(key != "pressure" for key, _ in entries):  # otherwise `height` is the launch site's
        heights.append("height")
    values: dict[str, Any] = {}
    for key, value in [*entries, ("pressure", None)]:  # the last entry closes the last level
        if key in _STARTS_A_LEVEL and values.keys() & set(_WEATHER):
            level = {name: values.pop(name, None) for name in _OF_A_LEVEL}
            if _first_known(level, *_WEATHER) is not None:
                height = _first_known(level, *heights)
                yield _station_time_and_position(values) | {
                    "pressure": level["pressure"],
                    "pressure_altitude": height if aircraft else None,
                    "geopotential_height": None if aircraft else height,
                    **{name: level[name] for name in _ALOFT},
                }
        values[key] = value
