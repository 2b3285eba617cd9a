"""Muon: each layer's momentum, with its singular values brought close to one. torch's own takes no convolutions."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from isopleth.training.adam import Adam
from isopleth.training.ranks import Ranks

ROUNDS = 5  # of the Newton-Schulz iteration
POLYNOMIAL = (3.4445, -4.775, 2.0315)
SIZE = 0.2  # an update's root mean square. It is about Adam's, so the same learning rates serve


def orthogonalised(matrices: Tensor) -> Tensor:
    """(matrix, rows, columns), with singular values near one."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = POLYNOMIAL
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


@dataclass(frozen=True)
class Iteration:
    """Orthogonalises stacks of matrices. The ranks take the matrices in turn, and then exchange the results."""

    ranks: Ranks | None = None
    dtype: torch.dtype | None = None  # of the products, if it is narrower than the weights'

    def __call__(self, stacks: Sequence[Tensor]) -> list[Tensor]:
        stacks = [stack.to(self.dtype or stack.dtype) for stack in stacks]
        if self.ranks is None or self.ranks.world_size == 1 or not stacks:
            return [orthogonalised(stack) for stack in stacks]
        world_size = self.ranks.world_size
        joined = stacks[0].new_zeros(sum(stack.numel() for stack in stacks))
        parts = joined.split([stack.numel() for stack in stacks])
        updates = [part.view(stack.shape) for part, stack in zip(parts, stacks, strict=True)]
        earlier = 0  # matrices
        for stack, update in zip(stacks, updates, strict=True):
            mine = slice((self.ranks.rank - earlier) % world_size, None, world_size)
            update[mine] = orthogonalised(stack[mine])
            earlier += len(stack)
        self.ranks.sum(joined)
        return updates


class Muon(Adam):
    """Muon for the weights in `layers`, and AdamW for all others."""

    def __init__(self, layers: Collection[Tensor], iteration: Iteration, *settings: Any) -> None:
        super().__init__(*settings, decoupled=True)
        self.layers = set(layers)
        self.iteration = iteration
        self._step_supports_amp_scaling = False  # so that the loss scaler skips a step that overflowed

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            self._step_layers(group)
        super().step()

    def _step_layers(self, group: dict[str, Any]) -> None:
        rate = group["lr"]
        decay = group["betas"][0]
        weights = defaultdict(list)  # by the shape of their matrix
        directions = defaultdict(list)
        for weight in group["params"]:
            if weight not in self.layers or weight.grad is None:
                continue
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 1 - decay)
            direction = weight.grad.lerp(momentum, decay).flatten(1)  # Nesterov's look ahead
            weights[direction.shape].append(weight)
            directions[direction.shape].append(direction)
            weight.grad = None  # AdamW passes it over
        stacks = self.iteration([torch.stack(alike) for alike in directions.values()])
        for shape, updates in zip(weights, stacks, strict=True):
            for weight, update in zip(weights[shape], updates, strict=True):
                weight.mul_(1 - rate * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=rate * SIZE * max(shape) ** 0.5)
