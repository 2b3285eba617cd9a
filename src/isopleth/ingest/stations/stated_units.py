"""Reading what a heading, an attribute or a legend says about units: it may hold a remark as well, or nothing else."""

import functools
import math
import re

from isopleth.data.units import conversion, split_scale
from isopleth.ingest.stations.spellings import REPORTED

Line = tuple[float, float]  # the scale and offset that convert units

_PER_PERIOD = re.compile(r" ?/ ?(\d+ ?(h|min|d)\w*|month)$", re.IGNORECASE)  # an amount, as in mm/3h
_TIMES_TEN = re.compile(r"(.+?) ?[*x×/] ?10")  # degC*10 and degC/10 both mean tenths in a table
_DATUM = re.compile(
    r"(?i)[ ,._]*(a\.?m?\.?s\.?l\.?|m\.?s\.?l\.?|above (mean )?sea.?level|wgs.?84|nap|nh?n|navd.?88)$"
)
_LENGTH_AND_REMARK = re.compile(r"(?i)(m|ft|feet|met(?:er|re)s?)[ ,._].*")
_ANGLE = re.compile(r"(?i)deg|grad|rad|°|true|compass")

_CANDIDATES = re.compile(
    r"(?<=[(\[])(?:in )?(?P<bracketed>[^()\[\]=]{1,40})[)\]]|\bin (?P<phrase>[^()\[\];:]+)"
)
_HEIGHT_OR_PERIOD = re.compile(r"[1-9][\d.,]* ?(c?m|ft|h|hours?|min)", re.IGNORECASE)  # of the measurement
_SIGN_OR_SIDE = re.compile(
    r"(?P<plus>\+|(?i:\b(?:pos(?:itive)?|plus)\b))|(?P<minus>[−-]|(?i:\b(?:neg(?:ative)?|minus)\b))"
    r"|(?P<side>(?i:(?<![a-z])(?:north|south|east|west))|(?<![A-Za-z])[NSEW](?![A-Za-z]))"
)
_NO_SIGNS = re.compile(r"(?i)(?<=\w)(-| - )(?=\w)|\bd+\W?m+\W?s+\b")  # hyphens, and D:M:S
HEMISPHERES = {"latitude": ("N", "S"), "longitude": ("E", "W")}


@functools.lru_cache(1024)
def line_to(stated: str, wanted: str) -> Line | None:
    """The conversion from units as tables state them, such as `10s deg`, `m above sea level` or `mm/3h`."""
    stated = _PER_PERIOD.sub("", " ".join(stated.split()))
    tenths = _TIMES_TEN.fullmatch(stated)
    if tenths:
        stated = f"0.1 {tenths[1]}"
    if wanted == "degree":  # degrees_north, °N, WGS84, true and the like
        scale, base = split_scale(stated)
        if not base.lower().startswith("rad"):
            return scale, 0.0
    if wanted == "m":
        stated = _DATUM.sub("", stated) or "m"
        length = _LENGTH_AND_REMARK.fullmatch(stated)
        if length and conversion(stated, "m") is None:
            stated = length[1]
    line = conversion(stated, wanted)
    if line is None or not 0 < line[0] < math.inf:  # UDUNITS takes `mm -1` for a product
        return None
    return line


def is_rain_rate(units: str | None) -> bool:
    """Whether values in these units must be multiplied by their period."""
    return bool(units and not line_to(units, "mm") and line_to(units, "mm s-1"))


def is_rain_per_period(units: str | None) -> bool:
    """Whether the units are a rate, or an amount over a period that they name."""
    return bool(units and (is_rain_rate(units) or _PER_PERIOD.search(units)))


def could_be(variable: str, units: str) -> bool:
    wanted = REPORTED[variable].units
    if wanted == "degree":
        return _ANGLE.search(units) is not None
    return line_to(units, wanted) is not None or (variable == "tp" and is_rain_rate(units))


def _are_units(text: str) -> bool:
    """Whether some variable or position of a report could be in these units."""
    if _HEIGHT_OR_PERIOD.fullmatch(text) or not re.search(r"[^\W\d]|[%°]", text) or ":" in text:
        return False
    if is_rain_rate(text) or line_to(text, "m"):
        return not _DATUM.fullmatch(text)
    wanted = {variable.units for variable in REPORTED.values()}
    return any(conversion(text, units) for units in wanted)


@functools.lru_cache(1024)
def units_in_legend(text: str) -> str | None:
    """The units in a line such as `air temperature (2 m, screened) in 0.1 degC`.

    Known units come first. One unknown word in brackets is taken for units too, so that it is asked about.
    """
    unknown = None
    for match in _CANDIDATES.finditer(text):
        words = (match["bracketed"] or match["phrase"]).split()
        for count in range(len(words), 0, -1):
            start = " ".join(words[:count]).rstrip(".,")
            if _are_units(start):
                return start
        whole = " ".join(words)
        is_scaled = split_scale(whole)[0] < 1
        is_one_word = match["bracketed"] and len(words) == 1 and not _HEIGHT_OR_PERIOD.fullmatch(whole)
        if unknown is None and (is_scaled or is_one_word):
            unknown = whole
    return unknown


def hemisphere_sign(role: str, units: str | None, description: str) -> int:
    """-1 if a latitude counts south as positive, or a longitude west; otherwise 1.

    `degrees_west` and `positive west` turn the sign. `+: North, -: South` and `N/S` only restate the usual one.
    """
    usual, opposite = HEMISPHERES[role]
    for text in (units or "", description):
        for sign, side in _signed_sides(text):
            if side in (usual, opposite):
                return sign if side == usual else -sign
    name = {"S": "south", "W": "west"}[opposite]
    alone = rf"(?i)(°|(decimal )?deg(rees?)?)?[ _]*({opposite}|{name}(ward)?)( of \w+)?"
    return -1 if re.fullmatch(alone, split_scale(units or "")[1]) else 1


def _signed_sides(text: str) -> list[tuple[int, str]]:
    """Each side of the compass to which a clause gives a sign, as 1 or -1 and the side's initial."""
    pairs: list[tuple[int, str]] = []
    for clause in re.split(r"[,;()]", _NO_SIGNS.sub(" ", text)):
        signs = []
        sides = []
        for token in _SIGN_OR_SIDE.finditer(clause):
            if token["side"]:
                sides.append(token["side"][0].upper())
            else:
                signs.append(1 if token["plus"] else -1)
        if len(signs) == 1 and (set(sides) <= set("NE") or set(sides) <= set("SW")):
            signs *= len(sides)
        if len(signs) == len(sides):
            pairs += zip(signs, sides, strict=True)
    return pairs
