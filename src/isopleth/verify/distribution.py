"""Area-weighted histograms, which hold a whole period in fixed memory: of values, and of the truth's ranks."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from isopleth.verify.pair import Array, Field, Pair, Truth

BINS = 8192
REACH = 8.0  # in asinh(standard deviations): 1,490 of them
NORMAL_RANKS = 10


def _counted(bins: np.ndarray, size: int, truth: Truth, *weights: np.ndarray) -> Array:
    """(weight, channel, bin), from fields of bins."""
    channels = bins.shape[1]
    flat = (bins.astype(np.intp) + size * truth.by_channel(np.arange(channels))).ravel()
    counts = [np.bincount(flat, weight.ravel(), channels * size) for weight in weights]
    return np.reshape(counts, (len(weights), channels, size))


def histogram(members: Field, truth: Truth) -> Array:
    """(weight or total, channel, bin). Bins are 0.002 standard deviations wide at the mean, and widen outwards.

    Each bin keeps the total of its values, so that a point mass, such as no rain, stays where it is.
    """
    known = truth.statistics
    assert known is not None
    mean = truth.by_channel(known.mean.astype("f4"))
    std = truth.by_channel(np.where(known.std > 0, known.std, 1).astype("f4"))
    weight = truth.valid * truth.area
    counts = np.zeros((2, len(mean), BINS))
    for field in members:
        position = (np.arcsinh((field - mean) / std) + REACH) * (BINS / (2 * REACH))
        counts += _counted(position.clip(0, BINS - 1), BINS, truth, weight, weight * field)
    return counts


def quantiles(counts: Array, shares: Sequence[float]) -> Array:
    """(share, channel): the value below which that share of the area and time lies."""
    weight, total = counts
    below = weight.cumsum(1)
    channels = np.arange(len(weight))
    with np.errstate(invalid="ignore"):
        means = total / weight
    values = [means[channels, (below >= share * below[:, -1:]).argmax(1)] for share in shares]
    return np.reshape(values, (len(shares), len(channels)))


def ranks(pair: Pair) -> Array:
    """(channel, rank) of the truth among the members, or among the tenths of a normal distribution.

    Where it ties with members, as no rain does, it is shared evenly among the ranks that it could have.
    """
    truth = pair.truth
    weight = truth.valid * truth.area
    if pair.spread is not None:
        tenth = (ndtr(-pair.z) * NORMAL_RANKS).clip(max=NORMAL_RANKS - 1)
        return _counted(tenth, NORMAL_RANKS, truth, weight)[0]
    lowest = (pair.members < truth.values).sum(0, np.uint16)
    highest = (pair.members <= truth.values).sum(0, np.uint16)
    each = weight / (highest - lowest + 1)
    size = len(pair.members) + 2
    steps = _counted(lowest, size, truth, each) - _counted(highest + 1, size, truth, each)
    return steps[0].cumsum(1)[:, :-1].clip(min=0)
