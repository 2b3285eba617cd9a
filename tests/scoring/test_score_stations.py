"""`isopleth.score` on objects: stations that move or climb, leads in tables, heights and areas."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from scoring.test_score_command import EAST, NORTH, TIMES, WEATHER, field, rain

import isopleth
from isopleth.data.calendar import Calendar
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import write_predictions
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel
from isopleth.scoring.places import AtReports

SITES = pd.DataFrame({"station": ["a", "b", "c"], "latitude": [41.0, 43.5, 46], "longitude": [-2.0, 0.5, 4]})


def exact(latitude, longitude, time):
    return 280 + WEATHER.sel(time=np.asarray(time)).values + latitude - 40 + longitude / 2


def reports():
    table = pd.DataFrame({"time": TIMES}).merge(SITES, "cross")
    return table.assign(t2m=exact(table.latitude, table.longitude, table.time))


def values(result, metric="rmse", by="lead_hours", method="model"):
    rows = result.scores.query("metric == @metric and method == @method")
    return pytest.approx(dict(zip(rows[by], rows.value, strict=True)), abs=2e-3)


def test_objects_are_scored_and_shown_as_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = isopleth.score(field() + 1, field().to_dataset(), {"<b>mine": field() + 2}, variables="t2m")
    assert list(result.scores)[:8] == [
        "model",
        "method",
        "variable",
        "level",
        "lead_hours",
        "metric",
        "value",
        "units",
    ]
    assert result.verdict[["reference", "outcome"]].values.tolist() == [["b_mine", "better"]]
    assert "<table" in result._repr_html_() and "-50.0%" in result._repr_html_() and "-50.0%" in repr(result)
    assert dir(isopleth) == sorted(isopleth.__all__) and not list(tmp_path.iterdir())
    with pytest.raises(isopleth.IsoplethError, match="not as ndarray"):
        isopleth.score(field().values, field())


@pytest.mark.parametrize("most_held", [0, 1000])
def test_a_ship_is_scored_where_it_was_and_not_beyond_the_grid(monkeypatch, most_held):
    monkeypatch.setattr("isopleth.scoring.tables.MOST_HELD", most_held)
    track = pd.DataFrame(
        {"time": TIMES, "station": "PBVR", "latitude": 44.0, "longitude": np.linspace(-4, 11.5, 32)}
    )
    track["t2m"] = exact(track.latitude, track.longitude.clip(upper=5), track.time)
    result = isopleth.score(field() + 0.5, pd.concat([reports(), track]))
    assert values(result) == {0: 0.5}
    assert result.stations.set_index("station").times["PBVR"] == 20


@pytest.mark.parametrize("own_terrain", [True, False])
def test_every_grid_is_taken_to_the_stations_heights(own_terrain):
    terrain = (0 * field()[0].drop_vars("time") + 1000).rename("orog").assign_attrs(units="m")
    truth = reports().assign(elevation=200.0)
    truth["t2m"] += 0.0065 * 800
    coarse = field(np.arange(38.0, 50, 2), np.arange(-6.0, 8, 2)) + 1
    if own_terrain:
        result = isopleth.score(xr.merge([field(), terrain]), truth, coarse)
    else:
        assert "Not corrected for the stations' heights" in repr(isopleth.score(field(), truth))
        result = isopleth.score(field(), truth, coarse, terrain=terrain)
    assert (values(result), values(result, method="reference")) == ({0: 0}, {0: 1})
    assert "Not corrected" not in repr(result)


def test_soundings_verify_levels_at_them_and_between_close_reports():
    levels = xr.DataArray(
        [500.0, 700, 850], {"level": ("level", [500.0, 700, 850], {"units": "hPa"})}, "level"
    )
    fields = (field() + 50 * np.log(levels / 1000) + 0.5).rename("t").assign_attrs(units="K")
    ascents = reports().merge(pd.DataFrame({"pressure_level": [850, 730, 670, 520, 490]}), "cross")
    ascents["t"] = ascents.pop("t2m") + 50 * np.log(ascents.pressure_level / 1000)
    ascents["time"] -= pd.Timedelta("45min")
    assert values(isopleth.score(fields, ascents), by="level") == {500: 0.5, 850: 0.5}


def test_vanes_verify_directions_across_north_but_not_in_a_calm():
    fields = (0 * field() + 5).rename("wdir10").assign_attrs(units="degree")
    truth = (
        reports().drop(columns="t2m").assign(**{"wind_speed (m/s)": 4.0, "wind_direction (degree)": 355.0})
    )
    truth.loc[::5, ["wind_speed (m/s)", "wind_direction (degree)"]] = 0.0
    assert values(isopleth.score(fields, truth), "bias") == {0: 10}


def forecasts():
    """Two members at two leads, as a long table dated by the valid time."""
    table = reports()[["time", "station", "t2m"]]
    table = table.merge(pd.DataFrame({"lead_hours": [6, 6, 24, 24], "member": [0, 1, 0, 1]}), "cross")
    return table.assign(t2m=table.t2m + table.lead_hours / 6 + table.member)


def by_start(table):
    return table.assign(time=table.time - pd.to_timedelta(table.lead_hours, "h"))


LAYOUTS = {
    "ours": by_start,
    "durations": lambda t: by_start(t).assign(step=t.lead_hours.astype(str) + "h").drop(columns="lead_hours"),
    "valid time": lambda t: by_start(t).assign(valid_time=t.time),
    "two times": lambda t: t.assign(init_time=by_start(t).time).drop(columns="lead_hours"),
    "dataset": lambda t: by_start(t).set_index(["time", "lead_hours", "member", "station"]).to_xarray(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_leads_and_members_at_stations(layout, tmp_path):
    prediction = LAYOUTS[layout](forecasts())
    if isinstance(prediction, pd.DataFrame):
        prediction.to_csv(tmp_path / "f.csv", index=False, sep=";", decimal=",")
        prediction = tmp_path / "f.csv"
    assert values(isopleth.score(prediction, reports()), "crps") == {6: 1, 24: 4}


def test_a_lead_without_units_is_refused():
    with pytest.raises(isopleth.IsoplethError, match="`lead_hours`"):
        isopleth.score(forecasts().rename(columns={"lead_hours": "lead"}), reports())


@pytest.mark.parametrize("name", ["prediction_timedelta", "lead_time"])
def test_time_is_still_the_start_once_a_lead_is_selected(name):
    ahead = (field().shift(time=-4)[:-4] + 0.5).assign_coords({name: pd.Timedelta("24h")})
    assert values(isopleth.score(ahead, field())) == {24: 0.5}


def test_a_forecasts_rain_under_zero_is_none_and_the_truths_is_refused():
    amounts = np.arange(32.0) % 3
    dipping = rain(np.where(amounts, amounts, -2), TIMES, "6h")
    assert values(isopleth.score(dipping, rain(amounts, TIMES, "6h"))) == {0: 0}
    with pytest.raises(isopleth.IsoplethError, match="impossible"):
        isopleth.score(rain(amounts, TIMES, "6h"), dipping)


def test_a_tables_rain_under_zero_is_none_too():
    truth = reports().drop(columns="t2m").assign(tp=np.arange(96.0) % 4)
    dipping = truth.assign(tp=truth.tp.where(truth.tp > 0, -0.4))
    assert values(isopleth.score(dipping, truth, stamp="end")) == {0: 0}


def test_one_variable_meets_itself_under_two_names():
    named = field().rename("tg").assign_attrs(standard_name="air_temperature")
    assert list(
        values(isopleth.score(named + 1, reports()), by="variable").expected.values()
    ) == pytest.approx([1])
    assert values(isopleth.score(named + 1, field())) == {0: 1}


@pytest.mark.parametrize("at_sites", [True, False])
def test_our_own_counts_draw_no_complaint(tmp_path, caplog, at_sites):
    times = Calendar().seconds(TIMES.values)
    domain, fields, truth = Grid(NORTH, EAST), field().values, field()
    if at_sites:
        domain = Points(
            SITES.station.to_numpy(object), SITES.latitude.values, SITES.longitude.values, np.zeros(3)
        )
        fields, truth = reports().t2m.values, reports()
    counts = dict.fromkeys(
        ("reports_used", "neighbours_missing", "inputs_outside_training_range"), np.ones(32)
    )
    prediction = Prediction(domain, Calendar(), times, (Channel.of("t2m"),), fields + 1, counts=counts)
    write_predictions(tmp_path / "ours.nc", TimeAxis(Calendar(), times), [prediction])
    with caplog.at_level(logging.INFO):
        assert values(isopleth.score(tmp_path / "ours.nc", truth)) == {0: 1}
    assert not caplog.text


@pytest.fixture
def catchments(tmp_path):
    boxes = {"Upper": (-3.5, 41.5, 0.5, 42.5), "Lower": (1.5, 44.5, 4.5, 45.5), "Abroad": (50, 0, 51, 1)}
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": shapely.geometry.mapping(shapely.box(*box)),
        }
        for name, box in boxes.items()
    ]
    (tmp_path / "areas.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return tmp_path / "areas.geojson"


def test_means_over_areas_are_of_the_cells_that_both_have(catchments):
    result = isopleth.score(field() + 1, field().where(field().longitude > -2), over=catchments)
    assert result.areas.set_index("area").bias.to_dict() == pytest.approx({"Upper": 1, "Lower": 1}, abs=1e-3)


def test_series_of_areas_meet_a_grid_on_either_side(catchments):
    series = pd.DataFrame({"time": TIMES}).merge(pd.DataFrame({"area": ["Upper", "Lower"]}), "cross")
    upper = series.area == "Upper"
    series["t2m"] = exact(np.where(upper, 42, 45), np.where(upper, -1.5, 3), series.time)
    assert values(isopleth.score(series.assign(covered_share=1.0), field() - 1, over=catchments), "bias") == {
        0: 1
    }
    assert values(isopleth.score(field() - 1, series, over=catchments), "bias") == {0: -1}


def test_a_grid_is_brought_to_a_few_stations_without_holding_all_its_times(monkeypatch):
    monkeypatch.setattr("isopleth.scoring.matching.READ_VALUES", 3 * len(NORTH) * len(EAST))
    held = []
    to_stations = AtReports.__call__

    def watched(self, fields, times, channels):
        held.append(len(fields))
        return to_stations(self, fields, times, channels)

    monkeypatch.setattr(AtReports, "__call__", watched)
    assert values(isopleth.score(field() + 0.5, reports())) == {0: 0.5}
    assert max(held) == 3
