"""The walks of docs/ that downscale, and what else their models must do with users' files."""

import contextlib
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from scipy.ndimage import gaussian_filter
from shapely.geometry import box, mapping
from studies import build
from typer.testing import CliRunner

import isopleth
from isopleth.cli.main import app
from isopleth.config.load import load_config
from isopleth.config.study import merged
from isopleth.downscaling.model import Downscaler
from isopleth.errors import IsoplethError
from isopleth.files import read_json

pytestmark = pytest.mark.slow


class Walker:
    """Follows the walks in docs/ in this process, on a small made-up country and with few steps."""

    STEPS = 2

    def __init__(self, home):
        self.home, self.folder, self.config, self.said = home, home, {}, []
        self.data = home / "data"
        self.data.mkdir()
        self.write_files()

    def write_files(self):
        days = xr.date_range("1994", "2000", inclusive="left")
        reanalysis = self.predictors(days[(days.month == 1) & days.year.isin([1994, 1995, 1996, 1999])], 0)
        reanalysis.to_netcdf(self.data / "reanalysis.nc")
        fine = reanalysis.interp(lat=np.arange(39.5, 45), lon=np.arange(1.5, 7))
        noise = gaussian_filter(np.random.default_rng(1).normal(size=(2, *fine.psl.shape)), (0, 0, 1, 1)) * 3
        observed = xr.Dataset(
            {
                "pr": ((101000 - fine.psl) / 200 + noise[0]).clip(0).assign_attrs(units="mm"),
                "tas": (fine.ta850 - 265 + noise[1] - 0.5 * fine.lon).assign_attrs(units="degC"),
            }
        )
        for field in observed.values():
            field.attrs.pop("standard_name", None)
        observed.where((fine.lat < 44) | (fine.lon > 3)).to_netcdf(self.data / "observed.nc")
        sites = pd.DataFrame(
            {"station": ["007", "B", "C"], "lat": [40.5, 41.5, 42.5], "lon": [2.5, 5.5, 3.5]}
        )
        sites.to_csv(self.data / "stations.csv", index=False)
        reports = observed.sel(sites.set_index("station").to_xarray()).to_dataframe()[["pr", "tas"]]
        reports.sample(frac=0.9, random_state=0).to_csv(self.data / "reports.csv")
        for name, year, warming in (("historical", 1995, 0), ("future", 2090, 3)):
            days = xr.date_range(f"{year}-01-01T12", periods=390, calendar="360_day", use_cftime=True)
            run = self.predictors(days[days.month == 1], 2, spacing=2.4)
            run.assign(ta850=run.ta850 + 5 + warming).to_netcdf(self.data / f"{name}.nc")

    @staticmethod
    def predictors(times, seed, spacing=3):
        axes = {"time": times, "lat": np.arange(38, 47.9, spacing), "lon": np.arange(0, 9.9, spacing)}
        draws = np.random.default_rng(seed).normal(size=(2, *map(len, axes.values())))
        waves = gaussian_filter(draws, (0, 1, 1, 1))
        waves /= waves.std()
        pressure = {"units": "Pa", "standard_name": "air_pressure_at_mean_sea_level"}
        fields = {
            "psl": (list(axes), 101000 + 800 * waves[0], pressure),
            "ta850": (list(axes), 275 + 3 * waves[1], {"units": "K", "standard_name": "air_temperature"}),
        }
        return xr.Dataset(fields, axes)

    def follow(self, page, heading):
        text = (Path(__file__).parents[2] / "docs" / page).read_text().replace("~/", f"{self.home}/")
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
            if language == "yaml":
                self.config = merged(self.config, yaml.safe_load(block))
                (self.folder / "config.yaml").write_text(yaml.safe_dump(self.config))
            elif language == "python":
                with contextlib.chdir(self.folder):
                    exec(block, {})
            for line in re.split(r"\n| && ", block.strip()) if language == "sh" else ():
                with contextlib.chdir(self.folder):
                    self._do(*shlex.split(line))

    def _do(self, program, *words):
        if program == "cd":
            self.folder /= words[0]
        elif words[0] == "run":
            config = load_config(Path("config.yaml"))
            short = {name: {"train": {"steps": self.STEPS, "tensorboard": False}} for name in config.models}
            build(config.changed({"models": short}), "evaluate", 1)
        else:
            result = CliRunner().invoke(app, words, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            self.said.append(result.output)

    def model(self, name="downscaler"):
        return self.folder / f"results/mine/models/{name}/model.safetensors"


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    walker = Walker(tmp_path_factory.mktemp("home"))
    walker.follow("downscaling.md", "A walk with a config of your own")
    walker.follow("projections.md", "A walk to a downscaled climate")
    return walker


@pytest.fixture(scope="module")
def week(walked):
    return xr.load_dataset(walked.data / "reanalysis.nc").isel(time=slice(-7, None))


@pytest.mark.parametrize("name", ["fine.nc", "mixture.nc"])
def test_members_differ_have_dry_days_and_leave_the_sea_missing(walked, name):
    fine, observed = (xr.load_dataset(path) for path in (walked.folder / name, walked.data / "observed.nc"))
    assert fine.tp.sizes == {"time": 124, "member": 5, "latitude": 6, "longitude": 6}
    for field in (fine.tp, fine.t2m):
        assert (field.isnull().values == observed.pr.isnull().values[:, None]).all()
    assert fine.tp.min() == 0 and fine.t2m.std("member").min() > 0
    assert np.nanmean(np.abs(fine.t2m.mean("member").values - 273.15 - observed.tas.values)) < 1.2


def test_the_command_gives_the_members_that_were_scored_and_csv_holds_those_of_the_grid(walked):
    fine, results = xr.load_dataset(walked.folder / "fine.nc"), walked.folder / "results/mine"
    scored = isopleth.open_store(results / "predictions/downscaler.zarr")
    assert scored.sizes["member"] == 20
    np.testing.assert_allclose(fine.t2m[-31:], scored.t2m[:, :5], atol=1e-3)
    sites = pd.read_csv(walked.folder / "sites.csv", dtype={"station": str}).query("station == '007'")
    np.testing.assert_allclose(sites.tp, fine.tp.sel(latitude=40.5, longitude=2.5).values.ravel(), atol=1e-4)
    assert "mixture" in str(read_json(results / "metrics.json")["models"]["downscaler"])


def test_gauges_with_gaps_are_predicted_under_their_ids(walked, week):
    found = pd.read_csv(walked.folder / "gauges.csv", dtype={"station": str}, parse_dates=["time"])
    assert len(found) == 124 * 5 * 3 and found[["tp", "t2m"]].notna().all(axis=None)
    reports = pd.read_csv(walked.data / "reports.csv", dtype={"station": str})
    reports["time"] = pd.to_datetime(reports.time, utc=True)
    pairs = found.groupby(["time", "station"], as_index=False).t2m.mean().merge(reports)
    assert len(pairs) == len(reports) and (pairs.t2m - 273.15 - pairs.tas).abs().mean() < 1.2
    assert sorted(isopleth.downscale(walked.model("at_gauges"), week).station.values) == ["007", "B", "C"]
    with pytest.raises(IsoplethError, match="its own stations"):
        isopleth.downscale(walked.model("at_gauges"), week, at=walked.data / "stations.csv")


def test_a_projection_loses_its_bias_and_keeps_its_change_and_its_calendar(walked):
    past, future, regression = (
        xr.load_dataset(walked.folder / f"{x}.nc") for x in ("past", "future", "regression")
    )
    observed = xr.load_dataset(walked.data / "observed.nc").tas.sel(time=slice("1996")).mean() + 273.15
    assert future.time.dt.calendar == "360_day" and future.time.dt.hour[0] == 12
    assert abs(past.t2m.mean() - observed) < 0.3  # of 5 K
    change = float(future.t2m.mean() - past.t2m.mean())
    assert change == pytest.approx(3, abs=0.4)
    assert float(regression.t2m.mean() - past.t2m.mean()) == pytest.approx(3, abs=0.4)
    assert float(re.search(r"t2m +(\S+) K", walked.said[-2])[1]) == pytest.approx(change, abs=0.1)
    assert re.search(r"t850 +- +\+3 K", walked.said[-2])
    marks = [(run.inputs_outside_training_range > 0).sum() for run in (past, future)]
    assert marks[0] < marks[1]
    with pytest.raises(IsoplethError, match="pass --historical"):
        isopleth.downscale(walked.model(), walked.data / "future.nc")


def test_more_members_leave_the_first_alone_and_need_no_more_memory(walked, week, monkeypatch):
    asked, predict = [], Downscaler.predict
    monkeypatch.setattr(Downscaler, "predict", lambda m, x: asked.append(len(x.members)) or predict(m, x))
    few, many, other = (
        isopleth.downscale(walked.model(), week, members=count, seed=seed).t2m
        for count, seed in ((2, 1), (100, 1), (2, 2))
    )
    assert many.sizes["member"] == 100 and max(asked) == 24
    np.testing.assert_allclose(many[:, :2], few, atol=1e-4)
    assert len(np.unique(many[0, :, 0, 0])) > 95 and abs(other - few).mean() > 0.1


def test_an_input_keeps_its_members(walked, week):
    both = xr.concat([week, week.assign(ta850=week.ta850 + 2)], "number").assign_coords(number=[3, 7])
    found = isopleth.downscale(walked.folder / "results/mine/fitted/downscaler/ridge.safetensors", both)
    assert found.member.values.tolist() == [3, 7]
    assert float(found.t2m.diff("member").mean()) == pytest.approx(2, abs=0.3)
    drawn = isopleth.downscale(walked.model(), both, members=2)
    assert drawn.input_member.values.tolist() == [3, 3, 7, 7]
    np.testing.assert_allclose(drawn.t2m[:, :2], isopleth.downscale(walked.model(), week, members=2).t2m)


def test_forecasts_keep_their_leads(walked, week):
    ridge = walked.folder / "results/mine/fitted/downscaler/ridge.safetensors"
    steps = pd.to_timedelta([1, 2, 3], "D")
    parts = [week.isel(time=slice(k, k + 3)).rename(time="step").assign_coords(step=steps) for k in (1, 2)]
    forecasts = xr.concat(parts, "time").assign_coords(time=week.time.values[:2])
    forecasts.time.attrs["standard_name"], forecasts.step.attrs["standard_name"] = (
        "forecast_reference_time",
        "forecast_period",
    )
    found = isopleth.downscale(ridge, forecasts)
    assert found.lead_hours.values.tolist() == [48, 72, 96]  # to the end of each day
    assert (found.time == forecasts.time).all()
    np.testing.assert_allclose(found.t2m[:, 1], isopleth.downscale(ridge, week).t2m[2:4], atol=1e-3)
    forecasts = forecasts.assign_coords(step=forecasts.step.copy(data=steps / 2))
    with pytest.raises(IsoplethError, match="Average each forecast"):
        isopleth.downscale(ridge, forecasts, settings={"input": {"every": "1d", "aggregate": "mean"}})


class CatchmentWalker(Walker):
    """Winters of noon instants and six gauges. The climate model has other names, daily means and 360 days."""

    STEPS = 60

    def write_files(self):
        noons = xr.date_range("2000-01-01T12", "2005-03-01")
        reanalysis = self.weather(noons[noons.month < 3], 0).rename(plev="level").assign_coords(level=[500])
        reanalysis.level.attrs["units"] = "hPa"
        reanalysis["z"] = (9.80665 * reanalysis.zg).assign_attrs(units="m2 s-2", standard_name="geopotential")
        reanalysis[["psl", "z"]].rename(psl="msl").to_netcdf(self.data / "reanalysis.nc")
        gauges = {"lat": [41, 41.3, 41.6] * 2, "lon": [3.0] * 3 + [3.6] * 3, "height": [200] * 3 + [900] * 3}
        gauges = pd.DataFrame(gauges, pd.Index([f"G{k}" for k in range(6)], name="station"))
        gauges.to_csv(self.data / "stations.csv")
        pressure = reanalysis.psl.interp(gauges[["lat", "lon"]].to_xarray()).to_pandas()
        noise = np.random.default_rng(1).normal(size=pressure.shape)
        self.rain = ((101000 - pressure) / 100 + noise).clip(lower=0) * (1 + gauges.height / 1000)
        self.rain.rename(index=lambda noon: noon.date()).round(1).to_csv(
            self.data / "precip.csv", index_label="date"
        )
        features = [
            {
                "type": "Feature",
                "properties": {"name": name},
                "geometry": mapping(box(west, 40.9, west + 0.4, 41.7)),
            }
            for name, west in (("Plain", 2.8), ("Hills", 3.4))
        ]
        (self.data / "catchments.geojson").write_text(
            json.dumps({"type": "FeatureCollection", "features": features})
        )
        for name, year, wetter in (("historical", 2000, 1), ("future", 2090, 1.2)):
            days = xr.date_range(f"{year}-01-01T12", periods=1800, calendar="360_day", use_cftime=True)
            run = self.weather(days[days.month < 3], 2, spacing=2.4)
            rate = wetter * (1 + (101000 - run.psl).clip(0) / 300) / 86400
            run["pr"] = rate.assign_attrs(units="kg m-2 s-1", standard_name="precipitation_flux")
            run["psl"] = run.psl.copy(data=run.psl + 600)
            for field in run.values():
                field.attrs["cell_methods"] = "time: mean"
            run.to_netcdf(self.data / f"{name}.nc")

    def weather(self, times, seed, spacing=3):
        fields = self.predictors(times, seed, spacing)
        height = (5500 + 20 * (fields.ta850 - 275)).expand_dims(plev=[50000.0], axis=1)
        height.plev.attrs["units"] = "Pa"
        height.attrs = {"units": "m", "standard_name": "geopotential_height"}
        return fields[["psl"]].assign(zg=height)


def test_gauges_and_a_climate_run_give_catchment_series(tmp_path):
    walker = CatchmentWalker(tmp_path)
    walker.follow("projections.md", "A walk to catchment series")
    past, future = (pd.read_csv(walker.folder / f"{name}.csv") for name in ("past", "future"))
    assert future.columns.tolist() == ["date", "member", "Plain", "Hills"]
    assert len(future) == 5 * 60 * 10 and "2090-02-30" in set(future.date)
    observed = walker.rain.loc[:"2003"].mean().to_numpy().reshape(2, 3).mean(1)
    means = [table[["Plain", "Hills"]].mean() for table in (past, future)]
    np.testing.assert_allclose(means[0], observed, rtol=0.1)
    np.testing.assert_allclose(means[1] / means[0], 1.2, atol=0.01)
    assert re.search(r"tp +\+20\.0% +\+20\.0%", (walker.folder / "future.change.txt").read_text())
