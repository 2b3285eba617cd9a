"""The classical analyses as baselines, and the strongest as the first guess that a model may start from."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from isopleth.assimilation.analyser import Analyser
from isopleth.assimilation.baselines.background_errors import BackgroundErrors
from isopleth.assimilation.baselines.station_fit import fit_stations
from isopleth.assimilation.baselines.target_fit import TUNING_CELLS, TargetFit, layout
from isopleth.assimilation.batches import AnalysisSamples, fill, plain_card
from isopleth.assimilation.calibration import MOST_SAMPLES, validation_factors
from isopleth.assimilation.card import AnalysisCard
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.networks.mos_oi import MosOi
from isopleth.assimilation.observations.observer import Observer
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


class ClassicalAnalysis(Baseline):
    """An `Analyser` with no network, as its card and its tensors."""

    card: AnalysisCard
    state: dict[str, np.ndarray]
    left: np.ndarray  # (channel,): its error on validation data, in background errors

    @cached_property
    def analyser(self) -> Analyser:
        analyser = Analyser(self.card)
        analyser.load_state_dict({name: torch.from_numpy(array) for name, array in self.state.items()})
        return analyser.eval().requires_grad_(False)

    def changed(self, **tensors: np.ndarray) -> Self:
        """With other tensors in its method, and with nothing counted yet."""
        state = self.state | {f"start.{name}": np.asarray(x, np.float32) for name, x in tensors.items()}
        return type(self)(channels=self.channels, card=self.card, state=state, left=self.left)

    def predict(self, inputs: Inputs) -> Prediction:
        return self.analyser.predict(inputs)

    def predict_at(self, inputs: Inputs, sites: Points) -> Prediction:
        return self.analyser.predict_at(inputs, sites)

    def notes(self) -> dict[str, Any]:
        """The kernels' lengths, and what was left out. The feedback by station is shown for the model alone."""
        method, tuned = self.analyser.start, []
        assert method is not None
        for k, group in enumerate(method.groups):
            for channel in method.observed[group].tolist():
                row: dict[str, Any] = {"variable": self.channels[channel].name}
                if isinstance(method, MosOi):
                    lengths = method.covariances[k].get_buffer("length") * method.stretch[channel]
                    row["inflation"] = float(method.inflation[channel])
                else:
                    lengths = method.log_length[k].exp()
                km = sorted(round(length, 1) for length in lengths.tolist())
                tuned.append(row | {"length_km": km if len(km) > 1 else km[0]})
        left_out = self.analyser.notes().get("left_out")
        return {key: found for key, found in {"tuned": tuned, "left_out": left_out}.items() if found}

    @classmethod
    @torch.no_grad()
    def _fitted(
        cls,
        data: AnalysisData,
        errors: BackgroundErrors,
        start: dict[str, Any],
        fit: Callable[[TargetFit], None],
    ) -> Self:
        samples = AnalysisSamples(data, fill(Analyser(plain_card(data, errors, start)), data, errors))
        fit(TargetFit(samples))
        return cls._calibrated(samples)

    @classmethod
    @torch.no_grad()
    def _from_stations(cls, data: AnalysisData, errors: BackgroundErrors, regression: bool) -> Self:
        """The buddy check needs each station's error, so a first fit finds these without it."""
        observer = Observer.model_validate(errors.operators["stations"].settings)
        others = [k for k, c in enumerate(data.channels) if k not in observer.observed and c.level is None]
        start: dict[str, Any] = {"read": observer.observed + others[:MOST_READ], "groups": observer.groups}
        start |= {} if regression else {"groups": [1] * len(observer.observed), "kernels": 1}

        def samples_with(own: Observer) -> AnalysisSamples:
            card = plain_card(data, errors, start)
            card.observations["stations"] = own.model_dump(mode="json")
            samples = AnalysisSamples(data, fill(Analyser(card), data, errors))
            samples.observations["train"] = data.feed.observations
            return samples

        quality, fitted = (
            observer.quality,
            observer.changed(quality={"gross": observer.quality.gross, "buddy": None}),
        )
        for _ in range(1 + bool(quality.buddy)):
            fitted = fit_stations(samples := samples_with(fitted), regression).changed(quality=quality)
        final = samples_with(fitted)
        final.analyser.load_state_dict(samples.analyser.state_dict())
        return cls._calibrated(final)

    @classmethod
    def _calibrated(cls, samples: AnalysisSamples) -> Self:
        analyser, grid = samples.analyser, samples.feed.grid
        most = int(np.clip(TUNING_CELLS // grid.area.size, 4, MOST_SAMPLES))
        factors, left = validation_factors(analyser, samples, TileSampler(grid, None, None, ""), most)
        for name, factor in factors.items():
            analyser.get_buffer(name).mul_(factor)
        state = {name: tensor.numpy() for name, tensor in analyser.state_dict().items()}
        return cls(
            channels=analyser.channels, card=analyser.card, state=state, left=left.numpy().clip(0.05, 2)
        )


class AnalysisFirstGuess(ClassicalAnalysis):
    """`mos_oi`; or where there are no stations, its regressions alone."""

    @classmethod
    def fit(cls, data: AnalysisData) -> Self:
        errors = _errors(data)
        if not data.config.target:
            return cls._from_stations(data, errors, regression=True)
        groups = errors.operators["stations"].settings["groups"] if "stations" in errors.operators else []

        def fit(stages: TargetFit) -> None:
            stages.regression()
            stages.covariance()
            if groups:
                stages.tune()
            if stages.method.balance.numel():
                stages.balance()

        start = layout(len(data.channels), data.grid.area.size, len(data.times("train")), groups)
        return cls._fitted(
            data, errors, start | {"balance": bool(groups) or "satellite" in errors.operators}, fit
        )


class RegressionThenCovariance(ClassicalAnalysis):
    """`mos_oi`, wherever there are stations."""

    @classmethod
    def fit(cls, data: AnalysisData) -> Self | None:
        return cls.load(data.run.fitted("first_guess")) if "stations" in data.feed.observations else None


def _with_regression(data: AnalysisData, stages: TargetFit) -> None:
    state = ClassicalAnalysis.load(data.run.fitted("first_guess")).state
    for name in ("shared", "own", "std"):
        stages.method.get_buffer(name).copy_(torch.from_numpy(state[f"start.{name}"]))


def _regression_layout(data: AnalysisData) -> dict[str, Any]:
    start = layout(len(data.channels), data.grid.area.size, 0, [])
    return {name: start[name] for name in ("scales", "own")}


class RadianceRegression(ClassicalAnalysis):
    """The first regression of `mos_oi`, which reads a satellite's radiances. Without stations, the second too."""

    @classmethod
    def fit(cls, data: AnalysisData) -> Self | None:
        if "satellite" not in data.feed.observations or not data.config.target:
            return None
        if "stations" not in data.feed.observations:
            return cls.load(data.run.fitted("first_guess"))
        return cls._fitted(
            data, _errors(data), _regression_layout(data), lambda stages: _with_regression(data, stages)
        )


class OptimalInterpolation(ClassicalAnalysis):
    """x = b + B H' (H B H' + R)^-1 (y - H b) for one variable at a time, where b is the background less its bias.

    B = inflation σ(x) σ(x') exp(-r² / 2 length²).
    """

    @classmethod
    def fit(cls, data: AnalysisData, after_regression: bool = False) -> Self | None:
        errors = _errors(data)
        if "stations" not in errors.operators:
            return None
        if not data.config.target:
            return cls._from_stations(data, errors, regression=False)
        lengths = errors.operators["stations"].settings["length_km"]

        def fit(stages: TargetFit) -> None:
            if after_regression:
                _with_regression(data, stages)
            else:
                for buffer, maps in ((stages.method.own[0], errors.bias), (stages.method.std, errors.std)):
                    buffer.copy_(torch.from_numpy(maps / errors.scale[:, None, None]))
            for covariance, km in zip(stages.method.covariances, lengths, strict=True):
                covariance.get_buffer("length").fill_(km)
            stages.tune()

        start = {"groups": [1] * len(lengths)} | (_regression_layout(data) if after_regression else {})
        return cls._fitted(data, errors, start, fit)


class RegressionThenInterpolation(OptimalInterpolation):
    """Stations, interpolated into the satellite regression's analysis."""

    @classmethod
    def fit(cls, data: AnalysisData, after_regression: bool = True) -> Self | None:
        return (
            super().fit(data, True) if "satellite" in data.feed.observations and data.config.target else None
        )
