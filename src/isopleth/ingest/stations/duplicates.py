"""Rows of one station, time and level → one: those of a long table are joined, and repeats are dropped."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from isopleth.errors import MissingSettingError
from isopleth.ingest.stations.account import Account
from isopleth.ingest.stations.positions import degrees_apart

# Degrees. A report that comes by two routes may have its position cut to tenths in one.
_SAME_PLACE = 0.1001
_DISAGREES = "a repeat that disagrees"


@dataclass
class Deduplicator:
    variables: Sequence[str]
    rule: str  # the setting `duplicates`
    identifiers: np.ndarray  # by station number
    anonymous: Sequence[int]  # the stations that only stand for a position under a shared identifier
    origins: Sequence[str]  # by table number, such as `a.csv, line`
    account: Account

    def __post_init__(self) -> None:
        self._ranks = np.argsort(np.argsort(self.identifiers))

    def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The reports in order of time, identifier and level, each once."""
        keys = [_levels(rows), self._ranks[rows["station"]], rows["time"].to_numpy()]
        order = np.lexsort(keys)
        rows = rows.iloc[order].reset_index(drop=True)
        starts_a_report = np.any([np.diff(key[order]) != 0 for key in keys], 0)
        if not starts_a_report.all():
            rows = self._joined(rows, pd.Series(np.r_[0, np.cumsum(starts_a_report)]))
        return self._without_moved_copies(rows)

    def _joined(self, rows: pd.DataFrame, report: pd.Series) -> pd.DataFrame:
        """One row for each `report`, which numbers the rows of one station, time and level."""
        if self.rule == "last":
            rows = rows.iloc[::-1]
            report = report.iloc[::-1]
        joined = rows.groupby(report).first()
        adds_a_value = ~report.duplicated()
        has_a_value = pd.Series(False, rows.index)
        disagrees = pd.Series(False, rows.index)
        misplaced = pd.Series(False, rows.index)  # discarded whole, for its position
        discarded = {}

        for name in ("latitude", "longitude", *self.variables):
            is_variable = name in self.variables
            given = rows[name].notna()
            chosen = joined[name].to_numpy()[report]
            if is_variable:
                differs = given & ~np.isclose(rows[name], chosen, rtol=1e-6, atol=1e-9)
                adds_a_value |= given & ~report.where(given).duplicated()
                has_a_value |= given
            else:
                differs = degrees_apart(rows[name], chosen) > _SAME_PLACE
            disagrees |= differs
            if differs.any() and self.rule == "refuse":
                second = differs.idxmax()
                first = (given & (report == report[second])).idxmax()
                raise self._refusal(name, rows.loc[first], rows.loc[second])
            if differs.any() and self.rule == "drop":
                joined.loc[report[differs].unique(), name] = np.nan
                differs = report.isin(report[differs])
            if is_variable:
                discarded[name] = rows[name].where(differs | (misplaced & (self.rule == "drop")))
            else:
                misplaced |= differs

        not_kept = disagrees if self.rule == "drop" else disagrees & ~adds_a_value
        self.account.count(_DISAGREES, rows["station"][not_kept])
        self.account.rows["a repeat"] += int((has_a_value & ~adds_a_value & ~disagrees).sum())
        if self.account.keeps_values and disagrees.any():
            values = rows[["time", "station", "pressure"]].assign(**discarded)
            self.account.discard(_DISAGREES, values, values[list(discarded)].notna().any(axis=1))
        return joined.dropna(subset=["latitude", "longitude"])

    def _without_moved_copies(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Reports aloft and anonymous ones are told apart by position. Equal ones at nearly one place are repeats."""
        is_anonymous = rows["station"].isin(self.anonymous)
        movers = rows[rows["aloft"] | is_anonymous]
        if len(movers) < 2:
            return rows
        keys = movers[["time", "pressure", *self.variables]].assign(
            station=movers["station"].mask(is_anonymous, -1),
            height=movers["height"].where(movers["aloft"] & movers["pressure"].isna()),
        )
        keys = keys[keys.duplicated(keep=False)]
        if keys.empty:
            return rows
        equal = rows.loc[keys.index, ["latitude", "longitude"]].sort_values("latitude", kind="stable")
        before = equal.groupby(keys.groupby(list(keys), dropna=False).ngroup()).shift()
        is_copy = (degrees_apart(equal, before) <= _SAME_PLACE).all(axis=1)
        self.account.rows["a repeat"] += int(is_copy.sum())
        return rows.drop(equal.index[is_copy])

    def _refusal(self, name: str, first: pd.Series, second: pd.Series) -> MissingSettingError:
        both = [
            f"{row[name]:g} ({self.origins[row['from table']]} {row['from row']})" for row in (first, second)
        ]
        return MissingSettingError(
            f"Station {self.identifiers[first['station']]} has two values of {name} at "
            f"{np.datetime64(int(first['time']), 's').astype(str).replace('T', ' ')}: {' and '.join(both)}. "
            "Remove one, or set `duplicates` to first, last or drop. If they are from different hours or levels, "
            "name that column in `columns.time` or `columns.pressure`.",
            "duplicates",
            "drop",
        )


def _levels(rows: pd.DataFrame) -> np.ndarray:
    """0 at the surface, then upward. An aircraft may report twice in a minute at one level, from two places."""
    if not rows["aloft"].any():
        return np.zeros(len(rows), np.int64)
    height = rows["height"].where(rows["pressure"].isna())
    keys = [-rows["pressure"], height, rows["latitude"], rows["longitude"]]
    return np.where(rows["aloft"], rows.groupby(keys, dropna=False).ngroup() + 1, 0)
