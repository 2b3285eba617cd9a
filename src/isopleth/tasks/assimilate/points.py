"""What a gridded field says at a station: bilinear interpolation, then a correction for height."""

from collections.abc import Sequence

import numpy as np

from isopleth.data.grid import EARTH_RADIUS, Grid, unit_vectors
from isopleth.data.reports import Reports
from isopleth.data.variables import Channel

LAPSE_RATES = {"t2m": 0.0065, "d2m": 0.002}  # K lost with each metre of height
SCALE_HEIGHT = 8400.0  # m, of pressure near the ground in the standard atmosphere


def cartesian_km(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Positions in space, along a new last axis. Distances between them need no rule for poles or 180°."""
    return unit_vectors(latitude, longitude) * (EARTH_RADIUS / 1000)


def interpolate(
    fields: np.ndarray, slot: np.ndarray, index: np.ndarray, periodic: bool = False
) -> np.ndarray:
    """Values (point, channel) of `fields[slot]` at fractional (row, column); level beyond the outer centres."""
    rows, columns = fields.shape[-2:]
    row = index[:, 0].clip(0, rows - 1)
    column = index[:, 1] % columns if periodic else index[:, 1].clip(0, columns - 1)
    south, west = row.astype(int), column.astype(int)
    # On a grid line the far corner is the near one, so that a gap in a cell with no weight does not spread.
    north, east = np.ceil(row).astype(int), np.ceil(column).astype(int) % columns
    up, right = (row - south)[:, None], (column - west)[:, None]
    low, high = (
        fields[slot, :, i, west % columns] * (1 - right) + fields[slot, :, i, east] * right
        for i in (south, north)
    )
    return low * (1 - up) + high * up


def height_above_terrain(
    height: np.ndarray, index: np.ndarray, grid: Grid, orog: np.ndarray | None
) -> np.ndarray:
    """Metres from the grid's terrain up to each station; zero where either is unknown."""
    if orog is None:
        return np.zeros(len(index))
    terrain = interpolate(orog[None, None], np.zeros(len(index), int), index, grid.periodic)[:, 0]
    return np.nan_to_num(height - terrain)


def raised(values: np.ndarray, channel: Channel, metres: np.ndarray) -> np.ndarray:
    """Values as they would be so many metres higher, in the standard atmosphere."""
    if channel.variable == "sp":
        return values * np.exp(-metres / SCALE_HEIGHT)
    return values - LAPSE_RATES.get(channel.variable, 0.0) * metres


def equivalent(
    fields: np.ndarray,
    slot: np.ndarray,
    reports: Reports,
    grid: Grid,
    channels: Sequence[Channel],
    orog: np.ndarray | None = None,
) -> np.ndarray:
    """What `fields[slot]`, which has `channels`, says of each report: (report, the reports' channels).

    It is NaN outside the grid, and for a variable that the fields lack.
    """
    index = np.stack(grid.locate(reports.latitude, reports.longitude), -1)
    inside = ~np.isnan(index[:, 0])
    values = interpolate(fields, slot[inside], index[inside], grid.periodic)
    metres = height_above_terrain(reports.height[inside], index[inside], grid, orog)
    names = [channel.name for channel in channels]
    result = np.full(reports.values.shape, np.nan)
    for k, channel in enumerate(reports.channels):
        if channel.name in names:
            result[inside, k] = raised(values[:, names.index(channel.name)], channel, metres)
    return result
