"""Interpolation to a regular latitude-longitude grid, as a sparse matrix that is made once for each mesh."""

import dataclasses
from typing import Any

import numpy as np

from isopleth.data.grid import Grid, unit_vectors
from isopleth.data.ingest import limits
from isopleth.data.ingest.pieces import Mesh
from isopleth.data.ingest.placing import Placement, Region, eastward, width, wrapped
from isopleth.errors import IsoplethError

Stencil = list[tuple[np.ndarray, np.ndarray]]  # for each neighbour of the targets: its flat index and weight


def _extent(latitudes: np.ndarray, longitudes: np.ndarray) -> Region:
    x = eastward(np.unique(longitudes))[0]
    whole = len(x) > 1 and x[0] + 360 - x[-1] < 1.5 * np.diff(x).max()
    return latitudes.min(), latitudes.max(), *((-180.0, 180.0) if whole else (x[0], x[-1]))


def _target(region: Region, spacing: float) -> Grid:
    """The multiples of the spacing that lie in the region."""

    def multiples(low: float, high: float) -> np.ndarray:
        return np.round(np.arange(np.ceil(low / spacing - 1e-6), high / spacing + 1e-6) * spacing, 8) + 0.0

    west = float(wrapped(region[2]))
    y, x = multiples(region[0], region[1]), multiples(west, west + width(region))
    if not y.size or not x.size:
        raise IsoplethError(f"`regrid` is {spacing:g}°, which leaves no cell within it.")
    limits.check("the number of cells that `regrid` asks for", y.size * x.size, limits.POINTS)
    return Grid(y, eastward(x[x < x[0] + 360 - spacing / 2])[0])


def _pair(position: np.ndarray, size: int, periodic: bool) -> Stencil:
    """The two cells either side of fractional positions. NaN gets no weight."""
    known = np.isfinite(position)
    position = np.nan_to_num(position if periodic else position.clip(0, size - 1))
    low = np.floor(position).astype(int)
    share = np.round(position - low, 9)
    return [(low % size, (1 - share) * known), ((low + 1) % size, share * known)]


def _bilinear(grid: Grid, target: Grid) -> Stencil:
    row, column = grid.locate(target.latitude.ravel(), target.longitude.ravel())
    if grid.periodic:  # `locate` measures to the outer edges; across the seam the next centre counts
        around = (target.longitude.ravel() - grid.x[0]) % 360 + grid.x[0]
        column = np.interp(around, np.append(grid.x, grid.x[0] + 360), np.arange(grid.x.size + 1))
    rows, columns = _pair(row, grid.shape[0], False), _pair(column, grid.shape[1], grid.periodic)
    return [(j * grid.shape[1] + i, down * along) for j, down in rows for i, along in columns]


def _by_rows(mesh: Mesh, target: Grid) -> Stencil:
    """Linear along the circles of latitude either side, then linear between them."""
    latitudes, counts = np.unique(mesh.y, return_counts=True)
    circles = np.split(np.argsort(mesh.y, kind="stable"), np.cumsum(counts)[:-1])
    index, weight = np.zeros((4, *target.shape), int), np.zeros((4, *target.shape))
    reach = np.diff(latitudes).max()
    near = (target.y > latitudes[0] - reach) & (target.y < latitudes[-1] + reach)
    position = np.where(near, np.interp(target.y, latitudes, np.arange(latitudes.size)), np.nan)
    for side, (rows, down) in enumerate(_pair(position, latitudes.size, False)):
        for k, row in enumerate(rows):
            x, order = eastward(mesh.x[circles[row]])
            for end, (cells, along) in enumerate(
                _bilinear(Grid(np.zeros(1), x), Grid(np.zeros(1), target.x))[:2]
            ):
                index[2 * side + end, k], weight[2 * side + end, k] = (
                    circles[row][order][cells],
                    down[k] * along,
                )
    return list(zip(index.reshape(4, -1), weight.reshape(4, -1), strict=True))


def _nearest(mesh: Mesh, target: Grid) -> Stencil:
    """The nearest point, if it is no farther than points are from their neighbours."""
    from scipy.spatial import KDTree

    tree = KDTree(unit_vectors(mesh.y, mesh.x))
    distance, index = tree.query(unit_vectors(target.latitude.ravel(), target.longitude.ravel()))
    spacing = tree.query(tree.data[index], k=4)[0][:, -1]
    return [(index, (distance <= spacing).astype(float))]


def regridded(mesh: Mesh, placement: Placement, spacing: float, region: Region | None) -> Placement:
    from scipy.sparse import csr_array

    own = placement.grid
    scattered = mesh.kind == "scattered"
    target = _target(
        region or _extent(*((mesh.y, mesh.x) if scattered else (own.latitude, own.longitude))), spacing
    )
    if not scattered:
        stencil = _bilinear(own, target)
    elif 1 < np.unique(mesh.y).size <= mesh.y.size / 4:
        stencil = _by_rows(mesh, target)
    else:
        stencil = _nearest(mesh, target)
    index, weight = (np.stack(part) for part in zip(*stencil, strict=True))
    cells = np.broadcast_to(np.arange(index.shape[1]), index.shape)
    used = weight > 0
    if not used.any():
        raise IsoplethError("none of its cells is in `region`, which is south, north, west, east.")
    shape = (index.shape[1], own.shape[0] * own.shape[1])
    weights: Any = csr_array((weight[used] / weight.sum(0)[cells[used]], (cells[used], index[used])), shape)
    return dataclasses.replace(placement, grid=target, weights=weights)
