"""What ingest would see in some files, with its problems, and without writing anything."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from isopleth.config.grids import GridSource
from isopleth.data.calendar import Calendar, duration
from isopleth.data.variables import folded
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded import summary
from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.gridded.inputs import InputFiles
from isopleth.ingest.gridded.ledger import Ledger
from isopleth.ingest.gridded.levels import supply_levels
from isopleth.ingest.gridded.names import short_names
from isopleth.ingest.gridded.plan import StorePlan, make_plan
from isopleth.ingest.gridded.timeline import gaps
from isopleth.ingest.table import columns


@dataclass
class Inspection:
    source: GridSource  # with a first answer to each question that has an obvious one
    files: list[str] = field(default_factory=list)  # those that can be read
    plan: StorePlan | None = None
    lines: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    errors: list[IsoplethError] = field(default_factory=list)  # behind `unreadable` and `problems`


@contextlib.contextmanager
def _collecting(notices: list[str]) -> Iterator[None]:
    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            notices.append(record.getMessage())

    logger = logging.getLogger(__package__)
    handler = Collector()
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def _period(times: np.ndarray, calendar: Calendar) -> str:
    if len(times) == 1:
        return calendar.text(times[0])
    span = f"{calendar.text(times[0])} to {calendar.text(times[-1])}"
    return f"{span}, {len(times):,} times, every {duration(calendar.step(times) or 0)}"


def _all_times(variables: list[FileVariable]) -> np.ndarray:
    times = [variable.times for variable in variables if variable.times is not None]
    return np.unique(np.concatenate([np.zeros(0, int), *times]))


def _levels(variables: list[FileVariable]) -> str:
    levels = sorted({level for variable in variables for level in variable.levels})
    if len(levels) > 6:
        return f"{len(levels)}, {levels[0]:g} to {levels[-1]:g}"
    return " ".join(f"{level:g}" for level in levels) or "-"


def _stored_as(plan: StorePlan) -> dict[str, str]:
    """The units and the method of each variable of a store."""
    words = {channel.variable: f"{channel.units}, static" for channel in folded(plan.static)}
    for channel in folded(plan.channels):
        words[channel.variable] = ", ".join(filter(None, [channel.units, channel.method]))
    return words


def _variables(variables: list[FileVariable], plan: StorePlan | None) -> list[str]:
    stored = {}
    if plan:
        stored = _stored_as(plan)
        variables = supply_levels(variables, plan.inputs.source)[0]
    groups: dict[tuple[str, str, str], list[FileVariable]] = defaultdict(list)
    for variable, name in short_names(variables).items():
        groups[name, variable.name, variable.units].append(variable)
    rows = [["Variable", "In file", "Units", "Stored as", "Levels (hPa)", "Times", "Description"]]
    for (name, in_file, units), alike in groups.items():
        count = f"{len(_all_times(alike)):,}"
        description = alike[0].long_name[:40]
        rows.append(
            [name, in_file, units or "none", stored.get(name, "-"), _levels(alike), count, description]
        )
    return columns(rows)


def _axes(variables: list[FileVariable], plan: StorePlan | None) -> list[str]:
    if plan:
        grid = f"{plan.grid}, periodic" if plan.grid.periodic else str(plan.grid)
        times = plan.axis.shown(plan.channels)
        calendar = plan.axis.calendar
    else:
        meshes = [variable.mesh for variable in variables if variable.mesh]
        shapes = dict.fromkeys(f"{mesh.shape[0]}×{mesh.shape[1]} {mesh.kind}" for mesh in meshes)
        grid = "; ".join(shapes) or "not recognised"
        times = _all_times(variables)
        calendar = next((Calendar(v.calendar) for v in variables if v.times is not None), Calendar())
    if not times.size:
        return [f"Grid      {grid}", "Period    none: only static fields"]
    breaks = gaps(times, calendar.step(times), calendar)
    return [
        f"Grid      {grid}",
        f"Period    {_period(times, calendar)}, {calendar.name} calendar",
        f"Gaps      {len(breaks) or 'none'}",
        *(f"          {text}" for text in breaks[:10]),
    ]


def _sample(plan: StorePlan) -> None:
    """Read the first and the last time, for the faults that only values show."""
    if plan.channels:
        rows = np.unique([0, len(plan.times) - 1])
        tallies = [summary.tally(plan.read(row[None])) for row in rows]
        statistics = summary.merge(plan.channels, tallies, len(rows) * plan.grid.area.size)
        summary.check(plan.channels, statistics, "At the first and last time")


def _first_answer(error: IsoplethError, source: GridSource) -> GridSource | None:
    """The source with the value that a question about the member or a reduced grid suggests."""
    if not isinstance(error, MissingSettingError) or error.key not in ("member", "regrid"):
        return None
    if getattr(source, error.key) is not None:
        return None
    return source.model_copy(update={error.key: error.example})


def _try_to_plan(
    inspection: Inspection, inputs: InputFiles, variables: list[FileVariable], ledger: Ledger
) -> None:
    """Fill in the plan and the problems. A question that has an obvious answer is given it, and planning goes on."""
    attempt: GridSource | None = inspection.source
    while attempt and inspection.plan is None:
        inspection.source = inputs.source = attempt
        inspection.notices.clear()
        try:
            with _collecting(inspection.notices):
                inspection.plan = make_plan(inputs, variables, ledger)
                _sample(inspection.plan)
        except IsoplethError as error:
            inspection.problems.append(str(error))
            inspection.errors.append(error)
            attempt = _first_answer(error, attempt)


def examine(source: GridSource, files: Sequence[str]) -> Inspection:
    inspection = Inspection(source)
    ledger = Ledger()
    variables: list[FileVariable] = []
    with contextlib.closing(InputFiles(source, files)) as inputs:
        for file, key in inputs.scan_keys(ledger, hashed=False).items():
            try:
                variables += inputs.scan(ledger, {file: key})
            except IsoplethError as error:
                inspection.unreadable[file] = str(error)
                inspection.errors.append(error)
        inputs.files = inspection.files = [file for file in inputs.files if file not in inspection.unreadable]
        if not variables:
            return inspection
        _try_to_plan(inspection, inputs, variables, ledger)
    plan = inspection.plan
    inspection.lines = [*_variables(variables, plan), "", *_axes(variables, plan)]
    if plan and not source.variables:
        inspection.source = inspection.source.model_copy(update={"variables": list(plan.fields)})
    return inspection
