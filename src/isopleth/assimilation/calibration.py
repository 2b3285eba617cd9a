"""Factors for each channel that training data cannot give, and validation data can."""

import math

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


@torch.no_grad()
def validation_factors(
    analyser: TiledModel, samples: AnalysisSamples, tiles: TileSampler, most: int = MOST_SAMPLES
) -> tuple[dict[str, Tensor], Tensor]:
    """Factors for the analyser's buffers of these names, and its error in background errors.

    `calibration` makes the error estimate as large as the error: backgrounds are worse outside the years that
    their forecast model has seen, and so are analyses. `blind_spread` does so where there are no observations, which
    training seldom sees. `blind_gain` scales the increment there: it is the least-squares factor less two standard
    errors. Without a target, all stations are hidden in turn: the few withheld ones would give a noisy factor.
    """
    times, sums = samples.data.times("validation"), []
    times = some_of(times, most if analyser.card.target else HIDDEN_SAMPLES)
    for now in in_parts(times, math.prod(tiles.shape), CELLS_AT_ONCE):
        origins, found = (
            np.stack([tiles.draw(np.random.default_rng(time % 2**63)) for time in now.tolist()]),
            [],
        )
        for kept in (1, 0):
            changes = [Augmentation(kept, rng=np.random.default_rng(time % 2**63)) for time in now.tolist()]
            hidden = (
                None if analyser.card.target else lambda k, number, own=changes: own[k].hides(len(number))
            )
            inputs = as_tensors(samples.arrays("validation", now, origins, tiles.shape, changes, hidden))
            wanted, weights = (x.to(analyser.error) for x in samples.wanted(inputs, now, origins))
            increment, spread = analyser.corrections(analyser.on_device(inputs))
            found += [increment, wanted - increment if spread is None else spread]
        increment, spread, blind, blind_spread = found
        terms = [
            (wanted - increment) ** 2,
            spread**2,
            wanted**2,
            blind * wanted,
            blind**2,
            blind_spread**2,
            torch.ones_like(wanted),
        ]
        sums.append((torch.stack(terms) * weights).sum((3, 4)).cpu().double())
    by_sample = torch.cat(sums, 1)
    errors, spreads, background, agreement, increments, blind_spreads, areas = by_sample.sum(1)

    def ratio(above: Tensor, below: Tensor) -> Tensor:
        return torch.where(below > 0, above / below, 1)

    gain = ratio(agreement - 2 * by_sample[3].square().sum(0).sqrt(), increments).clamp(0, 1)
    if analyser.card.control or not analyser.card.network:
        gain = torch.ones_like(gain)
    calibration = ratio(errors, spreads).clamp(min=1e-12).sqrt()
    blind = (
        ratio(background - 2 * gain * agreement + gain**2 * increments, blind_spreads).clamp(min=1e-12).sqrt()
    )
    factors = {"calibration": calibration, "blind_spread": blind / calibration, "blind_gain": gain}
    return {name: factor[:, None, None] for name, factor in factors.items()}, ratio(errors, areas).sqrt()
