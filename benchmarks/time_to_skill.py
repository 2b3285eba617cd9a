"""Time to the same validation RMSE on the europe data, against SwinIR with the same first guess.

A learning rate that falls towards a run's end makes the middle of a long run worse than the end of a short one.
So each point of a curve is a whole run of its own length.
"""

import math
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import ROOT, Bench, Result, ours, peer
from benchmarks.training import prepared, run_of, step_seconds, train
from isopleth.model.fitting import fit, load_fit, open_data
from isopleth.model.loaded import open_model
from isopleth.model.period import predict_blocks, write_period
from isopleth.model.predictor import Predictor
from isopleth.model.run_data import RunData

STEPS = (100, 300, 1000, 3000)
PEER_SECONDS = (3, 10, 30, 100, 300)
GAINS = (0.01, 0.02, 0.03, 0.04, 0.05, 0.06)  # below the first guess's RMSE


def _rmse(predictor: Predictor, data: RunData) -> dict[str, float]:
    times = data.times("validation")
    found = np.concatenate([block.mean() for block in predict_blocks(predictor, data.feed, times, "Scoring")])
    errors = found - np.concatenate([fields for _, fields in data.truth_blocks(times)])
    rmse = np.sqrt((errors**2 * data.grid.weights).mean((0, 2, 3))).tolist()
    return {channel.name: value for channel, value in zip(data.channels, rmse, strict=True)}


def first_guess(job: str, out: str) -> Result:
    """Fit it, which is timed and counts for both sides, and write it for the peer."""
    run, started = run_of(job), time.perf_counter()
    fit(data := open_data(run), name := run.model.starts_from()[-1])
    seconds, guess = time.perf_counter() - started, load_fit(run, name)
    times = np.concatenate([data.times("train"), data.times("validation")])
    write_period(Path(out), guess, data.feed, times, None, data.truth.axis)
    return {"seconds": seconds, "rmse": _rmse(guess, data)}


def scored(job: str) -> Result:
    run = run_of(job)
    return {"rmse": _rmse(open_model(run.folder / "model.safetensors", device="cpu"), open_data(run))}


def _job(bench: Bench, steps: int) -> Path:
    settings = {"steps": steps, "validate_every": steps, "warmup_steps": steps // 20, "ema": 1 - 5 / steps}
    return prepared(bench, ROOT / "config/europe.yaml", "downscaler", train=settings)


def _trained(job: Path) -> Result:
    steps = [record for record in train(job)[1] if record["event"] == "step"]
    seconds = step_seconds(steps, run_of(job)).sum()
    return {"steps": steps[-1]["step"], "seconds": seconds, "rmse": ours(scored, job)["rmse"]}


def seconds_to(gain: float, curve: list[Result]) -> float | None:
    """When a curve first reaches a gain, between its points on a logarithmic clock."""
    for before, after in pairwise(curve):
        if after["gain"] >= gain:
            ends = [math.log(point["seconds"]) for point in (before, after)]
            return math.exp(np.interp(gain, [before["gain"], after["gain"]], ends))
    return None


def _plot(curves: dict[str, list[Result]], path: Path) -> None:
    axes = (figure := Figure((5.5, 3.2), layout="constrained")).subplots()
    for name, curve in curves.items():
        axes.plot(
            [point["seconds"] for point in curve], [-100 * point["gain"] for point in curve], "o-", label=name
        )
    axes.set(xscale="log", xlabel="Seconds on one core", ylabel="Change in validation RMSE (%)")
    axes.legend(frameon=False)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=130)


def time_to_skill(bench: Bench) -> Result:
    """The median of the ratios at those of `GAINS` that both sides reach."""
    guess = ours(first_guess, _job(bench, STEPS[0]), file := bench.folder("time-to-skill") / "guess.nc")
    runs = {
        "Isopleth": [_trained(_job(bench, steps)) for steps in STEPS],
        "SwinIR": [peer("swinir.py", bench.data / "europe", file, seconds) for seconds in PEER_SECONDS],
    }

    def point(run: Result) -> Result:
        logs = [math.log(run["rmse"][name] / rmse) for name, rmse in guess["rmse"].items()]
        return run | {"seconds": guess["seconds"] + run["seconds"], "gain": 1 - math.exp(np.mean(logs))}

    curves = {name: [point(run) for run in [guess | {"seconds": 0}, *own]] for name, own in runs.items()}
    _plot(curves, bench.work.parent / "time-to-skill.png")
    reached = {gain: [seconds_to(gain, curve) for curve in curves.values()] for gain in GAINS}
    ratios = [theirs / mine for mine, theirs in reached.values() if mine and theirs]
    found = {"curves": curves, "seconds_to_gain": reached}
    return found | (
        {"ratio": float(np.median(ratios))} if ratios else {"reason": "no gain is reached by both"}
    )
