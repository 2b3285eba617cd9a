"""Regression kriging of one channel.

One regression serves all places, with coefficients that follow the terrain. Each station has a second one for what that
leaves, and the second one's coefficients are kriged to other places.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import linalg, sparse

from isopleth.data.fitted import Fitted
from isopleth.data.places import EXPOSURE, POSITION, TERRAIN
from isopleth.data.series import in_parts, some_of
from isopleth.downscaling.anywhere.reading import LOCAL_START
from isopleth.model.covariance import fit_covariance, noise_variance
from isopleth.model.kriging import krige
from isopleth.model.neighbours import NeighbourSearch

FOLDS = 4  # of stations, and of times. As the number of a fold, it leaves nothing out
NEIGHBOURS = 20
_LEAST_SPREAD = 0.03  # of a feature of the terrain, in km or as a fraction
_SHARED_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1)  # for each case
_TERRAIN_PENALTIES = (1.0, 5.0, 25.0, 125.0)  # in stations
_OWN_PENALTIES = (3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)  # in times
_PRIOR_TIMES = 30  # that speak for the usual error at each station
_NEIGHBOURHOODS = 192  # to which a covariance is fitted
_DRAWS = 24  # likewise


class Coefficients(Fitted):
    shared: np.ndarray  # (terrain term, predictor)
    own: np.ndarray  # (station, predictor)
    log_error: np.ndarray  # (station,): of the variance that both leave, less its mean over the stations


class Weights(NamedTuple):
    """Of the stations, at some places."""

    lasting: sparse.csr_array  # (place, station), for the constant
    varying: sparse.csr_array  # for the other predictors
    log_variance: np.ndarray  # (place, 2): of the error of each

    def take(self, places: np.ndarray) -> "Weights":
        return Weights(self.lasting[places], self.varying[places], self.log_variance[places])


class Terms(NamedTuple):
    """The regressions at some places."""

    coefficients: np.ndarray  # (place, 2, predictor): the shared and the kriged
    features: np.ndarray  # (place, feature): the terrain, and how unsure the kriging is


class Stations(Fitted):
    described: np.ndarray  # (station, column)
    counts: np.ndarray  # (station,): of values
    covariances: np.ndarray  # (2, parameter): of the constant, and of the rest

    def terrain(self, described: np.ndarray) -> np.ndarray:
        """(place, term): a constant and standardised features, which stay within the stations' range."""
        known, wanted = (
            np.column_stack([places[:, TERRAIN], places[:, EXPOSURE].clip(max=0)])
            for places in (self.described, described)
        )
        wanted = wanted.clip(known.min(0), known.max(0))
        standard = (wanted - known.mean(0)) / known.std(0).clip(_LEAST_SPREAD)
        return np.column_stack([np.ones(len(wanted), np.float32), standard])

    def weights(self, described: np.ndarray, sources: np.ndarray, but: np.ndarray | None = None) -> Weights:
        """At places, of the stations `sources`. `but` is for each place a station that it must not read."""
        search = NeighbourSearch(
            np.zeros(len(self.counts), int), self.described[:, POSITION], sources, NEIGHBOURS
        )
        near = search(np.zeros(len(described), int), described[:, POSITION], but)
        trust = near.taper * (near.row >= 0) / (1 + 2 * _PRIOR_TIMES / self.counts[near.row])
        starts = near.row.shape[1] * np.arange(len(described) + 1)
        matrices = []
        variances = []
        for parameters in self.covariances:
            noise = noise_variance(parameters)
            kriging = krige(
                parameters, described, self.described, near.row, (trust / noise).astype(np.float32)
            )
            entries = (kriging.weights.ravel(), near.row.clip(min=0).ravel(), starts)
            matrices.append(sparse.csr_array(entries, (len(described), len(self.counts))))
            variances.append(np.log(kriging.variance + noise))
        return Weights(matrices[0], matrices[1], np.stack(variances, 1))

    def terms(self, described: np.ndarray, weights: Weights, coefficients: Coefficients) -> Terms:
        terrain = self.terrain(described)
        kriged = weights.varying @ coefficients.own
        kriged[:, 0] = weights.lasting @ coefficients.own[:, 0]
        features = [terrain[:, 1:], weights.log_variance, weights.varying @ coefficients.log_error]
        return Terms(
            np.stack([terrain @ coefficients.shared, kriged], 1, dtype=np.float32),
            np.column_stack(features).astype(np.float32),
        )

    def tuned(self, coefficients: Coefficients, predictors: np.ndarray) -> Self:
        """With the covariances by which each station is best kriged from the others.

        `predictors` (case, predictor) is a sample of them.
        """
        count = len(self.counts)
        centres = some_of(np.arange(count), _NEIGHBOURHOODS)
        slots = np.zeros(count, int)
        search = NeighbourSearch(slots, self.described[:, POSITION], np.arange(count), NEIGHBOURS + 1)
        members = search(slots[centres], self.described[centres, POSITION]).row
        drawn = predictors[some_of(np.arange(len(predictors)), _DRAWS)]
        errors = np.sqrt(1 + 2 * _PRIOR_TIMES / self.counts[members])
        covariances = []
        for values in (coefficients.own[:, :1], coefficients.own[:, 1:] @ drawn[:, 1:].T):
            standard = values / max(np.sqrt(np.mean(values**2)), 1e-12)
            covariances.append(fit_covariance(self.described[members], standard[members], errors, 1 / count))
        return self.model_copy(update={"covariances": np.stack(covariances)})


@dataclass(frozen=True)
class Sums:
    """What least squares needs of some times, by station. The first predictor is the constant."""

    gram: np.ndarray  # (station, predictor, predictor)
    moment: np.ndarray  # (station, predictor)
    square: np.ndarray  # (station,)

    @classmethod
    def of(cls, predictors: np.ndarray, stations: np.ndarray, target: np.ndarray, rows: np.ndarray) -> Self:
        """From `predictors` (time, any station, predictor) and `target` (time, station), which may have gaps."""
        width = predictors.shape[2]
        products = torch.zeros(len(stations), width + 1, width + 1, dtype=torch.float64)
        for part in in_parts(rows, len(stations) * width, 2**23):
            joined = np.concatenate([predictors[part][:, stations], target[part, :, None]], 2)
            joined[np.isnan(target[part])] = 0
            by_station = torch.from_numpy(joined).transpose(0, 1)
            products += by_station.mT @ by_station
        sums = products.numpy()
        return cls(sums[:, :-1, :-1], sums[:, :-1, -1], sums[:, -1, -1])

    def plus(self, other: "Sums", sign: int = 1) -> "Sums":
        return Sums(
            self.gram + sign * other.gram,
            self.moment + sign * other.moment,
            self.square + sign * other.square,
        )

    @property
    def counts(self) -> np.ndarray:
        return self.gram[:, 0, 0]

    def fitted(self, coefficients: np.ndarray) -> np.ndarray:
        """The moments of what coefficients (station, predictor) predict."""
        return (self.gram @ coefficients[..., None])[..., 0]

    def squared_error(self, coefficients: np.ndarray) -> np.ndarray:
        """(station,)."""
        return self.square + (coefficients * (self.fitted(coefficients) - 2 * self.moment)).sum(1)


class Solver:
    """The coefficients without a fold of stations and a fold of times. Its penalties are those best on such folds."""

    def __init__(
        self, by_time_fold: list[Sums], terrain: np.ndarray, station_folds: np.ndarray, inputs: int
    ) -> None:
        self.held_out = by_time_fold
        self.whole = by_time_fold[0]
        for sums in by_time_fold[1:]:
            self.whole = self.whole.plus(sums)
        self.terrain = terrain.astype(float)
        self.station_folds = station_folds
        self.unpenalised = LOCAL_START + inputs
        self.penalties = self._shared_penalties()
        self.own_penalty = self._own_penalty()

    def _without(self, time_fold: int) -> Sums:
        return self.whole if time_fold == FOLDS else self.whole.plus(self.held_out[time_fold], -1)

    def _system(self, sums: Sums, station_fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The shared regression's normal equations, as means over the cases."""
        used = self.station_folds != station_fold
        terrain = self.terrain * used[:, None] / np.sqrt(max(sums.counts[used].sum(), 1))
        terms = terrain.shape[1]
        width = sums.moment.shape[1]
        pairs = (terrain[:, :, None] * terrain[:, None]).reshape(len(terrain), -1)
        blocks = (pairs.T @ sums.gram.reshape(len(terrain), -1)).reshape(terms, terms, width, width)
        moment = (terrain * terrain[:, :1]).T @ sums.moment
        return blocks.swapaxes(1, 2).reshape(terms * width, -1), moment.ravel()

    def _shared(self, system: tuple[np.ndarray, np.ndarray], penalties: tuple[float, float]) -> np.ndarray:
        for_cases, for_stations = penalties
        ridge = np.full((self.terrain.shape[1], self.whole.moment.shape[1]), for_cases)
        ridge[0, : self.unpenalised] /= 100
        ridge[1:] += for_stations / len(self.terrain)
        factor = linalg.cho_factor(system[0] + np.diag(ridge.ravel() + 1e-5))
        return linalg.cho_solve(factor, system[1]).reshape(ridge.shape)

    def _shared_penalties(self) -> tuple[float, float]:
        errors = dict.fromkeys(product(_SHARED_PENALTIES, _TERRAIN_PENALTIES), 0.0)
        for fold in range(FOLDS):
            system = self._system(self._without(fold), fold)
            for penalties in errors:
                squares = self.held_out[fold].squared_error(self.terrain @ self._shared(system, penalties))
                errors[penalties] += squares[self.station_folds == fold].sum()
        return min(errors, key=errors.__getitem__)

    def _own(self, sums: Sums, shared: list[np.ndarray], penalty: float) -> np.ndarray:
        """(shared, station, predictor): for what each of some shared regressions leaves."""
        left = np.stack([sums.moment - sums.fitted(self.terrain @ one) for one in shared], 2)
        ridge = np.diag([1.0] + [penalty] * (left.shape[1] - 1))
        factor = torch.linalg.cholesky(torch.from_numpy(sums.gram + ridge))
        return torch.cholesky_solve(torch.from_numpy(left), factor).permute(2, 0, 1).numpy()

    def _own_penalty(self) -> float:
        """Half that which is best at the stations themselves, since kriging averages their noise."""
        errors = dict.fromkeys(_OWN_PENALTIES, 0.0)
        for fold in range(FOLDS):
            sums = self._without(fold)
            shared = self._shared(self._system(sums, FOLDS), self.penalties)
            for penalty in errors:
                both = self.terrain @ shared + self._own(sums, [shared], penalty)[0]
                errors[penalty] += self.held_out[fold].squared_error(both).sum()
        return min(errors, key=errors.__getitem__) / 2

    def coefficients(self, time_fold: int) -> list[Coefficients]:
        """Without each fold of stations, and then with all. A station that is left out must get no weight."""
        sums = self._without(time_fold)
        shared = [self._shared(self._system(sums, fold), self.penalties) for fold in range(FOLDS + 1)]
        by_fold = []
        for fold, per_station in enumerate(self._own(sums, shared, self.own_penalty)):
            squares = sums.squared_error(self.terrain @ shared[fold] + per_station).clip(min=0)
            used = self.station_folds != fold
            usual = max(squares[used].sum() / max(sums.counts[used].sum(), 1), 1e-12)
            log_error = np.log((squares / usual + _PRIOR_TIMES) / (sums.counts + _PRIOR_TIMES))
            arrays = {
                "shared": shared[fold],
                "own": per_station,
                "log_error": log_error - log_error[used].mean(),
            }
            by_fold.append(Coefficients(**{name: x.astype(np.float32) for name, x in arrays.items()}))
        return by_fold
