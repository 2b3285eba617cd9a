"""From a config to its stages: the settings, code, files and earlier stages that each depends on."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from isopleth.config.evaluation import Scored
from isopleth.config.layout import forecasts_from
from isopleth.config.messages import differences
from isopleth.config.run import Run
from isopleth.config.sources import parent
from isopleth.config.splits import SplitName
from isopleth.config.study import Config
from isopleth.errors import IsoplethError
from isopleth.model.tasks import TASKS
from isopleth.workflow.receipts import as_it_ran
from isopleth.workflow.trials import own_code
from isopleth.workflow.upstream import Stage, Upstream

__all__ = ["COSTS", "Graph", "Stage", "changed_settings"]

COSTS = "logs/stages.csv"


@cache
def _stages_of(config: str, without: tuple[str, ...]) -> dict[str, Stage]:
    try:
        return Graph(Config.checked(json.loads(config)), without).stages
    except IsoplethError:
        return {}


def changed_settings(config: dict[str, Any], stage: Stage, without: Sequence[str] = ()) -> list[str]:
    """Where a stage and those before it differ from what an earlier config asks for.

    That config goes through today's schema, so keys and stages that a release adds are no difference.
    """
    if (then := _stages_of(json.dumps(as_it_ran(config)), tuple(without)).get(stage.name)) is None:
        return [stage.name]
    both = [name for name in stage.chain if name in then.chain]
    keys = [
        f"{name} {key}"
        for name in both
        for key in differences(then.chain[name].settings, stage.chain[name].settings)
    ]
    return keys + sorted(then.chain.keys() ^ stage.chain.keys())


class Downstream(Upstream):
    """Adds the stages that predict and score."""

    def _predict(self, run: Run) -> Stage:
        predictions = list(run.predictions().values())
        return self._add(
            f"predict/{run.name}",
            run.model.prediction_settings() | self._splits("test"),
            ["isopleth.model.split_predictions:predict_model", *self._predicting(run)],
            [*self._read_by(run), self._train(run)],
            [*predictions, *map(forecasts_from, predictions)],
            run=run,
        )

    def _predicting(self, run: Run) -> list[str]:
        return [*self._reading(run), *filter(None, [TASKS[run.model.task].onward])]

    def _baselines(self, run: Run) -> Stage:
        run, keep = self.runs[run.baselines], self.config.evaluation.keep_baselines and not self.layout.fold
        spec = TASKS[run.model.task]
        return self._add(
            f"baselines/{run.name}",
            run.model.baseline_settings()
            | self._splits("train", "validation", *["test"] * keep)
            | {"keep": keep},
            [
                "isopleth.model.split_predictions:make_baselines",
                *spec.baselines.values(),
                *self._predicting(run),
            ],
            [
                *self._read_by(run),
                *(self._fit(run, name) for name in spec.baselines_need),
                *(self._own_baselines(run) if keep else ()),
            ],
            [
                self.layout.baselines(run.name),
                *(run.fitted(name) for name in spec.baselines if name not in spec.fits),
            ],
            self._files(run, but="train.warm_start"),
            run=run,
            keep=keep,
        )

    def _entry(self, run: Run) -> Scored:
        shown = run.model.shown_input()
        methods = {
            kept if kept == "model" else f"checkpoint:{kept}": path
            for kept, path in run.predictions().items()
        }
        if run.model.has_control():
            methods["control"] = self.layout.prediction(f"{run.name}.control")
        return Scored(
            name=run.name + self.layout.fold,
            task=run.model.task,
            family=run.family,
            seed=run.seed,
            splits=run.splits,
            truth=run.model.truth(),
            store=self.layout.store(run.model.truth()),
            statistics=self.config.layout.statistics(
                run.model.truth()
            ),  # the same in every fold, so that sums add
            window=run.model.truth_window(),
            shown_input=run.store(shown) if shown else None,
            methods=methods,
            model_dir=run.folder,
            sources=self._kinds_behind(run.name),
            climatology=run.fitted("climatology"),
            adds_detail=run.model.ADDS_DETAIL,
            train=run.model.train,
            differs=run.differs,
        )

    def _scoring(
        self, name: str, run: Run, own: dict[str, Any], code: str, made: list[Stage], **arguments: Any
    ) -> Stage:
        """A stage that predicts, and keeps only the sums."""
        settings = self.config.evaluation
        return self._add(
            name,
            own
            | settings.model_dump(
                mode="json", exclude={"bootstrap_samples", "block_hours", "quantiles", "keep_baselines"}
            ),
            [code, *(metric.path for metric in settings.metrics.values()), *self._predicting(run)],
            [
                *self._read_by(run),
                *made,
                self._fit(run, "climatology"),
                self.stages[f"statistics/{run.model.truth()}"],
            ],
            [out := self.layout.tallies(name)],
            run=run,
            entry=self._entry(run),
            settings=settings,
            out=out,
            **arguments,
        )

    def _score(self, run: Run, split: SplitName) -> Stage:
        """Its baselines."""
        run, code = self.runs[run.baselines], "isopleth.model.split_scores:score_baselines"
        name = f"score/{run.name}" + f".on.{split}" * (split != "test")
        made = [self._baselines(run), *self._own_baselines(run)]
        return self._scoring(name, run, self._splits(split), code, made, split=split)

    def _validate(self, run: Run) -> Stage:
        train, code = run.model.train, "isopleth.training.checkpoint_scores:validate"
        steps = (
            train.model_dump(mode="json", include={"evaluate", "checkpoint_every"}) if _by_step(run) else {}
        )
        stage = self._scoring(
            f"validate/{run.name}", run, run.model.prediction_settings() | steps, code, [self._train(run)]
        )
        stage.outputs[1:] = [run.folder / "steps"]
        return stage

    def scored(self, run: Run) -> tuple[Scored, list[Stage]]:
        """What the evaluation reads of a run, and the stages that make that."""
        needs = [
            self._predict(self.runs[name]) for name in (run.name, f"{run.name}.control") if name in self.runs
        ]
        needs += [self._fit(run, "climatology"), self._score(run, "test")]
        own = {"baselines": needs[-1]}
        rivals = [other for other in self.runs.values() if other.base == run.base and not other.control]
        if not self.layout.fold and (_by_step(run) or len(rivals) > 1):
            own["validation"] = self._validate(run)
            own |= {"validation_baselines": self._score(run, "validation")} if _by_step(run) else {}
        entry = self._entry(run).model_copy(update={key: stage.outputs[0] for key, stage in own.items()})
        return entry, [*needs, *own.values()]

    def _kinds_behind(self, name: str) -> dict[str, str]:
        """The kind of every source that a source or a model comes from."""
        if name in self.runs:
            return {
                k: v
                for other in self.runs[name].model.sources().values()
                for k, v in self._kinds_behind(other).items()
            }
        made_from = parent(self.config.data[name])
        return {name: self.config.data[name].kind} | (self._kinds_behind(made_from[1]) if made_from else {})


def _by_step(run: Run) -> bool:
    return len(run.model.train.evaluate) > len(run.model.train.exports())


class Graph(Downstream):
    """Every stage of a study but those `without`, each after those that it needs. No file is looked at."""

    def __init__(self, config: Config, without: Sequence[str] = ()) -> None:
        super().__init__(config, config.runs(), {})
        self.without, self.folds = (
            without,
            [Downstream(config, runs, self.stages) for runs in config.fold_runs() if runs],
        )
        for source in config.data:
            self._source(source)
        if config.models:
            self._check()
            self._report()
        else:
            self._data(config.data)

    def _check(self) -> None:
        """One look at every model's data. Trainings wait for it, but it makes none of them stale."""
        found = [
            (part, run)
            for part in (self, *self.folds)
            for run in part.runs.values()
            if run.name == run.family
        ]
        runs, evaluation = [run for _, run in found], self.config.evaluation
        self._add(
            "check/all",
            self._splits()
            | {run.name: run.model.training_settings() for run in runs}
            | {
                f"{run.name} baselines": run.model.model_dump(include={"baselines"})
                for run in runs
                if run.model.baselines
            }
            | {"folds": self.config.folds}
            | evaluation.model_dump(mode="json", include={"metrics"}),
            [
                code
                for run in runs
                for code in (TASKS[run.model.task].check, *self._reading(run), *own_code(run))
            ]
            + [metric.path for metric in evaluation.metrics.values()],
            [stage for part, run in found for stage in part._data(run.model.sources().values())],
            [],
            [key for run in runs for key in self._files(run)],
            runs=runs,
            evaluation=evaluation,
        )

    def _experiment(self, run: Run, name: str) -> Stage:
        experiment = run.model.experiments()[name]
        intervals = self.config.evaluation.model_dump(include={"bootstrap_samples", "block_hours"})
        stage = self._add(
            f"experiment/{run.name}.{name}",
            run.model.model_dump(mode="json", include={experiment.setting}) | self._splits() | intervals,
            [experiment.entry],
            [
                self._predict(run),
                self._baselines(run),
                self._fit(run, "climatology"),
                *map(self._source, experiment.sources),
                *(
                    self._train(self.runs[other])
                    for other in [*experiment.models, *[f"{run.name}.control"] * experiment.control]
                ),
            ],
            [self.layout.experiment(run.name, name)],
            run=run,
        )
        stage.optional = not experiment.default
        return stage

    def _report(self) -> None:
        """Add predictions, experiments, the evaluation and the report."""
        needs, entries, always, optional = list[Stage](), [], dict[str, Stage](), dict[str, Stage]()
        for run in (run for run in self.runs.values() if not run.control):
            entry, stages = self.scored(run)
            entries.append(entry)
            needs += stages
            if folds := [fold.scored(fold.runs[run.name]) for fold in self.folds if run.name in fold.runs]:
                own: dict[str, Any] = dict.fromkeys(("name", "family"), f"{run.name}.folds")
                entries.append(
                    self._entry(run).model_copy(update=own | {"folds": [fold for fold, _ in folds]})
                )
                needs += [stage for _, stages in folds for stage in stages]
            for name, experiment in run.model.experiments().items() if run.name == run.base else ():
                if f"experiment/{(label := f'{run.name}.{name}')}" in self.without:
                    continue
                stage, out = self._experiment(run, name), self.layout.experiment(run.name, name)
                (always if experiment.default else optional)[label] = stage
                if experiment.scored and experiment.default:
                    own = dict.fromkeys(("name", "family"), label) | {
                        "methods": {"model": out / "model.zarr"},
                        "others": out,
                    }
                    entries.append(self._entry(run).model_copy(update=own))

        def results(stages: dict[str, Stage]) -> dict[str, Path]:
            return {label: stage.outputs[0] / "result.json" for label, stage in stages.items()}

        config, shared = self.config, {"entries": entries, "layout": self.layout}
        evaluate = self._add(
            "evaluate/all",
            config.model_dump(mode="json", include={"evaluation", "seed", "splits"}),
            [
                "isopleth.verify.evaluate:evaluate",
                *(metric.path for metric in config.evaluation.metrics.values()),
            ],
            [*needs, *always.values()],
            [self.layout.metrics, self.layout.sums, self.layout.root / "scores.csv"],
            **shared,
            settings=config.evaluation,
            seed=config.seed,
            experiments=results(always),
        )
        self._add(
            "report/all",
            {},
            ["isopleth.report.page:write_report"],
            [evaluate, *optional.values()],
            [self.layout.report, self.layout.figures, self.layout.root / COSTS],
            **shared,
            experiments=results(always | optional),
        )
        if tracked := [run for run in self.runs.values() if run.model.train.tracking]:
            servers = {run.name: run.model.train.model_dump(include={"tracking"}) for run in tracked}
            self._add(
                "track/all", servers, ["isopleth.training.tracking:send_scores"], [evaluate], [], runs=tracked
            )
