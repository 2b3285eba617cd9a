"""What every classical method offers."""

from typing import Any, Self

from isopleth.data.fitted import Fitted
from isopleth.data.prediction import Prediction
from isopleth.data.variables import Channel
from isopleth.model.predictor import Inputs


class Baseline(Fitted):
    """A `Predictor` whose fields are all that was fitted. `data` is the task's `RunData`."""

    channels: tuple[Channel, ...]

    @classmethod
    def fit(cls, data: Any) -> Self | None:
        """Fitted on the training split and tuned on validation; None where the method does not apply."""
        return cls(channels=data.channels)

    def attach(self, data: Any) -> Self:
        """Called on a loaded method, for one that reads a store which is none of its inputs."""
        return self

    def predict(self, inputs: Inputs) -> Prediction:
        raise NotImplementedError

    def notes(self) -> dict[str, Any]:
        return {}
