"""One run at a time in a results folder, and only of the study that it holds."""

import fcntl
import logging
import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from isopleth.digests import digest
from isopleth.errors import IsoplethError
from isopleth.files import read_json, sweep, try_lock, write_json
from isopleth.workflow.plan import Cause, Plan

log = logging.getLogger(__name__)


def _lock_file(root: Path, name: str) -> Path:
    return root / "workflow" / "locks" / name.replace("/", ".")


def wait_for(root: Path, name: str, held: ExitStack, kind: int = fcntl.LOCK_EX) -> None:
    """Hold a stage's lock, alone or beside other readers. A job may outlive the run that started it."""
    path = _lock_file(root, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    file = held.enter_context(path.open("a+"))
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        log.info("Another process is using %s. Waiting for it to end.", name)
        fcntl.flock(file, kind)


def is_running(root: Path, stage: str) -> bool:
    with suppress(FileNotFoundError), _lock_file(root, stage).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def lock_results(root: Path, held: ExitStack) -> None:
    """Keep other runs out, and clear away what killed jobs left. Snakemake's lock covers only its working folder."""
    path = _lock_file(root, "run")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not try_lock(path, held):
        raise IsoplethError(
            f"Another run is writing to {root} ({path.read_text()}). "
            "Wait for it to end, or choose another `name` or `results_dir`."
        )
    path.write_text(f"process {os.getpid()} on {socket.gethostname()}, started in {Path.cwd()}")
    for folder in (root, *root.glob("[!.]*/"), *root.glob("[!.]*/[!.]*/"), *root.glob("workflow/*/*/")):
        sweep(folder)


def claim_results(plan: Plan, configs: Sequence[Path], overrides: dict[str, object]) -> None:
    """Refuse to replace what another config, run from another folder, has made here."""
    this_run = {
        "root": str(plan.root.resolve()),
        "folder": str(Path.cwd().resolve()),
        "data_dir": str(plan.config.data_dir.resolve()),
        "config": str(next(iter(configs), Path()).resolve()),
        "changes": digest([str(file.resolve()) for file in configs[1:]], overrides | {"results_dir": None}),
    }
    path = plan.root / "workflow" / "owner.json"
    owner = read_json(path) if path.is_file() else this_run
    owner_is_gone = not (Path(owner["folder"]).exists() and Path(owner["config"]).exists())
    results_have_moved = owner["root"] != this_run["root"]
    same_folder = owner["folder"] == this_run["folder"]
    same_study = all(owner[key] == this_run[key] for key in ("data_dir", "config", "changes"))
    if owner_is_gone or results_have_moved or same_folder or same_study:
        write_json(path, this_run)
        return
    replaced = plan.stale_from(Cause.SETTINGS, Cause.INPUTS)
    if replaced:
        raise IsoplethError(
            f"{plan.root} holds the study of {owner['config']}, run from {owner['folder']}, and this run would "
            f"replace its {replaced[0]}. Choose another `name` or `results_dir`. To replace it, delete {path}."
        )
