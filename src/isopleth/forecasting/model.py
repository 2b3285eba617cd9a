"""The trained forecast model."""

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from isopleth.config.forecast import ForecastNetwork
from isopleth.config.splits import Period
from isopleth.data.grid import Grid
from isopleth.data.pairing import refuse_other_units
from isopleth.data.prediction import Prediction
from isopleth.data.series import at_times
from isopleth.data.tiles import cover
from isopleth.errors import IsoplethError
from isopleth.forecasting.card import ForecastCard
from isopleth.forecasting.data import StateFeed, refuse_new_gaps, times_in
from isopleth.forecasting.forecaster import forecast
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.model.compiled import stored
from isopleth.model.input_checks import refuse_unlike_training
from isopleth.model.predictor import Feed, Inputs
from isopleth.model.saved import SavedModel, build_network
from isopleth.model.scaling import Scaling

TILE = 256
ALIGNMENT = 16  # tiles start on multiples of this, so that a network with strides leaves no seams
USUAL_REACH = 32  # for a network that does not state its own
CELLS_AT_ONCE = 2**15
LEEWAY = 0.5  # a forecast may leave the training range by this share of it, so none can run to infinity


class LearnedForecast(SavedModel):
    """Adds a network's output, in units of the usual change over one step, to the state."""

    card: ForecastCard
    place: Tensor  # (feature, y, x): position and static fields, standardised

    def __init__(self, card: ForecastCard) -> None:
        super().__init__(card)
        self.grid = Grid.from_json(card.grid)
        self.step = card.step
        self.periodic = self.grid.periodic  # a cached property would break a compiled graph
        self.scaling = Scaling(self.channels)
        self.register_buffer("place", torch.zeros(3 + len(card.static), *self.grid.shape))
        learned = card.cell_features
        self.embedding = nn.Parameter(torch.zeros(learned, *self.grid.shape), requires_grad=learned > 0)
        self.time_features = 4 if card.seasons else 2
        self.network = build_network(
            TypeAdapter(ForecastNetwork).validate_python(card.network),
            channels=len(self.channels),
            context=len(self.place) + learned + self.time_features,
        )
        self.halo = _aligned(getattr(self.network, "reach", USUAL_REACH))

    def forward(self, state: Tensor, time: Tensor, origins: Tensor) -> Tensor:
        """One step of standardised tiles. One that goes all round the globe wraps."""
        width = state.shape[-1]
        if not (self.periodic and width == self.grid.shape[1]):
            return self._step(state, time, origins)
        columns = torch.arange(-self.halo, width + self.halo, device=state.device) % width
        origins = torch.stack([origins[:, 0], origins[:, 1] - self.halo], dim=1)
        return self._step(state[..., columns], time, origins)[..., self.halo : self.halo + width]

    def _step(self, state: Tensor, time: Tensor, origins: Tensor) -> Tensor:
        count, _, height, width = state.shape
        place = torch.cat([self.place, self.embedding])
        if (height, width) == self.grid.shape and not self.periodic:
            place = place.expand(count, -1, -1, -1)
        else:
            rows = origins[:, :1] + torch.arange(height, device=state.device)
            columns = (origins[:, 1:] + torch.arange(width, device=state.device)) % self.grid.shape[1]
            place = place[:, rows[:, :, None], columns[:, None]].transpose(0, 1)
        if not self.card.daily:
            time = torch.cat([0 * time[:, :2], time[:, 2:]], 1)
        clock = time[:, : self.time_features, None, None].expand(-1, -1, height, width)
        change = stored(self.network(state, torch.cat([place, clock], dim=1)))
        low, high = self.scaling(torch.stack([self.scaling.minimum, self.scaling.maximum]))
        after = state + change * (self.scaling.step_scale / self.scaling.scale)
        return after.clamp(low - LEEWAY * (high - low), high + LEEWAY * (high - low))

    def step_domain(self, state: Tensor, time: Tensor, tile: int | None = None) -> Tensor:
        """One step of whole domains, tile by tile. Tiles exchange their halos at every step."""
        after = torch.empty_like(state)
        for window in cover(self.grid.shape, _aligned(tile or TILE), self.halo, self.grid.periodic):
            rows = torch.from_numpy(window.rows)
            columns = torch.from_numpy(window.columns)
            origin = torch.stack([rows[0], columns[0]]).to(state.device)
            count = max(1, CELLS_AT_ONCE // (len(rows) * len(columns)))
            for part, when, out in zip(
                state.split(count), time.split(count), after.split(count), strict=True
            ):
                with self.autocast():
                    stepped = self._step(part[:, :, rows][..., columns], when, origin.expand(len(part), 2))
                out[..., *window.target] = stepped[..., *window.core]
        return after

    def predict(self, inputs: Inputs) -> Prediction:
        """Forecasts at each of `inputs.lead_hours`, which are consecutive steps."""
        return inputs.prediction(
            self.channels, forecast(self, inputs, len(inputs.lead_hours or [0]), self.tile)
        )

    def feed(self, new: CommandInputs, steps: int = 1, period: Period | None = None) -> Feed:
        """The role is `initial`."""
        store = new.main_input("initial", self.card.needs("initial")._replace(period=period))
        if not store.grid.matches(self.grid):
            raise IsoplethError(f"{store.path} has {store.grid}, and this forecast model has {self.grid}.")
        channels = store.select([channel.name for channel in self.channels])
        times = times_in(store, period)
        refuse_other_units(channels, self.channels, "The initial state")
        refuse_unlike_training(self.card, self.scaling, at_times(store, times), new)
        had_gaps = self.card.gaps
        gaps = np.array([had_gaps is None or channel.name in had_gaps for channel in channels])
        refuse_new_gaps(store, times, channels, gaps[:, None, None])
        feed = StateFeed(store, channels, [self.step * (1 + k) for k in range(steps)])
        feed.times = times
        return feed


def _aligned(cells: int) -> int:
    return -(-cells // ALIGNMENT) * ALIGNMENT
