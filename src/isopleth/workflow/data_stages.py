"""The stages that make stores and their statistics."""

from collections.abc import Iterable

from isopleth.assimilation.observations.table import OBSERVATION_TYPES
from isopleth.config.private import PRIVATE
from isopleth.config.sources import STATION_KINDS, parent
from isopleth.errors import IsoplethError
from isopleth.workflow.stages import Scope, Stage

FILE_SETTINGS = ("files", "positions")  # the keys of a source that name files

# For each kind of source that is no observation, the rule and the function that make its store.
_FIELD_MAKERS = {
    "grid": ("ingest", "isopleth.ingest.gridded.stage:ingest"),
    "coarsened": ("coarsen", "isopleth.ingest.coarsen:coarsen"),
    "atmosphere": ("generate", "isopleth.simulate.atmosphere:generate"),
}


def _maker(kind: str) -> tuple[str, str]:
    makers = dict(_FIELD_MAKERS)
    for observation_type in OBSERVATION_TYPES.values():
        makers |= observation_type.sources
    return makers[kind]


def store(scope: Scope, name: str) -> Stage:
    """The stage that borrows, generates, ingests or coarsens a source."""
    source = scope.config.data[name]
    if name in scope.config.borrow:
        return scope.add(
            f"borrow/{name}",
            arguments={},
            settings={"kind": source.kind},
            files=[f"borrow.{name}"],
            outputs=[scope.layout.store(name)],
        )

    rule, maker = _maker(source.kind)
    if rule == "generate":
        source = source.model_copy(update={"seed": dict(source)["seed"] + scope.config.seed})
    if getattr(source, "files", None) == []:
        raise IsoplethError(f"data.{name}.files is missing.")
    made_from = parent(source)
    parents = [store(scope, made_from[1])] if made_from else []
    return scope.add(
        f"{rule}/{name}",
        arguments={"source": source, "maker": maker},
        settings=source.model_dump(mode="json", exclude={*FILE_SETTINGS, *PRIVATE}),
        code=[maker],
        files=[f"data.{name}.{key}" for key in FILE_SETTINGS if getattr(source, key, None)],
        needs=parents,
        outputs=[scope.layout.store(name)],
    )


def statistics(scope: Scope, name: str) -> Stage:
    out = scope.layout.statistics(name)
    return scope.add(
        f"statistics/{name}",
        arguments={"store": scope.layout.store(name), "splits": scope.splits, "out": out},
        settings=scope.split_settings("train"),
        code=["isopleth.data.statistics", "isopleth.data.series"],
        needs=[store(scope, name)],
        outputs=[out],
    )


def area_files(scope: Scope) -> list[str]:
    """The `files` of a stage that reads `evaluation.areas`."""
    return ["evaluation.areas"] if scope.config.evaluation.areas else []


def stores_and_statistics(scope: Scope, names: Iterable[str]) -> list[Stage]:
    """For those of the names that are data sources. Stations have statistics only where they are a model's truth."""
    truths = {run.model.truth() for run in scope.runs.values()}
    stages = []
    for name in names:
        if name not in scope.config.data:
            continue
        stages.append(store(scope, name))
        if scope.config.data[name].kind not in STATION_KINDS or name in truths:
            stages.append(statistics(scope, name))
    return stages
