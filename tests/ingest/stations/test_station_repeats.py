"""Which reports are repeats of each other, and what becomes of those that disagree."""

import numpy as np
import pytest

from isopleth.errors import IsoplethError
from isopleth.ingest.stations.stage import read_blacklist


def table(*rows, header="station,lat,lon,t2m"):
    return f"time,{header}\n" + "".join(f"2021-07-01 06:00,{row}\n" for row in rows)


@pytest.mark.parametrize("position", ["48.44,-4.41", "48.4,-4.4", "48.444,355.588"])
def test_a_rounded_position_makes_no_new_report(read, position):
    reports = read(table("a,48.444,-4.412,290.5", f"a,{position},290.5"))
    assert (reports.latitude.tolist(), reports.notes["dropped_rows"]) == ([48.444], {"a repeat": 1})


def test_a_named_station_cannot_be_in_two_places(read):
    with pytest.raises(IsoplethError, match="two values of latitude"):
        read(table("a,48.4,-4.4,290.5", "a,48.6,-4.4,290.5"))


@pytest.mark.parametrize("name", ["SHIP", "MASKSTID"])
def test_ships_that_share_an_identifier_are_told_apart_by_position(read, tmp_path, name):
    rows = ["55,3,288.5", "56,3,288.5", "55.04,3.02,288.5", "55.05,3,289.5", "56,3,288.5"]
    reports = read(table(*(f"{name},{row}" for row in rows)))
    assert reports.station.tolist() == [f"{name} 55.05N 3E", f"{name} 55N 3E", f"{name} 56N 3E"]
    assert reports.notes["dropped_rows"] == {"a repeat": 2}
    (tmp_path / "bad.txt").write_text(f"{name} 56N 3E\n")
    assert reports.among(read_blacklist(tmp_path / "bad.txt")).tolist() == [False, False, True]


def test_a_sounding_by_two_routes_is_kept_once_and_an_aircraft_that_moved_twice(read):
    header = "station,lat,lon,pressure_level,t"
    rows = ["s,50.004,4,850,280.5", "s,50,4,850,280.5", "x,51,4,250,220.5", "x,51.05,4,250,221.5"]
    assert read(table(*rows, header=header)).values[:, 0].tolist() == [280.5, 220.5, 221.5]


@pytest.mark.parametrize(
    ("rule", "kept", "discarded"),
    [("first", 290.5, [291.5]), ("last", 291.5, [290.5]), ("drop", np.nan, [290.5, 291.5])],
)
def test_discarded_values_are_handed_back(read, rule, kept, discarded):
    rows = ["a,50,4,290.5,101300", "a,50,4,291.5,101300", "b,,4,280.5,"]
    reports = read(table(*rows, header="station,lat,lon,t2m,msl"), duplicates=rule, partial=True)
    np.testing.assert_array_equal(reports.values, [[101300, kept]])
    values = reports.notes["discarded"].sort_values(["station", "value"])
    assert values.drop(columns="time").to_numpy().tolist() == [
        *(["a", "t2m", value, "a repeat that disagrees"] for value in discarded),
        ["b", "t2m", 280.5, "no position"],
    ]
    assert set(values["time"]) == {reports.time[0]}
