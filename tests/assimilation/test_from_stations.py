"""Learning with no gridded truth, by the steps of docs/walk-assimilation.md; and from soundings."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fitted import baselines
from scipy.ndimage import gaussian_filter
from studies import build
from typer.testing import CliRunner

import isopleth
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.samples import open_training
from isopleth.cli.main import app
from isopleth.config.load import load_config
from isopleth.config.study import Config
from isopleth.files import read_json

pytestmark = pytest.mark.slow

WALK = (Path(__file__).parents[2] / "docs/walk-assimilation.md").read_text()
AXES = {"time": pd.date_range("2021-01-01", periods=24 * 12, freq="h")}
AXES |= {"latitude": 45 + np.arange(8) / 2, "longitude": np.arange(8) / 2}
SPANS = {"train": ("01", "08"), "validation": ("09", "10"), "test": ("11", "12")}
RNG = np.random.default_rng(0)


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", WALK, re.S)


def shell(line):
    words = [
        found
        for word in line.replace("\\", "").split()[1:]
        for found in [*map(str, Path().glob(word))] or [word]
    ]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def weather(t2m, msl):
    fields = gaussian_filter(RNG.normal(size=(2, 24 * 12, 8, 8)), (0, 0, 2, 2), mode="reflect")
    fields /= fields.std()
    return xr.Dataset({"t2m": ([*AXES], t2m * fields[0]), "msl": ([*AXES], msl * fields[1])}, AXES)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """The forecasts are 1 K too cold. Station S0 reads 2 K too high, and S1 is five times as noisy as the others."""
    folder, truth = tmp_path_factory.mktemp("service"), weather(4, 600)
    truth = truth.assign(t2m=truth.t2m + 280, msl=truth.msl + 1e5)
    forecasts = truth + weather(1.5, 200)
    forecasts = forecasts.assign(t2m=(forecasts.t2m - 1).assign_attrs(units="K"))
    forecasts.msl.attrs["units"] = "Pa"
    at = {axis: ("station", RNG.uniform(*AXES[axis][[0, -1]], 20)) for axis in ("latitude", "longitude")}
    table = truth.interp(at).assign_coords(station=[f"S{k}" for k in range(20)]).to_dataframe().reset_index()
    table["t2m"] += RNG.normal(0, np.where(table.station == "S1", 1, 0.2)) + 2 * (table.station == "S0")
    table["msl"] += RNG.normal(0, 20, len(table))
    with contextlib.chdir(folder):
        Path("archive").mkdir()
        forecasts.to_netcdf("archive/forecasts_2021.nc")
        (0 * truth.t2m[0]).drop_vars("time").assign_attrs(units="m").rename("orog").to_netcdf(
            "archive/terrain.nc"
        )
        table.assign(elevation=0).round({"t2m": 2, "msl": 0}).to_csv("archive/reports_2021.csv", index=False)
        Path("config.yaml").write_text(blocks("yaml")[0])
        splits = {
            name: {"start": f"2021-01-{a}", "end": f"2021-01-{b}", "stride": 1}
            for name, (a, b) in SPANS.items()
        }
        short = {
            "withhold": ["S2", "S3", "S4"],
            "train": {"steps": 4, "validate_every": 4, "tensorboard": False},
        }
        folders = {"data_dir": folder, "results_dir": folder / "results"}
        config = load_config(
            Path("config.yaml"), {"splits": splits, "models": {"analysis": short}, **folders}
        )
        build(config, "evaluate", threads=1)
    return config, truth, forecasts, table


def test_the_walk_ends_with_an_hourly_job_and_its_feedback(service, monkeypatch, capsys):
    config, truth, forecasts, table = service
    monkeypatch.chdir(config.data_dir)
    inspect, _, job = blocks("sh")
    shell(inspect)
    Path("latest").mkdir()
    Path("blacklist.txt").write_text("S5\n")
    forecasts.isel(time=slice(-3, None)).to_netcdf("latest/forecast.nc")
    table[table.time > "2021-01-12 21:00"].to_csv("latest/reports.csv", index=False)
    shell(job.split("\n", 1)[1].replace("$hour", hour := "2021-01-12T23:00"))
    analysis = xr.load_dataset(f"analyses/{hour}.nc")
    assert analysis.reports_used.values.tolist() == [19]
    for name in ("t2m", "msl"):
        assert abs(analysis[name] - truth[name]).mean() < 0.5 * abs(forecasts[name] - truth[name])[-1].mean()
    exec(blocks("python")[0], {})
    assert re.search(r"S5 +(t2m|msl) +blacklisted", capsys.readouterr().out)


def test_each_stations_bias_and_error_are_learnt(service):
    [network] = isopleth.load_model(service[0].layout.model("analysis")).card["observations"]["stations"][
        "networks"
    ]
    bias, error = (
        pd.Series(network[key]["t2m"], network["stations"]["station"]) for key in ("biases", "learned_errors")
    )
    assert (bias["S0"] - bias.median(), error["S1"]) == pytest.approx((2, 1), abs=0.25)
    # Among so few stations, some of the neighbours' error is taken for a station's own.
    assert 0.2 < error.median() < 0.3
    assert bias.drop("S0").std() < 0.2


def test_the_score_is_at_the_withheld_stations_without_their_reports(service):
    config, _, forecasts, table = service
    hidden, late = table.station.isin(["S2", "S3", "S4"]), table.time >= "2021-01-11"
    sites = table[hidden].drop_duplicates("station")[["station", "latitude", "longitude"]]
    found = isopleth.assimilate(
        config.layout.model("analysis"),
        forecasts,
        table[~hidden & late],
        at=sites,
        period=("2021-01-11", "2021"),
    )
    errors = (
        found.t2m.values - table[hidden & late].pivot(index="time", columns="station", values="t2m").values
    )
    scores = read_json(config.layout.metrics)["scores"]
    rmse = {r["method"]: r["value"] for r in scores if (r["metric"], r["variable"]) == ("rmse", "t2m")}
    # The exported model has learnt those stations too, so it is a little better there.
    assert 0.8 * rmse["model"] < np.sqrt(np.mean(errors**2)) < 1.02 * rmse["model"]
    assert max(rmse["model"], rmse["mos_oi"], rmse["oi"]) < 0.4 * rmse["background"]
    assert errors.std() == pytest.approx(float(found.t2m_spread.mean()), rel=0.6)


def test_no_member_of_the_network_learns_a_station_of_its_own_fold(service):
    task = open_training(service[0].runs()["analysis"])
    fold = task.data.withheld.fold
    assert set(task.data.truth.domain.station[fold == 0]) == {"S2", "S3", "S4"}
    for split in ("train", "validation"):
        batch = task.batch(split, np.arange(40), np.arange(40))
        in_fold = fold[batch.inputs["station"][:, 0, None]] == np.arange(5)[:, None]
        np.testing.assert_array_equal(batch.weights["mean"][:, 0] > 0, in_fold == (split == "validation"))
    reports = task.variables[0]
    assert (reports.neighbours.row != reports.rows[:, None]).all()
    assert task.record.times[-1] == task.data.times("validation")[-1]


def test_soundings_between_the_levels_correct_them(tmp_path):
    world = {
        "kind": "atmosphere",
        "shape": [10, 10],
        "levels": [300, 500, 850],
        "length": 120,
        "refinement": 1,
    }
    sondes = {
        "kind": "simulated_stations",
        "of": "world",
        "variables": ["t", "z"],
        "pressures": [320, 480, 800],
    }
    model = {"task": "assimilate", "target": "world", "background": "other", "observations": "sondes"}
    spans = {"train": ("01", "20"), "validation": ("21", "26"), "test": ("27", "30")}
    config = Config.checked(
        {
            **{"name": "s", "results_dir": tmp_path},
            "splits": {
                name: {"start": f"2020-01-{a}", "end": f"2020-01-{b}"} for name, (a, b) in spans.items()
            },
            "data": {"world": world, "other": world | {"seed": 1}, "sondes": sondes | {"count": 30}},
            "models": {"a": model | {"variables": ["t", "z"]}},
        }
    )
    build(config, "data")
    data, methods = AnalysisData(run := config.runs()["a"]), baselines(run)
    inputs, truth = data.feed.inputs(times := data.times("test")), data.target.read(times, data.channels)
    background, oi, mos_oi = (
        (methods[name].predict(inputs).mean() - truth).std((0, 2, 3))
        for name in ("background", "oi", "mos_oi")
    )
    assert len(oi) == 6 and (np.maximum(oi, mos_oi) < 0.7 * background).all()
