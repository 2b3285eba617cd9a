"""The table of the workflow's rules, and what a stage is.

A stage is one rule applied to one subject, such as `train/analysis`. `data_stages.py`, `model_stages.py` and
`result_stages.py` have a function for each rule, which says what such a stage depends on. `graph.py` calls them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from isopleth.config.layout import Layout
from isopleth.config.run import Run
from isopleth.config.splits import SplitName, Splits
from isopleth.config.study import Config
from isopleth.digests import digest
from isopleth.workflow.custom_files import CustomPart, files_key


@dataclass(frozen=True)
class Rule:
    """A kind of stage. The rule of the same name in workflow/rules/ runs it."""

    reads: tuple[str, ...]  # what the rules before it write
    writes: str
    function: str  # `module:name`; it takes the stage's `arguments`
    takes_job: bool = (
        False  # and before them the `Job`, which has the stage, the whole config and the receipts
    )
    divisible: bool = (
        False  # several jobs can share its period; unless it takes the job, it also takes `shares`
    )
    uses_gpu: bool = False  # any other stage gets a run whose device is the CPU
    waits_for_check: bool = False  # which keeps a costly job from starting, but does not make it stale
    imports: tuple[str, ...] = ()  # slow imports that its code makes only as it runs


# What opening a model's data reads. A model's inputs may be another model's forecasts.
MODEL_INPUTS = ("stores", "statistics", "models", "backgrounds")

_WORK = "isopleth.workflow.work"
_LOADING = ("isopleth.model.loaded",)

RULES = {
    "borrow": Rule(reads=(), writes="stores", function=f"{_WORK}:borrow", takes_job=True),
    "generate": Rule(reads=("stores",), writes="stores", function=f"{_WORK}:make_store", takes_job=True),
    "ingest": Rule(
        reads=("stores",), writes="stores", function=f"{_WORK}:make_store", takes_job=True, divisible=True
    ),
    "coarsen": Rule(reads=("stores",), writes="stores", function=f"{_WORK}:make_store", takes_job=True),
    "statistics": Rule(reads=("stores",), writes="statistics", function=f"{_WORK}:measure_statistics"),
    "check": Rule(
        reads=("stores", "statistics"), writes="nothing", function="isopleth.workflow.trials:check_models"
    ),
    "fit": Rule(
        reads=(*MODEL_INPUTS, "fits"),
        writes="fits",
        function="isopleth.model.fitting:fit_alone",
        waits_for_check=True,
    ),
    "baselines": Rule(
        reads=(*MODEL_INPUTS, "fits"),
        writes="baselines",
        function="isopleth.model.split_predictions:make_baselines",
        waits_for_check=True,
    ),
    "train": Rule(
        reads=(*MODEL_INPUTS, "fits"),
        writes="models",
        function=f"{_WORK}:train",
        takes_job=True,
        uses_gpu=True,
        waits_for_check=True,
        imports=("torch._dynamo", "isopleth.training.curves"),
    ),
    "backgrounds": Rule(
        reads=MODEL_INPUTS,
        writes="backgrounds",
        function="isopleth.forecasting.backgrounds:make",
        divisible=True,
        uses_gpu=True,
    ),
    "predict": Rule(
        reads=MODEL_INPUTS,
        writes="predictions",
        function="isopleth.model.split_predictions:predict_model",
        divisible=True,
        uses_gpu=True,
        imports=_LOADING,
    ),
    "score": Rule(
        reads=(*MODEL_INPUTS, "fits", "baselines"),
        writes="sums",
        function="isopleth.model.split_scores:score_baselines",
        divisible=True,
    ),
    "validate": Rule(
        reads=(*MODEL_INPUTS, "fits"),
        writes="sums",
        function="isopleth.training.checkpoint_scores:validate",
        divisible=True,
        uses_gpu=True,
        imports=_LOADING,
    ),
    "experiment": Rule(
        reads=("stores", "fits", "baselines", "models", "predictions"),
        writes="experiments",
        function=f"{_WORK}:run_experiment",
        takes_job=True,
        uses_gpu=True,
    ),
    "evaluate": Rule(
        reads=("fits", "predictions", "sums", "experiments"),
        writes="metrics",
        function=f"{_WORK}:evaluate",
        takes_job=True,
        divisible=True,
    ),
    "track": Rule(reads=("metrics",), writes="nothing", function="isopleth.training.tracking:send_scores"),
    "report": Rule(
        reads=("metrics", "experiments"), writes="report", function=f"{_WORK}:write_report", takes_job=True
    ),
}


@dataclass(eq=False)
class Stage:
    """One job of the workflow. It is stale when its settings, code or files change, or those of a stage before it."""

    name: str  # `<rule>/<subject>`
    function: str  # `module:name`
    arguments: dict[str, Any]
    settings: dict[str, Any]  # its slice of the config, without paths, secrets, hardware and logging
    code: list[str]  # the modules, or `module:name`, from which its code is found by following imports
    files: list[str]  # the keys under which `InputHashes` finds the files that it reads
    needs: list["Stage"]
    outputs: list[Path]
    optional: bool = False  # only the target `diagnostics` asks for it

    @property
    def rule(self) -> str:
        return self.name.partition("/")[0]

    @property
    def subject(self) -> str:
        return self.name.partition("/")[2]

    @property
    def makes_store(self) -> bool:
        return RULES[self.rule].writes == "stores"

    @property
    def divisible(self) -> bool:
        """Whether several jobs can share its period."""
        if self.rule == "ingest":
            return self.arguments["source"].kind == "grid"
        return RULES[self.rule].divisible

    @cached_property
    def chain(self) -> dict[str, "Stage"]:
        """Every stage that it depends on, each after those that it needs, and then itself."""
        chain: dict[str, Stage] = {}
        for need in self.needs:
            chain |= need.chain
        return chain | {self.name: self}

    @cached_property
    def inputs(self) -> list[str]:
        """The `files` of its whole chain."""
        return sorted({key for stage in self.chain.values() for key in stage.files})

    @cached_property
    def settings_hash(self) -> str:
        return digest(self.settings, {need.name: need.settings_hash for need in self.needs})


@dataclass
class Scope:
    """The study, or one of its folds, to which stages are being added. Folds share the study's stores."""

    config: Config
    runs: Mapping[str, Run]
    layout: Layout
    splits: Splits
    stages: dict[str, Stage] = field(default_factory=dict)  # each after those that it needs

    def split_settings(self, *names: SplitName) -> dict[str, Any]:
        """The settings of a stage that reads these splits."""
        return {"splits": self.splits.model_dump(mode="json", include=set[str](names))}

    def add(
        self,
        name: str,
        *,
        arguments: dict[str, Any],
        settings: dict[str, Any],
        needs: Iterable[Stage] = (),
        outputs: Iterable[Path] = (),
        code: Iterable[str] = (),
        custom: Iterable[CustomPart] = (),
        files: Iterable[str] = (),
        function: str | None = None,
    ) -> Stage:
        """The stage of that name, which is added unless it is there.

        `code` is what its function reaches other than by importing it. `custom` are the user's own parts that it
        runs, whose code and files count too. `function` replaces the rule's.
        """
        rule = RULES[name.partition("/")[0]]
        if rule.writes != "stores":
            name += self.layout.fold
        if name in self.stages:
            return self.stages[name]

        needs = list(dict.fromkeys(needs))
        for need in needs:
            assert RULES[need.rule].writes in rule.reads, f"RULES does not let {name} read {need.name}"
        if "run" in arguments and not rule.uses_gpu:
            arguments = arguments | {"run": _on_cpu(arguments["run"])}
        function = function or rule.function
        custom = list(custom)
        self.stages[name] = Stage(
            name=name,
            function=function,
            arguments=arguments,
            settings=settings,
            code=[function, *code, *(part.path for part in custom)],
            files=list(dict.fromkeys([*files, *map(files_key, custom)])),
            needs=needs,
            outputs=list(outputs),
        )
        return self.stages[name]


def _on_cpu(run: Run) -> Run:
    compute = run.model.compute.model_copy(update={"device": "cpu"})
    return run.model_copy(update={"model": run.model.model_copy(update={"compute": compute})})
