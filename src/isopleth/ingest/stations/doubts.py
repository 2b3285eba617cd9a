"""Why values that are possible may yet be in other units than they are taken for."""

from typing import NamedTuple

import numpy as np

from isopleth.ingest.stations.spellings import REPORTED, plain

# Headings that come from models and their archives, where a wind is always in m/s.
_IN_METRES_A_SECOND = {
    plain(spelling)
    for name in ("u10", "v10", "si10")
    for spelling in (name, *REPORTED[name].aliases.split())
    if len(spelling) < 8
} | {"u", "v", "ua", "va"}


class Doubt(NamedTuple):
    reason: str  # follows the column's name in a message
    example: str  # of the units that the values may be in


def doubt_about(
    variable: str, name: str, stated: str | None, numbers: np.ndarray, counts: np.ndarray
) -> Doubt | None:
    """`name` is the column's plain name, `stated` its units, and `counts` how often it has each of `numbers`."""
    if not numbers.any():
        return None
    if stated and stated.startswith("0.1 ") and not _in_steps_of(1, numbers):
        return Doubt(f"has decimals, though its producer writes whole numbers of {stated}", stated[4:])
    is_percentage = variable in REPORTED and REPORTED[variable].units == "%"
    if is_percentage and stated != "1" and _are_several(numbers) and np.abs(numbers).max() <= 1.1:
        return Doubt("looks like a fraction, not a percentage", "1")
    if stated:
        return None
    doubt = _doubt_without_units(variable, name, numbers, counts)
    return doubt and Doubt(f"has no units, and {doubt.reason}", doubt.example)


def _in_steps_of(step: float, numbers: np.ndarray) -> bool:
    return bool(np.allclose(numbers / step, np.round(numbers / step), 0, 1e-3))


def _are_several(numbers: np.ndarray) -> bool:
    return bool(np.count_nonzero(numbers) >= 3)


def _doubt_without_units(variable: str, name: str, numbers: np.ndarray, counts: np.ndarray) -> Doubt | None:
    if variable == "pressure_altitude":
        return Doubt("the altitude of an aircraft aloft may be in m or ft", "ft")
    if variable == "tp":
        return _doubt_about_rain(name, numbers)
    if variable not in REPORTED:
        return None
    units = REPORTED[variable].units
    several = _are_several(numbers)
    whole = _in_steps_of(1, numbers)
    if units == "K" and whole and sum([several, numbers.min() < 220, name not in (variable, "tas")]) > 1:
        return Doubt("its whole numbers may be kelvin or tenths of a degree Celsius", "0.1 degC")
    if units == "m s-1" and name not in _IN_METRES_A_SECOND and (name != "ff" or whole):
        return Doubt("a wind may be in m/s, km/h, knots or tenths of these", "km/h")
    if units == "degree" and several and numbers.max() <= 36 and not _in_steps_of(5, numbers):
        return Doubt("looks like tens of degrees", "10 degree")
    if units == "%" and name != variable and several and counts[numbers < 5].sum() > counts.sum() / 4:
        return Doubt("is too often near zero for a humidity; RH is rain in some tables", "%")
    if variable == "ptend" and (name != variable or not whole):
        return Doubt("a change of pressure may be in Pa, hPa or tenths of that", "hPa")
    if variable == "z" and name not in ("z", "geopotential"):
        return Doubt("may be a height in m or a geopotential", "m")
    return None


def _doubt_about_rain(name: str, numbers: np.ndarray) -> Doubt | None:
    if not _are_several(numbers):
        return None
    if numbers.max() < 0.1:
        return Doubt("is too slight for mm: it may be in m or a rate", "kg m-2 s-1")
    if name == "tp":
        return None
    if _in_steps_of(1, numbers):
        return Doubt("its whole numbers may be mm or tenths of a mm", "0.1 mm")
    if numbers.max() < 8 and _in_steps_of(0.01, numbers) and not _in_steps_of(0.05, numbers):
        return Doubt("its hundredths suggest inches", "inch")
    return None
