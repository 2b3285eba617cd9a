"""A file's variable as a store takes it: its name, its quantity, the way to its units, and what a value covers."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from isopleth.config.grids import GridSource
from isopleth.config.intervals import MONTH, Method
from isopleth.data.calendar import YEAR
from isopleth.data.units import conversion
from isopleth.data.variables import Channel
from isopleth.data.vocabulary import ALIASES, STANDARD_NAMES, UPPER_AIR, VARIABLES, quantity
from isopleth.errors import IsoplethError, MissingSettingError, suggest
from isopleth.ingest.gridded import producers
from isopleth.ingest.gridded.choosing import choose
from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.gridded.levels import entries_of, supply_levels
from isopleth.ingest.gridded.names import (
    EXTREMES,
    described,
    implied_method,
    is_class_codes,
    is_difference,
    is_other_thing,
    short_names,
)
from isopleth.ingest.gridded.producers import PRECIPITATION, RADIATION

_AXES = ("time", "time_bounds", "level", "latitude", "longitude", "y", "x", "crs")
_DEGREES = r"(?i)(°|deg(ree)?s?)(?![ _]?[cfk]\b)(\W|_|$)"
_PER_MONTH_OR_YEAR = r"(.+?) ?(?:/|per )? ?(mo|mon|month|yr|year|a)(?:\*{0,2}-1)?"
# Their values show whether their units are the canonical ones.
_SELF_EVIDENT = ("t", "t2m", "tasmax", "tasmin", "d2m", "msl", "sp", "lsm")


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
    def implied_method(self) -> Method | None:
        """What its name in the store implies, such as the maximum of `tasmax`."""
        return VARIABLES[self.name].method if self.name in VARIABLES else None

    @property
    def may_be_total(self) -> bool:
        state = re.search(producers.STATES, self.name.lower()) or described(self.variable, producers.STATES)
        return self.units in ("mm", "kg m-2", "J m-2") and self.method is None and not state

    def __str__(self) -> str:
        return str(self.variable)


def _meaning(name: str, short_name: str, units: str) -> str:
    """A field that the user has renamed is what it seemed to be, unless its units or the new name say otherwise."""
    if name in VARIABLES or name == short_name:
        return name
    if short_name in PRECIPITATION and (conversion(units, "mm") or conversion(units, "mm s-1")):
        return short_name
    if short_name in RADIATION:
        return short_name
    if short_name in VARIABLES and short_name != "orog" and conversion(units, VARIABLES[short_name].units):
        return short_name
    return ALIASES.get(name.lower(), name)


def _seeming_standard_name(variable: FileVariable, name: str, units: str) -> str:
    """The file's; or else that of a name that producers use; or else that of an angle, by its description."""
    if re.fullmatch(r"[a-z0-9]+(_[a-zA-Z0-9]+)+", variable.standard_name):
        return variable.standard_name
    for spelling in map(str.lower, (name, variable.name, *variable.aliases[:1])):
        if spelling in STANDARD_NAMES:
            return STANDARD_NAMES[spelling]
        if quantity(spelling).units:
            return spelling
        if spelling in UPPER_AIR and variable.elsewhere:
            return VARIABLES[spelling].standard_name or ""
    description = f"{variable.name} {variable.long_name}".lower()
    if re.match(_DEGREES, units) and "spread" not in description:
        for angle, words in producers.ANGLES.items():
            if re.search(words, description):
                return angle
    return ""


def _standard_name(variable: FileVariable, name: str, meaning: str, units: str) -> str:
    """Empty unless the units and the description bear it out."""
    if meaning in ALIASES.values():
        return VARIABLES[meaning].standard_name or ""
    standard_name = _seeming_standard_name(variable, name, units)
    standard_name = re.sub(r"^(x|grid_eastward)_", "eastward_", standard_name)
    standard_name = re.sub(r"^(y|grid_northward)_", "northward_", standard_name)
    if is_difference(variable) or (standard_name == "air_temperature" and is_other_thing(variable, "t")):
        return ""
    wanted = quantity(standard_name).units
    in_degrees = wanted == "degree" and (not units or re.match(_DEGREES, units))
    if not wanted or in_degrees or conversion(units, wanted):
        return standard_name
    return ""


def _method(variable: FileVariable, name: str, meaning: str, units: str, source: GridSource) -> Method | None:
    if variable.times is None:
        return None
    if meaning in PRECIPITATION:
        return "sum"
    setting = source.cell_methods.get(name) or source.cell_methods.get(variable.name)
    if setting or variable.method:
        return setting or variable.method
    energy = conversion(units, "J m-2") and (meaning in RADIATION or variable.from_ecmwf)
    if energy or (variable.from_ecmwf and meaning in producers.ECMWF_TOTALS):
        return "sum"
    return implied_method(variable)


def _units_of_unknown(stated: str) -> str:
    """A field without canonical units keeps its own, unless it is a temperature or a pressure."""
    for units in ("K", "Pa"):
        if conversion(stated, units):
            return units
    if conversion(stated, "1") == (1, 0):
        return "1"
    return stated.replace("**", "")


class _Conversion(NamedTuple):
    scale: float
    offset: float
    rate: bool = False
    per: int | None = None


def _conversion(stated: str, units: str, *, may_be_rate: bool) -> _Conversion | None:
    if stated.replace("**", "") == units:
        return _Conversion(1.0, 0.0)
    amount = stated
    per = None
    by_calendar = re.fullmatch(_PER_MONTH_OR_YEAR, stated)
    if by_calendar and units == "mm":  # UDUNITS has months and years of one length
        amount = by_calendar[1]
        per = MONTH if by_calendar[2].startswith("m") else YEAR
    line = conversion(amount, units)
    if line:
        return _Conversion(*line, per=per)
    line = conversion(stated, "mm s-1")
    if line and may_be_rate:
        return _Conversion(*line, rate=True, per=per)
    return None


def _in_units(
    variable: FileVariable, name: str, short_name: str, source: GridSource, first_units: dict[str, str]
) -> Field:
    """`first_units` remembers the units of each variable that has no canonical ones, for its later files."""
    setting = source.units.get(name) or source.units.get(variable.name)
    stated = setting or variable.units.strip()
    meaning = _meaning(name, short_name, stated)
    standard_name = _standard_name(variable, name, meaning, stated)
    remedy = f"Set `units` (--units {name}=UNITS)."
    if quantity(standard_name).kind == "angle":
        units = "degree"
        if stated in ("", "1") or re.match(_DEGREES, stated):
            stated = units
    elif meaning in ALIASES.values() or meaning in PRECIPITATION:
        units = VARIABLES[meaning].units if meaning in VARIABLES else "mm"
        if not stated and meaning not in _SELF_EVIDENT:
            raise MissingSettingError(f"{variable} states no units. {remedy}", f"units.{name}", units)
        stated = stated or units
    else:
        units = first_units.setdefault(name, _units_of_unknown(stated))
    to_units = _conversion(stated, units, may_be_rate=meaning in PRECIPITATION and variable.times is not None)
    if to_units is None:
        raise MissingSettingError(
            f"{variable} is in '{stated}', which cannot be converted to '{units}' for {name}. "
            f"If the units are misstated: {remedy} If it is another quantity, rename it in `variables`.",
            f"units.{name}",
            units,
        )
    difference = is_difference(variable) or re.search(producers.DIFFERENCE_NAMES, name.lower())
    if difference and meaning not in VARIABLES:
        to_units = to_units._replace(offset=0.0)  # a difference of one degree Celsius is one kelvin
        standard_name = ""
    return Field(
        variable,
        name,
        meaning,
        standard_name,
        stated,
        units,
        *to_units,
        method=_method(variable, name, meaning, stated, source),
        vouched=bool(setting),
        categorical=meaning not in VARIABLES and is_class_codes(variable),
        wanted_levels=tuple(source.levels_of(name, variable.name)),
    )


def _check_settings(source: GridSource, stored: set[str], in_files: set[str], files: str) -> None:
    """Refuse a setting that names no variable, which is most likely misspelt."""
    known = stored | in_files | {"level"}
    allowed_names = {
        "units": known,
        "cell_methods": known,
        "aggregate": stored,
        "levels": known | set(entries_of(source.variables)),
    }
    for key, allowed in allowed_names.items():
        setting = getattr(source, key)
        if isinstance(setting, dict) and setting.keys() - allowed:
            name = min(setting.keys() - allowed)
            raise IsoplethError(
                f"`{key}` names '{name}', which is not a variable of {files}. {suggest(name, allowed)}"
            )


def choose_fields(variables: list[FileVariable], source: GridSource, files: str) -> list[Field]:
    """The fields that the source asks for, in its order. `files` names the inputs in messages."""
    variables, source = supply_levels(variables, source)
    names = short_names(variables, source.variables)
    chosen = choose(names, source, files)
    _check_settings(source, {name for _, name in chosen}, {variable.name for variable in variables}, files)
    fields = []
    first_units: dict[str, str] = {}
    for variable, name in chosen:
        short_name = names[variable]
        if name in _AXES:
            raise IsoplethError(
                f"{variable.file}: '{name}' is the name of an axis. Give the field another in `variables`."
            )
        if name in VARIABLES and name not in UPPER_AIR and variable.levels:
            if len(variable.levels) > 1:
                raise IsoplethError(f"{variable} is on pressure levels, so it is not {name}.")
            variable = dataclasses.replace(variable, levels=())
        field = _in_units(variable, name, short_name, source, first_units)
        derived = name in EXTREMES.values() and short_name == "t2m" and name in source.variables
        aggregate = VARIABLES[name].method if derived else None
        if isinstance(source.aggregate, dict):
            aggregate = source.aggregate.get(name, aggregate)
        fields.append(dataclasses.replace(field, derived=derived, aggregate=aggregate))
    return fields
