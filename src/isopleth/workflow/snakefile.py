"""What the Snakefile and its rules call."""

import os
import sys
import sysconfig
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from snakemake.settings.types import RerunTrigger

from isopleth.config.layout import Layout
from isopleth.config.load import load_config
from isopleth.config.train import Compute
from isopleth.errors import IsoplethError
from isopleth.files import read_json
from isopleth.verify.table import print_table
from isopleth.workflow.plan import Plan
from isopleth.workflow.stage import job_file, receipt_file


class Study:
    """A study as Snakemake sees it.

    The process that the user started plans the stages and writes their job files. Snakemake reads the Snakefile
    again for each Slurm job; there, only the job files count.
    """

    def __init__(self, workflow: Any, demo: Path) -> None:
        # Rules find `isopleth` even when its environment was not activated.
        os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        self.workflow = workflow
        self.plan: Plan | None = None
        if workflow.is_main_process:
            try:
                config = load_config(
                    workflow.config_settings.configfiles or demo, workflow.config_settings.config
                )
                self.plan = _written(Plan(config))
            except (IsoplethError, OSError) as error:
                _refuse(error)
            root = config.results_dir / config.name
        else:
            given = workflow.config
            root = Path(str(given.get("results_dir", "results"))).expanduser() / str(
                given.get("name", "demo")
            )
        self.layout = Layout(root=root)

    def job(self, rule: str, name: str = "{name}") -> str:
        return str(job_file(self.layout.root, f"{rule}/{name}"))

    def done(self, rule: str, name: str = "{name}") -> str:
        return str(receipt_file(self.layout.root, f"{rule}/{name}"))

    def log(self, rule: str, name: str = "{name}") -> str:
        return str(self.layout.log(f"{rule}/{name}"))

    @cached_property
    def _targets(self) -> list[str]:
        """The receipts to build. Snakemake knows its command line only once it asks for a rule's inputs."""
        settings = self.workflow.dag_settings
        settings.rerun_triggers = frozenset(
            {RerunTrigger.MTIME}
        )  # the job files' dates carry the fingerprints
        if self.plan and "diagnostics" in settings.targets:
            self.plan = _written(Plan(self.plan.config, diagnostics=True))
        return [self.done(*name.split("/")) for name in self.plan.stages] if self.plan else []

    def targets(self, _wildcards: Any) -> list[str]:
        return self._targets

    def _read(self, rule: str, wildcards: Any) -> dict[str, Any]:
        self.targets(wildcards)
        return read_json(Path(self.job(rule, wildcards.get("name", "all"))))

    def needs(self, rule: str) -> Callable[[Any], list[str]]:
        """An input function: the receipts of the stages before a job."""
        return lambda wildcards: [
            self.done(*need.split("/")) for need in self._read(rule, wildcards)["needs"]
        ]

    def compute(self, rule: str, wildcards: Any) -> Compute:
        """The hardware of the model that a job trains or runs."""
        return Compute.model_validate(self._read(rule, wildcards)["arguments"]["run"]["model"]["compute"])

    def checked(self, rule: str) -> Callable[[Any], list[str]]:
        """An input function: a job that is going to run waits for the check, which makes no job stale."""
        return lambda wildcards: [self.done("check", "all")] if self._read(rule, wildcards)["planned"] else []

    def before_jobs(self) -> None:
        """On a workstation, refuse GPUs that are not there, before anything runs."""
        if self.plan is None or self.workflow.non_local_exec:
            return
        for run in self.plan.runs.values():
            if run.model.compute.gpus_per_node and self.plan.stages[f"train/{run.name}"].stale:
                from isopleth.training.devices import wants_gpus

                try:
                    wants_gpus(run.model.compute, run.model.compute.gpus_per_node)
                except IsoplethError as error:
                    _refuse(f"{run.key}.{error}")

    def after_jobs(self) -> None:
        """End with the scores, and where to read more."""
        if self.layout.metrics.is_file():
            print_table(self.layout.metrics)
            print(f"\nScores: {self.layout.metrics}\nReport: {self.layout.report}")


def _written(plan: Plan) -> Plan:
    for stage in plan.stages.values():
        stage.write_job()
    return plan


def _refuse(error: object) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr)
    raise SystemExit(1)
