"""Interpolation to a regular latitude-longitude grid, as a sparse matrix that is made once for each mesh."""

import dataclasses

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from isopleth.data.grid import Grid, unit_vectors
from isopleth.data.regrid import Regridder, bilinear
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded import limits
from isopleth.ingest.gridded.cutout import Cutout, Region, eastward, width, wrapped
from isopleth.ingest.gridded.file_variables import Mesh


def _extent(latitudes: np.ndarray, longitudes: np.ndarray) -> Region:
    x = eastward(np.unique(longitudes))[0]
    whole = len(x) > 1 and x[0] + 360 - x[-1] < 1.5 * np.diff(x).max()
    if whole:
        return latitudes.min(), latitudes.max(), -180.0, 180.0
    return latitudes.min(), latitudes.max(), x[0], x[-1]


def _target(region: Region, spacing: float) -> Grid:
    """The multiples of the spacing that lie in the region."""

    def multiples(low: float, high: float) -> np.ndarray:
        return np.round(np.arange(np.ceil(low / spacing - 1e-6), high / spacing + 1e-6) * spacing, 8) + 0.0

    west = float(wrapped(region[2]))
    y = multiples(region[0], region[1])
    x = multiples(west, west + width(region))
    if not y.size or not x.size:
        raise IsoplethError(f"`regrid` is {spacing:g}°, which leaves no cell within it.")
    limits.check("the number of cells that `regrid` asks for", y.size * x.size, limits.POINTS)
    return Grid(y, eastward(x[x < x[0] + 360 - spacing / 2])[0])


def _by_rows(mesh: Mesh, target: Grid) -> Regridder:
    """Linear along each circle of latitude, then linear between the circles."""
    latitudes, counts = np.unique(mesh.y, return_counts=True)
    zero = np.zeros(1)
    along = []
    points = []
    for circle in np.split(np.argsort(mesh.y, kind="stable"), np.cumsum(counts)[:-1]):
        x, order = eastward(mesh.x[circle])
        along.append(bilinear(Grid(zero, x), Grid(zero, target.x)).weights)
        points.append(circle[order])
    between = bilinear(Grid(latitudes, zero), Grid(target.y, zero)).weights
    taken = sparse.eye_array(mesh.y.size, format="csr")[np.concatenate(points)]
    weights = sparse.kron(between, sparse.eye_array(target.x.size), "csr") @ sparse.block_diag(along) @ taken
    return Regridder(weights, target.shape)


def _nearest(mesh: Mesh, target: Grid) -> Regridder:
    """The nearest point, if it is no farther than points are from their neighbours."""
    tree = KDTree(unit_vectors(mesh.y, mesh.x))
    distance, index = tree.query(unit_vectors(target.latitude.ravel(), target.longitude.ravel()))
    near = distance <= tree.query(tree.data[index], k=4)[0][:, -1]
    weights = sparse.csr_array(
        (near.astype(float), (np.arange(index.size), index)), (index.size, mesh.y.size)
    )
    return Regridder(weights, target.shape)


def regridded(mesh: Mesh, cutout: Cutout, spacing: float, region: Region | None) -> Cutout:
    if mesh.kind == "scattered":
        target = _target(region or _extent(mesh.y, mesh.x), spacing)
        in_rows = 1 < np.unique(mesh.y).size <= mesh.y.size / 4
        regridder = _by_rows(mesh, target) if in_rows else _nearest(mesh, target)
    else:
        target = _target(region or _extent(cutout.grid.latitude, cutout.grid.longitude), spacing)
        regridder = bilinear(cutout.grid, target)
    if not regridder.covered.any():
        raise IsoplethError("none of its cells is in `region`, which is south, north, west, east.")
    return dataclasses.replace(cutout, grid=target, regridder=regridder)
