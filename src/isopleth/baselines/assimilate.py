"""The classical methods that an analysis is compared with."""

from dataclasses import dataclass, replace

import numpy as np

from isopleth.baselines.interpolation import tune_interpolation
from isopleth.baselines.radiance import fit_regression
from isopleth.config.run import Run
from isopleth.data.predictor import Inputs, Predictor
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.tasks.assimilate.climatology import measure_errors, observer_for
from isopleth.tasks.assimilate.feed import RunData, read_or_missing


@dataclass(frozen=True)
class Background:
    """The background as it is."""

    channels: tuple[Channel, ...]

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]:
        return {"mean": inputs.fields}


@dataclass(frozen=True)
class Persistence:
    """The state from which the background was forecast, or the background where that state is missing."""

    channels: tuple[Channel, ...]
    states: Store
    lead: int  # seconds

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]:
        earlier = read_or_missing(self.states, inputs.times - self.lead, self.channels)
        return {"mean": np.where(np.isnan(earlier), inputs.fields, earlier)}


@dataclass(frozen=True)
class Chain:
    """One method's analysis as the background of another."""

    channels: tuple[Channel, ...]
    first: Predictor
    second: Predictor

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]:
        return self.second(replace(inputs, fields=self.first(inputs)["mean"]))


def fit(run: Run) -> dict[str, Predictor]:
    """`background` and `persistence`; `oi` for stations, `regression` for a satellite, `regression_oi` for both."""
    data = RunData(run)
    feed, errors = data.feed, measure_errors(data)
    methods: dict[str, Predictor] = {
        "background": Background(feed.channels),
        "persistence": Persistence(feed.channels, data.truth, data.config.background_lead * data.step),
    }
    if feed.satellite is not None:
        methods["regression"] = fit_regression(data, errors.bias)
    if feed.reports is not None:
        methods["oi"] = tune_interpolation(data, errors, observer_for(data, errors))
    if feed.satellite is not None and feed.reports is not None:
        unbiased = replace(errors, bias=np.zeros_like(errors.bias))
        after = tune_interpolation(data, unbiased, observer_for(data, errors), methods["regression"])
        methods["regression_oi"] = Chain(feed.channels, methods["regression"], after)
    return methods
