"""Reports are written by block and read by period."""

import pickle
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import isopleth
from isopleth.data import report_store
from isopleth.data.report_store import ReportStore, write_reports
from isopleth.data.reports import PER_REPORT, PER_VALUE, Reports
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError

ROWS = np.arange(30.0)
ALL = Reports(
    time=np.repeat(np.arange(10) * 3600, 3),
    station=np.array(["07005", "b", "sonde"] * 10, object),
    latitude=ROWS,
    longitude=-ROWS,
    height=10 * ROWS,
    values=np.float32(np.c_[ROWS + 270, np.where(ROWS == 20, np.nan, ROWS + 250)]),
    errors=np.ones((30, 2), np.float32),
    channels=(Channel.of("t2m"), Channel.of("t")),
    pressure=np.where(ROWS == 29, 500, np.nan),
    rejected=np.float32(np.c_[ROWS * np.nan, np.where(ROWS == 20, 999, np.nan)]),
)


def assert_same(found, expected):
    assert found.channels == expected.channels
    for name in PER_REPORT + PER_VALUE:
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(report_store, "CHUNK", 10)
    write_reports(tmp_path / "s.zarr", [ALL.take(slice(0, 16)), ALL.take(slice(16, 30))])
    return ReportStore(tmp_path / "s.zarr")


def test_any_period_is_what_was_written(store):
    for period in [(0, 0), (3600, 25000), (-9, -1), (1, 2), (9 * 3600, 10**9), (10**9, 10**10), (7200, 0)]:
        assert_same(store.between(*period), ALL.between(*period))
    store.between(0, 0).values[:] = 0
    blocks = list(pickle.loads(pickle.dumps(store)).blocks())
    assert [len(block) for block in blocks] == [12, 9, 9]
    assert_same(Reports.merged(blocks), ALL)
    assert_same(store.between(*store.span), ALL)


def test_the_index_needs_no_row_and_a_lost_chunk_is_an_error(store):
    for name in ("time", "station"):
        (store.path / name / "c" / "1").unlink()
    assert (len(store), store.span, store.counts.tolist()) == (30, (0, 9 * 3600), [3] * 10)
    assert store.stations.station.tolist() == ["07005", "b", "sonde"]
    np.testing.assert_array_equal(store.stations.height, [270, 280, np.nan])
    assert len(store.between(0, 3600)) == 6
    with pytest.raises(IsoplethError, match="is damaged"):
        store.between(*store.span)


def test_xarray_opens_the_store(store):
    for dataset in (xr.open_zarr(store.path), isopleth.open_store(store.path)):
        assert dict(dataset.sizes) == {"report": 30}
        assert set(dataset.coords) == set(PER_REPORT)
        last = dataset.to_dataframe().iloc[-1]
        assert (str(last["time"]), last["station"], last["pressure"]) == ("1970-01-01 09:00:00", "sonde", 500)
        assert float(dataset["t_rejected"][20]) == 999


def test_a_store_of_format_1_is_read_by_period(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released" / "format1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    store = ReportStore(next(tmp_path.rglob("station/zarr.json")).parents[1])
    plain = xr.open_zarr(store.path, decode_times=False).to_dataframe()
    assert (store.header["format"], len(store)) == (1, len(plain))
    assert store.stations.station.tolist() == sorted(set(plain["station"]))
    last, name = store.between(store.span[1], store.span[1]), store.channels[0].name
    np.testing.assert_array_equal(last.values[:, 0], plain[name][plain["time"] == plain["time"].max()])
    assert not last.aloft.any()


def test_tables_merge_with_all_their_channels():
    early, late = ALL.take(slice(0, 3)), ALL.take(slice(27, 30))
    merged = Reports.merged([late.with_channels([Channel.of("t")]), early])
    np.testing.assert_array_equal(merged.values[[0, -1]], [[250, 270], [279, np.nan]])
    assert merged.aloft.tolist() == [False] * 5 + [True]
    hourly, daily = (
        replace(early, channels=(Channel("tp", None, "mm", "sum", p), Channel.of("t")))
        for p in (3600, 86_400)
    )
    with pytest.raises(IsoplethError, match="different periods"):
        Reports.merged([hourly, daily])
    assert merged.among(["7005.0", "SONDE"]).tolist() == [True, False, True] * 2
