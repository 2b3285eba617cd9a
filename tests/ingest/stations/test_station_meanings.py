"""What a table's values are, in which units, over which period and where: the right answer, or a question."""

import re

import numpy as np
import pandas as pd
import pytest

from isopleth.errors import IsoplethError

HOURS = [f"2021-07-01 {hour:02}:00" for hour in (1, 2, 3, 4)]
DAYS = ["2021-07-01", "2021-07-02", "2021-07-03", "2021-07-04"]
DAY_ENDS = [f"2021-07-0{day} 00:00" for day in (2, 3, 4, 5)]
KELVIN = [291.55, 293.25, 295.85, 297.45]
RAIN = [0.0, 1.5, 0.3, 2.4]


def table(columns, times=HOURS, title=""):
    return title + pd.DataFrame({"time": times, "station": "a", "lat": 50.5, "lon": 4.25} | columns).to_csv(
        index=False
    )


@pytest.mark.parametrize(
    ("columns", "title", "name", "values"),
    [
        ({"temp (0.1 °C)": [184, 201, 227, 243]}, "", "t2m", KELVIN),
        ({"Temp [tenths of degrees C]": [184, 201, 227, 243]}, "", "t2m", KELVIN),
        ({"temperature in degC": [18.4, 20.1, 22.7, 24.3]}, "", "t2m", KELVIN),
        ({"TX1": [184, 201, 227, 243]}, "# TX1 : air temperature (in 0.1 degC)\n", "t2m", KELVIN),
        ({"temp_c": [18.4, 20.1, -99.9, 24.3]}, "# Missing value: -99.9\n", "t2m", [291.55, 293.25, 297.45]),
        ({"wspd_kmh": 18, "wind dir (10's deg)": [27, 9, 27, 9]}, "", "u10", [5, -5, 5, -5]),
        (
            {"wind speed (m/s)": [2, 2, 0, 2], "wind direction": ["W", "e", "calm", "VRB"]},
            "",
            "u10",
            [2, -2, 0],
        ),
        ({"RH": [0, 15, 3, 24]}, "# RH : precipitation (0.1 mm)\n", "tp", RAIN),
        ({"RAIN_1H （MM）": RAIN}, "", "tp", RAIN),
        ({"rain_in": ["0.1", "T", "0", "1"]}, "", "tp", [2.54, 0, 0, 25.4]),
        ({"precip (mm/day)": [0, 36, 7.2, 57.6]}, "", "tp", RAIN),
        ({"Max Temp (degC)": [18.4, 20.1, 22.7, 24.3]}, "", "tasmax", KELVIN),
    ],
)
def test_units_and_names_that_the_table_states(read, by_name, columns, title, name, values):
    assert by_name(read(table(columns, title=title)))[name][0] == values


@pytest.mark.parametrize(
    ("columns", "cause", "settings", "name", "values"),
    [
        ({"TAVG": [184, 201, 227, 243]}, "tenths", {"units": {"t2m": "0.1 degC"}}, "t2m", KELVIN),
        ({"temp": [284, 291, 297, 303]}, "tenths", {"units": {"t2m": "K"}}, "t2m", [284, 291, 297, 303]),
        ({"wspd": [18.0, 9.0, 3.6, 7.2]}, "km/h", {"units": {"si10": "km/h"}}, "si10", [5, 2.5, 1, 2]),
        ({"ff": [50, 25, 10, 20]}, "tenths", {"units": {"si10": "0.1 m/s"}}, "si10", [5, 2.5, 1, 2]),
        (
            {"si10": 5, "dd": [27, 9, 36, 18]},
            "tens of degrees",
            {"units": {"wdir10": "10 degree"}},
            "u10",
            [5, -5, 0, 0],
        ),
        ({"si10": [5, 99.0, 1, 2]}, "all nines", {"missing": 99}, "si10", [5, 1, 2]),
        ({"rh": [0.5, 0.6, 0.7, 1.0]}, "fraction", {"units": {"r2": "1"}}, "r2", [50, 60, 70, 100]),
        ({"RH": [0, 15, 3, 24]}, "RH is rain", {"variables": "tp=RH", "units": {"tp": "0.1 mm"}}, "tp", RAIN),
        ({"tp": [0, 1.5e-3, 3e-4, 2.4e-3]}, "too slight", {"units": {"tp": "m"}}, "tp", RAIN),
        (
            {"slp": [10150, 10151, 10152, 10153]},
            "fit 0.1 hPa",
            {"units": {"msl": "0.1 hPa"}},
            "msl",
            [101500, 101510, 101520, 101530],
        ),
        (
            {"t2m": ["+0190,5", "+0208,5", "+0215,5", "+0236,5"]},
            "quality flag",
            {"decimal": ","},
            "t2m",
            [190.5, 208.5, 215.5, 236.5],
        ),
    ],
)
def test_a_guess_without_support_is_a_question(read, by_name, columns, cause, settings, name, values):
    with pytest.raises(IsoplethError, match=cause):
        read(table(columns))
    assert by_name(read(table(columns), **settings))[name][0] == values


@pytest.mark.parametrize(
    ("column", "title", "why"),
    [
        ("RH (mm)", "", "not the units of r2"),
        ("temp", "# temp: soil temperature (degC)\n", "soil temperature"),
        ("rain", "", "no stated units"),
    ],
)
def test_a_name_that_may_mean_something_else_is_left_out_and_named(read, column, title, why):
    reports = read(table({"msl": 101_500, column: RAIN}, title=title))
    assert [channel.name for channel in reports.channels] == ["msl"]
    assert why in reports.notes["unread"][column]


@pytest.mark.parametrize(
    ("alti", "height"),
    [([29.92, 29.94, 29.95, 30.0], np.nan), ([1012, 1013, 1014, 1015], np.nan), (1012, 1012)],
)
def test_an_altimeter_is_no_height(read, alti, height):
    np.testing.assert_array_equal(read(table({"t2m": KELVIN, "alti": alti})).height, [height] * 4)


def test_a_sensors_height_is_not_the_stations(read):
    assert np.isnan(read(table({"t2m": KELVIN, "height": 2})).height).all()
    assert set(read(table({"t2m": KELVIN, "height": 2}), columns={"height": "height"}).height) == {2}


def at(clock):
    return [f"{day} {clock}" for day in DAYS]


@pytest.mark.parametrize(
    ("columns", "settings", "ends", "hours"),
    [
        ({"time": DAYS}, {}, DAY_ENDS, 24),
        ({"time": at("00:00")}, {"stamp": "start"}, DAY_ENDS, 24),
        ({"time": at("12:00")}, {"stamp": "middle"}, DAY_ENDS, 24),
        ({"time": DAY_ENDS}, {"stamp": "end"}, DAY_ENDS, 24),
        ({"time": at("12:00"), "start": at("00:00"), "end": at("23:59:59")}, {}, DAY_ENDS, 24),
        ({"time": DAYS}, {"day_start": 6}, [end.replace("00:00", "06:00") for end in DAY_ENDS], 24),
        ({"time": DAYS}, {"time_zone": "Asia/Tokyo"}, at("15:00"), 24),
        ({}, {"cell_methods": {"t2m": "mean"}}, HOURS, 1),
        ({}, {"cell_methods": {"t2m": "mean"}, "accumulation": {"t2m": "3h", "tp": "3h"}}, HOURS, 3),
    ],
)
def test_a_time_is_the_end_of_its_interval(read, by_name, columns, settings, ends, hours):
    reports = read(table({"t2m": KELVIN, "tp": RAIN} | columns), **settings)
    assert by_name(reports) == {"t2m": (KELVIN, ends), "tp": (RAIN, ends)}
    assert [(c.method, c.period) for c in reports.channels] == [("mean", 3600 * hours), ("sum", 3600 * hours)]


def test_an_instant_stays_where_it_is(read, by_name):
    reports = read(table({"t2m": KELVIN, "rain_1h (mm)": RAIN}), stamp="start")
    assert by_name(reports) == {"t2m": (KELVIN, HOURS), "tp": (RAIN, [*HOURS[1:], "2021-07-01 05:00"])}
    assert [channel.method for channel in reports.channels] == ["point", "sum"]
    # pandas writes a file whose one time is midnight as a bare date.
    files = {f"{k}.csv": table({"t2m": [280.5]}, [time]) for k, time in enumerate([DAYS[0], HOURS[0]])}
    assert by_name(read(files))["t2m"][1] == ["2021-07-01 00:00", HOURS[0]]
    assert by_name(read(files["0.csv"]))["t2m"][1] == ["2021-07-01 00:00"]


def test_a_month_has_its_own_days(read, by_name):
    text = "year,month,lat,lon,precip (mm/day)\n2021,1,50,4,2\n2021,2,50,4,1\n"
    assert by_name(read(text)) == {"tp": ([62, 28], ["2021-02-01 00:00", "2021-03-01 00:00"])}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (table({"tp": RAIN}, at("00:00")), "Set `stamp`"),
        (table({"tp": [1.5]}, HOURS[:1]), "period that nothing states"),
        (
            table({"tp": [1.5, 0.2] * 3}, [*HOURS, "2021-07-01 04:20", "2021-07-01 09:00"]),
            "not all come at one step",
        ),
        (
            table({"tp": np.cumsum([0.2, 0, 1.1, 0] * 3)}, pd.date_range("2021", periods=12, freq="h")),
            "running total",
        ),
        (
            {"a.csv": table({"t2m": KELVIN}), "b.csv": table({"t2m": KELVIN}, DAYS)},
            "and given by date alone in",
        ),
    ],
)
def test_a_period_is_not_guessed(read, content, cause):
    with pytest.raises(IsoplethError, match=re.escape(cause)):
        read(content)


@pytest.mark.parametrize(
    "position",
    [
        {"lat": "+50:30:36", "lon": "-000:27:00"},
        {"lat": "50°30'36\"N", "lon": "0°27′W"},
        {"lat": "N 50 30.6", "lon": "W 0 27"},
        {"lat": "50-30-36N", "lon": "002700W"},
        {"lat_deg": 50, "lat_min": 30.6, "lon (deg west)": 0.45},
    ],
)
def test_degrees_and_minutes(read, position):
    reports = read(pd.DataFrame({"time": HOURS, "t2m": KELVIN} | position).to_csv(index=False))
    assert (reports.latitude[0], reports.longitude[0]) == pytest.approx((50.51, -0.45))


@pytest.mark.parametrize(
    "title",
    [
        "# Station: 0901\n# Latitude: 50.5\n# Longitude: -4.25\n# Elevation: 12 m\n",
        "Station ID;0901\nLatitude;50°30'N\nLongitude;4.25 W\nElevation (ft);39.37\n\n",
        "station_id = 0901\nLat = 50.5, Lon = -4.25, Elev = 12\n",
        "location_id,latitude,longitude,elevation,timezone\n0901,50.5,-4.25,12.0,GMT\n\n",
    ],
)
def test_a_station_in_the_title(read, title):
    reports = read(title + "time,temp (degC)\n2021-07-01 06:00,20.5\n")
    assert reports.station.tolist() == ["0901"]
    assert (reports.latitude[0], reports.longitude[0], reports.height[0]) == pytest.approx(
        (50.5, -4.25, 12), abs=1e-3
    )
    with pytest.raises(IsoplethError, match="marks its times as 'CET'"):
        read("Time zone: CET\n" + title.replace("GMT", "CET") + "time,temp (degC)\n2021-07-01 06:00,20.5\n")


def test_a_feed_goes_on_past_bad_reports_and_keeps_them_apart(read):
    rows = {"station": list("abcd"), "t2m": [280.5, 999.0, "ERR", 281.5], "si10": [5, 5, 500, 5], "dd": 270}
    text = (
        table(rows, HOURS[:1] * 4)
        + f"{HOURS[0]},d,50.5,4.25,285.5,5,270\n{HOURS[0]},e,950,4,280,5,270\nnever,f,50,4,280,5,270\n"
    )
    reports = read(text, variables=["t2m", "u10", "msl"], impossible="drop", duplicates="drop", partial=True)
    nan = np.nan
    np.testing.assert_allclose(reports.values.T, [[280.5, nan, nan, nan], [5, 5, nan, 5], [nan] * 4])
    np.testing.assert_allclose(reports.rejected.T, [[nan, 999, nan, nan], [nan, nan, 500, nan], [nan] * 4])
    assert reports.notes["impossible_values"] == {"t2m": 1, "u10": 1}
    assert reports.notes["dropped_values"] == {"not a number": 1}
    assert reports.notes["dropped_stations"] == {
        "no time": ["f"],
        "no position": ["e"],
        "a repeat that disagrees": ["d"],
    }
    assert len(read(text.splitlines()[0], variables="t2m", partial=True)) == 0


def test_a_feed_in_the_wrong_units_is_refused_even_at_one_report_a_file(read):
    files = {f"{k}.csv": table({"t2m": [value - 273.15]}, [HOURS[k]]) for k, value in enumerate(KELVIN)}
    with pytest.raises(IsoplethError, match="would fit degC"):
        read(files, impossible="drop")
    assert read(files["0.csv"], impossible="drop", partial=True).rejected.tolist() == [[pytest.approx(18.4)]]


def test_bare_dates_name_whole_days_only_beside_a_sum(read, by_name):
    rows = [f"2024-07-0{day},a,45,5,28{day}" for day in (1, 2)]
    alone = read("\n".join(["time,station,lat,lon,t2m", *rows]))
    assert (alone.channels[0].method, alone.calendar.text(alone.time[0])) == (None, "2024-07-01 00:00")
    beside = read("\n".join(["time,station,lat,lon,t2m,tp [mm]", *(f"{row},3" for row in rows)]))
    assert (beside.channels[0].method, beside.calendar.text(beside.time[0])) == ("mean", "2024-07-02 00:00")
