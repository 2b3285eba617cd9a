"""Splits that fit a record."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from isopleth.config.splits import Period
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.series import span_of
from isopleth.errors import IsoplethError

TEST_FRACTION = 0.2  # of the record
VALIDATION_FRACTION = 0.18  # of what the test leaves
FEWEST_TIMES = 12
FEWEST_TO_LEARN_FROM = 8
_DAYS_FOR_A_GAP = 16  # a record that is cut into fewer days cannot spare one between splits


@dataclass(frozen=True)
class _Units:
    """Sorted times, cut into years, months, days or single times."""

    calendar: Calendar
    times: np.ndarray
    firsts: np.ndarray  # the position of each unit's first time
    date_length: int  # of a date that names one: 4 for `2020`, 7 for `2020-06`

    @classmethod
    def longest(cls, calendar: Calendar, times: np.ndarray, fewest: tuple[float, float, float]) -> "_Units":
        """The longest units of which the times fill the `fewest`: so many years, or else months, or else days."""
        months = calendar.months(times)
        for numbers, date_length, count in zip(
            (months // 12, months, times // DAY), (4, 7, 10), fewest, strict=True
        ):
            _, firsts, sizes = np.unique(numbers, return_index=True, return_counts=True)
            if len(times) >= count * sizes.max():
                return cls(calendar, times, firsts, date_length)
        return cls(calendar, times, np.arange(len(times)), 16)

    def start_of_last(self, fraction: float, after: int) -> int:
        """The unit from which about that fraction of the times remains, with at least `after` units before it."""
        remaining = 1 - self.firsts[after:] / len(self.times)
        return after + int(np.abs(remaining - fraction).argmin())

    @property
    def gap(self) -> int:
        """How many units to leave out between splits: a day, since the weather of adjacent days is alike."""
        return int(self.date_length == 10 and len(self.firsts) >= _DAYS_FOR_A_GAP)

    def period(self, first: int, last: int) -> dict[str, Any]:
        start, end = (self.calendar.text(self.times[self.firsts[k]]) for k in (first, last))
        return {"start": start[: self.date_length], "end": end[: self.date_length]}


def propose_splits(
    calendar: Calendar, times: np.ndarray, test: Period | None = None
) -> dict[str, dict[str, Any]]:
    """Training, validation and test, in whole years, or else months, days or single times.

    The test is the end of the record, unless it is given. Training and validation share all the rest.
    """
    if len(times) < FEWEST_TIMES:
        raise IsoplethError(
            f"The files have {len(times)} times in common, and training, validation and test need {FEWEST_TIMES}."
        )
    if test is None:
        units = _Units.longest(calendar, times, (2.9, 9, 6))
        first = units.start_of_last(TEST_FRACTION, after=2)
        test_split = units.period(first, -1)
        rest = times[: units.firsts[first - units.gap]]
    else:
        test_split = test.model_dump()
        rest = _outside(calendar, times, test)
    units = _Units.longest(calendar, rest, (1.9, 5, 4))
    first = units.start_of_last(VALIDATION_FRACTION, after=1)
    splits = {"train": units.period(0, first - 1 - units.gap), "validation": units.period(first, -1)}
    test_start, test_end = span_of(calendar, Period(**test_split))
    for split in splits.values():
        start, end = span_of(calendar, Period(**split))
        if start <= test_end and test_start <= end:
            split["exclude"] = [dict(test_split)]
    return splits | {"test": test_split}


def _outside(calendar: Calendar, times: np.ndarray, test: Period) -> np.ndarray:
    """The times that a test period leaves to learn from."""
    start, end = span_of(calendar, test)
    rest = times[(times < start) | (times > end)]
    record = f"The files have times in common from {calendar.text(times[0])} to {calendar.text(times[-1])}"
    if len(rest) == len(times):
        raise IsoplethError(f"{record}, and none lies in the test period, {test.start} to {test.end}.")
    if len(rest) < FEWEST_TO_LEARN_FROM:
        raise IsoplethError(
            f"{record}. The test period, {test.start} to {test.end}, leaves {len(rest)} of them for training and "
            f"validation, which need {FEWEST_TO_LEARN_FROM}."
        )
    return rest
