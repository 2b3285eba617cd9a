"""The local ridge's least-squares problems, and the search for their penalties."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# The log10 of a feature's penalty is a weighted sum of its traits (see `penalty_traits`). The search starts at the best
# of these weights.
_STARTS = np.pad(
    [
        [-2.5, 3, 0.5, 1, 0.5, 0.5],  # for noisy targets
        [-5, 2, 0, 4, 0, 0.5],  # nearly exact ones
        [-4, 2, -3, 2, 2, 1],  # those that other variables explain
        [1, 3, 0.5, 1, 0.5, 0.5],  # and those that nothing explains, from so few times
    ],
    [(0, 0), (0, 4)],
)
_SEARCH_STEPS = 12
_LARGEST_EXPONENT = 7


@dataclass
class Problems:
    """Least squares for sets of one block's fine cells that are known at the same times.

    The first axis is the set. The second is the part of the times: each fold of training, and then validation.
    """

    cells: Tensor  # each set's block
    counts: Tensor
    gram: Tensor  # XᵀX
    cross: Tensor  # Xᵀy, zero for the block's other fine cells
    squares: Tensor  # yᵀy over validation

    def system(self, without: int | None = None) -> tuple[Tensor, Tensor]:
        """XᵀX / n and Xᵀy / n over training, perhaps without one fold."""
        first, *others = used = [fold for fold in range(self.gram.shape[1] - 1) if fold != without]
        count = self.counts[:, used].sum(1).clamp(min=1)[:, None, None]
        gram = sum((self.gram[:, fold] for fold in others), self.gram[:, first])
        cross = sum((self.cross[:, fold] for fold in others), self.cross[:, first])
        return gram / count, cross / count

    def solve(self, penalties: Tensor, without: int | None = None) -> Tensor:
        """The weights (set, feature, fine cell)."""
        gram, cross = self.system(without)
        return torch.cholesky_solve(cross, _cholesky(gram, penalties))


def _cholesky(gram: Tensor, penalties: Tensor) -> Tensor:
    gram = gram.clone()
    gram.diagonal(dim1=1, dim2=2).add_(penalties)
    return torch.linalg.cholesky(gram)


def _sets_known_together(known: np.ndarray, trained: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From a mask (block, time, fine cell): each set's block, its known times, and a mask of its fine cells.

    A fine cell that has no value in the first `trained` times is in no set.
    """
    block, fine = np.nonzero(known[:, :trained].any(1))
    keys = np.hstack([block.astype(">i4")[:, None].view(np.uint8), np.packbits(known, 1)[block, :, fine]])
    _, first, number = np.unique(keys.view(f"V{keys.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    members = np.zeros((len(first), 1, known.shape[2]), bool)
    members[number, 0, fine] = True
    return block[first], known[block[first], :, fine[first]], members


def least_squares_problems(
    cells: np.ndarray, features: Tensor, residuals: Tensor, ends: list[int]
) -> Iterator[tuple[int, Problems]]:
    """The problems of some blocks, each with its channel.

    `features` are (block, time, feature), `residuals` (block, time, channel, fine cell), and `ends` divide the times
    into their parts. Channels that are known at the same times share their XᵀX.
    """
    parts = [slice(start, end) for start, end in pairwise([0, *ends])]
    last_key = b""
    gram = features
    for channel, values in enumerate(residuals.unbind(2)):
        all_blocks, all_times, members = _sets_known_together(values.isfinite().numpy(), ends[-2])
        for start in range(0, len(all_blocks), len(cells)):
            batch = slice(start, start + len(cells))
            blocks = all_blocks[batch]
            times = all_times[batch]
            x = features
            if not (times.all() and np.array_equal(blocks, np.arange(len(cells)))):
                x = features[blocks] * torch.from_numpy(times)[..., None]
            y = values[blocks].nan_to_num(0.0) * torch.from_numpy(members[batch])
            key = blocks.tobytes() + times.tobytes()
            if key != last_key:
                last_key = key
                gram = torch.stack([x[:, part].mT @ x[:, part] for part in parts], 1)
            problems = Problems(
                cells=torch.from_numpy(cells[blocks]),
                counts=torch.from_numpy(np.stack([times[:, part].sum(1) for part in parts], 1)),
                gram=gram,
                cross=torch.stack([x[:, part].mT @ y[:, part] for part in parts], 1),
                squares=y[:, parts[-1]].square().sum((1, 2)),
            )
            yield channel, problems


def penalty_traits(traits: Any, twin: int, pattern_sizes: np.ndarray) -> np.ndarray:
    """(feature, 10), for all features but the intercept. `twin` is the target's place among the inputs, or -1."""
    is_field = traits.channel >= 0
    is_pattern = traits.pattern >= 0
    columns = [
        np.ones(len(is_field)),
        np.log10(traits.distance.clip(1)),
        is_field & (traits.channel != twin),  # another variable
        traits.timed,
        is_field & (traits.distance == 0),  # a level, and no difference
        ~is_field & ~is_pattern,  # a harmonic of the time
        is_pattern,
        -np.log10(pattern_sizes[traits.pattern.clip(0)]) * is_pattern,  # how weak that pattern is
        np.log2(1 + (-traits.step).clip(0)),
        np.log2(1 + traits.step.clip(0)),
    ]
    return np.stack(columns, 1)[:-1]


def penalties_of(traits: np.ndarray, weights: np.ndarray) -> Tensor:
    """Each feature's penalty. The intercept has none to speak of."""
    exponents = (traits @ weights).clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    return torch.from_numpy(np.append(10**exponents, 1e-7))


class _Trial(NamedTuple):
    error: float
    signs: np.ndarray  # of the error's gradient; zero where it is negligible
    weights: np.ndarray


def tune(problems: list[Problems], traits: np.ndarray, stands_for: Tensor) -> np.ndarray:
    """The traits' weights with the least validation error. Each block counts for as many as it `stands_for`.

    The search follows the gradient's signs alone (Rprop), since the error has plateaus and cliffs.
    """
    systems = [(problem, *problem.system(), stands_for[problem.cells]) for problem in problems]

    def trial(weights: np.ndarray) -> _Trial:
        penalties = penalties_of(traits, weights)
        error = 0.0
        slope = torch.zeros_like(penalties)
        for problem, gram, cross, counts in systems:
            factor = _cholesky(gram, penalties)
            solved = torch.cholesky_solve(cross, factor)
            excess = problem.gram[:, -1] @ solved - problem.cross[:, -1]
            error += float(
                (problem.squares + (solved * (excess - problem.cross[:, -1])).sum((1, 2))) @ counts
            )
            slope -= 2 * counts @ (solved * torch.cholesky_solve(excess, factor)).sum(2)
        free = np.abs(traits @ weights) < _LARGEST_EXPONENT
        by_trait = ((slope * penalties)[:-1].numpy() * free) @ traits
        return _Trial(error, np.sign(by_trait) * (np.abs(by_trait) > 2e-4 * error), weights)

    best = last = min(map(trial, _STARTS), key=lambda tried: tried.error)
    steps = np.full(len(best.weights), 0.6)
    for _ in range(_SEARCH_STEPS):
        if not last.signs.any():
            break
        latest = trial(last.weights - steps * last.signs)
        # 0 if a sign has turned, and 2 if it has held.
        agreement = (1 + last.signs * latest.signs).astype(int)
        steps = np.minimum(steps * np.array([0.5, 1, 1.3])[agreement], 1.5)
        last = latest
        if latest.error < best.error:
            best = latest
    return best.weights
