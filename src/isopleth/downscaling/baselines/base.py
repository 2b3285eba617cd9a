"""What the classical downscalers share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from isopleth.data.prediction import Prediction
from isopleth.downscaling.coarse import CoarseFeed
from isopleth.downscaling.training_domain import TrainingDomain
from isopleth.model.baseline import Baseline
from isopleth.model.predictor import Inputs


class ClassicalMethod(Baseline):
    """It carries what training saw, so its file is a model too."""

    training_domain: TrainingDomain

    def fields(self, inputs: Inputs) -> np.ndarray:
        """(time, channel, ...), or (time, member, channel, ...) if it `draws`."""
        raise NotImplementedError

    @property
    def draws(self) -> bool:
        return False

    def reading(self, feed: CoarseFeed, scratch: Path) -> None:
        """Called before a method predicts from new data, for one that needs the input's own distribution."""

    def predict(self, inputs: Inputs) -> Prediction:
        seen = self.training_domain.seen[places(self.channels, self.training_domain.layout.channels)]
        values = np.where(seen, self.fields(inputs), np.float32("nan"))
        members = inputs.members if self.draws else None
        return inputs.prediction(
            self.channels, values, self.training_domain.card.input_channels, members=members
        )


def places(some: Sequence[object], among: Sequence[object]) -> list[int]:
    return [among.index(one) for one in some]
