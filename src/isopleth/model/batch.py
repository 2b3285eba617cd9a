"""What a task hands to the training loop."""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class Batch:
    """Samples along the first axis of every tensor.

    `targets` and `weights` have one entry for each thing that the loss compares. `mean` is the one that validation
    scores. Targets are (sample, channel, y, x), finite, and in the units in which the loss measures errors.
    Weights broadcast to them: cell area over the domain's mean, and zero where a target is missing.
    """

    inputs: dict[str, Tensor]
    targets: dict[str, Tensor]
    weights: dict[str, Tensor]
    origins: Tensor  # (sample, 2): each tile's first row and column
