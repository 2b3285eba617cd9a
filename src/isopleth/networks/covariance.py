"""A network that predicts the background's error covariance for an optimal interpolation inside the graph.

Between channel c of cell x and channel c' of cell x', the covariance is

    B = sum over kernels g of  p_g(x, c) . p_g(x', c')  exp(-|z_g(x) - z_g(x')|^2 / 2)

where p are a few predicted error patterns and z is the position, in units of a learned length, joined to a
few predicted coordinates. Every term is positive semi-definite, whatever the network predicts.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from isopleth.networks.local_solve import (
    gaussian,
    gaussian_among,
    plan_patches,
    solve_locally,
    station_weights,
)
from isopleth.networks.stations import Stations, sample_bilinear

LENGTHS = (0.2, 0.5, 1.0, 2.0)
"""Where the kernels' lengths start, as multiples of the typical correlation length."""
COORDINATES = 3
MULTIPLE = 4
# Adam moves every weight at about one speed; these set how fast the weights of single cells take effect.
FEATURE_GAIN, OFFSET_GAIN = 5.0, 0.3


def _narrowed(kernel: Tensor) -> Tensor:
    """A Gaussian kernel at half its length, in place."""
    return kernel.mul_(kernel).clamp_(min=2**-15).mul_(kernel)


def _first_guess(cells: Tensor, sites: Tensor, departure: Tensor, trust: Tensor) -> Tensor:
    """A fixed-covariance analysis of each time and variable, then how closely the latest two are observed."""
    among = gaussian_among(sites)
    among = 0.6 * among + 0.4 * _narrowed(among.clone())
    weights = station_weights(among[:, None], departure.flatten(1, 2), trust.flatten(1, 2))
    sources = torch.cat([weights, (trust[:, :2] > 0).flatten(1, 2).to(weights.dtype)], 1)
    kernel = gaussian(sites, cells)
    far, close = sources @ kernel, sources @ _narrowed(kernel)
    n = weights.shape[1]
    return torch.cat([0.6 * far[:, :n] + 0.4 * close[:, :n], far[:, n:].log1p(), close[:, n:].log1p()], 1)


def _increment(
    cell_z: Tensor, cell_p: Tensor, site_z: Tensor, site_p: Tensor, departure: Tensor, trust: Tensor
) -> Tensor:
    """B H' (H B H' + R)^-1 d; z is (batch, kernels, d, points), p (batch, kernels, channels, rank, points)."""
    batch, _, observed, _, sites = site_p.shape
    products = (site_p[:, :, :, None].mT @ site_p[:, :, None]).flatten(4).flatten(2, 3)
    blocks = (products * gaussian_among(site_z).flatten(2)[:, :, None]).sum(1)
    covariance = blocks.view(batch, observed, observed, sites, sites).transpose(2, 3)
    covariance = covariance.reshape(batch, observed * sites, observed * sites)
    weights = station_weights(covariance, departure.flatten(1), trust.flatten(1))
    sources = (site_p * weights.view(batch, 1, observed, 1, sites)).sum(2)
    return (cell_p * (sources @ gaussian(site_z, cell_z))[:, :, None]).sum((1, 3))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.spread = nn.Conv2d(width, width, 3, padding=1)
        self.mix = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.mix(F.silu(self.spread(x)))
        return x + update


class _Level(nn.Module):
    """One resolution of a U-Net, holding the coarser ones."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.before, self.after = _Residual(widths[0]), _Residual(widths[0])
        self.coarser = None
        if len(widths) > 1:
            self.coarser = nn.Sequential(
                nn.Conv2d(widths[0], widths[1], 2, stride=2),
                _Level(widths[1:]),
                nn.Conv2d(widths[1], 4 * widths[0], 1),
                nn.PixelShuffle(2),
            )

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        result: Tensor = self.after(x if self.coarser is None else x + self.coarser(x))
        return result


class LearnedCovariance(nn.Module):
    """Backgrounds and station departures in; an increment and the log of its error out.

    `observed` lists the state's channels that stations report, and `times` counts the analysis time and the
    earlier ones. With `cell_features`, each cell of a grid of `shape` has weights of its own.
    """

    def __init__(
        self,
        channels: int,
        observed: Sequence[int],
        context: int,
        shape: tuple[int, int],
        times: int = 1,
        width: int = 32,
        rank: int = 4,
        cell_features: int = 16,
        length_km: float = 400.0,
        stations_per_solve: int = 128,
    ) -> None:
        super().__init__()
        self.observed, self.rank = list(observed), rank
        self.length_km, self.stations_per_solve = length_km, stations_per_solve
        seen, kernels = len(observed), len(LENGTHS)
        self.sizes = [channels, channels, seen, kernels * COORDINATES, kernels * channels * rank]
        inputs = 2 * channels + seen * (times + 2 * min(times, 2)) + context
        self.stem = nn.Linear(inputs, width)
        self.body = _Level([width, 2 * width, 3 * width])
        self.head = nn.Linear(width, sum(self.sizes))
        self.log_length = nn.Parameter(torch.tensor(LENGTHS).log())
        self.cells = None
        if cell_features:
            self.cells = nn.Embedding(shape[0] * shape[1], cell_features + sum(self.sizes))
            self.cell_stem = nn.Linear(cell_features, width, bias=False)
            nn.init.zeros_(self.cells.weight)
        self.cell_features = cell_features
        with torch.no_grad():
            self.head.weight.mul_(0.1)[:channels].zero_()
            assert self.head.bias is not None
            patterns = self.head.bias.zero_()[-self.sizes[-1] :].view(kernels, channels, rank)
            for order, channel in enumerate(self.observed):
                patterns[:, channel, order % rank] = kernels**-0.5
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, background: Tensor, context: Tensor, position: Tensor, cell: Tensor, stations: Stations
    ) -> tuple[Tensor, Tensor]:
        """The increment and the log of the analysis error, like `background` in units of its error.

        Maps are (batch, channels, rows, columns). `position` is Cartesian, in km, and `cell`
        (batch, rows, columns) is each cell's flat index in the whole grid.
        """
        batch, _, rows, columns = background.shape
        present = stations.trust.flatten(2).amax(-1) > 0
        plan = plan_patches(position.movedim(1, -1), stations.position, present, self.stations_per_solve)
        points = position.flatten(2) / self.length_km
        sites = (stations.position.mT / self.length_km).contiguous()
        departure, trust = (x.movedim(1, -1).contiguous() for x in (stations.departure, stations.trust))
        with torch.no_grad(), torch.autocast(background.device.type, enabled=False):
            guess = solve_locally(_first_guess, plan, [points], [sites, departure, trust])
            guess = guess.view(batch, -1, rows, columns)
            field = background.clone()
            field[:, self.observed] += guess[:, : len(self.observed)]
            inputs = torch.cat([context, guess, *torch.gradient(field, dim=(2, 3))], 1)
        x = self.stem(inputs.permute(0, 2, 3, 1))
        if self.cells is not None:
            own = self.cells(cell)
            x = x + self.cell_stem(own[..., : self.cell_features] * FEATURE_GAIN)
        x = F.pad(x, (0, 0, 0, -columns % MULTIPLE, 0, -rows % MULTIPLE))
        x = self.body(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, :rows, :columns]
        maps = self.head(x).to(background.dtype)
        if self.cells is not None:
            maps = maps + own[..., self.cell_features :] * OFFSET_GAIN
        with torch.autocast(background.device.type, enabled=False):
            bias, log_error, _, *at_cells = maps.flatten(1, 2).mT.contiguous().split(self.sizes, 1)
            sampled = sample_bilinear(maps, stations.cell).mT.contiguous()
            site_bias, _, log_trust, *at_sites = sampled.split(self.sizes, 1)
            site_z, site_p = self._covariance(sites, *at_sites)
            reports = [
                site_z,
                site_p[:, :, self.observed],
                departure[:, 0] - site_bias[:, self.observed],
                trust[:, 0] * log_trust.tanh().exp(),
            ]
            increment = bias + solve_locally(_increment, plan, self._covariance(points, *at_cells), reports)
        return increment.view(background.shape), log_error.view(background.shape)

    def _covariance(self, position: Tensor, coordinates: Tensor, patterns: Tensor) -> tuple[Tensor, Tensor]:
        """z and p of the module's formula."""
        kernels = len(LENGTHS)
        scaled = position[:, None] * torch.exp(-self.log_length)[:, None, None]
        z = torch.cat([scaled, coordinates.unflatten(1, (kernels, COORDINATES))], 2)
        return z, patterns.unflatten(1, (kernels, -1, self.rank))
