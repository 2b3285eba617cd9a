import subprocess
import sys

import numpy as np
import pytest
import yaml
from made import assert_same, load, save, weather
from typer.testing import CliRunner

from isopleth.cli.main import app
from isopleth.config.grids import GridSource
from isopleth.data.dataset import open_store
from isopleth.errors import IsoplethError


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output


def pasted(output):
    return yaml.safe_load(output[output.index("# To paste") :])["data"]


def test_ingest_takes_a_folder_and_negative_edges(tmp_path):
    folder = tmp_path / "it's [mine]"
    folder.mkdir()
    dataset = weather(freq="3h", name="warmth", units=None, mean=5)
    save(folder, dataset)
    options = [
        "--variables",
        "t2m=warmth",
        "--units",
        "t2m=degC",
        "--region",
        50,
        51,
        -2,
        -1,
        "--every",
        "6h",
    ]
    output = run("ingest", folder, *options, "--out", tmp_path / "out.zarr")
    expected = dataset.warmth[::2, :2, :2] + 273.15
    np.testing.assert_allclose(open_store(tmp_path / "out.zarr").t2m, expected, rtol=1e-6)
    row = f"warmth t2m (2 m temperature) degC to K (+273.15) not stated {float(expected.min()):.6g} to"
    assert row in " ".join(output.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--every", "often"], "every: 'often' is not a duration"),
        (["--region", 60, 40, 0, 1], "region: the order is south, north"),
        (["--units", "degC"], "--units takes NAME=VALUE"),
        (["--set", "tiles=8"], "Did you mean 'tile'"),
        (["--variables", "t2m", "t2m"], "listed twice"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(IsoplethError, match=message):
        run("ingest", *save(tmp_path, weather()), *options, "--out", tmp_path / "out.zarr")


@pytest.mark.slow
def test_a_refusal_is_one_line_without_a_traceback(tmp_path):
    (tmp_path / "era5.nc").write_text("<html>Sign in</html>")
    command = [
        sys.executable,
        "-c",
        "from isopleth.cli.main import main; main()",
        "ingest",
        "era5.nc",
        "--out",
        "x",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "era5.nc is a web page" in done.stderr


def test_inspect_shows_gaps_and_problems_and_a_block_that_works(tmp_path):
    days = [
        weather(day, name="tas", units="degC", mean=5, number=[0, 1]) for day in ("2020-01-01", "2020-01-03")
    ]
    files = save(tmp_path, *days)
    output = run("inspect", *files)
    assert sorted(tmp_path.iterdir()) == files
    for shown in (
        "tas",
        "degC",
        "3×4 cells",
        "8 times, every 6 h",
        "between 2020-01-01 18:00 and",
        "Which member",
    ):
        assert shown in output
    block = pasted(output)["fields"]
    assert GridSource(**block).member == 0
    assert load(tmp_path, *block["files"], **block).t2m.shape == (8, 3, 4)


def test_inspect_shows_what_it_can_of_files_that_do_not_merge(tmp_path):
    output = run("inspect", *save(tmp_path, weather(), weather(mean=290)))
    assert "disagree" in output
    assert "2020-01-01 00:00 to 2020-01-01 18:00" in output


def test_station_tables_go_through_the_same_commands(tmp_path):
    table = tmp_path / "reports.csv"
    table.write_text("when,station,lat,lon,t2m\n2020-01-01 01:00,A,50,1,5\n2020-01-01 01:00,B,51,1,-99\n")
    options = ["--units", "t2m=degC", "--set", "columns.time=when", "--set", "missing=-99"]
    options += ["--set", "time_zone=Europe/Paris"]
    assert pasted(run("inspect", table, *options))["stations"]["kind"] == "stations"
    run("ingest", table, *options, "--out", tmp_path / "out.zarr")
    found = open_store(tmp_path / "out.zarr")
    np.testing.assert_allclose(found.t2m, [278.15, np.nan])
    assert (found.time == np.datetime64("2020-01-01T00")).all()
    with pytest.raises(IsoplethError, match="regrid is not a known key"):
        run("ingest", table, "--regrid", "1", "--out", tmp_path / "out.zarr")
    with pytest.raises(IsoplethError, match="a store of each kind"):
        run("ingest", table, *save(tmp_path, weather()), "--out", tmp_path / "out.zarr")


@pytest.mark.parametrize(
    ("other", "lost"),
    [
        (weather(name="d2m"), "holds t2m"),
        (weather("2021-01-01"), "4 other times"),
        (weather(mean=285), "other values"),
        (weather(latitude=[1.0, 2.0]), "another grid"),
    ],
)
def test_an_unrelated_store_is_replaced_only_on_request(tmp_path, other, lost):
    (first, second), out = save(tmp_path, weather(), other), tmp_path / "out.zarr"
    run("ingest", first, "--out", out)
    with pytest.raises(IsoplethError, match=f"{lost}.*--overwrite"):
        run("ingest", second, "--out", out)
    assert_same(open_store(out).t2m, weather().t2m)
    assert not list(tmp_path.glob(".*"))
    run("ingest", second, "--out", out, "--overwrite")
    assert_same(*(next(iter(one.values())) for one in (open_store(out), other)))


def test_a_store_grows_and_follows_its_files_unasked(tmp_path):
    whole, out = weather(periods=8), tmp_path / "out.zarr"
    early, late, longer = save(tmp_path, whole.isel(time=[0, 1]), whole.isel(time=[2, 3]), whole)
    for files in ([early], [early, late], [longer]):
        run("ingest", *files, "--out", out)
    (whole + 1).to_netcdf(longer)
    run("ingest", longer, "--out", out)
    assert_same(open_store(out).t2m, whole.t2m + 1)


def test_a_store_of_reports_grows_but_loses_none_unasked(tmp_path):
    table, out = tmp_path / "reports.csv", tmp_path / "out.zarr"
    head = "time,station,lat,lon,t2m\n"
    first, second = "2020-01-01 00:00,A,50,1,280\n", "2020-01-02 00:00,A,50,1,281\n"
    for text in (head + first, head + first + second):
        table.write_text(text)
        run("ingest", table, "--out", out)
    table.write_text(head + second)
    for given, lost in ((table, "1 other reports"), (*save(tmp_path, weather()), "another kind")):
        with pytest.raises(IsoplethError, match=lost):
            run("ingest", given, "--out", out)
    assert open_store(out).sizes["report"] == 2


@pytest.mark.parametrize("out", ["data/in.zarr", "link", "data", "data/in.zarr/inner.zarr", "link/t2m"])
def test_an_input_is_never_written_over(tmp_path, out):
    weather().to_zarr(tmp_path / "data/in.zarr", consolidated=False)
    (tmp_path / "link").symlink_to(tmp_path / "data/in.zarr")
    with pytest.raises(IsoplethError, match="write over the input"):
        run("ingest", tmp_path / "data/in.zarr", "--out", tmp_path / out, "--overwrite")
