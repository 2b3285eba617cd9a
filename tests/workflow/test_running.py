"""What `isopleth run` shows, and how little its planning reads."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from guarded import leaks, serve
from studies import build
from typer.testing import CliRunner

from isopleth import IsoplethError, digests
from isopleth.cli.main import app
from isopleth.config.load import load_config, read_yaml
from isopleth.files import sha256
from isopleth.workflow import SNAKEFILE, inputs
from isopleth.workflow.display import training_progress
from isopleth.workflow.plan import Plan

pytestmark = pytest.mark.slow


def run(*options):
    command = [sys.executable, "-m", "isopleth", "run", "--cores=1", *options]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_each_stage_has_a_line_and_a_refusal_comes_last(old):
    build(old, "statistics")
    done = run("--config", "models={downscaler: {variables: [t2n]}}")
    assert done.returncode and done.stdout.strip().endswith("has no variable 't2n'. Did you mean 't2m'?")
    assert re.search("ingest/fine +done", done.stdout) and re.search("check/all +failed", done.stdout)
    assert "Error in rule" not in done.stdout
    assert "Error in rule" in next(Path(".snakemake/log").iterdir()).read_text()


def test_a_model_outlasts_a_retraining_that_fails_or_is_interrupted(old):
    build(old, "fit")
    model = old.layout.model("downscaler")
    before = model.read_bytes()
    target = os.path.relpath(model)
    failed = run(target, "--config", "models.downscaler.train.learning_rate=1e30")
    assert failed.returncode and "train/downscaler failed" in failed.stdout, failed.stdout
    assert model.read_bytes() == before

    log = model.with_name("log.jsonl")
    command = [
        sys.executable,
        "-m",
        "isopleth",
        "run",
        target,
        "--config",
        "models.downscaler.train.steps=99999",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as long_run:
        while long_run.poll() is None and not (log.exists() and "99999" in log.read_text()):
            time.sleep(0.1)
        os.killpg(long_run.pid, signal.SIGINT)
        said = long_run.communicate(timeout=120)[1]
    assert long_run.returncode and "Interrupted." in said and "memory" not in said, said
    assert model.read_bytes() == before
    assert any(model.parent.glob("checkpoints/*/step-*"))
    plain = [sys.executable, "-m", "snakemake", "-s", SNAKEFILE, "-n", "--configfile", "config.yaml"]
    assert subprocess.run(plain, capture_output=True).returncode == 0  # it finds no output incomplete


@pytest.mark.parametrize("command", ["status", "accept", "check", "train"])
def test_every_command_takes_the_same_overrides(old, command, monkeypatch):
    def loaded(files, overrides):
        config = load_config(files, overrides)
        train = config.models["downscaler"].train
        raise IsoplethError(config.name, config.seed, train.steps, train.batch_size, str(config.results_dir))

    monkeypatch.setattr("isopleth.config.load.load_config", loaded)
    monkeypatch.setattr("isopleth.workflow.standalone.load_config", loaded)
    Path("more.yaml").write_text("seed: 3\nname: more")
    changes = ["name=007", "models.downscaler.train.steps=9", "models={downscaler: {train: {batch_size: 5}}}"]
    options = ["config.yaml", "--config", *changes, "--configfile", "more.yaml", "--results-dir", "out"]
    assert CliRunner().invoke(app, [command, *options]).exception.args == ("007", 3, 9, 5, "out")


def test_a_run_fetches_what_a_plan_only_awaits(old):
    with serve(Path("served"), guarded=False) as server:
        Path("served").mkdir()
        file = Path("fine.nc").rename("served/fine.nc")
        url = f"http://127.0.0.1:{server.server_port}/fine.nc?sig=hush-0"
        settings = read_yaml(Path("config.yaml")) | {"name": "new", "data": {"fine": {"files": "in/*.nc"}}}
        settings |= {"models": {}, "downloads": {"in/fine.nc": {"url": url, "sha256": sha256(file)}}}
        Path("config.yaml").write_text(yaml.safe_dump(settings))
        assert "ingest/fine" in Plan(load_config("config.yaml")).why and not Path("in").exists()
        done = run("results/new/workflow/done/ingest/fine.json")
    assert done.returncode == 0, done.stdout
    assert Path("results/new/data/fine.zarr").exists() and not leaks(Path("results"))


def test_a_trainings_progress_counts_from_where_it_resumed(tmp_path):
    (log := tmp_path / "log.jsonl").write_text(
        '{"event": "start", "step": 0, "time": 0, "steps": 50}\n'
        '{"event": "step", "step": 40, "time": 5, "loss": 2}\n'
        '{"event": "start", "step": 40, "time": 1000, "steps": 100}\n'
        '{"event": "step", "step": 60, "time": 1040, "loss": 0.5}\n'
        '{"event": "step", "st'
    )
    assert training_progress(log) == (60, 100, "step 60 of 100, loss 0.5, 0:01:20 left")


def test_planning_reads_no_file_that_is_new_or_of_another_size(old, monkeypatch):
    build(old, "ingest")
    with Path("fine.nc").open("ab") as file:
        file.write(b"more")
    monkeypatch.setattr(digests.hashlib, "file_digest", lambda *_: pytest.fail("it read a file"))
    assert Plan(old).why["ingest/fine"].startswith("inputs have changed")
    assert Plan(old.changed({"name": "new"})).why["ingest/fine"] == "it has not run"


def test_much_that_was_touched_is_hashed_by_a_job_which_finds_a_change_only_if_there_is_one(old):
    Path("config.yaml").write_text(
        yaml.safe_dump(read_yaml(Path("config.yaml")) | {"name": "new", "models": {}})
    )
    os.truncate("fine.nc", inputs.PLANNING_READS + 1)
    build(config := load_config("config.yaml"))
    Path("fine.nc").touch()
    assert Plan(config, patient=False).files.unread == {"data.fine.files"}
    for target in ("all", "results/new/data/coarse.statistics.json"):
        Path("fine.nc").touch()
        said = run(target).stdout
        assert (
            re.search(r"hash/\w+ +done", said) and said.count("done") == said.count("up to date") + 1 == 5
        ), said

    before = Path("fine.nc").stat()
    with Path("fine.nc").open("r+b") as file:
        file.seek(inputs.PLANNING_READS)
        file.write(b"x")
    os.utime("fine.nc", (before.st_atime, before.st_mtime - 9999))
    said = run("results/new/workflow/done/ingest/fine.json").stdout
    assert "inputs have changed" in said and re.search(r"ingest/fine +done +0:", said), said


def test_commands_print_in_an_ascii_locale(old):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = subprocess.run(
        [sys.executable, "-m", "isopleth", "inspect", "fine.nc"], env=ascii_only, capture_output=True
    )
    assert done.returncode == 0 and rb"61\xb0N" in done.stdout, done.stderr
