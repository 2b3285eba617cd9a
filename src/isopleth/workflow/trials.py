"""Trying each model's data, and a user's own code on one small batch, before anything is trained."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from isopleth.config.evaluation import Evaluation
from isopleth.config.run import Run
from isopleth.config.study import Config
from isopleth.custom import load_own
from isopleth.errors import IsoplethError
from isopleth.model.tasks import TASKS
from isopleth.workflow.custom_files import custom_parts


def check_models(runs: Sequence[Run], evaluation: Evaluation | None = None) -> None:
    """The stage `check`: refuse what training or scoring would fail on."""
    if evaluation:
        _try_metrics(evaluation)
    if evaluation and evaluation.areas:
        resolve_name("isopleth.ingest.polygons:read_polygons")(evaluation.areas)
    for run in runs:
        same_fold = {other.name: other for other in runs if other.layout == run.layout}
        try:
            TASKS[run.model.task].load("check")(run, same_fold)
        except IsoplethError as error:
            if not run.layout.fold:
                raise
            test = run.splits.test
            raise IsoplethError(
                f"In {run.layout.fold[1:]}, which tests {test.start} to {test.end}: {error}"
            ) from None
        if not run.layout.fold:
            try_own_code(run)


def _try_metrics(evaluation: Evaluation) -> None:
    if evaluation.metrics:
        resolve_name("isopleth.verify.metrics:try_own_metrics")(evaluation)


def _try_training(run: Run, channels: Sequence[Any], shape: Sequence[int]) -> None:
    if run.model.network.custom:
        load_own(run.model.network.custom, "network")
    if run.model.train.own_code():
        resolve_name("isopleth.training.trials:try_training_parts")(run.model.train, channels, shape)


def try_own_code(run: Run) -> None:
    if not custom_parts(run.model):
        return
    data = TASKS[run.model.task].load("data").before_training(run)
    _try_training(run, data.channels, data.tiles().shape)
    for name in run.model.baselines:
        resolve_name("isopleth.model.custom_baselines:try_baseline")(data, name)


def try_without_data(config: Config, volumes: Mapping[str, Any]) -> None:
    """Try users' code on made-up values, as far as that goes. A baseline is only imported."""
    _try_metrics(config.evaluation)
    for run in config.runs().values():
        if run.name != run.family:
            continue
        channels = volumes[run.model.truth()].keeping(run.model.variables).channels
        _try_training(run, channels, run.model.train.tile or (64, 48))
        for baseline in run.model.baselines.values():
            load_own(baseline.path, "baseline")
