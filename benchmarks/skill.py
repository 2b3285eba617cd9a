"""Time for an analysis at least as good as gridpp's: on the europe data, and with 2,000 stations on 200×300."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter

from benchmarks.harness import ROOT, Bench, Result, compare, ours, peer
from benchmarks.training import CONFIGS, prepared, run_of
from isopleth.assimilation.data import AnalysisData
from isopleth.data.splits import sample_times
from isopleth.data.store import Store
from isopleth.model.loaded import trained_model
from isopleth.model.period import predict_blocks


def analyse_test(job: str) -> Result:
    """The workflow's predictions: reading the stores and quality control are timed, and writing is not."""
    run = run_of(job)
    model, feed = trained_model(run), AnalysisData(run).feed
    times = sample_times(feed.store, run.splits, "test")
    started = time.perf_counter()
    analyses = np.concatenate([block.mean() for block in predict_blocks(model, feed, times, "Analysing")])
    seconds = time.perf_counter() - started
    errors = analyses - Store(run.store(run.model.truth())).read(times, model.channels)
    rmse = np.sqrt((errors**2 * feed.grid.weights).mean((0, 2, 3))).tolist()
    names = [channel.name for channel in model.channels]
    return {"seconds": seconds, "analyses": len(times), "rmse": dict(zip(names, rmse, strict=True))}


def _as_good(mine: Result, theirs: Result) -> bool:
    return all(mine["rmse"][name] <= rmse for name, rmse in theirs["rmse"].items())


def _assert_as_good(mine: Result, theirs: Result) -> None:
    assert _as_good(mine, theirs), f"Isopleth's RMSE is {mine['rmse']}, and the peer's is {theirs['rmse']}"


def _against_gridpp(job: Path, *arguments: object) -> Result:
    return compare(lambda: ours(analyse_test, job), lambda: peer("gridpp_oi.py", *arguments), _assert_as_good)


def analyse(bench: Bench) -> Result:
    """A smaller network than the config's, which reads no earlier times, as gridpp does not."""
    small = {"network": {"width": 8, "rank": 2}, "history": [], "train": {"steps": 750}}
    small["compute"] = {"device": "cpu"}
    job = prepared(bench, ROOT / "config/stations.yaml", "analysis", trained=True, **small)
    return _against_gridpp(job, bench.data / "europe", "2023", "2024", 31, "3,5,8,15", "150,250,400,550")


def _write_dense(folder: Path) -> None:
    """Files like europe's. The background's errors have two scales, and the larger is shared by both variables."""
    rng, shape = np.random.default_rng(0), (76, 200, 300)
    axes = {"time": pd.date_range("2021-01-01", periods=shape[0], freq="6h")}
    axes |= {"latitude": np.linspace(40, 55, shape[1]), "longitude": np.linspace(-5, 25, shape[2])}

    def smooth(cells: int) -> np.ndarray:
        field = gaussian_filter(rng.standard_normal(shape, "f4"), cells, mode="wrap", axes=(1, 2))
        return field / field.std()

    def fields(t2m: np.ndarray, msl: np.ndarray) -> xr.Dataset:
        return xr.Dataset(
            {"t2m": ([*axes], t2m, {"units": "K"}), "msl": ([*axes], msl, {"units": "Pa"})}, axes
        )

    t2m, msl, shared = 285 + 4 * smooth(8), 101300 + 600 * smooth(16), smooth(16)
    truth = fields(t2m + shared + smooth(4), msl - 200 * shared + 60 * smooth(6))
    fields(t2m, msl).to_netcdf(folder / "background.nc")
    truth.rename(time="valid_time").to_netcdf(folder / "era5_made_up.nc")
    at = {axis: ("station", rng.uniform(*axes[axis][[0, -1]], 2000)) for axis in ("latitude", "longitude")}
    reports = truth.interp(at).to_dataframe().reset_index()
    reports[["t2m", "msl"]] += rng.normal(0, [1, 50], (len(reports), 2))
    reports.round(dict.fromkeys(["t2m", "msl", *at], 4)).to_csv(folder / "stations.csv.gz", index=False)


def analyse_dense(bench: Bench) -> Result:
    bench = replace(bench, data=bench.folder("dense-files"))
    if not (bench.data / "stations.csv.gz").exists():
        _write_dense(bench.data)
    job = prepared(bench, CONFIGS / "dense.yaml", "analysis", trained=True)
    return _against_gridpp(job, bench.data, "2021-01-17", "2021-01-18", 4, "8,15,30", "60,90,130")
