"""A run's saved states, and which of them may be resumed.

`checkpoints/<n>/` holds one line of training: its last two `step-*` files, each all that is needed to go on,
and the `weights-*` files that they name as the best so far. `kept-*` files hold the weights of other steps, to be
scored later. A changed run starts a new line beside it,
and only the user deletes a line.
"""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from isopleth.config.messages import differences
from isopleth.data.tensors import Damaged, read_header, read_tensors, write_tensors
from isopleth.errors import IsoplethError
from isopleth.files import remove

MOST_PENDING = 3  # files that wait to be written: one step may keep weights, find new best ones, and save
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
    finite: bool = True  # whether its loss was a number
    best: dict[str, dict[str, Any]] = field(default_factory=dict)  # by score: its step and value
    # For each rank, as many as running out of memory has forced.
    pieces: list[int] = field(default_factory=list)
    resumed_from: list[int] = field(default_factory=list)
    code_changes: list[dict[str, Any]] = field(default_factory=list)
    warm_start: dict[str, list[str]] | None = None


def _write(path: Path, tensors: Mapping[str, Tensor], **header: Any) -> None:
    """A channels-last tensor is written in the order in which it lies, which spares a copy."""
    last = [
        n
        for n, x in tensors.items()
        if not x.is_contiguous() and x.ndim == 4 and x.movedim(1, 3).is_contiguous()
    ]
    lying = {**tensors, **{name: tensors[name].movedim(1, 3) for name in last}}
    write_tensors(
        path, header | {"channels_last": last}, {n: x.detach().cpu().numpy() for n, x in lying.items()}
    )


def read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A file's header and tensors, checked."""
    header, arrays = read_tensors(path)
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return header, tensors | {name: tensors[name].movedim(3, 1) for name in header.get("channels_last", [])}


def _steps(line: Path) -> list[Path]:
    """Newest first."""
    return sorted(line.glob("step-*.safetensors"), reverse=True)


def _newest_whole(line: Path) -> tuple[Path, dict[str, Any]]:
    for path in _steps(line):
        with suppress(Damaged):
            return path, read_tensors(path)[0]
    raise IsoplethError(
        f"Every checkpoint in {line} is truncated or damaged, so the training cannot go on from "
        f"{_steps(line)[0].stem}. Restore one from a backup, or delete that folder to do without it."
    )


def _obstacle(saved: Identity, step: int, identity: Identity, total: int, any_code: bool) -> str | None:
    if saved.settings != identity.settings:
        keys = differences(saved.described, identity.described)
        return "the settings have changed" + (f" ({', '.join(keys[:5])})" if keys else "")
    if saved.data != identity.data:
        return "the data has changed"
    if step > total:
        return f"the run is now only {total} steps long"
    if saved.code != identity.code and not any_code:
        return "the code has changed (set train.resume_after_code_change to go on from it)"
    return None


def choose(root: Path, identity: Identity, total: int, any_code: bool) -> tuple[Path, Path | None]:
    """The most advanced line that this run may resume and its checkpoint, or else a new line.

    Only a whole file is believed, since damage could make a run's own checkpoint look like another's.
    Call it with the run's lock held.
    """
    lines = {int(path.name): path for path in root.glob("*") if path.name.isdigit()}
    for unfinished in root.glob("*/.*.partial"):
        remove(unfinished)
    passed = {}
    newest = {number: _steps(line)[0].name for number, line in lines.items() if _steps(line)}
    for number in sorted(newest, key=lambda number: (newest[number], number), reverse=True):
        line = lines[number]
        path, header = _newest_whole(line)
        saved = Identity(**header["identity"])
        step = header["progress"]["step"]
        obstacle = _obstacle(saved, step, identity, total, any_code)
        if obstacle:
            passed[number] = (step, line, obstacle)
            continue
        for damaged in (file for file in _steps(line) if file > path):  # it must not displace a whole one
            names = (damaged.with_suffix(f".damaged{n or ''}") for n in count())
            kept = damaged.rename(next(name for name in names if not name.exists()))
            log.warning("%s is damaged, and is kept as %s. Using the one before.", damaged, kept.name)
        return line, path
    if passed:
        message = "Starting from step 0. The checkpoint of step %d in %s is kept but not resumed: %s."
        log.info(message, *passed[max(passed)])
    return root / str(max(lines, default=0) + 1), None


class Checkpoints:
    """One line of training. Only rank 0 writes.

    In the `background`, tensors are copied to the host and a thread writes them while the steps go on. That is for
    a GPU, which would idle. On a CPU it would only take a second copy of the model.
    """

    def __init__(self, line: Path, identity: Identity, background: bool = False) -> None:
        self.line = line
        self.identity = identity
        self._writer = ThreadPoolExecutor(1, "checkpoints") if background else None
        self._pending: list[Future[None]] = []

    def _submit(self, write: Callable[[Mapping[str, Tensor]], None], tensors: Mapping[str, Tensor]) -> None:
        if self._writer is None:
            write(tensors)
            return
        self.wait(leaving=MOST_PENDING - 1)
        copies = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
        self._pending.append(self._writer.submit(write, copies))

    def wait(self, leaving: int = 0) -> None:
        """Until all is on the disk, but for the newest so many files. Raises what went wrong in writing."""
        while len(self._pending) > leaving:
            self._pending.pop(0).result()

    def save(self, progress: Progress, tensors: Mapping[str, Tensor]) -> None:
        self._submit(partial(self._save, asdict(progress)), tensors)

    def _save(self, progress: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
        for earlier in list(
            self._pending
        ):  # a checkpoint must not name best weights that failed to be written
            if earlier.done():
                earlier.result()
        path = self.line / f"step-{progress['step']:09}.safetensors"
        _write(path, tensors, identity=asdict(self.identity), progress=progress)
        steps = _steps(self.line)
        needed: set[Path] = set()
        for kept in steps[:2]:
            with suppress(Damaged):
                needed |= {
                    self._weights(best["step"]) for best in read_header(kept)["progress"]["best"].values()
                }
        for old in [*steps[2:], *(set(self.line.glob("weights-*.safetensors")) - needed)]:
            old.unlink()

    def save_weights(self, step: int, state: Mapping[str, Tensor]) -> None:
        self._submit(partial(_write, self._weights(step)), state)

    def keep(self, step: int, state: Mapping[str, Tensor]) -> None:
        self._submit(partial(_write, self.line / f"kept-{step:09}.safetensors"), state)

    def forget_after(self, step: int) -> None:
        """An attempt that was killed may have gone further, and by another schedule."""
        for file in self.line.glob("kept-*.safetensors"):
            if file.name > f"kept-{step:09}.safetensors":
                file.unlink()

    def weights(self, step: int) -> dict[str, Tensor]:
        try:
            return read(self._weights(step))[1]
        except Damaged as error:
            raise IsoplethError(
                f"{error}. Set train.export to `latest`, or delete {self.line} to train again."
            ) from None

    def _weights(self, step: int) -> Path:
        return self.line / f"weights-{step:09}.safetensors"
