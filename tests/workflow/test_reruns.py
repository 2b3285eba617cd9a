"""What each change makes Snakemake rerun, from a copy of the package that the tests may edit."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
import xarray as xr
import yaml
from studies import build

import isopleth
from isopleth.config.load import load_config, read_yaml
from isopleth.config.simulate import AtmosphereSource
from isopleth.simulate.atmosphere import generate

ROOT = Path(__file__).parents[2]
SCORING = {"evaluate/all", "report/all"}
ANALYSIS = {f"{rule}/analysis{role}" for rule in ("train", "predict") for role in ("", ".control")} | SCORING

pytestmark = pytest.mark.slow


class Study:
    def __init__(self, folder):
        self.folder, self.config, self.data = folder, folder / "my config.yaml", folder / "in put" / "fine.nc"
        self.results = folder / 'o\'ut "put"' / "tiny"
        self.package = folder / "code" / "isopleth"

    def snakemake(self, *options, cores=2):
        command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", f"--cores={cores}", *options]
        return subprocess.run(
            [*command, "--configfile", self.config],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(self.package.parent)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def jobs(self, *options, **how):
        """The stages that Snakemake runs."""
        done = self.snakemake(*options, **how)
        assert done.returncode == 0, done.stdout
        return set(re.findall(r"^\s+log: .*/logs/(.+)\.log$", done.stdout, re.MULTILINE))

    @contextmanager
    def edited(self, path, change):
        before = path.read_text()
        assert change(before) != before
        path.write_text(change(before))
        try:
            yield
        finally:
            path.write_text(before)

    def setting(self, key, value):
        def change(text):
            section = settings = yaml.safe_load(text)
            *parents, last = key.split(".")
            for parent in parents:
                section = section[parent]
            section[last] = value
            return yaml.safe_dump(settings)

        return self.edited(self.config, change)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("it's a study"))
    shutil.copytree(Path(isopleth.__file__).parent, study.package)
    settings = read_yaml(ROOT / "tests/tiny.yaml")
    generate(AtmosphereSource(**settings["data"]["fine"]), study.folder / "made.zarr")
    study.data.parent.mkdir()
    isopleth.open_store(study.folder / "made.zarr")[["t2m", "tp", "orog"]].to_netcdf(study.data)
    settings |= {"data_dir": str(study.data.parent), "results_dir": str(study.results.parent)}
    settings["data"]["mine"] = {"files": str(study.data)}
    settings["models"]["downscaler"]["target"] = "mine"
    settings["models"]["analysis"]["compute"] = {"ranks": 2}
    study.config.write_text(yaml.safe_dump(settings))
    with chdir(study.folder):  # in this process, for speed; test_wheel.py has Snakemake run every rule
        build(load_config(study.config), "data")
        assert study.jobs(study.results / "models/forecast/summary.json") == {"train/forecast"}
        build(load_config(study.config), "score")
    assert study.jobs() == SCORING
    return study


def test_the_workflow_writes_all_its_results(study):
    metrics = json.loads((study.results / "metrics.json").read_text())
    methods = {score["method"] for score in metrics["scores"] if score["model"] == "analysis"}
    assert {"model", "background", "control", "persistence"} <= methods
    assert {"config_hash", "code_hash", "data_hash", "versions", "seed"} <= metrics["provenance"].keys()
    summary = json.loads((study.results / "models/analysis/summary.json").read_text())
    assert (summary["iterations"], summary["world_size"], summary["resumed_from"]) == (4, 2, [])
    assert isopleth.open_store(study.results / "predictions/analysis.zarr").sizes["time"] == 20
    assert all(xr.open_zarr(store, chunks=None).data_vars for store in study.results.glob("data/*.zarr"))
    assert "analysis" in (study.results / "report.html").read_text()
    assert (study.results / "logs/train/forecast.log").stat().st_size


def test_what_is_passed_on_holds_no_absolute_path(study):
    passed_on = [
        *study.results.glob("*.*"),
        *study.results.glob("models/*/*"),
        *study.results.glob("models/*/*/*/*"),
    ]
    folder = study.folder.name.split()[-1].encode()
    assert len(passed_on) > 30 and not [
        file for file in passed_on if file.is_file() and folder in file.read_bytes()
    ]


def snapshot(folder):
    return {path: path.stat().st_ctime_ns for path in [folder, *folder.rglob("*")]}


def test_a_dry_run_says_why_and_writes_nothing(study):
    before = snapshot(study.results)
    with study.setting("evaluation.bootstrap_samples", 200):
        said = study.snakemake("--dry-run").stdout
    assert re.search(
        r"report/all +stale +settings have changed: evaluate/all evaluation.bootstrap_samples", said
    )
    assert snapshot(study.results) == before


def test_nothing_runs_again_for_what_changes_no_result(study):
    study.data.touch()
    (study.results / "models/forecast/model.safetensors").touch()
    (study.results / "workflow/done/generate/fine.json").write_text(  # newer, and other bytes
        (study.results / "workflow/done/generate/fine.json").read_text() + "\n"
    )
    reordered = study.edited(
        study.config, lambda text: "# A note.\n" + yaml.safe_dump(reverse(yaml.safe_load(text)))
    )
    commented = study.edited(
        study.package / "assimilation/networks/fuxi_da.py", lambda text: text + "# A note.\n"
    )
    with reordered, commented, study.setting("models.analysis.compute", {"threads": 8, "nodes": 2}):
        assert study.jobs(cores=1) == set()


def reverse(node):
    return {key: reverse(node[key]) for key in reversed(node)} if isinstance(node, dict) else node


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("models.analysis.network.width", 6, ANALYSIS | {"check/all"}),
    ],
)
def test_a_setting_reruns_its_stage_and_what_follows(study, key, value, expected):
    with study.setting(key, value):
        assert study.jobs("--dry-run") == expected


def test_code_reruns_the_stages_that_import_it(study):
    with study.edited(study.package / "assimilation/networks/fuxi_da.py", lambda text: text + "EDITED = 1\n"):
        assert study.jobs("--dry-run") == ANALYSIS


def test_new_content_under_an_old_mtime_is_ingested(study):
    before, stat = study.data.read_bytes(), study.data.stat()
    study.data.write_bytes(before[:-1] + bytes([before[-1] ^ 1]))
    os.utime(study.data, (stat.st_atime, stat.st_mtime - 9999))
    try:
        downscaler = {f"{rule}/downscaler" for rule in ("train", "predict", "baselines", "score")}
        downscaler |= {"fit/downscaler.ridge", "fit/downscaler.climatology"}
        assert (
            study.jobs("--dry-run") == {"ingest/mine", "statistics/mine", "check/all"} | downscaler | SCORING
        )
    finally:
        study.data.write_bytes(before)


def test_changes_are_seen_without_snakemakes_own_records(study):
    shutil.rmtree(study.folder / ".snakemake")
    with study.setting("evaluation.bootstrap_samples", 200):
        assert study.jobs("--dry-run") == SCORING


def test_a_lost_chunk_is_made_again(study):
    chunk = next(
        file for file in (study.results / "predictions/downscaler.zarr/t2m/c").rglob("*") if file.is_file()
    )
    chunk.unlink()
    assert study.jobs() == {"predict/downscaler"} | SCORING
    assert chunk.exists()
    assert study.jobs() == set()


def test_diagnostics_hang_on_their_own_target(study):
    assert study.jobs("diagnostics", "--dry-run") == {"experiment/analysis.diagnostics", "report/all"}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("models.analysis.train.step", 9, "Did you mean 'steps'?"),
        ("data.mine.files", "absent.nc", "absent.nc does not exist"),
        ("models.analysis.train.tile", 64, "models.analysis.train.tile is 64×64, larger than the domain"),
        ("models.downscaler.variables", ["t2n"], "has no variable 't2n'"),
    ],
)
def test_bad_input_is_one_message_before_any_training(study, key, value, message):
    with study.setting(key, value):
        refused = study.snakemake()
    assert refused.returncode
    assert refused.stdout.count(message) == 1, refused.stdout
    assert "Traceback" not in refused.stdout
    assert "logs/train/" not in refused.stdout


def test_absent_gpus_are_refused_before_any_job(study):
    with (
        study.setting("models.forecast.compute", {"gpus": 64}),
        study.setting("models.forecast.train.batch_size", 64),
    ):
        refused = study.snakemake()
    assert refused.returncode
    assert "models.forecast.compute.gpus asks for a GPU" in refused.stdout
    assert "Traceback" not in refused.stdout
    assert "/logs/" not in refused.stdout


def test_the_snakefile_imports_neither_torch_nor_xarray():
    code = "import sys, isopleth.workflow.snakefile, isopleth.cli.main; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "xarray", "numpy"} & set(imported.split())
