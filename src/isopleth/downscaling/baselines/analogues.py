"""Ensembles that draw on the training times whose ridge looks most like this one's."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from isopleth.data.series import some_of
from isopleth.data.variables import Channel
from isopleth.downscaling.baselines.classical_ensembles import ClassicalEnsemble, guesses, training_cases
from isopleth.downscaling.data import DownscalingData
from isopleth.model.predictor import Inputs

_COMPARED_CELLS = 512


class _ByAnalogues(ClassicalEnsemble):
    """The setting is how many of the nearest times are drawn from."""

    pools: ClassVar[tuple[int, ...]]
    cells: np.ndarray  # (channel, cell): those that are compared
    guesses: np.ndarray  # (time, channel, compared cell)

    @staticmethod
    def remembered(channels: Sequence[Channel], amounts: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        """The fields that members are made from, given training's ridge and truth (time, channel, cell)."""
        raise NotImplementedError

    @classmethod
    def untuned(cls, data: DownscalingData) -> Self:
        """A gap in the truth is filled with that time's ridge."""
        guess, amounts, truth = training_cases(data)
        seen = data.training_domain.seen.reshape(len(data.channels), -1)
        count = min(_COMPARED_CELLS, seen.sum(1).max())
        cells = np.stack([np.resize(some_of(np.flatnonzero(mask), count), count) for mask in seen])
        np.copyto(truth, amounts, where=np.isnan(truth))
        compared = np.take_along_axis(guess, cells[None], 2)
        remembered = cls.remembered(data.channels, amounts, truth)
        return cls(**cls.common_fields(data), cells=cells, guesses=compared, **remembered)

    @classmethod
    def fit(cls, data: DownscalingData) -> Self | None:
        if not data.config.ensemble:
            return None
        method = cls.untuned(data)
        return method.tuned(data, sorted({min(pool, len(method.guesses)) for pool in cls.pools}))

    def drawn(self, remembered: np.ndarray, guess: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """(time, member, channel, cell): for each of the `keys`, the `remembered` field of an analogue."""
        members = []
        for channel, pool in enumerate(self.settings):
            past = self.guesses[:, channel].astype(float)
            now = guess[:, channel, self.cells[channel]].astype(float)
            nearest = np.argsort((past**2).sum(1) - 2 * now @ past.T, 1, kind="stable")
            times = np.take_along_axis(nearest, keys * pool >> 31, 1)
            members.append(remembered[times, channel])
        return np.stack(members, 2)


class Analogues(_ByAnalogues):
    """A member is an analogue's observed field."""

    pools = (10, 20, 40)
    truths: np.ndarray  # (time, channel, cell)

    @staticmethod
    def remembered(channels: Sequence[Channel], amounts: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        return {"truths": truth}

    def fields(self, inputs: Inputs) -> np.ndarray:
        guess, _ = guesses(self.ridge, inputs)
        return self.on_domain(self.drawn(self.truths, guess, self.keys(inputs, 1)), inputs)


class AnalogueErrors(_ByAnalogues):
    """A member is the ridge plus its error at an analogue, so the spread follows the weather.

    Rain's errors are those of its square root, and so grow with the amount.
    """

    pools = (20, 40, 80, 160)
    errors: np.ndarray  # (time, channel, cell)

    @staticmethod
    def remembered(channels: Sequence[Channel], amounts: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        return {"errors": np.nan_to_num(_rooted(channels, truth) - _rooted(channels, amounts), copy=False)}

    def fields(self, inputs: Inputs) -> np.ndarray:
        guess, amounts = guesses(self.ridge, inputs)
        members = self.drawn(self.errors, guess, self.keys(inputs, 6))
        members += _rooted(self.channels, amounts)[:, None]
        rain = [channel.rain for channel in self.channels]
        members[:, :, rain] = members[:, :, rain].clip(min=0) ** 2
        return self.on_domain(members, inputs)


def _rooted(channels: Sequence[Channel], fields: np.ndarray) -> np.ndarray:
    """A copy of `fields` (time, channel, cell) with the square root of rain."""
    rain = [channel.rain for channel in channels]
    rooted = fields.copy()
    rooted[:, rain] = np.sqrt(fields[:, rain].clip(min=0))
    return rooted
