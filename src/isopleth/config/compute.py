"""Where a model trains: its nodes, ranks, GPUs, threads and limits."""

import math
from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from isopleth.config.base import Section


class Compute(Section):
    """The hardware that trains a model. Changing it trains nothing again."""

    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="`auto` takes GPUs if `gpus` is set or the machine has one, else CPUs."
    )
    nodes: PositiveInt = Field(1, description="Nodes of a Slurm job. A workstation is always one node.")
    gpus: NonNegativeInt = Field(
        0,
        description="GPUs on each node, one rank each. A workstation that has fewer uses those that it has.",
    )
    gpu_ids: list[NonNegativeInt] = Field(
        [],
        description="The GPUs that training may take on a workstation, by their numbers in CUDA. Default: any.",
    )
    ranks: PositiveInt = Field(1, description="Ranks on each node when `gpus` is 0. They share the threads.")
    threads: PositiveInt = Field(
        2, description="CPU threads on each node; `--cores` caps it on a workstation."
    )
    loaders: int | None = Field(
        None,
        ge=1,
        le=256,
        description="Threads of each rank that prepare batches. Default: beside a GPU, the rank's cores less one, "
        "up to 8; on CPUs, one.",
    )
    shares: list[PositiveInt] = Field(
        [],
        description="Each rank's part of the batch, in proportion, such as [1, 3]. Default: as equal as can be.",
    )
    time_limit: PositiveInt = Field(
        240, description="Minutes asked of Slurm. A job that runs out saves, and the next attempt goes on."
    )
    memory_gb: PositiveFloat = Field(4.0, description="Memory on each node asked of Slurm, in GB.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.gpus and self.device == "cpu":
            raise ValueError("`gpus` is set, but `device` is cpu")
        if self.gpu_ids and (self.device == "cpu" or self.ranks > 1):
            raise ValueError("`gpu_ids` is set, but `device` or `ranks` asks for CPUs")
        if self.ranks > 1 and (self.gpus or self.device == "cuda"):
            raise ValueError("`ranks` counts CPU ranks; with GPUs, set `gpus` alone")
        return self

    @property
    def gpus_per_node(self) -> int:
        """The GPUs that are asked for."""
        return self.gpus or len(self.gpu_ids) or int(self.device == "cuda")

    @property
    def ranks_per_node(self) -> int:
        return self.gpus_per_node or self.ranks

    def split_batch(self, batch_size: int, world_size: int) -> list[int]:
        """The samples that each rank takes in a step. Raises ValueError if the ranks cannot share them."""
        if batch_size < world_size:
            raise ValueError(
                f"{world_size} ranks cannot share train.batch_size {batch_size}; make it at least {world_size}"
            )
        if not self.shares:
            each, left_over = divmod(batch_size, world_size)
            return [each] * (world_size - left_over) + [each + 1] * left_over  # the first rank also writes
        shares = self.shares
        if len(shares) != world_size:
            raise ValueError(f"compute.shares lists {len(shares)} ranks, but the job has {world_size}")
        if any(batch_size * share % sum(shares) for share in shares):
            unit = sum(shares) // math.gcd(*shares)
            raise ValueError(
                f"{world_size} ranks cannot share train.batch_size {batch_size} in the proportions {shares}; "
                f"make it a multiple of {unit}, or change compute.shares"
            )
        return [batch_size * share // sum(shares) for share in shares]
