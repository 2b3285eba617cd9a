"""What the Snakefile and its rules call."""

import atexit
import os
import shlex
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.io import ancient, checkpoint_target

from isopleth.config.layout import Layout
from isopleth.config.load import load_config
from isopleth.config.private import PRIVATE
from isopleth.config.study import Config
from isopleth.config.train import Compute
from isopleth.errors import IsoplethError
from isopleth.files import read_json
from isopleth.remote import scrub
from isopleth.verify.table import print_table
from isopleth.workflow import SHIPPED, SNAKEFILE
from isopleth.workflow.display import Display
from isopleth.workflow.downloads import fetch
from isopleth.workflow.executor import mend
from isopleth.workflow.forks import fork_server
from isopleth.workflow.locks import claim_results, lock_results
from isopleth.workflow.plan import NEW, Plan, plan_file
from isopleth.workflow.receipts import receipt_file
from isopleth.workflow.sharing import share_name, shared_stage
from isopleth.workflow.stages import COSTS
from isopleth.workflow.status import listing

WAIT_FOR_CHECK = ("fit", "train", "baselines")  # which keeps costly jobs from starting, but makes none stale


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (IsoplethError, OSError) as error:
        print(scrub(f"Error: {error}"), file=sys.stderr)
        raise SystemExit(1) from None


class Study:
    """A study as Snakemake sees it.

    The process that the user started plans the stages, and writes the plan if it is going to run them. Snakemake
    reads the Snakefile again for each Slurm job; there, only the written plan counts.
    """

    def __init__(self, workflow: Any, config: dict[str, Any], checkpoints: Any) -> None:
        # Rules find `isopleth` even when its environment was not activated.
        os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        self.workflow, self.checkpoints, self.held = workflow, checkpoints, ExitStack()
        root = f"ISOPLETH_RESULTS_{len(workflow.rules)}"  # a Snakefile may hold several studies
        if workflow.is_main_process:
            with _refusing():
                self._load(config)
            os.environ[root] = str(self.config.results_dir / self.config.name)
        self.layout, self.hashing = Layout(root=Path(os.environ[root])), ""
        self.costs = self.layout.root / COSTS
        self.display = Display(self.layout) if os.environ.pop("ISOPLETH_DISPLAY", None) else None

    def _load(self, config: dict[str, Any]) -> None:
        """A module is given its config, in which `configfile` may name a file to lay the rest over."""
        given, demo = self.workflow.config_settings, SHIPPED / "config" / "config.yaml"
        if self.workflow.modifier.is_main_snakefile():
            self.files, self.overrides = [*map(Path, given.configfiles or [demo])], dict(given.config)
            # Snakemake would copy the config into its log, its report and each Slurm job's command.
            given.configfiles, given.config_args, self.workflow.configfiles[:] = (), [], []
            sys.argv[:] = ["..." if any(key in word for key in PRIVATE) else scrub(word) for word in sys.argv]
        else:
            self.overrides = dict(config)
            self.files = [Path(self.overrides.pop("configfile"))] if "configfile" in config else []
        self.config = load_config(self.files, self.overrides)

    def done(self, stage: str) -> str:
        return str(receipt_file(self.layout.root, stage))

    def log(self, stage: str) -> str:
        return str(self.layout.log(stage))

    def command(self, stage: str) -> str:
        """tee must outlive a signal, or it would take with it the last words of a training that is saving."""
        plan, name = shlex.quote(str(plan_file(self.layout.root))), stage.replace("{", "{wildcards.")
        shown = " >/dev/null" if self.display else ""
        tee = f"(trap '' TERM INT USR1; tee {{log:q}}{shown})"
        return f"isopleth stage {plan} {name} --threads {{threads}} 2>&1 | {tee}"

    @cached_property
    def _running(self) -> bool:
        """Snakemake knows whether this is a dry run, and its targets, only once it asks for a rule's inputs."""
        workflow = self.workflow
        running = bool(workflow.executor_plugin and not (workflow.dryrun or workflow.touch))
        if running:
            lock_results(self.config.layout.root, self.held)
            fetch(self.config.downloads, self.config.data_dir)
            if workflow.local_exec:
                self.held.enter_context(fork_server())
                atexit.register(self.held.close)
            if workflow.executor_plugin.name == "slurm":
                mend(workflow.executor_settings, self.layout.root, self._request)
        elif self.display:
            self.display.release()
        return running

    def _request(self, job: str) -> dict[str, int]:
        from isopleth.workflow.costs import request

        name = shared_stage(job)[0]
        return {} if job.startswith("hash/") else request(self.plan, name)

    def _make_plan(self, patient: bool) -> Plan:
        workflow = self.workflow

        def made(path: str) -> bool:
            ours = Path(path).absolute().is_relative_to(self.config.layout.root / "models")
            return not ours and any(rule.is_producer(path) for rule in workflow.rules)

        with _refusing():
            running = self._running
            diagnostics = any(target.endswith("diagnostics") for target in workflow.dag_settings.targets)
            plan = Plan(self.config, diagnostics, patient=patient, made=made)
            if running:
                claim_results(plan, self.files, self.overrides)
                if workflow.local_exec:
                    _refuse_absent_gpus(plan)
                plan.write()
        again = [name for name, why in plan.why.items() if why != NEW]
        if workflow.executor_plugin and (said := listing(plan, [] if plan.files.unread else again).strip()):
            print(said, file=sys.stderr)
        if running and self.display:
            self.display.follow(plan, workflow.local_exec)
        return plan

    @cached_property
    def plan(self) -> Plan:
        """If much has been touched, a job hashes it, and Snakemake asks again once that has ended."""
        if not self.hashing:
            plan = self._make_plan(patient=False)
            self.hashing = uuid.uuid4().hex[:8] if plan.files.unread else ""
        if self.hashing:
            self.workflow.dag.forcefiles.add(self.done(f"hash/{self.hashing}"))
            self.checkpoints.hash.get(mark=self.hashing)
            plan = self._make_plan(patient=True)
        shares = [share_name(name, number) for name in plan.why for number in plan.shares_left(name)]
        self.workflow.dag.forcefiles.update(map(self.done, [*plan.why, *shares]))
        return plan

    def targets(self, _wildcards: Any) -> list[str]:
        return list(map(self.done, self.plan.stages)) if self.workflow.is_main_process else []

    def needs(self, stage: str) -> Callable[[Any], list[str]]:
        """An input function: the receipts that a job waits for, and the files that the user's rules make for it."""

        def inputs(wildcards: Any) -> list[str]:
            if not self.workflow.is_main_process:
                return []
            plan, (name, number) = self.plan, shared_stage(stage.format(**wildcards))
            if name not in plan.stages:
                return [f"{name} is no stage of this study"]
            found, config = plan.stages[name], str(next(iter(self.files), SNAKEFILE))
            needs, check = [need.name for need in found.needs], ["check/all"] * (found.rule in WAIT_FOR_CHECK)
            theirs = [path for key in found.files for path in plan.files.from_rules(key)]
            if name in plan.why:
                first = (
                    plan.shares_left(name)
                    if number is None
                    else [0] * (found.rule == "ingest" and number > 0)
                )
                needs += [share_name(name, other) for other in first]
                return [config, *theirs, *map(self.done, needs + check)]
            needs, check = (
                [self.done(need) for need in group if need not in plan.why] for group in (needs, check)
            )
            # Snakemake judges no job with a checkpoint's target as an input by dates, or by its own records.
            return [checkpoint_target(config), *theirs, *needs, *map(ancient, check)]

        return inputs

    @cached_property
    def _runs(self) -> dict[str, Any]:
        main = self.workflow.is_main_process
        return (
            self.config if main else Config.checked(read_json(plan_file(self.layout.root))["config"])
        ).runs()

    def compute(self, wildcards: Any) -> Compute:
        """The hardware of the model that a job trains or runs."""
        subject = wildcards[0]
        if "job" in wildcards.keys():  # noqa: SIM118
            rule, _, subject = subject.partition(".")
            subject *= rule in ("backgrounds", "predict", "validate")
        while subject and subject not in self._runs:
            subject = subject.rpartition(".")[0]
        return self._runs[subject].model.compute if subject else Compute()

    def after_jobs(self) -> None:
        """End with the scores, and where to read more."""
        if self.display:
            self.display.stop()
        if self.layout.metrics.is_file():
            print_table(self.layout.metrics)
            print(f"\nScores: {self.layout.metrics}\nReport: {self.layout.report}")


def _refuse_absent_gpus(plan: Plan) -> None:
    for run in plan.config.runs().values():
        if run.model.compute.gpus_per_node and f"train/{run.name}" in plan.why:
            from isopleth.training.devices import wants_gpus

            try:
                wants_gpus(run.model.compute, run.model.compute.gpus_per_node)
            except IsoplethError as error:
                raise IsoplethError(f"{run.key}.{error}") from None
