"""`isopleth forecast`, and its Python function."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from isopleth.errors import IsoplethError
from isopleth.forecasting.model import LearnedForecast
from isopleth.model.apply import Application, Data, in_memory, period_of, write_output
from isopleth.model.loaded import ModelSource
from isopleth.model.output_form import Output

MOST_STEPS = 1500


def write_forecasts(application: Application, steps: int, out: Output) -> None:
    if not 1 <= steps <= MOST_STEPS:
        raise IsoplethError(f"--steps must be from 1 to {MOST_STEPS:,}, and is {steps}.")
    with application.opened("forecast", out) as (model, new):
        assert isinstance(model, LearnedForecast)
        feed = model.feed(new, steps, application.period)
        write_output(out, model, new, feed, feed.times)


def forecast(
    model: ModelSource,
    initial: Data,
    steps: int,
    *,
    at: Data = None,
    period: Sequence[Any] | None = None,
    tile: int | None = None,
    network: str | None = None,
    settings: Mapping[str, Any] | None = None,
    extrapolate: bool = False,
    other_times: bool = False,
) -> xr.Dataset:
    """Forecasts of so many `steps` from each time of `initial`, a Dataset or paths, along `lead_hours`.

    `time` is a forecast's start. The other arguments are as for `assimilate`. Raises `IsoplethError` on bad input.
    """
    application = Application(
        model,
        {"initial": initial, "at": at},
        period=period_of(period),
        settings=settings,
        network=network,
        tile=tile,
        extrapolate=extrapolate,
        other_times=other_times,
    )
    return in_memory(partial(write_forecasts, application, steps))
