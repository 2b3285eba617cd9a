"""Seeds, variants and a user's network, and training by hand."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr
import yaml
from studies import build

import isopleth
from isopleth.config.load import load_config, read_yaml
from isopleth.workflow.plan import Plan

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TINY = ROOT / "tests/tiny.yaml"


def test_seeds_and_a_custom_variant_share_data_and_retrain_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = (ROOT / "examples/sharpen.py").read_text()
    Path("mine.py").write_text("import mine_helper\n" + network)
    Path("mine_helper.py").write_text("WIDTH = 1\n")
    settings = read_yaml(TINY)
    custom = {"name": "custom", "path": "mine:Sharpen", "options": {"width": 4}}
    downscaler = settings["models"]["downscaler"] | {
        "seeds": [1],
        "variants": {"mine": {"network": custom, "seeds": []}},
    }
    Path("config.yaml").write_text(yaml.safe_dump(settings | {"models": {"downscaler": downscaler}}))
    config = load_config("config.yaml")

    ran = build(config, through="evaluate")
    assert {stage for stage in ran if stage.startswith(("train", "baselines", "score"))} == {
        *(f"train/downscaler{run}" for run in ("", ".seed1", ".mine")),
        *("baselines/downscaler", "score/downscaler"),
    }
    spreads = json.loads(config.layout.metrics.read_text())["seeds"]
    assert any(len(set(spread["values"])) == 2 and spread["std"] > 0 for spread in spreads)

    model, coarse = config.layout.model("downscaler.mine"), config.layout.store("state")
    with pytest.raises(isopleth.IsoplethError, match="mine:Sharpen"):
        isopleth.downscale(model, coarse)
    expected = isopleth.open_store(config.layout.prediction("downscaler.mine"))
    xr.testing.assert_allclose(
        isopleth.downscale(model, coarse, network="mine:Sharpen").sel(time=expected.time), expected
    )

    Path("mine_helper.py").write_text("WIDTH = 2\n")
    assert set(Plan(config).why) == {
        "check/all",
        "train/downscaler.mine",
        "predict/downscaler.mine",
        "validate/downscaler.mine",
        "evaluate/all",
        "report/all",
    }


def test_training_by_hand_under_torchrun_builds_what_it_needs(tmp_path):
    config = load_config(TINY, {"results_dir": tmp_path})
    build(config, through="data")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    options = ["--config", TINY, "--results-dir", tmp_path, "--output-dir", tmp_path / "by hand"]
    done = subprocess.run(
        [*torchrun, "-m", "isopleth", "train", *options, "--iterations", "3", "--forecast-steps", "2"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "by hand/summary.json").read_text())
    assert (summary["iterations"], summary["world_size"]) == (3, 2)
    assert '"step2"' in (tmp_path / "by hand/log.jsonl").read_text()
    assert not config.layout.model("analysis").exists()
