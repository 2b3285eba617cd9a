"""Finding the header of delimited text, its separator, and the rows of units under it."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

from isopleth.config.observations import StationSource
from isopleth.errors import IsoplethError
from isopleth.ingest.stations.producers import header_of_rows, producer_of
from isopleth.ingest.stations.spellings import role_of
from isopleth.ingest.stations.splitting import split_line

SEPARATORS = ",;\t| "
HEADER_WITHIN = 1_000  # lines
RULE = "-=+|: "  # what a line is drawn with

_ROWS_IN_A_TITLE = 60  # no header lies below a longer run of rows
_TWO_NUMBERS = re.compile(r"(?<![\w.])[+-]?\d[\d.:-]*+(?![\w.]).*?(?<![\w.])[+-]?\d[\d.:-]*+(?![\w.])")
_STARTS_WITH_A_NUMBER = re.compile(
    r"(?!(?:0[.,]0*1|1/10|10'?s?) ?[^\d\s,.:/-])[NSEW+. -]*\d"  # but `0.1 mm` is a unit
)
_WITHOUT_NUMBERS = str.maketrans("", "", "0123456789.+-")


class Header(NamedTuple):
    names: list[str]
    separator: str
    title_end: int  # the number of lines above it
    rows_start: int  # the number of lines down to and including it


class _Merit(NamedTuple):
    """How much a line looks like the header. The greatest wins."""

    of_a_producer: bool
    timed: bool  # a small table in the title has known names too, but no time
    known_names: int
    not_a_comment: bool
    not_by_spaces: bool


def names_in(line: str, separator: str) -> list[str]:
    """The cells of a line that may be marked as a comment."""
    return split_line(line.lstrip("#\ufeff"), separator)


def find_header(
    origin: str, head: list[str], source: StationSource, is_known: Callable[[str], bool]
) -> Header:
    """The header among a file's first lines: the user's, a producer's, or the line with the most known names."""
    separators = source.separator or SEPARATORS
    first = next((line for line in head if line.strip() and not line.startswith("#")), None)
    if first is not None:
        names = header_of_rows(first)
        if source.header and not any(map(is_known, re.split(f"[{re.escape(separators)}]", first))):
            names = source.header
        if names:
            separator = max(separators, key=lambda mark: len(names_in(first, mark)) == len(names))
            return Header(names, separator, head.index(first), head.index(first))

    number, separator = _likeliest_line(origin, head, separators, is_known)
    names = names_in(head[number], separator)
    while names and not names[-1]:
        names.pop()
    if not names:
        raise IsoplethError(f"{origin} has no header above its rows. Name its columns in order, in `header`.")
    return Header(names, separator, number, number + 1)


def _is_row(line: str) -> bool:
    return not line.startswith("#") and _TWO_NUMBERS.search(line) is not None


def _candidates(head: list[str]) -> tuple[list[int], bool]:
    """The lines that may be the header, and whether a long run of rows ended the search.

    Of rows that differ only in their numbers, the first stands for all.
    """
    numbers = []
    row_shapes = set()
    run = 0
    for number, line in enumerate(head):
        shape = line.translate(_WITHOUT_NUMBERS)
        if shape in row_shapes:
            run += 1
        elif _is_row(line):
            row_shapes.add(shape)
            numbers.append(number)
            run += 1
        else:
            numbers.append(number)
            run = 0
        if run > _ROWS_IN_A_TITLE:
            return numbers, True
    return numbers, False


def _likeliest_line(
    origin: str, head: list[str], separators: str, is_known: Callable[[str], bool]
) -> tuple[int, str]:
    """The header's place in `head`, and its separator."""
    numbers, reached_rows = _candidates(head)
    merits = {}
    for number, separator in itertools.product(numbers, separators):
        merit = _merit(head, number, separator, is_known)
        if merit:
            merits[number, separator] = merit
    best = max(merits, key=merits.__getitem__, default=None)

    convincing = best and (merits[best].of_a_producer or merits[best].timed or merits[best].known_names > 1)
    if not convincing and not reached_rows and len(head) == HEADER_WITHIN and not _is_row(head[-1]):
        raise IsoplethError(
            f"{origin} has no header of known names in its first {HEADER_WITHIN:,} lines. A title's limit is "
            f"{HEADER_WITHIN - 1} lines: shorten it, or set `columns`, `variables` and perhaps `separator`."
        )
    if best is None:
        raise IsoplethError(
            f"{origin} has no header: no line splits into columns at "
            f"{' or '.join(map(repr, separators))}. Set `separator`."
        )
    if (
        not (convincing or merits[best].known_names)
        and _is_row(head[best[0]])
        and not _heads_times(head, *best)
    ):
        raise IsoplethError(f"{origin} has no header above its rows. Name its columns in order, in `header`.")
    return best


def _heads_times(head: list[str], number: int, separator: str) -> bool:
    """Whether a line's first cell is a word or nothing, above a number. Its other cells may be stations' numbers."""
    first_cells = [names_in(line, separator)[0] for line in head[number : number + 2]]
    return [cell[:1].isdigit() for cell in first_cells] == [False, True]


def _merit(head: list[str], number: int, separator: str, is_known: Callable[[str], bool]) -> _Merit | None:
    """None if the line cannot be a header with this separator."""
    line = head[number]
    if separator not in line and not (separator == " " and "\t" in line):
        return None
    names = names_in(line, separator)
    if len(names) < 2:
        return None
    by_spaces = separator == " "
    if producer_of(names).name:
        return _Merit(True, True, 0, True, not by_spaces)
    if by_spaces and not _rows_fit(head, number, separator, len(names)):  # any prose splits at spaces
        return None
    known_names = sum(map(is_known, names))
    timed = any(role_of(name) in ("stamp", "date", "time", "year") for name in names)
    if timed and known_names == 1:  # a date, and then a column for each station
        has_rows = any(map(_is_row, head[number + 1 : number + 4]))
        timed = has_rows and len(names) > 2 and _rows_fit(head, number, separator, len(names))
    return _Merit(False, timed, known_names, not line.startswith("#"), not by_spaces)


def _rows_fit(head: list[str], number: int, separator: str, width: int) -> bool:
    """Whether the three lines below a line split as it does."""
    below = (line for line in itertools.islice(head, number + 1, None) if line.strip("-= "))
    for line in itertools.islice(below, 3):
        if len(names_in(line, separator)) != width:
            return False
        if separator == " " and set(line) & set(";\t|"):
            return False
    return True


def words_under(header: Header, line: str) -> dict[str, str] | None:
    """By heading, the cells of a line that holds words where a row has numbers. Loggers write their units so."""
    cells = names_in(line, header.separator)
    width = len(header.names)
    if len(cells) < width or cells[:width] == header.names:
        return None
    if not "".join(cells[1:]).strip(RULE) or any(map(_STARTS_WITH_A_NUMBER.match, cells)):
        return None
    words = {name: cell.strip("()[]-") for name, cell in zip(header.names, cells, strict=False)}
    return {name: word for name, word in words.items() if word}
