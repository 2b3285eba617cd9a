"""Flow matching (Lipman et al. 2023) on the residual of the classical start, as in CorrDiff (Mardani et al. 2025).

A state moves on a straight line from noise, at progress 0, to the residual, at 1. The network learns its velocity.
"""

from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from isopleth.config.downscale_networks import DownscaleNetwork
from isopleth.downscaling.methods.conditioned import Conditions
from isopleth.model.method import Method, RandomGenerator
from isopleth.model.saved import build_network

_HARMONICS = 4  # of the progress, which the network reads
# The body gives these for each channel: a shift, a gain, and two that only the cell's network reads.
_LAYERS = 4
_CELL_WIDTH = 32


class FlowMatching(Method[Conditions]):
    """`body` is the config of a GeoAN or a U-Net. A member takes `steps` of the midpoint rule."""

    draws = True
    body: Any  # with a `stride` and a `halo`
    temperature: Tensor  # (outputs, 1, 1): the size of the starting noise, calibrated at export

    def __init__(
        self,
        *,
        body: dict[str, Any],
        steps: int,
        inputs: int,
        outputs: int,
        statics: int,
        patterns: int,
        factor: int,
        **_: Any,
    ) -> None:
        super().__init__()
        self.steps = steps
        self.body = build_network(
            TypeAdapter(DownscaleNetwork).validate_python(body),
            inputs=inputs + _HARMONICS,
            outputs=outputs,
            details=3 * outputs,  # the start's, the state, and where there is a target
            layers=_LAYERS,
            statics=statics,
            patterns=patterns,
            factor=factor,
        )
        # A body mixes cells, and is slow to learn the shape of one cell's distribution, such as its chance to be dry.
        last = nn.Linear(_CELL_WIDTH, outputs)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.cell = nn.Sequential(
            nn.Linear((_LAYERS + 1) * outputs + _HARMONICS, _CELL_WIDTH),
            nn.ReLU(),
            nn.Linear(_CELL_WIDTH, _CELL_WIDTH),
            nn.ReLU(),
            last,
        )
        self.register_buffer("temperature", torch.ones(outputs, 1, 1))
        self.stride = self.body.stride
        self.halo = 2 * self.body.halo  # each step reaches further, but ever more weakly

    def velocity(self, conditions: Conditions, state: Tensor, progress: Tensor) -> Tensor:
        """Of a state (sample, outputs, y, x) at `progress` (sample, 1, 1, 1).

        The network adds to the velocity that is exact for white normal residuals. So its input and its output have
        unit size throughout (Karras et al. 2022), and a new one already draws members of the right spread.
        """
        size = _size(progress)
        scaled = state / size
        orders = torch.arange(1, _HARMONICS + 1, device=state.device)[:, None, None]
        harmonics = torch.cos(torch.pi * orders * progress)
        layers = self.body(
            coarse=torch.cat([conditions.coarse, harmonics.expand(-1, -1, *conditions.coarse.shape[2:])], 1),
            detail=torch.cat([conditions.detail, scaled * conditions.known, conditions.known], 1),
            terrain=conditions.terrain,
            time=conditions.time,
            patterns=conditions.patterns,
        )
        shift, gain, *_ = layers.to(state.dtype).chunk(_LAYERS, 1)
        of_cells = torch.cat([layers, scaled, harmonics.expand(-1, -1, *state.shape[2:])], 1)
        bend = self.cell(of_cells.movedim(1, -1)).movedim(-1, 1)
        return (shift + bend + (2 * progress - 1 + gain) * scaled) / size

    def loss(self, features: Conditions, target: Tensor, random: RandomGenerator) -> Tensor:
        residual = features.residual(target)
        noise = features.noise(random)[:, 0]
        progress = random.uniform(1, 1, 1)[:, 0].to(residual)
        velocity = self.velocity(features, noise + progress * (residual - noise), progress)
        return ((velocity - (residual - noise)) * _size(progress)).square()

    def predict(self, features: Conditions, random: RandomGenerator) -> Tensor:
        starts = self.temperature * features.noise(random)
        residuals = [self._carry(features, start) for start in starts.unbind(1)]
        return features.fields(torch.stack(residuals, 1))

    def _carry(self, conditions: Conditions, state: Tensor) -> Tensor:
        """From noise to a residual."""
        length = 1 / self.steps
        for step in range(self.steps):
            progress = state.new_full((len(state), 1, 1, 1), step * length)
            halfway = state + length / 2 * self.velocity(conditions, state, progress)
            state = state + length * self.velocity(conditions, halfway, progress + length / 2)
        return state


def _size(progress: Tensor) -> Tensor:
    """The standard deviation of a state, if the residual's is 1."""
    return torch.hypot(progress, 1 - progress)
