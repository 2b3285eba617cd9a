"""Fitting regression kriging to the reports of some stations.

Each part is judged by how well it predicts a report from the other stations' reports, since that is its job.
"""

from dataclasses import replace

import numpy as np
import scipy  # which loads `optimize` only for a fit
from scipy import sparse

from isopleth.assimilation.kriging.estimate import (
    DECAY_HOURS,
    Fit,
    Observed,
    RegressionKriging,
    Residuals,
    decay_terms,
    design,
    factors,
    search_space,
    with_neighbours,
)
from isopleth.assimilation.kriging.predictors import TENDENCY
from isopleth.data.calendar import DAY
from isopleth.data.places import SEA
from isopleth.model.covariance import USUAL_PARAMETERS, fit_covariance, noise_variance
from isopleth.model.neighbours import Neighbours, NeighbourSearch

REGRESSION_ROWS = 2**18
NEIGHBOURHOODS = 400  # to which a covariance is fitted
FITTED_NEIGHBOURS = 24  # in each. More cost time, and give no better fit
LASTING_NEIGHBOURHOODS = 1200  # and that of the lasting parts, of which a station has only one
DRAWS = 12  # times at which a neighbourhood is read
TRIED_TIMES = 96  # among which those are sought
FEWEST_REPORTS = 10  # with which a station gets a lasting part and an error of its own
WAVE_PENALTY = 40  # reports' worth, on a station's own daily and yearly cycles
ALONE_WEIGHT = 0.3  # of the regression's error without the other reports, beside that with them
SEVERAL = 3  # stations, or 2% of them if that is more
LONGEST_LAG = 2 * DAY
MOST_LAGS = 48


def blank_fit(stations: int, waves: int, columns: int) -> Fit:
    """A fit that has learnt nothing."""
    parts = Fit(
        regression=np.zeros(columns),
        covariance=USUAL_PARAMETERS,
        relative_error=np.ones(stations + 1),
        lasting=np.full((stations + 1, waves), np.nan),
        lasting_covariance=USUAL_PARAMETERS,
        lasting_variance=np.array(0),
        decay=np.zeros(len(DECAY_HOURS) + 1),
        sea_range=np.array([0, 1]),
        spread=np.array(1),
        lone_spread=np.array(1),
    )
    return Fit(*(part.astype(np.float32) for part in parts))


def station_means(station: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` stations, and last for an unknown one, which like one with too few values gets NaN."""
    usable = (station >= 0) & np.isfinite(values)
    counts = np.bincount(station[usable], minlength=count + 1)
    sums = np.bincount(station[usable], values[usable], count + 1)
    return sums / np.where(counts >= FEWEST_REPORTS, counts, np.nan)


class Fitting:
    """The fits of a blank `method` to those `rows` of `observed` that have its variable. `times` are the slots'."""

    contrast: sparse.csr_array  # takes from each of the sample's values its neighbours' estimate
    variance: np.ndarray  # (sample,): of that estimate's error

    def __init__(
        self,
        method: RegressionKriging,
        observed: Observed,
        times: np.ndarray,
        rows: np.ndarray,
        on_surface: bool,
    ) -> None:
        self.method = method
        self.observed = observed
        self.times = times
        self.on_surface = on_surface
        self.departure = observed.departure[:, method.variable]
        self.rows = rows[np.isfinite(self.departure[rows])]
        self.station_count = max(len(np.unique(observed.station[self.rows])), 1)
        self.rng = np.random.default_rng(0)

        # The reports of some whole times, so that each has its neighbours among them.
        slots = self.rng.permutation(len(times))
        counts = np.bincount(observed.slot[self.rows], minlength=len(times))[slots]
        slots = slots[counts.cumsum() - counts < REGRESSION_ROWS]
        self.sample = self.rows[np.isin(observed.slot[self.rows], slots)]
        position = search_space(observed.predictors.place)
        search = NeighbourSearch(observed.slot, position, self.sample, FITTED_NEIGHBOURS)
        self.neighbours = search(observed.slot[self.sample], position[self.sample], but=self.sample)
        covering = len(self.sample) // search.count + 1  # so many neighbourhoods hold all reports
        self.centres = self.rng.permutation(len(self.sample))[: min(NEIGHBOURHOODS, covering)]
        self.station_errors = np.full(len(method.stations) + 1, np.nan)

    def optimal_interpolation(self) -> Fit:
        """Kriging about one mean, with one error for all stations. It comes first, and sets `station_errors`."""
        if not len(self.sample):
            return self.method.fit
        regression = self.method.fit.regression.copy()
        regression[0] = self.departure[self.rows].mean()
        self._change(regression=regression, sea_range=self._sea_range())
        residuals = self.method.residuals(self.observed)
        self._change(covariance=self._covariance(residuals))
        self._find_contrast(residuals)
        self._change(decay=self._decay(residuals))
        self._find_station_errors(residuals)
        return self.method.fit

    def regression_kriging(self) -> Fit:
        if not len(self.sample):
            return self.method.fit
        self._change(regression=self._regression())
        self._fit_lasting()
        residuals = self.method.residuals(self.observed)
        self._change(relative_error=self._relative_errors(residuals))
        self._change(covariance=self._covariance(residuals))
        self._change(decay=self._decay(residuals), lone_spread=self._lone_spread(residuals))
        return self.method.fit

    def _change(self, **parts: np.ndarray | float) -> None:
        arrays = {name: np.asarray(part, np.float32) for name, part in parts.items()}
        self.method = replace(self.method, fit=self.method.fit._replace(**arrays))

    def _sea_range(self) -> np.ndarray:
        if not self.on_surface:
            return self.method.fit.sea_range
        first = np.unique(self.observed.station[self.rows], return_index=True)[1]
        sea = np.sort(self.observed.predictors.place[self.rows[first], SEA])
        outliers = min(max(SEVERAL, len(sea) // 50) - 1, (len(sea) - 1) // 2)
        return sea[[outliers, -1 - outliers]]

    def _covariance(self, residuals: Residuals) -> np.ndarray:
        rows = self.sample[self.centres]
        neighbours = self.neighbours.take(self.centres)
        error = np.append(self.method.fit.relative_error[self.observed.station], 1)
        members = np.column_stack([rows, neighbours.row])
        return fit_covariance(
            with_neighbours(residuals.place[rows], residuals.place, neighbours),
            self._at_several_times(residuals, members),
            with_neighbours(error[rows], error, neighbours),
            caution=0.1 / self.station_count,
            start=self.method.fit.covariance,
        )

    def _by_time_and_station(self, residuals: Residuals) -> np.ndarray:
        """The residuals, with a last row and a last column of NaN."""
        observed = self.observed
        table = np.full((len(self.times) + 1, len(self.method.stations) + 1), np.nan, np.float32)
        table[observed.slot[self.rows], observed.station[self.rows]] = residuals.value[self.rows]
        table[:, -1] = np.nan
        return table

    def _at_several_times(self, residuals: Residuals, members: np.ndarray) -> np.ndarray:
        """(neighbourhood, member, draw): the residuals at times when the same stations all reported.

        Those share one solve. Where there are too few such times, the neighbourhood's own is repeated.
        """
        at_own_time = np.append(residuals.value[:-1], np.nan)[members, None]
        station = np.append(self.observed.station, -1)[members]
        slots = self.rng.integers(len(self.times), size=(len(members), 1, TRIED_TIMES))
        values = self._by_time_and_station(residuals)[slots, station[..., None]]
        whole = (np.isfinite(values) == np.isfinite(at_own_time)).all(1, keepdims=True)
        best = np.argsort(~whole, kind="stable")[..., :DRAWS]
        return np.take_along_axis(np.where(whole, values, at_own_time), best, 2)

    def _find_contrast(self, residuals: Residuals) -> None:
        kriging = self.method.kriging(residuals.place[self.sample], residuals, self.neighbours)
        count, width = kriging.weights.shape
        columns = np.searchsorted(self.sample, self.neighbours.row)
        entries = (kriging.weights.ravel(), columns.ravel(), width * np.arange(count + 1))
        identity = sparse.eye_array(count, dtype=np.float32, format="csr")
        self.contrast = identity - sparse.csr_array(entries, (count, count))
        self.variance = kriging.variance

    def _find_station_errors(self, residuals: Residuals) -> None:
        """For quality control: the scatter of a station about its neighbours' estimate, less what is the estimate's."""
        errors = self.contrast @ residuals.value[self.sample]
        scatter = self._station_means(errors**2) - self._station_means(errors) ** 2
        # At a usual station, half of the scatter is taken for the estimate's.
        variance = self._station_means(self.variance)
        if np.isfinite(scatter).any():
            of_estimate = variance * np.nanmedian(scatter / variance) / 2
            self.station_errors = np.sqrt(np.maximum(scatter - of_estimate, scatter / 2).clip(min=0))

    def _station_means(self, values: np.ndarray) -> np.ndarray:
        return station_means(self.observed.station[self.sample], values, len(self.method.stations))

    def _regression(self) -> np.ndarray:
        """Ridge regression of what kriging leaves.

        Least squares on the departures themselves would spend its weights on what kriging finds anyway, and add noise.
        Few stations cannot show what belongs to a kind of place. So the fewer they are, the more the terrain's terms
        are penalised, and with them whatever only tells one station from another.
        """
        predictors = self.observed.predictors.take(self.sample)
        rows = np.column_stack([design(predictors, self.method.fields), self.departure[self.sample]])
        rows[:, -1] -= self.method.fit.regression[0]
        variance = self.variance + noise_variance(self.method.fit.covariance)
        contrasts = self.contrast @ rows / np.sqrt(variance, dtype=np.float32)[:, None]
        contrasts /= max(contrasts[:, -1].std(), 1e-3)
        gram = (contrasts.T @ contrasts).astype(np.float64)
        gram += ALONE_WEIGHT * (rows.T @ rows) / max(rows[:, -1].var(), 1e-6)

        station = self.observed.station[self.sample]
        cycles_gram, sums = self._by_station(station, predictors.cycles, contrasts[:, :-1])
        lasting = np.linalg.solve(np.linalg.cholesky(cycles_gram), sums).reshape(-1, sums.shape[-1])
        gram[:-1, :-1] += 100 / self.station_count * (lasting.T @ lasting)

        first, second = factors(predictors.take(slice(1)), self.method.fields)
        waves = predictors.cycles.shape[1]
        of_weather = 0.05 + 30 / len(np.unique(self.observed.slot[self.sample]))
        of_products = np.full((first.shape[1], second.shape[1]), of_weather)
        of_products[waves:] += (200 / self.station_count) ** 2
        of_products[0, :waves] = 1e-3
        penalty = np.append(of_products, np.full(predictors.images.shape[1], of_weather))
        regression = np.linalg.solve(gram[:-1, :-1] + np.diag(penalty * len(rows)), gram[:-1, -1])
        return regression + self.method.fit.regression

    def _by_station(
        self, station: np.ndarray, cycles: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each station's normal equations of `values` on the cycles: (station, wave, wave), (station, wave, column)."""
        count = len(self.method.stations) + 1
        waves = cycles.shape[1]
        rows = (station % count)[:, None] * waves + np.arange(waves)
        entries = (cycles.ravel(), rows.ravel(), waves * np.arange(len(station) + 1))
        adding = sparse.csc_array(entries, (count * waves, len(station)))
        gram = (adding @ cycles).reshape(count, waves, waves) + np.diag([1] + [WAVE_PENALTY] * (waves - 1))
        return gram, (adding @ values).reshape(count, waves, -1)

    def _fit_lasting(self) -> None:
        """Each station's mean residual and its cycles, and how far those are shared with its neighbours."""
        residual = self.departure - self.method.regression(self.observed.predictors)
        station = self.observed.station[self.rows]
        cycles = self.observed.predictors.cycles[self.rows]
        lasting = np.linalg.solve(*self._by_station(station, cycles, residual[self.rows, None]))[..., 0]
        counts = np.bincount(station[station >= 0], minlength=len(lasting))
        lasting[counts < FEWEST_REPORTS] = np.nan
        fitted = np.flatnonzero(counts >= FEWEST_REPORTS)
        if not len(fitted):
            return
        mean_square = max(np.square(lasting[fitted]).mean(), 1e-8)
        places = self.method.stations
        at_once = np.zeros(len(places), int)
        centres = self.rng.permutation(fitted)[:LASTING_NEIGHBOURHOODS]
        search = NeighbourSearch(at_once, search_space(places), fitted, FITTED_NEIGHBOURS)
        neighbours = search(at_once[centres], search_space(places[centres]), but=centres)
        values = with_neighbours(lasting[centres], lasting, neighbours) / np.sqrt(mean_square)
        covariance = fit_covariance(
            with_neighbours(places[centres], places, neighbours),
            values,
            np.ones(values.shape[:2]),
            caution=1 / len(fitted),
        )
        variance = mean_square * lasting.shape[1]
        self._change(lasting=lasting, lasting_covariance=covariance, lasting_variance=variance)

    def _relative_errors(self, residuals: Residuals) -> np.ndarray:
        """From how far each station's reports lie from its neighbours' estimate, beyond what is expected there."""
        errors = self.contrast @ residuals.value[self.sample]
        surprise = errors**2 / (self.variance + noise_variance(self.method.fit.covariance))
        relative = self._station_means(surprise / max(surprise.mean(), 1e-12))
        # Not all of a station's surprise is its own fault.
        return np.nan_to_num(relative, nan=1).clip(min=0.1) ** 0.75

    def _decay(self, residuals: Residuals) -> np.ndarray:
        """From how much of the neighbours' estimate for a station is still true some steps later."""
        observed = self.observed
        value = residuals.value[self.sample]
        kriged = value - self.contrast @ value
        later = self._by_time_and_station(residuals)
        lags = self.method.step * np.arange(1, np.clip(LONGEST_LAG // self.method.step, 3, MOST_LAGS) + 1)
        correlation = np.full(len(lags), np.nan)
        for k, lag in enumerate(lags):
            slot = np.searchsorted(self.times, self.times + lag)
            slot[np.append(self.times, 0)[slot] != self.times + lag] = -1
            then = later[slot[observed.slot[self.sample]], observed.station[self.sample]]
            both = np.isfinite(then)
            if both.sum() >= FEWEST_REPORTS and kriged[both] @ value[both] > 0:
                correlation[k] = kriged[both] @ then[both] / (kriged[both] @ value[both])
        measured = np.isfinite(correlation)
        if not measured.any():
            return np.zeros_like(self.method.fit.decay)
        weight = np.sqrt(lags[0] / lags[measured])
        weights = scipy.optimize.nnls(
            decay_terms(lags[measured]) * weight[:, None], correlation[measured] * weight
        )[0]
        # The quickest term costs almost nothing at long steps, so it alone gives way first.
        weights[0] = min(weights[0], max(1 - weights[1:].sum(), 0))
        return weights / max(weights.sum(), 1)

    def _lone_spread(self, residuals: Residuals) -> float:
        """By how much the error grows without the tendency, with the other reports or without them."""
        predictors = self.observed.predictors.take(self.sample)
        whole = self.method.regression(predictors)
        predictors.weather[..., TENDENCY] = 0
        lost = whole - self.method.regression(predictors)
        value = residuals.value[self.sample]
        ratios = [
            np.mean(more**2) / max(np.mean(error**2), 1e-12)
            for more, error in ((lost, value), (self.contrast @ lost, self.contrast @ value))
        ]
        return float(np.sqrt(1 + max(ratios)))


def leave_one_out(observed: Observed, variable: int, rows: np.ndarray, count: int) -> Neighbours:
    """For each of `rows`, the nearest other reports of a variable at its time."""
    position = search_space(observed.predictors.place)
    reported = np.flatnonzero(np.isfinite(observed.departure[:, variable]))
    return NeighbourSearch(observed.slot, position, reported, count)(
        observed.slot[rows], position[rows], rows
    )


def spread_factor(error: np.ndarray, spread: np.ndarray) -> float:
    """The factor with which nine errors in ten lie within 1.645 spreads, as Gaussian ones do."""
    return max(float(np.quantile(np.abs(error) / spread, 0.9)) / 1.645, 0.01)
