"""A downscaler: a first guess, a network's correction to it, and perhaps conservation."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from isopleth.config.downscale import DownscaleNetwork
from isopleth.data.draws import member_keys
from isopleth.data.grid import Grid
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import in_blocks
from isopleth.data.variables import channels_from_json
from isopleth.downscaling.base import DownscalingModel
from isopleth.downscaling.baselines.ridge import first_guess
from isopleth.downscaling.data import source_of
from isopleth.downscaling.lattice import Lattice, Tile, fill_gaps, in_tiles
from isopleth.downscaling.networks.cells import CellIndex, side_by_side, trim
from isopleth.downscaling.networks.conservation import area_shares, conserve
from isopleth.downscaling.networks.members import LAYERS, REMEMBERED_STEPS, Generator
from isopleth.downscaling.training_domain import CardLayout, Experience
from isopleth.errors import IsoplethError
from isopleth.model.predictor import Inputs
from isopleth.model.saved import build_network

UNKNOWN = 1e30  # stands for NaN among the weights, which are compared and averaged


class Downscaler(DownscalingModel):
    """The network reads and writes anomalies of about unit size; the buffers say how large they really are.

    `detail_centre`, `detail_scale` and `error_scale` are (cell, 1, channel, fine cell) after a local
    regression, and otherwise one number a channel, which holds on any grid.
    """

    terrain: Tensor
    relief_centre: Tensor
    relief_scale: Tensor
    known: Tensor
    detail_centre: Tensor
    detail_scale: Tensor
    error_scale: Tensor
    trust: Tensor  # the share of each channel's correction that is used
    error: Tensor  # each channel's unit in the loss, as a share of its scale

    def __init__(self, card: dict[str, Any]) -> None:
        super().__init__(card)
        self.layout = layout = CardLayout(card)
        self.lattice = lattice = layout.lattice
        self.guess = guess = first_guess(layout, card["start"], card["patterns"])
        inputs, outputs, statics = (
            len(guess.source.channels),
            len(self.channels),
            len(card["inputs"]["terrain"]),
        )
        self.local, self.draws = guess.regression is not None, card["ensemble"]
        self.layers, self.custom = LAYERS if self.draws else 1, card["network"]["name"] == "custom"
        more = {"layers": self.layers, "patterns": card["patterns"] * len(layout.steps)}
        self.network = build_network(
            TypeAdapter(DownscaleNetwork).validate_python(card["network"]),
            inputs=inputs,
            statics=2 * statics,
            factor=lattice.factor,
            shape=lattice.shape,
            **({"outputs": outputs * self.layers} if self.custom else {"outputs": outputs} | more),
        )
        self.margin = max(guess.margin, self._stated("margin", 0))
        tied = (
            self.local or card["patterns"] or "station" in card["grid"] or self._stated("tied_to_grid", False)
        )
        self.card = card | {"tied_to_grid": bool(tied)}
        self.generator = Generator(guess, lattice, card["conserve"], self.local) if self.draws else None

        self.register_buffer("terrain", torch.zeros(statics, *lattice.domain.shape))
        self.register_buffer("relief_centre", torch.zeros(2 * statics, 1, 1))
        self.register_buffer("relief_scale", torch.ones(2 * statics, 1, 1))
        self.register_buffer("known", torch.ones(outputs, *lattice.inside.shape, dtype=torch.bool))
        self.register_buffer("error", torch.ones(outputs, 1, 1))
        local = (lattice.longitude.size, 1, outputs, lattice.factor**2) if self.local else (outputs, 1, 1)
        for name in ("detail_centre", "detail_scale", "error_scale"):
            self.register_buffer(name, torch.ones(local))
        self.format1 = card["layout"] == 1
        if not self.format1:
            self.register_buffer("trust", torch.ones(outputs, 1, 1))
            self.register_buffer("climate", torch.zeros(2, 12, len(layout.inputs), *layout.source.shape))
            self.register_buffer("extremes", torch.zeros(2, len(layout.inputs), *layout.source.shape))

    @staticmethod
    def migrated(card: dict[str, Any]) -> dict[str, Any]:
        if card["format"] > 1:
            return card
        lattice = Lattice(Grid.from_json(card["grid"]), card["factor"], tuple(card["offset"]))
        by_area = card["conserve"] or any(
            channel.rain for channel in channels_from_json(card["input_channels"])
        )
        source = source_of(Grid.from_json(card["input_grid"]), lattice, by_area)
        own = {"own_weights": "all"} if card["network"]["name"] == "stencil" else {}
        return card | {
            **{"layout": 1, "reach": [0, 0, 0, 0], "neighbours": [], "patterns": 0, "whole_field": False},
            **{"ensemble": False, "daily": True, "weeks": [], "shift": 0},
            "input_grid": source.to_json(),
            "network": card["network"] | own,
        }

    def resumable(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint of format 1 gives its network's weights. All that is fitted before training is this model's."""
        if self.format1 or "climate" in state:
            return state
        return self.state_dict() | {name: state[name] for name in state if name.startswith("network.")}

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        return super().load_state_dict(self.resumable(dict(state_dict)), *args, **options)

    def _stated(self, name: str, default: int) -> int:
        return getattr(self.network, name, default)

    @property
    def experience(self) -> Experience:
        source, count = self.guess.source, len(self.layout.inputs)
        limits = torch.stack([source.minimum, source.maximum])[:, :count, 0, 0]
        climate = () if self.format1 else (self.get_buffer("climate"), self.get_buffer("extremes"))
        terrain, *rest = (values.float().cpu().numpy() for values in (self.terrain, limits, *climate))
        rest = [np.where(values < UNKNOWN / 2, values, np.nan) for values in rest]
        return Experience(self.card, terrain, self.lattice.unpad(self.known.cpu().numpy()), *rest)

    def relief(self, lattice: Lattice, terrain: np.ndarray) -> np.ndarray:
        """Static fields on the canvas, and then the part of each that interpolation from the blocks misses."""
        fields = (
            lattice.pad(fill_gaps(terrain.copy())) if terrain.ndim == 3 else fill_gaps(lattice.pad(terrain))
        )
        if not len(fields):
            return fields
        means = lattice.cut(
            in_blocks(fields, lattice.factor).mean((-3, -1)), (0, 0), lattice.shape, self.margin
        )
        smooth = self.guess.interpolation(torch.from_numpy(means).to(self.error), self.margin)
        return np.concatenate([fields, fields - smooth.float().cpu().numpy()])

    def _at_home(self, lattice: Lattice) -> bool:
        return lattice.offset == self.lattice.offset and lattice.domain.matches(self.lattice.domain)

    def site(self, lattice: Lattice, terrain: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs that do not change with time, on the canvas."""
        site = {"terrain": self.relief(lattice, terrain)}
        if self.card["conserve"]:
            known = (
                self.known.cpu().numpy()
                if self._at_home(lattice)
                else lattice.pad(np.isfinite(terrain).all(0))
            )
            site["shares"] = area_shares(lattice, known & self.guess.shared.cpu().numpy())
        return site

    def wanted(self, coarse: Tensor) -> Tensor:
        """Each target's value in the input, if it has one, on the blocks."""
        return side_by_side(trim(coarse, self.margin).index_select(-3, self.guess.twins))

    def latent(self, standard: Tensor, coarse: Tensor) -> Tensor:
        """Standardised fields in the units in which the network corrects them."""
        return (
            self.generator.latent(standard, self.guess.target, self.wanted(coarse))
            if self.generator
            else standard
        )

    def detail(self, guess: Tensor) -> Tensor:
        """The guess without its block means, where the input itself tells those."""
        factor = self.lattice.factor
        if factor == 1 and not self.format1:
            return guess
        blocks = guess.unflatten(-1, (-1, factor)).unflatten(-3, (-1, factor))
        means = blocks.mean((-3, -1), keepdim=True)
        return (blocks - (means if self.format1 else means * self.guess.shared[..., None, None])).reshape(
            guess.shape
        )

    def forward(self, inputs: Mapping[str, Tensor], origins: Tensor) -> Tensor:
        """Standardised fine fields; of an ensemble, physical members (sample, member, channel, y, x).

        It reads physical `coarse` fields with a margin, `time` and the site's fields. In a changed climate the
        network reads `coarse` without the change, which `changed` and `changed_guess` then bring in.
        """
        coarse, time, device = inputs["coarse"], inputs["time"], inputs["coarse"].device.type
        place = CellIndex(inputs.get("corners"), (time.shape[2], time.shape[3]), self.lattice.shape)
        exactly = partial(torch.autocast, "cpu" if device == "meta" else device, enabled=False)
        with exactly():  # 16 bits cannot hold a pressure's detail
            guess = self.latent(inputs["guess"] if "guess" in inputs else self.guess(inputs), coarse)
        sizes = self.detail_centre, self.detail_scale, self.error_scale
        centre, scale, error = (
            place.field(size, self.lattice.factor) if self.local else size for size in sizes
        )
        terrain = (inputs["terrain"] - self.relief_centre) / self.relief_scale
        read = trim(coarse, self.margin - self._stated("margin", 0))
        standard = self.guess.source(read)
        correction = self.network(
            coarse=self.generator.read(read, standard) if self.generator else standard,
            contrast=self.generator.contrast if self.generator else self.guess.contrast,
            detail=(self.detail(guess) - centre) / scale,
            terrain=terrain.expand(len(coarse), -1, -1, -1),
            time=time,
            origins=origins,
            seeds=inputs.get("seeds"),
            **({} if self.custom else {"place": place, "patterns": inputs.get("patterns")}),
        )
        if correction.shape != (needed := (len(guess), self.layers * guess.shape[1], *guess.shape[2:])):
            raise IsoplethError(
                f"The network gave shape {tuple(correction.shape)}, where {needed} is needed."
            )
        if "changed" in inputs:
            guess = self.latent(inputs["changed_guess"], coarse := inputs["changed"])
        scaling = self.guess.target
        if self.generator:
            with exactly():
                errors = self.generator.errors(
                    correction.to(guess.dtype).unflatten(1, (LAYERS, -1)), place, inputs
                )
                latent = torch.addcmul(guess[:, None], errors, error.unsqueeze(-4))
                return self.generator(latent, scaling, self.wanted(coarse), inputs.get("shares"))
        standard = guess + correction * (error if self.format1 else error * self.trust)
        if not self.card["conserve"]:
            return standard
        return scaling(
            conserve(scaling.restore(standard), self.wanted(coarse), inputs["shares"], scaling.rain)
        )

    @torch.no_grad()
    def predict(self, inputs: Inputs) -> Prediction:
        lattice, changed = self.lattice, "unchanged" in inputs.extra
        if not self.card["tied_to_grid"]:
            offset, reach = (tuple(inputs.extra[name].tolist()) for name in ("offset", "reach"))
            lattice = Lattice(inputs.grid, lattice.factor, offset, reach)
        site, time = (
            self.site(lattice, inputs.extra["terrain"]),
            self.layout.time(inputs.calendar, inputs.times, lattice.longitude),
        )
        fields = inputs.extra.get("unchanged", inputs.fields)
        whole, changed_whole = (
            self.guess.whole_field(fields),
            self.guess.whole_field(inputs.fields) if changed else {},
        )
        if self.draws:
            whole["keys"] = torch.from_numpy(self.keys(inputs, REMEMBERED_STEPS)).to(self.error.device)

        def placed(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(self.error)

        def predict_tile(origin: Tile, shape: Tile) -> np.ndarray:
            tiles = {
                name: placed(lattice.cut(field, origin, shape, fine=True)[None])
                for name, field in site.items()
            }
            tiles["time"] = placed(lattice.cut(time, origin, shape))
            tiles["corners"] = torch.tensor([origin], device=self.error.device)
            if changed:
                actual = placed(lattice.around(inputs.fields, origin, shape, self.margin))
                tiles |= {
                    "changed": actual,
                    "changed_guess": self.guess(tiles | changed_whole | {"coarse": actual}),
                }
            tiles["coarse"] = placed(lattice.around(fields, origin, shape, self.margin))
            found = self(tiles | whole, torch.tensor([origin] * len(time)))
            return (found if self.draws else self.guess.target.restore(found)).float().cpu().numpy()

        if self.generator:
            self.generator.period = lattice.inside.shape[1] * lattice.periodic
        values = in_tiles(
            lattice, predict_tile, self.tile, self._stated("halo", 0), self._stated("stride", 1)
        )
        if self._at_home(lattice) and not self.format1:
            values[..., ~self.known.cpu().numpy()] = np.nan
        return inputs.prediction(
            self.channels, lattice.unpad(values), members=inputs.members if self.draws else None
        )

    def keys(self, inputs: Inputs, steps: int) -> np.ndarray:
        """(time, step, member): of the noise at each time, and at the steps before it."""
        assert inputs.members
        before = [
            inputs.calendar.shift(inputs.times, self.card["step"] or 1, -count) for count in range(steps)
        ]
        return member_keys(inputs.seed, inputs.members, np.stack(before, 1))
