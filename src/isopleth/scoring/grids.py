"""Gridded files as series, one for each member. They are read in place, by ingest's own plan."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from isopleth.config.grids import GridSource
from isopleth.data.domain import Points
from isopleth.data.series import Series, in_parts
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded.fields import Field, choose_fields
from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.gridded.inputs import InputFiles
from isopleth.ingest.gridded.ledger import Ledger
from isopleth.ingest.gridded.plan import StorePlan, make_plan
from isopleth.ingest.gridded.producers import INVARIANT
from isopleth.scoring.inputs import BOOKKEEPING, SPREAD, Input, MethodSeries, Terrain


class PlannedSeries:
    """A `Series` that no store holds."""

    def __init__(self, plan: StorePlan) -> None:
        self.plan = plan
        self.domain = plan.grid
        self.channels = tuple(plan.channels)
        self.calendar = plan.axis.calendar
        self.times = plan.times
        self.step = plan.axis.step
        self.stamp = plan.axis.stamp
        self.origin = plan.inputs.source.origin

    def read(self, times: np.ndarray, channels: Sequence[Channel] | None = None) -> np.ndarray:
        values = self.plan.read(np.searchsorted(self.times, times))
        if not channels or tuple(channels) == self.channels:
            return values
        return values[:, [self.channels.index(channel) for channel in channels]]

    def blocks(
        self, times: np.ndarray, channels: Sequence[Channel] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in in_parts(times, len(self.channels) * self.domain.area.size, 2**22):
            yield part, self.read(part, channels)


@dataclass
class GriddedInput(Input):
    """Files, or one Dataset."""

    scanned: list[FileVariable] = field(default_factory=list)  # what they hold, once that is known

    @cached_property
    def source(self) -> GridSource:
        defaults = {} if self.role == "truth" else {"origin": "forecast"}
        return self.new.source(GridSource, self.role, defaults)

    def _files(self, source: GridSource) -> InputFiles:
        given: Any = self.items if isinstance(self.items[0], str) else self.items[0]
        return InputFiles.of(source, given)

    @cached_property
    def fields(self) -> list[Field]:
        """All that its variables make, of the first member."""
        source = self.source
        with self.naming_settings(), closing(self._files(source)) as files:
            if not self.scanned:
                variables = files.scan(Ledger(), files.scan_keys(Ledger(), hashed=False))
                self.scanned = [v for v in variables if not (v.problem and BOOKKEEPING.fullmatch(v.name))]
            members = {variable.member for variable in self.scanned if variable.member is not None}
            if len(members) > 1 and source.member is None:
                source = source.model_copy(update={"member": min(members)})
            return choose_fields(self.scanned, source, str(self))

    @cached_property
    def _timed_fields(self) -> list[Field]:
        timed = [field for field in self.fields if field.variable.times is not None]
        if not timed:
            raise IsoplethError(f"{self} has no field with times.")
        return [
            field for field in timed if field.meaning not in INVARIANT and not field.name.endswith(SPREAD)
        ]

    def meanings(self) -> dict[str, str]:
        meanings = {}
        for timed in self._timed_fields:
            level = next(iter(timed.variable.levels), None)
            channel = Channel(timed.name, level, timed.units, timed.method, standard_name=timed.standard_name)
            meanings[timed.name] = channel.meaning
        return meanings

    def _names(self, meanings: Collection[str]) -> list[str]:
        return [name for name, meaning in self.meanings().items() if name in meanings or meaning in meanings]

    def times_by_variable(self) -> dict[str, set[int]]:
        times: dict[str, set[int]] = {}
        for timed in self._timed_fields:
            times.setdefault(timed.name, set()).update(np.asarray(timed.variable.times).tolist())
        return times

    def leads(self, meanings: Collection[str]) -> list[int]:
        """Those that all the variables have. A single forecast is scored as one series, and has none."""
        names = self._names(meanings)
        leads: dict[str, set[int]] = {}
        starts = set[int]()
        for timed in self._timed_fields:
            variable = timed.variable
            if timed.name not in names:
                continue
            if self.source.lead or variable.origins is None or variable.times is None:
                return []
            ahead = (variable.times if variable.bounds is None else variable.bounds[:, 1]) - variable.origins
            adds_up = variable.bounds is not None or timed.method == "sum"
            shortest = 1 if adds_up else 0
            leads.setdefault(timed.name, set()).update(ahead[ahead >= shortest].tolist())
            starts.update(variable.origins.tolist())
        if len(starts) < 2:
            return []
        common = sorted(set.intersection(*leads.values()))
        return common if any(common) else []

    def _plan(self, held: ExitStack, names: Sequence[str], settings: Mapping[str, Any]) -> StorePlan:
        """For some of the variables, without the settings that are about the others."""
        entries = {entry.partition("=")[0].strip(): entry for entry in self.source.variables}
        others = {field.name for field in self.fields} - set(names)
        changed = {"variables": [entries.get(name, name) for name in names], **settings}
        for key in ("units", "cell_methods", "aggregate", "levels"):
            by_variable = getattr(self.source, key)
            if isinstance(by_variable, dict):
                changed[key] = {name: value for name, value in by_variable.items() if name not in others}
        files = held.enter_context(closing(self._files(self.source.model_copy(update=changed))))
        files.scan_keys(Ledger(), hashed=False)
        return make_plan(files, self.scanned, Ledger())

    @cached_property
    def terrain(self) -> Terrain | None:
        """The height of the ground, if it is among the fields."""
        heights = [field for field in self.fields if field.meaning == "orog"]
        if not heights:
            return None
        with self.naming_settings(), ExitStack() as held:
            plan = self._plan(held, [heights[0].name], {"member": heights[0].variable.member})
            if plan.static:
                return Terrain(plan.grid, next(iter(plan.static.values())))
            return Terrain(plan.grid, plan.read(np.zeros(1, int))[0, 0])

    def open(
        self, held: ExitStack, meanings: Collection[str], lead: int | None, places: Points | None
    ) -> MethodSeries:
        names = self._names(meanings) if meanings else list(self.meanings())
        if not names:
            raise IsoplethError(
                f"{self} has no {' or '.join(meanings)}, only {', '.join(self.meanings())}. "
                f"`variables` can rename one, in --settings under `{self.role}`."
            )
        at_lead = {"lead": f"{lead}s"} if lead is not None and self.leads(names) else {}

        def series(names: list[str], member: int | None, settings: Mapping[str, Any]) -> Series:
            return PlannedSeries(self._plan(held, names, {"member": member, **at_lead, **settings}))

        names_in_file = {
            field.name: field.variable.name for field in self._timed_fields if field.name in names
        }
        numbers: list[Any] = sorted(
            {v.member for v in self.scanned if v.name in names_in_file.values()} - {None}
        )
        if len(numbers) < 2 or self.source.member is not None or self.role == "truth":
            numbers = [self.source.member]
        spreads = [names_in_file[name] + SPREAD for name in names]
        has_spread = len(numbers) == 1 and {variable.name for variable in self.scanned}.issuperset(spreads)
        with self.naming_settings():
            first, stamp = self.with_stamp(partial(series, names, numbers[0]))
            members = [first, *(series(names, number, stamp) for number in numbers[1:])]
            spread = series(spreads, numbers[0], stamp) if has_spread else None
        return MethodSeries(str(self), members, spread, self.terrain if places else None)


def as_one_method(inputs: Sequence[GriddedInput]) -> GriddedInput | None:
    """All of some files together, unless two have a variable at the same time."""
    seen: dict[str, set[int]] = {}
    for files in inputs:
        for name, times in files.times_by_variable().items():
            if not seen.setdefault(name, set()).isdisjoint(times):
                return None
            seen[name] |= times
    first = inputs[0]
    items = [item for files in inputs for item in files.items]
    scanned = [variable for files in inputs for variable in files.scanned]
    return GriddedInput(items, first.role, first.new, first.stamp, scanned)
