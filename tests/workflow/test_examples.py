"""Everything in examples/ runs."""

import contextlib
import json
import runpy
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from studies import build
from typer.testing import CliRunner

import isopleth
from isopleth.cli.main import app
from isopleth.config.load import load_config
from isopleth.workflow.plan import Plan

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout") / "examples"
    shutil.copytree(EXAMPLES, folder, ignore=shutil.ignore_patterns("results", ".snakemake"))
    file = folder / "config.yaml"
    file.write_text(file.read_text().replace("steps: 200", "steps: 20"))
    with contextlib.chdir(folder):
        build(config := load_config("config.yaml"), "evaluate", 1)
        yield config


def rmse(folder):
    return pd.read_csv(folder / "scores.csv").query("metric == 'rmse'").set_index(["model", "method"]).value


def test_the_own_parts_train_and_score(study):
    root = study.layout.root
    scores = rmse(root)["downscaler"]
    assert scores["cell_regression"] < 0.6 * scores["bilinear"]
    for name in ("downscaler", "downscaler.published"):
        log = map(json.loads, (root / "models" / name / "log.jsonl").read_text().splitlines())
        first, *_, last = (record["parts"] for record in log if record["event"] == "validation")
        assert last["own/gradient"] < first["own/gradient"]

    found = isopleth.open_store(study.layout.prediction("downscaler")).t2m
    error = found - isopleth.open_store(study.layout.store("fine")).t2m
    own = pd.read_csv(root / "scores.csv").query("metric == 'fourth_power' and method == 'model'")
    wanted = (error**4).weighted(np.cos(np.radians(error.latitude))).mean()
    assert own.set_index("model").value["downscaler"] == pytest.approx(wanted.item(), rel=1e-3)


@pytest.mark.parametrize(
    ("module", "old", "new", "rules"),
    [
        ("cell_regression", "1e-9", "1e-8", {"fit", "score"}),
        ("large_errors", "power=4", "power=3", {"score", "validate"}),
        ("lion", "0.99", "0.98", {"train", "predict", "validate"}),
    ],
)
def test_an_edit_reruns_only_what_uses_it(study, module, old, new, rules):
    text = (file := Path(f"{module}.py")).read_text()
    file.write_text(text.replace(old, new))
    try:
        stale = Plan(study).why
    finally:
        file.write_text(text)
    assert {name.partition("/")[0] for name in stale} == rules | {"check", "evaluate", "report"}
    assert [name for name in stale if name.startswith("fit/")] == ["fit/downscaler.cell_regression"] * (
        "fit" in rules
    )


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes).*")
def test_an_own_loop_beats_interpolation(study):
    runpy.run_path("own_loop.py")["main"](workers=0)
    command = "score own_loop.nc --truth results/examples/data/fine.zarr --out results/own_loop"
    assert command in Path("own_loop.py").read_text()
    CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert rmse(Path("results/own_loop")).item() < 0.8 * rmse(study.layout.root)["downscaler", "bilinear"]


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_the_notebook_plots(study):
    cells = json.loads(Path("results.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    demo = load_config(EXAMPLES.parent / "config/config.yaml")
    assert (demo.name, demo.models["downscaler"].target) == ("demo", "world")
    exec(code.replace("../results/demo", "results/examples").replace('"world"', '"fine"'), found := {})
    assert len(found["right"].patches) > 3 and found["error"].shape == (32, 32)
    plt.close(found["figure"])
