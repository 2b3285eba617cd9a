"""Batches on their way from a task to the device."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

from isopleth.model.batch import Batch


def _each(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    """Apply `change` once to each tensor, however many names it has."""
    changed: dict[int, Tensor] = {}

    def group(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        for tensor in tensors.values():
            if id(tensor) not in changed:
                changed[id(tensor)] = change(tensor)
        return {name: changed[id(tensor)] for name, tensor in tensors.items()}

    return dataclasses.replace(
        batch, inputs=group(batch.inputs), targets=group(batch.targets), weights=group(batch.weights)
    )


def shapes(batch: Batch) -> tuple[torch.Size, ...]:
    return tuple(x.shape for group in (batch.inputs, batch.targets, batch.weights) for x in group.values())


def stage(batch: Batch, dtype: torch.dtype, device: torch.device) -> Batch:
    """Cast a batch, and pin it if it is bound for a GPU. This runs in the prefetching thread."""
    batch = _each(batch, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)
    if device.type != "cuda":
        return batch
    with torch.cuda.device(device):  # a new thread would otherwise open a context on GPU 0
        return _each(batch, _pinned)


def _pinned(tensor: Tensor) -> Tensor:
    """What was cut from a store on the device stays there."""
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor) if tensor.is_cpu else tensor


def send(batch: Batch, device: torch.device) -> Batch:
    """Queue a staged batch's copy to the device. `origins` stay on the host."""
    if device.type == "cpu":
        return batch
    return _each(batch, lambda tensor: tensor.to(device, non_blocking=True))
