"""Zarr arrays through tensorstore, on which a lost or damaged chunk is an error and never the fill value."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from isopleth.errors import IsoplethError

if TYPE_CHECKING:
    import tensorstore as ts  # imported where it is used, since ingest does without

_started_by: list[int] = []  # the processes that have used tensorstore's threads


def usable_cores() -> int:
    """Under Slurm these are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _threads() -> ts.Context:
    """One pool for the process: tensorstore's workers can crash on a pool that was freed with its array."""
    import tensorstore as ts

    return ts.Context({"data_copy_concurrency": {"limit": usable_cores()}})


def open_array(path: Path) -> ts.TensorStore:
    import tensorstore as ts

    _started_by[:] = [os.getpid()]
    spec = {
        "driver": "zarr3",
        "kvstore": {"driver": "file", "path": str(path.resolve())},
        "fill_missing_data_reads": False,
        "store_data_equal_to_fill_value": True,
        "context": {"cache_pool": {}},  # its own, since another store may since have taken the same path
    }
    return ts.open(spec, context=_threads()).result()


def damaged(store: Path, cause: object) -> IsoplethError:
    return IsoplethError(f"{store} is damaged; make it again. ({cause})")


@contextmanager
def refusing_damage(store: Path) -> Iterator[None]:
    """Name the store when a chunk is lost or fails its checksum, for which Zarr's libraries have no one error."""
    try:
        yield
    except (KeyError, OSError, RuntimeError, ValueError) as error:
        cause = str(error).split(" [")[0]  # tensorstore adds its source lines in brackets
        raise damaged(store, cause) from None


def _forked() -> bool:
    return bool(_started_by) and _started_by != [os.getpid()]


class ArrayReader:
    """One array of a store. After a fork, as in a DataLoader's worker, tensorstore would abort, so zarr reads."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayReader, (self.path,)

    @cached_property
    def _fast(self) -> ts.TensorStore:
        return open_array(self.path)

    @cached_property
    def _plain(self) -> Any:
        import zarr

        array = zarr.open_array(self.path, mode="r")
        needed = math.prod(np.ceil(np.divide(array.shape, array.shards or array.chunks)))
        if sum(file.is_file() for file in self.path.glob("c/**/*")) < needed:
            raise ValueError(f"{self.path.name} has lost a chunk")
        return array

    def read(self, key: Any = ...) -> np.ndarray:
        """Each array in `key` indexes its own axis."""
        with refusing_damage(self.path.parent):
            if _forked():
                return self._plain.oindex[key]
            return self._fast.oindex[key].read().result()

    def read_into(self, parts: Sequence[tuple[np.ndarray, Any]]) -> None:
        """Fill each of some arrays from its key, all at once."""
        import tensorstore as ts

        with refusing_damage(self.path.parent):
            if _forked():
                for out, key in parts:
                    out[...] = self._plain.oindex[key]
                return
            reads = [ts.array(out, copy=False).write(self._fast.oindex[key]) for out, key in parts]
            for read in reads:
                read.result()
