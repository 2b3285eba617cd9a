from dataclasses import replace

import numpy as np
import pytest

from isopleth.assimilation.observations import quality_control as qc
from isopleth.assimilation.observations.buddy_check import BuddyCheck, Neighbourhoods
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.feedback import Feedback
from isopleth.assimilation.observations.observer import Comparison, Observer
from isopleth.assimilation.observations.quality_control import BUDDY, MISSING, USED
from isopleth.config.assimilate import Quality
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.heights import at_stations
from isopleth.data.reports import Reports
from isopleth.data.variables import Channel

CHANNELS = tuple(Channel.of(name) for name in ("t2m", "sp", "msl"))
GRID = Grid(np.arange(40.0, 44), np.arange(0.0, 5))
FIELDS = np.reshape([280, 9e4, 1e5], (1, 3, 1, 1)) + np.add.outer(GRID.y - 40, 2 * GRID.x)


def table(*rows, channels=CHANNELS):
    """Rows of time, station, latitude, longitude, height and values."""
    time, station, latitude, longitude, height, *values = map(np.array, zip(*rows, strict=True))
    values = np.stack(values, 1).astype(float)
    position = (np.asarray(part, float) for part in (latitude, longitude, height))
    return Reports(time, station.astype(object), *position, values, np.full_like(values, np.nan), channels)


def points(reports):
    return Points(reports.station, reports.latitude, reports.longitude, reports.height)


def compare(
    reports, observed, scale, fields=FIELDS, channels=CHANNELS, time=0, window=(0, 0), orog=None, **more
):
    observer = Observer(
        observed=observed, scale=scale, length_km=[100] * len(scale), window=window, quality=Quality()
    )
    return Comparison(observer, channels)(reports, Scene(np.array([time]), fields, GRID, orog), **more)


def by_report(matches, values, column=0):
    return {
        (name, time): x
        for name, time, x in zip(
            matches.reports.station, matches.reports.time, values[:, column], strict=True
        )
    }


def test_a_station_beside_a_masked_cell_is_compared_with_the_other_cells():
    reports = table((0, "shore", 41, 1.9, 0, 286, 0, 0), (0, "buoy", 41, 0.5, 0, 286, 0, 0))
    matches = compare(reports, [0], [1], np.where(GRID.x < 2, np.nan, FIELDS))[1]
    np.testing.assert_equal(by_report(matches, matches.background), {("shore", 0): 285, ("buoy", 0): np.nan})
    assert by_report(matches, matches.verdict) == {("shore", 0): USED, ("buoy", 0): qc.MASKED}


def test_a_station_gets_the_bilinear_value_at_its_own_height():
    reports = table(*[(0, "a", lat, 1.25, z, 0, 0, 0) for lat, z in [(41.5, 1200), (41.5, np.nan), (50, 0)]])
    found = at_stations(FIELDS[0], CHANNELS, GRID, np.full(GRID.shape, 200.0), points(reports)).T
    assert found[0] == pytest.approx([284 - 6.5, 90004 * 0.8878, 100004], rel=1e-4)
    assert found[1] == pytest.approx([284, np.nan, 100004], nan_ok=True)  # a pressure needs its height
    assert np.isnan(found[2]).all()


def test_interpolation_wraps_round_the_globe():
    grid, fields = Grid(np.array([0.0, 10]), np.arange(0.0, 360, 90)), np.tile([8.0, 0, 0, 4], (1, 1, 2, 1))
    reports = table((0, "a", 5, -22.5, 0, 0), (0, "b", 5, 292.5, 0, 0), channels=CHANNELS[:1])
    assert at_stations(fields, CHANNELS[:1], grid, None, points(reports)).ravel() == pytest.approx([7, 5])


@pytest.mark.parametrize(("after", "used", "departure"), [(0, 900, 1.5), (60, 1001, -1)])
def test_the_nearest_value_in_the_window_is_used(after, used, departure):
    reports = table(
        (300, "old", 41, 1, 0, 281, 0, 100001),
        (500, "a", 40, 0, 0, 281, 0, 100050),
        (900, "a", 40, 0, 0, 283, 0, np.nan),
        (1000, "far", 10, 0, 0, 283, 0, 100000),
        (1001, "a", 40, 0, 0, 278, 0, np.nan),
        (1061, "a", 40, 0, 0, 270, 0, 100000),
    )
    found, matches = compare(reports, [0, 2], [2, 100], time=1000, window=(600, after))
    others = {("a", time): qc.SUPERSEDED for time in (500, 900)} | {("far", 1000): qc.OUTSIDE}
    assert by_report(matches, matches.verdict) == others | {("a", used): USED}
    slots = np.array([[0, -1]])
    sites = found.sites(slots, GRID, np.zeros((1, 2)), GRID.shape)[0]
    assert sites.departure[0, 0, 0] == pytest.approx([departure, 0.5]) and sites.inverse_error.tolist() == [
        [[[2, 2], [0, 0]]]
    ]
    assert found.sites(slots, GRID, np.ones((1, 2)), (3, 3))[0].cell.size == 0


def test_reports_that_cannot_be_used_are_counted_and_named():
    places = {"known": (41, 1, 0), "no height": (41, 2, np.nan), "abroad": (10, 1, 0), "007": (42, 1, 0)}
    rows = [(0, name, *at, 9e4, np.nan) for name, at in places.items()]
    rows += [(0, "wild", 42, 2, 0, 8e4, np.nan), (0, "broken", 42, 3, 0, np.nan, 1e5)]
    reports, feedback = table(*rows, channels=CHANNELS[1:]), Feedback()
    reports.rejected[-1, 0] = 0
    matches = compare(reports, [1], [100], orog=np.zeros(GRID.shape), blacklist=["7"])[1]
    for _ in range(2):
        feedback.add(matches, np.array([0]), matches.background - 1)
    assert {
        row["stations"] + row["variable"]: (row["reports"], row["reason"])
        for row in feedback.notes()["left_out"]
    } == {
        name: (2, qc.STATUS[code])
        for name, code in {
            "abroadsp": qc.OUTSIDE,
            "no heightsp": qc.NO_HEIGHT,
            "007sp": qc.BLACKLISTED,
            "wildsp": qc.GROSS,
            "brokensp": qc.IMPOSSIBLE,
            "brokenmsl": qc.NOT_ASSIMILATED,
        }.items()
    }
    known, wild = feedback.notes()["feedback"]
    assert [
        known[key] for key in ("reports", "used", "background_bias", "background_rmse", "analysis_rmse")
    ] == [2, 2, -3, 3, 2]
    assert (wild["used"], wild["gross"]) == (0, 2)


LEVELS = np.array([300.0, 500, 700])
ALOFT = (*(Channel.of(name, level) for name in "tz" for level in LEVELS), Channel.of("t2m"))


def polytrope(hpa):
    """t and z of an atmosphere that is 300 K at 1000 hPa and sea level, and cools by 8 K a km."""
    t = 300 * (hpa / 1000) ** (287.05 * 0.008 / 9.80665)
    return t, 9.80665 * (300 - t) / 0.008


def sounding(pressure, height, t, z, kept=slice(None)):
    rows = [(0, "sonde", 41, 1, *row) for row in np.broadcast(height, t, z, 280.0)]
    reports = table(*rows, channels=(Channel.of("t"), Channel.of("z"), Channel.of("t2m")))
    reports = replace(reports, pressure=np.ones(len(rows)) * pressure, aloft=np.ones(len(rows), bool))
    fields = np.r_[np.concatenate(polytrope(LEVELS)), 280][None, kept, None, None] + np.zeros(GRID.shape)
    scale = [1, 1, 1, 100, 100, 100, 1][kept]
    return compare(reports, list(range(len(scale))), scale, fields, ALOFT[kept])


def test_a_report_aloft_meets_the_background_at_its_own_level_and_never_the_surface():
    pressure = np.array([900, 700, 600, 400, 300, 200.0])
    t, z = polytrope(pressure)
    matches = sounding(pressure, np.nan, t, z)[1]
    assert matches.background[1:5, 0] == pytest.approx(t[1:5], abs=0.5)
    assert matches.background[1:5, 1] == pytest.approx(z[1:5], abs=10)  # linear in ln p, it would be 500 off
    assert matches.verdict.tolist() == [
        [qc.NO_LEVEL] * 3,
        *[[USED, USED, qc.NO_LEVEL]] * 4,
        [qc.NO_LEVEL] * 3,
    ]


def test_a_height_is_placed_by_the_backgrounds_geopotential_or_else_with_a_larger_error():
    t, z = polytrope(np.array([600.0, 400]))
    with_z, without = (sounding(np.nan, z / 9.80665, t, z, kept)[1] for kept in (slice(None), slice(3)))
    assert (
        with_z.background[:, 0] == pytest.approx(t, abs=0.6) and (with_z.verdict[:, 1] == qc.NO_LEVEL).all()
    )
    assert (
        without.background[:, 0] == pytest.approx(t, abs=2) and (without.error > 2 * with_z.error)[:, 0].all()
    )


def test_a_report_between_levels_speaks_for_both_and_more_for_the_nearer():
    found, matches = sounding(np.array([650.0]), np.nan, polytrope(650.0)[0] + 1, np.nan)
    assert found.verdict[0].tolist() == [MISSING, USED, USED, *[MISSING] * 4]
    assert found.value[0, 1:3] == pytest.approx(matches.reports.values[0, 0] - matches.background[0, 0])
    assert 0.5 < found.error[0, 2] < 0.7 < 1 < found.error[0, 1]


def test_tables_with_other_variables_merge_in_order_of_time():
    merged = Reports.merged(
        [
            table((5, "a", 0, 0, 0, 280), channels=CHANNELS[:1]),
            table((2, "b", 0, 0, 0, 1e5), channels=CHANNELS[2:]),
        ]
    )
    assert merged.station.tolist() == ["b", "a"]
    np.testing.assert_array_equal(merged.values, [[np.nan, 1e5], [280, np.nan]])


def verdicts(departure, slot=None, buddy=4, height_km=0, depth_km=np.inf, leniency=0.5):
    """Of reports on a 6 × 6 lattice, 80 km apart."""
    position = np.column_stack([*np.divmod(np.arange(36), 6), np.zeros(36)]) * 80
    slot = np.zeros(36, int) if slot is None else slot
    where = slot, np.arange(36), position, np.zeros(36) + height_km
    error, limit = np.full((36, 1), 0.2), np.full((36, 1), buddy or np.inf)
    return BuddyCheck([400], [depth_km], leniency)(*where, departure[:, None], error, limit)[:, 0]


def test_buddies_are_the_nearest_that_report_at_that_time():
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 500, (200, 3))
    slot, site = np.nonzero(rng.random((4, 200)) < np.array([[1], [0.5], [0.08], [0.02]]))
    usable = rng.random(len(slot)) < 0.9
    buddies = Neighbourhoods(slot, site, places[site]).nearest(np.arange(len(slot)), usable)
    for row, nearest in enumerate(buddies):
        others = np.flatnonzero(usable & (slot == slot[row]) & (site != site[row]))
        km = np.linalg.norm(places[site[others]] - places[site[row]], axis=1)
        assert nearest[nearest >= 0].tolist() == others[km.argsort()][:8].tolist()


def test_a_summit_above_an_inversion_is_kept():
    summit = np.arange(36) == 14
    assert verdicts(3.0 * summit, height_km=1.5 * summit)[14] == BUDDY
    assert verdicts(3.0 * summit, height_km=1.5 * summit, depth_km=0.4)[14] == USED


def test_the_limit_widens_where_all_neighbours_disagree():
    departure = np.random.default_rng(1).normal(0, 0.8, (20, 36))
    strict, lenient = (np.array([verdicts(x, leniency=w) for x in departure]) == BUDDY for w in (0, 0.5))
    assert strict.sum() > 2 * lenient.sum()
    departure = departure[0]
    departure[14] = 6
    assert verdicts(departure)[14] == BUDDY


def test_wrong_reports_side_by_side_are_rejected_and_their_neighbours_kept():
    departure = np.random.default_rng(0).normal(0.5, 0.2, 36)
    departure[[14, 15, 20, 30]] = 4, 5, -3, np.nan
    expected = np.full(36, USED)
    expected[[14, 15, 20, 30]] = BUDDY, BUDDY, BUDDY, MISSING
    assert verdicts(departure).tolist() == expected.tolist()
    assert set(verdicts(departure, buddy=None)) == {USED, MISSING}


def test_a_storm_that_the_background_missed_is_kept():
    squared = np.square(np.column_stack(np.divmod(np.arange(36), 6)) - 2).sum(1)
    assert (verdicts(-7 * np.exp(-squared / 12)) == USED).all()


def test_buddies_are_of_the_same_time():
    departure = np.where(np.arange(36) == 14, 3.0, 0)
    assert verdicts(departure)[14] == BUDDY
    assert verdicts(departure, slot=(departure > 0).astype(int))[14] == USED
