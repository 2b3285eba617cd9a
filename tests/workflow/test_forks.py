"""A forked job behaves as one that does its own work, under signals and kills too."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from studies import build

from isopleth.config.load import load_config, read_yaml
from isopleth.workflow.forks import ADDRESS, fork_server
from isopleth.workflow.locks import is_running
from isopleth.workflow.plan import Plan

pytestmark = pytest.mark.slow

# The stage `check` imports a user's metric, which here reports on its process and then does what `ORDER` says.
METRIC = """
import os, sys, time
from pathlib import Path

print("forked:", "serve-stages" in sys.argv, "in", Path.cwd().name, "edition 1", flush=True)
if os.environ["ORDER"] == "wait":
    print(os.getpid(), flush=True)
    time.sleep(600)
sys.exit(7)
"""


@pytest.fixture(scope="module")
def server():
    with fork_server():
        yield


@pytest.fixture
def start(old, server):
    Path("mine.py").write_text(METRIC)
    settings = read_yaml(Path("config.yaml")) | {"evaluation": {"metrics": {"mine": "mine:metric"}}}
    Path("config.yaml").write_text(yaml.safe_dump(settings))
    config = load_config("config.yaml")
    build(config, "statistics")
    command = [sys.executable, "-m", "isopleth", "stage", Plan(config).write(), "check/all", "--threads=2"]

    def start(order, **variables):
        environment = os.environ | {"ORDER": order} | variables
        return subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    return start


def test_a_job_keeps_its_folder_environment_output_and_status_and_reads_users_code_anew(start):
    job = start("exit")
    assert job.communicate()[0] == "forked: True in old edition 1\n"
    assert job.returncode == 7
    Path("mine.py").write_text(METRIC.replace("edition 1", "edition two"))
    assert start("exit").communicate()[0] == "forked: True in old edition two\n"
    assert start("exit", **{ADDRESS: "gone"}).communicate()[0] == "forked: False in old edition two\n"


def test_the_work_and_the_job_end_together(start, old):
    for victim, number, status in [
        ("job", signal.SIGKILL, -signal.SIGKILL),
        ("job", signal.SIGTERM, 128 + signal.SIGTERM),
        ("worker", signal.SIGKILL, 128 + signal.SIGKILL),
        ("worker", signal.SIGINT, 128 + signal.SIGINT),
    ]:
        job = start("wait")
        job.stdout.readline()
        processes = {"job": job.pid, "worker": int(job.stdout.readline())}
        assert is_running(old.layout.root, "check/all")
        time.sleep(0.2)
        os.kill(processes[victim], number)
        job.communicate(timeout=60)  # its output ends only when the worker has
        assert job.returncode == status
        assert not is_running(old.layout.root, "check/all")
