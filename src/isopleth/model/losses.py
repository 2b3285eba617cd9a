"""The loss as sums and counts that add over pieces and ranks, so that neither can change it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from isopleth.config.train import Train
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError, suggest
from isopleth.model.batch import Batch

SPREAD_FACTOR = 0.1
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


@dataclass(frozen=True)
class Term:
    """One part of a loss. `score(outputs, target)` gives a number for each of the target's values, or None."""

    factor: float
    target: str  # which of the batch's targets and weights it uses
    score: Callable[[Mapping[str, Tensor], Tensor], Tensor | None]
    fills: bool = (
        False  # a missing target takes the prediction's value, for a score that reads its neighbours
    )


def predicted_mean(outputs: Mapping[str, Tensor]) -> Tensor:
    return outputs["members"].mean(1) if "members" in outputs else outputs["mean"]


def error_terms(train: Train, factors: Mapping[str, float]) -> dict[str, Term]:
    """For each name, the error that `train.loss` chooses, between the output and the target of that name.

    A user's own loss later takes the place of the term `mean`. The other terms, of forecasts, are then L1.
    """
    error = LOSSES[train.loss if isinstance(train.loss, str) else "l1"]

    def term(name: str) -> Term:
        def score(outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
            if outputs[name].shape != target.shape:
                raise IsoplethError(
                    f"The network's output for '{name}' has shape {tuple(outputs[name].shape)}, "
                    f"but the target has {tuple(target.shape)}."
                )
            return error(outputs[name].to(target.dtype), target, train.huber_delta)

        return Term(factors[name], name, score)

    return {name: term(name) for name in factors}


def _gaussian_score(outputs: Mapping[str, Tensor], target: Tensor, held: bool = True) -> Tensor | None:
    """log σ + e² / 2σ², least where σ² is the mean squared error. If the error is `held`, only σ learns."""
    if "spread" not in outputs:
        return None
    spread = outputs["spread"].to(target.dtype).clamp(min=SMALLEST_SPREAD)
    error = outputs["mean"] - target
    return spread.log() + ((error.detach() if held else error) / spread).square() / 2


SPREAD = Term(SPREAD_FACTOR, "mean", _gaussian_score)
LIKELIHOOD = Term(1.0, "mean", lambda outputs, target: _gaussian_score(outputs, target, held=False))


class Loss(nn.Module):
    """Σ over terms of factor × Σ(channel weight × area × score) / Σ(channel weight of each valid cell).

    The denominator counts cells and not their area, so a polar tile weighs less than a tropical one even
    in a batch of its own.
    """

    weights: Tensor

    def __init__(self, train: Train, terms: Mapping[str, Term], channels: Sequence[Channel]) -> None:
        super().__init__()
        self.names = list(terms)
        self.terms = list(terms.values())
        self.factors = torch.tensor([term.factor for term in self.terms], dtype=torch.float64)
        self.host_weights = channel_weights(train, channels)
        self.register_buffer("weights", self.host_weights.clone())

    def add(self, name: str, term: Term) -> None:
        self.names = [*self.names, name]
        self.terms = [*self.terms, term]
        self.factors = torch.cat([self.factors, self.factors.new_tensor([term.factor])])

    def replace(self, name: str, term: Term) -> None:
        """Put a term in the place of another, whose factor then multiplies its own."""
        place = self.names.index(name)
        self.terms[place] = term
        self.factors[place] *= term.factor

    def counts(self, batch: Batch) -> np.ndarray:
        """Each term's denominator, from a batch that is still on the host."""
        counts = {}
        for name in {term.target for term in self.terms}:
            weights = batch.weights[name].numpy()
            shape = batch.targets[name].shape
            cells = np.count_nonzero(
                np.broadcast_to(weights > 0, (*weights.shape[:-2], *shape[-2:])), (-2, -1)
            )
            by_field = np.broadcast_to(cells, shape[:-2])
            counts[name] = (by_field * self._along(self.host_weights, shape[-3]).numpy()).sum()
        return np.array([counts[term.target] for term in self.terms])

    def forward(self, outputs: Mapping[str, Tensor], batch: Batch) -> Tensor:
        """Each term's numerator, in the type of the targets."""
        sums = []
        for term in self.terms:
            target = batch.targets[term.target]
            if term.fills:
                target = target.where(
                    batch.weights[term.target] > 0, outputs["mean"].detach().to(target.dtype)
                )
            scores = term.score(outputs, target)
            if scores is None:
                sums.append(target.new_zeros(()))
            else:
                by_field = (scores * batch.weights[term.target]).sum((-2, -1))
                sums.append((by_field * self._along(self.weights, target.shape[-3])).sum())
        return torch.stack(sums)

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
