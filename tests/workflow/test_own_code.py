"""Which edits of a user's modules, and of the files that they read, reach which stages."""

from pathlib import Path

import pytest
from studies import build

from isopleth.config.load import load_config
from isopleth.files import read_json
from isopleth.workflow.execute import execute
from isopleth.workflow.plan import Plan

MODULES = {
    "terms": "import patches\nPOWER = 2\ndef term(prediction, target):\n    return (prediction - target) ** POWER\n",
    "steps": "import patches, torch\nfrom helpers import scaled\nclass Steps(torch.optim.SGD): rate = scaled(1)",
    "helpers": "def scaled(x):\n    return 2 * x",
    "patches": "pass",
    "unused": "WIDTH = 4",
}
MODELS = {
    "downscaler": {"train": {"loss_terms": {"mine": "terms:term"}}},
    "analysis": {"train": {"optimizer": "steps:Steps"}, "control": False},
}

# A loss term that reads a file that its options name and one that it names itself, and that writes a log.
READER = """
from pathlib import Path

def term(prediction, target, weights, log, mode):
    with open(log, "a") as file:
        file.write("called")
    factor = float(Path(weights["paths"][0]).read_text()) * float(Path("factor.txt").read_text())
    return factor * (prediction - target) ** 2
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "trainings"),
    [
        ("terms", "POWER = 2", "POWER = 3", {"downscaler"}),
        ("terms", "** POWER", "** (POWER + 1)", {"downscaler"}),
        ("terms", "POWER = 2", "POWER = 2  # squares", set()),
        ("steps", "scaled(1)", "scaled(2)", {"analysis"}),
        ("helpers", "2 * x", "3 * x", {"analysis"}),
        ("patches", "pass", "import torch; torch.abs = None", {"downscaler", "analysis"}),
        ("unused", "WIDTH = 4", "WIDTH = 8", set()),
    ],
)
def test_an_edit_reaches_the_trainings_that_use_it(tmp_path, monkeypatch, file, old, new, trainings):
    monkeypatch.chdir(tmp_path)
    for name, text in MODULES.items():
        Path(f"{name}.py").write_text(text)
    config = load_config(Path(__file__).parents[1] / "tiny.yaml", {"models": MODELS})
    before = Plan(config).code
    Path(f"{file}.py").write_text(MODULES[file].replace(old, new))
    changed = {name for name, code in Plan(config).code.items() if code != before[name]}
    assert {name for name in changed if name.startswith("train/")} == {f"train/{name}" for name in trainings}
    assert not [name for name in changed if name.startswith(("fit/", "baselines/", "generate/"))]


@pytest.fixture
def reading(old):
    Path("file_reader.py").write_text(READER)
    for name in ("weight.txt", "factor.txt", "other.txt"):
        Path(name).write_text("1")
    options = {"weights": {"paths": ["weight.txt"]}, "log": "calls.log", "mode": "."}
    term = {"path": "file_reader:term", "options": options}
    config = old.changed({"models": {"downscaler": {"train": {"loss_terms": {"mine": term}}}}})
    build(config, "train", 1)
    return config


def test_the_files_that_a_part_reads_are_inputs_and_those_that_it_writes_are_not(reading):
    Path("other.txt").write_text("2")
    assert Path("calls.log").exists()
    assert not {"check/all", "train/downscaler"} & Plan(reading).why.keys()
    for name in ("weight.txt", "factor.txt"):
        Path(name).write_text("2")
        assert "inputs have changed: the files of file_reader:term" in Plan(reading).why["train/downscaler"]
        assert not Plan(reading).accept()
        Path(name).write_text("1")

    summary = reading.layout.model_dir("downscaler") / "summary.json"
    loss = read_json(summary)["final_loss"]
    Path("weight.txt").write_text("9")
    assert build(reading, "train", 1) == ["check/all", "train/downscaler"]
    assert read_json(summary)["resumed_from"] == []
    assert read_json(summary)["final_loss"] > 2 * loss


def test_a_stage_that_ran_an_edit_made_after_the_plan_is_stale_once_the_edit_is_undone(reading):
    plan = Plan(reading).write()
    Path("file_reader.py").write_text(READER.replace("** 2", "** 4"))
    execute(plan, "check/all")
    Path("file_reader.py").write_text(READER)
    assert Plan(reading).why["check/all"] == "the code has changed: file_reader"
