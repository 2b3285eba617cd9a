"""From a config to all of its stages. No file is looked at."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from pydantic import ValidationError

from isopleth.config.evaluation import ScoredModel
from isopleth.config.messages import differences
from isopleth.config.run import Run
from isopleth.config.study import Config
from isopleth.errors import IsoplethError
from isopleth.workflow.data_stages import store, stores_and_statistics
from isopleth.workflow.model_stages import check, fit
from isopleth.workflow.result_stages import (
    entry_of,
    evaluate,
    experiment,
    predict,
    report,
    score,
    scores_checkpoints,
    track,
    validate,
)
from isopleth.workflow.stages import Scope, Stage


def study_stages(config: Config, without: Sequence[str] = ()) -> dict[str, Stage]:
    """Every stage of a study, each after those that it needs, but for the experiments `without`."""
    study = Scope(config, config.runs(), config.layout, config.splits)
    for source in config.data:
        store(study, source)
    if not config.models:
        stores_and_statistics(study, config.data)
        return study.stages

    folds = []
    for runs in config.fold_runs():
        first = next(iter(runs.values()))
        folds.append(Scope(config, runs, first.layout, first.splits, study.stages))
    check(study, folds)
    _add_results(study, folds, without)
    return study.stages


def _add_results(study: Scope, folds: Sequence[Scope], without: Sequence[str]) -> None:
    """Add the evaluation and the report, with all that they need."""
    entries: list[ScoredModel] = []
    needs: list[Stage] = []
    experiments: list[Stage] = []
    for run in study.runs.values():
        if run.control:
            continue
        entries.append(_scored(study, run, needs))
        in_folds = [_scored(fold, fold.runs[run.name], needs) for fold in folds if run.name in fold.runs]
        if in_folds:
            entries.append(_derived_entry(study, run, "folds", folds=in_folds))
        if run.name != run.base:
            continue
        for name, spec in run.experiments().items():
            if f"experiment/{run.name}.{name}" in without:
                continue
            experiments.append(experiment(study, run, name))
            if spec.scored and spec.default:
                out = study.layout.experiment(run.name, name)
                entries.append(
                    _derived_entry(study, run, name, methods={"model": out / "model.zarr"}, others=out)
                )

    always = [stage for stage in experiments if not stage.optional]
    optional = [stage for stage in experiments if stage.optional]
    evaluation = evaluate(study, entries, needs, always)
    report(study, evaluation, always + optional)
    tracked = [run for run in study.runs.values() if run.model.train.tracking]
    if tracked:
        track(study, evaluation, tracked)


def _scored(scope: Scope, run: Run, needs: list[Stage]) -> ScoredModel:
    """A run's entry in the evaluation. The stages that make what the entry names are appended to `needs`."""
    needs.append(predict(scope, run))
    if run.model.has_control():
        needs.append(predict(scope, scope.runs[f"{run.name}.control"]))
    needs.append(fit(scope, run, "climatology"))

    sums = {"baselines": score(scope, run, "test")}
    rivals = [other for other in scope.runs.values() if other.base == run.base and not other.control]
    if not scope.layout.fold and (scores_checkpoints(run) or len(rivals) > 1):
        sums["validation"] = validate(scope, run)
        if scores_checkpoints(run):
            sums["validation_baselines"] = score(scope, run, "validation")
    needs += sums.values()
    return entry_of(scope, run).model_copy(update={key: stage.outputs[0] for key, stage in sums.items()})


def _derived_entry(scope: Scope, run: Run, suffix: str, **changes: Any) -> ScoredModel:
    name = f"{run.name}.{suffix}"
    return entry_of(scope, run).model_copy(update={"name": name, "family": name, **changes})


def changed_settings(earlier_config: dict[str, Any], stage: Stage, without: Sequence[str] = ()) -> list[str]:
    """Where a stage and those before it differ from what an earlier resolved config asks for.

    That config goes through today's schema, so keys and stages that a release adds or removes are no difference.
    """
    earlier = _earlier_stages(json.dumps(earlier_config), tuple(without)).get(stage.name)
    if earlier is None:
        return [stage.name]
    changes = []
    for name, step in stage.chain.items():
        if name in earlier.chain:
            changes += [f"{name} {key}" for key in differences(earlier.chain[name].settings, step.settings)]
    return changes + sorted(earlier.chain.keys() ^ stage.chain.keys())


@cache
def _earlier_stages(config_json: str, without: tuple[str, ...]) -> dict[str, Stage]:
    from isopleth.migrations import upgrade_config  # with numpy, which planning mostly does without

    settings = upgrade_config(json.loads(config_json))
    _drop_unknown_keys(settings)
    try:
        return study_stages(Config.checked(settings), without)
    except IsoplethError:
        return {}


def _drop_unknown_keys(settings: dict[str, Any]) -> None:
    try:
        Config.model_validate(settings)
    except ValidationError as error:
        for fault in error.errors():
            if fault["type"] == "extra_forbidden":
                _drop_key(settings, fault["loc"])


def _drop_key(section: Any, location: Sequence[Any]) -> None:
    """Pydantic's locations also hold the tags of unions, such as a model's task, which are no keys."""
    if not isinstance(section, dict):
        return
    first, *rest = location
    if not rest:
        section.pop(first, None)
    elif isinstance(section.get(first), dict):
        _drop_key(section[first], rest)
    else:
        _drop_key(section, rest)
