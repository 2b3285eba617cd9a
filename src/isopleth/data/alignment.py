"""Which times of an input stand for an interval of the target, where their steps or hours differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from isopleth.config.intervals import MONTH, Stamp
from isopleth.data.calendar import DAY, Calendar, commonest, in_months
from isopleth.data.variables import Channel

MOST_SUBINTERVALS = 10  # more records than this are averaged into `EQUAL_PARTS`, and one more on each side
EQUAL_PARTS = 6

Span = tuple[int, int]  # a start and an end, in seconds from the end of the target's interval


class Timed(Protocol):
    """A source's times, which are the ends of its intervals if it has a `stamp`."""

    @property
    def calendar(self) -> Calendar: ...

    @property
    def times(self) -> np.ndarray: ...

    @property
    def step(self) -> int | None: ...

    @property
    def stamp(self) -> Stamp | None: ...


@dataclass(frozen=True)
class Alignment:
    """The target's intervals, and the input's records in and next to each. Lengths and phases are in seconds.

    A phase is the remainder of a time after whole steps since 1970: 32,400 for days that end at 09 UTC.
    """

    step: int
    phase: int
    stamp: Stamp
    input_step: int
    input_phase: int
    subintervals: tuple[Span, ...] = ()
    neighbours: tuple[int, ...] = ()  # whole intervals before and after, where one record stands for each

    @property
    def lags(self) -> tuple[int, ...]:
        """For each subinterval, its place in time: -1 is the last before the interval's middle, 1 the first after."""
        before = sum(start + end < -self.step for start, end in self.subintervals)
        after = len(self.subintervals) - before
        return (*range(-before, 0), *range(1, after + 1))

    def ends(self, calendar: Calendar, first: int, last: int) -> np.ndarray:
        """The ends of the target's intervals, from one step before the time `first` to two steps after `last`."""
        months = in_months(self.step)
        if not months:
            counts = np.arange(first // self.step - 1, last // self.step + 3)
            return self.phase + self.step * counts
        month_in_step = round(self.phase / MONTH)
        first_count, last_count = calendar.months(np.array([first, last])) // months
        numbers = month_in_step + months * np.arange(first_count - 1, last_count + 3)
        return calendar.month_starts(numbers) + self.phase - month_in_step * MONTH


def phase_of(source: Timed) -> int:
    """Where in its step a source's times usually lie. A step of months is counted as if each were `MONTH` long."""
    assert source.step
    if not in_months(source.step):
        return commonest(source.times % source.step) or 0
    months = source.calendar.months(source.times + 7 * DAY)
    after_first = source.times - source.calendar.month_starts(months)
    return commonest(months % in_months(source.step) * MONTH + after_first) or 0


def is_placed(source: Timed, channels: Sequence[Channel]) -> bool:
    """Whether it is known which time each value stands for.

    A daily value at noon stands for its day, whether it is an instant or the day's mean.
    """
    if source.stamp or (source.step or 0) < DAY or all(channel.method == "point" for channel in channels):
        return True
    at_noon = source.step == DAY and phase_of(source) == DAY // 2
    return at_noon and not any(channel.over_interval for channel in channels)


def align(
    source: Timed, inputs: Sequence[Channel], target: Timed, targets: Sequence[Channel]
) -> Alignment | None:
    """How an input is read for a target of means, sums or extremes. None where only equal times can be paired."""
    if not (source.step and target.step and target.stamp) or source.calendar != target.calendar:
        return None
    if not all(channel.over_interval and channel.period in (None, target.step) for channel in targets):
        return None
    if source.step > target.step or not is_placed(source, inputs):
        return None
    phase = phase_of(target)
    input_phase = phase_of(source)
    if (source.step, input_phase) == (target.step, phase) and (source.stamp or source.step < DAY):
        return None
    spans = []
    if not in_months(target.step) and target.step % source.step == 0:
        instants = not all(channel.over_interval for channel in inputs)
        spans = _spans(target.step, source.step, (input_phase - phase) % source.step, instants)
    whole = [(start, end) for start, end in spans if end - start == target.step and end % target.step == 0]
    return Alignment(
        step=target.step,
        phase=phase,
        stamp=target.stamp,
        input_step=source.step,
        input_phase=input_phase,
        subintervals=tuple(span for span in spans if span not in whole),
        neighbours=tuple(end // target.step for _, end in whole if end),
    )


def _spans(step: int, input_step: int, offset: int, instants: bool) -> list[Span]:
    """What the input's records in and next to an interval stand for. One of them lies `offset` after its end.

    An instant stands for half a step to each side.
    """
    times = range(offset - step - input_step, offset + input_step, input_step)
    if instants:
        half = input_step // 2
        spans = [(time - half, time + half) for time in times if -step - input_step < time < input_step]
    else:
        spans = [(time - input_step, time) for time in times if -step < time < input_step]
    if len(spans) <= MOST_SUBINTERVALS:
        return spans
    length = step // EQUAL_PARTS
    return [(count * length, (count + 1) * length) for count in range(-EQUAL_PARTS - 1, 1)]
