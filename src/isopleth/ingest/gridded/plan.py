"""The plan of a store: its grid, channels and times, and where each value comes from."""

import dataclasses
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from isopleth.config.intervals import Method
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.draws import scrambled
from isopleth.data.grid import Grid
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel
from isopleth.data.vocabulary import ALIASES, VARIABLES
from isopleth.digests import digest
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded import limits
from isopleth.ingest.gridded.fields import Field, choose_fields
from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.gridded.inputs import InputFiles
from isopleth.ingest.gridded.ledger import Ledger
from isopleth.ingest.gridded.levels import level_needed
from isopleth.ingest.gridded.merging import Layer, Merger, differences
from isopleth.ingest.gridded.plausible import check_possible
from isopleth.ingest.gridded.producers import INVARIANT
from isopleth.ingest.gridded.timeline import Timeline
from isopleth.ingest.gridded.vectors import Rotation, rotations

log = logging.getLogger(__name__)

_LONGEST_SEASON = 92 * DAY
_LONGEST_YEAR = 366 * DAY

# How a channel's terms combine, and from what.
_REDUCTIONS: dict[Method | None, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0.0),
    "mean": (np.add, 0.0),
    "minimum": (np.minimum, np.inf),
    "maximum": (np.maximum, -np.inf),
}


def _combine(
    total: np.ndarray, positions: np.ndarray, weights: np.ndarray, values: np.ndarray, method: Method | None
) -> None:
    """Take weighted values (term, y, x) into a running sum or extreme (row, y, x). Their positions are sorted."""
    reduce = _REDUCTIONS[method][0]
    firsts = np.flatnonzero(np.diff(positions, prepend=-1))
    values = values * weights.astype(float)[:, None, None]
    if len(firsts) < len(positions):
        values = reduce.reduceat(values, firsts)
    total[positions[firsts]] = reduce(total[positions[firsts]], values)


@dataclass(frozen=True)
class StorePlan:
    inputs: InputFiles
    grid: Grid
    axis: TimeAxis
    layers: dict[Channel, list[Layer]]  # of the channels that have times
    terms: dict[Channel, np.ndarray]
    rotations: list[Rotation]
    static: dict[Channel, np.ndarray]
    fields: dict[str, list[Field]]  # by variable, timed or static

    @property
    def channels(self) -> list[Channel]:
        return list(self.layers)

    @property
    def times(self) -> np.ndarray:
        return self.axis.times

    @cached_property
    def _combined(self) -> set[Channel]:
        """The channels whose values are made of several records, or of a part of one."""

        def is_copied(terms: np.ndarray) -> bool:
            return np.array_equal(terms["row"], np.arange(len(self.times))) and (terms["weight"] == 1).all()

        return {
            channel for channel in self.layers if channel.over_interval and not is_copied(self.terms[channel])
        }

    def signatures(self) -> np.ndarray:
        """A number for each time that changes whenever its values might, and not when other times are added."""
        total = scrambled(self.times.astype(np.uint64))
        for position, (channel, layers) in enumerate(self.layers.items()):
            keys = [digest(self.inputs.key(layer.field), layer.level, position) for layer in layers]
            terms = self.terms[channel]
            seeds = np.array([int(key[:16], 16) for key in keys], np.uint64)[terms["layer"]]
            seeds = scrambled(seeds + terms["record"].astype(np.uint64))
            np.add.at(total, terms["row"], scrambled(seeds + terms["weight"].view(np.uint32)))
        return total

    def read(self, rows: np.ndarray) -> np.ndarray:
        """(rows, channel, y, x) from the inputs, reading each record once for all its levels. Rows ascend."""
        channels = self.channels
        out = np.empty((len(rows), len(channels), *self.grid.shape), np.float32)
        totals = {
            k: np.full(out[:, k].shape, _REDUCTIONS[channel.method][1])
            for k, channel in enumerate(channels)
            if channel in self._combined
        }
        for k, terms, values in self._values_of_terms(rows):
            positions = np.searchsorted(rows, terms["row"])
            if k in totals:
                _combine(totals[k], positions, terms["weight"], values, channels[k].method)
            else:
                out[positions, k] = values
        for k, total in totals.items():
            out[:, k] = total
        for k, channel in enumerate(channels):
            if channel.rain and channel.over_interval:
                self._check_rain(channel, out[:, k])
        for rotation in self.rotations:
            rotation.apply(out)
        self.inputs.release()
        return out

    def _values_of_terms(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """A channel's position, some of its terms in these rows, and their records' values (term, y, x); by file."""
        needs: dict[Field, list[tuple[int, int, np.ndarray]]] = defaultdict(list)
        for k, (channel, layers) in enumerate(self.layers.items()):
            terms = self.terms[channel]
            terms = terms[slice(*np.searchsorted(terms["row"], [rows[0], rows[-1] + 1]))]
            terms = terms[np.isin(terms["row"], rows)]
            for index in np.unique(terms["layer"]):
                needs[layers[index].field].append((k, layers[index].level, terms[terms["layer"] == index]))
        for field in sorted(needs, key=lambda field: field.variable.file):
            levels = sorted({level for _, level, _ in needs[field]})
            records = np.unique(np.concatenate([terms["record"] for *_, terms in needs[field]]))
            for batch in self.inputs.batches(field, len(records), len(levels)):
                values = self.inputs.read(field, records[batch], levels)
                for k, level, terms in needs[field]:
                    in_batch = terms[np.isin(terms["record"], records[batch])]
                    if in_batch.size:
                        positions = np.searchsorted(records[batch], in_batch["record"])
                        yield k, in_batch, values[positions, levels.index(level)]

    def _check_rain(self, channel: Channel, total: np.ndarray) -> None:
        """In place. Packing leaves the differences of running totals slightly below zero."""
        coarsest = max((layer.field for layer in self.layers[channel]), key=lambda field: field.quantum)
        check_possible(coarsest, total, "Check `accumulation`", drop=self.inputs.source.impossible == "drop")
        total[total < 0] = 0


def _calendar(fields: list[Field]) -> Calendar:
    by_calendar = {field.variable.calendar: field for field in fields if field.variable.times is not None}
    if len(by_calendar) > 1:
        (one, first), (other, second) = list(by_calendar.items())[:2]
        raise IsoplethError(
            f"{first} is in the {one} calendar and {second} in {other}. Make a store of each."
        )
    return Calendar(*by_calendar)


def _is_map(field: Field) -> bool:
    """Whether the date in a lone file's attributes is only that of a survey, as in a map of soils or land cover."""
    coverage = field.variable.coverage
    if not field.variable.dated_by_attributes:
        return False
    if coverage is not None and coverage > _LONGEST_YEAR:
        return True
    if coverage is not None and coverage <= _LONGEST_SEASON:
        return False
    return field.categorical or not (field.standard_name or field.method)


def _settle_invariants(merger: Merger, fields: list[Field]) -> list[Field]:
    """Take the time from terrain and the like, where it is the same throughout each file."""
    timed = [field for field in fields if field.variable.times is not None]
    files = Counter(field.name for field in timed)
    maps = {field for field in timed if files[field.name] == 1 and _is_map(field)}
    static = {
        field: merger.as_static(field) for field in timed if field.meaning in INVARIANT or field in maps
    }
    changing = {field.name for field, settled in static.items() if settled is None}
    for field, settled in static.items():
        if settled is None and field.meaning == "orog" and ALIASES.get(field.variable.name.lower()) == "z":
            raise level_needed(
                field.variable, "z", "has no level, yet changes with time, so it is not terrain"
            )
    return [field if field.name in changing else static.get(field) or field for field in fields]


def _levels(name: str, fields: list[Field], required: bool) -> list[float | None]:
    """The levels to store of one variable's fields; only None if it has none."""
    on_levels = [field for field in fields if field.variable.levels]
    flat = [field for field in fields if not field.variable.levels]
    if not on_levels:
        return [None]
    if flat:
        raise IsoplethError(
            f"{on_levels[0]} has pressure levels and {flat[0]} has none, yet both are {name}. Leave one out."
        )
    wanted = fields[0].wanted_levels
    levels = sorted({level for field in fields for level in field.variable.levels})
    absent = [level for level in wanted if level not in levels]
    if absent:
        listed = ", ".join(f"{level:g}" for level in levels)
        fault = f"{fields[0]} has no level {absent[0]:g} hPa, only {listed}."
        if required:
            raise IsoplethError(f"{fault} Change `levels`, which is in hPa.")
        log.warning("%s", fault)
    return [level for level in levels if level in wanted or not wanted]


def _layers_by_channel(name: str, fields: list[Field], required: bool) -> dict[Channel, list[Layer]]:
    """The channels of one variable's fields. If `required`, every level that is asked for must be there."""
    timed = [field for field in fields if field.variable.times is not None]
    static = [field for field in fields if field.variable.times is None]
    if timed and static:
        raise IsoplethError(
            f"{timed[0]} has times and {static[0]} has none, yet both are {name}. Leave one out."
        )
    first = fields[0]
    variable = Channel(
        name, None, first.units, standard_name=first.standard_name, categorical=first.categorical
    )
    parts = {
        part: [dataclasses.replace(field, component=part.component) for field in fields]
        for part in variable.components()
    }
    layers = {}
    for level in _levels(name, fields, required):
        for part, part_fields in parts.items():
            layers[dataclasses.replace(part, level=level)] = _layers_at(level, part_fields)
    return layers


def _layers_at(level: float | None, fields: list[Field]) -> list[Layer]:
    if level is None:
        return [Layer(field) for field in fields]
    return [
        Layer(field, field.variable.levels.index(level)) for field in fields if level in field.variable.levels
    ]


def _channels(fields: list[Field], inputs: InputFiles) -> dict[Channel, list[Layer]]:
    source = inputs.source
    by_name: dict[str, list[Field]] = defaultdict(list)
    for field in fields:
        by_name[field.name].append(field)
    order = list(by_name)
    if not source.variables:  # an order that does not depend on the order of the files
        order = [name for name in VARIABLES if name in by_name] + sorted(by_name.keys() - VARIABLES.keys())
    anywhere = {level for field in fields for level in field.variable.levels}
    required = (
        bool(source.variables) or isinstance(source.levels, dict) or not anywhere.issuperset(source.levels)
    )
    channels: dict[Channel, list[Layer]] = {}
    for name in order:
        channels |= _layers_by_channel(name, by_name[name], required)
    limits.check(f"The number of channels in {inputs}", len(channels), limits.CHANNELS, "Set `variables`.")
    named: dict[str, Channel] = {}
    for channel in channels:
        namesake = named.setdefault(channel.name, channel)
        if namesake != channel:
            flat = namesake if namesake.level is None else channel
            raise IsoplethError(
                f"{channels[flat][0].field} has the name of another variable at a pressure level. Rename it in "
                f"`variables`, as in {flat.name}m={flat.name}."
            )
    return channels


def _static_values(inputs: InputFiles, ledger: Ledger, layers: list[Layer]) -> np.ndarray:
    """A static field, on which all the files that have it must agree. The ledger keeps each file's."""

    def values(layer: Layer) -> np.ndarray:
        inputs.release()
        key = digest("static", inputs.key(layer.field), layer.level)
        return np.asarray(ledger.recall(key, lambda: layer.read(inputs, np.zeros(1, int)).astype(np.float32)))

    first, *others = layers
    first_values = values(first)
    for other in others:
        gap = differences(first_values, values(other), first.field.quantum + other.field.quantum)[0]
        if gap:
            raise IsoplethError(
                f"{first.field} and {other.field} are both {first.field.name}, and disagree by up to {gap:.4g} "
                f"{first.field.units}. Remove one of them, or choose with `variables`."
            )
    return first_values[0]


def make_plan(inputs: InputFiles, variables: list[FileVariable], ledger: Ledger) -> StorePlan:
    fields = choose_fields(variables, inputs.source, str(inputs))
    calendar = _calendar([field for field in fields if field.meaning not in INVARIANT])
    grid = inputs.place(fields, variables)
    cells = len(grid.y) * len(grid.x)
    if not any(field.wanted_levels for field in fields):  # before anything is read
        channel_count = len(
            {(field.name, level) for field in fields for level in field.variable.levels or [0]}
        )
        _check_step(inputs, channel_count * cells)
    merger = Merger(inputs, ledger, calendar)
    channels = _channels(_settle_invariants(merger, fields), inputs)
    _check_step(inputs, len(channels) * cells)
    unused = sorted(set(inputs.files) - {field.variable.file for field in fields})
    if unused:
        more = f" and {len(unused) - 1} more files" if len(unused) > 1 else ""
        log.warning("Nothing that was asked for is in %s%s.", unused[0], more)

    timed = {c: layers for c, layers in channels.items() if layers[0].field.variable.times is not None}
    fixed = {c: layers for c, layers in channels.items() if c not in timed}
    axis = TimeAxis(calendar, np.zeros(0, np.int64))
    terms: dict[Channel, np.ndarray] = {}
    if timed:
        calendar = _calendar([layer.field for layers in timed.values() for layer in layers])
        axis, timed, terms = Timeline(Merger(inputs, ledger, calendar), timed).result()
    values = np.array([[_static_values(inputs, ledger, layers) for layers in fixed.values()]])
    for rotation in rotations(inputs, fixed):
        rotation.apply(values)
    static = dict(zip(fixed, values[0], strict=True))
    used = {
        channel.variable: [layer.field for layer in layers] for channel, layers in (timed | fixed).items()
    }
    return StorePlan(inputs, grid, axis, timed, terms, rotations(inputs, timed), static, used)


def _check_step(inputs: InputFiles, values: int) -> None:
    remedy = "Take less with `region`, `variables` or `levels`."
    limits.check(f"The number of values in one time step of {inputs}", values, limits.STEP_VALUES, remedy)
