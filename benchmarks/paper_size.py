"""python -m benchmarks.paper_size: time a step at the published sizes, and estimate the scaling to many GPUs.

On a CPU, an H100's step is inferred: it is taken to reach the same share of its peak as this processor does.
"""

import json
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import REPEATS, Result
from isopleth.networks.forecast import ForecastNetwork
from isopleth.networks.fuxi_da import FuXiDA
from isopleth.networks.geoan import GeoAN

SAMPLES_A_GPU = 4
H100_FLOPS = 989e12  # dense bf16
GPUS_A_NODE, WITHIN_A_NODE, BETWEEN_NODES = 8, 300e9, 50e9  # bytes a second

Work = tuple[nn.Module, Callable[[], Tensor], int]  # a network, its forward pass, and the values in a sample


def _fuxi_da(samples: int) -> Work:
    """128×128 tiles of 70 channels and 8 frames, with ten frozen forecast steps."""
    network, frozen = FuXiDA(70, 8 * 16, 256), ForecastNetwork(70, 0, 256).requires_grad_(False)
    background, frames = torch.randn(samples, 70, 128, 128), torch.randn(samples, 8 * 16, 128, 128)

    def forward() -> Tensor:
        state = background + network(background, frames)[0]
        for _ in range(10):
            state = state + frozen(state, state[:, :0])
        return state

    return network, forward, (70 + 8 * 7 + 1 + 11 * 70) * 128**2


def _geoan(samples: int) -> Work:
    """320×320 tiles of four variables, downscaled by 4."""
    windows = [2] * 6 + [5] * 6 + [10] * 6
    network = GeoAN(
        inputs=4, outputs=4, statics=4, factor=4, width=108, windows=windows, heads=3, expansion=4
    )
    coarse, fine = torch.randn(samples, 4, 80, 80), torch.randn(samples, 4, 320, 320)
    return (
        network,
        lambda: network(coarse=coarse, time=coarse, detail=fine, terrain=fine),
        4 * (320**2 + 80**2),
    )


WORK = {"fuxi_da": _fuxi_da, "geoan": _geoan}


def _seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def measure(name: str) -> Result:
    """Optimiser steps on random fields. `flops` and `sample_bytes` are those of one sample."""
    gpu = torch.cuda.is_available()
    samples = SAMPLES_A_GPU if gpu else 1
    with torch.device("cuda" if gpu else "cpu"):
        network, forward, values = WORK[name](samples)
        matrix = torch.randn(4096, 4096, dtype=torch.bfloat16 if gpu else torch.float32)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(matrix.device.type, torch.bfloat16, enabled=gpu):
            loss = forward().square().mean()
        loss.backward()
        optimizer.step()

    with FlopCounterMode(display=False) as counter:  # which also warms up
        step()
    flops, seconds = counter.get_total_flops(), _seconds(step)
    # The faster of a product and a convolution, since different libraries run them.
    image, kernel = matrix.view(-1, 64, 64, 512)[:4].permute(0, 3, 1, 2), matrix[:576].view(512, 512, 3, 3)
    peak = max(
        2 * len(matrix) ** 3 / _seconds(lambda: matrix @ matrix),
        2 * image.numel() * 512 * 9 / _seconds(lambda: torch.conv2d(image, kernel, padding=1)),
    )
    return {
        "gradient_bytes": sum(
            weight.grad.nbytes for weight in network.parameters() if weight.grad is not None
        ),
        "flops": flops / samples,
        "sample_bytes": 4 * values,
        "step_seconds": seconds,
        "share_of_peak": flops / seconds / peak,
        "gpu_step_seconds": seconds if gpu else SAMPLES_A_GPU * seconds * peak / H100_FLOPS,
    }


def estimate(measured: Result, gpus: int) -> Result:
    """Efficiency with a ring all-reduce: after the backward pass, and hidden behind it."""
    step, link = measured["gpu_step_seconds"], WITHIN_A_NODE if gpus <= GPUS_A_NODE else BETWEEN_NODES
    exchange = 2 * (gpus - 1) / gpus * measured["gradient_bytes"] / link
    slowest, fastest = step + exchange, step + max(exchange - 2 / 3 * step, 0)
    return {
        "efficiency": [step / slowest, step / fastest],
        "read_bytes_a_second": gpus * SAMPLES_A_GPU * measured["sample_bytes"] / fastest,
    }


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    for name in WORK:
        measured = measure(name)
        scaling = {gpus: estimate(measured, gpus) for gpus in (4, 8, 16, 32, 64)}
        print(json.dumps({"network": name, **measured, "estimate": scaling}))
