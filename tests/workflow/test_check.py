"""`isopleth check`."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from studies import build
from typer.testing import CliRunner

from isopleth import IsoplethError
from isopleth.cli.main import app
from isopleth.config.load import load_config, read_yaml
from isopleth.config.study import merged
from isopleth.workflow import standalone as by_hand
from isopleth.workflow.costs import cost, request
from isopleth.workflow.execute import execute
from isopleth.workflow.plan import Plan
from isopleth.workflow.volumes import volumes

pytestmark = pytest.mark.slow

TINY = read_yaml(Path(__file__).parents[1] / "tiny.yaml")
LARGE = merged(TINY, {"data": {"fine": {"shape": [1000, 1000], "length": 400}}})
WRONG = """
from torch import nn

class Flat(nn.Module):
    def __init__(self, **_):
        super().__init__()
        self.layer = nn.Linear(1, 1)

    def forward(self, *, detail, **_):
        return detail.flatten(1)

def mean(prediction, target):
    return (prediction - target).mean()
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(by_hand, "run_alone", execute)
    Path("wrong_parts.py").write_text(WRONG)

    def run(settings, *options):
        Path("config.yaml").write_text(yaml.safe_dump(settings))
        return CliRunner().invoke(app, ["check", *options], catch_exceptions=False).output

    return run


@pytest.fixture
def files(check):
    rng, times = np.random.default_rng(0), pd.date_range("2020-01-01", periods=100, freq="6h")
    axes = {"time": times, "latitude": np.arange(40.0, 52), "longitude": np.arange(8.0)}
    xr.Dataset({"t2m": (list(axes), rng.normal(280, 3, (100, 12, 8)), {"units": "K"})}, axes).to_netcdf(
        "fine.nc"
    )
    table = {"time": times.repeat(2), "station": ["a", "b"] * 100, "latitude": [41, 44] * 100, "longitude": 3}
    pd.DataFrame(table | {"t2m": rng.normal(280, 3, 200)}).to_csv("reports.csv", index=False)
    data = {
        "fine": {"files": "fine.nc"},
        "coarse": {"kind": "coarsened", "of": "fine", "factor": 2},
        "reports": {"kind": "stations", "files": "reports.csv"},
    }
    model = {"task": "downscale", "input": "coarse", "target": "fine", "start": "interpolation"}
    return {"name": "own", "splits": TINY["splits"], "data": data, "models": {"model": model}}


def test_files_are_sized_as_their_stores_will_be(check, files):
    Path("config.yaml").write_text(yaml.safe_dump(files))
    before = volumes(Plan(config := load_config("config.yaml")))
    said = check(files)
    assert (
        re.search(r"^fine +12×8 cells +1 +100 +56 +16 +20$", said, re.M)
        and "every model's data is as" in said
    )
    assert re.search(r"^train/model +\d+ MB +\d+ MB$", said, re.M)
    build(config, "data")
    assert volumes(Plan(config)) == before and before["reports"].reports == 200
    assert re.search(r"^ingest/fine .* done$", check(files), re.M)
    assert request(Plan(config), "train/model")["--mem"] > 1000


def test_a_wrong_shape_is_named_before_anything_trains(check, files):
    network = {"name": "custom", "path": "wrong_parts:Flat"}
    with pytest.raises(IsoplethError, match=r"gave shape \(1, 96\), where \(1, 1, 12, 8\) is needed"):
        check(merged(files, {"models": {"model": {"network": network}}}))
    assert not Path("results/own/models").exists()


def test_a_large_study_is_judged_without_making_it(check, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**12))
    assert "It fits." in check(LARGE, "--memory", "500")
    with pytest.raises(IsoplethError, match=r"needs about [\d.]+ GB of memory, and --memory allows 1.0 GB"):
        check(LARGE, "--memory", "1")
    own = merged(LARGE, {"models": {"downscaler": {"train": {"loss_terms": {"x": "wrong_parts:mean"}}}}})
    with pytest.raises(IsoplethError, match=r"gave one number. It must give a tensor of shape"):
        check(own, "--memory", "500")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**10))
    with pytest.raises(IsoplethError, match=r"The results need about [\d.]+ GB more, .* has 10.0 GB free"):
        check(LARGE, "--memory", "500")
    assert not Path("results").exists()


def test_a_longer_record_takes_more_disk_and_time_but_no_more_memory(check):
    def costs(length):
        Path("config.yaml").write_text(yaml.safe_dump(merged(LARGE, {"data": {"fine": {"length": length}}})))
        plan = Plan(load_config("config.yaml"))
        return {name: cost(stage, volumes(plan)) for name, stage in plan.stages.items()}

    short, long = costs(400), costs(4000)
    assert short["train/downscaler"].memory == long["train/downscaler"].memory
    assert long["coarsen/state"].disk == pytest.approx(10 * short["coarsen/state"].disk)
    assert long["coarsen/state"].seconds == pytest.approx(10 * short["coarsen/state"].seconds)
    assert short["generate/fine"].disk == pytest.approx(400 * 16 * 1e6 * 4, rel=0.4)
