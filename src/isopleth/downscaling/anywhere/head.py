"""From the regressions at a place to its distribution, for one channel."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from isopleth.data.variables import Channel
from isopleth.downscaling.anywhere.reading import CYCLES
from isopleth.downscaling.anywhere.regression import FOLDS
from isopleth.downscaling.networks.place_mlp import PlaceMLP
from isopleth.downscaling.quantiles.distribution import LEVELS, SPACING, Calibration

KRIGING = "regression_kriging"
METHODS = ("model", KRIGING)
_WIDTH = 64
_DRIZZLE = 0.3  # the root of rain, in its unit, below which the scale is linear
_WEATHER_NOISE = 0.1
_LARGEST_LOG = 3.0


class Head(nn.Module):
    """Two distributions about regression kriging's estimate, by a set of weights for each fold.

    The classical one is normal, for rain in the root of the amount. The log of its spread is linear in the kriging
    variances, the neighbours' errors, the terrain and the season. A network then moves it and changes its shape.
    """

    unit: Tensor  # of the regressions' target, in physical units
    error: Tensor  # regression kriging's root mean square error, in that unit
    network_weight: Tensor  # in the model's quantiles
    centre: Tensor  # of the features of a place
    bounds: Tensor

    def __init__(self, channel: Channel, predictors: int, features: int) -> None:
        super().__init__()
        self.rain = channel.rain
        for name in ("unit", "error", "network_weight"):
            self.register_buffer(name, torch.ones(()))
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("bounds", torch.tensor(channel.range).float()[:, None], persistent=False)
        by_fold = partial(PlaceMLP, folds=FOLDS, shared=0, width=_WIDTH, noise=0, dropout=0)
        self.classical = by_fold(inputs=features + 6, outputs=2, depth=0)
        self.network = by_fold(inputs=features + predictors + 4, outputs=LEVELS + 1, depth=2)
        self.calibrations = {method: Calibration(1) for method in METHODS}
        self.calibration = nn.ModuleDict(self.calibrations)  # so that they are part of the state

    def target(self, values: Tensor, usual: Tensor) -> Tensor:
        """What the regressions are fitted to, from physical values."""
        if self.rain:
            return (values / self.unit).clamp(min=0).sqrt()
        return (values - usual) / self.unit

    def _physical(self, targets: Tensor, usual: Tensor) -> Tensor:
        """Nearly the inverse, for quantiles. Light rain is linear, and goes on below zero."""
        if self.rain:
            return self.unit * targets * (targets.relu() + _DRIZZLE) / (1 + _DRIZZLE)
        return usual[..., None] + self.unit * targets

    def forward(
        self, predictors: Tensor, estimates: Tensor, features: Tensor, usual: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The network's quantiles and the classical ones, each (fold, case, level) in physical units.

        All arguments are (fold, case, ...). `estimates` has the shared regression's, the kriged one's, and the kriged
        one's constant.
        """
        estimate = estimates[..., :2].sum(2, keepdim=True)
        features = features - self.centre
        wetness = estimate * self.rain
        inputs = torch.cat([features, predictors[..., CYCLES], wetness, wetness.relu().sqrt()], 2)
        slope, log_spread = _run(self.classical, inputs).split(1, 2)
        shift = slope * self.rain  # dry days pull the regression's estimate of the root
        classical = self._quantiles(estimate, shift, log_spread.expand(-1, -1, LEVELS - 1))

        if self.training:
            predictors = predictors + _WEATHER_NOISE * torch.randn_like(predictors)
        kriged = estimates[..., 1:] / self.error
        inputs = torch.cat([features, 2 * predictors, kriged, estimate, wetness], 2)
        move, size, steps = _run(self.network, inputs).split([1, 1, LEVELS - 1], 2)
        learnt = self._quantiles(estimate, shift.detach() + move, log_spread.detach() + size + steps)
        return self._physical(learnt, usual), self._physical(classical, usual)

    def _quantiles(self, estimate: Tensor, shift: Tensor, log_steps: Tensor) -> Tensor:
        rising = F.pad((SPACING * log_steps.clamp(-_LARGEST_LOG, _LARGEST_LOG).exp()).cumsum(2), (1, 0))
        return estimate + self.error * (shift + rising - rising[..., LEVELS // 2, None])


def _run(network: PlaceMLP, inputs: Tensor) -> Tensor:
    """Of (fold, case, input)."""
    return network(inputs.new_zeros(inputs.shape[1], 1, 0), inputs[:, :, None], None)[:, :, 0]
