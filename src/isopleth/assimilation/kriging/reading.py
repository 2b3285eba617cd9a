"""From backgrounds and checked reports to the rows that regression kriging reads."""

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.assimilation.analyser import Analyser, Evidence, as_tensors
from isopleth.assimilation.kriging import predictors
from isopleth.assimilation.kriging.estimate import Observed
from isopleth.assimilation.kriging.predictors import TERRAIN_FEATURES, WEATHER, Predictors
from isopleth.assimilation.observations.departures import Departures, ranges
from isopleth.assimilation.observations.quality_control import USED
from isopleth.assimilation.observations.station_encoder import ComparedReports
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.places import Terrain, cells_as_points, describe, distinct_rows
from isopleth.data.regrid import interpolate
from isopleth.data.series import in_parts
from isopleth.model.predictor import Inputs

CELLS_AT_ONCE = 2**16  # × times, of which the weather's maps are held
LEAST_DEVIATION = 0.05  # of a feature of the terrain, in km or as a fraction


def _departures(evidence: Evidence) -> Departures:
    compared = evidence.compared["stations"]
    assert isinstance(compared, ComparedReports)
    return compared.departures


def latest_rows(
    evidence: Evidence, observed: Observed, variable: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each analysis, the row of every station's latest report of a variable. With them, the analysis and the age.

    The earliest background gives no reports, but only the tendency of the next.
    """
    slots = evidence.slots[:, : max(evidence.slots.shape[1] - 1, 1)]
    usable = np.flatnonzero(np.isfinite(observed.departure[:, variable]))
    members, pair = ranges(*np.searchsorted(observed.slot[usable], [slots.ravel(), slots.ravel() + 1]))
    analysis, age = np.divmod(pair, slots.shape[1])
    sites, site = np.unique(_departures(evidence).site[usable], return_inverse=True)
    youngest = np.unique(analysis * len(sites) + site[members], return_index=True)[1]
    return usable[members[youngest]], analysis[youngest], age[youngest]


class Reader(nn.Module):
    """It holds any finer terrain, and how each predictor is standardised. Until `measure` is called, none is."""

    fine_static: Tensor  # (field, y, x), in the order of the card's names
    terrain_standard: Tensor
    weather_standard: Tensor
    images_standard: Tensor

    def __init__(self, analyser: Analyser) -> None:
        super().__init__()
        self._analyser = [analyser]  # in a list it is no submodule
        card = analyser.card
        companions = [predictors.companion(card.channels, k) for k in analyser.observed]
        self.channels = sorted({*analyser.observed, *companions})  # whose weather is read
        self.waves = predictors.count_waves(analyser.cycles)
        self.image_features = sum(encoder.predictors for encoder in analyser.encoders.values())
        self.fine_grid = Grid.from_json(card.fine_terrain.grid) if card.fine_terrain else None
        self.fine_names = card.fine_terrain.fields if card.fine_terrain else []
        fine_shape = self.fine_grid.shape if self.fine_grid else (0, 0)
        self.register_buffer("fine_static", torch.zeros(len(self.fine_names), *fine_shape))
        shapes = {
            "terrain": [TERRAIN_FEATURES],
            "weather": [len(self.channels), WEATHER],
            "images": [self.image_features],
        }
        for name, shape in shapes.items():
            unchanged = torch.tensor([0, 1, -1e30, 1e30]).view(4, *[1] * len(shape))
            self.register_buffer(f"{name}_standard", unchanged.repeat(1, *shape))
        self._coarse: Terrain | None = None
        self._fine: Terrain | None = None
        self._cells: tuple[Grid, Points] | None = None

    @property
    def analyser(self) -> Analyser:
        return self._analyser[0]

    def measure(self, raw: Predictors) -> Predictors:
        """Take the standards from rows that were read before, and give those rows standardised."""
        for name, least in (("terrain", LEAST_DEVIATION), ("weather", 0), ("images", 0)):
            standard = predictors.measure_standard(getattr(raw, name), least)
            self.get_buffer(f"{name}_standard").copy_(torch.from_numpy(standard))
        return self._standardised(raw)

    def _standardised(self, raw: Predictors) -> Predictors:
        parts = {}
        for name in ("terrain", "weather", "images"):
            standard = self.get_buffer(f"{name}_standard").float().cpu().numpy()
            parts[name] = predictors.standardised(getattr(raw, name), standard)
        return raw._replace(**parts)

    def cells(self, grid: Grid) -> Points:
        if self._cells is None or self._cells[0] is not grid:
            self._cells = (grid, cells_as_points(grid))
        return self._cells[1]

    def describe(self, inputs: Inputs, points: Points) -> np.ndarray:
        if self._coarse is None or self._coarse.grid is not inputs.grid:
            self._coarse = Terrain(inputs.grid, self.analyser.static_fields(inputs.grid, inputs.extra))
        if self._fine is None and self.fine_grid:
            static = dict(zip(self.fine_names, self.fine_static.float().cpu().numpy(), strict=True))
            self._fine = Terrain(self.fine_grid, static)
        return describe(points, self._coarse, self._fine)

    def backgrounds(self, inputs: Inputs, evidence: Evidence, lead: int) -> tuple[np.ndarray, np.ndarray]:
        """Those at one of the inputs' leads, by its position; and those one step before."""
        if inputs.lead_hours:
            return inputs.extra["later"][:, lead, 0], inputs.extra["later"][:, lead, 1]
        return evidence.backgrounds["background"], evidence.backgrounds["previous"]

    def observed(self, inputs: Inputs, evidence: Evidence) -> Observed:
        """A row for each of the evidence's departures."""
        departures = _departures(evidence)
        scene = evidence.scene
        previous = np.full_like(scene.fields, np.nan)
        for lag in range(evidence.slots.shape[1] - 1):
            previous[evidence.slots[:, lag]] = evidence.backgrounds["earlier"][:, lag]
        previous[: len(inputs.times)] = evidence.backgrounds["previous"]

        place = self._station_places(inputs, departures)
        cell = np.nan_to_num(departures.cell)
        read = self._read(
            inputs, evidence, scene.times, scene.fields, previous, departures.slot, place, cell, True
        )
        used = departures.verdict == USED
        departure = np.where(used, departures.value + departures.bias, np.float32("nan"))
        added_noise = np.where(used, departures.error**2 - departures.usual**2, 0)
        return Observed(departures.slot, departures.number, read, departure, added_noise)

    def at_places(
        self,
        inputs: Inputs,
        evidence: Evidence,
        lead: int,
        background: np.ndarray,
        previous: np.ndarray,
        analysis: np.ndarray,
        place: np.ndarray,
        cell: np.ndarray,
    ) -> Predictors:
        """For rows of places, sorted by their `analysis`, so many steps after it. Images are of its own time alone."""
        times = inputs.times + lead * self.analyser.card.step
        return self._read(inputs, evidence, times, background, previous, analysis, place, cell, lead == 0)

    def _station_places(self, inputs: Inputs, departures: Departures) -> np.ndarray:
        """A station that lies just on the grid's terrain was put there for want of a height."""
        first, inverse = distinct_rows(departures.position, departures.height)
        x, y, z = departures.position[first].T
        km, above_grid = departures.height[first].T
        points = Points(
            np.full(len(first), "", object),
            np.rad2deg(np.arctan2(z, np.hypot(x, y))),
            np.rad2deg(np.arctan2(y, x)),
            np.where(above_grid == 0, np.nan, 1000 * km),
        )
        return self.describe(inputs, points)[inverse]

    def _read(
        self,
        inputs: Inputs,
        evidence: Evidence,
        times: np.ndarray,
        background: np.ndarray,
        previous: np.ndarray,
        slot: np.ndarray,
        place: np.ndarray,
        cell: np.ndarray,
        with_images: bool,
    ) -> Predictors:
        """For rows that are sorted by `slot`, a position in the times and their backgrounds."""
        grid = inputs.grid
        weather = np.zeros((len(slot), len(self.channels), WEATHER), np.float32)
        images = np.full((len(slot), self.image_features), np.nan, np.float32)
        for slots in in_parts(np.unique(slot), grid.area.size, CELLS_AT_ONCE):
            rows = slice(*np.searchsorted(slot, [slots[0], slots[-1] + 1]))
            where = np.searchsorted(slots, slot[rows]), cell[rows], grid.periodic
            chosen = slots[:, None], self.channels
            maps = predictors.weather_maps(background[chosen], previous[chosen], grid.periodic)
            maps = maps.reshape(len(slots), -1, *grid.shape)
            weather[rows] = interpolate(maps, *where).reshape(-1, *weather.shape[1:])
            if self.image_features and with_images:
                images[rows] = interpolate(self._image_maps(inputs, evidence, slots), *where)
        cycles = predictors.waves(self.analyser.cycles, inputs.calendar, times[slot], place)
        return self._standardised(
            Predictors(place, predictors.terrain_features(place), cycles, weather, images)
        )

    @torch.no_grad()
    def _image_maps(self, inputs: Inputs, evidence: Evidence, analyses: np.ndarray) -> np.ndarray:
        """(analysis, feature, y, x). A model that reads images has no earlier times, so every slot is an analysis."""
        analyser = self.analyser
        origins = np.zeros((len(analyses), 2), int)
        shape = inputs.grid.shape
        arrays = {name: fields[analyses] for name, fields in evidence.backgrounds.items()}
        context = analyser.context(inputs.grid, inputs.extra)
        arrays |= context.tiles(inputs.times[analyses], inputs.calendar, origins, shape)
        batch = analyser.on_device(as_tensors(arrays | evidence.observation_arrays(analyses, origins, shape)))
        maps = [part for encoder in analyser.encoders.values() for part in encoder.linear(batch)]
        return torch.cat(maps, 1).float().cpu().numpy()
