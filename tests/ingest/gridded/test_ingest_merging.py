"""Files that differ in layout, packing, order and coverage make one series, or are refused by name."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from made import LONGITUDES, assert_same, load, save, weather, write_grib

from isopleth.config.grids import GridSource
from isopleth.config.splits import Splits
from isopleth.data.dataset import open_store
from isopleth.data.splits import sample_times
from isopleth.data.store import Store
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded import chunks, inputs
from isopleth.ingest.gridded.stage import ingest_for_a_command


def packed(dataset, offset, scale=0.0002):
    dataset.t2m.encoding = {"dtype": "i2", "add_offset": offset, "scale_factor": scale, "_FillValue": -32767}
    return dataset


def test_each_file_is_unpacked_by_its_own_offset(tmp_path):
    cold, warm = weather(mean=274), weather("2020-01-02", mean=294)
    found = load(tmp_path, packed(cold, 274.0), packed(warm, 294.0))
    assert_same(found.t2m, xr.concat([cold, warm], "time").t2m, 2e-4)


def test_old_and_new_cds_layouts_out_of_order(tmp_path):
    first, second = (weather(day, name="t", level=[500, 850]) for day in ("2020-01-01", "2020-01-02"))
    first.level.attrs["units"] = "millibars"
    new = second.rename(time="valid_time", level="pressure_level").isel(pressure_level=[1, 0])
    new = new.assign_coords(number=0, expver=("valid_time", ["0001"] * 4))
    assert_same(load(tmp_path, new, first).t, xr.concat([first, second], "time").t)


@pytest.mark.parametrize("order", [[1, 5], [5, 1]])
def test_preliminary_era5_fills_in_for_the_final(tmp_path, order):
    whole = weather(periods=6).t2m
    early = whole.time < whole.time[3]
    preliminary = whole.where(~early, whole + 1).where(whole.time >= whole.time[2])
    both = xr.concat([whole.where(early), preliminary], pd.Index([1, 5], name="expver"))
    assert_same(load(tmp_path, both.sel(expver=order).to_dataset()).t2m, whole)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.isel(latitude=slice(None, None, -1)),
        lambda d: d.assign_coords(longitude=d.longitude + 1e-6),
        lambda d: d.assign_coords(longitude=d.longitude % 360).sortby("longitude"),
        lambda d: d.transpose("longitude", "time", "latitude"),
        lambda d: d.rename(latitude="Lat", longitude="LON", time="date", t2m="tas"),
        lambda d: d.isel(time=[2, 0, 3, 1]),
        lambda d: d.expand_dims(height=[2.0], number=[0]),
    ],
)
def test_axes_that_differ_make_one_grid(tmp_path, change):
    first, second = weather(), weather("2020-01-02")
    assert_same(load(tmp_path, first, change(second)).t2m, xr.concat([first, second], "time").t2m)


def test_another_grid_is_refused_until_both_are_cut(tmp_path):
    small, large = weather(), weather("2020-01-02", longitude=np.arange(-2.0, 5))
    files = save(tmp_path, small, large)
    with pytest.raises(IsoplethError, match=r"in1\.nc.*another grid.*in0\.nc.*`region`"):
        load(tmp_path, *files)
    found = load(tmp_path, *files, region=(50, 52, -2, 1))
    assert_same(found.t2m, xr.concat([small, large.sel(longitude=LONGITUDES)], "time").t2m)


def test_the_same_time_twice_must_agree(tmp_path):
    whole = weather(periods=6)
    early, late = whole.isel(time=slice(4)), whole.isel(time=slice(2, None)).copy(deep=True)
    assert_same(load(tmp_path, early, packed(late, 280.0), early).t2m, whole.t2m, 2e-4)
    late.t2m[1, 0, 0] += 0.01
    with pytest.raises(IsoplethError, match=r"in3\.nc and .*in4\.nc hold t2m at 2020-01-01 18:00 twice"):
        load(tmp_path, early, late)


def test_a_time_padded_with_nan_gives_way(tmp_path):
    whole = weather(periods=6)
    padded = whole.where(whole.time < whole.time[3]).assign_attrs()
    assert_same(load(tmp_path, padded, whole.isel(time=slice(3, None))).t2m, whole.t2m)


def test_a_gap_is_reported_and_no_sample_crosses_it(tmp_path, caplog):
    load(tmp_path, weather(), weather("2020-01-03"))
    assert "gaps in time" in caplog.text
    assert "between 2020-01-01 18:00 and 2020-01-03 00:00" in caplog.text
    store = Store(tmp_path / "store.zarr")
    years = {"train": 2020, "validation": 2021, "test": 2022}
    splits = Splits(**{name: {"start": year, "end": year} for name, year in years.items()})
    starts = sample_times(store, splits, "train", reach=[store.step])
    np.testing.assert_array_equal(starts, np.delete(store.times, [3, 7]))


def test_variables_levels_and_times_in_files_of_their_own(tmp_path):
    whole = weather(periods=2, name="t", level=[500.0, 850.0])
    singles = [whole.isel(time=time, level=level) for time in (1, 0) for level in (0, 1)]
    surface = weather(periods=2, name="msl", units="Pa", mean=1e5)
    found = load(tmp_path, *singles, surface)
    assert_same(found.t, whole.t)
    assert_same(found.msl, surface.msl)


def test_variables_with_no_time_in_common(tmp_path):
    with pytest.raises(IsoplethError, match=r"no time in common.*in0\.nc.*in1\.nc"):
        load(tmp_path, weather(), weather("2021-01-01", name="d2m"))


def test_period_and_every(tmp_path):
    whole = weather("2020-01-01 01:00", 96, "1h")
    found = load(tmp_path, whole, every="6h", period={"start": "2020-01-02", "end": "2020-01-03"})
    assert_same(found.t2m, whole.t2m.sel(time=pd.date_range("2020-01-02", periods=8, freq="6h")))
    with pytest.raises(IsoplethError, match="`every` is 4h"):
        load(tmp_path, weather(), every="4h")
    with pytest.raises(IsoplethError, match="No time is left by `period`"):
        load(tmp_path, weather(), period={"start": 1999, "end": 1999})


def test_every_follows_data_that_is_offset_from_midnight(tmp_path):
    whole = weather("2020-01-01 00:30", 12, "1h")
    assert_same(load(tmp_path, whole, every="6h").t2m, whole.t2m[::6])


@pytest.mark.parametrize(
    ("units", "first", "step", "dtype"),
    [
        ("days since 1900-01-01", 43829, 1 / 24, "f4"),
        ("hours since 1-1-1 00:00:0.0", 17698224, 1, "f8"),
        ("minutes since 2020-01-01 02:00:00+02:00", 0, 60, "i4"),
        ("nanoseconds since 1970-01-01", 1577836800 * 10**9, 3600 * 10**9, "i8"),
    ],
)
def test_time_encodings(tmp_path, units, first, step, dtype):
    clean = weather(freq="1h")
    numbers = ("time", (first + step * np.arange(4)).astype(dtype), {"units": units})
    assert_same(load(tmp_path, clean.assign_coords(time=numbers)).t2m, clean.t2m)


@pytest.mark.parametrize("attrs", [{"units": "moons since 2000-01-01"}, {}])
def test_times_that_are_not_dates(tmp_path, attrs):
    with pytest.raises(IsoplethError, match=r"in0\.nc.*no dates"):
        load(tmp_path, weather().assign_coords(time=("time", np.arange(4), attrs)))


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y-%m-%d_%H:%M:%S", "%Y-%m-%dT01:00+01:00", int])
def test_dates_spelled_out(tmp_path, spelling):
    clean = weather(freq="MS")
    dates = (
        clean.time.dt.strftime("%Y%m%d").astype(int) if spelling is int else clean.time.dt.strftime(spelling)
    )
    assert_same(load(tmp_path, clean.assign_coords(time=dates.values).rename(time="date")).t2m, clean.t2m)


@pytest.mark.parametrize(
    ("units", "values"),
    [
        ("months since 2019-11-01", [2, 3, 4, 5]),
        ("day as %Y%m%d.%f", [20200101.0, 20200201, 20200301, 20200401]),
    ],
)
def test_times_in_months_or_digits(tmp_path, units, values):
    clean = weather(freq="MS")
    assert_same(load(tmp_path, clean.assign_coords(time=("time", values, {"units": units}))).t2m, clean.t2m)


def test_times_in_a_zone(tmp_path):
    local = weather().assign_coords(
        time=pd.date_range("2020-01-01 01:00", periods=4, freq="6h", tz="Europe/Paris")
    )
    ingest_for_a_command(GridSource(), local, tmp_path / "store.zarr")
    assert_same(open_store(tmp_path / "store.zarr").t2m, weather().t2m)


def test_calendars_are_kept_and_never_mixed(tmp_path):
    dates = [cftime.Datetime360Day(2000, 2, day) for day in (27, 28, 29, 30)]
    model = weather().assign_coords(time=dates)
    assert load(tmp_path, model).time.values.tolist() == dates
    with pytest.raises(IsoplethError, match=r"360_day calendar.*standard"):
        load(tmp_path, model, weather())


def test_forecasts_are_placed_at_their_valid_times(tmp_path):
    steps = pd.to_timedelta([6, 12], "h")
    apart = weather(periods=2, freq="12h", step=steps)
    found = load(tmp_path, apart)
    np.testing.assert_array_equal(found.time, pd.date_range("2020-01-01 06:00", periods=4, freq="6h"))
    np.testing.assert_array_equal(found.t2m, apart.t2m.values.reshape(4, 3, 4))

    overlapping = weather(step=steps)
    with pytest.raises(IsoplethError, match="--lead"):
        load(tmp_path, overlapping)
    expected = overlapping.t2m.isel(step=1, drop=True).assign_coords(time=overlapping.time + steps[1])
    assert_same(load(tmp_path, overlapping, lead="12h").t2m, expected)
    with pytest.raises(IsoplethError, match="one of 6h, 12h"):
        load(tmp_path, overlapping, lead="3h")


@pytest.mark.parametrize("scanning", [{}, {"jPointsAreConsecutive": 1}])
def test_grib_time_is_valid_time_and_a_bitmap_is_nan(tmp_path, scanning):
    values = weather().t2m.values[0].astype(float)
    values[0, 1] = 9999
    keys = {"shortName": "2t", "step": 30, "bitmapPresent": 1} | scanning
    found = load(tmp_path, write_grib(tmp_path / "no suffix", [(keys, values)]))
    assert found.time.values == np.datetime64("2020-01-02T06")
    np.testing.assert_array_equal(found.longitude, LONGITUDES)
    np.testing.assert_allclose(found.t2m[0], np.where(values == 9999, np.nan, values), atol=1e-4)


def test_members_in_one_file_or_in_several(tmp_path):
    ensemble = weather(realization=[1, 2, 3])
    apart = [ensemble.sel(realization=k) for k in (1, 2, 3)]
    for given in ([ensemble], apart):
        with pytest.raises(IsoplethError, match="Which member, of 1, 2, 3"):
            load(tmp_path, *given)
        assert_same(load(tmp_path, *given, member=2).t2m, apart[1].t2m)


def test_a_further_dimension_is_selected_never_guessed(tmp_path):
    mast = weather(name="ws", units="m/s", mean=8, height=[10, 100])
    with pytest.raises(IsoplethError, match=r"in0\.nc.*'height'.*--select height=10"):
        load(tmp_path, mast)
    assert_same(load(tmp_path, mast, select={"height": 100}).ws, mast.ws.sel(height=100))


@pytest.mark.parametrize("every", [None, "5h"])
@pytest.mark.parametrize("room", [3, 1000])
def test_chunks_of_many_times_are_read_ahead(tmp_path, monkeypatch, every, room):
    monkeypatch.setattr(inputs, "READ_VALUES", 2 * 24)
    monkeypatch.setattr(chunks, "AHEAD_BYTES", room * 24 * 4)
    reads, real = [], chunks._load
    monkeypatch.setattr(chunks, "_load", lambda *given: reads.append(1) or real(*given))
    clean = weather("1970-01-01", 40, "1h", "t", level=[500.0, 850.0])
    clean.t.encoding = {"chunksizes": (13, 2, 3, 4), "zlib": True}
    assert_same(load(tmp_path, clean, every=every).t, clean.t[:: 5 if every else 1])
    assert len(reads) <= 4 or room == 3


def test_static_fields_must_agree_too(tmp_path):
    heights = [weather(name="orog", units="m", mean=mean).isel(time=0, drop=True) for mean in (100, 101)]
    with pytest.raises(IsoplethError, match=r"in0\.nc.*in1\.nc.*disagree by up to 1 m"):
        load(tmp_path, *heights)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_and_a_store_of_our_own_are_inputs(tmp_path, version):
    clean = weather(name="t", level=[500.0, 850.0])
    clean.to_zarr(tmp_path / "in.zarr", zarr_format=version, consolidated=False)
    assert_same(load(tmp_path, tmp_path / "in.zarr").t, clean.t)
    (tmp_path / "store.zarr").rename(tmp_path / "ours.zarr")
    assert_same(load(tmp_path, tmp_path / "ours.zarr", levels=850).t, clean.t.sel(level=[850]))


def test_a_dataset_in_memory_is_read_like_its_file_and_left_alone(tmp_path):
    dataset = weather(units="degC", mean=5).isel(latitude=slice(None, None, -1))
    before = dataset.copy(deep=True)
    ingest_for_a_command(GridSource(), dataset, tmp_path / "memory.zarr")
    xr.testing.assert_identical(dataset, before)
    xr.testing.assert_identical(open_store(tmp_path / "memory.zarr").load(), load(tmp_path, dataset))
