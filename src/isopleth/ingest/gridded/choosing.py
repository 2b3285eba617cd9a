"""Which of the files' variables a source asks for, and under which names."""

import logging
from collections import defaultdict

import numpy as np

from isopleth.config.grids import GridSource
from isopleth.data.vocabulary import ALIASES, UPPER_AIR, VARIABLES
from isopleth.errors import IsoplethError, MissingSettingError, suggest
from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.gridded.names import EXTREMES, SPARE_TERRAIN, is_difference, is_other_thing
from isopleth.ingest.gridded.producers import INVARIANT

log = logging.getLogger(__name__)

ShortNames = dict[FileVariable, str]
Chosen = list[tuple[FileVariable, str]]  # with each one's name in the store


def _on_request(wanted: str, names: ShortNames, every: str | None) -> list[FileVariable]:
    """A producer's own name for what is wanted; or, for a day's extreme, the temperatures to take it of."""
    for spelling in VARIABLES[wanted].on_request.split():
        spelt = [v for v in names if v.name.lower() == spelling and not (v.levels or is_difference(v))]
        if spelt:
            return [variable for variable in spelt if wanted == "tp" or not is_other_thing(variable, "t")]
    if wanted in EXTREMES.values() and every:
        return [variable for variable in names if names[variable] == "t2m"]
    return []


def _asked_for(entry: str, names: ShortNames, every: str | None, files: str) -> Chosen:
    """The variables that one entry of `variables` stands for."""
    name, _, in_file = (part.strip() for part in entry.partition("="))
    wanted = in_file or name
    by_file_name = [v for v in names if wanted == v.name] or [v for v in names if wanted in v.aliases]
    by_short_name = [v for v in names if names[v] == wanted]
    by_alias = [v for v in names if names[v] == ALIASES.get(wanted.lower())]
    in_any_case = [v for v in names if wanted.lower() in (v.name.lower(), v.standard_name)]
    if wanted in VARIABLES and not in_file and not by_short_name:
        requested = _on_request(wanted, names, every)
        if requested:
            return [(variable, wanted) for variable in requested]
        belied = [v for v in by_file_name + in_any_case if ALIASES.get(names[v]) not in (wanted, "orog")]
        if belied:
            other = belied[0]
            raise IsoplethError(
                f"{other} is not {wanted}, by its description ({other.long_name or other.method}) or units. If it "
                f"is, write {wanted}={other.name} in `variables`."
            )
    if in_file:
        matches = by_file_name or by_short_name or by_alias or in_any_case
    else:
        matches = by_short_name or by_file_name or by_alias or in_any_case
    if not matches:
        known = set(names.values()) | {variable.name for variable in names}
        raise IsoplethError(
            f"{files} has no variable '{wanted}'. {suggest(wanted, known)} "
            f"In `variables`, {name}=NAME_IN_FILE gives a field this name."
        )
    if in_file:
        # `z` may be in the files both with levels and without.
        aloft = name in UPPER_AIR or name not in VARIABLES
        fitting = [variable for variable in matches if bool(variable.levels) == aloft]
        return [(variable, name) for variable in fitting or matches]
    one_layer = name in matches[0].aliases[1:] and len({variable.name for variable in matches}) == 1
    return [(variable, name if one_layer else names[variable]) for variable in matches]


def _which_member(variable: FileVariable, member: int | None, numbers: list[int]) -> MissingSettingError:
    listed = ", ".join(map(str, numbers))
    if len(numbers) > 12:
        listed = f"{numbers[0]} to {numbers[-1]}"
    cause = "is an ensemble" if member is None else f"has no member {member}"
    message = f"{variable} {cause}. Which member, of {listed}? Set `member` (--member {numbers[0]})."
    return MissingSettingError(message, "member", numbers[0])


def _of_member(chosen: Chosen, member: int | None) -> Chosen:
    """Of each ensemble, one member. Fields that are no ensemble go with any member of those that are."""
    members: dict[str, set[int]] = defaultdict(set)
    for variable, name in chosen:
        if variable.member is not None:
            members[name].add(variable.member)
    ensembles = {name for name, numbers in members.items() if len(numbers) > 1}
    taken = []
    for variable, name in chosen:
        must_have_it = name in ensembles or (member is not None and not ensembles and members[name])
        if must_have_it and member not in members[name] and name not in INVARIANT:
            raise _which_member(variable, member, sorted(members[name]))
        if name not in ensembles or member not in members[name] or variable.member == member:
            taken.append((variable, name))
    return taken


def _readable(names: ShortNames, files: str) -> Chosen:
    """Everything that can be read, with a notice of the rest."""
    readable = [(v, name) for v, name in names.items() if not v.problem and name != SPARE_TERRAIN]
    stored_names = {name for _, name in readable}
    used_files = {variable.file for variable, _ in readable}
    left_out: dict[str, dict[str, FileVariable]] = defaultdict(dict)
    for variable, name in names.items():
        if not variable.problem:
            continue
        if variable.file not in used_files or name in stored_names:
            raise variable.unreadable()
        left_out[variable.problem].setdefault(variable.name, variable)
    for problem, alike in left_out.items():
        first, *others = alike
        more = f" (with {', '.join(others)})" if others else ""
        log.warning("%s%s is left out: %s", alike[first], more, problem)
    if not readable:
        raise IsoplethError(f"{files} holds no gridded fields.")
    return readable


def _covering_some_time(chosen: Chosen, *, required: bool) -> Chosen:
    """A forecast's first file has totals and means over no time. They are left out, unless later ones follow."""
    covered = {
        name
        for variable, name in chosen
        if variable.method in (None, "point") or variable.bounds is None or np.diff(variable.bounds).any()
    }
    empty = {name: variable for variable, name in chosen if name not in covered}
    for name, variable in empty.items():
        fault = f"{variable} covers no time, as at the start of a forecast"
        if required or not covered:
            raise IsoplethError(f"{fault}. Add the later steps, or take {name} out of `variables`.")
        log.warning("%s, so it is left out.", fault)
    return [(variable, name) for variable, name in chosen if name in covered]


def choose(names: ShortNames, source: GridSource, files: str) -> Chosen:
    """What the source asks for, in its order. `files` names the inputs in messages."""
    chosen = [pair for entry in source.variables for pair in _asked_for(entry, names, source.every, files)]
    for variable, _ in chosen:
        if variable.problem:
            raise variable.unreadable()
    chosen = _of_member(chosen or _readable(names, files), source.member)
    return _covering_some_time(chosen, required=bool(source.variables))
