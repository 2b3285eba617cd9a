"""What a finished run leaves: its models, a plot of its curves, and `summary.json`."""

import logging
import resource
from datetime import timedelta
from typing import Any, get_args

from torch import Tensor

from isopleth.config.run import HOLDOUT, NETWORK, Run, TrainJob
from isopleth.config.train import Kept
from isopleth.errors import IsoplethError
from isopleth.files import atomic, remove, write_json
from isopleth.migrations import FORMAT
from isopleth.model.blend import CHOICE_FILE, export_blend
from isopleth.model.fitting import carry_fits
from isopleth.training.loop import Loop
from isopleth.training.refit import LearnsInFolds, calibration_of

log = logging.getLogger(__name__)


def export(job: TrainJob, loop: Loop, setup: dict[str, Any], refit: Loop | None = None) -> dict[str, Any]:
    """Write the results and return the summary.

    `setup` is what the log's `start` record says, and `refit` is any second training, with the validation split too.
    """
    from isopleth.training.curves import plot_curves  # matplotlib takes half a second, on rank 0 alone

    run = job.run
    train = loop.train
    progress = loop.progress
    provenance = {
        "seed": run.seed,
        "precision": setup["precision"],
        "settings_hash": job.settings_hash,
        "data_hash": job.data_hash,
        "code_hash": job.code_hash,
        "code_changes": progress.code_changes,
    }
    for kept in (train.export, *train.exports()):
        if not (progress.finite if kept == "latest" else kept in progress.best):
            fault = (
                "the last validation gave no finite loss"
                if kept == "latest"
                else f"no validation gave a finite {kept}"
            )
            other = (
                f"name `{next(iter(progress.best))}` in place of `{kept}` in {run.key}.train, or "
                if progress.best
                else ""
            )
            raise IsoplethError(
                f"{run.name} is not exported, because {fault}. Its checkpoints are kept. To go on, {other}"
                "look for missing or bad values in splits.validation."
            )
    with atomic(run.folder / "curves.png") as scratch:
        plot_curves(run.folder / "log.jsonl", scratch)

    del loop.optimizer.inner  # room for the copies of the weights
    exported: dict[str, dict[str, Any]] = {}
    for file, kept in [*((kept, kept) for kept in train.exports()), ("model", train.export)]:
        exported[file] = {"checkpoint": kept, "step": loop.step_of(kept)}
    for kept in train.exports():
        state = _calibrated(loop, _state_at(loop, loop.step_of(kept)))
        loop.model.export(run.folder / f"{kept}.safetensors", state, **provenance, **exported[kept])
    _export_model(run, loop, refit, provenance | exported["model"])

    remove(run.folder / "steps")  # which the stage `validate` fills
    if loop.model.card.choice:  # a model that makes its own
        write_json(run.folder / CHOICE_FILE, loop.model.card.to_json()["choice"])
    elif not run.model.blends():
        remove(run.folder / CHOICE_FILE)
    for unlisted in {*get_args(Kept), HOLDOUT, NETWORK} - {
        *train.exports(),
        *run.predictions(),
        run.validated,
    }:
        remove(run.folder / f"{unlisted}.safetensors")

    summary = {
        "format": FORMAT,
        "iterations": progress.step,
        "final_loss": progress.loss,
        "resumed_from": progress.resumed_from,
        **setup,
        "seconds": round(progress.seconds, 2),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "data_wait": round(loop.waited / loop.stepping, 4) if loop.stepping else None,
        "best": progress.best,
        "exported": exported,
        "refit": run.model.refit,
        "warm_start": progress.warm_start,
        **provenance,
    }
    write_json(run.folder / "summary.json", summary)
    chosen = exported["model"]
    log.info(
        "Trained for %d steps in %s. The model has the weights of step %d (%s).",
        progress.step,
        timedelta(seconds=round(progress.seconds)),
        chosen["step"],
        "the latest" if chosen["checkpoint"] == "latest" else f"best validation {chosen['checkpoint']}",
    )
    return summary


def _export_model(run: Run, loop: Loop, refit: Loop | None, provenance: dict[str, Any]) -> None:
    """The model that training ends with; and after a refit, the one that has not learnt from validation data."""
    task = loop.trainer.task
    trained = _state_at(loop, provenance["step"])
    state = _calibrated(loop, trained)
    model = loop.model
    if run.model.refit:
        holdout = task.without_validation(state) if isinstance(task, LearnsInFolds) else state
        model.export(run.folder / f"{HOLDOUT}.safetensors", holdout, **provenance)
        provenance = provenance | {"refit": True}
    if refit is not None:
        model = refit.model
        state = _state_at(refit, refit.total) | calibration_of(trained, state)
    if run.model.blends():
        model.export(run.folder / f"{NETWORK}.safetensors", state, **provenance)
        export_blend(run)
    else:
        model.export(run.folder / "model.safetensors", state, **provenance)
    carry_fits(run, run.folder / "model.safetensors")


def _state_at(loop: Loop, step: int) -> dict[str, Tensor]:
    """The weights of the last step, or of one that was the best by some score."""
    if step < loop.progress.step:
        return loop.checkpoints.weights(step)
    with loop.optimizer.averaged():
        return {name: value.to("cpu", copy=True) for name, value in loop.model.state_dict().items()}


def _calibrated(loop: Loop, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A state after the task's `calibrate(state) -> state`, if it has one."""
    calibrate = getattr(loop.trainer.task, "calibrate", None)
    loop.model.eval()
    return calibrate(state) if calibrate else state
