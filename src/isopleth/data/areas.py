"""Means over polygons, such as catchments, of fields on a grid or at stations."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import shapely
from scipy import sparse
from scipy.spatial import KDTree

from isopleth.data.domain import Domain, Points
from isopleth.data.grid import EARTH_RADIUS, EAST, NORTH, Grid, edges, unit_vectors
from isopleth.data.prediction import Prediction
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError

COVERED_SHARE = Channel("covered_share", None, "1")
LEAST_COVERED = 0.25  # an area with values over less than this share of it has no mean
SHORTEST_REACH = 25_000.0  # m, over which a station stands for its surroundings


@dataclass(frozen=True, eq=False)
class Areas(Points):
    """Named areas, each at its centroid. Their names are in `station`."""

    dims: ClassVar[tuple[str]] = ("area",)

    def __str__(self) -> str:
        return f"{len(self.station):,} areas"

    def coords(self) -> dict[str, Any]:
        return {
            "area": ("area", self.station.astype(object), {"cf_role": "timeseries_id"}),
            "latitude": ("area", self.latitude, NORTH),
            "longitude": ("area", self.longitude, EAST),
        }


@dataclass(frozen=True)
class Polygons:
    """Valid shapely polygons in degrees east and north, with their names and the file that they came from."""

    names: np.ndarray
    shapes: np.ndarray
    origin: str

    def areas(self) -> Areas:
        centroids = shapely.centroid(self.shapes)
        no_height = np.full(len(self.names), np.nan)
        return Areas(self.names, shapely.get_y(centroids), shapely.get_x(centroids), no_height)


class AreaMeans:
    """Turns fields (..., *domain.shape) into means (..., area). Missing values are left out of a mean.

    A cell weighs what it shares with an area. A station weighs what its Thiessen polygon shares with it.
    """

    def __init__(self, polygons: Polygons, domain: Domain, usable: np.ndarray | None = None) -> None:
        """Places at which `usable` is false are left out."""
        self.areas = polygons.areas()
        self.place_axes = len(domain.shape)
        if isinstance(domain, Grid):
            shares = _cell_shares(polygons.shapes, domain)
        else:
            shares = _thiessen_shares(polygons.shapes, domain)
        if usable is not None:
            shares = shares @ sparse.diags_array(usable.ravel().astype(float))
        shares.eliminate_zeros()
        if not (shares.sum(1) >= LEAST_COVERED).any():
            raise IsoplethError(
                f"{polygons.origin}: no area lies within the data ({domain}). "
                "Is its coordinate system right, with longitude before latitude?"
            )
        self.places = np.unique(shares.indices)
        self.shares = sparse.csr_array(shares[:, self.places])  # (area, place), of the whole area

    def __call__(self, fields: np.ndarray) -> np.ndarray:
        return self.with_coverage(fields)[0]

    def with_coverage(self, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means, and the share of each area that has values."""
        leading = fields.shape[: fields.ndim - self.place_axes]
        columns = fields.reshape(np.prod(leading, dtype=int), -1)[:, self.places].T
        known = np.isfinite(columns)
        covered = self.shares @ known
        totals = self.shares @ np.where(known, columns, 0)
        means = totals / np.where(covered >= LEAST_COVERED, covered, np.nan)
        shape = (*leading, *self.areas.shape)
        return means.T.reshape(shape).astype(np.float32), covered.T.reshape(shape).clip(max=1)

    def of(self, prediction: Prediction) -> Prediction:
        """Each member's means, with the covered share as one more channel.

        A spread is dropped, since that of a mean depends on how the cells' errors are correlated.
        """
        means, covered = self.with_coverage(prediction.values)
        values = np.concatenate([means, covered.min(3, keepdims=True)], 3)
        channels = (*prediction.channels, COVERED_SHARE)
        return replace(prediction, domain=self.areas, channels=channels, values=values, spread=None)


def _equal_area(degrees: np.ndarray) -> np.ndarray:
    """Longitudes and latitudes (..., 2) on Lambert's cylinder, where areas keep their proportions."""
    return np.stack([degrees[..., 0], np.sin(np.deg2rad(degrees[..., 1]))], -1)


def _corner_positions(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Longitudes and latitudes (y + 1, x + 1) of the cells' corners."""
    if grid.centres is None:
        corners = Grid(edges(grid.y), edges(grid.x), grid.crs)
        return corners.longitude, corners.latitude.clip(-90, 90)
    centres = unit_vectors(grid.latitude, grid.longitude)
    padded = np.pad(centres, ((1, 1), (1, 1), (0, 0)), "reflect", reflect_type="odd")
    x, y, z = np.moveaxis(padded[1:, 1:] + padded[1:, :-1] + padded[:-1, 1:] + padded[:-1, :-1], -1, 0)
    return np.rad2deg(np.arctan2(y, x)), np.rad2deg(np.arctan2(z, np.hypot(x, y)))


def _cell_outlines(grid: Grid) -> np.ndarray:
    """(cell, corner, 2) on Lambert's cylinder. No cell is cut at 180°."""
    corners = np.stack(_corner_positions(grid), -1)
    outlines = np.stack([corners[:-1, :-1], corners[:-1, 1:], corners[1:, 1:], corners[1:, :-1]], 2)
    outlines = outlines.reshape(-1, 4, 2)
    centres = (grid.longitude.reshape(-1, 1) + 180) % 360 - 180
    outlines[..., 0] = centres + (outlines[..., 0] - centres + 180) % 360 - 180
    return _equal_area(outlines)


def _overlaps(shape: shapely.Geometry, pieces: np.ndarray) -> np.ndarray:
    """The share of a shape that each piece covers. Only pieces on its border need cutting."""
    shapely.prepare(shape)
    inside = shapely.contains_properly(shape, pieces)
    on_border = ~inside & shapely.intersects(shape, pieces)
    sizes = shapely.area(pieces) * inside
    sizes[on_border] = shapely.area(shapely.intersection(shapely.make_valid(pieces[on_border]), shape))
    return sizes / shape.area


def _cell_shares(shapes: np.ndarray, grid: Grid) -> sparse.csr_array:
    """(area, cell): the share of each area that each cell covers."""
    outlines = _cell_outlines(grid)
    lowest = outlines.min(1)
    highest = outlines.max(1)
    rows = []
    columns = []
    shares = []
    for row, shape in enumerate(shapely.transform(shapes, _equal_area)):
        shape = shapely.make_valid(shape)
        west, south, east, north = shape.bounds
        band = np.flatnonzero((highest[:, 1] > south) & (lowest[:, 1] < north))
        for turn in (-360, 0, 360):
            cells = band[(highest[band, 0] + turn > west) & (lowest[band, 0] + turn < east)]
            rows.append(np.full(len(cells), row))
            columns.append(cells)
            shares.append(_overlaps(shape, shapely.polygons(outlines[cells] + np.array([turn, 0]))))
    index = (np.concatenate(rows), np.concatenate(columns))
    return sparse.csr_array((np.concatenate(shares), index), (len(shapes), len(outlines)))


def _thiessen_shares(shapes: np.ndarray, stations: Points) -> sparse.csr_array:
    """(area, station): the share of each area that is nearest to each station.

    A station reaches twice as far as the usual distance between stations. Those at one position share their polygon.
    """
    import pyproj

    x, y, z = unit_vectors(stations.latitude, stations.longitude).mean(0)
    centre = {"lat_0": np.rad2deg(np.arctan2(z, np.hypot(x, y))), "lon_0": np.rad2deg(np.arctan2(y, x))}
    projection = pyproj.Proj(proj="laea", R=EARTH_RADIUS, **centre)
    positions = np.column_stack(projection(stations.longitude, stations.latitude)).round()
    sites, site_of_station, sharing = np.unique(positions, axis=0, return_inverse=True, return_counts=True)

    reach = SHORTEST_REACH
    if len(sites) > 1:
        reach = max(reach, 2 * np.median(KDTree(sites).query(sites, [2])[0]))
    pieces = shapely.buffer(shapely.points(sites), reach)
    if len(sites) > 1:
        bounds = shapely.box(*shapely.total_bounds(pieces))
        diagram = shapely.voronoi_polygons(shapely.multipoints(sites), extend_to=bounds, ordered=True)
        pieces = shapely.intersection(pieces, shapely.get_parts(diagram))

    projected = shapely.make_valid(shapely.transform(shapes, projection, interleaved=False))
    by_site = sparse.vstack(
        [sparse.csr_array(_overlaps(shape, pieces)[None] / sharing) for shape in projected]
    )
    return sparse.csr_array(sparse.csr_array(by_site)[:, site_of_station])
