"""What is read at any place: the departures of the input from its mean, and the terrain."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from isopleth.data.calendar import Calendar
from isopleth.data.domain import Points
from isopleth.data.fitted import Fitted
from isopleth.data.grid import Grid
from isopleth.data.heights import raised
from isopleth.data.places import ABOVE_GRID, HEIGHT, Terrain, describe
from isopleth.data.regrid import bilinear, block_means, coarsen_grid, positions
from isopleth.data.series import some_of
from isopleth.data.variables import Channel
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.coarse import regridder
from isopleth.downscaling.data import DownscalingData
from isopleth.downscaling.lattice import cut_to
from isopleth.downscaling.quantiles.places import Places
from isopleth.downscaling.station_lattice import StationLattice
from isopleth.downscaling.training_domain import CardLayout
from isopleth.model.card import Json

CYCLES = slice(1, 5)  # of the predictors. A constant comes before them, and their second harmonics after
LOCAL_START = 9  # the first of the predictors that are the input at the place itself
_COMPONENTS = 56
_WEAK_COMPONENT = 0.01  # a variance, below which a component is not magnified further
_SAMPLED_VALUES = 2**23  # of the input, from which its mean and its components come
_SAMPLED_STATIONS = 32
_MOST_TERRAIN_CELLS = 2**20  # that a model carries
_TERRAIN_FIELDS = ("orog", "lsm")


@dataclass(frozen=True)
class Sites:
    """Points that all lie in the input's grid."""

    places: Places
    described: np.ndarray  # (site, column), as in `data.places`
    usual: np.ndarray  # (site, channel): the part of the target that the input's mean and the height give

    def __len__(self) -> int:
        return len(self.places)


class Reader(Fitted):
    """It makes the predictors of the regressions. Fields of the input lie on the card's `input_grid`."""

    card: DownscalingCard
    coarse_terrain: dict[str, np.ndarray]
    fine_grid: Json | None
    fine_terrain: dict[str, np.ndarray]
    mean: np.ndarray  # (step × input, y, x) of `_transformed` fields
    scale: np.ndarray  # (step × input, 1, 1)
    projection: np.ndarray  # (ring feature, predictor): the input at the place, then principal components

    @classmethod
    def of(cls, data: DownscalingData, times: np.ndarray) -> Self:
        card = data.training_domain.card
        feed = data.feed
        size = len(feed.channels) * len(feed.steps) * feed.source.area.size
        sampled = some_of(times, max(_SAMPLED_VALUES // size, 128))
        physical = np.concatenate([feed.read(part) for part in feed.parts(sampled)])
        fields = _transformed(physical, card.input_channels)
        mean = fields.mean(0, np.float64).astype(np.float32)
        scale = (fields - mean).std((0, 2, 3))[:, None, None]
        fine_grid, fine_terrain = _fine_terrain(data)
        reader = cls(
            card=card,
            coarse_terrain=_coarse_terrain(data, fine_grid, fine_terrain),
            fine_grid=fine_grid.to_json() if fine_grid else None,
            fine_terrain=fine_terrain,
            mean=mean,
            scale=np.where(scale > 0, scale, 1),
            projection=np.zeros(0),
        )
        assert isinstance(data.domain, Points)
        places = reader.sites(data.domain).places
        rows = some_of(np.arange(len(physical)), 512)
        chosen = np.random.default_rng(0).integers(len(places), size=(len(rows), _SAMPLED_STATIONS))
        rings = places.rings(reader.departures(physical), torch.from_numpy(rows), torch.from_numpy(chosen))
        projection = _projection(rings.flatten(0, 1).double().numpy(), len(feed.channels), len(mean))
        return reader.model_copy(update={"projection": projection})

    @cached_property
    def layout(self) -> CardLayout:
        return CardLayout(self.card)

    @cached_property
    def _terrains(self) -> tuple[Terrain, Terrain | None]:
        coarse = Terrain(self.layout.source, self.coarse_terrain)
        if self.fine_grid is None:
            return coarse, None
        return coarse, Terrain(Grid.from_json(self.fine_grid), self.fine_terrain)

    def sites(self, points: Points) -> Sites:
        """A point with no height lies on the fine terrain, or else on the input's."""
        coarse, fine = self._terrains
        height = points.height
        if fine is not None and fine.has_heights:
            height = np.where(np.isfinite(height), height, bilinear(fine.grid, points)(fine.orog))
        points = Points(points.station, points.latitude, points.longitude, height)
        described = describe(points, coarse, fine)
        lattice = StationLattice.of(self.layout.source, points)
        places = Places.of(lattice, np.zeros((0, len(height))), np.arange(len(height)))
        means = bilinear(self.layout.source, points)(self.mean[: len(self.layout.inputs)])
        usual = [self._usual(channel, means, described) for channel in self.card.channels]
        return Sites(places, described, np.stack(usual, 1).astype(np.float32))

    def _usual(self, channel: Channel, means: np.ndarray, described: np.ndarray) -> np.ndarray:
        """The mean of the input's same variable at each site's height; for an extreme, of its temperature."""
        inputs = [one.name for one in self.layout.inputs]
        twins = [channel.name]
        if channel.meaning in ("tasmin", "tasmax"):
            twins.append("t2m")
        twin = next((inputs.index(name) for name in twins if name in inputs), None)
        if twin is None or channel.rain:
            return -channel.lapse_rate * 1000 * described[:, HEIGHT]
        return raised(means[twin], channel, 1000 * described[:, ABOVE_GRID])

    def departures(self, fields: np.ndarray) -> Tensor:
        """(time, y, x, field), from physical fields (time, field, y, x)."""
        standard = (_transformed(fields, self.card.input_channels) - self.mean) / self.scale
        return torch.from_numpy(standard).permute(0, 2, 3, 1).float().contiguous()

    def predictors(
        self, departures: Tensor, calendar: Calendar, times: np.ndarray, sites: Sites, chosen: np.ndarray
    ) -> Tensor:
        """(time, site, predictor) at the `chosen` sites."""
        everywhere = np.tile(chosen, (len(times), 1))
        rings = sites.places.rings(departures, torch.arange(len(times)), torch.from_numpy(everywhere))
        cycles = self.layout.time(calendar, times, sites.places.longitude[everywhere][:, None])
        once = torch.from_numpy(cycles[:, :, 0]).mT.float().contiguous()
        twice = torch.view_as_real(torch.view_as_complex(once.unflatten(2, (2, 2))) ** 2).flatten(2)
        weather = rings @ torch.from_numpy(self.projection)
        return torch.cat([torch.ones_like(once[..., :1]), math.sqrt(2) * once, twice, weather], 2)


def _transformed(fields: np.ndarray, channels: tuple[Channel, ...]) -> np.ndarray:
    """(time, step × input, y, x) with the root of rain, and each further step as its difference from the first."""
    steps = fields.reshape(len(fields), -1, len(channels), *fields.shape[2:]).copy()
    rain = [channel.rain for channel in channels]
    steps[:, :, rain] = np.sqrt(steps[:, :, rain].clip(min=0))
    steps[:, 1:] -= steps[:, :1]
    return steps.reshape(fields.shape)


def _projection(rings: np.ndarray, inputs: int, fields: int) -> np.ndarray:
    """`Reader.projection`, from rings (case, point × field). The largest component gets a variance of 1."""
    spread = rings.std(0)
    gains = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-5)
    gains[:fields] *= 3  # the place itself is one point among many
    weighted = rings * gains
    variances, vectors = np.linalg.eigh(weighted.T @ weighted / len(weighted))
    variances = variances[::-1][:_COMPONENTS].clip(min=0) + _WEAK_COMPONENT
    components = gains[:, None] * vectors[:, ::-1][:, :_COMPONENTS] * (variances * variances[0]) ** -0.25
    return np.hstack([np.eye(len(gains), inputs), components]).astype(np.float32)


def near_input(grid: Grid, static: dict[str, np.ndarray], source: Grid) -> tuple[Grid, dict[str, np.ndarray]]:
    """A terrain's grid and fields, cut to the input's `source` if most of them lie outside it."""
    covered = np.flatnonzero(~np.isnan(positions(source, grid)[0]))
    if len(covered) >= grid.area.size / 4:
        return grid, static
    part = cut_to(grid, covered, 1)
    return part, {name: bilinear(grid, part)(field) for name, field in static.items()}


def _fine_terrain(data: DownscalingData) -> tuple[Grid | None, dict[str, np.ndarray]]:
    """The study's terrain, as far as the input is read, and in blocks if it is very large."""
    if not data.config.terrain:
        return None, {}
    store = data.gridded("terrain")
    static = {name: store.static[name] for name in _TERRAIN_FIELDS if name in store.static}
    grid, static = near_input(store.grid, static, data.feed.source)
    factor = math.ceil(math.sqrt(grid.area.size / _MOST_TERRAIN_CELLS))
    if factor == 1:
        return grid, static
    return coarsen_grid(grid, factor), {name: block_means(x, grid, factor) for name, x in static.items()}


def _coarse_terrain(
    data: DownscalingData, fine_grid: Grid | None, fine: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The input's own terrain, or else the fine one's means. With neither, the ground is at the stations' median."""
    source = data.feed.source
    assert isinstance(data.domain, Points)
    heights = data.domain.height[np.isfinite(data.domain.height)]
    terrain = {}
    if len(heights):
        terrain["orog"] = np.full(source.shape, np.median(heights), np.float32)
    for grid, static in ((fine_grid, fine), (data.coarse.grid, data.coarse.static)):
        for name in static.keys() & _TERRAIN_FIELDS:
            assert grid is not None
            field = regridder(grid, source)(static[name])
            terrain[name] = np.where(np.isfinite(field), field, terrain.get(name, np.nan))
    return terrain
