from dataclasses import replace

import numpy as np
import pytest
from fitted import baselines, plain, reports_of
from studies import build

from isopleth.assimilation.data import AnalysisData
from isopleth.config.load import load_config

pytestmark = pytest.mark.slow


def rmse(method, data, times):
    error = method.predict(data.feed.inputs(times)).mean() - data.truth.read(times, data.feed.channels)
    return np.sqrt((error**2 * data.grid.weights).mean((0, 2, 3)))


@pytest.mark.parametrize("stations", [40, 300])
def test_interpolation_agrees_with_gridpp(build_run, stations):
    gridpp = pytest.importorskip("gridpp")
    run = build_run(stations=stations, quality={"gross": None, "buddy": None})
    data, method, length = AnalysisData(run), baselines(run)["oi"], 300.0
    method = plain(method, 2.0, length)
    inputs = data.feed.inputs(data.times("test")[:1])
    reports, background = reports_of(inputs), inputs.fields[0, 0]
    grid, points = (
        gridpp.Grid(data.grid.latitude, data.grid.longitude),
        gridpp.Points(reports.latitude, reports.longitude),
    )
    structure = gridpp.BarnesStructure(length * 1000, 0, 0, 8 * length * 1000)
    ratios, at_points = (reports.errors[:, 0] / 2) ** 2, gridpp.bilinear(grid, points, background)
    some = np.s_[::3, ::3]  # gridpp solves anew at every cell
    cells = gridpp.Grid(data.grid.latitude[some], data.grid.longitude[some])
    theirs = gridpp.optimal_interpolation(
        cells, background[some], points, reports.values[:, 0], ratios, at_points, structure, 0
    )
    difference = method.predict(inputs).mean()[0, 0][some] - theirs
    assert difference.std() < (0.005 if stations == 40 else 0.03) * (theirs - background[some]).std()


def test_tuning_finds_the_true_length_and_every_method_ranks_as_it_should(build_run):
    run = build_run(observations=["reports", "images"])
    data, methods = AnalysisData(run), baselines(run)
    times = data.times("test")
    errors = {name: rmse(method, data, times) for name, method in methods.items()}
    # White noise smoothed over 2 cells of 212 km has the correlation length 2 √2 cells.
    assert [row["length_km"] for row in methods["oi"].notes()["tuned"]] == pytest.approx([600, 600], rel=0.2)
    assert (errors["oi"][:2] < 0.45 * errors["background"][:2]).all()
    assert errors["regression"][0] < 0.72 * errors["background"][0]  # it sees half of the domain
    assert errors["regression"][1] < 1.03 * errors["background"][1]
    assert errors["regression_oi"][0] < errors["oi"][0]
    assert (errors["mos_oi"] < 1.05 * np.minimum(errors["oi"], errors["regression_oi"])).all()
    inputs = data.feed.inputs(times)
    for name, method in methods.items():
        spread = np.sqrt((method.predict(inputs).spread[:, 0, 0, :2] ** 2).mean((0, 2, 3)))
        assert spread == pytest.approx(errors[name][:2], rel=0.15), name
    np.testing.assert_array_equal(
        methods["persistence"].predict(inputs).mean(), data.truth.read(times - data.step, data.feed.channels)
    )
    assert methods["regression"].predict(inputs).mean()[:, 2].min() >= 0
    for method in methods.values():
        blind = method.predict(replace(inputs, observations={}, extra={})).mean()
        if method is not methods["persistence"]:
            assert (
                np.sqrt(((blind - inputs.fields) ** 2).mean((0, 2, 3))) < 0.3 * errors["background"]
            ).all()


@pytest.mark.parametrize(("carried", "least", "most"), [(0.95, 0, 0.93), (0, 0.98, 1.02)])
def test_mos_oi_gains_from_earlier_reports_as_far_as_errors_last(build_run, carried, least, most):
    errors = []
    for history in ([1], []):
        run = build_run(stations=10, carried=carried, history=history)
        data = AnalysisData(run)
        errors.append(rmse(baselines(run)["mos_oi"], data, data.times("test"))[:2])
    assert least < (errors[0] / errors[1]).mean() < most


def test_interpolation_on_real_data_is_as_good_as_the_reference(real_data, tmp_path, request):
    folders = {"data_dir": real_data, "results_dir": tmp_path}
    config = load_config(request.config.rootpath / "config/stations.yaml", folders)
    build(config, "data")
    run = config.runs()["analysis"]
    data, methods = AnalysisData(run), baselines(run)
    assert [channel.name for channel in data.channels] == ["t2m", "msl"]
    # Independent implementations, tuned on the same validation year, score these.
    for name, theirs in {"oi": [1.2537, 125.23], "mos_oi": [1.124, 103.3]}.items():
        squares = [rmse(methods[name], data, times) ** 2 for times in np.split(data.times("test"), 12)]
        assert (np.sqrt(np.mean(squares, 0)) < 1.02 * np.array(theirs)).all()
