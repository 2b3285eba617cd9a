"""What the training loop knows of a task."""

from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np
from torch import Tensor, nn

from isopleth.model.batch import Batch
from isopleth.model.losses import Loss
from isopleth.model.run_data import RunData
from isopleth.model.saved import SavedModel

TrainingSplit = Literal["train", "validation"]


class Task(Protocol):
    """Samples, and a model's predictions for them. The loop moves and casts `model`, `frozen` and batches."""

    model: SavedModel  # what is trained, averaged and exported, buffers included
    data: RunData
    frozen: Sequence[nn.Module]  # other modules that `outputs` runs
    loss: Loss
    ranges: np.ndarray  # each channel's range over training, in the targets' units, for PSNR and SSIM

    def size(self, split: TrainingSplit) -> int:
        """The number of samples in one epoch."""
        ...

    def batch(self, split: TrainingSplit, indices: np.ndarray, seeds: np.ndarray) -> Batch:
        """Each sample is a pure function of its index and its seed (int64), random draws included."""
        ...

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        """A prediction for each target, and `spread` if the model estimates the error of `mean`.

        One sample's outputs never depend on the others in the batch, nor on torch's global generator.
        """
        ...

    def physical(self, values: Tensor) -> Tensor:
        """From the units of the target `mean`, on any device."""
        ...

    def where(self, split: TrainingSplit, indices: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """When the target `mean` is valid, and its cells (sample, y, x) in the flattened domain: -1 on padding."""
        ...
