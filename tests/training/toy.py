"""A task that steps in a millisecond, and can be told to go wrong."""

import json
import os
import resource
import signal
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

from isopleth.config.run import TrainJob
from isopleth.data.variables import Channel
from isopleth.model.batch import Batch
from isopleth.model.card import Card
from isopleth.model.losses import SPREAD, Loss, error_terms
from isopleth.model.saved import SavedModel

CHANNELS = [Channel.of("t", 850), Channel.of("t", 500), Channel.of("msl")]
SIZES = {"train": 21, "validation": 7}
SHAPE = (8, 9)


class Model(SavedModel):
    def __init__(self, width=6):
        super().__init__(Card(task="forecast", channels=CHANNELS, grid={}))
        self.embedding = nn.Parameter(torch.zeros(width, *SHAPE))
        self.first = nn.Conv2d(3, width, 3, padding=1).to(memory_format=torch.channels_last)
        self.norm = nn.GroupNorm(1, width)
        self.last = nn.Conv2d(width, 3, 1)
        self.log_spread = nn.Parameter(torch.zeros(3))
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, x):
        return self.last(self.norm(self.first(x) + self.embedding).tanh())


class Toy:
    """Targets are 2x and x², with a different share of the cells missing in each sample."""

    def __init__(self, run):
        self.options = run.model.network.options
        self.model, self.frozen = Model(self.options.get("width", 6)), []
        terms = error_terms(run.model.train, {"mean": 1.0, "square": 0.3}) | {"spread": SPREAD}
        self.loss, self.ranges = Loss(run.model.train, terms, CHANNELS), np.full(3, 12.0)
        self.rank, self.calls, self.folder = int(os.environ.get("RANK", 0)), 0, run.folder
        self.validations = 0  # batches; those after the first `invalid` give NaN

    def size(self, split):
        return SIZES[split]

    def batch(self, split, indices, seeds):
        if trace := self.options.get("trace"):
            with Path(trace).open("a") as file:
                file.write("".join(f"{split} {i} {seed}\n" for i, seed in zip(indices, seeds, strict=True)))
        x = np.stack([np.random.default_rng([len(split), i]).normal(size=(3, *SHAPE)) for i in indices])
        draws = np.stack([np.random.default_rng(seed).random((3, *SHAPE)) for seed in seeds])
        area = np.linspace(0.2, 1.8, SHAPE[0])[:, None]
        weights = torch.from_numpy(area * (draws > draws[:, :1, :1, :1] * 0.8))
        x, weights = torch.from_numpy(x), torch.ones_like(weights) if "unmasked" in self.options else weights
        return Batch(
            inputs={"x": x + 0.1 * torch.from_numpy(draws)},
            targets={"mean": 2 * x, "square": x**2},
            weights={"mean": weights, "square": weights[:, :1]},
            origins=torch.zeros(len(x), 2, dtype=torch.int64),
        )

    def outputs(self, batch):
        x = batch.inputs["x"]
        if self.model.training:
            if "at" in self.options:  # counting would make torch.compile start again at every step
                self.calls += 1
            x = nn.functional.dropout(x, self.options.get("dropout", 0.0))
            if "pause" in self.options:
                time.sleep(self.options["pause"])
            if self.options.get("at") == self.calls and self.options.get("rank", 0) == self.rank:
                x = self._go_wrong(x)
            if len(x) > self.options.get("room", len(x)) and self.rank == self.options.get("rank", 0):
                x = self._run_out(x)
        elif "invalid" in self.options and not torch.is_grad_enabled():
            self.validations += 1
            x = x * (float("nan") if self.validations > self.options["invalid"] else 1)
        mean = self.model(x)
        spread = self.model.log_spread.exp()[:, None, None].expand_as(mean)
        return {"mean": mean, "square": mean**2 / 4, "spread": spread}

    def _run_out(self, x):
        """Of memory, in the forward pass or else midway through the backward pass, after `late` calls."""

        def fail(*_):
            once.remove()
            raise torch.OutOfMemoryError("no room")

        if self.calls > self.options.get("late", -1):
            once = self.model.first.weight.register_hook(fail)
            if "late" not in self.options:
                fail()
        return x

    def _go_wrong(self, x):
        fault = self.options["fault"]
        if fault == "nan":
            return x * float("nan")
        if fault == "bug":
            raise ZeroDivisionError("a bug in the network")
        if fault == "warn":
            warnings.warn("the network is uneasy", stacklevel=1)
        elif fault == "steep":
            once = self.model.last.bias.register_hook(
                lambda gradient: once.remove() or gradient * float("inf")
            )
        elif fault == "quota":
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        elif fault == "fill":
            free = os.statvfs(self.folder)
            (self.folder / "filler").write_bytes(bytes(free.f_bavail * free.f_frsize - 4096))
        elif fault == "kill in write":
            os.fsync = lambda descriptor: (
                os.truncate(f"/proc/self/fd/{descriptor}", 999),
                os.kill(os.getpid(), signal.SIGKILL),
            )
        else:
            for name in fault.split():
                os.kill(os.getpid(), getattr(signal, name))
        return x


prepare = Toy


def write_job(folder, *, compute=None, options=None, hashes=None, **train):
    """A job file for the toy, whose results go in `folder`."""
    train = {
        "steps": 12,
        "batch_size": 6,
        "learning_rate": 0.02,
        "checkpoint_every": 4,
        "log_every": 1,
    } | train
    compute = compute if "gpus" in (compute or {}) else {"device": "cpu"} | (compute or {})
    network = {"name": "custom", "path": "toy:Model", "options": options or {}}
    run = {
        "name": "toy",
        "base": "toy",
        "baselines": "toy",
        "seed": 3,
        "model": {
            "task": "forecast",
            "data": "toy",
            "network": network,
            "train": train,
            "compute": compute,
        },
        "splits": {
            name: {"start": year, "end": year}
            for name, year in [("train", 2000), ("validation", 2001), ("test", 2002)]
        },
        "data": {},
        "layout": {"root": str(folder)},
        "output_dir": str(folder),
        "files": {"train.warm_start": train["warm_start"]} if "warm_start" in train else {},
    }
    identity = {"settings_hash": "s", "data_hash": "d", "code_hash": "c", "settings": {}} | (hashes or {})
    folder.mkdir(parents=True, exist_ok=True)
    path = folder.parent / f"{folder.name}.job.json"
    path.write_text(TrainJob.model_validate_json(json.dumps({"run": run, **identity})).model_dump_json())
    return path
