"""Rows in any order → rows in order of time, in bounded memory: sorted runs on disk, read back by period."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.ipc

from isopleth.ingest.stations.table import Rows

ROWS_HELD = 500_000
BATCH = 2_048  # rows that are read back together


class Sorter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: list[Rows] = []
        self._held_count = 0
        self._runs: list[np.ndarray] = []  # for each run, the first and last time of each batch: (batch, 2)
        self._counts = pd.Series(dtype=np.int64)  # of the rows in the runs, by minute

    def add(self, rows: Rows) -> None:
        self._held.append(rows)
        self._held_count += len(rows["time"])
        if self._held_count >= ROWS_HELD:
            self._spill()

    def _take_held(self) -> Rows:
        """All rows in memory as one. A variable that some lack is NaN there."""
        held = self._held
        self._held = []
        self._held_count = 0
        joined = {}
        for key in dict.fromkeys(key for rows in held for key in rows):
            parts = [
                rows[key] if key in rows else np.full(len(rows["time"]), np.nan, np.float32) for rows in held
            ]
            joined[key] = np.concatenate(parts)
        return joined

    def _spill(self) -> None:
        rows = self._take_held()
        order = np.argsort(rows["time"], kind="stable")
        times = rows["time"][order]
        table = pyarrow.table({key: column[order] for key, column in rows.items()})
        options = pyarrow.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pyarrow.ipc.new_file(self._path(len(self._runs)), table.schema, options=options) as file:
            file.write_table(table, BATCH)
        firsts = np.arange(0, len(times), BATCH)
        lasts = np.minimum(firsts + BATCH, len(times)) - 1
        self._runs.append(np.c_[times[firsts], times[lasts]])
        minutes, counts = np.unique(times // 60, return_counts=True)
        self._counts = self._counts.add(pd.Series(counts, minutes), fill_value=0)

    def _path(self, run: int) -> str:
        return str(self.folder / f"{run}.arrow")

    def periods(self) -> Iterator[pd.DataFrame]:
        """All rows of one period after another. Those of one time keep the order in which they came."""
        if not self._runs:
            if self._held:
                yield pd.DataFrame(self._take_held(), copy=False)
            return
        if self._held_count:
            self._spill()
        counts = self._counts.sort_index()
        rows_before = counts.cumsum() - counts
        for _, minutes in counts.groupby(rows_before // ROWS_HELD):
            start = 60 * minutes.index[0]
            end = 60 * (minutes.index[-1] + 1)
            parts = [self._read(run, start, end) for run in range(len(self._runs))]
            table = pyarrow.concat_tables(
                [part for part in parts if part is not None], promote_options="default"
            )
            yield table.to_pandas(use_threads=False)

    def _read(self, run: int, start: int, end: int) -> pyarrow.Table | None:
        """A run's rows from one time to before another. None if no batch reaches into that period."""
        first_times, last_times = self._runs[run].T
        batches = np.flatnonzero((last_times >= start) & (first_times < end))
        if not len(batches):
            return None
        with pyarrow.OSFile(self._path(run)) as stream:
            file = pyarrow.ipc.open_file(stream, options=pyarrow.ipc.IpcReadOptions(use_threads=False))
            table = pyarrow.Table.from_batches([file.get_batch(int(batch)) for batch in batches])
        first, stop = np.searchsorted(table["time"].to_numpy(), [start, end])
        return table.take(np.arange(first, stop))  # a slice would keep whole batches of every run in memory
