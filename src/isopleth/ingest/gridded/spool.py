"""The values of small files, set aside while each is open for its scan, so that it is opened only once.

Opening a file of one day costs more than reading it, and planning a store takes several passes over its files.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from isopleth.config.grids import GridSource
from isopleth.ingest.gridded.file_variables import FileVariable

SMALL_FILE = 2**21  # values; in a larger file, opening is the lesser part of the work
SMALL_FILE_TO_CUT = 2**18  # the same, where most of the values may not be wanted
ROOM = 2**32  # bytes on disk; the files that do not fit are opened again


class _Entry(NamedTuple):
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]


def whole_shape(variable: FileVariable) -> tuple[int, int, int, int]:
    """(records, levels, y, x) of all its values."""
    assert variable.mesh is not None
    records = 1 if variable.times is None else len(variable.times)
    return records, len(variable.levels) or 1, *variable.mesh.shape


class Spool:
    """A scratch file of decoded arrays. Worker processes can read it too."""

    def __init__(self, path: Path, source: GridSource) -> None:
        self.path = path
        cuts = source.region or source.period or source.levels or source.lead or source.member is not None
        self._largest = SMALL_FILE_TO_CUT if cuts else SMALL_FILE
        self._entries: dict[tuple[str, int], _Entry] = {}
        self._size = 0

    def __contains__(self, variable: FileVariable) -> bool:
        return (variable.file, variable.number) in self._entries

    def takes(self, variables: list[FileVariable]) -> bool:
        """Whether the readable variables of one file are few enough."""
        values = sum(math.prod(whole_shape(variable)) for variable in variables)
        return values <= self._largest and self._size < ROOM

    def add(self, variable: FileVariable, values: np.ndarray) -> None:
        with self.path.open("ab") as stream:
            stream.write(values.tobytes())
        self._entries[variable.file, variable.number] = _Entry(self._size, values.dtype, values.shape)
        self._size += values.nbytes

    def read(
        self, variable: FileVariable, records: np.ndarray, levels: list[int], window: tuple[slice, slice]
    ) -> np.ndarray:
        """As a `FileReader` does."""
        offset, dtype, shape = self._entries[variable.file, variable.number]
        record_size = math.prod(shape[1:])
        first = int(records[0])
        count = int(records[-1]) + 1 - first
        start = offset + first * record_size * dtype.itemsize
        values = np.fromfile(self.path, dtype, count * record_size, offset=start).reshape(count, *shape[1:])
        return values[:, :, *window][np.ix_(records - first, levels)]
