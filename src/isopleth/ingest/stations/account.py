"""What a source's tables held that was left out, and why."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from isopleth.ingest.stations.columns import listed
from isopleth.ingest.stations.identifiers import NO_STATION

NAMED = 50  # stations or columns that the notes name for each reason
_STATIONS_IN_A_LINE = 8


class Account:
    """With `keeps_values`, it holds the discarded values themselves, beside their counts."""

    def __init__(self, keeps_values: bool = False) -> None:
        self.rows: Counter[str] = Counter()  # by reason
        self.values: Counter[str] = Counter()
        self.stations: dict[str, set[int]] = {}
        self.unread: dict[str, str] = {}  # why, by column
        self.unknown: dict[str, None] = {}  # the columns that nothing is known of, in order
        self.unasked: dict[str, None] = {}  # known ones that `variables` does not name
        self.keeps_values = keeps_values
        self.discarded: list[pd.DataFrame] = []  # rows with a `reason`

    def count(self, reason: str, stations: Any) -> None:
        """Count rows that are left out, given their stations."""
        if not len(stations):
            return
        self.rows[reason] += len(stations)
        named = set(np.unique(stations).tolist()) - {NO_STATION}
        if named:
            self.stations.setdefault(reason, set()).update(named)

    def discard(self, reason: str, rows: Any, which: Any) -> None:
        """Keep some of the rows, in a DataFrame or as arrays, whose values go no further."""
        if self.keeps_values and which.any():
            self.discarded.append(pd.DataFrame(rows)[which].assign(reason=reason))

    def notes(self, identifiers: np.ndarray) -> dict[str, Any]:
        """What a store's header records. `identifiers` holds those of the stations, by number."""
        stations = {why: sorted(set(identifiers[list(some)]))[:NAMED] for why, some in self.stations.items()}
        return {
            "dropped_rows": dict(+self.rows),
            "dropped_stations": stations,
            "dropped_values": dict(+self.values),
            "unread": self.unread,
            "unasked": list(self.unasked)[:NAMED],
            "unknown": [label for label in self.unknown if label not in self.unread][:NAMED],
        }


def left_out(notes: dict[str, Any]) -> list[str]:
    """A line for each kind of thing that a store's notes say was left out."""
    lines = []
    for why, count in notes["dropped_rows"].items():
        line = f"{count:,} rows: {why}"
        stations = notes["dropped_stations"].get(why, [])
        if len(stations) > _STATIONS_IN_A_LINE:
            stations = [*stations[:_STATIONS_IN_A_LINE], "…"]
        if stations:
            line += f" ({', '.join(stations)})"
        lines.append(line)
    for why, count in notes["dropped_values"].items():
        lines.append(f"{count:,} values: {why}")
    for name, count in notes["impossible_values"].items():
        lines.append(f"{count:,} values: impossible for {name}")
    for why in dict.fromkeys(notes["unread"].values()):
        columns = [column for column, reason in notes["unread"].items() if reason == why]
        lines.append(f"{listed(columns)}: {why}")
    if notes["unknown"]:
        lines.append(f"{listed(notes['unknown'])}: not known by name")
    return lines
