"""Columns of cells → numbers, with either decimal mark, grouped thousands, points of the compass or minutes of arc."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute as pc

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.stations.cells import distinct_cells, tidied
from isopleth.ingest.stations.producers import Meaning
from isopleth.ingest.stations.stated_units import HEMISPHERES
from isopleth.ingest.stations.table import RawTable


class NumberColumn(NamedTuple):
    heading: str
    meaning: Meaning


NumberColumns = Mapping[str, NumberColumn]  # by any key

_PLAIN = r"^-?\d+(\.\d+)?$"
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
_SPACE_BETWEEN_THOUSANDS = re.compile(r"(?<=\d)[ '’](?=\d{3}(?:\D|$))")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 102,380 is a hundred, or a hundred thousand
_WITH_DECIMAL_MARK = {
    ".": re.compile(
        r"[+-]?(?:(?:\d*|[1-9]\d{0,2}(?:,\d{3})+)\.\d*(?:[eE][+-]?\d+)?|[1-9]\d{0,2}(?:,\d{3}){2,})"
    ),
    ",": re.compile(
        r"[+-]?(?:(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+),\d+(?:[eE][+-]?\d+)?|[1-9]\d{0,2}(?:\.\d{3}){2,})"
    ),
}
_WITH_QUALITY_FLAG = re.compile(r"(?:[+-]0\d{3}|\+\d{4}|0\d{4}),\d")  # -0035,5 is -3.5 with the flag 5
_SEXAGESIMAL = re.compile(
    r"(\d+)(?:\s*[°o:d-]\s*|\s+)(\d\d?(?:[.,]\d+)?)(?:(?:\s*['′’:m-]\s*|\s+)(\d\d?(?:[.,]\d+)?))?\s*['′’\"”s]*"
)
_RUN_TOGETHER = re.compile(r"(\d\d\d?)(\d\d)(\d\d)")  # degrees, minutes and seconds

_COMPASS = "n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw".split()  # noqa: SIM905
_DIRECTIONS = {point: str(22.5 * place or 360) for place, point in enumerate(_COMPASS)}
_DIRECTIONS |= dict.fromkeys(("vrb", "var", "variable", "calm"), "")
_WORDS_FOR_NUMBERS = {
    "wdir10": _DIRECTIONS,
    "wdir": _DIRECTIONS,
    "si10": {"calm": "0"},
    "tp": dict.fromkeys(("t", "tr", "trace"), "0"),
}


class _Cells(NamedTuple):
    """A column's distinct cells. Arrow reads the plain numbers among them, and the rest are read one by one."""

    codes: np.ndarray  # each row's place among the distinct cells
    is_plain: np.ndarray
    plain: pyarrow.Array
    others: list[str]  # tidied


def read_numbers(
    table: RawTable,
    columns: NumberColumns,
    source: StationSource,
    dropped: Counter[str],
    marks: set[str] | None = None,
) -> dict[str, np.ndarray]:
    """Each column as float64, NaN where missing. `dropped` counts the cells that are let pass as no number.

    They are read together because one column's `279,15` settles what another's `102,380` means. `marks` are the
    decimal marks that are in use, if other cells show them.
    """
    cells = _text_columns(table, columns, source)
    if marks is None:
        marks = _marks_in(cells.values(), source)
    numbers = {}
    for key, (heading, meaning) in columns.items():
        if key in cells:
            values = _parsed(table, heading, cells[key], marks, source, dropped)
        else:
            values = table.column(heading).to_numpy().astype(np.float64)
        for mark in map(str, (*source.missing, *meaning.missing)):
            if _NUMBER.fullmatch(mark):
                values[np.abs(values - float(mark)) <= 1e-7 * abs(float(mark))] = np.nan
        if meaning.trace is not None:
            values[np.abs(values - meaning.trace) < 1e-6] = 0
        numbers[key] = values
    return numbers


def decimal_marks(table: RawTable, columns: NumberColumns, source: StationSource) -> set[str]:
    """The decimal marks that these columns are seen to use."""
    return _marks_in(_text_columns(table, columns, source).values(), source)


def _text_columns(table: RawTable, columns: NumberColumns, source: StationSource) -> dict[str, _Cells]:
    text_columns = {}
    for key, (heading, meaning) in columns.items():
        kind = table.column(heading).type
        if not meaning.cell and (pyarrow.types.is_floating(kind) or pyarrow.types.is_integer(kind)):
            continue
        codes, cells = distinct_cells(table, heading)
        cells = pc.ascii_trim_whitespace(cells)
        if meaning.cell:
            is_plain = np.zeros(len(cells), bool)
        else:
            is_plain = pc.match_substring_regex(cells, _PLAIN).to_numpy(zero_copy_only=False)
        others = []
        if not is_plain.all():
            texts = tidied(cells.filter(~is_plain).to_pylist(), source.missing)
            others = [_spelled_out(text, meaning) for text in texts]
            cells = cells.filter(is_plain)
        text_columns[key] = _Cells(codes, is_plain, cells, others)
    return text_columns


def _spelled_out(cell: str, meaning: Meaning) -> str:
    """A cell as digits, a sign and perhaps points or commas, if it stands for a number."""
    if meaning.cell:
        match = re.fullmatch(meaning.cell, cell)
        return match[1] if match else ""
    cell = re.sub("^[−–]", "-", cell)
    if meaning.variable in HEMISPHERES:
        return _degrees(cell, meaning)
    words = _WORDS_FOR_NUMBERS.get(meaning.variable, {})
    return words.get(cell.lower(), _SPACE_BETWEEN_THOUSANDS.sub("", cell))


def _degrees(cell: str, meaning: Meaning) -> str:
    """`4.412 W`, `-000:27:00`, `50°30'36"N` or `503036N` as a plain number. The sign is that of the whole."""
    sides = "".join(HEMISPHERES[meaning.variable])
    match = re.fullmatch(rf"([+{sides}-]?)\s*(\d.*?)\s*°?\s*([{sides}]?)", cell, re.IGNORECASE)
    if match is None:
        return cell
    before, number, after = match.groups()
    if before and after:
        return cell
    mark = (before + after).upper()
    negative = mark in ("-", sides[1])
    if mark.isalpha() and meaning.sign < 0:  # a letter holds, whichever way the column counts
        negative = not negative
    sign = "-" if negative else ""

    parts = _SEXAGESIMAL.fullmatch(number)
    if parts is None and after:
        parts = _RUN_TOGETHER.fullmatch(number)
    if parts is None:
        return sign + number
    degrees, minutes, seconds = (float(part.replace(",", ".")) for part in parts.groups("0"))
    if max(minutes, seconds) > 60:
        return cell
    return f"{sign}{degrees + minutes / 60 + seconds / 3600:.8e}"


def _marks_in(columns: Iterable[_Cells], source: StationSource) -> set[str]:
    if source.decimal:
        return {source.decimal}
    columns = list(columns)
    others = [text for cells in columns for text in cells.others]
    if not any("," in text or text.count(".") > 1 for text in others):
        return {"."}
    plain = [text for cells in columns for text in cells.plain.to_pylist()]
    unambiguous = [text for text in others + plain if not _EITHER_MARK.fullmatch(text)]
    return {mark for mark, pattern in _WITH_DECIMAL_MARK.items() if any(map(pattern.fullmatch, unambiguous))}


def _number(text: str, marks: set[str]) -> float | None:
    """NaN for an empty text, and None for one that is no number."""
    if _EITHER_MARK.fullmatch(text):
        with_comma = marks == {","}
    else:
        with_comma = _WITH_DECIMAL_MARK[","].fullmatch(text) is not None
    if with_comma:
        text = text.replace(".", "").replace(",", ".")
    elif _EITHER_MARK.fullmatch(text) or _WITH_DECIMAL_MARK["."].fullmatch(text):
        text = text.replace(",", "")
    if _NUMBER.fullmatch(text):
        return float(text)
    return None if text else np.nan


def _parsed(
    table: RawTable,
    heading: str,
    cells: _Cells,
    marks: set[str],
    source: StationSource,
    dropped: Counter[str],
) -> np.ndarray:
    """The number in each row."""
    values = np.empty(len(cells.is_plain))
    if marks == {","}:  # a point then groups thousands
        values[cells.is_plain] = [_number(text, marks) for text in cells.plain.to_pylist()]
    else:
        values[cells.is_plain] = cells.plain.cast(pyarrow.float64()).to_numpy()
    if not cells.others:
        return values[cells.codes]

    def rows_of(flags: list[bool]) -> np.ndarray:
        """Which rows hold a flagged one of the other cells."""
        flagged = np.zeros(len(cells.is_plain), bool)
        flagged[~cells.is_plain] = flags
        return flagged[cells.codes]

    ambiguous = ["," in text and bool(_EITHER_MARK.fullmatch(text)) for text in cells.others]
    if len(marks) != 1 and any(ambiguous):
        raise MissingSettingError(
            f"{table.quote(heading, rows_of(ambiguous))} has a comma that may mark decimals or thousands. "
            'Set `decimal` to "," if it marks decimals, and to "." if not.',
            "decimal",
            ",",
        )
    with_flags = [bool(_WITH_QUALITY_FLAG.fullmatch(text)) for text in cells.others]
    if not source.decimal and any(with_flags):
        raise IsoplethError(
            f"{table.quote(heading, rows_of(with_flags))} looks like a value in tenths and its quality flag, as in "
            "NOAA's ISD. Keep ISD's own header, or give the flag a column of its own. If the comma marks decimals, "
            'set `decimal` to ",".'
        )
    others = [_number(text, marks) for text in cells.others]
    values[~cells.is_plain] = np.array(others, float)
    values = values[cells.codes]
    if None in others:
        unread = rows_of([number is None for number in others])
        mostly_unread = others.count(None) > 2 and unread.sum() > (~np.isnan(values)).sum()
        if source.impossible == "refuse" or mostly_unread:
            raise IsoplethError(
                f"{table.quote(heading, unread)} is not a number. If it marks a missing value, add it to `missing`; "
                "units belong in the header or in `units`, and a quality flag in a column of its own."
            )
        dropped["not a number"] += int(unread.sum())
    return values
