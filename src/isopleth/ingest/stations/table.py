"""The table of cells that every kind of station file is first turned into, and the limits on its size."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from isopleth.data.cell_methods import CellMethods
from isopleth.errors import IsoplethError

MAX_ROWS = 2_000_000_000
MAX_COLUMNS = 50_000
CELLS_AT_ONCE = 1_000_000

Rows = dict[str, np.ndarray]  # what is read from a table: time, station number, position, level and variables


class MalformedRow(NamedTuple):
    """A line of text with more or fewer cells than the header, which may therefore be in the wrong columns."""

    cells: list[str]
    message: str


@dataclass
class RawTable:
    """A run of rows from one file, with what the file says about them."""

    cells: pyarrow.Table  # text, bytes, numbers or timestamps; two columns may share a heading
    origin: str  # the file, as messages name it
    row_numbers: np.ndarray  # as messages quote them
    row_word: str = "row"
    # By heading, what the file states apart from it:
    units: dict[str, str] = field(default_factory=dict)
    standard_names: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    cell_methods: dict[str, CellMethods] = field(default_factory=dict)

    missing: list[str] = field(default_factory=list)  # the marks that the file declares
    title: "RawTable | None" = None  # stations, positions or a time zone, from above the header
    aloft: bool = False
    encoding: str = "utf-8"  # of cells that are bytes
    named_variable: str | None = None  # the heading that the file's name gave to its values
    by_station: bool = False  # whether the file has those values in a column for each station
    dropped: Counter[str] = field(default_factory=Counter)  # lines that are no rows, by reason
    malformed: list[MalformedRow] = field(default_factory=list)

    @cached_property
    def headings(self) -> list[str]:
        return self.cells.column_names

    @property
    def row_count(self) -> int:
        return len(self.row_numbers)

    def column(self, heading: str) -> pyarrow.ChunkedArray:
        return self.cells.column(self.headings.index(heading))

    def take(self, rows: np.ndarray) -> "RawTable":
        """The rows at these positions."""
        return replace(self, cells=self.cells.take(rows), row_numbers=self.row_numbers[rows])

    def to_frame(self) -> pd.DataFrame:
        """The cells, indexed by the rows' positions."""
        return pd.concat([column.to_pandas() for column in self.cells.columns], axis=1, keys=self.headings)

    def with_frame(self, frame: pd.DataFrame) -> "RawTable":
        """This table with other cells: some of the rows of `to_frame`, with any columns."""
        cells = from_frame(frame, self.origin).cells
        return replace(self, cells=cells, row_numbers=self.row_numbers[frame.index])

    def at(self, row: int | np.integer) -> str:
        """Where the row at a position stands in its file, for a message."""
        return f"{self.origin}, {self.row_word} {self.row_numbers[row]}"

    def quote(self, heading: str, flagged: np.ndarray) -> str:
        """The start of a message about the first flagged cell of a column."""
        row = int(np.argmax(flagged))
        cell = str(self.column(heading)[row].as_py()).strip()
        if self.by_station:
            heading = self.column("station")[row].as_py()
        return f"{self.at(row)}: '{cell[:60]}' in column '{heading}'"

    def refuse_malformed(self) -> None:
        if self.malformed:
            raise IsoplethError(self.malformed[0].message)


def from_texts(headings: list[str], columns: list[list[str]], origin: str, row_word: str) -> RawTable:
    """A small table from the texts of each column."""
    arrays = [pyarrow.array(column, pyarrow.string()) for column in columns]
    cells = pyarrow.table(arrays, names=headings)
    return RawTable(cells, origin, np.arange(1, cells.num_rows + 1), row_word)


def from_frame(frame: pd.DataFrame, origin: str, first_row: int = 1) -> RawTable:
    """The columns of a DataFrame, with any index that has a name or holds times."""
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None and "time" not in frame.columns:
        frame = frame.rename_axis("time")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    arrays = [_to_arrow(column) for _, column in frame.items()]
    cells = pyarrow.table(arrays, names=[str(name).strip() for name in frame.columns])
    return RawTable(cells, origin, np.arange(first_row, first_row + len(frame)))


def _to_arrow(column: pd.Series) -> pyarrow.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).infer_objects()
    if column.dtype.kind == "f":
        return pyarrow.array(column.to_numpy(np.float64, na_value=np.nan))
    if column.dtype.kind in "iuM":
        return pyarrow.array(column, from_pandas=True)
    content = pd.api.types.infer_dtype(column, skipna=True)
    if content == "string":
        return pyarrow.array(column, from_pandas=True).cast(pyarrow.string())
    if content == "bytes":
        return pyarrow.array(column.to_numpy(object), pyarrow.binary(), from_pandas=True)
    texts = [as_text(cell) for cell in column]
    return pyarrow.array(texts, pyarrow.string(), mask=column.isna().to_numpy())


def as_text(cell: object) -> str:
    """A cell as it would be typed: 7005.0 is `7005`."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def check_size(origin: object, rows: int, columns: int = 0) -> None:
    if rows > MAX_ROWS:
        raise IsoplethError(
            f"{origin} has over {MAX_ROWS:,} rows, the limit for one source. "
            "Keep only the stations and times that you need."
        )
    if columns > MAX_COLUMNS:
        raise IsoplethError(
            f"{origin} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Write one row for each station and time."
        )
