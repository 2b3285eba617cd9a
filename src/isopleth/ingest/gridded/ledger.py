"""What a store remembers of its inputs, so that bringing it up to date opens only the files that are new."""

import dataclasses
import functools
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.digests import HashCache, digest
from isopleth.files import atomic, read_json, sha256
from isopleth.ingest.gridded.file_variables import FileVariable, Mesh

FOLDER = ".ingest"


@functools.cache
def code_hash() -> str:
    """What was read by other code may have been read differently, so it is not reused."""
    package = Path(__file__).parents[2]
    folders = (package / "ingest" / "gridded", package / "ingest", package / "data")
    return digest([sha256(module) for folder in folders for module in sorted(folder.glob("*.py"))])


def known_inputs(store: Path) -> dict[str, str]:
    """The files from which a store was made, with their hashes."""
    try:
        return dict(read_json(store / FOLDER / "manifest.json")["inputs"])
    except (OSError, ValueError, KeyError):
        return {}


class Ledger:
    """Answers by key: JSON values, arrays, meshes and variables. Equal arrays and meshes are held once.

    Only the answers that were asked for in this run are saved, so the ledger does not grow.
    """

    def __init__(self, *folders: Path) -> None:
        self._known: dict[str, Any] = {}
        self._used: dict[str, Any] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._meshes: dict[str, Mesh] = {}
        self.hashes = HashCache(*(folder / FOLDER / "hashes.json" for folder in folders))
        for folder in folders:
            self._load(folder / FOLDER / "ledger.npz")

    def _load(self, path: Path) -> None:
        try:
            with np.load(path) as saved:
                arrays = dict(saved)
            content = json.loads(arrays.pop("content").tobytes())
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return  # the answers are worked out again
        if content["code"] == code_hash():
            self._known |= content["answers"]
            self._arrays |= arrays

    def save(self, folder: Path) -> None:
        self.hashes.save(folder / FOLDER / "hashes.json")
        text = json.dumps({"code": code_hash(), "answers": self._used})
        arrays: dict[str, Any] = {key: self._arrays[key] for key in _arrays_in(self._used)}
        with atomic(folder / FOLDER / "ledger.npz") as scratch, scratch.open("wb") as stream:
            np.savez(stream, content=np.frombuffer(text.encode(), np.uint8), **arrays)

    def __contains__(self, key: str) -> bool:
        return key in self._known

    def recall(self, key: str, work_out: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = self._encode(work_out())
        self._used[key] = self._known[key]
        return self._decode(self._known[key])

    def _encode(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            key = digest(value)
            self._arrays.setdefault(key, value)
            return {"$array": key}
        if isinstance(value, Mesh | FileVariable):
            content = {f.name: self._encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return {"$mesh" if isinstance(value, Mesh) else "$variable": content}
        if isinstance(value, list | tuple):
            return [self._encode(item) for item in value]
        return value

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(self._decode(item) for item in value)
        match value:
            case {"$array": key}:
                return self._arrays[key]
            case {"$variable": content}:
                return FileVariable(**{name: self._decode(item) for name, item in content.items()})
            case {"$mesh": content}:
                mesh = Mesh(**{name: self._decode(item) for name, item in content.items()})
                return self._meshes.setdefault(digest(content), mesh)
        return value


def _arrays_in(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [value["$array"]] if "$array" in value else _arrays_in(list(value.values()))
    if isinstance(value, list):
        return [key for item in value for key in _arrays_in(item)]
    return []
