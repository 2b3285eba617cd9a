"""Totals: what a file's values are totals of, and the increments between running ones."""

import re
from dataclasses import dataclass

import numpy as np

from isopleth.config.intervals import seconds_in
from isopleth.data.calendar import DAY, HOUR, Calendar, commonest, in_months
from isopleth.digests import digest
from isopleth.errors import MissingSettingError
from isopleth.ingest.gridded.merging import UNKNOWN, Layer, Merger, rows_by_layer
from isopleth.ingest.gridded.producers import RUNNING

CONVENTIONS = (
    "Set `accumulation` (--accumulation) to what a value covers: 1h for ERA5, `daily` for totals since 00 UTC "
    "as in ERA5-Land, `forecast` for totals since the start, `reset:6h` for totals that start again every 6 h, or "
    "another duration."
)
STATED = "stated"  # the convention of totals whose bounds say what they cover
_CYCLES = (DAY, 12 * HOUR, 6 * HOUR, 3 * HOUR)  # after which running totals commonly start again
_ENOUGH = 100  # wet records, which show how a file counts
# How a record follows the one before it, in the cell where that says most.
FALLS, DRY, BEGINS, HOLDS, RISES = range(5)


def _change(last: np.ndarray, values: np.ndarray, quantum: float) -> int:
    noise = 2 * quantum + 1e-5 * np.abs(values)
    change = values - last
    wet = last > noise
    more = change > noise
    if (change < -noise).any():
        return FALLS
    if (wet & more).any():
        return RISES
    if wet.any():
        return HOLDS
    return BEGINS if more.any() else DRY


def _changes(merger: Merger, layers: list[Layer], table: np.ndarray) -> np.ndarray:
    """How each record follows the one before it, until it is plain whether they are running totals."""
    changes: list[int] = []
    last = None
    for rows in rows_by_layer(table):
        merger.inputs.release()
        layer = layers[table["layer"][rows[0]]]
        for batch in merger.inputs.batches(layer.field, len(rows), 8):
            for values in layer.read(merger.inputs, table["record"][rows[batch]]):
                changes.append(DRY if last is None else _change(last, values, layer.field.quantum))
                last = values
            so_far = np.array(changes)
            falling_hours = np.unique(table["end"][: len(so_far)][so_far == FALLS] % DAY)
            if (so_far != DRY).sum() > _ENOUGH or len(falling_hours) > DAY // min(_CYCLES):
                return so_far
    return np.array(changes)


def _trend(merger: Merger, layers: list[Layer], table: np.ndarray, step: int | None, forecasts: bool) -> str:
    """`rises` if values never fall but where a running total starts again; `falls`; or `unclear`."""
    table = table[np.lexsort([table["end"], table["origin"] * forecasts])]
    keys = [(merger.inputs.key(layers[k].field), layers[k].level) for k in np.unique(table["layer"])]
    key = digest("changes", keys, table["record"], table["end"])
    changes = np.asarray(merger.ledger.recall(key, lambda: _changes(merger, layers, table)))
    table = table[: len(changes)]
    same_run = np.diff(table["origin"] * forecasts, prepend=1) == 0

    def running(within: np.ndarray, enough: int) -> bool:
        seen = changes[within]  # the same rain at every time is no running total
        return FALLS not in seen and (RISES in seen or BEGINS in seen) and (seen >= HOLDS).sum() >= enough

    if running(same_run, min(6, max(2, same_run.sum() - 1))):
        return "rises"
    falls = table["end"][same_run & (changes == FALLS)]
    if not falls.size:
        return "unclear"
    for cycle in _CYCLES:
        within_cycles = same_run & ((table["end"] - falls[0]) % cycle != 0)
        if step and cycle >= 2 * step and running(within_cycles, 6):
            return "rises"
    return "falls"


def _changes_pace(times: np.ndarray, step: int) -> bool:
    """Whether three intervals in a row are equal and are not the step. A gap does not do that."""
    apart = np.diff(np.unique(times))
    steady = (apart[2:] == apart[1:-1]) & (apart[2:] == apart[:-2])
    return bool((steady & (apart[2:] != step)).any())


def convention(merger: Merger, layers: list[Layer], table: np.ndarray, step: int | None) -> str | int | None:
    """What these totals cover: `stated` by their bounds, a running convention, a period, or None for their step."""
    field = layers[table["layer"][0]].field
    variable = field.variable
    ends = table["end"]
    setting = merger.inputs.source.accumulation
    if setting and setting[0].isdigit():
        return seconds_in(setting)
    if setting and (not field.rate or variable.range_lost):
        return setting
    stated = variable.bounds is not None
    from_origin = (table["start"] == table["origin"]).all() or len(np.unique(table["start"])) < len(table)
    if stated and (from_origin or field.rate or not variable.from_ecmwf):
        return STATED
    if variable.period or field.per:
        return variable.period or field.per
    hours_in_name = re.search(r"_(\d+)hr?$", variable.name)
    if hours_in_name and int(hours_in_name[1]):
        return HOUR * int(hours_in_name[1])

    unsure = MissingSettingError(
        f"{field} is a total or a mean, but the file does not say over how long. {CONVENTIONS}",
        "accumulation",
        f"{step or HOUR}s",
    )
    # Whether a total since the start of the forecast would differ from a total over the step.
    forecasts = variable.origins is not None and bool((ends - table["origin"] > (step or 0)).any())
    if variable.range_lost:  # NCEP's and DWD's means run from a start, and others' do not
        raise unsure
    if not field.rate:
        never_negative = field.channel.range[0] == 0
        trend = _trend(merger, layers, table, step, forecasts) if never_negative else "unclear"
        if trend == "rises":
            raise MissingSettingError(
                f"{field} only ever rises, as a running total does. {CONVENTIONS}", "accumulation", "forecast"
            )
        says_so = re.search(RUNNING, f"{variable.name} {variable.long_name}", re.IGNORECASE)
        if (forecasts or says_so) and trend == "unclear" and not stated:
            raise unsure
    if stated:
        return STATED
    hourly = not field.rate and (variable.from_ecmwf or field.scale == 1000)  # only ECMWF's rain is in m
    if hourly and in_months(step):
        raise MissingSettingError(
            f"{field} is monthly. ERA5's monthly means are the totals of a mean day: set `units` (--units "
            f"'{field.name}={field.stated_units}/day'). For totals of the month, set `accumulation` to 1month.",
            f"units.{field.name}",
            f"{field.stated_units}/day",
        )
    if step is None or (hourly and step > HOUR) or (not in_months(step) and _changes_pace(ends, step)):
        raise unsure
    return None


def running_starts(table: np.ndarray, convention: str) -> np.ndarray:
    """When each running total was last zero."""
    if convention == "forecast":  # with no start, the first value is the base, and fits no window itself
        return np.where(table["origin"] == UNKNOWN, table["end"].min() - 1, table["origin"])
    cycle = DAY if convention == "daily" else seconds_in(convention.removeprefix("reset:"))
    return (table["end"] - 1) // cycle * cycle


@dataclass(frozen=True)
class Increments:
    """Values over the shortest intervals that the files give, sorted by their ends, which are distinct.

    Each is a record of `totals`, less the one beside it in `bases` where both run from the same start.
    """

    totals: np.ndarray
    bases: np.ndarray

    @property
    def running(self) -> np.ndarray:
        return (self.bases["start"] == self.totals["start"]) & (self.bases["end"] < self.totals["end"])

    @property
    def starts(self) -> np.ndarray:
        return np.where(self.running, self.bases["end"], self.totals["start"])

    @property
    def ends(self) -> np.ndarray:
        return self.totals["end"]

    def __getitem__(self, index: np.ndarray) -> "Increments":
        return Increments(self.totals[index], self.bases[index])

    def windows(self, times: np.ndarray, step: int, calendar: Calendar) -> tuple[np.ndarray, np.ndarray]:
        """The increments that exactly fill the step before each time, as (time's index, increment's index).

        A time whose window is not wholly covered has none.
        """
        starts = self.starts
        ends = self.ends
        goals = calendar.shift(times, step, -1)
        # Walk back from each time, one increment a turn, until its window's start is met or missed.
        walking = np.arange(len(times))
        cursor = times
        rows = [walking[:0]]
        parts = [walking[:0]]
        whole = np.zeros(len(times), bool)
        while walking.size and ends.size:
            at = np.searchsorted(ends, cursor).clip(max=len(ends) - 1)
            start = starts[at]
            goal = goals[walking]
            fits = (ends[at] == cursor) & (start >= goal)
            rows.append(walking[fits])
            parts.append(at[fits])
            whole[walking[fits & (start == goal)]] = True
            goes_on = fits & (start > goal)
            walking = walking[goes_on]
            cursor = start[goes_on]
        row = np.concatenate(rows)
        return row[whole[row]], np.concatenate(parts)[whole[row]]


def increments(merger: Merger, layers: list[Layer], table: np.ndarray, *, differenced: bool) -> Increments:
    """From records that cover intervals. Sums and means from a common start can be `differenced`; extremes cannot."""
    lead = merger.inputs.source.lead
    table = merger.without_repeats(layers, table[table["start"] < table["end"]], by_origin=lead is not None)
    table = table[np.lexsort([table["end"], table["origin"] * (lead is not None), table["start"]])]
    parts = Increments(table, np.roll(table, 1) if differenced else table)
    if lead is not None:  # the part of each forecast that the next one does not cover by that lead
        short = seconds_in(lead) - (table["end"] - table["origin"])
        apart = commonest(np.diff(np.unique(table["origin"]))) or np.inf
        parts = parts[(short >= 0) & (short < apart) | (table["origin"] == UNKNOWN)]
    parts = parts[np.lexsort([-parts.starts, parts.ends])]
    repeat = np.diff(parts.ends, prepend=UNKNOWN) == 0
    clash = parts.totals[repeat & (parts.totals["origin"] != np.roll(parts.totals["origin"], 1))]
    if clash.size:
        raise MissingSettingError(
            f"{layers[clash['layer'][0]].field} is in two forecasts at {merger.calendar.text(clash['end'][0])}. "
            "Choose a lead time with `lead` (--lead 12h).",
            "lead",
            f"{clash['end'][0] - clash['origin'][0]}s",
        )
    return parts[~repeat]
