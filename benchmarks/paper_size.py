"""python -m benchmarks.paper_size: parameters and arithmetic of one training sample at the published sizes.

Nothing is computed: the networks run on tensors that have only a shape. docs/speed.md estimates GPU scaling from this.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from isopleth.networks.forecast import ForecastNetwork
from isopleth.networks.fuxi_da import FuXiDA
from isopleth.networks.geoan import GeoAN


def _count(network: nn.Module, forward: Callable[[], Tensor]) -> dict[str, int]:
    with FlopCounterMode(display=False) as counter:
        forward().sum().backward()
    return {
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "flops": counter.get_total_flops(),
    }


def fuxi_da() -> dict[str, int]:
    """A 128×128 tile of 70 channels and 8 frames, with ten frozen forecast steps."""
    network, frozen = FuXiDA(70, 8 * 16, 256), ForecastNetwork(70, 0, 256).requires_grad_(False)

    def forward() -> Tensor:
        state, _ = network(torch.empty(1, 70, 128, 128), torch.empty(1, 8 * 16, 128, 128))
        for _ in range(10):
            state = state + frozen(state, state[:, :0])
        return state

    with FakeTensorMode(allow_non_fake_inputs=True):
        return _count(network, forward)


def geoan() -> dict[str, int]:
    """A 320×320 tile of four variables, downscaled by 4."""
    with torch.device("meta"):
        windows = [2] * 6 + [5] * 6 + [10] * 6
        network = GeoAN(
            inputs=4, outputs=4, statics=4, factor=4, width=108, windows=windows, heads=3, expansion=4
        )
        coarse, fine = torch.empty(1, 4, 80, 80), torch.empty(1, 4, 320, 320)
        return _count(network, lambda: network(coarse=coarse, time=coarse, detail=fine, terrain=fine))


if __name__ == "__main__":
    print({"fuxi_da": fuxi_da(), "geoan": geoan()})
