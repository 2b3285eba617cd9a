"""The forms of a model's output: areas, wide tables, the target's own units, GeoTIFF, and what CDO reads."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
import xarray as xr

import isopleth
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.prediction import Prediction
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel
from isopleth.model.output_form import OutputForm, write_blocks

GRID = Grid(np.arange(0.5, 3), np.arange(10.5, 14))
CHANNELS = (Channel.of("tp"), Channel.of("t2m", method="mean"))
VALUES = np.random.default_rng(0).uniform(1, 9, (3, 2, 2, 3, 4)) + np.reshape([0, 280], (2, 1, 1))
ORIGINALS = {"tp": ["pr", "kg m-2 s-1"], "t2m": ["Mean temp. (°C)", "degC"]}
SITES = Points(np.array(["007", "Mö"], object), np.array([1.0, 2]), np.array([11.0, 12]), np.zeros(2))


def write(out, domain=GRID, values=VALUES, calendar="standard", originals=ORIGINALS, **form):
    """Three days from 28 February, whose two members come one after the other."""
    calendar = Calendar(calendar)
    times = calendar.span("2021-02-28")[1] + DAY * np.arange(3)
    card = SimpleNamespace(channels=CHANNELS, reading={"target": {"originals": originals}})
    model = SimpleNamespace(card=card, path="model", notes=dict)
    blocks = (Prediction(domain, calendar, times, CHANNELS, values[:, k], members=(k,)) for k in range(2))
    write_blocks(
        out, model, domain, TimeAxis(calendar, times, DAY, "start"), blocks, OutputForm(**form), members=2
    )
    return out


@pytest.fixture
def areas(tmp_path):
    boxes = {"=Aa": (10, 0, 12, 1), "Coast": (13, 1, 15, 2)}
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": shapely.geometry.mapping(shapely.box(*box)),
        }
        for name, box in boxes.items()
    ]
    (tmp_path / "areas.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return tmp_path / "areas.geojson"


@pytest.mark.parametrize("suffix", ["nc", "zarr", "csv"])
def test_each_member_gets_its_means_over_areas(tmp_path, areas, caplog, suffix):
    out = write(tmp_path / f"out.{suffix}", over=areas)
    if suffix == "csv":
        result = pd.read_csv(out).set_index(["time", "member", "area"]).to_xarray()
    else:
        result = xr.load_dataset(out)
    np.testing.assert_allclose(result.tp[..., 0], VALUES[:, :, 0, 0, :2].mean(-1), rtol=1e-6)
    np.testing.assert_allclose(result.t2m.sel(area="Coast"), VALUES[:, :, 1, 1, 3], rtol=1e-6)
    np.testing.assert_allclose(result.covered_share[0, 0], [1, 0.5])
    assert "Coast (50%)" in caplog.text


def test_the_targets_own_names_and_units_are_read_back_as_they_were(tmp_path):
    out = write(tmp_path / "theirs.nc", as_target=True)
    result = xr.load_dataset(out)
    np.testing.assert_allclose(result.pr, VALUES[:, :, 0] / 86400, rtol=1e-6)
    np.testing.assert_allclose(result.Mean_temp, VALUES[:, :, 1] - 273.15, atol=1e-4)
    assert (result.pr.standard_name, result.pr.cell_methods) == ("precipitation_flux", "time: mean")
    ours = xr.load_dataset(write(tmp_path / "ours.nc")).isel(member=0, drop=True)
    errors = isopleth.score(result.isel(member=0, drop=True), ours).scores.query("metric == 'rmse'")
    assert len(errors) == 2 and errors.value.max() < 1e-4


@pytest.mark.parametrize(("calendar", "second_day"), [("standard", "2021-03-01"), ("360_day", "2021-02-29")])
def test_a_wide_table_has_plain_dates_and_a_column_for_each_area(tmp_path, areas, calendar, second_day):
    table = pd.read_csv(write(tmp_path / "out.csv", calendar=calendar, over=areas, wide=True))
    assert list(table) == ["date", "member", "variable", "units", "'=Aa", "Coast"]
    warmth = table.query("variable == 'Mean_temp' and member == 1")
    assert list(warmth.date)[:2] == ["2021-02-28", second_day] and set(warmth.units) == {"degC"}
    np.testing.assert_allclose(warmth.Coast, VALUES[:, 1, 1, 1, 3] - 273.15, atol=1e-3)


def test_one_variable_of_one_member_needs_only_its_dates(tmp_path):
    result = xr.load_dataset(write(tmp_path / "out.nc", SITES, VALUES[..., 0, :2]))
    table = isopleth.wide_table(result.drop_vars("t2m").isel(member=0))
    assert list(table) == ["date", "007", "Mö"]
    np.testing.assert_allclose(table["Mö"], VALUES[:, 0, 0, 0, 1], rtol=1e-6)


@pytest.mark.parametrize("crs", [None, "EPSG:27700"])
def test_a_geotiff_has_each_field_in_its_place(tmp_path, crs):
    rasterio = pytest.importorskip("rasterio")
    grid = Grid(1e5 * GRID.y, 1e4 * GRID.x, pyproj.CRS(crs).to_wkt()) if crs else GRID
    with rasterio.open(write(tmp_path / "out.tif", grid)) as file:
        band = file.descriptions.index("t2m 2021-03-01 member=1")
        [sampled] = file.sample([(grid.x[3], grid.y[0])])
        assert (file.count, file.units[band], file.crs.to_string()) == (12, "K", crs or "EPSG:4326")
    assert sampled[band] == pytest.approx(VALUES[1, 1, 1, 0, 3])


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("out.tif", {"domain": SITES}, "holds a grid"),
        ("out.tif", {"domain": Grid(np.array([0.0, 1, 3]), GRID.x)}, "evenly spaced"),
        ("out.nc", {"wide": True}, "must end in .csv"),
        ("out.csv", {"wide": True}, "only points"),
        ("out.nc", {"as_target": True, "originals": {}}, "does not record"),
    ],
)
def test_a_form_that_cannot_be_had_is_refused_before_any_prediction(tmp_path, name, options, cause):
    with pytest.raises(isopleth.IsoplethError, match=cause):
        write(tmp_path / name, values=None, **options)
    assert not list(tmp_path.iterdir())


def test_a_forecasts_time_is_labelled_as_its_start(tmp_path):
    times = np.array([0, 21600])
    forecast = Prediction(SITES, Calendar(), times, CHANNELS[1:], np.ones((2, 2, 2)), lead_hours=(6, 12))
    model = SimpleNamespace(card=SimpleNamespace(reading={}), notes=dict)
    write_blocks(tmp_path / "out.nc", model, SITES, TimeAxis(Calendar(), times), [forecast])
    with xr.open_dataset(tmp_path / "out.nc", decode_timedelta=False) as result:
        assert result.time.standard_name == "forecast_reference_time"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cdo"), reason="needs cdo on PATH")
def test_cdo_reads_every_variable_at_points(tmp_path):
    out = write(tmp_path / "out.nc", SITES, VALUES[..., 0, :2])
    for k, name in enumerate(["tp", "t2m"]):
        command = ["cdo", "-s", "outputf,%.4f,1", f"-selname,{name}", out]
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        np.testing.assert_allclose(
            np.array(printed.split(), float), VALUES[:, :, k, 0, :2].ravel(), atol=1e-3
        )
