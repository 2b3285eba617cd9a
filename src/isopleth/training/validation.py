"""The scores that choose checkpoints. They come from sums, so the ranks cannot change them."""

import math
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isopleth.model.batch import Batch
from isopleth.prefetch import Prefetcher
from isopleth.training.batches import send, stage
from isopleth.training.sampling import validation_seeds
from isopleth.training.signals import StopRequest
from isopleth.training.step import Trainer
from isopleth.verify.similarity import psnr, ssim_sums

# For each score, the sign that makes lower better.
SCORES = {"loss": 1, "rmse": 1, "psnr": -1, "ssim": -1}
SSIM_SAMPLES = 64  # evenly spaced; on every sample, SSIM would cost more than a small network does


@torch.no_grad()
def validate(trainer: Trainer, stop: StopRequest, loaders: int) -> dict[str, Any] | None:
    """Score the model on every validation sample once. None if a request to stop came first.

    RMSE is the root of the channels' mean squared errors averaged with their weights in the loss, in the
    targets' units. PSNR and SSIM are averaged over channels likewise, each on its range over training.
    With `train.best_by`, these three are of that variable alone.
    """
    task = trainer.task
    ranks = trainer.ranks
    loss = trainer.loss
    size = task.size("validation")
    seeds = validation_seeds(trainer.seed, size)
    ssim_stride = math.ceil(size / SSIM_SAMPLES)
    edges = np.cumsum([0, *trainer.shares]) * size // sum(trainer.shares)
    first, last = edges[ranks.rank : ranks.rank + 2]
    piece = max(place.stop - place.start for place in trainer.places)

    def load(start: int) -> tuple[np.ndarray, Batch, Tensor]:
        indices = np.arange(start, min(start + piece, last))
        batch = task.batch("validation", indices, seeds[indices])
        return (
            indices,
            stage(batch, trainer.precision.weights, ranks.device),
            torch.from_numpy(loss.counts(batch)),
        )

    terms = torch.zeros(2, len(loss.names), dtype=torch.float64)  # sums and counts
    channels = torch.zeros(4, len(task.ranges), dtype=torch.float64)  # squared error, SSIM, and their weights
    trainer.objective.eval()
    with closing(Prefetcher(load, range(first, last, piece), loaders)) as batches:
        for indices, staged, counts in batches:
            if stop:
                break
            batch = send(staged, ranks.device)
            outputs = trainer.objective.outputs(batch)
            terms += torch.stack([loss(outputs, batch).to(counts), counts])
            channels += _channel_sums(outputs["mean"], batch, task.ranges, indices % ssim_stride == 0)
    trainer.objective.train()
    if ranks.any(bool(stop)):
        return None
    sums, counts = ranks.sum(terms)
    parts = torch.where(counts > 0, sums / counts, 0)
    squares, area, similarity, windows = ranks.sum(channels).numpy()

    weights = trainer.score_weights
    mse = squares / np.where(area > 0, area, 1)
    scores = {
        "loss": float(parts @ loss.factors) if counts.any() else math.nan,
        "rmse": math.sqrt(_mean(mse, weights * (area > 0))),
        "psnr": _mean(psnr(mse, 0, task.ranges), weights * (area > 0)),
        "ssim": _mean(similarity / np.where(windows > 0, windows, 1), weights * (windows > 0)),
    }
    by_channel = {
        channel.name: math.sqrt(value) for channel, value in zip(task.model.channels, mse, strict=True)
    }
    return scores | {"parts": loss.describe(parts.tolist()), "channel_rmse": by_channel}


def _channel_sums(prediction: Tensor, batch: Batch, ranges: np.ndarray, for_ssim: np.ndarray) -> Tensor:
    target = batch.targets["mean"]
    prediction = prediction.to(target.dtype)
    weights = batch.weights["mean"].expand_as(target)
    sums = torch.zeros(4, len(ranges), dtype=torch.float64)
    for row, field in enumerate([(prediction - target).square() * weights, weights]):
        sums[row] = field.sum((-2, -1)).sum(0, dtype=torch.float64).cpu()
    if for_ssim.any():
        chosen = torch.from_numpy(for_ssim)
        forecast, truth, area = (field[chosen].cpu().numpy() for field in (prediction, target, weights))
        sums[2:] = torch.from_numpy(np.sum(ssim_sums(forecast, truth, area, -ranges / 2, ranges / 2), axis=1))
    return sums


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(values, weights=weights)) if weights.any() else math.nan
