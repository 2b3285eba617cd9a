"""The classical analyses of a run with a gridded target. Nothing here is trained: `baselines/` fits it.

A regression predicts the background's error, from the background and from any earlier reports. Optimal interpolation
spreads what the present reports still differ by, and a second regression carries what the observations changed to the
other fields. All is in background errors.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor, nn

from isopleth.assimilation.methods.features import AnalysisFeatures, stencil
from isopleth.assimilation.networks.local_solve import Kernels, increments, variances
from isopleth.assimilation.networks.patches import Patches
from isopleth.assimilation.networks.stations import sample_bilinear, spans

OWN_FEATURES = 24


def _combined(blocks: Iterable[Tensor], weights: Tensor) -> Tensor:
    """Blocks of features times their columns of `weights` (batch, channel, feature), as (batch, channel, cell)."""
    total = weights.new_zeros(())
    done = 0
    for block in blocks:
        total = torch.baddbmm(total, weights[..., done : done + block.shape[1]], block.flatten(2))
        done += block.shape[1]
    return total


class GroupCovariance(nn.Module):
    """Of channels that are solved together: Gaussian kernels, and the errors' leading patterns, localised."""

    length: Tensor  # (kernel,), km
    mixing: Tensor  # (kernel, channel, rank), in units of each cell's standard deviation
    patterns: Tensor  # (channel, pattern, y, x), likewise
    localisation: Tensor  # km
    share: Tensor  # of the patterns in the variance

    def __init__(self, channels: int, kernels: int, patterns: int, shape: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("length", torch.ones(kernels))
        self.register_buffer("mixing", torch.eye(channels).repeat(kernels, 1, 1))
        self.register_buffer("patterns", torch.zeros(channels, patterns, *shape))
        self.register_buffer("localisation", torch.ones(()))
        self.register_buffer("share", torch.zeros(()))

    def forward(self, position: Tensor, std: Tensor, patterns: Tensor) -> list[Kernels]:
        """At points, from (batch, 3, point), (batch, channel, point) and (batch, channel × pattern, point)."""
        mixing = self.mixing * (1 - self.share).sqrt()
        terms = [
            Kernels(position[:, None] / self.length[:, None, None], mixing[..., None] * std[:, None, :, None])
        ]
        if self.patterns.numel():
            p = patterns.unflatten(1, self.patterns.shape[:2]) * (std * self.share.sqrt())[:, :, None]
            terms.append(Kernels(position[:, None] / self.localisation, p[:, None]))
        return terms


class MosOi(nn.Module):
    """`scales` is the reach of the regressions' stencils, with 0 for no regression but each cell's own.

    A cell has weights for the first `own` of `own_features`. `groups` are the sizes of the groups of `observed`
    channels, and `patterns` how many each group has. It reads the reports of `lags` earlier times.
    """

    shared: Tensor  # (with a tendency, with images, channel, feature)
    own: Tensor  # (feature, channel, y, x)
    std: Tensor  # (channel, y, x): of the error that the first regression leaves
    balance: Tensor  # (channel, feature)
    memory: Tensor  # (channel, feature)
    observed: Tensor
    # Factors for each channel: of the first regression, and of the covariance's variance and lengths.
    gain: Tensor
    inflation: Tensor
    stretch: Tensor

    def __init__(
        self,
        channels: int,
        context: int,
        predictors: int,
        observed: Sequence[int],
        shape: Sequence[int],
        periodic: bool,
        scales: int = 0,
        own: int = 1,
        groups: Sequence[int] = (),
        kernels: int = 1,
        patterns: Sequence[int] = (),
        balance: bool = False,
        stations_per_solve: int = 128,
        lags: int = 0,
    ) -> None:
        super().__init__()
        self.scales = scales
        self.groups = spans(groups)
        self.stations_per_solve = stations_per_solve
        self.periodic = periodic
        self.predictors = predictors
        self.plain = 1 + context
        self.stencil = 1 + 4 * scales
        features = (self.plain + 2 * channels * self.stencil + predictors) * bool(scales)
        changed = sum(groups) + channels * bool(predictors)
        self.register_buffer("shared", torch.zeros(2, 2, channels, features))
        self.register_buffer("own", torch.zeros(own, channels, *shape))
        self.register_buffer("std", torch.ones(channels, *shape))
        self.register_buffer("balance", torch.zeros(channels, (1 + changed * self.stencil) * balance))
        remembered = lags * sum(groups) * self.stencil
        self.register_buffer("memory", torch.zeros(channels, remembered), persistent=bool(lags))
        self.register_buffer("observed", torch.tensor(observed, dtype=torch.int64), persistent=False)
        for name in ("gain", "inflation", "stretch"):
            self.register_buffer(name, torch.ones(channels))
        self.covariances = nn.ModuleList(
            GroupCovariance(size, kernels, count, shape)
            for size, count in zip(groups, patterns or [0] * len(groups), strict=True)
        )

    def forward(
        self, now: AnalysisFeatures, plans: Sequence[Patches | None], spread: bool = True
    ) -> tuple[Tensor, Tensor | None]:
        """The increment, and if asked the analysis's error."""
        guess, from_images = self.first_guess(now, plans)
        from_reports, variance = self.interpolation(now, plans, guess, spread)
        increment = guess.index_add(1, self.observed, from_reports) if self.groups else guess
        if self.balance.numel():
            features = self.balance_features(now, from_reports, from_images)
            increment = increment + _combined(features, self.balance.expand(len(guess), -1, -1)).view_as(
                guess
            )
        if not spread:
            return increment, None
        error = self._on_tile(self.std, now.cell).expand_as(guess)
        return increment, error if variance is None else error.index_copy(1, self.observed, variance.sqrt())

    def _on_tile(self, maps: Tensor, cell: Tensor) -> Tensor:
        """(..., y, x) of the whole grid as (batch or 1, ..., y, x)."""
        whole = maps.shape[-2:] == cell.shape[1:] and not self.periodic
        return maps[None] if whole else maps.flatten(-2)[..., cell].movedim(-3, 0)

    def shared_features(self, now: AnalysisFeatures) -> Iterator[Tensor]:
        """Those that every situation has, then those of the tendency. The images' `predictors` follow them."""
        yield torch.ones_like(now.terrain)
        yield now.context
        yield from stencil(now.state, self.scales)
        yield from stencil(now.tendency, self.scales)

    def shared_regression(self, now: AnalysisFeatures) -> tuple[Tensor, Tensor | None]:
        """Its increment, and the images' part of that."""
        if not self.scales:
            return torch.zeros_like(now.state), None
        weights = self.shared[now.available[:, 0].long(), now.available[:, 1].long()]
        guess = _combined(self.shared_features(now), weights).view_as(now.state)
        if not self.predictors:
            return guess, None
        from_images = _combined(now.predictors, weights[..., -self.predictors :]).view_as(guess)
        return guess + from_images, from_images

    def own_features(self, now: AnalysisFeatures, guess: Tensor) -> Iterator[Tensor]:
        """The daily and yearly cycles, and each channel's own surroundings, the most useful first."""

        def every() -> Iterator[Tensor]:
            yield torch.ones_like(now.terrain)
            cos, sin, *year = now.context[:, -4:].split(1, 1)
            yield from (cos, sin, now.state, guess, *year, now.tendency, cos * cos - sin * sin)
            yield from (of_day * of_year for of_day in (cos, sin) for of_year in year)
            differences = stencil(now.state, 3)
            yield from (x for k, x in enumerate(differences) if k in (1, 2, 3, 4, 9, 10, 11, 12))
            yield from ((cos * cos - sin * sin) * of_year for of_year in year)
            yield cos * sin

        return islice(every(), len(self.own))

    def regression(self, now: AnalysisFeatures) -> tuple[Tensor, Tensor | None]:
        shared, from_images = self.shared_regression(now)
        guess = shared
        weights = self._on_tile(self.own, now.cell)
        for k, feature in enumerate(self.own_features(now, shared)):
            guess = guess.addcmul(weights[:, k], feature)
        return guess * self.gain[:, None, None], from_images

    def earlier_features(self, now: AnalysisFeatures, plans: Sequence[Patches | None]) -> Iterator[Tensor]:
        """What the reports of each earlier time added to the regression then. The stencil lets it drift."""
        for then in now.earlier:
            yield from stencil(self.interpolation(then, plans, self.regression(then)[0])[0], self.scales)

    def first_guess(
        self, now: AnalysisFeatures, plans: Sequence[Patches | None]
    ) -> tuple[Tensor, Tensor | None]:
        """The increment before the present reports, and the images' part of that."""
        guess, from_images = self.regression(now)
        if now.earlier:
            weights = self.memory.expand(len(guess), -1, -1)
            guess = guess + _combined(self.earlier_features(now, plans), weights).view_as(guess)
        return guess, from_images

    def interpolation(
        self, now: AnalysisFeatures, plans: Sequence[Patches | None], guess: Tensor, spread: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """The observed channels' increments over `guess`, and if asked the variance of what is left."""
        if now.stations is None or not self.groups:
            return guess[:, :0], None
        index = now.stations.cell

        def at_sites(maps: Tensor) -> Tensor:
            by_group = sample_bilinear(
                maps.permute(0, 2, 3, 1), index.flatten(0, 1)[None] if len(maps) == 1 else index
            )
            return by_group.view(*index.shape[:2], maps.shape[1]).mT

        std = self._on_tile((self.std * self.inflation.sqrt()[:, None, None])[self.observed], now.cell)
        departure = now.stations.departure[:, :, 0].mT - at_sites(guess[:, self.observed])
        inverse_error = now.stations.inverse_error[:, :, 0].mT
        site_std = at_sites(std)
        by_group = []
        left = []
        for group, covariance, plan in zip(self.groups, self.covariances, plans, strict=True):
            assert isinstance(covariance, GroupCovariance)
            stretch = self.stretch[self.observed[group]].mean()
            patterns = self._on_tile(covariance.patterns.flatten(0, 1), now.cell)
            cells = covariance(
                now.position.flatten(2) / stretch, std[:, group].flatten(2), patterns.flatten(2)
            )
            site_patterns = at_sites(patterns) if patterns.numel() else patterns
            sites = covariance(now.stations.position.mT / stretch, site_std[:, group], site_patterns)
            by_group.append(increments(plan, cells, sites, departure[:, group], inverse_error[:, group]))
            if spread:
                left.append(variances(plan, cells, sites, inverse_error[:, group]))
        shape = (len(guess), -1, *guess.shape[2:])
        return torch.cat(by_group, 1).view(shape), torch.cat(left, 1).view(shape) if spread else None

    def balance_features(
        self, now: AnalysisFeatures, from_reports: Tensor, from_images: Tensor | None
    ) -> Iterator[Tensor]:
        """All are zero where nothing is observed."""
        changed = from_reports if from_images is None else torch.cat([from_reports, from_images], 1)
        yield torch.ones_like(now.terrain) * changed.flatten(1).any(1)[:, None, None, None]
        yield from stencil(changed, self.scales)
