"""The quantile method: from what a place reads to its distribution, and from that to members."""

import math

import torch
import torch.nn.functional as F
from pydantic import TypeAdapter
from torch import Tensor, nn

from isopleth.config.downscale_networks import GeoANNetwork, MLPNetwork
from isopleth.downscaling.networks.geoan import GeoANEncoder
from isopleth.downscaling.networks.place_mlp import PlaceMLP
from isopleth.downscaling.quantiles.copula import Copula
from isopleth.downscaling.quantiles.distribution import (
    LEVELS,
    SPACING,
    Calibration,
    LightRain,
    crps,
    level_weights,
    values_at,
)
from isopleth.downscaling.quantiles.places import RING_POINTS, PlaceInputs, interpolate, terrain_features
from isopleth.downscaling.training_domain import CardLayout
from isopleth.model.method import Method, RandomGenerator
from isopleth.model.scaling import without_autocast

MOST_COMPONENTS = 192  # principal components of the rings, which the ridges read
_NETWORK_COMPONENTS = 112  # of those, that the networks read too; the rest would drown in their noise
MOST_PLACE_VECTORS = 4096  # with more places, each would be met too seldom to learn its own
_VECTOR_WIDTH = 16
_VECTOR_GAIN = 4.0  # a place is in few batches, so its vector must learn faster than the shared weights
_SOFTPLUS_ONE = math.log(math.e - 1)
_DRIZZLE = 0.3  # the root of rain, in its place's unit, below which the network's scale is linear


class Standardise(nn.Module):
    """Gives each feature on the last axis a mean of 0 and a spread of 1. A missing one takes the mean."""

    centre: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def fit(self, values: Tensor) -> None:
        """From (case, feature)."""
        centre = values.double().nanmean(0).nan_to_num()
        spread = (values - centre).square().nanmean(0).sqrt()
        self.centre.copy_(centre)
        self.scale.copy_(torch.where(spread > 1e-6 * centre.abs(), spread, 1.0))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.centre) / self.scale).nan_to_num()


class PlaceMemory(nn.Module):
    """All that is learnt of single places, by fold and by the number of the cell. Nothing else names a place."""

    mean: Tensor  # (fold, cell, channel), in physical units
    deviation: Tensor
    start_offset: Tensor  # what the ridge makes of the mean input at the place, and is taken off its answer
    vector_rows: Tensor  # (cell,): each place's row of `vectors`

    def __init__(self, folds: int, cells: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(folds, cells, channels))
        self.register_buffer("deviation", torch.ones(folds, cells, channels))
        self.register_buffer("start_offset", torch.zeros(folds, cells, channels))
        self.register_buffer("vector_rows", torch.zeros(cells, dtype=torch.int16))
        self.vectors = nn.Parameter(torch.zeros(folds, min(cells, MOST_PLACE_VECTORS), _VECTOR_WIDTH))

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, the standard deviation and the learnt vector of cells (sample, place), with folds first."""
        vectors = self.vectors.index_select(1, self.vector_rows[cells].flatten().long())
        return self.mean[:, cells], self.deviation[:, cells], _VECTOR_GAIN * vectors.unflatten(1, cells.shape)


class QuantileMethod(Method[PlaceInputs]):
    """Each fold has a ridge regression and a network, which never see that fold's times. Their quantiles are averaged.

    Both work on anomalies: departures from the place's mean, or for rain the root of the amount over the place's usual
    one. The ridge gives the centre, and the network corrects it and gives the steps from each quantile to the next.
    Targets and members are (sample, ..., channel, 1, place).
    """

    draws = True

    components: Tensor  # (ring feature, component): the principal components of the standardised rings
    gains: Tensor  # (component,): what brings them nearer to one size for the network
    start_weights: Tensor  # (fold, feature, channel), of what `shared_features` gives and then of a constant
    start_error: Tensor  # (channel,): the ridge's root mean square error, as an anomaly
    scale: Tensor  # (channel,): an anomaly's unit; for rain, as a multiple of the place's mean
    loss_unit: Tensor  # (channel,), in physical units
    fold_weights: Tensor  # (fold,): what each counts in the average
    block_terrain: Tensor  # (1, y, x, feature), standardised, for GeoAN
    rain: Tensor
    bounds: Tensor  # (2, channel)

    def __init__(self, layout: CardLayout) -> None:
        super().__init__()
        card = layout.card
        folds = card.folds
        channels = len(card.channels)
        statics = len(card.inputs["terrain"])
        fields = len(layout.inputs) * len(layout.steps)
        components = min(fields * RING_POINTS, MOST_COMPONENTS)
        shared = components + 4 + card.patterns
        terrain = terrain_features(statics, card.at_stations)

        self.rings = Standardise(fields * RING_POINTS)
        self.terrain = Standardise(terrain)
        self.climate = Standardise(2 * channels)
        self.memory = PlaceMemory(folds, layout.lattice.domain.weights.size, channels)
        self.calibration = Calibration(channels)
        self.light_rain = LightRain(channels)
        self.copula = Copula(channels)
        self.register_buffer("components", torch.zeros(fields * RING_POINTS, components))
        self.register_buffer("gains", torch.ones(min(components, _NETWORK_COMPONENTS)))
        self.register_buffer("start_weights", torch.zeros(folds, shared + 1, channels))
        for name in ("start_error", "scale", "loss_unit"):
            self.register_buffer(name, torch.ones(channels))
        self.register_buffer("fold_weights", torch.full((folds,), 1 / folds))
        self.register_buffer("rain", torch.tensor([c.rain for c in card.channels]), persistent=False)
        self.register_buffer(
            "bounds", torch.tensor([c.range for c in card.channels]).T.float(), persistent=False
        )

        settings: MLPNetwork | GeoANNetwork = TypeAdapter(MLPNetwork | GeoANNetwork).validate_python(
            card.network
        )
        alike = len(self.gains) + 4 + card.patterns + terrain
        inputs = alike + 3 * channels + _VECTOR_WIDTH
        bodies = []
        if isinstance(settings, GeoANNetwork):
            sizes = settings.model_dump(include={"width", "windows", "heads", "expansion"})
            bodies = [GeoANEncoder(fields, 2 * statics, **sizes) for _ in range(folds)]
            inputs += settings.width
            self.register_buffer("block_terrain", torch.zeros(1, *layout.lattice.shape, 2 * statics))
            settings = MLPNetwork(name="mlp")
        outputs = channels * (LEVELS + 1)
        self.network = PlaceMLP(
            folds=folds, shared=alike, inputs=inputs, outputs=outputs, bodies=bodies, **settings.arguments()
        )

    @property
    def reads_blocks(self) -> bool:
        return bool(self.network.bodies)

    def shared_features(self, features: PlaceInputs) -> Tensor:
        """(sample, place, feature): the rings' principal components, the cycles and the patterns."""
        components = self.rings(features.rings) @ self.components
        patterns = features.patterns[:, None].expand(-1, components.shape[1], -1)
        return torch.cat([components, math.sqrt(2) * features.cycles, patterns], 2)

    def _start(self, shared: Tensor, cells: Tensor) -> Tensor:
        """The ridges' anomalies, (fold, sample, place, channel)."""
        linear = torch.einsum("spf,kfc->kspc", shared, self.start_weights[:, :-1])
        return linear + self.start_weights[:, -1, None, None] - self.memory.start_offset[:, cells]

    def anomalies(self, values: Tensor, mean: Tensor) -> Tensor:
        """Physical values (..., channel) as the ridge is fitted to them, at places with that mean."""
        return torch.where(
            self.rain, (values / (mean * self.scale)).clamp(min=0).sqrt(), (values - mean) / self.scale
        )

    def rain_unit(self, cells: Tensor) -> Tensor:
        """(..., channel): a usual amount at each place, as the mean over the folds; 1 for what is not rain."""
        return torch.where(self.rain, self.memory.mean[:, cells].mean(0) * self.scale, 1.0)

    def _physical(self, anomalies: Tensor, mean: Tensor) -> Tensor:
        """Nearly the inverse, for quantiles. Light rain is linear, and goes on below zero, so it keeps a gradient."""
        scale = self.scale[:, None]
        amounts = anomalies * (anomalies.relu() + _DRIZZLE) / (1 + _DRIZZLE)
        return torch.where(
            self.rain[:, None], amounts * mean[..., None] * scale, mean[..., None] + anomalies * scale
        )

    def _from_bodies(self, features: PlaceInputs) -> list[Tensor]:
        """What GeoAN makes of the whole fields, at the places: nothing, or one (fold, sample, place, feature)."""
        if not self.reads_blocks:
            return []
        assert features.blocks is not None and features.block_index is not None
        samples = torch.arange(len(features.blocks), device=features.blocks.device)
        fields = [body(features.blocks, self.block_terrain) for body in self.network.bodies]
        return [torch.stack([interpolate(field, samples, features.block_index) for field in fields])]

    def fold_quantiles(self, features: PlaceInputs) -> Tensor:
        """(fold, sample, place, channel, level), in physical units."""
        mean, deviation, vectors = self.memory(features.cells)
        with without_autocast(mean):
            shared = self.shared_features(features)
            start = self._start(shared, features.cells)
        components = shared[..., : len(self.gains)] * self.gains
        cycles_and_patterns = shared[..., self.components.shape[1] :]
        alike = torch.cat([components, cycles_and_patterns, self.terrain(features.terrain)], 2)
        climate = self.climate(torch.cat([mean, deviation], 3))
        by_fold = torch.cat([start, climate, vectors, *self._from_bodies(features)], 3)
        outputs = self.network(alike, by_fold, features.seeds).to(mean.dtype).unflatten(3, (-1, LEVELS + 1))
        shift, size, steps = outputs.split([1, 1, LEVELS - 1], 4)

        with without_autocast(mean):
            if features.changed is not None:
                start = self._start(self.shared_features(features.changed), features.cells)
            rising = F.pad((SPACING * F.softplus(size + steps + _SOFTPLUS_ONE)).cumsum(4), (1, 0))
            about_median = rising - rising[..., LEVELS // 2, None]
            return self._physical(start[..., None] + self.start_error[:, None] * (shift + about_median), mean)

    def _averaged(self, by_fold: Tensor, features: PlaceInputs) -> Tensor:
        """The weighted mean over the first axis of (fold, sample, ...)."""
        weights = self.fold_weights[None] if features.fold_weights is None else features.fold_weights
        return (by_fold * weights.T.reshape(*weights.T.shape, *[1] * (by_fold.ndim - 2))).sum(0)

    def quantiles(self, features: PlaceInputs) -> Tensor:
        """(sample, place, channel, level), in physical units and before calibration."""
        return self._averaged(self.fold_quantiles(features), features)

    def _in_loss_units(self, scores: Tensor) -> Tensor:
        return (scores / self.loss_unit).mT[:, :, None]

    def loss(self, features: PlaceInputs, target: Tensor, random: RandomGenerator | None = None) -> Tensor:
        """The CRPS, in `loss_unit`. Each fold's network learns by its own."""
        scores = crps(self.fold_quantiles(features), target[:, :, 0].mT, self.bounds)
        return self._in_loss_units(self._averaged(scores, features))

    def score_and_mean(self, features: PlaceInputs, target: Tensor) -> tuple[Tensor, Tensor]:
        """Of the folds' average distribution: its CRPS in `loss_unit`, and its mean. Both are shaped as the target."""
        quantiles = self.quantiles(features).clamp(*self.bounds[..., None])
        mean = (quantiles * level_weights(quantiles)).sum(3).mT[:, :, None]
        return self._in_loss_units(crps(quantiles, target[:, :, 0].mT, self.bounds)), mean

    def predict(self, features: PlaceInputs, random: RandomGenerator) -> Tensor:
        assert features.positions is not None
        scores = self.calibration(self.copula(random.keys, features.positions))
        members = values_at(self.quantiles(features), scores).clamp(*self.bounds[..., None])
        unit = self.rain_unit(features.cells)[..., None]
        members = torch.where(self.rain[:, None], unit * self.light_rain(members / unit), members)
        return members.permute(0, 3, 2, 1)[:, :, :, None]
