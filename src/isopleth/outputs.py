"""The guard of every command's output: it replaces no input, nobody else's file and no other command's work."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from isopleth.errors import IsoplethError
from isopleth.files import NO_ROOM, causes, overlaps, try_lock
from isopleth.interrupts import safe_interrupts

_locked_outputs: ContextVar[frozenset[Path]] = ContextVar("locked_outputs", default=frozenset())


@contextmanager
def guard_output(
    out: Path,
    inputs: Iterable[Path | str] = (),
    *,
    overwrite: bool = False,
    replaceable: Callable[[Path], bool] = Path.is_file,
    wait_seconds: float = 0,
) -> Iterator[None]:
    """Within this block, `out` may be read and replaced, and any other command that would write it is refused.

    An existing `out` needs `overwrite`, and is refused even then unless it is `replaceable`. A lack of room
    within the block is reported as that. Guards of one output may be nested. Write it with `files.atomic`.
    Another command's guard is waited for, up to `wait_seconds`.
    """
    for path in map(Path, inputs):
        if overlaps(out, path):
            raise IsoplethError(f"The output {out} would write over the input {path}. Choose another output.")
    with safe_interrupts(), _naming_a_full_disk(out), _locked(out, wait_seconds):
        if out.exists() and not replaceable(out):
            raise IsoplethError(f"{out} holds something else, so it is not replaced. Choose another output.")
        if out.exists() and not overwrite:
            raise IsoplethError(f"{out} already exists. Pass --overwrite to replace it.")
        yield


@contextmanager
def _locked(out: Path, wait_seconds: float) -> Iterator[None]:
    """Hold a hidden lock file beside `out`, and afterwards leave neither it nor a folder that was made for it."""
    target = out.resolve()
    if target in _locked_outputs.get():
        yield
        return
    lock_file = target.with_name(f".{target.name}.lock")
    new_folders = [folder for folder in target.parents if not folder.exists()]
    with ExitStack() as held:
        held.callback(_remove_if_empty, new_folders)
        try:
            deadline = time.monotonic() + wait_seconds
            is_ours = _take_lock(lock_file, held)
            while not is_ours and time.monotonic() < deadline:
                time.sleep(0.05)
                is_ours = _take_lock(lock_file, held)
        except OSError as error:
            raise IsoplethError(f"{out} cannot be written: {error.strerror}.") from None
        if not is_ours:
            raise IsoplethError(f"Another command is writing {out}. Wait for it to end.")
        held.callback(_locked_outputs.reset, _locked_outputs.set(_locked_outputs.get() | {target}))
        yield


def _take_lock(lock_file: Path, held: ExitStack) -> bool:
    """Take the lock if it is free. Its file is deleted when `held` closes."""
    while True:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as attempt:
            # While it is open, no later file of that name can have the same inode.
            descriptor = os.open(lock_file, os.O_RDONLY | os.O_CREAT, 0o666)
            attempt.callback(os.close, descriptor)
            if not try_lock(lock_file, attempt):
                return False
            with suppress(FileNotFoundError):  # its last holder may have deleted it meanwhile
                if os.path.samestat(os.fstat(descriptor), lock_file.stat()):
                    held.enter_context(attempt.pop_all())
                    held.callback(_remove_lock_file, lock_file)
                    return True


def _remove_lock_file(lock_file: Path) -> None:
    with suppress(OSError):  # it may be another user's, in a shared folder
        lock_file.unlink()


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def _naming_a_full_disk(out: Path) -> Iterator[None]:
    """Inputs are unpacked and converted beside the output, so a reader may be the first to find the disk full."""
    try:
        yield
    except Exception as error:
        refusals = [cause for cause in causes(error) if isinstance(cause, OSError) and cause.errno in NO_ROOM]
        if not refusals:
            raise
        reason = refusals[0].strerror
        place = Path(refusals[0].filename or out).resolve()
        if not place.is_relative_to(out.resolve().parent):
            reason = f"{reason} in {place.parent}"
        raise IsoplethError(f"{out} was not written: {reason}. Make room, and run again.") from None
