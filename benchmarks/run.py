"""python -m benchmarks.run [WORK...] [--data DIR]: time Isopleth against its peers, into results/bench.json."""

import argparse
import json
import multiprocessing
import os
import pkgutil
import platform
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from benchmarks.harness import PEERS, ROOT, Bench, Result
from isopleth.files import read_json, write_json

PLAIN_LOOP = "the same network and loss in a plain eager fp32 loop with a DataLoader"
COMPILED_LOOP = "that loop with torch.compile, autocast and a fused optimiser"

# The function that measures each piece of work, its peer, and the ratio that it should reach.
ROWS = {
    "read": ("stores:read", "anemoi-datasets", 5),
    "ingest": ("stores:ingest", "anemoi-datasets create", 5),
    "ingest_stations": ("station_files:ingest_stations", "pandas.read_csv of each file, and a sort", 0.33),
    "train_fuxi_da": ("training:train_fuxi_da", PLAIN_LOOP, 1.5),
    "train_geoan": ("training:train_geoan", PLAIN_LOOP, 1.5),
    "train_fuxi_da_compiled": ("training:train_fuxi_da_compiled", COMPILED_LOOP, 1),
    "train_geoan_compiled": ("training:train_geoan_compiled", COMPILED_LOOP, 1),
    "ddp": ("training:ddp", "one rank, one thread", 1.7),
    "analyse": ("skill:analyse", "gridpp", 5),
    "analyse_dense": ("skill:analyse_dense", "gridpp", 5),
    "loaders": ("loading:loaders", "one thread", 1.2),
    "time_to_skill": ("time_to_skill:time_to_skill", "spandrel SwinIR with the same first guess", 10),
    "train_gpu": ("training:train_gpu", PLAIN_LOOP, 2.5),
}
# These need one core, so two groups run side by side, the longest first. A group's rows share files.
GROUPS = [
    ("analyse", "analyse_dense"),
    ("train_fuxi_da", "train_geoan", "train_fuxi_da_compiled", "train_geoan_compiled"),
    ("time_to_skill",),
    ("ingest", "read", "ingest_stations"),
]
NEEDS_DATA = {"ingest", "analyse", "time_to_skill"}
FAILED = "it failed"
PACKAGES = {"isopleth", "torch", "numpy", "zarr", "tensorstore", "anemoi-datasets", "gridpp", "spandrel"}


def _versions(python: Path | str) -> dict[str, str]:
    if not Path(python).exists():
        return {}
    listed = subprocess.run(
        [python, "-m", "pip", "list", "--format=json"], capture_output=True, check=True
    ).stdout
    return {entry["name"]: entry["version"] for entry in json.loads(listed) if entry["name"] in PACKAGES}


def _measure(bench: Bench, works: Sequence[str]) -> dict[str, Result]:
    rows = {}
    for work in works:
        started = time.perf_counter()
        if work in NEEDS_DATA and not (bench.data / "europe").is_dir():
            rows[work] = {"reason": "the real data is absent; name its folder with --data"}
        else:
            try:
                rows[work] = pkgutil.resolve_name(f"benchmarks.{ROWS[work][0]}")(bench)
            except Exception:  # the other rows took minutes, and are kept
                traceback.print_exc()
                rows[work] = {"reason": FAILED}
        rows[work]["row_seconds"] = time.perf_counter() - started
    return rows


def _claim(cores: "multiprocessing.SimpleQueue[int]") -> None:
    os.sched_setaffinity(0, [cores.get()])


def _measure_all(bench: Bench, works: Sequence[str]) -> Iterator[tuple[str, Result]]:
    """Both sides of a row use the same core. Rows that are in no group have the machine to themselves."""
    spawn, lanes = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))[:2]
    free = spawn.SimpleQueue()
    for core in lanes:
        free.put(core)
    with ProcessPoolExecutor(len(lanes), spawn, _claim, (free,)) as pool:
        groups = [pool.submit(_measure, bench, [work for work in group if work in works]) for group in GROUPS]
        for group in as_completed(groups):
            yield from group.result().items()
    for work in works:
        if not any(work in group for group in GROUPS):
            yield from _measure(bench, [work]).items()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--data", type=Path, default=os.environ.get("ISOPLETH_TEST_DATA", ROOT / "data"))
    arguments = parser.parse_args()
    if unknown := set(arguments.work) - set(ROWS):
        parser.error(f"there is no benchmark '{unknown.pop()}'")
    bench, out = Bench(arguments.data.resolve(), ROOT / "results/bench"), ROOT / "results/bench.json"
    setting = {
        "versions": _versions(sys.executable),
        "peer_versions": _versions(PEERS / "python"),
        "machine": f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}",
    }
    rows = {
        work: {"work": work, "peer": peer, "ratio": None, "target": target}
        for work, (_, peer, target) in ROWS.items()
    }
    earlier = {row["work"]: row for row in read_json(out)} if arguments.work and out.exists() else {}
    results = rows | earlier
    for work, found in _measure_all(bench, arguments.work or list(ROWS)):
        results[work] = row = rows[work] | found | setting
        write_json(out, list(results.values()))
        shown = f"not measured: {found['reason']}" if row["ratio"] is None else f"{row['ratio']:.2f}×"
        print(f"{work:22} {shown} (target {row['target']}×)", flush=True)
    sys.exit(any(row.get("reason") == FAILED for row in results.values()))


if __name__ == "__main__":
    main()
