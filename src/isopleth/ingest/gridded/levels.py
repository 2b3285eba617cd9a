"""Pressure levels that files leave out of their coordinates, and the levels that a source asks for."""

import dataclasses
import re
from pathlib import PurePath
from typing import Any

from isopleth.config.grids import GridSource
from isopleth.data.vocabulary import ALIASES, UPPER_AIR, VARIABLES
from isopleth.errors import MissingSettingError
from isopleth.ingest.gridded import producers
from isopleth.ingest.gridded.file_variables import FileVariable

STANDARD_LEVELS = (
    1000,
    975,
    950,
    925,
    900,
    850,
    800,
    750,
    700,
    600,
    500,
    400,
    300,
    250,
    200,
    150,
    100,
    70,
    50,
)
_HIGHEST_MAST = 300  # m: `u100` and `v200` are winds at a height
_NAME_AND_LEVEL = re.compile(r"(\D+?)_?(\d+)(hpa|mb)?")
_CMOR_NAMES = ("zg", "ta", "ua", "va", "hus", "hur")


def split_level(name: str) -> tuple[str, float] | None:
    """The upper-air variable and the number in a name such as `z500`, `ta850` or `u_10`."""
    match = _NAME_AND_LEVEL.fullmatch(name.lower())
    if match is None or name.lower() in ALIASES or ALIASES.get(match[1]) not in UPPER_AIR:
        return None
    return ALIASES[match[1]], float(match[2])


def upper_air_name(variable: FileVariable, *, converted: bool = True) -> str | None:
    """The short name of a field on levels whose own name carries the level, or, if `converted`, the kind of level."""
    spelling = variable.name.lower()
    named = split_level(spelling)
    if named and variable.levels == (named[1],):
        return named[0]
    match = re.fullmatch(producers.CONVERTED_NAME, spelling)
    if not (match and converted):
        return None
    stem = match[1].replace("-", "_")
    name = ALIASES.get(stem) or producers.GRIB_ABBREVIATIONS.get(stem.replace("_", ""))
    return name if name in UPPER_AIR else None


def _is_pressure(name: str, number: float) -> bool:
    """Whether a number in the name of a variable or a file can only be a pressure level."""
    return number in STANDARD_LEVELS and (name not in ("u", "v") or number >= _HIGHEST_MAST)


def _lacks_level(variable: FileVariable) -> bool:
    """Whether it has times, and says nothing of where it lies in the vertical."""
    placed = (
        variable.levels or variable.height is not None or variable.elsewhere or variable.address.get("cut")
    )
    return variable.times is not None and not placed


def _bare_name(variable: FileVariable) -> str | None:
    """The upper-air variable that it is, if all it lacks is its level."""
    name = ALIASES.get(variable.name.lower())
    return name if name in UPPER_AIR and _lacks_level(variable) else None


def _level_in_name(variable: FileVariable, entries: dict[str, str]) -> float | None:
    """Of `zg500`, and of `z500` where `variables` asks for `z`. One that is asked for as it is stays as it is."""
    named = split_level(variable.name)
    if not (named and _lacks_level(variable) and _is_pressure(*named)) or variable.name in entries.values():
        return None
    if named[0] in entries or variable.name.lower().startswith(_CMOR_NAMES):
        return named[1]
    return None


def _level_in_file_name(variable: FileVariable) -> float | None:
    """Of the `t` in `t850_2020.nc` or `t_850hPa.nc`."""
    name = _bare_name(variable)
    if name is None:
        return None
    stem = PurePath(variable.address.get("in_archive", variable.file)).name.lower()
    spellings = f"{name}|{re.escape(variable.name.lower())}"
    numbers = re.findall(rf"(?<![a-z0-9])(?:{spellings})(?:(\d+)|_?(\d+)(?:hpa|mb))(?![a-z0-9])", stem)
    if len(numbers) != 1:
        return None
    bare, with_units = numbers[0]
    if with_units:
        return float(with_units)
    return float(bare) if _is_pressure(name, float(bare)) else None


def entries_of(variables: list[str]) -> dict[str, str]:
    """Each name in `variables`, with the name that is to be looked for in the files."""
    entries = {}
    for entry in variables:
        name, _, in_file = (part.strip() for part in entry.partition("="))
        entries[name] = in_file or name
    return entries


def _on_level(variable: FileVariable, level: float | None) -> FileVariable:
    if level is None:
        return variable
    return dataclasses.replace(variable, levels=(level,), level_supplied=True)


def _names_one_level(name: str, in_file: str, variables: list[FileVariable]) -> bool:
    """Whether an entry such as `z500` or `z500=zg` asks for one level of a variable, and not for a field so called."""
    named = split_level(name)
    if named is None or named[0] != name.rstrip("0123456789_"):
        return False
    sources = [variable for variable in variables if variable.name == in_file]
    if sources or in_file != name:
        return any(named[1] in variable.levels for variable in sources)
    on_levels = any(named[1] in variable.levels for variable in variables)
    return on_levels or _is_pressure(*named)


def by_variable(variables: list[FileVariable], source: GridSource) -> GridSource:
    """The source with `variables: [z500]` put as `variables: [z]` and `levels: {z: 500}`."""
    entries = entries_of(source.variables)
    single = {}
    for name, in_file in entries.items():
        named = split_level(name)
        if named and _names_one_level(name, in_file, variables):
            single[name] = named
    if not single:
        return source
    levels = dict(source.levels) if isinstance(source.levels, dict) else dict.fromkeys(entries, source.levels)
    rewritten = []
    for entry, (name, in_file) in zip(source.variables, entries.items(), strict=True):
        if name not in single:
            rewritten.append(entry)
            continue
        stem, level = single[name]
        levels.pop(name, None)
        if levels.get(stem) or stem not in entries:  # else all its levels are asked for
            levels[stem] = [*levels.get(stem, []), level]
        rewritten.append(stem if in_file == name else f"{stem}={in_file}")
    update: dict[str, Any] = {"variables": list(dict.fromkeys(rewritten)), "levels": levels}
    stems = {name: stem for name, (stem, _) in single.items()}
    for key in ("units", "cell_methods", "aggregate"):
        setting = getattr(source, key)
        if isinstance(setting, dict):
            update[key] = {stems.get(name, name): value for name, value in setting.items()}
    return source.model_copy(update=update)


def supply_levels(variables: list[FileVariable], source: GridSource) -> tuple[list[FileVariable], GridSource]:
    """Put on its level each upper-air field whose name, file name or `levels` gives one.

    The old CDS left the level out of a file that had only one, and tools drop CORDEX's scalar coordinate.
    """
    any_levels = any(variable.levels for variable in variables)
    entries = entries_of(source.variables)
    renamed = {in_file for name, in_file in entries.items() if name != in_file and name not in UPPER_AIR}
    placed = []
    for variable in variables:
        level = None
        if variable.name not in renamed:
            level = _level_in_name(variable, entries) or _level_in_file_name(variable)
        placed.append(_on_level(variable, level))

    source = by_variable(placed, source)
    series = {_bare_name(v) or v.name for v in variables if v.times is not None and len(v.times) > 1}
    for k, variable in enumerate(placed):
        name = _bare_name(variable)
        if name is None or variable.times is None:
            continue
        terrain = name == "z" and len(variable.times) == 1 and name in series
        levels = source.levels_of(name, variable.name)
        if len(levels) == 1 and not terrain and (isinstance(source.levels, dict) or not any_levels):
            placed[k] = _on_level(variable, levels[0])
        elif variable.from_ecmwf and name != "z" and variable.name == name and not source.variables:
            raise level_needed(variable, name, f"is {VARIABLES[name].long_name.lower()} with no level")
    return placed, source


def level_needed(variable: FileVariable, name: str, fault: str) -> MissingSettingError:
    example = 500 if name == "z" else 850
    return MissingSettingError(
        f"{variable} {fault}. Give its pressure level with `levels` (--levels {name}={example}), or rename it in "
        "`variables`.",
        f"levels.{name}",
        example,
    )
