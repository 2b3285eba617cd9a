"""A predictor over many times, in blocks of bounded size."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from isopleth.data.predictions import write_predictions
from isopleth.data.predictor import Feed, Inputs, Predictor
from isopleth.data.variables import Channel
from isopleth.progress import track

if TYPE_CHECKING:
    from isopleth.tasks.saved import SavedModel

_BLOCK_CELLS = 2**16  # cells × times in one call, which bounds a network's activations


@dataclass(frozen=True)
class ModelPredictor:
    """A trained model as a `Predictor`."""

    model: "SavedModel"
    tile: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)  # `notes`, where it has them

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.model.channels

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]:
        return self.model.predict(inputs, self.tile)


def predict_blocks(
    predictor: Predictor, feed: Feed, times: np.ndarray, what: str = "Predicting"
) -> Iterator[dict[str, np.ndarray]]:
    length = max(1, _BLOCK_CELLS // int(np.prod(feed.grid.shape)))
    for start in track(range(0, len(times), length), what):
        yield predictor(feed.inputs(times[start : start + length]))


def write_period(
    path: Path,
    predictor: Predictor,
    feed: Feed,
    times: np.ndarray,
    attrs: Mapping[str, str] | None = None,
) -> None:
    """Predict at each of `times`, and write the result."""
    write_predictions(
        path,
        grid=feed.grid,
        calendar=feed.calendar,
        times=times,
        channels=predictor.channels,
        blocks=predict_blocks(predictor, feed, times, f"Predicting {path.name}"),
        lead_hours=getattr(feed, "lead_hours", None) or getattr(predictor, "lead_hours", None),
        notes=getattr(predictor, "notes", None),
        attrs=attrs,
    )
