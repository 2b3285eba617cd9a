"""The interface that models and classical methods share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from isopleth.data.calendar import Calendar
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.prediction import LEFT_MISSING, Prediction
from isopleth.data.store import Store
from isopleth.data.variables import Channel


@dataclass(frozen=True)
class Inputs:
    """All that a predictor may read for some times. Never the truth."""

    times: np.ndarray
    calendar: Calendar
    grid: Grid  # of the output, unless there are `sites`
    fields: np.ndarray  # (time, channel, y, x): the background, the coarse fields, or the state to start from
    observations: Mapping[str, Any] = field(default_factory=dict)  # `Observations`, by the name of their type
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)  # such as terrain
    lead_hours: tuple[float, ...] | None = None  # how far ahead to forecast
    unknown: np.ndarray | None = (
        None  # (time, channel or 1, y, x): where a gap leaves nothing to predict from
    )
    sites: Points | None = None
    members: tuple[int, ...] | None = None  # those wanted of a predictor that draws them, and their seed
    seed: int = 0
    counts: Mapping[str, np.ndarray] = field(
        default_factory=dict
    )  # (time,): what the output tells of its input

    def prediction(self, channels: Sequence[Channel], values: np.ndarray, **more: Any) -> Prediction:
        """The answer to these inputs: within what each quantity can be, and missing where the input has a gap."""
        domain = self.sites or self.grid
        ranges = np.array([channel.range for channel in channels], np.float32).T
        values = np.clip(values, *ranges.reshape(2, -1, *[1] * len(domain.shape)))
        more["counts"] = {**self.counts, **more.get("counts", {})}
        labels = domain, self.calendar, self.times, tuple(channels)
        found = Prediction(*labels, values, lead_hours=self.lead_hours, **more)
        if self.unknown is None:
            return found
        unknown = np.broadcast_to(self.unknown, (len(self.times), len(channels), *domain.shape))
        blank = np.where(unknown[:, None, None], np.float32("nan"), np.float32(0))
        values, spread = found.values + blank, None if found.spread is None else found.spread + blank
        left = unknown[:, [c.component != "cos" for c in channels]].reshape(len(unknown), -1).sum(1)
        return replace(found, values=values, spread=spread, counts={**found.counts, LEFT_MISSING: left})


class Feed(Protocol):
    """The inputs of a predictor, at every time that has them.

    It may have a `size`: how many cells one time counts for, in bounding the memory of a call.
    """

    store: Store  # of its main input
    grid: Grid  # of the output
    calendar: Calendar
    times: np.ndarray

    def inputs(self, times: np.ndarray) -> Inputs: ...


class Predictor(Protocol):
    def predict(self, inputs: Inputs) -> Prediction: ...

    def notes(self) -> dict[str, Any]:
        """JSON about the calls so far, such as counts of rejected reports, to be stored with the predictions."""
        ...
