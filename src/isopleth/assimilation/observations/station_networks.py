"""What training knew of each source of stations. It is kept in a model's card."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from isopleth.config.base import Section
from isopleth.data.domain import Points
from isopleth.data.grid import cartesian_km
from isopleth.data.reports import station_key

SAME_PLACE_KM = 5.0  # a station that has moved further is a new one
MOST_STATIONS = 100_000  # a source with more is one of ships or flights, which do not come back


class StationNetwork(Section):
    name: str
    reading: dict[str, Any] | None  # how its tables were read
    units: dict[str, str]  # by reported variable
    errors: dict[str, float]  # the median of those that its reports stated
    stations: dict[str, list[Any]]  # the columns of its `Points`
    # By channel, a number for each station, or None: its lasting bias, and without a target also its error.
    biases: dict[str, list[float | None]] = {}
    learned_errors: dict[str, list[float | None]] = {}

    def has(self, identifiers: np.ndarray) -> np.ndarray:
        keys, (codes, distinct) = set(map(station_key, self.stations["station"])), pd.factorize(identifiers)
        return np.array([station_key(name) in keys for name in distinct], bool)[codes]


def listed_stations(points: Points) -> dict[str, list[Any]]:
    return {name: column * (len(column) <= MOST_STATIONS) for name, column in points.to_json().items()}


class KnownStations:
    """The stations of all networks, numbered one after another. Its arrays end with a row for an unknown one."""

    def __init__(self, networks: Sequence[StationNetwork]) -> None:
        self.networks, self.sizes = networks, [len(network.stations["station"]) for network in networks]
        self.network = np.append(np.repeat(np.arange(len(networks)), self.sizes), len(networks))
        self.station, *place = (
            [x for network in networks for x in network.stations[name]]
            for name in ("station", "latitude", "longitude")
        )
        self.position, self.numbers = cartesian_km(*np.array(place, float)), dict[str, list[int]]()
        for number, name in enumerate(self.station):
            self.numbers.setdefault(station_key(name), []).append(number)
        self._met: dict[int, int] = {}

    def find(self, site: np.ndarray, station: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Each one's number, or -1. Equal `site`s are one station at one place."""
        distinct, first, back = np.unique(site, return_index=True, return_inverse=True)
        if len(self._met) > MOST_STATIONS:
            self._met = {}
        met = self._met
        for key, row in zip(distinct.tolist(), first.tolist(), strict=True):
            if key not in met:
                named = self.numbers.get(station_key(station[row]), [])
                near = (k for k in named if np.linalg.norm(self.position[k] - position[row]) < SAME_PLACE_KM)
                met[key] = next(near, -1)
        return np.array([met[key] for key in distinct.tolist()], int)[back]

    def table(self, field: str, channels: Sequence[str]) -> np.ndarray:
        """`biases` or `learned_errors` as (station, channel), NaN where there is none."""
        parts = [
            np.array([getattr(network, field).get(name, [None] * size) for name in channels], float).T
            for network, size in zip(self.networks, self.sizes, strict=True)
        ]
        return np.concatenate([*parts, np.full((1, len(channels)), np.nan)])

    def with_table(self, field: str, channels: Sequence[str], table: np.ndarray) -> list[StationNetwork]:
        """The networks with such a table, to six digits."""
        parts = np.split(table[: sum(self.sizes)], np.cumsum(self.sizes)[:-1])
        return [
            network.model_copy(
                update={
                    field: {
                        name: [float(f"{x:.6g}") if x == x else None for x in column]
                        for name, column in zip(channels, part.T.tolist(), strict=True)
                        if not np.isnan(column).all()
                    }
                }
            )
            for network, part in zip(self.networks, parts, strict=True)
        ]

    def errors(self, variables: Sequence[str]) -> np.ndarray:
        """(network, variable), NaN where none was stated. An unknown station gets the largest."""
        found = np.array(
            [[network.errors.get(name) for name in variables] for network in self.networks], float
        )
        found = found.reshape(len(self.networks), len(variables))
        return np.vstack([found, np.fmax.reduce(found, 0, initial=np.nan)])
