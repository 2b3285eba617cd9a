"""From a target's own files to catchment series in its own units, through a whole study."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
import yaml
from scipy.ndimage import gaussian_filter
from studies import build
from typer.testing import CliRunner

import isopleth
from isopleth.cli.main import app
from isopleth.config.load import load_config
from isopleth.files import read_json
from isopleth.model.description import describe

CONFIG = {
    "name": "basins",
    "splits": {
        "train": {"start": "2021-01-01", "end": "2021-02-28"},
        "validation": {"start": "2021-03-01", "end": "2021-03-20"},
        "test": {"start": "2021-03-21", "end": "2021-04-30"},
    },
    "data": {
        "fine": {"files": "fine.nc", "stamp": "start"},
        "coarse": {"kind": "coarsened", "of": "fine", "factor": 4},
    },
    "models": {
        "downscaler": {
            "task": "downscale",
            "input": "coarse",
            "target": "fine",
            "network": {"name": "stencil", "width": 4},
            "train": {"steps": 2, "batch_size": 4, "tensorboard": False},
        }
    },
    "evaluation": {"areas": "basins.geojson", "bootstrap_samples": 100},
}


@pytest.mark.slow
def test_a_study_scores_its_catchments_and_delivers_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weather = gaussian_filter(np.random.default_rng(0).normal(size=(120, 16, 16)), (0, 3, 3))
    axes = {
        "time": pd.date_range("2021-01-01", periods=120),
        "lat": 45 + np.arange(16) / 8,
        "lon": np.arange(16) / 8,
    }
    about = {"units": "kg m-2 s-1", "standard_name": "precipitation_flux"}
    xr.DataArray(60 * weather.clip(min=0) / 86400, axes, name="pr", attrs=about).to_netcdf("fine.nc")
    basin = shapely.geometry.mapping(shapely.Point(1, 46).buffer(0.4))
    feature = {"type": "Feature", "properties": {"name": "Aa"}, "geometry": basin}
    (tmp_path / "basins.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(CONFIG))
    config = load_config(tmp_path / "config.yaml")
    build(config, "evaluate")

    model = config.layout.model("downscaler")
    card = describe(model)
    assert "over areas" in card and "ealistic in" in card
    coarse = isopleth.open_store(config.layout.store("coarse")).isel(time=slice(79, None))
    coarse.to_netcdf("coarse.nc")
    command = (
        f"downscale {model} --input coarse.nc --other-times --over basins.geojson --wide --out basins.csv"
    )
    assert CliRunner().invoke(app, command.split(), catch_exceptions=False).exit_code == 0
    table = pd.read_csv("basins.csv")
    assert (list(table), table.date[0]) == (["date", "Aa"], "2021-03-21")

    series = isopleth.downscale(model, coarse, over="basins.geojson", other_times=True)
    np.testing.assert_allclose(table.Aa * 86400, series.tp[:, 0], rtol=1e-4)
    scored = isopleth.score(series, "fine.nc", over="basins.geojson", stamp="start")
    [in_the_run] = read_json(config.layout.metrics)["areas"]
    assert scored.areas.value.item() == pytest.approx(in_the_run["value"], rel=1e-3)
