"""One channel's records from all files, in order, with each time once."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from isopleth.data.calendar import Calendar
from isopleth.digests import digest
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded.fields import Field
from isopleth.ingest.gridded.inputs import InputFiles
from isopleth.ingest.gridded.ledger import Ledger

UNKNOWN = np.iinfo(np.int64).min // 2  # the start of a forecast, where the file gives none

# One row a record: the interval that it covers, which is empty for an instant, and its time as the file stamps it.
RECORD = np.dtype(
    [*((key, "i8") for key in ("start", "end", "label", "origin")), ("layer", "i4"), ("record", "i4")]
)


@dataclass(frozen=True, eq=False)
class Layer:
    """A field at one of its levels."""

    field: Field
    level: int = 0

    def read(self, inputs: InputFiles, records: np.ndarray) -> np.ndarray:
        """(records, y, x), in any order of records."""
        unique, back = np.unique(records, return_inverse=True)
        return inputs.read(self.field, unique, [self.level])[back, 0]


def records_of(layers: list[Layer]) -> np.ndarray:
    """The records of all layers as instants, layer by layer."""
    tables = []
    for k, layer in enumerate(layers):
        variable = layer.field.variable
        times = variable.times
        assert times is not None
        table = np.empty(len(times), RECORD)
        table["start"] = table["end"] = table["label"] = times
        table["origin"] = UNKNOWN if variable.origins is None else variable.origins
        table["layer"] = k
        table["record"] = np.arange(len(times))
        tables.append(table)
    return np.concatenate(tables)


def rows_by_layer(table: np.ndarray) -> list[np.ndarray]:
    """The row numbers of each run of records that belong to one layer."""
    return np.split(np.arange(len(table)), np.flatnonzero(np.diff(table["layer"])) + 1)


def differences(first: np.ndarray, second: np.ndarray, quantum: float) -> np.ndarray:
    """Each record's largest difference where both have values, or 0 if packing and rounding explain it."""
    gap = np.nan_to_num(np.abs(first - second))
    size = np.nan_to_num(np.fmax.reduce(np.abs(first), (-2, -1), keepdims=True))
    return np.where(gap > quantum + 1e-6 * size, gap, 0).max((-2, -1))


@dataclass(frozen=True)
class Merger:
    inputs: InputFiles
    ledger: Ledger
    calendar: Calendar

    def without_repeats(self, layers: list[Layer], table: np.ndarray, *, by_origin: bool) -> np.ndarray:
        """Sort by end. Of records for the same time, which must agree, keep the one with the most values."""
        keys = ["end", "start", "origin"] if by_origin else ["end", "start"]
        table = table[np.lexsort([table[key] for key in reversed(keys)])]
        while len(table) > 1:
            repeat = np.append(False, np.all([table[key][1:] == table[key][:-1] for key in keys], 0))
            seconds = np.flatnonzero(repeat[1:] & ~repeat[:-1]) + 1
            if not seconds.size:
                break
            pairs = table["layer"][seconds - 1].astype(np.int64) * len(layers) + table["layer"][seconds]
            for pair in np.unique(pairs):
                at = seconds[pairs == pair]
                fuller = self._compare(layers, table[at - 1], table[at])
                table[at[fuller] - 1] = table[at[fuller]]
            table = np.delete(table, seconds)
        return table

    def _compare(self, layers: list[Layer], first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Where the second has more values than the first."""
        sides = [(layers[table["layer"][0]], table["record"]) for table in (first, second)]
        parts = [part for layer, at in sides for part in (self.inputs.key(layer.field), layer.level, at)]
        key = digest("repeat", *parts)
        work_out = functools.partial(self._read_both, sides, first, second)
        return np.asarray(self.ledger.recall(key, work_out))

    def _read_both(
        self, sides: list[tuple[Layer, np.ndarray]], first: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        one, other = (layer.field for layer, _ in sides)
        fuller = []
        self.inputs.release()
        for batch in self.inputs.batches(one, len(first)):
            ours, theirs = (layer.read(self.inputs, records[batch]) for layer, records in sides)
            gaps = differences(ours, theirs, one.quantum + other.quantum)
            if gaps.any():
                k = int(np.flatnonzero(gaps)[0])
                raise self._disagreement(one, other, first[batch][k], second[batch][k], gaps[k])
            fuller.append(np.isnan(theirs).sum((1, 2)) < np.isnan(ours).sum((1, 2)))
        return np.concatenate(fuller)

    def _disagreement(
        self, one: Field, other: Field, first: np.void, second: np.void, gap: float
    ) -> IsoplethError:
        who = f"{one.variable.file} and {other.variable.file} hold"
        if one.variable.file == other.variable.file:
            who = f"{one.variable.file} holds"
        when = self.calendar.text(first["end"])
        fault = f"{who} {one.name} at {when} twice, and the two disagree by up to {gap:.4g} {one.units}."
        if UNKNOWN != first["origin"] != second["origin"] != UNKNOWN:
            return MissingSettingError(
                f"{fault} They are from different forecasts: choose a lead time with `lead` (--lead 12h).",
                "lead",
                f"{first['end'] - first['origin']}s",
            )
        return IsoplethError(f"{fault} Remove one of them, or choose with `variables` or `period`.")

    def as_static(self, field: Field) -> Field | None:
        """A field without its time, if all its records are the same."""
        variable = field.variable
        layer = Layer(field)
        assert variable.times is not None
        records = np.arange(len(variable.times))

        def constant() -> bool:
            self.inputs.release()
            first = layer.read(self.inputs, records[:1])
            others = (
                layer.read(self.inputs, records[batch]) for batch in self.inputs.batches(field, len(records))
            )
            return not any(differences(other, first, 2 * field.quantum).any() for other in others)

        if not self.ledger.recall(digest("constant", self.inputs.key(field)), constant):
            return None
        timeless = dataclasses.replace(variable, times=None, bounds=None, origins=None)
        return dataclasses.replace(field, variable=timeless, method=None)
