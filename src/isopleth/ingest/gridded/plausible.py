"""Values as they come out of a file: their units applied, undeclared fill values masked, wrong units caught."""

import numpy as np

from isopleth.data.units import convert
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded.fields import Field

_CONFUSED = {"K": ("K", "degC"), "Pa": ("Pa", "hPa", "kPa"), "1": ("%",), "kg kg-1": ("g kg-1",)}
_MARKERS = (-999, -999.9, -9999, -9999.9, -99999, -32767, -32768, 9999, 99999, 32767, 65535)
_FILL = 1e19  # netCDF's default fill value is 1e37, and CMIP's 1e20


def _wrong_units(field: Field, raw: np.ndarray, units: str) -> IsoplethError:
    stated = f"its units are '{field.variable.units}'" if field.variable.units else "it states no units"
    return MissingSettingError(
        f"{field} runs from {np.nanmin(raw):.6g} to {np.nanmax(raw):.6g}, which looks like {units}, but {stated}. "
        f"Set `units` (--units '{field.name}={units}').",
        f"units.{field.name}",
        units,
    )


def check_possible(field: Field, values: np.ndarray, hint: str, *, drop: bool) -> None:
    """Refuse impossible values, or make them missing in place."""
    low, high = field.channel.possible
    impossible = (values < low - 2 * field.quantum) | (values > high + 2 * field.quantum)
    if drop:
        values[impossible] = np.nan
    elif impossible.any():
        raise IsoplethError(
            f"{field} gives {field.name} of {values[impossible][0]:.6g} {field.units}, which is impossible. {hint}; "
            "or, to store such values as missing, set `impossible` to drop (--set impossible=drop)."
        )


def _is_fraction(field: Field, most: float) -> bool:
    """Whether a relative humidity that is said to be in % is a fraction. The stratosphere is really that dry."""
    stratosphere = max(field.variable.levels, default=1000) <= 200
    in_percent = field.standard_name == "relative_humidity" and field.units == "%" and field.scale == 1
    return in_percent and not stratosphere and 0.1 < most < 1.5


def _refuse_other_units(field: Field, raw: np.ndarray) -> None:
    """Name the units in which impossible values would be possible, if there are any."""
    low, high = field.channel.possible
    for units in _CONFUSED.get(field.units, ()):
        least, most = convert(np.array([np.nanmin(raw), np.nanmax(raw)]), units, field.units)
        if low <= least and most <= high and np.nanmax(np.abs(raw)):
            raise _wrong_units(field, raw, units)


def clean(field: Field, raw: np.ndarray, *, drop: bool) -> np.ndarray:
    """Floats in canonical units, NaN where missing. `raw` is left as it is."""
    if raw.dtype.kind != "f":
        raw = raw.astype(np.float64)
    low, high = field.channel.possible
    least = float(np.fmin.reduce(raw, None))
    most = float(np.fmax.reduce(raw, None))
    if not field.vouched and _is_fraction(field, most):
        raise _wrong_units(field, raw, "1")
    values = raw
    if (field.scale, field.offset) != (1, 0):
        values = raw.astype(np.float64) * field.scale + field.offset
    out_of_range = least * field.scale + field.offset < low or most * field.scale + field.offset > high
    if not (out_of_range or max(-least, most) >= _FILL):
        return values
    is_marker = np.isin(raw.astype(np.float32), np.array(_MARKERS, np.float32))
    missing = (is_marker & ((values < low) | (values > high))) | ~(np.abs(raw) < _FILL)
    raw = np.where(missing, np.nan, raw)
    values = np.where(missing, np.nan, values)
    if not field.vouched and ((values < low) | (values > high)).any():
        _refuse_other_units(field, raw)
    check_possible(field, values, f"Set `units` (--units {field.name}=UNITS)", drop=drop)
    return values
