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
# Beyond this a fixed station's position is wrong. Rounding to a tenth of a degree stays within it.
FAR_KM = 10.0
MOST_STATIONS = 100_000  # a source with more is one of ships or flights, which do not come back
UNKNOWN = -1
MISPLACED = -2

ByChannel = dict[str, list[float | None]]  # for each channel, a number or None for each station


class StationNetwork(Section):
    name: str
    reading: dict[str, Any] | None  # how its tables were read
    units: dict[str, str]  # by reported variable
    errors: dict[str, float]  # the median of those that its reports stated
    stations: dict[str, list[Any]]  # the columns of its `Points`
    fixed: list[bool] = []  # whether each is known to stay in one place, as a ship does not
    biases: ByChannel = {}  # lasting
    learned_errors: ByChannel = {}  # of a model without a target
    usual_departures: ByChannel = {}  # the mean of report - background, from which a drift is measured
    daily_scatter: ByChannel = {}  # how far weather moves a day's mean of that, beyond the neighbours'

    def has(self, identifiers: np.ndarray) -> np.ndarray:
        keys = set(map(station_key, self.stations["station"]))
        codes, distinct = pd.factorize(identifiers)
        return np.array([station_key(name) in keys for name in distinct], bool)[codes]


def listed_stations(points: Points) -> dict[str, list[Any]]:
    columns = points.to_json()
    if len(points.station) > MOST_STATIONS:
        return {name: [] for name in columns}
    return columns


class KnownStations:
    """The stations of all networks, numbered one after another.

    `network`, `height` and the tables end with a row for an unknown station, whose number is -1.
    """

    def __init__(self, networks: Sequence[StationNetwork]) -> None:
        self.networks = networks
        self.sizes = [len(network.stations["station"]) for network in networks]
        self.network = np.append(np.repeat(np.arange(len(networks)), self.sizes), len(networks))
        self.station = self._column("station")
        latitude = np.array(self._column("latitude"), float)
        self.position = cartesian_km(latitude, np.array(self._column("longitude"), float))
        self.height = np.array([*self._column("height"), None], float)
        self.fixed: list[bool] = []
        for network, size in zip(networks, self.sizes, strict=True):
            self.fixed += network.fixed or [False] * size
        self.numbers: dict[str, list[int]] = {}
        for number, name in enumerate(self.station):
            self.numbers.setdefault(station_key(name), []).append(number)
        self._number_of_site: dict[int, int] = {}

    def _column(self, name: str) -> list[Any]:
        return [value for network in self.networks for value in network.stations[name]]

    def find(self, site: np.ndarray, station: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Each one's number, or UNKNOWN or MISPLACED. Equal `site`s are one station at one place."""
        which, distinct = pd.factorize(site)
        example = np.zeros(len(distinct), int)
        example[which] = np.arange(len(site))
        if len(self._number_of_site) > MOST_STATIONS:
            self._number_of_site = {}
        numbers = self._number_of_site
        for key, row in zip(distinct.tolist(), example.tolist(), strict=True):
            if key not in numbers:
                numbers[key] = self._identify(station[row], position[row])
        return np.array([numbers[key] for key in distinct.tolist()], int)[which]

    def _identify(self, station: str, position: np.ndarray) -> int:
        namesakes = self.numbers.get(station_key(station), [])
        km = np.linalg.norm(self.position[namesakes] - position, axis=1)
        if (km < SAME_PLACE_KM).any():
            return namesakes[np.argmax(km < SAME_PLACE_KM)]
        if namesakes and (km > FAR_KM).all() and all(self.fixed[number] for number in namesakes):
            return MISPLACED
        return UNKNOWN

    def table(self, field: str, channels: Sequence[str]) -> np.ndarray:
        """A field of the networks, such as `biases`, as (station, channel). NaN where there is none."""
        parts = [
            np.array([getattr(network, field).get(name, [None] * size) for name in channels], float).T
            for network, size in zip(self.networks, self.sizes, strict=True)
        ]
        return np.concatenate([*parts, np.full((1, len(channels)), np.nan)])

    def with_table(self, field: str, channels: Sequence[str], table: np.ndarray) -> list[StationNetwork]:
        """The networks with such a table, to six digits."""
        parts = np.split(table[: sum(self.sizes)], np.cumsum(self.sizes)[:-1])
        networks = []
        for network, part in zip(self.networks, parts, strict=True):
            by_channel = {
                name: list(map(_rounded, column))
                for name, column in zip(channels, part.T, strict=True)
                if not np.isnan(column).all()
            }
            networks.append(network.model_copy(update={field: by_channel}))
        return networks

    def errors(self, variables: Sequence[str]) -> np.ndarray:
        """(network, variable), NaN where none was stated. An unknown station gets the largest."""
        rows = [[network.errors.get(name) for name in variables] for network in self.networks]
        stated = np.array(rows, float).reshape(len(self.networks), len(variables))
        return np.vstack([stated, np.fmax.reduce(stated, 0, initial=np.nan)])


def _rounded(value: float) -> float | None:
    return None if np.isnan(value) else float(f"{value:.6g}")
