"""Classical downscaling: bilinear, lapse rate, pixel bias, quantile mapping and local ridge regression."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
import torch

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
from isopleth.tasks.downscale.conserve import area_shares, conserve
from isopleth.tasks.downscale.feed import Pairs, some_of
from isopleth.tasks.downscale.guess import FirstGuess, spans_a_year, time_fields
from isopleth.tasks.downscale.lattice import fill_gaps
from isopleth.tasks.downscale.ridge import fit_guess
from isopleth.tasks.downscale.tiling import Tile, in_tiles

_HELD_VALUES = 2**24  # of the training samples that the simple methods are fitted on, unless that is under 64
_VALUES_AT_ONCE = 2**18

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


class Ridge:
    """The local regression that a model can start from. Rain is fitted as log1p if `logged`, else as it is."""

    def __init__(self, pairs: Pairs, train: np.ndarray, check: np.ndarray, logged: bool) -> None:
        inputs, targets = (
            [channel if logged else replace(channel, accumulated=False) for channel in channels]
            for channels in (pairs.feed.channels, pairs.channels)
        )
        self.lattice, self.seasonal = pairs.lattice, spans_a_year(train)
        self.guess = FirstGuess(inputs, targets, pairs.lattice, "ridge")
        fit_guess(self.guess, pairs, train, check)

    def __call__(self, inputs: Inputs) -> np.ndarray:
        lattice = self.lattice
        time = time_fields(inputs.calendar, inputs.times, lattice.blocks.longitude, self.seasonal)

        def predict(origin: Tile, shape: Tile) -> np.ndarray:
            coarse = torch.from_numpy(lattice.cut(inputs.fields, origin, shape, self.guess.margin))
            clock = torch.from_numpy(lattice.cut(time, origin, shape))
            return self.guess.target.restore(self.guess(coarse, clock, torch.tensor([origin]))).numpy()

        return in_tiles(lattice, predict)


def _ridges(pairs: Pairs, train: np.ndarray, check: np.ndarray, known: np.ndarray) -> list[Method]:
    """With rain as log1p and as it is; and each made to conserve too, if the model is."""
    ridge = Ridge(pairs, train, check, logged=True)
    methods: list[Method] = [ridge]
    if (rain := np.array([channel.rain for channel in pairs.channels])).any():
        only_rain = copy.copy(pairs)
        only_rain.channels = tuple(compress(pairs.channels, rain))
        linear = Ridge(only_rain, train, check, logged=False)

        def with_linear_rain(inputs: Inputs) -> np.ndarray:
            fields = ridge(inputs)
            fields[:, rain] = linear(inputs).clip(min=0)
            return fields

        methods.append(with_linear_rain)
    if not pairs.config.conserve:
        return methods
    lattice, guess = ridge.lattice, ridge.guess
    shares = torch.from_numpy(area_shares(lattice, lattice.pad(known) & guess.shared.numpy()))

    def conserving(method: Method, inputs: Inputs) -> np.ndarray:
        fine, coarse = torch.from_numpy(lattice.pad(method(inputs))), torch.from_numpy(inputs.fields)
        return lattice.unpad(conserve(fine, coarse[:, guess.twins], shares, guess.target.rain).numpy())

    return methods + [partial(conserving, method) for method in methods]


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
        times, corner = some_of(times, max(most, 64)), np.zeros(2, np.int64)
        parts = np.array_split(times, min(len(times), 1 + len(times) * values // _VALUES_AT_ONCE))
        return [(pairs.feed.inputs(t), lattice.unpad(pairs.targets(t, corner, lattice.shape))) for t in parts]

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
