"""What each of a channel's records covers: an instant or an interval, by its bounds, its producer or a setting."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from isopleth.config.intervals import MONTH, Method, Stamp, seconds_in
from isopleth.data.calendar import DAY, HOUR, Calendar, commonest, in_months
from isopleth.data.vocabulary import VARIABLES
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded import accumulations
from isopleth.ingest.gridded.fields import Field
from isopleth.ingest.gridded.merging import Layer, Merger, records_of

STAMPS = "Set `stamp` (--stamp) to where its times lie in their intervals: start, middle or end"


@dataclass(frozen=True, eq=False)
class RecordSeries:
    """A channel's records. An interval that nothing places is taken to end at its time, and has no `stamp`."""

    layers: list[Layer]
    records: np.ndarray
    method: Method | None
    step: int | None
    stamp: Stamp | None = None
    guessed: tuple[int, ...] = ()  # periods of totals that only the spacing of the times suggests

    @property
    def field(self) -> Field:
        return self.layers[0].field

    @property
    def over_interval(self) -> bool:
        return self.method not in (None, "point")


def _stamp_in(labels: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Stamp:
    place = np.median((labels - starts) / np.maximum(ends - starts, 1) + (ends == starts))
    return "start" if place < 0.3 else "end" if place > 0.7 else "middle"


def evident_stamp(labels: np.ndarray, step: int | None, calendar: Calendar) -> Stamp | None:
    """A month is the one that its time lies in, and a time half a step off the clock's is a middle."""
    if step == MONTH:
        months = calendar.months(labels)
        return _stamp_in(labels, calendar.month_starts(months), calendar.month_starts(months + 1))
    return "middle" if step and step <= DAY and (labels % step == step // 2).all() else None


def _usual_stamp(
    field: Field, method: Method, labels: np.ndarray, step: int, calendar: Calendar
) -> Stamp | None:
    """Where producers stamp such a value, if they agree."""
    evident = evident_stamp(labels, step, calendar)
    if step >= DAY:  # gauges and radars are also read from noon to noon
        return evident if in_months(step) or field.variable.method in ("mean", "minimum", "maximum") else None
    if field.variable.from_ecmwf:
        return "end"
    if method == "mean":
        return evident
    return evident if field.rate and evident else "end"


def _ecmwf_period(field: Field, step: int | None) -> int | None:
    """ERA5's means and extremes cover an hour, however seldom they are fetched."""
    if not field.variable.from_ecmwf or field.variable.method == "point" or (step or 0) >= DAY:
        return None
    named = re.fullmatch(r"(?:m[xn]2t|10fg|fg10_)(\d+)", field.variable.name)
    return HOUR * int(named[1]) if named else min(HOUR, step or HOUR)


def _method_of(layers: list[Layer], step: int | None, every: str | None, stamped: bool) -> Method | None:
    stated = {layer.field.method: layer.field for layer in layers if layer.field.method}
    if len(stated) > 1:
        (one, first), (other, second) = list(stated.items())[:2]
        raise IsoplethError(
            f"{first} is a {one} and {second} a {other}, yet both are {first.name}. Leave one out, or say what both "
            "are with `cell_methods`."
        )
    if stated:
        return next(iter(stated))
    field = layers[0].field
    named = field.aggregate or (VARIABLES[field.name].method if field.name in VARIABLES else None)
    as_they_are = not (field.derived or (every and step and step < seconds_in(every)))
    if named == "sum" or (named and as_they_are):
        return named
    for variable in (layer.field.variable for layer in layers):
        # Hourly instants often share the time axis, and so the bounds, of the totals that end with them.
        if (bounds := variable.bounds) is not None:
            stamped |= bool(np.diff(bounds).max() >= DAY or (bounds[:, 1] != variable.times).any())
        stamped |= variable.stamp is not None and (step or 0) >= DAY
    return "mean" if stamped else None


def _groups(layers: list[Layer], table: np.ndarray) -> list[np.ndarray]:
    """Each file's rows. One of a time or two shows neither its step nor how it counts, so like ones go together."""
    groups = defaultdict(list)
    for k, rows in enumerate(np.split(np.arange(len(table)), np.flatnonzero(np.diff(table["layer"])) + 1)):
        variable = layers[k].field.variable
        kind = (
            variable.name,
            variable.units,
            variable.bounds is None,
            variable.origins is None,
            variable.stamp,
        )
        groups[k if len(rows) > 2 else kind].append(rows)
    return [np.concatenate(rows) for rows in groups.values()]


def _cover(
    merger: Merger,
    layers: list[Layer],
    own: np.ndarray,
    method: Method,
    step: int | None,
    given: Stamp | None,
) -> tuple[Stamp | None, int | None]:
    """Give records their intervals, in place. The result is their stamp, and their period if it is a guess."""
    source, calendar, field = merger.inputs.source, merger.calendar, layers[own["layer"][0]].field
    variable, labels = field.variable, np.unique(own["label"])
    spacing = calendar.step(labels) if len(labels) > 2 else step
    if method == "sum" or variable.range_lost:
        told = accumulations.convention(merger, layers, own, spacing)
    else:
        told = "stated" if variable.bounds is not None else variable.period or _ecmwf_period(field, spacing)
    if isinstance(told, str) and told != "stated":
        own["start"] = accumulations.running_starts(own, told)
        return "end", None
    stamp = None if variable.bounds is None else _stamp_in(own["label"], own["start"], own["end"])
    if isinstance(told, str) or not (length := told or spacing):
        return stamp, None  # a lone time without bounds could cover anything
    if variable.bounds is None:
        usual = (
            "end" if told and not in_months(length) else _usual_stamp(field, method, labels, length, calendar)
        )
        if stamp := given or variable.stamp or usual:
            own["end"] = calendar.ends(own["label"], length, stamp)
            own["end"] += round(source.day_start * HOUR) * (length >= DAY and not (own["end"] % DAY).any())
    own["start"] = calendar.shift(own["end"], length, -1)
    return stamp, length if method == "sum" and not (told or field.rate) and HOUR < length < DAY else None


def step_of(merger: Merger, layers: list[Layer]) -> int | None:
    return merger.calendar.step(np.unique(records_of(layers)["label"]))


def series_of(
    merger: Merger, layers: list[Layer], step: int | None, given: Stamp | None, *, means: bool
) -> RecordSeries:
    """The stamp that is `given` holds for files without bounds. `means` makes means of values that say nothing."""
    table, method = records_of(layers), _method_of(layers, step, merger.inputs.source.every, means)
    if method is None or method == "point":
        return RecordSeries(layers, table, method, step)
    for layer, own in zip(layers, np.split(table, np.flatnonzero(np.diff(table["layer"])) + 1), strict=True):
        if layer.field.variable.bounds is not None:
            own["start"], own["end"] = layer.field.variable.bounds.T
    stamps, guessed = {}, []
    for rows in _groups(layers, table):
        own, field = table[rows], layers[table["layer"][rows[0]]].field
        stamp, guess = _cover(merger, layers, own, method, step, given)
        table[rows], stamps[stamp] = own, field
        guessed += [guess] if guess else []
        covered = min(step or np.inf, commonest(merger.calendar.lengths(own["start"], own["end"])) or 0)
        if field.per and covered != field.per:
            raise IsoplethError(
                f"{field} is in {field.stated_units}, but a value covers another period. Set `units`."
            )
    if None in stamps and len(stamps) > 1:
        raise MissingSettingError(
            f"{stamps[None]} has no time bounds, and other files of its variable have. {STAMPS}.",
            "stamp",
            "start",
        )
    return RecordSeries(layers, table, method, step, next(iter(stamps)), tuple(guessed))
