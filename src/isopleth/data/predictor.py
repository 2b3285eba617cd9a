"""The interface that models and classical methods share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from isopleth.data.calendar import Calendar
from isopleth.data.grid import Grid
from isopleth.data.reports import Reports
from isopleth.data.variables import Channel


@dataclass(frozen=True)
class Inputs:
    """All that a predictor may read for some times. Never the truth."""

    times: np.ndarray
    calendar: Calendar
    grid: Grid  # of the output
    fields: np.ndarray  # (time, channel, y, x): the background, the coarse fields, or the state to start from
    reports: Reports | None = None
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)  # such as satellite frames or terrain


class Feed(Protocol):
    """The inputs of a predictor, at every time that has them."""

    grid: Grid  # of the output
    calendar: Calendar
    times: np.ndarray

    def inputs(self, times: np.ndarray) -> Inputs: ...


class Predictor(Protocol):
    """Gives `mean`, and `spread` (one standard deviation) if it has one: (time, channel, y, x), canonical units.

    A forecast has `lead_hours`, and gives (time, lead, channel, y, x) from each starting time. A predictor may
    also have `notes()`, JSON about the calls so far, such as counts of rejected reports, which is stored with
    its predictions.
    """

    @property
    def channels(self) -> tuple[Channel, ...]: ...

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]: ...
