import errno
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from isopleth.data.grid import Grid
from isopleth.data.tensors import Damaged, read_tensors, write_tensors
from isopleth.files import atomic, overlaps, write_json

KILLED = """
import os, pathlib, signal, sys
import numpy as np
from isopleth.data.grid import Grid
from isopleth.data.tensors import read_tensors, write_tensors
from isopleth.files import atomic
if sys.argv[2] == "between renames":
    pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
with atomic(pathlib.Path(sys.argv[1])) as scratch:
    scratch.mkdir()
    (scratch / "new").touch()
    if sys.argv[2] == "writing":
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
@pytest.mark.parametrize("when", ["writing", "between renames"])
def test_the_next_write_clears_up_after_a_killed_one_and_loses_nothing(tmp_path, when):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/old").touch()
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "out", when]).returncode == -9
    assert list(tmp_path.glob(".*.partial"))
    write_json(tmp_path / "other.json", 1)
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")) == [
        "other.json",
        "out",
        "out/old",
    ]


def test_a_write_in_progress_is_not_swept_away(tmp_path):
    with atomic(tmp_path / "out") as scratch:
        scratch.write_text("slow")
        write_json(tmp_path / "out", "quick")
    assert (tmp_path / "out").read_text() == "slow"


def test_a_library_that_runs_out_of_room_is_reported_in_the_words_of_the_system(tmp_path):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError) as raised, atomic(tmp_path / "out.nc") as scratch:
            xr.Dataset({"x": ("n", np.arange(1e5))}).to_netcdf(scratch)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(tmp_path / "out.nc"))
    assert not list(tmp_path.iterdir())


def test_paths_overlap_through_links_and_folders(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/chunk").touch()
    (tmp_path / "soft").symlink_to(tmp_path / "store")
    os.link(tmp_path / "store/chunk", tmp_path / "hard")
    for first, second in [("store", "soft"), ("hard", "store/chunk"), ("soft/new", "store")]:
        assert overlaps(tmp_path / first, tmp_path / second) and overlaps(tmp_path / second, tmp_path / first)
    assert not overlaps(tmp_path / "store", tmp_path / "store2")


@pytest.mark.parametrize(
    ("old", "new"), [(b"\x00\x00\xe0\x40", bytes(4)), (b"21600", b"21601"), (b"checksum", b"checksun")]
)
def test_damage_to_arrays_or_to_their_header_is_noticed(tmp_path, old, new):
    arrays = {"weight": np.arange(12, dtype="f4").reshape(3, 4).T, "count": np.array(3), "none": np.zeros(0)}
    write_tensors(tmp_path / "file", {"step": 21600}, arrays)
    header, found = read_tensors(tmp_path / "file")
    assert header["step"] == 21600
    np.testing.assert_equal(found, arrays)
    (tmp_path / "file").write_bytes((tmp_path / "file").read_bytes().replace(old, new))
    with pytest.raises(Damaged, match="checksum"):
        read_tensors(tmp_path / "file")


def test_a_header_too_long_for_safetensors_is_stored_as_an_array(tmp_path):
    """That of a curvilinear grid of four million cells."""
    grid = Grid(
        np.arange(2000.0), np.arange(2000.0), centres=np.random.default_rng(0).random((2, 2000, 2000))
    )
    write_tensors(tmp_path / "model", {"grid": grid.to_json(), "more": "x" * 20_000_000}, {"a": np.ones(2)})
    header, arrays = read_tensors(tmp_path / "model")
    assert list(arrays) == ["a"] and np.array_equal(Grid.from_json(header["grid"]).centres, grid.centres)
