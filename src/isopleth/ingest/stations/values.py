"""The numbers of each variable in a table, whether it is wide (a column a variable) or long (a row a value)."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from isopleth.config.observations import StationSource
from isopleth.ingest.stations.cells import MISSING, words
from isopleth.ingest.stations.columns import ColumnFinder
from isopleth.ingest.stations.meanings import Meanings
from isopleth.ingest.stations.numbers import NumberColumn, NumberColumns, decimal_marks, read_numbers
from isopleth.ingest.stations.producers import Meaning, Producer
from isopleth.ingest.stations.table import RawTable


class Errors(NamedTuple):
    """The standard deviations that a table gives for a variable's reports."""

    meaning: Meaning
    numbers: np.ndarray


class Values(NamedTuple):
    """One variable in one unit, in all or some of a table's rows."""

    name: str
    meaning: Meaning
    rows: np.ndarray | slice  # their places in the whole table
    table: RawTable  # those rows alone
    numbers: np.ndarray
    errors: Errors | None


def is_long(finder: ColumnFinder) -> bool:
    named = finder.named
    return bool(named.variable or named.value or (finder.column("variable") and finder.column("value")))


class TableValues:
    """The `variables` of a table, and the numbers of its `place`: the columns of position and level.

    `dropped` counts the values that are left out.
    """

    def __init__(
        self,
        finder: ColumnFinder,
        producer: Producer,
        source: StationSource,
        place_columns: NumberColumns,
        time_columns: list[str],
        aloft: bool,
        dropped: Counter[str],
    ) -> None:
        self.finder = finder
        self.table = finder.table
        self.source = source
        self.dropped = dropped
        self.is_long = is_long(finder)
        if self.is_long:
            self._labels = words(self.table, finder.required("variable"))
            labels = list(dict.fromkeys(self._labels.texts))
        else:
            used = {*time_columns, *(column.heading for column in place_columns.values())}
            labels = [heading for heading in finder.headings if heading not in used]
        self.meanings = Meanings(finder, labels, producer, aloft)
        self.chosen = self.meanings.choose(source)
        taken = {heading for meaning in self.chosen.values() for heading in meaning.columns}
        self.unasked = [meaning for meaning in self.meanings.offered if taken.isdisjoint(meaning.columns)]
        self.variables: list[Values] = []
        self.place = self._read_long(place_columns) if self.is_long else self._read_wide(place_columns)

    def _read_wide(self, place_columns: NumberColumns) -> dict[str, np.ndarray]:
        columns = {}
        for name, meaning in self.chosen.items():
            for heading in meaning.columns:
                columns[f"{name}/{heading}"] = NumberColumn(heading, meaning)
            of_errors = self.meanings.error_of(name, meaning)
            if of_errors and name not in self.source.errors:
                units = self.finder.units(of_errors) or meaning.units
                error_meaning = Meaning(meaning.variable, units, label=of_errors, columns=[of_errors])
                columns[f"{name} error"] = NumberColumn(of_errors, error_meaning)
        numbers = read_numbers(self.table, {**columns, **place_columns}, self.source, self.dropped)

        for name, meaning in self.chosen.items():
            values, *stand_ins = (numbers[f"{name}/{heading}"] for heading in meaning.columns)
            for stand_in in stand_ins:
                values = np.where(np.isnan(values), stand_in, values)
            errors = None
            if f"{name} error" in columns:
                errors = Errors(columns[f"{name} error"].meaning, numbers[f"{name} error"])
            self._add(Values(name, meaning, slice(None), self.table, values, errors))
        return numbers

    def _read_long(self, place_columns: NumberColumns) -> dict[str, np.ndarray]:
        of_values = self.finder.required("value")
        of_errors = self.finder.column("error")
        for name, meaning in self.chosen.items():
            is_label = np.array([text == meaning.label for text in self._labels.texts])
            rows = np.flatnonzero(is_label[self._labels.codes])
            table = self.table.take(rows)
            columns = {"value": NumberColumn(of_values, meaning)}
            if of_errors and name not in self.source.errors:
                columns["error"] = NumberColumn(of_errors, Meaning(meaning.variable))
            marks = decimal_marks(table, {**columns, **place_columns}, self.source)
            numbers = read_numbers(table, columns, self.source, self.dropped, marks)

            for units, part in self._by_units(table).items():
                units = units or meaning.units or self.finder.units(of_values) or ""
                stated = replace(meaning, units=units or None, columns=[of_values])
                errors = None
                if "error" in columns:
                    errors = Errors(
                        replace(stated, columns=[columns["error"].heading]), numbers["error"][part]
                    )
                self._add(Values(name, stated, rows[part], table.take(part), numbers["value"][part], errors))
        return read_numbers(self.table, place_columns, self.source, self.dropped)

    def _by_units(self, table: RawTable) -> dict[str, np.ndarray]:
        """The places of a long table's rows, by the units that they state."""
        heading = self.finder.column("units")
        if heading is None:
            return {"": np.arange(table.row_count)}
        codes, texts = words(table, heading, always_missing=MISSING - {"m"})  # here `m` is a metre
        return {units: np.flatnonzero((np.array(texts) == units)[codes]) for units in dict.fromkeys(texts)}

    def _add(self, values: Values) -> None:
        """Keep a variable, less the values that its producer flags as bad."""
        meaning = values.meaning
        if meaning.flag:
            codes, flags = words(values.table, meaning.flag, always_missing={""})
            bad = np.array([re.fullmatch(meaning.bad, flag) is not None for flag in flags], bool)[codes]
            self.dropped["flagged by the producer"] += int((bad & ~np.isnan(values.numbers)).sum())
            values = values._replace(numbers=np.where(bad, np.nan, values.numbers))
        self.variables.append(values)
