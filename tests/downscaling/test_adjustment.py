"""The adjustment of a climate run, on made-up series whose right answers are known, and beside xsdba."""

import warnings

import numpy as np
import pytest
import xarray as xr

from isopleth.data.calendar import DAY, Calendar
from isopleth.data.variables import Channel
from isopleth.downscaling.adjustment import Adjustment, Climate, amounts_among, standardised, window_quantiles
from isopleth.downscaling.seasons import Trend, month_numbers, through_the_year

CALENDAR = Calendar("noleap")
TIMES = DAY // 2 + DAY * np.arange(365 * 25)
MONTHS = CALENDAR.months(TIMES)
NUMBERS = month_numbers(CALENDAR, TIMES)
WINTER = np.cos(2 * np.pi * TIMES / (365 * DAY))


def random(seed):
    return np.random.default_rng(seed)


def fields(series):
    return np.float32(series)[:, None, None, None]


def trend_of(series, months=MONTHS):
    return Trend.fit(months, [(months, fields(series))])


def climate_of(series, amount, quantiles=True):
    trend = trend_of(series)
    values = fields(series)
    if not amount:
        values = standardised(values, trend.at(NUMBERS), through_the_year(trend.spread, NUMBERS))
    return Climate(trend.monthly(0), trend.spread, window_quantiles(MONTHS, values) if quantiles else None)


def adjusted(reference, historical, run, amount, quantiles=True, keeps_change=True):
    climates = climate_of(reference, amount, quantiles), climate_of(historical, amount)
    adjustment = Adjustment(*climates, trend_of(run), np.array([amount]), np.ones(12, bool))
    return adjustment(fields(run), NUMBERS, random(9).random(len(run)), np.array([keeps_change])).ravel()


def rain(seed, wet):
    return random(seed).gamma(0.8, 9, len(TIMES)) * (random(seed + 100).random(len(TIMES)) < wet)


@pytest.mark.parametrize("quantiles", [True, False])
@pytest.mark.parametrize("run", [0.5 * rain(1, 0.3) + random(2).gamma(2, 0.6, len(TIMES)), rain(1, 0.12)])
def test_a_run_that_drizzles_or_is_too_dry_gets_the_wet_days_and_the_storms(run, quantiles):
    observed = rain(0, 0.3)
    mapped = adjusted(observed, run, run, amount=True, quantiles=quantiles)
    assert (mapped >= 1).mean() == pytest.approx((observed >= 1).mean(), abs=0.02 if quantiles else 0.07)
    assert np.quantile(mapped, 0.99) == pytest.approx(np.quantile(observed, 0.99), rel=0.1)


@pytest.mark.parametrize("factor", [0, 0.3, 1.4])
def test_an_amount_keeps_its_relative_change(factor):
    def snow(seed):
        return (40 * WINTER + 12 * random(seed).normal(size=len(TIMES))).clip(min=0)

    past, future = (adjusted(snow(0), snow(1) / 2, k * snow(1) / 2, amount=True) for k in (1, factor))
    assert past.mean() == pytest.approx(snow(0).mean(), rel=0.03)
    assert future.mean() == pytest.approx(factor * past.mean(), rel=0.01, abs=1e-6)


def test_a_bias_that_follows_the_seasons_is_removed_without_steps():
    truth = 283 - 8 * WINTER + 3 * random(0).normal(size=len(TIMES))
    error = adjusted(truth, truth - 4 * WINTER, truth - 4 * WINTER, amount=False) - truth
    by_day = error.reshape(-1, 365).mean(0)
    assert np.abs(by_day).max() < 0.3 and np.abs(np.diff(by_day)).max() < 0.1


def test_a_skewed_climate_and_its_warming_agree_with_xsdba():
    reference = 280 - random(0).gamma(2, 2, len(TIMES))
    historical, future = (
        mean + 4 * random(seed).normal(size=len(TIMES)) for seed, mean in ((1, 273), (2, 276))
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import xsdba

        time = {"time": CALENDAR.dates(TIMES)}
        series = [xr.DataArray(x, time, attrs={"units": "K"}) for x in (reference, historical, future)]
        fitted = xsdba.DetrendedQuantileMapping.train(*series[:2], nquantiles=50, group="time")
        theirs = fitted.adjust(series[2], detrend=0, interp="linear").values
    ours = adjusted(reference, historical, future, amount=False)
    levels = [0.02, 0.1, 0.5, 0.9, 0.98]
    np.testing.assert_allclose(np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.3)
    assert ours.mean() == pytest.approx(reference.mean() + 3, abs=0.15)
    unchanged = adjusted(reference, historical, future, amount=False, keeps_change=False)
    assert unchanged.mean() == pytest.approx(reference.mean(), abs=0.05)


def test_a_centurys_warming_is_followed_and_not_taken_for_variance():
    months = np.repeat(12 * 2000 + np.arange(1200), 5)
    warming = 5 * np.linspace(0, 1, len(months)) ** 2
    trend = trend_of(warming + random(0).normal(size=len(months)), months)
    np.testing.assert_allclose(trend.spread, 1, atol=0.12)
    assert np.abs(trend.at(months.astype(float)).ravel() - warming).mean() < 0.1


def test_only_what_reaches_zero_is_an_amount():
    channels = [Channel.of("tp"), Channel("snw"), Channel.of("t2m"), Channel.of("u10")]
    means = np.array([3, 20, 280, 2.0])[None, :, None, None]
    least = np.array([0.5, 0, 250, -9])[:, None, None]
    assert amounts_among(channels, means, least).tolist() == [True, True, False, False]
