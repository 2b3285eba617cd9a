"""Regression kriging against known answers, and one small model of it as users apply it."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter
from studies import build

import isopleth
from isopleth.config.study import Config
from isopleth.files import read_json
from isopleth.model.covariance import USUAL, USUAL_PARAMETERS, covariance
from isopleth.model.kriging import krige
from isopleth.model.neighbours import NeighbourSearch

pytestmark = pytest.mark.slow

TIMES = pd.date_range("2021-06-01", periods=8 * 24, freq="3h")
AXES = {"latitude": 45 + np.arange(8) / 2, "longitude": np.arange(12) / 2}
LAND = np.tile(AXES["longitude"] >= 2, (8, 1))


@pytest.mark.parametrize("shared", [0, 4], ids=["apart", "from a table"])
def test_the_weights_are_those_of_a_plain_solve_and_an_old_report_counts_less(shared):
    places = np.random.default_rng(0).random((3, 6, 10), np.float32)
    places[..., :3] *= 200
    places[1, 1 : 1 + shared] = places[0, shared:0:-1]
    places[2] = places[0]
    among = covariance(*map(torch.tensor, (USUAL_PARAMETERS, places, places))).double().numpy()
    weights = np.linalg.solve(among[:, 1:, 1:] + np.eye(5) / 4, among[:, 0, 1:, None])[..., 0]
    ages = np.zeros((3, 6), np.int16)
    ages[2, 1:] = 1
    reports = places[:, 1:].reshape(15, 10), np.arange(15).reshape(3, 5)
    solved = krige(USUAL_PARAMETERS, places[:, 0], *reports, np.full((3, 5), 4.0), ages, np.float32([1, 0.6]))
    np.testing.assert_allclose(solved.weights, weights * [[1], [1], [0.6]], atol=1e-5)
    assert solved.variance[0] == pytest.approx(among[0, 0, 0] - weights[0] @ among[0, 0, 1:], abs=1e-5)


@pytest.mark.parametrize("count", [48, 1024])
def test_precise_reports_at_almost_one_place_still_give_their_mean(count):
    reports = 1e-3 * np.random.default_rng(0).random((count, 10), np.float32)
    reports[:, 0] += 6371
    parameters = USUAL_PARAMETERS + np.float32([6 * name.endswith("variance") for name in USUAL] + [0] * 4)
    solved = krige(parameters, reports[:1], reports, np.arange(count)[None], np.full((1, count), 4e4))
    assert solved.weights.sum() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("count", [3, 4, 5])
def test_a_report_has_faded_out_where_another_takes_its_place(count):
    position = np.array([[0, 0, 0], [1, 0, 0], [2, 0, 0], [-9, 0, 0], [9, 0, 0], [0, 0, 0]])
    search = NeighbourSearch(np.array([0, 0, 0, 0, 0, 1]), position, np.arange(6), count)
    neighbours = search(np.zeros(1, int), np.zeros((1, 3)))
    assert neighbours.taper[0].tolist() == {3: [1, 1, 1], 4: [1, 1, 1, 0], 5: [1] * 5}[count]
    assert not {0, 5} & set(search(np.zeros(1, int), np.zeros((1, 3)), but=np.array([0])).row[0])


def noise(rng, steps):
    field = gaussian_filter(rng.normal(size=(len(TIMES), *LAND.shape)), (steps, 2, 2))
    return field / field.std()


def terrain(axes):
    orog = (axes["longitude"] >= 2) * (200 + 100 * np.sin(5 * axes["latitude"]))[:, None]
    fields = {"orog": (orog, "m"), "lsm": ((orog > 0) * 1.0, "1")}
    return xr.Dataset({name: ([*axes], x, {"units": units}) for name, (x, units) in fields.items()}, axes)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The background lacks a daily cycle over land, and has errors that last. The terrain is finer than it."""
    folder, rng = tmp_path_factory.mktemp("kriging"), np.random.default_rng(0)
    background = xr.DataArray(
        288 + 3 * noise(rng, 3), {"time": TIMES} | AXES, name="t2m", attrs={"units": "K"}
    )
    truth = background + noise(rng, 2) - 2 * LAND * np.cos(np.pi * TIMES.hour.values / 12)[:, None, None]
    fine = terrain({"latitude": 45 + np.arange(22) / 6, "longitude": np.arange(34) / 6})
    background.to_dataset().merge(terrain(AXES)).to_netcdf(folder / "background.nc")
    fine.to_netcdf(folder / "fine.nc")
    row, column = rng.permutation(np.argwhere(LAND))[:30].T
    at = {"latitude": xr.DataArray(row, dims="station"), "longitude": xr.DataArray(column, dims="station")}
    reports = truth.isel(at).assign_coords(elevation=terrain(AXES).orog.isel(at).round())
    reports = reports.to_dataframe().reset_index()
    reports["t2m"] = (reports.t2m + rng.normal(0, 0.2, len(reports))).round(2)
    reports.to_csv(folder / "reports.csv", index=False)
    spans = {"train": ("01", "16"), "validation": ("17", "20"), "test": ("21", "24")}
    model = {"task": "assimilate", "background": "first", "observations": "reports", "terrain": "fine"}
    model |= {
        "withhold": 0.5,
        "lead_steps": 2,
        "train": {"steps": 8, "validate_every": 8, "tensorboard": False},
    }
    data = {"first": {"files": "background.nc", "origin": "forecast"}, "fine": {"files": "fine.nc"}}
    data["reports"] = {"kind": "stations", "files": "reports.csv"}
    splits = {name: {"start": f"2021-06-{a}", "end": f"2021-06-{b}"} for name, (a, b) in spans.items()}
    settings = {"name": "s", "splits": splits, "data": data, "models": {"a": model}}
    config = Config.checked(settings | {"data_dir": folder, "results_dir": folder})
    build(config, "evaluate", threads=1)
    late = slice("2021-06-21", None)
    return (
        config,
        background.sel(time=late).to_dataset(),
        truth.sel(time=late),
        reports[reports.time >= late.start],
    )


def rmse(first, second, where=LAND):
    return float(np.sqrt(np.mean((first.values - second.values)[:, where] ** 2)))


def test_the_land_gains_and_the_sea_is_left_alone_with_a_wider_spread(study):
    config, background, truth, reports = study
    for model in (config.layout.model("a"), *(config.layout.fitted("a", name) for name in ("oi", "mos_oi"))):
        analysis = isopleth.assimilate(model, background, reports)
        assert rmse(analysis.t2m, truth) < 0.3 * rmse(background.t2m, truth)
        assert rmse(analysis.t2m, truth, ~LAND) < 1.02 * rmse(background.t2m, truth, ~LAND)
        assert analysis.t2m_spread.values[:, ~LAND].min() > 2 * analysis.t2m_spread.values[:, LAND].mean()
    with pytest.raises(isopleth.IsoplethError, match="no model"):
        isopleth.assimilate(config.layout.fitted("a", "background"), background, reports)


def test_every_station_is_scored_and_the_card_says_what_was_chosen(study):
    config = study[0]
    assert isopleth.open_store(config.layout.prediction("a")).sizes["station"] == 30
    choice = isopleth.load_model(config.layout.model("a")).card["choice"]["t2m"]
    assert read_json(config.layout.model_dir("a") / "choice.json") == {"t2m": choice}
    assert choice["scores"]["model"] <= choice["scores"][choice["baseline"]]


def test_fine_terrain_gives_what_its_cells_give_as_sites(study):
    config, background, _, reports = study
    arguments = config.layout.model("a"), background.isel(time=[0, 1]), reports
    fine = xr.load_dataset(config.data_dir / "fine.nc")
    field = isopleth.assimilate(*arguments, terrain=fine)
    sites = fine.orog.rename("elevation").to_dataframe().reset_index()[::7]
    at_sites = isopleth.assimilate(*arguments, at=sites.assign(station=sites.index))
    for name in ("t2m", "t2m_spread"):
        np.testing.assert_allclose(field[name].values.reshape(2, -1)[:, ::7], at_sites[name], atol=2e-3)


def test_reports_count_by_their_age_and_leads_read_no_later_one(study):
    config, background, _, reports = study
    model, now = config.layout.model("a"), pd.Timestamp("2021-06-22 12:00")
    stopped = isopleth.assimilate(model, background, reports[reports.time <= now])
    ahead = isopleth.assimilate(model, background, reports, leads=[0, 3, 24], period=(str(now), str(now)))
    for hours in (0, 3):
        then = stopped.t2m.sel(time=now + pd.Timedelta(hours=hours))
        np.testing.assert_allclose(ahead.t2m.sel(lead_hours=hours)[0], then, atol=2e-3)
    assert (np.diff(ahead.t2m_spread.values[0][:, LAND].mean(1)) > 0).all()
    regression = config.layout.fitted("a", "mos_oi")
    lone = isopleth.assimilate(regression, background.sel(time=[now]), reports)
    whole = isopleth.assimilate(regression, background, reports).sel(time=[now])
    assert (lone.t2m_spread > whole.t2m_spread).values[:, LAND].all()
    with pytest.raises(isopleth.IsoplethError, match="steps of 3"):
        isopleth.assimilate(model, background, reports, leads=[4])
    rows = read_json(config.layout.experiment("a", "leads") / "result.json")["tables"][0]["rows"]
    errors = {row["method"]: row["rmse"] for row in rows if row["lead_hours"] == 3}
    assert errors["model"] < errors["damped_persistence"] < errors["background"]
