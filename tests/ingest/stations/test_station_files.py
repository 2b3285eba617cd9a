"""Station files other than text, the second table of positions, and the real SYNOP reports."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from isopleth.config.observations import StationSource
from isopleth.data.report_store import ReportStore, read_all_reports
from isopleth.errors import IsoplethError
from isopleth.ingest.stations.stage import (
    POSITIONS,
    describe,
    ingest,
    is_table,
    layout,
    read_blacklist,
    read_reports,
    read_sites,
)

TIMES = np.array(["2024-12-01T00", "2024-12-01T06"], "datetime64[ns]")
FRAME = pd.DataFrame(
    {
        "time": TIMES[[0, 1, 1]],
        "station": ["a", "a", "b"],
        "lat": [50.0, 50, 48],
        "lon": [1.0, 1, -4],
        "alt": [69.0, 69, 94],
        "t2m": [279.15, 280.15, 283.15],
    }
)
CELSIUS = {"standard_name": "air_temperature", "units": "degree_Celsius"}


def assert_expected(reports):
    kept = reports.take(np.isfinite(reports.values[:, 0]))
    assert kept.time.tolist() == [1733011200, 1733032800, 1733032800]
    assert kept.station.tolist() == ["a", "a", "b"]
    assert [channel.name for channel in kept.channels] == ["t2m"]
    found = np.c_[kept.latitude, kept.longitude, kept.height, kept.values]
    np.testing.assert_allclose(found, FRAME[["lat", "lon", "alt", "t2m"]], rtol=1e-6)


def cf(layout):
    """The layouts of the CF conventions' appendix H."""
    dim = "obs" if layout == "point" else "station"
    pick = [0, 0, 1] if layout == "point" else [0, 1]
    stations = {
        "code": (dim, np.array([b"a", b"b"])[pick], {"cf_role": "timeseries_id"}),
        "y": (dim, np.array([50.0, 48])[pick], {"standard_name": "latitude", "units": "degrees_north"}),
        "x": (dim, np.array([1.0, -4])[pick], {"standard_name": "longitude", "units": "degrees_east"}),
        "alt": (dim, np.array([0.069, 0.094])[pick], {"units": "km"}),
        "height": ((), 2.0, {"standard_name": "height", "units": "m"}),
    }
    flat = {"time": ("obs", TIMES[[0, 1, 1]]), "TA": ("obs", [6.0, 7, 10], CELSIUS)}
    samples = {
        "point": flat,
        "orthogonal": {"time": TIMES, "TA": (("time", "station"), [[6, np.nan], [7, 10]], CELSIUS)},
        "incomplete": {
            "time": (("station", "obs"), np.array([TIMES, [TIMES[1], "NaT"]], TIMES.dtype)),
            "TA": (("station", "obs"), [[6, 7], [10, np.nan]], CELSIUS),
        },
        "contiguous": flat | {"row_size": ("station", [2, 1], {"sample_dimension": "obs"})},
        "indexed": flat | {"which": ("obs", [0, 0, 1], {"instance_dimension": "station"})},
    }
    return xr.Dataset(stations | samples[layout])


@pytest.mark.parametrize("layout", ["point", "orthogonal", "incomplete", "contiguous", "indexed"])
@pytest.mark.parametrize("cells_at_once", [1, 1000])
def test_cf_layouts(tmp_path, monkeypatch, layout, cells_at_once):
    monkeypatch.setattr("isopleth.ingest.stations.netcdf.CELLS_AT_ONCE", cells_at_once)
    cf(layout).to_netcdf(tmp_path / "s.nc")
    assert is_table(tmp_path / "s.nc")
    assert_expected(read_reports(StationSource(), [tmp_path / "s.nc"]))
    assert_expected(read_reports(StationSource(), [cf(layout)]))


def test_ragged_counts_must_add_up():
    dataset = cf("contiguous").assign(row_size=("station", [2, 5], {"sample_dimension": "obs"}))
    with pytest.raises(IsoplethError, match="'row_size' do not add up"):
        read_reports(StationSource(), [dataset])


def test_a_grid_is_not_a_table(tmp_path):
    grid = xr.Dataset(
        {"t2m": (("time", "lat", "lon"), np.ones((2, 2, 2)))}, {"time": TIMES, "lat": [1, 2], "lon": [1, 2]}
    )
    grid.to_netcdf(tmp_path / "g.nc")
    assert not is_table(tmp_path / "g.nc")
    with pytest.raises(IsoplethError, match="as a grid"):
        read_reports(StationSource(), [tmp_path / "g.nc"])


def test_parquet_and_dataframes(tmp_path):
    indexed = FRAME.assign(time=FRAME.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    indexed = indexed.astype({"station": "category", "alt": "Int64"}).set_index(["time", "station"])
    indexed.to_parquet(tmp_path / "s.parquet")
    for given in (FRAME, indexed, indexed.reset_index().astype(str), tmp_path / "s.parquet"):
        assert_expected(read_reports(StationSource(), [given]))
    assert_expected(read_reports(StationSource(), [FRAME.set_index(["station", "time"]).to_xarray()]))


@pytest.mark.parametrize("name", ["s.parquet", "s.nc"])
def test_a_broken_file_is_refused_and_the_old_store_stays(tmp_path, name):
    ingest(StationSource(), [FRAME], [], tmp_path / "out.zarr")
    (tmp_path / name).write_text("<html>")
    with pytest.raises(IsoplethError, match=f"{name} cannot be read"):
        ingest(StationSource(), [tmp_path / name], [], tmp_path / "out.zarr")
    assert_expected(read_all_reports(tmp_path / "out.zarr"))


def test_a_wanted_variable_without_a_value_makes_no_store(tmp_path):
    with pytest.raises(IsoplethError, match="no value of msl"):
        ingest(StationSource(variables=["t2m", "msl"]), [FRAME.assign(msl=np.nan)], [], tmp_path / "out.zarr")
    assert not (tmp_path / "out.zarr").exists()


def test_no_path_reaches_the_store_and_no_address_a_message(tmp_path):
    FRAME.to_csv(tmp_path / "s.csv")
    ingest(StationSource(files=str(tmp_path / "s.csv")), [tmp_path / "s.csv"], [], tmp_path / "out.zarr")
    assert tmp_path.name not in (tmp_path / "out.zarr" / "zarr.json").read_text()
    with pytest.raises(IsoplethError, match="Download") as refusal:
        read_reports(StationSource(), ["https://me:secret@example.invalid/s.csv?token=secret"])
    assert "secret" not in str(refusal.value)


def test_positions_from_a_second_table():
    reports = pd.concat([FRAME, FRAME[:1].assign(station="unlisted")])[["time", "station", "t2m"]]
    listing = pd.DataFrame({"Code": ["B", "A"], "Lat": [48, 50], "Lon": [-4, 1], "Elev (km)": [0.094, 0.069]})
    source = StationSource(position_columns={"station": "code"})
    found = read_reports(source, [reports, listing])
    assert_expected(found)
    assert found.notes["dropped_rows"] == {"no position": 1}
    with pytest.raises(IsoplethError, match="Station b has two positions"):
        read_reports(source, [reports], [listing, listing.assign(Lat=[47, 50])])


def test_overlapping_files_must_agree(tmp_path):
    paths = [tmp_path / "one.csv", tmp_path / "two.csv"]
    FRAME[:2].to_csv(paths[0])
    FRAME[1:].to_csv(paths[1])
    assert_expected(read_reports(StationSource(), paths[::-1]))
    FRAME[1:].assign(t2m=290).to_csv(paths[1])
    with pytest.raises(IsoplethError, match=r"one\.csv, line 3.*two\.csv, line 2"):
        read_reports(StationSource(), paths)


def test_synop_loads_as_it_is(real_data, tmp_path):
    paths = sorted((real_data / "synop").iterdir())
    text, block = describe(paths)
    assert "14,878 from 61 stations" in text
    source = StationSource(**block)
    ingest(source, source.files, source.positions, tmp_path / "synop.zarr")

    reports = read_all_reports(tmp_path / "synop.zarr")
    values = dict(zip((channel.name for channel in reports.channels), reports.values.T, strict=True))
    assert (len(reports), len(set(reports.station)), np.isnan(values["msl"]).sum()) == (14_878, 61, 1_036)
    assert (reports.station[0], reports.calendar.text(reports.time[0])) == ("07005", "2024-12-01 00:00")
    assert (values["msl"][0], values["t2m"][0]) == (102_380, np.float32(279.15))
    assert (reports.latitude[0], reports.longitude[0], reports.height[0]) == (50.136, 1.834, 69)


def test_the_other_real_tables(real_data, by_name):
    iberia = [real_data / "iberia" / name for name in ("station_reports.csv.gz", "stations.csv")]
    reports = read_reports(StationSource(variables={"tp": "pr", "t2m": "tas"}, units={"t2m": "degC"}), iberia)
    plain = pd.read_csv(iberia[0], parse_dates=["time"]).sort_values(["time", "station"])
    assert [(channel.method, channel.period) for channel in reports.channels] == [
        ("sum", 86_400),
        ("mean", 86_400),
    ]
    np.testing.assert_array_equal(reports.calendar.dates(reports.time - 86_400), plain["time"])
    np.testing.assert_allclose(reports.values, plain[["pr", "tas"]] + [0, 273.15], rtol=1e-6)

    france = [real_data / "france" / "synop_2021.csv.gz", real_data / "synop" / "postesSynop.csv"]
    reports = read_reports(StationSource(variables=["d2m", "r2", "ptend", "si10", "tp=rr3"]), france)
    plain = pd.read_csv(france[0], sep=";", na_values="mq").sort_values(["date", "numer_sta"])
    np.testing.assert_allclose(
        reports.values, plain[["td", "u", "tend", "ff", "rr3"]].replace(-0.1, 0), rtol=1e-6
    )


def series(name="ta", values=(6.0, 7.0), **attrs):
    coords = {"time": TIMES, "name": ("place", ["a"]), "lat": ("place", [50.0]), "lon": ("place", [1.0])}
    return xr.Dataset({name: (("place", "time"), [list(values)], CELSIUS | attrs)}, coords)


def test_time_series_that_do_not_say_so(tmp_path, by_name):
    alone = series().isel(place=0).drop_vars("name").assign_attrs(station_id="a")
    for dataset in (series(), alone):
        dataset.to_netcdf(tmp_path / "s.nc")
        assert is_table(tmp_path / "s.nc")
        reports = read_reports(StationSource(), [tmp_path / "s.nc"])
        assert (reports.station.tolist(), by_name(reports)["t2m"][0]) == (["a", "a"], [279.15, 280.15])
    series().drop_vars("name").rename(place="ncells").to_netcdf(tmp_path / "icon.nc")
    assert not is_table(tmp_path / "icon.nc")


@pytest.mark.filterwarnings("error::xarray.SerializationWarning")
@pytest.mark.parametrize(
    ("code", "attrs"),
    [
        (-32767, {}),
        (7001, {"valid_range": np.int16([-7000, 7000])}),
        (-999, {"missing_value": np.int16(-999), "_FillValue": np.int16(-9999)}),
        (700, {"ancillary_variables": "qc"}),
    ],
)
def test_values_declared_missing(tmp_path, by_name, code, attrs):
    flags = (
        ("place", "time"),
        np.int8([[1, 4]]),
        {"flag_values": np.int8([1, 4]), "flag_meanings": "good bad_data"},
    )
    series(values=np.int16([600, code]), scale_factor=0.01, **attrs).assign(qc=flags).to_netcdf(
        tmp_path / "s.nc"
    )
    assert by_name(read_reports(StationSource(), [tmp_path / "s.nc"]))["t2m"][0] == [279.15]


def test_bounds_and_attributes_say_what_a_series_is(by_name):
    highest = series(cell_methods="time: maximum").assign(
        time_bnds=(("time", "nv"), np.c_[TIMES, TIMES + np.timedelta64(6, "h")])
    )
    reports = read_reports(StationSource(), [highest])
    assert by_name(reports) == {"tasmax": ([279.15, 280.15], ["2024-12-01 06:00", "2024-12-01 12:00"])}
    assert reports.channels[0].period == 6 * 3600
    mast = series().assign(z=((), 100.0, {"standard_name": "height"}))
    for other, why in ((series("temp", standard_name="sea_water_temperature"), "sea_water"), (mast, "100 m")):
        with pytest.raises(IsoplethError, match=why):
            read_reports(StationSource(), [other])


def test_rows_in_any_order_pass_through_the_disk(tmp_path, monkeypatch):
    times = pd.date_range("2024", periods=40, freq="h")
    whole = pd.DataFrame(
        {
            "time": times.repeat(3),
            "station": list("abc") * 40,
            "lat": 50,
            "lon": 1,
            "t2m": 250.5 + np.arange(120) / 2,
        }
    )
    shuffled = whole.sample(frac=1, random_state=0)
    parts = [shuffled[:50], shuffled[50:].assign(msl=1e5), whole[:2]]
    monkeypatch.setattr("isopleth.ingest.stations.sorting.ROWS_HELD", 40)
    monkeypatch.setattr("isopleth.ingest.stations.sorting.BATCH", 8)
    ingest(StationSource(), parts, [], tmp_path / "out.zarr")
    reports = read_all_reports(tmp_path / "out.zarr")
    assert reports.values[:, 1].tolist() == whole["t2m"].tolist()
    assert (reports.notes["dropped_rows"], reports.notes["missing"]) == (
        {"a repeat": 2},
        {"msl": 50, "t2m": 0},
    )
    with pytest.raises(IsoplethError, match="two values of t2m at 2024-01-02 15:00"):
        ingest(StationSource(), [*parts, whole[-1:].assign(t2m=280.5)], [], tmp_path / "out.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["out.zarr"]


def test_sites_keep_their_order_and_spelling(tmp_path):
    (tmp_path / "s.csv").write_text(
        "ID;Nom;Latitude;Longitude;Altitude\n7149;B;48,5;2,25;89\n0037;A;49°30'N;1,5;\n"
    )
    sites = read_sites([tmp_path / "s.csv"])
    assert sites.station.tolist() == ["7149", "0037"]
    np.testing.assert_array_equal(
        [sites.latitude, sites.longitude, sites.height], [[48.5, 49.5], [2.25, 1.5], [89, np.nan]]
    )
    assert read_sites([FRAME[["lat", "lon"]]]).station.tolist() == ["50N 1E", "48N -4E"]
    with pytest.raises(IsoplethError, match="row 3 lacks"):
        read_sites([FRAME.assign(lat=[50, 50, np.nan])])


@pytest.mark.parametrize(
    "text",
    [
        "7005\nEGLL\n",
        "\ufeff# Bad barometers\r\n07005  # since May\r\n\r\negll\r\n",
        "07005 drifts since May\nEGLL,moved\n",
        "7005, EGLL",
        "7005 EGLL",
        "station\n7005.0\nEGLL\n",
        "reason;Station ID\ndrifts;7005\n7110;EGLL\n",
    ],
)
def test_a_blacklist(tmp_path, text):
    (tmp_path / "bad.txt").write_text(text, encoding="utf-8")
    reports = read_reports(StationSource(), [FRAME.assign(station=["07005", "07110", "EGLL"])])
    assert reports.among(read_blacklist(tmp_path / "bad.txt")).tolist() == [True, False, True]


def test_a_store_records_how_its_tables_were_read_and_laid_out(tmp_path):
    settings = {"units": {"t2m": "K"}, "errors": {"t2m": 1.5}, "time_zone": "Asia/Tokyo"}
    ingest(source := StationSource(files="a.csv", **settings), [FRAME], [], tmp_path / "out.zarr")
    reading = ReportStore(tmp_path / "out.zarr").header["reading"]
    assert reading == {"settings": settings, "layouts": [layout(FRAME[:1], source)]}
    assert layout(FRAME[["station", "lat", "lon"]], source) == POSITIONS
    assert layout(FRAME.rename(columns={"t2m": "temp"}), source) not in reading["layouts"]
