"""Whether new files fit a trained downscaler, and on which grid it then predicts."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from isopleth.data.alignment import Alignment
from isopleth.data.calendar import duration
from isopleth.data.grid import Grid
from isopleth.data.regrid import bilinear, positions, spacing
from isopleth.data.resampled_store import record_times
from isopleth.data.series import at_times, shifted
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.coarse import CoarseFeed, at_target_step, terrain_on, with_names_of
from isopleth.downscaling.gaps import Gaps
from isopleth.downscaling.lattice import Lattice, covered_part
from isopleth.downscaling.training_domain import CardLayout, TrainingDomain, source_of
from isopleth.errors import IsoplethError
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.model.input_checks import refuse_unlike_training
from isopleth.model.scaling import Scaling

_SPACING_TOLERANCE = 1.2  # the largest ratio between a new grid's spacing and training's


def feed_for(training_domain: TrainingDomain, store: Store, new: CommandInputs) -> CoarseFeed:
    """The output grid is that of the new terrain if there is one and the model can move, else training's."""
    card = training_domain.card
    layout = training_domain.layout
    ground = _new_terrain(card, new)
    store = with_names_of(store, layout.inputs)
    _check_channels(layout.inputs, store)
    at_home = ground is None or card.tied_to_grid
    lattice = layout.lattice
    source = layout.source
    terrain = training_domain.terrain
    if at_home and not new.by_role.get("historical"):
        _check_same_cells(store, source, card.tied_to_grid, any(lattice.reach) or card.at_stations)
    if ground and at_home:
        _check_own_terrain(ground, lattice, card.inputs["terrain"], terrain)
    elif ground:
        lattice = _moved_lattice(layout, store, ground, new)
        source = source_of(store.grid, lattice, card.conserve or any(c.rain for c in layout.inputs))
        terrain = terrain_on(lattice.grid, ground, card.inputs["terrain"])

    _check_like_training(training_domain, store, new)
    paired, subintervals = at_target_step(store, card.alignment, card.shift)
    if not len(paired.times):
        raise IsoplethError(
            f"{store.path} covers none of the intervals that the model predicts. {' '.join(card.further_needs())}"
        )
    feed = CoarseFeed(
        store=paired,
        channels=layout.inputs,
        source=source,
        lattice=lattice,
        terrain=terrain,
        conserved=[channel.name for channel in layout.channels] if card.conserve else [],
        gaps=cache(lambda: _gaps(card, feed, at_home)),
        normals=cache(lambda: training_domain.normals() if at_home else None),
        subintervals=subintervals,
        neighbours=card.neighbours,
        step=card.step,
        patterns=card.whole_field,
    )
    return feed


def _new_terrain(card: DownscalingCard, new: CommandInputs) -> Store | None:
    if not new.by_role["terrain"]:
        return None
    if not card.inputs["terrain"]:
        raise IsoplethError(
            "The model was trained without terrain, so it cannot use any. Leave out --terrain."
        )
    if card.at_stations:
        raise IsoplethError("The model is tied to its stations. Leave out --terrain.")
    # The projection is used only where the file states none.
    return new.fields("terrain", new.by_role["terrain"], card.inputs["terrain"], crs=card.grid["crs"])


def _moved_lattice(layout: CardLayout, store: Store, ground: Store, new: CommandInputs) -> Lattice:
    """The blocks over new terrain, as far as the input covers it."""
    if new.by_role.get("historical"):
        raise IsoplethError(
            "--historical adjusts a run to the climate of the model's own domain. Leave out --terrain."
        )
    home = layout.lattice
    _check_spacing(store, layout.source)
    _check_spacing(ground, home.grid)
    grid = ground.grid.crop(*covered_part(store.grid, ground.grid, f"{store.path} and {ground.path}"))
    lattice = Lattice.under(store.grid, grid, home.factor).reaching(store.grid, max(home.reach))
    if min(lattice.shape) < 2:
        raise IsoplethError(f"{ground.path} ({grid}) must span two coarse cells each way.")
    return lattice


def _check_like_training(training_domain: TrainingDomain, store: Store, new: CommandInputs) -> None:
    """Refuse other intervals, times or values than training's, in the records that the model reads."""
    card = training_domain.card
    inputs = card.input_channels
    if card.alignment is None:
        store = shifted(store, card.shift)
    else:
        _check_step(store, card.alignment)
        store = at_times(store, record_times(store, card.alignment))
        if new.by_role.get("historical") and card.input_step == card.step:
            # A run's daily means get the distribution of training's one instant a day, and so can stand for it.
            inputs = tuple(c if c.over_interval else replace(c, method=None) for c in inputs)
    scaling = Scaling(inputs)
    scaling.minimum, scaling.maximum = torch.from_numpy(training_domain.limits)
    refuse_unlike_training(card, scaling, store, new)


def _check_step(store: Store, alignment: Alignment) -> None:
    """An input that is read in and next to each interval must come as often as it did in training."""
    if store.step and store.step > alignment.input_step:
        raise IsoplethError(
            f"{store.path} has a time every {duration(store.step)}, and the model reads one every "
            f"{duration(alignment.input_step)}. Give it those, or train a model on input with the longer step, "
            "which the settings `every` and `aggregate` make."
        )


def _gaps(card: DownscalingCard, feed: CoarseFeed, at_home: bool) -> Gaps:
    """Elsewhere, a model that was trained with a mask takes the new input's mask as one too.

    Where the card does not say what training saw, any lasting mask stands.
    """
    trained = Gaps.from_json(card.gaps) if card.gaps else None
    if trained and at_home:
        return trained
    if trained is None or trained.usual.any():
        usual = Gaps.of(feed.missing(feed.times)).usual
    else:
        usual = ~bilinear(feed.source, feed.lattice.surrounded).covered
    return Gaps(usual, bool(trained and trained.edges_learnt))


def _check_channels(channels: tuple[Channel, ...], store: Store) -> None:
    for wanted in channels:
        channel = store.select([wanted.name])[0]
        if (channel.name, channel.units) != (wanted.name, wanted.units):
            raise IsoplethError(
                f"{store.path} has {channel.name} in '{channel.units}', where the model reads "
                f"{wanted.name} in '{wanted.units}'."
            )


def _check_spacing(store: Store, trained_on: Grid) -> None:
    actual = spacing(store.grid)
    wanted = spacing(trained_on)
    if max(actual / wanted, wanted / actual) > _SPACING_TOLERANCE:
        raise IsoplethError(
            f"{store.path} has a grid of {actual / 1000:.3g} km ({store.grid}), and the model was trained on "
            f"{wanted / 1000:.3g} km ({trained_on}). Regrid it to that spacing."
        )


def _check_same_cells(store: Store, source: Grid, tied: bool, surroundings: bool) -> None:
    """The input may cover more or less than in training, if it has the cells that training read."""
    index = np.array(positions(store.grid, source))
    inside = ~np.isnan(index[0])
    steps = [np.diff(index[axis], axis=axis) % store.grid.shape[axis] for axis in (0, 1)]
    aligned = inside.any() and np.nanmax(np.abs(index - np.round(index))) < 0.02
    if aligned and not any((step > 1.5).any() for step in steps):
        if inside.all():
            return
        if surroundings:
            raise IsoplethError(
                f"{store.path} ({store.grid}) covers less than the model reads: the target and its surroundings, "
                f"{source}. Give a wider input, or train with fewer `surroundings`."
            )
    remedy = (
        "The model is tied to that grid." if tied else "To move the model, pass the new fine terrain too."
    )
    raise IsoplethError(
        f"{store.path} is on the wrong grid ({store.grid}): the model reads the cells of a grid of {source}. "
        f"{remedy} For a climate model's run, pass --historical."
    )


def _check_own_terrain(ground: Store, home: Lattice, names: list[str], terrain: np.ndarray) -> None:
    if np.isnan(positions(ground.grid, home.grid)[0]).any():
        raise IsoplethError(
            f"{ground.path} is on another grid ({ground.grid}), and the model is tied to its own ({home.grid}). "
            "Only a model with geoan, `start: interpolation` and no `own_weights` can move."
        )
    fields = terrain_on(home.grid, ground, names)
    if any(
        np.nanmax(np.abs(new - old)) > 0.01 * np.ptp(old) for new, old in zip(fields, terrain, strict=True)
    ):
        raise IsoplethError(
            f"{ground.path} differs from the terrain of training. The model is tied to its grid and has learnt its "
            "own terrain, so it cannot use another. Leave out --terrain, or train a model on this one."
        )
