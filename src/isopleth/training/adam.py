"""Adam and AdamW by torch's fused kernel. For a small network, listing its arguments takes longer than the update."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Moments(NamedTuple):
    """Of some weights, in the order of the kernel's arguments."""

    means: list[Tensor]
    squares: list[Tensor]
    maxima: list[Tensor]  # only AMSGrad has any
    steps: list[Tensor]


class Adam(torch.optim.Adam):
    """Keeps the lists while the same weights have gradients. Any other step is torch's own, with the same result."""

    def __init__(self, *settings: Any, decoupled: bool) -> None:
        super().__init__(*settings, fused=True, decoupled_weight_decay=decoupled)
        self._kernel = torch._fused_adamw_ if decoupled else torch._fused_adam_
        self._listed: list[int] = []

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if hasattr(self, "found_inf"):  # the loss scaler has set it, and may skip this step
            return super().step()
        learning = [[x for x in group["params"] if x.grad is not None] for group in self.param_groups]
        counters = [id(self.state[weight].get("step")) for weights in learning for weight in weights]
        if not counters:
            return
        if counters != self._listed:
            super().step()
            self._list(learning)
            return
        self._steps += 1
        for group, weights, moments in zip(self.param_groups, learning, self._moments, strict=True):
            if weights:
                beta1, beta2 = group["betas"]
                same = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
                gradients = [weight.grad for weight in weights]
                self._kernel(weights, gradients, *moments, beta1=beta1, beta2=beta2, **same)

    def _list(self, learning: list[list[Tensor]]) -> None:
        """The weights' counts of steps become views of one tensor."""
        groups = [[self.state[weight] for weight in weights] for weights in learning]
        states = [state for group in groups for state in group]
        self._steps = torch.stack([state["step"] for state in states])
        for state, step in zip(states, self._steps, strict=True):
            state["step"] = step
        self._listed = [id(state["step"]) for state in states]
        self._moments = [
            _Moments(
                [state["exp_avg"] for state in group],
                [state["exp_avg_sq"] for state in group],
                [],
                [state["step"] for state in group],
            )
            for group in groups
        ]
