"""Training's samples as a PyTorch dataset, for a loop of the user's own."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from isopleth.config.run import Run
from isopleth.config.splits import SplitName
from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import write_predictions
from isopleth.data.series import in_parts
from isopleth.downscaling.samples import Downscaling
from isopleth.errors import IsoplethError
from isopleth.model.task import Task, TrainingSplit
from isopleth.model.tasks import TASKS
from isopleth.training.sample_inputs import describe_inputs
from isopleth.training.sampling import training_samples, validation_seeds

Sample = dict[str, Any]
CELLS_AT_ONCE = 2**16


class Samples(Dataset[Sample]):
    """One pass over a split, as `samples` gives it. A sample is a dict:

    - `inputs`: tensors by name, from which the task makes its network's input. The attribute `inputs` describes each.
    - `targets` and `weights`: tensors by name. `mean` is (channel, y, x), in the units of the loss. Its weights are
      the cells' areas, and zero where the target is missing.
    - `time`: when `mean` is valid, as `2020-06-30 18:00`. An interval stands at its end.
    - `latitude` and `longitude` of its cells, (y, x). They are NaN on padding.

    `channels` has the names of the channels of `mean`.
    """

    def __init__(self, run: Run, split: SplitName) -> None:
        self._split: TrainingSplit = "train" if split == "train" else "validation"
        run = run.held_out()
        if split != "train":  # or a task that learns in folds would validate on training's times too
            run = run.model_copy(update={"model": run.model.model_copy(update={"refit": False})})
        if split == "test":  # a task knows no test period, so that training cannot read it
            splits = run.splits.model_copy(
                update={"validation": run.splits.test, "test": run.splits.validation}
            )
            train = run.model.train.model_copy(update={"tile": None, "tiles": []})
            run = run.model_copy(
                update={"splits": splits, "model": run.model.model_copy(update={"train": train})}
            )
        self._run = run
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        self._size = self._task.size(self._split)
        self.channels = [c.name for c in self._task.model.channels]

    @cached_property
    def _task(self) -> Task:
        with torch.random.fork_rng(devices=[]):
            return TASKS[self._run.model.task].load("training")(self._run)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker opens the stores itself."""
        return {name: value for name, value in vars(self).items() if name != "_task"}

    def __len__(self) -> int:
        return self._size

    def set_epoch(self, epoch: int) -> None:
        """Go to that pass of training, with its own order, tiles and random draws. The first is 0."""
        self._epoch.fill_(epoch)

    def _drawn(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        seed = self._run.seed
        batch = self._run.model.train.batch_size
        if self._split != "train":
            return places, validation_seeds(seed, self._size)[places]
        steps, within = np.divmod(int(self._epoch) * self._size + places, batch)
        drawn = {
            step: np.stack(training_samples(seed, step, batch, self._size)) for step in set(steps.tolist())
        }
        indices, seeds = np.stack([drawn[step][:, k] for step, k in zip(steps, within, strict=True)], 1)
        return indices, seeds

    def _read(self, places: Sequence[int] | np.ndarray) -> tuple[list[Sample], np.ndarray, np.ndarray]:
        """Samples that are padded alike, with their times and their cells."""
        indices, seeds = self._drawn(np.array([range(self._size)[place] for place in places]))
        batch = self._task.batch(self._split, indices, seeds)
        data = self._task.data
        times, cells = self._task.where(self._split, indices, batch)
        weights = {name: weight.expand_as(batch.targets[name]) for name, weight in batch.weights.items()}
        inputs = dict(batch.inputs)
        if isinstance(self._task, Downscaling):
            inputs["guess"] = self._task.guess_as_target(self._split, times, batch)
        groups = {"inputs": inputs, "targets": batch.targets, "weights": weights}
        axes = data.domain.latitude, data.domain.longitude
        latitude, longitude = (torch.from_numpy(np.where(cells < 0, np.nan, x.flat[cells])) for x in axes)
        samples = [
            {
                group: {name: x[min(k, len(x) - 1)] for name, x in tensors.items()}
                for group, tensors in groups.items()
            }
            | {"time": data.truth.calendar.text(time), "latitude": latitude[k], "longitude": longitude[k]}
            for k, time in enumerate(times)
        ]
        return samples, times, cells

    def __getitems__(self, places: Sequence[int]) -> list[Sample]:
        return self._read(places)[0]

    def __getitem__(self, place: int) -> Sample:
        return self.__getitems__([place])[0]

    @cached_property
    def inputs(self) -> dict[str, str]:
        """For each of a sample's `inputs`, what it holds, with its shape and units."""
        return describe_inputs(self._run.model.task, self[0]["inputs"])

    def physical(self, values: Tensor) -> Tensor:
        """Values (..., channel, y, x) in the units of the target `mean`, as K, Pa, mm and so on.

        A downscaler's `guess` and a forecast's `state` are in those units too. No other input is.
        """
        if values.ndim < 3 or values.shape[-3] != len(self.channels):
            raise IsoplethError(
                f"`physical` takes (..., channel, y, x) with the channels {', '.join(self.channels)}, "
                f"and got shape {tuple(values.shape)}."
            )
        return self._task.physical(values.cpu()).to(values.device)

    @torch.no_grad()
    def write(self, path: Path | str, predict: Callable[[Sample], Tensor], physical: bool = False) -> None:
        """Write predictions for `isopleth score`, as NetCDF or Zarr by the suffix.

        `predict` takes a batch, and gives what it takes the target `mean` to be, or members of that as (sample, member,
        channel, y, x): in that target's units, or in `physical` ones. A downscaler's cells that never had a target in
        training are left missing. Training's samples are shuffled, and perhaps tiles, so this is for the other splits.
        The test's samples are always the whole domain.
        """
        self._refuse_partial_fields()
        task = self._task
        every = np.arange(self._size)
        times = task.where(self._split, every, task.batch(self._split, *self._drawn(every[:1])))[0]
        parts = in_parts(every, math.prod(task.data.domain.shape), CELLS_AT_ONCE)
        blocks = (self._predicted(part, predict, physical) for part in parts)
        write_predictions(Path(path), task.data.truth.axis.at(times), blocks)

    def _refuse_partial_fields(self) -> None:
        if self._split == "train" or self._run.model.train.tile:
            raise IsoplethError("These samples are shuffled, or are tiles. Write those of the split 'test'.")
        if getattr(self._run.model, "method", None) == "quantiles":
            raise IsoplethError(
                "With `method: quantiles` a sample is a few scattered places, and no field to write."
            )
        if not getattr(self._run.model, "target", True):
            raise IsoplethError(
                "Without a `target`, samples are departures at stations, and no fields to write."
            )

    def _predicted(
        self, places: np.ndarray, predict: Callable[[Sample], Tensor], physical: bool
    ) -> Prediction:
        task = self._task
        domain = task.data.domain
        samples, times, cells = self._read(places)
        batch = default_collate(samples)
        predicted = predict(batch).cpu().float()
        needed = batch["targets"]["mean"].shape
        has_members = predicted.ndim == len(needed) + 1
        members = predicted if has_members else predicted[:, None]
        if members[:, 0].shape != needed:
            raise IsoplethError(
                f"`predict` gave shape {tuple(predicted.shape)}, where {tuple(needed)} is needed, "
                "or that with members second."
            )
        if not physical:
            members = self.physical(members)
        values = np.full((*members.shape[:3], math.prod(domain.shape)), np.nan, np.float32)
        for out, fields, at in zip(values, members.numpy(), cells, strict=True):
            out[..., at[at >= 0]] = fields[..., at >= 0]
        if isinstance(task, Downscaling):
            values[..., ~task.start.training_domain.seen.reshape(len(self.channels), -1)] = np.nan
        numbers = tuple(range(members.shape[1])) if has_members else None
        return Prediction(
            domain, task.data.truth.calendar, times, task.model.channels, values, members=numbers
        )
