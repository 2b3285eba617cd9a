"""Running one job of a written plan, and leaving its receipt."""

import json
import os
import resource
import shutil
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name

from isopleth.config.private import split
from isopleth.config.run import Run
from isopleth.config.study import Config, merged
from isopleth.errors import IsoplethError
from isopleth.files import read_json, write_json
from isopleth.shares import ALONE, Shares
from isopleth.workflow.code import is_isopleths, modules_behind
from isopleth.workflow.graph import study_stages
from isopleth.workflow.inputs import InputHashes
from isopleth.workflow.locks import wait_for
from isopleth.workflow.plan import secrets_variable
from isopleth.workflow.receipts import SUMS_FORMAT, Receipt, listings, read_receipt, receipt_file
from isopleth.workflow.sharing import shared_stage, shares_folder
from isopleth.workflow.stages import RULES
from isopleth.workflow.training import training_job


class Job:
    """A stage that is about to run, and its `receipt` so far. Making one hashes the stage's own input files."""

    def __init__(
        self,
        config: Config,
        name: str,
        code: dict[str, str],
        without: Sequence[str] = (),
        threads: int | None = None,
    ) -> None:
        self.config = config
        self.root = config.layout.root
        self.threads = threads
        self.shares = ALONE
        self.files = InputHashes(config)
        without_secrets = Config.checked(split(config.model_dump(exclude_unset=True))[0])
        self.stage = study_stages(without_secrets, without)[name]

        # A user's module may have been edited since the plan was made. The receipt names what really runs.
        custom_entries = [entry for entry in self.stage.code if not is_isopleths(entry)]
        custom_modules = modules_behind(custom_entries, self.files.cache, with_isopleth=False)
        self.receipt = Receipt(
            config=split(config.model_dump(mode="json"))[0],
            settings=self.stage.settings_hash,
            inputs={key: self.files.content(key) for key in self.stage.files},
            code=code | {module.name: module.outline.hash for module in custom_modules},
            files=self.files.each(self.stage.files),
            sums_format=SUMS_FORMAT,
            made=uuid.uuid4().hex,
        )
        self._read_needs()

    def _read_needs(self) -> None:
        """Add to the receipt what the stages before were made from, and refuse any that another run has replaced."""
        inputs = self.receipt.inputs
        for need in self.stage.needs:
            receipt = read_receipt(self.root, need.name) or Receipt()
            its_inputs = {key: receipt.inputs[key] for key in need.inputs if key in receipt.inputs}
            disagrees = any(its_inputs[key] != inputs[key] for key in its_inputs.keys() & inputs.keys())
            if receipt.settings != need.settings_hash or disagrees:
                raise IsoplethError(
                    f"{need.name} is not what {self.stage.name} expects. Run the workflow again."
                )
            inputs |= its_inputs
            self.receipt.needs[need.name] = receipt.made

    def take_share(self, count: int, number: int | None) -> None:
        """Be one of `count` jobs that share the stage's period, or with no `number`, the one that joins them."""
        receipt = self.receipt
        folder = shares_folder(self.root, self.stage, receipt.code, receipt.needs, receipt.inputs, count)
        for stale in set(folder.parent.glob("*")) - {folder}:
            shutil.rmtree(stale, ignore_errors=True)  # the stage's other jobs do the same
        if count > 1:
            self.shares = Shares(count, folder, number)

    def work(self) -> None:
        rule = RULES[self.stage.rule]
        function = resolve_name(self.stage.function)
        with self.files.custom.noting_writes(self.stage.inputs):
            if rule.takes_job:
                function(self, **self.stage.arguments)
            elif rule.divisible:
                function(**self.stage.arguments, shares=self.shares)
            else:
                function(**self.stage.arguments)

    def peak_mb(self) -> int:
        processes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        peak = max(resource.getrusage(who).ru_maxrss for who in processes) // 1024
        if self.stage.rule == "train":  # its ranks may be on other nodes
            summary = read_json(self.stage.arguments["run"].folder / "summary.json")
            return max(peak, summary["peak_mb"])
        return peak

    def training_file(self, run: Run) -> Path:
        """Write what the ranks read. A standalone training keeps it, and the record of its start, in its folder."""
        if run.output_dir:
            started = run.output_dir / "started.json"
        else:
            started = receipt_file(self.root, self.stage.name, "started")
        path = started.with_suffix(".ranks.json")
        write_json(path, training_job(self.stage, run, self.receipt, started).model_dump(mode="json"))
        return path


def execute(plan_file: Path, name: str, threads: int | None = None) -> None:
    """Run a job of a written plan. A stage's receipt goes first and comes back last, so a failure never looks done."""
    plan = read_json(plan_file)
    root = Config.checked(plan["config"]).layout.root
    secrets = json.loads(os.environ.get(secrets_variable(root), "{}"))
    config = Config.checked(merged(plan["config"], secrets))
    if name.startswith("hash/"):
        files = InputHashes(config)
        files.each(plan["unread"])
        files.save("touched")
        write_json(receipt_file(root, name), {})
        return

    stage, share_number = shared_stage(name)
    if stage not in plan["code"]:
        raise IsoplethError(f"{plan_file} has no stage {stage}.")
    with ExitStack() as held:
        wait_for(root, name, held)
        started = time.monotonic()
        job = Job(config, stage, plan["code"][stage], plan["without"], threads)
        if job.stage.divisible:
            job.take_share(plan["jobs"][stage], share_number)
        receipt_file(root, stage).unlink(missing_ok=True)
        if job.stage.files:
            job.files.save(name)
        job.work()
        if share_number is not None:
            write_json(receipt_file(root, name), {})
            return
        job.receipt.outputs = listings(root, job.stage.outputs)
        job.receipt.seconds = round(time.monotonic() - started, 1)
        job.receipt.peak_mb = job.peak_mb()
        job.receipt.write(receipt_file(root, name))
