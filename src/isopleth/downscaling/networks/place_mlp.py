"""The network of the quantile method: a perceptron that all places share, once for each fold."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from isopleth.downscaling.networks.noise import TABLE_ROWS, table_rows


class _Linear(nn.Module):
    """A linear layer for each fold, of (fold, case, feature)."""

    def __init__(self, folds: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(folds, inputs, outputs).uniform_(-1, 1) / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(folds, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class PlaceMLP(nn.Module):
    """With a `depth` of 0 it is linear. `bodies` has a network for each fold that reads whole fields, or none.

    In training, noise is added to what it reads, and features are dropped. Both come from fixed tables, whose rows a
    sample's seed chooses, so they are the same on any rank.
    """

    noise: Tensor
    masks: Tensor

    def __init__(
        self,
        *,
        folds: int,
        shared: int,
        inputs: int,
        outputs: int,
        width: int,
        depth: int,
        dropout: float,
        noise: float,
        bodies: Sequence[nn.Module] = (),
    ) -> None:
        """Of the `inputs`, the first `shared` are the same for all folds."""
        super().__init__()
        self.shared = shared
        sizes = [inputs, *[width] * depth, outputs]
        self.bodies = nn.ModuleList(bodies)
        layers = [_Linear(folds, *pair) for pair in pairwise(sizes)]
        layers[-1].weight.data *= 0.1  # so that training starts near the ridge
        self.first = layers[0]
        self.others = nn.ModuleList(layers[1:])
        random = torch.Generator().manual_seed(0)
        kept = torch.rand(TABLE_ROWS, width, generator=random) >= dropout
        self.register_buffer(
            "noise", noise * torch.randn(TABLE_ROWS, inputs, generator=random), persistent=False
        )
        self.register_buffer("masks", kept / (1 - dropout), persistent=False)

    def forward(self, shared: Tensor, by_fold: Tensor, seeds: Tensor | None) -> Tensor:
        """From (sample, place, input) and (fold, sample, place, input) to (fold, sample, place, output)."""
        samples, places, _ = shared.shape
        shared = shared.flatten(0, 1)
        by_fold = by_fold.flatten(1, 2)
        rows = None
        if self.training and seeds is not None:
            rows = table_rows(seeds, 1 + len(self.others), places).mT.flatten(1)
            noise = self.noise.index_select(0, rows[0])
            shared = shared + noise[:, : self.shared]
            by_fold = by_fold + noise[:, self.shared :]
        # Taken apart, the shared inputs need no gradient, which would be a third of the first layer's work.
        for_shared, for_fold = self.first.weight.split([self.shared, by_fold.shape[2]], 1)
        x = (
            torch.baddbmm(self.first.bias, shared.expand(len(by_fold), -1, -1), for_shared)
            + by_fold @ for_fold
        )
        for number, layer in enumerate(self.others, 1):
            x = F.silu(x)
            if rows is not None:
                x = x * self.masks.index_select(0, rows[number])
            x = layer(x)
        return x.unflatten(1, (samples, places))
