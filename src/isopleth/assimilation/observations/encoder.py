"""What a type of observation offers to a network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from isopleth.assimilation.observations.augmentation import Augmentation
from isopleth.data.grid import Grid
from isopleth.data.variables import Channel

CLOCK = 6
"""A network's context ends with sin(latitude), cos(longitude), and the cosine and sine of local time and season."""


@dataclass(frozen=True)
class Scene:
    """The backgrounds that observations are compared with. A slot is a position in `times`."""

    times: np.ndarray
    fields: np.ndarray  # (slot, channel, y, x)
    grid: Grid
    orog: np.ndarray | None
    origins: np.ndarray | None = None  # (slot, 2), if the fields are tiles
    held: dict[int, Any] | None = None  # in training, where an encoder may keep what it found at each time


@dataclass(frozen=True)
class Tiles:
    """Samples of a scene."""

    slots: np.ndarray  # (sample, 1 + history): the analysis time and the earlier ones; -1 for none
    origins: np.ndarray
    shape: tuple[int, int]
    augmentations: Sequence[Augmentation]
    # For fresh reports in training: a sample's target less its backgrounds, and its cells' positions.
    errors: Callable[[int], tuple[np.ndarray, np.ndarray]] | None = None
    # For training without a target: which of a sample's stations, given by number, are hidden from it.
    hidden: Callable[[int, np.ndarray], np.ndarray] | None = None


class Compared(Protocol):
    """A type's observations beside the backgrounds of a scene."""

    def tiles(self, tiles: Tiles) -> dict[str, np.ndarray]:
        """What the encoder's `forward` reads, by names that no other type uses."""
        ...

    def count(self, slots: int) -> np.ndarray:
        """How many observations are used in each of the first slots."""
        ...


class Encoder(nn.Module):
    """Turns a type into `size` channels of an image. Its buffers are saved with the model."""

    size: int
    predictors = 0  # the features that `linear` gives
    counted: str  # the name of its count in an analysis

    def __init__(
        self, settings: Mapping[str, Any], channels: Sequence[Channel], times: int, departures: bool
    ) -> None:
        super().__init__()

    def start(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take what the operator's fit found, before training."""

    def compare(self, observations: Any, scene: Scene) -> Compared:
        """`observations` are None if there are none of this type."""
        raise NotImplementedError

    def forward(self, inputs: Mapping[str, Tensor], backgrounds: Tensor, error: Tensor) -> Tensor:
        """(sample, size, y, x). `backgrounds` (sample, time, channel, y, x) and their `error` are standardised."""
        raise NotImplementedError

    def seen(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Whether each sample has any observation."""
        raise NotImplementedError

    def linear(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Maps (sample, feature, y, x) for the classical methods' regression, zero where nothing is observed."""
        return []

    def record(self, compared: Any, times: np.ndarray, increment: np.ndarray) -> None:
        """Take note of the analyses of the scene's first `times`, less their backgrounds."""

    def notes(self) -> dict[str, Any]:
        return {}
