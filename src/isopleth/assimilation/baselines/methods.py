"""The classical analyses as baselines, and the strongest as the start that a network may correct."""

from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
import torch

from isopleth.assimilation.baselines.background_errors import BackgroundErrors
from isopleth.assimilation.baselines.classical import ClassicalAnalysis
from isopleth.assimilation.baselines.station_fit import fit_stations
from isopleth.assimilation.baselines.target_fit import TUNING_CELLS, TargetFit, layout
from isopleth.assimilation.batches import AnalysisSamples, fill, plain_card
from isopleth.assimilation.calibration import MOST_SAMPLES, validation_factors
from isopleth.assimilation.card import AnalysisCard
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.kriging.baselines import fit_kriging
from isopleth.assimilation.kriging.model import CLASSICAL, KrigingModel
from isopleth.assimilation.observations.encoder import Encoder
from isopleth.assimilation.observations.observer import Observer
from isopleth.assimilation.observations.table import OBSERVATION_TYPES
from isopleth.assimilation.tiled_model import TiledModel
from isopleth.data.domain import Points
from isopleth.data.heights import at_stations
from isopleth.data.prediction import Prediction
from isopleth.data.series import read_or_missing, some_of
from isopleth.data.tiles import TileSampler
from isopleth.model.baseline import Baseline
from isopleth.model.physical import beyond_record, make_possible
from isopleth.model.predictor import Inputs

MOST_READ = 8  # channels that a regression on stations alone reads, besides the observed ones


def _errors(data: AnalysisData) -> BackgroundErrors:
    return BackgroundErrors.load(data.run.fitted("background_errors"))


def _has_images(data: AnalysisData) -> bool:
    """Whether any type of observation gives maps that a regression can read, as a satellite does."""
    encoders = [resolve_name(OBSERVATION_TYPES[name].encoder) for name in data.feed.observations]
    return any(encoder.linear is not Encoder.linear for encoder in encoders)


class Background(Baseline):
    """The background as it is. Its spread is its error in training, brought to its size on validation data."""

    spread: np.ndarray  # (channel, y, x)
    orog: np.ndarray | None

    @classmethod
    def fit(cls, data: AnalysisData) -> Self | None:
        errors = _errors(data)
        spread = np.hypot(errors.std, errors.bias) * errors.growth[:, None, None]
        return cls(
            channels=data.channels, spread=spread.astype(np.float32), orog=data.feed.static.get("orog")
        )

    def predict(self, inputs: Inputs) -> Prediction:
        rain = np.array([channel.rain for channel in self.channels])[:, None, None]
        spread = self.spread * np.where(rain, 1 + inputs.fields, 1)
        return inputs.prediction(self.channels, inputs.fields, spread=spread)

    def predict_at(self, inputs: Inputs, sites: Points) -> Prediction:
        values = at_stations(inputs.fields, self.channels, inputs.grid, self.orog, sites)
        spread = self.spread.mean((1, 2))[:, None] + 0 * values
        at_sites = Prediction(sites, inputs.calendar, inputs.times, self.channels, values, spread)
        return make_possible(at_sites, beyond_record(inputs.fields, self.channels))


class EarlierState(Baseline):
    """Persistence: the state from which the background was forecast, or the background where that is missing."""

    spread: np.ndarray  # (channel,)
    _data: AnalysisData

    @classmethod
    def fit(cls, data: AnalysisData) -> Self | None:
        if not data.config.target:
            return None
        method = cls(channels=data.channels, spread=np.ones(len(data.channels))).attach(data)
        squares, counts = np.zeros((2, len(data.channels)))
        for times, truth in data.truth_blocks(some_of(data.times("validation"), MOST_SAMPLES)):
            error = truth - method._earlier(times)
            squares += np.nansum(error**2 * data.grid.weights, (0, 2, 3))
            counts += (np.isfinite(error) * data.grid.weights).sum((0, 2, 3))
        return cls(channels=data.channels, spread=np.sqrt(squares / counts.clip(min=1e-9)).clip(min=1e-9))

    def attach(self, data: AnalysisData) -> Self:
        self._data = data
        return self

    def _earlier(self, times: np.ndarray) -> np.ndarray:
        data = self._data
        return read_or_missing(data.target, times - data.config.background_lead * data.step, self.channels)

    def predict(self, inputs: Inputs) -> Prediction:
        earlier = self._earlier(inputs.times)
        spread = np.broadcast_to(self.spread[:, None, None], earlier.shape)
        return inputs.prediction(
            self.channels, np.where(np.isnan(earlier), inputs.fields, earlier), spread=spread
        )


def _samples(data: AnalysisData, errors: BackgroundErrors, card: AnalysisCard) -> AnalysisSamples:
    model = TiledModel(card)
    fill(model, data, errors)
    return AnalysisSamples(data, model)


def _target_fit(data: AnalysisData, errors: BackgroundErrors, start: dict[str, Any]) -> TargetFit:
    """The stages of fitting a `MosOi` with these settings."""
    history = data.feed.history.tolist() if start.get("lags") else []
    return TargetFit(_samples(data, errors, plain_card(data, errors, start).changed(history=history)))


def _calibrated(samples: AnalysisSamples) -> tuple[TiledModel, np.ndarray]:
    """The samples' model with its spread brought to size, and its error on validation data in background errors."""
    model = samples.analyser
    grid = samples.feed.grid
    most = int(np.clip(TUNING_CELLS // grid.area.size, 4, MOST_SAMPLES))
    factors, error = validation_factors(model, samples, TileSampler(grid, None, None, ""), most)
    for name, factor in factors.items():
        model.get_buffer(name).mul_(factor)
    return model, error.numpy().clip(0.05, 2)


def _regression_kriging(data: AnalysisData, errors: BackgroundErrors) -> tuple[KrigingModel, np.ndarray]:
    model = fit_kriging(data, errors)
    error = np.ones(len(model.channels), np.float32)
    error[model.observed] = model.out_of_sample.min(0).values.numpy()
    return model, error


def _gaussian_kriging(data: AnalysisData, errors: BackgroundErrors) -> AnalysisSamples:
    """The buddy check needs each station's error, so a first fit finds these without it."""
    observer = Observer.model_validate(errors.operators["stations"].settings)
    others = [k for k, c in enumerate(data.channels) if k not in observer.observed and c.level is None]
    start = {"read": observer.observed + others[:MOST_READ], "groups": observer.groups}

    def samples_with(observer: Observer) -> AnalysisSamples:
        card = plain_card(data, errors, start)
        card.observations["stations"] = observer.model_dump(mode="json")
        samples = _samples(data, errors, card)
        samples.observations["train"] = data.feed.observations
        return samples

    quality = observer.quality
    observer = observer.changed(quality=quality.model_copy(update={"buddy": None}))
    for _ in range(2 if quality.buddy else 1):
        samples = samples_with(observer)
        observer = fit_stations(samples).changed(quality=quality)
    final = samples_with(observer)
    final.analyser.load_state_dict(samples.analyser.state_dict())
    return final


def _classical_start(data: AnalysisData) -> "ClassicalStart":
    return ClassicalStart.load(data.run.fitted("first_guess"))


class ClassicalStart(ClassicalAnalysis):
    """What a network corrects: `mos_oi`, or where there are no stations its regressions alone.

    From stations alone, `kriging` corrects the better of `oi` and `mos_oi`. Another network needs maps that can be made
    on its device, and gets a Gaussian kriging.
    """

    @classmethod
    @torch.no_grad()
    def fit(cls, data: AnalysisData) -> Self:
        errors = _errors(data)
        if data.config.by_folds:
            return cls.of(*_regression_kriging(data, errors))
        if not data.config.target:
            return cls.of(*_calibrated(_gaussian_kriging(data, errors)))
        groups = errors.operators["stations"].settings["groups"] if "stations" in errors.operators else []
        start = layout(len(data.channels), data.grid.area.size, len(data.times("train")), groups)
        start["balance"] = bool(groups) or _has_images(data)
        start["lags"] = len(data.feed.history) if groups else 0
        stages = _target_fit(data, errors, start)
        stages.regression()
        stages.covariance()
        if start["lags"]:
            stages.memory()
        if groups:
            stages.tune()
        if stages.method.balance.numel():
            stages.balance()
        return cls.of(*_calibrated(stages.samples))


def _choosing(kriging: ClassicalAnalysis, name: str) -> dict[str, np.ndarray]:
    """The tensor by which a fit from stations alone uses one of its two methods for every variable."""
    return {"start": np.full_like(kriging.state["start"], CLASSICAL.index(name))}


class RegressionThenCovariance(ClassicalAnalysis):
    """`mos_oi`, wherever there are stations."""

    @classmethod
    def fit(cls, data: AnalysisData) -> Self | None:
        if "stations" not in data.feed.observations:
            return None
        if data.config.target:
            return cls.load(data.run.fitted("first_guess"))
        both = cls.load(data.run.fitted("oi"))
        return both.with_tensors(_choosing(both, "mos_oi"))


def _with_regression(data: AnalysisData, stages: TargetFit) -> None:
    state = _classical_start(data).state
    for name in ("shared", "own", "std"):
        stages.method.get_buffer(name).copy_(torch.from_numpy(state[f"start.{name}"]))


def _regression_layout(data: AnalysisData) -> dict[str, Any]:
    start = layout(len(data.channels), data.grid.area.size, 0, [])
    return {name: start[name] for name in ("scales", "own")}


class RadianceRegression(ClassicalAnalysis):
    """The first regression of `mos_oi`, which reads a satellite's radiances. Without stations, the second too."""

    @classmethod
    @torch.no_grad()
    def fit(cls, data: AnalysisData) -> Self | None:
        if not _has_images(data) or not data.config.target:
            return None
        if "stations" not in data.feed.observations:
            return cls.load(data.run.fitted("first_guess"))
        stages = _target_fit(data, _errors(data), _regression_layout(data))
        _with_regression(data, stages)
        return cls.of(*_calibrated(stages.samples))


class OptimalInterpolation(ClassicalAnalysis):
    """x = b + B H' (H B H' + R)^-1 (y - H b) for one variable at a time, where b is the background less its bias.

    With a target, B = inflation σ(x) σ(x') exp(-r² / 2 length²).
    """

    @classmethod
    @torch.no_grad()
    def fit(cls, data: AnalysisData, after_regression: bool = False) -> Self | None:
        errors = _errors(data)
        if "stations" not in errors.operators:
            return None
        if not data.config.target:
            return cls._from_stations(data, errors)
        lengths = errors.operators["stations"].settings["length_km"]
        start = {"groups": [1] * len(lengths)}
        if after_regression:
            stages = _target_fit(data, errors, start | _regression_layout(data))
            _with_regression(data, stages)
        else:
            stages = _target_fit(data, errors, start)
            for buffer, maps in ((stages.method.own[0], errors.bias), (stages.method.std, errors.std)):
                buffer.copy_(torch.from_numpy(maps / errors.scale[:, None, None]))
        for covariance, km in zip(stages.method.covariances, lengths, strict=True):
            covariance.get_buffer("length").fill_(km)
        stages.tune()
        return cls.of(*_calibrated(stages.samples))

    @classmethod
    def _from_stations(cls, data: AnalysisData, errors: BackgroundErrors) -> Self:
        if data.config.by_folds:
            both = cls.load(data.run.fitted("first_guess"))
        else:
            both = cls.of(*_regression_kriging(data, errors))
        return both.with_tensors(_choosing(both, "oi"))


class RegressionThenInterpolation(OptimalInterpolation):
    """Stations, interpolated into the satellite regression's analysis."""

    @classmethod
    def fit(cls, data: AnalysisData, after_regression: bool = True) -> Self | None:
        if not _has_images(data) or not data.config.target:
            return None
        return super().fit(data, after_regression)
