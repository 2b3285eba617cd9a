"""Observations as the channels of an image. A missing one is zero, and has a mask that says so."""

import torch
from torch import Tensor, nn

from isopleth.tasks.assimilate.place import CLOCK


def grid_stations(cell: Tensor, values: Tensor, trust: Tensor, shape: tuple[int, int]) -> Tensor:
    """Each cell's mean of values (batch, site, ...), weighted by precision, then a mask for each."""
    row, column = (cell[..., k].round().clamp(0, size - 1).long() for k, size in enumerate(shape))
    weight = trust.flatten(2).square()
    sources = torch.cat([values.flatten(2) * weight, weight], -1)
    sums = sources.new_zeros(len(cell), shape[0] * shape[1], sources.shape[-1])
    sums.scatter_add_(1, (row * shape[1] + column)[..., None].expand_as(sources), sources)
    total, weight = sums.unflatten(1, shape).chunk(2, -1)
    seen = weight > 0
    return torch.cat([total / torch.where(seen, weight, 1), seen.to(total.dtype)], -1).permute(0, 3, 1, 2)


class SatelliteChannels(nn.Module):
    """For each frame: its bands, cos(zenith), six features of place and time, and the share of bands seen.

    Bands are departures from a `RadianceOperator`. One that is constant leaves standardised radiances.
    """

    weights: Tensor
    scale: Tensor

    def __init__(self, channels: int, bands: int, frames: int) -> None:
        super().__init__()
        self.bands, self.frames, self.size = bands, frames, frames * (bands + 1 + CLOCK + 1)
        self.register_buffer("weights", torch.zeros(bands, channels + 2))
        self.register_buffer("scale", torch.ones(bands))

    def forward(self, images: Tensor, background: Tensor, context: Tensor) -> Tensor:
        """From a satellite store's channels and the background, both in canonical units and NaN in gaps."""
        images, background = images.permute(0, 2, 3, 1), background.permute(0, 2, 3, 1)
        zenith = images[..., -1:]
        with torch.autocast(images.device.type, enabled=False):
            expected = torch.cat([torch.ones_like(zenith), background, zenith], -1) @ self.weights.T
        frames = images[..., :-1].unflatten(-1, (self.bands, self.frames)).mT
        departure = (frames - expected[..., None, :]) / self.scale
        share = 1 - departure.isnan().sum(-1, keepdim=True, dtype=departure.dtype) / self.bands
        where = torch.cat([zenith.nan_to_num(), context[:, -CLOCK:].permute(0, 2, 3, 1)], -1)
        channels = torch.cat([departure.nan_to_num_(), where[..., None, :] * (share > 0), share], -1)
        return channels.flatten(-2).permute(0, 3, 1, 2)
