"""Where values lie: on a grid, or at a set of points."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from isopleth.data.grid import EAST, NORTH, Grid


@dataclass(frozen=True, eq=False)
class Points:
    """Named places, such as stations. Each weighs the same in a score."""

    station: np.ndarray  # identifiers, as str objects
    latitude: np.ndarray
    longitude: np.ndarray
    height: np.ndarray  # m, or NaN

    dims: ClassVar[tuple[str]] = ("station",)

    @property
    def shape(self) -> tuple[int]:
        return (len(self.station),)

    @property
    def weights(self) -> np.ndarray:
        return np.ones(self.shape)

    def matches(self, other: "Domain") -> bool:
        return isinstance(other, Points) and np.array_equal(self.station, other.station)

    def part_of(self, whole: "Domain") -> tuple[np.ndarray] | None:
        """Where these points are among those of `whole`, if they all are."""
        if not isinstance(whole, Points):
            return None
        positions = {name: k for k, name in enumerate(whole.station)}
        if not positions.keys() >= set(self.station):
            return None
        return (np.array([positions[name] for name in self.station]),)

    def __str__(self) -> str:
        return f"{len(self.station):,} stations"

    def coords(self) -> dict[str, Any]:
        """CF coordinates for an xarray Dataset."""
        return {
            "station": ("station", self.station.astype(object), {"cf_role": "timeseries_id"}),
            "latitude": ("station", self.latitude, NORTH),
            "longitude": ("station", self.longitude, EAST),
            "height": ("station", self.height, {"standard_name": "surface_altitude", "units": "m"}),
        }

    def to_json(self) -> dict[str, Any]:
        return {name: [x if x == x else None for x in values.tolist()] for name, values in vars(self).items()}


Domain = Grid | Points


def domain_from_json(saved: dict[str, Any]) -> Domain:
    if "station" not in saved:
        return Grid.from_json(saved)
    return Points(**{name: np.array(saved[name], object if name == "station" else float) for name in saved})
