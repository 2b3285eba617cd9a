"""Moving fields between grids: bilinear and conservative regridding, and block means."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from isopleth.data.domain import Domain
from isopleth.data.grid import EARTH_RADIUS, Grid, edges, unit_vectors

_ON_CENTRE = 2e-3  # in cells; coordinates are often stored in 32 bits or rounded
_SAMPLES_ACROSS = 8  # points along the smaller cell's side, where overlaps have no closed form
_POINTS_AT_ONCE = 2**21


class Regridder:
    """A weighted mean of source cells for each target cell, applied to (..., y, x).

    Missing source values are left out of the mean. A target cell with no source value is NaN.
    """

    def __init__(self, weights: sparse.sparray, shape: tuple[int, ...]) -> None:
        self.weights = sparse.csr_array(weights)
        self.shape = shape
        self.weights.eliminate_zeros()
        self._totals = self.weights.sum(1)[:, None]
        self._read = np.unique(self.weights.indices)  # for stations, a small part of the source
        self._weights_of_read = self.weights[:, self._read]

    @property
    def covered(self) -> np.ndarray:
        """True at the target cells that the source grid reaches."""
        return self._totals.reshape(self.shape) > 0

    def __call__(self, fields: np.ndarray) -> np.ndarray:
        columns = fields.reshape(-1, self.weights.shape[1]).T[self._read]
        known = np.isfinite(columns)
        totals = self._totals
        if not known.all():
            columns = np.where(known, columns, 0)
            totals = self._weights_of_read @ known.astype(np.float32)
        means = self._weights_of_read @ columns / np.where(totals > 0, totals, np.nan)
        return means.T.reshape(*fields.shape[:-2], *self.shape).astype(np.result_type(fields, np.float32))

    def commonest(self, codes: np.ndarray) -> np.ndarray:
        """For class codes (..., y, x), which have no mean: the class with the most weight in each target cell."""
        return _commonest(codes, self)


def _commonest(codes: np.ndarray, mean: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The class of which `mean` gives the largest fraction; of equals, the lowest. NaN where it gives none."""
    missing = np.isnan(codes)
    winner = mean(np.full(codes.shape, np.nan, np.float32))
    largest = np.zeros(winner.shape)
    for code in np.unique(codes[~missing]):
        fraction = mean(np.where(missing, np.nan, codes == code))
        wins = fraction > largest + 1e-9
        winner[wins] = code
        largest[wins] = fraction[wins]
    return winner


def positions(source: Grid, target: Domain) -> tuple[np.ndarray, np.ndarray]:
    """The fractional row and column in `source` of each cell of `target`; NaN outside it."""
    row, column = source.locate(target.latitude, target.longitude)
    return _snapped(row), _snapped(column)


def _snapped(index: np.ndarray) -> np.ndarray:
    return np.where(np.abs(index - np.round(index)) < _ON_CENTRE, np.round(index), index)


def spacing(grid: Grid) -> float:
    """The usual distance between rows, in metres. Unlike that between columns, latitude does not change it."""
    if len(grid.y) == 1:
        return float(np.sqrt(grid.area.mean()))
    steps = np.diff(unit_vectors(grid.latitude, grid.longitude), axis=0)
    return EARTH_RADIUS * float(np.median(np.linalg.norm(steps, axis=-1)))


def _corners(index: np.ndarray, shape: tuple[int, ...], periodic: bool) -> tuple[np.ndarray, ...]:
    """Rows, columns and weights (4, point) of the centres round each (row, column); level beyond the outer ones."""
    below = np.floor(index).astype(np.int64).T[:, None]
    step = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])[..., None]
    rows, columns = below + step
    fraction = index.T[:, None] - below
    columns = columns % shape[1] if periodic else columns.clip(0, shape[1] - 1)
    return rows.clip(0, shape[0] - 1), columns, np.where(step, fraction, 1 - fraction).prod(0)


def bilinear_at(source: Grid, index: np.ndarray) -> Regridder:
    """Interpolation to fractional rows and columns (..., 2), which are NaN outside the grid."""
    flat = index.reshape(-1, 2)
    inside = np.flatnonzero(~np.isnan(flat[:, 0]))
    rows, columns, weights = _corners(flat[inside], source.shape, source.periodic)
    entries = (weights.ravel(), (np.tile(inside, 4), (rows * len(source.x) + columns).ravel()))
    return Regridder(sparse.coo_array(entries, (len(flat), math.prod(source.shape))), index.shape[:-1])


def bilinear(source: Grid, target: Domain) -> Regridder:
    """Interpolation between the four nearest centres, to a grid or to points."""
    return bilinear_at(source, np.stack(positions(source, target), -1))


def interpolate(
    fields: np.ndarray, slot: np.ndarray, index: np.ndarray, periodic: bool = False
) -> np.ndarray:
    """The same for points that each have a time of their own: (point, channel) of `fields[slot]`."""
    rows, columns, weights = _corners(index, fields.shape[-2:], periodic)
    values = fields[slot, :, rows, columns]
    weights = weights[..., None] * ~np.isnan(values)
    totals = weights.sum(0)
    return (np.nan_to_num(values) * weights).sum(0) / np.where(totals > 0, totals, np.nan)


def conservative(source: Grid, target: Grid) -> Regridder:
    """Means weighted by the area of overlap, which keep area totals.

    Overlaps are exact between grids with the same axes. Across projections they are counted from points.
    """
    if not source.projected and not target.projected:
        along_y = _overlaps(*(np.sin(np.deg2rad(edges(grid.y).clip(-90, 90))) for grid in (source, target)))
        turns = [_overlaps(edges(source.x) + turn, edges(target.x)) for turn in (-360, 0, 360)]
        return Regridder(sparse.kron(along_y, sum(turns[1:], turns[0])), target.shape)
    if source.crs is not None and source.crs == target.crs:
        fractions = sparse.kron(
            _overlaps(edges(source.y), edges(target.y), as_fraction=True),
            _overlaps(edges(source.x), edges(target.x), as_fraction=True),
        )
        return Regridder(fractions @ sparse.diags_array(source.area.ravel()), target.shape)
    return Regridder(_counted_overlaps(source, target), target.shape)


def _overlaps(source: np.ndarray, target: np.ndarray, as_fraction: bool = False) -> sparse.csr_array:
    """The length that each target interval shares with each source interval, or its fraction of the latter."""
    cuts = np.union1d(source, target)
    middles = (cuts[1:] + cuts[:-1]) / 2
    inside = (middles > max(source[0], target[0])) & (middles < min(source[-1], target[-1]))
    into, out_of = (np.searchsorted(bounds, middles[inside]) - 1 for bounds in (target, source))
    lengths = np.diff(cuts)[inside]
    widths = np.diff(source)[out_of]
    real = lengths > _ON_CENTRE * np.minimum(widths, np.diff(target)[into])
    values = lengths / widths if as_fraction else lengths
    return sparse.csr_array((values * real, (into, out_of)), (len(target) - 1, len(source) - 1))


def _counted_overlaps(source: Grid, target: Grid) -> sparse.csr_array:
    """Spread points over each of the smaller cells, and count them in the larger cells where they land."""
    reverse = spacing(source) < spacing(target)
    small, large = (source, target) if reverse else (target, source)
    centres = unit_vectors(small.latitude, small.longitude)
    along_y, along_x = (step.reshape(-1, 1, 1, 3) for step in np.gradient(centres, axis=(0, 1)))
    centres = centres.reshape(-1, 1, 1, 3)
    area = small.area.ravel()
    shifts = ((np.arange(_SAMPLES_ACROSS) + 0.5) / _SAMPLES_ACROSS - 0.5)[:, None]
    parts = []
    length = _POINTS_AT_ONCE // _SAMPLES_ACROSS**2
    for start in range(0, len(centres), length):
        part = slice(start, start + length)
        points = centres[part] + shifts[:, None] * along_y[part] + shifts * along_x[part]
        x, y, z = points.reshape(-1, 3).T
        located = large.locate(np.rad2deg(np.arctan2(z, np.hypot(x, y))), np.rad2deg(np.arctan2(y, x)))
        inside = np.flatnonzero(~np.isnan(located[0]))
        nearest = tuple(np.round(index[inside]).astype(np.int64) for index in located)
        owner = inside // _SAMPLES_ACROSS**2
        cells = np.ravel_multi_index(nearest, large.shape, mode="clip")
        parts.append(sparse.csr_array((area[part][owner], (owner, cells)), (len(points), large.area.size)))
    overlaps = sparse.vstack(parts)
    return sparse.csr_array(overlaps.T if reverse else overlaps)


def in_blocks(fields: np.ndarray, factor: int) -> np.ndarray:
    """(..., y, x) as (..., block row, row in it, block column, column in it)."""
    *leading, rows, columns = fields.shape
    return fields.reshape(*leading, rows // factor, factor, columns // factor, factor)


def block_average(fields: np.ndarray, factor: int) -> np.ndarray:
    """Plain means of whole blocks of (..., y, x), without missing cells; NaN where all are."""
    blocks = in_blocks(fields, factor)
    counts = np.isfinite(blocks).sum((-3, -1), dtype=fields.dtype)
    return np.nansum(blocks, (-3, -1)) / np.where(counts > 0, counts, np.nan)


def _whole_blocks(grid: Grid, factor: int) -> tuple[slice, slice]:
    """Blocks are counted from the north-west corner; cells left over in the south and east are in none."""
    rows, columns = grid.shape
    return slice(rows % factor, rows), slice(0, columns - columns % factor)


def coarsen_grid(grid: Grid, factor: int) -> Grid:
    """The grid whose cells are blocks of `factor` × `factor` cells."""
    grid = grid.crop(*_whole_blocks(grid, factor))
    y, x = (axis.reshape(-1, factor).mean(1) for axis in (grid.y, grid.x))
    if grid.centres is None:
        return Grid(y, x, grid.crs)
    vectors = np.moveaxis(unit_vectors(grid.latitude, grid.longitude), -1, 0)
    a, b, c = in_blocks(vectors, factor).mean((-3, -1))
    return Grid(y, x, grid.crs, np.rad2deg([np.arctan2(c, np.hypot(a, b)), np.arctan2(b, a)]))


def block_means(fields: np.ndarray, grid: Grid, factor: int) -> np.ndarray:
    """Area-weighted means of (..., y, x) on `coarsen_grid`, without missing cells; NaN where all are."""
    rows, columns = _whole_blocks(grid, factor)
    values = in_blocks(fields[..., rows, columns], factor)
    area = in_blocks(grid.area[rows, columns], factor)
    known = np.isfinite(values)
    sums, totals = (np.einsum("...iajb,iajb->...ij", x, area) for x in (np.where(known, values, 0), known))
    return (sums / np.where(totals > 0, totals, np.nan)).astype(np.result_type(fields, np.float32))


def block_commonest(codes: np.ndarray, grid: Grid, factor: int) -> np.ndarray:
    """The class that covers the most of each block of `block_means`."""
    return _commonest(codes, lambda fraction: block_means(fraction, grid, factor))
