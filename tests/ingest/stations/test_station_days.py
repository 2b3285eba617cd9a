"""Daily values are never taken for instants, and a rate of rain becomes a total."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from isopleth.config.observations import StationSource
from isopleth.data.calendar import DAY
from isopleth.data.reports import Reports
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.stations.stage import read_reports

DATES = ["2021-07-01", "2021-07-02", "2021-07-03"]
PLACE = {"station": "a", "lat": 50.5, "lon": 4.25, "t2m": 290.5}


def first_interval(reports):
    channel = reports.channels[0]
    return channel.method, channel.period, reports.calendar.text(reports.time[0])


@pytest.mark.parametrize("dates", [DATES, DATES[:1]])
def test_a_mean_beside_extremes_is_a_mean_even_if_it_alone_is_read(read, dates):
    text = pd.DataFrame({"time": dates, "tmax": 295.5} | PLACE).to_csv(index=False)
    assert first_interval(read(text, variables="t2m")) == ("mean", DAY, "2021-07-02 00:00")


@pytest.mark.parametrize(
    "table",
    [
        {"time": DATES},
        {"date": DATES[:1]},
        {"time": pd.to_datetime(DATES)},
        {"time": pd.to_datetime(DATES).date},
        {"year": 2021, "month": 7, "day": [1, 2]},
        {"time": [f"{date} 00:00" for date in DATES], "tmin": 285.5},
    ],
)
def test_dates_alone_are_marked_until_a_setting_says_what_they_are(table):
    def interval(**settings):
        source = StationSource(variables="t2m", **settings)
        return first_interval(read_reports(source, [pd.DataFrame(table | PLACE)]))

    assert interval() == (None, DAY, "2021-07-01 00:00")
    assert interval(stamp="start") == ("mean", DAY, "2021-07-02 00:00")
    assert interval(cell_methods={"t2m": "point"}) == ("point", None, "2021-07-01 00:00")


def test_a_midnight_of_an_hourly_feed_stays_an_instant(read):
    text = pd.DataFrame({"time": DATES[:1], "rain (mm)": 0.2} | PLACE).to_csv(index=False)
    assert first_interval(read(text, variables="t2m")) == ("point", None, "2021-07-01 00:00")


def test_dates_alone_do_not_pass_among_instants(read):
    hourly = read(pd.DataFrame({"time": ["2021-07-01 06:00"]} | PLACE).to_csv(index=False))
    daily = read(pd.DataFrame({"time": DATES} | PLACE).to_csv(index=False))
    with pytest.raises(IsoplethError, match="different periods"):
        Reports.merged([hourly, daily])


def gauge(values, units, cell_methods, step="1D"):
    edges = pd.date_range("2021-01-01", periods=3, freq=step)
    attrs = {"units": units, "cell_methods": cell_methods}
    variables = {
        "pr": (("station", "time"), [values], attrs),
        "time_bnds": (("time", "nv"), np.c_[edges[:-1], edges[1:]]),
    }
    coords = {"time": edges[:-1], "station": ["a"], "lat": ("station", [50.0]), "lon": ("station", [4.0])}
    return xr.Dataset(variables, coords)


@pytest.mark.parametrize(
    ("dataset", "totals"),
    [
        (gauge([2 / DAY, 0], "kg m-2 s-1", "time: mean"), [2, 0]),
        (gauge([2 / DAY, 0], "kg m-2 s-1", "area: time: mean"), [2, 0]),
        (gauge([2 / DAY, 0], "kg m-2 s-1", "time: area: mean"), [2, 0]),
        (gauge([2.0, 1], "mm/h", "time: point", "30min"), [1, 0.5]),
        (gauge([2.0, 1], "mm/day", "time: mean", "MS"), [62, 28]),
        (gauge([2.0, 1], "mm", "time: mean"), [2, 1]),
    ],
)
def test_a_mean_rate_of_rain_is_a_total(dataset, totals):
    reports = read_reports(StationSource(), [dataset])
    assert reports.channels[0].rain
    np.testing.assert_allclose(reports.values[:, 0], totals, rtol=1e-6)


def test_a_months_mean_of_amounts_is_no_total():
    with pytest.raises(MissingSettingError, match="mm/day"):
        read_reports(StationSource(), [gauge([2.0, 1], "mm", "time: mean", "MS")])


def test_a_forecasts_rain_just_under_zero_is_none():
    dataset = gauge([-0.3, 1], "mm", "time: sum")
    assert read_reports(StationSource(origin="forecast"), [dataset]).values[:, 0].tolist() == [0, 1]
    with pytest.raises(IsoplethError, match="impossible for tp"):
        read_reports(StationSource(), [dataset])
