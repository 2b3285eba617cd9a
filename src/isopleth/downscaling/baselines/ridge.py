"""The first guesses that a downscaler can start from. The local ridge regression is a baseline too."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from isopleth.data.series import in_parts, some_of
from isopleth.downscaling.baselines.base import ClassicalMethod
from isopleth.downscaling.baselines.ridge_fitting import TraitWeights, fit_guess
from isopleth.downscaling.data import VALUES_AT_ONCE, DownscalingData
from isopleth.downscaling.lattice import Tile, in_tiles
from isopleth.downscaling.networks.conservation import MEMBERS_TRACE, conserve_fields
from isopleth.downscaling.networks.first_guess import FirstGuess
from isopleth.downscaling.networks.regression import Design
from isopleth.downscaling.training_domain import CardLayout
from isopleth.model.predictor import Inputs

FOLDS = 5
_FOLDED_WEIGHTS = 2**24  # a larger regression is fitted once, on all of training


def first_guess(layout: CardLayout, start: str, patterns: int) -> FirstGuess:
    """A first guess that is not yet fitted."""
    design = Design(start, layout.steps, patterns, *layout.cycles, lean=layout.card.prunes_features)
    return FirstGuess(layout.inputs, layout.channels, layout.lattice, design)


class Ridge(ClassicalMethod):
    """If the model conserves block means, so does this, in the channels where that helps on validation data.

    For an ensemble it is also fitted without each of five folds of training. Errors on the times that it was fitted
    on are too small to learn a spread from.
    """

    START: ClassVar[str] = "ridge"

    patterns: int
    state: dict[str, np.ndarray]  # of the `FirstGuess`
    conserved: list[bool]  # by channel
    fold_starts: np.ndarray
    held_out: dict[str, np.ndarray]  # parts of `state`, for each fold
    trait_weights: TraitWeights = {}  # what validation chose of the penalties

    @classmethod
    def _fitted(cls, data: DownscalingData, tuned: TraitWeights | None = None) -> Self:
        """With all rain regressed as log1p, and all conserved that can be."""
        config = data.config
        patterns = data.patterns if cls.START != "interpolation" or config.patterns else 0
        guess = first_guess(data.training_domain.layout, cls.START, patterns)
        small = guess.regression is not None and guess.regression.weights.numel() <= _FOLDED_WEIGHTS
        folded = small and config.ensemble and len(data.times("train")) >= FOLDS
        fit = fit_guess(guess, data, FOLDS if folded else 1, tuned)
        return cls(
            channels=data.channels,
            training_domain=data.training_domain,
            patterns=patterns,
            state={name: value.numpy() for name, value in guess.state_dict().items()},
            conserved=(guess.shared.flatten() & config.conserve).tolist(),
            **fit._asdict(),
        )

    @classmethod
    def fit(cls, data: DownscalingData) -> Self:
        method = cls._fitted(data)
        if method.guess.linear:  # rain keeps the regression with the smaller error in mm
            logarithmic_errors = method._errors(data)
            method.state["in_mm"][:] = method.guess.target.rain.numpy()
            method.state["in_mm"][:, 0, 0] &= method._errors(data) < logarithmic_errors
        if data.config.conserve:
            free = method.model_copy(update={"conserved": [False] * len(data.channels)})
            method.conserved[:] = (method._errors(data) < free._errors(data)).tolist()
        return method

    def refit(self, data: DownscalingData) -> Self:
        method = self._fitted(data, self.trait_weights)
        method.state["in_mm"][:] = self.state["in_mm"]
        method.conserved[:] = self.conserved
        return method

    def _errors(self, data: DownscalingData) -> np.ndarray:
        """Each channel's sum of squared errors on validation."""
        errors = np.zeros(len(self.channels))
        values = self.training_domain.seen.size
        sample = some_of(data.times("validation"), max(64, 2**22 // values))
        for times in in_parts(sample, values, VALUES_AT_ONCE):
            squares = (self.fields(data.feed.inputs(times)) - data.read_truth(times)) ** 2
            errors += np.nansum((squares * data.domain.weights).reshape(len(times), len(errors), -1), (0, 2))
        return errors

    def _built(self, state: Mapping[str, np.ndarray]) -> FirstGuess:
        guess = first_guess(self.training_domain.layout, self.START, self.patterns)
        guess.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()}, assign=True)
        return guess

    @cached_property
    def guess(self) -> FirstGuess:
        """It shares the arrays of `state`."""
        return self._built(self.state)

    @cached_property
    def logarithmic(self) -> "Ridge":
        """The same with all rain regressed as log1p, which tells dry times apart and is less swayed by storms."""
        if not self.state["in_mm"].any():
            return self
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        fields["state"] = self.state | {"in_mm": np.zeros_like(self.state["in_mm"])}
        return type(self)(**fields)

    @cached_property
    def _without_each_fold(self) -> list[FirstGuess]:
        return [
            self._built(self.state | {name: weights[fold] for name, weights in self.held_out.items()})
            for fold in range(len(self.fold_starts) + 1)
        ]

    def standard(self, tiles: Mapping[str, Tensor], training: np.ndarray | None = None) -> Tensor:
        """The standardised guess. At the times of `training` it comes from the fit that left them out, if any did."""
        if training is None or not len(self.fold_starts):
            return self.guess(tiles)
        folds = np.searchsorted(self.fold_starts, training, "right")
        parts = []
        for fold in np.unique(folds):
            rows = torch.from_numpy(folds == fold)
            of_fold = {name: x[rows] if len(x) == len(rows) else x for name, x in tiles.items()}
            parts.append(self._without_each_fold[fold](of_fold))
        return torch.cat(parts)[np.argsort(np.argsort(folds, kind="stable"))]

    def canvas(self, inputs: Inputs, training: bool = False) -> np.ndarray:
        """The standardised guess on the whole canvas."""
        layout = self.training_domain.layout
        lattice = layout.lattice
        whole_field = self.guess.whole_field(inputs.fields)
        time = layout.time(inputs.calendar, inputs.times, lattice.longitude)

        def predict_tile(origin: Tile, shape: Tile) -> np.ndarray:
            tiles = {
                "coarse": torch.from_numpy(lattice.around(inputs.fields, origin, shape, self.guess.margin)),
                "time": torch.from_numpy(lattice.cut(time, origin, shape)),
                "corners": torch.tensor([origin]),
            }
            return self.standard(tiles | whole_field, inputs.times if training else None).numpy()

        return in_tiles(lattice, predict_tile)

    def with_block_means(self, fields: np.ndarray, inputs: Inputs, channels: np.ndarray) -> np.ndarray:
        """Fields, or members (time, member, channel, y, x), with the input's block means in a mask of channels."""
        if not channels.any():
            return fields
        lattice = self.training_domain.layout.lattice
        coarse = lattice.core(inputs.fields[:, self.guess.twins.numpy()])
        known = self.training_domain.seen & channels[:, None, None]
        rain = self.guess.target.rain
        if fields.ndim > coarse.ndim:
            return conserve_fields(lattice, fields, coarse[:, None], known, rain, MEMBERS_TRACE)
        return conserve_fields(lattice, fields, coarse, known, rain)

    def fields(self, inputs: Inputs) -> np.ndarray:
        on_canvas = self.guess.target.restore(torch.from_numpy(self.canvas(inputs))).numpy()
        fields = self.training_domain.layout.lattice.unpad(on_canvas)
        return self.with_block_means(fields, inputs, np.array(self.conserved))


class PlainRidge(Ridge):
    """The ridge without products with the time."""

    START = "plain_ridge"


class SmoothInterpolation(Ridge):
    START = "interpolation"
