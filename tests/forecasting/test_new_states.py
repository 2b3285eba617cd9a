"""`isopleth.forecast` on a user's own long record."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import isopleth

ANY_SEASON = {"other_times": True}


@pytest.fixture
def forecast(study, untrained):
    """A model's file, and half a year of states for it."""
    runs, _ = study()
    run = runs["forecast"]
    untrained(run)
    states = isopleth.open_store(run.layout.store("world"))[["t2m", "msl", "tp"]]
    times = pd.date_range("2021-01-01", "2021-06-30T18", freq="6h")
    return run.layout.model("forecast"), states.isel(time=np.arange(len(times)) % 50).assign_coords(
        time=times
    )


@pytest.mark.parametrize("period", [("2021-03", "2021-03"), ("2021-03-31T18", "2021-04-01T00"), (2021, 9999)])
def test_a_period_gives_those_times_of_the_whole(forecast, period):
    whole = isopleth.forecast(*forecast, 1, **ANY_SEASON)
    part = isopleth.forecast(*forecast, 1, period=period, **ANY_SEASON)
    assert len(part.time) == {"2021-03": 124, "2021-03-31T18": 2, 2021: 724}[period[0]]
    xr.testing.assert_allclose(part, whole.sel(time=part.time))


def test_months_far_from_the_period_are_not_read(forecast):
    model, states = forecast
    states.t2m.load().loc["2021-01-15"] = -500
    isopleth.forecast(model, states, 1, period=("2021-03", "2021-03"), **ANY_SEASON)
    with pytest.raises(isopleth.IsoplethError, match="t2m"):
        isopleth.forecast(model, states, 1, period=("2021-01", "2021-01"), **ANY_SEASON)


@pytest.mark.parametrize("month", ["2021-07", "2023-01"])
def test_a_period_beyond_the_record_is_refused_with_the_records_end(forecast, month):
    with pytest.raises(isopleth.IsoplethError, match="2021-06-30"):
        isopleth.forecast(*forecast, 1, period=(month, month), **ANY_SEASON)
