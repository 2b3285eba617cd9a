"""What a network is told of where and when a tile is."""

from collections.abc import Mapping, Sequence

import numpy as np

from isopleth.data.calendar import Calendar
from isopleth.data.climatology import Cycles
from isopleth.data.grid import Grid, cartesian_km
from isopleth.data.tiles import crop


class Context:
    """A grid with its static fields. `standards` has the mean and spread of each on the training grid."""

    def __init__(
        self,
        grid: Grid,
        static: Mapping[str, np.ndarray],
        standards: Mapping[str, Sequence[float]],
        cycles: Cycles,
    ) -> None:
        self.grid = grid
        self.cycles = cycles
        self.orog = static["orog"] if "orog" in standards else None
        latitude = np.deg2rad(grid.latitude)
        longitude = np.deg2rad(grid.longitude)
        fields = [
            np.nan_to_num((static[name] - mean) / std) for name, (mean, std) in sorted(standards.items())
        ]
        self.fixed = np.stack([*fields, np.sin(latitude), np.cos(longitude), longitude]).astype(np.float32)
        self.position = np.moveaxis(cartesian_km(grid.latitude, grid.longitude), -1, 0).astype(np.float32)
        self.cell = np.arange(grid.area.size).reshape(grid.shape)

    def cut(self, field: np.ndarray, origins: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Tiles of a field that does not change."""
        if (origins == origins[0]).all():
            return crop(field, origins[:1], shape).repeat(len(origins), 0)
        return crop(field, origins, shape)

    def tiles(
        self, times: np.ndarray, calendar: Calendar, origins: np.ndarray, shape: tuple[int, int]
    ) -> dict[str, np.ndarray]:
        """`context` (tile, feature, y, x), `position` (tile, 3, y, x) in km, and each `cell`'s flat index."""
        fixed = self.cut(self.fixed, origins, shape)
        return {
            "context": np.concatenate([fixed[:, :-1], self.cycles.fields(calendar, times, fixed[:, -1])], 1),
            "position": self.cut(self.position, origins, shape),
            "cell": self.cut(self.cell, origins, shape),
        }
