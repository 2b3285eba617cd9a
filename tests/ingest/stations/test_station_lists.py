"""Lists of positions, legends and titles: each station stands where its table says, at the height that it says."""

import numpy as np
import pytest

from isopleth.errors import IsoplethError
from isopleth.ingest.stations.stage import read_sites

REPORTS = "time,station,t2m\n2021-07-01 06:00,17,290.5\n"


def place(reports):
    return pytest.approx(
        (reports.latitude[0], reports.longitude[0], reports.height[0]), abs=0.01, nan_ok=True
    )


@pytest.mark.parametrize(
    ("latitude", "longitude", "expected"),
    [
        ("in degrees (+: North, -: South)", "in degrees (+: East, -: West)", (59.3, 18.1)),
        ("(N/S)", "(east-west)", (59.3, 18.1)),
        ("(south is negative)", "(negative for west)", (59.3, 18.1)),
        ("(+N/-S)", "(-180 west to +180 east)", (59.3, 18.1)),
        ("(+D:M:S)", "(degrees - east)", (59.3, 18.1)),
        ("(WGS84)", "of the West Coast gauge (see note 3)", (59.3, 18.1)),
        ("(degrees south)", "(°W)", (-59.3, -18.1)),
        ("(+: South, -: North)", "in degrees, positive west", (-59.3, -18.1)),
    ],
)
def test_a_legend_turns_a_position_only_if_it_says_so(read, latitude, longitude, expected):
    listing = f"LAT : Latitude {latitude}\nLON : Longitude {longitude}\n\nID,LAT,LON,HGHT\n17,59.3,18.1,44\n"
    assert place(read({"a.csv": REPORTS, "list.txt": listing})) == (*expected, 44)


def test_a_letter_holds_whichever_way_a_column_counts(read):
    listing = "id,lat (N or S),lon (deg west)\n17,59.3 S,18.1 W\n"
    assert place(read({"a.csv": REPORTS, "list.txt": listing})) == (-59.3, -18.1, np.nan)


@pytest.mark.parametrize(
    ("legend", "cell", "name", "value"),
    [
        ("air temperature (2 m) (degC)", 20, "t2m", 293.15),
        ("air temperature (dry bulb, screened) in degrees Fahrenheit", 68, "t2m", 293.15),
        ("air temperature (see note 3) in tenths of a degree Celsius", 200, "t2m", 293.15),
        ("precipitation (1 m) in mm", 2.5, "tp", 2.5),
        ("wind speed (10 m) in km/h at the mast", 18, "si10", 5),
    ],
)
def test_a_remark_in_a_legend_is_no_unit(read, by_name, legend, cell, name, value):
    text = f"# X1 : {legend}\ndate,lat,lon,X1\n2021-07-01,50,4,{cell}\n"
    assert by_name(read(text))[name][0] == [value]


def test_an_unknown_word_in_a_legend_is_not_taken_for_the_usual_units(read):
    with pytest.raises(IsoplethError, match="'Beaufort' are not the units"):
        read("# ff : wind speed (Beaufort)\ntime,lat,lon,ff\n2021-07-01 06:00,50,4,3.5\n")


def test_a_side_of_the_compass_does_not_turn_a_wind(read, by_name):
    text = "time,lat,lon,si10,wdir (deg; 270 is west)\n2021-07-01 06:00,50,4,5,270\n"
    assert by_name(read(text))["u10"][0] == [5]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("99.999,21.5,3", "impossible for latitude"),
        ("56.6,unknown,3", "not a number"),
        ("56.6,21.5,-700", "impossible for height"),
        ("56.6,21.5,3,surplus", "has 5 cells"),
        ("56.6,21.5,3\n{id},56.9,21.5,3", "two positions"),
    ],
)
def test_a_fault_in_a_list_matters_only_for_a_station_that_reports(read, row, cause):
    listing = "id,lat,lon,elevation\n{other},59.3,18.1,44\n{id}," + row + "\n"
    assert place(read({"a.csv": REPORTS, "list.txt": listing.format(other=17, id=18)})) == (59.3, 18.1, 44)
    with pytest.raises(IsoplethError, match=cause):
        read({"a.csv": REPORTS, "list.txt": listing.format(other=18, id=17)})


def test_a_list_among_the_files_needs_none_of_the_reports_columns(read):
    files = {
        "a.csv": REPORTS.replace("time,station", "when,code"),
        "list.csv": "id,lat,lon,z\n17,59.3,18.1,44\n",
    }
    assert place(read(files, columns={"time": "when", "station": "code"})) == (59.3, 18.1, 44)


def test_unused_rows_still_show_the_decimal_mark(read):
    listing = "id;lat;lon\n17;59,312;18,125\n18;56,6;21,5\n"
    assert place(read({"a.csv": REPORTS, "list.txt": listing})) == (59.312, 18.125, np.nan)


@pytest.mark.parametrize("mark", ["-999", "-999.9", "-9999", "9999"])
def test_nines_are_no_height(read, mark):
    assert place(read({"a.csv": REPORTS, "list.txt": f"id,lat,lon,elev\n17,59.3,18.1,{mark}\n"})) == (
        59.3,
        18.1,
        np.nan,
    )


def test_two_lists_may_give_one_place_rounded_or_without_its_height(read):
    lists = {"b.csv": "id,lat,lon\n17,59.31,18.12\n", "c.csv": "id,lat,lon,elev\n17,59.312,18.124,44\n"}
    assert place(read({"a.csv": REPORTS} | lists)) == (59.312, 18.124, 44)


@pytest.mark.parametrize(
    ("heading", "metres"),
    [
        *(
            (heading, 250)
            for heading in [
                "masl",
                "m a.s.l.",
                "AMSL",
                "ElevationM",
                "height_asl",
                "alt_m_amsl",
                "Height above sea level (m)",
                "Elevation (m.a.s.l.)",
                "Altitude (amsl)",
                "site_elevation",
                "msnm",
                "moh",
                "Höhe [m ü. M.]",
                "z_masl",
                "elev (M)",
            ]
        ),
        ("elev_ft_asl", 76.2),
        ("Elevation (ft AMSL)", 76.2),
        ("fasl", 76.2),
        ("height_agl", np.nan),
        ("Height (m above ground)", np.nan),
        ("sensor_height", np.nan),
    ],
)
def test_headings_of_a_height(read, tmp_path, heading, metres):
    reports = read(f"time,id,lat,lon,{heading},t2m\n2021-07-01 06:00,a,50,4,250,290.5\n")
    (tmp_path / "sites.csv").write_text(f"id,lat,lon,{heading}\na,50,4,250\n")
    np.testing.assert_allclose([reports.height, read_sites([tmp_path / "sites.csv"]).height], metres)


@pytest.mark.parametrize(
    ("line", "metres"),
    [
        ("Station Height: 71 M ", 71),
        ("Station Height: 71M", 71),
        ("Elevation = 71.0 METRES", 71),
        ("Altitude: 71 m a.s.l.", 71),
        ("Altitude: 71 masl", 71),
        ("Height above sea level: 71 m (surveyed)", 71),
        ("Station elevation: 250 FT", 76.2),
        ("Station Height: unknown", np.nan),
        ("Anemometer Height: 10 M", np.nan),
    ],
)
def test_a_height_in_the_title(read, line, metres):
    title = f"Station Name: THE HEAD\n{line}\nLatitude:53.4  ,Longitude: -6.2\n\n"
    reports = read(title + "date,temp (degC)\n01-jan-2021 06:00,4.5\n")
    assert place(reports) == (53.4, -6.2, metres)
    assert reports.station.tolist() == ["THE HEAD"]
