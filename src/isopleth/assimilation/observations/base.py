"""What a type of observation offers without torch: reading, checking, and the fit of its operator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.base import Section
from isopleth.data.series import Window
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.ingest.command_inputs import CommandInputs, InputItem


@dataclass(frozen=True)
class Operator:
    """How a type is compared with a background. `settings` are JSON, and go into a model's card."""

    settings: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Backgrounds:
    """The fields that observations are compared with, and how far from their times an observation may lie."""

    store: Store
    channels: tuple[Channel, ...]
    window: Window
    step: int = 0  # seconds between analyses
    orog: np.ndarray | None = None  # m; known in training


class Observations:
    """All the observations of one type that a run or a command has."""

    @classmethod
    def open(cls, sources: Mapping[Path, Section], key: str) -> Self:
        """From the workflow's stores, each with the settings that made it."""
        raise NotImplementedError

    @classmethod
    def reads(cls, item: InputItem) -> bool:
        """Whether a file or an object that is given to a trained model is of this type."""
        raise NotImplementedError

    @classmethod
    def among(cls, items: list[InputItem], settings: Mapping[str, Any]) -> list[InputItem]:
        """Those that it `reads`. A type that tells them by its operator's `settings` replaces this instead."""
        return [item for item in items if cls.reads(item)]

    @classmethod
    def read(
        cls, items: list[InputItem], settings: Mapping[str, Any], new: CommandInputs, on: Backgrounds
    ) -> Self:
        """From those items, for a model whose operator has `settings`. Refuses what the model cannot use."""
        raise NotImplementedError

    def beside(self, on: Backgrounds) -> Self:
        """The same observations, made ready to be compared with these backgrounds. Doing so twice changes nothing."""
        return self

    def refuse_misfits(self, on: Backgrounds, key: str) -> None:
        """Refuse observations that cannot be compared with these backgrounds at all."""

    def require(self, times: np.ndarray, on: Backgrounds, key: str, period: str) -> None:
        """Refuse observations of which none can be used at `times`."""

    def fit(
        self, times: np.ndarray, on: Backgrounds, error: np.ndarray, km: np.ndarray, config: AssimilateConfig
    ) -> Operator:
        """From the training `times`, and the size and correlation length of each channel's background error."""
        return Operator()

    def at(self, times: np.ndarray, reach: Window) -> Self:
        """What analyses at `times` may read, up to `reach` away."""
        return self

    @property
    def times(self) -> np.ndarray:
        """The sorted times that have any, if they are known. A cycle runs up to the last."""
        return np.zeros(0, np.int64)

    def labelled(self, times: np.ndarray, window: Window) -> Any:
        """Those of the analyses at `times`, as a Dataset or a DataFrame."""
        raise NotImplementedError

    def withhold(self, share: float, rng: np.random.Generator) -> Self:
        """Without a share of them. With an equal generator, a larger share also loses these."""
        raise NotImplementedError


def with_gaps(
    images: Mapping[int, np.ndarray], fraction: float, rng: np.random.Generator
) -> dict[int, np.ndarray]:
    """Images (channel, y, x) by time, with a fraction of their cells made missing."""
    return {time: np.where(rng.random(x.shape[1:]) < fraction, np.nan, x) for time, x in images.items()}
