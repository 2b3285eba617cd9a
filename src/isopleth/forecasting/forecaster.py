"""What every forecast model offers, ours or a user's, and forecasts of whole domains from one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from isopleth.data.calendar import HOUR
from isopleth.data.prediction import Prediction
from isopleth.data.variables import Channel
from isopleth.model.predictor import Inputs
from isopleth.model.scaling import Scaling


class ForecastModel(Protocol):
    """Takes a state (sample, channel, y, x), standardised by `scaling`, `step` seconds forward.

    `time` is `Calendar.features` of the start, and `origins` each tile's first row and column.
    """

    scaling: Scaling
    step: int

    def __call__(self, state: Tensor, time: Tensor, origins: Tensor) -> Tensor: ...

    def step_domain(self, state: Tensor, time: Tensor, tile: int | None = None) -> Tensor: ...


@torch.no_grad()
def forecast(
    stepper: ForecastModel, inputs: Inputs, steps: int, tile: int | None = None, *, last_only: bool = False
) -> np.ndarray:
    """(time, lead, channel, y, x) in physical units. A missing value starts from its channel's mean."""
    scaling = stepper.scaling
    state = scaling(torch.tensor(inputs.fields).to(scaling.centre)).nan_to_num()
    states = []
    for step in range(steps):
        time = torch.from_numpy(inputs.calendar.features(inputs.times + step * stepper.step))
        state = stepper.step_domain(state, time.to(state), tile)
        if not last_only or step == steps - 1:
            states.append(scaling.restore(state).float().cpu())
    return torch.stack(states, dim=1).numpy()


class Forecaster:
    """A frozen model as a `Predictor` of `channels`, which are the model's own in any order."""

    def __init__(self, stepper: ForecastModel, channels: Sequence[Channel], steps: int) -> None:
        self.stepper = stepper
        self.channels = _with_records(channels, stepper.scaling)
        self.lead_hours = tuple(step * stepper.step / HOUR for step in range(1, steps + 1))
        self.order = positions(stepper.scaling.channels, channels)

    def predict(self, inputs: Inputs) -> Prediction:
        start = replace(inputs, fields=inputs.fields[:, self.order], lead_hours=self.lead_hours)
        values = forecast(self.stepper, start, len(self.lead_hours))
        return replace(start, fields=inputs.fields).prediction(
            self.channels, values[:, :, np.argsort(self.order)]
        )

    def notes(self) -> dict[str, Any]:
        return {}


def _with_records(channels: Sequence[Channel], scaling: Scaling) -> tuple[Channel, ...]:
    """Each channel of rain with the most that the scaling was fitted to."""
    maxima = scaling.maximum.flatten()[positions(channels, scaling.channels)].tolist()
    return tuple(
        replace(channel, record=maximum) if channel.rain else channel
        for channel, maximum in zip(channels, maxima, strict=True)
    )


def positions(wanted: Sequence[Channel], among: Sequence[Channel]) -> list[int]:
    names = [channel.name for channel in among]
    return [names.index(channel.name) for channel in wanted]
