"""Delimited text → tables of cells: the rows under the header, less the lines that are no rows."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow
import pyarrow.compute as pc

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError
from isopleth.ingest.stations.cells import not_text
from isopleth.ingest.stations.header import HEADER_WITHIN, RULE, Header, find_header, words_under
from isopleth.ingest.stations.producers import producer_of
from isopleth.ingest.stations.splitting import SplitRows, aligned, split_line, split_rows
from isopleth.ingest.stations.table import MalformedRow, RawTable, check_size
from isopleth.ingest.stations.title import read_title

MAX_LINE = 2**20  # characters
TEXT_AT_ONCE = 2**22  # characters
_LINES_IN_A_CELL = 100


def read_text(
    stream: IO[bytes], origin: str, source: StationSource, is_known: Callable[[str], bool]
) -> Iterator[RawTable]:
    """The rows of a file, some at a time. `is_known` says which names mark its header."""
    try:
        with io.TextIOWrapper(stream, source.encoding) as text:
            yield from _tables(origin, _blocks(text, origin), source, is_known)
    except UnicodeError:
        raise not_text(origin, source.encoding) from None


def _blocks(stream: IO[str], origin: str) -> Iterator[list[str]]:
    """Whole lines, some at a time. A quoted cell that runs over several stays in one block."""
    lines_above = 0
    while True:
        text = stream.read(TEXT_AT_ONCE) + stream.readline(MAX_LINE + 1)
        if not text:
            return
        parts = [text]
        quotes = text.count('"')
        while quotes % 2 and len(parts) < _LINES_IN_A_CELL and parts[-1].endswith("\n"):
            parts.append(stream.readline(MAX_LINE + 1))
            quotes += parts[-1].count('"')
        lines = "".join(parts).removesuffix("\n").split("\n")
        longest = max(lines, key=len)
        if len(longest) > MAX_LINE:
            number = lines_above + lines.index(longest) + 1
            raise IsoplethError(f"{origin}, line {number} is over 1 MiB long, the limit for one line.")
        lines_above += len(lines)
        yield lines


def _tables(
    origin: str, blocks: Iterator[list[str]], source: StationSource, is_known: Callable[[str], bool]
) -> Iterator[RawTable]:
    lines: list[str] = []
    for block in blocks:
        lines += block
        if len(lines) >= HEADER_WITHIN:
            break
    head = lines[:HEADER_WITHIN]
    if not any(map(str.strip, head)):
        raise IsoplethError(f"{origin} is empty.")
    header = find_header(origin, head, source, is_known)
    check_size(origin, 0, len(header.names))
    described = read_title(origin, head[: header.title_end], header)

    lines_above = header.rows_start
    for stated, line in zip((described.units, described.descriptions), lines[lines_above:], strict=False):
        words = words_under(header, line)
        if words is None:
            break
        stated |= words
        lines_above += 1
    for block in itertools.chain([lines[lines_above:]], blocks):
        yield _table(described, header, block, lines_above)
        lines_above += len(block)


def _table(described: RawTable, header: Header, lines: list[str], lines_above: int) -> RawTable:
    """The rows among some lines, with all that `described` says of them."""
    if header.separator == " ":
        lines = [aligned(line) for line in lines]
    line_numbers = np.arange(len(lines)) + lines_above + 1
    not_rows = _lines_that_are_no_rows(lines, header)
    if not_rows:
        lines = [line for place, line in enumerate(lines) if place not in not_rows]
        line_numbers = np.delete(line_numbers, list(not_rows))

    width = len(header.names)
    rows = split_rows(lines, header.separator, width)
    first_lines = np.cumsum(rows.line_counts) - rows.line_counts
    table = replace(
        described,
        cells=rows.cells.rename_columns(header.names),
        row_numbers=line_numbers[first_lines],
        dropped=Counter(not_rows.values()),
    )
    _refuse_swallowed_rows(table, rows, header)
    misfits = np.flatnonzero(rows.widths != width)
    if not len(misfits) or producer_of(header.names).ragged:
        return table
    malformed = []
    for row in misfits:
        line = lines[first_lines[row]]
        cells = split_line(line, header.separator)
        if _why_no_row(cells, header):
            table.dropped["a note"] += 1
        else:
            message = f"{table.at(row)} has {rows.widths[row]} cells, and the header has {width}. "
            malformed.append(MalformedRow(cells, message + _cause(line, too_many=rows.widths[row] > width)))
    return replace(table.take(np.flatnonzero(rows.widths == width)), malformed=malformed)


def _lines_that_are_no_rows(lines: list[str], header: Header) -> dict[int, str]:
    """The reason for each, by its place. A pattern first finds the few lines that are worth a look."""
    separator = re.escape(header.separator)
    start = '^[\\s\ufeff"]*'
    suspect = "|".join(
        [
            f"{start}#",
            rf'^[{re.escape(RULE)}\s"{separator}]*$',
            rf'^\s*("[^"]*"|[^{separator}]*)[\s"{separator}]*$',  # one cell alone
            rf'{start}{re.escape(header.names[0])}[\s"]*{separator}',
        ]
    )
    matches = pc.match_substring_regex(pyarrow.array(lines, pyarrow.string()), suspect)
    reasons = {}
    for place in pc.indices_nonzero(matches).to_pylist():
        line = lines[place].lstrip("\ufeff")
        if line.count('"') % 2 and not line.startswith("#"):  # a part of a cell that runs over several lines
            continue
        reason = _why_no_row(split_line(line, header.separator), header)
        if reason:
            reasons[place] = reason
    return reasons


def _why_no_row(cells: list[str], header: Header) -> str | None:
    if not any(cells):
        return "empty"
    if cells[0].startswith("#") or not "".join(cells).strip(RULE):
        return "a note"
    if not any(cells[1:]) and not cells[0][0].isdigit():
        return "a note"
    if cells[: len(header.names)] == header.names:
        return "the header again"
    return None


def _refuse_swallowed_rows(table: RawTable, rows: SplitRows, header: Header) -> None:
    """A stray quotation mark makes one cell of the lines below it."""
    for row in np.flatnonzero(rows.line_counts > 1):
        for column in table.cells.columns:
            cell = column[row].as_py()
            holds_a_row = cell.count(header.separator) >= len(header.names) - 1
            if holds_a_row and re.search(r"\n.*\d\d", cell):
                raise IsoplethError(
                    f"{table.at(row)} has a quotation mark that is not closed, and takes in the rows below it."
                )


def _cause(line: str, too_many: bool) -> str:
    if line.count('"') % 2:
        return "Look for a stray quotation mark."
    if too_many:
        return "Put quotes round a cell that holds the separator, or set `separator`."
    return "The file may be cut short; otherwise write an empty cell for each missing value."
