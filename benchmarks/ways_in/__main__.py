"""python -m benchmarks.ways_in [WAY...]: CPU seconds of each way in and of its peer, into results/ways_in.json."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import isopleth
from benchmarks.harness import ROOT, process
from benchmarks.ways_in import inputs, peers
from isopleth.files import remove, write_json

DOWNSCALER, FORECAST, ANALYSIS = (
    inputs.model_file(Path(), name) for name in ("downscaler", "forecast", "analysis")
)
DECEMBER = ("2020-12-01", "2020-12-31")
MOST_TURNS = 5
ENOUGH_SECONDS = 10  # of both sides, after which no further turn begins


class Way(NamedTuple):
    """`peers` has a function of the way's name."""

    command: str | None
    function: Callable[[], Any] | None


WAYS = {
    "inspect": Way("inspect truth.nc", None),
    "ingest": Way("ingest truth.nc --out out.zarr", None),
    "open_store": Way(None, lambda: isopleth.open_store("study/data/truth.zarr").load()),
    "score": Way("score guess.nc --truth truth.nc --out out", lambda: isopleth.score("guess.nc", "truth.nc")),
    "score_members": Way(
        "score members.nc --truth truth.nc --out out", lambda: isopleth.score("members.nc", "truth.nc")
    ),
    "score_stations": Way(
        "score guess.nc --truth stations.nc --out out", lambda: isopleth.score("guess.nc", "stations.nc")
    ),
    "downscale": Way(
        f"downscale {DOWNSCALER} --input coarse.nc --out out.nc",
        lambda: isopleth.downscale(DOWNSCALER, "coarse.nc"),
    ),
    "downscale_over": Way(
        f"downscale {DOWNSCALER} --input coarse.nc --over areas.geojson --out out.csv",
        lambda: isopleth.downscale(DOWNSCALER, "coarse.nc", over="areas.geojson"),
    ),
    "downscale_projection": Way(
        f"downscale {DOWNSCALER} --input future.nc --historical coarse.nc --out out.nc",
        lambda: isopleth.downscale(DOWNSCALER, "future.nc", historical="coarse.nc"),
    ),
    "forecast": Way(
        f"forecast {FORECAST} --initial truth.nc --steps 4 --period {' '.join(DECEMBER)} --out out.nc",
        lambda: isopleth.forecast(FORECAST, "truth.nc", 4, period=DECEMBER),
    ),
    "assimilate": Way(
        f"assimilate {ANALYSIS} --background guess.nc --observations stations.nc --period {' '.join(DECEMBER)} "
        "--no-memory --out out.nc",
        lambda: isopleth.assimilate(ANALYSIS, "guess.nc", "stations.nc", period=DECEMBER),
    ),
}


def _cleared(folder: Path) -> Path:
    for path in folder.glob("out*"):
        remove(path)
    return folder


def _in_a_process(folder: Path, *arguments: str) -> float:
    """With its start and its imports."""
    command = [
        "env",
        "--chdir",
        _cleared(folder),
        f"PYTHONPATH={ROOT}:{ROOT / 'src'}",
        sys.executable,
        *arguments,
    ]
    return process(command)["cpu_seconds"]


def _in_this_process(folder: Path, function: Callable[[], Any]) -> float:
    with contextlib.chdir(_cleared(folder)), contextlib.redirect_stdout(None):
        started = time.process_time()
        function()
        return time.process_time() - started


def _medians(*sides: Callable[[], float]) -> tuple[float, float]:
    """The sides take turns, a few times if they are quick."""
    turns: list[list[float]] = []
    while len(turns) < MOST_TURNS and np.sum(turns) < ENOUGH_SECONDS:
        turns.append([side() for side in sides])
    ours, theirs = np.median(turns, 0).tolist()
    return ours, theirs


def measure(name: str, folder: Path, small: Path) -> dict[str, tuple[float, float]]:
    """By interface, our time and the peer's. A function first runs on the small input, so imports are not timed."""
    way = WAYS[name]
    seconds = {}
    if way.command:
        as_script = f"from benchmarks.ways_in.peers import {name}, save; save({name}())"
        ours = partial(_in_a_process, folder, "-m", "isopleth", *way.command.split())
        seconds["command"] = _medians(ours, partial(_in_a_process, folder, "-c", as_script))
    if way.function:
        sides = way.function, getattr(peers, name)
        list(map(partial(_in_this_process, small), sides))
        seconds["python"] = _medians(*(partial(_in_this_process, folder, side) for side in sides))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", nargs="*", help=f"any of {', '.join(WAYS)}; all by default")
    parser.add_argument("--size", choices=inputs.SIZES)
    arguments = parser.parse_args()
    folders = {size: ROOT / "results/bench/ways_in" / size for size in inputs.SIZES}
    rows = []
    for size in [arguments.size] if arguments.size else inputs.SIZES:
        for needed in dict.fromkeys(("small", size)):
            folders[needed].mkdir(parents=True, exist_ok=True)
            inputs.prepare(inputs.SIZES[needed], folders[needed])
        for name in arguments.way or WAYS:
            for interface, (ours, theirs) in measure(name, folders[size], folders["small"]).items():
                rows.append({"way": name, "size": size, "interface": interface, "ours": ours, "peer": theirs})
                print(
                    f"{name:22}{size:7}{interface:9}{ours:7.2f} s{theirs:7.2f} s{theirs / ours:7.2f}×",
                    flush=True,
                )
    write_json(ROOT / "results/ways_in.json", rows)


if __name__ == "__main__":
    main()
