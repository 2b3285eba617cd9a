"""Zarr as an input, on disk or over a network. A chunk that is lost never becomes fill values."""

import asyncio
import functools
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import xarray as xr
from zarr.abc.store import Store

from isopleth.config.grids import GridSource
from isopleth.config.inputs import is_url
from isopleth.errors import IsoplethError
from isopleth.files import read_json
from isopleth.remote import Remote


class _Folder:
    """A local store, read as a `Remote` is."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def fault(self, cause: str) -> IsoplethError:
        return IsoplethError(f"{self.path}: {cause}.")

    def read(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        if not (self.path / key).is_file():
            return None
        with (self.path / key).open("rb") as file:
            file.seek(start or 0, os.SEEK_END if (start or 0) < 0 else os.SEEK_SET)
            return file.read(-1 if end is None else end - file.tell())

    def names(self, key: str = "") -> list[str]:
        return sorted(entry.name for entry in (self.path / key).iterdir())


class _StrictStore(Store):
    """Zarr takes an absent chunk for fill values; in `dense` arrays it is an error.

    It wraps none of Zarr's stores, whose faster ways to read would go round `get`.
    """

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, remote: Remote | _Folder) -> None:
        super().__init__(read_only=True)
        self.remote = remote
        # Each array's number of chunks along its first axis, if it fills with NaN.
        self.dense: dict[str, int] = {}
        self._masked = functools.cache(self._is_masked)

    def _is_masked(self, before: str, after: str, count: int) -> bool:
        """Writers leave out a tile that is missing throughout, such as the sea in a product for land."""
        return count > 1 and all(
            self.remote.read(f"{before}{k}{after}") is None for k in {0, count // 2, count - 1}
        )

    def _read(self, key: str, start: int | None, end: int | None) -> bytes | None:
        value = self.remote.read(key, start, end)
        chunk = re.fullmatch(r"(([^/]+)/(?:c[/.])?)\d+(.*)", key)
        if value is not None or chunk is None:
            return value
        before, array, after = chunk.groups()
        if array in self.dense and not self._masked(before, after, self.dense[array]):
            raise self.remote.fault(
                f"cannot read {key}: it is absent. If the store leaves out empty chunks on purpose, set `sparse` "
                "(--sparse)"
            )
        return None

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        start = getattr(byte_range, "start", getattr(byte_range, "offset", -getattr(byte_range, "suffix", 0)))
        value = await asyncio.to_thread(self._read, key, start or None, getattr(byte_range, "end", None))
        return None if value is None else prototype.buffer.from_bytes(value)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self.remote.names, prefix):
            yield name

    def _unused(self, *_: Any) -> Any:
        raise NotImplementedError

    get_partial_values = exists = set = delete = list = list_prefix = _unused  # type: ignore[assignment]


def _chunks_in_time(variable: xr.Variable) -> int:
    fill = variable.encoding.get("fill_value", variable.encoding.get("_FillValue"))
    missing = fill is not None and (fill != fill or fill == variable.encoding.get("_FillValue"))
    length = (variable.encoding.get("shards") or variable.encoding["chunks"])[0]
    return -(-variable.shape[0] // length) if missing and variable.ndim > 2 else 0


def _is_our_store(file: str) -> bool:
    root = Path(file, "zarr.json")
    if is_url(file) or not root.is_file():
        return False
    return read_json(root).get("attributes", {}).get("isopleth", {}).get("kind") == "grid"


def open_zarr(file: str, source: GridSource) -> xr.Dataset:
    if _is_our_store(file):
        from isopleth.data.dataset import open_store

        return open_store(file)
    store: Any = _StrictStore(Remote(file, source.storage_options) if is_url(file) else _Folder(Path(file)))
    try:  # nothing is loaded, so that sizes can be checked first
        lazily: dict[str, Any] = {"cache": False, "create_default_indexes": False}
        dataset = xr.open_dataset(store, engine="zarr", decode_times=False, decode_timedelta=False, **lazily)
    except (FileNotFoundError, KeyError, ValueError) as error:
        if is_url(file):
            store.remote.state()  # says if access is denied, or nothing is there
        raise store.remote.fault(
            f"it cannot be opened ({error}). Over HTTP, Zarr needs consolidated metadata"
        ) from None
    if not source.sparse:
        store.dense = {str(name): _chunks_in_time(v) for name, v in dataset.variables.items() if v.size > 1}
    return dataset
