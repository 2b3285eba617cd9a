"""From gradients to new weights: loss scaling, clipping, the optimiser and the averaged weights."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from isopleth.config.custom import Own
from isopleth.config.train import Train
from isopleth.custom import blaming_own, load_own
from isopleth.errors import IsoplethError
from isopleth.training.adam import Adam
from isopleth.training.muon import Iteration, Muon
from isopleth.training.precision import Precision
from isopleth.training.ranks import Ranks


def parameter_kinds(model: nn.Module) -> dict[str, str]:
    """Each parameter's kind: `embedding` (by module, or anywhere in its name), `bias or norm`, or `weight`."""
    kinds = {}
    for name, parameter in model.named_parameters():
        path, _, leaf = name.rpartition(".")
        owner = model.get_submodule(path)
        if isinstance(owner, nn.Embedding) or "embedding" in name.lower():
            kinds[name] = "embedding"
        elif parameter.ndim <= 1 or leaf.endswith("bias") or "Norm" in type(owner).__name__:
            kinds[name] = "bias or norm"
        else:
            kinds[name] = "weight"
    return kinds


def count_parameters(model: nn.Module) -> dict[str, int]:
    """`embedding` and `other` add up to `trainable`."""
    kinds = parameter_kinds(model)
    sizes = {
        name: parameter.numel() for name, parameter in model.named_parameters() if parameter.requires_grad
    }
    embedding = sum(size for name, size in sizes.items() if kinds[name] == "embedding")
    return {
        "total": sum(parameter.numel() for parameter in model.parameters()),
        "trainable": sum(sizes.values()),
        "embedding": embedding,
        "other": sum(sizes.values()) - embedding,
    }


class Optimizer:
    """Updates a model's trainable parameters. On a GPU, `step` never waits for the device."""

    def __init__(
        self, model: nn.Module, train: Train, precision: Precision, ranks: Ranks | None = None
    ) -> None:
        self.train = train
        self.named = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        if not self.named:
            raise IsoplethError("The network has no trainable parameters, so there is nothing to train.")
        self.weights: list[Tensor] = list(self.named.values())
        self.averages = [weight.detach().clone() for weight in self.weights] if train.ema else []
        self.scaler = torch.amp.GradScaler(self.weights[0].device.type, enabled=precision.name == "fp16")

        kinds = parameter_kinds(model)
        decayed = {name for name in self.named if train.decay_all or kinds[name] == "weight"}
        groups: list[dict[str, Any]] = [
            {"name": label, "weight_decay": decay, "params": params}
            for label, decay, params in [
                ("decay", train.weight_decay, [w for name, w in self.named.items() if name in decayed]),
                ("no decay", 0.0, [w for name, w in self.named.items() if name not in decayed]),
            ]
            if params
        ]
        self.inner: torch.optim.Optimizer
        choice = train.optimizer
        eps = train.eps or precision.eps
        if isinstance(choice, Own):
            for group in groups:
                if group["name"] == "decay":
                    group["weight_decay"] = choice.options.get("weight_decay", train.weight_decay)
            with blaming_own(choice.path, "optimiser"):
                self.inner = load_own(choice.path, "optimiser")(
                    groups, lr=train.learning_rate, **choice.options
                )
        elif train.optimizer == "sgd":
            # Not fused: that kernel leaves the momentum unset when loss scaling skips the first step.
            self.inner = torch.optim.SGD(groups, train.learning_rate, momentum=train.betas[0], foreach=True)
        elif train.optimizer == "muon":
            layers = [weight for name, weight in self.named.items() if kinds[name] == "weight"]
            on_gpu_in_bf16 = self.weights[0].is_cuda and precision.name == "bf16"
            iteration = Iteration(ranks, torch.bfloat16 if on_gpu_in_bf16 else None)
            self.inner = Muon(layers, iteration, groups, train.learning_rate, train.betas, eps)
        else:
            self.inner = Adam(groups, train.learning_rate, train.betas, eps, decoupled=choice == "adamw")

    def describe(self) -> list[dict[str, Any]]:
        """The parameter groups, for the log."""
        return [
            {
                "name": group.get("name"),
                "weight_decay": group.get("weight_decay"),
                "tensors": len(group["params"]),
                "parameters": sum(weight.numel() for weight in group["params"]),
            }
            for group in self.inner.param_groups
        ]

    @torch.no_grad()
    def step(self, rate: float, done: int) -> Tensor:
        """Apply and clear the gradients, as the step after `done` steps. Returns their norm before clipping."""
        for group in self.inner.param_groups:
            group["lr"] = rate
        self.scaler.unscale_(self.inner)
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        clip = self.train.clip
        if clip is not None and (norm.is_cuda or norm > clip):  # on a GPU, to ask would be to wait
            torch._foreach_mul_(gradients, (clip / (norm + 1e-6)).clamp(max=1))
        self.scaler.step(self.inner)
        self.scaler.update()
        for weight in self.weights:
            weight.grad = None
        if self.averages:
            # The decay rises from 0.1, so that a short run's average forgets the initial weights.
            torch._foreach_lerp_(
                self.averages, self.weights, 1 - min(self.train.ema, (1 + done) / (10 + done))
            )
        return norm

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this block the model holds the averaged weights, if there are any."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for weight, average in zip(self.weights, self.averages, strict=False):
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)

    def state_dict(self) -> dict[str, Tensor]:
        """Tensors keyed by `<slot>/<parameter>`, so that they outlive a change of order."""
        state = {f"average/{name}": average for name, average in zip(self.named, self.averages, strict=False)}
        if isinstance(self.train.optimizer, Own):
            # Its state may be of any form, and may lie in its groups too.
            packed = io.BytesIO()
            torch.save(self.inner.state_dict(), packed)
            state["own/"] = torch.frombuffer(packed.getbuffer(), dtype=torch.uint8)
        else:
            for name, weight in self.named.items():
                state |= {f"{slot}/{name}": value for slot, value in self.inner.state.get(weight, {}).items()}
        scaler = self.scaler.state_dict()
        if scaler:
            state["scaler/"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]], dtype=torch.float64)
        return state

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """It empties `state` as it goes, so that nothing is in memory twice."""
        averages = dict(zip(self.named, self.averages, strict=False))
        for key in list(state):
            value = state.pop(key)
            slot, _, name = key.partition("/")
            if slot == "scaler":
                scale, growth = value.tolist()
                self.scaler.load_state_dict(
                    self.scaler.state_dict() | {"scale": scale, "_growth_tracker": int(growth)}
                )
            elif slot == "own":
                self.inner.load_state_dict(
                    torch.load(io.BytesIO(value.numpy().data), "cpu", weights_only=True)
                )
            elif slot == "average":
                averages[name].copy_(value)
            else:
                # Fused kernels pair elements by address, so moments must have their weight's memory layout.
                weight = self.named[name]
                held = (
                    value.to(weight.device, copy=True)
                    if slot == "step"
                    else torch.empty_like(weight).copy_(value)
                )
                self.inner.state[weight][slot] = held
