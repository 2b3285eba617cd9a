"""A downscaler whose network is blended with classical methods, or replaced by them, in some channels."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import nn

from isopleth.data.prediction import Prediction
from isopleth.downscaling.base import DownscalingModel
from isopleth.downscaling.coarse import CoarseFeed
from isopleth.downscaling.training_domain import TrainingDomain
from isopleth.model.blend import blended
from isopleth.model.predictor import Inputs


class BlendedDownscaler(DownscalingModel):
    """Classical methods are tied to their grid, so a network that has moved to another predicts alone."""

    def __init__(self, trained: DownscalingModel, classical: Mapping[str, DownscalingModel]) -> None:
        super().__init__(trained.card)
        self.trained = trained
        self.classical = dict(classical)
        self.draws = trained.draws

    @property
    def network(self) -> nn.Module:
        return self.trained.network  # type: ignore[return-value]

    @property
    def training_domain(self) -> TrainingDomain:
        return self.trained.training_domain

    def reading(self, feed: CoarseFeed, scratch: Path) -> None:
        for method in self.classical.values():
            method.reading(feed, scratch)

    def predict(self, inputs: Inputs) -> Prediction:
        self.trained.tile = self.tile
        prediction = self.trained.predict(inputs)
        if not self._at_home(inputs):
            return prediction
        classical = {name: method.predict(inputs) for name, method in self.classical.items()}
        values = blended(prediction, classical, self.card.choice, inputs, self.card.step or 1)
        return inputs.prediction(self.channels, values, self.card.input_channels, members=prediction.members)

    def _at_home(self, inputs: Inputs) -> bool:
        """Whether the inputs have training's grid, blocks and terrain."""
        if self.card.tied_to_grid:
            return True
        home = self.training_domain
        if (
            not home.layout.lattice.grid.matches(inputs.grid)
            or tuple(inputs.extra["offset"]) != self.card.offset
        ):
            return False
        lattice = home.layout.lattice
        if (
            tuple(inputs.extra["reach"]) != lattice.reach
            or inputs.extra["native"].shape[2:] != home.layout.source.shape
        ):
            return False
        terrain = inputs.extra["terrain"]
        return np.allclose(terrain[np.isfinite(terrain)], home.terrain[np.isfinite(terrain)], atol=1e-3)
