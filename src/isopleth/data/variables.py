"""What each quantity is, the variables that have short names, and channels: a variable at a level."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import inf
from typing import Any, Literal, NamedTuple

import numpy as np

from isopleth.config.intervals import Method

Range = tuple[float, float]


class Quantity(NamedTuple):
    units: str  # of the ranges; empty where they hold in any units
    range: Range = (-inf, inf)  # what physics allows, to which predictions keep
    possible: Range = (-inf, inf)  # wider than anything in sound files; ingest refuses what lies beyond
    kind: Literal["scalar", "angle", "east", "north"] = "scalar"


_POSITIVE = (0, inf)
# By CF standard name, as a pattern. The first that fits holds.
QUANTITIES = {
    "air_temperature": Quantity("K", _POSITIVE, (120, 380)),
    "dew_point_temperature": Quantity("K", _POSITIVE, (120, 330)),
    "air_pressure_at_(mean_)?sea_level": Quantity("Pa", _POSITIVE, (70_000, 120_000)),
    "surface_air_pressure": Quantity("Pa", _POSITIVE, (20_000, 120_000)),
    "relative_humidity": Quantity("%", (0, 100), (-50, 300)),
    "specific_humidity|humidity_mixing_ratio": Quantity("kg kg-1", (0, 1), (-0.01, 0.1)),
    "surface_altitude": Quantity("m", possible=(-11_100, 9_000)),
    "eastward_wind": Quantity("m s-1", possible=(-300, 300), kind="east"),
    "northward_wind": Quantity("m s-1", possible=(-300, 300), kind="north"),
    "wind_speed(_of_gust)?": Quantity("m s-1", _POSITIVE, (-300, 300)),
    "tendency_of_.*|.*_anomaly|change_over_time_.*|difference_.*": Quantity(""),
    ".*eastward_.*": Quantity("", kind="east"),
    ".*northward_.*": Quantity("", kind="north"),
    ".*_(from|to)_direction.*|direction_of_.*_velocity": Quantity("degree", (0, 360), (-360, 720), "angle"),
    "land_(area_fraction|binary_mask)": Quantity("1", (0, 1), (-0.01, 1.01)),
    ".*area_fraction.*": Quantity("1", (0, 1), (-0.1, 1.1)),
    ".*(binary_mask|albedo)|volume_fraction_of_.*": Quantity("1", (0, 1)),
    ".*(precipitation|rainfall|snowfall)_(amount|flux|rate)|.*runoff_(amount|flux)": Quantity("", _POSITIVE),
    ".*surface_snow_(amount|thickness)|sea_ice_thickness|.*_content_of_.*|.*moisture_content.*": Quantity(
        "", _POSITIVE
    ),
    ".*(downwelling|upwelling|incoming|outgoing)_(short|long)wave_flux.*": Quantity("", _POSITIVE),
    "(mass|mole|number)_(concentration|fraction)_of_.*|.*mixing_ratio|.*optical_thickness.*": Quantity(
        "", _POSITIVE
    ),
    ".*_speed|.*wave_(significant_height|.*period.*)|visibility_in_air|duration_of_sunshine": Quantity(
        "", _POSITIVE
    ),
    "atmosphere_(boundary_layer_thickness|convective_available_potential_energy)": Quantity("", _POSITIVE),
    "water_volume_transport_in_river_channel|.*salinity|water_vapor_partial_pressure.*": Quantity(
        "", _POSITIVE
    ),
}

# What producers' short names stand for, where their files give no standard name. Such fields keep their names.
_SHORT_NAMES = {
    "air_temperature": "tmax tmin tx tn tg tmean tavg mx2t mn2t mx2t3 mn2t3 mx2t6 mn2t6 t2mmax t2mmin t2mmean",
    "relative_humidity": "hurs hursmax hursmin hur rh rh2 rh2m rhum relhum relhum_2m hu relative_humidity",
    "specific_humidity": "huss sh2 qv2m qv_2m spfh shum",
    "wind_speed": "ws wspd si100 sfcwindmax windspeed wind_speed",
    "wind_speed_of_gust": "gust fg10 i10fg 10fg vmax_10m wsgsmax wind_gust",
    "eastward_wind": "u100 u200 u10n u2m u50m ua100m",
    "northward_wind": "v100 v200 v10n v2m v50m va100m",
    "wind_from_direction": "wdir wdir100 winddir wind_dir wind_direction dd_10m dwi",
    "sea_surface_wave_from_direction": "mwd mdww mdts dirpw wvdir swdir",
    "sea_surface_wave_significant_height": "swh shww shts htsgw",
    "cloud_area_fraction": "tcc lcc mcc hcc clt clct tcdc cldtot cldfra cloud_cover total_cloud_cover",
    "sea_ice_area_fraction": "siconc icec seaice",
    "surface_snow_area_fraction": "snowc snc",
    "surface_albedo": "fal albedo asn",
    "surface_snow_amount": "sd sdwe swe snw weasd",
    "surface_snow_thickness": "sde snd snowh snod snow_depth",
    "precipitation_flux": "prate tprate mtpr avg_tprate prectot prectotcorr",
    "surface_downwelling_shortwave_flux_in_air": "ssrd fdir rsds swdown dswrf sdswrf swgdn srad msdwswrf",
    "surface_downwelling_longwave_flux_in_air": "strd rlds glw dlwrf sdlwrf msdwlwrf",
    "toa_incoming_shortwave_flux": "tisr rsdt",
    "atmosphere_mass_content_of_water_vapor": "tcwv tcw pwat prw tqv",
    "volume_fraction_of_condensed_water_in_soil": "swvl1 swvl2 swvl3 swvl4 soilw smois",
    "mass_concentration_of_pm2p5_ambient_aerosol_particles_in_air": "pm2p5 pm25",
    "mass_concentration_of_pm10_ambient_aerosol_particles_in_air": "pm10",
    "atmosphere_boundary_layer_thickness": "blh pblh hpbl zmla",
    "atmosphere_convective_available_potential_energy": "cape",
    "visibility_in_air": "vis visibility",
    "duration_of_sunshine": "sund",
    "water_volume_transport_in_river_channel": "dis06 dis24 discharge",
}
STANDARD_NAMES = {name: standard for standard, names in _SHORT_NAMES.items() for name in names.split()}


@functools.cache
def quantity(standard_name: str | None) -> Quantity:
    fitting = (known for pattern, known in QUANTITIES.items() if re.fullmatch(pattern, standard_name or ""))
    return (
        Quantity("") if " " in (standard_name or "") else next(fitting, Quantity(""))
    )  # a modifier follows a space


class Variable(NamedTuple):
    units: str
    long_name: str
    standard_name: str | None = None
    method: Method | None = None  # where the name implies one
    possible: Range | None = None  # where that is narrower than the quantity's


_SCREEN = (160, 350)
VARIABLES = {
    "z": Variable("m2 s-2", "Geopotential", "geopotential"),
    "t": Variable("K", "Temperature", "air_temperature"),
    "u": Variable("m s-1", "Eastward wind", "eastward_wind"),
    "v": Variable("m s-1", "Northward wind", "northward_wind"),
    "r": Variable("%", "Relative humidity", "relative_humidity"),
    "q": Variable("kg kg-1", "Specific humidity", "specific_humidity"),
    "t2m": Variable("K", "2 m temperature", "air_temperature", possible=_SCREEN),
    "d2m": Variable("K", "2 m dew point", "dew_point_temperature"),
    "u10": Variable("m s-1", "10 m eastward wind", "eastward_wind"),
    "v10": Variable("m s-1", "10 m northward wind", "northward_wind"),
    "si10": Variable("m s-1", "10 m wind speed", "wind_speed"),
    "msl": Variable("Pa", "Mean sea level pressure", "air_pressure_at_mean_sea_level"),
    "sp": Variable("Pa", "Surface pressure", "surface_air_pressure"),
    "tp": Variable("mm", "Precipitation", "lwe_thickness_of_precipitation_amount", "sum", (-0.1, 50_000)),
    "orog": Variable("m", "Terrain height", "surface_altitude"),
    "lsm": Variable("1", "Land fraction", "land_area_fraction"),
    "r2": Variable("%", "2 m relative humidity", "relative_humidity"),
    "wdir10": Variable("degree", "10 m wind direction", "wind_from_direction"),
    "tasmax": Variable("K", "Maximum 2 m temperature", "air_temperature", "maximum", _SCREEN),
    "tasmin": Variable("K", "Minimum 2 m temperature", "air_temperature", "minimum", _SCREEN),
    "ptend": Variable("Pa", "Change of pressure over 3 h"),
}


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
    ceiling: float | None = field(
        default=None, compare=False
    )  # of training's, where that passes the quantity's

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
            name += "_" * (f"{name}{self.level:g}" in VARIABLES) + f"{self.level:g}"
        return f"{name}_{self.component}" if self.component else name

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

    def _in_own_units(self, ends: Range) -> Range | None:
        from isopleth.data.units import conversion

        line = conversion(self.quantity.units, self.units) if self.quantity.units else (1.0, 0.0)
        return line and (ends[0] * line[0] + line[1], ends[1] * line[0] + line[1])

    @property
    def range(self) -> Range:
        """The least and the most that it can be, in its own units."""
        if self.component or self.rain:
            return (-1.0, 1.0) if self.component else (0.0, inf)
        ends = self._in_own_units(self.quantity.range) or (-inf, inf)
        return ends[0], inf if self.method == "sum" else self.ceiling or ends[1]

    @property
    def possible(self) -> Range:
        """What sound files may hold: `range` with room for noise, or less where records give tighter limits."""
        known = VARIABLES.get("tp" if self.rain else self.variable)
        return (known and known.possible) or self._in_own_units(self.quantity.possible) or (-inf, inf)

    @property
    def attrs(self) -> dict[str, str]:
        """CF attributes."""
        known = VARIABLES.get(self.variable)
        attrs = {"units": self.units, "long_name": known.long_name if known else self.variable}
        if standard_name := self.standard_name or (known and known.standard_name):
            attrs["standard_name"] = standard_name
        if self.method:
            period = f" (comment: over the last {self.period} s)" if self.period else ""
            attrs["cell_methods"] = f"time: {self.method}{period}"
        return attrs

    def components(self) -> tuple["Channel", ...]:
        """The channels that hold it in a gridded store: the sine and cosine of an angle, or else itself."""
        if self.component or self.quantity.kind != "angle" or self._in_own_units((0, 1)) != (0, 1):
            return (self,)
        return replace(self, units="1", component="sin"), replace(self, units="1", component="cos")


def split_angles(
    values: np.ndarray, channels: Sequence[Channel], axis: int = 1
) -> tuple[np.ndarray, tuple[Channel, ...]]:
    """Each angle in degrees becomes its sine and cosine. Channels lie along `axis`."""
    pairs = [(k, part) for k, channel in enumerate(channels) for part in channel.components()]
    split = np.take(values, [k for k, _ in pairs], axis)
    for field_, (k, part) in zip(np.moveaxis(split[..., None], axis % values.ndim, 0), pairs, strict=True):
        if part != channels[k]:
            field_[...] = (np.sin if part.component == "sin" else np.cos)(np.radians(field_))
    return split, tuple(part for _, part in pairs)


def folded(channels: Iterable[Channel]) -> tuple[Channel, ...]:
    """The channels as users see them: an angle in place of its sine, and no cosine."""
    kept = (channel for channel in channels if channel.component != "cos")
    return tuple(replace(c, units="degree", component=None) if c.component else c for c in kept)


def fold_angles(
    values: np.ndarray, channels: Sequence[Channel], axis: int = 1
) -> tuple[np.ndarray, tuple[Channel, ...]]:
    """Each sine and cosine, of any length, becomes an angle from 0 to 360°. Channels lie along `axis`."""
    kept = [k for k, channel in enumerate(channels) if channel.component != "cos"]
    if len(kept) == len(channels):
        return values, tuple(channels)
    values = np.moveaxis(values, axis, 0)
    out = values[kept]
    for position, k in enumerate(kept):
        if channels[k].component:
            cosine = values[list(channels).index(replace(channels[k], component="cos"))]
            out[position] = np.degrees(np.arctan2(values[k], cosine)) % 360
    return np.moveaxis(out, 0, axis), folded(channels)


def channels_to_json(channels: Iterable[Channel]) -> list[dict[str, Any]]:
    return [asdict(channel) for channel in channels]


def channels_from_json(saved: Sequence[dict[str, Any]]) -> tuple[Channel, ...]:
    """Format 1 says only whether a channel is `accumulated`."""
    entries = [dict(entry) for entry in saved]
    for entry in entries:
        if "accumulated" in entry and entry["variable"] == "r":
            entry["ceiling"] = 200.0  # ERA5's humidity over ice passes 100%
        if entry.pop("accumulated", False):
            entry["method"] = "sum"
    return tuple(Channel(**entry) for entry in entries)


def variables_of(channels: Sequence[Channel]) -> list[str]:
    return list(dict.fromkeys(channel.variable for channel in channels))
