"""Totals: what a file's values are totals of, and the increments between running ones."""

import re
from dataclasses import dataclass

import numpy as np

from isopleth.config.intervals import seconds_in
from isopleth.data.calendar import DAY, HOUR, Calendar, commonest, in_months
from isopleth.digests import digest
from isopleth.errors import MissingSettingError
from isopleth.ingest.gridded.merging import UNKNOWN, Layer, Merger
from isopleth.ingest.gridded.producers import RUNNING

CONVENTIONS = (
    "Set `accumulation` (--accumulation) to what a value covers: 1h for ERA5, `daily` for totals since 00 UTC "
    "as in ERA5-Land, `forecast` for totals since the start, `reset:6h` for totals that start again every 6 h, or "
    "another duration."
)
_CYCLES = (DAY, 12 * HOUR, 6 * HOUR, 3 * HOUR)  # after which running totals commonly start again
_ENOUGH = 100  # wet records, which show how a file counts
FALLS, DRY, BEGINS, HOLDS, RISES = range(5)


def _changes(merger: Merger, layers: list[Layer], table: np.ndarray) -> np.ndarray:
    """How each record follows the one before it, until it is plain whether they are running totals."""
    found: list[int] = []
    last = None
    for run in np.split(table, np.flatnonzero(np.diff(table["layer"])) + 1):
        merger.inputs.release()
        layer = layers[run["layer"][0]]
        for batch in merger.inputs.batches(layer.field, len(run), 8):
            for values in layer.read(merger.inputs, run["record"][batch]):
                last = values if last is None else last
                change, noise = values - last, 2 * layer.field.quantum + 1e-5 * np.abs(values)
                wet, more = (last > noise) & bool(found), change > noise
                signs = {FALLS: change < -noise, RISES: wet & more, HOLDS: wet, BEGINS: more}
                found.append(next((kind for kind, where in signs.items() if where.any()), DRY))
                last = values
            changes = np.array(found)
            hours = np.unique(table["end"][: len(found)][changes == FALLS] % DAY)
            if (changes != DRY).sum() > _ENOUGH or len(hours) > DAY // min(_CYCLES):
                return changes
    return np.array(found)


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
    for cycle in (cycle for cycle in _CYCLES if falls.size and step and cycle >= 2 * step):
        if running(same_run & ((table["end"] - falls[0]) % cycle != 0), 6):
            return "rises"
    return "falls" if falls.size else "unclear"


def _changes_pace(times: np.ndarray, step: int) -> bool:
    """Whether three intervals in a row are equal and are not the step. A gap does not do that."""
    apart = np.diff(np.unique(times))
    steady = (apart[2:] == apart[1:-1]) & (apart[2:] == apart[:-2])
    return bool((steady & (apart[2:] != step)).any())


def convention(merger: Merger, layers: list[Layer], table: np.ndarray, step: int | None) -> str | int | None:
    """What these totals cover: `stated` by their bounds, a running convention, a period, or None for their step."""
    field = layers[table["layer"][0]].field
    variable, ends, given = field.variable, table["end"], merger.inputs.source.accumulation
    if given and (given[0].isdigit() or not field.rate or variable.range_lost):
        return seconds_in(given) if given[0].isdigit() else given
    stated, starts = variable.bounds is not None, table["start"]
    from_origin = (starts == table["origin"]).all() or len(np.unique(starts)) < len(table)
    if stated and (from_origin or field.rate or not variable.from_ecmwf):
        return "stated"
    named = re.search(r"_(\d+)hr?$", variable.name)
    if period := variable.period or field.per or (HOUR * int(named[1]) if named else None):
        return period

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
        trend = _trend(merger, layers, table, step, forecasts) if field.channel.range[0] == 0 else "unclear"
        if trend == "rises":
            raise MissingSettingError(
                f"{field} only ever rises, as a running total does. {CONVENTIONS}", "accumulation", "forecast"
            )
        says_so = re.search(RUNNING, f"{variable.name} {variable.long_name}", re.IGNORECASE)
        if (forecasts or says_so) and trend == "unclear" and not stated:
            raise unsure
    if stated:
        return "stated"
    hourly = not field.rate and (
        variable.from_ecmwf or field.scale == 1000
    )  # only ECMWF gives rain in metres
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
        starts, ends, goals = self.starts, self.ends, calendar.shift(times, step, -1)
        row, cursor = np.arange(len(times)), times
        rows, parts, whole = [row[:0]], [row[:0]], np.zeros(len(times), bool)
        while row.size and ends.size:
            at = np.searchsorted(ends, cursor).clip(max=len(ends) - 1)
            start, goal = starts[at], goals[row]
            fits = (ends[at] == cursor) & (start >= goal)
            rows.append(row[fits])
            parts.append(at[fits])
            whole[row[fits & (start == goal)]] = True
            row, cursor = row[fits & (start > goal)], start[fits & (start > goal)]
        found, part = np.concatenate(rows), np.concatenate(parts)
        return found[whole[found]], part[whole[found]]


def increments(merger: Merger, layers: list[Layer], table: np.ndarray, *, differenced: bool) -> Increments:
    """From records that cover intervals. Sums and means from a common start can be `differenced`; extremes cannot."""
    lead = merger.inputs.source.lead
    table = merger.without_repeats(layers, table[table["start"] < table["end"]], by_origin=lead is not None)
    table = table[np.lexsort([table["end"], table["origin"] * (lead is not None), table["start"]])]
    found = Increments(table, np.roll(table, 1) if differenced else table)
    if lead is not None:  # the part of each forecast that the next one does not cover by that lead
        short = seconds_in(lead) - (table["end"] - table["origin"])
        apart = commonest(np.diff(np.unique(table["origin"]))) or np.inf
        found = found[(short >= 0) & (short < apart) | (table["origin"] == UNKNOWN)]
    found = found[np.lexsort([-found.starts, found.ends])]
    repeat = np.diff(found.ends, prepend=UNKNOWN) == 0
    clash = found.totals[repeat & (found.totals["origin"] != np.roll(found.totals["origin"], 1))]
    if clash.size:
        raise MissingSettingError(
            f"{layers[clash['layer'][0]].field} is in two forecasts at {merger.calendar.text(clash['end'][0])}. "
            "Choose a lead time with `lead` (--lead 12h).",
            "lead",
            f"{clash['end'][0] - clash['origin'][0]}s",
        )
    return found[~repeat]
