"""From `Inputs` to an analysis: all that a classical method and a trained model do alike."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.assimilation.blending import blended_tiles
from isopleth.assimilation.card import AnalysisCard
from isopleth.assimilation.context import Context
from isopleth.assimilation.networks.features import Situation
from isopleth.assimilation.networks.kriging import Kriging
from isopleth.assimilation.networks.mos_oi import MosOi
from isopleth.assimilation.networks.patches import Patches, plan_patches
from isopleth.assimilation.networks.stations import Places, sample_bilinear
from isopleth.assimilation.observations.augmentation import Augmentation
from isopleth.assimilation.observations.encoder import CLOCK, Compared, Encoder, Scene, Tiles
from isopleth.assimilation.observations.station_encoder import StationEncoder
from isopleth.assimilation.observations.table import OBSERVATION_TYPES
from isopleth.data.climatology import Cycles
from isopleth.data.domain import Points
from isopleth.data.grid import Grid, cartesian_km
from isopleth.data.heights import at_stations
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import bilinear
from isopleth.data.series import in_parts
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.model.physical import beyond_record, make_possible
from isopleth.model.predictor import Inputs
from isopleth.model.scaling import Scaling, without_autocast

CELLS_AT_ONCE = 2**14  # on a CPU, so that activations stay in its cache

Arrays = dict[str, np.ndarray]
Tensors = Mapping[str, Tensor]


def as_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}


class Analyser(nn.Module):
    """Adds an increment, in units of the background's error, to the background. Here it is that of `start`.

    Without a gridded target, only the observed channels are analysed, and the error is that against a report.
    """

    static: Tensor  # (field, y, x) in canonical units, in the order of their sorted names
    masked: Tensor  # (channel, y, x): where the backgrounds of training had gaps
    # These are (channel, 1, 1).
    error: Tensor  # the background's, standardised
    calibration: Tensor  # brings the error estimate to its size on validation data
    blind_spread: Tensor  # a further factor for it, where nothing is observed
    blind_gain: Tensor  # the share of an increment that is kept there
    analysed: Tensor
    channels: tuple[Channel, ...] = ()
    tile: int | None = None

    def __init__(self, card: AnalysisCard) -> None:
        nn.Module.__init__(self)
        self.card, self.channels = card, card.channels
        self.grid, self.history = Grid.from_json(card.grid), np.array(card.history, np.int64)
        self.cycles = Cycles(card.daily, card.seasons)
        self.scaling, channels = Scaling(self.channels), len(self.channels)
        self.register_buffer("static", torch.zeros(len(card.static), *self.grid.shape))
        self.register_buffer("masked", torch.ones(channels, *self.grid.shape, dtype=torch.bool))
        for name in ("error", "calibration", "blind_spread", "blind_gain"):
            self.register_buffer(name, torch.ones(channels, 1, 1))
        for name in card.observations.keys() - OBSERVATION_TYPES.keys():
            raise IsoplethError(f"The model reads observations of the unknown type '{name}'.")
        self.encoders: dict[str, Encoder] = {}
        for name in (name for name in OBSERVATION_TYPES if name in card.observations):
            arguments = card.observations[name], self.channels, 1 + len(self.history), card.departures
            self.encoders[name] = resolve_name(OBSERVATION_TYPES[name].encoder)(*arguments)
            self.add_module(name, self.encoders[name])
        stations = self.encoders.get("stations")
        self.reporting = [stations] if isinstance(stations, StationEncoder) else []  # a list is no submodule
        observed = [k for own in self.reporting for k in own.observer.observed]
        analysed = [card.target or k in observed for k in range(channels)]
        self.register_buffer("analysed", torch.tensor(analysed)[:, None, None], persistent=False)

        self.shape: dict[str, Any] = {"channels": channels, "context": len(card.static) + CLOCK}
        self.shape |= {"predictors": sum(e.predictors for e in self.encoders.values()), "observed": observed}
        self.start: MosOi | Kriging | None = None
        if card.start is not None and card.target:
            self.start = MosOi(**self.shape, shape=self.grid.shape, periodic=self.grid.periodic, **card.start)
        elif card.start is not None:
            self.start = Kriging(**self.shape, **card.start)
        self.solvers = ["start"] * (self.start is not None)  # the submodules that interpolate stations
        self.pointwise = not card.target  # it gives values at any place, and not only maps
        self._context: Context | None = None

    def standardised(self, inputs: Tensors) -> Tensor:
        """The background and the earlier ones, (batch, time, channel, y, x)."""
        return self.scaling(torch.cat([inputs["background"][:, None], inputs["earlier"]], 1))

    def situation(self, inputs: Tensors) -> Situation:
        state, context = self.scaling(inputs["background"]), inputs["context"]
        tendency = (state - self.scaling(inputs["previous"] if self.card.tendency else state + torch.nan)) * (
            self.scaling.scale / self.scaling.step_scale
        )
        images = [encoder for encoder in self.encoders.values() if encoder.predictors]
        known = tendency.isfinite().flatten(1).any(1)
        seen = torch.stack([torch.zeros_like(known), *(encoder.seen(inputs) for encoder in images)]).any(0)
        terrain = torch.zeros_like(context[:, :1])
        for k, (name, (mean, std)) in enumerate(sorted(self.card.static.items())):
            if name == "orog":
                terrain = (context[:, k : k + 1] * std + mean) / 1000
        return Situation(
            *(state.nan_to_num(), tendency.nan_to_num(), context),
            [maps for encoder in images for maps in encoder.linear(inputs)],
            *(torch.stack([known, seen], 1), terrain, inputs["position"], inputs["cell"]),
            self.reporting[0].points(inputs) if self.reporting else None,
        )

    def plans(self, solver: str, inputs: Tensors) -> list[Patches | None]:
        return [Patches.among(inputs, f"{solver}{k}") for k in range(len(getattr(self, solver).groups))]

    def solve(self, solver: str, inputs: Tensors, spread: bool = True) -> tuple[Tensor, Tensor | None]:
        """What a classical method, or a network of the same form, makes of a batch."""
        places = []
        if self.pointwise and "site_cell" in inputs:
            places = [Places(*(inputs[f"site_{name}"] for name in Places._fields))]
        with without_autocast(self.error):
            return getattr(self, solver)(self.situation(inputs), self.plans(solver, inputs), spread, *places)

    def increments(self, inputs: Tensors) -> tuple[Tensor, Tensor | None]:
        return self.solve("start", inputs)

    def corrections(self, inputs: Tensors) -> tuple[Tensor, Tensor | None]:
        """The increment and the analysis's error, calibrated, in background errors.

        They are maps; or (batch, channel, 1, place) if the batch has places, as `site_*`.
        """
        increment, spread = self.increments(inputs)
        present = {name: x[:, :, :1] if name == "station_trust" else x for name, x in inputs.items()}
        ever, now = (
            torch.stack([encoder.seen(own) for encoder in self.encoders.values()]).any(0)[:, None, None, None]
            for own in (inputs, present)
        )
        increment = increment * (torch.where(ever, 1, self.blind_gain) * self.analysed)
        if spread is not None:
            spread = self.with_doubt(
                spread * self.calibration * torch.where(now, 1, self.blind_spread), inputs
            )
        if self.pointwise or "site_cell" not in inputs:
            return increment, spread

        def sampled(maps: Tensor) -> Tensor:
            return sample_bilinear(maps.permute(0, 2, 3, 1), inputs["site_cell"]).mT[:, :, None]

        return sampled(increment), None if spread is None else sampled(spread)

    def with_doubt(self, spread: Tensor, inputs: Tensors) -> Tensor:
        """For a method whose error estimate does not follow the reports' errors by itself."""
        return spread

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensor | None]:
        """The standardised analysis, and its error in background errors if the method estimates one."""
        increment, spread = self.corrections(inputs)
        return self.scaling(inputs["background"]).nan_to_num() + increment * self.error, spread

    def context(self, grid: Grid, extra: Mapping[str, np.ndarray]) -> Context:
        """Its own static fields on its own grid; on another, those in `extra`."""
        if self._context is None or self._context.grid is not grid:
            own = dict(zip(sorted(self.card.static), self.static.cpu().numpy(), strict=True))
            static = own if grid.matches(self.grid) else extra
            self._context = Context(grid, static, self.card.static, self.cycles)
        return self._context

    def planned(self, arrays: Arrays) -> Arrays:
        """A batch's arrays, with the patches of its local solves."""
        at, plans = arrays.get("site_cell") if self.pointwise else None, Arrays()
        for name in self.solvers:
            solver = getattr(self, name)
            for k, group in enumerate(solver.groups):
                present = arrays["station_trust"][..., group].max((2, 3)) > 0
                where = arrays["position"], arrays["station_position"], present
                plans |= plan_patches(f"{name}{k}", *where, solver.stations_per_solve, at)
        return arrays | plans

    def on_device(self, inputs: Tensors) -> dict[str, Tensor]:
        """Inputs where the model is, and in its precision."""
        like = self.error
        return {
            name: x.to(like) if x.is_floating_point() else x.to(like.device) for name, x in inputs.items()
        }

    def _compare(self, inputs: Inputs) -> tuple[dict[str, Compared], np.ndarray, Arrays]:
        """The observations beside the backgrounds, each analysis's slots (time, 1 + history), and its maps.

        An earlier background that is also one of the present ones is compared with its observations only once.
        """
        background = np.asarray(inputs.fields, np.float32)
        maps = {"background": background}
        for name, lags in (("earlier", self.history.shape), ("previous", ())):
            given = inputs.extra.get(name, np.nan) if all(lags) else np.nan
            maps[name] = np.broadcast_to(np.float32(given), (len(background), *lags, *background.shape[1:]))
        times, fields, earlier = inputs.times.tolist(), list(background), maps["earlier"]
        slot_at = {time: slot for slot, time in enumerate(times)}
        slots = np.arange(len(times))[:, None].repeat(1 + len(self.history), 1)
        for (k, lag), time in np.ndenumerate(inputs.times[:, None] - self.history):
            if time not in slot_at or earlier[k, lag].tobytes() != fields[slot_at[time]].tobytes():
                slot_at[time] = len(times)
                times.append(time)
                fields.append(earlier[k, lag])
            slots[k, 1 + lag] = slot_at[time]
        scene = Scene(np.array(times), np.stack(fields), inputs.grid, self.height(inputs))
        observations = {} if self.card.control else inputs.observations
        return (
            {name: e.compare(observations.get(name), scene) for name, e in self.encoders.items()},
            slots,
            maps,
        )

    def _batches(
        self, inputs: Inputs, compared: Sequence[Compared], slots: np.ndarray, maps: Arrays
    ) -> Iterator[tuple[slice, Any, Arrays]]:
        """Some of the times, a tile, and their arrays."""
        context = self.context(inputs.grid, inputs.extra)
        for part in blended_tiles(inputs.grid, self.tile):
            most = CELLS_AT_ONCE if self.error.is_cpu else maps["background"].size
            for some in in_parts(np.arange(len(slots)), part.weight.size, most):
                origins = np.tile(part.origin, (len(some), 1))
                arrays = {name: part.cut(fields[some]) for name, fields in maps.items()}
                arrays |= context.tiles(inputs.times[some], inputs.calendar, origins, part.shape)
                for own in compared:
                    arrays |= own.tiles(Tiles(slots[some], origins, part.shape, [Augmentation()] * len(some)))
                yield slice(some[0], some[-1] + 1), part, arrays

    @torch.no_grad()
    def _analyse(self, inputs: Inputs, sites: Points | None = None) -> tuple[Prediction, np.ndarray]:
        """On the grid; and at any sites, the increments and their errors as (2, time, channel, site)."""
        compared, slots, maps = self._compare(inputs)
        grid, background = inputs.grid, maps["background"]
        sums, at_sites = Arrays(), np.zeros((2, *background.shape[:2], len(sites.station) if sites else 0))
        for some, part, arrays in self._batches(inputs, list(compared.values()), slots, maps):
            state, spread = self(self.on_device(as_tensors(self.planned(arrays))))
            outputs = {"mean": self.scaling.restore(state)}
            if spread is not None:
                spread = torch.where(self.analysed, spread * self.error * self.scaling.scale, torch.nan)
                outputs["spread"] = torch.where(self.scaling.rain, spread * (1 + outputs["mean"]), spread)
            for name, values in outputs.items():
                total = sums[name] = sums[name] if name in sums else 0 * background
                part.add(total[some], values.float().cpu().numpy())
            if sites and len((held := part.holds(grid, sites))[0]):
                places = _places(held[1], sites, held[0], grid, self.height(inputs))
                arrays |= {name: x[None].repeat(len(state), 0) for name, x in places.items()}
                there = self.corrections(self.on_device(as_tensors(self.planned(arrays))))
                physical = torch.stack([x for x in there if x is not None]) * self.error * self.scaling.scale
                at_sites[:, some, :, held[0]] += physical[:, :, :, 0].cpu().numpy() * held[2]
        counts = {self.encoders[name].counted: found.count(len(slots)) for name, found in compared.items()}
        found = inputs.prediction(self.channels, sums["mean"], spread=sums.get("spread"), counts=counts)
        for name, own in compared.items():
            self.encoders[name].record(own, inputs.times, found.mean() - background)
        return found, at_sites

    def predict(self, inputs: Inputs) -> Prediction:
        """Analyses and their errors. The earlier backgrounds that `extra` lacks count as missing."""
        return self._analyse(inputs)[0]

    def predict_at(self, inputs: Inputs, sites: Points) -> Prediction:
        """The spread of an observed channel is the expected difference from a report at the site."""
        return make_possible(self._at_sites(inputs, sites), beyond_record(inputs.fields, self.channels))

    def _at_sites(self, inputs: Inputs, sites: Points) -> Prediction:
        found, (increment, spread) = self._analyse(inputs, sites if self.pointwise else None)
        where = self.channels, inputs.grid, self.height(inputs), sites
        if self.pointwise:
            values = at_stations(inputs.fields, *where) + increment
            spread = np.where(self.analysed[:, 0].cpu().numpy(), spread + 0 * values, np.nan)
            return replace(found, domain=sites, values=values, spread=spread)
        values = at_stations(found.values, *where)
        if found.spread is None:
            return replace(found, domain=sites, values=values)
        spread = bilinear(inputs.grid, sites)(found.spread) + 0 * values
        for observer in (own.observer for own in self.reporting if self.card.target):
            spread[..., observer.observed, :] = np.hypot(
                spread[..., observer.observed, :], observer.site_error()[:, None]
            )
        return replace(found, domain=sites, values=values, spread=spread)

    def height(self, inputs: Inputs) -> np.ndarray | None:
        return self.context(inputs.grid, inputs.extra).orog

    def notes(self) -> dict[str, Any]:
        return {key: note for encoder in self.encoders.values() for key, note in encoder.notes().items()}


def _places(
    cell: np.ndarray, sites: Points, chosen: np.ndarray, grid: Grid, orog: np.ndarray | None
) -> Arrays:
    """A site with no height lies on the grid's terrain."""
    terrain = np.full(len(chosen), np.nan) if orog is None else bilinear(grid, sites)(orog)[chosen]
    metres = np.where(np.isnan(sites.height[chosen]), terrain, sites.height[chosen])
    height = np.stack([metres + 0 * terrain, metres - terrain], -1)
    position = cartesian_km(sites.latitude[chosen], sites.longitude[chosen])
    return {"site_cell": cell, "site_position": position, "site_height": np.nan_to_num(height) / 1000}
