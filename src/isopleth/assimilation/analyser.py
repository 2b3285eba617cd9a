"""What every analysis has, trained or classical: the background's statistics, and the observations' encoders."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isopleth.assimilation.card import AnalysisCard
from isopleth.assimilation.context import Context
from isopleth.assimilation.observations.augmentation import Augmentation
from isopleth.assimilation.observations.encoder import Compared, Encoder, Scene, Tiles
from isopleth.assimilation.observations.station_encoder import StationEncoder
from isopleth.assimilation.observations.table import OBSERVATION_TYPES
from isopleth.data.climatology import Cycles
from isopleth.data.grid import Grid
from isopleth.errors import IsoplethError
from isopleth.model.predictor import Inputs
from isopleth.model.saved import SavedModel
from isopleth.model.scaling import Scaling

Arrays = dict[str, np.ndarray]
Tensors = Mapping[str, Tensor]


def as_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}


@dataclass(frozen=True)
class Evidence:
    """The observations of some analyses, beside the backgrounds of their times and of the earlier ones."""

    scene: Scene  # the analyses' own times come first
    slots: np.ndarray  # (analysis, 1 + history): positions in the scene
    compared: dict[str, Compared]  # by type of observation
    backgrounds: Arrays  # by analysis: `background`, `earlier` and `previous`, NaN where there is none

    def observation_arrays(self, analyses: np.ndarray, origins: np.ndarray, shape: tuple[int, int]) -> Arrays:
        """What the encoders read, in one tile for each of some analyses."""
        tiles = Tiles(self.slots[analyses], origins, shape, [Augmentation()] * len(analyses))
        arrays = Arrays()
        for compared in self.compared.values():
            arrays |= compared.tiles(tiles)
        return arrays


class Analyser(SavedModel):
    """Without a gridded target, only the observed channels are analysed, and an error is that against a report."""

    card: AnalysisCard
    static: Tensor  # (field, y, x) in canonical units, in the order of their sorted names
    masked: Tensor  # (channel, y, x): where the backgrounds of training had gaps
    error: Tensor  # (channel, 1, 1): the background's, standardised

    def __init__(self, card: AnalysisCard) -> None:
        super().__init__(card)
        self.grid = Grid.from_json(card.grid)
        self.history = np.array(card.history, np.int64)
        self.cycles = Cycles(card.daily, card.seasons)
        self.scaling = Scaling(card.channels)
        self.register_buffer("static", torch.zeros(len(card.static), *self.grid.shape))
        self.register_buffer("masked", torch.ones(len(card.channels), *self.grid.shape, dtype=torch.bool))
        self.register_buffer("error", torch.ones(len(card.channels), 1, 1))
        self._context: Context | None = None

        unknown = sorted(card.observations.keys() - OBSERVATION_TYPES.keys())
        if unknown:
            raise IsoplethError(f"The model reads observations of the unknown type '{unknown[0]}'.")
        self.encoders: dict[str, Encoder] = {}
        for name, kind in OBSERVATION_TYPES.items():
            if name in card.observations:
                arguments = card.observations[name], card.channels, 1 + len(card.history), card.departures
                self.encoders[name] = resolve_name(kind.encoder)(*arguments)
                self.add_module(name, self.encoders[name])
        # The stations' encoder, if there is one. In a list it is not a second submodule.
        self.reporting = [
            encoder for encoder in self.encoders.values() if isinstance(encoder, StationEncoder)
        ]
        self.observed = [k for encoder in self.reporting for k in encoder.observer.observed]

    def static_fields(self, grid: Grid, extra: Mapping[str, np.ndarray]) -> Arrays:
        """Its own on its own grid; on another, those in `extra`."""
        if grid.matches(self.grid):
            return dict(zip(sorted(self.card.static), self.static.cpu().numpy(), strict=True))
        return {name: extra[name] for name in self.card.static}

    def context(self, grid: Grid, extra: Mapping[str, np.ndarray]) -> Context:
        if self._context is None or self._context.grid is not grid:
            self._context = Context(grid, self.static_fields(grid, extra), self.card.static, self.cycles)
        return self._context

    def height(self, inputs: Inputs) -> np.ndarray | None:
        return self.context(inputs.grid, inputs.extra).orog

    def on_device(self, inputs: Tensors) -> dict[str, Tensor]:
        """Inputs where the model is, and in its precision."""
        like = self.error
        return {name: x.to(like if x.is_floating_point() else like.device) for name, x in inputs.items()}

    def evidence(self, inputs: Inputs) -> Evidence:
        """An earlier background that is also one of the present ones is compared with its observations only once."""
        background = np.asarray(inputs.fields, np.float32)
        missing = np.float32("nan")
        earlier = inputs.extra.get("earlier", missing) if len(self.history) else missing
        earlier_shape = (len(background), len(self.history), *background.shape[1:])
        earlier = np.broadcast_to(np.asarray(earlier, np.float32), earlier_shape)
        previous = np.broadcast_to(
            np.asarray(inputs.extra.get("previous", missing), np.float32), background.shape
        )

        times = inputs.times.tolist()
        fields = list(background)
        slot_at = {time: slot for slot, time in enumerate(times)}
        slots = np.arange(len(times))[:, None].repeat(1 + len(self.history), 1)
        for (k, lag), time in np.ndenumerate(inputs.times[:, None] - self.history):
            if time not in slot_at or earlier[k, lag].tobytes() != fields[slot_at[time]].tobytes():
                slot_at[time] = len(times)
                times.append(time)
                fields.append(earlier[k, lag])
            slots[k, 1 + lag] = slot_at[time]

        scene = Scene(np.array(times), np.stack(fields), inputs.grid, self.height(inputs))
        observations = {} if self.card.control else inputs.observations
        compared = {
            name: encoder.compare(observations.get(name), scene) for name, encoder in self.encoders.items()
        }
        return Evidence(
            scene, slots, compared, {"background": background, "earlier": earlier, "previous": previous}
        )

    def counts(self, evidence: Evidence) -> Arrays:
        """How many observations of each type each analysis uses."""
        analyses = len(evidence.slots)
        return {
            self.encoders[name].counted: compared.count(analyses)
            for name, compared in evidence.compared.items()
        }

    def record(self, evidence: Evidence, increment: np.ndarray) -> None:
        """Tell the encoders, for their feedback, of the analyses less their backgrounds: (analysis, channel, y, x)."""
        times = evidence.scene.times[: len(increment)]
        for name, compared in evidence.compared.items():
            self.encoders[name].record(compared, times, increment)

    def notes(self) -> dict[str, Any]:
        return {key: note for encoder in self.encoders.values() for key, note in encoder.notes().items()}
