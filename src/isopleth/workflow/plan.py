"""Which stages are stale, and why. Planning writes nothing. It imports neither torch nor xarray."""

import json
import os
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from isopleth.config.private import split
from isopleth.config.study import Config
from isopleth.digests import digest
from isopleth.errors import IsoplethError, suggest
from isopleth.files import write_json
from isopleth.workflow.code import code_hashes
from isopleth.workflow.inputs import InputHashes
from isopleth.workflow.receipts import Receipt, listings, read_receipt, receipt_file
from isopleth.workflow.sharing import BYTES_A_JOB, MOST_JOBS, shares_folder
from isopleth.workflow.stages import Graph, Stage, changed_settings
from isopleth.workflow.training import last_attempt

NEW, CODE, SETTINGS, INPUTS = (
    "it has not run",
    "the code has changed",
    "settings have changed",
    "inputs have changed",
)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _imports(stage: Stage) -> list[str]:
    """The modules of Isopleth and its libraries that a stage's job is sure to import."""
    modules = [entry.partition(":")[0] for entry in stage.modules if entry.startswith("isopleth.")]
    if stage.rule == "train":
        modules += ["torch._dynamo", "isopleth.training.curves"]
    return ["isopleth.workflow.execute", *modules]


class Plan:
    """`why` has the stale stages. Experiments that only `diagnostics` asks for stay in while they are up to date."""

    def __init__(self, config: Config, diagnostics: bool = False, **reading: Any) -> None:
        self.config, self.root, self.files = config, config.layout.root, InputHashes(config, **reading)
        self.receipts: dict[str, Receipt] = {}
        self.code: dict[str, dict[str, str]] = {}
        self.without: list[str] = []
        self._judge()
        if not diagnostics and (unasked := [name for name in self.why if self.stages[name].optional]):
            self.without = unasked
            self._judge()

    def _judge(self) -> None:
        self.stages, self.why = Graph(self.config, self.without).stages, dict[str, str]()
        for name, stage in self.stages.items():
            for key in stage.files:
                if not self.files.awaited(key):
                    self.files.found(key)
            if name not in self.code:
                own = code_hashes(stage.modules, self.files.cache)
                self.code[name] = {
                    k: v for need in stage.needs for k, v in self.code[need.name].items()
                } | own
            if receipt := read_receipt(self.root, name):
                self.receipts[name] = receipt
            if why := self._why(stage, receipt) if receipt else NEW:
                self.why[name] = why

    def _why(self, stage: Stage, receipt: Receipt) -> str:
        """Inputs of unchanged sizes are read last, and only where nothing else has made the stage stale."""
        if not receipt.config:
            return "an earlier release made it, and left no record that fits its outputs"
        if cause := self._differs(stage, receipt, read=False):
            return cause
        if listings(self.root, receipt.outputs) != receipt.outputs:
            return "a file of its outputs is lost or changed"
        code = self.code[stage.name]
        if not receipt.code:
            return f"{CODE}: an earlier release made it"
        if receipt.code != code or receipt.settings != stage.settings_hash:
            changed = sorted(
                {name.removeprefix("isopleth.") for name, _ in code.items() ^ receipt.code.items()}
            )
            return f"{CODE}: {_some(changed) or 'the keys of the config'}"
        return self._follows(stage, receipt) or self._differs(stage, receipt)

    def _differs(self, stage: Stage, receipt: Receipt, read: bool = True) -> str:
        if receipt.settings != stage.settings_hash and (
            keys := changed_settings(receipt.config, stage, self.without)
        ):
            return f"{SETTINGS}: {_some(keys)}"
        keys = [
            k
            for k in stage.inputs
            if k not in receipt.inputs or self.files.changed(k, receipt.inputs[k], read)
        ]
        return f"{INPUTS}: {_some(keys)}" if keys else ""

    def _follows(self, stage: Stage, receipt: Receipt) -> str:
        """A training outlasts a rebuilding of its data from the same settings, inputs and code."""
        for need in () if stage.rule == "train" else stage.needs:
            if need.name in self.why:
                return f"it follows {need.name}"
            before = self.receipts[need.name]
            if before.made != receipt.needs.get(need.name, before.accepted and before.made):
                return f"{need.name} has run again"
        return ""

    def jobs(self, name: str) -> int:
        """How many share a stage's period."""
        if not (stage := self.stages[name]).divisible:
            return 1
        size = sum(self.files.size(key) for key in stage.inputs if not self.files.awaited(key))
        return self.config.jobs or min(size // BYTES_A_JOB + 1, MOST_JOBS)

    def shares_left(self, name: str) -> list[int]:
        """Those that other jobs make before a stale stage's own. Of an ingest, share 0 only looks at the files."""
        stage = self.stages[name]
        if name not in self.why or (count := self.jobs(name)) == 1:
            return []
        if stage.rule == "ingest" or any(need.name in self.why for need in stage.needs):
            return list(range(count + (stage.rule == "ingest")))
        needs = {need.name: self.receipts[need.name].made for need in stage.needs}
        folder = shares_folder(self.root, stage, self.code[name], needs, count)
        return [number for number in range(count) if not (folder / str(number)).exists()]

    def write(self) -> Path:
        """Write what every job reads, so that a config edited while a job waits in a queue cannot reach it."""
        folders = {key: str(getattr(self.config, key).absolute()) for key in ("data_dir", "results_dir")}
        shown, hidden = split(self.config.model_dump(mode="json", exclude_unset=True) | folders)
        os.environ[secrets_variable(self.root)] = json.dumps(hidden)
        write_json(
            plan_file(self.root),
            {
                "config": shown,
                "without": self.without,
                "code": self.code,
                "imports": {name: _imports(stage) for name, stage in self.stages.items()},
                "jobs": {name: count for name in self.stages if (count := self.jobs(name)) > 1},
                "unread": sorted(self.files.unread),
            },
        )
        self.files.save("plan")
        return plan_file(self.root)

    def accept(self, patterns: Sequence[str] = ()) -> list[str]:
        """Take as they are the stages that only other code has made stale, and give their names."""
        for pattern in patterns:
            if not any(fnmatch(name, pattern) for name in self.stages):
                raise IsoplethError(f"No stage is named '{pattern}'. {suggest(pattern, self.stages)}")
        accepted = set()
        for name, stage in self.stages.items():
            if name not in self.why or (patterns and not any(fnmatch(name, pattern) for pattern in patterns)):
                continue
            inputs = {key: self.files.content(key) for key in stage.inputs}
            now = {"code": self.code[name], "inputs": inputs, "accepted": True}
            started, receipt = receipt_file(self.root, name, "started"), self.receipts.get(name, Receipt())
            attempt = stage.rule == "train" and last_attempt(stage, stage.arguments["run"], inputs, started)
            if attempt and attempt.code != self.code[name]:
                attempt.model_copy(update=now).write(started)
                accepted.add(name)
            if (
                self.why[name].startswith(CODE)
                and listings(self.root, stage.outputs).items() <= receipt.outputs.items()
                and all(receipt.inputs[key].bytes for key in stage.files)
                and not (self._follows(stage, receipt) or self._differs(stage, receipt))
            ):
                now |= {"settings": stage.settings_hash, "files": self.files.each(stage.files)}
                self.receipts[name] = receipt.model_copy(update=now)
                self.receipts[name].write(receipt_file(self.root, name))
                del self.why[name]
                accepted.add(name)
        self.files.save("plan")
        return sorted(accepted)


def plan_file(root: Path) -> Path:
    return root / "workflow" / "plan.json"


def secrets_variable(root: Path) -> str:
    """Jobs inherit the config's secrets in their environment, on a workstation and under Slurm alike."""
    return f"ISOPLETH_SECRETS_{digest(str(root))[:8]}"
