"""Regression kriging of one variable. Departures are report less background, in units of the background's error.

A departure is the sum of a regression that all places share, a part that lasts at its place, and a residual. The
second is known at the stations and kriged to other places. So is the third, from the reports of each time.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from isopleth.assimilation.kriging.predictors import Predictors
from isopleth.data.calendar import DAY, HOUR
from isopleth.data.places import HEIGHT, POSITION, SEA, distinct_rows
from isopleth.model.covariance import noise_variance
from isopleth.model.kriging import Kriging, krige
from isopleth.model.neighbours import Neighbours, NeighbourSearch

NEIGHBOURS = 48
LASTING_NEIGHBOURS = 96  # these are solved only once for a place
HEIGHT_STRETCH = 1000
REACH_KM = 800.0  # from the nearest station, where the regression counts half
DECAY_HOURS = np.array([0.5, 2, 6, 24, 96])


class Fit(NamedTuple):
    """What is fitted for one variable on some of the stations. Arrays by station end with a row for an unknown one."""

    regression: np.ndarray  # (column,) of `design`
    covariance: np.ndarray  # the residuals' parameters
    relative_error: np.ndarray  # (station,): its reports' error over the usual one
    lasting: np.ndarray  # (station, wave): its own part, NaN where it was not fitted
    lasting_covariance: np.ndarray
    lasting_variance: np.ndarray  # (): the unit of that covariance
    decay: np.ndarray  # the weights of `decay_terms`
    sea_range: np.ndarray  # (2,): the least and the most sea at which several stations lie
    spread: np.ndarray  # (): brings the spread to its size out of sample
    lone_spread: np.ndarray  # (): a further factor, for a background with no earlier time


class Observed(NamedTuple):
    """Rows of reports at their times."""

    slot: np.ndarray  # the number of the time
    station: np.ndarray  # among those that training knew, or -1
    predictors: Predictors
    departure: np.ndarray  # (row, variable), NaN where there is none to use
    added_noise: np.ndarray  # likewise: how far a report's stated error variance exceeds that of training

    def take(self, rows: np.ndarray) -> "Observed":
        columns = (self.departure[rows], self.added_noise[rows])
        return Observed(self.slot[rows], self.station[rows], self.predictors.take(rows), *columns)


class Residuals(NamedTuple):
    """Rows of reports, less the regression and the lasting part. They end with a row that stands for no report."""

    place: np.ndarray
    terrain: np.ndarray
    value: np.ndarray
    lasting: np.ndarray  # the part that was taken off
    noise: np.ndarray  # the variance of the report's error
    age: np.ndarray  # in steps
    companion: np.ndarray  # the station's departure in another variable, or zero

    def take(self, rows: np.ndarray) -> "Residuals":
        return Residuals(*(column[np.append(rows, -1)] for column in self))


class Local(NamedTuple):
    """What does not change at some places."""

    lasting: np.ndarray  # (place, wave)
    variance: np.ndarray  # of the error in that part
    same_surface: np.ndarray  # 1 where a place is land or sea as the stations are, and 0 where it is not
    nearness: np.ndarray  # 1 among the stations, and 0 far from them all

    def take(self, places: np.ndarray | slice) -> "Local":
        return Local(*(column[places] for column in self))


class Estimate(NamedTuple):
    """At rows of places and times."""

    increment: np.ndarray
    spread: np.ndarray  # the expected difference from a report there
    lasting: np.ndarray  # two parts of the increment
    kriged: np.ndarray
    weights: np.ndarray  # (row, neighbour)
    explained: np.ndarray  # the fraction of the residual's variance that the reports account for


def search_space(place: np.ndarray) -> np.ndarray:
    """Coordinates in km, in which neighbours are sought. A summit learns more from other summits than from valleys."""
    return np.concatenate([place[..., POSITION], HEIGHT_STRETCH * place[..., HEIGHT, None]], -1)


def decay_terms(seconds: np.ndarray) -> np.ndarray:
    """(lag, term): correlations in time, of which every mixture is one too. The last comes back each day."""
    plain = np.exp(-seconds[:, None] / (HOUR * DECAY_HOURS))
    return np.column_stack([plain, plain[:, -1] * np.cos(2 * np.pi * seconds / DAY)])


def factors(predictors: Predictors, fields: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The regression reads the product of each column of the first with each of the second, and the images."""
    weather = [predictors.weather[:, field] for field in fields]
    return np.hstack([predictors.cycles, predictors.terrain]), np.hstack([predictors.cycles, *weather])


def design(predictors: Predictors, fields: list[int]) -> np.ndarray:
    """(row, column), starting with a column of ones."""
    first, second = factors(predictors, fields)
    products = first[:, :, None] * second[:, None]
    return np.hstack([products.reshape(len(first), -1), predictors.images])


def with_neighbours(of_places: np.ndarray, of_reports: np.ndarray, neighbours: Neighbours) -> np.ndarray:
    """(place, 1 + neighbour, ...)."""
    return np.concatenate([of_places[:, None], of_reports[neighbours.row]], 1)


@dataclass(frozen=True, eq=False)
class RegressionKriging:
    """The method for one `variable`, which is a column of `Observed.departure`."""

    fit: Fit
    variable: int
    fields: list[int]  # whose weather it reads
    companion: int | None  # another column of `Observed.departure`
    stations: np.ndarray  # (station, column): the places of those that training knew
    step: int  # seconds

    def regression(self, predictors: Predictors) -> np.ndarray:
        first, second = factors(predictors, self.fields)
        of_products, of_images = np.split(self.fit.regression, [first.shape[1] * second.shape[1]])
        products = np.einsum("rk,rk->r", first @ of_products.reshape(first.shape[1], -1), second)
        return products + predictors.images @ of_images

    def persistence(self, steps: int) -> np.ndarray:
        """The correlation of residuals that are 0 to so many steps apart."""
        correlation = decay_terms(self.step * np.arange(steps + 1)) @ self.fit.decay
        correlation[0] = 1
        return correlation.astype(np.float32)

    @cached_property
    def _fitted_stations(self) -> NeighbourSearch:
        fitted = np.flatnonzero(np.isfinite(self.fit.lasting[:-1, 0]))
        return NeighbourSearch(
            np.zeros(len(self.stations), int), search_space(self.stations), fitted, LASTING_NEIGHBOURS
        )

    def local(self, place: np.ndarray, but: np.ndarray | None = None) -> Local:
        """`but` is, for each place, a station that it must not read."""
        fit = self.fit
        neighbours = self._fitted_stations(np.zeros(len(place), int), search_space(place), but)
        noise = noise_variance(fit.lasting_covariance)
        kriging = krige(
            fit.lasting_covariance, place, self.stations, neighbours.row, neighbours.taper / noise
        )
        lasting = np.einsum("pn,pnw->pw", kriging.weights, np.nan_to_num(fit.lasting)[neighbours.row])

        km = np.linalg.norm(self.stations[neighbours.row, POSITION] - place[:, None, POSITION], axis=-1)
        km = np.where(neighbours.row < 0, np.inf, km).min(1)
        nearness = np.where(neighbours.row[:, 0] < 0, 1, 1 / (1 + (km / REACH_KM) ** 4))
        least_sea, most_sea = fit.sea_range
        enough_land = (2 * (1 - place[:, SEA]) + 0.01) / (1 - most_sea + 0.01)
        enough_sea = (2 * place[:, SEA] + 0.01) / (least_sea + 0.01)
        same_surface = np.minimum(enough_land, enough_sea).clip(0, 1)
        return Local(lasting, (kriging.variance + noise) * fit.lasting_variance, same_surface, nearness)

    def residuals(self, observed: Observed) -> Residuals:
        """A station that was not fitted gets the lasting part of its place, whose error adds to its reports'."""
        predictors = observed.predictors
        lasting = self.fit.lasting[observed.station]
        noise = noise_variance(self.fit.covariance, self.fit.relative_error[observed.station])
        departure = observed.departure[:, self.variable]
        new = np.isnan(lasting[:, 0]) & np.isfinite(departure)
        if new.any():
            places = predictors.place[new]
            first, inverse = distinct_rows(places)
            lasting[new] = self.local(places[first]).lasting[inverse]
            noise[new] += noise_variance(self.fit.lasting_covariance) * self.fit.lasting_variance
        noise = np.fmax(noise + observed.added_noise[:, self.variable], noise / 4)
        lasting_now = np.einsum("rw,rw->r", np.nan_to_num(lasting), predictors.cycles)
        value = np.nan_to_num(departure - self.regression(predictors) - lasting_now)
        companion = np.zeros_like(value)
        if self.companion is not None:
            companion = np.nan_to_num(observed.departure[:, self.companion])
        return Residuals(
            np.vstack([predictors.place, self.stations[:1]]),
            np.pad(predictors.terrain, ((0, 1), (0, 0))),
            np.append(value, 0).astype(np.float32),
            np.append(lasting_now, 0).astype(np.float32),
            np.append(noise, 1).astype(np.float32),
            np.zeros(len(value) + 1, np.int16),
            np.append(companion, 0).astype(np.float32),
        )

    def kriging(
        self, place: np.ndarray, residuals: Residuals, neighbours: Neighbours, lead: int = 0
    ) -> Kriging:
        """Of the residual `lead` steps after the analysis time."""
        precision = neighbours.taper / residuals.noise[neighbours.row]
        ages = with_neighbours(np.full(len(place), -lead, np.int16), residuals.age, neighbours)
        persistence = self.persistence(int(ages.max(initial=0)) + lead)
        return krige(
            self.fit.covariance, place, residuals.place, neighbours.row, precision, ages, persistence
        )

    def estimate(
        self,
        predictors: Predictors,
        local: Local,
        residuals: Residuals,
        neighbours: Neighbours,
        lead: int = 0,
    ) -> Estimate:
        kriging = self.kriging(predictors.place, residuals, neighbours, lead)
        kriged = np.einsum("pn,pn->p", kriging.weights, residuals.value[neighbours.row])
        lasting = np.einsum("pw,pw->p", local.lasting, predictors.cycles)
        increment = local.nearness * self.regression(predictors) + lasting + kriged
        variance = kriging.variance + noise_variance(self.fit.covariance) + local.variance
        explained = (1 - kriging.variance / kriging.prior_variance).clip(0, 1)
        return Estimate(
            increment, self.fit.spread * np.sqrt(variance), lasting, kriged, kriging.weights, explained
        )


def faded(increment: np.ndarray, spread: np.ndarray, local: Local) -> tuple[np.ndarray, np.ndarray]:
    """Where a place is unlike all stations, the analysis goes back to the background, and to the error of that."""
    likeness = local.same_surface * local.nearness
    variance = spread**2 + (1 - likeness**2) * (1 - spread**2).clip(min=0)
    return increment * local.same_surface, np.sqrt(variance)
