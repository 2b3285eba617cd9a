"""The checks that read earlier reports, or what training knew of a station."""

from dataclasses import replace

import numpy as np
import pytest

from isopleth.assimilation.observations import quality_control as qc
from isopleth.assimilation.observations.drift import Anomalies, Drift, fit_anomalies
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.observer import Comparison, Observer
from isopleth.assimilation.observations.observer_fit import network_of
from isopleth.assimilation.observations.stuck import RepeatFinder, find_repeats, lookback_for
from isopleth.config.assimilate import Quality
from isopleth.data.calendar import DAY, HOUR
from isopleth.data.grid import Grid
from isopleth.data.report_store import ReportStore, write_reports
from isopleth.data.reports import Reports
from isopleth.data.variables import Channel

CHANNELS = tuple(Channel.of(name) for name in ("t2m", "msl", "si10", "r2"))
MEAN = np.array([285, 1e5, 5, 70])
SCALE = np.array([1, 100, 1, 8])
TENTHS = np.array([0.1, 10, 0.1, 1])
GRID = Grid(np.arange(40.0, 44), np.arange(0.0, 5))
STATIONS = 12


def weather(times=120, resolution=TENTHS):
    """(time, station, variable): waves that the stations share, and a little noise."""
    rng = np.random.default_rng(0)
    wave = np.sin(np.arange(times)[:, None, None] / np.array([3.8, 15, 7, 3.8])) * [4, 600, 2, 15]
    values = MEAN + wave + rng.normal(size=(times, STATIONS, 4)) * SCALE * 0.3
    return (values / resolution).round() * resolution


def reports_of(values, step=HOUR):
    time, station = np.indices(values.shape[:2]).reshape(2, -1)
    names = np.array([f"S{k}" for k in station], object)
    place = 40.5 + station // 4, 0.5 + station % 4, 100.0 + 50 * station
    values = values.reshape(-1, 4).astype(np.float32)
    return Reports(time * step, names, *place, values, 0.3 * SCALE + 0 * values, CHANNELS)


def repeats_in(values, step=HOUR):
    return find_repeats(reports_of(values, step), lookback_for(step)).verdict.reshape(values.shape)


@pytest.mark.parametrize("resolution", [TENTHS, 10 * TENTHS])
def test_sound_reports_pass_however_coarse_they_are(resolution):
    assert not repeats_in(weather(1000, resolution)).any()


@pytest.mark.parametrize(("step", "found_after"), [(HOUR, 12), (6 * HOUR, 9), (DAY, 9)])
def test_a_stuck_sensor_is_rejected_until_it_moves(step, found_after):
    values = weather()
    values[30:110, 0, 0] = values[30, 0, 0]
    verdict = repeats_in(values, step)
    assert (verdict[30 + found_after : 110, 0, 0] == qc.STUCK).all()
    verdict[34:110, 0, 0] = 0
    assert not verdict.any()


def test_one_sensor_may_rest_for_eleven_hours():
    values = weather()
    values[59] += 1
    values[60:72, 0, 0] = 273.15
    assert not repeats_in(values).any()


@pytest.mark.parametrize(("stations", "found_after"), [(1, 3), (STATIONS, 1)])
def test_a_frozen_feed_is_found_sooner_the_more_it_repeats(stations, found_after):
    values = weather()
    values[60:, :stations] = values[60, :stations]
    verdict = repeats_in(values)
    assert (verdict[60 + found_after :, :stations] == qc.FROZEN).all()
    assert not verdict[: 60 + found_after].any() and not verdict[:, stations:].any()


def test_what_may_stay_as_it_is_is_never_stuck():
    reports = reports_of(weather())
    snow = replace(reports, values=0 * reports.values[:, :1] + 0.2, channels=(Channel("sd", units="m"),))
    assert not find_repeats(snow, 2 * DAY).verdict.any()


def test_a_verdict_needs_only_the_lookback_and_no_report_twice():
    values = weather(400)
    values[130:300, 0, 0] = 280
    values[200:230, 3] = values[200, 3]
    reports = reports_of(values)
    whole = find_repeats(reports, 2 * DAY).verdict
    assert set(whole.ravel()) == {0, qc.STUCK, qc.FROZEN}
    np.testing.assert_array_equal(RepeatFinder(reports.between, 2 * DAY)(reports).verdict, whole)
    for hour in range(130, 310, 7):
        recent = reports.between((hour - 48) * HOUR, hour * HOUR)
        last = RepeatFinder(Reports.merged([recent, recent]).between, 2 * DAY)(recent).verdict[-STATIONS:]
        np.testing.assert_array_equal(last, whole[reports.time == hour * HOUR])


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """It knows the stations, of which the last is a ship."""
    reports = reports_of(weather(20))
    reports.longitude[reports.station == "S11"] = np.linspace(0, 4, 20)
    write_reports(path := tmp_path_factory.mktemp("known") / "reports.zarr", [reports])
    settings = {"scale": SCALE.tolist(), "length_km": [150] * 4, "window": (0, 0), "quality": Quality()}
    networks = [network_of(ReportStore(path), reports)]
    return Comparison(Observer(observed=[0, 1, 2, 3], networks=networks, **settings), CHANNELS)


def last_hour(comparison, reports, background):
    """The matches of the last time, and each station's verdicts."""
    fields = np.reshape(background, (1, 4, 1, 1)) + np.zeros(GRID.shape)
    scene = Scene(reports.time[-1:], fields, GRID, np.full(GRID.shape, 300.0))
    matches = comparison(reports, scene, (), RepeatFinder(reports.between, 2 * DAY))[1]
    return matches, dict(zip(matches.reports.station, matches.verdict.tolist(), strict=True))


@pytest.mark.parametrize(("variable", "rest"), [(2, 0), (3, 100)])
def test_a_calm_or_a_fog_is_used_and_a_sensor_that_sticks_there_is_not(comparison, variable, rest):
    values = weather()
    background = values[-1].mean(0)
    values[-30:, 0, variable] = rest
    if variable == 2:
        background[2] = values[-1, 1:, 2] = 1.8  # near enough for a report that had not rested
    assert last_hour(comparison, reports_of(values), background)[1]["S0"][variable] == qc.STUCK
    values[-30:, :, variable] = rest
    background[variable] = rest + 0.3
    verdicts = last_hour(comparison, reports_of(values), background)[1]
    assert {row[variable] for row in verdicts.values()} == {qc.USED}


def test_known_stations_keep_their_heights(comparison):
    values = weather(1)
    reports = reports_of(values)
    stated, bare = (
        last_hour(comparison, table, MEAN)[0]
        for table in (reports, replace(reports, height=np.full(STATIONS, np.nan)))
    )
    ship = stated.reports.station == "S11"
    np.testing.assert_array_equal(bare.background[~ship], stated.background[~ship])
    assert np.ptp(bare.background[:, 0]) == pytest.approx(0.0065 * 500)


def test_a_fixed_station_at_a_far_position_is_rejected_and_a_ship_is_not(comparison):
    reports = reports_of(weather(1))
    reports.latitude[[0, 1, 11]] += 0.1, 0.08, 0.5  # 11 km, 9 km and more
    reports.station[2] = "new"
    verdicts = last_hour(comparison, reports, MEAN)[1]
    assert verdicts.pop("S0") == [qc.MISPLACED] * 4
    assert {row[1] for row in verdicts.values()} == {qc.USED}


@pytest.mark.parametrize(
    ("north", "up", "expected"), [(0, 0, qc.SAME_MAST), (0.01, 5, qc.SAME_MAST), (0.02, 0, 1), (0, 50, 1)]
)
def test_a_mast_counts_once(comparison, north, up, expected):
    reports = reports_of(weather(1))
    mast = reports.take([5])
    twin = replace(mast, latitude=mast.latitude + north, height=mast.height + up)
    twins = [replace(twin, station=np.array([name], object)) for name in ("A", "Z")]
    verdicts = last_hour(comparison, Reports.merged([reports, *twins]), MEAN)[1]
    assert [verdicts["S5"][1], *sorted([verdicts["A"][1], verdicts["Z"][1]])] == [1, expected, qc.SAME_MAST]


def test_a_second_id_does_not_vouch_for_a_wrong_report_but_a_second_sensor_stands_in(comparison):
    reports = reports_of(weather(1))
    twin = replace(reports.take([5]), station=np.array(["A"], object))
    reports.values[5, 1] += 700
    verdicts = last_hour(comparison, Reports.merged([reports, twin]), MEAN)[1]
    assert (verdicts["S5"][1], verdicts["A"][1]) == (qc.BUDDY, qc.USED)
    twin.values[0, 1] += 700
    verdicts = last_hour(comparison, Reports.merged([reports, twin]), MEAN)[1]
    assert (verdicts["S5"][1], verdicts["A"][1]) == (qc.BUDDY, qc.SAME_MAST)


def test_a_bias_follows_a_drift_and_neither_the_background_nor_a_mended_sensor():
    rng = np.random.default_rng(0)
    position = rng.uniform(0, 500, (30, 3))
    lasting = rng.normal(0, 1, (30, 1))
    usual, scatter = fit_anomalies(position, lasting + rng.normal(0, 0.4, (60, 30, 1)))
    assert scatter == pytest.approx(0.43, abs=0.1)
    departures = lasting + rng.normal(0, 0.4, (70, 30, 1)) + 2  # the background has gone cold
    departures[20:60, 4, 0] += np.linspace(0, 4, 40)
    departures[30:34, 9, 0] += 5  # a spell of weather
    drift = Drift(Anomalies(position, usual), scatter, {})
    for day, values in enumerate(departures):
        drift.record(day * DAY, values)
    found = np.stack([drift.on(day)[:, 0] for day in range(70)])
    assert found[60, 4] == pytest.approx(3.3, abs=0.3) and not found[62:, 4].any()
    assert not np.delete(found, 4, 1).any()
