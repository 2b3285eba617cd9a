"""Holding a period that was taken from a table's step against all its reports."""

import pandas as pd

from isopleth.data.calendar import DAY, HOUR
from isopleth.errors import MissingSettingError
from isopleth.ingest.stations.intervals import Interval, as_months


class StepCheck:
    """The check of one variable. `may_run_on` says that its values could be a running total."""

    def __init__(self, name: str, interval: Interval, origin: str, may_run_on: bool) -> None:
        self.name = name
        self.period = interval.period or 0
        self.is_sum = interval.method == "sum"
        self.origin = origin
        self.may_run_on = may_run_on
        self._last = pd.DataFrame()  # each station's latest report
        self._counts = pd.DataFrame()  # by station, how many pairs of successive reports are of each kind

    def add(self, rows: pd.DataFrame) -> None:
        """Count the next reports, which are in order of time."""
        rows = pd.concat([self._last, rows[["station", "time", self.name]].dropna()], ignore_index=True)
        self._last = rows.drop_duplicates("station", keep="last")
        before = rows.groupby("station")[["time", self.name]].shift()
        excess = as_months(rows["time"] - before["time"]) - self.period
        slack = HOUR if self.period >= DAY else self.period // 10
        was_wet = before[self.name] > 0
        change = rows[self.name] - before[self.name]
        kinds = {
            "pairs": before["time"].notna(),
            "one step apart": abs(excess) <= slack,
            "overlapping": excess < -slack,
            "wet": was_wet,
            "not falling": was_wet & (change >= 0),
            "rising": was_wet & (change > 0),
        }
        self._counts = self._counts.add(pd.DataFrame(kinds).groupby(rows["station"]).sum(), fill_value=0)

    def finish(self) -> None:
        """Refuse the period if the reports belie it."""
        if self._counts.empty:
            return
        by_station = self._counts
        total = by_station.sum()
        mostly_uneven = total["pairs"] >= 4 and total["one step apart"] < total["pairs"] / 4
        one_station_uneven = ((by_station["pairs"] >= 10) & (by_station["one step apart"] == 0)).any()
        gaps_matter = self.is_sum or self.period < DAY
        if total["overlapping"] or (gaps_matter and (mostly_uneven or one_station_uneven)):
            self._ask(
                f"nothing states the period of {self.name}, and its reports do not all come at one step. Set"
            )
        hardly_falls = (
            total["wet"] >= 8 and total["not falling"] > 0.85 * total["wet"] and total["rising"] > 1
        )
        if self.may_run_on and hardly_falls:
            self._ask(
                f"{self.name} hardly ever falls, so it looks like a running total. Give the amount of each step "
                "instead. If that is what it is, set"
            )

    def _ask(self, fault: str) -> None:
        raise MissingSettingError(
            f"{self.origin}: {fault} `accumulation` to the period that a value covers, such as {{{self.name}: 1h}}.",
            "accumulation",
            {self.name: "1h"},
        )
