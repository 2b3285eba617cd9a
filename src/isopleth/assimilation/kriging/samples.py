"""Training the network of an analysis from stations alone: to predict each report from the other stations'."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.assimilation.analyser import Tensors
from isopleth.assimilation.baselines.classical import ClassicalAnalysis
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.kriging.baselines import folds_of
from isopleth.assimilation.kriging.correction import BLURRED, NEAREST, surroundings
from isopleth.assimilation.kriging.estimate import Estimate
from isopleth.assimilation.kriging.fit import leave_one_out, spread_factor
from isopleth.assimilation.kriging.model import KrigingModel
from isopleth.assimilation.kriging.record import Record, read_record
from isopleth.assimilation.networks.neighbours import Surroundings
from isopleth.config.run import Run
from isopleth.data.series import in_parts, some_of
from isopleth.model.batch import Batch
from isopleth.model.losses import SMALLEST_SPREAD, Loss, Term, error_terms
from isopleth.model.neighbours import Neighbours
from isopleth.model.task import TrainingSplit

PLACES = 10  # stations that one sample predicts
THINNED = 0.1  # the fraction of training's places that lose some of their neighbours
ERROR_FACTOR = 0.15  # of `train.loss`, beside the CRPS
MOST_VALIDATION_TIMES = 512
JUDGED_REPORTS = 2**15


def gaussian_crps(error: Tensor, spread: Tensor) -> Tensor:
    z = error / spread
    return spread * (z * torch.erf(z / 2**0.5) + (2 / np.pi) ** 0.5 * torch.exp(-z * z / 2) - np.pi**-0.5)


def _crps(outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
    return gaussian_crps(
        outputs["mean"] - target, outputs["spread"].to(target.dtype).clamp(min=SMALLEST_SPREAD)
    )


def _calibrated_crps(error: np.ndarray, spread: np.ndarray) -> float:
    calibrated = spread * spread_factor(error, spread)
    return float(gaussian_crps(torch.from_numpy(error), torch.from_numpy(calibrated)).mean())


@dataclass(frozen=True)
class _Draws:
    """The random part of some samples, with a row for each of their places."""

    rank: np.ndarray  # (sample, place), from 0 to 1: which of the time's reports each is
    blur: np.ndarray | None = None
    present: np.ndarray | None = None  # (row, neighbour)


class _Variable:
    """The reports of one variable, each with the classical analysis of its place from the other stations."""

    def __init__(self, model: KrigingModel, record: Record, variable: int) -> None:
        self.observed = record.observed
        self.method = model.fitted(variable)
        self.departure = self.observed.departure[:, variable]
        self.rows = np.flatnonzero(np.isfinite(self.departure) & (self.observed.station >= 0))
        self.starts = np.searchsorted(self.observed.slot[self.rows], np.arange(len(record.times) + 1))
        self.residuals = self.method.residuals(self.observed)
        stations = self.method.stations
        self.local = self.method.local(stations, but=np.arange(len(stations)))
        self.neighbours = leave_one_out(self.observed, variable, self.rows, model.neighbours)
        if model.card.control:
            self.neighbours.taper[:] = 0

    def read(self, chosen: np.ndarray, draws: _Draws | None = None) -> tuple[Estimate, Surroundings]:
        """For some positions in `rows`."""
        rows = self.rows[chosen]
        predictors = self.observed.predictors.take(rows)
        neighbours = self.neighbours.take(chosen)
        if draws and draws.present is not None:
            neighbours = Neighbours(
                neighbours.row, neighbours.taper * draws.present[:, : neighbours.row.shape[1]]
            )
        local = self.local.take(self.observed.station[rows])
        estimate = self.method.estimate(predictors, local, self.residuals, neighbours)
        blur = draws.blur if draws else None
        return estimate, surroundings(
            self.method, predictors, estimate, self.residuals, neighbours, blur=blur
        )


class KrigingTraining:
    """A sample is some stations at one time. Its targets are their departures, (channel, member, station).

    Each member of the network learns from the stations outside its fold, in all the time before the test. It is
    validated on those of its fold, at the times of the validation split.
    """

    def __init__(self, run: Run) -> None:
        self.data = AnalysisData(run)
        config = self.data.config
        classical = ClassicalAnalysis.load(run.fitted("first_guess")).analyser
        assert isinstance(classical, KrigingModel)
        self.record = read_record(classical, self.data)
        self.model = classical.with_card(network=config.network.model_dump(mode="json"), control=run.control)
        self.model.train().requires_grad_()
        self.frozen: Sequence[nn.Module] = []
        self.ranges = self.model.scaling.ranges / self.model.error.flatten().numpy()
        self.units = (self.model.error * self.model.scaling.scale).clone()
        terms = error_terms(config.train, {"mean": ERROR_FACTOR}) | {"crps": Term(1.0, "mean", _crps)}
        self.loss = Loss(config.train, terms, self.data.channels)

        variables = [_Variable(self.model, self.record, k) for k in range(len(self.model.observed))]
        self.variables = {k: variable for k, variable in enumerate(variables) if len(variable.rows)}
        self.fold = folds_of(self.model, self.record.observed.station)
        # The fewer the stations, the sooner their places are learnt by heart.
        self.blur = max(6 / len(np.unique(self.record.observed.station)) ** 0.5, 0.4)
        validation = some_of(np.flatnonzero(self.record.in_validation), MOST_VALIDATION_TIMES)
        self.slots = {"train": np.arange(len(self.record.times)), "validation": validation}

    def size(self, split: TrainingSplit) -> int:
        return len(self.slots[split])

    def _draw(self, split: TrainingSplit, seeds: np.ndarray) -> _Draws:
        ranks = []
        blurs = []
        presents = []
        for rng in map(np.random.default_rng, seeds):
            ranks.append(rng.random(PLACES))
            blurs.append(rng.standard_normal((PLACES, 1 + NEAREST, BLURRED + 1), np.float32))
            lost = rng.random((PLACES, 1)) * (rng.random((PLACES, 1)) < THINNED)
            presents.append(rng.random((PLACES, self.model.neighbours)) >= lost)
        if split == "validation":
            return _Draws(np.stack(ranks))
        return _Draws(np.stack(ranks), self.blur * np.concatenate(blurs), np.concatenate(presents))

    def batch(self, split: TrainingSplit, indices: np.ndarray, seeds: np.ndarray) -> Batch:
        slots = self.slots[split][indices]
        draws = self._draw(split, seeds)
        members = np.arange(self.model.folds)[:, None]
        target, weight = np.zeros((2, len(slots), len(self.model.channels), len(members), PLACES), np.float32)
        station = np.full((len(slots), len(self.model.channels), PLACES), -1)
        inputs: dict[str, Tensor] = {}
        for k, variable in self.variables.items():
            first = variable.starts[slots, None]
            count = variable.starts[slots + 1, None] - first
            chosen = np.minimum(first + (draws.rank * count).astype(int), len(variable.rows) - 1)
            estimate, read = variable.read(chosen.ravel(), draws)
            classical = {"increment": estimate.increment, "spread": estimate.spread}
            parts = read._asdict() | {name: torch.from_numpy(x).float() for name, x in classical.items()}
            inputs |= {f"{name}{k}": x.unflatten(0, chosen.shape) for name, x in parts.items()}

            rows = variable.rows[chosen]
            in_fold = self.fold[rows][:, None] == members
            channel = self.model.observed[k]
            target[:, channel] = variable.departure[rows][:, None]
            weight[:, channel] = (in_fold == (split == "validation")) & (count > 0)[..., None]
            station[:, channel] = self.record.observed.station[rows]
        inputs["station"] = torch.from_numpy(station)
        origins = torch.zeros(len(slots), 2, dtype=torch.int64)
        return Batch(inputs, {"mean": torch.from_numpy(target)}, {"mean": torch.from_numpy(weight)}, origins)

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        blank = torch.zeros_like(batch.targets["mean"][:, 0])
        means = [blank] * len(self.model.channels)
        spreads = [blank + 1] * len(self.model.channels)
        for k in self.variables:
            channel = self.model.observed[k]
            means[channel], spreads[channel] = self._corrected(k, batch.inputs)
        return {"mean": torch.stack(means, 1), "spread": torch.stack(spreads, 1)}

    def _corrected(self, k: int, inputs: Tensors) -> tuple[Tensor, Tensor]:
        """The increment and the spread of a variable, (sample, member, station)."""
        read = Surroundings(*(inputs[f"{name}{k}"].flatten(0, 1) for name in Surroundings._fields))
        change, factor = (
            x.unflatten(1, (-1, PLACES)).transpose(0, 1) for x in self.model.correction(k, read)
        )
        spread = inputs[f"spread{k}"][:, None]
        return inputs[f"increment{k}"][:, None] + change, factor * spread

    def physical(self, values: Tensor) -> Tensor:
        """Departures from the background."""
        return values * self.units.to(values)

    def where(self, split: TrainingSplit, indices: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The stations are those of the first variable. The others' differ where the stations report different ones."""
        channel = self.model.observed[next(iter(self.variables))]
        station = batch.inputs["station"].numpy()[:, channel, None]
        listed = (batch.weights["mean"].numpy()[:, channel] > 0) & (
            station < len(self.data.truth.domain.weights)
        )
        return self.record.times[self.slots[split][indices]], np.where(listed, station, -1)

    @torch.no_grad()
    def calibrate(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`state`, with each variable's weights of the network chosen at the stations that its members never learnt."""
        model = copy.deepcopy(self.model).eval()
        model.load_state_dict(state)
        for k, variable in self.variables.items():
            candidates = np.flatnonzero(self.fold[variable.rows] >= 0)
            if len(candidates):
                self._choose(model, k, some_of(candidates, JUDGED_REPORTS))
            else:
                model.network_weight[k] = model.spread_weight[k] = 0
        return {name: tensor.cpu() for name, tensor in model.state_dict().items()}

    def _choose(self, model: KrigingModel, k: int, chosen: np.ndarray) -> None:
        variable = self.variables[k]
        parts = []
        for part in in_parts(chosen, 1, 2**11):
            estimate, read = variable.read(part)
            rows = variable.rows[part]
            change, factor = model.corrections(k, read)[:, self.fold[rows], np.arange(len(rows))]
            missed = variable.departure[rows] - estimate.increment
            parts.append([missed, change, estimate.spread, factor * estimate.spread])
        missed, change, classical_spread, spread = np.concatenate(parts, 1, dtype=np.float64)

        # Up to twice the least-squares weight, less its standard error over the stations, the RMSE is no worse.
        size = max(change @ change, 1e-12)
        best = missed @ change / size
        by_station = np.bincount(
            self.record.observed.station[variable.rows[chosen]], (missed - best * change) * change
        )
        harmless = np.clip(2 * (best - np.linalg.norm(by_station) / size), 0, 1)
        weights = np.linspace(0, harmless, 6).round(2)
        weight = float(min(weights, key=lambda tried: _calibrated_crps(missed - tried * change, spread)))
        error = missed - weight * change
        model.network_weight[k] = weight
        scores = [np.sqrt(np.mean(x**2)) for x in (missed, missed - change, error)]
        model.trained_scores[:, k] = torch.tensor(scores)

        model.calibration[k] = spread_factor(error, spread)
        model.spread_weight[k] = _calibrated_crps(error, spread) < _calibrated_crps(error, classical_spread)
