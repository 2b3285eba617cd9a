"""The processes that train together: what they tell each other, and how they notice a death."""

import contextlib
import gc
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from isopleth.training.topology import Topology, meeting_point

BEAT = 0.5  # seconds between a rank's signs of life
SILENCE = 25  # seconds without one, after which it counts as dead
PATIENCE = timedelta(hours=2)  # for a live rank, which may be compiling or fitting a baseline


class Ranks:
    """This process among the others. Gradients go by NCCL or gloo; all else goes by gloo, on the host."""

    def __init__(self, topology: Topology, device: torch.device) -> None:
        self.rank = topology.rank
        self.world_size = topology.world_size
        self.device = device
        self.first = topology.rank == 0
        self._leaving = threading.Event()
        self._failing = threading.Lock()
        self._watcher: threading.Thread | None = None
        self.hosts = [os.environ.get("SLURMD_NODENAME") or socket.gethostname()]
        if self.world_size == 1:
            return
        host, port = meeting_point()
        os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, rank=self.rank, world_size=self.world_size, timeout=PATIENCE)
        # A connection of its own, since a blocked collective may hold the group's.
        connection = dist.TCPStore(host, port, timeout=timedelta(seconds=SILENCE))
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = dist.PrefixStore(f"isopleth-{attempt}", connection)
        self.hosts = self.gather(self.hosts[0])

    def sum(self, values: Tensor) -> Tensor:
        """Add a host tensor over the ranks, in place."""
        if self.world_size > 1:
            dist.all_reduce(values)
        return values

    def start_sum(self, values: Tensor) -> Callable[[], object]:
        """Start `sum` in the background. `values` hold the result once the returned function has returned."""
        work = dist.all_reduce(values, async_op=True) if self.world_size > 1 else None
        return work.wait if work else lambda: None

    def any(self, flag: bool) -> bool:
        return bool(self.sum(torch.tensor([int(flag)])))

    def gather(self, value: Any) -> list[Any]:
        """Every rank's JSON value, in the order of the ranks."""
        encoded = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        sizes = torch.zeros(self.world_size, dtype=torch.int64)
        sizes[self.rank] = len(encoded)
        table = torch.zeros(self.world_size, int(self.sum(sizes).max()), dtype=torch.uint8)
        table[self.rank, : len(encoded)] = encoded
        return [
            json.loads(row[:size].numpy().tobytes()) for row, size in zip(self.sum(table), sizes, strict=True)
        ]

    def from_first(self, make: Callable[[], Any]) -> Any:
        """What `make` returns on rank 0, which alone calls it."""
        return self.gather(make() if self.first else None)[0]

    def watch(self, on_death: Callable[[str], None]) -> None:
        """From now on show signs of life, and call `on_death` if the next rank's stop."""
        if self.world_size > 1:
            self._watcher = threading.Thread(target=self._watch, args=(on_death,), name="ranks", daemon=True)
            self._watcher.start()

    def _watch(self, on_death: Callable[[str], None]) -> None:
        neighbour = (self.rank + 1) % self.world_size
        last = -1
        missed = 0
        try:
            # Missed beats are counted, not timed, so that a job suspended as a whole survives.
            while missed * BEAT < SILENCE:
                self._store.add(f"beats/{self.rank}", 1)
                if self._store.check(["reported"]) and not self._failing.locked():
                    self._store.add("left", 1)
                    os._exit(1)  # NCCL would leave this rank waiting for the one that failed
                beats = self._store.add(f"beats/{neighbour}", 0)
                missed = missed + 1 if beats == last else 0
                last = beats
                if self._leaving.wait(BEAT):
                    return
        except RuntimeError:  # the store went down with its host
            neighbour = 0
        if not self._leaving.is_set():
            on_death(self._obituary(neighbour))

    def find_dead(self) -> str | None:
        """After an error that a lost peer could explain: a message naming the rank that is gone, if one is."""
        if self.world_size == 1:
            return None
        try:
            others = [rank for rank in range(self.world_size) if rank != self.rank]
            silent = {rank: self._store.add(f"beats/{rank}", 0) for rank in others}
            for _ in range(8):
                time.sleep(BEAT)
                silent = {rank: n for rank, n in silent.items() if self._store.add(f"beats/{rank}", 0) == n}
                if not silent:
                    return None
        except RuntimeError:
            return self._obituary(0)
        return self._obituary(min(silent))

    def _obituary(self, rank: int) -> str:
        return (
            f"Rank {rank} on {self.hosts[rank]} died or stopped answering. If nothing above says why, "
            "it may have run out of memory. Run again to go on from the last checkpoint."
        )

    def report_once(self, report: Callable[[], None]) -> None:
        """Of all ranks that fail, the first calls `report`, and the others wait until it has."""
        self._failing.acquire()  # never released: the process ends next, and its other thread must wait
        try:
            first = self._store.add("failures", 1) == 1
        except RuntimeError:
            first = self.rank <= 1  # the store is gone, so nobody can be told who reports
        if first:
            report()
        with contextlib.suppress(RuntimeError):
            if first:
                self._store.set("reported", "1")
                # This rank may host the store, and the others would take its loss for a new failure.
                self._await(lambda: self._store.add("left", 0) >= self.world_size - 1, 6 * BEAT)
            else:
                self._await(lambda: self._store.check(["reported"]), 2 * SILENCE)
                self._store.add("left", 1)

    @staticmethod
    def _await(condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            time.sleep(BEAT / 5)

    def leave(self) -> None:
        """End together, once rank 0 has written everything."""
        if self._watcher:
            gc.collect()  # DDP can hang if it outlives its process group
            self.any(False)
            self._leaving.set()
            self._watcher.join()
            self.any(False)  # no rank may close the store while another still watches it
            dist.destroy_process_group()
