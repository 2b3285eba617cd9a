"""A store is brought up to date, resumed and repaired with as little reading as possible."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from made import assert_same, load, rain, save, weather

from isopleth.config.grids import GridSource
from isopleth.data import writer
from isopleth.data.dataset import open_store
from isopleth.data.store import Store
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded import inputs, spool, stage
from isopleth.ingest.gridded.netcdf import NetcdfReader
from isopleth.ingest.gridded.shards import Shard

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """Parts of five times, so that they do not line up with the files."""
    monkeypatch.setattr(writer, "CHUNK_BYTES", 0)
    monkeypatch.setattr(writer, "SHARD_BYTES", 5 * 48)


@pytest.fixture
def opened(monkeypatch):
    files, real = set(), inputs.open_input
    monkeypatch.setattr(inputs, "open_input", lambda file, source: files.add(file) or real(file, source))
    return files


@pytest.fixture
def days(tmp_path):
    """Three files of eight times, each with the terrain as ERA5 repeats it."""
    terrain = weather(name="z", units="m2 s-2", mean=900).z.isel(time=0, drop=True)
    series = [weather(f"2020-01-0{day}", 8, "3h") for day in (1, 2, 3)]
    return save(tmp_path, *(day.assign(z=terrain.expand_dims(time=day.time)) for day in series))


def whole(files):
    return xr.concat([xr.load_dataset(file) for file in files], "time").t2m


@pytest.mark.parametrize("added", [0, 1, 2])
def test_adding_a_file_reads_only_that_file(tmp_path, days, opened, added):
    load(tmp_path, *(file for file in days if file != days[added]))
    opened.clear()
    found = load(tmp_path, *days)
    assert_same(found.t2m, whole(days))
    assert opened == {str(days[added])}
    statistics = Store(tmp_path / "store.zarr").header["notes"]["statistics"]["t2m"]
    assert statistics["std"] == pytest.approx(float(whole(days).astype(float).std()), rel=1e-12)


def test_a_window_that_a_new_file_completes_is_added(tmp_path):
    first, second = save(tmp_path, rain().isel(time=slice(21)), rain().isel(time=slice(21, None)))
    assert load(tmp_path, first, every="6h").sizes["time"] == 3
    expected = rain().tp.astype(float).rolling(time=6).sum()[5::6]
    assert_same(load(tmp_path, first, second, every="6h").tp, expected, 1e-5)


def test_nothing_is_read_for_a_touched_moved_or_removed_file(tmp_path, days, opened):
    load(tmp_path, *days)
    opened.clear()
    days[1].touch()
    days[2] = days[2].rename(tmp_path / 'it\'s "moved".nc')
    assert_same(load(tmp_path, *days).t2m, whole(days))
    assert_same(load(tmp_path, *days[1:]).t2m, whole(days[1:]))
    assert not opened
    assert len(list((tmp_path / "store.zarr/fields/c").iterdir())) == 4


def test_an_edit_under_the_old_mtime_is_seen(tmp_path, days):
    load(tmp_path, *days)
    before = days[1].stat()
    edited = xr.load_dataset(days[1])
    edited.t2m[3] += 1
    edited.to_netcdf(days[1])
    os.utime(days[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_same(load(tmp_path, *days).t2m, whole(days))


def test_changed_settings_reuse_nothing_stale(tmp_path, days):
    west = load(tmp_path, *days, region=(50, 52, -2, -1))
    east = load(tmp_path, *days, region=(50, 52, 0, 1))
    assert_same(xr.concat([west.t2m, east.t2m], "longitude"), whole(days))
    assert_same(
        load(tmp_path, *days, region=(50, 52, 0, 1), units={"t2m": "1.1 K"}).t2m, east.t2m * 1.1, 1e-4
    )


@pytest.mark.parametrize("lost", ["fields/c/4/0/0/0", "time/c/0", "zarr.json", ".ingest/ledger.npz"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 10)])
def test_a_damaged_store_is_repaired(tmp_path, days, opened, lost, damage):
    load(tmp_path, *days)
    damage(tmp_path / "store.zarr" / lost)
    opened.clear()
    assert_same(load(tmp_path, *days).t2m, whole(days))
    if "ledger" not in lost:
        assert opened == ({str(days[2])} if "fields" in lost else set())


def test_a_shard_with_a_flipped_bit_and_its_old_date_is_repaired(tmp_path, days):
    load(tmp_path, *days)
    shard = tmp_path / "store.zarr/fields/c/1/0/0/0"
    before = shard.stat()
    content = bytearray(shard.read_bytes())
    content[40] ^= 1
    shard.write_bytes(content)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_same(load(tmp_path, *days).t2m, whole(days))


@pytest.mark.parametrize(("limit", "once"), [(192, True), (191, False)])
def test_each_small_file_is_opened_once(tmp_path, days, monkeypatch, limit, once):
    monkeypatch.setattr(spool, "SMALL_FILE", limit)
    monkeypatch.setattr(inputs, "OPEN_FILES", 1)
    files = []
    real = inputs.open_input
    monkeypatch.setattr(inputs, "open_input", lambda file, source: files.append(file) or real(file, source))
    assert_same(load(tmp_path, *days).t2m, whole(days))
    assert (len(files) == len(days)) == once
    assert not list(tmp_path.rglob("*.partial"))


def test_a_copied_store_is_still_up_to_date(tmp_path, days, opened):
    stage.ingest(GridSource(), days, tmp_path / "first.zarr")
    shutil.copytree(tmp_path / "first.zarr", tmp_path / "store.zarr", copy_function=shutil.copy)
    opened.clear()
    assert_same(load(tmp_path, *days).t2m, whole(days))
    assert not opened


KILLED_AT_THE_FOURTH_PART = """
import os, sys
from isopleth.config.grids import GridSource
from isopleth.data import writer
from isopleth.ingest.gridded import shards, stage
writer.CHUNK_BYTES, writer.SHARD_BYTES = 0, 5 * 48
sign = shards.Shard.sign
shards.Shard.sign = lambda part, receipt: os.kill(os.getpid(), 9) if part.number == 3 else sign(part, receipt)
stage.ingest(GridSource(), sys.argv[2:], sys.argv[1])
"""


def test_a_killed_ingest_is_not_a_store_and_resumes(tmp_path, days, monkeypatch):
    out = tmp_path / "store.zarr"
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_FOURTH_PART, out, *days], check=False)
    assert killed.returncode == -signal.SIGKILL
    for path in (out, tmp_path / ".store.zarr.unfinished"):
        with pytest.raises(IsoplethError):
            Store(path)

    (tmp_path / ".store.zarr.unfinished/.ingest/.ledger.npz@elsewhere.1.partial").mkdir()
    counts, real = [], NetcdfReader.read
    monkeypatch.setattr(NetcdfReader, "read", lambda *given: counts.append(len(given[2])) or real(*given))
    assert_same(load(tmp_path, *days).t2m, whole(days))
    assert sum(counts) == 24 - 15
    assert not [*tmp_path.glob(".*"), *tmp_path.rglob("*.partial")]


def test_a_full_disk_is_one_message_and_the_work_is_kept(tmp_path, days, monkeypatch):
    sign = Shard.sign

    def until_full(shard, receipt):
        if shard.number == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        sign(shard, receipt)

    monkeypatch.setattr(Shard, "sign", until_full)
    with pytest.raises(IsoplethError, match=r"store\.zarr was not written: No space.*Make room"):
        load(tmp_path, *days)
    assert len(list(tmp_path.glob(".store.zarr.unfinished/.ingest/shards/*"))) == 2


def test_workers_write_the_same_bytes(tmp_path, days, monkeypatch):
    stage.ingest(GridSource(), days, tmp_path / "one.zarr")
    monkeypatch.setattr(stage, "BYTES_A_WORKER", 1)
    monkeypatch.setattr(inputs, "open_input", None)  # this process opens no file
    stage.ingest(GridSource(variables="t2m"), days, tmp_path / "two.zarr", workers=2)
    for shard in (tmp_path / "one.zarr").glob("fields/c/*/0/0/0"):
        assert (
            shard.read_bytes()
            == (tmp_path / "two.zarr" / shard.relative_to(tmp_path / "one.zarr")).read_bytes()
        )
    assert_same(open_store(tmp_path / "two.zarr").t2m, whole(days))


def test_a_second_writer_is_refused(tmp_path, days):
    with stage._workshop(tmp_path / "store.zarr"), pytest.raises(IsoplethError, match="Another ingest"):
        load(tmp_path, *days)


@pytest.mark.filterwarnings("error")
def test_plain_xarray_opens_a_store(tmp_path, days):
    stage.ingest(GridSource(), days, tmp_path / "store.zarr")
    np.testing.assert_array_equal(
        xr.open_zarr(tmp_path / "store.zarr", chunks=None).fields[:, 0], whole(days)
    )
