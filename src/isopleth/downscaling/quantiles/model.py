"""A trained downscaler of the quantile method."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.data.calendar import Calendar
from isopleth.data.prediction import Prediction
from isopleth.data.series import in_parts
from isopleth.downscaling.base import DownscalingModel
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.model import UNKNOWN, member_streams
from isopleth.downscaling.networks.conservation import MEMBERS_TRACE, conserve_fields
from isopleth.downscaling.networks.regression import Patterns
from isopleth.downscaling.quantiles.copula import REMEMBERED_STEPS
from isopleth.downscaling.quantiles.method import QuantileMethod
from isopleth.downscaling.quantiles.places import PlaceInputs, Places
from isopleth.downscaling.training_domain import CardLayout, TrainingDomain
from isopleth.model.method import RandomGenerator
from isopleth.model.predictor import Inputs
from isopleth.model.scaling import Scaling

CASES_AT_ONCE = 2**12  # times × places
_TIMES_AT_ONCE = 32  # which bounds the copula's coefficients
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Weather:
    """The input at some times, on the CPU."""

    calendar: Calendar
    times: np.ndarray
    fields: Tensor  # (time, y, x, field), standardised, on the lattice's blocks and their surroundings
    patterns: Tensor  # (time, pattern)


class QuantileDownscaler(DownscalingModel):
    """It predicts at the places that had a target in training. The buffers hold its `TrainingDomain`."""

    draws = True

    def __init__(self, card: DownscalingCard) -> None:
        super().__init__(card)
        self.layout = CardLayout(card)
        self.lattice = self.layout.lattice
        self.source = Scaling(self.layout.inputs * len(self.layout.steps))
        self.patterns = None
        if card.patterns:
            self.patterns = Patterns(len(self.source.channels), self.lattice.surrounded.shape, card.patterns)
        self.method = QuantileMethod(self.layout)

        domain = self.lattice.domain.shape
        self.register_buffer("terrain", torch.zeros(len(card.inputs["terrain"]), *domain))
        self.register_buffer("seen", torch.ones(len(card.channels), *domain, dtype=torch.bool))
        self.register_buffer("limits", torch.zeros(2, len(card.input_channels)))
        for name, shape in self.layout.climate_shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    @classmethod
    def untrained(cls, card: DownscalingCard, domain: TrainingDomain) -> "QuantileDownscaler":
        model = cls(card)
        for name, buffer in model.named_buffers(recurse=False):
            buffer.copy_(torch.from_numpy(getattr(domain, name)).nan_to_num(UNKNOWN))
        return model

    @property
    def network(self) -> nn.Module:
        return self.method.network

    @cached_property
    def training_domain(self) -> TrainingDomain:
        arrays = {name: buffer.cpu().numpy() for name, buffer in self.named_buffers(recurse=False)}
        seen = arrays.pop("seen")
        known = {name: np.where(x < UNKNOWN / 2, x, np.nan).astype(np.float32) for name, x in arrays.items()}
        return TrainingDomain(self.card, seen=seen, **known)

    @cached_property
    def places(self) -> Places:
        domain = self.training_domain
        return Places.of(self.lattice, domain.terrain, np.flatnonzero(domain.seen.any(0)))

    def standardised(self, fields: np.ndarray) -> Tensor:
        """`Weather.fields`, from physical fields (time, field, y, x)."""
        standard = self.source(torch.from_numpy(fields).to(self.source.centre))
        return standard.permute(0, 2, 3, 1).float().contiguous().cpu()

    def fit_patterns(self, fields: Tensor) -> None:
        if self.patterns:
            self.patterns.fit(self.patterns.pooled(fields.permute(0, 3, 1, 2))[:, 0].double())

    def patterns_of(self, fields: Tensor) -> Tensor:
        """`Weather.patterns`, from `Weather.fields`."""
        if self.patterns is None:
            return torch.zeros(len(fields), 0)
        parts = fields.permute(0, 3, 1, 2).split(max(_VALUES_AT_ONCE // fields[0].numel(), 1))
        return torch.cat([self.patterns(part.to(self.patterns.centre)).cpu() for part in parts])

    def read(self, weather: Weather, rows: np.ndarray, places: Places, chosen: np.ndarray) -> PlaceInputs:
        """What the method reads at some rows of the weather, and some of the places (row or 1, place) at each."""
        chosen = np.broadcast_to(chosen, (len(rows), chosen.shape[1])).copy()
        times = weather.times[rows]
        cycles = self.layout.time(weather.calendar, times, places.longitude[chosen][:, None])
        inputs = PlaceInputs(
            rings=places.rings(weather.fields, torch.from_numpy(rows), torch.from_numpy(chosen)),
            cycles=torch.from_numpy(cycles[:, :, 0]).mT.float(),
            patterns=weather.patterns[rows],
            terrain=places.terrain[chosen],
            cells=torch.from_numpy(places.cells[chosen]),
        )
        if not self.method.reads_blocks:
            return inputs
        top, _, left, _ = self.lattice.reach
        height, width = self.lattice.shape
        blocks = weather.fields[rows, top : top + height, left : left + width]
        return replace(inputs, blocks=blocks, block_index=places.index[chosen] - torch.tensor([top, left]))

    def _weather(self, inputs: Inputs, fields: np.ndarray) -> Weather:
        standard = self.standardised(fields)
        return Weather(inputs.calendar, inputs.times, standard, self.patterns_of(standard))

    @torch.no_grad()
    def members_at(self, inputs: Inputs, places: Places) -> np.ndarray:
        """(time, member, channel, place). In a projection the networks read the input without the climate's change."""
        weather = self._weather(inputs, inputs.extra.get("unchanged", inputs.fields))
        changed = self._weather(inputs, inputs.fields) if "unchanged" in inputs.extra else None
        keys = member_streams(inputs, self.card.step, REMEMBERED_STEPS).to(self.source.centre.device)
        members = np.empty((len(keys), keys.shape[2], len(self.channels), len(places)), np.float32)
        for chosen in in_parts(np.arange(len(places)), 1, CASES_AT_ONCE):
            positions = torch.from_numpy(places.positions[chosen])
            size = max(len(chosen), CASES_AT_ONCE // _TIMES_AT_ONCE)
            for rows in in_parts(np.arange(len(keys)), size, 2 * CASES_AT_ONCE):
                features = replace(self.read(weather, rows, places, chosen[None]), positions=positions)
                if changed is not None:
                    features = replace(features, changed=self.read(changed, rows, places, chosen[None]))
                drawn = self.method.predict(features.to(self.source.centre), RandomGenerator(keys[rows]))
                members[rows, :, :, chosen[0] : chosen[-1] + 1] = drawn[:, :, :, 0].float().cpu().numpy()
        return members

    def members(self, inputs: Inputs) -> np.ndarray:
        """(time, member, channel, *domain.shape), and NaN where there was never a target."""
        seen = self.training_domain.seen
        drawn = self.members_at(inputs, self.places)
        members = np.full((*drawn.shape[:3], seen[0].size), np.nan, np.float32)
        members[..., self.places.cells] = drawn
        members = members.reshape(*drawn.shape[:2], *seen.shape)
        if self.card.conserve:
            members = self._conserved(np.nan_to_num(members), inputs)
        members[:, :, ~seen] = np.nan
        return members

    def _conserved(self, members: np.ndarray, inputs: Inputs) -> np.ndarray:
        """With the input's block means, in the channels that are inputs too."""
        names = [channel.name for channel in self.layout.inputs]
        shared = [k for k, channel in enumerate(self.channels) if channel.name in names]
        coarse = self.lattice.core(inputs.fields[:, [names.index(self.channels[k].name) for k in shared]])
        rain = self.method.rain[shared, None, None].cpu()
        seen = self.training_domain.seen[shared]
        members[:, :, shared] = conserve_fields(
            self.lattice, members[:, :, shared], coarse[:, None], seen, rain, MEMBERS_TRACE
        )
        return members

    def predict(self, inputs: Inputs) -> Prediction:
        return inputs.prediction(
            self.channels, self.members(inputs), self.card.input_channels, members=inputs.members
        )
