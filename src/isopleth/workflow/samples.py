"""`isopleth.samples`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from isopleth.config.load import load_config
from isopleth.config.splits import SplitName
from isopleth.errors import IsoplethError, suggest
from isopleth.training.samples import Samples
from isopleth.workflow.standalone import prepared


def samples(
    config: Path | str | Mapping[str, Any],
    model: str,
    split: SplitName = "train",
    *,
    data_dir: Path | str | None = None,
    results_dir: Path | str | None = None,
) -> Samples:
    """The samples of a model of a config, as a PyTorch dataset. What its training reads is built first, if need be.

    `config` is a file, or a dict of the same keys. `model` may be a variant or a seed, such as `downscaler.wide`. Under
    a DataLoader that does not shuffle, and with the config's `batch_size`, the batches of `train` are training's own,
    step for step. `data_dir` and `results_dir` replace the config's.
    """
    folders = {key: path for key, path in {"data_dir": data_dir, "results_dir": results_dir}.items() if path}
    if isinstance(config, Mapping):
        files = []
        overrides = {**config, **folders}
        origin = "The config"
    else:
        files = [Path(config)]
        overrides = dict(folders)
        origin = str(config)
    study = load_config(files, overrides)
    if model not in study.runs():
        raise IsoplethError(f"{origin} has no model '{model}'. {suggest(model, study.runs())}")
    if split not in get_args(SplitName):
        raise IsoplethError(f"{origin} has no split '{split}'. {suggest(split, get_args(SplitName))}")
    with prepared(study, f"train/{model}", files, overrides) as plan:
        return Samples(plan.stages[f"train/{model}"].arguments["run"], split)
