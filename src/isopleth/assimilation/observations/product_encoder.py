"""Gridded products as the channels of an image. A gap is zero, and has a mask that says so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isopleth.assimilation.methods.features import blurred
from isopleth.assimilation.observations.encoder import Encoder, Scene, Tiles
from isopleth.assimilation.observations.products import Products, frame_counts
from isopleth.data.variables import Channel
from isopleth.model.positive import solve_positive
from isopleth.model.scaling import without_autocast

SMOOTHING = (1, 2, 4)  # cells
LARGEST = 10.0  # standard deviations, at which a wild value is cut off


class ProductEncoder(Encoder):
    """For each frame of each channel: its departure, the background's equivalent where it is seen, and a mask."""

    counted = "product_cells_used"
    # These are (product, y, x): a product's anomaly is (value - centre) × gain.
    centre: Tensor
    gain: Tensor
    # Its equivalent is weights · background - expected, with a variance of one.
    weights: Tensor  # (product, background's channel)
    expected: Tensor
    # These are (product, 1, 1): its departure is (anomaly - slope × equivalent) / left.
    slope: Tensor
    left: Tensor
    correlation: Tensor  # (product, product), of the departures
    product: Tensor  # of each image

    def __init__(
        self, settings: Mapping[str, Any], channels: Sequence[Channel], times: int, departures: bool
    ) -> None:
        super().__init__(settings, channels, times, departures)
        self.frames = frame_counts(settings)
        self.departures = departures
        products = len(self.frames)
        self.size = 3 * sum(self.frames)
        self.predictors = products * (2 + len(SMOOTHING)) + sum(count - 1 for count in self.frames)
        for name in ("centre", "gain", "expected"):
            self.register_buffer(name, torch.zeros(products, *settings["shape"]))
        self.register_buffer("weights", torch.zeros(products, len(channels)))
        self.register_buffer("slope", torch.zeros(products, 1, 1))
        self.register_buffer("left", torch.ones(products, 1, 1))
        self.register_buffer("correlation", torch.eye(products))
        self.register_buffer("product", torch.repeat_interleave(torch.tensor(self.frames)), persistent=False)

    def start(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            if self.departures or name not in ("slope", "left"):
                self.get_buffer(name).copy_(torch.from_numpy(array))

    def compare(self, observations: Products | None, scene: Scene) -> "ComparedProducts":
        return ComparedProducts(observations, scene.times, self.frames)

    def seen(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return inputs["products"].isfinite().flatten(1).any(1)

    def _departures(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """(sample, image, y, x), NaN in gaps; and the equivalents (sample, product, y, x)."""
        centre, gain, expected = (
            maps.flatten(1)[:, inputs["cell"]].transpose(0, 1)
            for maps in (self.centre, self.gain, self.expected)
        )
        with without_autocast(expected):
            equivalent = (
                torch.einsum("pc,scyx->spyx", self.weights, inputs["background"].nan_to_num()) - expected
            )
        anomaly = (inputs["products"] - centre[:, self.product]) * gain[:, self.product]
        departure = (anomaly - (self.slope * equivalent)[:, self.product]) / self.left[self.product]
        return departure.clamp(-LARGEST, LARGEST), equivalent.clamp(-LARGEST, LARGEST)

    def linear(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """The equivalents; each product's departure over all its frames, plain and smoothed; how its frames differ.

        Smoothed, departures average out noise, and carry information into gaps. A product that is absent
        altogether takes what the others say of it, so that they get the weight that it had.
        """
        departure, equivalent = self._departures(inputs)
        by_product = departure.split(self.frames, 1)
        mean = torch.stack([frames.nanmean(1) for frames in by_product], 1)
        seen = mean.isfinite()
        scales = [mean.nan_to_num()]
        sums = torch.cat([scales[0], seen.to(mean.dtype)], 1)
        for reach in SMOOTHING:
            sums = blurred(sums, reach)
            total, cover = sums.chunk(2, 1)
            scales.append(total / (cover + 0.05))
        from_present = self._from_present(seen.flatten(2).any(2))
        with without_autocast(mean):
            maps = [equivalent, *(torch.einsum("spq,sqyx->spyx", from_present, x) for x in scales)]
        for k, frames in enumerate(by_product):
            if frames.shape[1] > 1:
                maps.append((frames[:, 1:] - mean[:, k, None]).nan_to_num())
        return maps

    def _from_present(self, present: Tensor) -> Tensor:
        """(sample, product, product): the least-squares estimate of each departure from those that are `present`."""
        with_present = self.correlation * present[:, None]
        among_present = with_present * present[:, :, None] + torch.diag_embed(~present)
        return solve_positive(among_present, with_present.mT).mT

    def forward(self, inputs: Mapping[str, Tensor], backgrounds: Tensor, error: Tensor) -> Tensor:
        departure, equivalent = self._departures(inputs)
        seen = departure.isfinite().to(departure.dtype)
        # A network that multiplies features runs wild on the long tails of floods and storms.
        values = torch.cat([departure.nan_to_num(), equivalent[:, self.product] * seen], 1).asinh()
        return torch.cat([values, seen], 1)


@dataclass(frozen=True)
class ComparedProducts:
    products: Products | None
    times: np.ndarray
    frames: Sequence[int]  # of each product

    def tiles(self, tiles: Tiles) -> dict[str, np.ndarray]:
        """Where a training sample would lose stations it loses whole products, as when a satellite fails."""
        now = self.times[tiles.slots[:, 0]]
        if self.products is None:
            return {"products": np.full((len(now), sum(self.frames), *tiles.shape), np.nan, np.float32)}
        images = self.products.tiles(now, tiles.origins, tiles.shape)
        for sample, change in zip(images, tiles.augmentations, strict=True):
            if change.kept < 1:
                draws = change.rng.random(len(self.frames)) if change.rng else np.zeros(len(self.frames))
                sample[np.repeat(draws >= change.kept, self.frames)] = np.nan
        return {"products": images}

    def count(self, slots: int) -> np.ndarray:
        if self.products is None:
            return np.zeros(slots)
        return np.isfinite(self.products.images(self.times[:slots])).any(1).sum((1, 2))
