"""What the methods of a tiled analysis read and give."""

from dataclasses import dataclass

import torch
from torch import Tensor

from isopleth.assimilation.analyser import Tensors
from isopleth.model.method import DirectMethod, RandomGenerator

NO_DRAWS = RandomGenerator(torch.zeros(0, 1, 1, dtype=torch.int64))


@dataclass(frozen=True)
class TileBatch:
    """A batch of tiles. The wrappers fill in all but the first."""

    inputs: Tensors  # backgrounds, context and observations, and the patches of any local solves
    backgrounds: Tensor | None = None  # standardised: (sample, 1 + history, channel, y, x)
    start: Tensor | None = None  # the classical method's increment


class AnalysisMethod(DirectMethod[TileBatch]):
    """Predicts `moments`, in units of the background's error. Its task's loss scores them."""


def moments(increment: Tensor, spread: Tensor | None) -> Tensor:
    """(sample, moment, channel, y, x): the increment, and then the analysis's error if that is estimated."""
    if spread is None:
        return increment[:, None]
    return torch.stack([increment.to(spread.dtype), spread], 1)


def increment_and_spread(prediction: Tensor) -> tuple[Tensor, Tensor | None]:
    if prediction.shape[1] == 1:
        return prediction[:, 0], None
    return prediction[:, 0], prediction[:, 1]
