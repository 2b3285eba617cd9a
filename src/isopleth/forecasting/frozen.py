"""The frozen forecast model that an assimilation run names: one of ours, or an exported file."""

from collections.abc import Sequence

from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.run import Run
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.forecasting.data import offsets, require_same
from isopleth.forecasting.exported import Exported, open_exported
from isopleth.forecasting.forecaster import Forecaster
from isopleth.forecasting.model import LearnedForecast
from isopleth.forecasting.rollout import Rollout
from isopleth.gpus import to_free_gpu
from isopleth.model.saved import load_model
from isopleth.model.scaling import Scaling


def open_rollout(run: Run, truth: Store, scaling: Scaling, shape: tuple[int, int], steps: int) -> Rollout:
    """The loss terms of `steps` forecasts from an analysis. Gradients pass through the model, not into it."""
    stepper = _frozen(run, truth, scaling.channels)
    return Rollout(stepper, truth, scaling, shape, steps, run.model.train.activation_checkpointing)


def open_forecaster(run: Run, steps: int) -> Forecaster:
    """Forecasts from the run's analyses."""
    config = _assimilation(run)
    truth = Store(run.store(config.truth()))
    channels = Store(run.store(config.background)).select(config.variables)
    stepper = _frozen(run, truth, channels)
    return Forecaster(to_free_gpu(stepper, run.model.compute.device), channels, steps)


def forecaster(run: Run) -> Forecaster | None:
    """What makes the scored forecasts from each analysis, if the run has a forecast model."""
    config = _assimilation(run)
    return open_forecaster(run, config.lead_steps) if config.forecast else None


def _assimilation(run: Run) -> AssimilateConfig:
    assert isinstance(run.model, AssimilateConfig)
    return run.model


def _frozen(run: Run, truth: Store, channels: Sequence[Channel]) -> LearnedForecast | Exported:
    if "forecast" in run.files:
        return open_exported(run, truth, channels)
    name = str(_assimilation(run).forecast)
    path = run.layout.model(name)
    model = load_model(path, run.networks.get(name))
    assert isinstance(model, LearnedForecast)
    names = [channel.name for channel in model.channels]
    require_same(f"'{name}'", names, model.step, channels, offsets(truth, 1)[0])
    if not model.grid.matches(truth.grid):
        raise IsoplethError(
            f"{run.key}.forecast: '{name}' has {model.grid}, but the analysis has {truth.grid}."
        )
    return model
