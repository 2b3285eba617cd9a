"""Terms of the loss that a user has written."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from isopleth.config.custom import LossTerm
from isopleth.config.train import Train
from isopleth.custom import blaming_own, load_own
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.model.losses import Term, predicted_mean
from isopleth.model.task import Task


class OwnScore(nn.Module):
    """The user's function or module. It must keep the samples apart, or the ranks' shares would change it."""

    def __init__(self, term: LossTerm, channels: Sequence[Channel]) -> None:
        super().__init__()
        code = load_own(term.path, "loss term")
        with blaming_own(term.path, "loss term"):
            function: Any = code(**term.options) if inspect.isclass(code) else partial(code, **term.options)
            takes = inspect.signature(getattr(function, "forward", function)).parameters
        self.function = function
        self.path = term.path
        self.more = {"channels": [channel.name for channel in channels]} if "channels" in takes else {}

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Scores that broadcast to the target's shape."""
        scores = self.function(prediction, target, **self.more)
        whole = tuple(target.shape)
        shape = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        if shape not in (whole, whole[:2], whole[:1]):
            raise IsoplethError(
                f"The loss term {self.path} gave {shape or 'one number'}. It must give a tensor of shape {whole}, "
                f"which is (sample, channel, y, x), or else {whole[:2]} or {whole[:1]}: no mean over the samples."
            )
        return scores.reshape(*shape, *[1] * (len(whole) - len(shape)))


def add_own_terms(task: Task, train: Train) -> None:
    """Give the task's loss the user's `loss` and `loss_terms`."""
    if isinstance(train.loss, LossTerm):
        if "mean" not in task.loss.names:
            raise IsoplethError(
                f"train.loss: {train.loss.path} scores one answer, and this model learns a distribution by a loss of "
                "its own. Add yours under train.loss_terms."
            )
        task.loss.replace("mean", _term(task, train.loss))
    for name, settings in train.loss_terms.items():
        task.loss.add(f"own/{name}", _term(task, settings))


def _term(task: Task, settings: LossTerm) -> Term:
    module = OwnScore(settings, task.model.channels).requires_grad_(False).eval()
    task.frozen = [*task.frozen, module]

    def score(outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        prediction = predicted_mean(outputs).to(target.dtype)
        if settings.physical:
            return module(task.physical(prediction), task.physical(target))
        return module(prediction, target)

    return Term(settings.weight, "mean", score, fills=True)
