"""The places that `--at` and `--terrain` ask of a downscaler of stations."""

import logging
from dataclasses import replace

import numpy as np

from isopleth.data.domain import Domain, Points
from isopleth.data.grid import Grid
from isopleth.data.places import cells_as_points
from isopleth.data.regrid import bilinear, positions
from isopleth.downscaling.anywhere.model import Anywhere, AtPlaces
from isopleth.downscaling.anywhere.reading import near_input
from isopleth.downscaling.base import DownscalingModel
from isopleth.errors import IsoplethError
from isopleth.ingest.command_inputs import CommandInputs

log = logging.getLogger(__name__)


def other_places(model: DownscalingModel, new: CommandInputs) -> AtPlaces | None:
    """None unless a model of stations is asked for other places."""
    options = [f"--{role}" for role in ("at", "terrain") if new.by_role.get(role)]
    if not model.card.at_stations or not options:
        return None
    anywhere = _usable(model, options[0])
    if new.by_role.get("historical"):
        raise IsoplethError(
            f"--historical keeps a run's change at the model's own stations only. Leave out {options[0]}."
        )
    points, domain = _asked_for(new, model.training_domain.layout.source)
    places = AtPlaces(anywhere, points, domain)
    outside = len(points.station) - len(places.inside)
    if outside:
        log.warning(
            "%d of the places lie outside the input that the model reads, and are left missing.", outside
        )
    return places


def _usable(model: DownscalingModel, option: str) -> Anywhere:
    anywhere = model.carried.get("anywhere")
    if not isinstance(anywhere, Anywhere):
        raise IsoplethError(
            f"{model.path} predicts at its own stations only. For {option} it takes a model of a grid, or the "
            "model.safetensors of a run with `method: quantiles`."
        )
    if not anywhere.models:
        raise IsoplethError(
            f"{model.path} predicts at its own stations only, so leave out {option}. {anywhere.shortage()}"
        )
    if anywhere.shortage():
        log.warning("Some variables are left missing. %s", anywhere.shortage())
    return anywhere


def _asked_for(new: CommandInputs, source: Grid) -> tuple[Points, Domain]:
    """The points, and the domain that they make up. With `at`, a terrain only gives the heights that sites lack."""
    sites = new.sites(source)
    if not new.by_role.get("terrain"):
        assert sites is not None
        return sites, sites
    ground = new.fields("terrain", new.by_role["terrain"], ["orog"])
    if "orog" not in ground.static:
        raise IsoplethError(f"{ground.path} has no static field 'orog', the height of the ground.")
    if sites is not None:
        under = bilinear(ground.grid, sites)(ground.static["orog"])
        sites = replace(sites, height=np.where(np.isfinite(sites.height), sites.height, under))
        return sites, sites
    if np.isnan(positions(source, ground.grid)[0]).all():
        raise IsoplethError(f"{ground.path} ({ground.grid}) lies outside the model's region ({source}).")
    grid, static = near_input(ground.grid, {"orog": ground.static["orog"]}, source)
    return cells_as_points(grid, static["orog"]), grid
