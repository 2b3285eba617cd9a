"""What the training loop knows of a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from torch import Tensor, nn

from isopleth.tasks.saved import SavedModel

TrainingSplit = Literal["train", "validation"]


@dataclass
class Batch:
    """Samples along the first axis of every tensor.

    `targets` and `weights` have one entry for each term of the loss. The term `mean` is the one that validation
    scores. Targets are (sample, channel, y, x), finite, and in the units in which the loss measures errors.
    Weights broadcast to them: cell area over the domain's mean, and zero where a target is missing or in the halo.
    """

    inputs: dict[str, Tensor]
    targets: dict[str, Tensor]
    weights: dict[str, Tensor]
    origins: Tensor  # (sample, 2): each tile's first row and column
    halo: int = 0


class Task(Protocol):
    """Samples, and a model's predictions for them. The loop moves and casts `model`, `frozen` and batches."""

    model: SavedModel  # what is trained, averaged and exported, buffers included
    frozen: Sequence[nn.Module]  # other modules that `outputs` runs
    terms: Mapping[str, float]  # each term's factor in the loss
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
