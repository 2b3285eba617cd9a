"""Radiosondes and aircraft, in tables and in BUFR, and BUFR's surface reports."""

import eccodes
import numpy as np
import pytest
import xarray as xr

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError
from isopleth.ingest.stations.stage import is_table, read_reports

NOON = "2021-07-01 12:00"
SOUNDING = (
    "time,station,lat,lon,pressure,geopotential_height,temperature (degC),dewpoint (degC),wdir,wspd (m/s)\n"
    f"{NOON},s,50,4,500,5600,-20,-30,270,30\n{NOON},s,50,4,850,1500,10,10,180,10\n{NOON},s,50,4,700,3000,0,,,\n{NOON},s,50,4,,,1,,,\n"
)
FLIGHT = "time,id,lat,lon,{},air_temperature\n" + "".join(
    f"2021-07-01 12:0{k},x,5{k},4,{height},{kelvin}\n"
    for k, (height, kelvin) in enumerate([(1457, 280.5), (5574, 252.5), (11784, 216.5)])
)


def test_a_sounding(read, by_name):
    reports = read(SOUNDING)
    assert (reports.pressure.tolist(), reports.height.tolist()) == ([850, 700, 500], [1500, 3000, 5600])
    assert reports.aloft.all()
    assert reports.notes["dropped_rows"] == {"no level": 1}
    found = {name: values for name, (values, _) in by_name(reports).items()}
    # Over water, the vapour's pressure is 12.28 hPa at 10 °C, 1.256 at -20 °C and 0.510 at -30 °C.
    np.testing.assert_allclose(reports.values[[0, 2], :2], [[0.00904, 100], [0.000635, 40.6]], rtol=3e-3)
    assert list(found) == ["q", "r", "t", "u", "v", "z"]
    assert (found["t"], found["u"], found["v"]) == ([283.15, 273.15, 253.15], [0, 30], [10, 0])
    assert found["z"] == [14710, 29420, 54917.2]
    with pytest.raises(IsoplethError, match="made aloft"):
        read(SOUNDING, variables="t2m")


def test_an_aircraft(read):
    reports = read(FLIGHT.format("pressure_altitude (m)"))
    np.testing.assert_allclose(
        reports.pressure, [850, 500, 200], atol=0.05
    )  # the standard atmosphere's table
    assert [channel.name for channel in reports.channels] == ["t"]
    with pytest.raises(IsoplethError, match="m or ft"):
        read(FLIGHT.format("pressure_altitude"))
    with pytest.raises(IsoplethError, match=r"`columns\.altitude`"):
        read(FLIGHT.format("altitude"))
    reports = read(FLIGHT.format("altitude"), columns={"altitude": "altitude"})
    assert (reports.height.tolist(), reports.aloft.all(), np.isnan(reports.pressure).all()) == (
        [1457, 5574, 11784],
        True,
        True,
    )


def test_a_stations_own_pressure_is_no_level(read):
    text = "time,station,lat,lon,pressure,t\n" + "".join(
        f"{NOON},{k},5{k},4,{p},280.5\n" for k, p in enumerate([1010, 850, 650])
    )
    reports = read({"surface.csv": text, "sounding.csv": SOUNDING}, variables=["t2m", "t"])
    assert reports.aloft.tolist() == [False] * 3 + [True] * 3
    assert np.isfinite(reports.values).tolist() == [[True, False]] * 3 + [[False, True]] * 3


def test_cf_profiles_of_several_stations():
    dataset = xr.Dataset(
        {
            "name": ("station", ["a", "b"], {"cf_role": "timeseries_id"}),
            "lat": ("station", [50.0, 51]),
            "lon": ("station", [4.0, 5]),
            "time": ("profile", np.array(["2021-07-01T12", "2021-07-01T00"], "datetime64[ns]")),
            "which": ("profile", [1, 0], {"instance_dimension": "station"}),
            "size": ("profile", [1, 2], {"sample_dimension": "obs"}),
            "p": ("obs", [7e4, 85e3, 5e4], {"standard_name": "air_pressure", "units": "Pa"}),
            "ta": ("obs", [270.0, 280, 250], {"standard_name": "air_temperature", "units": "K"}),
        },
        attrs={"featureType": "timeSeriesProfile"},
    )
    reports = read_reports(StationSource(), [dataset])
    assert (reports.station.tolist(), reports.pressure.tolist()) == (["a", "a", "b"], [850, 500, 700])
    assert reports.values.ravel().tolist() == [280, 250, 270]


def message(sequence, category, values, header=()):
    handle = eccodes.codes_bufr_new_from_samples("BUFR4")
    date = {"#1#year": 2021, "#1#month": 7, "#1#day": 1, "#1#hour": 12, "#1#minute": 0}
    head = {"masterTablesVersionNumber": 28, "dataCategory": category, "compressedData": 0, **dict(header)}
    for key, value in (head | {"unexpandedDescriptors": sequence} | date | values | {"pack": 1}).items():
        (eccodes.codes_set_array if isinstance(value, list) else eccodes.codes_set)(handle, key, value)
    coded = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return coded


PLACE = {
    "blockNumber": 7,
    "stationNumber": 5,
    "latitude": 50.5,
    "longitude": 4.25,
    "heightOfStationGroundAboveMeanSeaLevel": 69.0,
}
SYNOP = PLACE | {
    "airTemperature": 293.15,
    "pressureReducedToMeanSeaLevel": 101_500.0,
    "3HourPressureChange": -80.0,
    "#1#windDirection": 270,
    "#1#windSpeed": 5.0,
    "#4#timePeriod": -6,
    "#1#totalPrecipitationOrTotalWaterEquivalent": 2.5,
    "#5#timePeriod": -1,
    "#2#totalPrecipitationOrTotalWaterEquivalent": -0.1,
}


def test_bufr_surface_reports(read, by_name, tmp_path):
    pytest.importorskip("pdbufr")
    pair = {
        "stationNumber": [15, 20],
        "airTemperature": [290.15, eccodes.CODES_MISSING_DOUBLE],
        "latitude": [51.0, 52.0],
    }
    ship = {
        "shipOrMobileLandStationIdentifier": "PXYZ",
        "latitude": 55.0,
        "longitude": 3.0,
        "airTemperature": 288.15,
    }
    bulletin = b"\1\r\r\n123\r\r\nISMN01 LFPW 011200\r\r\n" + b"".join(
        [
            message(307080, 0, SYNOP | {"airTemperature": 283.15}),
            message(307080, 0, SYNOP),  # a correction
            message(307080, 0, PLACE | pair, {"numberOfSubsets": 2, "compressedData": 1}),
            message(308009, 1, ship),
            message(307080, 31, SYNOP),
        ]
    )
    reports = read(
        bulletin,
        "A_ISMN01.bin",
        variables={
            "t2m": None,
            "msl": None,
            "ptend": None,
            "u10": None,
            "tp": "totalPrecipitation 6h",
            "hour": "totalPrecipitation 1h",
        },
    )
    assert is_table(tmp_path / "A_ISMN01.bin")
    assert (reports.station.tolist(), reports.latitude.tolist()) == (
        ["07005", "07015", "07020", "PXYZ"],
        [50.5, 51, 52, 55],
    )
    assert by_name(reports)["t2m"] == ([293.15, 290.15, 288.15], [NOON] * 3)
    np.testing.assert_allclose(reports.values[0], [293.15, 101_500, -80, 5, 2.5, 0], rtol=1e-6)
    assert (reports.channels[4].period, reports.height[0], reports.aloft.any()) == (6 * 3600, 69, False)
    assert reports.notes["dropped_rows"]["another kind of BUFR report"] == 1
    with pytest.raises(IsoplethError, match="cut short"):
        read(bulletin[:-30], "cut.bufr")


def test_bufr_soundings_and_aircraft(read):
    pytest.importorskip("pdbufr")
    levels = {
        "pressure": [85_000.0, 50_000.0],
        "nonCoordinateGeopotentialHeight": [1500, 5600],
        "latitudeDisplacement": [0.0, 0.25],
        "airTemperature": [283.15, 253.15],
        "windDirection": [180, 270],
        "windSpeed": [10.0, 30.0],
    }
    counts = {
        "inputExtendedDelayedDescriptorReplicationFactor": [2],
        "inputDelayedDescriptorReplicationFactor": [0],
    }
    flight = {
        "aircraftFlightNumber": "EU01",
        "latitude": 52.0,
        "longitude": 5.0,
        "height": 11_780,
        "airTemperature": 216.6,
    }
    coded = (
        message(309052, 2, PLACE | {"height": 70} | levels, counts)
        + message(311001, 4, flight)
        + message(307080, 0, SYNOP)
    )
    reports = read(coded, "a.bufr", variables=["t2m", "t", "z", "u"])
    assert (reports.station.tolist(), reports.latitude.tolist()) == (
        ["07005"] * 3 + ["EU01"],
        [50.5, 50.5, 50.75, 52],
    )
    np.testing.assert_allclose(reports.pressure, [np.nan, 850, 500, 200], atol=0.2)
    nan = np.nan
    expected = [
        [293.15, nan, nan, nan],
        [nan, 283.15, 14710, 0],
        [nan, 253.15, 54917.2, 30],
        [nan, 216.6, nan, nan],
    ]
    np.testing.assert_allclose(reports.values, expected, atol=0.05)
