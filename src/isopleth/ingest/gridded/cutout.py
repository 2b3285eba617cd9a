"""From a file's mesh to the store's grid: ascending axes, the region, and one convention for longitude."""

import dataclasses
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from isopleth.config.grids import GridSource
from isopleth.data.grid import Grid
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded import limits
from isopleth.ingest.gridded.axes import true_positions
from isopleth.ingest.gridded.file_variables import Mesh

if TYPE_CHECKING:
    from isopleth.data.regrid import Regridder  # SciPy is slow to import

Region = tuple[float, float, float, float]
_SLACK = 1e-4  # degrees: more than single precision loses, and less than any grid's spacing


@dataclass(frozen=True, eq=False)
class Cutout:
    """How to make the grid's values from a file's: read `window`, take `rows` and `columns`, interpolate."""

    grid: Grid
    window: tuple[slice, slice]
    rows: np.ndarray
    columns: np.ndarray
    regridder: "Regridder | None" = None

    @classmethod
    def of(cls, grid: Grid, rows: np.ndarray, columns: np.ndarray) -> "Cutout":
        top = int(rows.min())
        left = int(columns.min())
        window = slice(top, int(rows.max()) + 1), slice(left, int(columns.max()) + 1)
        return cls(grid, window, rows - top, columns - left)

    @property
    def cells_read(self) -> int:
        return math.prod(side.stop - side.start for side in self.window)

    def apply(self, values: np.ndarray, *, categorical: bool = False) -> np.ndarray:
        """(..., window's y, window's x) to (..., y, x)."""
        for axis, index in ((-2, self.rows), (-1, self.columns)):
            if (np.diff(index) == -1).all():
                values = np.flip(values, axis)
            elif (np.diff(index) != 1).any():
                values = values.take(index, axis)
        if self.regridder is None:
            return values
        return self.regridder.commonest(values) if categorical else self.regridder(values)


def wrapped(longitudes: Any) -> np.ndarray:
    """Longitudes from -180 to under 180."""
    return np.round(longitudes - 360 * np.floor((longitudes + 180 + _SLACK) / 360), 8)


def width(region: Region) -> float:
    west, east = region[2:]
    return 360.0 if abs(east - west) >= 360 else (east - west) % 360


def _between(latitudes: np.ndarray, region: Region) -> np.ndarray:
    return (latitudes >= region[0] - _SLACK) & (latitudes <= region[1] + _SLACK)


def _across(longitudes: np.ndarray, region: Region) -> np.ndarray:
    return (longitudes - region[2] + _SLACK) % 360 <= width(region) + 2 * _SLACK


def eastward(longitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Longitudes as one ascending run that starts from -180 to under 180, and the index of each."""
    turned = wrapped(longitudes)
    order = np.argsort(turned, kind="stable")
    order = order[np.diff(turned[order], prepend=-np.inf) > _SLACK]  # 0° and 360° are one column
    gaps = np.diff(turned[order], prepend=turned[order[-1]] - 360)
    if len(order) > 1 and gaps.max() > 1.5 * gaps[0]:
        order = np.roll(order, -int(gaps.argmax()))
    run = turned[order]
    return np.where(run < run[0], run + 360, run), order


def _ascending(axis: np.ndarray, name: str) -> np.ndarray:
    order = np.argsort(axis)
    if (np.diff(axis[order]) <= 0).any():
        raise IsoplethError(f"its {name} axis has the same value twice.")
    return order


def _outside(grid: Grid | str, region: Region) -> IsoplethError:
    edges = " ".join(f"{edge:g}" for edge in region)
    return IsoplethError(
        f"none of its cells ({grid}) is in `region` {edges}, which is south, north, west, east."
    )


def _check_cells(rows: int, columns: int) -> None:
    limits.check(
        "the number of cells in a field", rows * columns, limits.POINTS, "Cut it with `region` (--region)."
    )


def _geographic(mesh: Mesh, region: Region | None) -> Cutout:
    if np.abs(mesh.y).max() > 90 + _SLACK or np.abs(mesh.x).max() > 720:
        raise IsoplethError("its latitudes or longitudes are not degrees. Set `axes` for y and x, and `crs`.")
    rows = _ascending(mesh.y, "latitude")
    x, columns = eastward(mesh.x)
    if region:
        extent = f"{mesh.y.min():g} to {mesh.y.max():g}°N, {x[0]:g} to {x[-1]:g}°E"
        rows = rows[_between(mesh.y[rows], region)]
        inside = _across(x, region)
        if not rows.size or not inside.any():
            raise _outside(extent, region)
        if (np.diff(np.flatnonzero(inside)) > 1).any() and not Grid(mesh.y, x).periodic:
            raise IsoplethError(
                f"`region` takes both ends of its grid ({extent}). Are west and east swapped?"
            )
        x, order = eastward(x[inside])
        columns = columns[inside][order]
    _check_cells(rows.size, columns.size)
    return Cutout.of(Grid(mesh.y[rows], x), rows, columns)


def _projected(mesh: Mesh, region: Region | None) -> Cutout:
    _check_cells(*mesh.shape)
    if mesh.kind == "curvilinear":
        rows = np.arange(mesh.shape[0])
        columns = np.arange(mesh.shape[1])
        if mesh.y[0].mean() > mesh.y[-1].mean():
            rows = rows[::-1]
        if wrapped(np.diff(mesh.x)).sum() < 0:
            columns = columns[::-1]
        centres = np.stack([mesh.y, wrapped(mesh.x)])[:, rows][:, :, columns]
        grid = Grid(np.arange(rows.size, dtype=float), np.arange(columns.size, dtype=float), None, centres)
    else:
        rows = _ascending(mesh.y, "y")
        columns = _ascending(mesh.x, "x")
        grid = Grid(mesh.y[rows], mesh.x[columns], mesh.crs)
    if region:
        with np.errstate(invalid="ignore"):
            inside = _between(grid.latitude, region) & _across(grid.longitude, region)
        if not inside.any():
            raise _outside(grid, region)
        down, along = (slice(hit.min(), hit.max() + 1) for hit in np.nonzero(inside))
        grid = grid.crop(down, along)
        rows = rows[down]
        columns = columns[along]
    if min(grid.shape) < 2 or not (np.abs(grid.latitude) <= 90).all():
        raise IsoplethError(
            "its projected grid is under two cells wide, or has cells off the Earth. Check `region` and `crs`."
        )
    return Cutout.of(grid, rows, columns)


def _with_crs(mesh: Mesh, source: GridSource, others: list[Mesh]) -> Mesh:
    """A file that states no projection takes the user's, or that of another file with the same axes."""
    import pyproj

    def same_axes(other: Mesh) -> bool:
        pairs = ((mesh.y, other.y), (mesh.x, other.x))
        return other.shape == mesh.shape and all(np.allclose(np.sort(a), np.sort(b)) for a, b in pairs)

    borrowed = (other.crs for other in others if other.crs and same_axes(other))
    text = mesh.crs or source.crs or next(borrowed, "")
    if not text:
        raise MissingSettingError(
            "its x and y have no projection that can be read, so its latitudes and longitudes are unknown. "
            "Set `crs` (such as --crs EPSG:3035), or list it with a file that states the projection.",
            "crs",
            "EPSG:3035",
        )
    try:
        crs = pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError as error:
        raise IsoplethError(f"`crs` is '{text}', which PROJ does not know.") from error
    while crs.is_bound or crs.is_compound:  # a datum's shift and a vertical system do not move a cell
        crs = cast(pyproj.CRS, crs.source_crs) if crs.is_bound else crs.sub_crs_list[0]
    if crs.prime_meridian and crs.prime_meridian.longitude:  # such as Paris, where angles are in grads too
        return Mesh("curvilinear", *true_positions(crs.to_wkt(), *np.meshgrid(mesh.y, mesh.x, indexing="ij")))
    if crs.is_geographic and not crs.is_derived:
        return Mesh("geographic", mesh.y, mesh.x)
    return dataclasses.replace(mesh, crs=crs.to_wkt())


def place(mesh: Mesh, source: GridSource, others: list[Mesh]) -> Cutout:
    """A mesh on its own cells, cut to the region unless it is to be regridded."""
    if mesh.kind == "scattered":
        if source.regrid is None:
            name = "a reduced Gaussian grid (reduced_gg)" if mesh.label == "reduced_gg" else mesh.label
            raise MissingSettingError(
                f"it is on {name or 'a list of points'}, which has no rows and columns. Set `regrid` to a spacing in "
                "degrees (--regrid 1) to interpolate it.",
                "regrid",
                1,
            )
        return Cutout.of(Grid(np.zeros(1), mesh.x), np.zeros(1, int), np.arange(mesh.x.size))
    if mesh.kind == "projected":
        mesh = _with_crs(mesh, source, others)
    region = None if source.regrid else source.region
    if mesh.kind == "geographic":
        return _geographic(mesh, region)
    return _projected(mesh, region)
