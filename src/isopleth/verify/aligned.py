"""Predictions beside their truth. A misplaced one is refused."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from isopleth.config.splits import SplitName, Splits
from isopleth.data.calendar import DAY, HOUR, Calendar
from isopleth.data.domain import Domain, Points
from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import PredictionStore
from isopleth.data.series import Series, covered, in_parts
from isopleth.data.splits import in_split
from isopleth.data.variables import Channel, folded
from isopleth.errors import IsoplethError
from isopleth.progress import track
from isopleth.verify.scorer import Scorer

BLOCK_VALUES = 2**21  # of one method at all leads


class Predictions(Protocol):
    """One method's predictions over a period, read a few times at once. The labels are those of a `Prediction`."""

    path: Path
    domain: Domain
    calendar: Calendar
    times: np.ndarray
    channels: tuple[Channel, ...]
    lead_hours: tuple[float, ...] | None
    members: tuple[int, ...] | None

    def read(self, times: np.ndarray) -> Prediction: ...


class AlignedPredictions:
    """The predictions of several methods, on the first one's channels, domain, times and leads."""

    def __init__(
        self,
        methods: Mapping[str, Path | Predictions],
        truth: Series,
        splits: Splits | None,
        split: SplitName = "test",
    ) -> None:
        self.truth = truth
        self.methods = {
            name: PredictionStore(method) if isinstance(method, Path) else method
            for name, method in methods.items()
        }
        self.first = next(iter(methods))
        self.model = self.methods[self.first]
        self.channels = self.model.channels
        self.starts = self.model.times
        self.domain = self.model.domain
        self.leads = self.model.lead_hours or (0,)
        self.kind = "set of stations" if isinstance(self.domain, Points) else "grid"
        self.truth_channels: list[Channel] = []  # where an angle may be its sine and cosine
        for channel in self.channels:
            self.truth_channels += [channel] if channel in truth.channels else channel.components()

        cells = self.domain.part_of(truth.domain)
        if cells is None:
            cause = f"its {self.kind} ({self.domain}) is no part of the truth's ({truth.domain})"
            raise self._refusal(self.first, cause)
        self.cells = cells
        for method in methods:
            self._check_labels(method)
            self._check_times(method)

        # (start, lead): the time at which a prediction is valid, and whether it is scored there.
        self.valid_times = self.starts[:, None] + np.rint(np.multiply(self.leads, HOUR)).astype(np.int64)
        self.scored = covered(truth, self.valid_times)
        if splits:
            self.scored &= in_split(truth, self.valid_times, splits, split)

    def _refusal(self, method: str, cause: str) -> IsoplethError:
        return IsoplethError(f"{self.methods[method].path} cannot be scored: {cause}.")

    def _check_labels(self, method: str) -> None:
        predictions = self.methods[method]
        if predictions.calendar != self.truth.calendar:
            cause = (
                f"its calendar is {predictions.calendar.name}, and the truth's is {self.truth.calendar.name}"
            )
            raise self._refusal(method, cause)
        if predictions is not self.model and not predictions.domain.matches(self.domain):
            cause = f"its {self.kind} ({predictions.domain}) is not the model's ({self.domain})"
            raise self._refusal(method, cause)
        if predictions.lead_hours != self.model.lead_hours:
            raise self._refusal(
                method, f"its leads are {predictions.lead_hours}, not {self.model.lead_hours}"
            )
        true_units = {channel.name: channel.units for channel in folded(self.truth.channels)}
        scored_names = {channel.name for channel in self.channels}
        for channel in predictions.channels:
            if channel.name in scored_names and true_units.get(channel.name) != channel.units:
                raise self._refusal(method, f"the truth has no {channel.name} in {channel.units}")

    def _check_times(self, method: str) -> None:
        for lacking, other in ((method, self.first), (self.first, method)):
            absent = np.setdiff1d(self.methods[other].times, self.methods[lacking].times)
            if len(absent):
                when = self.truth.calendar.text(absent[0])
                raise self._refusal(lacking, f"it has no prediction at {when}, where another method has one")

    @property
    def size(self) -> int:
        """The values that one time takes."""
        members = max(len(predictions.members or [0]) for predictions in self.methods.values())
        fields = max(len(self.truth.channels), len(self.channels) * members * len(self.leads))
        return fields * self.truth.domain.weights.size

    def stretches(self, size: int, day_shift: int | None = None) -> list[list[np.ndarray]]:
        """The scored rows in blocks, and those in stretches. With `day_shift`, no stretch cuts a day in two."""
        rows = np.flatnonzero(self.scored.any(1))
        if day_shift is None:
            return [[block] for block in in_parts(rows, size, BLOCK_VALUES)]
        day_of_row = (self.valid_times[rows, 0] + day_shift) // DAY
        days = np.split(rows, np.flatnonzero(np.diff(day_of_row)) + 1)
        days_at_once = max(BLOCK_VALUES // (size * max(map(len, days))), 1)
        return [
            in_parts(np.concatenate(days[first : first + days_at_once]), size, BLOCK_VALUES)
            for first in range(0, len(days), days_at_once)
        ]

    def add(self, scorers: Sequence[Scorer], rows: np.ndarray) -> None:
        """Give the scorer of each lead these rows, of which one method's are held at once."""
        leads = np.flatnonzero(self.scored[rows].any(0)).tolist()
        if not leads:
            return
        truths = {}
        for method, predictions in self.methods.items():
            block = predictions.read(self.starts[rows])
            for k in leads:
                scored = self.scored[rows, k]
                prediction = block.at(slice(None) if scored.all() else scored, k)
                if k not in truths:
                    times = self.valid_times[rows, k][scored]
                    values = self.truth.read(times, self.truth_channels)[..., *self.cells]
                    truths[k] = scorers[k].begin(times, values, prediction)
                scorers[k].score(method, prediction, truths[k])
            del block, prediction

    def feed(self, scorers: Sequence[Scorer], name: str) -> None:
        for [rows] in track(self.stretches(self.size), f"Scoring {name}"):
            self.add(scorers, rows)
