"""Damaged and oversized input is refused by name, and costs the user nothing."""

import bz2
import gzip
import shutil
import tempfile
from pathlib import Path

import netCDF4
import numpy as np
import pytest
from made import assert_same, load, save, weather, write_grib

from isopleth.config.grids import GridSource
from isopleth.data.dataset import open_store
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded.inputs import scan


@pytest.mark.parametrize(
    "kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA", "GRIB"]
)
@pytest.mark.parametrize(("unlimited", "lost"), [((), 8), (("time",), 8), (("time",), 2000)])
def test_a_truncated_download(tmp_path, kind, unlimited, lost):
    dataset = weather(periods=50)
    if kind == "GRIB":
        messages = [({"shortName": "2t", "step": k}, field) for k, field in enumerate(dataset.t2m)]
        file = write_grib(tmp_path / "in0.grib", messages)
    else:
        (file,) = save(tmp_path, dataset, format=kind, engine="netcdf4", unlimited_dims=unlimited)
    assert scan(str(file), GridSource())
    file.write_bytes(file.read_bytes()[:-lost])
    with pytest.raises(IsoplethError, match=r"in0\.\w+ is truncated"):
        load(tmp_path, file)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (b'{"error": "licence not accepted"}', "error message"),
        (b"Forbidden", "is text"),
        (b"", "is empty"),
        (gzip.compress(b"<html>", mtime=0), "web page"),
        (gzip.compress(b"CDF" * 999, mtime=0)[:-9], "truncated"),
        (b"\x0e\x03\x13\x01\0", "HDF4.*gdal_translate"),
        (b"BUFR\0\0\x20\x04", "kind: stations"),
        (b"ncols 4\nnrows 3", "ESRI.*gdal_translate"),
        (b"DSET ^rain.bin", "GrADS.*import_binary"),
        (b"\0\0\1\0" + bytes(256) + b"\0\0\1\0", "Unified Model.*Iris"),
        (bytes(range(256)), "not NetCDF, GRIB or Zarr"),
    ],
)
def test_what_a_failed_download_leaves(tmp_path, content, cause):
    file = tmp_path / "era5.nc"
    file.write_bytes(content)
    with pytest.raises(IsoplethError, match=rf"era5\.nc .*{cause}"):
        load(tmp_path, file)
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("packing", ["zip", "gztar", "gz", "bz2"])
def test_a_packed_download_named_nc(tmp_path, packing, monkeypatch):
    folder, download = tmp_path / "members", tmp_path / "download.nc"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    (first,) = save(folder, weather())
    if packing in ("gz", "bz2"):
        download.write_bytes((gzip if packing == "gz" else bz2).compress(first.read_bytes()))
    else:
        write_grib(folder / "terrain", [({"shortName": "orog"}, np.ones((3, 4)))])
        (folder / "terms.txt").write_text("Cite us.")
        Path(shutil.make_archive(tmp_path / "a", packing, folder)).rename(download)
    found = load(tmp_path, download)
    assert_same(found.t2m, weather().t2m)
    assert ("orog" in found) == (packing in ("zip", "gztar"))
    assert not list((tmp_path / "scratch").iterdir())


def test_icons_own_grid_is_named_with_its_converter(tmp_path):
    cells = weather().isel(latitude=0, drop=True).drop_vars("longitude").rename(longitude="ncells")
    with pytest.raises(IsoplethError, match=r"ICON's own grid.*cdo remap"):
        load(tmp_path, cells.assign_attrs(number_of_grid_used=26))


@pytest.mark.parametrize("version", [2, 3])
def test_a_chunk_lost_from_a_local_zarr_is_noticed_but_the_sea_is_not_lost(tmp_path, version):
    land, path = weather(), tmp_path / "in.zarr"
    land.t2m[..., :2] = np.nan
    land.to_zarr(path, zarr_format=version, consolidated=False, encoding={"t2m": {"chunks": (1, 3, 2)}})
    assert_same(load(tmp_path, path).t2m, land.t2m)
    (path / "t2m" / ("1.0.1" if version == 2 else "c/1/0/1")).unlink()
    with pytest.raises(IsoplethError, match=r"cannot read t2m/.*--sparse"):
        load(tmp_path, path)
    assert load(tmp_path, path, sparse=True).t2m[1].isnull().all()


def test_a_refusal_while_reading_leaves_the_old_store(tmp_path):
    before = load(tmp_path, weather())
    with pytest.raises(IsoplethError, match="looks like degC"):
        load(tmp_path, tmp_path / "in0.nc", weather("2020-01-02", mean=10))
    assert open_store(tmp_path / "store.zarr").load().identical(before)


@pytest.mark.parametrize("held", ["notes.txt", "zarr.json"])
def test_a_folder_that_is_not_a_store_is_left_alone(tmp_path, held):
    (tmp_path / "store.zarr").mkdir()
    (tmp_path / "store.zarr" / held).write_text("{}")
    with pytest.raises(IsoplethError, match="holds something else"):
        load(tmp_path, weather())
    assert (tmp_path / "store.zarr" / held).read_text() == "{}"


def test_a_store_is_not_its_own_input_nor_of_a_newer_format(tmp_path):
    load(tmp_path, weather())
    with pytest.raises(IsoplethError, match="write over the input"):
        load(tmp_path, tmp_path / "store.zarr")
    root = tmp_path / "store.zarr/zarr.json"
    root.write_text(root.read_text().replace('"format": 3', '"format": 99'))
    with pytest.raises(IsoplethError, match="format 99"):
        load(tmp_path, weather())


@pytest.mark.parametrize(
    "sizes",
    [
        (2 * 10**9, 1, 2, 2),
        (1, 10**9, 2, 2),
        (1, 1, 2, 2 * 10**9),
        (1, 1, 50_000, 100_000),
        (1, 100, 5000, 5000),
    ],
)
def test_a_small_file_that_declares_a_vast_array(tmp_path, sizes):
    axes = {"time": "hours since 2000-01-01", "level": "hPa", "lat": "degrees_north", "lon": "degrees_east"}
    with netCDF4.Dataset(tmp_path / "vast.nc", "w") as file:
        for (name, units), size in zip(axes.items(), sizes, strict=True):
            file.createDimension(name, size)
            axis = file.createVariable(name, "f8", name, chunksizes=[min(size, 1000)])
            axis.units = units
            if size <= 100_000:
                axis[:] = [1 + 80 * k / size for k in range(size)]
        file.createVariable("t", "f4", list(axes), chunksizes=[1, 1, 2, 2]).units = "K"
    with pytest.raises(IsoplethError, match=r"vast\.nc.*the limit is"):
        load(tmp_path, tmp_path / "vast.nc")
