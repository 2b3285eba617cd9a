"""Whether new data fits a trained model."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from isopleth.assimilation.analyser import Analyser
from isopleth.assimilation.card import AnalysisCard
from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.observations.base import Backgrounds, Observations
from isopleth.assimilation.observations.table import OBSERVATION_TYPES
from isopleth.config.splits import Period
from isopleth.data.grid import Grid
from isopleth.data.pairing import refuse_other_units
from isopleth.data.series import at_times
from isopleth.data.store import Store
from isopleth.errors import IsoplethError
from isopleth.forecasting.data import refuse_new_gaps, times_in
from isopleth.ingest.command_inputs import CommandInputs, InputItem
from isopleth.model.input_checks import refuse_unlike_training

log = logging.getLogger(__name__)

SPACING_TOLERANCE = 0.25


def background_of(
    model: Analyser, new: CommandInputs, period: Period | None, first: bool = False
) -> tuple[Store, np.ndarray]:
    """The backgrounds, and the times to analyse: all in the period, or only the `first`. These are checked."""
    store = new.main_input("background", model.card.needs("background"))
    held = [channel.name for channel in store.channels]
    absent = [channel.name for channel in model.channels if channel.name not in held]
    if absent:
        raise IsoplethError(f"The background lacks {', '.join(absent)}, which the model reads.")
    refuse_other_units(store.channels, model.channels, "The background")
    times = times_in(store, period)[: 1 if first else None]
    masked = model.masked.cpu().numpy()
    refuse_unlike_training(model.card, model.scaling, at_times(store, times), new)
    refuse_new_gaps(
        store,
        times,
        model.channels,
        masked if store.grid.matches(model.grid) else masked.max((1, 2), keepdims=True),
    )
    return store, times


def refuse_unknown_times(model: Analyser, new: CommandInputs, store: Store) -> None:
    """For times whose backgrounds are yet to be made."""
    refuse_unlike_training(model.card, model.scaling, store, replace(new, extrapolate=True))


def feed_on(model: Analyser, new: CommandInputs, store: Store) -> AnalysisFeed:
    card = model.card
    static = _static_fields(card, store, new)
    backgrounds = Backgrounds(store, model.channels, card.window)
    observations = _observations(card.observations, new, backgrounds)
    feed = AnalysisFeed(backgrounds, observations, static, card.step, model.history)
    feed.refuse_misfits("The observations")
    return feed


def _static_fields(card: AnalysisCard, background: Store, new: CommandInputs) -> dict[str, np.ndarray]:
    """Those of another grid, if the model may go there. On its own grid it has its own."""
    trained_on = Grid.from_json(card.grid)
    if background.grid.matches(trained_on):
        return {}
    differs = f"The background has {background.grid}, and the model was trained on {trained_on}."
    if card.tied_to_grid or "products" in card.observations:
        raise IsoplethError(f"{differs} It has weights for each cell, so it works on that grid alone.")
    sizes = [np.sqrt(np.median(grid.area)) / 1000 for grid in (background.grid, trained_on)]
    if abs(np.log(sizes[0] / sizes[1])) > SPACING_TOLERANCE:
        raise IsoplethError(f"{differs} It needs cells of about {sizes[1]:.3g} km, not {sizes[0]:.3g} km.")
    if not new.other_grid:
        raise IsoplethError(
            f"{differs} Its skill there is unknown. To apply it all the same, pass --other-grid "
            "(in Python, other_grid=True)."
        )
    if not card.static:
        return {}
    remedy = f"On another grid, add {', '.join(card.static)} to the background's files."
    try:
        static = new.fields("static", new.by_role["background"], list(card.static)).static
    except IsoplethError as error:
        raise IsoplethError(f"{error} {remedy}") from None
    if card.static.keys() - static.keys():
        raise IsoplethError(f"{differs} {remedy}")
    return static


def _is_empty(item: InputItem) -> bool:
    """A feed may write an hour without reports so."""
    return isinstance(item, str) and Path(item).is_file() and not Path(item).stat().st_size


def _observations(
    settings: Mapping[str, Any], new: CommandInputs, on: Backgrounds
) -> dict[str, Observations]:
    unread = []
    for item in new.by_role["observations"]:
        if _is_empty(item):
            log.warning("%s is empty.", item)
        else:
            unread.append(item)
    observations = {}
    for name in sorted(settings):  # products come before the satellite, which takes any file that is no table
        kind = resolve_name(OBSERVATION_TYPES[name].observations)
        items = kind.among(unread, settings[name])
        if items:
            observations[name] = kind.read(items, settings[name], new, on)
            unread = [item for item in unread if not any(item is taken for taken in items)]
    if unread:
        shown = unread[0] if isinstance(unread[0], str) else f"The {type(unread[0]).__name__}"
        raise IsoplethError(
            f"{shown} holds nothing that the model can use: it reads {' and '.join(settings)}. "
            "`isopleth inspect` shows what a file holds, and what a model needs."
        )
    return observations
