"""Factors for each channel that training data cannot give, and validation data can."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from isopleth.assimilation.analyser import as_tensors
from isopleth.assimilation.batches import AnalysisSamples
from isopleth.assimilation.observations.augmentation import Augmentation
from isopleth.assimilation.tiled_model import CELLS_AT_ONCE, TiledModel
from isopleth.data.series import in_parts, some_of
from isopleth.data.tiles import TileSampler

MOST_SAMPLES = 256
HIDDEN_SAMPLES = 1024  # without a target, a sample has few values


class _Trial(NamedTuple):
    """Of some samples, (sample, channel, y, x) in background errors."""

    increment: Tensor
    spread: Tensor  # or the error itself, for a network that estimates none
    wanted: Tensor
    weights: Tensor


def _generator(time: int) -> np.random.Generator:
    return np.random.default_rng(time % 2**63)


def _trial(
    model: TiledModel, samples: AnalysisSamples, tiles: TileSampler, times: np.ndarray, observed: bool
) -> _Trial:
    """The analyses of some validation times, with all their observations or with none."""
    origins = np.stack([tiles.draw(_generator(time)) for time in times.tolist()])
    changes = [Augmentation(int(observed), rng=_generator(time)) for time in times.tolist()]

    def hides(sample: int, stations: np.ndarray) -> np.ndarray:
        return changes[sample].hides(len(stations))

    hidden = None if model.card.target else hides
    inputs = as_tensors(samples.arrays("validation", times, origins, tiles.shape, changes, hidden))
    wanted, weights = (x.to(model.error) for x in samples.wanted(inputs, times, origins))
    increment, spread = model.corrections(model.on_device(inputs))
    return _Trial(increment, wanted - increment if spread is None else spread, wanted, weights)


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    return torch.where(below > 0, above / below, 1)


@torch.no_grad()
def validation_factors(
    model: TiledModel, samples: AnalysisSamples, tiles: TileSampler, most: int = MOST_SAMPLES
) -> tuple[dict[str, Tensor], Tensor]:
    """Factors for the model's buffers of these names, and its error in background errors.

    `calibration` makes the error estimate as large as the error: backgrounds are worse outside the years that
    their forecast model has seen, and so are analyses. `blind_spread` does so where there are no observations, which
    training seldom sees. `blind_gain` scales the increment there: it is the least-squares factor less two standard
    errors. Without a target, all stations are hidden in turn: the few withheld ones would give a noisy factor.
    """
    times = some_of(samples.data.times("validation"), most if model.card.target else HIDDEN_SAMPLES)
    parts = []
    for block in in_parts(times, math.prod(tiles.shape), CELLS_AT_ONCE):
        seeing = _trial(model, samples, tiles, block, observed=True)
        blind = _trial(model, samples, tiles, block, observed=False)
        wanted = blind.wanted
        terms = {
            "error": (wanted - seeing.increment) ** 2,
            "spread": seeing.spread**2,
            "background_error": wanted**2,
            "blind_agreement": blind.increment * wanted,
            "blind_increment": blind.increment**2,
            "blind_spread": blind.spread**2,
            "area": torch.ones_like(wanted),
        }
        parts.append((torch.stack(list(terms.values())) * blind.weights).sum((3, 4)).cpu().double())
    by_sample = dict(zip(terms, torch.cat(parts, 1), strict=True))
    sums = {name: values.sum(0) for name, values in by_sample.items()}

    agreement = sums["blind_agreement"]
    standard_error = by_sample["blind_agreement"].square().sum(0).sqrt()
    gain = _ratio(agreement - 2 * standard_error, sums["blind_increment"]).clamp(0, 1)
    if model.card.control or not model.card.network:
        gain = torch.ones_like(gain)
    calibration = _ratio(sums["error"], sums["spread"]).clamp(min=1e-12).sqrt()
    blind_error = sums["background_error"] - 2 * gain * agreement + gain**2 * sums["blind_increment"]
    blind_spread = _ratio(blind_error, sums["blind_spread"]).clamp(min=1e-12).sqrt() / calibration
    factors = {"calibration": calibration, "blind_spread": blind_spread, "blind_gain": gain}
    error = _ratio(sums["error"], sums["area"]).sqrt()
    return {name: factor[:, None, None] for name, factor in factors.items()}, error
