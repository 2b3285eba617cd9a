import pickle

import numpy as np
import pytest

from isopleth.data.cell_methods import format_cell_methods, parse_cell_methods
from isopleth.data.heights import raised
from isopleth.data.report_store import ReportStore, write_reports
from isopleth.data.reports import Reports
from isopleth.data.series import StationSeries
from isopleth.data.variables import Channel, channels_from_json, named_like
from isopleth.migrations import upgrade_tensors

AIR = "air_temperature"


@pytest.mark.parametrize(
    ("channel", "meaning", "lapse_rate"),
    [
        (Channel.of("t2m"), "t2m", 0.0065),
        (Channel.of("tasmax"), "tasmax", 0.0065),
        (Channel.of("tasmin"), "tasmin", 0.0065),
        (Channel.of("d2m"), "d2m", 0.002),
        (Channel("tg", units="K"), "t2m", 0.0065),
        (Channel("TX", units="K", standard_name=AIR), "tasmax", 0.0065),
        (Channel("mn2t", units="K", method="mean", standard_name=AIR), "tasmin", 0.0065),
        (Channel("coldest", units="K", method="minimum", standard_name=AIR), "tasmin", 0.0065),
        (Channel("temp_max", units="degF", standard_name=AIR), "tasmax", 0.0117),
        (Channel("skt", units="K"), "skt", 0.0065),
        (Channel("tg", units="K", standard_name=""), "tg", 0),  # described as the ground's
        (Channel.of("t", 850), "t", 0),
        (Channel.of("t"), "t", 0),
        (Channel("t850", units="K", standard_name=AIR), "t850", 0),
        (Channel("t_tropopause", units="K", standard_name=AIR), "t_tropopause", 0),
        (Channel("sst", units="K", standard_name="sea_surface_temperature"), "sst", 0),
        (Channel("hurs", units="%"), "r2", 0),
        (Channel("hursmax", units="%"), "hursmax", 0),
        (Channel("sh2", units="kg kg-1"), "huss", 0),
        (Channel("x_wind_10m", units="m s-1", standard_name="eastward_wind"), "u10", 0),
        (Channel("u100", units="m s-1", standard_name="eastward_wind"), "u100", 0),
    ],
)
def test_what_a_channel_is_and_how_it_changes_with_height(channel, meaning, lapse_rate):
    assert channel.meaning == meaning
    assert raised(np.array(280.0), channel, np.array(1000.0)) == pytest.approx(280 - 1000 * lapse_rate)


def test_channels_take_the_names_of_their_counterparts():
    stations = [Channel.of(name) for name in ("r2", "t2m", "tasmax", "msl")]
    grid = [
        Channel("hurs", units="%"),
        Channel("tg", units="K"),
        Channel("tx", units="K"),
        Channel.of("r", 850),
    ]
    assert [channel.name for channel in named_like(stations, grid)] == ["hurs", "tg", "tx", "msl"]
    assert [channel.name for channel in named_like(grid, stations)] == ["r2", "t2m", "tasmax", "r850"]


def test_a_shared_or_ambiguous_name_stays():
    stations = (Channel.of("t2m"),)
    assert named_like(stations, [Channel.of("t2m"), Channel("tg", units="K")]) == stations
    assert named_like(stations, [Channel("tmean", units="K"), Channel("tg", units="K")]) == stations


@pytest.mark.parametrize(
    ("text", "method", "first"),
    [
        ("time: area: mean", "mean", "mean"),
        ("area: time: mean", "mean", "mean"),
        ("area: mean time: Maximum", "maximum", "maximum"),
        ("valid_time: sum (interval: 1 hour comment: time: none)", "sum", "sum"),
        ("time: minimum within days time: mean over days", "mean", "minimum"),
        ("time: median", None, "median"),
        ("area: mean where land", None, None),
    ],
)
def test_cell_methods(text, method, first):
    parsed = parse_cell_methods(text)
    assert (parsed.method, next(iter(parsed.words), None), parsed.period) == (method, first, None)


def test_cell_methods_keep_their_period():
    assert parse_cell_methods(format_cell_methods("sum", 3600)) == (("sum",), 3600)


def test_stored_reports_are_read_under_the_names_and_units_of_the_grid(tmp_path):
    one = np.ones(1)
    values = np.array([[80, 280]], np.float32)
    channels = (Channel.of("r2"), Channel.of("t2m"))
    reports = Reports(np.zeros(1, int), np.array(["a"], object), one, one, one, values, values / 10, channels)
    write_reports(tmp_path / "reports.zarr", [reports])
    grid = (Channel("hurs", units="1"), Channel.of("t2m"))
    store = pickle.loads(pickle.dumps(ReportStore(tmp_path / "reports.zarr").named_like(grid)))
    read = store.between(0, 0)
    assert store.channels == read.channels == grid
    np.testing.assert_allclose([*read.values, *read.errors], [[0.8, 280], [0.08, 28]], rtol=1e-6)
    series = StationSeries(reports).named_like(grid)
    assert series.read(np.zeros(1, int), grid[:1]) == pytest.approx(0.8)


def test_an_older_analysis_keeps_the_corrections_that_it_learnt_with():
    channels = [{"variable": name, "units": "K"} for name in ("t2m", "tasmax", "tasmin")]
    card = {"format": 2, "channels": channels, "observations": {"stations": {"observed": [0, 1]}}}
    upgraded = upgrade_tensors(card, {"scaling.maximum": np.zeros(3)})[0]
    assert [channel.lapse_rate for channel in channels_from_json(upgraded["channels"])] == [0.0065, 0, 0.0065]
