"""Periods that several jobs share."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from studies import build

import isopleth
from isopleth.config.load import load_config
from isopleth.data import writer
from isopleth.data.joining import joined_notes
from isopleth.files import read_json
from isopleth.forecasting import backgrounds
from isopleth.ingest.gridded.shards import ShardWriter
from isopleth.model import period
from isopleth.verify import aligned
from isopleth.workflow import plan as planning
from isopleth.workflow.execute import execute
from isopleth.workflow.plan import Plan
from isopleth.workflow.sharing import share_name

pytestmark = pytest.mark.slow

TINY = Path(__file__).parents[1] / "tiny.yaml"


def test_results_do_not_depend_on_the_jobs_and_a_killed_one_redoes_its_own_share(tmp_path, monkeypatch):
    monkeypatch.setattr(period, "BLOCK_CELLS", 2**11)
    monkeypatch.setattr(backgrounds, "CELLS_AT_ONCE", 2**12)
    monkeypatch.setattr(aligned, "BLOCK_VALUES", 2**16)
    alone = load_config(TINY, {"results_dir": tmp_path / "one"})
    build(alone, "evaluate")
    assert not list(alone.layout.root.glob("predictions/*.baselines"))
    shutil.copytree(alone.results_dir, tmp_path / "three")
    shared = alone.changed({"results_dir": tmp_path / "three", "jobs": 3})
    assert set(Plan(shared).why) == {"report/all"}
    for made in (shared.layout.backgrounds("forecast", 1), *shared.layout.root.glob("predictions/*")):
        shutil.rmtree(made)
    plan = Plan(shared)
    written = plan.write()
    for name in list(plan.why)[:-1]:
        if plan.shares_left(name):
            execute(written, share_name(name, 2))
            execute(written, share_name(name, 0))
            assert name != "predict/analysis" or Plan(shared).shares_left(name) == [1]
        execute(written, name)

    for path in (alone.layout.backgrounds("forecast", 1), *alone.layout.root.glob("predictions/*")):
        twin = shared.layout.root / path.relative_to(alone.layout.root)
        xr.testing.assert_equal(isopleth.open_store(twin), isopleth.open_store(path))
    ours, theirs = (read_json(config.layout.metrics) for config in (alone, shared))
    for key in ("comparisons", "verdicts", "spectra", "quantile_plots", "rank_histograms"):
        assert ours[key] == theirs[key], key
    assert [r["value"] for r in ours["scores"]] == pytest.approx(
        [r["value"] for r in theirs["scores"]], rel=1e-12
    )
    assert "longest_dry_spell" in {record["metric"] for record in ours["scores"]}
    assert not list(shared.layout.root.glob("workflow/shares/*/*/*"))


def test_an_ingest_is_shared_by_shard(old, monkeypatch):
    config, written = old.changed({"name": "new", "jobs": 2}), []
    monkeypatch.setattr(writer, "CHUNK_BYTES", 2**10)
    monkeypatch.setattr(writer, "SHARD_BYTES", 2**12)
    write = ShardWriter.write
    monkeypatch.setattr(
        ShardWriter, "write", lambda self, shard: (written[-1].append(shard.number), write(self, shard))
    )
    plan = Plan(config).write()
    for job in ("share/ingest.fine.0", "share/ingest.fine.2", "share/ingest.fine.1", "ingest/fine"):
        written.append([])
        execute(plan, job)
    assert not (written[0] or written[3]) and written[1] and written[2]
    assert written[2] + written[1] == list(range(len(written[2] + written[1])))
    np.testing.assert_array_equal(*(isopleth.open_store(x.layout.store("fine")).t2m for x in (config, old)))


def test_only_large_inputs_are_shared_and_snakemake_gets_the_jobs(old, monkeypatch):
    assert {Plan(old).jobs(name) for name in Plan(old).stages} == {1}
    monkeypatch.setattr(planning, "BYTES_A_JOB", Path("fine.nc").stat().st_size // 2)
    assert [Plan(old).jobs(name) for name in ("ingest/fine", "train/downscaler", "score/downscaler")] == [
        3,
        1,
        3,
    ]
    command = [sys.executable, "-m", "isopleth", "run", "-n", "--config", "name=new", "jobs=2"]
    listed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    assert all(f"job={job}" in listed for job in ("ingest.fine.2", "predict.downscaler.1", "evaluate.all.0"))


def test_notes_add_counts_and_keep_settings():
    def notes(*rows):
        keys = ("station", "reports", "background_bias", "background_rmse")
        return {"radius": 2, "lost": len(rows), "rows": [dict(zip(keys, row, strict=True)) for row in rows]}

    joined = joined_notes(
        [notes(("a", 1, 4.0, 7.0)), notes(("a", 3, 0.0, 1.0)), notes(("b", 0, None, None))], notes()
    )
    assert joined == notes(("a", 4, 1.0, 13**0.5), ("b", 0, None, None)) | {"lost": 3}
