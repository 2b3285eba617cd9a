"""Classical ensembles that are built on the ridge: what they share, analogues, and a cascade for conserved rain."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, Self

import numpy as np
import torch

from isopleth.data.draws import member_keys
from isopleth.data.regrid import bilinear
from isopleth.data.series import in_parts, some_of
from isopleth.downscaling.baselines.base import ClassicalMethod, places
from isopleth.downscaling.baselines.ridge import Ridge
from isopleth.downscaling.data import VALUES_AT_ONCE, DownscalingData
from isopleth.downscaling.lattice import fill_gaps
from isopleth.downscaling.networks.conservation import MEMBERS_TRACE, conserve_fields
from isopleth.downscaling.networks.noise import GridNoise
from isopleth.model.predictor import Inputs
from isopleth.verify.pair import fair_crps

_REMEMBERED_VALUES = 2**24  # of training's fields, but at least 16 times
_TUNING_VALUES, _TUNING_MEMBERS = 2**20, 12
_COMPARED_CELLS = 512


class ClassicalEnsemble(ClassicalMethod):
    """Each channel has one of some `settings`: that with the least fair CRPS on validation."""

    ridge: Ridge
    settings: list[Any]

    @property
    def draws(self) -> bool:
        return True

    @staticmethod
    def base(data: DownscalingData) -> dict[str, Any]:
        """The fields that all have."""
        ridge = Ridge.load(data.run.fitted("ridge")).model_copy(update={"held_out": {}})
        return {
            "channels": data.channels,
            "training_domain": data.training_domain,
            "ridge": ridge,
            "settings": [],
        }

    def with_setting(self, setting: Any) -> Self:
        return self.model_copy(update={"settings": [setting] * len(self.channels)})

    def tuned(self, data: DownscalingData, choices: Sequence[Any]) -> Self:
        scores = self.scores(data, [self.with_setting(choice) for choice in choices])
        return self.model_copy(update={"settings": [choices[k] for k in scores.argmin(0)]})

    def scores(self, data: DownscalingData, methods: Sequence["ClassicalEnsemble"]) -> np.ndarray:
        """(method, channel)."""
        values, own = data.training_domain.seen.size, places(self.channels, data.channels)
        times, scores = (
            some_of(data.times("validation"), max(_TUNING_VALUES // values, 8)),
            np.zeros((len(methods), len(own))),
        )
        for part in in_parts(times, values + data.feed.size, VALUES_AT_ONCE):
            inputs = replace(data.feed.inputs(part), members=tuple(range(_TUNING_MEMBERS)))
            truth = data.read_truth(part)[:, own]
            for totals, method in zip(scores, methods, strict=True):
                crps = (
                    fair_crps(method.predict(inputs).values[:, 0].swapaxes(0, 1), truth) * data.domain.weights
                )
                totals += np.nansum(crps.reshape(len(part), len(own), -1), (0, 2))
        return scores

    def keys(self, inputs: Inputs, use: int) -> np.ndarray:
        return member_keys(inputs.seed, inputs.members or (), inputs.times, use)

    def finished(self, members: np.ndarray, inputs: Inputs) -> np.ndarray:
        """From (time, member, channel, cell) to the domain, keeping block means where the model does."""
        members = members.reshape(*members.shape[:3], *self.training_domain.seen.shape[1:])
        return self.ridge.kept(
            members, inputs, self.ridge.guess.shared.numpy().ravel() & self.training_domain.card.conserve
        )


def _flat(fields: np.ndarray) -> np.ndarray:
    return fields.reshape(*fields.shape[:2], -1)


def guesses(ridge: Ridge, inputs: Inputs, training: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """(time, channel, cell): the logarithmic ridge, standardised, and the ridge in physical units."""
    lattice, standard = ridge.training_domain.layout.lattice, ridge.canvas(inputs, training)
    index = standard if ridge.logarithmic is ridge else ridge.logarithmic.canvas(inputs, training)
    return _flat(lattice.unpad(index)), _flat(
        lattice.unpad(ridge.guess.target.restore(torch.from_numpy(standard)).numpy())
    )


def remembered(data: DownscalingData) -> np.ndarray:
    """At times of training: the `guesses` of the ridge that left each out, and the truth."""
    ridge, values = Ridge.load(data.run.fitted("ridge")), data.training_domain.seen.size
    times = some_of(data.times("train"), max(_REMEMBERED_VALUES // values, 16))
    found = np.empty((3, len(times), len(data.channels), values // len(data.channels)), np.float32)
    for rows in in_parts(np.arange(len(times)), values + data.feed.size, VALUES_AT_ONCE):
        found[:, rows] = (
            *guesses(ridge, data.feed.inputs(times[rows]), True),
            _flat(data.read_truth(times[rows])),
        )
    return found


class Analogues(ClassicalEnsemble):
    """Observed fields of the times whose ridge looks most like this one's. The setting is how many are drawn from.

    A gap in such a field holds that time's ridge.
    """

    cells: np.ndarray  # (channel, cell): those that are compared
    guesses: np.ndarray  # (time, channel, compared cell)
    truths: np.ndarray  # (time, channel, cell)

    @classmethod
    def fit(cls, data: DownscalingData) -> Self | None:
        if not data.config.ensemble:
            return None
        base, (guess, amounts, truth) = cls.base(data), remembered(data)
        seen = data.training_domain.seen.reshape(len(data.channels), -1)
        count = min(_COMPARED_CELLS, seen.sum(1).max())
        cells = np.stack([np.resize(some_of(np.flatnonzero(own), count), count) for own in seen])
        np.copyto(truth, amounts, where=np.isnan(truth))
        method = cls(**base, cells=cells, guesses=np.take_along_axis(guess, cells[None], 2), truths=truth)
        return method.tuned(data, [min(pool, len(truth)) for pool in (10, 20, 40)])

    def fields(self, inputs: Inputs) -> np.ndarray:
        guess, keys, members = guesses(self.ridge, inputs)[0], self.keys(inputs, 1), []
        for k, pool in enumerate(self.settings):
            past, now = self.guesses[:, k].astype(float), guess[:, k, self.cells[k]].astype(float)
            nearest = np.argsort((past**2).sum(1) - 2 * now @ past.T, 1, kind="stable")
            members.append(self.truths[np.take_along_axis(nearest, keys * pool >> 31, 1), k])
        return self.finished(np.stack(members, 2), inputs)


class Cascade(ClassicalEnsemble):
    """A smooth field times lognormal noise, scaled to keep each block's rain, after RainFARM (Rebora et al. 2006).

    The settings are whether that field is the ridge or the interpolated root of the input, the noise's size, and
    the share of its variance that is white.
    """

    @classmethod
    def fit(cls, data: DownscalingData) -> Self | None:
        rain = tuple(
            c for c in data.channels if c.rain and c.name in [other.name for other in data.feed.channels]
        )
        if not (data.config.ensemble and data.config.conserve and rain):
            return None
        choices = list(product((False, True), (0.4, 0.6, 0.8, 1.1), (0.0, 0.3)))
        return cls(**cls.base(data) | {"channels": rain}).tuned(data, choices)

    def fields(self, inputs: Inputs) -> np.ndarray:
        layout, keys = self.training_domain.layout, torch.from_numpy(self.keys(inputs, 2))[:, None]
        lattice, own = layout.lattice, places(self.channels, layout.channels)
        period, members = lattice.inside.shape[1] * lattice.periodic, []
        noise = GridNoise()(
            keys, torch.ones(len(own), 1), keys.new_zeros(1, 2), lattice.inside.shape, period, scales=2
        )
        white, smooth = (lattice.unpad(field.numpy()) for field in noise)
        coarse = inputs.fields[:, self.ridge.guess.twins.numpy()[own]]
        for k, (by_ridge, size, share) in enumerate(self.settings):
            if by_ridge:
                field = self.ridge.fields(inputs)[:, own[k]]
            else:
                field = (
                    fill_gaps(bilinear(lattice.surrounded, lattice.grid)(np.sqrt(coarse[:, k].clip(0)))) ** 2
                )
            members.append(
                field[:, None] * np.exp(size * (share**0.5 * white + (1 - share) ** 0.5 * smooth)[:, :, k])
            )
        rain, wanted = torch.ones(len(own), 1, 1, dtype=torch.bool), lattice.core(coarse)[:, None]
        return conserve_fields(
            lattice, np.stack(members, 2), wanted, self.training_domain.seen[own], rain, MEMBERS_TRACE
        )
