import numpy as np
import pyproj
import pytest
import xarray as xr
from scipy.interpolate import RegularGridInterpolator

from isopleth.config.sources import CoarsenedSource
from isopleth.data.calendar import Calendar
from isopleth.data.grid import Grid
from isopleth.data.regrid import bilinear, block_means, coarsen_grid, conservative
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError
from isopleth.ingest.coarsen import coarsen

LAEA = pyproj.CRS("EPSG:3035").to_wkt()


def noise(grid, *leading):
    return np.random.default_rng(0).random((*leading, *grid.shape))


def globe(rows, columns, west=0.0):
    return Grid(-90 + (np.arange(rows) + 0.5) * 180 / rows, west + np.arange(columns) * 360 / columns)


def projected(cells, metres):
    axis = (np.arange(cells) + 0.5) * metres
    return Grid(3e6 + axis, 4.3e6 + axis, LAEA)


def test_bilinear_agrees_with_scipy():
    source, target = (
        Grid(np.arange(40.0, 50), np.arange(-5.0, 7)),
        Grid(np.arange(41, 48, 0.3), np.arange(-4, 5, 0.7)),
    )
    field = noise(source)
    expected = RegularGridInterpolator((source.y, source.x), field)((target.latitude, target.longitude))
    np.testing.assert_allclose(bilinear(source, target)(field), expected, atol=1e-12)


def test_bilinear_wraps_round_the_globe_and_is_missing_outside_a_region():
    source = globe(4, 8)
    field = noise(source)
    found = bilinear(source, Grid(source.y, np.array([-22.5, 0.0])))(field)
    np.testing.assert_allclose(found[:, 0], (field[:, 0] + field[:, -1]) / 2)
    regridder = bilinear(source.crop(slice(None), slice(4)), source)
    assert regridder.covered[0].tolist() == [True] * 4 + [False] * 4
    assert np.isnan(regridder(field[:, :4])[:, 4:]).all()


def test_bilinear_onto_a_projected_grid_keeps_a_plane():
    source, target = Grid(np.arange(45.0, 56), np.arange(5.0, 18)), projected(10, 2e4)
    found = bilinear(source, target)(2 * source.latitude - source.longitude)
    np.testing.assert_allclose(found, 2 * target.latitude - target.longitude, atol=5e-3)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (globe(18, 36), globe(7, 11, west=-170)),
        (globe(7, 11), globe(18, 36)),
        (projected(21, 1e4), projected(10, 2.1e4)),
    ],
)
def test_conservative_keeps_the_area_total(source, target):
    field = noise(source, 2)
    found = conservative(source, target)(field)
    np.testing.assert_allclose(
        (found * target.area).sum((1, 2)), (field * source.area).sum((1, 2)), rtol=1e-4
    )


@pytest.mark.parametrize("degrees", [0.05, 0.4])
def test_conservative_keeps_a_shower_across_projections(degrees):
    source, target = Grid(np.arange(48, 55, degrees), np.arange(7, 16, degrees)), projected(16, 2e4)
    shower = (np.hypot(source.latitude - 51.5, source.longitude - 12) < 0.7).astype(float)
    found = conservative(source, target)(shower)
    assert (found * target.area).sum() == pytest.approx((shower * source.area).sum(), rel=0.01)
    assert found.min() == 0


def test_block_means_start_in_the_north_west_and_skip_missing_cells():
    grid = Grid(np.arange(50.0, 59), np.arange(11.0))
    field = noise(grid)
    field[1, 0] = field[5:, 4:8] = np.nan
    data = xr.DataArray(field, {"y": grid.y, "x": grid.x})[::-1]
    weights = np.cos(np.deg2rad(data.y)) * data.notnull()
    sums, totals = (x.coarsen(y=4, x=4, boundary="trim").sum()[::-1] for x in (data * weights, weights))
    np.testing.assert_allclose(block_means(field, grid, 4), sums / totals)
    np.testing.assert_allclose(coarsen_grid(grid, 4).y, sums.y)
    np.testing.assert_allclose(conservative(grid, coarsen_grid(grid, 4))(field), sums / totals)


def test_a_curvilinear_grid_is_coarsened_to_its_blocks_centres():
    known = projected(12, 1e4)
    grid = Grid(np.arange(12.0), np.arange(12.0), centres=np.stack([known.latitude, known.longitude]))
    assert coarsen_grid(grid, 3).matches(coarsen_grid(known, 3))


def test_the_coarsened_store_says_what_it_is(tmp_path):
    grid = Grid(np.arange(40.0, 52), np.arange(16.0))
    values = np.random.default_rng(0).random((3, 2, *grid.shape), np.float32)
    fields = {"tp": values[:, 1]}
    height = 1000 * values[0, 0]
    write_store(
        tmp_path / "fine.zarr",
        grid=grid,
        calendar=Calendar(),
        times=3600 * np.arange(3),
        channels=[Channel.of("t2m"), Channel.of("tp")],
        blocks=[values],
        static={Channel.of("orog"): height},
    )
    fine = Store(tmp_path / "fine.zarr")
    source = {"kind": "coarsened", "of": "fine"}
    coarsen(CoarsenedSource(**source, factor=4, variables=["tp", "orog"]), fine, tmp_path / "out.zarr")
    store = Store(tmp_path / "out.zarr")
    assert (store.origin, store.step, store.channels) == ("coarsened", fine.step, fine.select(["tp"]))
    np.testing.assert_allclose(store.read(store.times)[:, 0], block_means(fields["tp"], grid, 4), rtol=1e-5)
    np.testing.assert_allclose(store.static["orog"], block_means(height, grid, 4), rtol=1e-5)
    with pytest.raises(IsoplethError, match="Lower `factor`"):
        coarsen(CoarsenedSource(**source, factor=7), fine, tmp_path / "none.zarr")
