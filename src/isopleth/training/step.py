"""One optimiser step, the same whatever the ranks, their shares and the accumulation."""

import inspect
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from isopleth.config.train import Train
from isopleth.errors import IsoplethError, suggest
from isopleth.model.batch import Batch
from isopleth.model.custom_terms import OwnScore, add_own_terms
from isopleth.model.losses import Loss
from isopleth.model.task import Task
from isopleth.training.batches import send, stage
from isopleth.training.memory import out_of_memory, samples_that_fit, splittable
from isopleth.training.optimizer import Optimizer
from isopleth.training.precision import Precision
from isopleth.training.ranks import Ranks
from isopleth.training.sampling import pieces, training_samples

# Buffers never change, so DDP need not send them at each step. Newer releases of torch rename the option.
_DDP_OPTIONS = inspect.signature(DistributedDataParallel).parameters
SYNC_BUFFERS = "forward_sync_buffers" if "forward_sync_buffers" in _DDP_OPTIONS else "broadcast_buffers"
BUCKET_MB = 25  # of gradients that are exchanged together
log = logging.getLogger(__name__)


@dataclass
class Share:
    """A rank's part of one step's batch."""

    pieces: list[Batch]
    seeds: list[int]  # of torch's generator, one a piece
    counts: np.ndarray


class Objective(nn.Module):
    """A batch's loss sums. It holds the model alone, so DDP never sees the frozen modules."""

    def __init__(self, task: Task, loss: Loss, precision: Precision, device: torch.device) -> None:
        super().__init__()
        self.model = task.model
        self.loss = loss
        self.task = task
        self.precision = precision
        self.device = device

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        with self.precision.autocast(self.device):
            return self.task.outputs(batch)

    def sums(self, batch: Batch) -> Tensor:
        return self.loss(self.outputs(batch), batch)

    def forward(self, batch: Batch) -> Tensor:
        return self.sums(batch)


def _score_weights(train: Train, task: Task) -> np.ndarray:
    """Each channel's weight in the validation scores that choose checkpoints."""
    if train.best_by is None:
        return task.loss.host_weights.numpy()
    channels = task.model.channels
    chosen = np.array([train.best_by in (channel.name, channel.variable) for channel in channels], float)
    if not chosen.any():
        hint = suggest(train.best_by, [channel.name for channel in channels])
        raise IsoplethError(
            f"train.best_by names '{train.best_by}', which the model does not predict. {hint}"
        )
    return chosen


class Trainer:
    """Moves a task to the device, and takes steps on it. `shares` are the ranks' numbers of samples."""

    def __init__(
        self, task: Task, train: Train, precision: Precision, ranks: Ranks, shares: list[int], seed: int
    ) -> None:
        self.task = task
        self.precision = precision
        self.ranks = ranks
        self.seed = seed
        self.shares = shares
        self.device = ranks.device
        self.size = task.size("train")
        self.places = pieces(shares, ranks.rank, train.accumulate)
        add_own_terms(task, train)
        self.loss = task.loss
        self.score_weights = _score_weights(train, task)
        self.objective = Objective(task, self.loss, precision, self.device)
        for module in [self.objective, *task.frozen]:
            module.to(self.device, precision.weights)
        self.objective.train()
        self.optimizer = Optimizer(task.model, train, precision, ranks)
        self.forced = 1
        self.in_passes = False
        self.exchanging = False
        if self.can_split():
            sample = task.batch("train", *training_samples(seed, 0, 1, self.size))
            sample = send(stage(sample, precision.weights, self.device), self.device)
            fit = samples_that_fit(self.objective, list(task.frozen), sample, self.device)
            self.places = pieces(
                shares, ranks.rank, max(train.accumulate, math.ceil(shares[ranks.rank] / fit))
            )
        self.parallel: DistributedDataParallel | None = None
        if ranks.world_size > 1:
            # Looking for unused parameters lets a network skip a branch, as on a tile with no observations.
            # It also keeps DDP from reordering its buckets after one step, which would change the order
            # of additions, and so the bits, between a resumed run and an unbroken one.
            options: dict[str, Any] = {"find_unused_parameters": True, SYNC_BUFFERS: False}
            # A stated cap also holds for the first bucket, so a small model needs only one.
            options |= {"gradient_as_bucket_view": True, "bucket_cap_mb": BUCKET_MB}
            self.parallel = DistributedDataParallel(self.objective, **options)

    def split(self, count: int) -> None:
        """From now on, take this rank's share in at least so many pieces."""
        self.forced = count
        self.places = pieces(self.shares, self.ranks.rank, max(count, len(self.places)))

    def can_split(self) -> bool:
        return len(self.places) < self.shares[self.ranks.rank] and splittable(self.task.model)

    def built_in(self) -> bool:
        """Whether the passes run none of a user's code, which might do something else each time."""
        parts = [part for module in (self.objective, *self.task.frozen) for part in module.modules()]
        return all(
            type(part).__module__.startswith(("isopleth.", "torch.nn.")) and not isinstance(part, OwnScore)
            for part in parts
        )

    def load(self, done: int) -> Share:
        """This rank's samples for the step after `done` steps."""
        indices, seeds = training_samples(self.seed, done, sum(self.shares), self.size)
        places = self.places  # `split` may run meanwhile
        batches = [self.task.batch("train", indices[place], seeds[place]) for place in places]
        return Share(
            [stage(batch, self.precision.weights, self.device) for batch in batches],
            [int(seeds[place.start]) for place in places],
            np.sum([self.loss.counts(batch) for batch in batches], axis=0),
        )

    def rehearse(self, piece: Batch) -> None:
        """A forward and a backward pass that leave no trace.

        They go through DDP, because the compiler cuts a graph at DDP's buckets only if it meets it there. Each bucket's
        gradients are then exchanged while the backward pass goes on.
        """
        buffers = [(buffer, buffer.clone()) for buffer in self.objective.buffers()]
        try:
            with self.parallel.no_sync() if self.parallel else nullcontext():
                sums = (self.parallel or self.objective)(send(piece, self.device))
            torch.autograd.grad(sums.sum(), self.optimizer.weights, allow_unused=True)
        finally:
            for buffer, before in buffers:
                buffer.copy_(before)

    def step(
        self,
        share: Share,
        rate: float,
        done: int,
        flags: Sequence[bool] = (),
        meanwhile: Callable[[], None] = lambda: None,
    ) -> tuple[Tensor, list[bool]]:
        """Take a step, and learn whether any rank has raised each of `flags`.

        The tensor, still on the device, holds this rank's part of each term, then the gradient norm.
        The ranks add their counts and flags while the first forward pass runs. `meanwhile` is called before
        each backward pass, during which other threads have the interpreter to themselves.
        """
        told = np.append(share.counts, flags)
        wait = self.ranks.start_sum(torch.from_numpy(told))
        terms = len(share.counts)
        self.in_passes = True

        @cache
        def scales() -> Tensor:
            wait()
            return self._scales(told[:terms]).to(self.device, self.precision.weights, non_blocking=True)

        while True:
            if len(share.pieces) != len(self.places):
                share = self.load(done)
            try:
                parts = self._passes(share, scales, meanwhile)
                break
            except (RuntimeError, MemoryError) as error:
                if not (out_of_memory(error) and self.can_split()) or self.exchanging:
                    raise
            self.objective.zero_grad()
            self.split(2 * len(self.places))
            log.info(
                "Step %d ran out of memory. Going on with the batch in %d pieces.", done + 1, len(self.places)
            )
        self.in_passes = self.exchanging = False
        self._seed(self.seed + done)  # an optimiser that draws must draw alike on every rank
        norm = self.optimizer.step(rate, done)
        return torch.cat([parts, norm[None]]), [flag > 0 for flag in told[terms:].tolist()]

    def _passes(self, share: Share, scales: Callable[[], Tensor], meanwhile: Callable[[], None]) -> Tensor:
        """Add up the pieces' gradients, and give this rank's part of each term."""
        parts = []
        for piece, seed in zip(share.pieces, share.seeds, strict=True):
            self._seed(seed)
            last = piece is share.pieces[-1]
            with self.parallel.no_sync() if self.parallel and not last else nullcontext():
                sums = (self.parallel or self.objective)(send(piece, self.device))
                self.exchanging = last and self.parallel is not None  # DDP cannot take that back
                inverse, factors = scales()
                loss = self.optimizer.scaler.scale(sums @ factors)
                meanwhile()
                loss.backward()
            parts.append(sums.detach() * inverse)
        return sum(parts[1:], parts[0])

    def _scales(self, counts: np.ndarray) -> Tensor:
        """What turns each term's sum into its mean, and into its part of the loss, which DDP will divide."""
        inverse = np.divide(1, counts, out=np.zeros_like(counts), where=counts > 0)
        return torch.from_numpy(
            np.array([inverse, inverse * self.loss.factors.numpy() * self.ranks.world_size])
        )

    def _seed(self, seed: int) -> None:
        """A user's network may use dropout. Its draws then follow the step, and need no saved state."""
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        torch.default_generator.manual_seed(seed)
