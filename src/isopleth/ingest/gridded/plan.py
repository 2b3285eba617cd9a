"""The plan of a store: its grid, channels and times, and where each value comes from."""

import dataclasses
import functools
import logging
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from isopleth.config.intervals import Method
from isopleth.data.calendar import DAY, Calendar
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


def _mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser (Steele et al. 2014): every bit of the result depends on every bit given."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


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

    def signatures(self) -> np.ndarray:
        """A number for each time that changes whenever its values might, and not when other times are added."""
        total = _mix(self.times.astype(np.uint64))
        for position, (channel, layers) in enumerate(self.layers.items()):
            keys = [digest(self.inputs.key(layer.field), layer.level, position) for layer in layers]
            terms = self.terms[channel]
            seeds = np.array([int(key[:16], 16) for key in keys], np.uint64)[terms["layer"]]
            seeds = _mix(seeds + terms["record"].astype(np.uint64))
            np.add.at(total, terms["row"], _mix(seeds + terms["weight"].view(np.uint32)))
        return total

    def read(self, rows: np.ndarray) -> np.ndarray:
        """(rows, channel, y, x) from the inputs, reading each record once for all its levels. Rows ascend."""
        wanted: dict[Field, list[tuple[int, int, np.ndarray]]] = defaultdict(list)
        for k, (channel, layers) in enumerate(self.layers.items()):
            terms = self.terms[channel]
            terms = terms[slice(*np.searchsorted(terms["row"], [rows[0], rows[-1] + 1]))]
            terms = terms[np.isin(terms["row"], rows)]
            for index in np.unique(terms["layer"]):
                wanted[layers[index].field].append((k, layers[index].level, terms[terms["layer"] == index]))

        out = np.empty((len(rows), len(self.layers), *self.grid.shape), np.float32)
        channels = self.channels
        totals = {
            k: np.full(out[:, k].shape, _REDUCTIONS[c.method][1])
            for k, c in enumerate(channels)
            if c.over_interval
        }
        for field in sorted(wanted, key=lambda field: field.variable.file):
            levels = sorted({level for _, level, _ in wanted[field]})
            records = np.unique(np.concatenate([terms["record"] for *_, terms in wanted[field]]))
            for batch in self.inputs.batches(field, len(records), len(levels)):
                values = self.inputs.read(field, records[batch], levels)
                for k, level, terms in wanted[field]:
                    here = terms[np.isin(terms["record"], records[batch])]
                    to = np.searchsorted(rows, here["row"])
                    taken = values[np.searchsorted(records[batch], here["record"]), levels.index(level)]
                    if k not in totals:
                        out[to, k] = taken
                    elif to.size:
                        reduce, first = (
                            _REDUCTIONS[channels[k].method][0],
                            np.flatnonzero(np.diff(to, prepend=-1)),
                        )
                        taken = taken * here["weight"].astype(float)[:, None, None]
                        taken = reduce.reduceat(taken, first) if len(first) < len(to) else taken
                        totals[k][to[first]] = reduce(totals[k][to[first]], taken)
        for k, total in totals.items():
            if channels[k].rain:
                field = max((layer.field for layer in self.layers[channels[k]]), key=lambda f: f.quantum)
                check_possible(
                    field, total, "Check `accumulation`", drop=self.inputs.source.impossible == "drop"
                )
                total[total < 0] = 0  # packing leaves differences slightly below zero
            out[:, k] = total
        for rotation in self.rotations:
            rotation.apply(out)
        self.inputs.release()
        return out


def _calendar(fields: list[Field]) -> Calendar:
    found = {field.variable.calendar: field for field in fields if field.variable.times is not None}
    if len(found) > 1:
        (one, first), (other, second) = list(found.items())[:2]
        raise IsoplethError(
            f"{first} is in the {one} calendar and {second} in {other}. Make a store of each."
        )
    return Calendar(*found)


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
    return [(static.get(field) if field.name not in changing else None) or field for field in fields]


def _levels(name: str, own: list[Field], wanted: tuple[float, ...], required: bool) -> list[float | None]:
    if len({bool(field.variable.levels) for field in own}) > 1:
        flat, tall = (
            next(field for field in own if bool(field.variable.levels) == has) for has in (False, True)
        )
        raise IsoplethError(
            f"{tall} has pressure levels and {flat} has none, yet both are {name}. Leave one out."
        )
    found = sorted({level for field in own for level in field.variable.levels})
    if found and (absent := [level for level in wanted if level not in found]):
        lacks = f"{own[0]} has no level {absent[0]:g} hPa, only {', '.join(f'{level:g}' for level in found)}."
        if required:
            raise IsoplethError(f"{lacks} Change `levels`, which is in hPa.")
        log.warning("%s", lacks)
    return [level for level in found if level in wanted or not wanted] if found else [None]


def _channels(fields: list[Field], inputs: InputFiles) -> dict[Channel, list[Layer]]:
    source = inputs.source
    by_name: dict[str, list[Field]] = defaultdict(list)
    for field in fields:
        by_name[field.name].append(field)
    if not source.variables:  # an order that does not depend on the order of the files
        order = [name for name in VARIABLES if name in by_name] + sorted(by_name.keys() - VARIABLES.keys())
        by_name = {name: by_name[name] for name in order}
    anywhere = {level for field in fields for level in field.variable.levels}
    required = (
        bool(source.variables) or isinstance(source.levels, dict) or not anywhere.issuperset(source.levels)
    )
    channels: dict[Channel, list[Layer]] = {}
    part = functools.cache(lambda field, component: dataclasses.replace(field, component=component))
    for name, own in by_name.items():
        if len({field.variable.times is None for field in own}) > 1:
            fixed, timed = (
                next(f for f in own if (f.variable.times is None) == flag) for flag in (True, False)
            )
            raise IsoplethError(
                f"{timed} has times and {fixed} has none, yet both are {name}. Leave one out."
            )
        for level in _levels(name, own, own[0].wanted_levels, required):
            for channel in Channel(
                name, level, own[0].units, standard_name=own[0].standard_name, categorical=own[0].categorical
            ).components():
                channels[channel] = [
                    Layer(
                        part(field, channel.component),
                        0 if level is None else field.variable.levels.index(level),
                    )
                    for field in own
                    if level is None or level in field.variable.levels
                ]
    limits.check(f"The number of channels in {inputs}", len(channels), limits.CHANNELS, "Set `variables`.")
    named: dict[str, Channel] = {}
    for channel in channels:
        if (other := named.setdefault(channel.name, channel)) != channel:
            plain = other if other.level is None else channel
            raise IsoplethError(
                f"{channels[plain][0].field} has the name of another variable at a pressure level. Rename it in "
                f"`variables`, as in {plain.name}m={plain.name}."
            )
    return channels


def _static_values(inputs: InputFiles, ledger: Ledger, layers: list[Layer]) -> np.ndarray:
    """A static field, on which all the files that have it must agree. The ledger keeps each file's."""

    def values(layer: Layer) -> np.ndarray:
        inputs.release()
        key = digest("static", inputs.key(layer.field), layer.level)
        return np.asarray(ledger.recall(key, lambda: layer.read(inputs, np.zeros(1, int)).astype(np.float32)))

    first, *others = layers
    kept = values(first)
    for other in others:
        if gap := differences(kept, values(other), first.field.quantum + other.field.quantum)[0]:
            raise IsoplethError(
                f"{first.field} and {other.field} are both {first.field.name}, and disagree by up to {gap:.4g} "
                f"{first.field.units}. Remove one of them, or choose with `variables`."
            )
    return kept[0]


def make_plan(inputs: InputFiles, variables: list[FileVariable], ledger: Ledger) -> StorePlan:
    fields = choose_fields(variables, inputs.source, str(inputs))
    calendar = _calendar([field for field in fields if field.meaning not in INVARIANT])
    grid = inputs.place(fields, variables)
    size = (
        len({(f.name, level) for f in fields for level in f.variable.levels or [0]})
        * len(grid.y)
        * len(grid.x)
    )
    if not any(field.wanted_levels for field in fields):
        _check_step(inputs, size)
    merger = Merger(inputs, ledger, calendar)
    channels = _channels(_settle_invariants(merger, fields), inputs)
    _check_step(inputs, len(channels) * len(grid.y) * len(grid.x))
    if unused := sorted(set(inputs.files) - {field.variable.file for field in fields}):
        more = f" and {len(unused) - 1} more files" if len(unused) > 1 else ""
        log.warning("Nothing that was asked for is in %s%s.", unused[0], more)

    timed = {c: layers for c, layers in channels.items() if layers[0].field.variable.times is not None}
    fixed = {c: layers for c, layers in channels.items() if c not in timed}
    axis, terms = TimeAxis(calendar, np.zeros(0, np.int64)), dict[Channel, np.ndarray]()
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
