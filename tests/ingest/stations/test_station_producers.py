"""Made-up reports, laid out as each producer documents its tables, need no setting."""

# ruff: noqa: E501

import io
import tarfile
import zipfile

import numpy as np
import pytest

from isopleth.errors import IsoplethError

LIST = "station,lat,lon,elevation\n901,50.5,4.25,10\n"
NOON, MIDNIGHT = "2021-07-01 12:00", "2021-07-02 00:00"
# 20 °C, 1015 hPa and a west wind of 5 m/s at noon; or, for the day, 20 °C and 2.5 mm.
HOUR = {"t2m": (293.15, NOON), "msl": (101_500, NOON), "u10": (5, NOON), "v10": (0, NOON)}
DAY = {"t2m": (293.15, MIDNIGHT), "tp": (2.5, MIDNIGHT)}
WARM = {"t2m": HOUR["t2m"]}

# For each: the file, what it holds, and any settings. A second row, where there is one, is missing or flagged.
PRODUCERS = {
    "ISD": (
        '"STATION","DATE","LATITUDE","LONGITUDE","ELEVATION","REPORT_TYPE","WND","TMP","SLP","AA1","AA2"\n'
        '"901","2021-07-01T12:00:00","50.5","4.25","10","FM-12","270,1,N,0050,1","+0200,1","10150,1","12,0090,9,1","06,0025,9,1"\n'
        '"901","2021-07-01T12:00:00","50.5","4.25","10","FM-15","999,9,V,9999,9","+0210,1","99999,9","",""\n'
        '"901","2021-07-01T13:00:00","50.5","4.25","10","FM-12","999,9,9,9999,9","+0310,3","99999,9","06,9999,9,9",""\n',
        HOUR | {"tp": (2.5, NOON)},
        {"variables": ["t2m", "msl", "u10", "v10", "tp=AA 6h"]},
    ),
    "ISD-Lite": ("2021 07 01 12   200   100 10150   270    50     4    -1 -9999\n", HOUR, {}),
    "GHCN-Hourly": (
        "STATION|DATE|LATITUDE|LONGITUDE|temperature|temperature_Quality_Code|sea_level_pressure|wind_direction|wind_speed\n"
        "901|2021-07-01T12:00:00|50.5|4.25|20.0|1|1015.0|270|5.0\n901|2021-07-01T13:00:00|50.5|4.25|31.0|2||999|\n",
        HOUR,
        {},
    ),
    "GSOD": (
        "STATION,DATE,LATITUDE,LONGITUDE,TEMP,TEMP_ATTRIBUTES,PRCP,PRCP_ATTRIBUTES\n"
        "901,2021-07-01,50.5,4.25,  68.0,24, 0.10,G\n901,2021-07-02,50.5,4.25,9999.9,0, 0.00,I\n",
        DAY | {"tp": (2.54, MIDNIGHT)},
        {},
    ),
    "GHCN-Daily": (
        "STATION,DATE,LATITUDE,LONGITUDE,ELEVATION,NAME,PRCP,PRCP_ATTRIBUTES,TMAX,TAVG,TAVG_ATTRIBUTES\n"
        '901,2021-07-01,50.5,4.25,10,"A, B","   25",",,E",  251,"  200","H,,S"\n901,2021-07-02,50.5,4.25,10,A,  900,",O,E",,,\n',
        DAY | {"tasmax": (298.25, MIDNIGHT)},
        {},
    ),
    "GHCN-Daily by year": (
        "ZZW00004217,20210701,TAVG,200,H,,S,\nZZW00004217,20210701,PRCP,25,,,S,0700\nZZW00004217,20210702,PRCP,900,,O,S,\n",
        DAY,
        {},
    ),
    "Climate Data Online": (
        "STATION,NAME,DATE,PRCP,TAVG\n901,A,2021-07-01,2.5,20.0\n",
        DAY,
        {"units": {"t2m": "degC", "tp": "mm"}},
    ),
    "LCD": (
        "STATION,DATE,REPORT_TYPE,HourlyDryBulbTemperature\n901,2021-07-01T07:00:00,FM-15,68\n901,2021-07-01T08:00:00,FM-15,99s\n",
        WARM,
        {"units": {"t2m": "degF"}, "time_zone": "Etc/GMT+5"},
    ),
    "NDBC": (
        "#YY  MM DD hh mm WDIR WSPD   PRES  ATMP  WTMP\n#yr  mo dy hr mn degT m/s     hPa  degC  degC\n"
        "2021 07 01 12 00 270  5.0 1015.0  20.0  17.0\n2021 07 01 13 00 999 99.0 9999.0    MM 999.0\n",
        HOUR,
        {},
    ),
    "ASOS": (
        "station,valid,tmpf,drct,sknt,alti,mslp\n901,2021-07-01 12:00,68.00,270.00,9.72,29.97,1015.0\n901,2021-07-01 12:20,M,M,M,29.98,M\n",
        HOUR,
        {},
    ),
    "Meteostat": ("2021-07-01,12,20.0,10.0,52,2.5,,270,18.0,,1015.0,,2\n", HOUR | {"tp": (2.5, NOON)}, {}),
    "Meteostat, with sources": (
        "year,month,day,hour,temp,temp_source,rhum,wspd\n2021,7,1,12,20.0,isd_lite,,\n2021,7,1,13,21.0,dwd_mosmix,,\n",
        WARM,
        {},
    ),
    "Meteostat daily": ("2021-07-01,20.0,12.0,25.0,2.5,,270,18.0,,1015.0,\n", DAY, {}),
    "DWD": (
        "STATIONS_ID;MESS_DATUM;QN_3;   F;   D;eor\n  901;2021070112;  3;  5.0; 270;eor\n  901;2021070113;  3;-999;990;eor\n",
        {"u10": (5, NOON)},
        {},
    ),
    "DWD daily": (
        "STATIONS_ID;MESS_DATUM;QN_4; RSK;RSKF; TMK;eor\n  901;20210701;  3;  2.5; 6; 20.0;eor\n",
        DAY | {"tp": (2.5, "2021-07-02 06:00")},
        {},
    ),
    "KNMI": (
        "# STN      LON(east)   LAT(north)     ALT(m)  NAME\n# 902:         4.250       50.500      10.00  DE HOEK\n"
        "# T  = Temperatuur (in 0.1 graden Celsius)\n# STN,YYYYMMDD,   HH,   DD,   FF,    T,   RH,    P,    U\n#\n"
        "  902,20210701,   12,  270,   50,  200,   -1,10150,   52\n  902,20210701,   24,  990,     ,     ,     ,     ,\n",
        HOUR | {"tp": (0, NOON), "r2": (52, NOON)},
        {},
    ),
    "KNMI daily": ("# STN,YYYYMMDD,   TG,   RH\n\n  901,20210701,  200,   25\n", DAY, {}),
    "ECA&D": (
        "FILE FORMAT (MISSING VALUE CODE IS -9999):\n\n17-21 RR   : precipitation amount in 0.1 mm\n\n"
        "This is the blended series of station A, B (STAID: 901).\n\n SOUID,    DATE,   RR, Q_RR\n"
        "100001,20210701,   25,    0\n100001,20210702,-9999,    9\n100001,20210703,  900,    1\n",
        {"tp": DAY["tp"]},
        {},
    ),
    "SYNOP": (
        "numer_sta;date;pmer;tend;dd;ff;t;u;pres;rr3;rr24\n00901;20210701120000;101500;-80;270;5.0;293.15;52;101400;-0.1;4.0\n",
        HOUR | {"r2": (52, NOON), "ptend": (-80, NOON), "sp": (101_400, NOON)},
        {},
    ),
    "Météo-France hourly": (
        "NUM_POSTE;NOM_USUEL;LAT;LON;ALTI;AAAAMMJJHH;RR1;FF;DD;T;QT;T10;PMER\n"
        "901;A;50.5;4.25;10;2021070112;2.5;5.0;270;20.0;1;17.0;1015.0\n901;A;50.5;4.25;10;2021070113;;;;31.0;2;;\n",
        HOUR | {"tp": (2.5, NOON)},
        {},
    ),
    "Météo-France daily": (
        "NUM_POSTE;NOM_USUEL;LAT;LON;ALTI;AAAAMMJJ;RR;TN;TM\n901;A;50.5;4.25;10;20210701;2.5;12.0;20.0\n",
        {"t2m": DAY["t2m"], "tp": (2.5, "2021-07-02 06:00"), "tasmin": (285.15, "2021-07-01 18:00")},
        {},
    ),
    "MeteoSwiss": (
        "station_abbr;reference_timestamp;tre200s0;pp0qffs0;fu3010z0;dkl010z0\n901;01.07.2021 12:00;20;1015;18;270\n",
        HOUR,
        {},
    ),
    "SMHI": (
        "Stationsnamn;Stationsnummer;Mäthöjd (meter över marken)\nÅ;902;2.0\n\n"
        "Tidsperiod (fr.o.m);Tidsperiod (t.o.m);Höjd (meter över havet);Latitud (decimalgrader);Longitud (decimalgrader)\n"
        "1961-01-01 00:00:00;2000-12-31 23:59:59;7.0;50.4;4.2\n2001-01-01 00:00:00;2026-01-01 00:00:00;10.0;50.5;4.25\n\n"
        "Från Datum Tid (UTC);Till Datum Tid (UTC);Representativt dygn;Nederbördsmängd;Kvalitet;;Tidsutsnitt:\n"
        "2021-07-01 06:00:01;2021-07-02 06:00:00;2021-07-01;2.5;G;;A note\n2021-07-02 06:00:01;2021-07-03 06:00:00;2021-07-02;90;R\n",
        {"tp": (2.5, "2021-07-02 06:00")},
        {},
    ),
    "Environment Canada": (
        '"Longitude (x)","Latitude (y)","Station Name","Climate ID","Date/Time (LST)","Temp (°C)","Wind Dir (10s deg)","Wind Spd (km/h)"\n'
        '"4.25","50.5","A","902","2021-07-01 07:00","20.0","27","18"\n',
        WARM | {"u10": (5, NOON)},
        {"time_zone": "Etc/GMT+5"},
    ),
    "BoM": (
        "Product code,Bureau of Meteorology station number,Year,Month,Day,Rainfall amount (millimetres),"
        "Period over which rainfall was measured (days),Quality\nIDCJAC0009,000901,2021,07,01,2.5,1,Y\nIDCJAC0009,000901,2021,07,04,9.0,3,Y\n",
        {"tp": (2.5, "2021-06-30 23:00")},
        {"time_zone": "Australia/Sydney"},
    ),
    "MIDAS": (
        "Conventions,G,BADC-CSV,1\nsrc_id,G,00902\nlocation,G,50.5,4.25\nheight,G,10,m\n"
        + "type,id,char\n" * 280
        + "data\n"
        "ob_time,id,met_domain_name,src_id,wind_speed_unit_id,wind_direction,wind_speed,msl_pressure,air_temperature\n"
        "2021-07-01 12:00:00,3772,SYNOP,902,4,270,9.72,1015,20\nend data\n",
        HOUR,
        {},
    ),
}


@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_producers_table(read, by_name, producer):
    text, expected, settings = PRODUCERS[producer]
    reports = read({"901.txt": text, "list.csv": LIST + "ZZW00004217,50.5,4.25,10\n"}, **settings)
    found = by_name(reports)
    assert {name: found[name] for name in expected} == {
        name: ([value], [time]) for name, (value, time) in expected.items()
    }
    assert np.unique(np.c_[reports.latitude, reports.longitude, reports.height], axis=0)[:, :2].tolist() == [
        [50.5, 4.25]
    ]
    assert set(reports.height) == {10} or producer == "Environment Canada"
    assert reports.notes["producers"]


@pytest.mark.parametrize(
    ("producer", "setting", "value"),
    [
        ("LCD", "time_zone", "UTC"),
        ("LCD", "units", {}),
        ("BoM", "time_zone", "UTC"),
        ("Environment Canada", "time_zone", "UTC"),
    ],
)
def test_what_a_producer_leaves_open_is_asked_for(read, producer, setting, value):
    text, _, settings = PRODUCERS[producer]
    with pytest.raises(IsoplethError, match=f"`{setting}`"):
        read({"901.txt": text, "list.csv": LIST}, **settings | {setting: value})


def test_old_records(read):
    daily = read({"a.txt": PRODUCERS["KNMI daily"][0].replace("2021", "1850"), "list.csv": LIST})
    assert daily.calendar.text(daily.time[0]) == "1850-07-02 00:00"
    with pytest.raises(IsoplethError, match="`time_zone`"):
        read({"a.txt": PRODUCERS["DWD"][0].replace("2021", "1990"), "list.csv": LIST})


def test_tenths_that_someone_has_already_divided_are_refused(read):
    with pytest.raises(IsoplethError, match=r"has decimals.*\{t2m: degC\}"):
        read({"a.txt": PRODUCERS["KNMI daily"][0].replace("200", "20.4"), "list.csv": LIST})


def test_a_column_keeps_its_facts_under_a_name_of_the_users(read):
    reports = read({"a.txt": PRODUCERS["SYNOP"][0], "list.csv": LIST}, variables={"tp": "rr3", "day": "rr24"})
    assert [(c.name, c.units, c.method, c.period) for c in reports.channels] == [
        ("tp", "mm", "sum", 10_800),
        ("day", "mm", "sum", 86_400),
    ]
    assert reports.values.tolist() == [[0, 4]]


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return packed.getvalue()


def test_a_download_of_dwd_with_a_station_that_moved(read):
    members = {
        "Metadaten_Geraete_00901.txt": "Stations_ID;Gerät\n901;PT 100\n".encode("latin-1"),
        "Metadaten_Geographie_00901.txt": "Stations_id;Stationshoehe;Geogr.Breite;Geogr.Laenge;von_datum;bis_datum;Name\n"
        "901;7.00;50.4;4.2;19500101;20210630;Höhe\n901;10.00;50.5;4.25;20210701;        ;Höhe\n".encode(
            "latin-1"
        ),
        "produkt_tu_stunde_00901.txt": "STATIONS_ID;MESS_DATUM;QN_9;TT_TU;eor\n901;2021063023;3;15.0;eor\n901;2021070100;3;14.0;eor\n",
    }
    assert read(zipped(members), "stundenwerte_TU_00901_hist.zip").height.tolist() == [7, 10]


def test_an_archive_of_one_file_a_station(read):
    members = {
        f"data/{name}_2021.csv": f"time,temp (degC)\n{NOON},{value}\n"
        for name, value in (("00901", 20), ("A2", 10))
    }
    members |= {"README.txt": "Some words", "stations.csv": LIST + "A2,51,5,20\n2021,0,0,0\n"}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in members.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    for reports in (read(zipped(members), "a.zip"), read(packed.getvalue(), "a.tar.gz")):
        assert (reports.station.tolist(), reports.latitude.tolist()) == (["00901", "A2"], [50.5, 51])
        np.testing.assert_allclose(reports.values[:, 0], [293.15, 283.15])
