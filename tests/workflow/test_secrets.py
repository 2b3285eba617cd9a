"""A study of a remote store that needs a password, a signed query and a header, with a token in `notify`."""

import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr
import yaml
from guarded import guarded_study, leaks, serve
from studies import build

from isopleth import IsoplethError
from isopleth.config.load import load_config, read_yaml
from isopleth.workflow.plan import Plan

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Consolidated")]


def test_jobs_get_the_secrets_and_no_file_does(old, monkeypatch):
    def isopleth(*words):
        return subprocess.run([sys.executable, "-m", "isopleth", *words], capture_output=True, text=True)

    with serve(Path("served")) as server:
        fine = xr.load_dataset("fine.nc")
        fine.to_zarr("served/fine.zarr")
        settings = read_yaml(Path("config.yaml")) | {"name": "new"}
        Path("config.yaml").write_text(yaml.safe_dump(guarded_study(settings, "fine", server)))
        done = isopleth(
            "run",
            "results/new/models/downscaler/summary.json",
            "--cores",
            "2",
            "--config",
            "models={downscaler: {train: {notify: sh tell hush-1}}}",
        )
        assert done.returncode == 0, done.stderr
        build(load_config("config.yaml"))
        assert Path("told").read_text().startswith("hush-1")
        assert not leaks(Path("results/new"), Path(".snakemake")) and "hush" not in done.stdout + done.stderr

        server.secret = "hush-renewed"
        with pytest.raises(IsoplethError, match="access is denied") as refusal:
            Plan(load_config("config.yaml"))
        assert "hush" not in str(refusal.value)
        Path("config.yaml").write_text(yaml.safe_dump(guarded_study(settings, "fine", server)))
        assert not Plan(load_config("config.yaml")).why

        later = fine[["t2m"]].isel(time=[-1])
        later.assign_coords(time=later.time + (fine.time[1] - fine.time[0])).to_zarr(
            "served/fine.zarr", append_dim="time"
        )
        assert Plan(load_config("config.yaml")).why["ingest/fine"] == "inputs have changed: data.fine.files"
    monkeypatch.setenv("ISOPLETH_OFFLINE", "1")
    assert not Plan(load_config("config.yaml")).why
