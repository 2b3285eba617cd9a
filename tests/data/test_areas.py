"""Means over polygons, against areas that are known exactly and against dense points."""

import json

import numpy as np
import pyogrio
import pyproj
import pytest
import shapely

from isopleth.data.areas import AreaMeans, Polygons
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.errors import IsoplethError
from isopleth.ingest.polygons import read_polygons

GRID = Grid(np.arange(40.5, 50), np.arange(0.5, 10))
FIELD = np.random.default_rng(0).normal(size=GRID.shape)


def polygons(*shapes):
    return Polygons(np.array([f"a{k}" for k in range(len(shapes))], object), np.array(shapes), "areas")


def write(path, shapes, crs, layer=None, **fields):
    columns = [np.array(values, object if isinstance(values[0], str) else None) for values in fields.values()]
    geometry = shapely.to_wkb(np.array(shapes))
    kind = shapes[0].geom_type
    pyogrio.raw.write(path, geometry, columns, list(fields), crs=crs, geometry_type=kind, layer=layer)
    return path


def test_a_partial_cell_counts_by_its_true_area():
    band = np.diff(np.sin(np.deg2rad([41.5, 42, 43])))
    expected = np.average(FIELD[1:3, 2:4], weights=np.outer(band, [0.25, 1]))
    assert AreaMeans(polygons(shapely.box(2.75, 41.5, 4, 43)), GRID)(FIELD) == pytest.approx([expected])


def test_missing_cells_and_what_lies_outside_are_left_out_and_the_share_is_given():
    field = np.where(GRID.longitude < 1, np.nan, GRID.longitude)
    shapes = [shapely.box(west, 41, east, 42) for west, east in ((0, 3), (9, 12.9), (9, 13.1), (20, 21))]
    means, covered = AreaMeans(polygons(*shapes), GRID).with_coverage(field)
    np.testing.assert_allclose(means, [2, 9.5, np.nan, np.nan])
    np.testing.assert_allclose(covered, [2 / 3, 1 / 3.9, 1 / 4.1, 0])
    with pytest.raises(IsoplethError, match="no area lies within"):
        AreaMeans(polygons(shapes[-1]), GRID)


@pytest.mark.parametrize(("centres", "west"), [(np.arange(0.5, 360), -1), (np.arange(-179.5, 180), 179)])
def test_an_area_may_cross_the_seam_of_a_global_grid(centres, west):
    grid = Grid(np.arange(-1.5, 2), centres)
    field = np.ones(grid.shape) * (np.arange(360) == 0)
    means, covered = AreaMeans(polygons(shapely.box(west, 0, west + 4, 1)), grid).with_coverage(field)
    assert (means.item(), covered.item()) == pytest.approx((0.25, 1))


@pytest.mark.parametrize("known_projection", [True, False])
@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson"])
def test_a_catchment_with_a_lake_in_another_projection(tmp_path, suffix, known_projection):
    grid = Grid(3.0e6 + 5e3 * np.arange(10), 4.3e6 + 5e3 * np.arange(10), pyproj.CRS(3035).to_wkt())
    if not known_projection:
        grid = Grid(np.arange(10.0), np.arange(10.0), centres=np.array([grid.latitude, grid.longitude]))
    x, y = pyproj.Transformer.from_crs(3035, 32632, always_xy=True).transform(4.322e6, 3.022e6)
    shape = shapely.Polygon([(x - 15e3, y - 9e3), (x + 16e3, y - 12e3), (x, y + 17e3)])
    shape -= shapely.Point(x, y).buffer(4e3)
    areas = read_polygons(write(tmp_path / f"a.{suffix}", [shape], "EPSG:32632", area=[1.5], name=["Möhne"]))
    dense = np.meshgrid(x + np.linspace(-18e3, 18e3, 400), y + np.linspace(-18e3, 18e3, 400))
    inside = shapely.contains_xy(shape, *dense)
    east, north = pyproj.Transformer.from_crs(32632, 3035, always_xy=True).transform(
        *(d[inside] for d in dense)
    )
    expected = FIELD[
        np.rint((north - 3.0e6) / 5e3).astype(int), np.rint((east - 4.3e6) / 5e3).astype(int)
    ].mean()
    assert list(areas.names) == ["Möhne"]
    assert AreaMeans(areas, grid)(FIELD) == pytest.approx([expected], abs=0.005)


def test_gauges_count_by_their_thiessen_polygons():
    gauges = Points(np.array(list("abcd"), object), np.zeros(4), np.array([0, 1, 1, 30.0]), np.zeros(4))
    means = AreaMeans(polygons(shapely.box(0.25, -0.1, 1.25, 0.1), shapely.box(14, 0, 15, 1)), gauges)
    values = np.array([[4, 0, 2, 99], [4, np.nan, np.nan, 99]])
    np.testing.assert_allclose(means(values), [[1.75, np.nan], [4, np.nan]], rtol=0.01)


def feature_file(path, *features):
    listed = [
        {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(shape)}
        for properties, shape in features
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": listed}))
    return path


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ({"name": "Aa", "gauge_id": "007"}, {"name": "Aa", "gauge_id": "008"}, ["007", "008"]),
        ({"AREA": 120, "HYBAS_ID": 2080000010}, {"AREA": 5, "HYBAS_ID": 3}, ["2080000010", "3"]),
        ({}, {}, ["0", "1"]),
    ],
)
def test_areas_are_named_by_a_field_that_tells_them_apart(tmp_path, first, second, names):
    box = shapely.box(0, 0, 1, 1)
    assert (
        list(read_polygons(feature_file(tmp_path / "a.geojson", (first, box), (second, box))).names) == names
    )


@pytest.mark.parametrize(
    ("shape", "cause"),
    [(shapely.Point(1, 1), "not a polygon"), (shapely.box(4e5, 5e6, 5e5, 6e6), "what coordinate system")],
)
def test_outlets_and_metres_without_a_system_are_refused(tmp_path, shape, cause):
    with pytest.raises(IsoplethError, match=cause):
        read_polygons(feature_file(tmp_path / "a.geojson", ({}, shape)))
    (tmp_path / "b.geojson").write_text("{")
    with pytest.raises(IsoplethError, match="cannot be read as GeoJSON"):
        read_polygons(tmp_path / "b.geojson")


def test_a_geopackage_may_hold_outlets_beside_its_catchments(tmp_path):
    write(tmp_path / "a.gpkg", [shapely.Point(1, 1)], "EPSG:4326", "outlets", name=["outlet"])
    write(tmp_path / "a.gpkg", [shapely.box(0, 0, 1, 1)], "EPSG:4326", "catchments", name=["basin"])
    assert list(read_polygons(tmp_path / "a.gpkg").names) == ["basin"]
