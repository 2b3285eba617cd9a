"""The frozen forecast model that an assimilation run names: one of ours, or an exported file."""

from collections.abc import Sequence

import torch

from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.run import Run
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.tasks.forecast.exported import Exported, open_exported
from isopleth.tasks.forecast.feed import offsets
from isopleth.tasks.forecast.matching import require_same
from isopleth.tasks.forecast.model import Model
from isopleth.tasks.forecast.stepper import Forecaster
from isopleth.tasks.forecast.steps import Rollout
from isopleth.tasks.saved import load_model, read_model
from isopleth.tasks.scaling import Scaling


def open_rollout(run: Run, truth: Store, scaling: Scaling, shape: tuple[int, int], steps: int) -> Rollout:
    """The loss terms of `steps` forecasts from an analysis. Gradients pass through the model, not into it."""
    stepper = _frozen(run, truth, scaling.channels)
    return Rollout(stepper, truth, scaling, shape, steps, run.model.train.activation_checkpointing)


def open_forecaster(run: Run, steps: int, model: str | None = None) -> Forecaster:
    """Forecasts from the run's analyses, by its own forecast model or by the trained one that is named."""
    config = _assimilation(run)
    truth = Store(run.store(config.target))
    channels = Store(run.store(config.background)).select(config.variables)
    stepper = _frozen(run, truth, channels, model)
    if run.model.compute.device != "cpu" and torch.cuda.is_available():
        stepper.cuda()
    return Forecaster(stepper, channels, steps)


def forecaster(run: Run) -> Forecaster | None:
    """What makes the scored forecasts from each analysis, if the run has a forecast model."""
    config = _assimilation(run)
    return open_forecaster(run, config.lead_steps) if config.forecast else None


def _assimilation(run: Run) -> AssimilateConfig:
    assert isinstance(run.model, AssimilateConfig)
    return run.model


def _frozen(run: Run, truth: Store, channels: Sequence[Channel], name: str | None = None) -> Model | Exported:
    if name is None and "forecast" in run.files:
        return open_exported(run, truth, channels)
    name = name or str(_assimilation(run).forecast)
    path = run.layout.model(name)
    # This run's own workflow wrote the file from the config, which is what names a custom network.
    model = load_model(path, read_model(path)[0]["network"].get("path"))
    assert isinstance(model, Model)
    names = [channel.name for channel in model.channels]
    require_same(f"'{name}'", names, model.step, channels, offsets(truth, 1)[0])
    if not model.grid.matches(truth.grid):
        raise IsoplethError(
            f"{run.key}.forecast: '{name}' has {model.grid}, but the analysis has {truth.grid}."
        )
    return model
