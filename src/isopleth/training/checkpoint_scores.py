"""The weights that a finished run has kept, as models, and their scores on validation data."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from isopleth.config.evaluation import Evaluation, ScoredModel
from isopleth.config.run import Run
from isopleth.data.tensors import Damaged, read_header
from isopleth.files import link, read_json, remove, write_json
from isopleth.model.fitting import open_data
from isopleth.model.loaded import open_model
from isopleth.model.split_scores import tally_methods
from isopleth.model.tasks import TASKS
from isopleth.shares import ALONE, PeriodShare, Shares
from isopleth.training import checkpoints
from isopleth.training.refit import LearnsInFolds
from isopleth.verify.tally import KEPT, NOTES, join_tallies


def kept_files(run: Run) -> dict[int, Path]:
    """By step, from the line of checkpoints that ended in its model. A whole checkpoint lacks averaged weights."""
    summary = read_json(run.folder / "summary.json")
    for last in sorted(run.folder.glob(f"checkpoints/*/step-{summary['iterations']:09}.safetensors")):
        with suppress(Damaged):
            identity = read_header(last)["identity"]
            if all(identity[key] == summary[f"{key}_hash"] for key in ("settings", "data", "code")):
                kinds = ["weights", "kept"] if run.model.train.ema else ["step", "weights", "kept"]
                files = [file for kind in kinds for file in last.parent.glob(f"{kind}-*.safetensors")]
                return dict(sorted({int(file.stem.partition("-")[2]): file for file in files}.items()))
    return {}


def exported(run: Run, steps: Iterable[int], folder: Path) -> Iterator[tuple[int, Path]]:
    """Model files of those of the steps that were kept, each calibrated as the run's own model is."""
    files = kept_files(run)
    task = None
    for step in (step for step in steps if step in files):
        task = task or TASKS[run.model.task].load("training")(run.held_out())
        state = checkpoints.read(files[step])[1]
        if files[step].name.startswith("step"):
            state = {key.removeprefix("model/"): x for key, x in state.items() if key.startswith("model/")}
        model = task.model.eval()
        state = task.calibrate(state) if hasattr(task, "calibrate") else state
        if run.model.refit and isinstance(task, LearnsInFolds):
            state = task.without_validation(state)
        path = folder / f"step{step}.safetensors"
        model.export(path, state, seed=run.seed, step=step)
        yield step, path


def validate(run: Run, entry: ScoredModel, settings: Evaluation, out: Path, shares: Shares = ALONE) -> None:
    """Score the model on validation data, and each step of `train.evaluate`, whose model goes in `steps/`."""

    def work(folder: Path, share: PeriodShare) -> None:
        torch.set_flush_denormal(True)
        data = open_data(run)
        summary = read_json(run.folder / "summary.json")
        steps = run.model.train.evaluated_steps(summary["iterations"])
        files = {f"checkpoint:{step}": path for step, path in exported(run, steps, folder / "steps")}
        for method, path in ({"model": run.layout.model(run.name, run.validated)} | files).items():
            model = partial(open_model, path, run.model.network.custom, run.model.compute.device)
            tally_methods(
                data, {method: model}, entry, settings, "validation", folder / method.replace(":", "."), share
            )

    with shares.made(work, out) as folders:
        if folders:
            join_tallies(
                [part.parent for folder in folders for part in sorted(folder.glob(f"*/{NOTES}"))],
                settings,
                out,
            )
            write_json(out / KEPT, list(kept_files(run)))
            remove(run.folder / "steps")
            if (folders[0] / "steps").exists():
                shutil.copytree(folders[0] / "steps", run.folder / "steps", copy_function=link)
