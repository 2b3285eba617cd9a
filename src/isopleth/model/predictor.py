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
from isopleth.model.physical import beyond_record, make_possible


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
    # (time,): what the output tells of its input.
    counts: Mapping[str, np.ndarray] = field(default_factory=dict)

    def prediction(
        self,
        channels: Sequence[Channel],
        values: np.ndarray,
        input_channels: Sequence[Channel] | None = None,
        **more: Any,
    ) -> Prediction:
        """The answer to these inputs: physically possible, and missing where the input has a gap.

        `input_channels` are those of `fields`, where they are not the answer's own.
        """
        domain = self.sites or self.grid
        more["counts"] = {**self.counts, **more.get("counts", {})}
        raw = Prediction(
            domain, self.calendar, self.times, tuple(channels), values, lead_hours=self.lead_hours, **more
        )
        possible = make_possible(raw, beyond_record(self.fields, input_channels or channels))
        return possible if self.unknown is None else _with_gaps(possible, self.unknown)


def _with_gaps(prediction: Prediction, unknown: np.ndarray) -> Prediction:
    """Missing where `unknown` (time, channel or 1, ...) is true, and with a count of those values."""
    channels = prediction.channels
    unknown = np.broadcast_to(unknown, (len(prediction.times), len(channels), *prediction.domain.shape))
    blank = np.where(unknown[:, None, None], np.float32("nan"), np.float32(0))
    spread = None if prediction.spread is None else prediction.spread + blank
    shown = [channel.component != "cos" for channel in channels]
    counts = {**prediction.counts, LEFT_MISSING: unknown[:, shown].reshape(len(unknown), -1).sum(1)}
    return replace(prediction, values=prediction.values + blank, spread=spread, counts=counts)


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
