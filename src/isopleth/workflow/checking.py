"""`isopleth check`: what a study will cost, and whether it can run, before anything is queued."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from isopleth.config.study import Config
from isopleth.errors import IsoplethError
from isopleth.verify.table import columns
from isopleth.workflow.costs import GB, Cost, cost
from isopleth.workflow.downloads import fetch
from isopleth.workflow.plan import Plan
from isopleth.workflow.standalone import prepared
from isopleth.workflow.trials import check_models, try_without_data
from isopleth.workflow.volumes import Volume, volumes

MOST_TO_BUILD = GB  # of stores, on what may be a login node


def _size(count: float) -> str:
    return f"{count / GB:,.1f} GB" if count >= GB else f"{max(count / 1e6, 1):.0f} MB" if count else ""


def _machine_memory() -> float:
    """What this process may use, which under Slurm or in a container is less than the machine has."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    own = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().splitlines()[-1].split(":")[2])
    for file in (folder / "memory.max" for folder in (own, *own.parents)):
        limits += [int(text)] if file.is_file() and (text := file.read_text().strip()).isdigit() else []
    return min(limits)


def _refuse_what_cannot_fit(plan: Plan, costs: Mapping[str, Cost], memory: float | None) -> None:
    limit, whose = (memory * GB, "--memory allows") if memory else (_machine_memory(), "this machine has")
    for name in plan.why:
        stage, needed = plan.stages[name], costs[name].memory
        if needed > limit:
            smaller = "a smaller `train.tile` or network, " * (stage.rule == "train")
            raise IsoplethError(
                f"{name} needs about {_size(needed)} of memory, and {whose} {_size(limit)}. Take {smaller}a smaller "
                "`region` or fewer `variables`; or for a cluster, give a node's memory as --memory GB."
            )
    root = plan.root
    free = shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free
    if (disk := sum(costs[name].disk for name in plan.why)) > free:
        raise IsoplethError(
            f"The results need about {_size(disk)} more, and the disk of {root} has {_size(free)} free. Choose "
            "another `results_dir`, a shorter `period`, or a `stride` in splits.test."
        )


def _source_row(name: str, volume: Volume) -> list[str]:
    places = f"{'×'.join(map(str, volume.shape))} {'stations' if volume.reports else 'cells'}"
    splits = (f"{count:,}" for count in volume.in_split.values())
    return [name, places, str(len(volume.channels)), f"{volume.times:,}", *splits]


def check(config: Config, files: Sequence[Path], overrides: dict[str, Any], memory: float | None) -> None:
    fetch(config.downloads, config.data_dir)
    found = volumes(plan := Plan(config, patient=False))
    costs = {name: cost(stage, found) for name, stage in plan.stages.items()}
    head = ["source", "", "fields", "times", "train", "validation", "test"]
    print(columns([head, *(_source_row(*pair) for pair in found.items())], range(1, 7)))
    rows = [
        [name, _size(x.memory), _size(x.disk), "done" * (name not in plan.why)] for name, x in costs.items()
    ]
    whole = _size(max(x.memory for x in costs.values())), _size(sum(x.disk for x in costs.values()))
    print(
        f"\n{columns([['stage', 'memory', 'disk', ''], *rows, ['all, one at a time', *whole, '']], (1, 2))}\n"
    )
    _refuse_what_cannot_fit(plan, costs, memory)
    if not (stage := plan.stages.get("check/all")):
        return print("It fits.")
    if sum(costs[name].disk for name in stage.chain if name in plan.why) > MOST_TO_BUILD:
        try_without_data(config, found)
        return print(
            "It fits. The run's stage `check` will try the models on their data, once that is ingested."
        )
    with prepared(config, stage.name, files, overrides):
        check_models(**stage.arguments)
    for run in (run for run in config.runs().values() if run.model.network.custom and run.name == run.family):
        *before, training = plan.stages[f"train/{run.name}"].chain
        if not any(name.startswith("train/") and name in plan.why for name in before):
            with prepared(config, training, files, overrides):
                resolve_name("isopleth.training.trials:try_network")(run)
    print("It fits, and every model's data is as it must be.")
