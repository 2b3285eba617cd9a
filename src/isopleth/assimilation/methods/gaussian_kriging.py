"""An analysis at any points, which learns from stations alone: a regression, then optimal interpolation.

A few dozen stations cannot teach a network what belongs to a place, and it would learn theirs by heart. So the place
enters linearly, and the small network that shapes the covariance reads nothing but the weather and the time. With a
`width` of 0 there is no such network, and this is the classical method that the trained one starts from.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from isopleth.assimilation.methods.features import AnalysisFeatures, blurred, stencil
from isopleth.assimilation.networks.local_solve import Kernels, increments, variances
from isopleth.assimilation.networks.patches import Patches
from isopleth.assimilation.networks.stations import Places, sample_bilinear, spans

COORDINATES = 2
CYCLES = 6  # waves of the day and the year, with the constant
SURROUNDINGS = (1, 2, 4)  # cells: the blurs of the mean that a place's weather is set against
LIMIT = 4.0  # standard deviations, beyond which a feature is not followed
# Adam moves every weight at about one speed; these set how fast each takes effect.
GAINS = {"regression": 0.2, "log_length": 1.0, "vertical": 1.0, "mixing": 1.0}
SHAPING_GAIN = 0.3
SHARED = 0.8  # of a report's variance with its neighbours', from which on training moves the regression


class GaussianKriging(nn.Module):
    """It reads the channels `read` of the background, and corrects the `observed` ones, in `groups` of these sizes."""

    observed: Tensor
    read: Tensor
    centre: Tensor  # of each feature
    scale: Tensor
    nugget: Tensor  # (observed,): the error of a report at a new place
    weather: Tensor  # which of the features that the small network could read do not give the place away
    regression: Tensor  # (feature, observed)
    log_length: Tensor  # (group, kernel), km
    vertical: Tensor  # likewise, 1/km
    mixing: Tensor  # (kernel, observed, rank)

    def __init__(
        self,
        channels: int,
        context: int,
        predictors: int,
        observed: Sequence[int],
        read: Sequence[int],
        groups: Sequence[int],
        kernels: int = 3,
        width: int = 0,
        stations_per_solve: int = 128,
    ) -> None:
        super().__init__()
        self.channels = channels
        self.groups = spans(groups)
        self.stations_per_solve = stations_per_solve
        fields = 2 * len(read)
        count = len(observed)
        # The weather at a place and against its surroundings; its heights; images and near differences; far ones.
        self.parts = [2 * fields, 2, 4 * fields + predictors, 4 * fields]
        # The columns that least squares fits. Differences between cells are left to training: they mark the place.
        self.plain = CYCLES * (1 + sum(self.parts[:2])) + predictors
        self.register_buffer("observed", torch.tensor(observed), persistent=False)
        self.register_buffer("read", torch.tensor(read), persistent=False)
        self.register_buffer("centre", torch.zeros(sum(self.parts)))
        self.register_buffer("scale", torch.ones(sum(self.parts)))
        self.register_buffer("nugget", torch.ones(count))
        self.register_buffer("weather", torch.ones(6 * fields))
        shapes = {
            "regression": (self.plain + 8 * fields, count),
            "log_length": (len(groups), kernels),
            "vertical": (len(groups), kernels),
            "mixing": (kernels, count, max(groups)),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        # What training adds to each of those, so that weight decay draws it back to the classical method.
        self.changes = nn.ParameterDict({name: torch.zeros(shape) for name, shape in shapes.items() if width})
        self.sizes = [count, kernels * COORDINATES, self.mixing.numel()]
        self.shaping = None
        if width:
            last = nn.Linear(width, sum(self.sizes))
            hidden = [nn.Linear(4 + 6 * fields, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()]
            self.shaping = nn.Sequential(*hidden, last)
            with torch.no_grad():
                last.weight.mul_(0.1)
                nn.init.zeros_(last.bias)

    def maps(self, now: AnalysisFeatures) -> Tensor:
        """(batch, y, x, feature), ending with the time."""
        wide = fields = torch.cat([now.state[:, self.read], now.tendency[:, self.read]], 1)
        for reach in SURROUNDINGS:
            wide = blurred(wide, reach)
        _, *differences = stencil(fields, 2)
        blocks = [fields, fields - wide, *now.predictors, *differences, now.context[:, -4:]]
        return torch.cat(blocks, 1).permute(0, 2, 3, 1)

    def features(self, sampled: Tensor, height: Tensor) -> tuple[Tensor, Tensor]:
        """From `maps` at some points: their features in the order of `parts`, standardised, and the time."""
        here, rest, time = sampled.split([self.parts[0], sum(self.parts[2:]), 4], -1)
        return (torch.cat([here, height, rest], -1) - self.centre) / self.scale, time

    def design(self, features: Tensor, time: Tensor) -> Tensor:
        """What the regression reads. It starts with a column of ones, and ends with the differences."""
        here, height, *rest = features.clamp(-LIMIT, LIMIT).split(self.parts, -1)
        one = torch.ones_like(time[..., :1])
        cycles = torch.cat([one, time, time[..., :1].square() - time[..., 1:2].square()], -1)
        products = torch.cat([one, here, height], -1)[..., None] * cycles[..., None, :]
        return torch.cat([products.flatten(-2), *rest], -1)

    def _trained(self, name: str) -> Tensor:
        """Where errors are local, least squares is already right, and training would learn the stations by heart."""
        if not self.changes:
            return self.get_buffer(name)
        gain: Tensor | float = GAINS[name]
        if name == "regression":
            shared = self.mixing.square().sum((0, 2))
            gain = gain * ((shared / (shared + self.nugget.square()) - SHARED) / 0.1).clamp(0, 1)
        return self.get_buffer(name) + gain * self.changes[name]

    def _describe(
        self, sampled: Tensor, position: Tensor, height: Tensor
    ) -> tuple[Tensor, Tensor, list[Kernels]]:
        """At some points: the regression, a factor for reports' errors, and each group's kernels."""
        features, time = self.features(sampled, height)
        regression, log_length, vertical, mixing = map(self._trained, GAINS)
        mean = (self.design(features, time) @ regression).mT
        shaped = features.new_zeros(*features.shape[:2], sum(self.sizes))
        if self.shaping is not None:
            here, _, _, far = features.clamp(-LIMIT, LIMIT).split(self.parts, -1)
            shaped = (
                self.shaping(torch.cat([time, torch.cat([here, far], -1) * self.weather], -1)) * SHAPING_GAIN
            )
        log_error, coordinates, patterns = shaped.mT.split(self.sizes, 1)
        coordinates = coordinates.unflatten(1, (-1, COORDINATES))
        p = patterns.unflatten(1, self.mixing.shape) + mixing[..., None]
        kernels = []
        for k, group in enumerate(self.groups):
            across = position.mT[:, None] * torch.exp(-log_length[k])[:, None, None]
            up = height.mT[:, None, :1] * vertical[k][:, None, None]
            kernels.append(Kernels(torch.cat([across, up, coordinates], 2), p[:, :, group]))
        return mean, log_error.clamp(-2, 2).exp(), kernels

    def forward(
        self,
        now: AnalysisFeatures,
        plans: Sequence[Patches | None],
        spread: bool = True,
        places: Places | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The increment and the expected difference from a report: as maps, or (batch, channel, 1, place)."""
        assert now.stations is not None
        stations = now.stations
        maps = self.maps(now)
        if places is None:
            height = torch.cat([now.terrain, torch.zeros_like(now.terrain)], 1).flatten(2).mT
            mean, factor, cells = self._describe(maps.flatten(1, 2), now.position.flatten(2).mT, height)
        else:
            mean, factor, cells = self._describe(sample_bilinear(maps, places.cell), *places[1:])
        site_mean, site_factor, sites = self._describe(sample_bilinear(maps, stations.cell), *stations[1:3])
        departure = stations.departure[:, :, 0].mT - site_mean
        inverse_error = stations.inverse_error[:, :, 0].mT / site_factor
        by_group = []
        left = []
        for group, plan, there, here in zip(self.groups, plans, cells, sites, strict=True):
            by_group.append(increments(plan, [there], [here], departure[:, group], inverse_error[:, group]))
            if spread:
                left.append(variances(plan, [there], [here], inverse_error[:, group]))
        shape = now.state.shape[2:] if places is None else (1, mean.shape[-1])
        blank = mean.new_zeros(len(mean), self.channels, mean.shape[-1])
        increment = blank.index_copy(1, self.observed, mean + torch.cat(by_group, 1)).unflatten(2, shape)
        if not spread:
            return increment, None
        error = (torch.cat(left, 1) + (factor * self.nugget[:, None]).square()).sqrt()
        return increment, (blank + 1).index_copy(1, self.observed, error).unflatten(2, shape)
