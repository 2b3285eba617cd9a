"""A user's own forecast model, saved with `torch.export.save`."""

import json
import logging
import os
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from unittest.mock import patch

import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from isopleth.config.assimilate import AssimilateConfig, ForecastLabel
from isopleth.config.run import Run
from isopleth.data.calendar import HOUR
from isopleth.data.statistics import Statistics
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.forecasting.data import offsets, require_same
from isopleth.forecasting.forecaster import positions
from isopleth.model.scaling import Scaling, without_autocast

LABEL = "isopleth.json"
_CODE = ("custom_obj_", "opaque_obj_", "aotinductor")  # what torch would load past its safe unpickler


class Exported(nn.Module):
    """A `ForecastModel` round `model(state)` or `model(state, time)`, which works in physical units.

    The program is not a submodule: it keeps the number format in which it was exported, whatever the training's.
    """

    def __init__(
        self,
        path: Path,
        channels: Sequence[Channel],
        step: int,
        scaling: Scaling,
        stated: ForecastLabel | None,
    ) -> None:
        super().__init__()
        self.path = path
        self.step = step
        self.program, label = _load(path)
        if label and stated and label != stated:
            raise IsoplethError(
                f"{path} says {label!r} of itself, and `forecast_label` disagrees. Remove that key."
            )
        label = label or stated
        if not label:
            names = ", ".join(channel.name for channel in channels)
            raise IsoplethError(
                f"{path} does not say in which order it takes its channels, nor how far it steps. Export it with the "
                f"extra file {LABEL}, or set `forecast_label`, such as "
                f"{{channels: [{names}], step_hours: {step / HOUR:g}}}."
            )
        require_same(path, label.channels, label.step_hours * HOUR, channels, step)
        channels = sorted(channels, key=lambda channel: label.channels.index(channel.name))
        self.scaling = Scaling(channels)
        order = positions(channels, scaling.channels)
        self.scaling.load_state_dict({name: values[order] for name, values in scaling.state_dict().items()})
        self.on_device: dict[torch.device, nn.Module] = {}

        signature = self.program.graph_signature
        values = {node.name: node.meta.get("val") for node in self.program.graph.nodes}
        self.takes: list[Any] = [values.get(str(name)) for name in signature.user_inputs]
        if [getattr(value, "ndim", None) for value in self.takes] not in ([4], [4, 2]):
            raise IsoplethError(
                f"{path} must take a state (sample, channel, y, x), and may also take the time (sample, 4)."
            )
        if self.takes[0].shape[1] != len(channels):
            raise IsoplethError(
                f"{path} takes {self.takes[0].shape[1]} channels, but the analysis has {len(channels)}: "
                f"{', '.join(channel.name for channel in channels)}."
            )

    def forward(self, state: Tensor, time: Tensor, origins: Tensor | None = None) -> Tensor:
        if state.device not in self.on_device:
            moved = move_to_device_pass(self.program, state.device)
            self.on_device[state.device] = moved.module().requires_grad_(False)
        model = self.on_device[state.device]
        dtype = self.takes[0].dtype
        size = self.takes[0].shape[0]
        arguments = [self.scaling.restore(state), time][: len(self.takes)]
        with without_autocast(state):
            if isinstance(size, int):  # exported for one batch size: fill it, and drop the extra results
                batches = (torch.arange(-(-len(state) // size) * size) % len(state)).split(size)
                after = torch.cat(
                    [model(*(value[rows].to(dtype) for value in arguments)) for rows in batches]
                )
            else:
                after = model(*(value.to(dtype) for value in arguments))
        if after.shape[1:] != state.shape[1:]:
            raise IsoplethError(
                f"{self.path} turns a state of shape {tuple(state.shape[1:])} into {tuple(after.shape[1:])}; "
                "it must give the same channels and cells."
            )
        return self.scaling(after[: len(state)].to(state.dtype))

    def step_domain(self, state: Tensor, time: Tensor, tile: int | None = None) -> Tensor:
        return self(state, time)

    def try_on(self, shape: tuple[int, int], what: str) -> None:
        """Refuse a model that cannot step fields of this shape and pass gradients back."""
        state = torch.zeros(1, len(self.scaling.channels), *shape, requires_grad=True)
        try:
            after = self(state, torch.tensor([[1.0, 0.0, 1.0, 0.0]]))
        except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
            takes = "×".join(str(n) if isinstance(n, int) else "any" for n in self.takes[0].shape[2:])
            raise IsoplethError(
                f"{self.path} takes {takes} cells and must return one tensor, but fails on {what} of "
                f"{shape[0]}×{shape[1]}: {str(error).splitlines()[0]}. Export it for that shape, "
                "or with dynamic rows and columns."
            ) from None
        if not after.isfinite().all():
            raise IsoplethError(f"{self.path} gives NaN for the mean state. It must take physical units.")
        if not after.requires_grad:
            raise IsoplethError(
                f"No gradient passes through {self.path}. Export it without detach or no_grad."
            )


def open_exported(run: Run, truth: Store, channels: Sequence[Channel]) -> Exported:
    statistics = Statistics.read(run.layout.statistics(run.model.truth()))
    assert isinstance(run.model, AssimilateConfig)
    return Exported(
        run.files["forecast"],
        channels,
        offsets(truth, 1)[0],
        Scaling(channels).fit(statistics),
        run.model.forecast_label,
    )


def check_exported(run: Run, truth: Store, channels: Sequence[Channel], tile: tuple[int, int]) -> None:
    """It runs on tiles in training, and on the whole domain for the forecasts from each analysis."""
    model = open_exported(run, truth, channels)
    if tile != truth.grid.shape:
        model.try_on(tile, f"{run.key}.train.tile")
    model.try_on(truth.grid.shape, "the domain")


@contextmanager
def _moved_to_cpu(path: Path) -> Iterator[IO[bytes]]:
    """The archive with every device in it changed to the CPU, since torch would load a GPU's program only on a GPU."""

    def on_cpu(entry: dict[str, Any]) -> dict[str, Any]:
        if entry.keys() == {"type", "index"}:
            return {"type": "cpu", "index": None}
        return entry

    with tempfile.TemporaryFile() as copy:
        with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as moved:
            for name in archive.namelist():
                content = archive.read(name)
                if name.endswith(".json") and "/extra/" not in name:
                    content = json.dumps(json.loads(content, object_hook=on_cpu)).encode()
                elif "/sample_inputs/" in name:
                    content = b""  # tensors on the exporter's device, which are not needed
                moved.writestr(name, content)
        copy.seek(0)
        yield copy


def _load(path: Path) -> tuple[torch.export.ExportedProgram, ForecastLabel | None]:
    if not zipfile.is_zipfile(path):
        raise IsoplethError(f"{path} is not a whole file from torch.export.save.")
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        tables = [archive.read(name) for name in names if name.endswith("_config.json")]
    if any(mark in name for name in names for mark in _CODE) or any(
        mark.encode() in table for table in tables for mark in _CODE
    ):
        raise IsoplethError(
            f"{path} holds pickled objects or compiled code. Export a model of plain tensors."
        )
    extra = {LABEL: ""}
    torch_log = logging.getLogger("torch.export")
    torch_log.disabled = True  # it logs a traceback before it raises
    try:
        with _moved_to_cpu(path) as file, patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
            program = torch.export.load(file, extra_files=extra)
    except Exception as error:  # torch raises many kinds for a file that is not its own
        raise IsoplethError(
            f"{path} cannot be read by torch.export.load in torch {torch.__version__} "
            f"({type(error).__name__}). Save the model with torch.export.save, not torch.save or TorchScript, "
            "and with plain tensors as its weights and example inputs."
        ) from None
    finally:
        torch_log.disabled = False
    try:
        return program, ForecastLabel.model_validate(json.loads(extra[LABEL])) if extra.get(LABEL) else None
    except (ValidationError, json.JSONDecodeError):
        raise IsoplethError(
            f'{path}: its {LABEL} must look like {{"channels": ["t850", "t2m"], "step_hours": 6}}.'
        ) from None
