"""What the Snakefile and its rules call."""

import atexit
import json
import os
import shlex
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from isopleth.config.compute import Compute
from isopleth.config.layout import Layout
from isopleth.config.load import load_config
from isopleth.config.private import PRIVATE
from isopleth.config.run import Run
from isopleth.config.study import Config, merged
from isopleth.errors import IsoplethError
from isopleth.files import read_json
from isopleth.remote import scrub
from isopleth.verify.table import print_table
from isopleth.workflow import DISPLAY, OVERRIDES, SHIPPED, SNAKEFILE
from isopleth.workflow.adapter import Snakemake, inputs_of_fresh_job
from isopleth.workflow.display import Display
from isopleth.workflow.downloads import fetch
from isopleth.workflow.forks import fork_server
from isopleth.workflow.locks import claim_results, lock_results
from isopleth.workflow.plan import Cause, Plan, plan_file
from isopleth.workflow.receipts import read_receipt, receipt_file
from isopleth.workflow.result_stages import COSTS
from isopleth.workflow.sharing import share_name, shared_stage
from isopleth.workflow.slurm import inference_request, training_request
from isopleth.workflow.stages import RULES
from isopleth.workflow.status import listing


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (IsoplethError, OSError) as error:
        print(scrub(f"Error: {error}"), file=sys.stderr)
        raise SystemExit(1) from None


class Study:
    """A study as Snakemake sees it. A `job` is a rule's pattern for the names of its jobs, such as `train/{name}`.

    The process that the user started plans the stages, and writes the plan if it is going to run them. Snakemake
    reads the Snakefile again for each Slurm job; there, only the written plan counts.
    """

    def __init__(self, workflow: Any, config: dict[str, Any], checkpoints: Any) -> None:
        # Rules find `isopleth` even when its environment was not activated.
        os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        self.snakemake = Snakemake(workflow, checkpoints)
        # A Snakefile may hold several studies.
        root_variable = f"ISOPLETH_RESULTS_{self.snakemake.rule_count}"
        if self.snakemake.is_main_process:
            with _refusing():
                self._load(config)
            os.environ[root_variable] = str(self.config.results_dir / self.config.name)
        self.layout = Layout(root=Path(os.environ[root_variable]))
        self.costs = self.layout.root / COSTS
        self.display = Display(self.layout) if os.environ.pop(DISPLAY, None) else None
        self._hash_mark = ""  # names the job that hashes touched inputs, if one is needed

    def _load(self, config: dict[str, Any]) -> None:
        """A module is given its config, in which `configfile` may name a file to lay the rest over."""
        if self.snakemake.is_module:
            self.overrides = dict(config)
            self.files = [Path(self.overrides.pop("configfile"))] if "configfile" in config else []
        else:
            files, overrides = self.snakemake.take_config()
            self.files = files or [SHIPPED / "config" / "config.yaml"]
            self.overrides = merged(overrides, json.loads(os.environ.pop(OVERRIDES, "{}")))
            sys.argv[:] = map(_without_secrets, sys.argv)  # which Snakemake logs
        self.config = load_config(self.files, self.overrides)

    # The parts of a rule.

    def done(self, job: str) -> str:
        return str(receipt_file(self.layout.root, job))

    def log(self, job: str) -> str:
        return str(self.layout.log(job))

    def command(self, job: str) -> str:
        """tee must outlive a signal, or it would take with it the last words of a training that is saving."""
        plan = shlex.quote(str(plan_file(self.layout.root)))
        name = job.replace("{", "{wildcards.")
        tee = "tee {log:q} >/dev/null" if self.display else "tee {log:q}"
        return f"isopleth stage {plan} {name} --threads {{threads}} 2>&1 | (trap '' TERM INT USR1; {tee})"

    def reads(self, job: str, *products: str) -> Callable[[Any], list[str]]:
        """An input function: the receipts of the stages that make a job's `products`, which are as in `RULES`."""
        rule = job.partition("/")[0]
        if rule in RULES:
            assert set(products) == set(RULES[rule].reads), f"The rule {rule} reads {RULES[rule].reads}."
        return lambda wildcards: self._inputs(job.format(**wildcards))

    def resources(self, job: str) -> dict[str, Callable[[Any], Any]]:
        """What a job that trains or runs a model asks of Slurm."""
        request = training_request if job.startswith("train/") else inference_request

        def resource(name: str, wildcards: Any) -> Any:
            return request(self._compute(job.format(**wildcards)))[name]

        return {name: partial(resource, name) for name in request(Compute())}

    def threads(self, job: str) -> Callable[[Any], int]:
        return lambda wildcards: self._compute(job.format(**wildcards)).threads

    def targets(self, _wildcards: Any) -> list[str]:
        if not self.snakemake.is_main_process:
            return []
        return [self.done(name) for name in self.plan.stages]

    def after_jobs(self) -> None:
        """End with the scores, if they are up to date, and where to read more."""
        if self.display:
            self.display.stop()
        receipt = read_receipt(self.layout.root, "evaluate/all")
        if receipt is None or not self.layout.metrics.is_file():
            return
        if "evaluate/all" not in self.plan.reasons or receipt != self.plan.receipts.get("evaluate/all"):
            print_table(self.layout.metrics)
            print(f"\nScores: {self.layout.metrics}\nReport: {self.layout.report}")

    # Planning.

    @cached_property
    def plan(self) -> Plan:
        """If much has been touched, a job hashes it, and Snakemake asks again once that has ended."""
        if not self._hash_mark:
            plan = self._make_plan(patient=False)
            if plan.files.unread:
                self._hash_mark = uuid.uuid4().hex[:8]
        if self._hash_mark:
            self.snakemake.force([self.done(f"hash/{self._hash_mark}")])
            self.snakemake.await_checkpoint("hash", mark=self._hash_mark)
            plan = self._make_plan(patient=True)
        shares = [share_name(name, number) for name in plan.reasons for number in plan.shares_left(name)]
        self.snakemake.force(map(self.done, [*plan.reasons, *shares]))
        return plan

    def _make_plan(self, patient: bool) -> Plan:
        snakemake = self.snakemake
        diagnostics = any(target.endswith("diagnostics") for target in snakemake.targets)
        with _refusing():
            running = self._running
            plan = Plan(self.config, diagnostics, patient, self._user_has_rule_for)
            if running:
                claim_results(plan, self.files, self.overrides)
                if snakemake.runs_locally:
                    _refuse_absent_gpus(plan)
                plan.write()
        if snakemake.considers_jobs:
            _say_what_runs_again(plan)
        if running and self.display:
            self.display.follow(plan, snakemake.runs_locally)
        return plan

    @cached_property
    def _running(self) -> bool:
        """Whether jobs will run. If so, asking first makes ready for them."""
        if not self.snakemake.runs_jobs:
            if self.display:
                self.display.release()
            return False
        held = ExitStack()
        atexit.register(held.close)
        lock_results(self.config.layout.root, held)
        fetch(self.config.downloads, self.config.data_dir)
        if self.snakemake.runs_locally:
            held.enter_context(fork_server())
        self.snakemake.mend_executor(self.layout.root, self._expected_request)
        return True

    def _user_has_rule_for(self, path: str) -> bool:
        is_our_model = Path(path).absolute().is_relative_to(self.config.layout.root / "models")
        return not is_our_model and self.snakemake.has_rule_for(path)

    def _expected_request(self, job: str) -> dict[str, int]:
        from isopleth.workflow.costs import request

        if job.startswith("hash/"):
            return {}
        return request(self.plan, shared_stage(job)[0])

    def _inputs(self, job: str) -> list[str]:
        """The receipts that a job waits for, and the files that the user's rules make for it."""
        if not self.snakemake.is_main_process:
            return []
        plan = self.plan
        name, share_number = shared_stage(job)
        if name not in plan.stages:
            return [f"{name} is no stage of this study"]
        stage = plan.stages[name]
        config_file = str(next(iter(self.files), SNAKEFILE))
        users_files = [path for key in stage.files for path in plan.files.from_rules(key)]
        needs = [need.name for need in stage.needs]
        checks = ["check/all"] if RULES[stage.rule].waits_for_check else []
        if name not in plan.reasons:
            fresh_needs = [self.done(need) for need in needs if need not in plan.reasons]
            fresh_checks = [self.done(check) for check in checks if check not in plan.reasons]
            return inputs_of_fresh_job(config_file, users_files + fresh_needs, fresh_checks)

        if share_number is None:
            needs += [share_name(name, number) for number in plan.shares_left(name)]
        elif stage.rule == "ingest" and share_number > 0:
            needs.append(share_name(name, 0))
        return [config_file, *users_files, *map(self.done, needs + checks)]

    @cached_property
    def _runs(self) -> dict[str, Run]:
        if self.snakemake.is_main_process:
            return self.config.runs()
        return Config.checked(read_json(plan_file(self.layout.root))["config"]).runs()

    def _compute(self, job: str) -> Compute:
        """The hardware of the model that a job trains or runs. Its subject starts with the name of that run."""
        rule, _, subject = shared_stage(job)[0].partition("/")
        while subject and subject not in self._runs:
            subject = subject.rpartition(".")[0]
        if subject and RULES[rule].uses_gpu:
            return self._runs[subject].model.compute
        return Compute()


def _without_secrets(argument: str) -> str:
    return "..." if any(key in argument for key in PRIVATE) else scrub(argument)


def _say_what_runs_again(plan: Plan) -> None:
    again = [name for name, reason in plan.reasons.items() if reason.cause is not Cause.NEW]
    if plan.files.unread:  # nothing is sure until those are hashed
        again = []
    lines = listing(plan, again).strip()
    if lines:
        print(lines, file=sys.stderr)


def _refuse_absent_gpus(plan: Plan) -> None:
    for run in plan.config.runs().values():
        if run.model.compute.gpus_per_node and f"train/{run.name}" in plan.reasons:
            from isopleth.training.devices import local_ranks, wants_gpus

            try:
                wants_gpus(run.model.compute, local_ranks(run.model.compute))
            except IsoplethError as error:
                raise IsoplethError(f"{run.key}.{error}") from None
