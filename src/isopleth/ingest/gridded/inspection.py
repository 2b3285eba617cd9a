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


@contextlib.contextmanager
def _collecting(notices: list[str]) -> Iterator[None]:
    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            notices.append(record.getMessage())

    logger, handler = logging.getLogger(__package__), Collector()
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


def _variables(variables: list[FileVariable], plan: StorePlan | None) -> list[str]:
    stored = {} if plan is None else {c.variable: c for c in folded([*plan.channels, *plan.static])}
    if plan:  # with the levels that names and settings supply
        variables = supply_levels(variables, plan.inputs.source)[0]
    groups: dict[tuple[str, str, str], list[FileVariable]] = defaultdict(list)
    for variable, name in short_names(variables).items():
        groups[name, variable.name, variable.units].append(variable)
    rows = [["Variable", "In file", "Units", "Stored as", "Levels (hPa)", "Times", "Description"]]
    for (name, in_file, units), own in groups.items():
        levels = [f"{level:g}" for level in sorted({level for variable in own for level in variable.levels})]
        times = np.unique(np.concatenate([np.zeros(0, int), *(p.times for p in own if p.times is not None)]))
        how = "-"
        if plan and (channel := stored.get(name)):
            how = channel.units + (
                f", {channel.method}" if channel.method else ", static" * (channel in plan.static)
            )
        shown = " ".join(levels) if len(levels) <= 6 else f"{len(levels)}, {levels[0]} to {levels[-1]}"
        rows.append(
            [name, in_file, units or "none", how, shown or "-", f"{len(times):,}", own[0].long_name[:40]]
        )
    return columns(rows)


def _axes(variables: list[FileVariable], plan: StorePlan | None) -> list[str]:
    if plan:
        lines = [f"Grid      {plan.grid}{', periodic' * plan.grid.periodic}"]
        times, calendar = plan.axis.shown(plan.channels), plan.axis.calendar
    else:
        shapes = {f"{p.mesh.shape[0]}×{p.mesh.shape[1]} {p.mesh.kind}": None for p in variables if p.mesh}
        lines = [f"Grid      {'; '.join(shapes) or 'not recognised'}"]
        timed = [variable for variable in variables if variable.times is not None]
        calendar = Calendar(timed[0].calendar) if timed else Calendar()
        times = np.unique(
            np.concatenate([np.zeros(0, int), *(p.times for p in timed if p.times is not None)])
        )
    if not times.size:
        return [*lines, "Period    none: only static fields"]
    breaks = gaps(times, calendar.step(times), calendar)
    return [
        *lines,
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
        summary.check(statistics, "At the first and last time")


def _first_answer(error: IsoplethError, source: GridSource) -> GridSource | None:
    """The source with the value that a question about the member or a reduced grid suggests."""
    if not isinstance(error, MissingSettingError) or error.key not in ("member", "regrid"):
        return None
    if getattr(source, error.key) is not None:
        return None
    return source.model_copy(update={error.key: error.example})


def examine(source: GridSource, files: Sequence[str]) -> Inspection:
    found, ledger = Inspection(source), Ledger()
    variables: list[FileVariable] = []
    with contextlib.closing(InputFiles(source, files)) as inputs:
        for file, key in inputs.scan_keys(ledger, hashed=False).items():
            try:
                variables += inputs.scan(ledger, {file: key})
            except IsoplethError as error:
                found.unreadable[file] = str(error)
        inputs.files = found.files = [file for file in inputs.files if file not in found.unreadable]
        plan, attempt = None, source if variables else None
        while attempt and plan is None:
            found.source = inputs.source = attempt
            found.notices.clear()
            try:
                with _collecting(found.notices):
                    plan = make_plan(inputs, variables, ledger)
                    _sample(plan)
            except IsoplethError as error:
                found.problems.append(str(error))
                attempt = _first_answer(error, attempt)
    found.plan = plan
    if variables:
        found.lines = [*_variables(variables, plan), "", *_axes(variables, plan)]
    if plan and not source.variables:
        found.source = found.source.model_copy(update={"variables": list(plan.fields)})
    return found
