"""The choice of GPUs, on a machine that is made to show three."""

import gc
import os
import threading
from contextlib import ExitStack

import pytest
import torch
from processes import summary
from toy import write_job

from isopleth import gpus
from isopleth.config.compute import Compute
from isopleth.config.train import Train
from isopleth.errors import IsoplethError
from isopleth.training import devices
from isopleth.training.launch import launch
from isopleth.training.precision import arithmetic
from isopleth.training.topology import Topology

VISIBLE = ["0", "1", "2"]


@pytest.fixture(autouse=True)
def three_gpus(tmp_path, monkeypatch):
    def count():
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        return 3 if listed is None else len(set(listed.split(",")) & set(VISIBLE))

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "device_count", count)
    for name in ("SLURM_JOB_ID", *gpus.GRANTS):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def working(monkeypatch):
    for module in (gpus, devices):
        monkeypatch.setattr(module, "starts", lambda *_, **__: True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)


def test_jobs_side_by_side_get_their_own_gpus_or_wait():
    with ExitStack() as first, ExitStack() as others:
        assert gpus.claim(VISIBLE, 2, first, lambda: True) == ["0", "1"]
        assert gpus.claim(VISIBLE, 1, others, lambda: True) == ["2"]
        third = []
        waiting = threading.Thread(target=lambda: third.extend(gpus.claim(VISIBLE, 2, others, lambda: True)))
        waiting.start()
        waiting.join(0.3)
        assert not third
        first.close()
        waiting.join()
    assert third == ["0", "1"]


def test_gpus_asked_for_and_absent_are_refused():
    assert devices.wants_gpus(Compute(), 1) and not devices.wants_gpus(Compute(device="cpu"), 1)
    assert not devices.wants_gpus(Compute(ranks=2), 2)
    with pytest.raises(IsoplethError, match=r"compute\.gpus asks for 4 GPUs, but .* has 3"):
        devices.wants_gpus(Compute(gpus=4), 4)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a CUDA that does not start")
def test_where_cuda_does_not_start_auto_says_why_and_takes_the_cpu(tmp_path, caplog):
    launch(write_job(tmp_path / "auto", steps=1, compute={"gpus": 0}), 1, "toy:prepare")
    assert summary(tmp_path / "auto")["device"] == "cpu" and caplog.text.count("CUDA does not start (") == 1
    assert not gpus.to_free_gpu(torch.nn.Linear(1, 1)).weight.is_cuda
    with pytest.raises(IsoplethError, match="Install a build of torch for this driver"):
        launch(write_job(tmp_path / "asked", compute={"gpus": 1}), 1, "toy:prepare")


def test_auto_takes_a_gpu_under_slurm_only_if_it_was_granted(working, monkeypatch):
    for name in ("SLURM_JOB_ID", "SLURM_STEP_NUM_TASKS", "ISOPLETH_SRUN"):
        monkeypatch.setenv(name, "1")
    assert devices.choose_device(Compute(), Topology()).type == "cpu"
    monkeypatch.setenv("SLURM_STEP_GPUS", "2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert devices.choose_device(Compute(), Topology()) == torch.device("cuda", 0)


class Moved(torch.nn.Module):
    def to(self, device):
        self.device = str(device)
        return self


def test_inference_takes_a_gpu_beside_a_training_and_gives_it_back(working):
    gc.collect()
    with ExitStack() as training:
        gpus.claim(VISIBLE, 1, training, lambda: True)
        models = [gpus.to_free_gpu(Moved()), gpus.to_free_gpu(Moved(), "cuda")]
        assert [model.device for model in models] == ["cuda:1"] * 2 and not torch.backends.cudnn.allow_tf32
        assert not gpus.claim(VISIBLE, 2, training, lambda: False)
        del models
        assert gpus.claim(VISIBLE, 2, training, lambda: False) and torch.backends.cudnn.allow_tf32
        assert gpus.to_free_gpu(Moved()).device == "cpu"


@pytest.mark.parametrize(
    ("settings", "ranks"),
    [({"gpus": 2}, 2), ({"gpus": 8}, 3), ({"gpu_ids": [2, 0]}, 2), ({"gpus": 4, "gpu_ids": [1]}, 1)],
)
def test_a_workstation_uses_the_gpus_that_it_has(settings, ranks):
    assert devices.local_ranks(Compute(**settings)) == ranks


def test_training_keeps_to_the_chosen_gpus(working):
    compute = Compute(gpu_ids=[2])
    with devices.own_gpus(compute, 1):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "2"
        assert devices.choose_device(compute, Topology()) == torch.device("cuda", 0)
    assert "CUDA_VISIBLE_DEVICES" not in os.environ
    with pytest.raises(IsoplethError, match=r"gpu_ids names GPU 3, but .* has 3"):
        devices.local_ranks(Compute(gpu_ids=[3]))


def test_a_gpu_that_other_programs_have_filled_is_passed_over(working, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\necho '0, GPU-a, 1023'; echo '1, GPU-b, 1024'; echo '2, GPU-c, 9000'"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    gc.collect()
    assert gpus.with_room(VISIBLE) == ["2", "1"]
    assert gpus.with_room(["GPU-a", "GPU-b"]) == ["GPU-b"]
    assert gpus.to_free_gpu(Moved()).device == "cuda:2"


def test_cuda_is_refused_where_there_is_no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    gc.collect()
    with pytest.raises(IsoplethError, match="sees no GPU"):
        gpus.to_free_gpu(Moved(), "cuda")


def test_a_callers_choice_of_tf32_is_put_aside_and_comes_back():
    matmul = torch.backends.cuda.matmul
    with gpus.without_tf32():  # so that this test leaves the settings as they were
        matmul.fp32_precision = "tf32"
        with gpus.without_tf32():
            assert matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "ieee"
        assert matmul.fp32_precision == "tf32"
    assert torch.backends.cudnn.allow_tf32 and not matmul.allow_tf32


def test_training_does_not_use_tf32():
    with arithmetic(Train(precision="fp32"), 1):
        assert not (torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
