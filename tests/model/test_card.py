"""`isopleth inspect MODEL`."""

import shutil
from pathlib import Path

import pytest
from studies import build
from typer.testing import CliRunner

from isopleth import IsoplethError
from isopleth.cli.main import app
from isopleth.config.load import load_config
from isopleth.model.description import describe
from isopleth.verify.metrics_file import read_metrics

pytestmark = pytest.mark.slow


def test_it_says_what_a_model_needs_and_gives(tiny):
    said = " ".join(CliRunner().invoke(app, ["inspect", str(tiny.model("analysis"))]).output.split())
    for part in [
        "--background: z (m2 s-2, at 500, 850 hPa)",
        "reports of t2m, msl",
        "the 12 stations",
        "wv0625",
    ]:
        assert part in said
    assert "It has seen January, at 00, 06, 12, 18 UTC." in said and "fuxi_da: " in said
    needs, gives = " ".join(describe(tiny.model("downscaler")).split()).split("Gives")
    assert "16×16 cells" in needs and "tp (mm, the sum over 6 h); on 32×32 cells" in gives


def test_it_shows_only_the_scores_of_that_very_file(tiny, tmp_path):
    shutil.copytree(tiny.root, tmp_path / "tiny")
    config = load_config(Path(__file__).parents[1] / "tiny.yaml", {"results_dir": tmp_path})
    build(config, "evaluate")
    model, scores = config.layout.model("downscaler"), read_metrics(config.layout.metrics)["scores"]
    [rmse] = [
        row["value"]
        for row in scores
        if [row[key] for key in ("model", "method", "variable", "metric")]
        == ["downscaler", "model", "t2m", "rmse"]
    ]
    row = next(line.split() for line in describe(model).splitlines() if line.startswith("downscaler "))
    assert row[1] == "t2m" and float(row[2]) == pytest.approx(rmse, rel=5e-3)
    assert "No metrics.json names this file" in describe(Path(shutil.copy(model, tmp_path)))

    model.write_bytes(model.read_bytes()[:-64] + b"\2" * 64)
    with pytest.raises(IsoplethError, match="damaged"):
        describe(model)
