"""What a network and a classical method have in common once they are model files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.data.prediction import Prediction
from isopleth.downscaling.baselines.base import ClassicalMethod
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.coarse import CoarseFeed
from isopleth.downscaling.new_data import feed_for
from isopleth.downscaling.training_domain import TrainingDomain
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.model.predictor import Inputs
from isopleth.model.saved import SavedModel

MEMBERS = 20  # unless the user says


class DownscalingModel(SavedModel):
    card: DownscalingCard
    draws = False  # members

    @property
    def training_domain(self) -> TrainingDomain:
        raise NotImplementedError

    def height(self, inputs: Inputs) -> np.ndarray | None:
        return dict(zip(self.card.inputs["terrain"], inputs.extra["terrain"], strict=True)).get("orog")

    def feed(self, new: CommandInputs) -> CoarseFeed:
        """The roles are `input` and `terrain`."""
        feed = feed_for(self.training_domain, new.main_input("input", self.card.needs("input")), new)
        return replace(feed, members=tuple(range(MEMBERS))) if self.draws else feed

    def reading(self, feed: CoarseFeed, scratch: Path) -> None:
        """Called with each feed before it is predicted."""


class ClassicalDownscaler(DownscalingModel):
    def __init__(self, method: ClassicalMethod, header: dict[str, Any]) -> None:
        super().__init__(
            method.training_domain.card.changed(format=header["format"], method=header["method"])
        )
        self.method = method
        self.draws = method.draws

    @property
    def training_domain(self) -> TrainingDomain:
        return self.method.training_domain

    def reading(self, feed: CoarseFeed, scratch: Path) -> None:
        self.method.reading(feed, scratch)

    def predict(self, inputs: Inputs) -> Prediction:
        return self.method.predict(inputs)
