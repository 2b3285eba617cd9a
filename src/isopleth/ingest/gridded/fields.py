"""A file's variable as a store takes it: its name, its quantity, the way to its units, and what a value covers."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Literal

from isopleth.config.grids import GridSource
from isopleth.config.intervals import MONTH, Method
from isopleth.data.calendar import YEAR
from isopleth.data.units import conversion
from isopleth.data.variables import Channel
from isopleth.data.vocabulary import ALIASES, STANDARD_NAMES, UPPER_AIR, VARIABLES, quantity
from isopleth.errors import IsoplethError, MissingSettingError, suggest
from isopleth.ingest.gridded import producers
from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.gridded.levels import entries_of, supply_levels
from isopleth.ingest.gridded.names import (
    EXTREMES,
    choose,
    described,
    implied_method,
    is_class_codes,
    is_difference,
    is_other_thing,
)
from isopleth.ingest.gridded.producers import PRECIPITATION, RADIATION

_AXES = ("time", "time_bounds", "level", "latitude", "longitude", "y", "x", "crs")
_DEGREES = r"(?i)(°|deg(ree)?s?)(?![ _]?[cfk]\b)(\W|_|$)"
_SELF_EVIDENT = (
    "t",
    "t2m",
    "tasmax",
    "tasmin",
    "d2m",
    "msl",
    "sp",
    "lsm",
)  # values show if their units are canonical


@dataclass(frozen=True, eq=False)
class Field:
    """A variable with its meaning. Its values × scale + offset are in `units`, or `units` a second if a rate."""

    variable: FileVariable
    name: str  # in the store
    meaning: str  # the variable that it is known to be, whatever the user calls it
    standard_name: str
    stated_units: str
    units: str
    scale: float = 1.0
    offset: float = 0.0
    rate: bool = False
    per: int | None = None  # the month or year that an amount such as mm/month is for
    method: Method | None = None
    aggregate: Method | None = None  # what the user asks to take of it over the store's step
    derived: bool = False  # an extreme that the files lack, to be taken of finer values
    vouched: bool = False  # the user gave its units, so its values are not held against them
    component: Literal["sin", "cos"] | None = None
    categorical: bool = False  # class codes, which are never averaged
    wanted_levels: tuple[float, ...] = ()  # empty for all

    @property
    def quantum(self) -> float:
        """The packing's resolution, in `units`."""
        return self.variable.quantum * abs(self.scale)

    @property
    def channel(self) -> Channel:
        """What its values are as they are read, which gives their limits."""
        known = self.meaning if self.meaning in VARIABLES and self.standard_name else ""
        return Channel(known, None, self.units, self.method, None, self.standard_name)

    @property
    def may_be_total(self) -> bool:
        state = re.search(producers.STATES, self.name.lower()) or described(self.variable, producers.STATES)
        return self.units in ("mm", "kg m-2", "J m-2") and self.method is None and not state

    def __str__(self) -> str:
        return str(self.variable)


def _under_own_name(name: str, short: str, units: str) -> str:
    """What a field is that the user has renamed: what it seemed to be, unless its units or the new name say not."""
    if short in PRECIPITATION and (conversion(units, "mm") or conversion(units, "mm s-1")):
        return short
    if short in RADIATION or (
        short in VARIABLES and short != "orog" and conversion(units, VARIABLES[short].units)
    ):
        return short
    return ALIASES.get(name.lower(), name)


def _standard_name(variable: FileVariable, name: str, meaning: str, units: str) -> str:
    """The file's, or that of a name that producers use; empty unless the units and the description bear it out."""
    if meaning in ALIASES.values():
        return VARIABLES[meaning].standard_name or ""
    stated = re.fullmatch(r"[a-z0-9]+(_[a-zA-Z0-9]+)+", variable.standard_name)
    known = [stated[0] if stated else None]
    for spelling in (spelling.lower() for spelling in (name, variable.name, *variable.aliases[:1])):
        known.append(STANDARD_NAMES.get(spelling) or (spelling if quantity(spelling).units else None))
        known += [VARIABLES[spelling].standard_name] if spelling in UPPER_AIR and variable.elsewhere else []
    if re.match(_DEGREES, units):
        about = f"{variable.name} {variable.long_name}".lower()
        known += [
            angle
            for angle, words in producers.ANGLES.items()
            if re.search(words, about) and "spread" not in about
        ]
    found = next(filter(None, known), "")
    found = re.sub(r"^(x|grid_eastward)_", "eastward_", re.sub(r"^(y|grid_northward)_", "northward_", found))
    wanted = quantity(found).units
    fits = (
        not wanted
        or conversion(units, wanted)
        or (wanted == "degree" and (not units or re.match(_DEGREES, units)))
    )
    doubted = is_difference(variable) or (found == "air_temperature" and is_other_thing(variable, "t"))
    return found if fits and not doubted else ""


def _method(
    variable: FileVariable, name: str, meaning: str, stated: str, source: GridSource
) -> Method | None:
    given = source.cell_methods.get(name) or source.cell_methods.get(variable.name)
    if variable.times is None or (given and meaning not in PRECIPITATION):
        return None if variable.times is None else given
    energy = conversion(stated, "J m-2") and (meaning in RADIATION or variable.from_ecmwf)
    ecmwf_total = variable.from_ecmwf and meaning in producers.ECMWF_TOTALS
    if meaning in PRECIPITATION or ((energy or ecmwf_total) and variable.method is None):
        return "sum"
    return variable.method or implied_method(variable)


def _in_units(
    variable: FileVariable, name: str, short: str, source: GridSource, first: dict[str, str]
) -> Field:
    if name in _AXES:
        raise IsoplethError(
            f"{variable.file}: '{name}' is the name of an axis. Give the field another in `variables`."
        )
    given = source.units.get(name) or source.units.get(variable.name)
    stated = given or variable.units.strip()
    meaning = name if name in VARIABLES or name == short else _under_own_name(name, short, stated)
    standard_name, remedy = (
        _standard_name(variable, name, meaning, stated),
        f"Set `units` (--units {name}=UNITS).",
    )
    angle = quantity(standard_name).kind == "angle"
    if angle:
        units, stated = "degree", "degree" if stated in ("", "1") or re.match(_DEGREES, stated) else stated
    elif meaning in ALIASES.values() or meaning in PRECIPITATION:
        units = VARIABLES[meaning].units if meaning in VARIABLES else "mm"
        if not stated and meaning not in _SELF_EVIDENT:
            raise MissingSettingError(f"{variable} states no units. {remedy}", f"units.{name}", units)
        stated = stated or units
    else:
        plain = "1" if conversion(stated, "1") == (1, 0) else stated.replace("**", "")
        units = first.setdefault(name, next((u for u in ("K", "Pa") if conversion(stated, u)), plain))
    # UDUNITS has months and years of one length.
    calendar = (
        re.fullmatch(r"(.+?) ?(?:/|per )? ?(mo|mon|month|yr|year|a)(?:\*{0,2}-1)?", stated)
        if units == "mm"
        else None
    )
    line = (
        conversion(calendar[1] if calendar else stated, units)
        if stated.replace("**", "") != units
        else (1.0, 0.0)
    )
    rate = line is None and meaning in PRECIPITATION and variable.times is not None
    line = conversion(stated, "mm s-1") if rate else line
    if line is None:
        raise MissingSettingError(
            f"{variable} is in '{stated}', which cannot be converted to '{units}' for {name}. "
            f"If the units are misstated: {remedy} If it is another quantity, rename it in `variables`.",
            f"units.{name}",
            units,
        )
    if meaning not in VARIABLES and (
        is_difference(variable) or re.search(producers.DIFFERENCE_NAMES, name.lower())
    ):
        line, standard_name = (line[0], 0.0), ""  # a difference of one degree Celsius is one kelvin
    per = calendar and (MONTH if calendar[2].startswith("m") else YEAR)
    method = _method(variable, name, meaning, stated, source)
    return Field(
        variable, name, meaning, standard_name, stated, units, *line, rate, per, method, vouched=bool(given)
    )


def choose_fields(variables: list[FileVariable], source: GridSource, files: str) -> list[Field]:
    """The fields that the source asks for, in its order. `files` names the inputs in messages."""
    variables, source = supply_levels(variables, source)
    chosen, names = choose(variables, source, files)
    stored = {name for _, name in chosen}
    known = stored | {"level"} | {variable.name for variable in variables}
    for key, allowed in (
        ("units", known),
        ("cell_methods", known),
        ("aggregate", stored),
        ("levels", known | set(entries_of(source.variables))),
    ):
        for name in getattr(source, key).keys() - allowed if isinstance(getattr(source, key), dict) else ():
            raise IsoplethError(
                f"`{key}` names '{name}', which is not a variable of {files}. {suggest(name, allowed)}"
            )

    fields = []
    first: dict[str, str] = {}  # the units of each variable that has no canonical ones
    for variable, name in chosen:
        flat = name in VARIABLES and name not in UPPER_AIR
        if flat and len(variable.levels) > 1:
            raise IsoplethError(f"{variable} is on pressure levels, so it is not {name}.")
        taken = dataclasses.replace(variable, levels=()) if flat and variable.levels else variable
        field = _in_units(taken, name, names[variable], source, first)
        derived = name in EXTREMES.values() and names[variable] == "t2m" and name in source.variables
        asked = source.aggregate.get(name) if isinstance(source.aggregate, dict) else None
        aggregate = asked or (VARIABLES[name].method if derived else None)
        categorical = field.meaning not in VARIABLES and is_class_codes(variable)
        levels = tuple(source.levels_of(name, variable.name))
        fields.append(
            dataclasses.replace(
                field, derived=derived, aggregate=aggregate, categorical=categorical, wanted_levels=levels
            )
        )
    return fields
