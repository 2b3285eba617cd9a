"""A stage, its job file, and the receipt that says which fingerprint its outputs have."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isopleth.files import read_json, write_json
from isopleth.workflow.hashes import digest, files_under


def job_file(root: Path, stage: str) -> Path:
    return root / "workflow" / "jobs" / f"{stage}.json"


def receipt_file(root: Path, stage: str) -> Path:
    return root / "workflow" / "done" / f"{stage}.json"


def receipt(key: str, outputs: list[Path]) -> dict[str, str]:
    """The fingerprint, and the names and sizes of the outputs' files, by which a lost chunk is noticed."""
    listing = [
        [(str(file.relative_to(output)), file.stat().st_size) for file in files_under(output)]
        for output in outputs
    ]
    return {"key": key, "outputs": digest(listing)}


def read_receipt(root: Path, stage: str) -> dict[str, str]:
    path = receipt_file(root, stage)
    return read_json(path) if path.is_file() and path.stat().st_size else {}


@dataclass(eq=False)
class Stage:
    """One job of the workflow, named `<rule>/<subject>`."""

    name: str
    root: Path
    settings: Any  # its slice of the config, and the hashes of its input files
    code: dict[str, str]  # the hashes of the modules that it imports
    needs: list["Stage"]
    outputs: list[Path]
    arguments: dict[str, Any]  # what the job is given; may hold what is in no fingerprint, such as paths

    def __post_init__(self) -> None:
        self.needs = sorted(set(self.needs), key=lambda stage: stage.name)
        self.inputs_hash: str = digest({stage.name: stage.lineage for stage in self.needs})
        self.lineage: str = digest([self.settings, self.inputs_hash])
        self.code_hash: str = digest([self.code, [stage.code_hash for stage in self.needs]])
        self.key = digest([self.lineage, self.code_hash])
        found = read_receipt(self.root, self.name)
        self.stale: bool = (
            any(stage.stale for stage in self.needs)
            or found.get("key") != self.key
            or found != receipt(self.key, self.outputs)
        )

    @property
    def rule(self) -> str:
        return self.name.partition("/")[0]

    def before(self) -> set["Stage"]:
        """Every stage that this one depends on, however indirectly."""
        return {earlier for need in self.needs for earlier in (need, *need.before())}

    def write_job(self) -> Path:
        """Write what the job reads, so that a config edited while it waits in a queue cannot reach it.

        This is also how Snakemake learns what to run: a stale stage's file is new, in time and in content, and
        an up-to-date one's is older than any output.
        """
        path = job_file(self.root, self.name)
        job = {
            "stage": self.name,
            "root": str(self.root),
            "key": self.key,
            "needs": {stage.name: stage.key for stage in self.needs},
            "outputs": [str(output) for output in self.outputs],
            "arguments": self.arguments,
            "planned": time.time() if self.stale else None,
        }
        write_json(path, job)
        if not self.stale:
            os.utime(path, (1, 1))
        return path
