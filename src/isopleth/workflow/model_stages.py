"""The stages that check, fit and train."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from isopleth.assimilation.observations.table import OBSERVATION_TYPES, ObservationType, type_of
from isopleth.config.run import HOLDOUT, NETWORK, Run
from isopleth.errors import IsoplethError
from isopleth.model.tasks import RIVALS, TASKS, fitted_for_blend
from isopleth.workflow.custom_files import custom_parts
from isopleth.workflow.data_stages import area_files, stores_and_statistics
from isopleth.workflow.inputs import areas_file
from isopleth.workflow.stages import Scope, Stage


def model_inputs(scope: Scope, run: Run) -> list[Stage]:
    """The stages that make a run's data, its frozen forecast model and its backgrounds."""
    names = run.model.sources().values()
    stages = stores_and_statistics(scope, names)
    stages += [train(scope, scope.runs[name]) for name in names if name in scope.runs]
    for name, steps in run.model.background_steps().items():
        if name in scope.runs:
            stages.append(backgrounds(scope, scope.runs[name], steps))
    return stages


def _observation_types(run: Run) -> list[ObservationType]:
    names = [type_of(run.data[name].kind) for name in run.model.sources().values() if name in run.data]
    return [OBSERVATION_TYPES[name] for name in names if name]


def reading_code(run: Run) -> list[str]:
    """The code that opens a run's data."""
    return [TASKS[run.model.task].data, *(kind.observations for kind in _observation_types(run))]


def predicting_code(run: Run) -> list[str]:
    """The code that opens a run's data, and makes any forecasts from its predictions."""
    onward = TASKS[run.model.task].onward
    return [*reading_code(run), onward] if onward else reading_code(run)


def _model_files(run: Run) -> list[str]:
    return [f"models.{run.family}.{key}" for key in run.files]


def check(scope: Scope, folds: Sequence[Scope]) -> Stage:
    """One look at every model's data, in the study and in each fold."""
    runs = []
    needs = []
    for part in (scope, *folds):
        for run in part.runs.values():
            if run.name == run.family:
                runs.append(run)
                needs += stores_and_statistics(part, run.model.sources().values())

    evaluation = scope.config.evaluation
    settings = scope.split_settings("train", "validation", "test") | {"folds": scope.config.folds}
    settings |= evaluation.model_dump(mode="json", include={"metrics"})
    if evaluation.areas:
        evaluation = evaluation.model_copy(update={"areas": areas_file(scope.config)})
    code = []
    for run in runs:
        settings[run.name] = run.model.training_settings()
        if run.model.baselines:
            settings[f"{run.name} baselines"] = run.model.model_dump(include={"baselines"})
        code += [TASKS[run.model.task].check, *reading_code(run)]
    return scope.add(
        "check/all",
        arguments={"runs": runs, "evaluation": evaluation},
        settings=settings,
        code=code,
        custom=custom_parts([evaluation, *(run.model for run in runs)]),
        files=[*area_files(scope), *(key for run in runs for key in _model_files(run))],
        needs=needs,
    )


def fit(scope: Scope, run: Run, name: str) -> Stage:
    """One of the task's `fits`. Runs that have the same baselines share it."""
    run = scope.runs[run.baselines]
    return scope.add(
        f"fit/{run.name}.{name}",
        arguments={"run": run, "name": name},
        settings=run.model.fit_settings() | scope.split_settings("train", "validation"),
        code=[TASKS[run.model.task].fits[name], *reading_code(run)],
        needs=[*model_inputs(scope, run), *(fit(scope, run, other) for other in run.model.fit_needs(name))],
        outputs=_fitted_files(run, [name]),
    )


def _fitted_files(run: Run, names: Sequence[str]) -> list[Path]:
    """With `refit`, each has a second file, from before it learnt from validation data."""
    return list(dict.fromkeys(one.fitted(name) for name in names for one in (run, run.held_out())))


def rivals(scope: Scope, run: Run) -> list[Stage]:
    """The `fit` of the baselines that a run's network may be blended with, if it has a blend."""
    run = scope.runs[run.baselines]
    task = TASKS[run.model.task]
    names = fitted_for_blend(run)
    if not names:
        return []
    stage = scope.add(
        f"fit/{run.name}.{RIVALS}",
        arguments={"run": run, "name": RIVALS},
        settings=run.model.fit_settings() | scope.split_settings("train", "validation"),
        code=[*(task.baselines[name] for name in names), *reading_code(run)],
        needs=[*model_inputs(scope, run), *(fit(scope, run, name) for name in task.baselines_need)],
        outputs=_fitted_files(run, names),
    )
    return [stage]


def custom_baselines(scope: Scope, run: Run) -> list[Stage]:
    """A `fit` for each of the user's own baselines."""
    task = TASKS[run.model.task]
    stages = []
    for name, baseline in run.model.baselines.items():
        if name in ("model", "control", RIVALS, NETWORK, *task.baselines, *task.fits):
            raise IsoplethError(f"{run.key}.baselines: '{name}' is built in. Give yours another name.")
        settings = run.model.baseline_settings() | scope.split_settings("train", "validation")
        stage = scope.add(
            f"fit/{run.name}.{name}",
            function="isopleth.model.custom_baselines:fit",
            arguments={"run": run, "name": name},
            settings=settings | {name: baseline.model_dump()},
            code=reading_code(run),
            custom=[baseline],
            needs=model_inputs(scope, run),
            outputs=[run.fitted(name)],
        )
        stages.append(stage)
    return stages


def baselines(scope: Scope, run: Run) -> Stage:
    """The task's classical methods. Which of them apply depends on the length of the test period."""
    run = scope.runs[run.baselines]
    task = TASKS[run.model.task]
    keep = scope.config.evaluation.keep_baselines and not scope.layout.fold
    needs = [*model_inputs(scope, run), *(fit(scope, run, name) for name in task.baselines_need)]
    needs += rivals(scope, run)
    if keep:
        needs += custom_baselines(scope, run)
    settings = run.model.baseline_settings() | scope.split_settings("train", "validation", "test")
    earlier = {*task.fits, *fitted_for_blend(run)}
    fitted = _fitted_files(run, [name for name in task.baselines if name not in earlier])
    return scope.add(
        f"baselines/{run.name}",
        arguments={"run": run, "keep": keep},
        settings=settings | {"keep": keep},
        code=[*task.baselines.values(), *predicting_code(run)],
        files=[key for key in _model_files(run) if not key.endswith(".train.warm_start")],
        needs=needs,
        outputs=[scope.layout.baselines(run.name), *fitted],
    )


def train(scope: Scope, run: Run) -> Stage:
    name = f"train/{run.name}"
    if name + scope.layout.fold in scope.stages:  # many stages ask for it
        return scope.stages[name + scope.layout.fold]

    settings: dict[str, Any] = run.model.training_settings() | scope.split_settings("train", "validation")
    encoders = [kind.encoder for kind in _observation_types(run)]
    task = TASKS[run.model.task]
    code = ["isopleth.training.worker", task.training, task.card, task.model, run.model.network.target]
    models = ["model", *run.model.train.exports()]
    if run.model.refit:
        models.append(HOLDOUT)
    if run.model.blends():
        models.append(NETWORK)
        code += [entry for entry in (task.blended, task.classical) if entry]
    starts = [fit(scope, run, start) for start in (*run.model.starts_from(), *run.carries())]
    return scope.add(
        name,
        arguments={"run": run},
        settings=settings | {"seed": run.seed, "is_control": run.control},
        code=[*code, *reading_code(run), *encoders],
        custom=custom_parts([section for key, section in run.model if key != "baselines"]),
        files=_model_files(run),
        needs=[*model_inputs(scope, run), *starts, *rivals(scope, run)],
        outputs=[*(scope.layout.model(run.name, model) for model in models), run.folder / "summary.json"],
    )


def backgrounds(scope: Scope, run: Run, steps: int) -> Stage:
    """A forecast model's forecasts so many steps ahead."""
    out = scope.layout.backgrounds(run.name, steps)
    return scope.add(
        f"backgrounds/{run.name}.step{steps}",
        arguments={"run": run, "steps": steps, "out": out},
        settings={},
        needs=[*model_inputs(scope, run), train(scope, run)],
        outputs=[out],
    )
