"""What the Snakefile and its rules call."""

import os
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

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
                targets = workflow.dag_settings.targets if workflow.dag_settings else ()
                self.plan = Plan(config, diagnostics="diagnostics" in targets)
                for stage in self.plan.stages.values():
                    stage.write_job()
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

    def _read(self, rule: str, wildcards: Any) -> dict[str, Any]:
        return read_json(Path(self.job(rule, wildcards.get("name", "all"))))

    def needs(self, rule: str) -> Callable[[Any], list[str]]:
        """An input function: the receipts of the stages before a job."""
        return lambda wildcards: [
            self.done(*need.split("/")) for need in self._read(rule, wildcards)["needs"]
        ]

    def compute(self, rule: str, wildcards: Any) -> Compute:
        """The hardware of the model that a job trains or runs."""
        return Compute.model_validate(self._read(rule, wildcards)["arguments"]["run"]["model"]["compute"])

    def targets(self) -> list[str]:
        return [self.done(*name.split("/")) for name in self.plan.stages] if self.plan else []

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


def _refuse(error: object) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr)
    raise SystemExit(1)
