"""A method and a length of training that fit a record. Each case follows the shipped config that is most like it."""

import math
from typing import Any

import numpy as np

from isopleth.data.domain import Points
from isopleth.ingest.survey import Extent

LONG_RECORD = 2000  # times to train on. Fewer are soon learnt by heart
SHORT_RECORD = 400
TRAINING_FRACTION = 0.65  # of a record, about
_CELLS_IN_BATCH = 2**19


def training_samples(times: np.ndarray) -> int:
    return math.ceil(TRAINING_FRACTION * len(times))


def _length(samples: int, cells: int, batch: int, passes: float, most: int) -> dict[str, Any]:
    """Settings of `train`. One time of a large grid teaches as much as many of a small one: batches are smaller."""
    steps = min(max(passes * samples / batch, 200), most)
    steps = int(round(steps, 1 - int(math.log10(steps))))
    return {
        "steps": steps,
        "batch_size": min(batch, max(_CELLS_IN_BATCH // cells, 2)),
        "ema": round(1 - 5 / steps, 3),
    }


def _needs_members(fine: Extent) -> bool:
    """One smooth answer has too many wet days and too few extremes."""
    return any(channel.rain or channel.method in ("minimum", "maximum") for channel in fine.channels)


def _stencil(samples: int, fine: Extent, among_inputs: bool) -> dict[str, Any]:
    """The stencil network, for targets that are all `among_inputs` or not."""
    cells = math.prod(fine.domain.shape)
    if not among_inputs:  # as iberia
        network = {"width": 64, "radius": 1, "dropout": 0.2}
        train = _length(samples, cells, 16, 14, 3000) | {"weight_decay": 3}
    elif samples < LONG_RECORD:  # as uk
        network = {"width": 48, "dropout": 0.3}
        train = _length(samples, cells, 16, 10, 1000) | {"weight_decay": 1}
    else:  # as europe
        network = {"width": 128, "dropout": 0.2}
        train = _length(samples, cells, 32, 30, 4000) | {"weight_decay": 0.3}
    train |= {"betas": [0.9, 0.99], "loss": "huber", "export": "rmse"}
    return {"network": {"name": "stencil"} | network, "refit": True, "blend": True, "train": train}


def downscaler_settings(samples: int, coarse: Extent, fine: Extent) -> dict[str, Any]:
    """For a real pair of an input and a target."""
    if _needs_members(fine) or isinstance(fine.domain, Points):
        return {"method": "quantiles"}  # which has its own defaults, and refits
    among_inputs = {channel.name for channel in fine.channels} <= {
        channel.name for channel in coarse.channels
    }
    return _stencil(samples, fine, among_inputs)


def block_mean_settings(samples: int, fine: Extent) -> dict[str, Any]:
    """For an input that is the target's own block means, which the output then keeps."""
    if not _needs_members(fine):
        return {"conserve": True} | _stencil(samples, fine, among_inputs=True)
    train = _length(samples, math.prod(fine.domain.shape), 16, 12, 1200)
    settings = {  # as radar
        "neighbours": [-1, 1],
        "ensemble": True,
        "conserve": True,
        "refit": True,
        "blend": True,
        "network": {"name": "stencil", "width": 64, "own_weights": "none", "dropout": 0.1},
        "train": train | {"learning_rate": 0.003, "betas": [0.9, 0.99], "weight_decay": 0.1},
    }
    if all(channel.rain for channel in fine.channels):
        settings["start"] = "interpolation"
    return settings


def analysis_settings(samples: int, background: Extent, target: bool, images: bool) -> dict[str, Any]:
    """For an analysis with a gridded `target` or without, and with `images` or gridded products or without."""
    if not target:  # kriging sizes itself, by folds of stations
        return {}
    cells = math.prod(background.domain.shape)
    common = {"betas": [0.9, 0.98], "weight_decay": 0.1, "schedule": "linear", "loss": "mse"}
    if images and samples < SHORT_RECORD:  # as soil; faster or longer training learns so few times by heart
        steps = max(10 * round(0.15 * samples), 20)
        train: dict[str, Any] = {
            "steps": steps,
            "batch_size": 8,
            "learning_rate": 0.001,
            "weight_decay": 0.3,
            "ema": 0.9,
        }
        train |= {"schedule": "linear", "warmup_steps": 10, "loss": "huber", "validate_every": 10}
        return {"network": {"name": "fuxi_da", "width": 4, "detail": 16}, "refit": True, "train": train}
    if images:  # as the demo
        train = _length(samples, cells, 8, 8, 2000) | {"optimizer": "muon", "learning_rate": 0.01}
        width = 8 if samples < LONG_RECORD else 16
        return {"network": {"name": "fuxi_da", "width": width}, "refit": True, "train": train | common}
    network: dict[str, Any] = {"name": "covariance", "width": 16}  # as stations
    if samples < LONG_RECORD:  # each cell's own weights need a long record
        network["cell_features"] = 0
    train = _length(samples, cells, 8, 5, 2000) | {"optimizer": "muon", "learning_rate": 0.004}
    return {"network": network, "refit": True, "train": train | common}
