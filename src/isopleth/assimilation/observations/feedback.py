"""What became of each report: a row for each value, and sums by station."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from isopleth.assimilation.observations import quality_control as qc
from isopleth.assimilation.observations.observer import Matches
from isopleth.data.reports import Reports

NUMBERS = ("value", "background", "analysis", "error", "bias")
# A station's sums are a count for each verdict, then one of the values that were compared, and three of departures.
_COUNTS = len(qc.STATUS) + 1
_COMPARED = (qc.USED, qc.GROSS, qc.BUDDY, qc.STUCK, qc.FROZEN)


def feedback_rows(reports: Reports, verdict: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
    """A row for each value with a verdict. `columns` are (report, variable), or (report, 1); times are seconds."""
    row, column = np.nonzero(verdict != qc.MISSING)
    columns["value"] = np.where(np.isnan(reports.values), reports.rejected, reports.values)

    def picked(name: str, kind: type = np.float32) -> np.ndarray:
        return np.broadcast_to(columns.get(name, np.nan), verdict.shape)[row, column].astype(kind)

    return pd.DataFrame(
        {
            "time": reports.time[row],
            "station": reports.station[row],
            "variable": np.array([channel.name for channel in reports.channels], object)[column],
            **{name: picked(name) for name in NUMBERS[:4]},
            "status": np.array(["", *qc.STATUS.values()], object)[verdict[row, column]],
            "bias": picked("bias"),
            "analysis_time": picked("analysis_time", float),
            **{name: getattr(reports, name)[row] for name in ("latitude", "longitude", "height", "pressure")},
        }
    )


class Feedback:
    """Sums by station and variable over many calls. A `sink` is also given each call's rows."""

    def __init__(self) -> None:
        self.sink: Callable[[pd.DataFrame], None] | None = None
        self.number: dict[str, int] = {}
        self.place = np.zeros((0, 2))
        self.sums: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros((0, _COUNTS + 4)))

    def add(self, matches: Matches, times: np.ndarray, analysis: np.ndarray) -> None:
        """Those of the first slots, whose `times` these are. `analysis` is like `matches.background`."""
        reports = matches.reports
        current = matches.slot < len(times)
        verdict = matches.verdict * current[:, None]
        if self.sink:
            known = {name: getattr(matches, name) for name in ("background", "error", "bias")}
            when = times[matches.slot * current, None]
            self.sink(feedback_rows(reports, verdict, analysis=analysis, analysis_time=when, **known))
        codes, names = pd.factorize(reports.station)
        number = np.array([self.number.setdefault(name, len(self.number)) for name in names], int)[codes]
        size = len(self.number)
        self.place = np.pad(self.place, ((0, size - len(self.place)), (0, 0)))
        self.place[number] = np.stack([reports.latitude, reports.longitude], -1)
        compared = np.isin(verdict, _COMPARED)
        before, after = (np.where(compared, reports.values - x, 0) for x in (matches.background, analysis))
        for k, channel in enumerate(reports.channels):
            counts = np.zeros((size, _COUNTS))
            np.add.at(counts, (number, verdict[:, k]), 1)
            terms = (compared[:, k], before[:, k], before[:, k] ** 2, after[:, k] ** 2)
            more = np.column_stack([counts, *(np.bincount(number, x, size) for x in terms)])
            so_far = self.sums[channel.name, channel.units]
            more[: len(so_far)] += so_far
            self.sums[channel.name, channel.units] = more

    def notes(self) -> dict[str, Any]:
        """`feedback` has the values that were compared with a background, and `left_out` all that were not used."""
        rows = []
        left_out = []
        for (variable, units), sums in self.sums.items():
            for station, place, totals in zip(self.number, self.place.tolist(), sums.tolist(), strict=False):
                if totals[_COUNTS]:
                    where = {
                        "station": station,
                        "variable": variable,
                        "latitude": place[0],
                        "longitude": place[1],
                    }
                    rows.append(where | {"units": units} | _statistics(totals))
            for code, reason in qc.STATUS.items():
                counts = +Counter(dict(zip(self.number, sums[:, code].astype(int).tolist(), strict=False)))
                if counts and code not in (qc.USED, qc.SUPERSEDED):
                    who = {"reports": counts.total(), "stations": _named(counts)}
                    left_out.append({"variable": variable, "reason": reason} | who)
        rows.sort(key=lambda row: str(row["station"]))
        return {key: table for key, table in {"feedback": rows, "left_out": left_out}.items() if table}


def _statistics(totals: list[float]) -> dict[str, Any]:
    """From one station's sums of one variable."""
    count, departures, squares_before, squares_after = totals[_COUNTS:]
    return {
        "reports": int(count),
        "used": int(totals[qc.USED]),
        "gross": int(totals[qc.GROSS]),
        "buddy": int(totals[qc.BUDDY]),
        "background_bias": departures / count,
        "background_rmse": (squares_before / count) ** 0.5,
        "analysis_rmse": None if np.isnan(squares_after) else (squares_after / count) ** 0.5,
    }


def _named(counts: Counter[str]) -> str:
    more = f" and {len(counts) - 5:,} more" if len(counts) > 5 else ""
    return ", ".join(station for station, _ in counts.most_common(5)) + more
