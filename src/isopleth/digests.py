"""Hashes of values and of files, and the cache that spares a file from being read twice."""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from isopleth.files import read_json, sha256, write_json


def digest(*parts: Any) -> str:
    """The SHA-256 of arrays and of JSON content, whatever the order of its keys."""
    total = hashlib.sha256()
    for part in parts:
        if getattr(part, "ndim", 0):
            total.update(f"{part.dtype}{part.shape}".encode() + part.tobytes())
        else:
            total.update(json.dumps(part, sort_keys=True, default=str).encode())
    return total.hexdigest()


def files_under(path: Path) -> list[Path]:
    """The file itself, or a folder's files but for hidden ones that are no part of a Zarr store."""
    if not path.is_dir():
        return [path] if path.exists() else []
    shown = (entry for entry in path.iterdir() if entry.name[0] != "." or entry.name[1:2] == "z")
    return [file for entry in sorted(shown) for file in files_under(entry)]


def _stamp(path: Path) -> list[int]:
    stat = path.stat()
    return [stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino]


class HashCache:
    """Remembers what was worked out from a file for as long as its size, times and inode stay the same.

    The change time is among them, which no tool can set back, so an edit under an older mtime is seen.
    """

    def __init__(self, *saved: Path) -> None:
        self.known: dict[str, Any] = {}
        self._used: dict[str, Any] = {}
        for path in saved:
            with suppress(OSError, ValueError):  # the answers are worked out again
                self.known |= read_json(path)

    def save(self, path: Path) -> None:
        # A file changed in the clock tick in which it was read could change again unseen, so it is not kept.
        settled = time.time_ns() - 2 * 10**9
        write_json(path, {name: entry for name, entry in self._used.items() if entry[0][0] < settled})

    def recall(self, path: Path, read: Callable[[Path], Any], version: str = "") -> Any:
        """`read(path)`, which must give JSON content. Answers that another `version` of it gave do not count."""
        name = f"{read.__name__}{version} {path}"
        if name not in self._used:
            stamp = _stamp(path)
            entry = self.known.get(name)
            self._used[name] = entry if entry and entry[0] == stamp else [stamp, read(path)]
        return self._used[name][1]

    def knows(self, file: Path) -> bool:
        """Whether `content` would answer without reading the file."""
        name = f"{sha256.__name__} {file}"
        return name in self._used or (name in self.known and self.known[name][0] == _stamp(file))

    def content(self, path: Path) -> str:
        """The hash of a file's bytes, or of all the files in a Zarr store."""
        if not path.is_dir():
            return self.recall(path, sha256)
        return digest({str(file.relative_to(path)): self.content(file) for file in files_under(path)})
