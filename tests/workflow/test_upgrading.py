"""Keeping results, and a training's checkpoints, that other code made."""

import shutil
from pathlib import Path

import pytest
from studies import build
from typer.testing import CliRunner

from isopleth.cli.main import app
from isopleth.config.load import load_config
from isopleth.files import read_json
from isopleth.workflow.graph import changed_settings, study_stages
from isopleth.workflow.plan import Plan

pytestmark = pytest.mark.slow


def trained(config, **changes):
    """The steps from which a training resumed, once it has run with these changes."""
    assert "train/downscaler" in build(
        config.changed({"models": {"downscaler": {"train": changes}}}), "train", 1
    )
    return read_json(config.layout.model_dir("downscaler") / "summary.json")["resumed_from"]


def test_accepted_stages_stay_while_new_ones_run_and_the_training_can_be_extended(old):
    said = CliRunner().invoke(app, ["status"]).output
    assert "an earlier release made it" in said and "isopleth accept" in said
    assert CliRunner().invoke(app, ["accept"]).exit_code == 0
    model = old.layout.model("downscaler").read_bytes()
    assert {name.partition("/")[0] for name in build(old, "evaluate")} == {
        "fit",
        "baselines",
        "score",
        "evaluate",
    }
    assert old.layout.model("downscaler").read_bytes() == model and set(Plan(old).why) == {"report/all"}
    assert "train/downscaler" in read_json(old.layout.metrics)["provenance"]["accepted_from_other_code"]
    assert trained(old, steps=6) == [4]
    assert read_json(old.layout.model_dir("downscaler") / "summary.json")["code_changes"][0]["step"] == 4


def test_a_study_of_format_2_keeps_its_models_and_is_scored_again(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format2-study.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    config = load_config("config.yaml")

    unchanged = ("forecast", "analysis", "downscaler")  # `kriging` has become another method

    def rmse_of_models():
        scores = [x for x in read_json(config.layout.metrics)["scores"] if x["metric"] == "rmse"]
        scores = [x for x in scores if x["method"] == "model" and x["model"] in unchanged]
        return {(x["model"], x["variable"]): x["value"] for x in scores}

    models = {name: config.layout.model(name).read_bytes() for name in unchanged}
    before = rmse_of_models()
    assert CliRunner().invoke(app, ["accept"]).exit_code == 0
    ran = build(config, "evaluate", 1)
    assert [name for name in ran if name.startswith(("ingest/", "train/"))] == ["train/kriging"]
    assert "fit/kriging.first_guess" in ran
    assert {name: config.layout.model(name).read_bytes() for name in unchanged} == models
    assert rmse_of_models() == pytest.approx(before, rel=1e-3)
    assert set(Plan(config).why) == {"report/all"}
    assert trained(config, steps=6) == [4]

    Path("factor.txt").write_text("0.7")  # which the loss reads, and which that release did not record
    longer = config.changed({"models": {"downscaler": {"train": {"steps": 6}}}})
    assert Plan(longer).why["train/downscaler"].startswith("inputs have changed")


def test_a_training_is_kept_though_its_data_is_made_again(old):
    build(old, "data")  # the user ran the workflow, and stopped it in time
    assert Plan(old).accept() == ["train/downscaler"]
    assert "train/downscaler" not in Plan(old).why and "predict/downscaler" in Plan(old).why


@pytest.mark.parametrize("change", ["setting", "input", "output"])
def test_only_a_change_of_code_is_accepted(old, change):
    if change == "setting":
        old = old.changed({"data": {"coarse": {"factor": 4}}})
    elif change == "input":
        Path("fine.nc").write_bytes(Path("fine.nc").read_bytes()[:-1] + b"x")
    else:
        old.layout.model("downscaler").write_bytes(b"")
    Plan(old).accept()
    assert {"train/downscaler", "predict/downscaler"} <= Plan(old).why.keys()
    assert ("ingest/fine" in Plan(old).why) == (change == "input")


def test_an_unfinished_training_goes_on_once_it_is_accepted(old):
    (old.layout.root / "workflow/done/train/downscaler.json").unlink()
    assert Plan(old).accept(["train/*"]) == ["train/downscaler"]
    assert trained(old) == [4]


@pytest.mark.parametrize("kept", [True, False], ids=["with receipts", "without"])
def test_the_override_resumes_a_checkpoint_of_format_1(old, kept):
    if not kept:
        shutil.rmtree(old.layout.root / "workflow")
    assert trained(old, steps=6, resume_after_code_change=True) == [4]
    assert trained(old, steps=7, resume_after_code_change=True, clip=2) == []


def test_a_model_that_was_trained_again_makes_its_predictions_stale(old):
    build(old, "predict", 1)
    shutil.rmtree(old.layout.model_dir("downscaler"))
    assert build(old, "train", 1) == ["train/downscaler"]
    assert Plan(old).why["predict/downscaler"] == "train/downscaler has run again"


def test_a_default_that_has_changed_counts_as_a_changed_setting(request):
    path = request.config.rootpath / "tests/tiny.yaml"
    then = load_config(path).model_dump(mode="json", exclude={"downloads"})
    del then["models"]["analysis"]["start"], then["models"]["analysis"]["network"]["detail"]
    published = {"models": {"analysis": {"start": "none", "network": {"detail": 0}}}}
    default, kept = (study_stages(load_config(path, own))["train/analysis"] for own in ({}, published))
    assert {"train/analysis start", "train/analysis network.detail"} <= set(changed_settings(then, default))
    assert not changed_settings(then, kept)


def test_a_key_that_a_release_has_removed_is_no_changed_setting(request):
    config = load_config(request.config.rootpath / "tests/tiny.yaml")
    then = config.model_dump(mode="json")
    then["models"]["analysis"]["network"]["gone"] = 1
    then["data"]["state"]["gone"] = {"too": 2}
    training = study_stages(config)["train/analysis"]
    assert not changed_settings(then, training)
    then["models"]["analysis"]["network"]["width"] = 8
    assert changed_settings(then, training) == ["train/analysis network.width"]


def test_an_unfinished_fuxi_da_of_format_1_resumes_with_the_published_keys(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format1-analysis.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    Path("results/s/workflow/done/train/analysis.json").unlink()
    config = load_config("config.yaml")
    assert "train/analysis" not in Plan(config).accept(["train/*"])
    config = config.changed({"models": {"analysis": {"start": "none", "network": {"detail": 0}}}})
    assert "train/analysis" in Plan(config).accept()
    build(config.changed({"models": {"analysis": {"train": {"steps": 6}}}}), "train", 1)
    summary = read_json(config.layout.model_dir("analysis") / "summary.json")
    assert (summary["resumed_from"], summary["iterations"]) == ([4], 6)
