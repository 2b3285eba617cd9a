"""Times in a NetCDF or Zarr dataset: which variable holds them, and their value in seconds since 1970."""

import math
import re
from dataclasses import dataclass

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from isopleth.data.calendar import DAY, HOUR, UNITS, Calendar
from isopleth.data.units import conversion
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded import limits

_DIGITS = "day as %Y%m%d"
_ORIGIN_NAMES = ("forecast_reference_time", "reftime", "init_time", "forecast_initial_time")
_LEAD_NAMES = (
    "step",
    "forecast_period",
    "lead_time",
    "leadtime",
    "prediction_timedelta",
    "lead",
    "lead_hours",
)
_BESIDE_A_START = ("prediction_timedelta", "lead_hours")  # WeatherBench's layout, and ours


@dataclass(frozen=True)
class Records:
    """A variable's records, flattened over `dims`. `positions` are their flat indices."""

    dims: tuple[str, ...]
    calendar: str
    positions: np.ndarray
    times: np.ndarray
    bounds: np.ndarray | None
    origins: np.ndarray | None


def spelled_dates(name: str, variable: xr.Variable) -> xr.Variable:
    """Times in the spellings that need no guess, as dates: ISO text, 20200131, and times with a zone."""
    if variable.ndim != 1 or not 0 < variable.size <= limits.TIMES:
        return variable
    named = name.lower() in ("time", "times", "date", "valid_time") and "units" not in variable.attrs
    if not named and not getattr(variable.dtype, "tz", None):
        return variable
    if getattr(variable.dtype, "tz", None):
        dates = pd.DatetimeIndex(variable.data)
    elif variable.dtype.kind in "iuSUOT":
        text = pd.Series(variable.values.astype(str)).str.replace("_", "T")  # WRF's spelling
        if not text.str.match(r"[12]\d{3}(-\d\d-\d\d|\d{4}$)").all() or holds_dates(variable):
            return variable
        dates = pd.DatetimeIndex(pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce"))
    else:
        return variable
    return variable if dates.hasnans else xr.Variable(variable.dims, dates.tz_convert(None).values)


def holds_dates(variable: xr.Variable) -> bool:
    if variable.dtype.kind == "O" and 0 < variable.size <= limits.TIMES and not variable.attrs.get("units"):
        return isinstance(variable[(0,) * variable.ndim].values.item(), cftime.datetime)
    units = str(variable.attrs.get("units", ""))
    return variable.dtype.kind == "M" or " since " in units.lower() or units.startswith(_DIGITS)


def _rounded(seconds: np.ndarray, resolution: float) -> np.ndarray:
    """Whole seconds; or, where single precision blurred them, the roundest times within the blur."""
    for step in (3600, 1800, 900, 600, 300, 60):
        snapped = np.round(seconds / step) * step
        if resolution > 1 and not (np.abs(snapped - seconds) > resolution / 2).any():
            return snapped
    return np.round(seconds)


def _in_months_or_digits(values: np.ndarray, units: str, calendar: Calendar) -> np.ndarray | None:
    """`months since` means calendar months to all who write it. CDO writes 20200131.5 for `day as %Y%m%d.%f`."""
    if units.startswith(_DIGITS):
        month, day = np.divmod(values.astype(float), 100)
        return (
            calendar.month_starts((month // 100 * 12 + month % 100 - 1).astype(int))
            + np.round((day - 1) * 1440) * 60
        )
    if since := re.fullmatch(r"(month|year)s? since (\d{1,4})-(\d\d?)(?:-(\d\d?))?.*", units):
        count, part = np.divmod(values.astype(float) * (12 if since[1] == "year" else 1), 1)
        months = count.astype(int) + 12 * int(since[2]) + int(since[3]) - 1
        first, last = calendar.month_starts(months), calendar.month_starts(months + 1)
        return first + np.round(part * (last - first)) + DAY * (int(since[4] or 1) - 1)
    return None


def _dates(name: str, variable: xr.Variable, attrs: dict) -> tuple[xr.Variable, str]:
    """Seconds since 1970, as floats so that a missing time is NaN, and their calendar."""
    limits.check(f"the length of '{name}'", variable.size, 2 * limits.TIMES)
    values = variable.values
    if values.dtype.kind == "M":
        seconds = np.round((values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        return xr.Variable(variable.dims, seconds), "standard"
    if values.dtype.kind == "O":
        calendar = values.flat[0].calendar
        seconds = np.round(np.asarray(cftime.date2num(values, UNITS, calendar), float))
        return xr.Variable(variable.dims, seconds), Calendar(calendar).name
    units, calendar = str(attrs.get("units", "")), str(attrs.get("calendar", "standard")).lower()
    calendar = {"360": "360_day", "365": "noleap"}.get(calendar, calendar)
    try:
        if (counted := _in_months_or_digits(values, units, Calendar(calendar))) is not None:
            return xr.Variable(variable.dims, counted.astype(float)), Calendar(calendar).name
        nano = units.startswith("nanoseconds")  # which xarray writes, and cftime does not read
        zero, one = cftime.num2date([0, 1], units.replace("nanoseconds", "seconds"), calendar)
        factor = (one - zero).total_seconds() * (1e-9 if nano else 1)
        seconds = float(cftime.date2num(zero, UNITS, calendar)) + values.astype(float) * factor
    except (ValueError, TypeError, OverflowError) as error:
        raise IsoplethError(
            f"'{name}' has units '{units}' in the calendar '{calendar}', which give no dates ({error}). "
            "Rewrite it in CF form, such as 'hours since 2000-01-01'."
        ) from error
    seconds = np.where(np.abs(seconds) < 2.5e11, seconds, np.nan)  # beyond the year 9999 lie fill values
    blur = float(np.spacing(np.nanmax(np.abs(values), initial=0))) if values.dtype == np.float32 else 0.0
    return xr.Variable(variable.dims, _rounded(seconds, blur * factor)), Calendar(calendar).name


def _lead(name: str, variable: xr.Variable) -> xr.Variable:
    limits.check(f"the length of '{name}'", variable.size, limits.TIMES)
    if variable.dtype.kind == "m":
        return xr.Variable(variable.dims, variable.values / np.timedelta64(1, "s"))
    line = conversion(str(variable.attrs.get("units", "")), "s")
    if line is None:
        raise IsoplethError(f"the lead time '{name}' has no units of time, so the valid times are unknown.")
    return xr.Variable(variable.dims, np.round(variable.values.astype(float) * line[0]))


def _named(coords: dict[str, xr.Variable], standard_name: str, names: tuple[str, ...]) -> str | None:
    found = [n for n, v in coords.items() if v.attrs.get("standard_name") == standard_name]
    return next(iter(found + [n for n in coords if n.lower() in names]), None)


def is_start(name: str, time: xr.Variable, lead: str) -> bool:
    """Whether the only time beside one selected lead is the forecast's start, as it was before the selection."""
    if name == "valid_time":
        return False
    return lead in _BESIDE_A_START or time.attrs.get("standard_name") != "time"


def _whole_intervals(starts: np.ndarray, ends: np.ndarray, calendar: Calendar) -> np.ndarray:
    """Some bounds name the last second, hour or day within an interval. These are the first seconds after it."""
    ends = ends + (ends % 60 == 59)
    ends = ends + 60 * ((ends % HOUR == HOUR - 60) & (ends - starts >= HOUR - 60) & (starts % HOUR == 0))
    ends = np.where(
        (starts % DAY == 0) & (ends - starts >= 18 * HOUR) & (ends - starts < DAY), starts + DAY, ends
    )
    if (long := ends - starts >= 27 * DAY).any():
        first, after = (
            calendar.month_starts(calendar.months(starts)),
            calendar.month_starts(calendar.months(ends) + 1),
        )
        ends = np.where(long & (starts == first) & (after - ends <= DAY), after, ends)
    return ends


def _bounds(
    dataset: xr.Dataset,
    name: str,
    time: xr.Variable,
    positions: np.ndarray,
    times: np.ndarray,
    calendar: Calendar,
) -> np.ndarray | None:
    """Tools that cut files often lose the attribute that points to the bounds, so those are found by name too."""
    linked = time.attrs.get("bounds") or time.encoding.get("bounds")
    for edges in (linked, *(f"{stem}_{end}" for stem in (name, "time") for end in ("bnds", "bounds"))):
        if edges in dataset.variables and (stated := dataset.variables[edges]).size == 2 * time.size:
            stated = stated.transpose(*time.dims, ...) if set(time.dims) <= set(stated.dims) else stated
            pairs = np.sort(
                _dates(
                    str(edges),
                    stated,
                    time.attrs | stated.attrs | {"calendar": time.attrs.get("calendar", "standard")},
                )[0].values.reshape(-1, 2)[positions]
            )
            starts, ends = pairs.T
            near = (times >= 2 * starts - ends) & (times <= 2 * ends - starts)  # else their units were lost
            if near.all() and (ends > starts).any():
                starts = starts.astype(np.int64)
                return np.stack([starts, _whole_intervals(starts, ends.astype(np.int64), calendar)], 1)
    return None


def find_records(
    dataset: xr.Dataset, coords: dict[str, xr.Variable], given: str | None, calendar: str | None
) -> Records | None:
    """The valid times among a variable's coordinates, or None if it has no time."""
    dated = {name: variable for name, variable in coords.items() if holds_dates(variable)}
    if given in coords and given not in dated:
        raise IsoplethError(f"'{given}' holds no dates: it needs units such as 'hours since 2000-01-01'.")
    if not dated:
        return None
    for name in dated if calendar else ():
        dated[name] = dated[name].copy(deep=False)
        dated[name].attrs["calendar"] = calendar
    origin = _named(dated, "forecast_reference_time", _ORIGIN_NAMES)
    lead = _named({n: v for n, v in coords.items() if n not in dated}, "forecast_period", _LEAD_NAMES)
    others = sorted(
        (name for name in dated if name != origin),
        key=lambda n: (n != "valid_time", -dated[n].ndim, dated[n].attrs.get("standard_name") != "time"),
    )
    valid = given if given in dated else next(iter(others), None)
    if valid and lead and not set(coords[lead].dims) <= set(dated[valid].dims):
        origin, valid = valid, None  # a time that does not vary with the lead is the forecast's start
    elif (
        valid and lead and not (origin or given or coords[lead].ndim) and is_start(valid, dated[valid], lead)
    ):
        origin, valid = valid, None

    name = valid or origin or ""
    times, calendar = _dates(name, dated[name], dated[name].attrs)
    origins = None
    if valid is None and lead:
        leads = _lead(lead, coords[lead])
        limits.check("the number of times", math.prod({**times.sizes, **leads.sizes}.values()), limits.TIMES)
        origins, times = times, times + leads
    elif valid and origin:
        origins = _dates(origin, dated[origin], dated[origin].attrs)[0]
    elif lead:
        origins = times - _lead(lead, coords[lead])
    limits.check("the number of times", times.size, limits.TIMES)

    flat = times.values.ravel()
    positions = np.flatnonzero(np.isfinite(flat))
    bounds = (
        _bounds(dataset, name, dated[name], positions, flat[positions], Calendar(calendar)) if valid else None
    )
    starts = None
    if origins is not None and set(origins.dims) <= set(times.dims):
        starts = origins.set_dims(times.sizes).transpose(*times.dims).values.ravel()[positions]
        starts = starts.astype(np.int64) if np.isfinite(starts).all() else None
    dims = tuple(map(str, times.dims))
    return Records(dims, calendar, positions, flat[positions].astype(np.int64), bounds, starts)
