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
from isopleth.workflow.costs import GB, MB, Cost, cost
from isopleth.workflow.downloads import fetch
from isopleth.workflow.plan import Plan
from isopleth.workflow.standalone import prepared
from isopleth.workflow.trials import check_models, try_without_data
from isopleth.workflow.volumes import Volume, volumes

MOST_TO_BUILD = GB  # of stores, on what may be a login node


def check(config: Config, files: Sequence[Path], overrides: dict[str, Any], memory_gb: float | None) -> None:
    """`files` and `overrides` gave the config. `memory_gb` is what a job may have, if not this machine's."""
    fetch(config.downloads, config.data_dir)
    plan = Plan(config, patient=False)
    sources = volumes(plan)
    costs = {name: cost(stage, sources) for name, stage in plan.stages.items()}
    print(_table_of_sources(sources))
    print(f"\n{_table_of_costs(plan, costs)}\n")
    _refuse_too_little_memory(plan, costs, memory_gb)
    _refuse_too_little_disk(plan, costs)

    if not config.models:
        print("It fits.")
        return
    stage = plan.stages["check/all"]
    if sum(costs[name].disk for name in stage.chain if name in plan.reasons) > MOST_TO_BUILD:
        try_without_data(config, sources)
        print("It fits. The run's stage `check` will try the models on their data, once that is ingested.")
        return
    with prepared(config, stage.name, files, overrides):
        check_models(**stage.arguments)
    _try_custom_networks(plan, files, overrides)
    print("It fits, and every model's data is as it must be.")


def _try_custom_networks(plan: Plan, files: Sequence[Path], overrides: dict[str, Any]) -> None:
    """All but those that need another model to be trained first."""
    for run in plan.config.runs().values():
        if not run.model.network.custom or run.name != run.family:
            continue
        *before, training = plan.stages[f"train/{run.name}"].chain.values()
        if not any(stage.rule == "train" and stage.name in plan.reasons for stage in before):
            with prepared(plan.config, training.name, files, overrides):
                resolve_name("isopleth.training.trials:try_network")(run)


def _size(size_in_bytes: float) -> str:
    if not size_in_bytes:
        return ""
    if size_in_bytes >= GB:
        return f"{size_in_bytes / GB:,.1f} GB"
    return f"{max(size_in_bytes / MB, 1):.0f} MB"


def _table_of_sources(sources: Mapping[str, Volume]) -> str:
    rows = [["source", "", "fields", "times", "train", "validation", "test"]]
    for name, volume in sources.items():
        shape = "×".join(map(str, volume.shape))
        places = f"{shape} stations" if volume.reports else f"{shape} cells"
        times = [f"{count:,}" for count in (volume.times, *volume.in_split.values())]
        rows.append([name, places, str(len(volume.channels)), *times])
    return columns(rows, range(1, 7))


def _table_of_costs(plan: Plan, costs: Mapping[str, Cost]) -> str:
    rows = [["stage", "memory", "disk", ""]]
    for name, expected in costs.items():
        state = "" if name in plan.reasons else "done"
        rows.append([name, _size(expected.memory), _size(expected.disk), state])
    most_memory = max(expected.memory for expected in costs.values())
    all_disk = sum(expected.disk for expected in costs.values())
    rows.append(["all, one at a time", _size(most_memory), _size(all_disk), ""])
    return columns(rows, (1, 2))


def _machine_memory() -> float:
    """The bytes that this process may use, which under Slurm or in a container are fewer than the machine has."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    cgroup_name = Path("/proc/self/cgroup").read_text().splitlines()[-1].split(":")[2]
    cgroup = Path(f"/sys/fs/cgroup{cgroup_name}")
    for folder in (cgroup, *cgroup.parents):
        file = folder / "memory.max"
        if file.is_file() and file.read_text().strip().isdigit():
            limits.append(int(file.read_text()))
    return min(limits)


def _refuse_too_little_memory(plan: Plan, costs: Mapping[str, Cost], memory_gb: float | None) -> None:
    if memory_gb:
        limit = memory_gb * GB
        available = f"--memory allows {_size(limit)}"
    else:
        limit = _machine_memory()
        available = f"this machine has {_size(limit)}"
    for name in plan.reasons:
        if costs[name].memory <= limit:
            continue
        remedy = "a smaller `region` or fewer `variables`"
        if plan.stages[name].rule == "train":
            remedy = f"a smaller `train.tile` or network, {remedy}"
        raise IsoplethError(
            f"{name} needs about {_size(costs[name].memory)} of memory, and {available}. Take {remedy}; "
            "or for a cluster, give a node's memory as --memory GB."
        )


def _refuse_too_little_disk(plan: Plan, costs: Mapping[str, Cost]) -> None:
    nearest_folder = next(folder for folder in (plan.root, *plan.root.parents) if folder.exists())
    free = shutil.disk_usage(nearest_folder).free
    needed = sum(costs[name].disk for name in plan.reasons)
    if needed > free:
        raise IsoplethError(
            f"The results need about {_size(needed)} more, and the disk of {plan.root} has {_size(free)} free. "
            "Choose another `results_dir`, a shorter `period`, or a `stride` in splits.test."
        )
