import os
import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import ndimage

from isopleth.config.simulate import AtmosphereSource
from isopleth.data.store import Store
from isopleth.simulate import dynamics
from isopleth.simulate.atmosphere import generate
from isopleth.simulate.plane import Noise, Plane, Upwind, block_mean
from isopleth.simulate.weather import GAS_CONSTANT, Weather

PAPER_LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]


def source(**settings):
    return AtmosphereSource(
        **{"kind": "atmosphere", "shape": (16, 16), "refinement": 1, "length": 8} | settings
    )


def series(weather):
    states = list(weather)
    return {name: np.stack([state[name] for state in states]) for name in states[0]}


def correlation(a, b):
    return np.corrcoef((a - a.mean(0)).ravel(), (b - b.mean(0)).ravel())[0, 1]


@pytest.fixture(scope="module")
def run():
    weather = Weather(source(shape=(32, 32), levels=[300, 490, 500, 510, 850], length=600))
    return weather.static() | series(weather)


@pytest.mark.parametrize(("wrap", "mode"), [(True, "grid-wrap"), (False, "nearest")])
def test_transport_matches_scipy(wrap, mode):
    random = np.random.default_rng(0)
    field, north, east = random.normal(0, 9, (3, 2, 7, 11)).astype(np.float32)
    rows, columns = np.indices((7, 11))
    expected = [
        ndimage.map_coordinates(field[k], [rows - north[k], columns - east[k]], order=1, mode=mode)
        for k in range(2)
    ]
    np.testing.assert_allclose(Upwind(north, east, (wrap, wrap))(field), expected, atol=1e-3)


def test_noise_has_unit_variance():
    noise = Noise.of_wavelength(Plane(20, 30, 1e5, 1e5), 1500e3)
    assert noise.fields(np.random.default_rng(0), 2000).var() == pytest.approx(1, rel=0.03)


def test_a_barotropic_wave_moves_west_at_rossbys_speed(monkeypatch):
    monkeypatch.setattr(dynamics, "WESTERLIES", np.zeros(3))
    monkeypatch.setattr(dynamics, "FRICTION", 0.0)
    plane = Plane(8, 32, 2e5, 2e5)
    to_vorticity, to_stream = (matrices[:, :, 0, 1] for matrices in dynamics._operators(plane, 3600))
    after = to_stream @ to_vorticity @ np.ones(3)
    np.testing.assert_allclose(after, np.exp(1j * dynamics.BETA / plane.kx[0, 1] * 3600), atol=1e-4)


def test_levels_are_in_hydrostatic_balance(run):
    thickness = run["z"][:, 1].astype(float) - run["z"][:, 3]
    np.testing.assert_allclose(thickness / (GAS_CONSTANT * np.log(510 / 490)), run["t"][:, 2], atol=0.1)


def test_winds_are_geostrophic(run):
    north, east = np.gradient(run["z"][:, 2], axis=(1, 2))
    assert correlation(run["u"][:, 2], -north) > 0.97
    assert correlation(run["v"][:, 2], east) > 0.97


def test_weather_has_memory_and_drifts_east(run):
    r = run["r"][:, 0]
    here, east, west = (correlation(r[:-1, :, 3:-3], r[1:, :, 3 + k : 29 + k]) for k in (0, 3, -3))
    assert east > here > max(west, 0.4)
    assert abs(correlation(r[:-60], r[60:])) < 0.1


def test_the_climate_is_steady(run):
    for name in ("t", "v", "r"):
        early, late = run[name][:300], run[name][300:]
        assert late.std(0).mean() == pytest.approx(early.std(0).mean(), rel=0.2)
        assert abs(late.mean() - early.mean()) < 0.2 * early.std(0).mean()


def test_rain_is_patchy_and_falls_from_humid_air(run):
    wet, humidity = run["tp"] > 0.1, run["r"][:, -1]
    assert run["tp"].min() == 0 and 0.05 < wet.mean() < 0.4
    assert humidity[wet].mean() > humidity[~wet].mean() + 15


def test_land_has_a_daily_cycle_and_mountains_are_cold(run):
    noon_less_midnight = run["t2m"][2::4].mean(0) - run["t2m"][0::4].mean(0)
    assert noon_less_midnight[run["lsm"] == 1].mean() > 4 > 1.5 > noon_less_midnight[run["lsm"] == 0].mean()
    assert run["orog"].max() > 1000
    across_rows = [field.T for field in (run["t2m"].mean(0), run["orog"])]
    assert correlation(*across_rows) < -0.9
    np.testing.assert_allclose(run["sp"] / run["msl"] * np.exp(run["orog"] / 8200), 1, atol=0.03)


@pytest.mark.parametrize(
    "settings",
    [
        {"region": (-90, 90, 0, 360), "shape": (8, 16)},
        {"region": (-60, -25, 170, 200), "step_hours": 24},
        {"region": (45, 45.5, 6, 7), "step_hours": 1},
        {"region": (80, 90, 0, 360), "shape": (4, 9), "step_hours": 3},
    ],
    ids=["global", "southern", "tiny", "polar"],
)
def test_any_domain_stays_physical(settings):
    fields = series(Weather(source(length=60, levels=[10, 500, 1050], **settings)))
    limits = {"t": (170, 330), "u": (-90, 90), "r": (0, 100.001), "msl": (9e4, 1.1e5), "tp": (0, 500)}
    for name, (low, high) in limits.items():
        assert low <= fields[name].min() and fields[name].max() <= high, name
    assert fields["v"].std() > 0.5


def test_stored_cells_are_means_of_finer_dynamics():
    coarse, fine = (next(iter(Weather(source(shape=(32 // k, 32 // k), refinement=k)))) for k in (4, 1))
    np.testing.assert_allclose(coarse["r"], fine["r"].reshape(3, 8, 4, 8, 4).mean((2, 4)), rtol=1e-5)
    np.testing.assert_array_equal(coarse["tp"], block_mean(fine["tp"], 4))


def test_the_store_holds_the_papers_channels(tmp_path):
    settings = {"region": (-90, 90, 0, 360), "start": "2021-03-01T03:00+03:00"}
    generate(source(levels=PAPER_LEVELS[::-1], **settings), tmp_path / "a.zarr")
    store = Store(tmp_path / "a.zarr")
    assert len(store.select(["z", "t", "u", "v", "r", "t2m", "u10", "v10", "msl", "tp"])) == 70
    assert store.grid.periodic and store.origin == "simulated" and set(store.static) == {"orog", "lsm"}
    assert store.calendar.text(store.times[-1]) == "2021-03-02 18:00"
    assert store.read(store.times, store.select(["z500"])).mean() / 9.81 == pytest.approx(5500, abs=200)


@pytest.mark.slow
def test_the_same_config_gives_the_same_bytes_on_any_number_of_threads(tmp_path):
    script = """
import sys
from pathlib import Path
from isopleth.config import simulate as config
from isopleth.data.store import Store
from isopleth.simulate import atmosphere, satellite, stations
out = Path(sys.argv[1])
atmosphere.generate(config.AtmosphereSource(kind="atmosphere", shape=(16, 16), length=6), out / "a")
satellite.generate(config.SimulatedSatelliteSource(kind="simulated_satellite", of="a"), Store(out / "a"), out / "b")
stations.generate(config.SimulatedStationSource(kind="simulated_stations", of="a"), Store(out / "a"), out / "c")
"""
    written = []
    for threads in ("1", "3"):
        out = tmp_path / threads
        variables = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED"], threads)
        subprocess.run([sys.executable, "-c", script, out], env=os.environ | variables, check=True)
        written.append(
            {file.relative_to(out): file.read_bytes() for file in out.rglob("*") if file.is_file()}
        )
    assert len(written[0]) > 20
    assert [name for name in written[0] | written[1] if written[0].get(name) != written[1].get(name)] == []


def test_a_longer_run_extends_a_shorter_and_a_seed_changes_it():
    short, long, other = (series(Weather(source(**s)))["t"] for s in ({"length": 3}, {}, {"seed": 1}))
    np.testing.assert_array_equal(short, long[:3])
    assert np.abs(long - other).mean() > 0.5


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"region": (60, 30, 0, 10)}, "south < north"),
        ({"region": (30, 60, 170, -170)}, "date line"),
        ({"levels": [500, 500]}, "twice"),
        ({"shape": (10**6, 10**6)}, "cells"),
        ({"start": 2020}, "whole date"),
    ],
)
def test_impossible_settings_are_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        source(**settings)
