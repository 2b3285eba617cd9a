"""What a stage is, and the stages that make data, fits and trained models."""

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from isopleth.assimilation.observations.table import OBSERVATION_TYPES, type_of
from isopleth.config.private import PRIVATE
from isopleth.config.run import Run
from isopleth.config.sources import STATION_KINDS, parent
from isopleth.config.study import Config
from isopleth.digests import digest
from isopleth.errors import IsoplethError
from isopleth.model.tasks import TASKS

# For each kind of source that is no observation, the rule and the function that make its store.
MAKERS = {
    "grid": ("ingest", "isopleth.ingest.gridded.stage:ingest"),
    "coarsened": ("coarsen", "isopleth.ingest.coarsen:coarsen"),
    "atmosphere": ("generate", "isopleth.simulate.atmosphere:generate"),
}


@dataclass(eq=False)
class Stage:
    """One job of the workflow, named `<rule>/<subject>`."""

    name: str
    settings: dict[str, Any]  # its slice of the config, without paths, secrets, hardware and logging
    modules: list[str]  # where its code starts
    needs: list["Stage"]
    outputs: list[Path]
    files: list[str]  # the keys of the config that name the files that it reads
    arguments: dict[str, Any]  # of the method of `Job` that is named after its rule
    optional: bool = False  # only the target `diagnostics` asks for it

    @property
    def rule(self) -> str:
        return self.name.partition("/")[0]

    @property
    def divisible(self) -> bool:
        """Whether several jobs can share its period."""
        gridded = self.rule == "ingest" and self.arguments["source"].kind == "grid"
        return gridded or self.rule in ("backgrounds", "predict", "score", "validate", "evaluate")

    @cached_property
    def chain(self) -> dict[str, "Stage"]:
        """Every stage that it depends on, each after those that it needs, and then itself."""
        return {name: stage for need in self.needs for name, stage in need.chain.items()} | {self.name: self}

    @cached_property
    def inputs(self) -> list[str]:
        return sorted({key for stage in self.chain.values() for key in stage.files})

    @cached_property
    def settings_hash(self) -> str:
        return digest(self.settings, {need.name: need.settings_hash for need in self.needs})


class Upstream:
    """Adds the stages of some runs to `stages`, each after those that it needs. A fold shares only the stores."""

    def __init__(self, config: Config, runs: dict[str, Run], stages: dict[str, Stage]) -> None:
        self.config, self.runs, self.stages = config, runs, stages
        first = next(iter(runs.values()), config)
        self.layout, self.splits = first.layout, first.splits
        self.truths = {run.model.truth() for run in runs.values()}

    def _add(
        self,
        name: str,
        settings: dict[str, Any],
        modules: Iterable[str],
        needs: Iterable[Stage],
        outputs: Iterable[Path],
        files: Iterable[str] = (),
        /,
        **arguments: Any,
    ) -> Stage:
        """The stage of that name, which is added unless it is there."""
        name += self.layout.fold * ("source" not in arguments)
        stage = Stage(name, settings, [*modules], [*dict.fromkeys(needs)], [*outputs], [*files], arguments)
        return self.stages.setdefault(name, stage)

    def _splits(self, *names: str) -> dict[str, Any]:
        return {"splits": self.splits.model_dump(mode="json", include=set(names) or None)}

    def _source(self, name: str) -> Stage:
        source = self.config.data[name]
        makers = ChainMap(MAKERS, *(dict(known.sources) for known in OBSERVATION_TYPES.values()))
        (rule, entry), made_from = makers[source.kind], parent(source)
        if name in self.config.borrow:
            store, settings = [self.layout.store(name)], {"kind": source.kind}
            return self._add(f"borrow/{name}", settings, [], [], store, [f"borrow.{name}"], source=name)
        if rule == "generate":
            source = source.model_copy(update={"seed": dict(source)["seed"] + self.config.seed})
        if getattr(source, "files", None) == []:
            raise IsoplethError(f"data.{name}.files is missing.")
        return self._add(
            f"{rule}/{name}",
            source.model_dump(mode="json", exclude={"files", "positions", *PRIVATE}),
            [entry],
            [self._source(made_from[1])] if made_from else [],
            [self.layout.store(name)],
            [f"data.{name}.{key}" for key in ("files", "positions") if getattr(source, key, None)],
            source=source,
            parent=made_from and self.layout.store(made_from[1]),
        )

    def _data(self, names: Iterable[str]) -> list[Stage]:
        """The stores and statistics of those of the names that are data sources."""
        stages = []
        for name in (name for name in names if name in self.config.data):
            stages.append(store := self._source(name))
            if self.config.data[name].kind not in STATION_KINDS or name in self.truths:
                stages.append(
                    self._add(
                        f"statistics/{name}",
                        self._splits("train"),
                        ["isopleth.data.statistics"],
                        [store],
                        [self.layout.statistics(name)],
                        store=self.layout.store(name),
                        splits=self.splits,
                    )
                )
        return stages

    @staticmethod
    def _files(run: Run, but: str = "") -> list[str]:
        return [f"models.{run.family}.{key}" for key in run.files if key != but]

    def _read_by(self, run: Run) -> list[Stage]:
        """The stages that make a run's data, its backgrounds and its frozen forecast model."""
        names = run.model.sources().values()
        stages = self._data(names) + [self._train(self.runs[name]) for name in names if name in self.runs]
        for name, steps in run.model.background_steps().items():
            if name in self.runs:
                stages.append(self._backgrounds(self.runs[name], steps))
        return stages

    @staticmethod
    def _reading(run: Run, encoders: bool = False) -> list[str]:
        """The code that opens a run's data, and perhaps that which hands its observations to a network."""
        kinds = [type_of(run.data[name].kind) for name in run.model.sources().values() if name in run.data]
        types = [OBSERVATION_TYPES[kind] for kind in kinds if kind]
        return [
            TASKS[run.model.task].data,
            *(t.observations for t in types),
            *(t.encoder for t in types if encoders),
        ]

    def _fit(self, run: Run, name: str) -> Stage:
        run = self.runs[run.baselines]
        return self._add(
            f"fit/{run.name}.{name}",
            run.model.fit_settings() | self._splits("train", "validation"),
            ["isopleth.model.fitting:fit_alone", TASKS[run.model.task].fits[name], *self._reading(run)],
            [*self._read_by(run), *(self._fit(run, other) for other in run.model.fit_needs(name))],
            [run.fitted(name)],
            run=run,
            name=name,
        )

    def _own_baselines(self, run: Run) -> list[Stage]:
        spec = TASKS[run.model.task]
        for name in run.model.baselines.keys() & {"model", "control", *spec.baselines, *spec.fits}:
            raise IsoplethError(f"{run.key}.baselines: '{name}' is built in. Give yours another name.")
        return [
            self._add(
                f"fit/{run.name}.{name}",
                run.model.baseline_settings()
                | self._splits("train", "validation")
                | {name: own.model_dump()},
                ["isopleth.model.custom_baselines:fit", own.path, *self._reading(run)],
                self._read_by(run),
                [run.fitted(name)],
                run=run,
                name=name,
            )
            for name, own in run.model.baselines.items()
        ]

    def _train(self, run: Run) -> Stage:
        models = [self.layout.model(run.name, kept) for kept in ("model", *run.model.train.exports())]
        own = {"seed": run.seed, "is_control": run.control}
        code = [TASKS[run.model.task].training, run.model.network.target, *run.model.train.own_code()]
        return self.stages.get(f"train/{run.name}{self.layout.fold}") or self._add(
            f"train/{run.name}",
            run.model.training_settings() | self._splits("train", "validation") | own,
            ["isopleth.training.worker", *code, *self._reading(run, True)],
            [*self._read_by(run), *(self._fit(run, name) for name in run.model.starts_from())],
            [*models, run.folder / "summary.json"],
            self._files(run),
            run=run,
        )

    def _backgrounds(self, run: Run, steps: int) -> Stage:
        return self._add(
            f"backgrounds/{run.name}.step{steps}",
            {},
            ["isopleth.forecasting.backgrounds:make"],
            [*self._read_by(run), self._train(run)],
            [out := self.layout.backgrounds(run.name, steps)],
            run=run,
            steps=steps,
            out=out,
        )
