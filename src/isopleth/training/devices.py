"""Whether a run takes GPUs, and which."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from isopleth.config.compute import Compute
from isopleth.errors import IsoplethError
from isopleth.gpus import claim, starts, visible_gpus, with_room
from isopleth.training.ranks import Ranks
from isopleth.training.signals import Stopped
from isopleth.training.topology import Topology

CHOSEN = "ISOPLETH_GPUS_CHOSEN"  # set once CUDA_VISIBLE_DEVICES lists the chosen GPUs, under new numbers
MOST_LOADERS = 8  # more only contend for the interpreter


def allowed_gpus(compute: Compute) -> list[str]:
    """The visible GPUs that `gpu_ids` allows. Under Slurm, the scheduler has chosen."""
    visible = visible_gpus()
    if not compute.gpu_ids or "SLURM_JOB_ID" in os.environ or CHOSEN in os.environ:
        return visible
    if max(compute.gpu_ids) >= len(visible):
        raise IsoplethError(
            f"compute.gpu_ids names GPU {max(compute.gpu_ids)}, but {socket.gethostname()} has {len(visible)}, "
            "which are numbered from 0."
        )
    return [visible[number] for number in dict.fromkeys(compute.gpu_ids)]


def local_ranks(compute: Compute) -> int:
    """The ranks to start on a workstation: no more than it has GPUs with room, since the result is the same."""
    if not compute.gpus_per_node or compute.shares:
        return compute.ranks_per_node
    return max(1, min(compute.gpus_per_node, len(with_room(allowed_gpus(compute)))))


def wants_gpus(compute: Compute, local_size: int) -> bool:
    """Whether the `local_size` ranks of this machine each take a GPU. Refuses if too few are there."""
    if compute.device == "cpu" or compute.ranks > 1:
        return False
    present = len(allowed_gpus(compute))
    if compute.gpus_per_node and present < local_size:
        key = "compute.gpus" if compute.gpus else "compute.device"
        needed = "a GPU" if local_size == 1 else f"{local_size} GPUs"
        build = "" if torch.version.cuda or torch.version.hip else " (this build of torch has no GPU support)"
        remedy = "Ask for fewer, or remove" if present else "Remove"
        raise IsoplethError(
            f"{key} asks for {needed}, but {socket.gethostname()} has {present}{build}. "
            f"{remedy} {key} to train on CPUs."
        )
    return present >= local_size


@contextmanager
def own_gpus(compute: Compute, count: int, stop: object = False) -> Iterator[None]:
    """Within this block, only so many GPUs are visible, which no other job holds. Enter it before CUDA starts."""
    with ExitStack() as held, patch.dict(os.environ):
        if wants_gpus(compute, count):
            candidates = with_room(allowed_gpus(compute))
            if len(candidates) < count:
                candidates = allowed_gpus(compute)
            claimed = claim(candidates, count, held, wait=lambda: not stop)
            if not claimed:
                raise Stopped("The training was asked to stop while it waited for a GPU.")
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(claimed)
            os.environ[CHOSEN] = "1"
            if count == 1 and not starts(0, needed=compute.gpus_per_node > 0):
                held.close()
                os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        yield


def choose_device(compute: Compute, topology: Topology) -> torch.device:
    under_slurm = "SLURM_STEP_NUM_TASKS" in os.environ and "RANK" not in os.environ
    # Some sites bind one GPU to each task, so that every rank sees only its own.
    each = (
        "SLURM_GPUS_PER_TASK" in os.environ
        or int(os.environ.get("SLURM_GPUS_ON_NODE", 0)) >= topology.local_size
    )
    bound = (
        under_slurm
        and len(visible_gpus()) == 1
        and (compute.gpus_per_node or (each and wants_gpus(compute, 1)))
    )
    index = 0 if bound else topology.local_rank
    if not ((bound or wants_gpus(compute, topology.local_size)) and starts(index, compute.gpus_per_node > 0)):
        return torch.device("cpu")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def usual_loaders(ranks: Ranks) -> int:
    """Beside a GPU, a rank's cores but the one that drives it. On CPUs the step itself needs them."""
    if ranks.device.type == "cpu":
        return 1
    ranks_here = ranks.hosts.count(ranks.hosts[ranks.rank])
    cores = len(os.sched_getaffinity(0)) // ranks_here
    return min(max(cores - 1, 1), MOST_LOADERS)
