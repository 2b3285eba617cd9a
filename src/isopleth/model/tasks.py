"""The table of tasks. Parts are named and not imported, so that planning a workflow needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from isopleth.config.run import Run

RIVALS = "rivals"  # the stage that fits the baselines of a blend
CLIMATOLOGY = {"climatology": "isopleth.forecasting.baselines:ClimateForecast"}


@dataclass(frozen=True)
class TaskSpec:
    """A task's parts, each as `module:name`. Its config is the member of `AnyModel` with the same `task`."""

    data: str  # run -> its `RunData`
    check: str  # run, and all the runs -> None, or a refusal of what training or scoring would fail on
    training: str  # run -> its `Task`
    card: str  # its subclass of `Card`
    model: str  # card -> its `SavedModel`
    fits: Mapping[str, str]  # `Fitted` classes that more than one stage reads, so each has a stage of its own
    baselines: Mapping[str, str]  # `Baseline` classes; each may load the fits below, and those before it
    baselines_need: tuple[str, ...]
    reads_test_input: tuple[str, ...] = ()  # baselines that depend on the test period, which no training may
    onward: str | None = None  # run -> None, or a `Predictor` of forecasts from the predictions
    classical: str | None = None  # (a loaded baseline, its file's header) -> a `SavedModel`, if it can be one
    blended: str | None = (
        None  # (a `SavedModel`, its classical methods by name) -> the `SavedModel` of their blend
    )

    @property
    def rivals(self) -> list[str]:
        """The baselines that a network may be blended with."""
        return [name for name in self.baselines if name not in self.reads_test_input]

    def load(
        self, part: Literal["data", "check", "training", "card", "model", "classical", "blended"]
    ) -> Any:
        return resolve_name(getattr(self, part))


TASKS = {
    "assimilate": TaskSpec(
        data="isopleth.assimilation.data:AnalysisData",
        check="isopleth.assimilation.check:check",
        training="isopleth.assimilation.samples:open_training",
        card="isopleth.assimilation.card:AnalysisCard",
        model="isopleth.assimilation.baselines.classical:build_model",
        fits=CLIMATOLOGY
        | {
            "background_errors": "isopleth.assimilation.baselines.background_errors:BackgroundErrors",
            "first_guess": "isopleth.assimilation.baselines.methods:ClassicalStart",
        },
        baselines={
            "background": "isopleth.assimilation.baselines.methods:Background",
            "persistence": "isopleth.assimilation.baselines.methods:EarlierState",
            "regression": "isopleth.assimilation.baselines.methods:RadianceRegression",
            "oi": "isopleth.assimilation.baselines.methods:OptimalInterpolation",
            "regression_oi": "isopleth.assimilation.baselines.methods:RegressionThenInterpolation",
            "mos_oi": "isopleth.assimilation.baselines.methods:RegressionThenCovariance",
        },
        baselines_need=("background_errors", "first_guess"),
        onward="isopleth.forecasting.frozen:forecaster",
        classical="isopleth.assimilation.baselines.classical:as_model",
    ),
    "downscale": TaskSpec(
        data="isopleth.downscaling.data:DownscalingData",
        check="isopleth.downscaling.check:check",
        training="isopleth.downscaling.kinds:training_task",
        card="isopleth.downscaling.card:DownscalingCard",
        model="isopleth.downscaling.kinds:model_of",
        fits=CLIMATOLOGY
        | {
            "interpolation": "isopleth.downscaling.baselines.ridge:SmoothInterpolation",
            "anywhere": "isopleth.downscaling.anywhere.fitting:FittedAnywhere",
            "plain_ridge": "isopleth.downscaling.baselines.ridge:PlainRidge",
            "ridge": "isopleth.downscaling.baselines.ridge:Ridge",
        },
        baselines={
            "bilinear": "isopleth.downscaling.baselines.bias_correction:Bilinear",
            "lapse_rate": "isopleth.downscaling.baselines.bias_correction:LapseRate",
            "pixel_bias": "isopleth.downscaling.baselines.bias_correction:PixelBias",
            "quantile_mapping": "isopleth.downscaling.baselines.bias_correction:QuantileMapping",
            "ridge": "isopleth.downscaling.baselines.ridge:Ridge",
            "quantile_delta_mapping": "isopleth.downscaling.baselines.quantile_delta:QuantileDeltaMapping",
            "analogues": "isopleth.downscaling.baselines.analogues:Analogues",
            "analogue_errors": "isopleth.downscaling.baselines.analogues:AnalogueErrors",
            "regression": "isopleth.downscaling.baselines.noisy_regression:NoisyRegression",
            "mixture": "isopleth.downscaling.baselines.noisy_regression:Mixture",
            "cascade": "isopleth.downscaling.baselines.classical_ensembles:Cascade",
            "linear_quantiles": "isopleth.downscaling.baselines.linear_quantiles:LinearQuantiles",
        },
        classical="isopleth.downscaling.base:ClassicalDownscaler",
        blended="isopleth.downscaling.blend:BlendedDownscaler",
        baselines_need=("ridge",),
        reads_test_input=("quantile_delta_mapping",),
    ),
    "forecast": TaskSpec(
        data="isopleth.forecasting.data:ForecastData",
        check="isopleth.forecasting.data:check",
        training="isopleth.forecasting.samples:Forecasting",
        card="isopleth.forecasting.card:ForecastCard",
        model="isopleth.forecasting.model:LearnedForecast",
        fits=CLIMATOLOGY,
        baselines={"persistence": "isopleth.forecasting.baselines:Persistence"} | CLIMATOLOGY,
        baselines_need=("climatology",),
    ),
}


def fitted_for_blend(run: Run) -> list[str]:
    """The baselines that are fitted together before a run trains, for its blend."""
    spec = TASKS[run.model.task]
    if not run.model.blends():
        return []
    return [name for name in spec.rivals if name not in spec.fits]
