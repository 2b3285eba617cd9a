"""A model file, ready to predict."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from isopleth.allocator import keep_freed_memory
from isopleth.config.run import Run
from isopleth.errors import IsoplethError
from isopleth.gpus import to_free_gpu
from isopleth.model import saved
from isopleth.model.saved import SavedModel


def open_model(path: Path, network: str | None = None, device: str = "auto") -> SavedModel:
    """The model, on a free GPU if there is one and `device` is not `cpu`."""
    return to_free_gpu(saved.load_model(path, network), device)


def load_model(path: Path | str, *, network: str | None = None, device: str = "auto") -> SavedModel:
    """A trained model, to pass to `downscale`, `assimilate`, `forecast` or `cycle` in place of its path.

    Its `card` is a dict of what it needs and gives, and how it was made. Its `network` is the `torch.nn.Module`, in
    evaluation mode and with gradients off. The keyword `network` names a custom network's `module:Class`, since a
    file never chooses code to run. `device` is `cpu`, `cuda`, or `auto` for a GPU if one is free.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise IsoplethError(f"device is '{device}'. Choose from: auto, cpu, cuda.")
    return open_model(Path(path), network, device)


def trained_model(run: Run, kept: str = "model") -> SavedModel:
    """A model of the workflow. Its job is a process of its own, so its arithmetic and allocator may stay changed."""
    keep_freed_memory()
    torch.set_flush_denormal(True)
    return open_model(run.layout.model(run.name, kept), run.model.network.custom, run.model.compute.device)


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Covariance kernels underflow, and denormals are very slow on CPUs. The caller's arithmetic comes back."""
    before = sys.float_info.min / 2 == 0
    torch.zeros(2**20).add_(
        1
    )  # threads that torch starts from here on would inherit the setting, and keep it
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)
