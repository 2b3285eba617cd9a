"""The first guesses that a downscaler can start from. The local ridge regression is a baseline too."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from isopleth.data.series import in_parts, some_of
from isopleth.downscaling.baselines.base import ClassicalMethod
from isopleth.downscaling.baselines.ridge_fitting import fit_guess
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
    """Not yet fitted."""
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
    conserved: list[bool]
    fold_starts: np.ndarray
    held_out: dict[str, np.ndarray]  # parts of `state`, for each fold

    @classmethod
    def fit(cls, data: DownscalingData) -> Self:
        config, training_domain = data.config, data.training_domain
        patterns = data.patterns if cls.START != "interpolation" or config.patterns else 0
        guess = first_guess(training_domain.layout, cls.START, patterns)
        small = guess.regression is not None and guess.regression.weights.numel() <= _FOLDED_WEIGHTS
        folded = small and config.ensemble and len(data.times("train")) >= FOLDS
        fold_starts, held_out = fit_guess(guess, data, FOLDS if folded else 1)
        method = cls(
            channels=data.channels,
            training_domain=training_domain,
            patterns=patterns,
            state={name: value.numpy() for name, value in guess.state_dict().items()},
            conserved=(guess.shared.flatten() & config.conserve).tolist(),
            fold_starts=fold_starts,
            held_out=held_out,
        )
        if guess.linear:  # rain keeps the regression with the smaller error in mm
            logged = method._errors(data)
            method.state["in_mm"][:] = guess.target.rain.numpy()
            method.state["in_mm"][:, 0, 0] &= method._errors(data) < logged
        if config.conserve:
            conserving = method._errors(data)
            plain = method.model_copy(update={"conserved": [False] * len(data.channels)})._errors(data)
            method.conserved[:] = (conserving < plain).tolist()
        return method

    def _errors(self, data: DownscalingData) -> np.ndarray:
        """Each channel's sum of squared errors on validation."""
        errors, values = np.zeros(len(self.channels)), self.training_domain.seen.size
        for times in in_parts(
            some_of(data.times("validation"), max(64, 2**22 // values)), values, VALUES_AT_ONCE
        ):
            squares = (
                self.fields(data.feed.inputs(times)) - data.read_truth(times)
            ) ** 2 * data.domain.weights
            errors += np.nansum(squares.reshape(len(times), len(errors), -1), (0, 2))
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
        return type(self)(**fields | {"state": self.state | {"in_mm": np.zeros_like(self.state["in_mm"])}})

    @cached_property
    def _without(self) -> list[FirstGuess]:
        folds = range(len(self.fold_starts) + 1)
        return [self._built(self.state | {name: x[k] for name, x in self.held_out.items()}) for k in folds]

    def standard(self, tiles: Mapping[str, Tensor], training: np.ndarray | None = None) -> Tensor:
        """The guess. At the times of `training` it comes from the fit that left them out, if there is one."""
        if training is None or not len(self.fold_starts):
            return self.guess(tiles)
        folds, parts = np.searchsorted(self.fold_starts, training, "right"), []
        for fold in np.unique(folds):
            rows = torch.from_numpy(folds == fold)
            parts.append(
                self._without[fold]({k: x[rows] if len(x) == len(rows) else x for k, x in tiles.items()})
            )
        return torch.cat(parts)[np.argsort(np.argsort(folds, kind="stable"))]

    def canvas(self, inputs: Inputs, training: bool = False) -> np.ndarray:
        """The standardised guess on the whole canvas."""
        layout, whole = self.training_domain.layout, self.guess.whole_field(inputs.fields)
        lattice, time = layout.lattice, layout.time(inputs.calendar, inputs.times, layout.lattice.longitude)

        def predict_tile(origin: Tile, shape: Tile) -> np.ndarray:
            coarse = lattice.around(inputs.fields, origin, shape, self.guess.margin)
            arrays = {
                "coarse": coarse,
                "time": lattice.cut(time, origin, shape),
                "corners": np.array([origin]),
            }
            tiles = {name: torch.from_numpy(array) for name, array in arrays.items()}
            return self.standard(tiles | whole, inputs.times if training else None).numpy()

        return in_tiles(lattice, predict_tile)

    def kept(self, fields: np.ndarray, inputs: Inputs, channels: np.ndarray) -> np.ndarray:
        """Fields, or members (time, member, channel, y, x), with the input's block means in some channels."""
        if not channels.any():
            return fields
        lattice = self.training_domain.layout.lattice
        coarse = lattice.core(inputs.fields[:, self.guess.twins.numpy()])
        known = self.training_domain.seen & channels[:, None, None]
        if fields.ndim > coarse.ndim:
            return conserve_fields(
                lattice, fields, coarse[:, None], known, self.guess.target.rain, MEMBERS_TRACE
            )
        return conserve_fields(lattice, fields, coarse, known, self.guess.target.rain)

    def fields(self, inputs: Inputs) -> np.ndarray:
        fields = self.guess.target.restore(torch.from_numpy(self.canvas(inputs))).numpy()
        return self.kept(self.training_domain.layout.lattice.unpad(fields), inputs, np.array(self.conserved))


class PlainRidge(Ridge):
    """Without products with the time."""

    START = "plain_ridge"


class SmoothInterpolation(Ridge):
    START = "interpolation"
