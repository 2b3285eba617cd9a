"""Scores of ensembles, and climate indices, against the `scores` library and known answers."""

from itertools import groupby

import numpy as np
import pytest
import xarray as xr
from scores import probability
from verify.toy_study import GRID, Study, find

from isopleth.config.evaluation import Evaluation
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.domain import Points
from isopleth.data.prediction import Prediction
from isopleth.data.variables import Channel
from isopleth.verify import records
from isopleth.verify.compare import compare
from isopleth.verify.indices import Days
from isopleth.verify.pair import Truth
from isopleth.verify.scorer import Scorer
from isopleth.verify.spectra import Rings, spacing_km

WEIGHTS = xr.DataArray(np.cos(np.deg2rad(GRID.y)), dims="y")


def labelled(values):
    return xr.DataArray(np.array(values, float), dims=("member", "time", "y", "x")[-np.ndim(values) :])


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    def sea(fields):
        fields[:, :, :5, :6] = np.nan

    study = Study(tmp_path_factory.mktemp("ensemble"), edit=sea, test_end="2020-03-31")

    def members(size, count):
        """The truth is one more draw, but for rain."""
        error = study.noisy(size) - study.truth
        return [(study.noisy(size) + error).clip(min=0) for _ in range(count)]

    ours = members(0.2, 5)
    study.add({"model": ours, "analogues": members(0.4, 9), "ridge": study.noisy(0.5)})
    return study, np.array(ours), study.evaluate(thresholds={"tp": [0.5], "t850": [275]})


def value(metrics, metric, variable="msl", method="model"):
    return find(metrics["scores"], method=method, variable=variable, metric=metric)["value"]


@pytest.mark.filterwarnings("ignore:Encountered a NaN")
@pytest.mark.parametrize(("k", "variable"), [(2, "msl"), (3, "tp")])
def test_fair_crps_and_ranks_are_those_of_the_scores_library(scored, k, variable):
    study, members, metrics = scored
    ours, truth = labelled(members[:, :, k]), labelled(study.truth[:, k])
    crps = probability.crps_for_ensemble(ours, truth, "member", method="fair", weights=WEIGHTS)
    assert value(metrics, "crps", variable) == pytest.approx(float(crps), rel=1e-5)
    ranks = probability.rank_histogram(ours, truth, "member", weights=WEIGHTS)
    assert find(metrics["rank_histograms"], variable=variable)["shares"]["model"] == pytest.approx(
        ranks, abs=1e-4
    )


@pytest.mark.parametrize(("k", "metric", "threshold"), [(3, "brier_tp_0.5", 0.5), (1, "brier_t850_275", 275)])
def test_brier_scores_are_those_of_the_scores_library(scored, k, metric, threshold):
    study, members, metrics = scored
    ours, truth = labelled(members[:, :, k]), labelled(study.truth[:, k])
    expected = probability.brier_score_for_ensemble(ours, truth, "member", threshold, weights=WEIGHTS)
    assert find(metrics["scores"], method="model", metric=metric)["value"] == pytest.approx(
        expected.item(), rel=1e-5
    )
    assert find(metrics["comparisons"], metric=metric)["reference"] == "analogues"


@pytest.mark.parametrize(("metric", "reduce"), [("crps_pooled", "mean"), ("crps_pooled_max", "max")])
def test_pooled_crps_is_that_of_blocks(scored, metric, reduce):
    study, members, metrics = scored
    ours, truth = (
        getattr(labelled(x).coarsen(y=4, x=4), reduce)() for x in (members[:, :, 3], study.truth[:, 3])
    )
    crps = probability.crps_for_ensemble(
        ours, truth, "member", method="fair", weights=WEIGHTS.coarsen(y=4).sum()
    )
    assert value(metrics, metric, "tp") == pytest.approx(float(crps), rel=1e-5)


@pytest.mark.parametrize("method", ["model", "analogues"])
def test_a_calibrated_ensemble_of_any_size_has_the_spread_of_its_error(scored, method):
    assert value(scored[2], "spread_ratio", method=method) == pytest.approx(1, abs=0.03)


def test_spectra_are_of_the_members_and_not_of_their_mean(scored):
    study, members, metrics = scored
    truth = Truth(study.truth[:, 2:3], GRID.weights)
    rings = Rings(GRID.shape, spacing_km(GRID))
    expected = np.mean([rings.power(member[:, 2:3], truth)[0] for member in members], 0) / len(study.truth)
    assert find(metrics["spectra"], variable="msl")["power"]["model"] == pytest.approx(expected, rel=1e-3)


def test_the_verdict_is_by_crps_against_the_best_ensemble(scored, capsys):
    study, _, metrics = scored
    field = find(metrics["verdicts"][0]["fields"], field="msl")
    assert (field["metric"], field["reference"], field["outcome"]) == ("crps", "analogues", "better")
    assert field["change"] == pytest.approx(field["crps"] / value(metrics, "crps", method="analogues") - 1)
    assert {r["reference"] for r in metrics["comparisons"] if r["metric"].startswith("crps")} == {"analogues"}
    compare([study.layout.root] * 2)
    assert "CRPS" in (printed := capsys.readouterr().out) and "level" in printed


@pytest.mark.parametrize(("error", "reference", "change"), [(4, "ridge", -0.75), (6, "analogues", -0.8)])
def test_a_single_answer_is_the_rival_if_its_absolute_error_is_lowest(tmp_path, error, reference, change):
    study = Study(tmp_path, test_end="2020-03-23")
    model = [study.truth + 1, study.truth + 3]  # of fair CRPS 1
    analogues = [study.truth + 5, study.truth + 9]
    metrics = study.add({"model": model, "analogues": analogues, "ridge": study.truth + error}).evaluate()
    field = find(metrics["verdicts"][0]["fields"], field="msl")
    assert (field["metric"], field["reference"]) == ("crps", reference)
    assert field["change"] == pytest.approx(change)


def test_with_no_rival_ensemble_the_mean_is_judged(tmp_path):
    study = Study(tmp_path, test_end="2020-03-23")
    metrics = study.add({"model": [study.truth + 1, study.truth + 3], "ridge": study.truth + 4}).evaluate()
    field = find(metrics["verdicts"][0]["fields"], field="msl")
    assert (field["metric"], field["change"]) == ("rmse", pytest.approx(-0.5))


def indices(times, rain, truth, period, size=7):
    """Of members (time, member, station), scored a few times at once."""
    calendar, channels, count = Calendar(), (Channel.of("tp"),), rain.shape[2]
    points = Points(np.arange(count).astype(str).astype(object), *np.zeros((3, count)))
    days = Days(calendar, np.array([True]), period, -period // 2, int(calendar.months(times[:1])[0]))
    scorer = Scorer(points, calendar, channels, Evaluation(), days=days)
    for part in np.array_split(np.arange(len(times)), len(times) // size):
        members = tuple(range(rain.shape[1]))
        found = Prediction(points, calendar, times[part], channels, rain[part], members=members)
        scorer.add(times[part], truth[part, None], {"model": found})
    return {record["metric"]: record for record in records.pooled_scores(scorer.sums(), [])}


def test_climate_indices_are_each_winters_own():
    starts = [Calendar().span(f"{year}-12-01")[1] for year in (2001, 2002, 2003, 2004)]
    times = (np.array(starts)[:, None] + DAY * np.arange(90)).ravel()
    rain = (
        np.random.default_rng(0).gamma(0.3, 6, (4, 90, 3, 2)).astype(np.float32)
    )  # the last "member" is the truth
    found = indices(times, rain.reshape(360, 3, 2)[:, :2], rain.reshape(360, 3, 2)[:, 2], DAY)

    def longest(flags):
        return max(len(list(run)) for flag, run in groupby(flags) if flag)

    for key, own in {"value": rain[:, :, :2], "truth": rain[:, :, 2:]}.items():
        expected = {
            "wet_days": (own >= 1).mean(),
            "intensity": own[own >= 1].mean(),
            "wettest_day": own.max(1).mean(),
            "longest_wet_spell": np.apply_along_axis(longest, 1, own >= 1).mean(),
            "longest_dry_spell": np.apply_along_axis(longest, 1, own < 1).mean(),
        }
        assert {name: record[key] for name, record in found.items()} == pytest.approx(expected)


def test_hours_add_up_to_days_and_an_incomplete_day_ends_a_spell():
    rain = np.repeat([0.5, 0.5, 0.5, 0.5, 0.5, 0.125, 2], 4).astype(np.float32)[:, None]
    truth = np.where(np.arange(28)[:, None] == 9, np.nan, rain)
    found = indices(21600 * np.arange(1, 29), rain[:, None], truth, 21600)
    assert [record["value"] for record in found.values()] == pytest.approx([5 / 6, 16 / 5, 8, 2, 1])
