"""Stations in the place of a fine grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from isopleth.data.domain import Points
from isopleth.data.grid import Grid, unit_vectors
from isopleth.data.regrid import bilinear, positions
from isopleth.downscaling.lattice import Lattice


@dataclass(frozen=True, eq=False)
class StationLattice(Lattice):
    """One row of blocks, each a station, with near ones side by side. `grid` is the input's.

    A station reads a window of the input that is interpolated to have the station at its centre.
    """

    points: Points = field(kw_only=True)

    @classmethod
    def of(cls, grid: Grid, points: Points) -> "StationLattice":
        return cls(grid, 1, (0, 0), points=points)

    @property
    def domain(self) -> Points:
        return self.points

    @cached_property
    def order(self) -> np.ndarray:
        from scipy.spatial import KDTree

        return KDTree(unit_vectors(self.points.latitude, self.points.longitude), leafsize=1).indices

    @cached_property
    def periodic(self) -> bool:
        return False

    @property
    def wraps(self) -> bool:
        return self.grid.periodic

    @cached_property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.order)

    @cached_property
    def surrounded(self) -> Grid:
        return self.grid

    @cached_property
    def longitude(self) -> np.ndarray:
        return np.deg2rad(self.pad(self.points.longitude))

    @cached_property
    def inside(self) -> np.ndarray:
        return np.ones(self.shape, bool)

    def pad(self, fields: np.ndarray) -> np.ndarray:
        return fields[..., None, self.order]

    def unpad(self, fields: np.ndarray) -> np.ndarray:
        return fields[..., 0, np.argsort(self.order)]

    def core(self, fields: np.ndarray) -> np.ndarray:
        return self.pad(bilinear(self.grid, self.points)(fields))

    def reached_by(self, mask: np.ndarray) -> np.ndarray:
        return self.unpad(self.core(mask.astype(np.float32))) > 0

    def around(
        self, fields: np.ndarray, origin: Sequence[int], shape: Sequence[int], margin: int
    ) -> np.ndarray:
        return self.windows(fields, origin[1] + np.arange(shape[1]), margin)

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.array(positions(self.grid, self.points))[:, self.order]

    def windows(self, fields: np.ndarray, cells: np.ndarray, margin: int) -> np.ndarray:
        corner = np.floor(self._positions[:, cells]).astype(np.int64)
        down, right = (self._positions[:, cells] - corner).astype(np.float32)[..., None, None, None]
        squares = self._squares(fields, corner[0] - margin, corner[1] - margin, 2 * margin + 2)
        squares = squares[..., :-1, :] + down * np.diff(squares, axis=-2)
        return squares[..., :-1] + right * np.diff(squares, axis=-1)
