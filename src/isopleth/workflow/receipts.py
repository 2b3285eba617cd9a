"""What a finished stage was made from. Receipts are the workflow's only memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from isopleth.config.private import split
from isopleth.digests import digest, files_under
from isopleth.files import read_json, write_json
from isopleth.workflow.inputs import Content

# Of what stages leave in workflow/sums/. Sums of another format are made again, never migrated.
SUMS_FORMAT = 1


class Receipt(BaseModel):
    """`settings`, `inputs` and `code` cover the stage and all those before it."""

    config: dict[str, Any] = {}  # resolved, so that any later release can tell which settings differ
    settings: str = ""
    inputs: dict[str, Content] = {}
    code: dict[str, str] = {}
    files: dict[str, str] = {}  # the hash of each file that the stage itself read
    made: str = ""  # differs each time that it runs
    needs: dict[str, str] = {}  # the `made` of each stage that it read
    outputs: dict[str, str] = {}  # by path within the study, the hash of their `listing`
    sums_format: int = 0  # of the release that ran it
    seconds: float = 0
    peak_mb: int = 0  # of its largest process
    accepted: bool = False  # other code than `code` made it
    identity: dict[str, str] = {}  # of a training that has started, the hashes that its checkpoints carry

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json", exclude_defaults=True))


def receipt_file(root: Path, stage: str, state: str = "done") -> Path:
    """A training also leaves one when it has `started`."""
    return root / "workflow" / state / f"{stage}.json"


def listing(output: Path) -> list[tuple[str, int]]:
    """The names and sizes of an output's files, by which a lost chunk is noticed."""
    return [(str(file.relative_to(output)), file.stat().st_size) for file in files_under(output)]


def listings(root: Path, outputs: Iterable[Path | str]) -> dict[str, str]:
    return {str((root / path).relative_to(root)): digest(listing(root / path)) for path in outputs}


def read_receipt(root: Path, stage: str) -> Receipt | None:
    try:
        saved = read_json(receipt_file(root, stage))
    except (FileNotFoundError, ValueError):
        return None
    if "settings" in saved:
        return Receipt.model_validate(saved)
    return migrated_receipt(root, stage, saved)


def migrated_receipt(root: Path, stage: str, saved: dict[str, Any] | None = None) -> Receipt:
    """What an earlier release recorded of a stage that it finished with the receipt `saved`, or only planned."""
    from isopleth.migrations import upgrade_receipt  # with numpy, which planning mostly does without

    fields = upgrade_receipt(root, stage, saved, listing)
    fields["config"] = split(fields.get("config", {}))[0]
    return Receipt.model_validate(fields)
