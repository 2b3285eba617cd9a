"""Fitting the first guess, tile by tile: a ridge regression for each coarse cell, tuned on validation data."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isopleth.data.regrid import block_average
from isopleth.data.series import in_parts, some_of
from isopleth.data.spill import spilled
from isopleth.downscaling.baselines.base import places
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

# log10 of a penalty is a weighted sum of the feature's traits (see `_traits`). The search starts at the best of these
# weights: for noisy targets, for nearly exact ones, and for those that other variables explain.
_STARTS = np.pad([[-2.5, 3, 0.5, 1, 0.5, 0.5], [-5, 2, 0, 4, 0, 0.5], [-4, 2, -3, 2, 2, 1]], [(0, 0), (0, 4)])
_SEARCH_STEPS = 12


@dataclass
class _Problems:
    """Least squares for sets of one block's fine cells that are known at the same times.

    The first axis is the set. The second is the part of the times: each fold of training, and then validation.
    """

    cells: Tensor
    counts: Tensor
    gram: Tensor  # XᵀX
    cross: Tensor  # Xᵀy, zero for the block's other fine cells
    squares: Tensor  # yᵀy over validation

    def system(self, without: int | None = None) -> tuple[Tensor, Tensor]:
        """XᵀX / n and Xᵀy / n over training, perhaps without one fold."""
        used = [k for k in range(self.gram.shape[1] - 1) if k != without]
        count = self.counts[:, used].sum(1).clamp(min=1)[:, None, None]
        gram, cross = (
            sum((x[:, k] for k in used[1:]), x[:, used[0]]) / count for x in (self.gram, self.cross)
        )
        return gram, cross


def _factor(gram: Tensor, penalties: Tensor) -> Tensor:
    gram = gram.clone()
    gram.diagonal(dim1=1, dim2=2).add_(penalties)
    return torch.linalg.cholesky(gram)


def _problems(
    cells: np.ndarray, features: Tensor, residuals: Tensor, ends: list[int]
) -> Iterator[tuple[int, _Problems]]:
    """By channel. `features` are (cell, time, feature), `residuals` (cell, time, channel, fine cell), and `ends`
    divide the times into their parts."""
    last, gram, parts = b"", features, [slice(*part) for part in pairwise([0, *ends])]
    for channel, values in enumerate(residuals.unbind(2)):
        known = values.isfinite().numpy()
        cell, column = np.nonzero(known[:, : ends[-2]].any(1))
        keys = np.hstack([cell.astype(">i4")[:, None].view(np.uint8), np.packbits(known, 1)[cell, :, column]])
        _, first, group = np.unique(
            keys.view(f"V{keys.shape[1]}")[:, 0], return_index=True, return_inverse=True
        )
        own = np.zeros((len(first), 1, known.shape[2]), bool)
        own[group, 0, column] = True
        for start in range(0, len(first), len(cells)):
            some = slice(start, start + len(cells))
            of, rows = cell[first[some]], known[cell[first[some]], :, column[first[some]]]
            plain = rows.all() and np.array_equal(of, np.arange(len(cells)))
            x = features if plain else features[of] * torch.from_numpy(rows)[..., None]
            y = values[of].nan_to_num(0.0) * torch.from_numpy(own[some])
            if (key := of.tobytes() + rows.tobytes()) != last:
                last, gram = key, torch.stack([x[:, part].mT @ x[:, part] for part in parts], 1)
            cross = torch.stack([x[:, part].mT @ y[:, part] for part in parts], 1)
            counts = torch.from_numpy(np.stack([rows[:, part].sum(1) for part in parts], 1))
            yield (
                channel,
                _Problems(
                    torch.from_numpy(cells[of]), counts, gram, cross, y[:, parts[-1]].square().sum((1, 2))
                ),
            )


def _traits(traits: Any, twin: int, sizes: np.ndarray) -> np.ndarray:
    """For each feature but the intercept: 1; its log distance; whether it is another variable, timed, a level, the
    time or a pattern; how weak that pattern is; and the log of how many steps it lies before or after."""
    field, pattern = traits.channel >= 0, traits.pattern >= 0
    kinds = [
        field & (traits.channel != twin),
        traits.timed,
        field & (traits.distance == 0),
        ~field & ~pattern,
        pattern,
    ]
    steps = [np.log2(1 + (sign * traits.step).clip(0)) for sign in (-1, 1)]
    weak = -np.log10(sizes[traits.pattern.clip(0)]) * pattern
    return np.stack([np.ones(len(field)), np.log10(traits.distance.clip(1)), *kinds, weak, *steps], 1)[:-1]


def _tune(problems: list[_Problems], traits: np.ndarray, stands_for: Tensor) -> Tensor:
    """The penalties with the least validation error. The intercept has none to speak of.

    The search follows the gradient's signs alone (Rprop), since the error has plateaus and cliffs.
    """
    systems = [(one, *one.system(), stands_for[one.cells]) for one in problems]

    def penalties(weights: np.ndarray) -> Tensor:
        return torch.from_numpy(np.append(10 ** (traits @ weights).clip(-7, 7), 1e-7))

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        tried, error, slope = penalties(weights), 0.0, torch.zeros(len(traits) + 1, dtype=torch.float64)
        for one, gram, cross, share in systems:
            solved = torch.cholesky_solve(cross, factor := _factor(gram, tried))
            excess = one.gram[:, -1] @ solved - one.cross[:, -1]
            error += float((one.squares + (solved * (excess - one.cross[:, -1])).sum((1, 2))) @ share)
            slope -= 2 * share @ (solved * torch.cholesky_solve(excess, factor)).sum(2)
        by_trait = ((slope * tried)[:-1].numpy() * (np.abs(traits @ weights) < 7)) @ traits
        return error, np.sign(by_trait) * (np.abs(by_trait) > 2e-4 * error), weights

    best = _, signs, weights = min(map(cost, _STARTS), key=lambda found: found[0])
    steps = np.full(len(weights), 0.6)
    for _ in range(_SEARCH_STEPS):
        if not signs.any():
            break
        found = cost(weights := weights - steps * signs)
        steps = np.minimum(steps * np.array([0.5, 1, 1.3])[(1 + signs * found[1]).astype(int)], 1.5)
        best, signs = min(best, found, key=lambda found: found[0]), found[1]
    return penalties(best[2])


class _Fit:
    """The times that are fitted on, training's first, and their coarse fields."""

    def __init__(self, data: DownscalingData, folds: int) -> None:
        self.data, self.lattice, feed = data, data.lattice, data.feed
        values = len(feed.channels) * len(feed.steps) * self.lattice.surrounded.area.size
        most, train = int(np.clip(_COARSE_VALUES // values, 256, MOST_TIMES)), data.times("train")
        if len(train) > most:
            log.info("The local ridge is fitted on %d of the %d training times.", most, len(train))
        self.train = some_of(train, most)
        self.times = np.concatenate([self.train, some_of(data.times("validation"), most // 3)])
        self.ends = [*(len(self.train) * k // folds for k in range(1, folds + 1)), len(self.times)]
        self.coarse = spilled(map(feed.read, feed.parts(self.times)), len(self.times), data.run.layout.root)
        self.whole: dict[str, Tensor] = {}

    def _sample(self, most: int) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Rows of training, a few at once, and their coarse fields."""
        rows = some_of(np.arange(len(self.train)), most)
        for part in in_parts(rows, self.lattice.inside.size + self.coarse[0].size, 4 * VALUES_AT_ONCE):
            yield part, torch.from_numpy(self.coarse[part])

    def set_statistics(self, guess: FirstGuess) -> None:
        data = self.data
        guess.source.fit(data.statistics(data.config.input, data.feed.channels))
        guess.target.fit(data.statistics(data.config.target, data.channels))
        sample = [fields for _, fields in self._sample(int(np.clip(2**22 // self.coarse[0].size, 8, 512)))]
        guess.contrast.copy_(contrast_of(guess.source(torch.cat(sample)).double()))
        if patterns := guess.patterns:
            sample = [patterns.pooled(guess.source(fields))[:, 0] for _, fields in self._sample(2048)]
            patterns.fit(torch.cat(sample).double())
            parts = in_parts(self.coarse, self.coarse[0].size, VALUES_AT_ONCE)
            self.whole = {"patterns": torch.cat([guess.whole_field(part)["patterns"] for part in parts])}

    def problems(
        self, guess: FirstGuess, cells: np.ndarray, truth: Tensor
    ) -> Iterator[tuple[int, _Problems]]:
        """By channel, those of some blocks, whose `truth` is (cell, time, channel, fine cell)."""
        assert guess.regression is not None
        lattice, margin, layout = self.lattice, guess.margin, self.data.training_domain.layout
        own = places(guess.target.channels, self.data.channels)
        each = max(len(self.times), len(guess.regression.traits)) * max(
            len(guess.regression.traits), truth[0, 0].numel()
        )
        for some in in_parts(np.flatnonzero(truth.isfinite().flatten(1).any(1).numpy()), each, _BATCH_VALUES):
            coarse = torch.from_numpy(lattice.windows(self.coarse, cells[some], margin))
            time = layout.time(
                self.data.feed.calendar, self.times, lattice.longitude.ravel()[None, cells[some]]
            )
            features = guess.features(
                {"coarse": coarse, "time": torch.from_numpy(time), **self.whole}, margin
            )
            residuals = guess.target(truth[some][:, :, own, None])[:, :, :, 0] - to_cells(
                guess.interpolate(coarse, margin), lattice.factor
            )
            yield from _problems(cells[some], features.double(), residuals.double(), self.ends)

    def _tile(self, times: np.ndarray, corner: Tile = (0, 0), shape: Tile | None = None) -> Tensor:
        return torch.from_numpy(self.data.targets(times, np.array(corner), shape or self.lattice.shape))

    def tuning_cells(self, guess: FirstGuess, count: int) -> Tensor:
        """For how many blocks each stands in the tuning: none, mostly.

        Blocks are taken evenly through the domain, and the more readily the larger their errors, so that a few
        mountains in or out of the draw cannot change the result.
        """
        lattice, sums = self.lattice, torch.zeros(3, len(guess.twins), *self.lattice.inside.shape)
        for rows, fields in self._sample(int(np.clip(2**24 // sums[0].numel(), 8, 64))):
            around = torch.from_numpy(lattice.around(fields.numpy(), (0, 0), lattice.shape, guess.margin))
            error = guess.target(self._tile(self.times[rows])) - guess.interpolate(around, guess.margin)
            sums += torch.stack([error.isfinite().sum(0), error.nansum(0), error.square().nansum(0)])
        variance = (sums[2] / sums[0] - (sums[1] / sums[0]) ** 2).clamp(min=0).numpy()
        variance = (
            np.nan_to_num(block_average(variance, lattice.factor)).reshape(len(variance), -1).astype(float)
        )
        share = (variance / variance.sum(1, keepdims=True).clip(1e-30)).mean(0)
        seen = to_cells(torch.from_numpy(lattice.pad(self.data.training_domain.seen))[None], lattice.factor)
        known = seen.flatten(1).any(1).numpy()
        share = (share + 0.1 * known / max(known.sum(), 1)) / (share.sum() + 0.1)
        chance = (count * share).clip(max=1) if known.sum() > count else 1.0 * known
        taken = np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0) > 0
        return torch.from_numpy(taken / chance.clip(1e-30))

    def penalties(self, guess: FirstGuess, parts: list[FirstGuess]) -> list[list[Tensor]]:
        """For each regression and each of its channels."""
        assert guess.regression is not None
        count = int(np.clip(_TUNING_VALUES // len(guess.regression.traits) ** 2, 48, 256))
        stands_for, found = self.tuning_cells(guess, count), []
        cells, sizes = (
            np.flatnonzero(stands_for),
            guess.patterns.sizes.numpy() if guess.patterns else np.ones(1),
        )
        pieces = in_parts(self.times, self.data.training_domain.seen.size, 4 * VALUES_AT_ONCE)
        truth = torch.cat([to_cells(self._tile(times), self.lattice.factor)[cells] for times in pieces], 1)
        for part in parts:
            assert part.regression is not None
            chosen: list[list[_Problems]] = [[] for _ in part.twins]
            for channel, one in self.problems(part, cells, truth):
                if sum(len(other.cells) for other in chosen[channel]) < 4 * count:  # gaps multiply them
                    chosen[channel].append(one)
            twins = torch.where(part.shared.flatten(), part.twins, -1).tolist()
            traits = [_traits(part.regression.traits, twin, sizes) for twin in twins]
            found.append([_tune(*pair, stands_for) for pair in zip(chosen, traits, strict=True)])
        return found

    def tiles(self) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Blocks and their truth, in tiles that follow the store's chunks where they can."""
        (rows, columns), factor = self.lattice.shape, self.lattice.factor
        blocks = max(_TILE_VALUES // (len(self.times) * len(self.data.channels) * factor**2), 1)
        height = min(2 ** (blocks.bit_length() // 2), rows)
        width, numbers = (
            2 ** ((blocks // height).bit_length() - 1),
            np.arange(rows * columns).reshape(rows, columns),
        )
        for top, left in track(
            list(product(range(0, rows, height), range(0, columns, width))), "Fitting the ridge"
        ):
            cells = numbers[top : top + height, left : left + width]
            yield (
                cells.ravel(),
                to_cells(self._tile(self.times, (top, left), (len(cells), len(cells.T))), factor),
            )


@torch.no_grad()
def fit_guess(
    guess: FirstGuess, data: DownscalingData, folds: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Set the statistics and the regression from training, and the penalties from validation.

    Gives the first time of each fold but the first, and by their keys the weights that were fitted without each.
    """
    fit = _Fit(data, folds)
    parts = {prefix: part for prefix, part in (("", guess), ("linear.", guess.linear)) if part}
    for part in parts.values():
        fit.set_statistics(part)
    weights = {
        f"{name}regression.weights": part.regression.weights
        for name, part in parts.items()
        if part.regression
    }
    held_out = {name: torch.zeros(folds * (folds > 1), *values.shape) for name, values in weights.items()}
    penalties = fit.penalties(guess, [*parts.values()]) if weights else []
    for cells, truth in fit.tiles() if weights else ():
        for part, name, own in zip(parts.values(), weights, penalties, strict=True):
            for channel, one in fit.problems(part, cells, truth):
                for fold, values in [(None, weights[name]), *enumerate(held_out[name])]:
                    gram, cross = one.system(fold)
                    solved = torch.cholesky_solve(cross, _factor(gram, own[channel])).float()
                    values.unflatten(2, (len(own), -1))[:, :, channel].index_put_((one.cells,), solved, True)
    return fit.times[fit.ends[:-2]], {name: values.numpy() for name, values in held_out.items()}
