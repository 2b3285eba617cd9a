"""What a file's variable is, by its name and all else that it says of itself, and which ones a source asks for."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from isopleth.config.grids import GridSource
from isopleth.config.intervals import Method
from isopleth.data.units import conversion
from isopleth.data.vocabulary import ALIASES, UNBOUNDED, UPPER_AIR, VARIABLES, quantity
from isopleth.errors import IsoplethError, MissingSettingError, suggest
from isopleth.ingest.gridded import producers
from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.gridded.levels import upper_air_name
from isopleth.ingest.gridded.producers import INVARIANT

log = logging.getLogger(__name__)

Chosen = list[tuple[FileVariable, str]]  # with each one's name in the store
EXTREMES = {"maximum": "tasmax", "minimum": "tasmin"}


def described(variable: FileVariable, pattern: str) -> bool:
    return bool(re.search(pattern, f"{variable.long_name}; {variable.standard_name}", re.IGNORECASE))


def is_difference(variable: FileVariable) -> bool:
    """Whether it is an anomaly, a spread or the like, which has the units of a quantity but not its values."""
    return bool(re.search(producers.DIFFERENCE_NAMES, variable.name.lower())) or described(
        variable, producers.DIFFERENCE_WORDS
    )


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
    named = variable.name.lower() in producers.CLASS_NAMES.split() or described(
        variable, producers.CLASS_WORDS
    )
    return named and not described(variable, producers.NOT_CLASS_WORDS)


def implied_method(variable: FileVariable) -> Method | None:
    """What its name or description implies, such as the maximum of `tmmx`."""
    for method, (name, words) in producers.IMPLIED.items():
        if re.search(name, variable.name.lower()) or described(variable, words):
            return method
    return None


def _without_level(variable: FileVariable, name: str, strength: int) -> tuple[str | None, int]:
    """What the name of an upper-air field means where there is no pressure level."""
    own, height = variable.name.lower(), variable.height
    if name == "z":
        return "orog", 1
    if name == "t" and (
        1 <= height <= 3 if height is not None else own != "t" and not variable.address.get("cut")
    ):
        return "t2m", 1
    if name in ("u", "v") and height == 10:
        return f"{name}10", strength
    return name if own == name else None, strength


def _meaning(variable: FileVariable, asked: Collection[str]) -> tuple[str, int]:
    """A variable's short name, and the strength of the evidence: 3 for that very name, down to 0 for none."""
    own, extreme = (
        variable.name.lower(),
        EXTREMES.get(variable.method or "") or EXTREMES.get(implied_method(variable) or ""),
    )
    name, strength = ALIASES.get(own), 2
    if name is None and variable.levels:
        name = upper_air_name(variable, converted=variable.name not in asked)
    # A daily maximum, and `t850` without its level, have the standard name of the plain field.
    if name is None and not (extreme or variable.elsewhere or re.search(r"max|min|\d\d\d", own)):
        standard = variable.standard_name
        name, strength = ALIASES.get(standard) if "_" in standard or standard == "geopotential" else None, 1
    if name and (is_difference(variable) or is_other_thing(variable, name)):
        return f"{own}_other" if ALIASES.get(variable.name) == variable.name else variable.name, 0
    if name in UPPER_AIR and not variable.levels:
        name, strength = _without_level(variable, str(name), strength)
    elif name not in UPPER_AIR and variable.address.get("level") and len(variable.levels) > 1:
        name = None
    if name == "t2m" and extreme:
        name = extreme
    if name and name != own and variable.units and not converts(variable.units, name):
        name = None  # `pr` in Pa is no rain
    return (name, 3 if name == own else strength) if name else (variable.name, 0)


def converts(units: str, name: str) -> bool:
    return any(conversion(units, to) for to in (VARIABLES[name].units, *["mm s-1"] * (name == "tp")))


def short_names(variables: list[FileVariable], asked: Collection[str] = ()) -> dict[FileVariable, str]:
    """Each variable's name in a store. Of several claims to a name in one file, only the strongest holds."""
    claims: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    meanings = {variable: _meaning(variable, asked) for variable in variables}
    for variable, (name, strength) in meanings.items():
        claims[variable.file, name][variable.name] = strength
    names = {}
    for variable, (name, strength) in meanings.items():
        rivals = [other for rival, other in claims[variable.file, name].items() if rival != variable.name]
        if strength > max(rivals, default=-1):
            names[variable] = name
        else:
            names[variable] = "z_surface" if variable.name == "z" and name == "orog" else variable.name
    return names


def _on_request(wanted: str, names: dict[FileVariable, str], every: str | None) -> list[FileVariable]:
    """A producer's own name for what is wanted; or, for a day's extreme, the temperatures to take it of."""
    for spelling in VARIABLES[wanted].on_request.split():
        if found := [v for v in names if v.name.lower() == spelling and not (v.levels or is_difference(v))]:
            return [variable for variable in found if not is_other_thing(variable, "t") or wanted == "tp"]
    return [
        variable for variable in names if names[variable] == "t2m" and wanted in EXTREMES.values() and every
    ]


def _asked_for(entry: str, names: dict[FileVariable, str], every: str | None, files: str) -> Chosen:
    name, _, in_file = (part.strip() for part in entry.partition("="))
    wanted = in_file or name
    by_own = [v for v in names if wanted == v.name] or [v for v in names if wanted in v.aliases]
    by_short = [v for v in names if names[v] == wanted]
    by_alias = [v for v in names if names[v] == ALIASES.get(wanted.lower())]
    by_case = [v for v in names if wanted.lower() in (v.name.lower(), v.standard_name)]
    if wanted in VARIABLES and not in_file and not by_short:
        if found := _on_request(wanted, names, every):
            return [(variable, wanted) for variable in found]
        for other in (v for v in by_own + by_case if ALIASES.get(names[v]) not in (wanted, "orog")):
            raise IsoplethError(
                f"{other} is not {wanted}, by its description ({other.long_name or other.method}) or units. If it "
                f"is, write {wanted}={other.name} in `variables`."
            )
    found = (by_own or by_short if in_file else by_short or by_own) or by_alias or by_case
    if not found:
        known = set(names.values()) | {variable.name for variable in names}
        raise IsoplethError(
            f"{files} has no variable '{wanted}'. {suggest(wanted, known)} "
            f"In `variables`, {name}=NAME_IN_FILE gives a field this name."
        )
    if not in_file:
        one_layer = name in found[0].aliases[1:] and len({variable.name for variable in found}) == 1
        return [(variable, name if one_layer else names[variable]) for variable in found]
    upper = name in UPPER_AIR or name not in VARIABLES  # `z` may be in the files both with levels and without
    return [(variable, name) for variable in [v for v in found if bool(v.levels) == upper] or found]


def _members(chosen: Chosen, member: int | None) -> Chosen:
    found: dict[str, set[int]] = defaultdict(set)
    for variable, name in chosen:
        found[name] |= set() if variable.member is None else {variable.member}
    ensembles = {name for name, numbers in found.items() if len(numbers) > 1}
    for variable, name in chosen:
        doubtful = name in ensembles or (member is not None and not ensembles and found[name])
        if doubtful and member not in found[name] and name not in INVARIANT:
            numbers = sorted(found[name])
            listed = ", ".join(map(str, numbers)) if len(numbers) <= 12 else f"{numbers[0]} to {numbers[-1]}"
            cause = "is an ensemble" if member is None else f"has no member {member}"
            raise MissingSettingError(
                f"{variable} {cause}. Which member, of {listed}? Set `member` (--member {numbers[0]}).",
                "member",
                numbers[0],
            )
    return [
        (p, name)
        for p, name in chosen
        if name not in ensembles or member not in found[name] or p.member == member
    ]


def _readable(names: dict[FileVariable, str], files: str) -> Chosen:
    """Everything that can be read, with a notice of the rest."""
    good = [
        (variable, name) for variable, name in names.items() if not variable.problem and name != "z_surface"
    ]
    kept, used = {name for _, name in good}, {variable.file for variable, _ in good}
    left: dict[str, dict[str, FileVariable]] = defaultdict(dict)
    for variable, name in names.items():
        if variable.problem and (variable.file not in used or name in kept):
            raise variable.unreadable()
        if variable.problem:
            left[variable.problem].setdefault(variable.name, variable)
    for problem, same in left.items():
        more = f" (with {', '.join(list(same)[1:])})" * (len(same) > 1)
        log.warning("%s%s is left out: %s", next(iter(same.values())), more, problem)
    if not good:
        raise IsoplethError(f"{files} holds no gridded fields.")
    return good


def _covering_some_time(chosen: Chosen, *, required: bool) -> Chosen:
    """A forecast's first file has totals and means over no time. They are left out, unless later ones follow."""
    covered = {
        name
        for variable, name in chosen
        if variable.method in (None, "point") or variable.bounds is None or np.diff(variable.bounds).any()
    }
    for name, variable in {name: variable for variable, name in chosen if name not in covered}.items():
        fault = f"{variable} covers no time, as at the start of a forecast"
        if required or not covered:
            raise IsoplethError(f"{fault}. Add the later steps, or take {name} out of `variables`.")
        log.warning("%s, so it is left out.", fault)
    return [(variable, name) for variable, name in chosen if name in covered]


def choose(
    variables: list[FileVariable], source: GridSource, files: str
) -> tuple[Chosen, dict[FileVariable, str]]:
    """What the source asks for, in its order, and every variable's short name. `files` names the inputs in messages."""
    names = short_names(variables, source.variables)
    chosen = [pair for entry in source.variables for pair in _asked_for(entry, names, source.every, files)]
    for variable, _ in chosen:
        if variable.problem:
            raise variable.unreadable()
    chosen = _members(chosen or _readable(names, files), source.member)
    return _covering_some_time(chosen, required=bool(source.variables)), names
