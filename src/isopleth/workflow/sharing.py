"""The jobs that share a stage's period. They are no stages, so their number makes nothing stale.

`share/predict.analysis.3` makes one share of `predict/analysis`, whose own job then joins the shares.
"""

from collections.abc import Mapping
from pathlib import Path

from isopleth.digests import digest
from isopleth.workflow.inputs import Content
from isopleth.workflow.stages import Stage

# Unless the config has `jobs`.
BYTES_A_JOB = 10 * 10**9  # of input files
MOST_JOBS = 32


def share_name(stage: str, number: int) -> str:
    return f"share/{stage.replace('/', '.')}.{number}"


def shared_stage(job: str) -> tuple[str, int | None]:
    """The stage that a job works on, and the number of its share if it has one."""
    if not job.startswith("share/"):
        return job, None
    stage, _, number = job.removeprefix("share/").rpartition(".")
    return stage.replace(".", "/", 1), int(number)


def shares_folder(
    root: Path,
    stage: Stage,
    code: Mapping[str, str],
    needs: Mapping[str, str],
    inputs: Mapping[str, Content],
    count: int,
) -> Path:
    """Where finished shares wait. Its name stands for all that they were made from."""
    files = {key: inputs[key] for key in stage.files}
    origin = digest(stage.settings_hash, dict(code), dict(needs), files, count)
    return root / "workflow" / "shares" / stage.name / origin[:16]
