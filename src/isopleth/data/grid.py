"""The horizontal grid: where its cells are, how large they are, and whether it wraps."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pyproj

EARTH_RADIUS = 6_371_000.0  # m
NORTH = {"standard_name": "latitude", "units": "degrees_north"}
EAST = {"standard_name": "longitude", "units": "degrees_east"}


def unit_vectors(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Positions in degrees as points on the unit sphere, along a new last axis."""
    lat = np.deg2rad(latitude)
    lon = np.deg2rad(longitude)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


def cartesian_km(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Positions in space, along a new last axis. Distances between them need no rule for poles or 180°."""
    return unit_vectors(latitude, longitude) * (EARTH_RADIUS / 1000)


def edges(centres: np.ndarray) -> np.ndarray:
    """The bounds of the cells along an axis, midway between their centres."""
    if len(centres) == 1:
        return centres[0] + np.array([-0.5, 0.5])
    middle = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middle[0]], middle, [2 * centres[-1] - middle[-1]]])


def _fractional_index(axis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where values lie along an axis, in cells; NaN beyond the outer cells' edges."""
    bounds = edges(axis)
    knots = np.concatenate([bounds[:1], axis, bounds[-1:]])
    index = np.concatenate([[-0.5], np.arange(len(axis)), [len(axis) - 0.5]])
    return np.interp(values, knots, index, left=np.nan, right=np.nan)


@dataclass(frozen=True, eq=False)
class Grid:
    """Cell centres along two ascending axes.

    The axes are latitude and longitude, unless `crs` (WKT) gives a projection. A curvilinear grid whose
    projection is unknown has `centres` instead: latitudes and longitudes, (2, y, x).
    """

    y: np.ndarray
    x: np.ndarray
    crs: str | None = None
    centres: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.y), len(self.x)

    @property
    def projected(self) -> bool:
        return self.crs is not None or self.centres is not None

    @property
    def dims(self) -> tuple[str, str]:
        return ("y", "x") if self.projected else ("latitude", "longitude")

    @cached_property
    def periodic(self) -> bool:
        """Whether the last column is followed by the first."""
        if self.projected or len(self.x) < 2:
            return False
        spacing = (self.x[-1] - self.x[0]) / (len(self.x) - 1)
        return bool(abs(spacing * len(self.x) - 360) < 0.1 * spacing)

    @cached_property
    def _to_degrees(self) -> pyproj.Transformer:
        import pyproj

        crs = pyproj.CRS(self.crs)
        # A rotated pole is its own geodetic system; the one that it derives from has the true latitudes.
        return pyproj.Transformer.from_crs(crs, crs.source_crs or crs.geodetic_crs, always_xy=True)

    @cached_property
    def _positions(self) -> np.ndarray:
        if self.centres is not None:
            return self.centres
        x, y = np.meshgrid(self.x, self.y)
        if self.crs is not None:
            x, y = self._to_degrees.transform(x, y)
        return np.stack([y, x])

    @property
    def latitude(self) -> np.ndarray:
        """True latitudes in degrees, (y, x)."""
        return self._positions[0]

    @property
    def longitude(self) -> np.ndarray:
        """True longitudes in degrees, (y, x)."""
        return self._positions[1]

    @cached_property
    def area(self) -> np.ndarray:
        """Cell areas in m², (y, x)."""
        if self.projected:
            along_y, along_x = np.gradient(unit_vectors(self.latitude, self.longitude), axis=(0, 1))
            return EARTH_RADIUS**2 * np.linalg.norm(np.cross(along_y, along_x), axis=-1)
        bands = np.diff(np.sin(np.deg2rad(edges(self.y).clip(-90, 90))))
        return EARTH_RADIUS**2 * np.outer(bands, np.deg2rad(np.diff(edges(self.x))))

    @cached_property
    def weights(self) -> np.ndarray:
        """Cell areas over their mean on the whole grid, so that a polar tile weighs less than a tropical one."""
        return self.area / self.area.mean()

    def locate(self, latitude: np.ndarray, longitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fractional row and column of points; both NaN outside the grid.

        The outer cells reach half a cell beyond their centres, so an index may be as low as -0.5.
        """
        y = np.asarray(latitude, dtype=float)
        x = np.asarray(longitude, dtype=float)
        if self.centres is not None:
            row, column = self._locate_curvilinear(y, x)
        else:
            if self.crs is not None:
                x, y = self._to_degrees.transform(x, y, direction="INVERSE")
            else:
                west = edges(self.x)[0]
                x = (x - west) % 360 + west
            row = _fractional_index(self.y, y)
            column = _fractional_index(self.x, x)
        outside = np.isnan(row) | np.isnan(column)
        return np.where(outside, np.nan, row), np.where(outside, np.nan, column)

    def _locate_curvilinear(
        self, latitude: np.ndarray, longitude: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The nearest cell, plus the offset from it in that cell's own axes."""
        from scipy.spatial import KDTree

        cells = unit_vectors(self.latitude, self.longitude)
        points = unit_vectors(latitude, longitude)
        nearest = np.unravel_index(KDTree(cells.reshape(-1, 3)).query(points)[1], self.shape)
        axes = np.stack([along[nearest] for along in np.gradient(cells, axis=(0, 1))], -1)
        offset = (np.linalg.pinv(axes) @ (points - cells[nearest])[..., None])[..., 0]
        row, column = (
            _fractional_index(np.arange(size, dtype=float), nearest[k] + offset[..., k])
            for k, size in enumerate(self.shape)
        )
        return row, column

    def crop(self, rows: slice, columns: slice) -> Grid:
        centres = None if self.centres is None else self.centres[:, rows, columns]
        return Grid(self.y[rows], self.x[columns], self.crs, centres)

    def part_of(self, whole: object) -> tuple[slice, slice] | None:
        """The rows and columns of `whole` that this grid consists of, if it is a crop of it."""
        if not isinstance(whole, Grid):
            return None
        corner = np.nan_to_num(np.ravel(whole.locate(self.latitude[:1, 0], self.longitude[:1, 0])))
        rows, columns = (slice(round(at), round(at) + n) for at, n in zip(corner, self.shape, strict=True))
        crops = ((slice(None), slice(None)), (rows, columns))
        return next((crop for crop in crops if whole.crop(*crop).matches(self)), None)

    def matches(self, other: object) -> bool:
        """Whether both grids have the same cells, to a fiftieth of a cell."""
        if not isinstance(other, Grid) or self.shape != other.shape:
            return False
        if np.array_equal(self.latitude, other.latitude) and np.array_equal(self.longitude, other.longitude):
            return True
        ours, theirs = (unit_vectors(grid.latitude, grid.longitude) for grid in (self, other))
        tolerance = 0.02 * np.sqrt(self.area.mean()) / EARTH_RADIUS
        return bool(np.linalg.norm(ours - theirs, axis=-1).max() <= tolerance)

    def __str__(self) -> str:
        lat = self.latitude
        lon = self.longitude
        return (
            f"{self.shape[0]}×{self.shape[1]} {'projected ' if self.projected else ''}cells, "
            f"{lat.min():g} to {lat.max():g}°N, {lon.min():g} to {lon.max():g}°E"
        )

    def coords(self) -> dict[str, Any]:
        """CF coordinates for an xarray Dataset, with the grid mapping `crs` where there is one."""
        if not self.projected:
            return {
                "latitude": ("latitude", self.y, NORTH | {"axis": "Y"}),
                "longitude": ("longitude", self.x, EAST | {"axis": "X"}),
            }
        coords: dict[str, Any] = {
            "y": ("y", self.y, {"long_name": "row", "units": "1"}),
            "x": ("x", self.x, {"long_name": "column", "units": "1"}),
            "latitude": (self.dims, self.latitude, NORTH),
            "longitude": (self.dims, self.longitude, EAST),
        }
        if self.crs is not None:
            import pyproj

            crs = pyproj.CRS(self.crs)
            for attrs in crs.cs_to_cf():
                name = attrs["axis"].lower()
                coords[name] = (name, getattr(self, name), attrs)
            coords["crs"] = ((), np.int32(0), crs.to_cf())
        return coords

    def to_json(self) -> dict[str, Any]:
        """`centres` are packed as text, since millions are too many for lists."""
        centres = None
        if self.centres is not None:
            centres = base64.b64encode(self.centres.astype("<f8").tobytes()).decode()
        return {"y": self.y.tolist(), "x": self.x.tolist(), "crs": self.crs, "centres": centres}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Grid:
        y = np.array(saved["y"], float)
        x = np.array(saved["x"], float)
        centres = saved["centres"]
        if isinstance(centres, str):
            centres = np.frombuffer(base64.b64decode(centres), "<f8").reshape(2, len(y), len(x))
        return cls(y, x, saved["crs"], None if centres is None else np.array(centres, float))
