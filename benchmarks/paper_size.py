"""python -m benchmarks.paper_size: the bytes and the arithmetic of one sample at the published sizes."""

import json
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import Result
from isopleth.assimilation.networks.fuxi_da import FuXiDA
from isopleth.downscaling.networks.geoan import GeoAN
from isopleth.forecasting.networks import ForecastNetwork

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


def measure(name: str) -> Result:
    """A forward and a backward pass in fp32. `activation_bytes` are what the first keeps for the second."""
    network, forward, values = WORK[name](1)
    weights, kept = {weight.untyped_storage().data_ptr() for weight in network.parameters()}, {}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with (
        FlopCounterMode(display=False) as counter,
        torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x),
    ):
        forward().square().mean().backward()
    return {
        "gradient_bytes": sum(
            weight.grad.nbytes for weight in network.parameters() if weight.grad is not None
        ),
        "activation_bytes": sum(size for place, size in kept.items() if place not in weights),
        "flops": counter.get_total_flops(),
        "sample_bytes": 4 * values,
    }


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    for name in WORK:
        print(json.dumps({"network": name, **measure(name)}))
