"""Unit conversion: UDUNITS, after mending the spellings that it refuses or misreads."""

import functools
import re
from typing import Any

import cf_units

GRAVITY = 9.80665  # m s-2, the WMO's value, by which ECMWF defines geopotential height

# Keys are in lower case, without spaces or underscores. UDUNITS takes C for coulombs, F for farads,
# mb for millibarns, kt for kilotonnes and "degrees C" for an angle times a charge.
_SPELLINGS = {
    "degC": "c °c ºc ℃ degc deg.c degreec degreesc celsius degcelsius degreecelsius degreescelsius centigrade "
    "degreescentigrade gradencelsius",
    "degF": "f °f degf degreef degreesf fahrenheit degreesfahrenheit",
    "K": "k °k degk degreek degreesk kelvin degreeskelvin",
    "hPa": "hpa mb mbar millibar millibars hectopascal hectopascals",
    "Pa": "pa pascal pascals",
    "kPa": "kpa",
    "1": "(0-1) 0-1 [0-1] 0..1 fraction proportion dimensionless unitless ~ -",
    "%": "percent percentage pct",
    "m": "m gpm meter meters metre metres mofwaterequivalent masl ma.s.l.",
    "mm": "millimeters millimetres",
    "inch": "in inches",
    "ft": "feet fasl",
    "m s-1": "m/s ms-1 mps m/sec",
    "knot": "kt kts kn knots",
    "km h-1": "kph kmh km/h",
    "mile h-1": "mph",
    "mm day-1": "mm/d mm/day mmd-1",
    "degree": "° deg degree degrees degreetrue degreestrue degtrue",
}
_ALIASES = {spelling: units for units, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_SHOUTED = re.compile(
    r"\b(?:[CMK]M|FT|HR|DAY|KG|(?<=/)[HS]|[MG](?=/))\b"
)  # MM is no megametre, nor /H a henry

# How tables word a scale in front of their units.
_SCALES = {
    r"tenths(?: of)?(?: an?\b)?|1/10|0[.,]1": 0.1,
    r"hundredths(?: of)?(?: an?\b)?|1/100|0[.,]01": 0.01,
    r"tens(?: of)?|10(?:'?s(?= ))?(?: of)?|de[ck]a(?=deg)": 10.0,
}

# Quantities that meteorology treats as one, with the factor that takes the first to the second.
_EQUIVALENT = (("kg m-2", "mm", 1.0), ("kg m-2 s-1", "mm s-1", 1.0), ("m2 s-2", "m", 1 / GRAVITY))


def _parse(units: str) -> cf_units.Unit:
    text = _ALIASES.get(re.sub(r"[\s_]", "", units).lower(), units.strip().replace("**", ""))
    text = _SHOUTED.sub(lambda word: word[0].lower(), text)
    text = re.sub(r"/ ?(\d+) ?(h|hr|min|d|day)$", r"/(\1 \2)", text)  # mm/3h is not (mm/3) h
    with cf_units.suppress_errors():
        try:
            return cf_units.Unit(text)
        except ValueError:
            return cf_units.Unit("unknown")


def split_scale(units: str) -> tuple[float, str]:
    """The factor and the rest of units such as `tenths of a mm`, `0,1 °C` or `10's deg`. Others have the factor 1."""
    for words, factor in _SCALES.items():
        match = re.fullmatch(
            rf"(?:in )?(?>{words}) ?(?!e[-+\d])((?:[^\W\d]|[°%]).*)", units.strip(), re.IGNORECASE
        )
        if match:
            return factor, match[1]
    return 1.0, units


@functools.cache
def conversion(stated: str, wanted: str) -> tuple[float, float] | None:
    """(scale, offset) such that wanted = stated × scale + offset, or None if the units do not convert.

    A kilogram of water a square metre is a millimetre, and geopotential over gravity is height.
    """
    if stated.strip() == wanted.strip():
        return 1.0, 0.0
    factor, base = split_scale(stated)
    scaled = re.fullmatch(r"\s*(\d*\.?\d+(?:e-?\d+)?+)[\s*]*([^\d\s*./-].*)", stated)
    if factor == 1 and scaled:
        factor = float(scaled[1])
        base = scaled[2]
    if base != stated:  # UDUNITS would lose the offset of 0.1 degC
        line = conversion(base, wanted)
        return line and (float(f"{factor * line[0]:.14g}"), line[1])
    source = _parse(stated)
    target = _parse(wanted)
    if source.is_convertible(target):
        # UDUNITS also converts reciprocals, such as s m-1 to m s-1, which no scale and offset can.
        if not (source / target).is_dimensionless():
            return None
        offset = float(source.convert(0.0, target))
        scale = (source.convert(1e6, target) - offset) / 1e6
        if scale <= 0:  # a dash before the units is a slip, and must not turn the values over
            return None
        return float(f"{scale:.14g}"), float(f"{offset:.14g}")
    for first, second, factor in _EQUIVALENT:
        for near, far, scale in ((first, second, factor), (second, first, 1 / factor)):
            if source.is_convertible(near) and target.is_convertible(far):
                before = conversion(stated, near)
                after = conversion(far, wanted)
                if before and after:
                    return before[0] * scale * after[0], 0.0
    return None


def convert(values: Any, stated: str, wanted: str) -> Any:
    """Numbers or arrays in the wanted units. Raises ValueError, for the caller to name its file."""
    line = conversion(stated, wanted)
    if line is None:
        raise ValueError(f"'{stated}' cannot be converted to '{wanted}'")
    return values if line == (1.0, 0.0) else values * line[0] + line[1]
