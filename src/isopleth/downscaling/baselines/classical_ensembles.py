"""Classical ensembles that are built on the ridge: what they share, and a cascade for conserved rain."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, Self

import numpy as np
import torch

from isopleth.data.draws import member_keys
from isopleth.data.regrid import bilinear
from isopleth.data.series import in_parts, some_of
from isopleth.data.variables import Channel
from isopleth.downscaling.baselines.base import ClassicalMethod, places
from isopleth.downscaling.baselines.ridge import Ridge
from isopleth.downscaling.data import VALUES_AT_ONCE, DownscalingData
from isopleth.downscaling.lattice import fill_gaps
from isopleth.downscaling.networks.conservation import MEMBERS_TRACE, conserve_fields
from isopleth.downscaling.networks.noise import GridNoise, period_of
from isopleth.model.predictor import Inputs
from isopleth.verify.pair import fair_crps

_REMEMBERED_VALUES = 2**24  # of training's fields, but at least 16 times
_TUNING_VALUES = 2**20
_TUNING_MEMBERS = 12


class ClassicalEnsemble(ClassicalMethod):
    """Each channel has one of some `settings`: that with the least fair CRPS on validation."""

    ridge: Ridge
    settings: list[Any]

    @property
    def draws(self) -> bool:
        return True

    @staticmethod
    def common_fields(data: DownscalingData) -> dict[str, Any]:
        ridge = Ridge.load(data.run.fitted("ridge")).model_copy(update={"held_out": {}})
        return {
            "channels": data.channels,
            "training_domain": data.training_domain,
            "ridge": ridge,
            "settings": [],
        }

    @classmethod
    def untuned(cls, data: DownscalingData) -> Self:
        """Fitted on training, and still without its settings."""
        raise NotImplementedError

    def refit(self, data: DownscalingData) -> Self:
        return self.untuned(data).model_copy(update={"settings": self.settings})

    def with_setting(self, setting: Any) -> Self:
        return self.model_copy(update={"settings": [setting] * len(self.channels)})

    def tuned(self, data: DownscalingData, choices: Sequence[Any]) -> Self:
        best = best_on_validation(data, [self.with_setting(choice) for choice in choices])
        return self.model_copy(update={"settings": [choices[number] for number in best]})

    def keys(self, inputs: Inputs, use: int) -> np.ndarray:
        """(time, member) random integers below 2³¹."""
        return member_keys(inputs.seed, inputs.members or (), inputs.times, use)

    def on_domain(self, members: np.ndarray, inputs: Inputs) -> np.ndarray:
        """From (time, member, channel, cell) to the domain, keeping block means where the model does."""
        members = members.reshape(*members.shape[:3], *self.training_domain.seen.shape[1:])
        conserved = self.ridge.guess.shared.numpy().ravel() & self.training_domain.card.conserve
        return self.ridge.with_block_means(members, inputs, conserved)


def best_on_validation(data: DownscalingData, methods: Sequence[ClassicalEnsemble]) -> np.ndarray:
    """For each of the methods' channels, the number of the one with the least fair CRPS."""
    values = data.training_domain.seen.size
    channels = places(methods[0].channels, data.channels)
    times = some_of(data.times("validation"), max(_TUNING_VALUES // values, 8))
    scores = np.zeros((len(methods), len(channels)))
    for part in in_parts(times, values + data.feed.size, VALUES_AT_ONCE):
        inputs = replace(data.feed.inputs(part), members=tuple(range(_TUNING_MEMBERS)))
        truth = data.read_truth(part)[:, channels]
        for totals, method in zip(scores, methods, strict=True):
            members = method.predict(inputs).values[:, 0].swapaxes(0, 1)
            totals += np.nansum(_flat(fair_crps(members, truth) * data.domain.weights), (0, 2))
    return scores.argmin(0)


def _flat(fields: np.ndarray) -> np.ndarray:
    return fields.reshape(*fields.shape[:2], -1)


def guesses(ridge: Ridge, inputs: Inputs, training: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """(time, channel, cell): the logarithmic ridge, standardised, and the ridge in physical units."""
    lattice = ridge.training_domain.layout.lattice
    standard = ridge.canvas(inputs, training)
    physical = ridge.guess.target.restore(torch.from_numpy(standard)).numpy()
    if ridge.logarithmic is not ridge:
        standard = ridge.logarithmic.canvas(inputs, training)
    return _flat(lattice.unpad(standard)), _flat(lattice.unpad(physical))


def training_cases(data: DownscalingData) -> np.ndarray:
    """(3, time, channel, cell) in training: the two `guesses` of the ridge that left each time out, and the truth."""
    ridge = Ridge.load(data.run.fitted("ridge"))
    values = data.training_domain.seen.size
    times = some_of(data.times("train"), max(_REMEMBERED_VALUES // values, 16))
    cases = np.empty((3, len(times), len(data.channels), values // len(data.channels)), np.float32)
    for rows in in_parts(np.arange(len(times)), values + data.feed.size, VALUES_AT_ONCE):
        cases[:2, rows] = guesses(ridge, data.feed.inputs(times[rows]), training=True)
        cases[2, rows] = _flat(data.read_truth(times[rows]))
    return cases


class Cascade(ClassicalEnsemble):
    """A smooth field times lognormal noise, scaled to keep each block's rain, after RainFARM (Rebora et al. 2006).

    The settings are whether that field is the ridge or the interpolated root of the input, the noise's size, and
    the fraction of its variance that is white.
    """

    @classmethod
    def untuned(cls, data: DownscalingData) -> Self:
        return cls(**cls.common_fields(data) | {"channels": _rain_in_both(data)})

    @classmethod
    def fit(cls, data: DownscalingData) -> Self | None:
        if not (data.config.ensemble and data.config.conserve and _rain_in_both(data)):
            return None
        return cls.untuned(data).tuned(data, list(product((False, True), (0.4, 0.6, 0.8, 1.1), (0.0, 0.3))))

    def fields(self, inputs: Inputs) -> np.ndarray:
        layout = self.training_domain.layout
        lattice = layout.lattice
        channels = places(self.channels, layout.channels)
        keys = torch.from_numpy(self.keys(inputs, 2))[:, None]
        memory = torch.ones(len(channels), 1)
        noise = GridNoise()(
            keys, memory, keys.new_zeros(1, 2), lattice.inside.shape, period_of(lattice), scales=2
        )
        white, smooth = (lattice.unpad(field.numpy()) for field in noise)
        coarse = inputs.fields[:, self.ridge.guess.twins.numpy()[channels]]
        members = []
        for k, (by_ridge, size, whiteness) in enumerate(self.settings):
            if by_ridge:
                field = self.ridge.fields(inputs)[:, channels[k]]
            else:
                roots = np.sqrt(coarse[:, k].clip(0))
                field = fill_gaps(bilinear(lattice.surrounded, lattice.grid)(roots)) ** 2
            mixed = whiteness**0.5 * white[:, :, k] + (1 - whiteness) ** 0.5 * smooth[:, :, k]
            members.append(field[:, None] * np.exp(size * mixed))
        rain = torch.ones(len(channels), 1, 1, dtype=torch.bool)
        seen = self.training_domain.seen[channels]
        return conserve_fields(
            lattice, np.stack(members, 2), lattice.core(coarse)[:, None], seen, rain, MEMBERS_TRACE
        )


def _rain_in_both(data: DownscalingData) -> tuple[Channel, ...]:
    """The targets that are rain, and inputs too."""
    inputs = {channel.name for channel in data.feed.channels}
    return tuple(channel for channel in data.channels if channel.rain and channel.name in inputs)
