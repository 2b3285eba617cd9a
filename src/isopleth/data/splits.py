"""Which times are samples of a split."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from isopleth.config.splits import Period, SplitName, Splits
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.series import Series
from isopleth.errors import IsoplethError


def _within(times: np.ndarray, period: Period | str, calendar: Calendar) -> np.ndarray:
    start, end = (period, period) if isinstance(period, str) else (period.start, period.end)
    return (times >= calendar.span(start)[0]) & (times < calendar.span(end)[1])


def dated(source: Series, times: np.ndarray) -> np.ndarray:
    """The times by which values belong to a date: the middle of an interval of a day or more, unless
    the source has instants too."""
    long = (
        source.stamp
        and source.step
        and source.step >= DAY
        and all(c.method != "point" for c in source.channels)
    )
    return source.calendar.stamps(times, source.step or 0, "middle") if long else times


def in_split(source: Series, times: np.ndarray, splits: Splits, name: SplitName) -> np.ndarray:
    """True at those of a source's times that lie in a split and are not excluded from it."""
    split = getattr(splits, name)
    dates = dated(source, times)
    inside = _within(dates, split, source.calendar)
    for excluded in split.exclude:
        inside &= ~_within(dates, excluded, source.calendar)
    if splits.MERGED and name == "train":
        inside |= in_split(source, times, splits, "validation")
    return inside


def in_other_split(source: Series, times: np.ndarray, splits: Splits, name: SplitName) -> np.ndarray:
    if splits.MERGED and name != "test":
        return in_split(source, times, splits, "test")
    first, second = (in_split(source, times, splits, other) for other in get_args(SplitName) if other != name)
    return first | second


def sample_times(
    source: Series,
    splits: Splits,
    name: SplitName,
    times: np.ndarray | None = None,
    *,
    reach: Sequence[int] = (),
    what: str = "",
) -> np.ndarray:
    """The sample times of a split, out of the source's times, or of some of them.

    `reach` lists the other times that a sample reads, in seconds from its own. All of them must be in
    `times`, so no sample crosses a gap, and in training and validation they must be in the split too.
    """
    calendar = source.calendar
    times = source.times if times is None else times
    what = what or str(getattr(source, "path", "the data"))
    keep = in_split(source, times, splits, name)
    if calendar.name != "standard":  # the config has checked the usual days
        for time in times[keep & in_other_split(source, times, splits, name)][:1]:
            raise IsoplethError(
                f"splits.{name} overlaps another split at {calendar.text(time)} of the {calendar.name} calendar. "
                "Add that date to `exclude`."
            )
    for offset in reach:
        keep &= np.isin(times + offset, times)
        if name != "test":
            keep &= in_split(source, times + offset, splits, name)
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
    return times[keep][:: getattr(splits, name).stride]
