"""What each of a channel's records covers: an instant or an interval, by its bounds, its producer or a setting."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from isopleth.config.intervals import MONTH, Method, Stamp, seconds_in
from isopleth.data.calendar import DAY, HOUR, Calendar, commonest, in_months
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded import accumulations
from isopleth.ingest.gridded.fields import Field
from isopleth.ingest.gridded.merging import Layer, Merger, records_of, rows_by_layer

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
    if place < 0.3:
        return "start"
    if place > 0.7:
        return "end"
    return "middle"


def evident_stamp(labels: np.ndarray, step: int | None, calendar: Calendar) -> Stamp | None:
    """A month is the one that its time lies in, and a time half a step off the clock's is a middle."""
    if step == MONTH:
        months = calendar.months(labels)
        return _stamp_in(labels, calendar.month_starts(months), calendar.month_starts(months + 1))
    if step and step <= DAY and (labels % step == step // 2).all():
        return "middle"
    return None


def _usual_stamp(
    field: Field, method: Method, labels: np.ndarray, step: int, calendar: Calendar
) -> Stamp | None:
    """Where producers stamp such a value, if they agree."""
    evident = evident_stamp(labels, step, calendar)
    if step >= DAY:  # gauges and radars are also read from noon to noon
        trusted = in_months(step) or field.variable.method in ("mean", "minimum", "maximum")
        return evident if trusted else None
    if field.variable.from_ecmwf:
        return "end"
    if method == "mean" or (field.rate and evident):
        return evident
    return "end"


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
    named = field.aggregate or field.implied_method
    as_they_are = not (field.derived or (every and step and step < seconds_in(every)))
    if named == "sum" or (named and as_they_are):
        return named
    for variable in (layer.field.variable for layer in layers):
        # Hourly instants often share the time axis, and so the bounds, of the totals that end with them.
        bounds = variable.bounds
        if bounds is not None:
            stamped |= bool(np.diff(bounds).max() >= DAY or (bounds[:, 1] != variable.times).any())
        stamped |= variable.stamp is not None and (step or 0) >= DAY
    return "mean" if stamped else None


def _groups(layers: list[Layer], table: np.ndarray) -> list[np.ndarray]:
    """Each file's rows. One of a time or two shows neither its step nor how it counts, so like ones go together."""
    groups = defaultdict(list)
    for k, rows in enumerate(rows_by_layer(table)):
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
    records: np.ndarray,
    method: Method,
    step: int | None,
    assumed: Stamp | None,
) -> tuple[Stamp | None, int | None]:
    """Give records their intervals, in place. The result is their stamp, and their period if it is a guess."""
    calendar = merger.calendar
    field = layers[records["layer"][0]].field
    variable = field.variable
    labels = np.unique(records["label"])
    spacing = calendar.step(labels) if len(labels) > 2 else step
    if method == "sum" or variable.range_lost:
        convention = accumulations.convention(merger, layers, records, spacing)
    elif variable.bounds is not None:
        convention = accumulations.STATED
    else:
        convention = variable.period or _ecmwf_period(field, spacing)
    if isinstance(convention, str) and convention != accumulations.STATED:
        records["start"] = accumulations.running_starts(records, convention)
        return "end", None
    stamp = None
    if variable.bounds is not None:
        stamp = _stamp_in(records["label"], records["start"], records["end"])
    length = convention or spacing
    if isinstance(length, str) or not length:  # a lone time without bounds could cover anything
        return stamp, None
    if variable.bounds is None:
        usual: Stamp | None = "end"
        if not convention or in_months(length):
            usual = _usual_stamp(field, method, labels, length, calendar)
        stamp = assumed or variable.stamp or usual
        if stamp:
            records["end"] = calendar.ends(records["label"], length, stamp)
            if length >= DAY and not (records["end"] % DAY).any():
                records["end"] += round(merger.inputs.source.day_start * HOUR)
    records["start"] = calendar.shift(records["end"], length, -1)
    is_guess = method == "sum" and not (convention or field.rate) and HOUR < length < DAY
    return stamp, length if is_guess else None


def step_of(merger: Merger, layers: list[Layer]) -> int | None:
    return merger.calendar.step(np.unique(records_of(layers)["label"]))


def series_of(
    merger: Merger, layers: list[Layer], step: int | None, assumed: Stamp | None, *, means: bool
) -> RecordSeries:
    """The `assumed` stamp holds for files without bounds. `means` makes means of values that say nothing."""
    table = records_of(layers)
    method = _method_of(layers, step, merger.inputs.source.every, means)
    if method is None or method == "point":
        return RecordSeries(layers, table, method, step)
    for layer, rows in zip(layers, rows_by_layer(table), strict=True):
        bounds = layer.field.variable.bounds
        if bounds is not None:
            table["start"][rows] = bounds[:, 0]
            table["end"][rows] = bounds[:, 1]
    stamps = {}
    guessed = []
    for rows in _groups(layers, table):
        records = table[rows]
        field = layers[records["layer"][0]].field
        stamp, guess = _cover(merger, layers, records, method, step, assumed)
        table[rows] = records
        stamps[stamp] = field
        if guess:
            guessed.append(guess)
        lengths = merger.calendar.lengths(records["start"], records["end"])
        covered = min(step or np.inf, commonest(lengths) or 0)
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
