"""Lines of delimited text → cells. Arrow's CSV reader is the only parser."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute as pc
import pyarrow.csv

_ASCII_SEPARATOR = "\x1f"  # stands in for a separator of several bytes, which Arrow does not take


class SplitRows(NamedTuple):
    """Rows of text, each cut or padded to one width. The arrays have an entry a row."""

    cells: pyarrow.Table
    widths: np.ndarray  # how many cells the row has, less any empty ones past the wanted width
    line_counts: np.ndarray  # over 1 where a quoted cell holds line breaks


def aligned(line: str) -> str:
    """A line whose cells are aligned with spaces or tabs, with one space between them."""
    return re.sub(r"[ \t]+", " ", line.strip())


def split_line(line: str, separator: str) -> list[str]:
    """The trimmed cells of one line."""
    if separator == " ":
        line = aligned(line)
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    rows = split_rows([line], separator, line.count(separator) + 1)
    columns = rows.cells.columns[: rows.widths[0]]
    return [column[0].as_py().strip() for column in columns]


def split_rows(lines: list[str], separator: str, width: int) -> SplitRows:
    """The cells of lines that are not blank, as text. Spaces as separators must be `aligned` already."""
    text = "\n".join(lines)
    if '"' in text:  # Arrow takes a quotation mark for one only straight after the separator
        text = re.sub(rf'(?m)(^|{re.escape(separator)}) +"(?!")', r'\1"', text)
    if not separator.isascii():
        text = text.replace(separator, _ASCII_SEPARATOR)
        separator = _ASCII_SEPARATOR
    cells, skipped = _parse(text, separator, width)
    row_count = cells.num_rows + len(skipped)
    multiline = row_count < len(lines)
    if not skipped:
        return _fitted(cells, width, multiline)

    by_width = defaultdict(list)
    for row in skipped:
        by_width[row.actual_columns].append(row)
    parts = [_fitted(cells, width, multiline)]
    positions = [np.setdiff1d(np.arange(row_count), [row.number - 1 for row in skipped])]
    for other_width, rows in by_width.items():
        cells, _ = _parse("\n".join(row.text for row in rows), separator, other_width)
        parts.append(_fitted(cells, width, multiline))
        positions.append(np.array([row.number - 1 for row in rows]))
    order = np.argsort(np.concatenate(positions))
    return SplitRows(
        pyarrow.concat_tables(part.cells for part in parts).take(order),
        np.concatenate([part.widths for part in parts])[order],
        np.concatenate([part.line_counts for part in parts])[order],
    )


def _parse(text: str, separator: str, width: int) -> tuple[pyarrow.Table, list[pyarrow.csv.InvalidRow]]:
    """The rows that have `width` cells, and the others."""
    skipped = []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row)
        return "skip"

    names = _numbered(width)
    data = f"\n{text}\n".encode()  # the first break keeps Arrow from looking for a byte order mark
    cells = pyarrow.csv.read_csv(
        pyarrow.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
    )
    return cells, skipped


def _numbered(width: int) -> list[str]:
    return [str(number) for number in range(width)]


def _fitted(cells: pyarrow.Table, width: int, multiline: bool) -> SplitRows:
    """Rows of one width, cut or padded to another."""
    line_counts = np.ones(cells.num_rows, np.int64)
    if multiline:
        for column in cells.columns:
            line_counts += pc.count_substring(column, "\n").to_numpy()
    widths = np.full(cells.num_rows, min(cells.num_columns, width))
    if cells.num_columns == width:
        return SplitRows(cells, widths, line_counts)
    for column in cells.columns[width:]:
        filled = pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        widths[filled] = cells.num_columns
    padding = [pyarrow.repeat("", cells.num_rows)] * (width - cells.num_columns)
    fitted = pyarrow.table(cells.columns[:width] + padding, names=_numbered(width))
    return SplitRows(fitted, widths, line_counts)
