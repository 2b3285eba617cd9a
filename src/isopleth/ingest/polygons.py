"""Named polygons from GeoJSON, a GeoPackage or a shapefile, in any coordinate system."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from isopleth.data.areas import Polygons
from isopleth.errors import IsoplethError

NAME_FIELDS = ("area", "name", "id", "code", "station")  # by preference
SEGMENTS_ACROSS = 64  # an edge is cut into such short pieces that it keeps its course in another projection


def read_polygons(path: Path | str) -> Polygons:
    path = Path(path)
    if not path.exists():
        raise IsoplethError(f"{path} does not exist. Give the areas as GeoJSON, a GeoPackage or a shapefile.")
    try:
        about, numbers, geometries, fields = pyogrio.raw.read(
            path, layer=_polygon_layer(path), force_2d=True, return_fids=True
        )
    except (DataSourceError, DataLayerError, UnicodeError) as error:
        raise IsoplethError(
            f"{path} cannot be read as GeoJSON, a GeoPackage or a shapefile ({error})."
        ) from None
    if geometries is None or not len(geometries):
        raise IsoplethError(f"{path} holds no polygon.")

    names = _names(pd.DataFrame(dict(zip(about["fields"], fields, strict=True))), numbers)
    shapes = shapely.make_valid(shapely.from_wkb(geometries, on_invalid="fix"))
    without_area = ~(shapely.area(shapes) > 0)
    if without_area.any():
        raise IsoplethError(f"{path}: '{names[without_area][0]}' is not a polygon, or has no area.")
    return Polygons(names, _in_degrees(shapes, about["crs"], path), str(path))


def _polygon_layer(path: Path) -> str:
    """A GeoPackage may also hold rivers and outlets."""
    layers = pyogrio.list_layers(path)
    names = [name for name, kind in layers if len(layers) == 1 or "Polygon" in (kind or "")]
    if len(names) != 1:
        raise IsoplethError(
            f"{path} has {len(names)} layers of polygons among {', '.join(layers[:, 0])}. "
            "Save the one that you want as a file of its own."
        )
    return names[0]


def _names(table: pd.DataFrame, numbers: np.ndarray) -> np.ndarray:
    """The values of the likeliest field that tells all the areas apart, or else their numbers in the file.

    A field of fractions is passed over, since `area` is often a size.
    """

    def preference(field: str) -> tuple[int, int]:
        spelling = field.lower()
        is_text = table[field].dtype.kind not in "iuf"
        if spelling in NAME_FIELDS and (is_text or spelling != "area"):
            return 0, NAME_FIELDS.index(spelling)
        if spelling.endswith(NAME_FIELDS[1:]):
            return 1, 0
        return (2 if is_text else 3), 0

    for field in sorted(table, key=preference):
        values = table[field]
        if values.dtype.kind == "f" and (values % 1 == 0).all():
            values = values.astype(np.int64)
        is_label = values.dtype.kind not in "fbM" and preference(field)[0] < 3
        texts = values.astype(str).str.strip()
        if is_label and values.notna().all() and texts.is_unique and (texts != "").all():
            return texts.to_numpy(object)
    return numbers.astype(str).astype(object)


def _in_degrees(shapes: np.ndarray, stated: str | None, path: Path) -> np.ndarray:
    crs = pyproj.CRS(stated or "EPSG:4326")
    west, south, east, north = shapely.total_bounds(shapes)
    if crs.is_engineering or (crs.is_geographic and (max(-south, north) > 90 or max(-west, east) > 360)):
        raise IsoplethError(
            f"{path} does not say what coordinate system it is in, and its positions are not longitudes and "
            "latitudes. Keep a shapefile's .prj beside it, or save the areas in EPSG:4326."
        )
    transformer = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)

    def transformed(positions: np.ndarray) -> np.ndarray:
        longitude, latitude = transformer.transform(*positions.T)
        if not np.isfinite([longitude, latitude]).all():
            raise IsoplethError(f"{path} has positions that lie outside its coordinate system, {crs.name}.")
        if not crs.is_geographic:  # keep an area that crosses 180° in one piece
            longitude = longitude[0] + (longitude - longitude[0] + 180) % 360 - 180
        return np.column_stack([longitude, latitude])

    moved = np.empty(len(shapes), object)
    for k, shape in enumerate(shapes):
        extent = np.ptp(np.reshape(shape.bounds, (2, 2)), axis=0).max()
        moved[k] = shapely.transform(shapely.segmentize(shape, extent / SEGMENTS_ACROSS), transformed)
    return moved
