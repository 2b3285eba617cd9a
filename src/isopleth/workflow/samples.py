"""`isopleth.samples`."""

from pathlib import Path
from typing import get_args

from isopleth.config.load import load_config
from isopleth.config.splits import SplitName
from isopleth.errors import IsoplethError, suggest
from isopleth.training.samples import Samples
from isopleth.workflow.standalone import prepared


def samples(
    config: Path | str,
    model: str,
    split: SplitName = "train",
    *,
    data_dir: Path | str | None = None,
    results_dir: Path | str | None = None,
) -> Samples:
    """The samples of a model of a config, as a PyTorch dataset. What its training reads is built first, if need be.

    `model` may be a variant or a seed, such as `downscaler.wide`. Under a DataLoader that does not shuffle, and with
    the config's `batch_size`, the batches of `train` are training's own, step for step. `data_dir` and
    `results_dir` replace the config's.
    """
    folders = {key: path for key, path in {"data_dir": data_dir, "results_dir": results_dir}.items() if path}
    study = load_config(config, folders)
    if model not in study.runs():
        raise IsoplethError(f"{config} has no model '{model}'. {suggest(model, study.runs())}")
    if split not in get_args(SplitName):
        raise IsoplethError(f"{config} has no split '{split}'. {suggest(split, get_args(SplitName))}")
    with prepared(study, f"train/{model}", [Path(config)], folders) as plan:
        return Samples(plan.stages[f"train/{model}"].arguments["run"], split)
