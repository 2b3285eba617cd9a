import numpy as np
import pyproj
import pytest
from matplotlib.figure import Figure

from isopleth.data.calendar import Calendar
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store
from isopleth.report.atlas import Atlas, frame_round
from isopleth.report.coastlines import coasts_of
from isopleth.report.tables import note_tables, record_table
from isopleth.verify.wording import in_words


def coast(path, grid, static=None, origin="real"):
    static = static or {Channel.of("orog"): np.zeros(grid.shape)}
    described = {"calendar": Calendar(), "times": np.zeros(0), "channels": [], "blocks": []}
    write_store(path / "s.zarr", grid=grid, static=static, origin=origin, **described)
    return Atlas(grid, coasts_of(Store(path / "s.zarr"))).coast


def test_lands_end_is_in_its_place_on_a_projected_grid(tmp_path):
    grid = Grid(np.arange(3.0e6, 3.4e6, 1e4), np.arange(3.1e6, 3.5e6, 1e4), pyproj.CRS(3035).to_wkt())
    x, y = coast(tmp_path, grid)
    east, north = pyproj.Transformer.from_crs(4326, 3035, always_xy=True).transform(-5.715, 50.066)
    assert np.nanmin(np.hypot(x - east, y - north)) < 3000


def test_a_projected_map_labels_latitudes_and_longitudes():
    grid = Grid(np.arange(3.0e6, 3.4e6, 1e4), np.arange(3.1e6, 3.5e6, 1e4), pyproj.CRS(3035).to_wkt())
    axes = Figure().subplots()
    Atlas(grid, np.full((1, 2), np.nan)).draw(axes, np.zeros(grid.shape), "viridis", (0, 1), ticks=True)
    assert {"50°N", "4°W"} <= {text.get_text() for text in axes.texts}


@pytest.mark.parametrize(
    ("longitudes", "west", "east"), [([359, 2], -1, 2), ([-179, 178], 178, 181), ([5], 5, 5)]
)
def test_a_map_of_stations_goes_the_short_way_round(longitudes, west, east):
    zeros = np.zeros(len(longitudes))
    frame = frame_round(Points(zeros.astype(str), zeros, np.array(longitudes, float), zeros))
    assert frame.x[[0, -1]] == pytest.approx([west, east], abs=0.3)


def test_no_coast_crosses_a_global_map(tmp_path):
    x, y = coast(tmp_path, Grid(np.arange(-90.0, 91, 5), np.arange(0.0, 360, 5)))
    assert np.nanmax(np.abs(np.diff(x))) < 30
    assert np.nanmin(np.hypot(x - (360 - 70), y + 55)) < 2  # Tierra del Fuego


def test_a_simulated_world_has_only_its_own_coast(tmp_path):
    grid = Grid(np.arange(45.0, 60), np.arange(-10.0, 10))
    assert not len(coast(tmp_path, grid, origin="simulated")[0])
    x, _ = coast(tmp_path, grid, {Channel.of("lsm"): (grid.longitude > 0).astype(float)}, "simulated")
    assert x[np.isfinite(x)] == pytest.approx([0.5] * 15)


def test_an_experiments_change_reads_like_a_scorecards():
    table = record_table(
        "",
        [{"method": "model"}, {"method": "oi", "change": 0.1, "low": 0.05, "high": 0.2, "outcome": "worse"}],
    )
    assert table.header == ["method", "change"]
    assert [row[1].text for row in table.rows] == ["", "▲ +10.0%"]


def test_nested_notes_lose_nothing():
    notes = {"radius": 2, "checks": {"reports": 7, "stations": [{"id": "a", "gross": 3}]}}
    shown = [cell.text for table in note_tables("model", notes) for row in table.rows for cell in row]
    assert shown == ["radius", "2", "reports", "7", "a", "3"]


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [(-0.2, -0.05, "5.0% to 20.0% lower"), (-0.2, 0.05, "20.0% lower to 5.0% higher")],
)
def test_an_interval_in_words(low, high, words):
    assert in_words({"change": -0.1, "low": low, "high": high}) == f"10.0% lower (95% interval: {words})"
