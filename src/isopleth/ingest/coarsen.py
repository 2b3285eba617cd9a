"""The stage behind a `coarsened` source."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from isopleth.config.sources import CoarsenedSource
from isopleth.data.grid import Grid
from isopleth.data.regrid import block_commonest, block_means, coarsen_grid
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError


def _coarsened(fields: np.ndarray, channels: Sequence[Channel], grid: Grid, factor: int) -> np.ndarray:
    """Block means of (..., channel, y, x); of class codes, the commonest."""
    coarse = block_means(fields, grid, factor)
    for k, channel in enumerate(channels):
        if channel.categorical:
            coarse[..., k, :, :] = block_commonest(fields[..., k, :, :], grid, factor)
    return coarse


def coarsen(source: CoarsenedSource, of: Store, out: Path) -> None:
    """Write the area-weighted block means of a store, static fields included."""
    factor = source.factor
    if min(of.grid.shape) < 2 * factor:
        raise IsoplethError(
            f"Coarsening '{source.of}' ({of.grid}) by {factor} leaves fewer than 2 rows or columns. "
            "Lower `factor`."
        )
    timed = [name for name in source.variables if name not in of.static]
    channels = of.select(timed) if timed or not source.variables else ()
    blocks = of.blocks(of.times, channels) if channels else ()
    write_store(
        out,
        grid=coarsen_grid(of.grid, factor),
        calendar=of.calendar,
        times=of.times,
        channels=channels,
        blocks=(_coarsened(fields, channels, of.grid, factor) for _, fields in blocks),
        static={
            channel: _coarsened(of.static[channel.name][None], [channel], of.grid, factor)[0]
            for channel in of.static_channels
        },
        origin="simulated" if of.origin == "simulated" else "coarsened",
        step=of.step,
        stamp=of.stamp,
        labels=of.axis.labels,
        notes={"coarsened": {"of": source.of, "factor": factor}},
    )
