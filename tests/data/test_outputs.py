"""The guard of commands' outputs, and Ctrl-C within it."""

import errno
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from xarray.backends.locks import CombinedLock, SerializableLock

from isopleth import IsoplethError
from isopleth.files import atomic
from isopleth.outputs import guard_output


def write(out, text, **options):
    with guard_output(out, **options), atomic(out) as scratch:
        scratch.write_text(text)


def test_a_second_writer_is_refused_by_any_name_while_the_first_may_nest(tmp_path):
    out = tmp_path / "out.nc"
    (tmp_path / "link").symlink_to(tmp_path)
    with guard_output(out), ThreadPoolExecutor(1) as other:
        with pytest.raises(IsoplethError, match="Another command is writing"):
            other.submit(write, tmp_path / "link/out.nc", "second", overwrite=True).result()
        other.submit(write, tmp_path / "other.nc", "other").result()
        write(out, "first")
    with pytest.raises(IsoplethError, match="already exists"):
        write(out, "second")
    assert out.read_text() == "first"
    write(out, "third", overwrite=True)
    assert out.read_text() == "third"
    assert {path.name for path in tmp_path.iterdir()} == {"link", "out.nc", "other.nc"}


def test_of_many_writers_at_once_one_succeeds(tmp_path):
    for attempt in range(20):
        out = tmp_path / f"{attempt}.nc"
        with ThreadPoolExecutor(4) as pool:
            writers = [pool.submit(write, out, str(number)) for number in range(4)]
        winners = [str(number) for number, writer in enumerate(writers) if not writer.exception()]
        assert winners == [out.read_text()]


def test_a_killed_writers_lock_file_stops_nobody(tmp_path):
    (tmp_path / ".out.nc.lock").touch()
    write(tmp_path / "out.nc", "new")
    assert [path.name for path in tmp_path.iterdir()] == ["out.nc"]


def test_overwrite_replaces_neither_an_input_nor_a_folder_of_other_things(tmp_path):
    (tmp_path / "mine.zarr").mkdir()
    (tmp_path / "in.nc").touch()
    with pytest.raises(IsoplethError, match="holds something else"):
        write(tmp_path / "mine.zarr", "", overwrite=True)
    with pytest.raises(IsoplethError, match="would write over the input"):
        write(tmp_path / "in.nc", "", inputs=[tmp_path / "in.nc"], overwrite=True)


@pytest.mark.parametrize(
    ("number", "message"),
    [(errno.ENOSPC, r"out\.nc was not written: No space"), (errno.EIO, r"in\.nc cannot be read")],
)
def test_a_reader_that_finds_the_disk_full_does_not_blame_its_input(tmp_path, number, message):
    with pytest.raises(IsoplethError, match=message), guard_output(tmp_path / "new/folder/out.nc"):
        try:
            raise OSError(number, os.strerror(number))
        except OSError:
            raise IsoplethError("in.nc cannot be read.") from None
    assert not list(tmp_path.iterdir())


def test_a_failure_leaves_a_linked_file_as_it_was(tmp_path):
    (tmp_path / "chunk").write_text("whole")
    with pytest.raises(ValueError, match="a bug"), atomic(tmp_path / "out") as scratch:
        scratch.hardlink_to(tmp_path / "chunk")
        raise ValueError("a bug")
    assert (tmp_path / "chunk").stat().st_size == len("whole")


def test_ctrl_c_between_two_of_xarrays_locks_leaves_neither_held(tmp_path):
    class InterruptedLock(SerializableLock):
        def acquire(self, *arguments, **options):
            acquired = super().acquire(*arguments, **options)
            signal.raise_signal(signal.SIGINT)
            return acquired

    locks = CombinedLock([InterruptedLock(), InterruptedLock()])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), guard_output(tmp_path / "out.nc"), locks:
            time.sleep(30)
        assert not any(lock.locked() for lock in locks.locks)
    finally:
        signal.signal(signal.SIGINT, before)
