"""Against a real MLflow server on this machine."""

import contextlib
import logging
import os
import socket
import subprocess
import sys
import time
import urllib.request

import pytest
from processes import records, summary, train
from toy import write_job

from isopleth.config.run import TrainJob
from isopleth.config.train import Train
from isopleth.files import write_json
from isopleth.training import tracking

pytestmark = pytest.mark.slow

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
mlflow = pytest.importorskip("mlflow")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    command += ["--backend-store-uri", f"sqlite:///{folder}/runs.db"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        while True:
            assert process.poll() is None, (folder / "log").read_text()
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=60).close()
                break
            except OSError:
                time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
        process.wait()


def test_a_resumed_run_goes_on_in_the_same_mlflow_run_and_gets_its_scores(server, tmp_path):
    settings = {"tracking": {"uri": server, "experiment": "toys"}, "schedule": "constant"}
    train(write_job(tmp_path / "run", steps=4, **settings))
    job = write_job(tmp_path / "run", steps=8, **settings)
    folder, client = train(job).folder, mlflow.MlflowClient(server)
    assert summary(folder)["resumed_from"] == [4]
    score = {
        "model": "toy",
        "method": "model",
        "variable": "t",
        "level": 850,
        "lead_hours": 6,
        "metric": "rmse",
    }
    write_json(folder / "metrics.json", {"scores": [score | {"value": 1.5}]})
    tracking.send_scores([TrainJob.model_validate_json(job.read_text()).run])

    [run] = client.search_runs([client.get_experiment_by_name("toys").experiment_id])
    assert (run.info.status, run.data.params["train.batch_size"]) == ("FINISHED", "6")
    assert run.data.metrics["test/rmse/t850/6h"] == 1.5
    for event, key in (("step", "train/loss"), ("validation", "validation/loss")):
        sent = sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))
        assert sent == [(record["step"], record["loss"]) for record in records(folder, event)]


def test_a_server_that_is_down_or_silent_stops_nothing(tmp_path, monkeypatch, caplog):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        job = write_job(tmp_path / "run", steps=4, tracking=f"http://127.0.0.1:{ours.getsockname()[1]}")
        assert "was not sent to MLflow" in train(job).output
        assert summary(tmp_path / "run")["iterations"] == 4
        ours.listen()
        monkeypatch.setattr(tracking, "SECONDS_TO_END", 0.2)
        with caplog.at_level(logging.WARNING):
            tracking.Tracker(TrainJob.model_validate_json(job.read_text()).run).close("FINISHED", {})
    assert "it does not answer" in caplog.text


def test_a_login_in_the_address_is_refused():
    with pytest.raises(ValueError, match="MLFLOW_TRACKING_TOKEN"):
        Train(tracking="https://me:secret@localhost")
