"""An analysis on a finer grid than its background's, and at later times than its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.model import AnalysisModel
from isopleth.data.calendar import HOUR, duration
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.places import cells_as_points
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import bilinear
from isopleth.data.series import read_or_missing
from isopleth.errors import IsoplethError
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.model.apply import AtSites
from isopleth.model.output_form import Output, write_blocks
from isopleth.model.period import predict_blocks
from isopleth.model.predictor import Inputs, Predictor

LONGEST_LEAD = 400  # steps
# Kriging takes so many blocks as one: it holds little for each cell, and their times share their solves.
KRIGED_BLOCKS = 4


class DeliveryFeed:
    """A feed whose inputs also hold the backgrounds at any `lead_hours`, for an output at so many `places`.

    `Inputs.extra["later"]` is (time, lead, 2, channel, y, x): each lead's background, and the one a step before it.
    """

    def __init__(self, feed: AnalysisFeed, lead_hours: tuple[float, ...] | None, places: int) -> None:
        self.feed = feed
        self.lead_hours = lead_hours
        self.store = feed.store
        self.grid = feed.grid
        self.calendar = feed.calendar
        self.times = feed.times
        self.size = max(feed.grid.area.size, places) * len(lead_hours or [0])

    def valid_times(self, times: np.ndarray) -> np.ndarray:
        """(time, lead)."""
        return times[:, None] + np.rint(np.multiply(self.lead_hours or [0], HOUR)).astype(np.int64)

    def inputs(self, times: np.ndarray) -> Inputs:
        inputs = self.feed.inputs(times)
        if not self.lead_hours:
            return inputs
        wanted = self.valid_times(times)[..., None] - [0, self.feed.step]
        later = read_or_missing(self.store, wanted, self.feed.channels)
        return replace(inputs, lead_hours=self.lead_hours, extra={**inputs.extra, "later": later})


@dataclass(frozen=True)
class OnTerrain:
    """The analysis at each cell of a grid, as at a site of that cell's height."""

    model: AnalysisModel
    grid: Grid
    cells: Points

    def predict(self, inputs: Inputs) -> Prediction:
        return replace(self.model.predict_at(inputs, self.cells), domain=self.grid)

    def notes(self) -> dict[str, Any]:
        return self.model.notes()


def checked_leads(hours: Sequence[float] | None, model: AnalysisModel) -> tuple[float, ...] | None:
    if hours is None or not len(hours):
        return None
    if not model.card.folds:
        raise IsoplethError(
            "--leads needs a model that knows how fast a departure decays: one trained from stations alone, with the "
            "network `kriging`. For this one, start `isopleth forecast` from its analyses."
        )
    step = model.card.step
    for lead in hours:
        steps = lead * HOUR / step
        if not 0 <= steps <= LONGEST_LEAD or abs(steps - round(steps)) > 0.01:
            raise IsoplethError(
                f"--leads: {lead:g} hours is not 0 to {LONGEST_LEAD} of the background's steps of {duration(step)}."
            )
    return tuple(sorted({round(lead * HOUR / step) * step / HOUR for lead in hours}))


def _terrain(model: AnalysisModel, new: CommandInputs, background: Grid) -> tuple[Grid, np.ndarray]:
    if "orog" not in model.card.static:
        raise IsoplethError(
            "The model was trained without terrain, so it cannot use any. Leave out --terrain."
        )
    store = new.fields("terrain", new.by_role["terrain"], ["orog"])
    if "orog" not in store.static:
        raise IsoplethError("--terrain has no orog that is constant in time.")
    if np.isnan(background.locate(store.grid.latitude, store.grid.longitude)[0]).all():
        raise IsoplethError(f"--terrain has {store.grid}, which lies outside the background's {background}.")
    return store.grid, store.static["orog"]


def write_delivery(
    out: Output, model: AnalysisModel, new: CommandInputs, feed: AnalysisFeed, leads: tuple[float, ...] | None
) -> None:
    """At the feed's times: on its grid, on that of any terrain, or at any sites, which that terrain gives heights."""
    sites = new.sites(feed.grid)
    domain: Grid | Points = sites or feed.grid
    predictor: Predictor = model
    if new.by_role.get("terrain"):
        grid, orog = _terrain(model, new, feed.grid)
        if sites:
            sites = replace(
                sites, height=np.where(np.isnan(sites.height), bilinear(grid, sites)(orog), sites.height)
            )
        else:
            domain = grid
            predictor = OnTerrain(model, grid, cells_as_points(grid, orog))
    if sites:
        domain = sites
        predictor = AtSites(model, sites)
    delivered = DeliveryFeed(feed, leads, domain.weights.size)
    if model.card.folds:
        delivered.size = math.ceil(delivered.size / KRIGED_BLOCKS)
    for lead, valid in zip(leads or [0], delivered.valid_times(feed.times).T, strict=True):
        if not np.isin(valid, feed.store.times).any():
            raise IsoplethError(
                f"--leads: the background has no time {lead:g} hours after an analysis. Give its later times too."
            )
    blocks = predict_blocks(predictor, delivered, feed.times, f"Predicting {out.name}")
    write_blocks(out, model, domain, feed.store.axis.at(feed.times), blocks, attrs=model.origin())
