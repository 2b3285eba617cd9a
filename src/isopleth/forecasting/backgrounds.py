"""Backgrounds for assimilation: a trained model's forecasts, stored at the times for which they are valid."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from isopleth.config.run import Run
from isopleth.data.calendar import HOUR
from isopleth.data.joining import join_stores
from isopleth.data.series import in_parts
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError
from isopleth.forecasting.data import ForecastData, offsets
from isopleth.forecasting.forecaster import forecast
from isopleth.forecasting.model import CELLS_AT_ONCE, LearnedForecast
from isopleth.model.loaded import trained_model
from isopleth.progress import track
from isopleth.shares import ALONE, PeriodShare, Shares


def make(run: Run, steps: int, out: Path, shares: Shares = ALONE) -> None:
    """Forecast `steps` ahead from every state of the model's data, but never across a gap in it."""
    with shares.made(partial(_write, run, steps), out) as folders:
        parts = [folder / "share.zarr" for folder in folders if (folder / "share.zarr").exists()]
        if parts:
            join_stores(parts, out)


def _write(run: Run, steps: int, out: Path, share: PeriodShare) -> None:
    feed = ForecastData(run).feed
    store = feed.store
    reach = offsets(feed.store, steps)
    starts = store.times[np.isin(store.times[:, None] + reach, store.times).all(axis=1)]
    if not len(starts):
        raise IsoplethError(f"{store.path} never has {steps + 1} times in a row, as a background needs.")
    parts = share.of(in_parts(starts, store.grid.area.size, CELLS_AT_ONCE))
    if not parts:
        return
    model = trained_model(run)
    assert isinstance(model, LearnedForecast)

    def blocks() -> Iterator[np.ndarray]:
        for part in track(parts, "Making backgrounds"):
            inputs = replace(feed.inputs(part), lead_hours=None)
            yield inputs.prediction(model.channels, forecast(model, inputs, steps, last_only=True)).mean()

    static = dict(zip(store.static_channels, store.static.values(), strict=True))
    write_store(
        out / "share.zarr",
        grid=store.grid,
        calendar=store.calendar,
        times=np.concatenate(parts) + reach[-1],
        channels=model.channels,
        blocks=blocks(),
        static=static,
        origin="forecast",
        step=store.step,
        stamp=store.stamp,
        notes={"lead_hours": reach[-1] / HOUR},
    )
