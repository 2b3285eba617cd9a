"""The linear twin of the quantile method: a quantile regression whose weights all places share."""

from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from isopleth.config.downscale_networks import MLPNetwork
from isopleth.data.series import in_parts, some_of
from isopleth.downscaling.baselines.base import ClassicalMethod
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.data import DownscalingData
from isopleth.downscaling.quantiles.model import QuantileDownscaler
from isopleth.downscaling.quantiles.samples import QuantileSamples
from isopleth.model.predictor import Inputs

_STEPS = 120  # for each penalty, from where the one before ended; the first takes four times as many
_BATCH = 128
_LEARNING_RATE = 1e-2
_VALIDATED_TIMES = 768
_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1)  # on the squares of the weights, tried until one is worse than the last


class LinearQuantiles(ClassicalMethod):
    """It has the method's predictors, folds, ridges, calibration and copula, and no hidden layer."""

    card: DownscalingCard
    state: dict[str, np.ndarray]
    all_folds: np.ndarray  # the folds' weights once it may learn from validation data

    @property
    def draws(self) -> bool:
        return True

    @classmethod
    def fit(cls, data: DownscalingData) -> Self | None:
        if data.config.method != "quantiles":
            return None
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(0)
            task = QuantileSamples(data.run, MLPNetwork(name="mlp", depth=0, noise=0))
            state = task.calibrate(_best_state(task))
        all_folds = state["method.fold_weights"].numpy()
        if data.config.refit:
            state = task.without_validation(state)
        return cls(
            channels=data.channels,
            training_domain=task.data.training_domain,
            card=task.model.card,
            state={name: value.numpy() for name, value in state.items()},
            all_folds=all_folds,
        )

    def refit(self, data: DownscalingData) -> Self:
        return self.model_copy(update={"state": self.state | {"method.fold_weights": self.all_folds}})

    @cached_property
    def model(self) -> QuantileDownscaler:
        with torch.random.fork_rng(devices=[]):
            model = QuantileDownscaler(self.card)
        model.load_state_dict({name: torch.from_numpy(value) for name, value in self.state.items()})
        return model.eval()

    def fields(self, inputs: Inputs) -> np.ndarray:
        return self.model.members(inputs)


def _best_state(task: QuantileSamples) -> dict[str, Tensor]:
    """The weights of the penalty with the least loss on validation."""
    best: dict[str, Tensor] = {}
    least = np.inf
    for penalty in _PENALTIES:
        _descend(task, penalty, _STEPS if best else 4 * _STEPS)
        loss = _validation_loss(task)
        if best and loss > least:
            break
        least = loss
        best = {name: value.clone() for name, value in task.model.state_dict().items()}
    return best


def _descend(task: QuantileSamples, penalty: float, steps: int) -> None:
    model = task.model.train()
    optimizer = torch.optim.Adam(model.parameters(), _LEARNING_RATE, fused=True)
    weights = model.method.network.first.weight
    random = np.random.default_rng(0)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        batch = task.batch(
            "train", random.integers(task.size("train"), size=_BATCH), random.integers(2**63, size=_BATCH)
        )
        loss = task.loss(task.outputs(batch), batch).sum() / max(task.loss.counts(batch).sum(), 1)
        (loss + penalty * weights.square().sum() / len(weights) / len(model.channels)).backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def _validation_loss(task: QuantileSamples) -> float:
    task.model.eval()
    parts = in_parts(some_of(np.arange(task.size("validation")), _VALIDATED_TIMES), 1, _BATCH)
    batches = (task.batch("validation", indices, indices) for indices in parts)
    return sum(float(task.loss(task.outputs(batch), batch).sum()) for batch in batches)
