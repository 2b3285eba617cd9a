"""A training's job, and the hashes by which it knows its checkpoints from one release to the next."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from isopleth.config.run import Run, TrainJob
from isopleth.config.train import Train
from isopleth.digests import digest
from isopleth.files import read_json
from isopleth.workflow.custom_files import custom_parts, files_key
from isopleth.workflow.graph import changed_settings
from isopleth.workflow.inputs import Content
from isopleth.workflow.receipts import Receipt, migrated_receipt
from isopleth.workflow.stages import Stage

_IDENTITY = ("settings_hash", "data_hash")


def _attempts(run: Run, started: Path) -> Iterator[Receipt]:
    """The records that earlier starts of a training may have left, best first."""
    if started.is_file():
        yield Receipt.model_validate(read_json(started))
    yield migrated_receipt(run.layout.root, f"train/{run.name}")
    with suppress(FileNotFoundError, ValueError, KeyError):  # the results may have come without `workflow/`
        provenance = read_json(run.layout.metrics)["provenance"]
        inputs = {}
        for source, hashes in provenance["inputs"].items():
            inputs[f"data.{source}.files"] = Content("", digest(sorted(hashes.values())))
        identity = {key: provenance["training"][run.name][key] for key in _IDENTITY}
        yield Receipt(config=provenance["config"], inputs=inputs, identity=identity)


def last_attempt(stage: Stage, run: Run, inputs: dict[str, Content], started: Path) -> Receipt | None:
    """What an earlier start left, if it had the same settings and inputs, whatever its release called them."""
    if not any(run.folder.glob("checkpoints/*/step-*")):
        return None
    resumable = {f"{stage.name} train.{key}" for key in Train.RESUMABLE}
    runs = [step.arguments["run"] for step in stage.chain.values() if step.rule == "train"]
    # Earlier releases did not record the files of users' parts.
    unrecorded = {files_key(part): Content("", "") for part in custom_parts([other.model for other in runs])}
    for attempt in _attempts(run, started):
        recorded = unrecorded | attempt.inputs
        same_inputs = all(
            key in recorded and recorded[key].bytes in ("", inputs[key].bytes) for key in inputs
        )
        if attempt.identity and same_inputs and set(changed_settings(attempt.config, stage)) <= resumable:
            return attempt
    return None


def training_job(stage: Stage, run: Run, receipt: Receipt, started: Path) -> TrainJob:
    """`receipt` says what the training is made from. A copy with its hashes is left at `started`."""
    train = {key: value for key, value in stage.settings["train"].items() if key not in Train.RESUMABLE}
    settings = stage.settings | {"train": train}
    identity = {
        "settings_hash": digest(settings),
        "data_hash": digest({need.name: need.settings_hash for need in stage.needs}, receipt.inputs),
    }
    accepted = False
    attempt = last_attempt(stage, run, receipt.inputs, started)
    if attempt:
        identity = {key: attempt.identity[key] for key in _IDENTITY}
        accepted = attempt.accepted and attempt.code == receipt.code
    receipt.model_copy(update={"identity": identity, "accepted": accepted}).write(started)

    job: dict[str, Any] = {"run": run.model_dump(), "settings": settings, "code_hash": digest(receipt.code)}
    job["run"]["model"]["train"]["resume_after_code_change"] |= accepted
    return TrainJob.model_validate(job | identity)
