"""A user's network, loss terms and optimiser on one small batch, before a training is queued."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.config.custom import LossTerm, Own
from isopleth.config.run import Run
from isopleth.config.train import Train
from isopleth.custom import blaming_own
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.model.custom_terms import OwnScore
from isopleth.model.tasks import TASKS
from isopleth.training.batches import stage
from isopleth.training.optimizer import Optimizer
from isopleth.training.precision import PRECISIONS

LARGEST_SIDE = 256


def try_network(run: Run) -> None:
    """One sample. What the training reads must have been built."""
    with blaming_own(run.model.network.target, "network"), torch.random.fork_rng(devices=[]):
        task = TASKS[run.model.task].load("training")(run)
        first = np.zeros(1, np.int64)
        for module in (task.model, *task.frozen):
            module.float()
        task.outputs(stage(task.batch("train", first, first), torch.float32, torch.device("cpu")))


def try_training_parts(train: Train, channels: Sequence[Channel], shape: Sequence[int]) -> None:
    """`shape` is that of a sample. The values are made up."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        samples = 2 if len(channels) != 2 else 3  # so that no axis passes for another
        for term in train.custom_losses():
            pair = torch.rand(2, samples, len(channels), *(min(side, LARGEST_SIDE) for side in shape))
            _try_term(term, OwnScore(term, channels).eval(), *pair)
        if isinstance(train.optimizer, Own):
            with blaming_own(train.optimizer.path, "optimiser"):
                _try_optimizer(train, train.optimizer.path)


def _try_term(term: LossTerm, score: OwnScore, prediction: Tensor, target: Tensor) -> None:
    with blaming_own(term.path, "loss term"):
        prediction = prediction.clone().requires_grad_()
        together = score(prediction, target)
        if not together.requires_grad:
            raise IsoplethError(
                f"The loss term {term.path} has no gradient. Compute it with torch throughout."
            )
        together.sum().backward()
        alone = score(prediction[-1:], target[-1:])
    if not torch.allclose(alone, together[-1:], rtol=1e-3, atol=1e-5, equal_nan=True):
        raise IsoplethError(
            f"The loss term {term.path} gives a sample another value alone than in a batch, so the number of ranks "
            "would change the result. It must not mix samples, draw random numbers or keep a state."
        )


def _try_optimizer(train: Train, path: str) -> None:
    """Two steps from a saved state must be those of the optimiser that saved it."""
    inputs = torch.rand(4, 2, 2, 3, 3)

    def steps(network: nn.Module, optimizer: Optimizer, first: int) -> None:
        for done in (first, first + 1):
            network(inputs[done]).square().sum().backward()
            optimizer.step(train.learning_rate, done)

    network = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(4, 3))
    start = copy.deepcopy(network)
    optimizer = Optimizer(network, train, PRECISIONS["fp32"])
    steps(network, optimizer, 0)
    resumed = Optimizer(start, train, PRECISIONS["fp32"])
    start.load_state_dict(network.state_dict())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    for pair in [(network, optimizer), (start, resumed)]:
        torch.manual_seed(0)
        steps(*pair, 2)
    if not all(map(torch.equal, network.parameters(), start.parameters())):
        raise IsoplethError(
            f"The optimiser {path} takes other steps after its state_dict is loaded, so a resumed run would differ. "
            "Keep all that changes in `self.state` or `self.param_groups`."
        )
