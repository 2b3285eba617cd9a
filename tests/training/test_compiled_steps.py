"""Compiled steps give what eager ones give, and keep the loop's guarantees. Only one small graph is compiled."""

import logging
import os
import signal
from functools import partial
from pathlib import Path

import pytest
import torch
from functorch.compile import min_cut_rematerialization_partition, nop
from processes import Attempt, checkpoints, records, summary, weights
from torch._dynamo.backends.common import aot_autograd

from isopleth.errors import IsoplethError
from isopleth.training import compiling
from isopleth.training.launch import compiler_caches, launch
from isopleth.training.masks import RecomputeMasks

pytestmark = pytest.mark.slow

GEOAN = {"network": {"name": "geoan", "width": 6, "windows": [2]}}


def test_a_compiled_run_stops_resumes_and_runs_on_ranks(tiny_job, tiny_study, tmp_path):
    job_for = partial(tiny_job, "forecast", {"network": {"width": 4}}, precision="fp64")
    job = job_for("run", compile=True, accumulate=2)
    stopped = Attempt(job, prepare=None)
    stopped.until(lambda: "Compiling the step" in stopped.output)
    os.kill(stopped.processes[0].pid, signal.SIGTERM)
    assert stopped.wait() == [1] and "asked to stop while it compiled" in stopped.output

    assert Attempt(job, prepare=None).wait(600) == [0]
    model = tmp_path / "run/model.safetensors"
    unbroken = model.read_bytes()
    checkpoints(model.parent)[-1].unlink()
    assert Attempt(job, prepare=None).wait(600) == [0]
    assert summary(model.parent)["resumed_from"] == [2] and model.read_bytes() == unbroken
    ranks = Attempt(job_for("ranks", compile=True), 2, prepare=None)
    assert ranks.wait(600) == [0, 0], ranks.output

    launch(job_for("eager"), 1)
    assert not records(tmp_path / "eager", "start")[0]["compiled"]
    for folder in ("run", "ranks"):
        assert records(tmp_path / folder, "start")[0]["compile_seconds"] > 0
        torch.testing.assert_close(
            weights(tmp_path / folder), weights(tmp_path / "eager"), atol=1e-9, rtol=1e-9
        )


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("downscaler", GEOAN, "no C++ compiler here"),
        ("analysis", {"train": {"tile": 6}}, "batches differ in shape"),
    ],
)
def test_a_long_run_that_cannot_be_compiled_says_why_and_trains_as_ever(
    tiny_job, tmp_path, monkeypatch, caplog, name, changes, reason
):
    def fail(*_):
        raise RuntimeError("no C++ compiler here")

    monkeypatch.setattr(compiling, "LONG_RUN", {"cpu": 4})
    monkeypatch.setattr(torch, "compile", lambda *_, **__: fail)
    caplog.set_level(logging.INFO, "isopleth")
    launch(tiny_job(name, changes, "auto"), 1)
    launch(tiny_job(name, changes, "never", compile=False), 1)
    [start] = records(tmp_path / "auto", "start")
    assert (start["compiled"], start["precision"]) == (False, "fp32")
    assert reason in (tmp_path / "auto/train.log").read_text()
    torch.testing.assert_close(weights(tmp_path / "auto"), weights(tmp_path / "never"), atol=0, rtol=0)
    with pytest.raises(IsoplethError, match=r"train\.compile: .*no C\+\+ compiler here"):
        launch(tiny_job(name, changes, "asked", compile=True), 1)


@pytest.mark.parametrize(
    ("study", "cache"), [("/results/a", "/results/a/.compiled"), ("/my results/a", None), ("/it's/a", None)]
)
def test_steps_are_cached_in_the_study_if_the_compiler_can_take_its_path(study, cache):
    assert compiler_caches(Path(study)).get("TORCHINDUCTOR_CACHE_DIR") == cache


@pytest.mark.parametrize(("recompute", "kept"), [(False, torch.bool), (True, torch.float32)])
def test_the_backward_pass_makes_a_clamps_mask_again(recompute, kept):
    def partition(joint, inputs, **options):
        if recompute:
            RecomputeMasks()(joint.graph)
        return min_cut_rematerialization_partition(joint, inputs, **options)

    backend = aot_autograd(fw_compiler=nop, partition_fn=partition)
    x = torch.tensor([-2.0, 0.5, 3.0], requires_grad=True)
    torch.compiler.reset()
    y = torch.compile(lambda x: x.clamp(0, 1), backend=backend)(x)
    assert [saved.dtype for saved in y.grad_fn.saved_tensors] == [kept]
    y.sum().backward()
    assert x.grad.tolist() == [0, 1, 0]
