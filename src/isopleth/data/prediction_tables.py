"""Predictions at points as CSV, and users' text as a spreadsheet must see it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isopleth.data.calendar import Calendar
from isopleth.data.domain import Points
from isopleth.data.prediction import Prediction
from isopleth.data.time_axis import TimeAxis
from isopleth.files import atomic

SHOWN_COUNTS = ("_used", "_range")  # the endings of the counts that get a column


def as_text(cells: np.ndarray) -> np.ndarray:
    """A spreadsheet would run a cell that starts like a formula, so such a one gets an apostrophe."""
    texts = pd.Series(cells, dtype=str)
    return texts.mask(texts.str.match(r"[=+@\t\r]|-(?!\d+$)"), "'" + texts).to_numpy(object)


def iso_times(calendar: Calendar, times: np.ndarray) -> np.ndarray:
    distinct, back = np.unique(times, return_inverse=True)
    dates = calendar.dates(distinct)
    return np.array([f"{date if dates.dtype.kind == 'M' else date.isoformat()}Z" for date in dates])[back]


def _rows(block: Prediction, axis: TimeAxis, coords: Mapping[str, Any]) -> pd.DataFrame:
    assert isinstance(block.domain, Points)
    [place] = block.domain.dims
    labels = {
        "time": iso_times(block.calendar, axis.at(block.times).shown(block.channels, as_given=True)),
        "lead_hours": block.lead_hours,
        "member": block.members,
        place: as_text(block.domain.station),
    }
    labels = {name: values for name, values in labels.items() if values is not None}
    table = pd.MultiIndex.from_product(list(labels.values()), names=list(labels)).to_frame(index=False)
    table.insert(1, place, table.pop(place))
    rows_a_time = len(table) // len(block.times)
    for name, (dim, values, _) in coords.items():
        if dim == "member":
            table[name] = np.asarray(values)[table["member"]]
        else:
            table[name] = np.asarray(values)[np.searchsorted(axis.times, block.times)].repeat(rows_a_time)
    for k, channel in enumerate(block.channels):
        table[channel.name] = block.values[:, :, :, k].ravel()
        if block.spread is not None:
            table[f"{channel.name}_spread"] = block.spread[:, :, :, k].ravel()
    for name, count in block.counts.items():
        if name.endswith(SHOWN_COUNTS):
            table[name] = count.astype(int).repeat(rows_a_time)
    return table


def write_table(
    path: Path, axis: TimeAxis, blocks: Iterable[Prediction], coords: Mapping[str, Any] | None = None
) -> None:
    """A row for each time and station or area, and for each lead and member. A missing value is an empty cell.

    `coords` are as for `write_predictions`.
    """
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for k, block in enumerate(blocks):
            rows = _rows(block.folded(), axis, coords or {})
            rows.to_csv(file, header=k == 0, index=False, lineterminator="\n")
