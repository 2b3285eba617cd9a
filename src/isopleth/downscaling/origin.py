"""Whether a downscaler's input is a source of its own, or its target's block means."""

from collections.abc import Callable, Sequence

import numpy as np

from isopleth.data.regrid import block_average, in_blocks
from isopleth.data.series import some_of
from isopleth.data.variables import Channel
from isopleth.downscaling.coarse import CoarseFeed

COMPARED_TIMES = 4
_SAME_MEANS = 0.1  # of the detail within blocks, which allows for packing and for weights by area


def input_origin(
    feed: CoarseFeed,
    targets: Sequence[Channel],
    read_truth: Callable[[np.ndarray], np.ndarray],
    times: np.ndarray,
) -> str:
    """Files that hold a gridded target's own block means are `coarsened`, though their config does not say so."""
    lattice = feed.lattice
    times = some_of(times, COMPARED_TIMES)
    inputs = lattice.core(feed.on_blocks(feed.native(times))).swapaxes(0, 1)
    coarse = {channel.name: fields for channel, fields in zip(feed.channels, inputs, strict=True)}
    for channel, fine in zip(targets, lattice.pad(read_truth(times)).swapaxes(0, 1), strict=True):
        if channel.name in coarse and _are_block_means(coarse[channel.name], fine, lattice.factor):
            return "coarsened"
    return "real"


def _are_block_means(coarse: np.ndarray, fine: np.ndarray, factor: int) -> bool:
    """Whether, in most blocks, `coarse` lies far nearer to the mean of `fine` than the block's own cells do."""
    means = block_average(fine, factor)
    departures = (in_blocks(fine, factor) - means[..., None, :, None]).reshape(fine.shape)
    detail = block_average(np.abs(departures), factor)
    misfit = np.abs(coarse - means)
    telling = np.isfinite(misfit) & (detail > 0)
    return bool(2 * (misfit < _SAME_MEANS * detail)[telling].sum() > telling.sum())
