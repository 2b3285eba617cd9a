"""The loop's options and guarantees hold for the real tasks and networks, on the tiny config's data."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from processes import NETWORKS, TINY, checkpoints, records, summary, train, weights

from isopleth.assimilation.networks import patches
from isopleth.config.run import TrainJob
from isopleth.files import read_json
from isopleth.model.tasks import TASKS
from isopleth.training.batches import send
from isopleth.training.launch import launch

pytestmark = pytest.mark.slow


def test_ranks_accumulation_and_recomputing_give_the_same_weights(job_for, tmp_path):
    launch(job_for("one", precision="fp64"), 1)
    train(job_for("two", precision="fp64", accumulate=2, activation_checkpointing=True), 2, prepare=None)
    one, two = tmp_path / "one", tmp_path / "two"
    assert all(record["gradient_norm"] > 0 for record in records(one, "step"))
    torch.testing.assert_close(weights(two), weights(one), atol=1e-9, rtol=1e-9)
    assert records(two, "validation")[-1]["rmse"] == pytest.approx(
        records(one, "validation")[-1]["rmse"], abs=1e-9
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_resumed_run_is_bit_identical(job_for, tmp_path, precision):
    job, model = job_for("run", precision=precision), tmp_path / "run/model.safetensors"
    launch(job, 1)
    unbroken = model.read_bytes()
    checkpoints(model.parent)[-1].unlink()
    launch(job, 1)
    assert summary(model.parent)["resumed_from"] == [2] and model.read_bytes() == unbroken
    assert any(record["gradient_norm"] for record in records(model.parent, "step"))


ONE_GRAPH = {
    "unet": NETWORKS["unet"],
    "fuxi_da": ("analysis", {"network": {"detail": 2, "refine": True}, "history": [1]}),
    "covariance": ("analysis", {"network": {"name": "covariance", "width": 2}, "forecast_steps": 0}),
    "kriging": (
        "analysis",
        {"network": {"name": "kriging"}, "target": None, "background": "state", "observations": ["stations"]}
        | {"forecast": None, "forecast_steps": 0},
    ),
}


@pytest.mark.parametrize("name", ONE_GRAPH)
def test_an_analysis_or_a_forecast_is_one_graph_and_reads_no_value_back(tiny_job, name, monkeypatch):
    run = TrainJob.model_validate(read_json(tiny_job(*ONE_GRAPH[name], "run"))).run
    task = TASKS[run.model.task].load("training")(run)
    monkeypatch.setattr(patches, "WHOLE_CELLS", 0)  # so that the solves are planned, as on a large grid
    batch = task.batch("train", np.arange(2), np.arange(2))
    modules = [module.float() for module in (task.model, task.loss, *task.frozen)]

    def sums(batch):
        return task.loss(task.outputs(batch), batch)

    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(sums, fullgraph=True, backend="eager")(batch), sums(batch))
    for module in modules:
        module.to("meta")
    sums(send(batch, torch.device("meta"))).sum().backward()
    assert all(weight.grad.is_meta for weight in task.model.parameters() if weight.requires_grad)


def test_by_hand_under_torchrun(tiny_study, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    command += ["-m", "isopleth", "train", "--config", TINY, "--results-dir", tiny_study.results_dir]
    command += ["--model", "forecast", "--iterations", "3", "--output-dir", tmp_path]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
    assert done.returncode == 0, done.stderr
    assert (summary(tmp_path)["world_size"], summary(tmp_path)["iterations"]) == (2, 3)
