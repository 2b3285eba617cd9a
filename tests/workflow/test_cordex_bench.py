"""The config for CORDEX-ML-Bench and the example that writes its submission, on made-up files of its layout."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from studies import build

from isopleth.config.load import load_config

ROOT = Path(__file__).parents[2]
SIDE = 128  # of the target
USUAL = {"t": (270, 4, "K"), "u": (5, 5, "m s-1"), "v": (0, 5, "m s-1"), "q": (0.003, 0.0003, "kg kg-1")}
HEIGHTS = {850: 1500, 700: 3000, 500: 5600}


def made_up(start, days):
    """Predictors, and a target whose rows run southwards and get warmer by 0.1 K each."""
    rng = np.random.default_rng(days)
    time = pd.date_range(f"{start}T12:00", periods=days)
    weather = rng.normal(size=(days, 1, 1))
    fields = {}
    for level, height in HEIGHTS.items():
        for name, (mean, spread, units) in (USUAL | {"z": (height, 30, "m")}).items():
            values = mean + spread * (weather + 0.1 * rng.normal(size=(days, 16, 16)))
            fields[f"{name}_{level}"] = (("time", "lat", "lon"), values.astype(np.float32), {"units": units})
    predictors = xr.Dataset(
        fields, {"time": time, "lat": np.arange(-40, -9, 2.0), "lon": np.arange(11, 42, 2.0)}
    )
    noise = rng.normal(size=(days, SIDE, SIDE))
    tasmax = 285 + 4 * weather + 0.1 * np.arange(SIDE)[:, None] + 0.2 * noise
    target = xr.Dataset(
        {
            "pr": (("time", "lat", "lon"), 4 * (weather + noise).clip(min=0), {"units": "mm/day"}),
            "tasmax": (("time", "lat", "lon"), tasmax, {"units": "K"}),
        },
        {"time": time, "lat": -22 - 0.1 * np.arange(SIDE), "lon": 20.5 + 0.1 * np.arange(SIDE)},
    )
    return predictors, target


def write(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.to_netcdf(path)


@pytest.mark.slow
def test_a_submission_has_the_benchmarks_folders_cells_and_members(tmp_path):
    domain = tmp_path / "SA_domain"
    predictors, target = made_up("1961-01-01", 120)
    write(predictors, domain / "train/ESD_pseudo_reality/predictors/GCM_1961-1980.nc")
    write(target, domain / "train/ESD_pseudo_reality/target/pr_tasmax_GCM_1961-1980.nc")
    later, truth = made_up("2041-01-01", 5)
    write(later, domain / "test/mid_century/predictors/perfect/GCM_2041-2060.nc")
    splits = {
        "train": {"start": "1961-01", "end": "1961-03-20"},
        "validation": {"start": "1961-03-21", "end": "1961-04-15"},
        "test": {"start": "1961-04-16", "end": "1961-04"},
    }
    quick = {"downscaler": {"train": {"steps": 5}, "blend": False, "network": {"name": "mlp", "width": 8}}}
    changes = {"data_dir": domain, "results_dir": tmp_path, "splits": splits, "models": quick}
    config = load_config(ROOT / "config/cordex-ml-bench.yaml", changes)
    build(config, "train", 1)

    main = runpy.run_path(str(ROOT / "examples/cordex_submission.py"))["main"]
    main(config.layout.model("downscaler"), domain, tmp_path / "mine")
    folder = tmp_path / "mine/SA_Domain/ESD_pseudo_reality/mid_century/perfect"
    written = xr.load_dataset(folder / "Predictions_pr_tasmax_GCM_2041-2060.nc")
    assert dict(written.pr.sizes) == {"time": 5, "member": 10, "lat": SIDE, "lon": SIDE}
    xr.testing.assert_equal(written.coords.to_dataset(), truth.coords.to_dataset())
    assert written.pr.units == "mm/day" and written.pr.min() == 0
    assert (written.tasmax.mean("member") - truth.tasmax).std() < 1
