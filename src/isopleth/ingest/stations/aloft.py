"""Reports of radiosondes and aircraft: telling them from a station's, and the level of each."""

import re

import numpy as np
import pandas as pd
import pyarrow

from isopleth.data.units import GRAVITY
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.stations.cells import words
from isopleth.ingest.stations.columns import ColumnFinder
from isopleth.ingest.stations.numbers import NumberColumn
from isopleth.ingest.stations.producers import Meaning
from isopleth.ingest.stations.spellings import split_heading
from isopleth.ingest.stations.stated_units import line_to
from isopleth.ingest.stations.table import Rows

_HIGHEST_HPA = 1_200  # a larger pressure is in Pa
_SENSOR_HEIGHTS = (1.25, 1.5, 2, 10)  # m
_GAS_CONSTANT = 287.05287  # J kg-1 K-1, of the ICAO standard atmosphere


def _roughly(finder: ColumnFinder, heading: str) -> np.ndarray:
    """A column's numbers, well enough to tell what it is. Any other cell is NaN."""
    column = finder.table.column(heading)
    if pyarrow.types.is_floating(column.type):
        numbers = column.to_numpy()
    else:
        codes, texts = words(finder.table, heading)
        numbers = np.array([_float_or_nan(text) for text in texts])[codes]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _float_or_nan(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return np.nan


def _known(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _fraction_varying(finder: ColumnFinder, values: np.ndarray, by: float) -> float:
    """The fraction of stations that have three or more values, which vary `by` more than so much.

    The odd wrong value does not count.
    """
    known = _known(values)
    if not len(known) or known.max() <= known.min() + by:
        return 0.0
    heading = finder.column("station")
    stations = words(finder.table, heading).by_row() if heading else np.zeros(len(values))
    by_station = pd.Series(values).groupby(stations)
    spread = by_station.quantile(0.8) - by_station.quantile(0.2)
    return float(((spread > by) & (by_station.nunique() >= 3)).mean())


def level_columns(finder: ColumnFinder) -> dict[str, NumberColumn]:
    """The columns that give a report's level, by role. A table of surface reports has none."""
    named = finder.named
    height = finder.column("height")
    altitude = finder.column("altitude")
    pressure_altitude = finder.column("pressure_altitude")
    level = finder.column("pressure" if named.pressure else "level")
    pressure = level or finder.column("pressure")  # the latter may be the pressure at a station
    if not (level or named.altitude or pressure_altitude or finder.table.aloft):
        if named.height:
            return {}
        if not (pressure and _are_levels(finder, pressure, bool(height))):
            _refuse_climbing(finder, altitude or height)
            return {}

    if height and not altitude and not named.height:
        names = {split_heading(height).name, finder.table.standard_names.get(height)}
        if names & {"altitude", "alt", "height", "hght", "hgt"}:  # the report's own, and not the ground's
            altitude = height
    headings = {"pressure_altitude": pressure_altitude, "altitude": altitude, "pressure": pressure}
    columns = {role: _level_column(finder, role, heading) for role, heading in headings.items() if heading}
    if not columns:
        raise IsoplethError(
            f"{finder.lacks('pressure or altitude for its reports aloft')} Set `columns.pressure`."
        )
    return columns


def _level_column(finder: ColumnFinder, role: str, heading: str) -> NumberColumn:
    units = finder.units(heading)
    if not units and split_heading(heading).name == "flightlevel":
        units = "hft"
    if not units and role == "pressure" and (_roughly(finder, heading) > _HIGHEST_HPA).any():
        units = "Pa"
    return NumberColumn(heading, Meaning(role, units, label=heading, columns=[heading]))


def _are_levels(finder: ColumnFinder, heading: str, has_height: bool) -> bool:
    """Whether pressures vary at one station as no weather could, or lie above the mountains."""
    hpa = _roughly(finder, heading)
    if (hpa > _HIGHEST_HPA).sum() > len(_known(hpa)) / 2:
        hpa = hpa / 100
    hpa = np.where((hpa >= 1) & (hpa <= 1_120) & (hpa != 999.9), hpa, np.nan)
    units = (finder.units(heading) or "").lower()
    if units in ("kpa", "inhg", "m", "ft") or not (hpa >= 120).any():
        return False
    if np.median(_known(hpa)) < 520:
        return True
    if has_height and not finder.column("station"):  # unnamed stations, of which some may be on mountains
        return False
    return _fraction_varying(finder, hpa, by=100) > 0.5


def _refuse_climbing(finder: ColumnFinder, heading: str | None) -> None:
    if heading and _climbs(finder, heading):
        raise MissingSettingError(
            f"{finder.table.origin}: '{heading}' does not look like the height of surface stations. If the reports "
            "were made aloft, by an aircraft or a radiosonde, name it in `columns.altitude`; if not, in "
            "`columns.height`.",
            "columns",
            {"altitude": heading},
        )


def _climbs(finder: ColumnFinder, heading: str) -> bool:
    """Whether a column of heights may be an aircraft's or a balloon's."""
    if re.search("(?i)aircraft|flight|sonde", " ".join(finder.headings)):
        return True
    scale, _ = line_to(finder.units(heading) or "m", "m") or (1, 0)
    with np.errstate(over="ignore"):
        metres = _roughly(finder, heading) * scale
    metres[(metres <= -500) | (metres == 9999) | (metres == 9999.9) | (metres > 99_000)] = np.nan
    known = _known(metres)
    if not len(known):
        return False
    if known.max() > 5_500 and (np.median(known) > 5_500 or np.quantile(known, 0.8) > 6_500):
        return True
    if not finder.column("station"):
        return False
    if _fraction_varying(finder, metres, by=500) > 0:
        return True
    latitude = finder.column("latitude")
    if latitude is None or np.median(known) <= 1_000:
        return False
    return _fraction_varying(finder, _roughly(finder, latitude), by=0.1) > 0.5


def is_no_height(finder: ColumnFinder, heading: str) -> bool:
    """`alti` or `alt` may be an altimeter's setting, in inHg or hPa, and `height` that of the sensor on its mast."""
    name = split_heading(heading).name
    units = (finder.units(heading) or "").lower()
    if finder.named.height or finder.table.standard_names.get(heading):
        return False
    if name not in ("alti", "alt", "height"):
        return False
    values = _roughly(finder, heading)
    known = _known(values)
    if name == "height":
        return bool(np.isin(known, _SENSOR_HEIGHTS).all())
    if units:
        return units in ("inhg", "in", "hpa", "mb", "mbar", "pa")
    if ((known >= 26) & (known <= 33)).all():
        return bool((known % 1).any())
    return bool(((known >= 900) & (known <= 1_090)).all()) and _fraction_varying(finder, values, by=0) > 0.5


def set_levels(rows: Rows) -> None:
    """Turn the columns that `level_columns` gave, if any, into `pressure`, `height` and `aloft`."""
    unknown = np.full(len(rows["height"]), np.nan)
    pressure = rows.pop("pressure", unknown)
    altitude = rows.pop("altitude", unknown)
    if "pressure_altitude" in rows:
        pressure = np.where(np.isnan(pressure), standard_pressure(rows.pop("pressure_altitude")), pressure)
    rows["pressure"] = pressure
    rows["aloft"] = ~np.isnan(pressure) | ~np.isnan(altitude)
    rows["height"] = np.where(rows["aloft"], altitude, rows["height"])


def standard_pressure(metres: np.ndarray) -> np.ndarray:
    """The pressure in hPa that a pressure altitude stands for, by the ICAO standard atmosphere, up to 20 km."""
    in_troposphere = metres.clip(max=11_000)
    in_stratosphere = (metres - 11_000).clip(min=0)
    exponent = GRAVITY / (_GAS_CONSTANT * 0.0065)
    below = 1013.25 * (1 - 0.0065 * in_troposphere / 288.15) ** exponent
    return below * np.exp(-GRAVITY * in_stratosphere / (_GAS_CONSTANT * 216.65))
