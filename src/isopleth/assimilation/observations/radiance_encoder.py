"""Radiances as the channels of an image. A missing one is zero, and has a mask that says so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isopleth.assimilation.methods.features import blurred
from isopleth.assimilation.observations.encoder import CLOCK, Encoder, Scene, Tiles
from isopleth.assimilation.observations.radiances import Radiances
from isopleth.data.series import NEVER, read_or_missing
from isopleth.data.tiles import crop
from isopleth.data.variables import Channel
from isopleth.model.scaling import without_autocast

SMOOTHING = (1, 2, 4)  # cells


class RadianceEncoder(Encoder):
    """For each frame: its bands, cos(zenith), six features of place and time, and the share of bands seen.

    Bands are departures from the operator. One that is constant leaves standardised radiances.
    """

    counted = "satellite_cells_used"
    weights: Tensor
    scale: Tensor

    def __init__(
        self, settings: Mapping[str, Any], channels: Sequence[Channel], times: int, departures: bool
    ) -> None:
        super().__init__(settings, channels, times, departures)
        self.bands = len(settings["bands"])
        self.frames = len(settings["frames"])
        self.departures = departures
        self.size = self.frames * (self.bands + 1 + CLOCK + 1)
        self.predictors = 2 * (1 + len(SMOOTHING)) * (self.bands + 1)
        self.register_buffer("weights", torch.zeros(self.bands, len(channels) + 2))
        self.register_buffer("scale", torch.ones(self.bands))

    def start(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, buffer in self.named_buffers():
            buffer.copy_(torch.from_numpy(arrays[name if self.departures else f"constant_{name}"]))

    def compare(self, observations: Radiances | None, scene: Scene) -> "ComparedImages":
        return ComparedImages(observations, scene.times, self.bands * self.frames + 1)

    def seen(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return ~inputs["satellite"][:, :-1].isnan().flatten(1).all(1)

    def _departures(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """(sample, y, x, frame, band), and cos(zenith)."""
        images, background = (inputs[name].permute(0, 2, 3, 1) for name in ("satellite", "background"))
        zenith = images[..., -1:]
        with without_autocast(images):
            expected = torch.cat([torch.ones_like(zenith), background, zenith], -1) @ self.weights.T
        frames = images[..., :-1].unflatten(-1, (self.bands, self.frames)).mT
        return (frames - expected[..., None, :]) / self.scale, zenith

    def linear(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Departures over all frames, apart for clear and cloudy cells, which are colder than expected.

        Smoothed, they average out noise, and carry information under clouds and into gaps.
        """
        departure = self._departures(inputs)[0].nanmean(-2).permute(0, 3, 1, 2).contiguous()
        seen = departure.isfinite().any(1, keepdim=True)
        departure = departure.nan_to_num()
        cloudy = departure.sum(1, keepdim=True) < 0
        maps = []
        for cells in (seen & ~cloudy, seen & cloudy):
            group = torch.cat([departure, torch.ones_like(departure[:, :1])], 1) * cells
            maps.append(group)
            for reach in SMOOTHING:
                group = blurred(group, reach)
                maps += [group[:, :-1] / (group[:, -1:] + 0.1), group[:, -1:]]
        return maps

    def forward(self, inputs: Mapping[str, Tensor], backgrounds: Tensor, error: Tensor) -> Tensor:
        departure, zenith = self._departures(inputs)
        share = 1 - departure.isnan().sum(-1, keepdim=True, dtype=departure.dtype) / self.bands
        where = torch.cat([zenith.nan_to_num(), inputs["context"][:, -CLOCK:].permute(0, 2, 3, 1)], -1)
        channels = torch.cat([departure.nan_to_num_(), where[..., None, :] * (share > 0), share], -1)
        return channels.flatten(-2).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class ComparedImages:
    radiances: Radiances | None
    times: np.ndarray
    channels: int

    def tiles(self, tiles: Tiles) -> dict[str, np.ndarray]:
        now = self.times[tiles.slots[:, 0]]
        radiances = self.radiances
        if radiances is None:
            return {"satellite": np.full((len(now), self.channels, *tiles.shape), np.nan, np.float32)}
        if radiances.held:  # in a prediction, all samples lie at one place
            return {"satellite": crop(radiances.images(now), tiles.origins[:1], tiles.shape)[0]}
        now = np.where([change.kept > 0 for change in tiles.augmentations], now, NEVER)
        return {"satellite": read_or_missing(radiances.store, now, None, tiles.origins, tiles.shape)}

    def count(self, slots: int) -> np.ndarray:
        if self.radiances is None:
            return np.zeros(slots)
        return np.isfinite(self.radiances.images(self.times[:slots])[:, :-1]).any(1).sum((1, 2))
