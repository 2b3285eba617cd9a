"""Which stages are stale, and why. Planning writes nothing. It imports neither torch nor xarray."""

import json
import os
from collections.abc import Callable, Sequence
from enum import Enum
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from isopleth.config.private import split
from isopleth.config.study import Config
from isopleth.digests import digest
from isopleth.errors import IsoplethError, suggest
from isopleth.files import write_json
from isopleth.workflow.code import code_hashes, is_isopleths
from isopleth.workflow.graph import changed_settings, study_stages
from isopleth.workflow.inputs import InputHashes
from isopleth.workflow.receipts import SUMS_FORMAT, Receipt, listings, read_receipt, receipt_file
from isopleth.workflow.sharing import BYTES_A_JOB, MOST_JOBS, shares_folder
from isopleth.workflow.stages import RULES, Stage
from isopleth.workflow.training import last_attempt


class Cause(Enum):
    """Why a stage must run, with the words for it."""

    NEW = "it has not run"
    UNKNOWN = "an earlier release made it, and left no record that fits its outputs"
    SETTINGS = "settings have changed: {}"
    INPUTS = "inputs have changed: {}"
    OUTPUTS = "a file of its outputs is lost or changed"
    NEW_OUTPUTS = "this release has it write more: {}"
    OLD_SUMS = "this release keeps its sums in another form"
    CODE = "the code has changed: {}"
    FOLLOWS = "it follows {}"
    OVERTAKEN = "{} has run again"


class Reason(NamedTuple):
    cause: Cause
    names: Sequence[str] = ()  # of the keys, modules or stages at fault

    def __str__(self) -> str:
        shown = ", ".join(self.names[:3])
        if len(self.names) > 3:
            shown += f" and {len(self.names) - 3} more"
        return self.cause.value.format(shown)


class Plan:
    """A study's `stages`, and for the stale ones the `reasons`.

    Experiments that only `diagnostics` asks for stay in while they are up to date. The other arguments are as for
    `InputHashes`.
    """

    def __init__(
        self,
        config: Config,
        diagnostics: bool = False,
        patient: bool = True,
        has_rule: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self.config = config
        self.root = config.layout.root
        self.files = InputHashes(config, patient, has_rule)
        self.receipts: dict[str, Receipt] = {}
        self.code: dict[str, dict[str, str]] = {}  # by stage, the hashes of the modules of its whole chain
        self.without: list[str] = []
        self._judge()
        if not diagnostics:
            self.without = [name for name in self.reasons if self.stages[name].optional]
        if self.without:
            self._judge()

    @property
    def why(self) -> dict[str, str]:
        """The stale stages, each with its reason in words."""
        return {name: str(reason) for name, reason in self.reasons.items()}

    def stale_from(self, *causes: Cause) -> list[str]:
        return [name for name, reason in self.reasons.items() if reason.cause in causes]

    def _judge(self) -> None:
        self.stages = study_stages(self.config, self.without)
        self.reasons: dict[str, Reason] = {}
        for name, stage in self.stages.items():
            for key in stage.files:
                if not self.files.awaited(key):
                    self.files.names(key)  # which refuses a file that does not exist
            if name not in self.code:
                self.code[name] = code_hashes(stage.code, self.files.cache)
                for need in stage.needs:
                    self.code[name] |= self.code[need.name]
            receipt = read_receipt(self.root, name)
            if receipt is None:
                self.reasons[name] = Reason(Cause.NEW)
                continue
            self.receipts[name] = receipt
            reason = self._reason(stage, receipt)
            if reason:
                self.reasons[name] = reason

    def _reason(self, stage: Stage, receipt: Receipt) -> Reason | None:
        """Inputs of unchanged sizes are read last, and only where nothing else has made the stage stale."""
        if not receipt.config:
            return Reason(Cause.UNKNOWN)
        return (
            self._other_settings(stage, receipt)
            or self._other_inputs(stage, receipt, read=False)
            or self._damaged_outputs(receipt)
            or self._outdated_outputs(stage, receipt)
            or self._other_code(stage, receipt)
            or self._follows(stage, receipt)
            or self._other_inputs(stage, receipt)
        )

    def _other_settings(self, stage: Stage, receipt: Receipt) -> Reason | None:
        if receipt.settings == stage.settings_hash:
            return None
        keys = changed_settings(receipt.config, stage, self.without)
        return Reason(Cause.SETTINGS, keys) if keys else None

    def _other_inputs(self, stage: Stage, receipt: Receipt, read: bool = True) -> Reason | None:
        keys = [key for key in stage.inputs if self.files.changed(key, receipt.inputs.get(key), read)]
        return Reason(Cause.INPUTS, keys) if keys else None

    def _damaged_outputs(self, receipt: Receipt) -> Reason | None:
        if listings(self.root, receipt.outputs) == receipt.outputs:
            return None
        return Reason(Cause.OUTPUTS)

    def _outdated_outputs(self, stage: Stage, receipt: Receipt) -> Reason | None:
        if RULES[stage.rule].writes == "sums" and receipt.sums_format != SUMS_FORMAT:
            return Reason(Cause.OLD_SUMS)
        outputs = [str(path.relative_to(self.root)) for path in stage.outputs]
        unrecorded = [path for path in outputs if path not in receipt.outputs]
        return Reason(Cause.NEW_OUTPUTS, unrecorded) if unrecorded else None

    def _other_code(self, stage: Stage, receipt: Receipt) -> Reason | None:
        code = self.code[stage.name]
        if not receipt.code and not receipt.settings:
            return Reason(Cause.CODE, ["an earlier release made it"])
        if receipt.code == code and receipt.settings == stage.settings_hash:
            return None
        modules = sorted({name.removeprefix("isopleth.") for name, _ in code.items() ^ receipt.code.items()})
        return Reason(Cause.CODE, modules or ["the keys of the config"])

    def _follows(self, stage: Stage, receipt: Receipt) -> Reason | None:
        """A training outlasts a rebuilding of its data from the same settings, inputs and code."""
        if stage.rule == "train":
            return None
        for need in stage.needs:
            if need.name in self.reasons:
                return Reason(Cause.FOLLOWS, [need.name])
            need_receipt = self.receipts[need.name]
            if need.name not in receipt.needs and need_receipt.accepted:
                continue  # the release that made both did not tie them together
            if need_receipt.made != receipt.needs.get(need.name):
                return Reason(Cause.OVERTAKEN, [need.name])
        return None

    def jobs(self, name: str) -> int:
        """How many share a stage's period."""
        stage = self.stages[name]
        if not stage.divisible:
            return 1
        size = sum(self.files.size(key) for key in stage.inputs if not self.files.awaited(key))
        return self.config.jobs or min(size // BYTES_A_JOB + 1, MOST_JOBS)

    def shares_left(self, name: str) -> list[int]:
        """The shares that other jobs make before a stale stage's own."""
        stage = self.stages[name]
        count = self.jobs(name)
        if name not in self.reasons or count == 1:
            return []
        if stage.rule == "ingest":
            return list(range(count + 1))  # share 0 only looks at the files
        if any(need.name in self.reasons for need in stage.needs):
            return list(range(count))
        needs = {need.name: self.receipts[need.name].made for need in stage.needs}
        inputs = {key: self.files.content(key) for key in stage.files}
        folder = shares_folder(self.root, stage, self.code[name], needs, inputs, count)
        return [number for number in range(count) if not (folder / str(number)).exists()]

    def write(self) -> Path:
        """Write what every job reads, so that a config edited while a job waits in a queue cannot reach it."""
        folders = {key: str(getattr(self.config, key).absolute()) for key in ("data_dir", "results_dir")}
        shown, secrets = split(self.config.model_dump(mode="json", exclude_unset=True) | folders)
        os.environ[secrets_variable(self.root)] = json.dumps(secrets)
        write_json(
            plan_file(self.root),
            {
                "config": shown,
                "without": self.without,
                "code": self.code,
                "imports": {name: _imports(stage) for name, stage in self.stages.items()},
                "jobs": {name: self.jobs(name) for name in self.stages},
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
        for name in list(self.reasons):
            if patterns and not any(fnmatch(name, pattern) for pattern in patterns):
                continue
            stage = self.stages[name]
            inputs = {key: self.files.content(key) for key in stage.inputs}
            as_of_now = {"code": self.code[name], "inputs": inputs, "accepted": True}
            if stage.rule == "train" and self._accept_checkpoints(stage, as_of_now):
                accepted.add(name)
            if self._only_code_differs(stage):
                as_of_now |= {"settings": stage.settings_hash, "files": self.files.each(stage.files)}
                self.receipts[name] = self.receipts[name].model_copy(update=as_of_now)
                self.receipts[name].write(receipt_file(self.root, name))
                del self.reasons[name]
                accepted.add(name)
        self.files.save("plan")
        return sorted(accepted)

    def _accept_checkpoints(self, stage: Stage, as_of_now: dict[str, Any]) -> bool:
        """Let a training go on from checkpoints that other code saved, if it has any."""
        started = receipt_file(self.root, stage.name, "started")
        attempt = last_attempt(stage, stage.arguments["run"], as_of_now["inputs"], started)
        if attempt is None or attempt.code == as_of_now["code"]:
            return False
        attempt.model_copy(update=as_of_now).write(started)
        return True

    def _only_code_differs(self, stage: Stage) -> bool:
        if self.reasons[stage.name].cause is not Cause.CODE:
            return False
        receipt = self.receipts[stage.name]
        if not all(receipt.inputs[key].bytes for key in stage.files if key in receipt.inputs):
            return False  # the content of its files was not recorded
        return not (self._follows(stage, receipt) or self._other_inputs(stage, receipt))


def _imports(stage: Stage) -> list[str]:
    """The modules of Isopleth and its libraries that a stage's job is sure to import."""
    modules = [entry.partition(":")[0] for entry in stage.code if is_isopleths(entry)]
    return ["isopleth.workflow.execute", *modules, *RULES[stage.rule].imports]


def plan_file(root: Path) -> Path:
    return root / "workflow" / "plan.json"


def secrets_variable(root: Path) -> str:
    """Jobs inherit the config's secrets in their environment, on a workstation and under Slurm alike."""
    return f"ISOPLETH_SECRETS_{digest(str(root))[:8]}"
