"""What a trained model must do with wrong, absent and unknown stations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fitted import prepare, reports_of, with_reports

from isopleth.config.assimilate import Quality
from isopleth.data.report_store import write_reports


@pytest.fixture(scope="module")
def task(build_run):
    """Trained on the first 40 of 60 stations. `task.everyone` has all the reports."""
    run = build_run(stations=60, fresh_reports=1.0, variables=["t2m", "msl"])
    everyone = reports_of(prepare(run).feed)
    write_reports(run.layout.store("reports"), [known(everyone)])
    torch.manual_seed(0)
    task = prepare(run)
    optimizer, rng = torch.optim.Adam(task.model.parameters(), 0.01), np.random.default_rng(0)
    for step in range(80):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 80)
        batch = task.batch("train", rng.integers(task.size("train"), size=4), rng.integers(2**63, size=4))
        optimizer.zero_grad()
        ((task.outputs(batch)["mean"] - batch.targets["mean"]) ** 2 * batch.weights["mean"]).mean().backward()
        optimizer.step()
    task.model.load_state_dict(task.calibrate(task.model.state_dict()))
    task.everyone = everyone
    return task


def known(reports):
    return reports.take(np.array([int(name[1:]) < 40 for name in reports.station]))


def rmse(task, reports, analyse=True):
    inputs = with_reports(task.feed.inputs(task.data.times("test")), reports)
    fields = task.model.predict(inputs).mean() if analyse else inputs.fields
    return np.sqrt(((fields - task.data.truth.read(inputs.times, task.feed.channels)) ** 2).mean((0, 2, 3)))


def test_it_removes_most_of_the_error(task):
    assert (rmse(task, reports_of(task.feed)) < 0.45 * rmse(task, None, analyse=False)).all()


def test_with_no_observations_it_is_no_worse_than_the_background(task):
    assert (rmse(task, None) < 1.01 * rmse(task, None, analyse=False)).all()


def test_stations_that_training_never_saw_help(task):
    assert (rmse(task, task.everyone) < 0.95 * rmse(task, reports_of(task.feed))).all()


def test_wildly_wrong_reports_cost_little_and_only_because_of_the_checks(task, monkeypatch):
    rng, clean = np.random.default_rng(1), task.everyone
    size = clean.values.shape
    faults = (rng.random(size) < 0.02) * rng.choice([-1, 1], size) * rng.uniform(20, 60, size) * clean.errors
    wrong, usual = replace(clean, values=clean.values + faults), rmse(task, clean)
    assert (rmse(task, wrong) < 1.05 * usual).all()
    unchecked = task.model.stations.observer.changed(quality=Quality(gross=None, buddy=None))
    monkeypatch.setattr(task.model.stations.comparison, "observer", unchecked)
    assert (rmse(task, wrong) > 1.5 * usual).all()
