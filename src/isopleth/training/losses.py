"""The loss as sums and counts that add over pieces and ranks, so that neither can change it."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from isopleth.config.train import Train
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError, suggest
from isopleth.tasks.base import Batch

SPREAD_FACTOR = 0.1  # unless the task's terms give another
SMALLEST_SPREAD = 1e-4

LOSSES: dict[str, Callable[[Tensor, Tensor, float], Tensor]] = {
    "l1": lambda prediction, target, _: (prediction - target).abs(),
    "mse": lambda prediction, target, _: (prediction - target).square(),
    "huber": lambda prediction, target, delta: functional.huber_loss(prediction, target, "none", delta),
}


def channel_weights(train: Train, channels: Sequence[Channel]) -> Tensor:
    """Each channel's variable weight times its level weight."""
    variables = {channel.variable for channel in channels}
    levels = sorted({channel.level for channel in channels if channel.level is not None})
    for name in train.variable_weights.keys() - variables:
        raise IsoplethError(
            f"train.variable_weights names '{name}', which the model does not predict. {suggest(name, variables)}"
        )
    for level in train.level_weights.keys() - set(levels):
        known = ", ".join(f"{level:g}" for level in levels) or "none"
        raise IsoplethError(f"train.level_weights names {level:g} hPa, but the model's levels are: {known}.")
    weights = [
        train.variable_weights.get(channel.variable, 1.0) * train.level_weights.get(channel.level or 0, 1.0)
        for channel in channels
    ]
    if not any(weights):
        raise IsoplethError(
            "train.variable_weights and train.level_weights leave no channel with any weight."
        )
    return torch.tensor(weights, dtype=torch.float64)


def gaussian_score(error: Tensor, spread: Tensor) -> Tensor:
    """log σ + e² / 2σ², least where σ² is the mean squared error. The error is held fixed, so only σ learns."""
    spread = spread.clamp(min=SMALLEST_SPREAD)
    return spread.log() + (error.detach() / spread).square() / 2


class Loss(nn.Module):
    """Σ over terms of factor × Σ(channel weight × area × error) / Σ(channel weight of each valid cell).

    The denominator counts cells and not their area, so a polar tile weighs less than a tropical one even
    in a batch of its own. The last term is always `spread`; it is zero for a model that gives none.
    """

    weights: Tensor

    def __init__(self, train: Train, terms: Mapping[str, float], channels: Sequence[Channel]) -> None:
        super().__init__()
        self.error, self.delta = LOSSES[train.loss], train.huber_delta
        self.names = [*(name for name in terms if name != "spread"), "spread"]
        self.factors = torch.tensor(
            [terms.get(name, SPREAD_FACTOR) for name in self.names], dtype=torch.float64
        )
        self.host_weights = channel_weights(train, channels)
        self.register_buffer("weights", self.host_weights.clone())

    def counts(self, batch: Batch) -> np.ndarray:
        """Each term's denominator, from a batch that is still on the host."""
        counts = {}
        for name in self.names[:-1]:
            weights, shape = batch.weights[name].numpy(), batch.targets[name].shape
            cells = np.count_nonzero(
                np.broadcast_to(weights > 0, (*weights.shape[:-2], *shape[-2:])), (-2, -1)
            )
            by_field = np.broadcast_to(cells, shape[:-2])
            counts[name] = (by_field * self._along(self.host_weights, shape[-3]).numpy()).sum()
        return np.array([*counts.values(), counts["mean"]])

    def forward(self, outputs: Mapping[str, Tensor], batch: Batch) -> Tensor:
        """Each term's numerator, in the type of the targets."""
        sums = []
        for name in self.names[:-1]:
            target, prediction = batch.targets[name], outputs[name]
            if prediction.shape != target.shape:
                raise IsoplethError(
                    f"The network's output for '{name}' has shape {tuple(prediction.shape)}, "
                    f"but the target has {tuple(target.shape)}."
                )
            sums.append(
                self._sum(self.error(prediction.to(target.dtype), target, self.delta), batch.weights[name])
            )
        if "spread" in outputs:
            target = batch.targets["mean"]
            score = gaussian_score(outputs["mean"] - target, outputs["spread"].to(target.dtype))
            sums.append(self._sum(score, batch.weights["mean"]))
        else:
            sums.append(sums[0].new_zeros(()))
        return torch.stack(sums)

    def _sum(self, errors: Tensor, weights: Tensor) -> Tensor:
        return ((errors * weights).sum((-2, -1)) * self._along(self.weights, errors.shape[-3])).sum()

    @staticmethod
    def _along(weights: Tensor, channels: int) -> Tensor:
        """Channel weights for a field whose channels may hold several steps, one after another."""
        steps, rest = divmod(channels, len(weights))
        if rest:
            return weights.new_ones(channels)
        return weights if steps == 1 else weights.repeat(steps)

    def describe(self, parts: Sequence[float]) -> dict[str, float]:
        """The terms by name, before their factors, without a spread that the model does not have."""
        return {name: part for name, part in zip(self.names, parts, strict=True) if name != "spread" or part}
