"""What the classical analyses read, and the features that their regressions take from it."""

from collections.abc import Iterator
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from isopleth.assimilation.networks.stations import Stations


class AnalysisFeatures(NamedTuple):
    """Maps are (batch, feature, y, x)."""

    state: Tensor  # the background, standardised
    tendency: Tensor  # its change over the last step, zero where that is unknown
    context: Tensor  # static fields, then those of `CLOCK`
    predictors: list[Tensor]  # what images say, zero where there are none
    available: Tensor  # (batch, 2): whether there is a tendency, and any image
    terrain: Tensor  # km
    position: Tensor  # Cartesian, km
    cell: Tensor  # (batch, y, x): flat indices in the whole grid
    stations: Stations | None
    earlier: tuple["AnalysisFeatures", ...] = ()  # the same at each time of the history, without images


def blurred(maps: Tensor, reach: int) -> Tensor:
    """A binomial filter over cells that are `reach` apart."""
    x = F.pad(maps, (reach,) * 4, mode="replicate")
    x = (x[..., : -2 * reach, :] + x[..., 2 * reach :, :]).add_(x[..., reach:-reach, :], alpha=2)
    return (x[..., : -2 * reach] + x[..., 2 * reach :]).add_(x[..., reach:-reach], alpha=2).div_(16)


def stencil(maps: Tensor, scales: int) -> Iterator[Tensor]:
    """The maps; then, ever more blurred, their differences to the four cells that are 1, 2, 4... away."""
    yield maps
    rows, columns = maps.shape[-2:]
    for reach in (2**scale for scale in range(scales)):
        maps = blurred(maps, reach // 2) if reach > 1 else maps
        wide = F.pad(maps, (reach,) * 4, mode="replicate")
        for y, x in ((0, reach), (2 * reach, reach), (reach, 0), (reach, 2 * reach)):
            yield wide[..., y : y + rows, x : x + columns] - maps
