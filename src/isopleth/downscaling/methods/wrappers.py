"""What is done round every downscaling method: a classical start, conservation, and physical bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from isopleth.data.variables import Channel
from isopleth.downscaling.methods.tiles import Problem, Tiles
from isopleth.downscaling.networks.conservation import MEMBERS_TRACE, conserve, spill_over
from isopleth.downscaling.networks.first_guess import FirstGuess
from isopleth.model.method import Method, Wrapped, Wrapper
from isopleth.model.physical import rain_ceiling
from isopleth.model.scaling import without_autocast


@dataclass
class ClassicalStart(Wrapper[Tiles]):
    """Gives the method the classical answer as `guess`, unless training has brought one."""

    guess: FirstGuess

    def before(self, features: Tiles) -> Tiles:
        if features.changed is not None:
            features = replace(features, changed=self.before(features.changed))
        if features.guess is not None:
            return features
        read = {"coarse": features.coarse, "time": features.time}
        if features.corners is not None:
            read["corners"] = features.corners
        if features.patterns is not None:
            read["patterns"] = features.patterns
        with without_autocast(features.coarse):  # 16 bits cannot hold a pressure's detail
            return replace(features, guess=self.guess(read))


@dataclass
class Conserving(Wrapper[Tiles]):
    """Makes the area mean of each block the input's value."""

    guess: FirstGuess

    def after(self, prediction: Tensor, features: Tiles) -> Tensor:
        assert features.shares is not None
        shares = features.shares
        block_values = features.actual.block_values(self.guess)
        rain = self.guess.target.rain
        with without_autocast(prediction):
            if prediction.ndim > block_values.ndim:
                shares = shares[:, None]
                conserved = conserve(prediction, block_values[:, None], shares, rain, MEMBERS_TRACE)
            else:
                if self.guess.target.has_rain:  # a dry cell has no say in its block's sum, and so no gradient
                    prediction = torch.where(rain, prediction.relu(), prediction)
                conserved = conserve(prediction, block_values, shares, rain)
        if not conserved.requires_grad:
            self._keep_under_ceilings(conserved, shares)
        return conserved

    def _keep_under_ceilings(self, fields: Tensor, shares: Tensor) -> None:
        """In place. The last step of a prediction would cut off such rain, and the block would lose it."""
        for k, channel in enumerate(self.guess.target.channels):
            if channel.record is not None:
                rain = fields.select(-3, k)
                rain.copy_(spill_over(rain, shares.select(-3, k), rain_ceiling(channel), self.guess.factor))


@dataclass
class WithinBounds(Wrapper[Tiles]):
    """Keeps members within what each quantity can be, so that training scores those that users get."""

    channels: Sequence[Channel]

    def after(self, prediction: Tensor, features: Tiles) -> Tensor:
        lowest, highest = prediction.new_tensor([channel.range for channel in self.channels]).T[
            ..., None, None
        ]
        return prediction.clamp(lowest, highest)


def _may_reach_a_bound(channel: Channel) -> bool:
    """A temperature or a pressure never comes near zero, and rain keeps above it by itself."""
    return bool(np.isfinite(channel.range).any()) and channel.units not in ("K", "Pa") and not channel.rain


def wrap(method: Method[Tiles], problem: Problem) -> Wrapped[Tiles]:
    """The method with all that its card asks for round it."""
    wrapped: Wrapped[Tiles] = ClassicalStart(method, problem.guess)
    if problem.card.conserve:
        wrapped = Conserving(wrapped, problem.guess)
    if method.draws and any(map(_may_reach_a_bound, problem.card.channels)):
        wrapped = WithinBounds(wrapped, problem.card.channels)
    return wrapped
