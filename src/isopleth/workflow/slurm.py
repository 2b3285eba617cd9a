"""What a job asks of Slurm, from its model's `compute` settings. A workstation ignores all of it."""

import math
from collections.abc import Callable
from typing import Any

from isopleth.config.train import Compute

Request = dict[str, int | str | None]
Resources = dict[str, Callable[[Any], int | str | None]]

WARNING_SECONDS = 120  # before the time limit, when the ranks are told to save


def training_request(compute: Compute) -> Request:
    """An `mpi` job, so that the executor leaves srun to the launcher and Slurm's signals reach only ranks."""
    ranks = compute.nodes * compute.ranks_per_node
    threads = max(compute.threads // compute.ranks_per_node, 1)
    warning = min(WARNING_SECONDS, compute.time_limit * 60 // 4)
    spread = f" --ntasks-per-node={compute.ranks_per_node}" if ranks > 1 else ""
    return {
        "mpi": "srun",
        "nodes": compute.nodes,
        # The executor refuses an `mpi` job of one task, so a lone rank takes the CPUs of two.
        "tasks": max(ranks, 2),
        "cpus_per_task": threads if ranks > 1 else math.ceil(threads / 2),
        "gres": f"gpu:{compute.gpus_per_node}" if compute.gpus_per_node else None,
        "tasks_per_gpu": 0,  # or the executor multiplies the tasks by the GPUs
        "mem_mb": math.ceil(compute.memory_gb * 1000),
        "runtime": compute.time_limit,
        "slurm_extra": f"--signal=USR1@{warning}{spread}",
    }


def inference_request(compute: Compute) -> Request:
    """A model that trains on GPUs predicts on one."""
    return {"gres": "gpu:1" if compute.gpus_per_node else None, "mem_mb": math.ceil(compute.memory_gb * 1000)}


def _resources(request: Callable[[Compute], Request], compute: Callable[[Any], Compute]) -> Resources:
    def resource(name: str) -> Callable[[Any], int | str | None]:
        return lambda wildcards: request(compute(wildcards))[name]

    return {name: resource(name) for name in request(Compute())}


def training_resources(compute: Callable[[Any], Compute]) -> Resources:
    """A rule's `resources`, given a function from its wildcards to its `Compute`."""
    return _resources(training_request, compute)


def inference_resources(compute: Callable[[Any], Compute]) -> Resources:
    return _resources(inference_request, compute)
