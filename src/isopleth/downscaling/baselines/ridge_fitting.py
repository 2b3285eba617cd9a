"""Fitting the first guess, tile by tile: a ridge regression for each coarse cell, tuned on validation data."""

import logging
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from isopleth.data.regrid import block_average
from isopleth.data.series import in_parts, some_of
from isopleth.data.spill import spilled
from isopleth.downscaling.baselines.base import places
from isopleth.downscaling.baselines.ridge_problems import (
    Problems,
    least_squares_problems,
    penalties_of,
    penalty_traits,
    tune,
)
from isopleth.downscaling.data import VALUES_AT_ONCE, DownscalingData
from isopleth.downscaling.lattice import Tile
from isopleth.downscaling.networks.cells import contrast_of, to_cells
from isopleth.downscaling.networks.first_guess import FirstGuess
from isopleth.progress import track

log = logging.getLogger(__name__)

MOST_TIMES = 8192
_COARSE_VALUES = 2**29  # that are fitted on, but at least 256 times
_TILE_VALUES = 2**24  # of the truth that are read together
_BATCH_VALUES = 2**20  # of the features that are multiplied together
_TUNING_VALUES = 2**21  # in the Gram matrices that a channel is tuned on, but at least 48 of those

TraitWeights = dict[
    str, np.ndarray
]  # by the key of each regression's weights, (channel, trait): what sets penalties


class GuessFit(NamedTuple):
    trait_weights: TraitWeights
    fold_starts: np.ndarray  # the first time of each fold but the first
    held_out: dict[str, np.ndarray]  # by the key of each regression's weights, those fitted without each fold


class _Samples:
    """The times that are fitted on, training's first and then validation's, and their coarse fields."""

    def __init__(self, data: DownscalingData, folds: int, tunes: bool) -> None:
        self.data = data
        self.lattice = data.lattice
        feed = data.feed
        values = len(feed.channels) * len(feed.steps) * self.lattice.surrounded.area.size
        most = int(np.clip(_COARSE_VALUES // values, 256, MOST_TIMES))
        train = data.times("train")
        if len(train) > most:
            log.info("The local ridge is fitted on %d of the %d training times.", most, len(train))
        self.train = some_of(train, most)
        self.times = self.train
        if tunes:
            self.times = np.concatenate([self.train, some_of(data.times("validation"), most // 3)])
        self.ends = [*(len(self.train) * k // folds for k in range(1, folds + 1)), len(self.times)]
        self.coarse = spilled(map(feed.read, feed.parts(self.times)), len(self.times), data.run.layout.root)
        self.whole_field: dict[str, Tensor] = {}

    def _some_training(self, most: int) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Rows of training, a few at once, and their coarse fields."""
        rows = some_of(np.arange(len(self.train)), most)
        for part in in_parts(rows, self.lattice.inside.size + self.coarse[0].size, 4 * VALUES_AT_ONCE):
            yield part, torch.from_numpy(self.coarse[part])

    def set_statistics(self, guess: FirstGuess) -> None:
        data = self.data
        guess.source.fit(data.statistics(data.config.input, data.feed.channels))
        guess.target.fit(data.statistics(data.config.target, data.channels))
        count = int(np.clip(2**22 // self.coarse[0].size, 8, 512))
        sample = torch.cat([fields for _, fields in self._some_training(count)])
        guess.contrast.copy_(contrast_of(guess.source(sample).double()))
        if guess.patterns:
            pooled = [
                guess.patterns.pooled(guess.source(fields))[:, 0] for _, fields in self._some_training(2048)
            ]
            guess.patterns.fit(torch.cat(pooled).double())
            parts = in_parts(self.coarse, self.coarse[0].size, VALUES_AT_ONCE)
            self.whole_field = {
                "patterns": torch.cat([guess.whole_field(part)["patterns"] for part in parts])
            }

    def problems(self, guess: FirstGuess, cells: np.ndarray, truth: Tensor) -> Iterator[tuple[int, Problems]]:
        """The problems of some blocks, each with its channel. `truth` is (block, time, channel, fine cell)."""
        assert guess.regression is not None
        lattice = self.lattice
        layout = self.data.training_domain.layout
        channels = places(guess.target.channels, self.data.channels)
        count = len(guess.regression.traits)
        values_a_block = max(len(self.times), count) * max(count, truth[0, 0].numel())
        with_truth = np.flatnonzero(truth.isfinite().flatten(1).any(1).numpy())
        for batch in in_parts(with_truth, values_a_block, _BATCH_VALUES):
            coarse = torch.from_numpy(lattice.windows(self.coarse, cells[batch], guess.margin))
            time = layout.time(
                self.data.feed.calendar, self.times, lattice.longitude.ravel()[None, cells[batch]]
            )
            inputs = {"coarse": coarse, "time": torch.from_numpy(time), **self.whole_field}
            features = guess.features(inputs, guess.margin)
            standard = guess.target(truth[batch][:, :, channels, None])[:, :, :, 0]
            residuals = standard - to_cells(guess.interpolate(coarse, guess.margin), lattice.factor)
            yield from least_squares_problems(cells[batch], features.double(), residuals.double(), self.ends)

    def _truth(self, times: np.ndarray, corner: Tile = (0, 0), shape: Tile | None = None) -> Tensor:
        return torch.from_numpy(self.data.targets(times, np.array(corner), shape or self.lattice.shape))

    def _error_fractions(self, guess: FirstGuess) -> np.ndarray:
        """Each block's fraction of the variance of interpolation's error, as a mean over the channels."""
        lattice = self.lattice
        sums = torch.zeros(3, len(guess.twins), *lattice.inside.shape)
        for rows, fields in self._some_training(int(np.clip(2**24 // sums[0].numel(), 8, 64))):
            around = torch.from_numpy(lattice.around(fields.numpy(), (0, 0), lattice.shape, guess.margin))
            error = guess.target(self._truth(self.times[rows])) - guess.interpolate(around, guess.margin)
            sums += torch.stack([error.isfinite().sum(0), error.nansum(0), error.square().nansum(0)])
        counts, totals, squares = sums
        variance = (squares / counts - (totals / counts) ** 2).clamp(min=0).numpy()
        by_block = (
            np.nan_to_num(block_average(variance, lattice.factor)).reshape(len(variance), -1).astype(float)
        )
        return (by_block / by_block.sum(1, keepdims=True).clip(1e-30)).mean(0)

    def tuning_blocks(self, guess: FirstGuess, count: int) -> Tensor:
        """For how many blocks each stands in the tuning: none, mostly.

        Blocks are taken evenly through the domain, and the more readily the larger their errors, so that a few
        mountains in or out of the draw cannot change the result.
        """
        seen = torch.from_numpy(self.lattice.pad(self.data.training_domain.seen))
        known = to_cells(seen[None], self.lattice.factor).flatten(1).any(1).numpy()
        chance = known.astype(float)
        if known.sum() > count:
            fractions = self._error_fractions(guess)
            fractions = (fractions + 0.1 * known / known.sum()) / (fractions.sum() + 0.1)
            chance = (count * fractions).clip(max=1)
        taken = np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0) > 0
        return torch.from_numpy(taken / chance.clip(1e-30))

    def tuned(self, guess: FirstGuess, parts: dict[str, FirstGuess]) -> TraitWeights:
        assert guess.regression is not None
        count = int(np.clip(_TUNING_VALUES // len(guess.regression.traits) ** 2, 48, 256))
        stands_for = self.tuning_blocks(guess, count)
        cells = np.flatnonzero(stands_for)
        pieces = in_parts(self.times, self.data.training_domain.seen.size, 4 * VALUES_AT_ONCE)
        truth = torch.cat([to_cells(self._truth(times), self.lattice.factor)[cells] for times in pieces], 1)
        weights = {}
        for key, part in parts.items():
            by_channel: list[list[Problems]] = [[] for _ in part.twins]
            for channel, problems in self.problems(part, cells, truth):
                if sum(len(other.cells) for other in by_channel[channel]) < 4 * count:  # gaps multiply them
                    by_channel[channel].append(problems)
            pairs = zip(by_channel, _traits(guess, part), strict=True)
            weights[key] = np.stack([tune(problems, traits, stands_for) for problems, traits in pairs])
        return weights

    def tiles(self) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Blocks and their truth, in tiles that follow the store's chunks where they can."""
        rows, columns = self.lattice.shape
        factor = self.lattice.factor
        blocks = max(_TILE_VALUES // (len(self.times) * len(self.data.channels) * factor**2), 1)
        height = min(2 ** (blocks.bit_length() // 2), rows)
        width = 2 ** ((blocks // height).bit_length() - 1)
        numbers = np.arange(rows * columns).reshape(rows, columns)
        corners = list(product(range(0, rows, height), range(0, columns, width)))
        for top, left in track(corners, "Fitting the ridge"):
            cells = numbers[top : top + height, left : left + width]
            truth = self._truth(self.times, (top, left), (cells.shape[0], cells.shape[1]))
            yield cells.ravel(), to_cells(truth, factor)


def _traits(guess: FirstGuess, part: FirstGuess) -> list[np.ndarray]:
    """The `penalty_traits` of each channel of one of a guess's regressions."""
    assert part.regression is not None
    sizes = guess.patterns.sizes.numpy() if guess.patterns else np.ones(1)
    twins = torch.where(part.shared.flatten(), part.twins, -1).tolist()
    return [penalty_traits(part.regression.traits, twin, sizes) for twin in twins]


@torch.no_grad()
def fit_guess(
    guess: FirstGuess, data: DownscalingData, folds: int, tuned: TraitWeights | None = None
) -> GuessFit:
    """Set the statistics and the regressions from training. Penalties come from validation, unless they are `tuned`."""
    samples = _Samples(data, folds, tunes=tuned is None)
    fold_starts = samples.times[samples.ends[:-2]]
    samples.set_statistics(guess)
    if guess.regression is None:
        return GuessFit({}, fold_starts, {})
    parts = {"regression.weights": guess}
    if guess.linear:
        samples.set_statistics(guess.linear)
        parts["linear.regression.weights"] = guess.linear
    if tuned is None:
        tuned = samples.tuned(guess, parts)

    weights = {key: guess.get_buffer(key) for key in parts}
    held_out = {key: torch.zeros(folds if folds > 1 else 0, *weights[key].shape) for key in parts}
    penalties = {
        key: list(map(penalties_of, _traits(guess, part), tuned[key])) for key, part in parts.items()
    }
    for cells, truth in samples.tiles():
        for key, part in parts.items():
            for channel, problems in samples.problems(part, cells, truth):
                for fold, target in [(None, weights[key]), *enumerate(held_out[key])]:
                    solved = problems.solve(penalties[key][channel], fold).float()
                    of_channel = target.unflatten(2, (len(part.twins), -1))[:, :, channel]
                    of_channel.index_put_((problems.cells,), solved, accumulate=True)
    return GuessFit(tuned, fold_starts, {key: values.numpy() for key, values in held_out.items()})
