"""Running one stage. Each rule imports only what it needs, because imports are much of a short job's time."""

import json
import logging
import os
import platform
import resource
import shutil
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from isopleth.config.evaluation import Evaluation
from isopleth.config.inputs import is_url
from isopleth.config.private import portable, split
from isopleth.config.run import Run
from isopleth.config.splits import Splits
from isopleth.config.study import Config, merged
from isopleth.digests import digest
from isopleth.errors import IsoplethError
from isopleth.files import atomic, read_json, write_json
from isopleth.model.tasks import TASKS
from isopleth.shares import ALONE, PeriodShare, Shares
from isopleth.workflow.inputs import InputHashes
from isopleth.workflow.locks import wait_for
from isopleth.workflow.plan import secrets_variable
from isopleth.workflow.receipts import Receipt, listings, read_receipt, receipt_file
from isopleth.workflow.sharing import shared_stage, shares_folder
from isopleth.workflow.stages import COSTS, Graph
from isopleth.workflow.training import training_job
from isopleth.workflow.trials import try_metrics, try_own_code

_RECORDED = ("isopleth", "torch", "numpy", "scipy", "pandas", "xarray", "zarr", "tensorstore", "snakemake")
log = logging.getLogger(__name__)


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
        self.config, self.root, self.threads, self.shares = config, config.layout.root, threads, ALONE
        shown = Config.checked(split(config.model_dump(exclude_unset=True))[0])  # all that a stage is given
        self.stage = stage = Graph(shown, without).stages[name]
        self.files, self.needs = InputHashes(config), dict[str, Receipt]()
        inputs = {key: self.files.content(key) for key in stage.files}
        for need in stage.needs:
            found = self.needs[need.name] = read_receipt(self.root, need.name) or Receipt()
            known = {key: found.inputs[key] for key in need.inputs if key in found.inputs}
            if found.settings != need.settings_hash or any(
                inputs.setdefault(k, v) != v for k, v in known.items()
            ):
                raise IsoplethError(f"{need.name} is not what {name} expects. Run the workflow again.")
        self.receipt = Receipt(
            config=split(config.model_dump(mode="json"))[0],
            settings=stage.settings_hash,
            inputs=inputs,
            code=code,
            files=self.files.each(stage.files),
            made=uuid.uuid4().hex,
            needs={need: found.made for need, found in self.needs.items()},
        )

    def peak_mb(self) -> int:
        """A training's ranks may be on other nodes, so its summary has theirs."""
        own = max(
            resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        return max(
            own // 1024, read_json(self.stage.outputs[-1])["peak_mb"] if self.stage.rule == "train" else 0
        )

    def make_store(self, source: Any, parent: Path | None) -> None:
        from isopleth.data.store import Store, read_header

        name = self.stage.name.partition("/")[2]
        out = self.stage.outputs[0]
        if out.is_symlink() and (out.resolve().parents[1] / "workflow").is_dir():
            out.unlink()  # it was borrowed, and the other study's store must stay as it is
        source = self.config.data[name] if self.stage.files else source
        keys = [f"data.{name}.{key}" for key in ("files", "positions") if hasattr(source, key)]
        inputs = [*map(self.files.found, keys), *([Store(parent)] if parent else [])]
        workers = [self.threads or 1] if source.kind == "grid" else []
        try:
            if (number := self.shares.only) is not None:
                share = PeriodShare(number - 1, self.shares.count) if number else None
                return resolve_name("isopleth.ingest.gridded.stage:ingest_share")(
                    source, *inputs, out, *workers, share
                )
            table = resolve_name(self.stage.modules[0])(source, *inputs, out, *workers)
        except IsoplethError as error:
            raise IsoplethError(f"data.{name}: {error}") from None
        if table := table if isinstance(table, str) else read_header(out).get("notes", {}).get("summary"):
            log.info("\n%s", table)

    generate = ingest = coarsen = make_store

    def borrow(self, source: str) -> None:
        link, store = self.stage.outputs[0], self.config.borrowed(source).resolve()
        if link.exists() and not link.is_symlink():
            raise IsoplethError(
                f"borrow.{source}: this study has a store of its own. Delete {link} to borrow one."
            )
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        together = not (
            self.config.borrow[source].is_absolute() or self.root.is_symlink()
        )  # so they may move together
        link.symlink_to(os.path.relpath(store, link.parent.resolve()) if together else store)

    def statistics(self, store: Path, splits: Splits) -> None:
        from isopleth.data.series import open_series
        from isopleth.data.statistics import measure_training

        measure_training(open_series(store), splits).write(self.stage.outputs[0])

    @staticmethod
    def check(runs: Sequence[Run], evaluation: Evaluation | None = None) -> None:
        try_metrics(evaluation or Evaluation())
        for run in runs:
            try:
                TASKS[run.model.task].load("check")(run, {x.name: x for x in runs if x.layout == run.layout})
                if not run.layout.fold:
                    try_own_code(run)
            except IsoplethError as error:
                fold = f"In {run.layout.fold[1:]}, which tests {run.splits.test.start} to {run.splits.test.end}: "
                raise IsoplethError(fold * bool(run.layout.fold) + str(error)) from None

    def fit(self, run: Run, name: str) -> None:
        resolve_name(self.stage.modules[0])(run, name)

    def train(self, run: Run) -> None:
        from isopleth.training.launch import launch

        os.environ["ISOPLETH_NOTIFY"] = json.dumps(self.config.runs()[run.name].model.train.notify)
        launch(self.training_file(run), self.threads)

    def training_file(self, run: Run) -> Path:
        """Write what the ranks read. A training by hand keeps it, and the record of its start, in its own folder."""
        started = receipt_file(self.root, self.stage.name, "started")
        started = run.output_dir / "started.json" if run.output_dir else started
        job = training_job(self.stage, run, self.receipt, started)
        write_json(path := started.with_suffix(".ranks.json"), job.model_dump(mode="json"))
        return path

    def call(self, **arguments: Any) -> None:
        resolve_name(self.stage.modules[0])(
            **arguments, **({"shares": self.shares} if self.stage.divisible else {})
        )

    backgrounds = predict = baselines = score = validate = track = call

    def report(self, **arguments: Any) -> None:
        self.call(**arguments)
        receipts = {name: read_receipt(self.root, name) for name in self.stage.chain}
        rows = [
            f"{name},{found.seconds or ''},{found.peak_mb or ''}\n"
            for name, found in receipts.items()
            if found
        ]
        with atomic(self.root / COSTS) as scratch:
            scratch.write_text("".join(["stage,seconds,peak_mb\n", *rows]))

    def experiment(self, run: Run) -> None:
        with atomic(self.stage.outputs[0]) as scratch:
            scratch.mkdir()
            resolve_name(self.stage.modules[0])(run, scratch, self.config.evaluation)

    def evaluate(self, **arguments: Any) -> None:
        config = portable(
            {key: value for key, value in self.receipt.config.items() if not key.endswith("_dir")}
        )
        receipts = {name: read_receipt(self.root, name) or Receipt() for name in self.stage.chain}
        sources = {name: stage for name, stage in self.stage.chain.items() if "source" in stage.arguments}
        provenance = {
            "name": self.config.name,
            "seed": self.config.seed,
            "config": config,
            "config_hash": digest(config),
            "code_hash": digest(self.receipt.code),
            "data_hash": digest(
                {name: [stage.settings_hash, receipts[name].inputs] for name, stage in sources.items()}
            ),
            "inputs": {
                name.partition("/")[2]: _within(receipts[name].files)
                for name in sources
                if sources[name].files
            },
            "versions": {"python": platform.python_version()}
            | {name: metadata.version(name) for name in _RECORDED},
        }
        if accepted := [name for name, receipt in receipts.items() if receipt.accepted]:
            provenance["accepted_from_other_code"] = ", ".join(accepted)
        self.call(**arguments, provenance=provenance)


def _within(files: dict[str, str]) -> dict[str, str]:
    """The same, by their paths within the folder that holds them all."""
    folder = os.path.commonpath([Path(name).parent for name in files if not is_url(name)] or [Path()])
    return {name if is_url(name) else os.path.relpath(name, folder): found for name, found in files.items()}


def execute(plan: Path, name: str, threads: int | None = None) -> None:
    """Run a stage of a written plan. Its receipt goes first and comes back last, so a failed stage never looks done."""
    saved = read_json(plan)
    root = Config.checked(saved["config"]).layout.root
    config = Config.checked(merged(saved["config"], json.loads(os.environ.get(secrets_variable(root), "{}"))))
    if name.startswith("hash/"):
        files = InputHashes(config)
        files.each(saved["unread"])
        files.save("touched")
        return write_json(receipt_file(root, name), {})
    stage, number = shared_stage(name)
    if stage not in saved["code"]:
        raise IsoplethError(f"{plan} has no stage {stage}.")
    with ExitStack() as held:
        wait_for(root, name, held)
        started, code, count = time.monotonic(), saved["code"][stage], saved["jobs"].get(stage, 1)
        job = Job(config, stage, code, saved["without"], threads)
        if job.stage.divisible:
            folder = shares_folder(root, job.stage, code, job.receipt.needs, count)
            for stale in set(folder.parent.glob("*")) - {folder}:
                shutil.rmtree(stale, ignore_errors=True)  # the stage's other jobs do the same
            job.shares = Shares(count, folder, number) if count > 1 else ALONE
        receipt_file(root, stage).unlink(missing_ok=True)
        if job.stage.files:
            job.files.save(name)
        getattr(job, job.stage.rule)(**job.stage.arguments)
        if number is not None:
            return write_json(receipt_file(root, name), {})
        job.receipt.outputs = listings(root, job.stage.outputs)
        job.receipt.seconds, job.receipt.peak_mb = round(time.monotonic() - started, 1), job.peak_mb()
        job.receipt.write(receipt_file(root, name))
