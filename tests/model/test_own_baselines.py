"""Baselines that a config names by `module:name`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from studies import build

import isopleth
from isopleth import IsoplethError
from isopleth.config.load import load_config
from isopleth.model.custom_baselines import OwnBaseline
from isopleth.model.fitting import open_data
from isopleth.workflow.plan import Plan
from isopleth.workflow.trials import try_own_code

pytestmark = pytest.mark.slow

TINY = Path(__file__).parents[1] / "tiny.yaml"


def configured(tiny, results=None, **models):
    return load_config(TINY, {"results_dir": results or tiny.root.parent, "models": models})


def test_they_are_scored_beside_the_others_and_retrain_nothing(tiny, tmp_path):
    shutil.copytree(tiny.root, tmp_path / "tiny")
    own = {"mine": "own_methods:Unchanged"}
    config = configured(
        tiny,
        tmp_path,
        forecast={"baselines": own},
        analysis={"baselines": own | {"two": "own_methods:Drawn"}},
    )
    rules = {name.partition("/")[0] for name in Plan(config).why}
    assert rules == {"check", "fit", "score", "evaluate", "report"}
    build(config, "evaluate")
    scores = pd.read_csv(config.layout.root / "scores.csv").query("metric == 'rmse'")
    scores = scores.set_index(["model", "method", "variable", "level", "lead_hours"]).value.sort_index()
    pd.testing.assert_series_equal(scores["forecast", "mine"], scores["forecast", "persistence"])
    pd.testing.assert_series_equal(scores["analysis", "mine"], scores["analysis", "background"])
    assert scores["analysis", "two"].iloc[0] == pytest.approx(scores["analysis", "background", "t2m"].iloc[0])


def test_a_forecast_is_fitted_on_no_truth_of_another_split(tiny):
    splits = {"validation": {"start": "2020-01-15", "end": "2020-01-19"}}
    config = configured(tiny, forecast={"baselines": {"mine": "own_methods:Keeping"}}).changed(
        {"splits": splits}
    )
    _, truth = OwnBaseline.fit(open_data(config.runs()["forecast"]), "mine").method.training[-1]
    state = isopleth.open_store(tiny.store("state")).t2m
    last = truth.t2m.isel(time=-1)
    np.testing.assert_array_equal(last.sel(lead_hours=6), state.sel(time="2020-01-14 18:00"))
    assert last.sel(lead_hours=12).isnull().all()


def test_without_a_target_it_never_learns_from_a_withheld_station(tiny):
    model = {"task": "assimilate", "background": "state", "observations": "stations"}
    model |= {"network": {"name": "covariance"}, "baselines": {"mine": "own_methods:Keeping"}}
    data = open_data(configured(tiny, alone=model).runs()["alone"])
    fitted, withheld = OwnBaseline.fit(data, "mine"), set(data.withheld.points.station)
    for observations, _ in fitted.method.training + fitted.method.validation:
        assert len(stations := set(observations["stations"].station)) > 5 and not stations & withheld
    assert all(truth is None for _, truth in fitted.method.training)
    assert set(fitted.method.validation[0][1].station.values) == withheld

    found = data.scored(fitted).predict(data.feed.inputs(times := data.times("test")[:1]))
    reports = isopleth.open_store(tiny.store("stations")).to_dataframe()
    others = reports[(reports.time == data.calendar.dates(times)[0]) & ~reports.station.isin(withheld)]
    assert [channel.name for channel in found.channels] == ["t2m"] and (found.spread == 1).all()
    np.testing.assert_allclose(found.values, others.t2m.mean(), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (
            "Coarse",
            r"shape \{'time': 2, 'latitude': 16, 'longitude': 16\}, where .*'longitude': 32\} is wanted",
        ),
        ("Bare", "gave a ndarray .* Dataset like `inputs.wanted`, with some of t2m, tp"),
        ("Flipped", "at another latitude"),
        ("Peeking", "does not read 1 steps ahead"),
        ("Broken", r"failed at line \d+ of own_methods.py: KeyError: 'slope'"),
        ("Absent", "cannot be imported"),
    ],
)
def test_a_trial_names_the_fault(tiny, name, message):
    config = configured(tiny, downscaler={"baselines": {"mine": f"own_methods:{name}"}})
    with pytest.raises(IsoplethError, match=message):
        try_own_code(config.runs()["downscaler"])


def test_one_that_needs_many_samples_passes_its_trial_and_a_taken_name_does_not(tiny):
    run = configured(tiny, analysis={"baselines": {"mine": "own_methods:Greedy"}}).runs()["analysis"]
    with pytest.raises(IsoplethError, match="too few samples"):
        OwnBaseline.fit(open_data(run), "mine", small=True)
    try_own_code(run)
    with pytest.raises(IsoplethError, match="'oi' is built in"):
        Plan(configured(tiny, analysis={"baselines": {"oi": "own_methods:Greedy"}}))
