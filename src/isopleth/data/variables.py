"""Channels: a variable at a level, with its units and the interval that a value covers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import inf
from typing import Any, Literal

import numpy as np

from isopleth.config.intervals import Method
from isopleth.data.cell_methods import format_cell_methods
from isopleth.data.vocabulary import (
    ALIASES,
    STANDARD_NAMES,
    UNBOUNDED,
    UPPER_AIR,
    VARIABLES,
    Quantity,
    Range,
    quantity,
)
from isopleth.migrations import upgrade_channel

# Names that show a field without a pressure level to lie elsewhere than near the ground: `t850`, `t_80m`,
# `t_tropopause`, `r_sigma_0.995`.
_ALOFT = re.compile(r"\d{3}|[2-9]\d_?m|trop|cloud|hybrid|sigma|theta|layer|maxwind|isotherm|vorticity|top$")
_NEAR_SURFACE = {
    "air_temperature": "t2m",
    "dew_point_temperature": "d2m",
    "relative_humidity": "r2",
    "specific_humidity": "huss",
    "surface_air_pressure": "sp",
    "air_pressure_at_mean_sea_level": "msl",
    "air_pressure_at_sea_level": "msl",
}
_EXTREMES: dict[Method | None, str] = {"maximum": "tasmax", "minimum": "tasmin"}
_ON_REQUEST = {spelling: name for name, known in VARIABLES.items() for spelling in known.on_request.split()}


@dataclass(frozen=True)
class Channel:
    """One 2-D field. `level` is in hPa.

    A value at the time t is an instant, or its `method` over (t - period, t], or over the store's step where there is
    no period. The method is None where nothing says. Equal channels are the same variable in the same units, and
    may still cover different intervals.
    """

    variable: str
    level: float | None = None
    units: str = ""
    method: Method | None = field(default=None, compare=False)
    period: int | None = field(default=None, compare=False)  # seconds
    standard_name: str | None = field(default=None, compare=False)
    component: Literal["sin", "cos"] | None = None  # of an angle, which is held as these two
    # The most that training saw, where that passes the quantity's range.
    ceiling: float | None = field(default=None, compare=False)
    record: float | None = field(default=None, compare=False)  # the most rain that training saw, in mm
    categorical: bool = field(default=False, compare=False)  # class codes, as of land use, which have no mean
    # False in a model whose stations' biases were learnt with no lapse rate, and so already hold its effect.
    height_corrected: bool = field(default=True, compare=False)

    @classmethod
    def of(cls, variable: str, level: float | None = None, method: Method | None = None) -> "Channel":
        """A channel of a known variable. `method` holds unless the name implies another."""
        known = VARIABLES[variable]
        return cls(variable, level, known.units, known.method or method, None, known.standard_name)

    @property
    def name(self) -> str:
        """`t850`, `t2m` or `wdir10_sin`. The wind at 10 hPa is `u_10`, since `u10` is the wind at 10 m."""
        name = self.variable
        if self.level is not None:
            name = f"{self.variable}{self.level:g}"
            if name in VARIABLES:
                name = f"{self.variable}_{self.level:g}"
        if self.component:
            return f"{name}_{self.component}"
        return name

    @property
    def meaning(self) -> str:
        """The variable that it is, whatever it is called: `r2` for `hurs`, `t2m` for `tg`, `tasmax` for `tx`.

        Near the ground, air temperature is `t2m`, `tasmax` or `tasmin`, the dew point `d2m`, relative humidity `r2`
        and specific humidity `huss`. A field that is not known to be another variable gives its own name.
        """
        if self.variable in VARIABLES or not self.near_surface:
            return self.variable
        spelling = self.variable.lower()
        named = ALIASES.get(spelling) or _ON_REQUEST.get(spelling)
        if named in UPPER_AIR or (named and VARIABLES[named].standard_name != self._standard_name):
            named = None
        meaning = named or _NEAR_SURFACE.get(self._standard_name or "")
        if meaning is None:
            return self.variable
        if meaning in _EXTREMES.values():
            return meaning
        for method, extreme in _EXTREMES.items():
            if self.method == method or re.search(f"{extreme[3:]}(imum)?($|_)", spelling):
                return extreme if meaning == "t2m" else self.variable
        return meaning

    @property
    def near_surface(self) -> bool:
        """Whether it lies at or near the ground, and so follows the terrain."""
        if self.level is not None or self.variable in UPPER_AIR:
            return False
        return not _ALOFT.search(self.variable.lower())

    @property
    def lapse_rate(self) -> float:
        """What it loses with each metre that the ground is higher, in its own units. Only temperatures have one."""
        if not (self.height_corrected and self.near_surface and quantity(self._standard_name).lapse_rate):
            return 0.0
        low, high = self._in_own_units((0, self.quantity.lapse_rate)) or (0.0, 0.0)
        return round(high - low, 12)

    @property
    def over_interval(self) -> bool:
        return self.method not in (None, "point")

    @property
    def rain(self) -> bool:
        """Whether it is precipitation, which is learnt as log1p and is never negative."""
        return self.method == "sum" and self.units == "mm"

    @property
    def quantity(self) -> Quantity:
        return quantity(self.attrs.get("standard_name") or STANDARD_NAMES.get(self.variable.lower()))

    @property
    def _standard_name(self) -> str | None:
        """Ingest stores an empty one where a description belies the name, as for a `tg` that is the ground's."""
        if self.standard_name is not None and self.variable not in VARIABLES:
            return self.standard_name
        known = VARIABLES.get(ALIASES.get(self.variable.lower(), self.variable))
        return known.standard_name if known else STANDARD_NAMES.get(self.variable.lower())

    def _in_own_units(self, ends: Range) -> Range | None:
        """A range in the quantity's units, converted. None if the units do not convert."""
        from isopleth.data.units import conversion  # UDUNITS is slow to load

        if not self.quantity.units:
            return ends
        line = conversion(self.quantity.units, self.units)
        if line is None:
            return None
        scale, offset = line
        return ends[0] * scale + offset, ends[1] * scale + offset

    @property
    def range(self) -> Range:
        """The least and the most that it can be, in its own units."""
        if self.component:
            return -1.0, 1.0
        if self.rain:
            return 0.0, inf
        low, high = self._in_own_units(self.quantity.range) or UNBOUNDED
        if self.method == "sum":
            return low, inf
        return low, self.ceiling or high

    @property
    def possible(self) -> Range:
        """What sound files may hold: `range` with room for noise, or less where records give tighter limits."""
        known = VARIABLES.get("tp" if self.rain else self.variable)
        if known and known.possible:
            return known.possible
        return self._in_own_units(self.quantity.possible) or UNBOUNDED

    @property
    def attrs(self) -> dict[str, str]:
        """CF attributes."""
        known = VARIABLES.get(self.variable)
        attrs = {"units": self.units, "long_name": known.long_name if known else self.variable}
        if self.categorical:
            attrs["long_name"] += " (class codes)"
        standard_name = self.standard_name or (known and known.standard_name)
        if standard_name:
            attrs["standard_name"] = standard_name
        if self.method:
            attrs["cell_methods"] = format_cell_methods(self.method, self.period)
        return attrs

    def components(self) -> tuple["Channel", ...]:
        """The channels that hold it in a gridded store: the sine and cosine of an angle, or else itself."""
        if self.component or self.quantity.kind != "angle" or self._in_own_units((0, 1)) != (0, 1):
            return (self,)
        return replace(self, units="1", component="sin"), replace(self, units="1", component="cos")


def named_like(channels: Sequence[Channel], others: Sequence[Channel]) -> tuple[Channel, ...]:
    """`channels`, each renamed to what `others` call the same variable: the stations' `r2` to the grid's `hurs`.

    A name that both sides use is left alone, and so is a channel with several counterparts. Units do not change.
    """
    shared = set(variables_of(channels)) & set(variables_of(others))

    def names_of(meaning: str, side: Sequence[Channel]) -> list[str]:
        return variables_of([c for c in side if c.meaning == meaning and c.variable not in shared])

    renamed = []
    for channel in channels:
        counterparts = names_of(channel.meaning, others)
        if len(counterparts) == 1 and names_of(channel.meaning, channels) == [channel.variable]:
            channel = replace(
                channel, variable=counterparts[0], standard_name=channel.attrs.get("standard_name")
            )
        renamed.append(channel)
    return tuple(renamed)


def split_angles(
    values: np.ndarray, channels: Sequence[Channel], axis: int = 1
) -> tuple[np.ndarray, tuple[Channel, ...]]:
    """Each angle in degrees becomes its sine and cosine. Channels lie along `axis`."""
    pairs = [(k, part) for k, channel in enumerate(channels) for part in channel.components()]
    split = np.take(values, [k for k, _ in pairs], axis)
    by_channel = np.moveaxis(split[..., None], axis % values.ndim, 0)
    for degrees, (k, part) in zip(by_channel, pairs, strict=True):
        if part != channels[k]:
            function = np.sin if part.component == "sin" else np.cos
            degrees[...] = function(np.radians(degrees))
    return split, tuple(part for _, part in pairs)


def folded(channels: Iterable[Channel]) -> tuple[Channel, ...]:
    """The channels as users see them: an angle in place of its sine, and no cosine."""
    shown = []
    for channel in channels:
        if channel.component == "sin":
            shown.append(replace(channel, units="degree", component=None))
        elif channel.component is None:
            shown.append(channel)
    return tuple(shown)


def fold_angles(
    values: np.ndarray, channels: Sequence[Channel], axis: int = 1
) -> tuple[np.ndarray, tuple[Channel, ...]]:
    """Each sine and cosine, of any length, becomes an angle from 0 to 360°. Channels lie along `axis`."""
    shown = [k for k, channel in enumerate(channels) if channel.component != "cos"]
    if len(shown) == len(channels):
        return values, tuple(channels)
    values = np.moveaxis(values, axis, 0)
    out = values[shown]
    for position, k in enumerate(shown):
        if channels[k].component:
            cosine = values[list(channels).index(replace(channels[k], component="cos"))]
            out[position] = np.degrees(np.arctan2(values[k], cosine)) % 360
    return np.moveaxis(out, 0, axis), folded(channels)


def channels_to_json(channels: Iterable[Channel]) -> list[dict[str, Any]]:
    return [asdict(channel) for channel in channels]


def channels_from_json(saved: Sequence[dict[str, Any]]) -> tuple[Channel, ...]:
    return tuple(Channel(**upgrade_channel(entry)) for entry in saved)


def variables_of(channels: Sequence[Channel]) -> list[str]:
    return list(dict.fromkeys(channel.variable for channel in channels))
