"""An hourly job's needs: networks, feedback, bad hours, periods, forecasts, and a cycle that goes on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter
from studies import build
from typer.testing import CliRunner

import isopleth
from isopleth import IsoplethError
from isopleth.assimilation.cycle_spread import CycleSpread, SpreadState
from isopleth.assimilation.restart import Restart
from isopleth.cli.main import app
from isopleth.config.study import Config
from isopleth.data.calendar import Calendar
from isopleth.data.grid import Grid
from isopleth.files import try_lock
from isopleth.model.loaded import open_model
from isopleth.model.predictor import Inputs
from isopleth.outputs import guard_output

pytestmark = pytest.mark.slow

TIMES = pd.date_range("2021-01-01", periods=160, freq="6h")
AXES = {"time": TIMES, "latitude": 45 + np.arange(12) / 2, "longitude": np.arange(12) / 2}
RNG = np.random.default_rng(0)


def weather(size):
    field = gaussian_filter(RNG.normal(size=(len(TIMES), 12, 12)), (1, 2, 2), mode="wrap")
    return size * field / field.std()


def fields(t2m, msl):
    found = xr.Dataset(
        {"t2m": (list(AXES), t2m, {"units": "K"}), "msl": (list(AXES), msl, {"units": "Pa"})}, AXES
    )
    return found.astype("f4").where(found.longitude > 0)  # the first column is sea


TRUTH = fields(280 + weather(4), 1e5 + weather(600))
BACKGROUND = fields(TRUTH.t2m.values + weather(1.5), TRUTH.msl.values + weather(200))


def network(prefix, count, noise):
    places = {
        "latitude": xr.DataArray(RNG.uniform(45, 50.5, count).round(2), dims="station"),
        "longitude": xr.DataArray(RNG.uniform(0.5, 5.5, count).round(2), dims="station"),
    }
    table = (
        TRUTH.interp(places)
        .assign_coords(station=[f"{prefix}{k}" for k in range(count)])
        .to_dataframe()
        .reset_index()
    )
    table[["t2m", "msl"]] += RNG.normal(size=(len(table), 2)) * [noise, 100 * noise]
    return table[["time", "station", "latitude", "longitude", "t2m", "msl"]].round({"t2m": 2, "msl": 0})


# Both have one layout. The second is worse, and its clock is an hour ahead.
GOOD, ROUGH = network("0", 14, 0.3), network("R", 6, 1.2)
GOOD.loc[GOOD.station == "03", "t2m"] += 1.5
ROUGH["time"] += pd.Timedelta("1h")
LAST = {"time": slice("2021-02-08", None)}


def during(table, first, last="2022"):
    return table[table.time.between(first, last)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    TRUTH.to_netcdf(folder / "truth.nc"), BACKGROUND.to_netcdf(folder / "background.nc")
    GOOD.assign(wind_speed=3.0).to_csv(folder / "good.csv", index=False)
    ROUGH.assign(wind_speed=3.0).to_csv(folder / "rough.csv", index=False)
    train = {"steps": 8, "batch_size": 4, "validate_every": 8, "tensorboard": False}
    stations = {"kind": "stations", "variables": ["t2m", "msl"]}
    spans = {"train": ("01-01", "01-24"), "validation": ("01-25", "02-03"), "test": ("02-04", "02-09")}
    config = Config.checked(
        {
            **{"name": "s", "data_dir": folder, "results_dir": folder},
            "splits": {name: {"start": f"2021-{a}", "end": f"2021-{b}"} for name, (a, b) in spans.items()},
            "data": {
                "truth": {"files": "truth.nc"},
                "background": {"files": "background.nc"},
                "good": stations | {"files": "good.csv", "errors": {"t2m": 0.3, "msl": 30}},
                "rough": stations
                | {"files": "rough.csv", "errors": {"t2m": 1.2, "msl": 120}, "time_zone": "Etc/GMT-1"},
            },
            "models": {
                "forecast": {
                    "task": "forecast",
                    "data": "truth",
                    "network": {"name": "unet", "width": 4},
                    "train": train,
                },
                "analysis": {
                    **{"task": "assimilate", "target": "truth", "background": "background", "control": False},
                    **{"observations": ["good", "rough"], "window_minutes": [30, 20], "history": [2]},
                    **{"network": {"name": "covariance", "width": 4}, "train": train},
                },
            },
        }
    )
    build(config, "train", threads=1)
    return config.layout


@pytest.fixture(scope="module")
def model(study):
    return isopleth.load_model(study.model("analysis"))


@pytest.fixture
def command(study, tmp_path, monkeypatch):
    """Runs a line of words in a folder that has the last two days' files."""
    monkeypatch.chdir(tmp_path)
    BACKGROUND.sel(LAST).to_netcdf("background.nc")
    during(GOOD, "2021-02-08").to_csv("good.csv", index=False)
    models = {"MODEL": study.model("analysis"), "FORECAST": study.model("forecast")}

    def run(line):
        result = CliRunner().invoke(
            app, [str(models.get(word, word)) for word in line.split()], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output

    return run


def analysed(model, tables, tmp_path, background=None, **options):
    background = BACKGROUND.sel(LAST) if background is None else background
    found = isopleth.assimilate(
        model, background, tables, feedback=tmp_path / "f.csv", overwrite=True, **options
    )
    return found, pd.read_csv(tmp_path / "f.csv", dtype={"station": str})


def test_the_card_knows_its_networks_and_each_table_is_read_as_its_own(model, tmp_path):
    good, rough = model.card["observations"]["stations"]["networks"]
    assert (good["name"], good["units"], rough["errors"]["msl"]) == ("good", {"t2m": "K", "msl": "Pa"}, 120)
    biases = dict(zip(good["stations"]["station"], good["biases"]["t2m"], strict=True))
    assert biases.pop("03") == pytest.approx(1.5, abs=0.1) and max(map(abs, biases.values())) < 0.1
    assert model.card["window"] == [1800, 1200]

    tables = [during(table, "2021-02-08").assign(wind_speed=3.0) for table in (ROUGH, GOOD)]
    tables[0].loc[tables[0].station == "R0", "station"] = "new"
    rows = analysed(model, tables, tmp_path)[1].query("variable == 't2m'")
    assert len(rows) == 8 * 20 and (rows.time == rows.analysis_time).all()
    errors = rows.groupby("station").error.median().round(2)
    assert set(errors[errors.index.str.startswith("0")]) == {0.3} and set(errors[["new", "R1"]]) == {1.2}
    assert rows[rows.station == "03"].bias.tolist() == pytest.approx([1.5] * 8, abs=0.1)


def test_a_table_needs_no_positions_that_training_knew(model, tmp_path):
    table = during(GOOD, "2021-02-08")
    with_them, without = (
        analysed(model, own, tmp_path)[0] for own in (table, table.drop(columns=["latitude", "longitude"]))
    )
    xr.testing.assert_allclose(with_them, without)


def test_the_spread_follows_the_reports_errors_however_they_are_stated(model, tmp_path):
    table = during(GOOD, "2021-02-08")
    table.to_csv(tmp_path / "crowd.csv", index=False)
    by_file = {"observations": [{"files": "crowd*", "errors": {"t2m": 2}}]}
    cases = [(table.assign(t2m_error=0.1), None), (table, None), (table.assign(t2m_error=2), None)]
    cases += [(tmp_path / "crowd.csv", by_file), (table[:0], None)]
    better, usual, worse, stated, none = (
        float(analysed(model, own, tmp_path, settings=settings)[0].t2m_spread.mean())
        for own, settings in cases
    )
    assert better < usual < worse / 1.3 and worse == pytest.approx(stated) and worse < none
    assert none == pytest.approx(1.5, rel=0.25)
    with pytest.raises(IsoplethError, match=r"crowd\* is none of the observations"):
        analysed(model, table, tmp_path, settings=by_file)


@pytest.mark.parametrize("name", ["feedback.csv", "feedback.nc"])
def test_feedback_accounts_for_every_value(command, name, caplog, tmp_path):
    table = during(GOOD, "2021-02-09", "2021-02-09").set_index("station").assign(u10=np.nan)
    table.loc["00", "t2m"], table.loc["01", "msl"], table.loc["02", "u10"] = 9999, 92000, 4
    table.loc["04", "t2m"] += 5
    table.loc["05", "latitude"] = 20
    extra = table.loc[["06", "07"]].assign(time=pd.to_datetime(["2021-02-09 00:10", "2021-02-09 03:00"]))
    table = pd.concat([table, extra, table.loc[["08"]].rename({"08": "=cmd"})]).reset_index()
    table.to_csv("hour.csv", index=False)
    (tmp_path / "bad.txt").write_text("9  # drifts\n")
    command(
        "assimilate MODEL --background background.nc --observations hour.csv --blacklist bad.txt "
        f"--feedback {name} --out a.nc"
    )

    rows = (
        pd.read_csv(name, dtype={"station": str}) if "csv" in name else xr.load_dataset(name).to_dataframe()
    )
    assert list(rows)[:8] == [
        "time",
        "station",
        "variable",
        "value",
        "background",
        "analysis",
        "error",
        "status",
    ]
    assert len(rows) == table[["t2m", "msl", "u10"]].count().sum() and (
        "'=cmd" if "csv" in name else "=cmd"
    ) in set(rows.station)
    both = {
        "05": "outside the grid",
        "06": "another report is nearer in time",
        "07": "outside the window of every analysis",
        "09": "blacklisted",
        "'=cmd" if "csv" in name else "=cmd": "the same mast reports under another id",
    }
    assert {(row.station, row.variable): row.status for row in rows[rows.status != "used"].itertuples()} == {
        ("00", "t2m"): "impossible value",
        ("01", "msl"): "far from the background",
        ("02", "u10"): "the model does not assimilate this variable",
        ("04", "t2m"): "far from its neighbours",
        **{(station, variable): status for station, status in both.items() for variable in ("t2m", "msl")},
    }
    assert rows.value[rows.status == "impossible value"].tolist() == [9999]
    assert (
        "1 reports of u10 were left out" in caplog.text and "7 of the 8 times have no report" in caplog.text
    )

    out, used = xr.load_dataset("a.nc"), rows[(rows.status == "used") & (rows.variable == "t2m")]
    at = {axis: ("row", used[axis].to_numpy()) for axis in ("latitude", "longitude")}
    for column, source in (("analysis", out), ("background", BACKGROUND)):
        np.testing.assert_allclose(
            used[column], source.t2m.sel(time="2021-02-09 00:00").interp(at), atol=1e-3
        )
    assert out.reports_used.values.tolist() == [0] * 4 + [12] + [0] * 3
    assert (
        out.t2m_spread.mean(["latitude", "longitude"]).argmin("time") == 4
        and out.t2m[..., 1:].notnull().all()
    )


@pytest.mark.parametrize(
    "text",
    [
        "",
        "time,station,latitude,longitude,t2m,msl\n",
        "time,station,latitude,longitude,u10\n2021-02-08,A,47,3,5\n",
    ],
)
def test_an_hour_with_nothing_usable_gives_an_analysis(command, tmp_path, text):
    (tmp_path / "hour.csv").write_text(text)
    command(
        "assimilate MODEL --background background.nc --observations hour.csv --feedback f.csv --out a.zarr"
    )
    out = xr.open_zarr("a.zarr")
    assert not out.reports_used.any() and abs(out.t2m - BACKGROUND.t2m).max() < 1
    assert len(pd.read_csv("f.csv")) == text.count("A,47")


def test_a_variable_that_training_did_not_read_is_named(model, caplog):
    isopleth.assimilate(model, BACKGROUND.sel(LAST), during(GOOD, "2021-02-08").assign(wind_speed=3.0))
    assert "wind_speed" in caplog.text


def test_a_period_reads_earlier_backgrounds_and_checks_only_its_own(model, tmp_path):
    whole, holed = analysed(model, GOOD, tmp_path)[0], BACKGROUND.sel(LAST).copy(deep=True)
    holed.msl[-1, 3, 4:6] = np.nan
    with pytest.raises(IsoplethError, match=r"msl is missing \(NaN\) at 2021-02-09 18:00, in 2 of the cells"):
        analysed(model, GOOD, tmp_path, holed)
    part, rows = analysed(model, GOOD, tmp_path, holed, period=("2021-02-09", "2021-02-09T06:00"))
    xr.testing.assert_allclose(part, whole.isel(time=[4, 5]))
    assert rows.status.value_counts().to_dict() == {
        "used": 2 * 2 * 14,
        "outside the window of every analysis": (len(TIMES) - 2) * 2 * 14,
    }
    for period, message in [
        (("2022", "2022"), "has no time from 2022"),
        (("09/02/2021", "2022"), "is not a date"),
        (("2022", "2021"), "before it starts"),
    ]:
        with pytest.raises(IsoplethError, match=f"--period: .*{message}"):
            analysed(model, GOOD, tmp_path, period=period)


def test_the_spread_at_a_site_is_that_of_a_report_there(model):
    site = pd.DataFrame({"station": ["a"], "latitude": [47.0], "longitude": [3.0]})
    grid, there = (isopleth.assimilate(model, BACKGROUND.sel(LAST), GOOD, at=at) for at in (None, site))
    reports = np.sqrt((13 * 0.3**2 + 0.3**2 + 1.5**2 + 6 * 1.2**2) / 20)
    np.testing.assert_allclose(there.t2m_spread[:, 0], np.hypot(grid.t2m_spread[:, 4, 6], reports), rtol=0.05)


def test_no_output_replaces_another_file(command, tmp_path):
    (tmp_path / "bad.csv").write_text("station\n09\n")
    for more, message in [
        ("--feedback good.csv --overwrite", "would write over the input"),
        ("--feedback bad.csv --blacklist bad.csv --overwrite", "would write over the input"),
        ("--feedback bad.csv", "already exists"),
        ("--feedback a.nc", "would write over the output"),
        ("--feedback f.txt", "must end in .csv or .nc"),
        ("--blacklist none.txt", "none.txt"),
    ]:
        with pytest.raises(IsoplethError, match=message):
            command(f"assimilate MODEL --background background.nc --observations good.csv --out a.nc {more}")
    assert {path.name for path in tmp_path.iterdir()} == {"background.nc", "good.csv", "bad.csv"}


def test_a_forecast_of_two_steps_is_one_step_twice(command, study):
    command("forecast FORECAST --initial background.nc --steps 2 --period 2021-02-09 2021-02-09 --out f.nc")
    found, model = xr.load_dataset("f.nc", decode_timedelta=False), study.model("forecast")
    assert found.lead_hours.values.tolist() == [6, 12] and len(found.time) == 4
    first = (
        found[["t2m", "msl"]]
        .isel(lead_hours=0, drop=True)
        .assign_coords(time=found.time + np.timedelta64(6, "h"))
    )
    np.testing.assert_allclose(isopleth.forecast(model, first, 1).t2m[:, 0], found.t2m[:, 1], atol=1e-2)
    with pytest.raises(IsoplethError, match="--steps must be from 1"):
        isopleth.forecast(model, first, 0)
    with pytest.raises(IsoplethError, match="trained to assimilate, so it cannot forecast"):
        isopleth.forecast(study.model("analysis"), first, 1)


CYCLE = "cycle MODEL --forecast FORECAST --background background.nc"


@pytest.mark.parametrize("out", ["c.nc", "c.zarr"])
def test_a_cycle_in_pieces_ends_equal_to_an_unbroken_one(command, study, out):
    table = during(GOOD, "2021-02-08").copy()
    table.loc[table.station < "05", "time"] += pd.Timedelta("10min")  # so a piece can end within a window
    whole = isopleth.cycle(study.model("analysis"), study.model("forecast"), "background.nc", table)
    assert len(whole.time) == 8 and whole.reports_used.min() >= 13
    pieces = [
        ("02-08", "02-08 12:00"),
        ("02-08 12:05", "02-08 12:30"),
        ("02-08 12:00", "02-09 00:30"),
        ("02-09 01:00", "02-09 06:30"),
    ]
    for k, (first, last) in enumerate(pieces):
        during(table, f"2021-{first}", f"2021-{last}").to_csv("new.csv", index=False)
        command(f"{CYCLE} --observations new.csv --out {out} --feedback f{k}.csv")
    assert len(pd.read_csv("f3.csv")) == 2 * 2 * 14
    during(table, "2021-02-09 07:00").to_csv("new.csv", index=False)
    command(f"cycle MODEL --forecast FORECAST --background {out} --observations new.csv --out next.nc")
    command(f"{CYCLE} --observations new.csv --out {out}")
    for name, times in ((out, slice(None)), ("next.nc", slice(5, None))):
        xr.testing.assert_equal(xr.load_dataset(name), whole.isel(time=times))
    command(f"forecast FORECAST --initial {out} --steps 1 --out f.nc")


def test_each_analysis_of_a_cycle_corrects_the_forecast_from_the_last(study, model):
    first = BACKGROUND.isel(time=[-3])
    cycled = isopleth.cycle(model, study.model("forecast"), first, GOOD, period=("2021", "2021-02-10T00:00"))
    assert cycled.reports_used.values.tolist() == [14, 14, 14, 0]
    ahead = isopleth.forecast(study.model("forecast"), cycled[["t2m", "msl"]].isel(time=[0, 1]), 1).isel(
        lead_hours=0, drop=True
    )
    backgrounds = xr.concat(
        [first, ahead[["t2m", "msl"]].drop_vars("crs").assign_coords(time=cycled.time[1:3].values)], "time"
    )
    single = isopleth.assimilate(model, backgrounds, GOOD)
    names = ["t2m", "msl", "reports_used"]
    xr.testing.assert_allclose(single[names], cycled[names].isel(time=slice(3)), atol=1e-3)
    assert not (cycled.msl_spread[:3] < 0.999 * single.msl_spread).any()


def test_the_spread_of_a_cycle_follows_its_departures_and_grows_without_reports(study, model):
    def cycled(first, table):
        return isopleth.cycle(model, study.model("forecast"), first, table, period=("2021", "2021-02-09"))

    first = BACKGROUND.sel(time=["2021-02-06"])
    usual = cycled(first, GOOD).msl_spread.mean(["latitude", "longitude"])
    poor = cycled(first.assign(msl=first.msl.copy(data=first.msl + 900)), GOOD).msl_spread
    assert poor[0].mean() > 1.3 * usual[0]
    outage = cycled(first, during(GOOD, "2021", "2021-02-07")).msl_spread.mean(["latitude", "longitude"])
    single = isopleth.assimilate(model, first, GOOD[:0]).msl_spread.mean()
    assert (outage[:5] == usual[:5]).all() and outage[5] > single and outage[-1] > 2 * single


def test_a_long_outage_brings_the_spread_of_a_cycle_to_that_of_the_climate(study, model):
    first = BACKGROUND.sel(time=["2021-01-01"])
    reports = during(GOOD, "2021", "2021-01-02")
    cycled = isopleth.cycle(model, study.model("forecast"), first, reports, period=("2021", "2021-01-31"))
    for name in ("t2m", "msl"):
        assert cycled[f"{name}_spread"][-1].mean() == pytest.approx(float(BACKGROUND[name].std()), rel=0.2)


def test_a_cycle_is_locked_before_its_output_is_read(command, tmp_path, monkeypatch):
    command(f"{CYCLE} --observations good.csv --out c.nc --period 2021 2021-02-08")
    read = Restart.of

    def while_another_starts(out, scratch):
        with pytest.raises(IsoplethError, match="Another command is writing"):
            ThreadPoolExecutor().submit(guard_output(out, overwrite=True).__enter__).result()
        return read(out, scratch)

    monkeypatch.setattr(Restart, "of", while_another_starts)
    command(f"{CYCLE} --observations good.csv --out c.nc")
    assert len(xr.load_dataset("c.nc").time) == 8


def test_an_entry_of_the_blacklist_that_is_no_station_is_named(model, caplog):
    isopleth.assimilate(model, BACKGROUND.sel(LAST), during(GOOD, "2021-02-08"), blacklist=["R1", "5", "O11"])
    assert [record.args[0] for record in caplog.records if "of the blacklist" in record.msg] == ["O11"]
    assert "Did you mean '011'?" in caplog.text


# Over the last 20 days, one thermometer reads too warm, and over the last three another is stuck.
FAULTY = during(GOOD, "2021-01-21").copy()
FAULTY.loc[FAULTY.station == "06", "t2m"] += 4
FAULTY.loc[(FAULTY.station == "02") & (FAULTY.time >= "2021-02-07"), "t2m"] = 279.5


@pytest.fixture
def hourly(command, tmp_path):
    """Runs the job for a period. Its table has only that period's reports, and its background two more times."""

    def run(first, last=None, more=""):
        first, last = TIMES[first], TIMES[last or first]
        BACKGROUND.sel(time=slice(first - pd.Timedelta("12h"), last)).to_netcdf("now.nc")
        during(FAULTY, first, last).to_csv("now.csv", index=False)
        command(
            f"assimilate MODEL --background now.nc --observations now.csv --out out/{last:%d%H}.nc --overwrite "
            f"--period {first:%FT%R} {last:%FT%R} --feedback f.csv {more}"
        )
        return xr.load_dataset(f"out/{last:%d%H}.nc"), pd.read_csv("f.csv", dtype={"station": str})

    return run


def test_calls_that_remember_give_what_one_call_gives(model, hourly, tmp_path):
    whole, rows = analysed(model, FAULTY, tmp_path, BACKGROUND.sel(time=slice("2021-01-21", None)))
    last = rows[(rows.time == rows.time.max()) & (rows.variable == "t2m")].set_index("station")
    assert last.status["02"] == "the sensor is stuck" and (last.status.drop("02") == "used").all()
    assert last.bias["06"] == pytest.approx(4, abs=1) and abs(last.bias.drop(["02", "03", "06"])).max() < 0.2

    hourly(80, 155)
    for time in (156, 158, 157, 158, 159, 156):  # one is late, and two are run again
        result, rows = hourly(time)
        if time != 158:
            xr.testing.assert_allclose(result, whole.sel(time=result.time), rtol=1e-6)
    assert "the sensor is stuck" in set(rows.status)
    assert "the sensor is stuck" not in set(hourly(159, more="--no-memory")[1].status)
    [memory] = (tmp_path / "out").glob(".*")
    assert memory.stat().st_size < 20_000

    alone = analysed(model, FAULTY, tmp_path, BACKGROUND, period=["2021-02-09T18:00"] * 2)[0]
    xr.testing.assert_allclose(alone, whole.isel(time=[-1]), rtol=1e-6)


def test_a_memory_that_is_damaged_or_in_use_stops_no_analysis(hourly, tmp_path, caplog, monkeypatch):
    memory = tmp_path / "qc.memory"
    hourly(150, more="--memory qc.memory")
    memory.write_bytes(memory.read_bytes()[:-20])
    hourly(151, more="--memory qc.memory")
    assert caplog.text.count("starts anew") == 1
    whole = memory.read_bytes()
    monkeypatch.setattr("isopleth.assimilation.memory.WAIT_SECONDS", 0.1)
    with ExitStack() as held:
        assert try_lock(tmp_path / ".qc.memory.lock", held)
        hourly(152, more="--memory qc.memory")
    assert "will not remember this call" in caplog.text and memory.read_bytes() == whole
    assert caplog.text.count("starts anew") == 1
    with pytest.raises(IsoplethError, match=r"must end in \.memory"):
        hourly(153, more="--memory good.csv")


def test_a_cycle_runs_an_exported_forecast_and_refuses_what_would_spoil_it(command, tmp_path):
    label = {"isopleth.json": '{"channels": ["msl", "t2m"], "step_hours": 6}'}
    torch.export.save(
        torch.export.export(torch.nn.ReLU(), (torch.ones(1, 2, 12, 12),)), "same.pt2", extra_files=label
    )
    command("cycle MODEL --forecast same.pt2 --background background.nc --observations good.csv --out c.nc")
    before = (tmp_path / "c.nc").read_bytes()
    during(GOOD, "2021-02-09 18:00").assign(time="2031-02-09 18:00").to_csv("typo.csv", index=False)
    for line, message in [
        (f"{CYCLE} --observations good.csv --out c.nc", "made by other models"),
        (f"{CYCLE} --observations good.csv --out c.nc --feedback typo.csv", "a feedback file of its own"),
        (
            f"{CYCLE} --observations good.csv typo.csv --out d.nc",
            "no observation between 2021-02-09 18:00 and 2031",
        ),
        (
            "cycle MODEL --forecast FORECAST --background c.nc --observations good.csv --out background.nc",
            "is no cycle",
        ),
        (
            "cycle MODEL --forecast MODEL --background background.nc --observations good.csv --out d.nc",
            "cannot forecast",
        ),
    ]:
        with pytest.raises(IsoplethError, match=message):
            command(line)
    assert (tmp_path / "c.nc").read_bytes() == before and not (tmp_path / "d.nc").exists()


def test_a_cycle_that_is_not_given_its_last_images_again_keeps_that_analysis(tiny, tmp_path):
    models, out = (tiny.model("analysis"), tiny.model("forecast")), tmp_path / "c.zarr"
    images = isopleth.open_store(tiny.store("satellite")).isel(time=slice(-4, None)).load()
    background = isopleth.open_store(tiny.backgrounds("forecast", 1)).sel(time=images.time[:1]).load()
    isopleth.cycle(*models, background, images.isel(time=[0, 1]), out=out)
    pieces = isopleth.cycle(*models, background, images.isel(time=[2, 3]), out=out)
    xr.testing.assert_equal(pieces, isopleth.cycle(*models, background, images))


@pytest.mark.parametrize(("hours", "km", "growth"), [(1.5, 100, 1.1), (6, 200, 1.4), (168, 200, 1.4)])
def test_an_error_that_no_station_sees_travels_and_grows_with_the_step(model, hours, km, growth):
    analyser = open_model(model)
    analyser.card = analyser.card.changed(step=int(3600 * hours), climate_std=[[1e4, 1e4]] * 12)
    grid = Grid(np.linspace(-9, 9, 61), np.linspace(-9, 9, 61))
    variance = np.zeros((2, *grid.shape), np.float32)
    variance[:, 30, 30] = 1
    state = SpreadState(variance=variance, at_stations=np.zeros(2), excess=np.zeros(2))
    inputs = Inputs(np.zeros(1, int), Calendar(), grid, variance[None])
    piled_up = CycleSpread(analyser, analyser)._piled_up(state, np.zeros((2, 1, 1)), inputs)[0]
    assert piled_up.sum() == pytest.approx(growth, rel=1e-3)
    for distance in (111.2 * grid.latitude, 111.2 * grid.longitude):
        assert np.average(distance**2, weights=piled_up) ** 0.5 == pytest.approx(km, rel=0.03)


def test_errors_pile_up_to_each_regions_own_climate(model):
    analyser = open_model(model)
    assert np.shape(analyser.card.climate_pattern) == (2, 8, 8)
    analyser.card = analyser.card.changed(
        climate_std=[[10, 10]] * 12, climate_pattern=[[[0.5]] * 4 + [[1.5]] * 4] * 2
    )
    spread = CycleSpread(analyser, analyser)
    at_home = spread._climate_pattern(analyser.grid)
    assert at_home.shape == (2, 12, 12)
    np.testing.assert_allclose(
        at_home[:, [0, 4, 7, 11]], np.broadcast_to([[0.5], [0.5], [1.5], [1.5]], (2, 4, 12))
    )
    assert spread._climate_pattern(Grid(np.arange(5.0), np.arange(5.0))) == 1

    variance = np.full((2, 12, 12), 100, np.float32)
    state = SpreadState(variance=variance, at_stations=np.zeros(2), excess=np.zeros(2))
    inputs = Inputs(np.zeros(1, int), Calendar(), analyser.grid, variance[None])
    south, north = spread._piled_up(state, np.zeros((2, 1, 1)), inputs)[0, [0, -1], 0]
    assert (south, north) == pytest.approx((100, 100 * (1 + 0.4 / 3)))
