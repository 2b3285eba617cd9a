"""What a job asks of Slurm, from its model's `compute` settings. A workstation ignores all of it."""

import math

from isopleth.config.compute import Compute

Request = dict[str, int | str | None]

WARNING_SECONDS = 120  # before the time limit, when the ranks are told to save


def training_request(compute: Compute) -> Request:
    """An `mpi` job, so that the executor leaves srun to the launcher and Slurm's signals reach only ranks."""
    ranks = compute.nodes * compute.ranks_per_node
    threads = max(compute.threads // compute.ranks_per_node, 1)
    options = f"--signal=USR1@{min(WARNING_SECONDS, compute.time_limit * 60 // 4)}"
    if ranks > 1:
        options += f" --ntasks-per-node={compute.ranks_per_node}"
    else:  # the executor refuses an `mpi` job of one task, so a lone rank takes the CPUs of two
        threads = math.ceil(threads / 2)
    return {
        "mpi": "srun",
        "nodes": compute.nodes,
        "tasks": max(ranks, 2),
        "cpus_per_task": threads,
        "gres": f"gpu:{compute.gpus_per_node}" if compute.gpus_per_node else None,
        "tasks_per_gpu": 0,  # or the executor multiplies the tasks by the GPUs
        "mem_mb": math.ceil(compute.memory_gb * 1000),
        "runtime": compute.time_limit,
        "slurm_extra": options,
    }


def inference_request(compute: Compute) -> Request:
    """A model that trains on GPUs predicts on one."""
    return {"gres": "gpu:1" if compute.gpus_per_node else None, "mem_mb": math.ceil(compute.memory_gb * 1000)}
