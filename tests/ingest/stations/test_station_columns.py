"""Files of one variable, with a column for each station."""

import gzip

import numpy as np
import pandas as pd
import pytest

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.stations.stage import describe, layout, read_reports

LIST = (
    "station_id, name, longitude, latitude, altitude\n42, ONE , 8.5, 53.5, 4\n2006, TWO , 10.5, 51.5, 1142\n"
)
RAIN = "YYYYMMDD, 2006, 42\n20000101, 3.7, 0.9\n20000102, NaN, 0.0\n"


def assert_rain(reports):
    (channel,) = reports.channels
    assert (channel.name, channel.method, channel.period) == ("tp", "sum", 86_400)
    assert [reports.calendar.text(time) for time in reports.time[::2]] == [
        "2000-01-02 00:00",
        "2000-01-03 00:00",
    ]
    assert reports.station.tolist() == ["2006", "42"] * 2
    assert reports.height.tolist() == [1142, 4] * 2
    np.testing.assert_allclose(reports.values[:, 0], [3.7, 0.9, np.nan, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("precip.txt", RAIN, {}),
        ("precip.txt.gz", gzip.compress(RAIN.encode(), mtime=0), {}),
        ("Daily Rainfall 2000-2008.csv", RAIN.replace(",", ";").replace(".", ","), {}),
        ("rain_in_spain.csv", "Gauges, by date\n\n" + RAIN.replace(",", "\t"), {}),
        ("rr.csv", RAIN.replace(",", " "), {}),
        ("pr_m.csv", RAIN.replace("3.7", "0.0037").replace("0.9", "0.0009"), {}),
        (
            "pr.csv",
            RAIN.replace("2006, 42", "2006 (cm), 42 (cm)").replace("3.7", ".37").replace("0.9", ".09"),
            {},
        ),
        ("pr.csv", '"","Date","X2006","X42"\n"1",2000-01-01,3.7,0.9\n"2",2000-01-02,NA,0\n', {}),
        ("pr.csv", ",2006,42\n2000-01-01,3.7,0.9\n2000-01-02,,0\n", {}),
        ("pr.csv", "year,month,day,2006,42\n2000,1,1,3.7,0.9\n2000,1,2,-99,0\n", {"missing": -99}),
        (
            "pr.csv",
            "date,station,value\n2000-01-01,42,0.9\n2000-01-01,2006,3.7\n2000-01-02,42,0\n2000-01-02,2006,\n",
            {},
        ),
        ("pr.csv", RAIN.replace("YYYYMMDD", "Fecha"), {"columns": {"time": "fecha"}}),
        ("gauges.csv", RAIN, {"variables": "tp"}),
        ("niederschlag.csv", RAIN, {"variables": {"tp": "niederschlag"}}),
    ],
)
def test_forms_of_one_table(read, name, text, settings):
    assert_rain(read({name: text, "stations.txt": LIST}, **settings))


def test_positions_in_rows_under_the_header(read, monkeypatch):
    monkeypatch.setattr("isopleth.ingest.stations.delimited.TEXT_AT_ONCE", 12)
    monkeypatch.setattr("isopleth.ingest.stations.delimited.HEADER_WITHIN", 5)
    places = "\nlat,51.5,53.5\nlon,10.5,8.5\nmasl,1142,4\n"
    assert_rain(read(RAIN.replace("\n", places, 1), "precip.csv"))


def test_a_dataframe_by_station(tmp_path):
    (tmp_path / "stations.txt").write_text(LIST)
    frame = pd.DataFrame({2006: [3.7, np.nan], 42: [0.9, 0]}, pd.date_range("2000", periods=2))
    assert_rain(
        read_reports(StationSource(variables="tp", stamp="start"), [frame, tmp_path / "stations.txt"])
    )


def test_files_of_several_variables_make_one_report(read, by_name):
    files = {
        "precip.txt": RAIN,
        "temp_max.txt": RAIN,
        "min_daily_temp.txt": RAIN.replace(" 3.7", "-3.7"),
        "s.txt": LIST,
    }
    with pytest.raises(MissingSettingError, match="would fit degC") as question:
        read(files)
    assert (question.value.key, question.value.example) == ("units", {"tasmax": "degC"})
    reports = read(files, units={"tasmax": "degC", "tasmin": "degC"})
    assert len(reports) == 4
    assert {name: values for name, (values, _) in by_name(reports).items()} == {
        "tasmax": [276.85, 274.05, 273.15],
        "tasmin": [269.45, 274.05, 273.15],
        "tp": [3.7, 0.9, 0],
    }
    assert_rain(read(files, variables="tp"))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"data.csv": RAIN, "s.txt": LIST}, "nothing says which variable"),
        ({"tmax_tmin.csv": RAIN, "s.txt": LIST}, "nothing says which variable"),
        ({"soil_temp.csv": RAIN, "s.txt": LIST}, "described as 'soil_temp'"),
        ({"precip.csv": RAIN.replace("YYYYMMDD", "Fecha"), "s.txt": LIST}, "Set `columns.time`"),
        ({"precip.csv": RAIN}, "does not say where they are"),
        ({"precip.csv": RAIN.replace("NaN", "-99"), "s.txt": LIST}, "line 3: '-99' in column '2006'"),
        (
            {"precip.csv": RAIN.replace("2006, 42", "2006 (mm), 42 (in)"), "s.txt": LIST},
            "differ in their units",
        ),
    ],
)
def test_refusals_of_a_table_by_station(read, files, cause):
    with pytest.raises(IsoplethError, match=cause):
        read(files)


def test_a_station_that_the_list_lacks_is_named(read):
    reports = read({"precip.csv": RAIN.replace("42", "43"), "s.txt": LIST})
    assert reports.notes["dropped_stations"] == {"no position": ["43"]}


def test_other_stations_make_no_other_layout(tmp_path):
    layouts = set()
    for text in (RAIN, RAIN.replace("42", "43")):
        (tmp_path / "precip.csv").write_text(text)
        layouts.add(layout(tmp_path / "precip.csv", StationSource()))
    assert layouts == {"precip,station,yyyymmdd"}


def test_the_german_gauges(real_data):
    paths = sorted((real_data / "germany").iterdir())
    _, block = describe(paths, StationSource(units={"tasmax": "degC", "tasmin": "degC"}))
    assert block["variables"] == ["tasmax", "tasmin", "tp"]
    reports = read_reports(StationSource(units={"tasmax": "degC", "tasmin": "degC"}), paths)
    for values, name, offset in zip(
        reports.values.T, ("tmax", "tmin", "precip"), (273.15, 273.15, 0), strict=True
    ):
        plain = pd.read_csv(real_data / "germany" / f"{name}.txt.gz", index_col=0, skipinitialspace=True)
        np.testing.assert_allclose(values, plain.sort_index(axis=1).to_numpy().ravel() + offset, rtol=1e-6)
