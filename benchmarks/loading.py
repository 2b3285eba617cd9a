"""What it takes to prepare FuXi-DA's samples at their published size, with one thread and with two."""

import time
from dataclasses import replace
from itertools import islice

from benchmarks.harness import Bench, Result, compare, ours
from benchmarks.training import CONFIGS, prepared, run_of
from isopleth.allocator import keep_freed_memory
from isopleth.assimilation.samples import Assimilation
from isopleth.prefetch import Prefetcher
from isopleth.training.sampling import training_samples

WARMING, BATCHES = 8, 24  # each thread first grows a heap of its own, which a long training does once
_CPU = {"gpus": 0, "threads": 1}
_SMALL = {"network": {"width": 2}, "train": {"steps": 1, "tile": 32}, "compute": _CPU}


def load(job: str, threads: int) -> Result:
    """As the training loop does, with the count of the loss's terms. The stores are too large to be held in memory."""
    keep_freed_memory()
    task = Assimilation(run := run_of(job))
    size = run.model.train.batch_size

    def make(step: int) -> float:
        batch = task.batch("train", *training_samples(run.seed, step, size, task.size("train")))
        return task.loss.counts(batch).sum()

    batches = Prefetcher(make, range(WARMING + BATCHES + threads + 2), threads)
    sum(islice(batches, WARMING))
    wall, cpu = time.perf_counter(), time.process_time()
    counted = sum(islice(batches, BATCHES))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    batches.close()
    return {"seconds": wall, "cpu_seconds_a_sample": cpu / (BATCHES * size), "counted": counted}


def _same(mine: Result, theirs: Result) -> None:
    assert mine["counted"] == theirs["counted"]


def loaders(bench: Bench) -> Result:
    """No network's width changes a batch, so they are narrow, and on the CPU."""
    narrow = {"network": {"width": 2, "detail": 0}, "start": "none"}
    bench = replace(bench, work=bench.folder("loaders"))
    job = prepared(
        bench, CONFIGS / "gpu.yaml", "fuxi_da", others={"forecast": _SMALL}, **narrow, compute=_CPU
    )
    return compare(lambda: ours(load, job, 2, cores=2), lambda: ours(load, job, 1, cores=2), _same)
