"""Stages and a training outside Snakemake, with the same stores as the workflow's."""

import fcntl
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from isopleth.config.load import load_config
from isopleth.config.study import Config
from isopleth.errors import IsoplethError, suggest
from isopleth.model.tasks import TASKS
from isopleth.workflow import REFUSAL_FILE
from isopleth.workflow.downloads import fetch
from isopleth.workflow.execute import Job
from isopleth.workflow.forks import fork_server
from isopleth.workflow.locks import claim_results, lock_results, wait_for
from isopleth.workflow.plan import Plan
from isopleth.workflow.trials import check_models
from isopleth.workflow.work import train

_RANK_VARIABLES = ("RANK", "LOCAL_", "WORLD_SIZE", "GROUP_", "MASTER_", "TORCHELASTIC_", "SLURM_")


def _main_model(config: Config) -> str:
    """The only model, or else the first that assimilates, or else the first that downscales."""
    for task in TASKS:
        for name, model in config.models.items():
            if model.task == task:
                return name
    raise IsoplethError("The config has no models.")


def run_alone(plan: Path, stage: str) -> None:
    """Run a stage in a process that does not take itself for one of this job's ranks, and raise its refusal here."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_RANK_VARIABLES)}
    command = [sys.executable, "-m", "isopleth", "stage", str(plan), stage]
    with tempfile.NamedTemporaryFile("r", encoding="utf-8", prefix="isopleth-") as refusal:
        environment[REFUSAL_FILE] = refusal.name
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as job:
            sys.stderr.writelines(job.stderr or ())  # a notebook shows only what passes through Python
        if job.returncode:
            raise IsoplethError(refusal.read() or f"The stage {stage} failed, as shown above.")


def run_stages(
    plan: Plan, names: Sequence[str], files: Sequence[Path], overrides: dict[str, Any], held: ExitStack
) -> None:
    """Run stages one after another, and say which. The results stay locked until `held` is closed."""
    if not names:
        return
    lock_results(plan.root, held)
    claim_results(plan, files, overrides)
    plan_file = plan.write()
    held.enter_context(fork_server())
    for number, name in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {name}", file=sys.stderr)
        run_alone(plan_file, name)


@contextmanager
def prepared(
    config: Config, stage: str, files: Sequence[Path] = (), overrides: dict[str, Any] | None = None
) -> Iterator[Plan]:
    """Build what a stage reads, which no job replaces within the block. `files` and `overrides` gave the config."""
    root = config.layout.root
    with ExitStack() as reading:
        # Under torchrun every rank comes here. The first builds what is stale, and the others find it done.
        with ExitStack() as building:
            wait_for(root, "the stores", building)
            fetch(config.downloads, config.data_dir)
            plan = Plan(config)
            *before, _ = plan.stages[stage].chain
            stale = [name for name in before if name in plan.reasons]
            run_stages(plan, stale, files, overrides or {}, building)
            for name in before:
                wait_for(root, name, reading, fcntl.LOCK_SH)
        with plan.files.custom.noting_writes(plan.stages[stage].inputs):
            yield plan


def train_standalone(
    files: Sequence[Path],
    overrides: dict[str, Any],
    name: str | None,
    steps: int | None,
    forecast_steps: int | None,
    folder: Path | None,
) -> None:
    """`isopleth train`: train the model `name` into a `folder` that the workflow does not own."""
    config = load_config(files, overrides)
    name = name or _main_model(config)
    if name not in config.models:
        raise IsoplethError(f"--model: the config has no model '{name}'. {suggest(name, config.models)}")
    changes: dict[str, Any] = {}
    if steps:
        changes["train"] = {"steps": steps}
    if forecast_steps is not None:
        if config.models[name].task != "assimilate":
            raise IsoplethError(f"--forecast-steps applies to assimilation, and {name} has another task.")
        changes["forecast_steps"] = forecast_steps
    config = config.changed({"models": {name: changes}})
    folder = (folder or config.layout.root / "by-hand" / name).absolute()
    if folder.resolve().parent == config.layout.model_dir(name).parent.resolve():
        raise IsoplethError(
            f"--output-dir: {folder.parent} is for the workflow's models. Choose another folder."
        )

    with prepared(config, f"train/{name}", files, overrides) as plan:
        training = plan.stages[f"train/{name}"]
        check_models([stage.arguments["run"] for stage in training.chain.values() if stage.rule == "train"])
        run = training.arguments["run"].model_copy(update={"output_dir": folder})
        train(Job(config, training.name, plan.code[training.name]), run)
