"""A store that is read at the step of another source."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from isopleth.data.alignment import Alignment, Span
from isopleth.data.series import in_parts
from isopleth.data.store import BLOCK_BYTES, Store
from isopleth.data.variables import Channel

LEAST_COVER = 0.75  # of an interval, for its mean or extreme. A sum needs all of it


class ResampledStore(Store):
    """The mean, sum or extreme of a store's records over each of the target's intervals, or over a `span` of each.

    Records count by the time that they share with it, and an instant stands for half a step to each side. A sum over a
    span is scaled to the whole interval, so it keeps its units. Its times are those that the records cover.
    """

    def __init__(self, original: Store, alignment: Alignment, span: Span | None = None) -> None:
        super().__init__(original.path)
        self.original = original
        self.step = alignment.step
        self.stamp = alignment.stamp
        self.channels = tuple(_over_interval(channel) for channel in original.channels)
        self._record_times = record_times(original, alignment)
        self._record_step = alignment.input_step
        if len(self._record_times) == len(original.times):
            self._record_step = original.step or alignment.input_step

        ends = alignment.ends(self.calendar, original.times[0], original.times[-1])
        bounds = np.stack([self.calendar.shift(ends, alignment.step, -1), ends], 1)
        spans = bounds if span is None else ends[:, None] + span
        covered = np.ones(len(ends), bool)
        for channel in {channel.method: channel for channel in original.channels}.values():
            cover = self._overlaps(spans, channel.over_interval)[1].sum(1) / (spans[:, 1] - spans[:, 0])
            covered &= cover >= (1 if channel.method == "sum" else LEAST_COVER)
        self._spans = spans[covered]
        self._lengths = (bounds[:, 1] - bounds[:, 0])[covered]
        self.bounds = bounds[covered]
        self.times = ends[covered]
        self.labels = self.calendar.stamps(self.times, alignment.step, alignment.stamp)

    def _record_bounds(self, times: np.ndarray, over_interval: bool) -> tuple[np.ndarray, np.ndarray]:
        if over_interval:
            return self.calendar.shift(times, self._record_step, -1), times
        return times - self._record_step // 2, times + self._record_step // 2

    def _overlaps(self, spans: np.ndarray, over_interval: bool) -> tuple[np.ndarray, np.ndarray]:
        """The times of the records that may overlap each span, and the seconds that they do: (span, record) each."""
        times = self._record_times
        first = np.searchsorted(times, spans[:, 0] - self._record_step // 2, "right")
        beyond = np.searchsorted(times, spans[:, 1] + 1.1 * self._record_step)
        numbers = first[:, None] + np.arange((beyond - first).max(initial=0))
        near = times[numbers.clip(max=len(times) - 1)]
        starts, ends = self._record_bounds(near, over_interval)
        seconds = np.minimum(ends, spans[:, 1:]) - np.maximum(starts, spans[:, :1])
        return near, np.where(numbers < len(times), seconds.clip(min=0), 0)

    def _combined(self, index: np.ndarray, channels: Sequence[Channel]) -> np.ndarray:
        """(time, channel, y, x), of channels of the original that all have one method and period."""
        method = channels[0].method
        times, seconds = self._overlaps(self._spans[index], channels[0].over_interval)
        weights = seconds / seconds.sum(1, keepdims=True)
        if method == "sum":
            starts, ends = self._record_bounds(times, True)
            weights = weights * self._lengths[index, None] / (channels[0].period or ends - starts)
        start = {"maximum": -np.inf, "minimum": np.inf}.get(method or "", 0.0)
        combined = np.full((len(index), len(channels), *self.grid.shape), start)
        for record_times, weight in zip(times.T, weights.T, strict=True):
            rows = np.flatnonzero(weight)
            if not len(rows):
                continue
            values = self.original.read(record_times[rows], channels)
            if method == "maximum":
                combined[rows] = np.maximum(combined[rows], values)
            elif method == "minimum":
                combined[rows] = np.minimum(combined[rows], values)
            else:
                combined[rows] += weight[rows, None, None, None] * values
        return combined

    def read(self, times: np.ndarray, channels: Sequence[Channel] | None = None) -> np.ndarray:
        index = self.index(times)
        originals = [self.original.select([channel.name])[0] for channel in channels or self.channels]
        kinds = [(channel.method, channel.period) for channel in originals]
        values = np.empty((len(times), len(originals), *self.grid.shape), np.float32)
        for kind in set(kinds):
            alike = [k for k, other in enumerate(kinds) if other == kind]
            values[:, alike] = self._combined(index, [originals[k] for k in alike])
        return values

    def blocks(
        self, times: np.ndarray, channels: Sequence[Channel] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in in_parts(times, len(self.channels) * self.grid.area.size, BLOCK_BYTES // 16):
            yield part, self.read(part, channels)

    def read_tiles(
        self,
        times: np.ndarray,
        origins: np.ndarray,
        shape: tuple[int, int],
        channels: Sequence[Channel] | None = None,
    ) -> np.ndarray:
        assert tuple(shape) == self.grid.shape and not np.any(origins), "It is only read whole."
        return self.read(times, channels)


def _over_interval(channel: Channel) -> Channel:
    """What a channel is once it is resampled."""
    return replace(channel, method=channel.method if channel.over_interval else "mean", period=None)


def record_times(store: Store, alignment: Alignment) -> np.ndarray:
    """Of instants that come more often than training's did, those that training had. Otherwise all."""
    finer = (store.step or alignment.input_step) < alignment.input_step
    if not finer or any(channel.over_interval for channel in store.channels):
        return store.times
    known = store.times[store.times % alignment.input_step == alignment.input_phase]
    return known if len(known) else store.times
