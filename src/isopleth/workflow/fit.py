"""`isopleth.fit`."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from torch import nn

from isopleth.config.base import Name, Section
from isopleth.config.messages import checked
from isopleth.config.splits import Period
from isopleth.config.study import Config, merged
from isopleth.errors import IsoplethError
from isopleth.files import atomic
from isopleth.model.loaded import TrainedModel, open_model
from isopleth.scoring.opening import Data
from isopleth.scoring.result import Scores
from isopleth.verify.metrics_file import read_metrics
from isopleth.workflow.given_objects import as_code, as_files, importable
from isopleth.workflow.plan import Plan
from isopleth.workflow.questions import QuestionsError
from isopleth.workflow.standalone import run_stages
from isopleth.workflow.starter import draft_config

_STUDY_KEYS = ("seed", "splits", "evaluation", "folds")
_WAY_OF_LEARNING = (
    "method",
    "network",
    "ensemble",
    "start",
    "refit",
    "train",
)  # which a draft chooses together


class _Place(Section):
    name: Name
    results_dir: Path


@dataclass(frozen=True, repr=False)
class FittedModel(TrainedModel):
    """A trained model with its study's results. In a notebook it shows its verdict."""

    scores: Scores
    results: Path  # the study's folder

    def _repr_html_(self) -> str:
        return self.scores._repr_html_()


def fit(
    *,
    input: Data | None = None,
    target: Data | None = None,
    background: Data | None = None,
    observations: Data | None = None,
    terrain: Data | None = None,
    settings: Mapping[str, Any] | None = None,
    test: tuple[str, str] | None = None,
    name: str = "fit",
    results_dir: Path | str = "results",
    **keys: Any,
) -> FittedModel:
    """Draft a study as `isopleth init` does, run it as `isopleth run` does, and give its model as `load_model` does.

    Give `input` and `target` to downscale, `target` alone to downscale its block means, or `background` and
    `observations` to assimilate. Each is a Dataset, a DataFrame, a path, or a list of those. `settings` say by role
    how to read them, and `test` is the first and last date to test on.

    Other keywords are keys of the model's config, such as `train={"steps": 500}`, or the study's `seed`, `splits`,
    `evaluation` and `folds`. `network` may be a name, a `torch.nn.Module` or its class, and `method` a subclass of
    `Method`. With another method or network than the draft's, training has the config's defaults.

    All is kept in `<results_dir>/<name>`, so a second call runs only what has changed. The model also has `scores`,
    which is what `score` gives, with the verdict as `scores.verdict`; and `results`, that folder.
    """
    place = checked(_Place, {"name": name, "results_dir": results_dir})
    results = place.results_dir.expanduser().absolute()
    folder = results / name / "given"
    roles = {
        "input": input,
        "target": target,
        "background": background,
        "observations": observations,
        "terrain": terrain,
    }
    files = {role: as_files(data, role, folder) for role, data in roles.items() if data is not None}
    draft = _draft(name, files, settings, test)
    draft["results_dir"] = str(results)
    (model_name,) = draft["models"]
    study_keys = {key: keys.pop(key) for key in _STUDY_KEYS if key in keys}
    model = _with_keys(draft, model_name, _as_settings(keys, folder))
    config = Config.checked(merged(draft, study_keys) | {"models": {model_name: model}})

    config_file = folder / "config.yaml"
    with importable(folder), ExitStack() as held:
        plan = Plan(config)
        with atomic(config_file) as scratch:
            described = config.model_dump(mode="json", exclude_unset=True)
            scratch.write_text(yaml.safe_dump(described, sort_keys=False, allow_unicode=True), "utf-8")
        if not plan.reasons:
            print("Nothing to be done.", file=sys.stderr)
        run_stages(plan, list(plan.reasons), [config_file], {}, held)
        chosen = config.models[model_name]
        trained = open_model(config.layout.model(model_name), chosen.network.custom, chosen.compute.device)
        return FittedModel(trained, Scores(read_metrics(config.layout.metrics)), config.layout.root)


def _draft(
    name: str, files: dict[str, list[str]], settings: Mapping[str, Any] | None, test: tuple[str, str] | None
) -> dict[str, Any]:
    period = None
    if test is not None:
        if len(test) != 2:
            raise IsoplethError("test: give its first and last date, such as ('2019-01-01', '2020-12-31').")
        period = checked(Period, {"start": test[0], "end": test[1]}, "test")
    try:
        return draft_config(name, files, settings, period)
    except QuestionsError as error:
        example: dict[str, Any] = {}
        for question in error.questions:
            example = merged(example, {question.source: question.answer})
        if not example:
            raise
        raise IsoplethError(
            f"{error}\nAnswer in this form, with your own values: settings={example}"
        ) from None


def _as_settings(keys: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A model's keys with a name or a `module:name` in the place of each object."""
    keys = dict(keys)
    method = keys.get("method")
    if isinstance(method, type | nn.Module):
        keys["method"] = as_code(method, folder)
        keys.setdefault("ensemble", getattr(method, "draws", False))
    network = keys.get("network")
    if isinstance(network, type | nn.Module):
        keys["network"] = {"name": "custom", "path": as_code(network, folder)}
    elif isinstance(network, str) and ":" in network:
        keys["network"] = {"name": "custom", "path": network}
    elif isinstance(network, str):
        keys["network"] = {"name": network}
    return keys


def _with_keys(draft: dict[str, Any], name: str, keys: dict[str, Any]) -> dict[str, Any]:
    """The drafted model with the user's keys. What was drafted for another method or network is left out."""
    drafted = Config.checked(draft).models[name]
    model = draft["models"][name]
    method = getattr(drafted, "method", None)
    network = keys.get("network")
    other_network = isinstance(network, dict) and network.get("name") not in (None, drafted.network.name)
    if other_network or keys.get("method", method) != method:
        model = {key: value for key, value in model.items() if key not in _WAY_OF_LEARNING}
    elif network is not None:
        model = {"network": {"name": drafted.network.name}} | model
    return merged(model, keys)
