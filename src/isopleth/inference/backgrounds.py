"""Backgrounds for assimilation: a trained model's forecasts, stored at the times for which they are valid."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from isopleth.config.run import Run
from isopleth.data.calendar import HOUR
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError
from isopleth.inference.model import open_model
from isopleth.progress import track
from isopleth.tasks.forecast.feed import offsets, open_feed
from isopleth.tasks.forecast.model import CELLS_AT_ONCE, Model
from isopleth.tasks.forecast.stepper import forecast


def make(run: Run, steps: int, out: Path) -> None:
    """Forecast `steps` ahead from every state of the model's data, but never across a gap in it."""
    feed = open_feed(run)
    store, reach = feed.store, offsets(feed.store, steps)
    starts = store.times[np.isin(store.times[:, None] + reach, store.times).all(axis=1)]
    if not len(starts):
        raise IsoplethError(f"{store.path} never has {steps + 1} times in a row, as a background needs.")
    custom = run.model.network.target if run.model.network.name == "custom" else None
    model = open_model(run.layout.model(run.name), custom, run.model.compute.device)
    assert isinstance(model, Model)
    length = max(1, CELLS_AT_ONCE // store.grid.area.size)

    def blocks() -> Iterator[np.ndarray]:
        for first in track(range(0, len(starts), length), "Making backgrounds"):
            yield forecast(model, feed.inputs(starts[first : first + length]), steps, last_only=True)[:, 0]

    static = dict(zip(store.static_channels, store.static.values(), strict=True))
    write_store(
        out,
        grid=store.grid,
        calendar=store.calendar,
        times=starts + reach[-1],
        channels=model.channels,
        blocks=blocks(),
        static=static,
        origin="forecast",
        step=store.step,
        notes={"lead_hours": reach[-1] / HOUR},
    )
