"""The functions of those rules that need more than their arguments: secrets, receipts or the job's threads.

Each imports only what it needs, because imports are much of a short job's time.
"""

import json
import logging
import os
import platform
import tempfile
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from isopleth.config.inputs import is_url
from isopleth.config.private import portable
from isopleth.config.run import Run
from isopleth.config.splits import Splits
from isopleth.digests import digest
from isopleth.errors import IsoplethError
from isopleth.files import atomic
from isopleth.shares import PeriodShare
from isopleth.workflow.data_stages import FILE_SETTINGS
from isopleth.workflow.execute import Job
from isopleth.workflow.receipts import Receipt, read_receipt
from isopleth.workflow.result_stages import COSTS

_RECORDED = ("isopleth", "torch", "numpy", "scipy", "pandas", "xarray", "zarr", "tensorstore", "snakemake")

log = logging.getLogger(__name__)


def borrow(job: Job) -> None:
    """Link to another study's store."""
    name = job.stage.subject
    link = job.stage.outputs[0]
    target = job.config.borrowed(name).resolve()
    if link.exists() and not link.is_symlink():
        raise IsoplethError(f"borrow.{name}: this study has a store of its own. Delete {link} to borrow one.")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    if job.config.borrow[name].is_absolute() or job.root.is_symlink():
        link.symlink_to(target)
    else:
        link.symlink_to(os.path.relpath(target, link.parent.resolve()))  # the two studies may move together


def make_store(job: Job, source: Any, maker: str) -> None:
    """Call a source's `maker` with its settings, its files, any store that it is made from, and the store's path."""
    from isopleth.data.store import Store, read_header

    name = job.stage.subject
    out = job.stage.outputs[0]
    if out.is_symlink() and (out.resolve().parents[1] / "workflow").is_dir():
        out.unlink()  # it was borrowed, and the other study's store must stay as it is
    if job.stage.files:
        source = job.config.data[name]  # with its secrets

    arguments = [source]
    arguments += [job.files.names(f"data.{name}.{key}") for key in FILE_SETTINGS if hasattr(source, key)]
    arguments += [Store(need.outputs[0]) for need in job.stage.needs]
    arguments.append(out)
    if source.kind == "grid":
        arguments.append(job.threads or 1)
    try:
        if job.shares.only is not None:
            _ingest_share(arguments, job.shares.only, job.shares.count)
            return
        summary = resolve_name(maker)(*arguments)
    except IsoplethError as error:
        raise IsoplethError(f"data.{name}: {error}") from None
    if not isinstance(summary, str):
        summary = read_header(out).get("notes", {}).get("summary")
    if summary:
        log.info("\n%s", summary)


def _ingest_share(arguments: list[Any], number: int, count: int) -> None:
    """Share 0 only looks at the files."""
    share = PeriodShare(number - 1, count) if number else None
    resolve_name("isopleth.ingest.gridded.stage:ingest_share")(*arguments, share)


def measure_statistics(store: Path, splits: Splits, out: Path) -> None:
    from isopleth.data.series import open_series
    from isopleth.data.statistics import measure_training

    measure_training(open_series(store), splits).write(out)


def train(job: Job, run: Run) -> None:
    from isopleth.training.launch import launch

    os.environ["ISOPLETH_NOTIFY"] = json.dumps(job.config.runs()[run.name].model.train.notify)
    if run.model.compute.nodes > 1:  # or ranks that compile at once would race on the shared file system
        os.environ.setdefault("TRITON_CACHE_DIR", f"{tempfile.gettempdir()}/isopleth-triton-{os.getuid()}")
    launch(job.training_file(run), job.threads)


def run_experiment(job: Job, run: Run, experiment: str) -> None:
    with atomic(job.stage.outputs[0]) as folder:
        folder.mkdir()
        resolve_name(experiment)(run, folder, job.config.evaluation)


def evaluate(job: Job, **arguments: Any) -> None:
    from isopleth.verify.evaluate import evaluate

    evaluate(**arguments, provenance=_provenance(job), shares=job.shares)


def _provenance(job: Job) -> dict[str, Any]:
    """What `metrics.json` says of the config, code and data behind it."""
    config = portable({key: value for key, value in job.receipt.config.items() if not key.endswith("_dir")})
    receipts = {name: read_receipt(job.root, name) or Receipt() for name in job.stage.chain}
    stores = [stage for stage in job.stage.chain.values() if stage.makes_store]
    versions = {name: metadata.version(name) for name in _RECORDED}
    provenance = {
        "name": job.config.name,
        "seed": job.config.seed,
        "config": config,
        "config_hash": digest(config),
        "code_hash": digest(job.receipt.code),
        "data_hash": digest(
            {stage.name: [stage.settings_hash, receipts[stage.name].inputs] for stage in stores}
        ),
        "inputs": {
            stage.subject: _without_folders(receipts[stage.name].files) for stage in stores if stage.files
        },
        "versions": {"python": platform.python_version()} | versions,
    }
    accepted = [name for name, receipt in receipts.items() if receipt.accepted]
    if accepted:
        provenance["accepted_from_other_code"] = ", ".join(accepted)
    return provenance


def _without_folders(hashes: dict[str, str]) -> dict[str, str]:
    """Files' hashes, by their paths within the folder that holds them all."""
    folders = [Path(name).parent for name in hashes if not is_url(name)]
    common = os.path.commonpath(folders or [Path()])
    return {name if is_url(name) else os.path.relpath(name, common): value for name, value in hashes.items()}


def write_report(job: Job, **arguments: Any) -> None:
    """The report, and the table of each stage's time and memory."""
    from isopleth.report.page import write_report

    write_report(**arguments)
    lines = ["stage,seconds,peak_mb\n"]
    for name in job.stage.chain:
        receipt = read_receipt(job.root, name)
        if receipt:
            lines.append(f"{name},{receipt.seconds or ''},{receipt.peak_mb or ''}\n")
    with atomic(job.root / COSTS) as scratch:
        scratch.write_text("".join(lines))
