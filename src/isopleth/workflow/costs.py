"""Each stage's expected memory, disk and time, from the size of its data. The constants are fitted to measured runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from isopleth.config.run import Run
from isopleth.data.store import HELD_BYTES
from isopleth.workflow.plan import Plan
from isopleth.workflow.stages import Stage
from isopleth.workflow.volumes import Volume, volumes

MB, GB = 10**6, 10**9
LIBRARIES, WITH_TORCH = 220 * MB, 560 * MB
MEMORY_MARGIN, TIME_MARGIN = 2, 3  # of a request to Slurm
INGEST_MEMORY, INGEST_RATE = (
    4000,
    5 * MB,
)  # MB asked, and bytes of input a second, before the files are opened


@dataclass(frozen=True)
class Cost:
    memory: float
    disk: float = 0
    seconds: float = 0  # on one core; a training's is its `time_limit`


def _packed(volume: Volume, rain: float = 1) -> float:
    """The bytes of one time on disk. Observed rain is mostly zero, and predicted rain less so."""
    return volume.places * sum(rain if channel.rain else 3.0 for channel in volume.channels)


def _stored(stage: Stage, made: Volume, of: Volume | None) -> Cost:
    if made.reports:
        memory = LIBRARIES + min(600 * made.reports, 600 * MB)
        return Cost(memory, made.reports * (4 + 3 * len(made.channels)), made.reports / 5e4)
    read = of or made
    each = 250 if stage.rule == "generate" else 24
    memory = LIBRARIES + min(8 * read.values, 250 * MB) + each * read.field
    return Cost(memory, _packed(made) * made.times, read.values / (1e6 if stage.rule == "generate" else 2e7))


class _RunSize:
    """What the stages of one run hold and write."""

    def __init__(self, run: Run, found: Mapping[str, Volume]) -> None:
        self.model = cast(Any, run.model)
        self.sources = [found[name] for name in dict.fromkeys(self.model.sources().values()) if name in found]
        self.truth = found[self.model.truth()].keeping(self.model.variables)
        shown = found.get(self.model.shown_input() or "", self.truth)
        self.on_grid = shown if self.truth.reports and not self.model.ADDS_DETAIL else self.truth
        self.field, self.members = (
            self.on_grid.field,
            self.model.members * self.model.ensemble if self.model.ADDS_DETAIL else 0,
        )
        # A downscaler's network works on the coarse cells over its target.
        self.cells = self.on_grid.places
        if self.model.ADDS_DETAIL and not self.truth.reports:
            self.cells = min(shown.places, self.cells // (self.model.factor or 2) ** 2)
        self.held = sum(4 * x.values for x in self.sources if not x.reports and 4 * x.values <= HELD_BYTES)
        self.times = {
            name: min(x.in_split[name] for x in self.sources if x.times) for name in self.truth.in_split
        }
        self.weights, self.kept = self.model.network.bulk(self.cells, self.field)
        self.first_guess = self._first_guess(shown) if self.model.starts_from() else 0

    def _first_guess(self, shown: Volume) -> float:
        """The bytes of the regression that a model starts from."""
        if self.model.ADDS_DETAIL:
            features = (
                25
                * len(shown.keeping(self.model.input_variables).channels)
                * (1 + len(self.model.neighbours))
            )
            return 4 * min(self.field * (features + 50), max(2**26, 16 * self.field))
        return 4 * min(100 * self.field, 2**24)

    @property
    def folded(self) -> float:
        """A small ridge is also fitted without each part of the training."""
        return self.first_guess * (6 if self.model.ADDS_DETAIL and self.first_guess <= 2**26 else 1)

    def passing(self, *splits: str) -> float:
        """The values of its truth in these splits."""
        return self.field * sum(self.times[name] for name in splits)

    def fitting(self, name: str) -> Cost:
        values = self.passing("train", "validation")
        if name == "climatology":
            return Cost(
                LIBRARIES + min(16 * values, 300 * MB) + 60 * self.field, 8 * self.field, values / 1e7
            )
        memory = WITH_TORCH + self.held + min(40 * values, 600 * MB) + 2 * self.first_guess + 60 * self.field
        small = name in ("background_errors", "interpolation")
        return Cost(memory, 4 * self.field if small else self.folded, values / 2e5)

    def training(self) -> Cost:
        train, ranks = self.model.train, self.model.compute.ranks_per_node
        share = min(math.prod(train.tile) / self.on_grid.places, 1) if train.tile else 1
        steps = 1 + getattr(self.model, "forecast_steps", getattr(self.model, "rollout_steps", 1) - 1)
        sample = 4 * share * (self.kept * self.cells + 12 * self.field * steps * (1 + 3 * bool(self.members)))
        batch = math.ceil(train.batch_size / ranks / self.model.compute.nodes)
        passes = (
            0
            if self.model.compute.gpus_per_node
            else max(min(sample * batch / train.accumulate, 2**30), sample)
        )
        loading = 4 * batch * 12 * share * self.field * steps
        model = 4 * self.weights + self.first_guess
        memory = WITH_TORCH + self.held + 1.5 * passes + loading + 16 * self.weights + 2 * model
        checkpoints = math.ceil(train.total_steps(self.times["train"]) / train.checkpoint_every)
        disk = model * (1 + 2 * min(checkpoints, 2)) + min(checkpoints, 2) * 8 * self.weights
        return Cost(ranks * memory, disk + min(min(checkpoints, 10) * model, 2**30))

    def predicting(self, split: str, stored: int) -> Cost:
        """`stored` is how many methods' predictions are written."""
        each = self.members or getattr(self.model, "lead_steps", 1)
        if hasattr(self.model, "forecast"):  # an analysis, its spread, and the forecasts from it
            each = 2 + each * bool(self.model.forecast)
        memory = (
            WITH_TORCH
            + self.held
            + 8 * self.weights
            + 3 * self.first_guess
            + 80 * self.field * math.sqrt(each)
        )
        written = _packed(self.truth, 2) * self.times[split] * each * stored
        return Cost(memory, written, self.passing(split) * each / 3e5)


def _of_run(stage: Stage, size: _RunSize) -> Cost:
    match stage.rule:
        case "fit":
            return size.fitting(stage.arguments["name"])
        case "train":
            return size.training()
        case "baselines":
            fitted, kept = size.fitting(""), size.predicting("test", 5 * stage.arguments["keep"])
            disk = (
                min(40 * size.field, 2**29)
                + bool(size.members) * (3 * size.folded + min(2 * size.passing("train"), 2**26))
                + kept.disk
            )
            memory = fitted.memory if size.first_guess else size.fitting("climatology").memory
            return Cost(memory, disk, fitted.seconds + kept.seconds * stage.arguments["keep"])
        case "backgrounds":
            values = size.truth.values * stage.arguments["steps"]
            return Cost(
                size.predicting("test", 0).memory, _packed(size.truth) * size.truth.times, values / 2e5
            )
    split = stage.arguments.get("split", "validation" if stage.rule == "validate" else "test")
    found = size.predicting(split, stage.rule == "predict")
    return found if stage.rule == "predict" else Cost(found.memory, 100 * size.field, 3 * found.seconds)


def cost(stage: Stage, found: Mapping[str, Volume]) -> Cost:
    name = stage.name.partition("/")[2]
    if "run" in stage.arguments:
        return _of_run(stage, _RunSize(stage.arguments["run"], found))
    if stage.rule == "statistics":
        made = found[stage.needs[0].name.partition("/")[2]]
        return Cost(LIBRARIES + min(8 * made.values, 150 * MB) + 24 * made.field, 0, made.values / 2e7)
    if stage.makes_store and stage.rule != "borrow":
        return _stored(stage, found[name], next((found[x.name.partition("/")[2]] for x in stage.needs), None))
    runs = [x.arguments["run"] for x in stage.chain.values() if x.rule == "predict"] or stage.arguments.get(
        "runs", []
    )
    sizes = [_RunSize(run, found) for run in runs]
    field = max((size.field * math.sqrt(size.members or 1) for size in sizes), default=0)
    values = sum(size.passing("test") for size in sizes)
    if stage.rule == "check":
        held = max((size.held + min(8 * size.passing("train"), 300 * MB) for size in sizes), default=0)
        return Cost(LIBRARIES + held + 120 * field, 0, values / 5e5)
    memory = LIBRARIES + 150 * MB * (stage.rule == "report") + min(60 * values, 150 * MB) + 120 * field
    return Cost(memory, len(sizes) * min(3 * MB + 15 * field, 25 * MB), values / 5e5)


def request(plan: Plan, name: str) -> dict[str, int]:
    """What a job of a stage should ask of sbatch, now that the stages before it are done."""
    stage = plan.stages[name]
    if stage.rule == "ingest":
        memory, seconds = INGEST_MEMORY, sum(map(plan.files.size, stage.files)) / INGEST_RATE
    else:
        found = cost(stage, volumes(plan, stage))
        memory, seconds = math.ceil(MEMORY_MARGIN * found.memory / MB), found.seconds
    return {"--mem": memory, "-t": math.ceil(TIME_MARGIN * seconds / plan.jobs(name) / 60)}
