"""Two runs never write over each other."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from studies import build

from isopleth import IsoplethError
from isopleth.config.load import load_config, read_yaml
from isopleth.workflow.locks import claim_results, lock_results, wait_for
from isopleth.workflow.plan import Plan
from isopleth.workflow.standalone import train_standalone
from isopleth.workflow.status import listing


def claim(**overrides):
    claim_results(Plan(load_config("config.yaml", overrides)), [Path("config.yaml")], overrides)


def test_another_folders_study_is_shared_but_not_replaced(old, tmp_path, monkeypatch):
    claim()
    claim(seed=2)  # the owner may change it
    (tmp_path / "other").mkdir()
    for name in ("config.yaml", "fine.nc"):
        shutil.copy(name, tmp_path / "other")
    results = Path("results").absolute()
    monkeypatch.chdir(tmp_path / "other")
    claim(results_dir=results)
    with pytest.raises(
        IsoplethError, match=r"holds the study of .*old/config.yaml.*would replace its train/"
    ):
        claim(results_dir=results, seed=1)
    monkeypatch.chdir(shutil.copytree(tmp_path / "old", tmp_path / "copy"))
    claim(seed=1)


@pytest.mark.slow
def test_a_training_by_hand_writes_nothing_that_a_live_workflow_owns(old, tmp_path):
    def by_hand(folder):
        train_standalone([Path("config.yaml")], {}, None, 2, None, folder)

    with ExitStack() as workflow:
        lock_results(old.layout.root, workflow)
        with pytest.raises(IsoplethError, match=f"Another run is writing .*process {os.getpid()} "):
            by_hand(tmp_path / "trial")
        build(old, "fit")
        by_hand(tmp_path / "trial")
        assert (tmp_path / "trial/model.safetensors").exists()
        with pytest.raises(IsoplethError, match="is for the workflow's models"):
            by_hand(old.layout.model_dir("downscaler"))
        wait_for(old.layout.root, "train/downscaler", workflow)
        assert listing(Plan(old), ["train/downscaler"]).split() == ["train/downscaler", "running"]


def test_a_run_clears_away_what_killed_jobs_left(old):
    left = [
        old.layout.root / folder / f".gone@{os.uname().nodename}.x.partial"
        for folder in ("data", "models/downscaler")
    ]
    for folder in left:
        folder.mkdir()
    with ExitStack() as held:
        lock_results(old.layout.root, held)
    assert not any(folder.exists() for folder in left)


def test_a_second_study_borrows_stores_and_cannot_change_them(old):
    def second(**settings):
        given = read_yaml(Path("config.yaml")) | {"name": "second", "data": {}} | settings
        Path("second.yaml").write_text(yaml.safe_dump(given))
        return load_config("second.yaml")

    def state():
        return {path: path.stat().st_ctime_ns for path in old.layout.root.rglob("*")}

    with pytest.raises(IsoplethError, match="run that study, or accept its results"):
        second(borrow={"coarse": "results/old"})
    Plan(old).accept()
    before, config = state(), second(borrow={"coarse": "results/old"})
    Path("fine.nc").rename("away.nc")
    assert build(config, "train", 1)[:2] == ["borrow/coarse", "borrow/fine"]
    assert config.layout.store("fine").samefile(old.layout.store("fine")) and state() == before

    own = second(data={"fine": {"files": "away.nc", "variables": "t2m"}}, models={})
    assert build(own, "ingest") == ["ingest/fine"] and state() == before
    with pytest.raises(IsoplethError, match="has a store of its own"):
        build(config, "ingest")

    next((old.layout.store("coarse") / "fields/c").rglob("*/0/0/0")).rename("lost")
    assert Plan(config).why["train/downscaler"] == "inputs have changed: borrow.coarse"
