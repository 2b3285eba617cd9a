import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from isopleth.data import humidity
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.domain import Points
from isopleth.data.prediction import Prediction
from isopleth.data.variables import Channel
from isopleth.model.physical import beyond_record, make_possible, runs_away
from isopleth.model.saved import load_model

HUSS = Channel("huss", units="kg kg-1")
RAIN = replace(Channel.of("tp"), record=100.0)


def possible(columns, spread=None, wetter=1.0):
    """The last step on one time at some places. `columns` maps channels, or their names, to values."""
    channels = tuple(key if isinstance(key, Channel) else Channel.of(key) for key in columns)
    values = np.array(list(columns.values()), np.float32)
    count = values.shape[1]
    places = Points(np.arange(count).astype(str).astype(object), *np.zeros((3, count)))
    raw = Prediction(places, Calendar(), np.zeros(1, np.int64), channels, values, spread)
    return make_possible(raw, wetter).values[0, 0, 0]


def test_crossed_extremes_change_places_and_give_way_to_the_mean():
    low, mean, high = possible(
        {
            "tasmin": [280, 290, 286, 280, np.nan],
            "t2m": [285, 285, 285, 295, 291],
            "tasmax": [290, 280, 290, 290, 290],
        }
    )
    np.testing.assert_array_equal(low, [280, 280, 285, 280, np.nan])
    np.testing.assert_array_equal(mean, [285, 285, 285, 295, 291])
    np.testing.assert_array_equal(high, [290, 290, 290, 295, 291])


def test_the_surface_may_set_world_records_but_stays_within_the_limits_of_a_report():
    pressure, temperature = possible({"msl": [84_000, 109_000, 110_300], "t2m": [165, 332, 350]})
    assert pressure.tolist() == [85_000, 109_000, 110_000]
    assert temperature.tolist() == [170, 332, 345]


@pytest.mark.parametrize(
    ("name", "value", "away"),
    [
        ("msl", 109_900, False),
        ("msl", 110_000, True),
        ("t2m", 170, True),
        ("si10", 0, False),
        ("r2", 100, False),
    ],
)
def test_a_state_runs_away_at_a_limit_that_no_weather_reaches(name, value, away):
    assert runs_away(np.float32([[[np.nan, value]]]), [Channel.of(name)]) == away


def test_extremes_are_known_by_any_name_and_in_any_units():
    low, high = possible({Channel("tn", units="degC"): [20], Channel("tx", units="K"): [283.15]})
    assert (low[0], high[0]) == pytest.approx((10, 293.15), abs=1e-4)


def test_extremes_of_different_intervals_may_cross():
    night = replace(Channel.of("tasmin"), period=DAY // 4)
    day = replace(Channel.of("tasmax"), period=DAY)
    assert possible({night: [290], day: [280]}).tolist() == [[290], [280]]


def test_the_dew_point_is_not_above_the_temperature():
    temperature, dew_point = possible({"t2m": [280, 280, 280], "d2m": [283, 279.99, np.nan]})
    np.testing.assert_array_equal(temperature, 280)
    np.testing.assert_array_equal(dew_point, np.float32([280, 279.99, np.nan]))


def test_humidity_matches_tables():
    """The Smithsonian tables give 23.39 hPa at 20 °C, and 1.032 hPa over ice at -20 °C."""
    assert humidity.saturation_over_water(np.array(293.15)) == pytest.approx(2339, rel=2e-3)
    assert humidity.saturation_over_ice(np.array(253.15)) == pytest.approx(103.2, rel=2e-3)
    assert humidity.dew_point(np.array(2339.0)) == pytest.approx(293.15, abs=0.03)
    assert humidity.specific_humidity(np.array(2339.0), np.array(1e5)) == pytest.approx(0.01468, rel=1e-3)


def test_humidities_that_agree_are_left_alone():
    """At 20 °C a dew point of 10 °C is 52.5%. At -20 °C, air that is saturated over ice has a dew point of -22.2 °C."""
    columns = {"t2m": [293.15, 253.15], "d2m": [283.15, 250.92], "r2": [52.5, 100], "sp": [1e5, 1e5]}
    columns[HUSS] = [0.00767, 0.000643]
    np.testing.assert_array_equal(possible(columns), np.float32(list(columns.values())))


def test_humidities_that_disagree_meet_halfway():
    _, dew_point, relative = possible({"t2m": [293.15], "d2m": [283.15], "r2": [72.5]})
    implied = 100 * humidity.saturation_over_water(dew_point) / 2337
    assert (implied[0], relative[0]) == pytest.approx((62, 63), abs=0.1)


@pytest.mark.parametrize(("relative", "moves"), [(55.3, False), (55.8, True)])
def test_daily_means_may_differ_by_three_points(relative, moves):
    means = [Channel.of(name, method="mean") for name in ("t2m", "d2m", "r2")]
    after = possible(dict(zip(means, ([293.15], [283.15], [relative]), strict=True)))
    assert (after[2, 0] != np.float32(relative)) == moves


def test_a_humidity_that_was_not_analysed_follows_the_one_that_was():
    spread = np.array([1, np.nan, 5.0])
    _, dew_point, relative = possible({"t2m": [293.15], "d2m": [283.15], "r2": [100]}, spread)
    assert relative[0] == 100 and dew_point[0] == pytest.approx(293.07, abs=0.02)


def test_specific_humidity_aloft_is_not_over_saturation():
    _, specific = possible({Channel.of("t", 850): [283.15, 283.15], Channel.of("q", 850): [0.02, 0.005]})
    assert specific == pytest.approx([0.00903 * 1.005, 0.005], rel=2e-3)


def test_rain_may_set_a_new_record_but_not_double_it():
    assert possible({RAIN: [-1, 150, 199, 3773]}).tolist() == [[0, 150, 199, 200]]


def test_the_ceiling_of_rain_rises_with_an_input_that_is_beyond_its_own_record():
    fields = np.array([[[280, 290], [30, 90]], [[280, 290], [np.nan, 300]]])
    wetter = beyond_record(fields, [Channel.of("t2m"), RAIN])
    assert wetter.tolist() == [1, 3]
    assert possible({RAIN: [500, 3773]}, wetter=wetter[1:]).tolist() == [[500, 600]]


@pytest.mark.parametrize("seed", range(5))
def test_any_values_come_out_possible(seed):
    random = np.random.default_rng(seed)
    columns = {name: random.normal(275, 15, 500) for name in ("tasmin", "t2m", "tasmax", "d2m")}
    columns |= {
        "r2": random.normal(70, 40, 500),
        HUSS: random.normal(0.005, 0.005, 500),
        "sp": np.full(500, 9e4),
    }
    after = possible(columns)
    low, temperature, high, dew_point, relative, specific, pressure = after
    assert np.isfinite(after).all()
    assert (low <= temperature).all() and (temperature <= high).all() and (dew_point <= temperature).all()
    saturation = humidity.saturation_over_water(temperature)
    by_dew_point = humidity.saturation_over_water(dew_point) / saturation
    assert np.abs(humidity.vapour_pressure(specific, pressure) / saturation - by_dew_point).max() < 0.0101
    assert np.abs(relative / 100 - by_dew_point)[temperature > 273.15].max() < 0.0101


@pytest.mark.parametrize(
    ("archive", "file"),
    [
        ("format1", "models/downscaler/model.safetensors"),
        ("format2", "models/downscaler.ensemble/model.safetensors"),
        ("format2", "fitted/downscaler/ridge.safetensors"),
    ],
)
def test_released_models_know_their_record_of_rain(archive, file, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / f"released/{archive}.tar.xz", tmp_path, filter="data")
    model = load_model(tmp_path / "study" / file)
    guess = getattr(model, "guess", None) or model.method.guess
    assert [channel.record for channel in model.channels if channel.rain] == [guess.target.maximum[-1].item()]
