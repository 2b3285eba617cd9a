"""However a file counts its rain, the store has the millimetres that fell in each step."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from made import assert_same, load, rain, save, weather, write_grib

from isopleth.errors import IsoplethError

HOUR = pd.Timedelta("1h")


def sums(hourly, hours=6):
    return hourly.tp.astype(float).rolling(time=hours).sum()[hours - 1 :: hours]


def in_metres(field):
    return (field / 1000).assign_attrs(units="m", GRIB_stepType="accum").to_dataset(name="tp")


def test_windows_span_files_and_instants_are_sampled(tmp_path):
    hourly, heat = rain(), weather("2020-01-01 01:00", 48, "1h")
    halves = in_metres(hourly.tp[:21]), in_metres(hourly.tp[21:])
    found = load(tmp_path, *halves, heat, every="6h")
    assert_same(found.tp, sums(hourly), 1e-5)
    assert_same(found.t2m, heat.t2m[5::6])


def test_hourly_rain_follows_the_step_of_the_other_variables(tmp_path):
    assert_same(load(tmp_path, rain(), weather("2020-01-01 06:00", 8)).tp, sums(rain()), 1e-5)


def test_a_window_with_a_missing_hour_is_dropped(tmp_path, caplog):
    found = load(tmp_path, rain().drop_isel(time=8), every="6h")
    assert_same(found.tp, sums(rain()).drop_isel(time=1), 1e-5)
    assert "1 partial ones dropped" in caplog.text


def test_era5_rain_fetched_every_six_hours_is_not_six_hours_of_rain(tmp_path):
    sampled = in_metres(rain().tp[5::6])
    with pytest.raises(IsoplethError, match=r"in0\.nc.*over how long.*--accumulation"):
        load(tmp_path, sampled)
    with pytest.raises(IsoplethError, match="cover 1 h each, and they fill no whole step of 6 h"):
        load(tmp_path, sampled, accumulation="1h")
    assert_same(load(tmp_path, sampled, accumulation="6h").tp, rain().tp[5::6], 1e-5)


def test_totals_since_midnight(tmp_path):
    hourly = rain()
    running = hourly.tp.copy(data=hourly.tp.values.reshape(2, 24, 3, 4).cumsum(1).reshape(48, 3, 4))
    with pytest.raises(IsoplethError, match=r"only ever rises.*--accumulation.*daily"):
        load(tmp_path, in_metres(running))
    assert_same(load(tmp_path, in_metres(running), accumulation="daily").tp, hourly.tp, 1e-4)
    assert_same(
        load(tmp_path, in_metres(running), accumulation="daily", every="1d").tp, sums(hourly, 24), 1e-4
    )


def test_totals_since_an_unknown_start_lose_only_the_first(tmp_path):
    running = in_metres(rain().tp.cumsum("time").assign_coords(time=rain().time) + 100)
    assert_same(load(tmp_path, running, accumulation="forecast").tp, rain().tp[1:], 1e-4)


def forecasts(hourly, running):
    values = hourly.tp.values.reshape(4, 12, 3, 4)
    frame = rain("2020-01-01", 4, "12h", step=np.arange(1, 13) * HOUR).tp
    return in_metres(frame.copy(data=values.cumsum(1) if running else values))


@pytest.mark.parametrize("running", [False, True])
def test_forecasts_by_start_and_step(tmp_path, running):
    dataset = forecasts(rain(), running)
    dataset.coords["valid_time"] = dataset.time + dataset.step
    told = {"accumulation": "forecast"} if running else {}
    if running:
        with pytest.raises(IsoplethError, match=r"only ever rises.*--accumulation"):
            load(tmp_path, dataset)
    assert_same(load(tmp_path, dataset, **told).tp, rain().tp, 1e-5)
    assert_same(load(tmp_path, dataset, every="1d", **told).tp, sums(rain(), 24), 1e-5)


def test_totals_whose_period_only_their_spacing_suggests_are_not_summed(tmp_path):
    sparse = rain("2020-01-01 03:00", 8, "3h")
    assert_same(load(tmp_path, sparse).tp, sparse.tp)
    with pytest.raises(IsoplethError, match=r"total of all 3 h.*--accumulation"):
        load(tmp_path, sparse, every="6h")
    assert_same(load(tmp_path, sparse, every="6h", accumulation="3h").tp, sums(sparse, 2), 1e-5)


def test_a_running_total_read_the_wrong_way_gives_no_negative_rain(tmp_path):
    with pytest.raises(IsoplethError, match=r"impossible\. Check `accumulation`"):
        load(tmp_path, rain(), accumulation="forecast")


def test_two_steps_of_a_forecast_do_not_show_how_it_counts(tmp_path):
    dataset = forecasts(rain(), running=True).isel(time=0, step=[0, 1])
    with pytest.raises(IsoplethError, match="--accumulation"):
        load(tmp_path, dataset)
    assert_same(load(tmp_path, dataset, accumulation="forecast").tp, rain().tp[:2], 1e-5)


def test_files_with_different_steps(tmp_path):
    early, late = sums(rain())[:4].assign_attrs(units="mm").to_dataset(), rain().isel(time=slice(24, None))
    assert_same(load(tmp_path, early, late, every="6h").tp, sums(rain()), 1e-5)
    with pytest.raises(IsoplethError, match="over how long"):
        load(tmp_path, xr.concat([early, late], "time"))


def test_an_amount_under_an_unknown_name(tmp_path):
    dataset = rain().rename(tp="wet")
    with pytest.raises(IsoplethError, match="--cell-methods wet=sum"):
        load(tmp_path, dataset, every="6h")
    assert_same(load(tmp_path, dataset, every="6h", cell_methods={"wet": "sum"}).wet, sums(rain()), 1e-5)
    assert_same(load(tmp_path, dataset, every="6h", cell_methods={"wet": "point"}).wet, dataset.wet[5::6])
    assert_same(load(tmp_path, dataset.rename(wet="tcwv"), every="6h").tcwv, dataset.wet[5::6])
    assert_same(load(tmp_path, dataset, every="6h", variables="precip=wet").precip, sums(rain()), 1e-5)


def grib_totals(hourly, spans, start=0):
    keys = {"dataTime": 100 * start, "stepType": "accum", "shortName": "tp"}
    values = hourly.tp.values[start:]
    return [(keys | {"stepRange": f"{a}-{b}"}, values[a:b].sum(0) / 1000) for a, b in spans]


@pytest.mark.parametrize(
    "spans",
    [
        [(0, 0), (0, 3), (0, 6), (0, 9), (0, 12)],
        [(0, 3), (3, 6), (6, 9), (9, 12)],
        [(0, 3), (0, 6), (6, 9), (6, 12)],
        [(0, 3), (0, 6), (6, 9), (0, 9), (6, 12), (0, 12)],
    ],
)
def test_grib_step_ranges(tmp_path, spans):
    hourly = rain(periods=12)
    file = write_grib(tmp_path / "rain.grib", grib_totals(hourly, spans))
    assert_same(load(tmp_path, file).tp, sums(hourly, 3), 1e-4)
    assert_same(load(tmp_path, file, every="6h").tp, sums(hourly), 1e-4)


def test_overlapping_forecasts_need_a_lead(tmp_path):
    hourly = rain(periods=18)
    messages = [message for start in (0, 6) for message in grib_totals(hourly, [(0, 6), (0, 12)], start)]
    file = write_grib(tmp_path / "rain.grib", messages)
    with pytest.raises(IsoplethError, match=r"rain\.grib.*--lead"):
        load(tmp_path, file)
    assert_same(load(tmp_path, file, lead="12h").tp, sums(hourly)[1:], 1e-4)


def test_a_cmip_rate_becomes_a_total_at_the_end_of_its_bounds(tmp_path):
    dataset = weather("2020-01-01 12:00", 4, "1D", "tas")
    dataset["pr"] = (rain("2020-01-01 12:00", 4, "1D").tp / 86400).assign_attrs(units="kg m-2 s-1")
    dataset["time_bnds"] = xr.concat([dataset.time - 12 * HOUR, dataset.time + 12 * HOUR], "bnds").T
    dataset.time.attrs["bounds"] = "time_bnds"
    dataset.time.encoding["units"] = "hours since 2020-01-01"
    found = load(tmp_path, dataset)
    np.testing.assert_array_equal(found.time, pd.date_range("2020-01-02", periods=4))
    np.testing.assert_allclose(found.tp, dataset.pr * 86400, rtol=1e-6)
    np.testing.assert_array_equal(found.t2m, dataset.tas)


def test_a_running_total_shows_however_late_and_seldom_it_rains(tmp_path):
    hourly = rain(periods=30 * 24)
    hourly.tp[:] = hourly.tp.where(np.arange(30 * 24)[:, None, None] == 25 * 24 + 3, 0)
    running = hourly.tp.copy(data=hourly.tp.values.reshape(30, 24, 3, 4).cumsum(1).reshape(-1, 3, 4))
    with pytest.raises(IsoplethError, match="only ever rises"):
        load(tmp_path, in_metres(running))
    assert_same(load(tmp_path, in_metres(running), accumulation="daily").tp, hourly.tp, 1e-4)


def test_totals_that_start_again_every_six_hours(tmp_path):
    hourly = rain(periods=24)
    buckets = hourly.copy(data={"tp": hourly.tp.values.reshape(4, 6, 3, 4).cumsum(1).reshape(24, 3, 4)})
    with pytest.raises(IsoplethError, match="reset:6h"):
        load(tmp_path, buckets)
    assert_same(load(tmp_path, buckets, accumulation="reset:6h").tp, hourly.tp, 1e-4)


def test_a_running_total_with_one_time_a_file(tmp_path):
    hourly = rain(periods=5)
    files = save(
        tmp_path, *(hourly.copy(data={"tp": hourly.tp.values.cumsum(0)}).isel(time=[k]) for k in range(5))
    )
    with pytest.raises(IsoplethError, match="only ever rises"):
        load(tmp_path, *files)
    assert_same(load(tmp_path, *files, accumulation="forecast").tp, hourly.tp[1:], 1e-4)


def test_steady_rain_is_no_running_total(tmp_path):
    assert (
        load(tmp_path, weather(periods=30, freq="1h", name="tp", units="mm", mean=1, spread=0)).tp == 1
    ).all()


@pytest.mark.parametrize(("name", "variables", "factor"), [("sdswrf", [], 1), ("prate", ["tp"], 3600)])
def test_grib_means_since_the_start(tmp_path, name, variables, factor):
    hourly = rain(periods=6).tp.values / factor
    keys = [{"centre": 7, "stepType": "avg", "shortName": name, "stepRange": f"0-{k}"} for k in range(1, 7)]
    file = write_grib(tmp_path / "a.grib", [(one, hourly[:k].mean(0)) for k, one in enumerate(keys, 1)])
    (found,) = load(tmp_path, file, variables=variables).values()
    np.testing.assert_allclose(found, hourly * factor, atol=1e-4)
    (found,) = load(tmp_path, file, variables=variables, every="3h").values()
    np.testing.assert_allclose(
        found, hourly.reshape(2, 3, 3, 4).mean(1) * (3 * factor if variables else 1), atol=1e-4
    )


def test_met_norways_totals_run_from_the_start_of_the_forecast(tmp_path):
    hourly = rain(periods=4)
    running = hourly.copy(data={"tp": hourly.tp.values.cumsum(0)}).rename(tp="precipitation_amount_acc")
    running.precipitation_amount_acc.attrs = {"units": "kg/m^2", "standard_name": "precipitation_amount"}
    running["forecast_reference_time"] = np.datetime64("2020-01-01", "ns")
    assert_same(load(tmp_path, running).tp, hourly.tp, 1e-4)


def test_means_converted_from_grib_have_lost_their_steps(tmp_path):
    hourly = rain(periods=48, units="W m-2")
    dataset = forecasts(hourly, running=True).rename(tp="flux")
    dataset["flux"] = (dataset.flux * 1000 / np.arange(1, 13)[:, None, None]).assign_attrs(
        units="W m-2", GRIB_stepType="avg"
    )
    with pytest.raises(IsoplethError, match="over how long"):
        load(tmp_path, dataset)
    assert_same(load(tmp_path, dataset, accumulation="forecast").flux, hourly.tp, 1e-4)


def test_two_totals_that_say_that_they_run_from_the_start(tmp_path):
    dataset = rain(periods=2).pipe(lambda d: d.copy(data={"tp": d.tp.values.cumsum(0)}))
    dataset.tp.attrs["long_name"] = "Rain since the start of the run"
    with pytest.raises(IsoplethError, match="--accumulation"):
        load(tmp_path, dataset)
