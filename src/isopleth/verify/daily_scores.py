"""Scores of the daily series: persistence, correlation between places, five-day totals and return levels.

Series are (day, member, place), NaN where the truth is missing. Each member is a series of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from isopleth.config.evaluation import Evaluation
from isopleth.data.calendar import DAY
from isopleth.data.variables import Channel
from isopleth.verify import return_levels
from isopleth.verify.bootstrap import Resampling, Sums
from isopleth.verify.change import changes, totals
from isopleth.verify.daily import nearest_others
from isopleth.verify.metrics import METRICS, Metric
from isopleth.verify.metrics_file import Record
from isopleth.verify.pair import Pair, Truth
from isopleth.verify.pooled import TRUTH
from isopleth.verify.score_sums import ScoreSums

SPAN = 5  # days in a total
FEWEST_DAYS = 30
LEAST_KNOWN = 0.8  # the share of its days that a place needs for return levels


def anomalies(values: np.ndarray, months: np.ndarray) -> np.ndarray:
    """From each series' own mean in each month of the year, and zero where missing."""
    known = np.isfinite(values)
    departures = np.where(known, values, 0).astype(float)
    for month in np.unique(months):
        rows = months == month
        departures[rows] -= departures[rows].sum(0) / known[rows].sum(0).clip(min=1)
    return departures * known


def _mean_of_defined(values: np.ndarray) -> float:
    defined = values[np.isfinite(values)]
    return float(defined.mean()) if defined.size else np.nan


def autocorrelation(departures: np.ndarray, known: np.ndarray, days: np.ndarray) -> float:
    """The mean correlation of a day with the next. `known` is (day, place)."""
    paired = known[1:] & known[:-1] & (np.diff(days) == 1)[:, None]
    today = departures[:-1] * paired[:, None]
    tomorrow = departures[1:] * paired[:, None]
    with np.errstate(all="ignore"):
        correlations = (today * tomorrow).sum(0) / np.sqrt((today**2).sum(0) * (tomorrow**2).sum(0))
    return _mean_of_defined(correlations[:, paired.sum(0) >= FEWEST_DAYS // 2])


def correlations_between_places(departures: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(member, place, place), over the days that both places have. NaN on the diagonal."""
    by_member = departures.transpose(1, 2, 0)
    weights = known.astype(float)
    squares = by_member**2 @ weights
    with np.errstate(all="ignore"):
        correlations = by_member @ by_member.mT / np.sqrt(squares * squares.mT)
    undefined = (weights.T @ weights < FEWEST_DAYS) | np.eye(known.shape[1], dtype=bool)
    return np.where(undefined, np.nan, correlations)


def running_totals(values: np.ndarray, days: np.ndarray) -> np.ndarray:
    """The total of the `SPAN` days that end with each day. NaN where one of them is absent."""
    count = len(days) - SPAN + 1
    running = np.full(values.shape, np.nan, values.dtype)
    running[SPAN - 1 :] = sum(values[first : first + count] for first in range(SPAN))
    running[SPAN - 1 :][days[SPAN - 1 :] - days[:count] != SPAN - 1] = np.nan
    return running


def mean_yearly_maximum(amounts: np.ndarray, years: np.ndarray) -> float:
    """Over places, members and years, each weighted by its known days."""
    total = weight = 0.0
    for year in np.unique(years):
        within = amounts[years == year]
        known_days = np.isfinite(within).sum(0)
        total += (np.nan_to_num(within).max(0) * known_days).sum()
        weight += known_days.sum()
    return total / weight if weight else np.nan


@dataclass(frozen=True)
class _Field:
    """One channel's daily series, by method and for the truth."""

    scored: ScoreSums
    channel: Channel
    days: np.ndarray
    positions: np.ndarray
    series: dict[str, np.ndarray]

    @property
    def known(self) -> np.ndarray:
        return np.isfinite(self.series[TRUTH][:, 0])

    def correlations(self, method: str) -> dict[str, float]:
        months = self.scored.calendar.months(self.days * DAY) % 12
        departures = anomalies(self.series[method], months)
        scores = {"autocorrelation": autocorrelation(departures, self.known, self.days)}
        if len(self.positions) > 1:
            between = correlations_between_places(departures, self.known)
            neighbours = nearest_others(self.positions, self.positions)
            of_neighbours = between[:, np.arange(len(neighbours)), neighbours]
            scores["neighbour_correlation"] = _mean_of_defined(of_neighbours)
            scores["spatial_correlation"] = _mean_of_defined(between)
        return scores

    def extremes(self, method: str, resamples: int) -> Iterator[tuple[str, Record]]:
        """The wettest five days of a year, and return levels, each with `value` and perhaps `low` and `high`."""
        daily = self.series[method]
        running = running_totals(daily, self.days)
        months = self.scored.calendar.months(self.days * DAY)
        yield "wettest_5_days", {"value": mean_yearly_maximum(running, (months - months[0]) // 12)}

        years = return_levels.record_years(self.days)
        periods = return_levels.periods_for(years)
        well_known = self.known.mean(0) >= LEAST_KNOWN
        if not periods or not well_known.any() or len(self.days) < FEWEST_DAYS * years:
            return
        for duration, amounts in {1: daily, SPAN: running}.items():
            amounts = amounts[:, :, well_known].reshape(len(self.days), -1)
            levels = return_levels.return_levels(self.days, amounts, duration, years, periods, resamples)
            for period, (value, low, high) in zip(periods, levels.tolist(), strict=True):
                yield f"return_level_{duration}day_{period}y", {"value": value, "low": low, "high": high}

    def five_day_sums(self) -> tuple[np.ndarray, dict[str, Sums]]:
        """The ends of consecutive spans of five days, and each method's sums (span, 1) of their totals or means."""
        divisor = 1 if self.channel.method == "sum" else SPAN
        spans = {
            method: running_totals(values, self.days) / divisor for method, values in self.series.items()
        }
        true = spans.pop(TRUTH)
        rows = (self.days % SPAN == 0) & np.isfinite(true).any((1, 2))
        if not rows.any():
            return self.days[rows], {}
        truth = Truth(true[rows], np.ones(true.shape[-1]))
        sums: dict[str, Sums] = {}
        for method, values in spans.items():
            pair = Pair(truth, np.nan_to_num(values[rows]).swapaxes(0, 1)[:, :, None])
            sums[method] = {"weight": truth.weight, "squared_error": truth.total(pair.error**2)}
            if pair.is_ensemble:
                sums[method] = {**sums[method], "crps": truth.total(pair.crps)}
        return self.days[rows] * DAY, sums


def _fields(scored: ScoreSums) -> Iterator[_Field]:
    recorded = scored.pooled.series
    if TRUTH not in recorded:
        return
    truth = recorded[TRUTH]
    for column, k in enumerate(truth.channels):
        has_truth = np.isfinite(truth.values[:, 0, column])
        rows = has_truth.any(1)
        places = has_truth.any(0)
        if rows.sum() < FEWEST_DAYS:
            continue
        series = {
            method: recorded[method].values[rows, :, column][..., places]
            for method in (TRUTH, *scored.sums)
            if method in recorded and scored.has(method)[k]
        }
        yield _Field(scored, scored.channels[k], truth.days[rows], truth.positions[places], series)


def daily_records(scored: ScoreSums, settings: Evaluation, seed: int) -> tuple[list[Record], list[Record]]:
    """The records for `scores` and for `comparisons`."""
    scores: list[Record] = []
    comparisons: list[Record] = []
    for field in _fields(scored):
        scores += _statistics(field, settings)
        times, sums = field.five_day_sums()
        resampling = Resampling.of(times, settings, seed)
        for name, needed in {"rmse": "squared_error", "crps": "crps"}.items():
            metric = METRICS[name]
            assert isinstance(metric, Metric)
            having = {method: by_name for method, by_name in sums.items() if needed in by_name}
            for method, by_name in having.items():
                value = metric.formula(totals(by_name)).item()
                scores.append(scored.record(method, field.channel, f"{name}_5day", value))
                if method == "model" or "model" not in having:
                    continue
                [change] = changes(metric, having["model"], by_name, resampling)
                if change:
                    comparisons.append(scored.comparison(method, field.channel, f"{name}_5day") | change)
    return scores, comparisons


def _statistics(field: _Field, settings: Evaluation) -> Iterator[Record]:
    """Each method's correlations and extremes, beside the truth's."""
    by_method: dict[str, dict[str, Record]] = {}
    for method in field.series:
        correlations = field.correlations(method)
        by_method[method] = {name: {"value": value, "units": "1"} for name, value in correlations.items()}
        if field.channel.rain:
            by_method[method] |= field.extremes(method, settings.bootstrap_samples)
    observed = by_method.pop(TRUTH)
    for method, statistics in by_method.items():
        for name, numbers in statistics.items():
            if not np.isfinite(numbers["value"]):
                continue
            record = field.scored.record(method, field.channel, name, numbers["value"]) | numbers
            true = observed[name]
            if np.isfinite(true["value"]):
                record["truth"] = float(true["value"])
                record |= {f"truth_{end}": true[end] for end in ("low", "high") if end in true}
            yield record
