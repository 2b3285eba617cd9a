"""A table as people really save it gives the clean table's reports, or a message that names the cause."""

import bz2
import gzip
import lzma
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError
from isopleth.ingest.stations import table
from isopleth.ingest.stations.stage import read_reports

HEADER = "time,station,latitude,longitude,msl,t2m\n"
FIRST = "2024-12-01T00:00Z,07005,50.136,1.834,102380,279.15\n"
CLEAN = HEADER + FIRST + "2024-12-01T06:00Z,07110,48.44,-4.412,,283.5\n"


def assert_clean(reports):
    assert reports.time.tolist() == [1733011200, 1733032800]
    assert reports.station.tolist() == ["07005", "07110"]
    assert [(channel.name, channel.units) for channel in reports.channels] == [("msl", "Pa"), ("t2m", "K")]
    np.testing.assert_allclose([reports.latitude, reports.longitude], [[50.136, 48.44], [1.834, -4.412]])
    np.testing.assert_allclose(reports.values, [[102380, 279.15], [np.nan, 283.5]], rtol=1e-6)


def in_units(header=HEADER):
    return CLEAN.replace(HEADER, header).replace("102380,279.15", "1023.8,6").replace("283.5", "10.35")


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("102380", "102.380"),
    "thousands commas": CLEAN.replace("102380", '"102,380"'),
    "thousands spaces": CLEAN.replace("102380", "102\u00a0380"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned with spaces": CLEAN.replace(",,", ",NaN,").replace(",", "   "),
    "upper case": CLEAN.upper(),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Station reports, time in UTC\nExported 2025-01-02;v2\n\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "hemispheres": CLEAN.replace("50.136", "50.136°N").replace("-4.412", "4.412 W"),
    "typographic minus": CLEAN.replace("-4.412", "−4.412"),
    "out of order": HEADER + CLEAN.removeprefix(HEADER + FIRST) + FIRST,
    "units in brackets": in_units("Time (UTC),Station ID,Lat,Long,SLP [hPa],Air temperature (°C)\n"),
    "units as suffixes": in_units("valid_time,stid,lat,lon,mslp_hPa,temp_c\n"),
    "a row of units": in_units(HEADER + "UTC,,degrees_north,degrees_east,mbar,degC\n"),
    "a row of units with dashes": in_units(HEADER + "-,-,-,-,HPA,DEG C\n"),
    "a cell over two lines": CLEAN.replace("t2m", "t2m,note")
    .replace("279.15", '279.15,"a\nb"')
    .replace("283.5", "283.5,"),
    "long": "time,station,lat,lon,variable,value,units\n"
    "2024-12-01 00:00,07005,50.136,1.834,pmer,1023.8,hPa\n"
    "2024-12-01 00:00,7005,50.136,1.834,T2M,42.8,degF\n"
    "2024-12-01 00:00,7005,50.136,1.834,weather,fog,\n"
    "2024-12-01 06:00,07110,48.44,-4.412,T2M,283.5,K\n",
}


@pytest.mark.parametrize("form", SAME)
def test_other_forms_give_the_clean_result(read, form):
    assert_clean(read(SAME[form]))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed(read, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert_clean(read(packed, f"t.csv.{suffix}"))
    with pytest.raises(IsoplethError, match=rf"t\.csv\.{suffix} cannot be read"):
        read(packed[:-20], f"t.csv.{suffix}")


def test_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    assert_clean(read_reports(StationSource(), [tmp_path / "t.csv.zip"]))


def with_times(first, second, header="time"):
    text = CLEAN.replace("2024-12-01T00:00Z", first).replace("2024-12-01T06:00Z", second)
    return text.replace("time", header, 1)


@pytest.mark.parametrize(
    "times",
    [
        ("2024-12-01", "2024-12-01 06:00:00.000"),
        ("2024120100", "20241201060000"),
        ("2024/12/1 0:00", "20241201T0600Z"),
        ("2024-12-01T01:00+01:00", "2024-12-01 00:30:00-0530"),
        ("2024-11-30 24:00", "2024-12-01 06 UTC"),
        ("1 Dec 2024", "01-DEC-2024 06:00"),
        ('"December 1, 2024 12:00 AM"', '"Sun, 01 Dec 2024 06:00:00 GMT"'),
        ("2024-12-01,00:00", "2024-12-01,6:00", "Date,Time"),
        ("20241201,0", "20241201,600", "date,time"),
        ("2024-12-01,0", "2024-12-01,6", "date,hour"),
        ("2024,12,1,0,0", "2024,12,1,6,0", "year,month,day,hour,minute"),
        ("2024-12-01 00:00,0", "2024-12-01 06:00,6", "date,hour"),
        ("2024-12-01,2024-12-01 00:00", "2024-12-01,2024-12-01 06:00", "date,time"),
    ],
)
def test_spellings_of_time(read, times):
    assert_clean(read(with_times(*times)))


# Each is refused with a message that names the setting, and is read rightly with that setting.
NEEDS_A_SETTING = [
    (
        with_times("01/12/2024 00:00", "01/12/2024 06:00"),
        '"%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"',
        {"time_format": "%d/%m/%Y %H:%M"},
    ),
    (with_times("1733011200", "1733032800"), "bare number", {"time_format": "unix"}),
    (with_times("45627", "45627.25"), "bare number", {"time_format": "excel"}),
    (
        with_times("2024-12-01 01:00", "2024-12-01 07:00", "time (CET)"),
        "'CET'",
        {"time_zone": "Europe/Paris"},
    ),
    (
        with_times("2024-12-01 01:00,CET", "2024-12-01 07:00,CET", "time,tz"),
        "'CET'",
        {"time_zone": "Etc/GMT-1"},
    ),
    (
        with_times("2024-12-01 01:00 CET", "2024-12-01 07:00 CET"),
        "abbreviation",
        {"time_format": "%Y-%m-%d %H:%M CET", "time_zone": "Europe/Paris"},
    ),
    (in_units(), "would fit hPa", {"units": {"msl": "hPa", "t2m": "degC"}}),
    (
        CLEAN.replace(",,", ",-9999.0,"),
        "line 3: '-9999.0' in column 'msl' is impossible",
        {"missing": [-9999]},
    ),
    (CLEAN.replace(",,", ",///,"), "line 3: '///' in column 'msl' is not a number", {"missing": "///"}),
    (CLEAN.replace(",,", ",5,"), "impossible for msl in Pa", {"impossible": "drop"}),
    (CLEAN + FIRST.replace("279.15", "280"), "two values of t2m", {"duplicates": "first"}),
    (CLEAN.replace(FIRST, FIRST.replace("279.15", "280")) + FIRST, "line 4", {"duplicates": "last"}),
    (("Température\n" + CLEAN).encode("cp1252"), "not utf-8", {"encoding": "cp1252"}),
    (CLEAN.encode("utf-16"), "not utf-8", {"encoding": "utf-16"}),
    (CLEAN.removeprefix(HEADER), "no header above", {"header": HEADER.strip().split(",")}),
    (CLEAN.replace(",", "~"), "no header", {"separator": "~"}),
    (
        CLEAN.replace("time", "when").replace("latitude", "N"),
        "no time column",
        {"columns": {"time": "when", "latitude": "n"}},
    ),
    (
        CLEAN.replace("msl,t2m", "P,TA"),
        "no variable whose name is known",
        {"variables": {"msl": "P", "t2m": "TA"}},
    ),
]


@pytest.mark.parametrize(
    ("content", "cause", "setting"), NEEDS_A_SETTING, ids=[case[1] for case in NEEDS_A_SETTING]
)
def test_the_message_names_the_setting_that_resolves_it(read, content, cause, setting):
    with pytest.raises(IsoplethError, match=re.escape(cause)) as refusal:
        read(content)
    assert f"`{next(iter(setting))}" in str(refusal.value)
    assert "it's a [table].csv" in str(refusal.value)
    assert_clean(read(content, **setting))


@pytest.mark.parametrize(
    ("content", "setting", "cause"),
    [
        ("", {}, "is empty"),
        (HEADER, {}, "no rows"),
        ("<!DOCTYPE html>\n<p>404, not found", {}, "web page"),
        (CLEAN[:-12], {}, "line 3 has 4 cells"),
        (CLEAN.replace("279.15", "279,15"), {}, "line 2 has 7 cells"),
        (CLEAN.replace("07005", '"07005'), {}, "quotation mark"),
        (CLEAN.replace(",07", ',"07'), {}, "line 2 has a quotation mark that is not closed"),
        (CLEAN.replace("msl", "t2m"), {}, "could each be t2m"),
        (CLEAN.replace("12-01T06", "02-30T06"), {}, "line 3: the time '2024-02-30T06:00Z'"),
        (with_times("13/12/2024", "14/12/2024"), {}, 'probably to "%d/%m/%Y".'),
        (with_times("2024-10-27 02:30", "2024-10-28"), {"time_zone": "Europe/Paris"}, "clocks changed"),
        (CLEAN.replace("50.136", "150.1"), {}, "impossible for latitude"),
        (CLEAN.replace("t2m", "t2m (Pa)"), {}, "cannot be converted"),
        (in_units(), {"impossible": "drop"}, "would fit degC"),
        (CLEAN, {"variables": ["msl", "d2m"]}, "no variable 'd2m'"),
        (CLEAN, {"errors": {"t2n": 1}}, "Did you mean 't2m'"),
        (CLEAN, {"columns": {"station": "staton"}}, "Did you mean 'station'"),
        ("time;lat;lon;t2m\n2024-12-01;50,136;1,834;279\n", {}, "`decimal`"),
        ("time,station,t2m\n2024-12-01,a,279\n", {}, "`positions`"),
    ],
)
def test_refusals_name_the_cause(read, content, setting, cause):
    with pytest.raises(IsoplethError, match=re.escape(cause)):
        read(content, **setting)


def test_dropped_rows_are_counted_by_reason(read, caplog):
    extra = (
        "\n,,,,,\n" + HEADER + FIRST + ",a,1,1,,280\n2024-12-02,,1,1,,280\n2024-12-02,a,,1,,280\nSource: us\n"
    )
    caplog.set_level("INFO")
    reports = read(CLEAN + extra)
    assert_clean(reports)
    once = ("the header again", "a repeat", "no time", "no station", "no position", "a note")
    assert reports.notes["dropped_rows"] == {"empty": 2} | dict.fromkeys(once, 1)
    assert "2 rows: empty" in caplog.text


def test_errors_take_the_scale_of_their_units_and_not_the_offset(read):
    text = "time,lat,lon,t2m (degF),t2m_error,msl (hPa)\n2024-12-01,50,1.5,32,1.8,1000\n"
    reports = read(text, errors={"msl": 50})
    np.testing.assert_allclose([reports.values[0], reports.errors[0]], [[1e5, 273.15], [50, 1]], rtol=1e-6)
    assert reports.station.tolist() == ["50N 1.5E"]


def test_m_among_units_is_a_metre_and_among_values_is_missing(read):
    text = "time,lat,lon,variable,value,units\n2024-12-01,50,1,rain,0.002,m\n2024-12-02,50,1,rain,M,m\n"
    np.testing.assert_allclose(read(text, variables="tp=rain").values[:, 0], [2, np.nan])


def test_wind_components_come_from_speed_and_direction(read):
    text = "time,lat,lon,wdir,wspd (kt)\n2024-12-01,50,1,270,10\n2024-12-02,50,1,0,10\n2024-12-03,50,1,,0\n"
    np.testing.assert_allclose(
        read(text, variables=["u10", "v10"]).values, [[5.144, 0], [0, -5.144], [0, 0]], atol=1e-3
    )


def test_limits_are_named(read, monkeypatch):
    with pytest.raises(IsoplethError, match="line 4 is over 1 MiB long, the limit"):
        read(gzip.compress((CLEAN + "x," * (2**19 + 1) + "\n" + FIRST).encode()), "t.csv.gz")
    with pytest.raises(IsoplethError, match=r"line 3 .* quotation mark"):
        read(CLEAN.replace("07110", '"' + "x" * 2**18))
    assert_clean(read("A title, with a time\n" * 999 + CLEAN))
    with pytest.raises(IsoplethError, match="title's limit is 999 lines"):
        read("A title, with a time\n" * 1000 + CLEAN)
    with pytest.raises(IsoplethError, match="50,006 columns"):
        read(HEADER.strip() + ",x" * 50_000)
    monkeypatch.setattr(table, "MAX_ROWS", 100)
    with pytest.raises(IsoplethError, match="over 100 rows"):
        read(HEADER + FIRST * 101)


def test_a_table_longer_than_one_run_of_rows(read, monkeypatch):
    monkeypatch.setattr("isopleth.ingest.stations.delimited.TEXT_AT_ONCE", 12)
    reports = read(CLEAN + FIRST * 4)
    assert_clean(reports)
    assert reports.notes["dropped_rows"] == {"a repeat": 4}


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    values=st.lists(st.floats(200, 330, width=32), min_size=1, max_size=5),
    marks=st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", ".")]),
    zone=st.sampled_from(["UTC", "Asia/Kolkata", "America/Denver"]),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, values, marks, zone):
    times = pd.date_range("2024-03-10", periods=len(values), freq="5h", tz="UTC")
    frame = pd.DataFrame(
        {"time": times.tz_convert(zone), "id": 'a, "b"; c', "lat": 1.5, "lon": -2, "t2m": values}
    )
    path = tmp_path_factory.mktemp("table") / "t.csv"
    frame.to_csv(path, sep=marks[0], decimal=marks[1])
    reports = read_reports(StationSource(), [path])
    assert reports.values[:, 0].tolist() == values
    assert reports.time.tolist() == [time.timestamp() for time in times]
