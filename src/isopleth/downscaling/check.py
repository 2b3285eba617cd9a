"""What a downscaler's training or scoring would fail on, refused before anything is trained."""

import logging

import numpy as np

from isopleth.config.run import Run
from isopleth.data.pairing import refuse_shifted
from isopleth.data.regrid import block_average, positions
from isopleth.downscaling.data import DownscalingData
from isopleth.errors import IsoplethError

log = logging.getLogger(__name__)

MOST_CELL_WEIGHTS = 2**30


def check(run: Run, _runs: object = None) -> None:
    """It also says how the input and the target were matched."""
    data = DownscalingData(run)
    data.check()
    data.statistics(data.config.input, data.feed.channels)
    _refuse_settings(data)
    if data.config.shift is None and not data.feed.neighbours and data.truth.step:
        _refuse_shifted(data, data.truth.step)
    _say_how_matched(data)


def _refuse_settings(data: DownscalingData) -> None:
    config = data.config
    feed = data.feed
    key = data.run.key
    if config.neighbours and not feed.step:
        raise IsoplethError(f"{key}.neighbours: '{config.input}' has no time step.")
    if config.conserve and not {c.name for c in feed.channels} & {c.name for c in data.channels}:
        raise IsoplethError(f"{key}.conserve is set, but no predicted variable is among the inputs.")
    if not data.statics and (config.terrain or config.network.needs_terrain):
        raise IsoplethError(
            f"{key}: '{config.terrain or config.target}' has no static field. "
            "Set `terrain` to a source with the fine terrain height (orog)."
        )
    if data.at_stations and config.method != "quantiles" and config.network.needs_grid:
        raise IsoplethError(
            f"{key}.network: {config.network.name} needs a fine grid, and '{config.target}' has stations. "
            "Use `method: quantiles`, or the network `stencil`."
        )
    inputs = len(feed.channels) * len(feed.steps)
    outputs = len(data.channels) * data.lattice.factor**2
    weights = data.lattice.longitude.size * config.network.cell_weights(inputs, outputs)
    if weights > MOST_CELL_WEIGHTS:
        raise IsoplethError(
            f"{key}.network: {config.network.name} would have {weights:,} weights on this grid, over the "
            f"limit of {MOST_CELL_WEIGHTS:,}. Lower its `width`, or leave out `own_weights`."
        )


def _refuse_shifted(data: DownscalingData, step: int) -> None:
    """Compare the input and the target on the lattice's blocks."""
    feed = data.feed
    lattice = data.lattice

    def later(times: np.ndarray, count: int) -> np.ndarray:
        return feed.calendar.shift(times, step, count)

    def inputs(times: np.ndarray) -> np.ndarray:
        parts = [lattice.core(feed.read(part)[:, : len(feed.channels)]) for part in feed.parts(times)]
        return np.concatenate(parts).reshape(len(times), len(feed.channels), -1)

    def truth(times: np.ndarray) -> np.ndarray:
        parts = [block_average(lattice.pad(fields), lattice.factor) for _, fields in data.truth_blocks(times)]
        return np.concatenate(parts).reshape(len(times), len(data.channels), -1)

    refuse_shifted(data.times("train"), later, inputs, truth, feed.channels, data.channels, data.run.key)


def _say_how_matched(data: DownscalingData) -> None:
    name = data.run.name
    if data.domain.shape != data.truth.domain.shape:
        log.info("%s: the output is the part of the target that the input covers, %s.", name, data.domain)
    if not data.at_stations:
        blocks = data.lattice.blocks
        if any((index % 1 != 0).any() for index in positions(data.coarse.grid, blocks)):
            log.info("%s: the grids do not nest, so the input is regridded to %s.", name, blocks)
    if data.alignment:
        log.info("%s: each interval of the target reads the input in and next to it.", name)
