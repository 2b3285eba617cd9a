import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from isopleth.config.simulate import AtmosphereSource, SimulatedSatelliteSource, SimulatedStationSource
from isopleth.data.calendar import Calendar
from isopleth.data.grid import Grid
from isopleth.data.report_store import read_all_reports
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError
from isopleth.ingest.coarsen import coarsen_grid
from isopleth.simulate import atmosphere, satellite, stations
from isopleth.simulate.radiance import BANDS, Imager, cos_zenith

LEVELS = np.arange(100.0, 1000, 25)
PERFECT = {"bias": 0, "noise": 0, "missing": 0, "max_zenith": 85}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    path = tmp_path_factory.mktemp("world") / "world.zarr"
    atmosphere.generate(AtmosphereSource(kind="atmosphere", shape=(24, 24), refinement=1, length=60), path)
    return Store(path)


@pytest.fixture
def images(world, tmp_path):
    def observe(**settings):
        source = SimulatedSatelliteSource(
            kind="simulated_satellite", of="world", **{"frames": [0]} | settings
        )
        satellite.generate(source, world, tmp_path / "satellite.zarr")
        store = Store(tmp_path / "satellite.zarr")
        return store, store.read(store.times)[:, :-1].reshape(60, 8, -1, *store.grid.shape)

    return observe


@pytest.fixture
def reports(world, tmp_path):
    def observe(of=world, **settings):
        source = SimulatedStationSource(kind="simulated_stations", of="world", **settings)
        stations.generate(source, of, tmp_path / "stations.zarr")
        return read_all_reports(tmp_path / "stations.zarr")

    return observe


def look(t, r, surface=288.0, slant=1.0):
    imager = Imager(LEVELS, np.full((1, 1), 1000.0), np.full((1, 1), slant), cloud=1.0)
    return imager(t[:, None, None], r[:, None, None], np.full((1, 1), surface))[:, 0, 0]


def test_an_isothermal_scene_has_that_temperature_in_every_band():
    humidity = np.random.default_rng(0).random(len(LEVELS))
    np.testing.assert_allclose(look(np.full(len(LEVELS), 260.0), humidity, 260.0), 260)


def test_bands_weigh_different_heights():
    t, r = np.full(len(LEVELS), 250.0), np.full(len(LEVELS), 0.5)
    weights = np.array([look(t + (level == LEVELS), r, 250) - 250 for level in LEVELS])
    np.testing.assert_allclose(LEVELS[(weights * LEVELS[:, None]).argmax(0)][1:4], [330, 450, 600], atol=25)
    assert weights[:, 5].sum() < 0.2 < 0.8 < weights[:, 7].sum()  # a window, and carbon dioxide


def test_moisture_a_slant_path_and_cloud_each_look_colder():
    t, r = 288 * (LEVELS / 1000) ** 0.19, np.full(len(LEVELS), 0.4)
    assert (look(t, r + 0.2) < look(t, r)).all() and (look(t, r, slant=2) < look(t, r)).all()
    overcast = np.where(LEVELS == 400, 1.0, r)
    assert look(t, overcast)[5] == pytest.approx(t[LEVELS == 400][0], abs=0.2)


def test_the_horizon_is_81_degrees_from_a_geostationary_satellite():
    np.testing.assert_allclose(
        cos_zenith(np.array([0, 81.3, 0]), np.array([0, 0, -81.3])), [1, 0, 0], atol=1e-3
    )


def test_pixels_are_averaged_onto_the_coarsened_grid(images, world):
    _, fine = images(frames=[-15, 30], **PERFECT)
    store, coarse = images(frames=[-15, 30], factor=3, **PERFECT)
    assert store.grid.matches(coarsen_grid(world.grid, 3))
    assert [channel.name for channel in store.channels[:3]] == ["ir0375_f0", "ir0375_f1", "wv0625_f0"]
    assert store.header["notes"]["satellite"]["frame_minutes"] == [-15, 30]
    np.testing.assert_allclose(coarse, fine.reshape(60, 8, 2, 8, 3, 8, 3).mean((4, 6)), rtol=1e-5)


def test_later_frames_move_towards_the_next_state(images):
    vapour = images(frames=[-120, 0, 120], **PERFECT)[1][:, 1]
    before, now, after = ((vapour[:-1, frame] - vapour[1:, 1]).std() for frame in range(3))
    assert after < now < before


def test_noise_bias_cloud_gaps_and_footprint_are_as_configured(images):
    _, clean = images(**PERFECT)
    noisy, biased, clear = (
        images(**PERFECT | change)[1] for change in ({"noise": 2}, {"bias": 1}, {"cloud": 0})
    )
    np.testing.assert_allclose(
        (noisy - clean).std((0, 2, 3, 4)), [2 * band.noise for band in BANDS], rtol=0.03
    )
    assert (biased - clean).std(0).max() < 1e-3 and np.abs(biased - clean).mean() > 0.3
    assert (clear - clean)[:, 5].max() > 20 and np.median(clear - clean) == 0
    assert np.isnan(images(**PERFECT | {"missing": 0.3})[1]).mean() == pytest.approx(0.3, abs=0.04)
    store, limited = images(**PERFECT | {"max_zenith": 55, "longitude": 0})
    beyond = cos_zenith(store.grid.latitude, store.grid.longitude) < np.cos(np.radians(55))
    assert 0.2 < beyond.mean() < 0.8 and (np.isnan(limited) == beyond).all()


@pytest.mark.parametrize(
    ("settings", "cause"), [({"factor": 5}, "does not divide"), ({"longitude": 180}, "sees none")]
)
def test_a_satellite_that_cannot_work_is_refused(images, tmp_path, settings, cause):
    with pytest.raises(IsoplethError, match=cause):
        images(**settings)
    assert not list(tmp_path.iterdir())


def test_perfect_stations_match_scipys_interpolation(reports, world):
    found = reports(count=30, variables=["t2m"], noise={"t2m": 0}, missing=0)
    field = world.read(world.times, world.select(["t2m"]))[:, 0]
    axes, places = (world.grid.y, world.grid.x), np.stack([found.latitude, found.longitude], 1)
    expected = RegularGridInterpolator((world.times, *axes), field)(np.column_stack([found.time, places]))
    assert len(found) == 30 * 60
    np.testing.assert_allclose(found.values[:, 0], expected, atol=1e-3)
    np.testing.assert_allclose(
        found.height, RegularGridInterpolator(axes, world.static["orog"])(places), atol=0.1
    )


def test_station_errors_and_gaps_are_as_configured(reports):
    exact = reports(count=200, noise={"t2m": 0, "msl": 0}, missing=0.25)
    assert len(exact) == pytest.approx(0.75 * 200 * 60, rel=0.02)
    noisy = reports(count=200, missing=0.25)
    np.testing.assert_allclose((noisy.values - exact.values).std(0), [1, 50], rtol=0.03)
    assert (noisy.errors == [1, 50]).all()
    errors = (reports(count=200, missing=0.25, gross=0.05).values - exact.values) / [1, 50]
    assert (np.abs(errors) > 9).mean() == pytest.approx(0.05, abs=0.01)
    shift = (reports(count=200, missing=0.25, bias=0.5).values - noisy.values)[:, 0]
    assert shift.std() == pytest.approx(0.5, rel=0.15) and shift[noisy.station == "S0001"].std() < 1e-3


def test_stations_measure_any_source_even_a_global_one_without_terrain(reports, tmp_path):
    grid = Grid(np.arange(-85.0, 90, 10), np.arange(0.0, 360, 10))
    field = np.cos(np.radians(grid.longitude))[None, None]
    store = {"grid": grid, "calendar": Calendar("360_day"), "times": np.array([0]), "blocks": [field]}
    write_store(tmp_path / "own.zarr", channels=[Channel("ozone", units="1")], **store)
    with pytest.raises(IsoplethError, match="no usual error for ozone"):
        reports(Store(tmp_path / "own.zarr"), variables="ozone")
    found = reports(Store(tmp_path / "own.zarr"), count=2000, variables="ozone", noise={"ozone": 0})
    np.testing.assert_allclose(found.values[:, 0], np.cos(np.radians(found.longitude)), atol=0.005)
    assert np.isnan(found.height).all() and found.calendar.name == "360_day"
    assert (np.abs(found.latitude) < 30).mean() == pytest.approx(0.5, abs=0.04)


def test_noise_for_a_variable_that_is_not_reported_is_refused(reports):
    with pytest.raises(IsoplethError, match="Did you mean 't2m'"):
        reports(noise={"t2": 1})
