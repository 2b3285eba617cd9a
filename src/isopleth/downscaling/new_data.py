"""Whether new files fit a trained downscaler, and on which grid it then predicts."""

from functools import cache

import numpy as np
import torch

from isopleth.data.grid import Grid
from isopleth.data.regrid import bilinear, positions, spacing
from isopleth.data.series import shifted
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.coarse import CoarseFeed, terrain_on
from isopleth.downscaling.data import source_of
from isopleth.downscaling.gaps import Gaps
from isopleth.downscaling.lattice import Lattice, covered_part
from isopleth.downscaling.training_domain import Experience
from isopleth.errors import IsoplethError
from isopleth.ingest.given import NewData
from isopleth.model.input_checks import refuse_unfamiliar
from isopleth.model.scaling import Scaling

_SPACING_TOLERANCE = 1.2  # the largest ratio between a new grid's spacing and training's


def feed_for(experience: Experience, store: Store, new: NewData) -> CoarseFeed:
    """The output grid is that of the new terrain if there is one and the model can move, else training's."""
    card, layout, ground = experience.card, experience.layout, None
    store, names = shifted(store, card.shift), card.inputs["terrain"]
    home, source, terrain, projecting = (
        layout.lattice,
        layout.source,
        experience.terrain,
        new.given.get("historical"),
    )
    if new.given["terrain"]:
        if not names:
            raise IsoplethError(
                "The model was trained without terrain, so it cannot use any. Leave out --terrain."
            )
        if card.at_stations:
            raise IsoplethError("The model is tied to its stations. Leave out --terrain.")
        # The projection is used only where the file states none.
        ground = new.fields("terrain", new.given["terrain"], names, crs=card.grid["crs"])
    _check_channels(layout.inputs, store)
    lattice, conserved = home, [channel.name for channel in layout.channels] if card.conserve else []
    if ground is None or card.tied_to_grid:
        if not projecting:
            _check_same_cells(store, source, card.tied_to_grid, any(home.reach) or card.at_stations)
        if ground is not None:
            _check_own_terrain(ground, home, names, terrain)
    elif projecting:
        raise IsoplethError(
            "--historical adjusts a run to the climate of the model's own domain. Leave out --terrain."
        )
    else:
        _check_spacing(store, source)
        _check_spacing(ground, home.grid)
        grid = ground.grid.crop(*covered_part(store.grid, ground.grid, f"{store.path} and {ground.path}"))
        lattice = Lattice.under(store.grid, grid, home.factor).reaching(store.grid, max(home.reach))
        if min(lattice.shape) < 2:
            raise IsoplethError(f"{ground.path} ({grid}) must span two coarse cells each way.")
        source = source_of(
            store.grid, lattice, bool(conserved) or any(channel.rain for channel in layout.inputs)
        )
        terrain = terrain_on(grid, ground, names)
    feed = CoarseFeed(
        *(
            store,
            layout.inputs,
            source,
            lattice,
            terrain,
            conserved,
            cache(lambda: _gaps(card, feed, lattice is home)),
        ),
        neighbours=card.neighbours,
        step=card.step,
        patterns=card.whole_field,
    )
    scaling = Scaling(layout.inputs)
    scaling.minimum, scaling.maximum = torch.from_numpy(experience.limits)
    refuse_unfamiliar(card, scaling, store, new)
    return feed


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
        (found,) = store.select([wanted.name])[:1]
        if (found.name, found.units) != (wanted.name, wanted.units):
            raise IsoplethError(
                f"{store.path} has {found.name} in '{found.units}', where the model reads "
                f"{wanted.name} in '{wanted.units}'."
            )


def _check_spacing(store: Store, trained_on: Grid) -> None:
    found, wanted = spacing(store.grid), spacing(trained_on)
    if max(found / wanted, wanted / found) > _SPACING_TOLERANCE:
        raise IsoplethError(
            f"{store.path} has a grid of {found / 1000:.3g} km ({store.grid}), and the model was trained on "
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
    given = terrain_on(home.grid, ground, names)
    if any(
        np.nanmax(np.abs(new - old)) > 0.01 * np.ptp(old) for new, old in zip(given, terrain, strict=True)
    ):
        raise IsoplethError(
            f"{ground.path} differs from the terrain of training. The model is tied to its grid and has learnt its "
            "own terrain, so it cannot use another. Leave out --terrain, or train a model on this one."
        )
