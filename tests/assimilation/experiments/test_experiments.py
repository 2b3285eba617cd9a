"""Cycling, withheld stations and diagnostics: on a small generated study, with methods whose answers are known."""

import json
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from fitted import plain, reports_of
from studies import build

from isopleth.assimilation.cycler import Cycler
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.experiments import withheld
from isopleth.assimilation.experiments.cycle_tuning import Damped, Trial, retune
from isopleth.assimilation.experiments.experiment import open_methods
from isopleth.assimilation.experiments.increments import satellite_increments, station_increments
from isopleth.assimilation.experiments.sensitivity import withhold
from isopleth.config.evaluation import Evaluation
from isopleth.config.study import Config
from isopleth.data.climatology import Climatology
from isopleth.data.prediction_files import PredictionStore
from isopleth.data.regrid import bilinear
from isopleth.data.series import some_of
from isopleth.errors import IsoplethError
from isopleth.forecasting.frozen import open_forecaster
from isopleth.model.saved import load_model

pytestmark = pytest.mark.slow

STUDY = {
    "name": "small",
    "splits": {
        "train": {"start": "2020-02-15", "end": "2020-03-14"},
        "validation": {"start": "2020-03-16", "end": "2020-03-25"},
        "test": {"start": "2020-03-27", "end": "2020-04-05", "exclude": ["2020-04-03"]},
    },
    "data": {
        "world": {
            "kind": "atmosphere",
            "shape": [12, 12],
            "levels": [500],
            "start": "2020-02-15",
            "length": 204,
            "refinement": 1,
        },
        "stations": {"kind": "simulated_stations", "of": "world", "count": 20},
        "others": {
            "kind": "simulated_stations",
            "of": "world",
            "count": 9,
            "seed": 1,
            "variables": ["msl", "u10"],
        },
        "satellite": {"kind": "simulated_satellite", "of": "world", "frames": [0], "max_zenith": 55},
    },
    "models": {
        "forecast": {
            "task": "forecast",
            "data": "world",
            "variables": ["r", "t2m", "msl"],
            "network": {"name": "unet", "width": 4, "depth": 1},
            "train": {"steps": 3, "batch_size": 2, "validate_every": 3},
        },
        "analysis": {
            "task": "assimilate",
            "target": "world",
            "variables": ["r", "t2m", "msl"],
            "background": "forecast",
            "forecast": "forecast",
            "lead_steps": 2,
            "observations": ["stations", "satellite"],
            "network": {"name": "covariance", "width": 4},
            "history": [1, 2],
            "train": {"steps": 3, "batch_size": 4, "validate_every": 3},
            "cycling": {"validation_times": 4},
            "withheld": {"observations": "others", "folds": 3},
            "diagnostics": {"times": 8, "shares": [0, 0.5, 1], "folds": 2},
        },
    },
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = Config.checked(STUDY | {"results_dir": str(tmp_path_factory.mktemp("results"))}, "")
    build(config, through="diagnostics", threads=1)
    return config.runs()["analysis"]


@pytest.fixture(scope="module")
def data(run):
    return AnalysisData(run)


@pytest.fixture(scope="module")
def methods(data):
    return open_methods(data)


def images(inputs):
    return inputs.observations["satellite"].images(inputs.times)


def result(run, name):
    return json.loads((run.layout.experiment("analysis", name) / "result.json").read_text())


def row(rows, **wanted):
    (found,) = [one for one in rows if wanted.items() <= one.items()]
    return found


@dataclass
class Adds:
    """A method that adds a constant to its background, and keeps what it was given."""

    channels: tuple
    constant: float
    seen: list = field(default_factory=list)

    def predict(self, inputs):
        self.seen.append(inputs)
        return inputs.prediction(self.channels, inputs.fields + np.float32(self.constant))

    def predict_at(self, inputs, sites):
        found = self.predict(inputs)
        return replace(found, domain=sites, values=bilinear(inputs.grid, sites)(found.values))


def test_a_cycle_sees_only_its_own_past_and_no_later_report(data):
    method, start = Adds(data.feed.channels, 1), data.times("test")[:1]
    list(Cycler(data.feed, Adds(data.channels, 10), data.step).run(method, start, 4))
    first, last = data.feed.inputs(start).fields, method.seen[-1]
    np.testing.assert_allclose((last.fields - first)[:, 1:], 33, atol=0.05)
    np.testing.assert_allclose(last.extra["earlier"][0, 0, 1:] - first[0, 1:], 22, atol=0.05)
    np.testing.assert_allclose(last.extra["earlier"][0, 1, 1:] - first[0, 1:], 11, atol=0.05)
    assert np.isnan(method.seen[0].extra["earlier"]).all()
    assert (reports_of(last).time.min(), reports_of(last).time.max()) == (
        start + data.step,
        start + 3 * data.step,
    )
    np.testing.assert_array_equal(images(last), data.feed.observations["satellite"].images(last.times))


@pytest.mark.parametrize("growth", [np.nan, np.inf, 1e4])
def test_a_cycle_that_diverges_is_refused_with_its_time(data, growth):
    cycler = Cycler(data.feed, Adds(data.channels, growth), data.step)
    with pytest.raises(IsoplethError, match="diverged at 2020-03-27 06:00"):
        list(cycler.run(Adds(data.feed.channels, 0), data.times("test")[:1], 3))


def test_a_cycle_that_is_only_scored_goes_on_from_the_limits(data):
    cycler = Cycler(data.feed, Adds(data.channels, 1e4), data.step, stops_at_limits=False)
    assert len(list(cycler.run(Adds(data.feed.channels, 0), data.times("test")[:1], 3))) == 3


@pytest.mark.parametrize(("name", "method"), [("model", "model"), ("free_run", "background")])
def test_each_written_analysis_starts_from_the_forecast_of_the_one_before(run, data, methods, name, method):
    written = PredictionStore(run.layout.experiment("analysis", "cycling") / f"{name}.zarr")
    assert len(written.times) == 36  # ten days, less the excluded one
    times, forecast = written.times[:4], open_forecaster(run, 1)
    backgrounds = forecast.predict(
        replace(data.feed.inputs(times[:3]), fields=written.read(times[:3]).mean())
    ).mean()
    inputs = data.feed.inputs(times[3:])
    inputs = replace(
        inputs, fields=backgrounds[2:], extra=inputs.extra | {"earlier": backgrounds[None, [1, 0]]}
    )
    np.testing.assert_allclose(
        methods[method].predict(inputs).mean(), written.read(times[3:]).mean(), rtol=1e-6
    )


def test_quarters_agree_with_xarray_and_with_the_metrics(run, data):
    cycled = xr.open_zarr(run.layout.experiment("analysis", "cycling") / "oi.zarr", chunks=None)["msl"]
    error = cycled - data.truth.read(data.times("test"), data.truth.select(["msl"]))[:, 0]
    squares = (error**2).weighted(np.cos(np.deg2rad(error.latitude))).mean(["latitude", "longitude"])
    rows = result(run, "cycling")["tables"][0]["rows"]
    for quarter, expected in zip(
        ("2020 Q1", "2020 Q2"), squares.groupby("time.quarter").mean() ** 0.5, strict=True
    ):
        oi, model = (row(rows, quarter=quarter, variable="msl", method=name) for name in ("oi", "model"))
        assert oi["rmse"] == pytest.approx(float(expected), rel=1e-4)
        assert oi["change"] == pytest.approx(model["rmse"] / oi["rmse"] - 1, abs=1e-4)
    scores = json.loads(run.layout.metrics.read_text())["scores"]
    whole = row(scores, model="analysis.cycling", method="oi", variable="msl", metric="rmse")
    assert whole["value"] == pytest.approx(float(squares.mean() ** 0.5), rel=1e-4)


def test_experiments_follow_the_evaluation_settings(run, tmp_path):
    withheld.apply(run, tmp_path, Evaluation(block_hours=6))
    before, after = (
        row(found["tables"][0]["rows"], method="oi")
        for found in (result(run, "withheld"), json.loads((tmp_path / "result.json").read_text()))
    )
    assert before["change"] == after["change"] and before["high"] != after["high"]


def test_tuning_recovers_a_spoilt_interpolation_on_validation_times(run, data, methods):
    trial = Trial.of(data, Cycler(data.feed, open_forecaster(run, 1), data.step), 4)
    assert np.isin(
        trial.starts[:, None] + data.step * np.arange(trial.length), data.times("validation")
    ).all()
    good = methods["oi"]
    spoilt = good.changed(
        stretch=good.state["start.stretch"] / 3, inflation=good.state["start.inflation"] / 30
    )
    tuned = retune(spoilt, trial)
    assert (trial(tuned)[0] < 0.9 * trial(spoilt)[0])[1:].all()
    assert (trial(tuned)[0] < 1.05 * trial(good)[0])[1:].all()


def test_damping_shrinks_the_departure_from_the_training_climate(run, data, methods):
    tuned = Damped(
        methods["oi"].changed(gain=np.zeros(3)),
        Climatology.load(run.fitted("climatology")),
        *np.zeros((3, 3)),
    )
    inputs = replace(data.feed.inputs(data.times("test")[:4]), observations={})
    kept, half, climate = (
        tuned.changed("relaxation", np.full(3, by)).predict(inputs).mean() for by in (0, 0.5, 1)
    )
    np.testing.assert_allclose(kept, inputs.fields, rtol=1e-6)
    np.testing.assert_allclose(half, (kept + climate) / 2, rtol=1e-6)
    trained_on = data.truth.read(data.times("train"), data.feed.channels)
    np.testing.assert_allclose(climate.mean(0)[1:], trained_on.mean(0, np.float64)[1:], rtol=3e-4)


def test_each_station_is_withheld_once_at_all_times(data):
    spy, times = Adds(data.feed.channels, 0), data.times("test")[:4]
    methods = {"model": Adds(data.feed.channels, 1000), "background": spy}
    rows = withheld.score_withheld(
        methods, data.feed, data, withheld.verifying(data.feed, data, times), 4, Evaluation()
    )[1][0]["rows"]
    everyone = set(reports_of(data.feed.inputs(times)).station)
    absent = [inputs.observations["stations"].blacklist for inputs in spy.seen]
    assert sorted(name for group in absent for name in group) == sorted(everyone)
    assert [len(group) for group in absent] == [5] * 4

    reports = reports_of(data.feed).between(times[0], times[-1])
    msl = reports.values[:, [channel.name for channel in reports.channels].index("msl")]
    background = xr.DataArray(
        data.feed.store.read(times, data.truth.select(["msl"]))[:, 0].astype(float),
        {"time": times, "y": data.grid.y, "x": data.grid.x},
    )
    y, x = (
        np.clip(at, axis[0], axis[-1])
        for at, axis in ((reports.latitude, data.grid.y), (reports.longitude, data.grid.x))
    )
    miss = background.interp(time=("n", reports.time), y=("n", y), x=("n", x)).values - msl
    found = row(rows, variable="msl", method="background")
    assert found["reports"] == np.isfinite(msl).sum()
    assert found["rmse"] == pytest.approx(np.sqrt(np.nanmean(miss**2)), rel=1e-4)
    assert row(rows, variable="msl", method="model")["bias"] == pytest.approx(
        np.nanmean(miss) + 1000, rel=1e-4
    )


def test_other_reports_are_scored_for_what_the_model_assimilates(run):
    found = result(run, "withheld")
    rows = found["tables"][0]["rows"]
    assert "9 stations were withheld in 3 groups" in found["summary"]
    assert "The reports (others) are simulated." in found["caveats"]
    assert {one["variable"] for one in rows} == {"msl"}
    assert row(rows, method="target")["rmse"] == pytest.approx(
        50, rel=0.15
    )  # the reports' noise, and no more


def test_a_source_that_is_not_stations_is_refused(run, tmp_path):
    settings = run.model.withheld.model_copy(update={"observations": "world"})
    with pytest.raises(IsoplethError, match="neither satellite nor products nor stations"):
        withheld.apply(
            run.model_copy(update={"model": run.model.model_copy(update={"withheld": settings})}),
            tmp_path,
            Evaluation(),
        )


def test_a_single_report_gives_the_closed_form_of_optimal_interpolation(data, methods):
    oi = plain(methods["oi"], 100, 700.0)
    records, maps = station_increments(
        {"model": methods["model"], "oi": oi, "mos_oi": oi}, data, data.times("test")[0], np.full(3, 80.0)
    )
    found = row(records, method="oi", variable="msl")
    assert found["at_observation"] == pytest.approx(80 * 100**2 / (100**2 + 50**2), rel=1e-3)
    assert found["radius_km"] == pytest.approx(700 * np.sqrt(np.log(2)), rel=0.15)
    assert np.max(maps[-1]["values"]) == found["at_observation"]


def test_withholding_is_nested_and_takes_the_stated_share(data):
    inputs = data.feed.inputs(data.times("test")[:4])
    none, some, most, every = (withhold(inputs, share, (0,)) for share in (0, 0.25, 0.75, 1))
    assert [len(fewer.observations["stations"].blacklist) for fewer in (none, some, most, every)] == [
        0,
        5,
        15,
        20,
    ]
    assert some.observations["stations"].blacklist < most.observations["stations"].blacklist
    seen = [np.isfinite(images(fewer)).sum() for fewer in (inputs, none, some, most, every)]
    np.testing.assert_allclose(np.divide(seen, seen[0]), [1, 1, 0.75, 0.25, 0], atol=0.06)


def test_diagnostics_are_complete_and_reach_the_report(run):
    found = result(run, "diagnostics")
    by_share = [
        row(found["withheld_share"], variable="msl", method="oi", share=s)["rmse"] for s in (0, 0.5, 1)
    ]
    assert by_share == sorted(set(by_share))
    at_start = {
        one["method"]: one["rmse"]
        for one in found["lead_time"]
        if (one["variable"], one["lead_hours"]) == ("msl", 0)
    }
    assert (at_start["target"], at_start["oi"]) == (0, pytest.approx(by_share[0], rel=1e-4))
    assert row(found["lead_time"], variable="msl", method="target", lead_hours=12)["rmse"] > 0
    changed = {
        one["observation"] for one in row(found["tables"], title="Single-observation increments")["rows"]
    }
    assert len(changed) == 2 + 8  # each station variable, and each band
    page = run.layout.report.read_text()
    assert all(title in page for title in ("Single-observation increments", "Cycled analyses by quarter"))


def test_the_gain_over_the_control_is_split_by_the_satellites_view_and_by_lead(run, data, methods):
    found, times = result(run, "diagnostics"), some_of(data.every_time("test"), 8)
    inputs, truth = data.feed.inputs(times), data.truth.read(times, data.channels)
    view = np.isfinite(data.feed.observations["satellite"].images(times[:1])[0, -1])
    assert 0.2 < view.mean() < 0.8
    control = load_model(run.layout.model("analysis.control"))
    squares = [
        (m.predict(inputs).mean() - truth)[:, 0] ** 2 * data.grid.weights for m in (methods["model"], control)
    ]
    for region, cells in {"inside the view": view, "outside the view": ~view}.items():
        record = row(found["gain"], observations="all", region=region, variable="r500")
        assert record["change"] == pytest.approx(
            np.sqrt(squares[0][:, cells].sum() / squares[1][:, cells].sum()) - 1, abs=1e-5
        )
    assert [
        one["lead_hours"]
        for one in found["gain"]
        if (one["observations"], one["region"], one["variable"]) == ("satellite", "everywhere", "msl")
    ] == [0, 6, 12]
    page = run.layout.report.read_text()
    assert all(title in page for title in ("Gain over the control, by lead", "Humidity at each level"))


def test_the_response_to_a_warmer_radiance_is_measured_at_its_cell(data):
    def retrieve(inputs):
        fields = 0 * inputs.fields + 50
        fields[:, 0] -= 0.25 * np.nan_to_num(images(inputs)[:, 2] - 250)
        return inputs.prediction(data.channels, fields)

    found = satellite_increments(
        {"model": SimpleNamespace(predict=retrieve)}, data, data.times("test"), np.ones(3)
    )[2]
    [record] = found["tables"][0]["rows"]
    assert [record[key] for key in ("at_observation", "radius_km", "share_drier")] == pytest.approx(
        [-0.25, 0, 1], abs=1e-4
    )
    assert "wv0695 +1 K dries r500 by 0.25 %" in found["summary"]
