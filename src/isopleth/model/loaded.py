"""A model file, ready to predict."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import torch

from isopleth.allocator import keep_freed_memory
from isopleth.config.run import Run
from isopleth.errors import IsoplethError
from isopleth.gpus import to_free_gpu
from isopleth.model import saved
from isopleth.model.saved import SavedModel


@dataclass(frozen=True)
class TrainedModel:
    """A model as users hold it. It stands in for the path of its file wherever one is applied."""

    _model: SavedModel

    @property
    def card(self) -> dict[str, Any]:
        """What the model needs and gives, how it was made, and while it lies in its study, the `verdict` on it."""
        from isopleth.model.description import verdict

        model = self._model
        assert model.path is not None
        return model.card.to_json() | {"verdict": verdict(model.path, model.sha256)}

    @property
    def network(self) -> torch.nn.Module | None:
        """The network, in evaluation mode and with gradients off. A classical method has none."""
        return getattr(self._model, "network", None)

    def __repr__(self) -> str:
        return f"TrainedModel('{self._model.path}')"


ModelSource: TypeAlias = Path | str | TrainedModel


def open_model(source: ModelSource, network: str | None = None, device: str = "auto") -> SavedModel:
    """A loaded model as it is; or that of a file, on a free GPU if there is one and `device` is not `cpu`."""
    if isinstance(source, TrainedModel):
        return source._model
    return to_free_gpu(saved.load_model(Path(source), network), device)


def load_model(path: Path | str, *, network: str | None = None, device: str = "auto") -> TrainedModel:
    """A trained model, to pass to `downscale`, `assimilate`, `forecast` or `cycle` in place of its path.

    Its `card` is a dict of what it needs and gives, and how it was made. Its `network` is the `torch.nn.Module`, in
    evaluation mode and with gradients off. The keyword `network` names a custom network's `module:Class`, since a
    file never chooses code to run. `device` is `cpu`, `cuda`, or `auto` for a GPU if one is free.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise IsoplethError(f"device is '{device}'. Choose from: auto, cpu, cuda.")
    return TrainedModel(open_model(path, network, device))


def trained_model(run: Run, kept: str = "model") -> SavedModel:
    """A model of the workflow. Its job is a process of its own, so its arithmetic and allocator may stay changed."""
    keep_freed_memory()
    torch.set_flush_denormal(True)
    return open_model(run.layout.model(run.name, kept), run.model.network.custom, run.model.compute.device)


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Covariance kernels underflow, and denormals are very slow on CPUs. The caller's arithmetic comes back."""
    before = sys.float_info.min / 2 == 0
    # Threads that torch starts from here on would inherit the setting, and keep it.
    torch.zeros(2**20).add_(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)
