"""What period each value covers, however its file stamps it, and means and extremes over longer steps."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from made import assert_same, load, rain, save, weather, write_grib

from isopleth.config.grids import GridSource
from isopleth.config.intervals import MONTH
from isopleth.config.sources import CoarsenedSource
from isopleth.data.dataset import open_store
from isopleth.data.store import Store
from isopleth.errors import IsoplethError
from isopleth.ingest.coarsen import coarsen
from isopleth.ingest.gridded.reading import members_and_leads, settings_for

DAYS = pd.date_range("2020-12-30", periods=5)
HOURS = {"start": 0, "middle": 12, "end": 24}


def bounded(dataset, starts, ends, linked=True):
    dataset = dataset.assign(time_bnds=(("time", "two"), np.c_[starts, ends]))
    dataset.time.attrs |= {"bounds": "time_bnds"} if linked else {}
    for name in ("time", "time_bnds"):
        dataset[name].encoding |= {"units": "seconds since 2000-01-01", "dtype": "f8", "_FillValue": None}
    return dataset


def daily(hours=0, **options):
    return weather(DAYS[0], 4, "1D", **options).assign_coords(time=DAYS[:-1] + pd.Timedelta(hours=hours))


def stored(folder):
    return Store(folder / "store.zarr")


def assert_covers(found, starts, ends):
    np.testing.assert_array_equal(found.time_bounds, np.c_[starts, ends])


@pytest.mark.parametrize("stamp", HOURS)
@pytest.mark.parametrize("told", ["bounds", "unlinked bounds", "setting"])
def test_daily_means_are_the_same_however_stamped(tmp_path, stamp, told):
    dataset, settings = daily(HOURS[stamp]), {"stamp": stamp} if told == "setting" else {}
    dataset = dataset if settings else bounded(dataset, DAYS[:-1], DAYS[1:], told == "bounds")
    found = load(tmp_path, dataset, period={"start": 2021, "end": 2021}, **settings)
    assert_same(found.t2m, dataset.t2m[2:])
    assert_covers(found, DAYS[2:-1], DAYS[3:])
    store = stored(tmp_path)
    assert (store.stamp, found.t2m.cell_methods) == (stamp, "time: mean")
    np.testing.assert_array_equal(store.calendar.dates(store.times), DAYS[3:])

    (tmp_path / "store.zarr").rename(tmp_path / "ours.zarr")
    xr.testing.assert_identical(load(tmp_path, tmp_path / "ours.zarr"), found)


def test_daily_values_that_say_nothing_keep_their_stamps_until_it_matters(tmp_path):
    silent = daily().assign(tp=daily(units="mm", mean=3).t2m)
    found = load(tmp_path, silent)
    assert_same(found.tp, silent.tp)
    assert (stored(tmp_path).stamp, [c.method for c in stored(tmp_path).channels]) == (None, [None, "sum"])
    wet = bounded(silent[["tp"]], DAYS[:-1], DAYS[1:])
    for inputs, settings in (([daily(), wet], {}), ([silent], {"every": "1month"})):
        with pytest.raises(IsoplethError, match=r"what period each value covers.*--stamp"):
            load(tmp_path, *inputs, **settings)
    found = load(tmp_path, daily(), wet, stamp="start")
    np.testing.assert_array_equal(found.time, DAYS[1:])
    np.testing.assert_array_equal(found.t2m, silent.t2m)


@pytest.mark.parametrize(
    ("attrs", "time_attrs", "hours"),
    [
        ({"E-OBS_version": "29.0e"}, {}, 0),
        ({"source": "Daymet Software"}, {}, 12),
        ({}, {"avg_period": "0000-00-01"}, 0),
    ],
)
def test_producers_whose_stamps_are_known(tmp_path, attrs, time_attrs, hours):
    dataset = daily(hours).assign(rr=daily(hours, units="mm", mean=3).t2m).assign_attrs(attrs)
    dataset.time.attrs |= time_attrs
    found = load(tmp_path, dataset)
    assert_covers(found, DAYS[:-1], DAYS[1:])
    np.testing.assert_array_equal(found.tp, dataset.rr)


def test_the_stamp_of_daily_means_does_not_move_hourly_rain(tmp_path):
    hourly = rain("2020-12-30 01:00", 96)
    found = load(tmp_path, daily(), hourly, stamp="start")
    np.testing.assert_allclose(found.tp, hourly.tp.values.reshape(4, 24, 3, 4).sum(1), rtol=1e-6)
    np.testing.assert_array_equal(found.t2m, daily().t2m)


def test_one_day_of_rain_takes_its_period_from_every(tmp_path):
    found = load(tmp_path, rain(DAYS[0], 1, units="mm/day"), every="1D", stamp="start")
    assert_covers(found, DAYS[:1], DAYS[1:2])


def test_days_that_start_at_six(tmp_path):
    found, six = load(tmp_path, daily(), stamp="start", day_start=6), pd.Timedelta("6h")
    assert_covers(found, DAYS[:-1] + six, DAYS[1:] + six)
    assert_same(found.t2m, daily().t2m)


def test_merra_stamps_the_middle_of_each_hour(tmp_path):
    dataset = weather("2020-01-01 00:30", 24, "1h", "T2M").assign_attrs(
        Title="MERRA2 tavg1_2d_slv_Nx: 1-Hourly"
    )
    dataset["PRECTOT"] = (rain("2020-01-01 00:30", 24).tp / 3600).assign_attrs(units="kg m-2 s-1")
    found = load(tmp_path, dataset, variables=["t2m", "tp"], every="1D")
    assert_covers(found, *pd.date_range("2020-01-01", periods=2).values[:, None])
    np.testing.assert_allclose(found.t2m[0], dataset.T2M.mean("time"), rtol=1e-6)
    np.testing.assert_allclose(found.tp[0], dataset.PRECTOT.sum("time") * 3600, rtol=1e-6)


@pytest.mark.parametrize("day_start", [0, 6, -9])
def test_daily_statistics_of_hourly_values(tmp_path, day_start):
    hourly = weather(periods=96, freq="1h").assign(tp=rain("2020-01-01", 96).tp)
    settings = {
        "variables": ["t2m", "tasmax", "low=t2m", "tp"],
        "aggregate": {"t2m": "mean", "low": "minimum"},
    }
    halves = hourly.isel(time=slice(30)), hourly.isel(time=slice(30, None))
    found, offset = load(tmp_path, *halves, every="1D", day_start=day_start, **settings), f"{day_start}h"
    days = hourly.t2m.astype(float).resample(time="24h", offset=offset)
    sums = hourly.tp.resample(time="24h", offset=offset, closed="right").sum()
    starts = found.time_bounds[:, 0].values
    assert len(starts) == 3
    for name, expected in {"t2m": days.mean(), "tasmax": days.max(), "low": days.min(), "tp": sums}.items():
        np.testing.assert_allclose(found[name], expected.sel(time=starts), rtol=1e-6)
    assert found.tasmax.cell_methods == "time: maximum"


def test_a_daily_mean_is_known_by_its_date_and_is_no_maximum(tmp_path):
    hourly = weather(periods=8)
    found = load(tmp_path, hourly, every="1D", aggregate="mean")
    assert_same(found.t2m, hourly.t2m.resample(time="1D").mean(), 1e-4)
    assert_same(load(tmp_path, hourly, every="1D").t2m, hourly.t2m[::4])
    with pytest.raises(IsoplethError, match="maximum cannot be taken for tasmax"):
        load(tmp_path, daily(), every="1D", variables=["tasmax"])
    with pytest.raises(IsoplethError, match="not a total"):
        load(tmp_path, hourly, every="1D", aggregate={"t2m": "sum"}, cell_methods={"t2m": "point"})


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_months_of_one_season_a_year(tmp_path, calendar):
    times = xr.date_range("2019-12-01", "2021-03-01", calendar=calendar, use_cftime=True, inclusive="left")
    dataset = (
        weather(periods=len(times))
        .assign(tp=rain("2020-01-01", len(times), "6h").tp)
        .assign_coords(time=times)
    )
    winters = dataset.isel(time=dataset.time.dt.season == "DJF")
    found = load(tmp_path, winters, stamp="start", every="1month")
    months = winters.astype(float).resample(time="MS")
    np.testing.assert_allclose(found.t2m, months.mean().t2m.dropna("time"), rtol=1e-6)
    np.testing.assert_allclose(found.tp, months.sum().tp.dropna("time"), rtol=1e-6)
    assert (stored(tmp_path).step, found.time.dt.month.values.tolist()) == (MONTH, [1, 2, 3] * 2)


@pytest.mark.parametrize("last", [None, "0s", "1s", "1D"])
@pytest.mark.parametrize(("units", "days"), [("mm/day", [31, 28, 31, 30]), ("mm/month", [1] * 4)])
def test_monthly_rain(tmp_path, caplog, last, units, days):
    edges, dataset = pd.date_range("2021-01-01", periods=5, freq="MS"), rain("2021-01-01", 4, "MS", units)
    found = load(tmp_path, bounded(dataset, edges[:-1], edges[1:] - pd.Timedelta(last)) if last else dataset)
    np.testing.assert_allclose(found.tp, dataset.tp * np.reshape(days, (4, 1, 1)), rtol=1e-6)
    np.testing.assert_array_equal(found.time, edges[1:])
    assert not caplog.text


def test_era5s_monthly_rain_is_that_of_a_mean_day(tmp_path):
    dataset = weather("2021-01-01", 2, "MS", "tp", "m", 0.002, 0)
    with pytest.raises(IsoplethError, match="tp=m/day"):
        load(tmp_path, dataset)
    dataset.tp.attrs["GRIB_stepType"] = "avgad"
    np.testing.assert_allclose(load(tmp_path, dataset).tp[:, 0, 0], [62, 56], rtol=1e-6)


def test_one_total_a_summer(tmp_path):
    starts = pd.date_range("2018-06-01", periods=3, freq="12MS")
    dataset = bounded(rain("2018-07-01", 3, "12MS"), starts, ends := starts + pd.DateOffset(months=3))
    found = load(tmp_path, dataset)
    assert_covers(found, starts, ends)
    np.testing.assert_array_equal(found.tp, dataset.tp)


def test_an_hours_maximum_fetched_every_six_hours(tmp_path):
    dataset = weather(periods=9, name="mx2t")
    dataset.mx2t.attrs["GRIB_stepType"] = "max"
    found = load(tmp_path, dataset)
    assert_same(found.mx2t, dataset.mx2t)
    assert_covers(found, dataset.time - pd.Timedelta("1h"), dataset.time)
    assert stored(tmp_path).channels[0].period == 3600
    with pytest.raises(IsoplethError, match="cover 1 h each"):
        load(tmp_path, dataset, every="1D")


def test_grib_extremes_that_cover_three_and_six_hours_by_turns(tmp_path):
    values = weather(periods=8).t2m.values
    extreme = {"centre": 7, "shortName": "2t", "productDefinitionTemplateNumber": 8, "stepType": "max"}
    messages = [(extreme | {"stepRange": f"{k // 2 * 6}-{3 * k + 3}"}, values[k]) for k in range(8)]
    messages += [({"shortName": "2t", "step": 3 * k + 3}, values[k]) for k in range(8)]
    file = write_grib(tmp_path / "a.grib", messages)
    assert load(tmp_path, file).t2m.shape == (8, 3, 4)
    found = load(tmp_path, file, variables=["tasmax"], every="1D")
    np.testing.assert_allclose(found.tasmax[0], values[1::2].max(0), atol=1e-4)


def test_directions_are_averaged_as_angles_in_time_and_space(tmp_path):
    dataset = weather(name="wdir", units="Degrees Clockwise from north", latitude=np.arange(4.0), periods=8)
    dataset.wdir[:] = 350
    dataset.wdir[::2, :, ::2] = dataset.wdir[1::2, :, 1::2] = 30
    np.testing.assert_allclose(load(tmp_path, dataset, regrid=0.5).wdir[:, 0, 1], 10, atol=1e-3)
    np.testing.assert_allclose(load(tmp_path, dataset, every="1D", aggregate="mean").wdir, 10, atol=1e-3)
    coarsen(CoarsenedSource(kind="coarsened", of="a", factor=2), stored(tmp_path), tmp_path / "coarse.zarr")
    coarse = open_store(tmp_path / "coarse.zarr")
    np.testing.assert_allclose(coarse.wdir, 10, atol=1e-3)
    xr.testing.assert_identical(coarse.time_bounds, open_store(tmp_path / "store.zarr").time_bounds)


def test_settings_that_describe_files_hold_only_for_files_like_them(tmp_path):
    settings = {"variables": ["t2m=warmth"], "units": {"t2m": "degC"}, "stamp": "start", "every": "1D"}
    load(tmp_path, daily(name="warmth", units=None, mean=5), **settings)
    reading = stored(tmp_path).header["reading"]
    assert settings_for(reading, daily(name="warmth", units=None), ["t2m"]) == settings
    assert "stamp" not in settings_for(reading, daily(12, name="warmth", units=None))
    assert settings_for(reading, save(tmp_path, daily(name="warmth"))) == {"every": "1D"}


def test_the_members_and_leads_that_files_hold():
    ensemble = weather(step=pd.to_timedelta([6, 12], "h"), number=[1, 2])
    found = members_and_leads(GridSource(), ensemble)
    assert (found.members, found.leads, found.overlapping) == ([1, 2], [6 * 3600, 12 * 3600], True)
    assert not any(vars(members_and_leads(GridSource(), weather())).values())
