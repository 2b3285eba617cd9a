"""The shipped networks on CUDA, against the CPU. Each comparison also runs once on a CPU, to test the test."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist
from processes import NETWORKS, checkpoints, records, summary, train, weights
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel

from isopleth.config.run import TrainJob
from isopleth.downscaling.networks.geoan import GeoAN
from isopleth.model.fitting import open_data
from isopleth.model.loaded import open_model
from isopleth.model.period import predict_blocks
from isopleth.model.tasks import TASKS
from isopleth.training.batches import send, stage
from isopleth.training.launch import launch
from isopleth.training.precision import PRECISIONS
from isopleth.training.step import Objective

pytestmark = pytest.mark.slow
ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


def cases(on_gpu, on_cpu):
    return [
        *(pytest.param(name, "cuda", marks=ON_GPU) for name in on_gpu),
        *((name, "cpu") for name in on_cpu),
    ]


def run_of(job):
    return TrainJob.model_validate_json(job.read_text()).run


def predicted(job, device):
    run = run_of(job)
    data = open_data(run)
    model = open_model(run.folder / "model.safetensors", device=device)
    return np.concatenate(
        [block.values for block in predict_blocks(model, data.feed, data.times("test")[:3], "")]
    )


def losses(folder):
    return [record["loss"] for record in records(folder, "step")]


@pytest.mark.parametrize(("network", "device"), cases(NETWORKS, ["stencil"]))
def test_it_trains_resumes_and_applies_as_a_cpu_does(tiny_job, tmp_path, network, device):
    job_for = partial(tiny_job, *NETWORKS[network], precision="fp64", deterministic=True)
    reference = job_for("reference")
    launch(reference, 1)
    job = job_for("run", device)
    folder = tmp_path / "run"
    train(job, prepare=None)
    unbroken = weights(folder)
    checkpoints(folder)[-1].unlink()
    train(job, prepare=None)
    assert (summary(folder)["device"], summary(folder)["resumed_from"]) == (device, [2])
    torch.testing.assert_close(weights(folder), unbroken, atol=0, rtol=0)
    torch.testing.assert_close(unbroken, weights(tmp_path / "reference"), atol=1e-6, rtol=1e-6)
    np.testing.assert_allclose(predicted(job, device), predicted(reference, "cpu"), rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize(("network", "device"), cases(NETWORKS, ["unet", "fuxi_da", "covariance", "geoan"]))
def test_bf16_trains_and_predicts_near_fp32(tiny_job, tmp_path, monkeypatch, network, device):
    job_for = partial(tiny_job, *NETWORKS[network])
    launch(job_for("reference", precision="fp32"), 1)
    job = job_for("run", device, precision="bf16")
    train(job, prepare=None)
    np.testing.assert_allclose(losses(tmp_path / "run"), losses(tmp_path / "reference"), rtol=0.05)

    in_fp32 = predicted(job, "cpu")
    if device == "cpu":
        monkeypatch.setattr("isopleth.model.saved.has_bf16", lambda device: True)
        monkeypatch.setattr("isopleth.prefetch.gpu_in_use", lambda: True)
    difference = np.abs(predicted(job, device) - in_fp32) / in_fp32.std((0, -2, -1), keepdims=True).clip(1e-6)
    assert 0 < difference.max() < 0.05


@pytest.mark.parametrize(("network", "device"), cases(["fuxi_da", "geoan"], []))
def test_compiled_steps_train_as_eager_ones(tiny_job, tmp_path, network, device):
    for name, compiled in (("eager", False), ("compiled", True)):
        train(tiny_job(*NETWORKS[network], name, device, precision="bf16", compile=compiled), prepare=None)
    assert summary(tmp_path / "compiled")["compiled"]
    np.testing.assert_allclose(losses(tmp_path / "compiled"), losses(tmp_path / "eager"), rtol=0.03)


@pytest.mark.parametrize(("side", "device"), cases([32, 520], [16]))
def test_fused_attention_agrees_with_the_plain_formula(side, device):
    """The largest has more windows than a fused kernel takes along one axis."""
    torch.manual_seed(0)
    network = GeoAN(inputs=1, outputs=1, statics=1, factor=2, width=12, windows=[2], heads=1, expansion=1)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    sizes = {"coarse": (1, side), "time": (4, side), "detail": (1, 2 * side), "terrain": (1, 2 * side)}
    inputs = {name: torch.randn(1, count, n, n, device=device) for name, (count, n) in sizes.items()}
    network.to(device).requires_grad_(device == "cuda")  # a CPU's fused kernel has no gradient of the bias
    wanted = [
        inputs["coarse"].requires_grad_(),
        *(weight for weight in network.parameters() if weight.requires_grad),
    ]

    def output_and_gradients(kernels):
        with sdpa_kernel(kernels):
            output = network(**inputs)
            return output, *torch.autograd.grad(output.square().mean(), wanted, allow_unused=True)

    fused = output_and_gradients([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])
    torch.testing.assert_close(fused, output_and_gradients([SDPBackend.MATH]), rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize(("network", "device"), cases(["fuxi_da", "geoan"], ["geoan"]))
def test_gradients_come_through_an_exchange_of_one_rank_unchanged(tiny_job, network, device):
    """By NCCL on a GPU. The loop makes no group for one rank, so this makes its own."""
    run = run_of(tiny_job(*NETWORKS[network], "run"))
    task = TASKS[run.model.task].load("training")(run)
    device = torch.device(device)
    objective = Objective(task, task.loss, PRECISIONS["fp64"], device)
    for module in (objective, *task.frozen):
        module.to(device, torch.float64)
    batch = send(stage(task.batch("train", np.arange(2), np.arange(2)), torch.float64, device), device)

    def gradients(module):
        objective.zero_grad()
        module(batch).sum().backward()
        return [weight.grad.clone() for weight in task.model.parameters() if weight.grad is not None]

    alone = gradients(objective)
    backend = {"cuda": "cpu:gloo,cuda:nccl", "cpu": "gloo"}[device.type]
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        exchanged = gradients(DistributedDataParallel(objective, find_unused_parameters=True))
    finally:
        dist.destroy_process_group()
    assert any(gradient.any() for gradient in alone)
    torch.testing.assert_close(exchanged, alone)


@pytest.mark.parametrize(("network", "device"), cases(["unet", "fuxi_da"], ["unet"]))
def test_a_store_on_the_device_gives_the_same_targets(tiny_job, monkeypatch, network, device):
    run = run_of(tiny_job(*NETWORKS[network], "run"))
    task = TASKS[run.model.task].load("training")(run)
    read = task.batch("train", np.arange(3), np.arange(3)).targets

    task = TASKS[run.model.task].load("training")(run)
    task.rollout.to(device)
    if device == "cpu":
        monkeypatch.setattr("isopleth.forecasting.resident.room_for_data", lambda device: 2**30)
    kept = task.batch("train", np.arange(3), np.arange(3)).targets
    assert kept["step2"].device.type == device
    assert all(fields is not None for fields in task.rollout.resident._fields.values())
    torch.testing.assert_close(kept, read, check_device=False)
