"""Bringing a method's fields to the places at which they are scored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from isopleth.data.areas import AreaMeans, Polygons
from isopleth.data.domain import Domain, Points
from isopleth.data.grid import Grid
from isopleth.data.heights import raised
from isopleth.data.regrid import bilinear, bilinear_at, conservative, interpolate, positions, spacing
from isopleth.data.reports import station_key
from isopleth.data.series import Series, some_of
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.scoring.inputs import MethodSeries, Terrain
from isopleth.scoring.reports import ReportSeries

# From values (time, channel, ...) with their times and channels, to the same on the scored domain.
Move = Callable[[np.ndarray, np.ndarray, Sequence[Channel]], np.ndarray]
SAMPLED_TIMES = 8  # from which the places that have values are found


def _among(known: Points, wanted: Points) -> np.ndarray:
    """Where each wanted point is among the known ones, however its id is spelt; -1 if it is not."""
    number = {station_key(name): k for k, name in enumerate(known.station)}
    return np.array([number.get(station_key(name), -1) for name in wanted.station], int)


def reached(method: MethodSeries, truth: Series) -> Domain:
    """The truth's stations that a method has or covers, or the rows and columns of its grid that it covers."""
    domain = method.first.domain
    if isinstance(domain, Points):
        if not isinstance(truth.domain, Points):
            raise IsoplethError(
                f"{method.name} is at stations, so its truth must be too. For areas, pass --over."
            )
        inside = _among(domain, truth.domain) >= 0
    elif isinstance(truth, ReportSeries):
        inside = truth.ever_inside(domain)
    else:
        inside = ~np.isnan(positions(domain, truth.domain)[0])
    if not inside.any():
        raise IsoplethError(
            f"{method.name} ({domain}) has no place in common with the truth ({truth.domain})."
        )
    if isinstance(truth.domain, Points):
        return Points(*(values[inside] for values in vars(truth.domain).values()))
    return truth.domain.crop(*(slice(index.min(), index.max() + 1) for index in inside.nonzero()))


def _has_same_cells(source: Grid, index: np.ndarray) -> bool:
    """Whether rows and columns (y, x, 2) of a source are whole and adjacent, perhaps across its seam."""
    steps = np.concatenate([np.abs(np.diff(index, axis=axis)).sum(-1).ravel() for axis in (0, 1)])
    skips = (steps > 1) & (steps != len(source.x) - 1)
    return not (index % 1 > 0).any() and not skips.any()


def regridding(
    source: Domain, domain: Domain, regrid: str | None, name: str
) -> Callable[[np.ndarray], np.ndarray]:
    """From fields on `source` to fields on `domain`, which are missing where `source` does not reach."""
    cells = domain.part_of(source)
    if cells is not None:
        return lambda values: values[..., *cells]
    if isinstance(source, Points):
        if not isinstance(domain, Points):
            raise IsoplethError(f"{name} is at stations, so its truth must be too.")
        among = _among(source, domain)
        return lambda values: np.where(among >= 0, values[..., among], np.float32("nan"))
    index = np.stack(positions(source, domain), -1)
    if isinstance(domain, Grid) and regrid == "conservative":
        return conservative(source, domain)
    if isinstance(domain, Grid) and not regrid and not _has_same_cells(source, index):
        raise IsoplethError(
            f"{name} ({source}) is on another grid than the truth ({domain}). Name a way to bring it there: "
            "--regrid bilinear, nearest, or conservative, which keeps totals of rain."
        )
    return bilinear_at(source, index.round() if regrid == "nearest" else index)


def at_all_times(function: Callable[[np.ndarray], np.ndarray]) -> Move:
    return lambda values, times, channels: function(values)


class AtReports:
    """A `Move` from a grid to where each report was made, and with terrain, to its height."""

    def __init__(
        self, grid: Grid, terrain: np.ndarray | None, truth: ReportSeries, stations: Points, nearest: bool
    ) -> None:
        self.grid = grid
        self.terrain = terrain
        self.truth = truth
        self.stations = stations
        self.nearest = nearest
        self.columns = _among(truth.domain, stations)
        self.to_stations = regridding(grid, stations, "nearest" if nearest else None, "")

    def __call__(self, values: np.ndarray, times: np.ndarray, channels: Sequence[Channel]) -> np.ndarray:
        moved = []
        for k, channel in enumerate(channels):
            if self.truth.moves:
                name = replace(channel, component=None).name
                latitude, longitude, height = self.truth.positions(times, name)[..., self.columns]
                sample = self._along_tracks(latitude, longitude)
            else:
                height = self.stations.height
                sample = self.to_stations
            at_reports = sample(values[:, k])
            if self.terrain is not None and channel.level is None:
                at_reports = raised(at_reports, channel, height - sample(self.terrain[None]))
            moved.append(at_reports)
        return np.stack(moved, 1).astype(np.float32)

    def _along_tracks(
        self, latitude: np.ndarray, longitude: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Samples fields (time or 1, y, x) at positions (time, station)."""
        index = np.stack(self.grid.locate(latitude, longitude), -1)
        if self.nearest:
            index = index.round()
        inside = ~np.isnan(index[..., 0])
        rows = inside.nonzero()[0]

        def sample(fields: np.ndarray) -> np.ndarray:
            values = np.full(inside.shape, np.nan)
            slots = rows.clip(max=len(fields) - 1)
            values[inside] = interpolate(fields[:, None], slots, index[inside], self.grid.periodic)[:, 0]
            return values

        return sample


def terrain_under(
    method: MethodSeries, methods: Mapping[str, MethodSeries], given: Terrain | None
) -> np.ndarray | None:
    """The heights of a method's cells: its own, those of --terrain, or another method's that are as fine."""
    grid = method.first.domain
    assert isinstance(grid, Grid)
    borrowed = [other.terrain for other in methods.values() if other.terrain]
    as_fine = [terrain for terrain in borrowed if spacing(terrain.grid) < 1.05 * spacing(grid)]
    terrain = method.terrain or given or next(iter(as_fine), None)
    if terrain is None:
        return None
    cells = grid.part_of(terrain.grid)
    if cells is not None:
        return terrain.height[cells]
    if spacing(terrain.grid) < spacing(grid):
        return conservative(terrain.grid, grid)(terrain.height)
    return bilinear(terrain.grid, grid)(terrain.height)


def places_with_values(series: Series, times: np.ndarray) -> np.ndarray:
    """Of a grid, the cells that have a value at any of a few times, as land has. Of points, all."""
    known = np.full(series.domain.shape, isinstance(series.domain, Points))
    if isinstance(series.domain, Grid):
        for _, values in series.blocks(some_of(times, SAMPLED_TIMES)):
            known |= np.isfinite(values).any((0, 1))
    return known


def over_areas(series: Series, name: str, polygons: Polygons, others: Sequence[Series]) -> Move:
    """To the means over areas. A table that names the areas holds those already.

    Cells at which one of the `others` has no values, such as the sea, are left out where they have the same cells.
    """
    domain = series.domain
    areas = polygons.areas()
    if isinstance(domain, Points):
        if _are_areas(domain, areas):
            return at_all_times(regridding(domain, areas, None, name))
        return at_all_times(AreaMeans(polygons, domain))
    usable = np.ones(domain.shape, bool)
    for other in others:
        if other is not series and isinstance(other.domain, Grid):
            index = np.stack(positions(other.domain, domain), -1)
            if _has_same_cells(other.domain, index):
                known = places_with_values(other, other.times).astype(np.float32)
                usable &= bilinear_at(other.domain, index)(known) > 0
    return at_all_times(AreaMeans(polygons, domain, usable))


def _are_areas(points: Points, areas: Points) -> bool:
    """Whether a table's places are the areas. A gauge may share an id with one, but does not lie at its centroid."""
    among = _among(areas, points)
    named = among >= 0
    north = points.latitude[named] - areas.latitude[among[named]]
    east = (points.longitude[named] - areas.longitude[among[named]] + 180) % 360 - 180
    return bool(named.any() and (np.hypot(north, east) < 1e-3).all())
