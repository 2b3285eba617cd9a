"""What a column's heading says without any setting: its role or variable, its units and its period."""

import functools
import re
import unicodedata
from typing import NamedTuple

from isopleth.data.vocabulary import INGREDIENTS, UPPER_AIR, VARIABLES

# The columns that hold no variable. For each role, the first spelling that a table has is the one taken.
_ROLE_SPELLINGS = {
    "station": "station stationid timeseriesid numersta stationnumber stationcode stationsid staid stid stnid stn "
    "wigosid wmoid wmo indicatifomm geoidwmo numposte stationabbr climateid stationsnummer klimatnummer srcid "
    "bureauofmeteorologystationnumber siteid locationid platformid aircraftid icao site id stationname "
    "stationsnamn name callsign",
    "latitude": "latitude lat stationlatitude latitud geobreite geogrbreite stationcoordinateswgs84lat",
    "longitude": "longitude lon long lng stationlongitude longitud geolaenge geogrlaenge stationcoordinateswgs84lon",
    "height": "stationheight stationaltitude stationelevation surfacealtitude elevation elev altitude alti alt height "
    "hght hgth hgt stationshoehe stationshöhe seehöhe höhe hoehe höjd altitud altitudine quota",
    "level": "pressurelevel plev isobaricinhpa",
    "pressure": "pressure airpressure pres press level",  # a level, or the pressure at a station
    "pressure_altitude": "pressurealtitude barometricaltitude flightlevel",
    "altitude": "geopotentialheight gpsaltitude gnssaltitude gph",
    "variable": "variable var parameter param element quantity observedvariable datatype",
    "value": "value val observationvalue datavalue",
    "units": "units unit",
    "error": "error uncertainty",
    "stamp": "validtime datetime timestamp obstime observationtime validitytime valid messdatum obtime "
    "referencetimestamp aaaammjjhhmn aaaammjjhh yyyymmddhh",
    "date": "date datum yyyymmdd aaaammjj",
    "time": "time tid",
    "since": "intervalstart starttime timestart startdate start validfrom fråndatumtid vondatum tidsperiod",
    "until": "intervalend endtime timeend obendtime enddate end tilldatumtid",
    "year": "year yr yyyy",
    "month": "month mon mo mm",
    "day": "day dy dd",
    "hour": "hour hr hh heure",
    "minute": "minute mi mn",
    "zone": "timezone tz",
}
ROLES = {role: spellings.split() for role, spellings in _ROLE_SPELLINGS.items()}
_ROLE_OF = {spelling: role for role, spellings in ROLES.items() for spelling in spellings}

# The variables that a report can hold.
SURFACE = {name: VARIABLES[name] for name in VARIABLES if name not in (*UPPER_AIR, "orog", "lsm")}
ALOFT = {name: VARIABLES[name] for name in UPPER_AIR} | INGREDIENTS
REPORTED = SURFACE | ALOFT

_BRACKETED = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]:?")
_SUFFIXED = re.compile(
    r"(.+?)[\s_,/]+(?:in )?((?:°|deg(?:rees?)?[ _]?)?[cfk]|celsius|[hk]?pa|mb|mbar|inhg|m|ft|kts?|knots|km/?h|kph|mph"
    r"|mps|m/s|g/kg|deg|degrees?|utc|lst|local|%|pct|percent|mm(?:[/_]?h|/day)?|in|inch|inches)",
    re.I,
)
_LENGTH = r"m|met(?:er|re)s|ft?|feet"
# In a heading without its punctuation: `masl`, `elevationftamsl`, `heightabovesealevel`, `siteelevation`.
_HEIGHT = re.compile(
    r"(?P<of>station|stn|site|gauge|ground|terrain)?"
    rf"(?P<noun>elevation|elev|altitude?|alt|height|hgt|höhe|z)?(?:in)?(?P<units>{_LENGTH})?"
    r"(?P<datum>am?sl|msl|above(?:the)?(?:mean)?sea(?:level)?|abovemsl|snm|slm|üm|ünn|ünhn|oh|öh|npm)?"
    rf"(?P<last_units>{_LENGTH})?"
)
_PERIOD = re.compile(
    r"(?<![\d.])(?P<count>\d{1,2})[ _-]?(?P<unit>h|min|d)(?:r|our|ute|ay)?s?(?![a-z])"
    r"|(?P<word>hourly|daily)|(?<=^rr)(?P<hours>\d\d?)$",
    re.I,
)


class Heading(NamedTuple):
    name: str  # plain
    units: str | None = None


@functools.lru_cache(4096)
def plain(text: str) -> str:
    """A name without its letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", text).casefold()


_SURFACE_OF = {
    plain(spelling): name for name, variable in SURFACE.items() for spelling in (name, *variable.spellings)
}


def _spellings_aloft() -> dict[str, str]:
    """Aloft, `temp` is `t`. A spelling that states a height, such as `t2m` or `tas`, stays at the surface."""
    variables = {}
    for spelling, name in _SURFACE_OF.items():
        counterpart = SURFACE[name].aloft
        if counterpart and not re.search(r"\d|as$", spelling):
            variables[spelling] = counterpart
    for name, variable in ALOFT.items():
        for spelling in map(plain, (name, *variable.spellings)):
            if spelling not in _ROLE_OF:
                variables[spelling] = name
    return variables


_ALOFT_OF = _spellings_aloft()


@functools.lru_cache(4096)
def split_heading(heading: str) -> Heading:
    """The plain name and the units of a heading such as `Temp (°C)`, `msl_hPa` or `m a.s.l.`."""
    heading = unicodedata.normalize("NFKC", heading.replace("º", "°")).strip()
    if plain(heading) in _SURFACE_OF:
        return Heading(plain(heading))
    match = _BRACKETED.fullmatch(heading) or _SUFFIXED.fullmatch(heading)
    if match is None:
        return _as_height(Heading(plain(heading)))
    units = re.sub(r"(?i)^mm_?h$", "mm/h", match[2].strip())
    return _as_height(Heading(plain(match[1]), units or None))


def _as_height(heading: Heading) -> Heading:
    """Give the many spellings of a height above sea level one name. Any other heading is left as it is."""
    match = _HEIGHT.fullmatch(heading.name)
    if match is None or heading.name in _ROLE_OF or heading.name in _SURFACE_OF:
        return heading
    units = match["units"] or match["last_units"]
    clues = [match["of"], match["noun"], units, match["datum"]]
    if heading.name not in ("asl", "amsl") and sum(map(bool, clues)) < 2:
        return heading
    if not match["datum"] and match["noun"] in (None, "z"):
        return heading
    if not match["datum"] and match["noun"] == "height" and match["of"] in (None, "gauge"):
        return heading  # it may be an instrument's height above the ground
    if units:
        units = "ft" if units.startswith("f") else "m"
    of_the_ground = match["of"] or match["noun"] in (None, "elevation", "elev")
    return Heading("elevation" if of_the_ground else "altitude", heading.units or units)


def period_in(heading: str) -> str | None:
    """The period that a heading such as `rain_24h`, `rr3` or `Daily rainfall (mm)` states."""
    match = _PERIOD.search(heading)
    if match is None:
        return None
    if match["word"]:
        return {"hourly": "1h", "daily": "1d"}[match["word"].casefold()]
    if match["hours"]:
        return f"{match['hours']}h"
    return match["count"] + match["unit"].lower()


@functools.lru_cache(4096)
def variable_of(heading: str, aloft: bool = False) -> str | None:
    """The variable that a heading names. That of rain may hold its period too."""
    name = split_heading(heading).name
    if aloft and name in _ALOFT_OF:
        return _ALOFT_OF[name]
    if period_in(heading) and _SURFACE_OF.get(split_heading(_PERIOD.sub("", heading)).name) == "tp":
        return "tp"
    return _SURFACE_OF.get(name)


def role_of(heading: str) -> str | None:
    return _ROLE_OF.get(split_heading(heading).name)


def is_known(heading: str) -> bool:
    return bool(role_of(heading) or variable_of(heading, aloft=True))
