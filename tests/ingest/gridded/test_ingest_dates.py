"""Files of one time whose date is in their attributes alone."""

import numpy as np
import pytest
from made import load, rain, weather

DAY = ["2019-03-04T00:00", "2019-03-05T00:00"]


def undated(dataset, **attrs):
    return dataset.isel(time=0, drop=True).assign_attrs(attrs)


@pytest.mark.parametrize(
    "attrs",
    [
        {
            "BeginDate": "2019-03-04",
            "BeginTime": "00:00:00.000Z",
            "EndDate": "2019-03-04",
            "EndTime": "23:59:59.999Z",
        },
        {"RangeBeginningDate": "2019-03-04", "RangeEndingDate": "2019-03-05"},
        {
            "FileHeader": "StartGranuleDateTime=2019-03-04T00:00:00.000Z;\n"
            "StopGranuleDateTime=2019-03-04T23:59:59.999Z;\n"
        },
        {"start_time": "20190304T000000Z", "stop_time": "20190305T000000Z"},
        {"start_date": "2019-03-04 00:00:00 UTC", "end_date": "2019-03-05 00:00:00 UTC"},
        {"time_coverage_start": "2019-03-04T09:00+09:00", "time_coverage_end": "2019-03-05T09:00+09:00"},
    ],
)
def test_a_day_is_dated_whatever_its_field_is_called(tmp_path, attrs):
    for dataset in (rain(), weather(name="wetness", units="1")):
        store = load(tmp_path, undated(dataset, **attrs))
        np.testing.assert_array_equal(store.time_bounds, np.array([DAY], "datetime64[s]"))


def test_a_forecast_that_ncl_converted(tmp_path):
    dataset = undated(weather())
    dataset.t2m.attrs |= {
        "initial_time": "03/04/2019 (18:00)",
        "forecast_time": 6,
        "forecast_time_units": "hours",
    }
    assert load(tmp_path, dataset).time.values == np.datetime64(DAY[1])


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("t2m", {"date": "2019-03-04", "date_created": "2019-03-04"}),
        ("t2m", {"start_date": "1991-01-01", "end_date": "2020-12-31"}),
        ("t2m", {"START_DATE": "0000-00-00_00:00:00"}),
        ("clay", {"start_date": "2019-03-04"}),
        ("clay", {"start_date": "2019-01-01", "end_date": "2019-12-31"}),
    ],
)
def test_a_map_stays_static(tmp_path, name, attrs):
    assert load(tmp_path, undated(weather(name=name), **attrs))[name].ndim == 2
