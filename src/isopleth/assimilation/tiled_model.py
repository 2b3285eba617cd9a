"""An analysis of the grid, made tile by tile by a method in its wrappers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from isopleth.assimilation.analyser import Arrays, Evidence, Tensors, as_tensors
from isopleth.assimilation.blending import Tile, blended_tiles
from isopleth.assimilation.card import AnalysisCard
from isopleth.assimilation.methods import wrappers
from isopleth.assimilation.methods.classical import Interpolation
from isopleth.assimilation.methods.gaussian_kriging import GaussianKriging
from isopleth.assimilation.methods.learned import ImageMethod, PointMethod
from isopleth.assimilation.methods.mos_oi import MosOi
from isopleth.assimilation.methods.tiles import NO_DRAWS, TileBatch, increment_and_spread
from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.networks.patches import plan_patches
from isopleth.assimilation.networks.stations import sample_bilinear
from isopleth.assimilation.observations.encoder import CLOCK
from isopleth.config.assimilate import AssimilationNetwork
from isopleth.data.domain import Points
from isopleth.data.grid import Grid, cartesian_km
from isopleth.data.heights import at_stations
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import bilinear
from isopleth.data.series import in_parts
from isopleth.model.method import Wrapped
from isopleth.model.physical import beyond_record, make_possible
from isopleth.model.predictor import Inputs

CELLS_AT_ONCE = 2**14  # on a CPU, so that activations stay in its cache


class TiledModel(AnalysisModel):
    """A classical method; or a network that corrects the background, or a classical `start`'s analysis."""

    # These are (channel, 1, 1).
    calibration: Tensor  # brings the error estimate to its size on validation data
    blind_spread: Tensor  # a further factor for it, where nothing is observed
    blind_gain: Tensor  # the fraction of an increment that is kept there
    left: Tensor  # the error that the start leaves, in background errors
    analysed: Tensor

    def __init__(self, card: AnalysisCard) -> None:
        super().__init__(card)
        count = len(card.channels)
        for name in ("calibration", "blind_spread", "blind_gain"):
            self.register_buffer(name, torch.ones(count, 1, 1))
        analysed = [card.target or k in self.observed for k in range(count)]
        self.register_buffer("analysed", torch.tensor(analysed)[:, None, None], persistent=False)
        corrects_start = card.start is not None and card.network is not None
        self.register_buffer("left", torch.ones(count, 1, 1), persistent=corrects_start)
        # Whether it gives values at any place, and not only maps.
        self.pointwise = not card.target and (card.network is None or card.kriging is not None)
        self.solvers: dict[str, Any] = {}  # the parts that interpolate stations, by the name of their patches
        self.start = self._classical_start()
        # The weights lie in `start` and `network`. The method and its wrappers only refer to them.
        self.method = wrappers.Standardised(self._calibrated_method(), self)

    def _solver_shape(self) -> dict[str, Any]:
        return {
            "channels": len(self.channels),
            "context": len(self.card.static) + CLOCK,
            "predictors": sum(encoder.predictors for encoder in self.encoders.values()),
            "observed": self.observed,
        }

    def _classical_start(self) -> MosOi | GaussianKriging | None:
        if self.card.start is None:
            return None
        settings = self._solver_shape() | self.card.start
        if self.card.target:
            self.solvers["start"] = MosOi(shape=self.grid.shape, periodic=self.grid.periodic, **settings)
        else:
            self.solvers["start"] = GaussianKriging(**settings)
        return self.solvers["start"].requires_grad_(False)

    def _calibrated_method(self) -> Wrapped[TileBatch]:
        card = self.card
        if card.network is None:
            assert self.start is not None
            return wrappers.Calibrated(Interpolation(self, self.start, "start", self.pointwise), self)
        settings = TypeAdapter[AssimilationNetwork](AssimilationNetwork).validate_python(card.network)
        if card.kriging is not None:
            kriging = GaussianKriging(**self._solver_shape(), **card.kriging, **settings.arguments())
            self.solvers["network"] = kriging
            self.network: torch.nn.Module = kriging
            return wrappers.Calibrated(Interpolation(self, kriging, "network", at_places=True), self)

        learned = PointMethod(self, settings) if settings.reads_points else ImageMethod(self, settings)
        self.network = learned.network
        if settings.reads_points:
            self.solvers["network"] = learned.network
        method: Wrapped[TileBatch] = learned
        if self.start is not None:
            start = Interpolation(self, self.start, "start", at_places=False)
            method = wrappers.ClassicalStart(method, self, start, scales_increment=not settings.reads_points)
        return wrappers.FollowingReportErrors(wrappers.Calibrated(method, self), self)

    def corrections(self, inputs: Tensors) -> tuple[Tensor, Tensor | None]:
        """The increment and the analysis's error, calibrated, in background errors.

        They are maps; or (batch, channel, 1, place) if the batch has places, as `site_*`.
        """
        prediction = self.method.predict(TileBatch(inputs), NO_DRAWS)
        if "site_cell" in inputs and not self.pointwise:
            sampled = sample_bilinear(prediction.flatten(1, 2).permute(0, 2, 3, 1), inputs["site_cell"])
            prediction = sampled.mT.unflatten(1, prediction.shape[1:3])[..., None, :]
        return increment_and_spread(prediction)

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensor | None]:
        """The standardised analysis, and its error in background errors if the method estimates one."""
        increment, spread = self.corrections(inputs)
        return self.scaling(inputs["background"]).nan_to_num() + increment * self.error, spread

    def planned(self, arrays: Arrays) -> Arrays:
        """A batch's arrays, with the patches of its local solves."""
        places = arrays.get("site_cell") if self.pointwise else None
        plans = Arrays()
        for name, solver in self.solvers.items():
            for k, group in enumerate(solver.groups):
                present = arrays["station_inverse_error"][..., group].max((2, 3)) > 0
                positions = arrays["position"], arrays["station_position"]
                plans |= plan_patches(f"{name}{k}", *positions, present, solver.stations_per_solve, places)
        return arrays | plans

    def _ready(self, arrays: Arrays) -> Tensors:
        return self.on_device(as_tensors(self.planned(arrays)))

    def _batches(self, inputs: Inputs, evidence: Evidence) -> Iterator[tuple[slice, Tile, Arrays]]:
        """Some of the times, a tile, and their arrays."""
        context = self.context(inputs.grid, inputs.extra)
        most = CELLS_AT_ONCE if self.error.is_cpu else inputs.fields.size
        for tile in blended_tiles(inputs.grid, self.tile):
            for analyses in in_parts(np.arange(len(inputs.times)), tile.weight.size, most):
                origins = np.tile(tile.origin, (len(analyses), 1))
                arrays = {name: tile.cut(fields[analyses]) for name, fields in evidence.backgrounds.items()}
                arrays |= context.tiles(inputs.times[analyses], inputs.calendar, origins, tile.shape)
                arrays |= evidence.observation_arrays(analyses, origins, tile.shape)
                yield slice(analyses[0], analyses[-1] + 1), tile, arrays

    @torch.no_grad()
    def _on_grid(self, inputs: Inputs, evidence: Evidence) -> Prediction:
        physical = wrappers.InPhysicalUnits(self.method, self)
        background = evidence.backgrounds["background"]
        sums: list[np.ndarray] = []  # the analysis, and any spread
        for analyses, tile, arrays in self._batches(inputs, evidence):
            with self.autocast():
                prediction = physical.predict(TileBatch(self._ready(arrays)), NO_DRAWS).float().cpu().numpy()
            sums = sums or [0 * background for _ in range(prediction.shape[1])]
            for k, total in enumerate(sums):
                tile.add(total[analyses], prediction[:, k])
        spread = sums[1] if len(sums) > 1 else None
        analysis = inputs.prediction(self.channels, sums[0], spread=spread, counts=self.counts(evidence))
        self.record(evidence, analysis.mean() - background)
        return analysis

    @torch.no_grad()
    def _corrections_at(self, inputs: Inputs, evidence: Evidence, sites: Points) -> np.ndarray:
        """Of a pointwise method: the increments and their errors, (2, time, channel, site) in physical units."""
        sums = np.zeros((2, *inputs.fields.shape[:2], len(sites.station)))
        for analyses, tile, arrays in self._batches(inputs, evidence):
            held, cell, weight = tile.holds(inputs.grid, sites)
            if not len(held):
                continue
            for name, column in _places(cell, sites, held, inputs.grid, self.height(inputs)).items():
                arrays[name] = column[None].repeat(len(arrays["background"]), 0)
            prediction = self.method.predict(TileBatch(self._ready(arrays)), NO_DRAWS)
            physical = prediction.transpose(0, 1) * self.error * self.scaling.scale
            sums[:, analyses, :, held] += physical[:, :, :, 0].cpu().numpy() * weight
        return sums

    def predict(self, inputs: Inputs) -> Prediction:
        """Analyses and their errors. The earlier backgrounds that `extra` lacks count as missing."""
        return self._on_grid(inputs, self.evidence(inputs))

    def predict_at(self, inputs: Inputs, sites: Points) -> Prediction:
        """The spread of an observed channel is the expected difference from a report at the site."""
        evidence = self.evidence(inputs)
        on_grid = self._on_grid(inputs, evidence)
        orog = self.height(inputs)
        spread = None
        if self.pointwise:
            increment, spread = self._corrections_at(inputs, evidence, sites)
            values = at_stations(inputs.fields, self.channels, inputs.grid, orog, sites) + increment
            spread = np.where(self.analysed[:, 0].cpu().numpy(), spread + 0 * values, np.nan)
        else:
            values = at_stations(on_grid.values, self.channels, inputs.grid, orog, sites)
            if on_grid.spread is not None:
                spread = self._with_site_error(bilinear(inputs.grid, sites)(on_grid.spread) + 0 * values)
        at_sites = replace(on_grid, domain=sites, values=values, spread=spread)
        return make_possible(at_sites, beyond_record(inputs.fields, self.channels))

    def _with_site_error(self, spread: np.ndarray) -> np.ndarray:
        """A spread that was learnt against a gridded target lacks what a cell cannot represent."""
        if self.card.target and self.reporting:
            site_error = self.reporting[0].observer.site_error()[:, None]
            spread[..., self.observed, :] = np.hypot(spread[..., self.observed, :], site_error)
        return spread


def _places(
    cell: np.ndarray, sites: Points, chosen: np.ndarray, grid: Grid, orog: np.ndarray | None
) -> Arrays:
    """Some sites as a batch holds them. One with no height lies on the grid's terrain."""
    terrain = np.full(len(chosen), np.nan) if orog is None else bilinear(grid, sites)(orog)[chosen]
    metres = np.where(np.isnan(sites.height[chosen]), terrain, sites.height[chosen])
    height = np.stack([metres + 0 * terrain, metres - terrain], -1)
    position = cartesian_km(sites.latitude[chosen], sites.longitude[chosen])
    return {"site_cell": cell, "site_position": position, "site_height": np.nan_to_num(height) / 1000}
