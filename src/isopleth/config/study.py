"""The whole config, and the trainings that it asks for."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Self

from pydantic import Field, TypeAdapter, ValidationError, field_validator, model_validator

from isopleth.config.base import Name, Section
from isopleth.config.downloads import Download, DownloadName
from isopleth.config.evaluation import Evaluation
from isopleth.config.folds import fold_splits
from isopleth.config.layout import Layout
from isopleth.config.messages import explain, flattened
from isopleth.config.model import ModelConfig
from isopleth.config.run import Run
from isopleth.config.sources import FIELD_KINDS, Source, parent
from isopleth.config.splits import Splits
from isopleth.config.sweeps import swept
from isopleth.config.tasks import AnyModel
from isopleth.config.train import OtherModel, Train
from isopleth.errors import IsoplethError, suggest
from isopleth.remote import scrub

_MODEL: TypeAdapter[AnyModel] = TypeAdapter(AnyModel)
_OTHER_WAY = {
    "epochs": "steps",
    "warmup_steps": "warmup_ratio",
    "warmup_ratio": "warmup_steps",
}


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, key by key. A network of another name is replaced whole."""
    result = dict(base)
    for key, new in changes.items():
        old = result.get(key)
        if key in _OTHER_WAY and _OTHER_WAY[key] not in changes:
            result.pop(_OTHER_WAY[key], None)
        if isinstance(old, dict) and isinstance(new, dict) and new.get("name") in (None, old.get("name")):
            new = merged(old, new)
        result[key] = new
    return result


class Config(Section):
    """A study: its data, its periods and its models."""

    name: Name = Field(description="The study's folder under `results_dir`.")
    seed: int = Field(
        0, ge=0, lt=2**32, description="Seeds the generated data, the training and the bootstrap."
    )
    data_dir: Path = Field(Path(), description="Where relative paths of inputs start.")
    results_dir: Path = Field(Path("results"), description="Where results go.")
    splits: Splits = Field(description="The training, validation and test periods, which may not overlap.")
    data: dict[Name, Source] = Field(min_length=1, description="Sources by name. Each becomes one store.")
    downloads: dict[DownloadName, Download] = Field(
        {}, description="Files to fetch, by their path in data_dir."
    )
    borrow: dict[Name, Path] = Field(
        {},
        description="Sources whose stores another study has made, each with that study's folder of results.",
    )
    models: dict[Name, AnyModel] = Field({}, description="Models by name.")
    evaluation: Evaluation = Field(Evaluation(), description="How predictions are scored.")
    folds: int | None = Field(
        None, ge=2, le=100, description="Also score each model in this many folds by year, each trained anew."
    )
    jobs: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="Jobs that share the period of each ingest, prediction and scoring. By default one for each "
        "10 GB of the input files behind it, up to 32. It changes no result.",
    )

    @field_validator("data_dir", "results_dir", mode="before")
    @classmethod
    def _as_typed(cls, folder: Any) -> Any:
        return Path(str(folder)).expanduser() if isinstance(folder, str | int) else folder

    @field_validator("results_dir")
    @classmethod
    def _no_wildcards(cls, folder: Path) -> Path:
        wildcard = re.search(r"[{}]|<[a-z][a-z0-9_]*>", str(folder))
        if wildcard:
            raise ValueError(
                f"Snakemake reads {wildcard[0]} in a path as a variable; choose a folder without it"
            )
        return folder

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        both = sorted(self.data.keys() & self.models.keys())
        if both:
            raise ValueError(f"'{both[0]}' names both a data source and a model; rename one")
        needs: dict[str, set[str]] = {}
        for name, source in self.data.items():
            made_from = parent(source)
            if made_from:
                key, other = made_from
                gridded = [known for known, given in self.data.items() if given.kind in FIELD_KINDS]
                if other not in gridded:
                    raise ValueError(
                        f"data.{name}.{key}: '{other}' is no gridded source. {suggest(other, gridded)}"
                    )
                needs[name] = {other}
        for name, _, model, _ in self._variants():
            self._check_model(name, model)
            needs.setdefault(name, set()).update(model.sources().values())
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            raise ValueError(
                f"these are made from one another in a circle: {', '.join(error.args[1])}"
            ) from None
        if self.folds:
            fold_splits(self.splits, self.folds)
        return self

    def _check_model(self, name: str, model: ModelConfig) -> None:
        named = dict(model.sources())
        for experiment in model.experiments().values():
            for other in experiment.sources + experiment.models:
                named[f"{experiment.setting} ({other})"] = other
        forecasts = [known for known, given in self.models.items() if given.task == "forecast"]
        for key, other in named.items():
            if other not in self.data and other not in forecasts:
                hint = suggest(other, [*self.data, *forecasts])
                raise ValueError(
                    f"models.{name}.{key}: '{other}' is no data source or forecast model. {hint}"
                )
        if model.truth() not in self.data:
            raise ValueError(f"models.{name}: '{model.truth()}' is a model, where a data source is needed")
        try:
            model.compute.split_batch(
                model.train.batch_size, model.compute.nodes * model.compute.ranks_per_node
            )
        except ValueError as error:
            raise ValueError(f"models.{name}: {error}") from None

    def _variants(self) -> Iterator[tuple[str, str, AnyModel, dict[str, Any]]]:
        """Each model and each of its variants: the name of its base, its own name, its settings and its changes."""
        for name, model in self.models.items():
            yield name, name, model, {}
            given = model.model_dump(exclude_unset=True, exclude={"variants", "sweep"})
            network = given.get("network", {}) | {"name": model.network.name}
            try:
                grid = list(swept(model.sweep))
            except (ValueError, AttributeError, TypeError) as error:
                cause = (
                    error if isinstance(error, ValueError) else "a key lies inside another that is no section"
                )
                raise ValueError(f"models.{name}.sweep: {cause}") from None
            taken = {
                "control",
                *(["folds", *(f"fold{k + 1}" for k in range(self.folds))] if self.folds else []),
            }
            for k, (variant, changes) in enumerate([*model.variants.items(), *grid]):
                named = k < len(model.variants)
                key = f"models.{name}.variants.{variant}" if named else f"models.{name}.sweep"
                if variant in taken or variant.removeprefix("seed").isdigit():
                    cause = (
                        "that name is kept for controls, seeds and folds"
                        if named
                        else f"two are named {variant}"
                    )
                    raise ValueError(f"{key}: {cause}; choose another")
                nested = {"variants", "sweep", "task"} & changes.keys()
                if nested:
                    raise ValueError(f"{key}: a variant cannot set `{nested.pop()}`")
                taken.add(variant)
                settings = merged(given | {"network": network} if "network" in changes else given, changes)
                try:
                    varied = _MODEL.validate_python(settings)
                except ValidationError as error:
                    raise ValueError(explain(error, settings, _MODEL.json_schema(), key)) from None
                if named or varied.model_dump(exclude={"variants", "sweep"}) != model.model_dump(
                    exclude={"variants", "sweep"}
                ):
                    yield name, f"{name}.{variant}", varied, changes

    @classmethod
    def checked(cls, settings: dict[str, Any], origin: str = "") -> Self:
        """A config, or one message that names the key at fault."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise IsoplethError(scrub(origin + explain(error, settings, cls.model_json_schema()))) from None

    def changed(self, changes: dict[str, Any]) -> Self:
        return self.checked(merged(self.model_dump(), changes))

    @property
    def layout(self) -> Layout:
        return Layout(root=(self.results_dir / self.name).absolute())

    def borrowed(self, source: str) -> Path:
        return Layout(root=(self.data_dir / self.borrow[source].expanduser()).absolute()).store(source)

    def fold_runs(self) -> list[dict[str, Run]]:
        """For each fold, its own training of each model and control. Seeds and variants have none."""
        runs = {name: run for name, run in self.runs().items() if name.removesuffix(".control") == run.base}
        return [
            {
                name: run.model_copy(
                    update={"splits": splits, "layout": Layout(root=run.layout.root, fold=f".fold{k}")}
                )
                for name, run in runs.items()
            }
            for k, splits in enumerate(fold_splits(self.splits, self.folds) if self.folds else [], 1)
        ]

    def _warm_start_file(self, train: Train) -> dict[str, str]:
        source = train.warm_start
        if isinstance(source, OtherModel):
            study = Layout(root=(self.results_dir / Path(source.study).expanduser()).absolute())
            source = str(study.model(source.model))
        return {"train.warm_start": source} if source else {}

    def runs(self) -> dict[str, Run]:
        """Every training: each model, variant and seed, and the control of each that has one."""
        runs = {}
        custom = {name: model.network.custom for name, model in self.models.items() if model.network.custom}
        for base, family, model, changes in self._variants():
            files = model.files() | self._warm_start_file(model.train)
            ours, theirs = ((x.baseline_settings(), x.baselines) for x in (model, self.models[base]))
            for seed in dict.fromkeys([self.seed, *model.seeds]):
                name = family if seed == self.seed else f"{family}.seed{seed}"
                runs[name] = Run(
                    name=name,
                    base=base,
                    family=family,
                    model=model,
                    seed=seed,
                    differs=flattened(changes),
                    baselines=base if ours == theirs else family,
                    splits=self.splits,
                    data=self.data,
                    layout=self.layout,
                    networks=custom,
                    files={
                        key: (self.data_dir / Path(file).expanduser()).absolute()
                        for key, file in files.items()
                    },
                )
                if model.has_control():
                    control = f"{name}.control"
                    runs[control] = runs[name].model_copy(update={"name": control, "control": True})
        return runs
