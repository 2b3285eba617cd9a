"""A predictor over many times, in blocks of bounded size."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import write_predictions
from isopleth.data.series import in_parts
from isopleth.data.time_axis import TimeAxis
from isopleth.model.predictor import Feed, Predictor
from isopleth.prefetch import beside_gpu
from isopleth.progress import track

BLOCK_CELLS = 2**16  # cells × times in one call, which bounds a network's activations


def blocks_of(feed: Feed, times: np.ndarray) -> list[np.ndarray]:
    return in_parts(times, getattr(feed, "size", feed.grid.area.size), BLOCK_CELLS)


def predict_blocks(predictor: Predictor, feed: Feed, times: np.ndarray, what: str) -> Iterator[Prediction]:
    inputs = beside_gpu(map(feed.inputs, track(blocks_of(feed, times), what)))
    return beside_gpu(map(predictor.predict, inputs))


def write_period(
    path: Path,
    predictor: Predictor,
    feed: Feed,
    times: np.ndarray,
    attrs: Mapping[str, str] | None,
    axis: TimeAxis,
) -> None:
    """Predict at each of `times`, and write the result. They are stamped like `axis`, which holds them."""
    blocks = predict_blocks(predictor, feed, times, f"Predicting {path.name}")
    write_predictions(path, axis.at(times), blocks, notes=predictor.notes, attrs=attrs)
