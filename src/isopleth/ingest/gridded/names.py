"""What a file's variable is, by its name and all else that it says of itself."""

import re
from collections import defaultdict
from collections.abc import Collection
from enum import IntEnum

from isopleth.config.intervals import Method
from isopleth.data.units import conversion
from isopleth.data.vocabulary import ALIASES, UNBOUNDED, UPPER_AIR, VARIABLES, quantity
from isopleth.ingest.gridded import producers
from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.gridded.levels import upper_air_name

EXTREMES = {"maximum": "tasmax", "minimum": "tasmin"}
SPARE_TERRAIN = "z_surface"  # a `z` without a level, in a file that has better terrain


class Evidence(IntEnum):
    """How surely a variable is what a short name says."""

    NONE = 0
    INDIRECT = 1  # a standard name, or the lack of a level
    ALIAS = 2
    SAME_NAME = 3


def described(variable: FileVariable, pattern: str) -> bool:
    return bool(re.search(pattern, f"{variable.long_name}; {variable.standard_name}", re.IGNORECASE))


def is_difference(variable: FileVariable) -> bool:
    """Whether it is an anomaly, a spread or the like, which has the units of a quantity but not its values."""
    if re.search(producers.DIFFERENCE_NAMES, variable.name.lower()):
        return True
    return described(variable, producers.DIFFERENCE_WORDS)


def is_other_thing(variable: FileVariable, name: str) -> bool:
    """Whether a vague name, which seems to be `name`, is described as something else."""
    vouched = "_" in variable.standard_name and ALIASES.get(variable.standard_name) == name
    vague = variable.name.lower() in producers.VAGUE.split() and name in producers.OTHER_THINGS
    return vague and not vouched and described(variable, producers.OTHER_THINGS[name])


def is_class_codes(variable: FileVariable) -> bool:
    """Whether its values stand for classes, as of land use. A field in physical units does not, whatever its name."""
    if re.search(producers.CLASS_UNITS, variable.units):
        return True
    if not re.fullmatch(producers.NO_UNITS, variable.units.strip()):
        return False
    if variable.class_codes:
        return quantity(variable.standard_name).range == UNBOUNDED  # a mask's mean is a fraction
    if described(variable, producers.NOT_CLASS_WORDS):
        return False
    return variable.name.lower() in producers.CLASS_NAMES.split() or described(
        variable, producers.CLASS_WORDS
    )


def implied_method(variable: FileVariable) -> Method | None:
    """What its name or description implies, such as the maximum of `tmmx`."""
    for method, (name, words) in producers.IMPLIED.items():
        if re.search(name, variable.name.lower()) or described(variable, words):
            return method
    return None


def _is_at_screen_height(variable: FileVariable) -> bool:
    """Of a temperature without a pressure level. A bare `t` is an upper-air field that has lost its level."""
    if variable.height is not None:
        return 1 <= variable.height <= 3
    return variable.name.lower() != "t" and not variable.address.get("cut")


def _without_level(variable: FileVariable, name: str, evidence: Evidence) -> tuple[str | None, Evidence]:
    """What the name of an upper-air field means where there is no pressure level."""
    if name == "z":
        return "orog", Evidence.INDIRECT
    if name == "t" and _is_at_screen_height(variable):
        return "t2m", Evidence.INDIRECT
    if name in ("u", "v") and variable.height == 10:
        return f"{name}10", evidence
    if variable.name.lower() == name:
        return name, evidence
    return None, evidence


def _by_standard_name(variable: FileVariable) -> str | None:
    """A daily maximum, and `t850` without its level, have the standard name of the plain field, and are not that."""
    if _extreme(variable) or variable.elsewhere or re.search(r"max|min|\d\d\d", variable.name.lower()):
        return None
    if "_" in variable.standard_name or variable.standard_name == "geopotential":
        return ALIASES.get(variable.standard_name)
    return None


def _extreme(variable: FileVariable) -> str | None:
    """`tasmax` if it is a maximum, and `tasmin` if it is a minimum."""
    return EXTREMES.get(variable.method or "") or EXTREMES.get(implied_method(variable) or "")


def _units_fit(units: str, name: str) -> bool:
    if conversion(units, VARIABLES[name].units):
        return True
    return name == "tp" and conversion(units, "mm s-1") is not None


def _meaning(variable: FileVariable, asked: Collection[str]) -> tuple[str, Evidence]:
    """A variable's short name, which is its own name if there is no evidence for another."""
    spelling = variable.name.lower()
    name = ALIASES.get(spelling)
    evidence = Evidence.ALIAS
    if name is None and variable.levels:
        name = upper_air_name(variable, converted=variable.name not in asked)
    if name is None:
        name = _by_standard_name(variable)
        evidence = Evidence.INDIRECT
    if name and (is_difference(variable) or is_other_thing(variable, name)):
        if ALIASES.get(variable.name) == variable.name:
            return f"{spelling}_other", Evidence.NONE
        return variable.name, Evidence.NONE
    if name in UPPER_AIR and not variable.levels:
        name, evidence = _without_level(variable, str(name), evidence)
    elif name not in UPPER_AIR and variable.address.get("level") and len(variable.levels) > 1:
        name = None
    if name == "t2m":
        name = _extreme(variable) or name
    if name == spelling:
        return spelling, Evidence.SAME_NAME
    if name is None or (variable.units and not _units_fit(variable.units, name)):  # `pr` in Pa is no rain
        return variable.name, Evidence.NONE
    return name, evidence


def short_names(variables: list[FileVariable], asked: Collection[str] = ()) -> dict[FileVariable, str]:
    """Each variable's name in a store. Of several claims to a name in one file, only the strongest holds.

    A name that a converter of GRIB made up is kept if it is among those `asked` for.
    """
    claims: dict[tuple[str, str], dict[str, Evidence]] = defaultdict(dict)
    meanings = {variable: _meaning(variable, asked) for variable in variables}
    for variable, (name, evidence) in meanings.items():
        claims[variable.file, name][variable.name] = evidence
    names = {}
    for variable, (name, evidence) in meanings.items():
        rivals = [other for rival, other in claims[variable.file, name].items() if rival != variable.name]
        if all(evidence > other for other in rivals):
            names[variable] = name
        elif variable.name == "z" and name == "orog":
            names[variable] = SPARE_TERRAIN
        else:
            names[variable] = variable.name
    return names
