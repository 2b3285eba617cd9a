"""Times in a NetCDF or Zarr dataset: which variable holds them, and their value in seconds since 1970."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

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
        year_and_month, day = np.divmod(values.astype(float), 100)
        months = year_and_month // 100 * 12 + year_and_month % 100 - 1
        return calendar.month_starts(months.astype(int)) + np.round((day - 1) * 1440) * 60
    since = re.fullmatch(r"(month|year)s? since (\d{1,4})-(\d\d?)(?:-(\d\d?))?.*", units)
    if since is None:
        return None
    unit, year, month, first_day = since.groups("1")
    count, fraction = np.divmod(values.astype(float) * {"month": 1, "year": 12}[unit], 1)
    months = count.astype(int) + 12 * int(year) + int(month) - 1
    first = calendar.month_starts(months)
    after = calendar.month_starts(months + 1)
    return first + np.round(fraction * (after - first)) + DAY * (int(first_day) - 1)


def _counted(values: np.ndarray, units: str, calendar: str) -> np.ndarray:
    """Seconds since 1970 of numbers in units such as `hours since 2000-01-01`."""
    in_months = _in_months_or_digits(values, units, Calendar(calendar))
    if in_months is not None:
        return in_months.astype(float)
    zero, one = cftime.num2date([0, 1], units.replace("nanoseconds", "seconds"), calendar)
    factor = (one - zero).total_seconds()
    if units.startswith("nanoseconds"):  # which xarray writes, and cftime does not read
        factor *= 1e-9
    seconds = float(cftime.date2num(zero, UNITS, calendar)) + values.astype(float) * factor
    seconds = np.where(np.abs(seconds) < 2.5e11, seconds, np.nan)  # beyond the year 9999 lie fill values
    blur = 0.0
    if values.dtype == np.float32:
        blur = float(np.spacing(np.nanmax(np.abs(values), initial=0)))
    return _rounded(seconds, blur * factor)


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
    units = str(attrs.get("units", ""))
    calendar = str(attrs.get("calendar", "standard")).lower()
    calendar = {"360": "360_day", "365": "noleap"}.get(calendar, calendar)
    try:
        seconds = _counted(values, units, calendar)
    except (ValueError, TypeError, OverflowError) as error:
        raise IsoplethError(
            f"'{name}' has units '{units}' in the calendar '{calendar}', which give no dates ({error}). "
            "Rewrite it in CF form, such as 'hours since 2000-01-01'."
        ) from error
    return xr.Variable(variable.dims, seconds), Calendar(calendar).name


def _lead(name: str, variable: xr.Variable) -> xr.Variable:
    limits.check(f"the length of '{name}'", variable.size, limits.TIMES)
    if variable.dtype.kind == "m":
        return xr.Variable(variable.dims, variable.values / np.timedelta64(1, "s"))
    line = conversion(str(variable.attrs.get("units", "")), "s")
    if line is None:
        raise IsoplethError(f"the lead time '{name}' has no units of time, so the valid times are unknown.")
    return xr.Variable(variable.dims, np.round(variable.values.astype(float) * line[0]))


def _named(coords: dict[str, xr.Variable], standard_name: str, names: tuple[str, ...]) -> str | None:
    by_standard_name = [n for n, v in coords.items() if v.attrs.get("standard_name") == standard_name]
    return next(iter(by_standard_name + [n for n in coords if n.lower() in names]), None)


def is_start(name: str, time: xr.Variable, lead: str) -> bool:
    """Whether the only time beside one selected lead is the forecast's start, as it was before the selection."""
    if name == "valid_time":
        return False
    return lead in _BESIDE_A_START or time.attrs.get("standard_name") != "time"


def _whole_intervals(starts: np.ndarray, ends: np.ndarray, calendar: Calendar) -> np.ndarray:
    """Some bounds name the last second, hour or day within an interval. These are the first seconds after it."""
    ends = ends + (ends % 60 == 59)
    ends = ends + 60 * ((ends % HOUR == HOUR - 60) & (ends - starts >= HOUR - 60) & (starts % HOUR == 0))
    most_of_a_day = (starts % DAY == 0) & (ends - starts >= 18 * HOUR) & (ends - starts < DAY)
    ends = np.where(most_of_a_day, starts + DAY, ends)
    long = ends - starts >= 27 * DAY
    if long.any():
        first = calendar.month_starts(calendar.months(starts))
        after = calendar.month_starts(calendar.months(ends) + 1)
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
    usual = [f"{stem}_{suffix}" for stem in (name, "time") for suffix in ("bnds", "bounds")]
    for candidate in (linked, *usual):
        edges = dataset.variables.get(candidate)
        if edges is None or edges.size != 2 * time.size:
            continue
        if set(time.dims) <= set(edges.dims):
            edges = edges.transpose(*time.dims, ...)
        attrs = time.attrs | edges.attrs | {"calendar": time.attrs.get("calendar", "standard")}
        seconds = _dates(str(candidate), edges, attrs)[0].values
        starts, ends = np.sort(seconds.reshape(-1, 2)[positions]).T
        near = (times >= 2 * starts - ends) & (times <= 2 * ends - starts)  # else their units were lost
        if near.all() and (ends > starts).any():
            starts = starts.astype(np.int64)
            return np.stack([starts, _whole_intervals(starts, ends.astype(np.int64), calendar)], 1)
    return None


class _TimeNames(NamedTuple):
    """The coordinates that hold the valid time, the start of the forecast and the lead."""

    valid: str | None
    origin: str | None
    lead: str | None


def _time_names(
    coords: dict[str, xr.Variable], dated: dict[str, xr.Variable], setting: str | None
) -> _TimeNames:
    origin = _named(dated, "forecast_reference_time", _ORIGIN_NAMES)
    lead = _named({n: v for n, v in coords.items() if n not in dated}, "forecast_period", _LEAD_NAMES)

    def preference(name: str) -> tuple[bool, int, bool]:
        return name != "valid_time", -dated[name].ndim, dated[name].attrs.get("standard_name") != "time"

    valid = setting
    if setting not in dated:
        valid = min((name for name in dated if name != origin), key=preference, default=None)
    if valid and lead:
        same_at_all_leads = not set(coords[lead].dims) <= set(dated[valid].dims)
        beside_one_lead = not (origin or setting or coords[lead].ndim)
        if same_at_all_leads or (beside_one_lead and is_start(valid, dated[valid], lead)):
            return _TimeNames(None, valid, lead)
    return _TimeNames(valid, origin, lead)


def find_records(
    dataset: xr.Dataset, coords: dict[str, xr.Variable], setting: str | None, calendar: str | None
) -> Records | None:
    """The valid times among a variable's coordinates, or None if it has no time.

    `setting` is the user's name for the time axis, and `calendar` overrides the file's.
    """
    dated = {name: variable for name, variable in coords.items() if holds_dates(variable)}
    if setting in coords and setting not in dated:
        raise IsoplethError(f"'{setting}' holds no dates: it needs units such as 'hours since 2000-01-01'.")
    if not dated:
        return None
    if calendar:
        for name in dated:
            dated[name] = dated[name].copy(deep=False)
            dated[name].attrs["calendar"] = calendar
    valid, origin, lead = _time_names(coords, dated, setting)

    name = valid or origin or ""
    times, calendar = _dates(name, dated[name], dated[name].attrs)
    origins = None
    if valid is None and lead:
        leads = _lead(lead, coords[lead])
        limits.check("the number of times", math.prod({**times.sizes, **leads.sizes}.values()), limits.TIMES)
        origins = times
        times = times + leads
    elif valid and origin:
        origins = _dates(origin, dated[origin], dated[origin].attrs)[0]
    elif lead:
        origins = times - _lead(lead, coords[lead])
    limits.check("the number of times", times.size, limits.TIMES)

    flat = times.values.ravel()
    positions = np.flatnonzero(np.isfinite(flat))
    bounds = None
    if valid:
        bounds = _bounds(dataset, name, dated[name], positions, flat[positions], Calendar(calendar))
    starts = None
    if origins is not None and set(origins.dims) <= set(times.dims):
        starts = origins.set_dims(times.sizes).transpose(*times.dims).values.ravel()[positions]
        starts = starts.astype(np.int64) if np.isfinite(starts).all() else None
    dims = tuple(map(str, times.dims))
    return Records(dims, calendar, positions, flat[positions].astype(np.int64), bounds, starts)
