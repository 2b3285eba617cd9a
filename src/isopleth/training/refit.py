"""Training a second time, on the training and validation splits together, with what the first training chose."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from isopleth.config.run import TrainJob


@runtime_checkable
class LearnsInFolds(Protocol):
    """A task whose one training already learns from validation data, with a part of the model that never sees it."""

    def without_validation(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The state of that part alone."""
        ...


def refit_job(job: TrainJob, total: int) -> TrainJob:
    """The second training, on the schedule of a first one of `total` steps. It has a folder of its own."""
    run = job.run.refitted()
    changes: dict[str, object] = {
        "steps": total,
        "validate_every": total,
        "validate_epochs": None,
        "export": "latest",
        "evaluate": [],
        "tensorboard": False,
    }
    model = run.model.model_copy(update={"train": run.model.train.model_copy(update=changes)})
    run = run.model_copy(update={"model": model, "output_dir": run.folder / "refit"})
    return job.model_copy(
        update={
            "run": run,
            "settings_hash": f"{job.settings_hash}-{total}",
            "settings": job.settings | {"refit_schedule": total},
        }
    )


def calibration_of(trained: Mapping[str, Tensor], calibrated: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What calibration has changed in a state. A refitted model has no new data to calibrate on, and takes this."""
    return {
        name: value
        for name, value in calibrated.items()
        if name in trained and not torch.equal(value, trained[name])
    }
