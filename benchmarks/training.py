"""Samples a second in Isopleth's training loop, on generated data, against a plain loop and against one rank."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks import paper_size
from benchmarks.harness import ROOT, Bench, Result, compare, ours, process, summarise
from isopleth.config.load import load_config
from isopleth.config.run import Run, TrainJob
from isopleth.files import read_json, remove
from isopleth.model.batch import Batch
from isopleth.model.task import Task
from isopleth.model.tasks import TASKS
from isopleth.training.batches import send
from isopleth.training.precision import choose_precision
from isopleth.training.sampling import training_samples
from isopleth.training.schedule import Schedule
from isopleth.workflow.execute import Job, execute
from isopleth.workflow.plan import Plan

CONFIGS = ROOT / "benchmarks" / "configs"
WARM_UP = 10  # steps that neither side is timed for, in which cuDNN tunes its kernels and the heap grows
PAIRS = 9  # of runs. Each lasts seconds, and a shared machine's speed drifts by a third


def prepared(
    bench: Bench, config: Path, model: str, trained: bool = False, others: Any = None, **changes: Any
) -> Path:
    """Build what a model reads, and the model if `trained`. Gives a job that trains it in a folder of its own."""
    models = (others or {}) | {model: changes}
    plan = Plan(load_config(config, {"results_dir": bench.work, "data_dir": bench.data, "models": models}))
    training = plan.stages[f"train/{model}"]
    written = plan.write()
    for name in training.chain:
        if name in plan.why and (trained or name != training.name):
            execute(written, name)
    run = training.arguments["run"]
    folder = bench.folder(f"{plan.config.name}-{model}-{run.model.compute.ranks}")
    job = Job(plan.config, training.name, plan.code[training.name])
    return job.training_file(run.model_copy(update={"output_dir": folder / "run"})).rename(
        folder / "job.json"
    )


def run_of(job: Path | str) -> Run:
    return TrainJob.model_validate(read_json(Path(job))).run


def train(job: Path, cores: int | None = 1) -> tuple[Result, list[dict[str, Any]]]:
    """Train from the start with the product's launcher, and give the process's figures and its log."""
    run = run_of(job)
    remove(run.folder)
    launch = "import sys; from isopleth.training.launch import launch; launch(sys.argv[1], int(sys.argv[2]))"
    result = process([sys.executable, "-c", launch, job, cores or run.model.compute.threads], cores)
    return result, [json.loads(line) for line in (run.folder / "log.jsonl").read_text().splitlines()]


def step_seconds(steps: list[dict[str, Any]], run: Run) -> np.ndarray:
    """The time that each `step` record of a log stands for."""
    samples = np.diff([0, *(record["step"] for record in steps)]) * run.model.train.batch_size
    return samples / [record["samples_per_second"] for record in steps]


def _isopleth(job: Path, cores: int | None = 1) -> Result:
    """Validation is not timed, and the time to compile is given apart."""
    result, log = train(job, cores)
    steps = [record for record in log if record["event"] == "step"]
    timed = np.array([record["step"] > WARM_UP for record in steps])
    seconds = step_seconds(steps, run_of(job)) * timed
    total = seconds.sum()
    return result | {
        "seconds": total,
        "compile_seconds": log[0].get("compile_seconds", 0),
        "precision": log[0]["precision"],
        "samples_per_second": (steps[-1]["step"] - WARM_UP) * run_of(job).model.train.batch_size / total,
        "data_wait": np.average([record["data_wait"] for record in steps], weights=seconds),
        "losses": [steps[0]["loss"], steps[-1]["loss"]],
    }


class _Batches(Dataset):
    """The same samples as Isopleth's, fetched a batch at a time, which is a DataLoader's fastest way."""

    def __init__(self, run: Run, task: Task) -> None:
        self.run, self.task = run, task

    def __len__(self) -> int:
        return self.run.model.train.total_steps(self.task.size("train"))

    def __getitem__(self, step: int) -> Batch:
        drawn = training_samples(
            self.run.seed, step, self.run.model.train.batch_size, self.task.size("train")
        )
        return self.task.batch("train", *drawn)


def plain_loop(job: str, skilled: bool = False) -> Result:
    """The loop of PyTorch's tutorials round Isopleth's own network and loss.

    A `skilled` user compiles it, lets cuDNN tune, fuses the optimiser,
    never waits for the loss, and takes bf16 where that is faster.
    """
    run = run_of(job)
    settings, device = run.model.train, torch.device("cuda" if run.model.compute.gpus else "cpu")
    precision = choose_precision(settings.precision if skilled else "fp32", device)
    torch.manual_seed(run.seed)
    task: Task = TASKS[run.model.task].load("training")(run)
    loss, schedule = task.loss, Schedule.of(settings, task.size("train"))
    for module in (task.model, loss, *task.frozen):
        module.to(device, torch.float32)
    weights = list(task.model.parameters())
    optimizer = torch.optim.AdamW(
        weights, betas=settings.betas, weight_decay=settings.weight_decay, fused=skilled or None
    )

    for module in task.frozen:  # a plain loop reads its targets from the disk
        if hasattr(module, "resident"):
            module.resident.tiles = lambda *_: None

    def sums(batch: Batch) -> torch.Tensor:
        with precision.autocast(device):
            outputs = task.outputs(batch)
        return loss(outputs, batch)

    batches, started = _Batches(run, task), time.perf_counter()
    if skilled:
        torch.backends.cudnn.benchmark = True
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(job).parent / "compiled")
        sums = torch.compile(sums)
        sums(send(batches[0], device)).sum().backward()
    compiled = time.perf_counter() - started
    losses = []
    for step, batch in enumerate(DataLoader(batches, batch_size=None)):
        if step == WARM_UP:
            float(losses[-1])  # wait for the device
            started = time.perf_counter()
        factors = (loss.factors / torch.from_numpy(loss.counts(batch))).to(device, torch.float32)
        batch = send(batch, device)
        optimizer.param_groups[0]["lr"] = schedule.rate(step)
        optimizer.zero_grad()
        total = sums(batch) @ factors
        total.backward()
        torch.nn.utils.clip_grad_norm_(weights, settings.clip or np.inf)
        optimizer.step()
        losses.append(total.detach() if skilled else total.item())
    losses = [*map(float, losses)]
    seconds = time.perf_counter() - started
    return {
        "seconds": seconds,
        "compile_seconds": compiled,
        "precision": precision.name,
        "samples_per_second": (len(losses) - WARM_UP) * settings.batch_size / seconds,
        "losses": [losses[0], np.mean(losses[-settings.log_every :])],
    } | ({"peak_gpu_mb": torch.cuda.max_memory_allocated() // 2**20} if device.type == "cuda" else {})


def _same_losses(mine: Result, theirs: Result) -> None:
    np.testing.assert_allclose(mine["losses"], theirs["losses"], rtol=0.03)


def _against_plain_loop(job: Path, cores: int | None = 1) -> Result:
    return compare(
        lambda: _isopleth(job, cores), lambda: ours(plain_loop, job, cores=cores), _same_losses, PAIRS
    )


def _against_compiled_loop(job: Path, cores: int | None = 1) -> Result:
    return compare(
        lambda: _isopleth(job, cores), lambda: ours(plain_loop, job, True, cores=cores), _same_losses
    )


def _cpu_job(bench: Bench, model: str) -> Path:
    """In bf16 if the processor has it. Elsewhere autocast would slow either side several times."""
    precision = "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    return prepared(bench, CONFIGS / "cpu.yaml", model, train={"precision": precision})


def _compiled_against_plain_loop(bench: Bench, model: str) -> Result:
    """The first run has no cache, and shows after how many steps compiling has paid."""
    job = _cpu_job(bench, model)
    remove(run_of(job).layout.root / ".compiled")
    row = _against_plain_loop(job)
    first = row["isopleth_runs"][0]
    plain = np.median([run["seconds"] for run in row["peer_runs"]]) / (
        run_of(job).model.train.steps - WARM_UP
    )
    saved = plain * (1 - 1 / row["ratio"])
    return row | {
        "break_even_steps": round(first["compile_seconds"] / saved) if saved > 0 else None,
    }


def train_fuxi_da(bench: Bench) -> Result:
    return _compiled_against_plain_loop(bench, "fuxi_da")


def train_geoan(bench: Bench) -> Result:
    return _compiled_against_plain_loop(bench, "geoan")


def train_fuxi_da_compiled(bench: Bench) -> Result:
    return _against_compiled_loop(_cpu_job(bench, "fuxi_da"))


def train_geoan_compiled(bench: Bench) -> Result:
    return _against_compiled_loop(_cpu_job(bench, "geoan"))


def ddp(bench: Bench) -> Result:
    """One global batch of 64, on two ranks and on one."""
    changes = {"train": {"batch_size": 64, "steps": 30, "compile": False}}
    one, two = (
        prepared(bench, CONFIGS / "cpu.yaml", "fuxi_da", **changes, compute={"ranks": n}) for n in (1, 2)
    )
    return compare(lambda: _isopleth(two, 2), lambda: _isopleth(one, 1), _same_losses, PAIRS)


def train_gpu(bench: Bench) -> Result:
    """The lower of the two networks' ratios. Each side runs once, since a GPU's times vary little."""
    if not torch.cuda.is_available():
        return {"reason": "there is no GPU"}
    rows = {}
    for name in ("fuxi_da", "geoan"):
        job = prepared(bench, CONFIGS / "gpu.yaml", name)
        mine = _isopleth(job, None)
        plain, compiled = (ours(plain_loop, job, skilled, cores=None) for skilled in (False, True))
        for theirs in (plain, compiled):
            _same_losses(mine, theirs)
        rows[name] = summarise([mine], [plain]) | {
            "against_compiled_loop": summarise([mine], [compiled]),
            "teraflops": mine["samples_per_second"] * paper_size.measure(name)["flops"] / 1e12,
        }
    return {"ratio": min(row["ratio"] for row in rows.values()), "gpu": torch.cuda.get_device_name(), **rows}
