"""Columns of cells → words. Each distinct cell is looked at once, since tables repeat themselves."""

import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute as pc

from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.stations.table import RawTable, as_text

MISSING = frozenset({"", *"na n/a #n/a <na> nan nat null none missing mq m - -- – —".split()})  # noqa: SIM905


class Words(NamedTuple):
    """A column as its distinct texts, which are empty where a cell is missing."""

    codes: np.ndarray  # each row's place among them
    texts: list[str]

    def by_row(self) -> np.ndarray:
        return np.array(self.texts, object)[self.codes]


def not_text(origin: str, encoding: str) -> IsoplethError:
    return MissingSettingError(
        f"{origin} is not {encoding.removesuffix('-sig')} text. Save it as CSV in UTF-8, or set "
        "`encoding`, for example to cp1252 or utf-16.",
        "encoding",
        "cp1252",
    )


def distinct_cells(table: RawTable, heading: str) -> tuple[np.ndarray, pyarrow.Array]:
    """Each row's place among a column's distinct cells, and those cells as text, untrimmed."""
    encoded = pc.dictionary_encode(table.column(heading).combine_chunks(), "encode")
    cells = encoded.dictionary
    if not pyarrow.types.is_string(cells.type):
        try:
            texts = [_as_text(cell, table.encoding) for cell in cells.to_pylist()]
        except UnicodeError:
            raise not_text(f"{table.origin}: '{heading}'", table.encoding) from None
        cells = pyarrow.array(texts, pyarrow.string())
    elif cells.null_count:
        cells = cells.fill_null("")
    return encoded.indices.to_numpy(), cells


def _as_text(cell: object, encoding: str) -> str:
    if cell is None:
        return ""
    if isinstance(cell, bytes):
        return cell.decode(encoding)
    return as_text(cell)


def tidied(
    cells: list[str], missing: Iterable[str] = (), always_missing: Collection[str] = MISSING
) -> list[str]:
    """Cells without padding, typography or a spreadsheet's marks of text. A mark of a missing value becomes empty."""
    marks = {*always_missing, *(mark.strip().lower() for mark in missing)}
    together = "".join(cells)
    if not together.isascii() or '"' in together or "'" in together:
        cells = [_without_typography(cell) for cell in cells]
    return ["" if cell.lower() in marks else cell for cell in map(str.strip, cells)]


def _without_typography(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().strip("\ufeff")
    if text == '""':
        return ""
    return text.removeprefix('="').removesuffix('"').removeprefix("'")


def words(
    table: RawTable, heading: str, missing: Iterable[str] = (), always_missing: Collection[str] = MISSING
) -> Words:
    codes, cells = distinct_cells(table, heading)
    return Words(codes, tidied(cells.to_numpy(zero_copy_only=False).tolist(), missing, always_missing))
