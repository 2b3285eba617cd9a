"""What a downscaling method reads, and what it is told when it is built."""

from dataclasses import dataclass

from torch import Tensor

from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.lattice import Lattice
from isopleth.downscaling.networks.cells import side_by_side, trim
from isopleth.downscaling.networks.first_guess import FirstGuess


@dataclass(frozen=True)
class Tiles:
    """A batch of tiles. A block is the `factor` × `factor` fine cells that one coarse cell stands for."""

    coarse: Tensor  # (sample, step × input, block y, block x) in physical units, with the model's margin of blocks
    time: Tensor  # (sample, 4, block y, block x): sines and cosines of the local time of day and of the year
    terrain: Tensor  # (sample or 1, 2 × field, y, x): standardised static fields, and then their fine detail
    origins: Tensor  # (sample, 2): each tile's first block
    corners: Tensor | None = None  # the same, (sample or 1, 2); None where the tile is the whole domain
    patterns: Tensor | None = None  # (sample, pattern): the leading EOFs of the whole input
    shares: Tensor | None = (
        None  # (sample or 1, channel, y, x): each cell's part of its block's area, to conserve
    )
    known: Tensor | None = None  # (sample or 1, channel, y, x): 1 where there is a target, for `Conditions`
    seeds: Tensor | None = None  # (sample,), in training
    guess: Tensor | None = None  # (sample, channel, y, x): the standardised classical start
    changed: "Tiles | None" = (
        None  # in a projection, the same with the climate's change, which `coarse` then lacks
    )

    @property
    def actual(self) -> "Tiles":
        """With any change of the climate in them."""
        return self.changed or self

    @property
    def blocks(self) -> tuple[int, int]:
        return self.time.shape[2], self.time.shape[3]

    def block_values(self, guess: FirstGuess) -> Tensor:
        """Each target's value in the input, where it is an input too, (sample, channel, block y, block x)."""
        margin = (self.coarse.shape[-2] - self.blocks[0]) // 2
        return side_by_side(trim(self.coarse, margin).index_select(-3, guess.twins))


@dataclass(frozen=True)
class Problem:
    """What is to be downscaled. The model owns `guess`, which has the scaling of the inputs and of the targets."""

    card: DownscalingCard
    lattice: Lattice
    guess: FirstGuess
