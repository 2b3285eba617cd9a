"""What the local ridge regression reads: each cell's neighbours, the time, and patterns of the whole input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from isopleth.downscaling.networks.cells import distances, stencils

_MOST_NEIGHBOURS = 128  # over all input channels
_MOST_WEIGHTS = 2**26  # on a grid that needs more, only the nearest features are kept
_FEWEST_FEATURES = 16
_PATTERN_SIDE = 32  # a larger input is averaged to so many cells a side
_TRAITS = [
    ("channel", int),  # among the inputs, or -1
    ("step", int),
    ("distance", float),  # in cells
    ("pattern", int),  # or -1
    ("timed", bool),  # whether the time multiplies it
    ("varies", bool),  # whether it ever differs from zero
]


@dataclass(frozen=True)
class Design:
    """`steps` are those of the input that are read, the time itself first.

    A `lean` design drops the features that cannot matter.
    """

    start: str
    steps: tuple[int, ...]
    patterns: int  # for each step
    daily: bool
    seasonal: bool
    lean: bool = True


def _leading(matrix: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The largest singular values and their right vectors, each with its largest entry positive.

    They come from the smaller of the two Gram matrices, which is ten times as quick as a whole SVD.
    """
    wide = matrix.shape[1] > len(matrix)
    squares, vectors = torch.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    sizes = squares.flip(0)[:most].clamp(min=0).sqrt()
    sizes = sizes[sizes > 1e-4 * sizes[0]]
    directions = vectors.flip(1)[:, : len(sizes)].T
    if wide:
        directions = directions @ matrix / sizes[:, None]
    return sizes, directions * directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign()


class Patterns(nn.Module):
    """The leading EOFs of the input, each cell standardised. Each has the root of its size as its spread."""

    weights: Tensor
    centre: Tensor
    sizes: Tensor

    def __init__(self, inputs: int, shape: tuple[int, int], count: int, steps: int = 1) -> None:
        """`count` patterns of `inputs` fields of that shape, at each of the `steps`."""
        super().__init__()
        self.steps = steps
        self.shape = (min(shape[0], _PATTERN_SIDE), min(shape[1], _PATTERN_SIDE))
        self.register_buffer("centre", torch.zeros(inputs * math.prod(self.shape)))
        self.register_buffer("weights", torch.zeros(len(self.centre), count))
        self.register_buffer("sizes", torch.ones(count))

    def pooled(self, standard: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(standard, self.shape).reshape(len(standard), self.steps, -1)

    def fit(self, pooled: Tensor) -> None:
        """From (time, value) of the first step."""
        centre = pooled.mean(0)
        spread = pooled.std(0, correction=0)
        inverse = torch.where(spread > 1e-5, 1 / spread, 0)
        sizes, directions = _leading((pooled - centre) * inverse / len(pooled) ** 0.5, len(self.sizes))
        count = len(sizes)
        self.centre.copy_(centre)
        self.weights[:, :count] = directions.T * inverse[:, None] / (sizes * sizes[:1]).sqrt()
        self.sizes[:count] = sizes / sizes[:1]

    def forward(self, standard: Tensor) -> Tensor:
        """(sample, step × pattern). They are summed in 64 bits, so that batches and threads do not change them."""
        anomalies = (self.pooled(standard) - self.centre).double()
        return (anomalies @ self.weights.double()).flatten(1).to(standard.dtype)


class LocalRegression(nn.Module):
    """For each coarse cell, a linear map to its fine cells. `twins` are the targets' places among the inputs, or -1.

    With `start: ridge` the features include the nearest neighbours times the first harmonics, since a coast answers
    one gradient differently by day and by night. `traits` describes each feature.
    """

    weights: Tensor
    near: Tensor
    used: Tensor

    def __init__(self, inputs: int, twins: Sequence[int], factor: int, cells: int, design: Design) -> None:
        super().__init__()
        outputs = len(twins) * factor**2
        fields = inputs * len(design.steps)
        allowed = min(_MOST_NEIGHBOURS, 2**27 // (outputs * cells))
        self.radius = max(r for r in range(1, 5) if r == 1 or fields * (2 * r + 1) ** 2 <= allowed)
        apart = distances(self.radius).tolist()
        near = []  # the neighbours that are multiplied by the time
        if design.start == "ridge" and (design.daily or design.seasonal or not design.lean):
            reach = {1: 0.0, 2: 1.0}.get(self.radius, 1.5)
            near = [k for k, distance in enumerate(apart) if distance <= reach]
        traits = _traits(inputs, apart, near, design)
        used = np.arange(len(traits))
        if design.lean:
            most = max(_MOST_WEIGHTS // (outputs * cells), _FEWEST_FEATURES, len(twins) + 1)
            used = _nearest_features(traits, twins, most)
        self.traits = traits[used]
        self.uses_all = len(used) == len(traits)
        self.register_buffer("near", torch.tensor(near, dtype=torch.int64), persistent=False)
        self.register_buffer("used", torch.from_numpy(used), persistent=False)
        self.register_buffer("weights", torch.from_numpy(np.zeros((cells, len(used), outputs), np.float32)))

    def features(self, standard: Tensor, time: Tensor, contrast: Tensor, patterns: Tensor | None) -> Tensor:
        """(cell, sample, feature), of fields with a margin of `radius`. The last feature is 1."""
        around = stencils(standard, self.radius, contrast)
        time = time.flatten(2).permute(2, 0, 1)
        timed = time[:, :, None, :, None] * around.index_select(-1, self.near)[..., None, :]
        parts = [around.flatten(2), timed.flatten(2)]
        if patterns is not None:
            parts.append(patterns.expand(len(time), -1, -1))
        cos = time[..., ::2]
        sin = time[..., 1::2]
        day_by_year = (time[..., :2, None] * time[..., None, 2:]).flatten(2)
        parts += [time, cos**2 - sin**2, 2 * cos * sin, day_by_year, torch.ones_like(time[..., :1])]
        features = torch.cat(parts, 2)
        if self.uses_all:
            return features
        return features.gather(2, self.used.expand(*features.shape[:2], -1))


def _traits(inputs: int, apart: Sequence[float], near: Sequence[int], design: Design) -> np.recarray:
    """A row of `_TRAITS` for each feature, in the order of `LocalRegression.features`."""
    day = design.daily
    year = design.seasonal
    first_harmonics = [day, day, year, year]  # whether each ever differs from zero
    fields = list(product(design.steps, range(inputs)))
    rows = [
        (channel, step, distance, -1, False, True) for (step, channel), distance in product(fields, apart)
    ]
    for (step, channel), varies, k in product(fields, first_harmonics, near):
        rows.append((channel, step, apart[k], -1, True, varies))
    rows += [
        (-1, step, 0, pattern, False, True) for step, pattern in product(design.steps, range(design.patterns))
    ]
    second_harmonics = [day, year, day, year]
    day_by_year = [day and year] * 4
    rows += [
        (-1, 0, 0, -1, False, varies) for varies in (*first_harmonics, *second_harmonics, *day_by_year, True)
    ]
    return np.array(rows, _TRAITS).view(np.recarray)


def _nearest_features(traits: np.recarray, twins: Sequence[int], most: int) -> np.ndarray:
    """The numbers of at most so many features that vary. Those nearest in space, time and kind come first."""
    other_variable = (traits.channel >= 0) & ~np.isin(traits.channel, twins)
    remoteness = traits.distance + 1.3 * (traits.channel < 0) + traits.pattern.clip(0) / 8
    remoteness += 1.1 * other_variable + 1.1 * traits.timed + np.abs(traits.step)
    remoteness[-1] = -1  # the intercept
    remoteness[~traits.varies] = np.inf
    limit = np.sort(np.append(remoteness, np.inf))[min(most, len(remoteness))]
    return np.flatnonzero(remoteness < limit)
