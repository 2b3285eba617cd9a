"""A climate by month of the year, read smoothly between the months, and its trend over the years."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from isopleth.data.calendar import Calendar

YEARS_A_DEGREE = 30  # of a run's trend
HIGHEST_DEGREE = 3
WIDEST_RATIO = 10.0
_YEAR_WEIGHT = 0.05  # of the annual mean in a month's relative change


def month_numbers(calendar: Calendar, times: np.ndarray) -> np.ndarray:
    """Times in months since the year 0, as by `Calendar.months`. A month's middle has the whole number."""
    months = calendar.months(times)
    starts = calendar.month_starts(months)
    return months + (times - starts) / (calendar.month_starts(months + 1) - starts) - 0.5


def month_weights(numbers: np.ndarray) -> np.ndarray:
    """(time, 12): each time's weights on the two months between whose middles it lies."""
    return (1 - np.abs((numbers[:, None] - np.arange(12) + 6) % 12 - 6)).clip(min=0).astype(np.float32)


def through_the_year(monthly: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """From (12, ...) to (time, ...), linear between the middles of the months."""
    before = np.floor(numbers).astype(np.int64)
    weight = (numbers - before).astype(np.float32).reshape(-1, *[1] * (monthly.ndim - 1))
    return (1 - weight) * monthly[before % 12] + weight * monthly[(before + 1) % 12]


def nearest_months(known: np.ndarray) -> np.ndarray:
    """For each month of the year, the nearest of those that a mask (12,) marks as known."""
    months = np.flatnonzero(known)
    return months[np.abs((np.arange(12)[:, None] - months + 6) % 12 - 6).argmin(1)]


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """At most `WIDEST_RATIO`, and 1 where the denominator is zero or missing."""
    numerator, denominator = np.broadcast_arrays(numerator, denominator)
    quotient = np.divide(numerator, denominator, out=np.ones_like(numerator), where=denominator > 0)
    return quotient.clip(0, WIDEST_RATIO)


@dataclass(frozen=True)
class Trend:
    """For each month of the year and each cell, a run's mean as a polynomial in time, and its spread about that.

    A run of under 30 years has a plain mean. Each 30 years add a degree, so a century's own warming is followed.
    A month that the run lacks has the values of the nearest.
    """

    span: tuple[int, int]  # its first and last month
    terms: np.ndarray  # (power, month, ...)
    spread: np.ndarray  # (month, ...)
    counts: np.ndarray  # (month,): how many times the run has

    @classmethod
    def fit(cls, months: np.ndarray, blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> Self:
        """In one pass over blocks of (months, fields). Months are numbered as by `Calendar.months`."""
        span = int(months.min()), int(months.max())
        years = len(np.unique(months // 12))
        degree = min((span[1] - span[0]) // 12 // YEARS_A_DEGREE, years // 5, HIGHEST_DEGREE)
        powers, moments, squares = _sums(span, degree, blocks)
        terms = np.empty_like(moments)
        exponents = np.add.outer(np.arange(degree + 1), np.arange(degree + 1))
        for month in range(12):
            gram = np.moveaxis(powers[exponents, month], (0, 1), (-2, -1)) + np.diag(
                [1e-30] + [1e-6] * degree
            )
            solution = np.linalg.solve(gram, np.moveaxis(moments[:, month], 0, -1)[..., None])
            terms[:, month] = np.moveaxis(solution[..., 0], -1, 0)
        terms[:, powers[0] == 0] = np.nan
        variance = (squares - (terms * moments).sum(0)) / powers[0].clip(min=1)
        spread = np.sqrt(variance.clip(min=0))
        counts = np.bincount(months % 12, minlength=12)
        return cls(span, terms.astype(np.float32), spread.astype(np.float32), counts).within(counts > 0)

    def within(self, months: np.ndarray) -> Self:
        """As if the run had only the months of a mask (12,)."""
        nearest = nearest_months(months)
        return replace(self, terms=self.terms[:, nearest], spread=self.spread[nearest])

    def monthly(self, month: float) -> np.ndarray:
        """The means (12, ...) as they were round a month, or as near to that as the run comes."""
        [powers] = _powers(self.span, np.array([month]), len(self.terms))
        return np.tensordot(powers.astype(np.float32), self.terms, 1)

    def at(self, numbers: np.ndarray) -> np.ndarray:
        """The mean (time, ...) at times given by `month_numbers`."""
        return self._polynomial([through_the_year(term, numbers) for term in self.terms], numbers)

    def _polynomial(self, terms: Iterable[np.ndarray], numbers: np.ndarray) -> np.ndarray:
        powers = _powers(self.span, numbers, len(self.terms)).astype(np.float32)
        powers = powers.T.reshape(len(self.terms), len(numbers), *[1] * (self.spread.ndim - 1))
        return np.sum([power * term for power, term in zip(powers, terms, strict=True)], 0)

    def relative_to(self, monthly: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The mean of an amount over other means (12, ...), as (time, ...).

        A little of the whole year counts on both sides, so a month with next to nothing changes as the year does.
        """
        annual = self._polynomial(self.terms.mean(1), numbers).clip(min=0)
        monthly = monthly.clip(min=0)
        return ratio(
            self.at(numbers).clip(min=0) + _YEAR_WEIGHT * annual,
            through_the_year(monthly, numbers) + _YEAR_WEIGHT * monthly.mean(0),
        )


def _powers(span: tuple[int, int], months: np.ndarray, count: int) -> np.ndarray:
    """(time, power) of a time that runs from -1 to 1 over the span, and stays there beyond it."""
    scaled = 2 * (months.clip(*span) - span[0]) / max(span[1] - span[0], 1) - 1
    return np.vander(scaled, count, increasing=True)


def _sums(
    span: tuple[int, int], degree: int, blocks: Iterable[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By month and cell, over the known values: sums of the time's powers, of those times the value, and of squares."""
    powers = moments = squares = np.zeros(0)
    for months, fields in blocks:
        if not squares.size:
            squares = np.zeros((12, *fields.shape[1:]))
            powers = np.zeros((2 * degree + 1, *squares.shape))
            moments = np.zeros((degree + 1, *squares.shape))
        for month in np.unique(months % 12):
            rows = months % 12 == month
            values = fields[rows].astype(np.float64)
            basis = _powers(span, months[rows], len(powers))
            powers[:, month] += np.tensordot(basis, np.isfinite(values), (0, 0))
            moments[:, month] += np.tensordot(basis[:, : degree + 1], np.nan_to_num(values), (0, 0))
            squares[month] += np.nansum(values**2, 0)
    return powers, moments, squares
