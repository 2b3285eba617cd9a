"""Writing that either finishes or leaves what was there, and the locks and hashes of files."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from isopleth.errors import IsoplethError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# Within a scratch folder.
_LOCK = ".lock"
_REPLACED = ".replaced"
_PROBE = ".probe"


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def link(source: Path | str, target: Path | str) -> None:
    """Give a file a second name, or on a file system that cannot, a copy."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def try_lock(path: Path, held: ExitStack) -> bool:
    """Take the lock if it is free. It lasts until `held` closes or its holder dies, so it is never stale."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)  # NFS locks only what is open for writing
    except PermissionError:
        if not path.exists():
            raise
        descriptor = os.open(path, os.O_RDONLY)  # another user's file, in a shared folder
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    held.callback(os.close, descriptor)
    return True


def sweep(folder: Path, name: str = "") -> None:
    """Delete the scratch folders that killed processes have left in `folder`.

    Some cluster file systems keep locks for each node alone. So another host's scratch goes only if it was
    for the file `name`, which the caller is about to write.
    """
    for entry in folder.glob(".*.partial"):
        target, _, owner = entry.name[1:].rpartition("@")
        if owner.startswith(f"{socket.gethostname()}.") or entry.name.startswith((f".{name}@", f".{name}.")):
            with suppress(OSError), ExitStack() as held:
                if entry.is_file() or try_lock(entry / _LOCK, held):
                    if (entry / _REPLACED).exists() and not (folder / target).exists():
                        (entry / _REPLACED).rename(folder / target)
                    remove(entry)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A hidden folder for the work on `path`. If this process is killed, the next one that writes there removes it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sweep(path.parent, path.name)
    with ExitStack() as held:
        while True:  # another process may sweep the folder away before it is locked
            folder = Path(tempfile.mkdtemp(".partial", f".{path.name}@{socket.gethostname()}.", path.parent))
            with suppress(FileNotFoundError):
                if try_lock(folder / _LOCK, held) and (folder / _LOCK).exists():
                    break
        try:
            yield folder
        except Exception as error:
            *_, first_error = causes(error)
            if not isinstance(first_error, IsoplethError):
                _blame_the_disk(folder, path)
            raise
        finally:
            held.close()  # NFS cannot delete a folder with an open file in it
            shutil.rmtree(folder, ignore_errors=True)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An exception, the one that was being handled when it was raised, and so on back to the first."""
    while error:
        yield error
        error = error.__context__


def _blame_the_disk(folder: Path, path: Path) -> None:
    """HDF5 and tensorstore report a full disk in words of their own. A plain write gives the system's."""
    try:
        sizes = [file.stat().st_size for file in folder.rglob("*") if file.is_file()]
        with (folder / _PROBE).open("wb") as probe:
            probe.seek(max(sizes, default=0))  # so that it also meets a limit on a file's size
            probe.write(bytes(2**24))
    except OSError as error:
        if error.errno in NO_ROOM:
            raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path for a file or folder, which becomes `path` only if the block ends without an error."""
    with scratch_beside(path) as folder:
        yield folder / path.name
        if path.is_dir():
            path.rename(folder / _REPLACED)
        try:
            (folder / path.name).replace(path)
        finally:
            if (folder / _REPLACED).exists() and not path.exists():
                (folder / _REPLACED).rename(path)


def overlaps(first: Path, second: Path) -> bool:
    """Whether two paths are one file, or one lies inside the other, through any links."""
    return _holds(first, second) or _holds(second, first)


def _holds(outer: Path, inner: Path) -> bool:
    if not outer.exists():
        return False
    return any(path.exists() and outer.samefile(path) for path in (inner, *inner.resolve().parents))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, content: Any) -> None:
    """Strict JSON: NaN is an error."""
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
