import shutil
import sys

import numpy as np
import pytest
import xarray as xr
import yaml

from isopleth.config.observations import SatelliteSource
from isopleth.data.calendar import Calendar
from isopleth.data.grid import Grid
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError
from isopleth.ingest import satellite

satpy = pytest.importorskip("satpy")

AMERICA = Grid(np.arange(10.0, 57, 2), np.arange(216.0, 317, 2))  # east of Greenwich; the scene's are west


def fields(path, grid=AMERICA, day="2017-07-11"):
    times = Calendar().seconds(np.array([f"{day}T12", f"{day}T18"], "datetime64[s]"))
    blocks = [np.zeros((2, 1, *grid.shape))]
    write_store(
        path, grid=grid, calendar=Calendar(), times=times, channels=[Channel.of("t2m")], blocks=blocks
    )
    return Store(path)


def source(**settings):
    return SatelliteSource(**{"reader": "abi_l1b", "bands": ["C08"], "on": "era5", "frames": [15]} | settings)


@pytest.fixture(scope="module")
def scene(real_data):
    return next((real_data / "formats").glob("OR_ABI*.nc"))


@pytest.fixture(scope="module")
def store(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("goes")
    settings = source(bands=["C08", "C13"], frames=[0, 15], max_zenith=90)
    satellite.ingest(settings, [scene], fields(folder / "fields.zarr"), folder / "goes.zarr")
    return Store(folder / "goes.zarr")


def test_cells_hold_the_mean_of_their_pixels(scene, store):
    image = satpy.Scene(filenames=[str(scene)], reader="abi_l1b")
    image.load(["C08"])
    longitude, latitude = image["C08"].attrs["area"].get_lonlats()
    place = (latitude.ravel(), longitude.ravel() % 360, [np.arange(9, 58, 2), np.arange(215, 318, 2)])
    count = np.histogram2d(*place)[0]
    total = np.histogram2d(*place, weights=image["C08"].values.ravel().astype(float))[0]

    cells = store.read(store.times[1:], store.select(["C08_f1"]))[0, 0]
    np.testing.assert_array_equal(np.isfinite(cells), count > 0)
    np.testing.assert_allclose(cells[count > 0], total[count > 0] / count[count > 0], atol=1e-3)
    assert np.nansum(cells * count) / count.sum() == pytest.approx(235.9, abs=0.05)


def test_what_was_not_seen_is_masked(store):
    assert [channel.name for channel in store.channels] == [
        "C08_f0",
        "C08_f1",
        "C13_f0",
        "C13_f1",
        "cos_zenith",
    ]
    assert store.header["notes"]["satellite"] == {"bands": ["C08", "C13"], "frame_minutes": [0, 15]}
    seen = np.isfinite(store.read(store.times))
    assert seen.any(axis=(2, 3)).tolist() == [[False] * 5, [False, True, False, False, True]]
    np.testing.assert_array_equal(seen[1, 1], seen[1, 4])


def test_zenith_angle_agrees_with_pyorbital(store):
    from pyorbital.orbital import get_observer_look

    ones = np.ones(AMERICA.shape)
    time = np.datetime64("2017-07-11T18:17")
    look = get_observer_look(
        -89.5 * ones, 0 * ones, 35786.023 * ones, time, AMERICA.longitude, AMERICA.latitude, 0 * ones
    )
    cosine = store.read(store.times[1:])[0, -1]
    seen = np.isfinite(cosine)
    np.testing.assert_allclose(np.rad2deg(np.arccos(cosine[seen])), 90 - look[1][seen], atol=0.01)


def test_cells_near_the_limb_are_masked(scene, store, tmp_path):
    satellite.ingest(source(max_zenith=45), [scene], fields(tmp_path / "fields.zarr"), tmp_path / "out.zarr")
    narrow, wide = (s.read(store.times[1:])[0] for s in (Store(tmp_path / "out.zarr"), store))
    np.testing.assert_array_equal(np.isfinite(narrow[0]), wide[-1] >= np.cos(np.pi / 4))
    assert 0 < np.isfinite(narrow[0]).sum() < np.isfinite(wide[1]).sum()


@pytest.mark.parametrize(
    ("settings", "where", "message"),
    [
        ({}, {"day": "2024-01-01"}, "scenes run from 2017-07-11 18:17"),
        ({"bands": ["C02"]}, {}, "'C02' is not an infrared band"),
        ({"reader": "ahi_hsd"}, {}, "Check `reader`"),
        ({"reader": "no_such"}, {}, "Check `reader`"),
        ({"reader": "../mine.yaml"}, {}, "not the name of one of satpy's readers"),
        ({}, {"grid": Grid(np.arange(40.0, 50), np.arange(0.0, 10))}, "right satellite"),
    ],
)
def test_refusals_leave_no_store(scene, tmp_path, settings, where, message):
    with pytest.raises(IsoplethError, match=message):
        satellite.ingest(
            source(**settings), [scene], fields(tmp_path / "f.zarr", **where), tmp_path / "out.zarr"
        )
    assert [path.name for path in tmp_path.iterdir()] == ["f.zarr"]


def test_a_truncated_scene_is_refused_by_name(scene, tmp_path):
    cut = shutil.copyfile(scene, tmp_path / scene.name)
    cut.write_bytes(cut.read_bytes()[:1_000_000])
    with pytest.raises(IsoplethError, match=scene.name):
        satellite.ingest(source(), [cut], fields(tmp_path / "f.zarr"), tmp_path / "out.zarr")


def test_each_cell_takes_the_nearest_scene_that_sees_it(tmp_path, monkeypatch):
    """The scenes are of four sectors on a map of 1° pixels: far away, the west, the west again, and the whole."""
    from pyresample import create_area_def

    on = fields(tmp_path / "fields.zarr", Grid(np.arange(30.5, 34), np.arange(-89.5, -84)))
    sectors = {200: (-60, -54), 210: (-90, -87), 220: (-90, -87), 230: (-90, -84)}
    scans = [satellite.Scan([str(kelvin)], on.times[0] + 900 + kelvin) for kelvin in sectors]
    orbit = {
        "satellite_actual_longitude": -75,
        "satellite_actual_latitude": 0,
        "satellite_actual_altitude": 3.6e7,
    }

    def images(scan, source):
        kelvin = int(scan.files[0])
        west, east = sectors[kelvin]
        area = create_area_def("sector", "EPSG:4326", area_extent=(west, 30, east, 34), resolution=1)
        yield 0, xr.DataArray(np.full(area.shape, kelvin), attrs={"area": area, "orbital_parameters": orbit})

    monkeypatch.setattr(satellite, "read_scans", lambda *_: scans)
    monkeypatch.setattr(satellite, "_images", images)
    satellite.ingest(source(tolerance_minutes=5), [], on, tmp_path / "out.zarr")
    image, cosine = Store(tmp_path / "out.zarr").read(on.times[:1])[0]
    assert image.tolist() == [[210, 210, 210, 230, 230, 230]] * 4
    assert np.isfinite(cosine).all()


def test_without_satpy_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "satpy", None)
    with pytest.raises(IsoplethError, match=r"isopleth\[satellite\]"):
        satellite.ingest(source(), ["scene.nc"], fields(tmp_path / "f.zarr"), tmp_path / "out.zarr")


def test_the_key_on_survives_yaml():
    assert SatelliteSource(**{"reader": "r", "bands": "b", "on": "era5"}) == SatelliteSource.model_validate(
        yaml.safe_load("{reader: r, bands: b, on: era5}")
    )
