"""Scores of daily series and the verdict's second line, against pandas, scipy and known answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter
from verify.toy_study import find

from isopleth.config.evaluation import Evaluation
from isopleth.config.layout import Layout
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.prediction import Prediction
from isopleth.data.statistics import Statistics
from isopleth.data.variables import Channel
from isopleth.report.verdict import verdict_on
from isopleth.verify import records
from isopleth.verify.daily import MOST_PLACES, DailySample, sample_places
from isopleth.verify.findings import Findings
from isopleth.verify.indices import Days
from isopleth.verify.realism import CHECKS
from isopleth.verify.return_levels import periods_for, record_years, return_levels
from isopleth.verify.score_sums import dated_interval, time_label
from isopleth.verify.scorer import Scorer
from isopleth.verify.table import table_lines
from isopleth.verify.tally import in_time
from isopleth.verify.wording import idle_training

DATES = pd.date_range("2001-01-01", "2003-12-31")
GAUGES = Points(np.array(list("abcdef"), object), np.array([0, 1, 3, 6, 10, 15.0]), np.zeros(6), np.zeros(6))


class DailyRainfall:
    calendar = Calendar()
    channels = (Channel.of("tp"),)
    step = DAY
    stamp = "end"
    times = Calendar().seconds(DATES.values) + DAY


def rainfall(seed, memory=0.6):
    """(day, gauge), from a latent weather that the gauges partly share."""
    random = np.random.default_rng(seed)
    noise = 0.8 * random.normal(size=(len(DATES), 1)) + 0.6 * random.normal(size=(len(DATES), 6))
    latent = lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0)
    return (8 * latent.clip(min=0) ** 1.5).astype(np.float32)


def summed(methods, truth, rows=slice(None)):
    source = DailyRainfall
    one = np.ones(1)
    scorer = Scorer(
        GAUGES,
        source.calendar,
        source.channels,
        Evaluation(),
        statistics=Statistics(np.array(["tp"]), one, 3 * one, 6 * one, 0 * one, 90 * one, one, one, one),
        days=Days.of(source, source.channels, source.times[0]),
        sample=DailySample.of(source, source.channels, GAUGES, np.ones(6, bool)),
        wanted=["maps", "quantiles"],
        interval=dated_interval(source),
    )
    labels = GAUGES, source.calendar, source.times[rows], source.channels
    predictions = {
        name: Prediction(*labels, np.stack(members, 1)[rows], members=tuple(range(len(members))))
        for name, members in methods.items()
    }
    scorer.add(source.times[rows], truth[rows, None], predictions)
    return scorer.sums("main")


def found_in(sums, folder):
    findings = Findings(Layout(root=folder).sums, Evaluation(bootstrap_samples=100), 0, {})
    findings.add(sums, GAUGES)
    about = {"task": "score", "family": "main", "origins": {}, "coarsened": []}
    findings.metrics["models"]["main"] = about | records.coverage(sums)
    return findings.metrics


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    truth = rainfall(0)
    truth[100:110, 2] = np.nan
    methods = {"model": [rainfall(k) for k in (1, 2, 3)], "shuffled": [rainfall(k, 0) for k in (4, 5)]}
    return truth, methods, found_in(summed(methods, truth), tmp_path_factory.mktemp("daily"))


def test_correlations_and_five_day_totals_are_those_of_pandas(scored):
    truth, methods, metrics = scored

    def statistics(values):
        table = pd.DataFrame(np.where(np.isnan(truth), np.nan, values), DATES)
        anomalies = table - table.groupby(DATES.month).transform("mean")
        between = anomalies.corr().to_numpy()
        return {
            "autocorrelation": anomalies.apply(pd.Series.autocorr).mean(),
            "neighbour_correlation": between[range(6), [1, 0, 1, 2, 3, 4]].mean(),
            "spatial_correlation": between[np.triu_indices(6, 1)].mean(),
            "wettest_5_days": table.rolling(5).sum().groupby(DATES.year).max().mean(axis=None),
        }

    of_members = pd.DataFrame(map(statistics, methods["model"])).mean()
    for name, observed in statistics(truth).items():
        record = find(metrics["scores"], method="model", metric=name)
        assert (record["value"], record["truth"]) == pytest.approx((of_members[name], observed), rel=3e-3)

    errors = pd.DataFrame(np.mean(methods["model"], 0) - truth).rolling(5).sum()
    errors = errors[(DATES - pd.Timestamp(0)).days % 5 == 0]
    rmse = find(metrics["scores"], method="model", metric="rmse_5day")["value"]
    assert rmse == pytest.approx(np.nanmean(errors**2) ** 0.5, rel=1e-4)
    assert find(metrics["comparisons"], metric="crps_5day")["low"] is not None


def test_seasons_and_quarters_go_by_the_day_itself_and_the_area_by_its_mean(scored):
    truth, methods, metrics = scored
    errors = pd.DataFrame(np.mean(methods["model"], 0) - truth, DATES)
    summer = find(metrics["scores"], method="model", metric="bias_jja")
    assert summer["value"] == pytest.approx(errors[DATES.month.isin([6, 7, 8])].mean(axis=None), rel=1e-4)
    assert {record["quarter"][:4] for record in metrics["quarterly_scores"]} == {"2001", "2002", "2003"}
    of_area = find(metrics["scores"], method="model", metric="rmse_area")["value"]
    assert of_area == pytest.approx((errors.mean(axis=1) ** 2).mean() ** 0.5, rel=1e-4)


def test_periods_join_to_the_scores_of_the_whole(scored, tmp_path):
    truth, methods, metrics = scored
    joined = found_in(
        in_time(summed(methods, truth, rows) for rows in (slice(402), slice(402, None))), tmp_path
    )
    for key, number in (("scores", "value"), ("comparisons", "high")):
        assert [r[number] for r in joined[key]] == pytest.approx([r[number] for r in metrics[key]], rel=1e-5)


def test_the_second_line_says_what_is_far_from_the_observed(scored, tmp_path):
    truth, methods, metrics = scored
    assert "main: Realistic in" in "\n".join(table_lines(metrics, ["main"]))
    wild = [np.where(member > 20, 2 * member, member + 1) for member in methods["shuffled"]]
    metrics = found_in(summed({"model": wild, "rival": methods["model"]}, truth), tmp_path)
    verdict = verdict_on(metrics, "main")
    assert not verdict.realistic
    assert all(aspect in verdict.realism for aspect in ("wet days", "extremes", "spells", "persistence"))
    assert "tp's share of wet days is 100% for" in verdict.realism
    assert f"main: {verdict.realism}" in table_lines(metrics, ["main"])


@pytest.mark.parametrize(
    ("metric", "observed", "near", "far"),
    [("wet_days", 0.4, 0.49, 0.51), ("wet_days", 0.01, 0.029, 0.031), ("spread_ratio", 1, 0.76, 0.74)],
)
def test_either_side_of_a_limit_of_realism(metric, observed, near, far):
    assert CHECKS[metric].passes(near, observed) and not CHECKS[metric].passes(far, observed)


@pytest.mark.parametrize(("gain", "idle"), [(0.009, True), (0.011, False), (None, False)])
def test_training_that_hardly_lowered_the_loss_added_nothing(gain, idle):
    metrics = {"provenance": {}, "models": {"main": {"validation_gain": gain}}}
    assert idle_training(metrics, "main").startswith("Training added nothing") == idle


def test_a_model_that_fell_back_on_a_baseline_says_so():
    choice = {
        "tp": {"baseline": "ridge", "network_weight": 0},
        "t2m": {"baseline": "ridge", "network_weight": 0.5},
    }
    sentence = idle_training({"provenance": {}, "models": {"main": {"choice": choice}}}, "main")
    assert sentence == "Training added nothing for some fields: by validation, tp is ridge."


@pytest.mark.parametrize(("years", "places"), [(4, 10), (20, 1)])
def test_return_levels_find_a_known_tail_and_their_intervals_hold_it(years, places):
    random = np.random.default_rng(0)
    days = np.arange(365 * years)
    law = stats.genpareto(0.1, scale=6)
    expected = law.isf(1 / (10 * 365 * 0.3))
    levels = []
    for _ in range(100):
        rain = law.rvs((len(days), places), random_state=random) * (random.random((len(days), places)) < 0.3)
        levels.append(return_levels(days, rain, 1, years, [10], 100)[0])
    level, low, high = np.transpose(levels)
    assert level.mean() == pytest.approx(expected, rel=0.04)
    assert 0.85 <= np.mean((low < expected) & (expected < high)) <= 0.995


def test_a_winter_counts_as_a_year_and_a_short_record_gets_no_far_level():
    winters = (365 * np.arange(4)[:, None] + np.arange(4)[:, None] // 3 + np.arange(90)).ravel()
    assert record_years(winters) == pytest.approx(4, abs=0.1)
    assert record_years(np.arange(200)) == 0
    assert periods_for(2) == [2, 5, 10]


def test_a_large_grid_is_sampled_on_land_in_neighbouring_pairs():
    land = np.arange(3600).reshape(60, 60) >= 1800
    places = sample_places(Grid(np.arange(60.0), np.arange(60.0)), land)
    assert MOST_PLACES * 0.9 < len(places) <= MOST_PLACES and land.ravel()[places].all()
    assert (np.isin(places + 1, places) | np.isin(places - 1, places)).all()


def test_a_day_and_a_month_are_called_by_their_own_date():
    calendar = Calendar()
    assert time_label(calendar, calendar.span("2021-05-04")[0], DAY) == "2021-05-03"
    assert time_label(calendar, calendar.span("2021-05-04T09:00")[0], DAY) == "2021-05-03"
    assert time_label(calendar, calendar.span("2021-05-04")[0], 0) == "2021-05-04 00:00"
    month = calendar.step(calendar.month_starts(2021 * 12 + np.arange(4)))
    assert time_label(calendar, calendar.span("2021-06")[0], month) == "2021-05"
