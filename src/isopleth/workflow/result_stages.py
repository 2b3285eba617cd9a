"""The stages that predict, score and report."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from isopleth.config.evaluation import ScoredModel
from isopleth.config.layout import forecasts_from
from isopleth.config.run import Run
from isopleth.config.sources import parent
from isopleth.config.splits import SplitName
from isopleth.workflow.custom_files import custom_parts
from isopleth.workflow.data_stages import area_files, statistics, store
from isopleth.workflow.inputs import areas_file
from isopleth.workflow.model_stages import (
    baselines,
    custom_baselines,
    fit,
    model_inputs,
    predicting_code,
    train,
)
from isopleth.workflow.stages import Scope, Stage

COSTS = "logs/stages.csv"  # each stage's time and memory, within the results

_INTERVAL_SETTINGS = {"bootstrap_samples", "block_hours"}
_NOT_IN_SUMS = {*_INTERVAL_SETTINGS, "quantiles", "keep_baselines", "areas"}  # settings of the evaluation


def predict(scope: Scope, run: Run) -> Stage:
    predictions = list(run.predictions().values())
    return scope.add(
        f"predict/{run.name}",
        arguments={"run": run},
        settings=run.model.prediction_settings() | scope.split_settings("test"),
        code=predicting_code(run),
        needs=[*model_inputs(scope, run), train(scope, run)],
        outputs=[*predictions, *map(forecasts_from, predictions)],
    )


def score(scope: Scope, run: Run, split: SplitName) -> Stage:
    """The sums of a run's baselines."""
    run = scope.runs[run.baselines]
    name = f"score/{run.name}" if split == "test" else f"score/{run.name}.on.{split}"
    return _summing(
        scope,
        name,
        run,
        methods=[baselines(scope, run), *custom_baselines(scope, run)],
        settings=scope.split_settings(split),
        arguments={"split": split},
        with_areas=split == "test",
    )


def validate(scope: Scope, run: Run) -> Stage:
    """The sums of a trained model, and perhaps of its checkpoints, on validation data."""
    settings = run.model.prediction_settings()
    if scores_checkpoints(run):
        settings |= run.model.train.model_dump(mode="json", include={"evaluate", "checkpoint_every"})
    return _summing(
        scope,
        f"validate/{run.name}",
        run,
        methods=[train(scope, run)],
        settings=settings,
        arguments={},
        outputs=[run.folder / "steps"],
    )


def scores_checkpoints(run: Run) -> bool:
    """Whether `train.evaluate` names steps, besides the exported models."""
    return len(run.model.train.evaluate) > len(run.model.train.exports())


def _summing(
    scope: Scope,
    name: str,
    run: Run,
    *,
    methods: Iterable[Stage],
    settings: dict[str, Any],
    arguments: dict[str, Any],
    outputs: Iterable[Path] = (),
    with_areas: bool = False,
) -> Stage:
    """A stage that predicts by what the stages `methods` have made, and keeps only the scores' sums."""
    evaluation = scope.config.evaluation
    sums = scope.layout.tallies(name)
    files = area_files(scope) if with_areas else []
    if files:
        settings = settings | {"areas": True}
    return scope.add(
        name,
        arguments={"run": run, "entry": entry_of(scope, run), "settings": evaluation, "out": sums}
        | arguments,
        settings=settings | evaluation.model_dump(mode="json", exclude=_NOT_IN_SUMS),
        code=predicting_code(run),
        custom=custom_parts(evaluation),
        files=files,
        needs=[
            *model_inputs(scope, run),
            *methods,
            fit(scope, run, "climatology"),
            statistics(scope, run.model.truth()),
        ],
        outputs=[sums, *outputs],
    )


def entry_of(scope: Scope, run: Run) -> ScoredModel:
    """What scoring needs to know of a run."""
    methods = {}
    for checkpoint, path in run.predictions().items():
        method = checkpoint if checkpoint in ("model", "network") else f"checkpoint:{checkpoint}"
        methods[method] = path
    if run.model.has_control():
        methods["control"] = scope.layout.prediction(f"{run.name}.control")
    truth = run.model.truth()
    shown_input = run.model.shown_input()
    return ScoredModel(
        name=run.name + scope.layout.fold,
        task=run.model.task,
        family=run.family,
        seed=run.seed,
        splits=run.splits,
        truth=truth,
        store=scope.layout.store(truth),
        statistics=scope.config.layout.statistics(truth),  # the same in every fold, so that sums add
        window=run.model.truth_window(),
        shown_input=run.store(shown_input) if shown_input else None,
        methods=methods,
        model_dir=run.folder,
        sources=_kinds_behind(scope, run.name),
        climatology=run.fitted("climatology"),
        adds_detail=run.model.ADDS_DETAIL,
        train=run.model.train,
        differs=run.differs,
        areas=areas_file(scope.config) if scope.config.evaluation.areas else None,
    )


def _kinds_behind(scope: Scope, name: str) -> dict[str, str]:
    """The kind of every source that a source or a model comes from."""
    kinds: dict[str, str] = {}
    if name in scope.runs:
        origins = list(scope.runs[name].model.sources().values())
    else:
        kinds[name] = scope.config.data[name].kind
        made_from = parent(scope.config.data[name])
        origins = [made_from[1]] if made_from else []
    for origin in origins:
        kinds |= _kinds_behind(scope, origin)
    return kinds


def experiment(scope: Scope, run: Run, name: str) -> Stage:
    spec = run.experiments()[name]
    settings = run.model.model_dump(mode="json", include={spec.setting})
    settings |= scope.split_settings("train", "validation", "test")
    settings |= scope.config.evaluation.model_dump(include=_INTERVAL_SETTINGS)
    other_models = list(spec.models)
    if spec.control:
        other_models.append(f"{run.name}.control")
    stage = scope.add(
        f"experiment/{run.name}.{name}",
        arguments={"run": run, "experiment": spec.entry},
        settings=settings,
        code=[spec.entry],
        needs=[
            predict(scope, run),
            baselines(scope, run),
            fit(scope, run, "climatology"),
            *(store(scope, source) for source in spec.sources),
            *(train(scope, scope.runs[model]) for model in other_models),
        ],
        outputs=[scope.layout.experiment(run.name, name)],
    )
    stage.optional = not spec.default
    return stage


def evaluate(
    scope: Scope, entries: Sequence[ScoredModel], needs: Iterable[Stage], experiments: Sequence[Stage]
) -> Stage:
    config = scope.config
    layout = scope.layout
    settings = config.model_dump(mode="json", include={"evaluation", "seed", "splits"})
    settings["evaluation"]["areas"] = bool(config.evaluation.areas)  # the file counts by its content
    return scope.add(
        "evaluate/all",
        arguments={
            "entries": entries,
            "layout": layout,
            "settings": config.evaluation,
            "seed": config.seed,
            "experiments": _results(experiments),
        },
        settings=settings,
        code=["isopleth.verify.evaluate:evaluate"],
        custom=custom_parts(config.evaluation),
        files=area_files(scope),
        needs=[*needs, *experiments],
        outputs=[layout.metrics, layout.sums, layout.root / "scores.csv"],
    )


def report(scope: Scope, evaluation: Stage, experiments: Sequence[Stage]) -> Stage:
    layout = scope.layout
    return scope.add(
        "report/all",
        arguments={
            "entries": evaluation.arguments["entries"],
            "layout": layout,
            "experiments": _results(experiments),
        },
        settings={},
        code=["isopleth.report.page:write_report"],
        needs=[evaluation, *(stage for stage in experiments if stage.optional)],
        outputs=[layout.report, layout.figures, layout.root / COSTS],
    )


def _results(experiments: Iterable[Stage]) -> Mapping[str, Path]:
    return {stage.subject: stage.outputs[0] / "result.json" for stage in experiments}


def track(scope: Scope, evaluation: Stage, runs: Sequence[Run]) -> Stage:
    return scope.add(
        "track/all",
        arguments={"runs": runs},
        settings={run.name: run.model.train.model_dump(include={"tracking"}) for run in runs},
        needs=[evaluation],
    )
