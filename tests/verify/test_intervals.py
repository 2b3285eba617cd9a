import numpy as np
import pytest
from scipy.signal import lfilter

from isopleth.config.evaluation import Evaluation
from isopleth.verify.bootstrap import Resampling
from isopleth.verify.change import changes
from isopleth.verify.metrics import RMSE

TRIALS = 1000


def compared(count, memory, step_hours=6, **settings):
    """Many test periods of two methods whose true change in RMSE is −10%, with weather in common."""
    random = np.random.default_rng(0)
    weather, ours, theirs = lfilter(
        [0.3 * np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=(3, count + 200, TRIALS)), axis=1
    )[:, 200:]
    sums = [
        {"weight": np.ones((count, TRIALS)), "squared_error": scale**2 * np.exp(weather + own)}
        for scale, own in ((0.9, ours), (1.0, theirs))
    ]
    times = np.arange(count) * step_hours * 3600
    return changes(RMSE, *sums, Resampling.of(times, Evaluation(bootstrap_samples=300, **settings), 0))


def coverage(records):
    return np.mean(
        [record["low"] <= -0.1 <= record["high"] for record in records if record["low"] is not None]
    )


@pytest.mark.parametrize(
    ("count", "memory", "step_hours"),
    [(40, 0, 6), (144, 0.8, 1), (200, 0.5, 6), (1464, 0.8, 6), (1464, 0.95, 6)],
)
def test_intervals_cover_on_autocorrelated_errors(count, memory, step_hours):
    assert 0.91 <= coverage(compared(count, memory, step_hours)) <= 0.98


def test_blocks_that_are_too_short_are_made_up_for():
    assert coverage(compared(600, 0.8, block_hours=6)) >= 0.92


@pytest.mark.parametrize(("count", "settings"), [(1, {}), (15, {}), (100, {"block_hours": 240})])
def test_a_short_period_gets_a_change_and_no_interval(count, settings):
    for record in compared(count, 0.5, **settings):
        assert np.isfinite(record["change"])
        outcome = "level" if abs(record["change"]) < 0.01 else "untested"
        assert (record["low"], record["high"], record["outcome"]) == (None, None, outcome)


def test_errors_that_only_drift_get_no_interval():
    ones = np.ones((60, 1))
    ours = {"weight": ones, "squared_error": np.linspace(0.3, 0.9, 60)[:, None]}
    resampling = Resampling.of(np.arange(60) * 21600, Evaluation(), 0)
    assert (
        changes(RMSE, ours, {"weight": ones, "squared_error": ones}, resampling)[0]["outcome"] == "untested"
    )


def test_pairing_cancels_the_weather():
    weather = np.exp(2 * np.random.default_rng(0).normal(size=(100, 1)))
    ours, theirs = ({"weight": np.ones((100, 1)), "squared_error": k**2 * weather} for k in (0.98, 1))
    resampling = Resampling.of(np.arange(100) * 21600, Evaluation(), 0)
    [record] = changes(RMSE, ours, theirs, resampling)
    assert [record["low"], record["high"]] == pytest.approx([-0.02, -0.02])
    assert changes(RMSE, theirs, ours, resampling)[0]["outcome"] == "worse"
    assert changes(RMSE, ours, ours, resampling)[0]["outcome"] == "level"


@pytest.mark.parametrize(
    ("ratio", "outcome"), [(0.989, "better"), (0.992, "level"), (1.001, "level"), (1.011, "worse")]
)
def test_a_sure_change_within_one_per_cent_is_level(ratio, outcome):
    weather = np.exp(np.random.default_rng(0).normal(size=(100, 1)))
    ours, theirs = ({"weight": np.ones((100, 1)), "squared_error": k**2 * weather} for k in (ratio, 1))
    [record] = changes(RMSE, ours, theirs, Resampling.of(np.arange(100) * 21600, Evaluation(), 0))
    assert record["outcome"] == outcome and record["low"] * record["high"] > 0


def compared_at_stations(stations, times=60, trials=400):
    """As `compared`, where each method is better at some stations than at others. With and without their sums."""
    random = np.random.default_rng(0)
    squares = [
        scale**2
        * np.exp(0.4 * random.normal(size=(stations, trials)) + 0.2 * random.normal(size=(times, 1, trials)))
        for scale in (0.9, 1.0)
    ]
    by_time, by_station = (
        [{"weight": np.ones_like(x).sum(axis), "squared_error": x.sum(axis)} for x in squares]
        for axis in (1, 0)
    )
    resampling = Resampling.of(np.arange(times) * 86400, Evaluation(bootstrap_samples=200), 0)
    return changes(RMSE, *by_time, resampling, by_station), changes(RMSE, *by_time, resampling)


@pytest.mark.parametrize("stations", [3, 10, 50])
def test_intervals_cover_the_choice_of_stations(stations):
    with_stations, times_alone = compared_at_stations(stations)
    assert 0.92 <= coverage(with_stations) <= 0.99
    assert coverage(times_alone) < 0.8


def test_two_stations_get_the_interval_of_their_times():
    with_stations, times_alone = compared_at_stations(2, trials=3)
    assert with_stations == times_alone
