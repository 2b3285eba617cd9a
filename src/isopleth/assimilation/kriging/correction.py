"""What the network reads of a classical estimate and of the reports behind it."""

import numpy as np
import torch

from isopleth.assimilation.kriging.estimate import Estimate, RegressionKriging, Residuals, search_space
from isopleth.assimilation.kriging.predictors import TERRAIN_FEATURES, Predictors
from isopleth.assimilation.networks.neighbours import Surroundings
from isopleth.data.places import POSITION
from isopleth.model.neighbours import Neighbours

NEAREST = 16  # of the neighbours
# In background errors. A place with a wide spread is unlike those that taught the network.
LARGEST_CORRECTION = 0.7
BLURRED = TERRAIN_FEATURES  # and the distance: the features that training blurs, by one draw each
NEIGHBOUR_FEATURES = 6 + 2 * TERRAIN_FEATURES


def count_place_features(waves: int) -> int:
    return TERRAIN_FEATURES + waves + 4


def surroundings(
    method: RegressionKriging,
    predictors: Predictors,
    estimate: Estimate,
    residuals: Residuals,
    neighbours: Neighbours,
    lead: int = 0,
    blur: np.ndarray | None = None,
) -> Surroundings:
    """The network is told nothing of the weather or the position, by which it would learn the stations by heart.

    `blur` (place, 1 + NEAREST, BLURRED + 1) is noise for the features that still tell one place from another.
    """
    row = neighbours.row[:, :NEAREST]
    their_places = residuals.place[neighbours.row[:, : NEAREST + 1]]
    offset = search_space(their_places) - search_space(predictors.place)[:, None]
    km = np.linalg.norm(offset, axis=-1)
    taper = neighbours.taper[:, :NEAREST]
    if neighbours.row.shape[1] > NEAREST:  # these too fade out before they change
        radius = np.where(neighbours.row[:, NEAREST] < 0, np.inf, km[:, NEAREST].clip(min=1e-3))
        taper = np.minimum(taper, (10 * (1 - km[:, :NEAREST] / radius[:, None])).clip(0, 1))
    age = residuals.age[row] + lead
    freshness = taper * method.persistence(int(age.max(initial=0)))[age].clip(min=0) ** 2

    spread = estimate.spread[:, None]
    residual = (residuals.value[row] - estimate.kriged[:, None]) / spread
    lasting = (residuals.lasting[row] - estimate.lasting[:, None]) / spread
    companion = residuals.companion[neighbours.row]
    companion = companion[:, :NEAREST] - (estimate.weights * companion).sum(1, keepdims=True)
    weight = estimate.weights[:, :NEAREST]
    influence = freshness * np.abs(weight) / (np.abs(weight).sum(1, keepdims=True) + 1e-3)

    distance = np.log(np.linalg.norm(offset[:, :NEAREST, POSITION], axis=-1).clip(max=2000) / 50 + 0.1)
    terrain = predictors.terrain
    their_terrain = residuals.terrain[row]
    if blur is not None:
        terrain = terrain + blur[:, 0, :BLURRED]
        their_terrain = their_terrain + blur[:, 1 : 1 + row.shape[1], :BLURRED]
        distance = distance + blur[:, 1 : 1 + row.shape[1], BLURRED]
    difference = their_terrain - terrain[:, None]
    noise = (np.log(residuals.noise[row]) / 2 + 2).clip(-3, 3)
    of_each = [distance, 3 * weight, np.arcsinh(residual), np.arcsinh(lasting), noise, np.arcsinh(companion)]

    near_unrest = (influence * residual**2).sum(1)
    wide_unrest = (freshness * residual**2).sum(1) / (freshness.sum(1) + 1)
    of_place = [np.log(estimate.spread), np.log(near_unrest + 0.05), np.log(wide_unrest + 0.05)]
    of_place.append(np.arcsinh(estimate.kriged))
    return Surroundings._make(
        torch.from_numpy(part.astype(np.float32, copy=False))
        for part in (
            np.column_stack([terrain, predictors.cycles, *of_place]),
            np.concatenate([np.stack(of_each, -1), difference, np.abs(difference)], -1, dtype=np.float32),
            np.stack([residual, lasting], -1),
            0.05 * freshness + 0.5 * influence,
            estimate.spread / np.hypot(1, estimate.spread / LARGEST_CORRECTION),
            freshness.max(1) * (4 * estimate.explained).clip(max=1),
        )
    )
