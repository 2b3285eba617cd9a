"""Starting from another model's weights, as far as they fit."""

import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import torch
from torch import nn

from isopleth.errors import IsoplethError
from isopleth.model.saved import read_model

log = logging.getLogger(__name__)


@torch.no_grad()
def warm_start(model: nn.Module, path: Path, freeze: Sequence[str] = ()) -> dict[str, list[str]]:
    """Load the parameters whose name and shape match, freeze those that a pattern names, and report on all.

    Buffers are never loaded: statistics and static fields belong to the new data.
    """
    _, saved = read_model(path)
    report: dict[str, list[str]] = {"loaded": [], "other_shape": [], "missing": []}
    for name, parameter in model.named_parameters():
        if name not in saved:
            report["missing"].append(name)
        elif saved[name].shape != parameter.shape:
            report["other_shape"].append(name)
        else:
            report["loaded"].append(name)
            parameter.copy_(saved[name])
    report["unused"] = sorted(saved.keys() - model.state_dict().keys())
    if not report["loaded"]:
        raise IsoplethError(
            f"train.warm_start: no weight in {path} has the name and shape of one in this network. "
            "Name a model with the same network, or remove the setting."
        )
    log.info(
        "Warm start from %s: %d tensors loaded, %d of another shape, %d not in the file, %d in the file unused. "
        "summary.json lists them.",
        path,
        *map(len, report.values()),
    )
    if freeze:
        report["frozen"] = _freeze(model, freeze, report["loaded"])
    return report


def _freeze(model: nn.Module, patterns: Sequence[str], loaded: Sequence[str]) -> list[str]:
    """Stop the gradients of the parameters that the patterns name, and give their names."""
    parameters = dict(model.named_parameters())
    frozen = set()
    for pattern in patterns:
        names = [name for name in parameters if fnmatchcase(name, pattern)]
        if not names:
            parts = dict.fromkeys(".".join(name.split(".")[:3]) + "*" for name in parameters)
            raise IsoplethError(f"train.freeze: '{pattern}' names no weight. These do: {', '.join(parts)}.")
        fresh = [name for name in names if name not in loaded]
        if fresh:
            raise IsoplethError(
                f"train.freeze: '{pattern}' names {fresh[0]}, which the warm start does not have in that shape, "
                "so it would stay random."
            )
        frozen.update(names)
    for name in frozen:
        parameters[name].requires_grad_(False)
    return sorted(frozen)
