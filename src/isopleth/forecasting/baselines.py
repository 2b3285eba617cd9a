"""Forecasts that need no model: climatology and persistence."""

from typing import Self

import numpy as np

from isopleth.data.calendar import HOUR
from isopleth.data.climatology import Climatology
from isopleth.data.prediction import Prediction
from isopleth.data.splits import sample_times
from isopleth.model.baseline import Baseline
from isopleth.model.predictor import Inputs
from isopleth.model.run_data import RunData


class ClimateForecast(Climatology, Baseline):
    """The truth's climatology over the training split. Every task fits it, since anomalies are measured from it."""

    @classmethod
    def fit(cls, data: RunData) -> Self:
        truth = data.truth
        times = sample_times(truth, data.run.splits, "train")
        return cls(channels=data.channels, **dict(Climatology.of(truth.calendar, times, data.truth_blocks)))

    def predict(self, inputs: Inputs) -> Prediction:
        leads = np.round(np.array(inputs.lead_hours) * HOUR).astype(np.int64)
        return inputs.prediction(self.channels, self.everywhere(inputs.times[:, None] + leads))


class Persistence(Baseline):
    """The starting state at every lead time. Where a value is missing, the climatology's."""

    _climatology: Climatology

    def attach(self, data: RunData) -> Self:
        self._climatology = Climatology.load(data.run.fitted("climatology"))
        return self

    def predict(self, inputs: Inputs) -> Prediction:
        state = inputs.fields
        missing = np.isnan(state)
        if missing.any():
            state = np.where(missing, self._climatology.everywhere(inputs.times), state)
        return inputs.prediction(self.channels, np.repeat(state[:, None], len(inputs.lead_hours or ()), 1))
