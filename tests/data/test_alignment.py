"""An input at the step of a target, against pandas' and hand-worked answers."""

import numpy as np
import pandas as pd
import pytest

from isopleth.config.intervals import MONTH
from isopleth.data.alignment import align
from isopleth.data.calendar import DAY, HOUR, Calendar
from isopleth.data.grid import Grid
from isopleth.data.pairing import UnstampedError, pair_in_time
from isopleth.data.resampled_store import ResampledStore
from isopleth.data.store import Store
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store

RAIN = [Channel.of("tp")]
INSTANTS = [Channel.of("msl", method="point")]
MEANS = [Channel.of("msl", method="mean")]


def axis(step, first=0, stamp=None, count=40):
    return TimeAxis(Calendar(), first + step * np.arange(count), step, stamp)


def days(end_hour=0):
    return axis(DAY, end_hour * HOUR, "start")


def store(path, times, channels, calendar=Calendar(), stamp=None):  # noqa: B008
    values = np.random.default_rng(0).uniform(1, 9, (len(times), len(channels), 2, 2)).astype(np.float32)
    grid = Grid(np.arange(2.0), np.arange(2.0))
    write_store(
        path, grid=grid, calendar=calendar, times=times, channels=channels, blocks=[values], stamp=stamp
    )
    return Store(path), values[..., 0, 0]


@pytest.mark.parametrize(
    ("source", "inputs", "end_hour", "centres", "neighbours"),
    [
        (axis(6 * HOUR), INSTANTS, 9, [-27, -21, -15, -9, -3, 3], ()),
        (axis(6 * HOUR), INSTANTS, 0, [-24, -18, -12, -6, 0], ()),
        (axis(3 * HOUR), INSTANTS, 0, list(range(-24, 1, 3)), ()),
        (axis(HOUR), INSTANTS, 7, list(range(-26, 3, 4)), ()),
        (axis(DAY, 12 * HOUR), INSTANTS, 0, [], (-1, 1)),
        (axis(DAY, 12 * HOUR), [Channel.of("msl")], 0, [], (-1, 1)),
        (axis(DAY, 12 * HOUR), INSTANTS, 6, [-42, -18, 6], ()),
        (axis(DAY), INSTANTS, 0, [-24, 0], ()),
        (days(), MEANS, 9, [-21, 3], ()),
        (axis(6 * HOUR, stamp="end"), RAIN, 0, [-21, -15, -9, -3], ()),
    ],
)
def test_a_day_reads_the_records_in_and_next_to_it(source, inputs, end_hour, centres, neighbours):
    alignment = align(source, inputs, days(end_hour), RAIN)
    assert [sum(span) / 2 / HOUR for span in alignment.subintervals] == centres
    assert alignment.neighbours == neighbours
    assert len(set(alignment.lags) - {0}) == len(centres)


def test_equal_intervals_and_instants_are_paired_as_they_are():
    assert align(days(9), MEANS, days(9), RAIN) is None
    assert align(axis(6 * HOUR), INSTANTS, axis(6 * HOUR, stamp="end"), RAIN) is None
    assert align(axis(HOUR), INSTANTS, axis(6 * HOUR), INSTANTS) is None


def test_only_the_source_in_doubt_is_asked_for_its_stamp():
    undescribed = [Channel.of("msl")]
    for source, target, asked in [
        (axis(DAY), days(), ["input"]),
        (axis(DAY, 12 * HOUR), axis(DAY), ["target"]),
        (axis(6 * HOUR), axis(DAY), ["target"]),
    ]:
        with pytest.raises(UnstampedError) as refusal:
            pair_in_time(("input", source, undescribed), ("target", target, RAIN), "data")
        assert refusal.value.sources == asked


def test_hours_become_the_mean_sum_and_maximum_of_a_gauges_day(tmp_path):
    channels = [*INSTANTS, *RAIN, Channel.of("tasmax")]
    original, values = store(tmp_path / "s", HOUR * np.arange(100), channels, stamp="end")
    alignment = align(original, channels, days(9), RAIN)
    daily = ResampledStore(original, alignment)
    assert (daily.times / HOUR).tolist() == [33, 57, 81]
    for (mean, total, maximum), end in zip(daily.read(daily.times)[..., 0, 0], (33, 57, 81), strict=True):
        assert mean == pytest.approx(np.trapezoid(values[end - 24 : end + 1, 0]) / 24, rel=1e-6)
        assert total == pytest.approx(values[end - 23 : end + 1, 1].sum(), rel=1e-6)
        assert maximum == values[end - 23 : end + 1, 2].max()
    parts = [
        ResampledStore(original, alignment, span).read(daily.times, RAIN) for span in alignment.subintervals
    ]
    np.testing.assert_allclose(np.mean(parts[1:-1], 0), daily.read(daily.times, RAIN), rtol=1e-6)


@pytest.mark.parametrize(
    ("channels", "absent", "kept"), [(INSTANTS, [6], 1), (INSTANTS, [6, 7], 0), (RAIN, [6], 0)]
)
def test_a_mean_may_lack_a_quarter_of_its_day_and_a_sum_nothing(tmp_path, channels, absent, kept):
    times = np.delete(6 * HOUR * np.arange(17), absent)
    original, _ = store(tmp_path / "s", times, channels, stamp="end" if channels is RAIN else None)
    daily = ResampledStore(original, align(original, channels, days(), RAIN))
    assert (2 * DAY in daily.times) == kept and {DAY, 3 * DAY, 4 * DAY} <= set(daily.times)


def test_hourly_instants_give_a_model_of_six_hourly_ones_those_that_it_knows(tmp_path):
    hourly, values = store(tmp_path / "s", HOUR * np.arange(60), INSTANTS)
    alignment = align(axis(6 * HOUR), INSTANTS, days(9), RAIN)
    read = [ResampledStore(hourly, alignment, span).read([33 * HOUR]) for span in alignment.subintervals]
    np.testing.assert_allclose(np.array(read)[:, 0, 0, 0, 0], values[6:37:6, 0])


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_days_become_months_of_their_own_lengths(tmp_path, calendar):
    calendar, standard = Calendar(calendar), Calendar()
    ends = calendar.span("2020")[0] + DAY * np.arange(1, 100)
    original, values = store(tmp_path / "s", ends, RAIN, calendar, "start")
    months = TimeAxis(standard, standard.month_starts(12 * 1990 + np.arange(9)), MONTH, "start")
    monthly = ResampledStore(original, align(days(), RAIN, months, RAIN))
    totals = pd.Series(values[:, 0]).groupby(calendar.months(ends - DAY)).sum()
    np.testing.assert_allclose(monthly.read(monthly.times)[:, 0, 0, 0], totals[:3], rtol=1e-6)
