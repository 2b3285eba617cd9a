"""A user's torch.export model in the loss, through every stage."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
import xarray as xr
from studies import build

import isopleth
from isopleth.config.load import read_yaml
from isopleth.config.study import Config
from isopleth.data.variables import Channel
from isopleth.files import read_json
from isopleth.forecasting.exported import Exported
from isopleth.model.scaling import Scaling
from isopleth.workflow.plan import Plan

pytestmark = pytest.mark.slow


class Eastward(torch.nn.Module):
    def __init__(self, share):
        super().__init__()
        self.share = torch.nn.Parameter(torch.tensor(share))

    def forward(self, state):
        return state + self.share * (state.roll(1, -1) - state)


def export(path, share):
    program = torch.export.export(Eastward(share), (torch.ones(2, 2, 16, 16),))
    label = {"channels": ["msl", "t2m"], "step_hours": 6}
    torch.export.save(program, path, extra_files={"isopleth.json": json.dumps(label)})


def test_it_shapes_the_training_and_forecasts_from_the_analyses(tmp_path):
    export(file := tmp_path / "mine.pt2", 0.5)
    analysis = {"observations": ["stations"], "variables": ["t2m", "msl"], "control": False}
    analysis |= {"forecast": str(file), "variants": {"alone": {"forecast_steps": 0}}}
    settings = read_yaml(Path(__file__).parents[1] / "tiny.yaml") | {"results_dir": tmp_path}
    del settings["models"]["downscaler"]
    settings["models"]["analysis"] |= analysis
    config = Config.checked(settings)
    build(config, "evaluate", 1)

    with_it, alone = (
        isopleth.open_store(config.layout.prediction(name)) for name in ("analysis", "analysis.alone")
    )
    assert abs(with_it.t2m - alone.t2m).max() > 1e-4
    ahead = isopleth.open_store(config.layout.prediction("analysis+leads")).t2m.sel(lead_hours=6, drop=True)
    by_hand = (with_it.t2m + with_it.t2m.roll(longitude=1)) / 2
    xr.testing.assert_allclose(ahead, by_hand.sel(time=ahead.time), atol=1e-3)
    scores = read_json(config.layout.metrics)["scores"]
    assert {score["lead_hours"] for score in scores if score["model"] == "analysis"} == {0, 6}

    export(file, 0.25)
    stale = Plan(config).why
    assert "train/analysis" in stale and "train/forecast" not in stale


def test_a_program_that_was_exported_on_a_gpu_runs_on_a_cpu(tmp_path):
    export(tmp_path / "cpu.pt2", 0.25)
    with zipfile.ZipFile(tmp_path / "cpu.pt2") as cpu, zipfile.ZipFile(tmp_path / "gpu.pt2", "w") as gpu:
        for name in cpu.namelist():
            gpu.writestr(
                name, cpu.read(name).replace(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 1')
            )
    assert b'"cuda"' in (tmp_path / "gpu.pt2").read_bytes()
    channels = [Channel.of("msl"), Channel.of("t2m")]
    model = Exported(tmp_path / "gpu.pt2", channels, 6 * 3600, Scaling(channels), None)
    state = torch.rand(2, 2, 16, 16)
    torch.testing.assert_close(model(state, torch.zeros(2, 4)), Eastward(0.25)(state))
