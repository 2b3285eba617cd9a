import hashlib
import json
import resource
import signal
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import isopleth
from isopleth import IsoplethError
from isopleth.cli.main import app
from isopleth.downscaling.model import Downscaler

pytestmark = pytest.mark.slow

TEST = {"time": slice("2020-01-21", "2020-01-25")}


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def coarse(tiny):
    return isopleth.open_store(tiny.store("state"))[["t2m", "tp"]].sel(TEST).load()


@pytest.fixture(scope="module")
def observed(tiny):
    reports = isopleth.open_store(tiny.store("stations"))
    return (
        isopleth.open_store(tiny.backgrounds("forecast", 1)).sel(TEST).load(),
        isopleth.open_store(tiny.store("satellite")).sel(TEST).load(),
        reports.to_dataframe().reset_index(drop=True),
    )


def assert_reproduces(result, tiny, model):
    expected = isopleth.open_store(tiny.prediction(model))
    assert set(result.data_vars) == set(expected.data_vars)
    xr.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("name", ["fine out.nc", "fine.zarr"])
def test_downscale_reproduces_the_workflow_from_files_as_users_have_them(tiny, coarse, tmp_path, name):
    theirs = coarse.isel(latitude=slice(None, None, -1)).rename(time="valid_time", t2m="tas")
    files = [tmp_path / "late.nc", tmp_path / "it's early.nc"]
    theirs.isel(valid_time=slice(8, None)).to_netcdf(files[0])
    theirs.isel(valid_time=slice(8)).to_netcdf(files[1])
    model = tmp_path / "model.safetensors"
    model.write_bytes(tiny.model("downscaler").read_bytes())
    command("downscale", model, "--input", *files, "--out", tmp_path / name)
    with xr.open_dataset(tmp_path / name) as result:
        assert_reproduces(result, tiny, "downscaler")
        assert result.attrs["model_sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()
        assert (result.t2m.units, result.t2m.standard_name) == ("K", "air_temperature")
    assert {path.name for path in tmp_path.iterdir()} == {name, model.name, *(file.name for file in files)}


def test_assimilate_reproduces_the_workflow_from_files(tiny, observed, tmp_path):
    background, images, reports = observed
    background.to_netcdf(tmp_path / "background.nc")
    images.to_netcdf(tmp_path / "images.nc")
    reports.to_csv(tmp_path / "reports.csv", index=False)
    command(
        *("assimilate", tiny.model("analysis"), "--background", tmp_path / "background.nc"),
        *("--observations", tmp_path / "reports.csv", tmp_path / "images.nc", "--out", tmp_path / "out.nc"),
    )
    with xr.open_dataset(tmp_path / "out.nc") as result:
        assert_reproduces(result, tiny, "analysis")


@pytest.mark.filterwarnings("error:Variable time")
def test_the_python_api_takes_and_gives_xarray(tiny, coarse, observed, tmp_path):
    assert_reproduces(isopleth.downscale(tiny.model("downscaler"), coarse), tiny, "downscaler")
    analysis = isopleth.assimilate(tiny.model("analysis"), observed[0], observed[1:])
    assert_reproduces(analysis, tiny, "analysis")
    analysis.to_netcdf(tmp_path / "saved.nc")
    without = isopleth.assimilate(tiny.model("analysis"), observed[0], [])
    assert not np.allclose(without.t, analysis.t, rtol=0, atol=1e-5)


def test_values_at_sites_are_the_grids_own_at_their_height(tiny, coarse, tmp_path):
    fine, terrain = (
        isopleth.open_store(tiny.prediction("downscaler")),
        isopleth.open_store(tiny.store("fine")).orog,
    )
    here = {"latitude": fine.latitude[5].item() + 0.2, "longitude": fine.longitude[7].item() - 0.3}
    rows = [
        f"{name},{here['latitude']},{here['longitude']},{terrain.interp(here).item() + up}"
        for name, up in [("007", 0), ("=A1", 1000)]
    ]
    (tmp_path / "sites.csv").write_text(
        "\n".join(["station,latitude,longitude,height", *rows, "far,-40,100,0"])
    )
    coarse.to_netcdf(tmp_path / "in.nc")
    command(
        "downscale",
        tiny.model("downscaler"),
        "--input",
        tmp_path / "in.nc",
        "--at",
        tmp_path / "sites.csv",
        "--out",
        tmp_path / "out.csv",
    )
    table = pd.read_csv(tmp_path / "out.csv", dtype={"station": str})
    assert list(table) == ["time", "station", "t2m", "tp"] and table.time[0] == "2020-01-21T00:00:00Z"
    assert table.station[:3].tolist() == ["007", "'=A1", "far"] and table.t2m[2::3].isna().all()
    np.testing.assert_allclose(table.t2m[::3], fine.t2m.interp(here), atol=1e-3)
    np.testing.assert_allclose(table.t2m[1::3], table.t2m[::3] - 6.5, atol=1e-3)
    points = isopleth.downscale(tiny.model("downscaler"), coarse, at=tmp_path / "sites.csv")
    np.testing.assert_allclose(points.t2m.sel(station="=A1"), table.t2m[1::3], rtol=1e-6)


def test_stores_are_inputs_too(tiny):
    stores = [tiny.store("stations"), tiny.store("satellite")]
    result = isopleth.assimilate(tiny.model("analysis"), tiny.backgrounds("forecast", 1), stores)
    assert_reproduces(result.sel(TEST), tiny, "analysis")


def test_settings_say_how_to_read_an_input(tiny, coarse):
    bare = coarse.assign(warmth=(coarse.t2m.astype(float) - 273.15).drop_attrs()).drop_vars("t2m")
    settings = {"input": {"variables": ["t2m=warmth", "tp"], "units": {"t2m": "degC"}}}
    assert_reproduces(
        isopleth.downscale(tiny.model("downscaler"), bare, settings=settings), tiny, "downscaler"
    )
    with pytest.raises(IsoplethError, match=r"settings.input.unit is not a known key. Did you mean 'units'"):
        isopleth.downscale(tiny.model("downscaler"), bare, settings={"input": {"unit": {}}})


def test_what_does_not_fit_is_refused_by_name(tiny, coarse, tmp_path):
    model = tiny.model("downscaler")
    coarse.isel(longitude=slice(None, None, 2)).to_netcdf(tmp_path / "sparse.nc")
    with pytest.raises(IsoplethError, match=r"sparse\.nc is on the wrong grid"):
        isopleth.downscale(model, tmp_path / "sparse.nc")
    with pytest.raises(IsoplethError, match="t2m"):
        isopleth.downscale(model, coarse.drop_vars("t2m"))
    with pytest.raises(IsoplethError, match="trained to downscale, so it cannot assimilate"):
        isopleth.assimilate(model, coarse, [])
    with pytest.raises(IsoplethError, match="not a whole model file"):
        isopleth.downscale(tmp_path / "sparse.nc", coarse)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "has format 99"),
        ({"task": "os"}, "unknown task"),
        ({"network": {"name": "custom", "path": "os:abort"}}, "If you trust that code"),
    ],
)
def test_a_model_file_chooses_no_code_and_states_its_format(tiny, coarse, tmp_path, change, message):
    with safe_open(tiny.model("downscaler"), "pt") as file:
        card = json.loads(file.metadata()["isopleth"]) | {"format": 1} | change
    del card["checksum"]
    save_file(load_file(tiny.model("downscaler")), tmp_path / "m.safetensors", {"isopleth": json.dumps(card)})
    with pytest.raises(IsoplethError, match=message):
        isopleth.downscale(tmp_path / "m.safetensors", coarse)


def test_a_model_with_a_stretch_of_zeros_is_refused(tiny, coarse, tmp_path):
    content = bytearray(tiny.model("downscaler").read_bytes())
    content[-9000:-1000] = bytes(8000)
    (tmp_path / "m.safetensors").write_bytes(content)
    with pytest.raises(IsoplethError, match="checksum is wrong"):
        isopleth.downscale(tmp_path / "m.safetensors", coarse)


def test_input_far_from_training_must_be_asked_for(tiny, coarse, tmp_path):
    coarse.assign(t2m=coarse.t2m.copy(data=coarse.t2m.values + 40)).to_netcdf(tmp_path / "hot.nc")
    words = [
        "downscale",
        tiny.model("downscaler"),
        "--input",
        tmp_path / "hot.nc",
        "--out",
        tmp_path / "out.nc",
    ]
    with pytest.raises(IsoplethError, match=r"hot.nc: t2m runs from .* --extrapolate"):
        command(*words)
    command(*words, "--extrapolate")


def test_an_output_never_replaces_an_input(tiny, coarse, tmp_path):
    coarse.to_netcdf(tmp_path / "in.nc")
    (tmp_path / "link.nc").symlink_to(tmp_path / "in.nc")
    for given, out in [("in.nc", "in.nc"), ("link.nc", "in.nc"), ("in.nc", "link.nc"), ("*.nc", "in.nc")]:
        with pytest.raises(IsoplethError, match="would write over the input"):
            command(
                "downscale",
                tiny.model("downscaler"),
                "--input",
                tmp_path / given,
                "--out",
                tmp_path / out,
                "--overwrite",
            )
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "link.nc"), coarse)


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_a_disk_that_fills_gives_one_message_and_leaves_nothing(tiny, tmp_path, name):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(IsoplethError, match=f"{name} was not written: File too large"):
            command(
                "downscale",
                tiny.model("downscaler"),
                "--input",
                tiny.store("state"),
                "--out",
                tmp_path / name,
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list(tmp_path.iterdir())


def test_the_callers_process_is_left_as_it_was(tiny, coarse):
    torch.set_flush_denormal(False)
    before = list(sys.path)
    isopleth.downscale(tiny.model("downscaler"), coarse)
    assert sys.path == before and sys.float_info.min / 2 > 0


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_an_output_is_replaced_only_when_asked_and_only_whole(tiny, tmp_path, monkeypatch, name):
    words = ["downscale", tiny.model("downscaler"), "--input", tiny.store("state"), "--out", tmp_path / name]
    command(*words)
    with pytest.raises(IsoplethError, match="already exists"):
        command(*words)
    command(*words, "--overwrite")
    before, predict = xr.load_dataset(tmp_path / name), Downscaler.predict

    def fail_late(self, inputs):
        if inputs.times[0] > np.datetime64("2020-01-02", "s").astype(int):
            raise MemoryError
        return predict(self, inputs)

    monkeypatch.setattr(Downscaler, "predict", fail_late)
    with pytest.raises(MemoryError):
        command(*words, "--overwrite")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / name), before)
    assert [path.name for path in tmp_path.iterdir()] == [name]
