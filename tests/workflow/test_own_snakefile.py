"""One real run of the Snakefile in docs/reference/workflow.md, and then what Snakemake makes of it."""

import csv
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import xarray as xr

HERE = Path(__file__).parent

pytestmark = pytest.mark.slow


def snakemake(folder, *options):
    command = [sys.executable, "-m", "snakemake", "--cores=2", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rules(folder):
    """Those that would run."""
    return set(re.findall(r"^rule (?:isopleth_)?(\w+):", snakemake(folder, "--dry-run"), re.MULTILINE)) - {
        "all"
    }


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    shutil.unpack_archive(HERE / "format1-study.tar.xz", folder, filter="data")
    shutil.rmtree(folder / "results")
    (folder / "fine.nc").rename(folder / "raw.nc")
    (folder / "config.yaml").write_text(
        (folder / "config.yaml").read_text().replace("name: old", "name: study")
    )
    page = (HERE.parents[1] / "docs/reference/workflow.md").read_text()
    (folder / "Snakefile").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    snakemake(folder)
    return folder


def test_their_rules_make_an_input_and_read_a_prediction(study):
    mean = xr.open_dataset(study / "raw.nc").t2m.sel(time=slice("2020-01-10", None)).mean()
    assert float((study / "mean.txt").read_text()) == pytest.approx(float(mean), abs=0.1)


OURS = {
    "ingest",
    "coarsen",
    "statistics",
    "check",
    "fit",
    "train",
    "predict",
    "baselines",
    "score",
    "evaluate",
    "report",
}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [(".mean()", ".max()", {"mean"}), ("cp ", "cp -f ", {"prepare", "mean"} | OURS)],
)
def test_editing_their_rule_reruns_what_follows_it(study, old, new, expected):
    text = (study / "Snakefile").read_text()
    (study / "Snakefile").write_text(text.replace(old, new))
    try:
        assert rules(study) == expected
    finally:
        (study / "Snakefile").write_text(text)


def test_snakemakes_views_name_the_stages_and_hold_our_figures_and_costs(study):
    labels = re.findall(r'label = "isopleth_(.+?)"', snakemake(study, "--dag"))
    assert {r"train\nname: downscaler", r"predict\nby: downscaler", r"statistics\nof: fine"} <= set(labels)
    summary = list(csv.DictReader(snakemake(study, "--summary").splitlines(), delimiter="\t"))
    assert {(row["status"], row["plan"]) for row in summary} == {("ok", "no update")}
    assert "results/study/predictions/downscaler.zarr" in {row["output_file"] for row in summary}
    snakemake(study, "--report", "all.zip")
    with zipfile.ZipFile(study / "all.zip") as report:
        files = {Path(name).name: report.read(name) for name in report.namelist()}
    assert files["downscaler.maps.png"].startswith(b"\x89PNG")
    costs = {row["stage"]: row for row in csv.DictReader(files["stages.csv"].decode().splitlines())}
    assert float(costs["train/downscaler"]["seconds"]) > 0
    assert int(costs["train/downscaler"]["peak_mb"]) > int(costs["ingest/fine"]["peak_mb"]) > 20


def test_a_copy_with_new_dates_reruns_nothing(study, tmp_path):
    copy = shutil.copytree(
        study, tmp_path / "else where", copy_function=shutil.copy, ignore=lambda *_: [".snakemake"]
    )
    for theirs in ("fine.nc", "mean.txt"):  # their own rules go by dates
        (copy / theirs).touch()
    assert rules(copy) == set()
