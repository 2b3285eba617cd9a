"""This machine's GPUs: which a process may use, whether they start, and which no other process holds."""

import logging
import os
import shutil
import subprocess
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch

from isopleth.errors import IsoplethError
from isopleth.files import try_lock

Module = TypeVar("Module", bound=torch.nn.Module)
GRANTS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE", "CUDA_VISIBLE_DEVICES")
LEAST_FREE_MB = 1024  # a GPU with less has no room for a context and a model
log = logging.getLogger(__name__)


def visible_gpus() -> list[str]:
    """The names that CUDA_VISIBLE_DEVICES takes for them. A Slurm node may show GPUs that the job was not granted."""
    if "SLURM_JOB_ID" in os.environ and not any(map(os.environ.get, GRANTS)):
        return []
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [gpu.strip() for gpu in listed.split(",")][:count] if listed else [str(i) for i in range(count)]


def with_room(visible: Sequence[str]) -> list[str]:
    """Those GPUs that other programs have not filled, the emptiest first. All of them, if none or it is not known."""
    if len(visible) < 2 or not shutil.which("nvidia-smi"):
        return list(visible)
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
    free_mb = {}
    for line in subprocess.run(query, capture_output=True, text=True).stdout.splitlines():
        *names, free = line.split(", ")
        if free.isdigit():
            free_mb.update(dict.fromkeys(names, int(free)))
    roomy = [gpu for gpu in visible if free_mb.get(gpu, LEAST_FREE_MB) >= LEAST_FREE_MB]
    return sorted(roomy, key=lambda gpu: -free_mb.get(gpu, 0)) or list(visible)


def starts(index: int, needed: bool) -> bool:
    """Whether a kernel runs on that GPU. Counting devices asks only the driver, which may be too old for torch."""
    try:
        torch.ones(1, device=f"cuda:{index}").item()
    except (RuntimeError, AssertionError) as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        if "out of memory" in cause:
            raise IsoplethError(
                f"GPU {index} is full. Free it, or hide it with CUDA_VISIBLE_DEVICES."
            ) from None
        fault = (
            f"CUDA does not start ({cause}). Install a build of torch for this driver: see docs/training.md."
        )
        if needed:
            raise IsoplethError(fault) from None
        log.warning("%s Using the CPU.", fault)
        return False
    return True


def claim(visible: Sequence[str], count: int, held: ExitStack, wait: Callable[[], bool]) -> list[str]:
    """`count` GPUs that no other process of Isopleth holds, until `held` closes. Or none, once `wait()` is false."""
    job = os.environ.get("SLURM_JOB_ID", "")  # each job may know its own GPU as 0
    told = False
    locks = {
        gpu: Path(tempfile.gettempdir(), f"isopleth-gpu{job}-{gpu.replace('/', '-')}.lock") for gpu in visible
    }
    while True:
        with ExitStack() as trying:
            claimed: list[str] = []
            claimed.extend(gpu for gpu in visible if len(claimed) < count and try_lock(locks[gpu], trying))
            if len(claimed) == count:
                held.enter_context(trying.pop_all())
                return claimed
        if not wait():
            return []
        if not told:
            log.info("Waiting for %d of the %d GPUs: other jobs hold them.", count, len(visible))
            told = True
        time.sleep(1 + os.getpid() % 10 / 10)  # waiting jobs must not keep colliding


def has_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def room_for_data(device: torch.device) -> int:
    """The bytes of data that may stay on a device. A step's activations take up to a third, and the weights more."""
    return torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else 0


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default, a GPU rounds the inputs of fp32 convolutions to ten bits. The caller's settings come back.

    torch has two switches for this. Setting the older sets the newer too, but the older cannot be read once the caller
    has set the newer alone.
    """
    cudnn: Any = torch.backends.cudnn
    matmul: Any = torch.backends.cuda.matmul
    precisions = [(kind, kind.fp32_precision) for kind in (cudnn.conv, cudnn.rnn, matmul)]
    switches = [(cudnn, _allows_tf32(cudnn, default=True)), (matmul, _allows_tf32(matmul, default=False))]
    for kind, _ in switches:
        kind.allow_tf32 = False
    for kind, _ in precisions:
        kind.fp32_precision = "ieee"
    try:
        yield
    finally:
        for kind, allowed in switches:
            kind.allow_tf32 = allowed
        for kind, precision in precisions:
            kind.fp32_precision = precision


def _allows_tf32(kind: Any, default: bool) -> bool:
    try:
        return kind.allow_tf32
    except RuntimeError:
        return default


class _Lease:
    """A GPU, or else the CPU, for all the modules of this process that predict. It ends with the last of them."""

    def __init__(self, needed: bool) -> None:
        self.device = torch.device("cpu")
        held = ExitStack()
        visible = visible_gpus()
        weakref.finalize(self, held.close)
        if needed and not visible:
            raise IsoplethError(
                "The device is `cuda`, but torch sees no GPU on this machine. Choose `cpu` or `auto`."
            )
        claimed = claim(with_room(visible), 1, held, wait=lambda: needed) if visible else []
        if claimed and starts(visible.index(claimed[0]), needed):
            self.device = torch.device("cuda", visible.index(claimed[0]))
            held.enter_context(without_tf32())
            return
        held.close()
        if visible and not claimed:
            log.warning("Other jobs hold every GPU. Using the CPU.")


_leases: weakref.WeakKeyDictionary[torch.nn.Module, _Lease] = weakref.WeakKeyDictionary()


def to_free_gpu(module: Module, device: str = "auto") -> Module:
    """Move a module to a GPU that no other job holds. If none is free, `cuda` waits and `auto` takes the CPU."""
    if device == "cpu":
        return module
    shared = (lease for lease in _leases.values() if device == "auto" or lease.device.type == "cuda")
    _leases[module] = lease = next(shared, None) or _Lease(needed=device == "cuda")
    return module.to(lease.device)
