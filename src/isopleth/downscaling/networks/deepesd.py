"""DeepESD (Baño-Medina et al. 2020 and 2022, Geoscientific Model Development 13, 2109 and 15, 6747)."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from isopleth.errors import IsoplethError

MOST_WEIGHTS = 2**30


class DeepESD(nn.Module):
    """Convolutions of the coarse fields, and one dense layer from all their features to every fine cell.

    As in the papers it reads neither terrain nor time. Its output corrects the first guess, and starts at zero.
    """

    tied_to_grid = True
    whole_domain = True

    def __init__(
        self,
        *,
        inputs: int,
        outputs: int,
        factor: int,
        shape: tuple[int, int],
        filters: Sequence[int],
        layers: int = 1,
        **_: Any,
    ) -> None:
        super().__init__()
        self.fine_shape = (layers * outputs, shape[0] * factor, shape[1] * factor)
        features = filters[-1] * math.prod(shape)
        values = math.prod(self.fine_shape)
        if features * values > MOST_WEIGHTS:
            raise IsoplethError(
                f"DeepESD would have {features * values:,} weights on this grid, over the limit of "
                f"{MOST_WEIGHTS:,}. Lower the last of its `filters`, or choose a smaller `region`."
            )
        self.convolutions = nn.Sequential()
        for before, after in pairwise([inputs, *filters]):
            self.convolutions.extend([nn.Conv2d(before, after, 3, padding=1), nn.ReLU()])
        self.dense = nn.Linear(features, values)
        for parameter in self.dense.parameters():
            nn.init.zeros_(parameter)

    def forward(self, *, coarse: Tensor, **_: Any) -> Tensor:
        return self.dense(self.convolutions(coarse).flatten(1)).unflatten(1, self.fine_shape)
