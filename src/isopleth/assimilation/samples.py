"""Samples and loss terms of the assimilation task."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.assimilation.analyser import as_tensors
from isopleth.assimilation.baselines.background_errors import BackgroundErrors
from isopleth.assimilation.baselines.classical import ClassicalAnalysis
from isopleth.assimilation.batches import AnalysisSamples, Hidden, fill, plain_card
from isopleth.assimilation.calibration import validation_factors
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.kriging.samples import KrigingTraining
from isopleth.assimilation.observations.augmentation import Augmentation
from isopleth.assimilation.tiled_model import TiledModel
from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.run import Run
from isopleth.forecasting.frozen import open_rollout
from isopleth.model.batch import Batch
from isopleth.model.losses import LIKELIHOOD, SPREAD, Loss, error_terms
from isopleth.model.task import TrainingSplit

SPLITS: tuple[TrainingSplit, ...] = ("train", "validation")


def open_training(run: Run) -> "Assimilation | KrigingTraining":
    assert isinstance(run.model, AssimilateConfig)
    return KrigingTraining(run) if run.model.by_folds else Assimilation(run)


def new_model(data: AnalysisData) -> TiledModel:
    """An untrained model, with what was fitted on the training split."""
    run = data.run
    config = data.config
    errors = BackgroundErrors.load(run.fitted("background_errors"))
    classical = None
    if "first_guess" in config.starts_from():
        classical = ClassicalAnalysis.load(run.fitted("first_guess"))
    card = classical.card if classical else plain_card(data, errors, None)
    start = None if config.classical_start == "none" else card.start
    if start and config.classical_start == "regression":
        start = {name: start[name] for name in ("scales", "own")}
    card = card.changed(
        network=config.network.model_dump(mode="json"),
        tied_to_grid=bool(getattr(config.network, "cell_features", 0) or (start and config.target)),
        history=data.feed.history.tolist(),
        departures=config.departures or bool(start),
        control=run.control,
        # Unless it is asked to read earlier backgrounds, a model is as good on one alone as it is scored.
        tendency=bool(start) and 1 in config.history,
        start=start,
    )
    model = TiledModel(card)
    fill(model, data, errors)
    if classical and model.start is not None:
        for name, tensor in model.start.state_dict().items():
            if tensor.numel() and f"start.{name}" in classical.state:
                tensor.copy_(torch.from_numpy(classical.state[f"start.{name}"]))
        if config.classical_start == "mos_oi":
            model.left.copy_(torch.from_numpy(classical.left)[:, None, None])
    return model


class Assimilation:
    """The loss is of the analysis and of the forecasts from it, all in units of the background's error.

    Without a target, it is of the increment at stations that are hidden from the sample: in training a random few,
    and in validation the withheld ones.
    """

    def __init__(self, run: Run) -> None:
        self.data = data = AnalysisData(run)
        self.feed = data.feed
        self.config = data.config
        self.control = run.control
        self.model: Any = new_model(data)
        self.tiles = data.tiles()
        self.source = AnalysisSamples(data, self.model)
        self.scaling = self.source.scaling
        self.error = self.source.error
        self.ranges = self.scaling.ranges / self.error.flatten().numpy()
        steps = self.config.forecast_steps
        terms = error_terms(self.config.train, {"mean": 1.0})
        self.rollout = (
            open_rollout(run, data.target, self.scaling, self.tiles.shape, steps) if steps else None
        )
        self.frozen: Sequence[nn.Module] = [self.rollout] if self.rollout else []
        if self.rollout:
            terms |= self.rollout.on_device(
                error_terms(self.config.train, self.rollout.terms), self._in_errors
            )
        terms["spread"] = SPREAD if self.config.target else LIKELIHOOD
        self.loss = Loss(self.config.train, terms, data.channels)
        self.samples = {split: data.times(split, steps) for split in SPLITS}

    def size(self, split: TrainingSplit) -> int:
        return len(self.samples[split])

    def batch(self, split: TrainingSplit, indices: np.ndarray, seeds: np.ndarray) -> Batch:
        now = self.samples[split][indices]
        rngs = [np.random.default_rng(seed) for seed in seeds]
        origins = np.stack([self.tiles.draw(rng) for rng in rngs])
        changes = [Augmentation()] * len(now)
        if split == "train":
            changes = [
                Augmentation.draw(rng, 1 + len(self.feed.history), self.config.fresh_reports) for rng in rngs
            ]
            if not self.config.drop_observations:
                changes = [change.without_losses() for change in changes]
        hidden = None if self.config.target else self._hidden(split, changes)
        inputs = as_tensors(self.source.arrays(split, now, origins, self.tiles.shape, changes, hidden))
        wanted = self.source.truth if self.config.target else self.source.wanted
        target, weight = wanted(inputs, now, origins)
        targets = {"mean": target}
        weights = {"mean": weight}
        if self.rollout is not None:
            for group, more in zip(
                (inputs, targets, weights), self.rollout.sample(now, origins), strict=True
            ):
                group |= more
        share = torch.tensor([1.0 if self.control else change.weight for change in changes])[
            :, None, None, None
        ]
        return Batch(
            inputs, targets, {term: x * share for term, x in weights.items()}, torch.from_numpy(origins)
        )

    def _hidden(self, split: TrainingSplit, changes: Sequence[Augmentation]) -> Hidden:
        if split == "train":
            return lambda k, number: changes[k].hides(len(number))
        return lambda _, number: self.data.is_withheld(number)

    def _in_errors(self, standard: Tensor) -> Tensor:
        return standard / self.model.error

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        if not self.config.target:
            increment, spread = self.model.corrections(batch.inputs)
            outputs = {"mean": increment}
        else:
            analysis, spread = self.model(batch.inputs)
            states = {"mean": analysis} | (self.rollout(analysis, batch.inputs) if self.rollout else {})
            outputs = {term: self._in_errors(state) for term, state in states.items()}
        return outputs if spread is None else outputs | {"spread": spread}

    def physical(self, values: Tensor) -> Tensor:
        """Without a target, these are departures from the background."""
        model = self.model if values.device == self.model.error.device else self
        if self.config.target:
            return model.scaling.restore(values * model.error)
        return values * model.error * model.scaling.scale

    def where(self, split: TrainingSplit, indices: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        times = self.samples[split][indices]
        if self.config.target:
            return times, batch.inputs["cell"].numpy()
        number = batch.inputs["site_number"].numpy()[:, None]
        scored = batch.weights["mean"].numpy().any(1)
        return times, np.where(scored & (number < len(self.data.truth.domain.weights)), number, -1)

    def calibrate(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`state`, with the factors that are fitted on validation data."""
        model = copy.deepcopy(self.model).eval()
        model.load_state_dict(state)
        factors = validation_factors(model, self.source, self.tiles)[0]
        state = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
        return state | {name: state[name] * factor.to(state[name]) for name, factor in factors.items()}
