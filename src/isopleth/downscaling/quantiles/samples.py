"""The samples of the quantile method: a time, and a few places at it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.config.downscale_networks import GeoANNetwork, MLPNetwork
from isopleth.config.run import Run
from isopleth.data.draws import member_keys
from isopleth.data.series import some_of
from isopleth.downscaling.data import DownscalingData
from isopleth.downscaling.quantiles.fitting import calibrate, fit_start
from isopleth.downscaling.quantiles.model import QuantileDownscaler
from isopleth.downscaling.quantiles.places import PlaceInputs
from isopleth.downscaling.quantiles.record import Record
from isopleth.model.batch import Batch
from isopleth.model.losses import Loss
from isopleth.model.task import TrainingSplit

FOLDS = 4
_VALIDATED_TIMES = 2048
_VALIDATED_PLACES = 8  # at each time


class QuantileSamples:
    """The networks of all folds train side by side, and each takes no notice of its own fold's samples.

    With `refit` every time has a network that never sees it, so validation takes its samples from all of them.
    Targets are (sample, channel, 1, place).
    """

    frozen: Sequence[nn.Module] = ()

    def __init__(self, run: Run, network: MLPNetwork | GeoANNetwork | None = None) -> None:
        """`network` takes the place of the config's."""
        self.data = data = DownscalingData(run.refitted())
        config = data.config
        settings = network or config.network
        assert isinstance(settings, MLPNetwork | GeoANNetwork)
        card = data.training_domain.card.changed(
            network=settings.model_dump(mode="json"), ensemble=True, patterns=data.patterns, folds=FOLDS
        )
        self.model = QuantileDownscaler.untrained(card, data.training_domain)
        self.record = record = Record(data, self.model)
        method = self.model.method
        fit_start(method, record)

        validated = record.learnt if config.refit else np.flatnonzero(record.validating)
        self.rows = {"train": record.learnt, "validation": some_of(validated, _VALIDATED_TIMES)}
        self.places_a_sample = {"train": settings.places_a_sample, "validation": _VALIDATED_PLACES}
        self.areas = data.domain.weights.ravel()[record.places.cells].astype(np.float32)
        self.loss = Loss(config.train, method.loss_terms(config.train, data.channels, (1, 1)), data.channels)

        # The loop moves and casts the model, so batches have their own copy of the units.
        statistics = data.statistics(config.target, data.channels)
        self.unit = method.loss_unit.clone()[:, None, None]
        self.centre = torch.from_numpy(statistics.minimum + statistics.maximum).float()[:, None, None] / 2
        spans = statistics.maximum - statistics.minimum
        self.ranges = np.where(spans > 0, spans, 1.0) / self.unit.flatten().numpy()

    def size(self, split: TrainingSplit) -> int:
        return len(self.rows[split])

    def batch(self, split: TrainingSplit, indices: np.ndarray, seeds: np.ndarray) -> Batch:
        record = self.record
        rows = self.rows[split][indices]
        chosen = member_keys(0, range(self.places_a_sample[split]), seeds) % len(record.places)
        features = replace(
            self.model.read(record.weather, rows, record.places, chosen),
            fold_weights=record.learning_weights(rows) if split == "train" else record.held_out_weights(rows),
            seeds=torch.from_numpy(seeds),
        )
        truth = torch.from_numpy(record.truth[rows[:, None], chosen]).mT[:, :, None]
        weights = torch.from_numpy(self.areas[chosen])[:, None, None] * truth.isfinite()
        return Batch(
            inputs=features.tensors() | {"truth": truth.where(truth.isfinite(), self.centre)},
            targets={"mean": ((truth - self.centre) / self.unit).nan_to_num(0.0)},
            weights={"mean": weights},
            origins=torch.zeros(len(rows), 2, dtype=torch.int64),
        )

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        """The loss; and the distribution's mean, unless training has no use for it."""
        method = self.model.method
        inputs = dict(batch.inputs)
        truth = inputs.pop("truth")
        features = PlaceInputs(**inputs)  # type: ignore[arg-type]
        if method.training and not self.data.config.train.loss_terms:
            return {"loss": method.loss(features, truth)}
        loss, mean = method.score_and_mean(features, truth)
        if method.training:
            loss = method.loss(features, truth)
        return {"loss": loss, "mean": (mean - self.centre.to(truth)) / self.unit.to(truth)}

    def physical(self, values: Tensor) -> Tensor:
        return values * self.unit.to(values) + self.centre.to(values)

    def where(self, split: TrainingSplit, indices: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        return self.record.times[self.rows[split][indices]], batch.inputs["cells"][:, None].numpy()

    def calibrate(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The state to export. The model is left as it was."""
        current = {name: value.clone() for name, value in self.model.state_dict().items()}
        self.model.load_state_dict(state)
        calibrate(self.model.method, self.record)
        calibrated = {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}
        self.model.load_state_dict(current)
        return calibrated

    def without_validation(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """A state in which only the networks that never saw the validation split count."""
        weights = self.record.held_out_weights(np.flatnonzero(self.record.validating)[:1])[0]
        return state | {"method.fold_weights": weights.to(state["method.fold_weights"])}
