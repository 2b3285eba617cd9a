"""Trying a user's own code on one small batch, before anything is trained."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from isopleth.config.evaluation import Evaluation
from isopleth.config.run import Run
from isopleth.config.study import Config
from isopleth.custom import load_own
from isopleth.model.tasks import TASKS


def own_code(run: Run) -> list[str]:
    model = run.model
    baselines = [own.path for own in model.baselines.values()]
    return [*filter(None, [model.network.custom]), *model.train.own_code(), *baselines]


def try_metrics(evaluation: Evaluation) -> None:
    if evaluation.metrics:
        resolve_name("isopleth.verify.metrics:try_own_metrics")(evaluation)


def _try_training(run: Run, channels: Sequence[Any], shape: Sequence[int]) -> None:
    if custom := run.model.network.custom:
        load_own(custom, "network")
    if run.model.train.own_code():
        resolve_name("isopleth.training.trials:try_training_parts")(run.model.train, channels, shape)


def try_own_code(run: Run) -> None:
    if own_code(run):
        data = TASKS[run.model.task].load("data").before_training(run)
        _try_training(run, data.channels, data.tiles().shape)
        for name in run.model.baselines:
            resolve_name("isopleth.model.custom_baselines:try_baseline")(data, name)


def try_without_data(config: Config, volumes: Mapping[str, Any]) -> None:
    """On made-up values, as far as that goes. A baseline is only imported."""
    try_metrics(config.evaluation)
    for run in (run for run in config.runs().values() if run.name == run.family):
        channels = volumes[run.model.truth()].keeping(run.model.variables).channels
        _try_training(run, channels, run.model.train.tile or (64, 48))
        for own in run.model.baselines.values():
            load_own(own.path, "baseline")
