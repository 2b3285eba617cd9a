"""The spread of an analysis in a cycle, whose backgrounds are worse than those that the model learnt from.

The background's variance exceeds training's by two terms. The cycle's own departures measure the first, at the
stations. They cannot see the second: where the last analysis was worse than at the stations, its forecast is too, and
so errors pile up where nothing is observed. They grow and travel with the weather, until they are the climate's. An
analysis leaves the same fraction of that excess as of the usual error.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import zoom

from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.observations.departures import Departures
from isopleth.assimilation.observations.drift import mean_of_known, median_of_known
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.quality_control import BUDDY, GROSS, USED
from isopleth.data.calendar import HOUR
from isopleth.data.fitted import Fitted
from isopleth.data.grid import Grid
from isopleth.data.places import smoothed_over
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import interpolate
from isopleth.model.predictor import Inputs, Predictor

USUAL_CLIMATE_STD = 3  # in background errors, for a model that does not hold it
# In this time an error spreads so far, and a small one's variance grows by so much. Longer steps count as one of these,
# since they are mostly those of slower states. The figures were chosen on cycles over Europe in 2022.
WEATHER_STEP = 6 * HOUR
TRAVEL_KM = 200
GROWTH = 0.4
RATE = 0.15  # the weight of the newest time in a running mean
OUTLYING = 6  # times the median departure, at which a departure is cut off
BEST_FRACTION = 0.1  # of the cells, which stand in for the stations of a model that reads none


class SpreadState(Fitted):
    """What one analysis hands to the next. Variances are in the channels' own units."""

    variance: np.ndarray  # (channel, y, x): the last analysis's
    at_stations: np.ndarray  # (channel,): the running mean of that at the stations; NaN until they report
    excess: np.ndarray  # (channel,): that of the departures' variance over training's, in background errors


class CycleSpread:
    """A predictor for one time after another: `method`, with the spread of `model` widened."""

    def __init__(self, model: AnalysisModel, method: Predictor, state: SpreadState | None = None) -> None:
        self.model = model
        self.method = method
        self.state = state
        self.previous_state = state  # from which the last analysis can be made again
        self.unwidened: Prediction | None = None  # the last analysis
        self.climate = model.scaling.scale.cpu().numpy()
        self.error = model.error.cpu().numpy() * self.climate
        self.climate_std = np.array(model.card.climate_std or [USUAL_CLIMATE_STD * self.error.ravel()] * 12)

    def predict(self, inputs: Inputs) -> Prediction:
        analysis = self.unwidened = self.method.predict(inputs)
        if analysis.spread is None:
            return analysis
        variance = analysis.spread[0, 0, 0] ** 2
        unknown = np.full(len(variance), np.nan, np.float32)
        state = self.state or SpreadState(
            variance=0 * variance, at_stations=unknown, excess=np.zeros_like(unknown)
        )
        departures = self._departures(inputs)
        excess = _running_mean(state.excess, self._excess(departures))

        measured = excess.clip(min=0)[:, None, None] * self.error**2
        worse_by = measured + self._piled_up(state, self.error**2 + measured, inputs)
        unobserved: Any = self.model.predict(replace(inputs, observations={})).spread
        left = (variance / (unobserved[0, 0, 0] ** 2).clip(min=1e-30)).clip(max=1)
        # Two unrelated states differ by twice the climate's variance. Rain's spread is relative, and stays.
        widened = np.minimum(
            variance + left * worse_by.clip(min=0), np.maximum(2 * self.climate**2, variance)
        )
        rain = [channel.rain for channel in analysis.channels]
        widened[rain] = variance[rain]

        at_stations = _running_mean(state.at_stations, self._at_stations(widened, departures, inputs))
        self.previous_state = self.state
        self.state = SpreadState(variance=widened, at_stations=at_stations, excess=excess)
        return replace(analysis, spread=np.sqrt(widened))

    def notes(self) -> dict[str, Any]:
        return self.method.notes()

    def _piled_up(self, state: SpreadState, usual: np.ndarray, inputs: Inputs) -> np.ndarray:
        """The background's variance beyond the `usual` one, which follows an analysis as good as at the stations.

        One that knew no more than the climate is followed by the climate's variance, and grows no further.
        """
        month = inputs.calendar.months(inputs.times)[0] % 12
        climate = self.climate_std[month, :, None, None] ** 2 * self._climate_pattern(inputs.grid)
        steps = min(self.model.card.step / WEATHER_STEP, 1)
        arriving = smoothed_over(inputs.grid, state.variance, TRAVEL_KM * steps**0.5)
        growth = 1 + GROWTH * steps * (1 - arriving / climate.clip(min=1e-30)).clip(0, 1)
        at_stations = state.at_stations[:, None, None]
        carried = ((climate - usual) / (climate - at_stations).clip(min=1e-30)).clip(0, 1)
        return np.nan_to_num(growth * carried * (arriving - at_stations)).astype(np.float32)

    def _climate_pattern(self, grid: Grid) -> np.ndarray | float:
        """Each cell's variance over the whole grid's. It is known only on the model's own grid."""
        if self.model.card.climate_pattern is None or not grid.matches(self.model.grid):
            return 1.0
        return self._own_climate_pattern

    @cached_property
    def _own_climate_pattern(self) -> np.ndarray:
        regions = np.array(self.model.card.climate_pattern)
        factors = (1, *np.divide(self.model.grid.shape, regions.shape[1:]))
        return zoom(regions, factors, order=1, mode="nearest", grid_mode=True)

    def _departures(self, inputs: Inputs) -> Departures | None:
        if not self.model.reporting or "stations" not in inputs.observations:
            return None
        scene = Scene(inputs.times, inputs.fields, inputs.grid, self.model.height(inputs))
        return inputs.observations["stations"].compare(self.model.reporting[0].comparison, scene)[0]

    def _excess(self, departures: Departures | None) -> np.ndarray:
        """(channel,), NaN without reports. A channel that nothing reports takes the mean of the others."""
        if departures is None or not len(departures.slot):
            return np.full(len(self.error), np.nan)
        size = np.where(np.isin(departures.verdict, (USED, GROSS, BUDDY)), np.abs(departures.value), np.nan)
        squares = np.minimum(size, OUTLYING * median_of_known(size)) ** 2
        # Without a target, the unit is the usual departure, in which the reports' errors are counted already.
        usual = 1 + departures.error**2 if self.model.card.target else 1
        observed = mean_of_known(squares - usual)
        excess = np.full(len(self.error), mean_of_known(observed))
        excess[self.model.reporting[0].observer.observed] = observed
        return excess

    def _at_stations(self, variance: np.ndarray, departures: Departures | None, inputs: Inputs) -> np.ndarray:
        """(channel,), NaN without reports."""
        if not self.model.reporting:
            cells = np.ma.masked_invalid(variance.reshape(len(variance), -1)).filled(np.inf)
            return np.quantile(cells, BEST_FRACTION, 1, method="lower")
        if departures is None:
            return np.full(len(variance), np.nan)
        cell = departures.cell[(departures.verdict == USED).any(1)]
        return mean_of_known(
            interpolate(variance[None], np.zeros(len(cell), int), cell, inputs.grid.periodic)
        )


def _running_mean(mean: np.ndarray, newest: np.ndarray) -> np.ndarray:
    """Where either is unknown, the other."""
    newest = np.where(np.isfinite(newest), newest, mean)
    return np.where(np.isnan(mean), newest, mean + RATE * (newest - mean)).astype(np.float32)
