"""Starting from another model's weights, as far as they fit."""

import logging
from pathlib import Path

import torch
from torch import nn

from isopleth.errors import IsoplethError
from isopleth.model.saved import read_model

log = logging.getLogger(__name__)


@torch.no_grad()
def warm_start(model: nn.Module, path: Path) -> dict[str, list[str]]:
    """Load the parameters whose name and shape match, and report on all.

    Buffers are never loaded: statistics and static fields belong to the new data.
    """
    _, saved = read_model(path)
    report: dict[str, list[str]] = {"loaded": [], "other_shape": [], "missing": []}
    for name, parameter in model.named_parameters():
        outcome = (
            "missing"
            if name not in saved
            else "loaded"
            if saved[name].shape == parameter.shape
            else "other_shape"
        )
        report[outcome].append(name)
        if outcome == "loaded":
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
    return report
