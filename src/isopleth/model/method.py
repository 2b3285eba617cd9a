"""The interface of a way of learning: a training loss, and a way to predict or to draw members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from isopleth.config.train import Train
from isopleth.data.variables import Channel
from isopleth.model.losses import Term

Features = TypeVar("Features")  # what a task gives its methods to read
Read = TypeVar("Read", contravariant=True)


@dataclass(frozen=True)
class RandomGenerator:
    """Random numbers for a batch.

    Each member of each sample has a stream of its own, so its draws do not depend on the rest of the batch, on the
    number of ranks or on resuming. In prediction a stream follows from the seed, the member and the time.
    """

    keys: Tensor  # (sample, step, member) integers: of the sample's own time, and then of the steps before it

    @property
    def members(self) -> int:
        return self.keys.shape[2]

    def normal(self, *shape: int, stream: int = 0) -> Tensor:
        """Standard normal numbers, (sample, member, *shape). Each `stream` gives other ones."""
        draws = [torch.randn(shape, generator=generator) for generator in self._generators(stream)]
        return self._stacked(draws)

    def uniform(self, *shape: int, stream: int = 0) -> Tensor:
        """Numbers from 0 to 1, (sample, member, *shape), independent of those of `normal`."""
        draws = [torch.rand(shape, generator=generator) for generator in self._generators(-1 - stream)]
        return self._stacked(draws)

    def _generators(self, stream: int) -> list[torch.Generator]:
        """On the CPU, so that every device draws the same. Only the low 32 bits of a seed count there."""
        keys = self.keys[:, 0].flatten().tolist()
        return [torch.Generator().manual_seed((key + stream * 0x9E3779B9) % 2**32) for key in keys]

    def _stacked(self, draws: list[Tensor]) -> Tensor:
        return torch.stack(draws).unflatten(0, (-1, self.members)).to(self.keys.device)


class Method(nn.Module, Generic[Features]):
    """A way of learning. Targets and predictions are in physical units, and (sample, channel, y, x).

    A subclass writes `loss` and `predict`. Scaling, a classical start, conservation and physical bounds are not its
    business: its task wraps it in them.
    """

    draws = False  # whether `predict` gives members
    training_members = 1  # the members of the random generator in training
    scores_predictions = False  # whether it is a `DirectMethod`

    def loss(self, features: Features, target: Tensor, random: RandomGenerator) -> Tensor:
        """The training loss of each of the target's values. Missing ones hold an ordinary number, and get no weight."""
        raise NotImplementedError

    def predict(self, features: Features, random: RandomGenerator) -> Tensor:
        """The fields; or if it `draws`, members (sample, member, channel, y, x)."""
        raise NotImplementedError

    def loss_terms(self, train: Train, channels: Sequence[Channel], tile: tuple[int, int]) -> dict[str, Term]:
        """The parts of the loss, for tiles of that many fine cells."""
        return {"loss": Term(1.0, "mean", _own_loss)}


def _own_loss(outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
    return outputs["loss"].to(target.dtype)


class DirectMethod(Method[Features]):
    """A method that learns by scoring its own predictions, as they are once its wrappers have acted.

    It writes `loss_terms` in place of `loss`. They read the output `mean`, and `members` if it draws.
    """

    scores_predictions = True


class Wrapped(Protocol[Read]):
    """A `Method`, or a wrapper round one."""

    def loss(self, features: Read, target: Tensor, random: RandomGenerator) -> Tensor: ...

    def predict(self, features: Read, random: RandomGenerator) -> Tensor: ...


@dataclass
class Wrapper(Generic[Features]):
    """Changes what a method reads or gives. It has no weights of its own, so a model file does not depend on it."""

    inner: Wrapped[Features]

    def before(self, features: Features) -> Features:
        """What the method reads."""
        return features

    def after(self, prediction: Tensor, features: Features) -> Tensor:
        """What becomes of its fields or members."""
        return prediction

    def loss(self, features: Features, target: Tensor, random: RandomGenerator) -> Tensor:
        return self.inner.loss(self.before(features), target, random)

    def predict(self, features: Features, random: RandomGenerator) -> Tensor:
        features = self.before(features)
        return self.after(self.inner.predict(features, random), features)
