"""A regression and an optimal interpolation, as a method of a tiled analysis."""

import math

import torch
from torch import Tensor

from isopleth.assimilation.analyser import Analyser, Tensors
from isopleth.assimilation.methods.features import AnalysisFeatures
from isopleth.assimilation.methods.gaussian_kriging import GaussianKriging
from isopleth.assimilation.methods.mos_oi import MosOi
from isopleth.assimilation.methods.tiles import AnalysisMethod, TileBatch, moments
from isopleth.assimilation.networks.patches import Patches
from isopleth.assimilation.networks.stations import Places
from isopleth.data.calendar import DAY
from isopleth.model.method import RandomGenerator
from isopleth.model.scaling import without_autocast


def analysis_features(analyser: Analyser, inputs: Tensors) -> AnalysisFeatures:
    scaling = analyser.scaling
    state = scaling(inputs["background"])
    previous = scaling(inputs["previous"]) if analyser.card.tendency else state + torch.nan
    tendency = (state - previous) * (scaling.scale / scaling.step_scale)
    has_tendency = tendency.isfinite().flatten(1).any(1)

    has_images = torch.zeros_like(has_tendency)
    predictors = []
    for encoder in analyser.encoders.values():
        if encoder.predictors:
            has_images = has_images | encoder.seen(inputs)
            predictors += encoder.linear(inputs)

    context = inputs["context"]
    terrain = torch.zeros_like(context[:, :1])
    if "orog" in analyser.card.static:
        mean, deviation = analyser.card.static["orog"]
        k = sorted(analyser.card.static).index("orog")
        terrain = (context[:, k : k + 1] * deviation + mean) / 1000
    now = AnalysisFeatures(
        state=state.nan_to_num(),
        tendency=tendency.nan_to_num(),
        context=context,
        predictors=predictors,
        available=torch.stack([has_tendency, has_images], 1),
        terrain=terrain,
        position=inputs["position"],
        cell=inputs["cell"],
        stations=analyser.reporting[0].points(inputs) if analyser.reporting else None,
    )
    lags = range((analyser.card.start or {}).get("lags", 0))
    return now._replace(earlier=tuple(_earlier(analyser, inputs, now, lag) for lag in lags))


def _earlier(analyser: Analyser, inputs: Tensors, now: AnalysisFeatures, lag: int) -> AnalysisFeatures:
    """At one time of the history. Its clock is that of `now`, turned back."""
    assert now.stations is not None
    angle = 2 * math.pi * analyser.card.history[lag] / DAY
    cos, sin = now.context[:, -4:-2].split(1, 1)
    turned = [cos * math.cos(angle) + sin * math.sin(angle), sin * math.cos(angle) - cos * math.sin(angle)]
    then = slice(lag + 1, lag + 2)
    return now._replace(
        state=analyser.scaling(inputs["earlier"][:, lag]).nan_to_num(),
        tendency=torch.zeros_like(now.tendency),
        context=torch.cat([now.context[:, :-4], *turned, now.context[:, -2:]], 1),
        available=torch.zeros_like(now.available),
        stations=now.stations._replace(
            departure=now.stations.departure[:, :, then], inverse_error=now.stations.inverse_error[:, :, then]
        ),
    )


def plans_among(inputs: Tensors, name: str, groups: int) -> list[Patches | None]:
    """The patches that the batch holds under a solver's name, for each group of channels."""
    return [Patches.among(inputs, f"{name}{k}") for k in range(groups)]


class Interpolation(AnalysisMethod):
    """A `solver`, whose patches the batch holds under `name`. It may give values `at_places`, and not only maps."""

    def __init__(
        self, analyser: Analyser, solver: MosOi | GaussianKriging, name: str, at_places: bool
    ) -> None:
        super().__init__()
        self.analyser = analyser
        self.solver = solver
        self.name = name
        self.at_places = at_places

    def solve(self, inputs: Tensors, spread: bool) -> tuple[Tensor, Tensor | None]:
        places = []
        if self.at_places and "site_cell" in inputs:
            places = [Places(*(inputs[f"site_{name}"] for name in Places._fields))]
        plans = plans_among(inputs, self.name, len(self.solver.groups))
        with without_autocast(self.analyser.error):
            return self.solver(analysis_features(self.analyser, inputs), plans, spread, *places)

    def predict(self, features: TileBatch, random: RandomGenerator) -> Tensor:
        return moments(*self.solve(features.inputs, spread=True))
