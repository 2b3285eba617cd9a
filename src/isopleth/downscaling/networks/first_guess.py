"""The first guess that a network corrects: smooth interpolation, and perhaps a regression for each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.data.variables import Channel
from isopleth.downscaling.lattice import Lattice
from isopleth.downscaling.networks.cells import CellIndex, from_cells, side_by_side, trim
from isopleth.downscaling.networks.regression import Design, LocalRegression, Patterns
from isopleth.model.scaling import Scaling

_SMOOTH_RADIUS = 2


class Interpolation(nn.Module):
    """Along each axis, the quartic whose means over five cells are their values. It keeps each block's mean."""

    weights: Tensor

    def __init__(self, factor: int) -> None:
        super().__init__()
        powers = np.arange(1, 2 * _SMOOTH_RADIUS + 2)

        def means(bounds: np.ndarray) -> np.ndarray:
            return np.diff(bounds[:, None] ** powers / powers, axis=0) / np.diff(bounds)[:, None]

        cells = np.arange(-_SMOOTH_RADIUS - 0.5, _SMOOTH_RADIUS + 1)
        along = means(np.linspace(-0.5, 0.5, factor + 1)) @ np.linalg.inv(means(cells))
        self.register_buffer("weights", torch.from_numpy(along.T.copy()).float(), persistent=False)

    def forward(self, fields: Tensor, margin: int) -> Tensor:
        """(..., y, x), without its margin, on the fine grid."""
        side = 2 * _SMOOTH_RADIUS + 1
        weights = self.weights.to(fields.dtype)
        wide = (trim(fields, margin - _SMOOTH_RADIUS).unfold(-1, side, 1) @ weights).flatten(-2)
        return (wide.unfold(-2, side, 1) @ weights).transpose(-2, -1).flatten(-3, -2)


class FirstGuess(nn.Module):
    """Physical coarse fields in, standardised fine fields out. Each side has its own statistics.

    A target that is also an input starts from that input's interpolation, and any other from its mean.
    Rain is regressed twice: as log1p, which suits showers, and in mm, which suits smooth fields of rain.
    `in_mm` says for each target whether the second is used.
    """

    contrast: Tensor
    twins: Tensor
    shared: Tensor
    in_mm: Tensor
    rain: Tensor

    def __init__(
        self,
        inputs: Sequence[Channel],
        targets: Sequence[Channel],
        lattice: Lattice,
        design: Design,
        outer: bool = True,
    ) -> None:
        super().__init__()
        self.factor = lattice.factor
        self.domain = lattice.shape
        self.design = design
        self.source = Scaling([*inputs] * len(design.steps))
        self.target = Scaling(targets)
        self.interpolation = Interpolation(self.factor)
        names = [channel.name for channel in inputs]
        twins = [names.index(c.name) if c.name in names else -1 for c in targets]
        self.regression = None
        if design.start != "interpolation":
            self.regression = LocalRegression(
                len(inputs), twins, self.factor, self.domain[0] * self.domain[1], design
            )
        self.patterns = None
        if design.patterns and outer:
            self.patterns = Patterns(
                len(inputs), lattice.surrounded.shape, design.patterns, len(design.steps)
            )
        self.margin = max(_SMOOTH_RADIUS, self.regression.radius if self.regression else 0)
        self.register_buffer("twins", torch.tensor(twins).clamp(min=0), persistent=False)
        self.register_buffer("shared", (torch.tensor(twins) >= 0)[:, None, None], persistent=False)
        self.register_buffer("contrast", torch.ones(len(self.source.channels)))
        self.register_buffer("in_mm", torch.zeros(len(targets), 1, 1, dtype=torch.bool))
        self.register_buffer("rain", self.target.rain.flatten().nonzero()[:, 0], persistent=False)
        self.linear: FirstGuess | None = None
        if self.regression is not None and self.target.has_rain:
            plain_inputs = [replace(channel, method=None) for channel in inputs]
            plain_rain = [replace(channel, method=None) for channel in targets if channel.rain]
            self.linear = FirstGuess(plain_inputs, plain_rain, lattice, design, outer=False)
            self.margin = max(self.margin, self.linear.margin)

    def whole_field(self, fields: np.ndarray) -> dict[str, Tensor]:
        """What is read of the whole input, whatever the tile: its `patterns`, if there are any."""
        if self.patterns is None:
            return {}
        return {"patterns": self.patterns(self.source(torch.from_numpy(fields).to(self.contrast)))}

    def interpolate(self, coarse: Tensor, margin: int) -> Tensor:
        twins = self.target(coarse.index_select(-3, self.twins)) * self.shared
        return side_by_side(self.interpolation(twins, margin))

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """`coarse` is wider than `time` by at least `self.margin`. There may be `patterns` and `corners`."""
        coarse = inputs["coarse"]
        tile = (inputs["time"].shape[2], inputs["time"].shape[3])
        margin = (coarse.shape[-2] - tile[0]) // 2
        guess = self.interpolate(coarse, margin)
        if self.regression is None:
            return guess
        place = CellIndex(inputs.get("corners"), tile, self.domain)
        features = place.join(self.features(inputs, margin))
        fitted = place.part(features @ place.select(self.regression.weights).to(features.dtype))
        guess = guess + from_cells(fitted, tile, self.factor)
        if self.linear is None:
            return guess
        amounts = torch.zeros_like(guess).index_copy(
            1, self.rain, self.linear.target.restore(self.linear(inputs))
        )
        return torch.where(self.in_mm, self.target(amounts), guess)

    def features(self, inputs: Mapping[str, Tensor], margin: int) -> Tensor:
        assert self.regression is not None
        standard = self.source(trim(inputs["coarse"], margin - self.regression.radius))
        return self.regression.features(standard, inputs["time"], self.contrast, inputs.get("patterns"))
