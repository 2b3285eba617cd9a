"""A network that predicts the background's error covariance for an optimal interpolation inside the graph.

In the formula of `local_solve.py`, it predicts a few error patterns p, and a few coordinates that join the position
in z. The lengths are learned.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from isopleth.assimilation.networks.local_solve import (
    Kernels,
    gaussian_among,
    increments,
    kernel_sums,
    of_patches,
    station_weights,
)
from isopleth.assimilation.networks.patches import Patches
from isopleth.assimilation.networks.stations import Stations, sample_bilinear, spans
from isopleth.model.scaling import without_autocast

LENGTHS = (0.2, 0.5, 1.0, 2.0)
"""Where the kernels' lengths start, as multiples of the typical correlation length."""
COORDINATES = 3
MULTIPLE = 4
# Adam moves every weight at about one speed; these set how fast the weights of single cells take effect.
FEATURE_GAIN = 5.0
OFFSET_GAIN = 0.3


def _first_guess(
    plan: Patches | None, cells: Tensor, sites: Tensor, departure: Tensor, inverse_error: Tensor
) -> Tensor:
    """A fixed-covariance analysis at each time, then how closely the latest two are observed: (batch, those,
    observed, cell)."""
    sites = of_patches(sites, plan)
    departure = of_patches(departure, plan)
    inverse_error = of_patches(inverse_error, plan, 0)
    among = gaussian_among(sites)
    among = 0.6 * among + 0.4 * among.square().clamp_(min=2**-15).square_()
    weights = station_weights(among[:, None], departure.flatten(1, 2), inverse_error.flatten(1, 2))
    sources = torch.cat([weights, (inverse_error[:, :2] > 0).flatten(1, 2).to(weights.dtype)], 1)
    far, close = kernel_sums(
        plan, sources[:, None], *(torch.stack([x, 2 * x], 1) for x in (sites, cells))
    ).unbind(1)
    n = weights.shape[1]
    guess = torch.cat([0.6 * far[:, :n] + 0.4 * close[:, :n], far[:, n:].log1p(), close[:, n:].log1p()], 1)
    return guess.unflatten(1, (-1, inverse_error.shape[2]))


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
        self.before = _Residual(widths[0])
        self.after = _Residual(widths[0])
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

    `observed` lists the state's channels that stations report, in `groups` of these sizes that are solved apart.
    The first group also corrects the channels that nothing observes. `times` counts the analysis time and the
    earlier ones. With `cell_features`, each cell of a grid of `shape` has weights of its own.
    """

    observed: Tensor
    corrected: Tensor  # (group, channel, 1)

    def __init__(
        self,
        channels: int,
        observed: Sequence[int],
        context: int,
        shape: tuple[int, int],
        groups: Sequence[int] = (),
        times: int = 1,
        width: int = 32,
        rank: int = 4,
        cell_features: int = 16,
        length_km: float = 400.0,
        stations_per_solve: int = 128,
    ) -> None:
        super().__init__()
        self.groups = spans(groups or [len(observed)])
        self.rank = rank
        corrected = torch.zeros(len(self.groups), channels, 1)
        corrected[0] = 1
        for k, group in enumerate(self.groups):
            corrected[:, list(observed[group]), 0] = torch.eye(len(self.groups))[:, k, None]
        self.register_buffer("observed", torch.tensor(observed), persistent=False)
        self.register_buffer("corrected", corrected, persistent=False)
        self.length_km = length_km
        self.stations_per_solve = stations_per_solve
        seen = len(observed)
        kernels = len(LENGTHS)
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
            for order, channel in enumerate(observed):
                patterns[:, channel, order % rank] = kernels**-0.5
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self,
        background: Tensor,
        context: Tensor,
        position: Tensor,
        cell: Tensor,
        stations: Stations,
        plans: Sequence[Patches | None],
    ) -> tuple[Tensor, Tensor]:
        """The increment and the log of the analysis error, like `background` in units of its error.

        Maps are (batch, channels, rows, columns). `position` is Cartesian, in km, and `cell`
        (batch, rows, columns) is each cell's flat index in the whole grid.
        """
        batch, _, rows, columns = background.shape
        points = position.flatten(2) / self.length_km
        sites = (stations.position.mT / self.length_km).contiguous()
        departure, inverse_error = (
            x.movedim(1, -1).contiguous() for x in (stations.departure, stations.inverse_error)
        )
        with torch.no_grad(), without_autocast(background):
            guesses = [
                _first_guess(plan, points, sites, departure[:, :, group], inverse_error[:, :, group])
                for group, plan in zip(self.groups, plans, strict=True)
            ]
            guess = torch.cat(guesses, 2).view(batch, -1, rows, columns)
            field = background.index_add(1, self.observed, guess[:, : len(self.observed)])
            inputs = torch.cat([context, guess, *torch.gradient(field, dim=(2, 3))], 1)
        x = self.stem(inputs.permute(0, 2, 3, 1))
        if self.cells is not None:
            per_cell = self.cells(cell)
            x = x + self.cell_stem(per_cell[..., : self.cell_features] * FEATURE_GAIN)
        x = F.pad(x, (0, 0, 0, -columns % MULTIPLE, 0, -rows % MULTIPLE))
        x = self.body(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, :rows, :columns]
        maps = self.head(x).to(background.dtype)
        if self.cells is not None:
            maps = maps + per_cell[..., self.cell_features :] * OFFSET_GAIN
        with without_autocast(background):
            bias, log_error, _, *at_cells = maps.flatten(1, 2).mT.contiguous().split(self.sizes, 1)
            sampled = sample_bilinear(maps, stations.cell).mT.contiguous()
            site_bias, _, log_weight, *at_sites = sampled.split(self.sizes, 1)
            site_z, site_p = self._kernels(sites, *at_sites)
            cells = [self._kernels(points, *at_cells)]
            site_p = site_p[:, :, self.observed]
            departure = departure[:, 0] - site_bias[:, self.observed]
            inverse_error = inverse_error[:, 0] * log_weight.tanh().exp()
            increment = bias
            for k, (group, plan) in enumerate(zip(self.groups, plans, strict=True)):
                reports = [Kernels(site_z, site_p[:, :, group])], departure[:, group], inverse_error[:, group]
                increment = increment + self.corrected[k] * increments(plan, cells, *reports)
        return increment.view(background.shape), log_error.view(background.shape)

    def _kernels(self, position: Tensor, coordinates: Tensor, patterns: Tensor) -> Kernels:
        kernels = len(LENGTHS)
        scaled = position[:, None] * torch.exp(-self.log_length)[:, None, None]
        z = torch.cat([scaled, coordinates.unflatten(1, (kernels, COORDINATES))], 2)
        return Kernels(z, patterns.unflatten(1, (kernels, -1, self.rank)))
