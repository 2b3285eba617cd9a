"""Gridded fields at stations, corrected for each station's height above the grid's terrain."""

from collections.abc import Sequence

import numpy as np

from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.regrid import bilinear
from isopleth.data.variables import Channel

SCALE_HEIGHT = 8400.0  # m, of pressure near the ground in the standard atmosphere


def raised(values: np.ndarray, channel: Channel, metres: np.ndarray) -> np.ndarray:
    """Values as they would be so many metres higher, in the standard atmosphere.

    Without a height, a temperature is taken as it is, and a surface pressure means nothing.
    """
    if channel.meaning == "sp":
        return values * np.exp(-metres / SCALE_HEIGHT)
    return values - channel.lapse_rate * np.nan_to_num(metres)


def at_stations(
    fields: np.ndarray, channels: Sequence[Channel], grid: Grid, orog: np.ndarray | None, points: Points
) -> np.ndarray:
    """What fields (..., channel, y, x) say at each station: (..., channel, station), NaN outside the grid."""
    sample = bilinear(grid, points)
    values = sample(fields)
    terrain = np.nan if orog is None else sample(orog)
    metres = points.height - terrain
    return np.stack([raised(values[..., k, :], channel, metres) for k, channel in enumerate(channels)], -2)
