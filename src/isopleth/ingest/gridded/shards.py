"""A store's shards. Each has a receipt that says which times it holds and from what."""

import contextlib
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from isopleth.data.arrays import refusing_damage
from isopleth.files import link, read_json, sha256, write_json
from isopleth.ingest.gridded.ledger import FOLDER
from isopleth.ingest.gridded.plan import StorePlan
from isopleth.ingest.gridded.summary import tally


@dataclass(frozen=True)
class Shard:
    store: Path
    number: int

    @property
    def file(self) -> Path:
        return self.store / "fields" / "c" / str(self.number) / "0" / "0" / "0"

    @property
    def receipt_path(self) -> Path:
        return self.store / FOLDER / "shards" / f"{self.number}.json"

    def receipt(self) -> dict[str, Any]:
        return dict(read_json(self.receipt_path))

    def signatures(self, layout: str, *, trusting: bool) -> np.ndarray:
        """Those of the times that it holds; none if it is absent, damaged, or laid out otherwise.

        A flipped bit changes neither a file's size nor its date, so the file is hashed unless `trusting`.
        """
        with contextlib.suppress(OSError, ValueError, KeyError):
            receipt = self.receipt()
            stat = self.file.stat()
            trusted = trusting and receipt["stat"] == [stat.st_size, stat.st_mtime_ns]
            if receipt["layout"] == layout and (trusted or receipt["sha256"] == sha256(self.file)):
                return np.frombuffer(bytes.fromhex(receipt["signatures"]), "<u8")
        return np.zeros(0, np.uint64)

    def sign(self, receipt: dict[str, Any]) -> None:
        stat = self.file.stat()
        write_json(self.receipt_path, receipt | {"stat": [stat.st_size, stat.st_mtime_ns]})

    def discard(self) -> None:
        self.receipt_path.unlink(missing_ok=True)
        shutil.rmtree(self.file.parents[2], ignore_errors=True)

    def take_over(self, old: "Shard") -> None:
        """Share an unchanged shard with the store that is being replaced."""
        self.discard()
        self.file.parent.mkdir(parents=True)
        link(old.file, self.file)
        self.sign(old.receipt())


def shards_of(store: Path) -> list[Shard]:
    return [Shard(store, int(path.name)) for path in (store / "fields" / "c").glob("[0-9]*")]


class ShardWriter:
    """Fills the shards of `new`. Times that `old` already holds are taken from it, and the rest are read."""

    def __init__(self, plan: StorePlan, layout: str, length: int, old: Path, new: Path) -> None:
        self.plan = plan
        self.layout = layout
        self.length = length
        self.old = old
        self.new = new
        self.signatures = plan.signatures()
        self.shards = [Shard(new, number) for number in range(math.ceil(len(plan.times) / length))]
        self.old_rows = np.full(len(plan.times), -1)
        self._old_shards: dict[bytes, Shard] = {}

    def _rows(self, shard: Shard) -> slice:
        return slice(shard.number * self.length, min((shard.number + 1) * self.length, len(self.plan.times)))

    def reuse(self, *, trusting: bool = False) -> list[Shard]:
        """Keep the shards that a killed run finished, take over unchanged ones, and return the others."""
        order = np.argsort(self.signatures)
        ordered = self.signatures[order]
        for old in shards_of(self.old):
            signatures = old.signatures(self.layout, trusting=trusting)
            self._old_shards[signatures.tobytes()] = old
            at = np.searchsorted(ordered, signatures).clip(max=len(order) - 1)
            unchanged = np.flatnonzero(ordered[at] == signatures)
            self.old_rows[order[at[unchanged]]] = old.number * self.length + unchanged
        if not (self.old / "fields" / "zarr.json").is_file():
            self.old_rows[:] = -1
        for shard in shards_of(self.new):
            if shard.number >= len(self.shards):
                shard.discard()
        left = []
        for shard in self.shards:
            wanted = self.signatures[self._rows(shard)]
            if np.array_equal(shard.signatures(self.layout, trusting=trusting), wanted):
                continue
            if wanted.tobytes() in self._old_shards:
                shard.take_over(self._old_shards[wanted.tobytes()])
            else:
                left.append(shard)
        return left

    def _values(self, rows: slice) -> np.ndarray:
        old = self.old_rows[rows]
        if (old < 0).all():
            return self.plan.read(np.arange(rows.start, rows.stop))
        values = np.empty((len(old), len(self.plan.layers), *self.plan.grid.shape), np.float32)
        reused = np.flatnonzero(old >= 0)
        breaks = np.flatnonzero((np.diff(reused) != 1) | (np.diff(old[reused]) != 1)) + 1
        with refusing_damage(self.old):
            array = zarr.open_array(self.old / "fields", mode="r")
            for run in np.split(reused, breaks):
                values[run[0] : run[-1] + 1] = array[int(old[run[0]]) : int(old[run[-1]]) + 1]
        if len(reused) < len(old):
            values[old < 0] = self.plan.read(rows.start + np.flatnonzero(old < 0))
        return values

    def write(self, shard: Shard) -> None:
        rows = self._rows(shard)
        values = self._values(rows)
        shard.discard()
        with zarr.config.set({"array.write_empty_chunks": True}):  # a reader takes an absent chunk for damage
            zarr.open_array(self.new / "fields", mode="r+")[rows] = values
        signatures = self.signatures[rows].astype("<u8").tobytes().hex()
        receipt = {"layout": self.layout, "sha256": sha256(shard.file), "signatures": signatures}
        shard.sign(receipt | {"tally": tally(values)})
