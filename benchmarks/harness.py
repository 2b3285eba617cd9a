"""Timing two sides of a comparison, each in a process of its own, turn and turn about."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".venv-peers" / "bin"
REPEATS = 3

Result = dict[str, Any]

# A child's peak memory starts from its parent's, so a small process stands between.
_MEASURE = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
wall = time.perf_counter() - started
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
cpu = usage.ru_utime + usage.ru_stime
print(json.dumps({"seconds": wall, "wall_seconds": wall, "cpu_seconds": cpu, "peak_mb": usage.ru_maxrss // 1024}))
"""


@dataclass(frozen=True)
class Bench:
    data: Path  # the real data
    work: Path  # kept between runs, so that stores and models are made once

    def folder(self, name: str) -> Path:
        (self.work / name).mkdir(parents=True, exist_ok=True)
        return self.work / name


def process(command: Sequence[object], cores: int | None = 1) -> Result:
    """Run a command on so many cores. Gives its times and peak memory, and the JSON of its last line."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    threads = {
        name: str(len(allowed)) for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    }
    pinned = ["taskset", "--cpu-list", ",".join(map(str, allowed)), *map(str, command)]
    done = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *pinned],
        cwd=ROOT,
        env=os.environ | threads,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(pinned)} failed:\n{done.stderr[-4000:]}")
    *_, last, measured = ["", *done.stdout.splitlines()]
    return json.loads(measured) | (json.loads(last) if last.startswith("{") else {})


def ours(function: Callable[..., Result], *arguments: object, cores: int | None = 1) -> Result:
    """Call a function of these benchmarks in a new process."""
    name = f"{function.__module__}:{function.__name__}"
    return process(
        [sys.executable, "-m", "benchmarks.harness", name, json.dumps(arguments, default=str)], cores
    )


def peer(script: str, *arguments: object) -> Result:
    """Run a script of benchmarks/peers in the peers' environment."""
    return process([PEERS / "python", ROOT / "benchmarks" / "peers" / script, *arguments])


def compare(
    isopleth: Callable[[], Result],
    other: Callable[[], Result],
    agree: Callable[[Result, Result], None],
    repeats: int = REPEATS,
) -> Result:
    """The ratio of the median `seconds`, interleaved. `agree` raises if a pair of answers differs."""
    pairs = []
    for _ in range(repeats):
        pairs.append((isopleth(), other()))
        agree(*pairs[-1])
    return summarise(*(list(side) for side in zip(*pairs, strict=True)))


def summarise(mine: list[Result], theirs: list[Result]) -> Result:
    def median(runs: list[Result]) -> float:
        return statistics.median(run["seconds"] for run in runs)

    return {"ratio": median(theirs) / median(mine), "isopleth_runs": mine, "peer_runs": theirs}


if __name__ == "__main__":
    import pkgutil

    print(json.dumps(pkgutil.resolve_name(sys.argv[1])(*json.loads(sys.argv[2]))))
