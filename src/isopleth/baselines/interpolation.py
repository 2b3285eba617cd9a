"""Optimal interpolation of stations with a Gaussian correlation, one variable at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isopleth.data.predictor import Inputs, Predictor
from isopleth.data.variables import Channel
from isopleth.networks.local_solve import (
    Plan,
    gaussian,
    gaussian_among,
    plan_patches,
    solve_locally,
    station_weights,
)
from isopleth.networks.stations import sample_bilinear
from isopleth.tasks.assimilate.climatology import BackgroundErrors
from isopleth.tasks.assimilate.departures import Observer, Sites, stack_sites
from isopleth.tasks.assimilate.feed import RunData, spread_out
from isopleth.tasks.assimilate.points import cartesian_km
from isopleth.tasks.assimilate.quality import Tally

STATIONS_PER_SOLVE = 128
LENGTH_FACTORS = (0.35, 0.5, 0.7, 0.85, 1.0, 1.2, 1.4, 2.0, 2.8)  # times the fitted correlation length
INFLATIONS = (0.25, 0.5, 0.7, 1.0, 1.5, 2.5)
TUNING_CELLS = 2**18  # cells × times
FEWEST_TIMES = 16
BLOCK_CELLS = 2**15


def _solve(cells: Tensor, sites: Tensor, departure: Tensor, trust: Tensor) -> Tensor:
    """Increments (batch, k, cells) for k alternative `trust`s of the same reports."""
    return station_weights(gaussian_among(sites)[:, None], departure, trust) @ gaussian(sites, cells)


class Problem:
    """The reports and patches of some times, which every choice of length and inflation shares.

    `bias` and `std` are the background's, (observed, y, x), in the units of the departures.
    """

    def __init__(
        self, cells: np.ndarray, periodic: bool, sites: Sites, bias: np.ndarray, std: np.ndarray
    ) -> None:
        cell, position, departure, trust = (torch.from_numpy(part) for part in sites)
        grid = torch.from_numpy(cells).float().expand(len(cell), -1, -1, -1)
        self.plan: Plan = plan_patches(
            grid, position, trust.flatten(2).amax(-1) > 0, STATIONS_PER_SOLVE, periodic
        )
        self.cells, self.sites = grid.flatten(1, 2).mT.contiguous(), position.mT.contiguous()
        self.std = torch.from_numpy(std).float().clamp(min=1e-3)
        maps = torch.cat([torch.from_numpy(bias).float(), self.std]).permute(1, 2, 0)
        at_sites = sample_bilinear(maps[None], cell.flatten(0, 1)[None]).view(
            *cell.shape[:2], len(maps[0, 0])
        )
        site_bias, site_std = at_sites.chunk(2, -1)
        self.departure, self.trust = (departure[:, :, 0] - site_bias) / site_std, trust[:, :, 0] * site_std

    def increments(self, k: int, length_km: float, inflations: Sequence[float]) -> np.ndarray:
        """The k-th observed variable's increments (time, inflation, y, x), without the bias."""
        trust = self.trust[:, None, :, k] * torch.tensor(inflations).float().sqrt()[:, None]
        reports = [self.sites / length_km, self.departure[:, None, :, k], trust]
        solved = solve_locally(_solve, self.plan, [self.cells / length_km], reports)
        return (solved.unflatten(-1, self.std.shape[1:]) * self.std[k]).numpy()


@dataclass(frozen=True)
class OptimalInterpolation:
    """x = b + B H' (H B H' + R)^-1 (y - H b), where b is the background less its bias.

    B = inflation σ(x) σ(x') exp(-r² / 2 length²). The lists have one entry for each observed channel.
    """

    channels: tuple[Channel, ...]
    observer: Observer
    bias: np.ndarray  # (channel, y, x)
    std: np.ndarray  # (channel, y, x)
    orog: np.ndarray | None
    length_km: np.ndarray
    inflation: np.ndarray
    tally: Tally = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tally", Tally([self.channels[k].name for k in self.observer.observed]))

    def problem(self, inputs: Inputs) -> Problem:
        grid, observed = inputs.grid, self.observer.observed
        found = self.observer.departures(
            inputs.reports, inputs.times, inputs.fields, self.channels, grid, self.orog
        )
        self.tally.add(found.station, found.verdict)
        slots = np.arange(len(inputs.times))[:, None]
        sites = stack_sites([found.sites(slot, grid, np.zeros(2), grid.shape) for slot in slots])
        bias, std = (
            maps[observed] / np.array(self.observer.scale)[:, None, None] for maps in (self.bias, self.std)
        )
        return Problem(cartesian_km(grid.latitude, grid.longitude), grid.periodic, sites, bias, std)

    def __call__(self, inputs: Inputs) -> dict[str, np.ndarray]:
        problem, analysis = self.problem(inputs), (inputs.fields + self.bias).astype(np.float32)
        for k, (channel, scale) in enumerate(zip(self.observer.observed, self.observer.scale, strict=True)):
            analysis[:, channel] += (
                scale * problem.increments(k, self.length_km[k], [self.inflation[k]])[:, 0]
            )
        return {"mean": analysis}

    def notes(self) -> dict[str, Any]:
        settings = zip(self.tally.variables, self.length_km, self.inflation, strict=True)
        tuned = [
            {"variable": name, "length_km": float(km), "inflation": float(by)} for name, km, by in settings
        ]
        return {"tuned": tuned} | self.tally.notes()


def tune_interpolation(
    data: RunData, errors: BackgroundErrors, observer: Observer, before: Predictor | None = None
) -> OptimalInterpolation:
    """For each variable, the length and inflation with the least squared error on validation data.

    With `before`, it is tuned to correct that method's analyses instead of the backgrounds.
    """
    feed, cells, fitted = data.feed, data.grid.area.size, errors.length_km
    bias = errors.bias
    method = OptimalInterpolation(
        feed.channels, observer, bias, errors.std, feed.static.get("orog"), fitted, np.ones_like(fitted)
    )
    times = spread_out(data.samples("validation"), max(FEWEST_TIMES, TUNING_CELLS // cells))
    squares = np.zeros((len(fitted), len(LENGTH_FACTORS), len(INFLATIONS)))
    for part in np.array_split(times, min(len(times), 1 + len(times) * cells // BLOCK_CELLS)):
        inputs = feed.inputs(part)
        if before is not None:
            inputs = replace(inputs, fields=before(inputs)["mean"])
        problem, wanted = method.problem(inputs), data.truth.read(part, feed.channels) - inputs.fields - bias
        for k, j in np.ndindex(squares.shape[:2]):
            increments = problem.increments(k, fitted[k] * LENGTH_FACTORS[j], INFLATIONS)
            left = wanted[:, None, observer.observed[k]] / observer.scale[k] - increments
            squares[k, j] += np.nansum(left**2 * data.grid.weights, (0, 2, 3))
    length, inflation = np.unravel_index(squares.reshape(len(fitted), -1).argmin(1), squares.shape[1:])
    return replace(
        method, length_km=fitted * np.take(LENGTH_FACTORS, length), inflation=np.take(INFLATIONS, inflation)
    )
