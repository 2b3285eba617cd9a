"""A trained downscaler: a method, in its wrappers, applied tile by tile."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.data.draws import member_keys
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import in_blocks
from isopleth.downscaling.base import DownscalingModel
from isopleth.downscaling.baselines.ridge import first_guess
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.lattice import Lattice, Tile, fill_gaps, in_tiles
from isopleth.downscaling.methods.conditioned import Conditioned
from isopleth.downscaling.methods.correction import NoiseEnsemble, Regression
from isopleth.downscaling.methods.tiles import Problem, Tiles
from isopleth.downscaling.methods.wrappers import wrap
from isopleth.downscaling.networks.conservation import area_shares
from isopleth.downscaling.networks.members import REMEMBERED_STEPS
from isopleth.downscaling.networks.noise import period_of
from isopleth.downscaling.training_domain import CardLayout, TrainingDomain
from isopleth.model.method import Method, RandomGenerator
from isopleth.model.predictor import Inputs

UNKNOWN = 1e30  # stands for NaN among the weights, which are compared and averaged


def build_method(problem: Problem) -> Method[Tiles]:
    """The untrained method that a card describes."""
    if problem.card.learning != "correction":
        return Conditioned(problem)
    if problem.card.ensemble:
        return NoiseEnsemble(problem)
    return Regression(problem)


def member_streams(inputs: Inputs, step: int | None, steps: int) -> Tensor:
    """A `RandomGenerator`'s keys (time, step, member): of each time, and of those before it, `steps` in all."""
    times = [inputs.calendar.shift(inputs.times, step or 1, -count) for count in range(steps)]
    return torch.from_numpy(member_keys(inputs.seed, inputs.members or [0], np.stack(times, 1)))


class Downscaler(DownscalingModel):
    """`method` is what learns, and `wrapped` is the same with all that is done round it.

    The method's `network` may state a `margin` of blocks that it reads, a `halo` and a `stride` for tiles, and that it
    is `tied_to_grid` or needs the `whole_domain` at once.
    """

    terrain: Tensor  # (field, *domain.shape)
    relief_centre: Tensor  # (2 × field, 1, 1), of what `relief` gives
    relief_scale: Tensor
    known: Tensor  # (channel, y, x) on the canvas: where there was ever a target
    error: Tensor  # (channel, 1, 1): each channel's unit in the loss, as a fraction of its scale

    def __init__(self, card: DownscalingCard) -> None:
        super().__init__(card)
        self.layout = CardLayout(card)
        self.lattice = self.layout.lattice
        self.guess = first_guess(self.layout, card.start, card.patterns)
        problem = Problem(card, self.lattice, self.guess)
        self.method = build_method(problem)
        self.wrapped = wrap(self.method, problem)
        self.draws = self.method.draws
        self.margin = max(self.guess.margin, self._stated("margin", 0))
        local = self.guess.regression is not None or card.patterns or card.at_stations
        self.card = card.changed(tied_to_grid=bool(local or self._stated("tied_to_grid", False)))

        outputs = len(card.channels)
        statics = len(card.inputs["terrain"])
        self.register_buffer("terrain", torch.zeros(statics, *self.lattice.domain.shape))
        self.register_buffer("relief_centre", torch.zeros(2 * statics, 1, 1))
        self.register_buffer("relief_scale", torch.ones(2 * statics, 1, 1))
        self.register_buffer("known", torch.ones(outputs, *self.lattice.inside.shape, dtype=torch.bool))
        self.register_buffer("error", torch.ones(outputs, 1, 1))
        for name, shape in self.layout.climate_shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    @property
    def network(self) -> nn.Module:
        return getattr(self.method, "network", self.method)

    def resumable(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """A state that lacks what is fitted before training takes that from this model."""
        whole = state.keys() >= {"known", *self.layout.climate_shapes}
        return state if whole else self.state_dict() | state

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        return super().load_state_dict(self.resumable(dict(state_dict)), *args, **options)

    def _stated(self, name: str, default: int) -> int:
        return getattr(self.network, name, default)

    @property
    def training_domain(self) -> TrainingDomain:
        def array(values: Tensor) -> np.ndarray:
            return values.float().cpu().numpy()

        source = self.guess.source
        limits = torch.stack([source.minimum, source.maximum])[:, : len(self.card.input_channels), 0, 0]
        climate = {name: array(self.get_buffer(name)) for name in self.layout.climate_shapes}
        climate = {name: np.where(values < UNKNOWN / 2, values, np.nan) for name, values in climate.items()}
        seen = self.lattice.unpad(self.known.cpu().numpy())
        return TrainingDomain(self.card, array(self.terrain), seen, array(limits), **climate)

    def relief(self, lattice: Lattice, terrain: np.ndarray) -> np.ndarray:
        """Static fields on the canvas, and then the part of each that interpolation from the blocks misses."""
        on_a_grid = terrain.ndim == 3
        fields = lattice.pad(fill_gaps(terrain.copy())) if on_a_grid else fill_gaps(lattice.pad(terrain))
        if not len(fields):
            return fields
        means = in_blocks(fields, lattice.factor).mean((-3, -1))
        means = lattice.cut(means, (0, 0), lattice.shape, self.margin)
        smooth = self.guess.interpolation(torch.from_numpy(means).to(self.error), self.margin)
        return np.concatenate([fields, fields - smooth.float().cpu().numpy()])

    def _at_home(self, lattice: Lattice) -> bool:
        return lattice.offset == self.lattice.offset and lattice.domain.matches(self.lattice.domain)

    def site(self, lattice: Lattice, terrain: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs that do not change with time, on the canvas."""
        site = {"terrain": self.relief(lattice, terrain)}
        known = self.known.cpu().numpy()
        if not self._at_home(lattice):
            known = lattice.pad(np.isfinite(terrain).all(0))
        if isinstance(self.method, Conditioned):
            site["known"] = np.array(known & lattice.inside, np.float32, ndmin=3)
        if self.card.conserve:
            site["shares"] = area_shares(lattice, known & self.guess.shared.cpu().numpy())
        return site

    def tiles(self, inputs: Mapping[str, Tensor], origins: Tensor) -> Tiles:
        """What the method reads, from a batch's tensors."""
        return Tiles(
            coarse=inputs["coarse"],
            time=inputs["time"],
            terrain=(inputs["terrain"] - self.relief_centre) / self.relief_scale,
            origins=origins,
            corners=inputs.get("corners"),
            patterns=inputs.get("patterns"),
            shares=inputs.get("shares"),
            known=inputs.get("known"),
            seeds=inputs.get("seeds"),
            guess=inputs.get("guess"),
        )

    def forward(self, tiles: Tiles, random: RandomGenerator) -> Tensor:
        """Physical fine fields (sample, channel, y, x), or members (sample, member, channel, y, x)."""
        return self.wrapped.predict(tiles, random)

    @torch.no_grad()
    def predict(self, inputs: Inputs) -> Prediction:
        lattice = self._lattice_of(inputs)
        site = self.site(lattice, inputs.extra["terrain"])
        time = self.layout.time(inputs.calendar, inputs.times, lattice.longitude)
        # In a projection, the method reads the input without the climate's change, and its start has the change.
        fields = inputs.extra.get("unchanged", inputs.fields)
        whole = self.guess.whole_field(fields)
        changed = self.guess.whole_field(inputs.fields) if "unchanged" in inputs.extra else None
        random = RandomGenerator(
            member_streams(inputs, self.card.step, REMEMBERED_STEPS).to(self.error.device)
        )

        def placed(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(self.error)

        def predict_tile(origin: Tile, shape: Tile) -> np.ndarray:
            tensors = {
                name: placed(lattice.cut(x, origin, shape, fine=True)[None]) for name, x in site.items()
            }
            tensors["time"] = placed(lattice.cut(time, origin, shape))
            tensors["corners"] = torch.tensor([origin], device=self.error.device)
            tensors["coarse"] = placed(lattice.around(fields, origin, shape, self.margin))
            tiles = self.tiles(tensors | whole, torch.tensor([origin] * len(time)))
            if changed is not None:
                coarse = placed(lattice.around(inputs.fields, origin, shape, self.margin))
                tiles = replace(
                    tiles, changed=replace(tiles, coarse=coarse, patterns=changed.get("patterns"))
                )
            with self.autocast():
                return self(tiles, random).float().cpu().numpy()

        if isinstance(self.method, NoiseEnsemble):
            self.method.generator.period = period_of(lattice)
        if self._stated("whole_domain", False):
            values = predict_tile((0, 0), lattice.shape)
        else:
            halo = self._stated("halo", 0)
            values = in_tiles(lattice, predict_tile, self.tile, halo, self._stated("stride", 1))
        if self.card.masks_unseen_cells and self._at_home(lattice):
            values[..., ~self.known.cpu().numpy()] = np.nan
        members = inputs.members if self.draws else None
        return inputs.prediction(
            self.channels, lattice.unpad(values), self.card.input_channels, members=members
        )

    def _lattice_of(self, inputs: Inputs) -> Lattice:
        if self.card.tied_to_grid:
            return self.lattice
        offset = tuple(inputs.extra["offset"].tolist())
        reach = tuple(inputs.extra["reach"].tolist())
        return Lattice(inputs.grid, self.lattice.factor, offset, reach)
