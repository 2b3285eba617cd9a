"""The mends to Snakemake's executor, against stand-ins for Slurm's commands."""

import asyncio
import logging
from types import SimpleNamespace

import pytest
import snakemake_executor_plugin_slurm as plugin

from isopleth.workflow.adapter import mend_slurm_executor
from isopleth.workflow.sbatch import Requests


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Gives commands their scripts, mends the executor, and returns the command that it would ask."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(plugin, "query_job_status", plugin.query_job_status)
    monkeypatch.setattr(plugin, "get_submit_command", lambda job: job.call)

    def install(needs=None, **scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        settings = SimpleNamespace(status_command="sacct")
        mend_slurm_executor(settings, Requests(tmp_path, needs or (lambda _: {})))
        return settings.status_command

    return install


def test_sacct_is_asked_only_where_it_answers(slurm):
    assert [slurm(sacct="exit 1"), slurm(sacct="exit 0")] == ["squeue", "sacct"]


def test_a_job_that_has_ended_for_good_counts_as_failed(slurm):
    states = r"printf '1|PREEMPTED\n2|PREEMPTED\n3|CANCELLED by 7\n4|RUNNING\n'"
    slurm(sacct=states, squeue='[ "$3" = --jobs=2 ] && echo PENDING')
    found, _ = asyncio.run(plugin.query_job_status("sacct", logging.getLogger()))
    assert found == {"1": "FAILED", "2": "PENDING", "3": "CANCELLED", "4": "RUNNING"}


def test_a_job_whose_node_failed_is_awaited_only_if_it_is_requeued(slurm):
    slurm(
        sacct=r"printf '1|NODE_FAIL\n2|NODE_FAIL\n'",
        squeue='[ "$3" = --jobs=2 ] && echo PENDING || echo NODE_FAIL',
    )
    states, _ = asyncio.run(plugin.query_job_status("sacct", logging.getLogger()))
    assert states == {"1": "FAILED", "2": "PENDING"}


def test_retries_ask_for_more_within_the_partition_unless_a_training_got_further(slurm, tmp_path):
    slurm(sinfo=r"printf 'main* 10000 1-00:00:00\nshort 64000 5:00:00\nshort 8000 5:00:00\n'")

    def asked(output, partition=""):
        job = SimpleNamespace(output=[tmp_path / output], call=f"sbatch{partition} -t 120 --mem 4000")
        return [int(word) for word in plugin.get_submit_command(job).split()[-3::2]]

    assert [asked("workflow/done/fit/a.json") for _ in range(3)] == [[120, 4000], [240, 8000], [480, 10000]]
    assert [asked("workflow/done/fit/b.json", " -p short") for _ in range(3)][-1] == [300, 16000]
    assert asked("theirs.txt") == asked("theirs.txt") == asked("workflow/done/train/a.json")
    (line := tmp_path / "models/a/checkpoints/1").mkdir(parents=True)
    (line / "step-000000007.safetensors").touch()
    assert [asked("workflow/done/train/a.json") for _ in range(2)] == [[120, 4000], [240, 8000]]


def test_a_stage_asks_for_what_its_data_needs_and_then_for_more(slurm, tmp_path):
    needs = {"fit/large": {"--mem": 9000, "-t": 50}, "fit/small": {"--mem": 600, "-t": 1}}
    slurm(needs.get, sinfo=r"printf 'main* 16000 infinite\n'")

    def asked(name):
        job = SimpleNamespace(
            output=[tmp_path / f"workflow/done/{name}.json"], call="sbatch -t 30 --mem 1500"
        )
        return plugin.get_submit_command(job).removeprefix("sbatch ")

    assert asked("fit/small") == "-t 30 --mem 1500"
    assert [asked("fit/large"), asked("fit/large")] == ["-t 50 --mem 9000", "-t 100 --mem 16000"]
