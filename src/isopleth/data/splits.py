"""Which times are samples of a split."""

from collections.abc import Sequence

import numpy as np

from isopleth.config.splits import Period, SplitName, Splits
from isopleth.data.calendar import Calendar
from isopleth.errors import IsoplethError


def _within(times: np.ndarray, period: Period | str, calendar: Calendar) -> np.ndarray:
    start, end = (period, period) if isinstance(period, str) else (period.start, period.end)
    return (times >= calendar.span(start)[0]) & (times < calendar.span(end)[1])


def in_split(times: np.ndarray, calendar: Calendar, splits: Splits, name: SplitName) -> np.ndarray:
    """True at the times that lie in a split and are not excluded from it."""
    split = getattr(splits, name)
    inside = _within(times, split, calendar)
    for excluded in split.exclude:
        inside &= ~_within(times, excluded, calendar)
    return inside


def sample_times(
    times: np.ndarray,
    calendar: Calendar,
    splits: Splits,
    name: SplitName,
    *,
    reach: Sequence[int] = (),
    what: str = "the data",
) -> np.ndarray:
    """The sample times of a split, out of the sorted `times` at which there is data.

    `reach` lists the other times that a sample reads, in seconds from its own. All of them must be in
    `times`, so no sample crosses a gap, and in training and validation they must be in the split too.
    """
    keep = in_split(times, calendar, splits, name)
    for offset in reach:
        keep &= np.isin(times + offset, times)
        if name != "test":
            keep &= in_split(times + offset, calendar, splits, name)
    if not keep.any():
        split = getattr(splits, name)
        held = (
            f"runs from {calendar.text(times[0])} to {calendar.text(times[-1])}"
            if len(times)
            else "has no times"
        )
        length = (max(0, *reach) - min(0, *reach)) / 3600 if len(reach) else 0
        needs = f", and a sample needs {length:g} h without a gap" if length else ""
        raise IsoplethError(f"splits.{name} ({split.start} to {split.end}) is empty: {what} {held}{needs}.")
    return times[keep][:: splits.validation.stride if name == "validation" else 1]
