"""`isopleth score` on files that other people's methods wrote."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner
from verify.toy_study import Study, find

from isopleth.cli.main import app
from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import write_predictions
from isopleth.data.prediction_tables import write_table
from isopleth.data.time_axis import TimeAxis
from isopleth.errors import IsoplethError
from isopleth.files import read_json
from isopleth.report import page
from isopleth.report.page import write_page

TIMES = pd.date_range("2020-01-01", periods=32, freq="6h")
NORTH, EAST = np.arange(40.0, 48), np.arange(-4.0, 6)
WEATHER = xr.DataArray(np.random.default_rng(0).normal(0, 3, 32), {"time": TIMES})


def field(north=NORTH, east=EAST):
    """A plane that rises and falls, so that bilinear interpolation is exact."""
    slope = xr.DataArray(north - 40, {"latitude": north}) + xr.DataArray(east / 2, {"longitude": east})
    return (280 + WEATHER + slope).rename("t2m").assign_attrs(units="K")


def rain(values, times, step):
    """Sums over the step that ends at each time."""
    bounds = ("time", "nv"), np.stack([times - pd.Timedelta(step), times], 1)
    amounts = xr.DataArray(values, {"time": times}) * xr.ones_like(field()[0].drop_vars("time"))
    dataset = amounts.assign_attrs(units="mm", cell_methods="time: sum").to_dataset(name="tp")
    dataset.time.attrs["bounds"], dataset.time.encoding["units"] = "time_bnds", "hours since 2020-01-01"
    return dataset.assign_coords(time_bnds=bounds)


@pytest.fixture
def score(tmp_path, monkeypatch):
    """Runs the command, after saving each object among its arguments. Only one test draws the report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "write_page", lambda *_: None)

    def run(*arguments, overwrite=True):
        words = ["score"]
        for k, given in enumerate(arguments):
            if isinstance(given, pd.DataFrame):
                given.to_csv(name := f"f{k}.csv", index=False)
            elif isinstance(given, xr.DataArray | xr.Dataset):
                given.to_netcdf(name := f"f{k}.nc")
            else:
                name = str(given)
            words.append(name)
        result = CliRunner().invoke(
            app, [*words, "--out", "out", *["--overwrite"] * overwrite], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return read_json(tmp_path / "out/metrics.json")

    return run


def value(metrics, metric="bias", method="model", **keys):
    return pytest.approx(find(metrics["scores"], metric=metric, method=method, **keys)["value"], abs=2e-4)


def test_other_names_units_and_orders_are_read_and_nothing_is_overwritten_unasked(
    score, tmp_path, monkeypatch
):
    monkeypatch.setattr(page, "write_page", write_page)
    celsius = (field() - 272.15).assign_attrs(units="degC").rename("tas")[4:, ::-1, 1:]
    celsius = celsius.assign_coords(longitude=celsius.longitude % 360).sortby("longitude")
    metrics = score(
        celsius, "--truth", field()[:, 2:], "--reference", field() + 2, field() - 4, overwrite=False
    )
    assert (value(metrics), value(metrics, method="f5")) == (1, -4)
    assert (metrics["verdicts"][0]["change"], metrics["verdicts"][0]["times"]) == (
        pytest.approx(-0.5, abs=1e-4),
        28,
    )
    assert "beats the best baseline" in (tmp_path / "out/report.html").read_text("utf-8")
    with pytest.raises(IsoplethError, match="Pass --overwrite"):
        score(field(), "--truth", field(), overwrite=False)
    mine = [tmp_path / "out" / name for name in ("figures/f0.mine.png", "sums/notes.txt", "stations.csv")]
    for path in mine:
        path.write_text("mine")
    monkeypatch.setattr(page, "write_page", lambda *_: None)
    score("--truth", field(), "--period", "2020", "2020", field() + 1)
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert [path.name for path in (tmp_path / "out").rglob("f0*")] == ["f0.mine.png"]
    assert not list(tmp_path.rglob(".*"))


def test_a_folder_of_other_results_is_never_replaced(score, tmp_path):
    (tmp_path / "out/figures").mkdir(parents=True)
    with pytest.raises(IsoplethError, match="figures is not from `isopleth score`"):
        score(field(), "--truth", field())


def test_a_reference_may_be_split_by_period(score):
    metrics = score(field() + 1, "--truth", field(), "--reference", field()[:9] + 2, field()[9:] + 2)
    assert value(metrics, method="reference") == 2
    with pytest.raises(IsoplethError, match=r"f4\.nc has no prediction at 2020-01-03 06:00"):
        score(field() + 1, "--truth", field(), "--reference", field()[:9])


def test_another_grid_is_refused_or_regridded_by_name(score):
    coarse = field(np.arange(38.0, 50, 2), np.arange(-6.0, 8, 2))
    with pytest.raises(IsoplethError, match=r"another grid.*--regrid"):
        score(coarse, "--truth", field())
    assert value(score(coarse, "--truth", field(), "--regrid", "bilinear"), "rmse") == 0


def test_the_sea_is_left_out_and_a_hole_is_refused(score):
    ours = (field() + 1).where(field().longitude > -4)
    assert score(ours, "--truth", field())["models"]["f0"]["left_out"] == {"missing": 32 * 8}
    ours[3, 4, 5] = np.nan
    with pytest.raises(IsoplethError, match=r"44°N 1°E, 2020-01-01 18:00.*--skip-missing"):
        score(ours, "--truth", field())
    metrics = score(field() + 2, "--truth", field(), "--reference", ours, "--skip-missing")
    assert (metrics["models"]["f0"]["left_out"], value(metrics, method="f4")) == ({"missing": 32 * 8 + 1}, 1)


def test_members_and_leads(score):
    offsets = xr.DataArray([[1, 3], [2, 6]], {"step": pd.to_timedelta(["6h", "12h"]), "number": [1, 2]})
    ahead = xr.concat([field().shift(time=-k) for k in (1, 2)], offsets.step)[:, :-2]
    forecasts = (
        (ahead + offsets).rename("t2m").assign_attrs(units="K").transpose("number", "time", "step", ...)
    )
    metrics = score(forecasts, "--truth", field(), "--reference", field() + 8)
    assert [value(metrics, "crps", lead_hours=hours) for hours in (6, 12)] == [1, 2]
    assert [verdict["change"] for verdict in metrics["verdicts"]] == pytest.approx([-0.75, -0.5], abs=1e-4)


def test_a_forecasts_running_totals_of_rain_are_scored_by_lead(score, tmp_path):
    amounts = np.random.default_rng(1).exponential(size=32)
    starts, steps = np.arange(0, 24, 4), pd.to_timedelta(["0h", "6h", "12h"])
    totals = np.array([np.cumsum([0, amounts[k + 1] + 1, amounts[k + 2] + 2]) for k in starts])
    ours = xr.DataArray(totals, {"time": TIMES[starts], "step": steps}) * xr.ones_like(
        field()[0].drop_vars("time")
    )
    ours = ours.rename("tp").assign_attrs(units="mm", GRIB_stepType="accum")
    with pytest.raises(IsoplethError, match=r"`accumulation` to what.*--settings, under `prediction`"):
        score(ours, "--truth", rain(amounts, TIMES, "6h"))
    (tmp_path / "s.yaml").write_text("prediction: {accumulation: forecast}")
    metrics = score(ours, "--truth", rain(amounts, TIMES, "6h"), "--settings", "s.yaml")
    assert [value(metrics, lead_hours=hours) for hours in (6, 12)] == [1, 2]


def gauges(**columns):
    days = pd.DataFrame({"date": TIMES[::4].strftime("%Y-%m-%d"), **columns})
    return days.merge(pd.DataFrame({"station": ["007", "far"], "lat": [42.5, 0], "lon": [0.5, 0]}), "cross")


def test_hours_are_summed_or_averaged_to_the_days_of_stations(score):
    amounts = np.random.default_rng(1).exponential(size=32)
    ours = rain(amounts, TIMES, "6h").assign(t2m=field().assign_attrs(cell_methods="time: point"))
    sums = [*amounts[1:29].reshape(7, 4).sum(1) + 1, 99]  # the last day is not whole in the prediction
    metrics = score(ours, "--truth", gauges(tp=sums, t2m=280.75 + WEATHER.values.reshape(8, 4).mean(1)))
    assert (value(metrics, variable="tp"), value(metrics, "rmse", variable="t2m")) == (-1, 2)
    assert metrics["models"]["f0"]["grid"] == "1 stations, of the truth's 2 stations"
    assert find(metrics["stations"], variable="tp")["times"] == 7


def test_days_whose_place_is_unstated_need_a_stamp(score):
    days = np.arange(8.0) % 3
    ours = rain(days, TIMES[::4], "1D").drop_vars("time_bnds")
    del ours.time.attrs["bounds"]
    with pytest.raises(IsoplethError, match="--stamp"):
        score(ours, "--truth", gauges(tp=days))
    assert value(score(ours, "--truth", gauges(tp=days), "--stamp", "start"), "rmse") == 0
    with pytest.raises(IsoplethError, match="sum over 1 d, which cannot be made the sum over 6 h"):
        score(
            rain(np.ones(32), TIMES, "6h"),
            "--truth",
            rain(np.ones(32), TIMES, "6h"),
            "--reference",
            rain(days, TIMES[::4], "1D"),
        )


def test_a_prediction_that_is_a_step_late_is_refused(score):
    late = field().shift(time=1)[1:]
    with pytest.raises(IsoplethError, match=r"one step later.*--as-stamped"):
        score(late, "--truth", field())
    assert score(late, "--truth", field(), "--as-stamped")["scores"]
    with pytest.raises(IsoplethError, match="no value at a common time within --period"):
        score(late, "--truth", field(), "--period", "2021", "2022")
    with pytest.raises(IsoplethError, match="--period: 'May' is not a date"):
        score(late, "--truth", field(), "--period", "May", "2022")


@pytest.mark.parametrize(
    ("stations", "suffix", "kind"),
    [
        (False, "zarr", "members"),
        (False, "nc", "spread"),
        (True, "zarr", "spread"),
        (True, "nc", "members"),
        (True, "csv", "members"),
        (True, "csv", "spread"),
    ],
)
def test_our_own_outputs_score_as_in_the_workflow(score, tmp_path, stations, suffix, kind):
    study = Study(tmp_path / "study", stations=stations, test_end="2020-03-23")
    members, spread = [study.noisy(0.2) for _ in range(3)], np.abs(study.noisy(0.2) - study.truth) + 0.01
    expected = study.add(
        {"model": members if kind == "members" else {"mean": members[0], "spread": spread}}
    ).evaluate()
    labels = study.domain, study.calendar, study.test_times, study.channels
    found = (
        Prediction(*labels, np.stack(members, 1), members=(0, 1, 2))
        if kind == "members"
        else Prediction(*labels, members[0], spread)
    )
    write = write_table if suffix == "csv" else write_predictions
    write(tmp_path / f"ours.{suffix}", TimeAxis(study.calendar, study.test_times, 21600, "end"), [found])
    metrics = score(f"ours.{suffix}", "--truth", study.layout.store("truth"))
    for metric in ("rmse", "crps", "spread_ratio"):
        ours, theirs = (
            {(r["variable"], r["level"]): r["value"] for r in x["scores"] if r["metric"] == metric}
            for x in (metrics, expected)
        )
        assert ours == pytest.approx(theirs, rel=1e-4)
