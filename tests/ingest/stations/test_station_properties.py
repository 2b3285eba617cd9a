"""Properties of the parsers of tables, numbers, times and units: any text is read rightly, or refused by name."""

import csv
import io
import math
import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

import dateutil.parser
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError
from isopleth.ingest.stations.numbers import NumberColumn, read_numbers
from isopleth.ingest.stations.producers import Meaning
from isopleth.ingest.stations.splitting import split_rows
from isopleth.ingest.stations.stage import read_reports
from isopleth.ingest.stations.stated_units import hemisphere_sign, line_to, units_in_legend
from isopleth.ingest.stations.table import from_texts
from isopleth.ingest.stations.times import read_stamps

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)

TABLES = [
    "time,station,lat,lon,alt,t2m,rain_1h (mm)\n2024-12-01T05:00Z,a,50.5,1.5,7,279.5,0.2\n"
    '2024-12-01T06:00Z,"b, c",48.5,-4.5,9,283.5,\n',
    "# Station: 7\n# Latitude: 50°30'N\n# Longitude: 4.25 W\n# Elevation: 12 m\n# T : air temperature (in 0.1 degC)\n"
    "year;month;day;T;tmax (degC)\n2024;12;1;55;7,5\n2024;12;2;61;8,5\n",
    "date,hour,id,lat,lon,variable,value,units\n20241201,6,a,50,1,temp,6.5,degC\n20241201,6,a,50,1,slp,1013,hPa\n",
    "start end id lat lon pr\n- - - deg deg mm/h\n2024-12-01 2024-12-02 a 50 1 0.1\n2024-12-02 2024-12-03 a 50 1 0.3\n",
    "date,11,12\nlat,50,51\nlon,1,2\n2024-12-01,1.5,0.2\n2024-12-02,,0.4\n",
    "time,id,lat,lon,pressure_level,gph,t,td\n2024-12-01 12:00,s,50,4,850,1500,280.5,275.5\n",
    "id,lat,lon,masl,valid_from\n11,50,1,7,2001-01-01\n11,50.5,1,9,2011-01-01\n12,51,2,-999,\n",
]
PIECES = [
    *",;\t|\"'#:=-+.()[]/ \n\r\0\ufeffé°²٣09",
    *(
        "1e999",
        "1e39",
        "inf",
        "nan",
        "-999",
        "time",
        "lat",
        "value",
        "station",
        "SHIP",
        "0001-01-01",
        "9999-12-31",
    ),
]
SETTINGS = [
    {},
    {"impossible": "drop", "duplicates": "drop"},
    {"time_zone": "Europe/Paris", "stamp": "start"},
    {"variables": ["t2m", "tp"], "decimal": ","},
    {"time_format": "unix"},
]


@st.composite
def edited(draw, texts, pieces):
    """One of the texts, with a few runs of characters replaced, removed or repeated."""
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from([0, 1, 1, 2, 4, 12, 40]))
        text = text[:start] + draw(st.sampled_from(["", 2 * text[start:end], *pieces])) + text[end:]
    return text


def one_column(*cells):
    return from_texts(["x"], [list(cells)], "a.csv", "line")


@seeded
@given(
    texts=st.lists(edited(TABLES, PIECES), min_size=1, max_size=2),
    chosen=st.sampled_from(SETTINGS),
    partial=st.booleans(),
)
def test_a_damaged_table_gives_possible_reports_or_a_refusal(tmp_path_factory, texts, chosen, partial):
    folder = tmp_path_factory.getbasetemp()
    paths = [folder / f"rain {number}.csv" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode())
    with suppress(IsoplethError):
        reports = read_reports(StationSource(**chosen), paths, partial=partial)
        assert (np.diff(reports.time) >= 0).all()
        assert (np.abs(reports.latitude) <= 90).all()
        for channel, values in zip(reports.channels, reports.values.T, strict=True):
            low, high = channel.possible
            assert not ((values < low) | (values > high) | np.isinf(values)).any()


@seeded
@given(
    rows=st.lists(
        st.lists(st.text('ab1,;"\né', min_size=1, max_size=5), min_size=1, max_size=4), min_size=1, max_size=5
    ),
    separator=st.sampled_from(",;\t"),
)
def test_rows_are_split_as_the_standard_library_wrote_them(rows, separator):
    csv.writer(written := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(rows)
    split = split_rows(written.getvalue().removesuffix("\n").split("\n"), separator, 4)
    assert split.widths.tolist() == [len(row) for row in rows]
    assert [list(row.values()) for row in split.cells.to_pylist()] == [
        row + [""] * (4 - len(row)) for row in rows
    ]


def read_number(cell, variable="msl", **chosen):
    column = {"x": NumberColumn("x", Meaning(variable))}
    return read_numbers(one_column(cell), column, StationSource(**chosen), Counter())["x"][0]


@seeded
@given(
    number=st.decimals(-(10**7), 10**7, places=4),
    places=st.integers(0, 4),
    marks=st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", " "), (".", "'")]),
)
def test_a_number_is_read_back_whatever_its_marks(number, places, marks):
    decimal, thousands = marks
    cell = f"{number:,.{places}f}".translate(str.maketrans({".": decimal, ",": thousands}))
    assert read_number(cell, decimal=decimal) == float(f"{number:.{places}f}")
    if thousands != "." or places:  # alone, 1.234 is a number with a decimal point
        with suppress(IsoplethError):
            assert read_number(cell) == float(f"{number:.{places}f}")


@seeded
@given(seconds=st.integers(-179 * 3600, 179 * 3600), form=st.integers(0, 3))
def test_degrees_minutes_and_seconds_are_read_back(seconds, form):
    forms = ["{s}{0:03}:{1:02}:{2:02}", "{0}°{1}'{2}\"{h}", "{h} {0} {1} {2}", "{0:03}{1:02}{2:02}{h}"]
    parts = (abs(seconds) // 3600, abs(seconds) // 60 % 60, abs(seconds) % 60)
    cell = forms[form].format(*parts, s="+-"[seconds < 0], h="EW"[seconds < 0])
    assert read_number(cell, "longitude") == pytest.approx(seconds / 3600, abs=1e-6)


TIMES = [
    "2024-03-10 14:25:30",
    "2024-03-10T04:25+05:30",
    "20240310T1425Z",
    "10 Mar 2024 2:25 pm",
    "2024/3/10 4:05",
]


@seeded
@given(text=edited(TIMES, [*"0123456789:-+ T/.Z", "am", "24", "60"]))
def test_a_time_that_is_read_is_the_one_that_dateutil_reads(text):
    try:
        ours = read_stamps(one_column(text), ["x"], StationSource()).utc()[0]
        theirs = dateutil.parser.parse(text, default=datetime(2000, 1, 1), yearfirst=True)
    except (IsoplethError, ValueError, OverflowError):
        return
    if re.search(r"[T ]\d\d?\.\d\d", text):  # 04.05 is five past four here, and 4.05 hours to dateutil
        return
    assert math.isnan(ours) or ours == math.floor(theirs.replace(tzinfo=theirs.tzinfo or UTC).timestamp())


UNITS = [
    "0.1 degC",
    "tenths of a mm",
    "kg m-2 s-1",
    "mm/3h",
    "m above sea level",
    "10's deg",
    "(+: North, -: South)",
]


@seeded
@given(text=edited(UNITS, [*PIECES, "^", "**", "@", "since", "log(", "0 ", "-1"]))
def test_units_convert_by_a_positive_scale_or_not_at_all(text):
    for wanted in ("K", "mm", "mm s-1", "m", "degree"):
        scale, offset = line_to(text, wanted) or (1, 0)
        assert 0 < scale < math.inf and math.isfinite(offset)
    assert hemisphere_sign("latitude", units_in_legend(f"Latitude in {text}"), text) in (-1, 1)
