"""Classical downscaling: bilinear, lapse rate, pixel bias, quantile mapping and local ridge regression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from isopleth.baselines.downscale_statistical import (
    Correction,
    Samples,
    lapse_rates,
    pixel_biases,
    quantile_maps,
)
from isopleth.config.run import Run
from isopleth.data.predictor import Inputs, Predictor
from isopleth.data.regrid import bilinear, conservative
from isopleth.data.statistics import Statistics
from isopleth.data.variables import Channel
from isopleth.tasks.downscale.conserve import conserve_fields
from isopleth.tasks.downscale.feed import Pairs, in_parts, some_of
from isopleth.tasks.downscale.guess import FirstGuess, spans_a_year, time_fields
from isopleth.tasks.downscale.lattice import fill_gaps
from isopleth.tasks.downscale.ridge import fit_guess

_HELD_VALUES = 2**24  # of the training samples that the simple methods are fitted on, unless that is under 64

Method = Callable[[Inputs], np.ndarray]


@dataclass(frozen=True)
class Chosen:
    """For each target, one of several methods, or none where `choice` is -1. Rain is never negative."""

    targets: tuple[Channel, ...]
    methods: Sequence[Method]
    choice: np.ndarray

    @property
    def channels(self) -> tuple[Channel, ...]:
        return tuple(compress(self.targets, self.choice >= 0))

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]:
        fields = np.empty((len(inputs.times), len(self.channels), *inputs.grid.shape), np.float32)
        made = self.choice[self.choice >= 0]
        for k in np.unique(made):
            fields[:, made == k] = self.methods[k](inputs)[:, self.choice == k]
        floor = np.where([channel.rain for channel in self.channels], 0, -np.inf).astype(np.float32)
        return {"mean": np.maximum(fields, floor[:, None, None])}


class Bilinear:
    """From the input's own grid. A target that is not an input gets its mean over training."""

    def __init__(self, pairs: Pairs) -> None:
        self.regrid = bilinear(pairs.feed.store.grid, pairs.lattice.grid)
        names = [channel.name for channel in pairs.feed.channels]
        self.shared = np.array([channel.name in names for channel in pairs.channels])
        self.twins = [names.index(channel.name) for channel in pairs.channels if channel.name in names]
        self.means = (
            Statistics.read(pairs.run.layout.statistics(pairs.config.target)).select(pairs.channels).mean
        )

    def __call__(self, inputs: Inputs) -> np.ndarray:
        fields = np.empty((len(inputs.times), len(self.means), *inputs.grid.shape), np.float32)
        fields[:, self.shared] = fill_gaps(self.regrid(inputs.extra["native"][:, self.twins]))
        fields[:, ~self.shared] = self.means[~self.shared, None, None]
        return fields


def _ridges(pairs: Pairs, train: np.ndarray, check: np.ndarray, known: np.ndarray) -> list[Method]:
    """The local regression that a model can start from; and made to conserve too, if the model is."""
    lattice, seasonal = pairs.lattice, spans_a_year(train)
    guess = FirstGuess(pairs.feed.channels, pairs.channels, lattice, "ridge")
    fit_guess(guess, pairs, train, check)

    def ridge(inputs: Inputs) -> np.ndarray:
        time = time_fields(inputs.calendar, inputs.times, lattice.blocks.longitude, seasonal)
        return guess.predict(lattice, inputs.fields, time)

    def conserving(inputs: Inputs) -> np.ndarray:
        coarse, cells = inputs.fields[:, guess.twins.numpy()], known & guess.shared.numpy()
        return conserve_fields(lattice, ridge(inputs), coarse, cells, guess.target.rain)

    return [ridge, conserving] if pairs.config.conserve else [ridge]


def _rise(pairs: Pairs) -> np.ndarray:
    """The fine terrain's height above the coarse one, which is the input's own or else the fine one's means."""
    height = pairs.feed.terrain[pairs.statics.index("orog")]
    coarse, grid = pairs.feed.store, pairs.lattice.grid
    seen = coarse.static["orog"] if "orog" in coarse.static else conservative(grid, coarse.grid)(height)
    return np.nan_to_num(height - bilinear(coarse.grid, grid)(seen))


def fit(run: Run) -> dict[str, Predictor]:
    """Every method, fitted on the training split and tuned on validation.

    `lapse_rate` needs terrain (orog). Only `pixel_bias`, as a climatology, and `ridge` predict a target that
    is not an input.
    """
    pairs = Pairs(run)
    lattice, channels, interpolate = pairs.lattice, pairs.channels, Bilinear(pairs)
    train, check = pairs.times("train"), pairs.times("validation")
    values = len(channels) * lattice.inside.size

    def read(times: np.ndarray, most: int) -> list[tuple[Inputs, np.ndarray]]:
        return [
            (pairs.feed.inputs(t), pairs.truth(t)) for t in in_parts(some_of(times, max(most, 64)), values)
        ]

    fitting, checking = read(train, _HELD_VALUES // values), read(check, _HELD_VALUES // 4 // values)
    samples = Samples(
        *map(np.concatenate, zip(*((x.times, interpolate(x), y) for x, y in fitting), strict=True))
    )

    def best(methods: Sequence[Method], able: np.ndarray | bool = True) -> Chosen:
        errors = np.zeros((len(methods), len(channels)))
        for k in range(len(methods) if len(methods) > 1 else 0):
            alone = Chosen(channels, methods, np.full(len(channels), k))
            for inputs, truth in checking:
                errors[k] += np.nansum((alone(inputs)["mean"] - truth) ** 2 * lattice.grid.weights, (0, 2, 3))
        return Chosen(channels, methods, np.where(able, errors.argmin(0), -1))

    def apply(correction: Correction, inputs: Inputs) -> np.ndarray:
        return correction(interpolate(inputs), inputs.times)

    def corrected(corrections: Sequence[Correction]) -> list[Method]:
        return [partial(apply, correction) for correction in corrections]

    rates = lapse_rates(samples, _rise(pairs), channels) if "orog" in pairs.statics else []
    methods = {
        "bilinear": best([interpolate], interpolate.shared),
        "lapse_rate": best(corrected(rates), interpolate.shared) if rates else None,
        "pixel_bias": best(corrected(pixel_biases(samples, pairs.fine.calendar))),
        "quantile_mapping": best(corrected(quantile_maps(samples)), interpolate.shared),
        "ridge": best(_ridges(pairs, train, check, known=np.isfinite(samples.truth).any(0))),
    }
    return {name: method for name, method in methods.items() if method and method.channels}
