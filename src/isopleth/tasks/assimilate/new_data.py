"""Whether new data fits a trained model."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isopleth.data.grid import Grid
from isopleth.data.reports import Reports
from isopleth.data.store import Store
from isopleth.data.variables import Channel, channels_from_json
from isopleth.errors import IsoplethError
from isopleth.tasks.assimilate.feed import AnalysisFeed, merge_reports, refuse_other_units, reports_in_reach
from isopleth.tasks.assimilate.radiances import layout

SPACING_TOLERANCE = 0.25
log = logging.getLogger(__name__)


def feed_for(card: Mapping[str, Any], sources: Mapping[str, Sequence[Store | Reports]]) -> AnalysisFeed:
    (background,) = sources["background"]
    if not isinstance(background, Store):
        raise IsoplethError("The background is a table of stations, where gridded fields are needed.")
    channels, held = channels_from_json(card["channels"]), [channel.name for channel in background.channels]
    if absent := [channel.name for channel in channels if channel.name not in held]:
        raise IsoplethError(f"The background lacks {', '.join(absent)}, which the model reads.")
    refuse_other_units(background.channels, channels, "The background")
    _check_grid(card, background)
    observations = sources.get("observations", [])
    feed = AnalysisFeed(
        background,
        channels,
        merge_reports([table for table in observations if isinstance(table, Reports)]),
        _satellite(card, [images for images in observations if isinstance(images, Store)]),
        dict(background.static),
        card["observer"]["window"],
        np.array(card["history"], np.int64),
    )
    feed.refuse_misfits("The observations")
    _check_reports(feed, [channels[k] for k in card["observer"]["observed"]])
    if feed.satellite is not None and not np.isin(feed.times, feed.satellite.times).any():
        log.warning("The satellite has no images at the background's times, so the analyses use none.")
    if len(feed.history) and not np.isin(feed.times - feed.history[0], feed.times).any():
        hours = ", ".join(f"{seconds / 3600:g}" for seconds in feed.history)
        log.warning("The model does better if also given the backgrounds and reports of %s h before.", hours)
    return feed


def _check_grid(card: Mapping[str, Any], background: Store) -> None:
    own, given = Grid.from_json(card["grid"]), background.grid
    if given.matches(own):
        return
    differs = f"The background has {given}, and the model was trained on {own}."
    if card["tied_to_grid"]:
        raise IsoplethError(f"{differs} It has weights for each cell, so it works on that grid alone.")
    sizes = [np.sqrt(np.median(grid.area)) / 1000 for grid in (given, own)]
    if abs(np.log(sizes[0] / sizes[1])) > SPACING_TOLERANCE:
        raise IsoplethError(f"{differs} It needs cells of about {sizes[1]:.3g} km, not {sizes[0]:.3g} km.")
    if absent := sorted(card["static"].keys() - background.static.keys()):
        raise IsoplethError(f"{differs} On another grid, add {', '.join(absent)} to the background's files.")
    log.warning("%s Its skill there is unknown.", differs)


def _satellite(card: Mapping[str, Any], stores: Sequence[Store]) -> Store | None:
    wanted = card["images"]
    if not stores:
        if wanted:
            log.warning("The model also reads satellite images, and none were given.")
        return None
    if not wanted or len(stores) > 1 or "satellite" not in stores[0].header["notes"]:
        reads = "one satellite's images" if wanted else "only station reports"
        raise IsoplethError(
            f"The observations hold gridded data that the model cannot use: it reads {reads}."
        )
    bands, frames = layout(stores[0])
    if (bands, frames) != (wanted["bands"], wanted["frames"]):
        raise IsoplethError(
            f"The satellite has the bands {bands} at {frames} minutes, "
            f"and the model reads {wanted['bands']} at {wanted['frames']}."
        )
    return stores[0]


def _check_reports(feed: AnalysisFeed, observed: Sequence[Channel]) -> None:
    names = [channel.name for channel in observed]
    if feed.reports is None:
        if names:
            log.warning("The model reads station reports of %s, and none were given.", ", ".join(names))
        return
    reported = [channel.name for channel in feed.reports.channels]
    absent = [name for name in names if name not in reported]
    if absent == names:
        reads = ", ".join(names) or "no stations"
        raise IsoplethError(f"The stations report {', '.join(reported)}, and the model reads {reads}.")
    if absent:
        log.warning("The stations do not report %s, which the model reads.", ", ".join(absent))
    if not reports_in_reach(feed, feed.times):
        log.warning(
            "No report lies in the grid at a time of the background, or in the %g minutes before one, "
            "so the analyses use none. Check the table's positions and time zone.",
            feed.window / 60,
        )
