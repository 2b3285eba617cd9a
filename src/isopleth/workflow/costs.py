"""Each stage's expected memory, disk and time, from the size of its data. The constants are fitted to measured runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from isopleth.config.run import Run
from isopleth.data.store import HELD_BYTES
from isopleth.workflow.plan import Plan
from isopleth.workflow.stages import Stage
from isopleth.workflow.volumes import Volume, volumes

MB = 10**6
GB = 10**9
LIBRARIES = 220 * MB
WITH_TORCH = 560 * MB

# Of a request to Slurm.
MEMORY_MARGIN = 2
TIME_MARGIN = 3
INGEST_MB = 4000  # an ingest is sized before its files are opened
INGEST_BYTES_A_SECOND = 5 * MB


@dataclass(frozen=True)
class Cost:
    memory: float  # bytes
    disk: float = 0  # bytes
    seconds: float = 0  # on one core; a training's is its `time_limit`


def _packed(volume: Volume, rain_bytes: float = 1) -> float:
    """The bytes of one time on disk. Observed rain is mostly zero, and predicted rain less so."""
    return volume.places * sum(rain_bytes if channel.rain else 3.0 for channel in volume.channels)


def _store_cost(stage: Stage, made: Volume, read: Volume) -> Cost:
    if made.reports:
        memory = LIBRARIES + min(600 * made.reports, 600 * MB)
        return Cost(memory, made.reports * (4 + 3 * len(made.channels)), made.reports / 5e4)
    if stage.rule == "generate":
        working_bytes = 250 * read.field
        seconds = read.values / 1e6
    else:
        working_bytes = 24 * read.field
        seconds = read.values / 2e7
    memory = LIBRARIES + min(8 * read.values, 250 * MB) + working_bytes
    return Cost(memory, _packed(made) * made.times, seconds)


class _RunSize:
    """What the stages of one run hold and write."""

    def __init__(self, run: Run, volumes: Mapping[str, Volume]) -> None:
        model: Any = run.model
        self.model = model
        self.downscales = model.ADDS_DETAIL
        self.truth = volumes[model.truth()].keeping(model.variables)
        model_input = volumes.get(model.shown_input() or "", self.truth)
        self.domain = self.truth  # where it predicts
        if self.truth.reports and not self.downscales:
            self.domain = model_input
        self.field = self.domain.field
        self.members = model.members if self.downscales and model.ensemble else 0

        self.cells = self.domain.places
        if self.downscales and not self.truth.reports:
            # Its network works on the coarse cells over its target.
            self.cells = min(model_input.places, self.cells // (model.factor or 2) ** 2)
        self.weights, self.activations_a_cell = model.network.bulk(self.cells, self.field)
        self.start_bytes = self._start_bytes(model_input) if model.starts_from() else 0

        sources = [volumes[name] for name in set(model.sources().values()) if name in volumes]
        grid_bytes = [4 * source.values for source in sources if not source.reports]
        # Small stores stay in memory.
        self.held_bytes = sum(size for size in grid_bytes if size <= HELD_BYTES)
        self.times = {
            split: min(source.in_split[split] for source in sources if source.times)
            for split in self.truth.in_split
        }

    def _start_bytes(self, model_input: Volume) -> float:
        """Of the regression that a model starts from."""
        if not self.downscales:
            return 4 * min(100 * self.field, 2**24)
        channels = len(model_input.keeping(self.model.input_variables).channels)
        features = 25 * channels * (1 + len(self.model.neighbours))
        return 4 * min(self.field * (features + 50), max(2**26, 16 * self.field))

    @property
    def start_file_bytes(self) -> float:
        """A small ridge is also fitted without each part of the training."""
        if self.downscales and self.start_bytes <= 2**26:
            return 6 * self.start_bytes
        return self.start_bytes

    def values_in(self, *splits: str) -> float:
        """Of its truth."""
        return self.field * sum(self.times[split] for split in splits)

    def fitting(self, name: str) -> Cost:
        values = self.values_in("train", "validation")
        if name == "climatology":
            memory = LIBRARIES + min(16 * values, 300 * MB) + 60 * self.field
            return Cost(memory, 8 * self.field, values / 1e7)
        memory = (
            WITH_TORCH + self.held_bytes + min(40 * values, 600 * MB) + 2 * self.start_bytes + 60 * self.field
        )
        if name in ("background_errors", "interpolation"):
            return Cost(memory, 4 * self.field, values / 2e5)
        return Cost(memory, self.start_file_bytes, values / 2e5)

    def baselines(self, keep: bool) -> Cost:
        fitting = self.fitting("")
        memory = fitting.memory if self.start_bytes else self.fitting("climatology").memory
        disk: float = min(40 * self.field, 2**29)
        if self.members:
            disk += 3 * self.start_file_bytes + min(2 * self.values_in("train"), 2**26)
        if not keep:
            return Cost(memory, disk, fitting.seconds)
        predicting = self.predicting("test", methods_written=5)
        return Cost(memory, disk + predicting.disk, fitting.seconds + predicting.seconds)

    def training(self) -> Cost:
        train = self.model.train
        compute = self.model.compute
        tile_fraction = min(math.prod(train.tile) / self.domain.places, 1) if train.tile else 1
        steps = getattr(self.model, "rollout_steps", 1 + getattr(self.model, "forecast_steps", 0))
        field_bytes = 48 * tile_fraction * self.field * steps  # of one sample's inputs, targets and outputs
        members = 4 if self.members else 1
        sample_bytes = 4 * tile_fraction * self.activations_a_cell * self.cells + members * field_bytes
        rank_batch = math.ceil(train.batch_size / compute.ranks_per_node / compute.nodes)
        pass_bytes = 0
        if not compute.gpus_per_node:
            pass_bytes = max(min(sample_bytes * rank_batch / train.accumulate, 2**30), sample_bytes)
        model_bytes = 4 * self.weights + self.start_bytes
        rank_bytes = WITH_TORCH + self.held_bytes + 1.5 * pass_bytes + rank_batch * field_bytes
        rank_bytes += 16 * self.weights + 2 * model_bytes

        checkpoints = math.ceil(train.total_steps(self.times["train"]) / train.checkpoint_every)
        resumable = min(checkpoints, 2) * (2 * model_bytes + 8 * self.weights)
        weights_only = min(min(checkpoints, 10) * model_bytes, 2**30)
        return Cost(compute.ranks_per_node * rank_bytes, model_bytes + resumable + weights_only)

    def predicting(self, split: str, methods_written: int = 0) -> Cost:
        fields_a_time = self.members or getattr(self.model, "lead_steps", 1)
        if hasattr(self.model, "forecast"):  # an analysis, its spread, and any forecasts from it
            fields_a_time = 2 + fields_a_time if self.model.forecast else 2
        memory = WITH_TORCH + self.held_bytes + 8 * self.weights + 3 * self.start_bytes
        memory += 80 * self.field * math.sqrt(fields_a_time)
        disk = _packed(self.truth, rain_bytes=2) * self.times[split] * fields_a_time * methods_written
        return Cost(memory, disk, self.values_in(split) * fields_a_time / 3e5)


def _run_cost(stage: Stage, size: _RunSize) -> Cost:
    match stage.rule:
        case "fit":
            return size.fitting(stage.arguments["name"])
        case "baselines":
            return size.baselines(stage.arguments["keep"])
        case "train":
            return size.training()
        case "backgrounds":
            seconds = size.truth.values * stage.arguments["steps"] / 2e5
            return Cost(size.predicting("test").memory, _packed(size.truth) * size.truth.times, seconds)
        case "predict":
            return size.predicting("test", methods_written=1)
        case "validate":
            predicting = size.predicting("validation")
        case _:  # it predicts by several methods, and keeps only the sums
            predicting = size.predicting(stage.arguments.get("split", "test"))
    return Cost(predicting.memory, 100 * size.field, 3 * predicting.seconds)


def _study_cost(stage: Stage, volumes: Mapping[str, Volume]) -> Cost:
    """Of a stage that looks at every model."""
    runs = [step.arguments["run"] for step in stage.chain.values() if step.rule == "predict"]
    sizes = [_RunSize(run, volumes) for run in runs or stage.arguments.get("runs", [])]
    field = max((size.field * math.sqrt(size.members or 1) for size in sizes), default=0)
    values = sum(size.values_in("test") for size in sizes)
    memory = LIBRARIES + 120 * field
    if stage.rule == "check":
        memory += max(size.held_bytes + min(8 * size.values_in("train"), 300 * MB) for size in sizes)
        return Cost(memory, 0, values / 5e5)
    memory += min(60 * values, 150 * MB)
    if stage.rule == "report":
        memory += 150 * MB
    return Cost(memory, len(sizes) * min(3 * MB + 15 * field, 25 * MB), values / 5e5)


def cost(stage: Stage, volumes: Mapping[str, Volume]) -> Cost:
    if "run" in stage.arguments:
        return _run_cost(stage, _RunSize(stage.arguments["run"], volumes))
    if stage.rule == "borrow":
        return Cost(LIBRARIES)
    if stage.rule == "statistics":
        source = volumes[stage.needs[0].subject]
        return Cost(LIBRARIES + min(8 * source.values, 150 * MB) + 24 * source.field, 0, source.values / 2e7)
    if stage.makes_store:
        origin = stage.needs[0] if stage.needs else stage
        return _store_cost(stage, made=volumes[stage.subject], read=volumes[origin.subject])
    return _study_cost(stage, volumes)


def request(plan: Plan, name: str) -> dict[str, int]:
    """What a job of a stage should ask of sbatch, now that the stages before it are done."""
    stage = plan.stages[name]
    if stage.rule == "ingest":
        memory_mb = INGEST_MB
        seconds = sum(map(plan.files.size, stage.files)) / INGEST_BYTES_A_SECOND
    else:
        expected = cost(stage, volumes(plan, stage))
        memory_mb = math.ceil(MEMORY_MARGIN * expected.memory / MB)
        seconds = expected.seconds
    return {"--mem": memory_mb, "-t": math.ceil(TIME_MARGIN * seconds / plan.jobs(name) / 60)}
