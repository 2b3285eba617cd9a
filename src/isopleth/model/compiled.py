"""What a network tells `torch.compile` so that its kernels fill a CPU's vectors."""

import torch
from torch import Tensor


def compiling_for_cpu(like: Tensor) -> bool:
    return torch.compiler.is_dynamo_compiling() and like.is_cpu


def stored(x: Tensor) -> Tensor:
    """The same values, which compiled code puts in memory in this order of axes before it goes on.

    Otherwise it reads them through every transpose and shuffle that led here, in each kernel that uses them.
    """
    if not compiling_for_cpu(x):
        return x
    x = x.contiguous()  # alone, this is only a hint
    return x.as_strided(x.shape, x.stride())
