"""A run's saved states, and which of them may be resumed.

`checkpoints/<n>/` holds one line of training: its last two `step-*` files, each all that is needed to go on,
and the `weights-*` files that they name as the best so far. A changed run starts a new line beside it.
"""

import json
import logging
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from isopleth.errors import IsoplethError, check_format
from isopleth.files import atomic, remove

FORMAT = 1
RECENT_LINES = 2  # kept besides the current line and the longest
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    """Hashes of all that a checkpoint's weights depend on."""

    settings: str
    data: str
    code: str
    described: dict[str, Any]  # what `settings` covers, to say which key has changed


@dataclass
class Progress:
    """All of a run's state that is not a tensor."""

    step: int = 0
    loss: float | None = None  # of the last step
    seconds: float = 0.0
    validated: int = -1  # the step of the last validation
    best: dict[str, dict[str, Any]] = field(default_factory=dict)  # by score: its step and value
    resumed_from: list[int] = field(default_factory=list)
    code_changes: list[dict[str, Any]] = field(default_factory=list)
    warm_start: dict[str, list[str]] | None = None


class Damaged(IsoplethError):
    """A file that is not what was written."""


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    value = 0
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, value)
    return value


def _write(path: Path, tensors: Mapping[str, Tensor], **header: Any) -> None:
    copies = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    content = save(copies, {"isopleth": json.dumps({"format": FORMAT, "crc32": _checksum(copies), **header})})
    try:
        with atomic(path) as scratch, scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # the older file is deleted next, so this one must outlive a power cut
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A file's header and tensors, checked."""
    header = _header(path)
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if _checksum(tensors) != header.get("crc32"):
        raise Damaged(f"{path} is damaged (its checksum is wrong)")
    return header, tensors


def _header(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("isopleth", ""))
    except (SafetensorError, json.JSONDecodeError, FileNotFoundError) as error:
        raise Damaged(f"{path} is truncated or damaged ({error})") from None
    check_format(header.get("format"), FORMAT, path)
    return header


def _steps(line: Path) -> list[Path]:
    """Newest first."""
    return sorted(line.glob("step-*.safetensors"), reverse=True)


def _newest(line: Path) -> tuple[Identity, int] | None:
    for path in _steps(line):
        try:
            header = _header(path)
        except Damaged:
            continue
        return Identity(**header["identity"]), header["progress"]["step"]
    return None


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            changed
            for name in sorted(old.keys() | new.keys())
            for changed in _differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
        ]
    return [] if old == new else [key]


def _obstacle(saved: Identity, step: int, identity: Identity, total: int, any_code: bool) -> str | None:
    if saved.settings != identity.settings:
        keys = _differences(saved.described, identity.described)
        return "the settings have changed" + (f" ({', '.join(keys[:5])})" if keys else "")
    if saved.data != identity.data:
        return "the data has changed"
    if step > total:
        return f"the run is now only {total} steps long"
    if saved.code != identity.code and not any_code:
        return "the code has changed (set train.resume_after_code_change to go on from it)"
    return None


def choose_line(root: Path, identity: Identity, total: int, any_code: bool) -> Path:
    """The most advanced line that this run may resume, or else a new one. Call it with the run's lock held."""
    lines = sorted(
        (path for path in root.glob("[0-9]*") if path.name.isdigit()), key=lambda path: int(path.name)
    )
    found = {line: newest for line in lines if (newest := _newest(line))}
    obstacles = {line: _obstacle(*found[line], identity, total, any_code) for line in found}
    usable = [line for line in reversed(found) if obstacles[line] is None]
    if usable:
        chosen = max(usable, key=lambda line: found[line][1])
    else:
        chosen = root / str(int(lines[-1].name) + 1 if lines else 1)
        if lines and lines[-1] not in found and _steps(lines[-1]):
            log.warning("Every checkpoint in %s is truncated or damaged. Starting from step 0.", lines[-1])
        elif found:
            line = next(reversed(found))
            message = "Starting from step 0. The checkpoint of step %d in %s is kept but not resumed: %s."
            log.warning(message, found[line][1], line, obstacles[line])
    others = [line for line in found if line != chosen]
    kept = {chosen, *others[-RECENT_LINES:], *sorted(others, key=lambda line: found[line][1])[-1:]}
    for path in [*(set(lines) - kept), *chosen.glob(".*.partial")]:
        remove(path)
    return chosen


class Checkpoints:
    """One line of training. Only rank 0 writes."""

    def __init__(self, line: Path, identity: Identity) -> None:
        self.line, self.identity = line, identity

    def latest(self) -> Path | None:
        """The newest whole checkpoint. Damaged ones are deleted, so that they never displace a whole one."""
        for path in _steps(self.line):
            try:
                read(path)
            except Damaged as error:
                before = _steps(self.line)[1:2]
                instead = f"Using the one before, {before[0].name}" if before else "Starting from step 0"
                log.warning("The checkpoint %s. %s.", error, instead)
                path.unlink()
            else:
                return path
        return None

    def save(self, progress: Progress, tensors: Mapping[str, Tensor]) -> None:
        path = self.line / f"step-{progress.step:09}.safetensors"
        _write(path, tensors, identity=asdict(self.identity), progress=asdict(progress))
        steps = _steps(self.line)
        needed: set[Path] = set()
        for kept in steps[:2]:
            with suppress(Damaged):
                needed |= {self._weights(best["step"]) for best in _header(kept)["progress"]["best"].values()}
        for old in [*steps[2:], *(set(self.line.glob("weights-*.safetensors")) - needed)]:
            old.unlink()

    def save_weights(self, step: int, state: Mapping[str, Tensor]) -> None:
        _write(self._weights(step), state)

    def weights(self, step: int) -> dict[str, Tensor]:
        try:
            return read(self._weights(step))[1]
        except Damaged as error:
            raise IsoplethError(
                f"{error}. Set train.export to `latest`, or delete {self.line} to train again."
            ) from None

    def _weights(self, step: int) -> Path:
        return self.line / f"weights-{step:09}.safetensors"
