"""An analysis with no network, as a fitted baseline and as a model file."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from isopleth.assimilation.card import AnalysisCard
from isopleth.assimilation.kriging.model import KrigingModel
from isopleth.assimilation.methods.mos_oi import MosOi
from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.tiled_model import TiledModel
from isopleth.data.domain import Points
from isopleth.data.prediction import Prediction
from isopleth.errors import IsoplethError
from isopleth.model.baseline import Baseline
from isopleth.model.covariance import named
from isopleth.model.predictor import Inputs


def build_model(card: AnalysisCard) -> KrigingModel | TiledModel:
    return KrigingModel(card) if card.folds else TiledModel(card)


def as_model(baseline: Baseline, header: dict[str, Any]) -> AnalysisModel:
    """A fitted baseline, to be applied like a trained model."""
    name = header["method"]
    if not isinstance(baseline, ClassicalAnalysis):
        raise IsoplethError(
            f"The baseline '{name}' reads no observations, so it is no model. Take `mos_oi` or `oi`."
        )
    if not baseline.card.inputs:
        raise IsoplethError(
            f"This '{name}' does not say what it reads, so it is no model. Run its study again."
        )
    model = baseline.analyser
    model.card = model.card.changed(method=name)
    return model


class ClassicalAnalysis(Baseline):
    """The card and the tensors of its model."""

    card: AnalysisCard
    state: dict[str, np.ndarray]
    left: np.ndarray  # (channel,): its error on validation data, in background errors

    @classmethod
    def of(cls, model: AnalysisModel, left: np.ndarray) -> Self:
        state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
        return cls(channels=model.channels, card=model.card, state=state, left=left)

    @cached_property
    def analyser(self) -> KrigingModel | TiledModel:
        model = build_model(self.card)
        model.load_state_dict({name: torch.from_numpy(array) for name, array in self.state.items()})
        return model.eval().requires_grad_(False)

    def with_tensors(self, tensors: dict[str, np.ndarray]) -> Self:
        """With nothing counted yet."""
        return type(self)(channels=self.channels, card=self.card, state=self.state | tensors, left=self.left)

    def changed(self, **tensors: np.ndarray) -> Self:
        """With other tensors in its `MosOi`."""
        return self.with_tensors({f"start.{name}": np.asarray(x, np.float32) for name, x in tensors.items()})

    def without_fold(self, fold: int) -> AnalysisModel:
        return self.analyser.without_fold(fold)

    def predict(self, inputs: Inputs) -> Prediction:
        return self.analyser.predict(inputs)

    def predict_at(self, inputs: Inputs, sites: Points) -> Prediction:
        return self.analyser.predict_at(inputs, sites)

    def notes(self) -> dict[str, Any]:
        """The covariance's lengths, and what was left out. The feedback by station is shown for the model alone."""
        model = self.analyser
        tuned = _kriging_lengths(model) if isinstance(model, KrigingModel) else _kernel_lengths(model)
        notes = {"tuned": tuned, "left_out": model.notes().get("left_out")}
        return {key: note for key, note in notes.items() if note}


def _kriging_lengths(model: KrigingModel) -> list[dict[str, Any]]:
    rows = []
    for variable, channel in enumerate(model.observed):
        covariance = named(model.fitted(variable).fit.covariance)
        km = sorted(round(covariance[name], 1) for name in ("local_km", "broad_km", "regional_km", "wide_km"))
        rows.append({"variable": model.channels[channel].name, "length_km": km})
    return rows


def _kernel_lengths(model: TiledModel) -> list[dict[str, Any]]:
    method = model.start
    assert isinstance(method, MosOi)
    rows = []
    for group, covariance in zip(method.groups, method.covariances, strict=True):
        for channel in method.observed[group].tolist():
            lengths = covariance.get_buffer("length") * method.stretch[channel]
            km = sorted(round(length, 1) for length in lengths.tolist())
            rows.append(
                {
                    "variable": model.channels[channel].name,
                    "inflation": float(method.inflation[channel]),
                    "length_km": km if len(km) > 1 else km[0],
                }
            )
    return rows
