"""What is known of a place: where it lies, how high and how exposed it is, and how near the sea."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

from isopleth.data.domain import Points
from isopleth.data.grid import Grid, cartesian_km
from isopleth.data.regrid import bilinear, spacing

# The columns of a place's description. Lengths and heights are in km.
POSITION = slice(0, 3)  # Cartesian
HEIGHT = 3  # above sea level
ABOVE_GRID = 4  # above the background's terrain
EXPOSURE = 5  # above the terrain within about NEAR_KM
RELIEF = 6  # and within about REGION_KM
COAST = 7  # the fraction of sea within about NEAR_KM
OCEAN = 8  # and within about OFFSHORE_KM
SEA = 9  # and at the place itself
TERRAIN = slice(HEIGHT, OCEAN + 1)
COLUMNS = 10

NEAR_KM = 9.0
REGION_KM = 30.0
OFFSHORE_KM = 55.0
DRY_KM = 0.002  # a site that is higher stands on land, whatever a coarse mask says


def smoothed(fields: np.ndarray, cells: float | tuple[float, float], periodic: bool) -> np.ndarray:
    """A Gaussian mean of (..., y, x) over so many cells, which leaves out missing values."""

    def blur(values: np.ndarray) -> np.ndarray:
        modes = ["nearest", "wrap" if periodic else "nearest"]
        return gaussian_filter(values, cells, mode=modes, axes=(-2, -1), truncate=3)

    known = np.isfinite(fields)
    if known.all():
        return blur(fields)
    return blur(np.where(known, fields, 0)) / np.where(known, blur(known.astype(np.float32)), np.nan)


def smoothed_over(grid: Grid, fields: np.ndarray, km: float) -> np.ndarray:
    """The same over so many km, by the grid's usual cell."""
    row_km = spacing(grid) / 1000
    column_km = float(np.median(grid.area)) / 1e6 / row_km
    return smoothed(fields, (km / row_km, km / column_km), grid.periodic)


class Terrain:
    """The fields `orog` (m) and `lsm` on a grid. Without the first it is flat, and without the second all land."""

    def __init__(self, grid: Grid, static: Mapping[str, np.ndarray]) -> None:
        self.grid = grid
        self.has_heights = "orog" in static
        self.known = np.array([self.has_heights] * 2 + ["lsm" in static] * 3)  # of the surroundings
        self.orog = static.get("orog", np.zeros(grid.shape, np.float32))
        sea = 1 - static.get("lsm", np.ones(grid.shape, np.float32))
        surface = np.where(sea > 0.5, self.orog.clip(min=0), self.orog) / 1000  # not the sea floor
        within = partial(smoothed_over, grid)
        surroundings = [within(surface, NEAR_KM), within(surface, REGION_KM)]
        self.surroundings = np.stack([*surroundings, within(sea, NEAR_KM), within(sea, OFFSHORE_KM), sea])


def describe(points: Points, coarse: Terrain, fine: Terrain | None) -> np.ndarray:
    """(point, column). `coarse` is the background's terrain, on which a point with no height lies."""
    on_coarse = bilinear(coarse.grid, points)
    ground = np.nan_to_num(on_coarse(coarse.orog)) / 1000
    surroundings = on_coarse(coarse.surroundings)
    has_height = np.isfinite(points.height) & coarse.has_heights
    if fine is not None:
        finer = bilinear(fine.grid, points)(fine.surroundings)
        finer[~fine.known] = np.nan
        surroundings = np.where(has_height & np.isfinite(finer), finer, surroundings)
    near, region, coast, ocean, sea = np.nan_to_num(surroundings)
    height = np.where(has_height, points.height / 1000, ground)
    height = np.where(has_height & (sea > 0.5), height.clip(min=0), height)
    sea = np.where(has_height & (height > DRY_KM), 0, sea)
    position = cartesian_km(points.latitude, points.longitude)
    columns = [position, height, height - ground, height - near, height - region, coast, ocean, sea]
    return np.column_stack(columns).astype(np.float32)


def cells_as_points(grid: Grid, height: np.ndarray | None = None) -> Points:
    """A grid's cells, row by row, with no names. `height` is (y, x) in m."""
    size = grid.area.size
    metres = np.full(size, np.nan) if height is None else height.ravel().astype(float)
    return Points(np.full(size, "", object), grid.latitude.ravel(), grid.longitude.ravel(), metres)


def distinct_rows(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of arrays side by side: the position of one row of each kind, and for every row the number of its kind.

    Rows are told apart by a random projection in 64 bits, which is many times quicker than sorting them.
    """
    rng = np.random.default_rng(0)
    projection = np.zeros(len(arrays[0]))
    for array in arrays:
        rows = array.reshape(len(array), math.prod(array.shape[1:]))
        projection += np.einsum("rc,c->r", rows, rng.random(rows.shape[1]), dtype=np.float64)
    return np.unique(projection, return_index=True, return_inverse=True)[1:]
