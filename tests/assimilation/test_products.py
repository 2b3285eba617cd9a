"""Gridded products with gaps: in their own units, on other grids, and with several scenes in a window."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter
from studies import build

import isopleth
from isopleth import IsoplethError
from isopleth.assimilation.data import AnalysisData
from isopleth.config.study import Config

RNG = np.random.default_rng(0)
TIMES = pd.date_range("2021-01-02", periods=110, freq="7D").delete([20, 21, 60])
AXES = {"time": TIMES, "latitude": 40 + np.arange(8) / 2, "longitude": np.arange(12) / 2}
TEST = {"time": slice("2022-11", None)}


def noise(size):
    field = gaussian_filter(RNG.normal(size=(len(TIMES), 8, 12)), (0, 1.5, 1.5), mode="wrap")
    return xr.DataArray(size * field / field.std(), AXES)


def dataset(name, values, units):
    return values.astype("f4").assign_attrs(units=units).to_dataset(name=name)


def with_gaps(values):
    return values.where(RNG.random(values.shape) > 0.3)


BACKGROUND = 40 + noise(6)
TRUTH = BACKGROUND + noise(4)
# On a grid twice as fine, in units of its own, with an offset at each place.
FINE = TRUTH.reindex(
    latitude=39.875 + np.arange(16) / 4, longitude=np.arange(24) / 4 - 0.125, method="nearest"
)
ECHO = dataset("echo", with_gaps(-0.01 * FINE + RNG.normal(size=(16, 24)) / 50), "dB")
# On the model's grid, but only in the west; a scene 20 minutes early, a useless one on time, and a late one.
WEST = TRUTH.where(TRUTH.longitude < 3) + noise(1)
SCENES = [(WEST, -20), (WEST * 0 + noise(5), 0), (TRUTH, 15)]
GLOW = xr.concat([x.assign_coords(time=TIMES + pd.Timedelta(minutes=m)) for x, m in SCENES], "time")
GLOW = dataset("RAD", 3 * GLOW.sortby("time"), "W m-2")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("products")
    files = {"truth": dataset("ozone", TRUTH, "ppb"), "first": dataset("ozone", BACKGROUND, "ppb")}
    data = {}
    for name, fields in (files | {"echo": ECHO, "glow": GLOW}).items():
        fields.to_netcdf(folder / f"{name}.nc")
        data[name] = {"files": f"{name}.nc", "cell_methods": dict.fromkeys(fields, "point")}
    data["glow"] = {"files": "glow.nc", "variables": ["glow=RAD"]}
    model = {"task": "assimilate", "target": "truth", "background": "first", "observations": ["echo", "glow"]}
    model |= {"network": {"name": "fuxi_da", "width": 2, "detail": 2}, "control": False}
    model["train"] = {"steps": 2, "batch_size": 4, "learning_rate": 1e-4, "tensorboard": False}
    spans = {"train": ("2021", "2022-06"), "validation": ("2022-07", "2022-10"), "test": ("2022-11", "2023")}
    splits = {name: {"start": start, "end": end} for name, (start, end) in spans.items()}
    folders = {"data_dir": folder, "results_dir": folder}
    config = Config.checked({"name": "s", "splits": splits, "data": data, "models": {"a": model}, **folders})
    build(config, "predict", threads=1)
    return config


def left_of_the_error(config, observations, **where):
    analysis = isopleth.assimilate(
        config.layout.model("a"), dataset("ozone", BACKGROUND, "ppb").sel(TEST), observations
    )
    return float((analysis.ozone - TRUTH).sel(where).std() / 4), analysis


def test_scenes_are_frames_on_the_backgrounds_grid_and_a_late_one_is_not_read(config):
    products = AnalysisData(config.runs()["a"]).feed.observations["products"]
    assert [source.frames for source in products.sources] == [(0,), (-1200, 0)]
    images = products.images(TIMES[:3].as_unit("s").asi8)
    np.testing.assert_allclose(images[:, 0], ECHO.echo[:3].coarsen(latitude=2, longitude=2).mean(), atol=1e-3)
    np.testing.assert_allclose(images[:, 1], 3 * WEST[:3], rtol=1e-5)
    tile = products.tiles(TIMES[:2].as_unit("s").asi8, np.array([[0, 1], [3, 4]]), (4, 5))
    np.testing.assert_array_equal(tile[1], images[1, :, 3:7, 4:9])


def test_the_command_gives_what_was_scored_and_removes_most_of_the_error(config):
    left, analysis = left_of_the_error(config, [config.data_dir / "glow.nc", config.data_dir / "echo.nc"])
    assert left < 0.35 and analysis.product_cells_used.min() > 90
    np.testing.assert_allclose(
        analysis.ozone, isopleth.open_store(config.layout.prediction("a")).ozone, rtol=1e-5
    )


def test_a_product_that_is_not_given_is_missing(config, caplog):
    left, analysis = left_of_the_error(config, GLOW.sel(TEST), longitude=slice(2))
    assert left < 0.9 and (analysis.product_cells_used == 48).all() and "lack echo" in caplog.text
    left, analysis = left_of_the_error(config, dataset("echo", ECHO.echo * np.nan, "dB").sel(TEST))
    assert left == pytest.approx(1, abs=0.2) and not analysis.product_cells_used.any()


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        (dataset("echo", ECHO.echo, "m"), "echo"),
        (ECHO.assign_coords(longitude=ECHO.longitude + 90), "lies outside the background's"),
        (ECHO.rename(echo="other"), "holds nothing that the model can use"),
    ],
)
def test_a_product_that_does_not_fit_is_refused(config, observations, message):
    with pytest.raises(IsoplethError, match=message):
        left_of_the_error(config, observations.sel(TEST))
