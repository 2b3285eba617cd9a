"""Variables by their short names, with their canonical units, and channels: a variable at a level."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple


class Variable(NamedTuple):
    units: str
    long_name: str
    standard_name: str | None = None


VARIABLES = {
    "z": Variable("m2 s-2", "Geopotential", "geopotential"),
    "t": Variable("K", "Temperature", "air_temperature"),
    "u": Variable("m s-1", "Eastward wind", "eastward_wind"),
    "v": Variable("m s-1", "Northward wind", "northward_wind"),
    "r": Variable("%", "Relative humidity", "relative_humidity"),
    "q": Variable("kg kg-1", "Specific humidity", "specific_humidity"),
    "t2m": Variable("K", "2 m temperature", "air_temperature"),
    "d2m": Variable("K", "2 m dew point", "dew_point_temperature"),
    "u10": Variable("m s-1", "10 m eastward wind", "eastward_wind"),
    "v10": Variable("m s-1", "10 m northward wind", "northward_wind"),
    "si10": Variable("m s-1", "10 m wind speed", "wind_speed"),
    "msl": Variable("Pa", "Mean sea level pressure", "air_pressure_at_mean_sea_level"),
    "sp": Variable("Pa", "Surface pressure", "surface_air_pressure"),
    "tp": Variable("mm", "Precipitation", "lwe_thickness_of_precipitation_amount"),
    "orog": Variable("m", "Terrain height", "surface_altitude"),
    "lsm": Variable("1", "Land fraction", "land_area_fraction"),
}


@dataclass(frozen=True)
class Channel:
    """One 2-D field. `level` is in hPa. An accumulated one is a sum over the step that ends at its time."""

    variable: str
    level: float | None = None
    units: str = ""
    accumulated: bool = False

    @classmethod
    def of(cls, variable: str, level: float | None = None) -> "Channel":
        """A channel of a known variable."""
        return cls(variable, level, VARIABLES[variable].units, variable == "tp")

    @property
    def name(self) -> str:
        """`t850`, or `t2m`. The wind at 10 hPa is `u_10`, since `u10` is the wind at 10 m."""
        if self.level is None:
            return self.variable
        name = f"{self.variable}{self.level:g}"
        return f"{self.variable}_{self.level:g}" if name in VARIABLES else name

    @property
    def rain(self) -> bool:
        """Whether it is precipitation, which is learnt as log1p and is never negative."""
        return self.accumulated and self.units == "mm"

    @property
    def attrs(self) -> dict[str, str]:
        """CF attributes."""
        known = VARIABLES.get(self.variable)
        attrs = {"units": self.units, "long_name": known.long_name if known else self.variable}
        if known and known.standard_name:
            attrs["standard_name"] = known.standard_name
        if self.accumulated:
            attrs["cell_methods"] = "time: sum"
        return attrs


def channels_to_json(channels: Iterable[Channel]) -> list[dict[str, Any]]:
    return [asdict(channel) for channel in channels]


def channels_from_json(saved: Sequence[dict[str, Any]]) -> tuple[Channel, ...]:
    return tuple(Channel(**entry) for entry in saved)
