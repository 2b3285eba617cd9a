"""The sums of one model's methods at one lead, time by time, and the files that keep them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.data.calendar import DAY, Calendar, in_months
from isopleth.data.series import Series
from isopleth.data.variables import Channel, channels_from_json, channels_to_json
from isopleth.errors import check_format
from isopleth.migrations import FORMAT
from isopleth.verify.metrics import Metric
from isopleth.verify.pooled import Pooled

_BY_STATION = "by_station:"  # before the name of a sum, in the file

SumsByMethod = dict[str, dict[str, np.ndarray]]


def _whole(number: float) -> int | float:
    """850 rather than 850.0."""
    return int(number) if number == int(number) else float(number)


def dated_interval(truth: Series) -> int:
    """The length of the days or months that end at a series' times. It is 0 for instants and shorter steps."""
    has_intervals = truth.stamp and any(channel.method != "point" for channel in truth.channels)
    return truth.step if has_intervals and truth.step and truth.step >= DAY else 0


def time_label(calendar: Calendar, time: int, interval: int) -> str:
    """A time as a reader knows it: the day or month that ends then by its own date, and an instant to the minute."""
    if not interval:
        return calendar.text(time)
    middle = calendar.stamps(np.array([time]), interval, "middle")[0]
    if interval == DAY:
        return calendar.text(middle)[:-6]
    if in_months(interval) == 1:
        return calendar.text(middle)[:-9]
    start = calendar.stamps(np.array([time]), interval, "start")[0]
    return f"{calendar.text(start)[:-6]}/{calendar.text(time - 1)[:-6]}"


@dataclass(frozen=True)
class ScoreSums:
    model: str
    lead_hours: float
    calendar: Calendar
    channels: tuple[Channel, ...]
    times: np.ndarray  # at which the predictions are valid
    low: np.ndarray  # each channel's range in the training split
    high: np.ndarray
    checksums: np.ndarray  # (time, channel), of the true fields
    sums: SumsByMethod  # by method and name, (time, channel); NaN where a method lacks a channel
    metrics: dict[str, dict[str, Metric]] = field(default_factory=dict)  # that each method has
    members: dict[str, int] = field(default_factory=dict)  # of the methods that are ensembles
    pooled: Pooled = field(default_factory=Pooled)  # not in the file
    # (station, channel), where the truth is at stations.
    station_sums: SumsByMethod = field(default_factory=dict)
    interval: int = 0  # as `dated_interval` gives it
    areas: "ScoreSums | None" = None  # of the means over `evaluation.areas`; not in the file

    def has(self, method: str) -> np.ndarray:
        """Whether a method, or the truth, was scored in each channel."""
        sums = self.sums.get(method) or next(iter(self.sums.values()))
        return np.asarray(np.isfinite(sums["squared_error"]).any(0) & sums["times"].any(0))

    def value(self, method: str, metric: str = "rmse") -> np.ndarray:
        """A score over all times, by channel; NaN where it is undefined."""
        totals = {name: values.sum(0) for name, values in self.sums[method].items()}
        with np.errstate(all="ignore"):
            return self.metrics[method][metric].formula(totals)

    def at_stations(self, method: str, reference: str) -> tuple[Mapping, Mapping] | None:
        """Two methods' sums by station, for the interval of their comparison."""
        if not self.station_sums:
            return None
        return self.station_sums[method], self.station_sums[reference]

    def during(self, rows: np.ndarray) -> "ScoreSums":
        """At some of the times, by position or by a mask. The sums by station are of all times, so they are lost."""
        sums = {
            method: {name: values[rows] for name, values in by_name.items()}
            for method, by_name in self.sums.items()
        }
        return replace(
            self, times=self.times[rows], checksums=self.checksums[rows], sums=sums, station_sums={}
        )

    def months(self) -> np.ndarray:
        """The month in which each time's value lies, numbered as by `Calendar.months`."""
        return self.calendar.months(self.calendar.stamps(self.times, self.interval, "middle"))

    def label(self, time: int, channel: Channel | None = None) -> str:
        interval = self.interval
        if channel and channel.method == "point":
            interval = 0
        elif channel and channel.over_interval and (channel.period or 0) >= DAY:
            interval = channel.period or 0
        return time_label(self.calendar, time, interval)

    def period(self) -> list[str]:
        """The labels of the first time and the last."""
        return [self.label(self.times[0]), self.label(self.times[-1])]

    def place(self, channel: Channel) -> dict[str, Any]:
        """The keys that say what a record of metrics.json is about."""
        level = None if channel.level is None else _whole(channel.level)
        return {"variable": channel.variable, "level": level, "lead_hours": _whole(self.lead_hours)}

    def record(
        self, method: str, channel: Channel, metric: str, value: float, units: str | None = None
    ) -> dict[str, Any]:
        """A score, which is in the channel's units unless it has others."""
        labels = {"model": self.model, "method": method, **self.place(channel), "metric": metric}
        return labels | {"value": float(value), "units": channel.units if units is None else units}

    def comparison(self, reference: str, channel: Channel, metric: str) -> dict[str, Any]:
        """The keys that say what a comparison is about."""
        return {"model": self.model, "reference": reference, **self.place(channel), "metric": metric}

    @staticmethod
    def path(folder: Path, model: str, lead_hours: float) -> Path:
        return folder / f"{model}.{lead_hours:g}h.npz"

    def write(self, folder: Path) -> None:
        header = {
            "format": FORMAT,
            "model": self.model,
            "lead_hours": self.lead_hours,
            "calendar": self.calendar.name,
            "channels": channels_to_json(self.channels),
            "members": self.members,
            "metrics": {method: list(self.metrics.get(method, ())) for method in self.sums},
            "interval": self.interval,
        }
        arrays = {name: getattr(self, name) for name in ("times", "low", "high", "checksums")}
        for prefix, by_method in {"": self.sums, _BY_STATION: self.station_sums}.items():
            for method, sums in by_method.items():
                arrays |= {f"{method}/{prefix}{name}": values for name, values in sums.items()}
        np.savez(self.path(folder, self.model, self.lead_hours), header=json.dumps(header), **arrays)

    @staticmethod
    def header(path: Path) -> dict[str, Any]:
        with np.load(path) as saved:
            return json.loads(saved["header"].item())

    @classmethod
    def read(cls, path: Path, table: Mapping[str, Metric] | None = None) -> "ScoreSums":
        """Its `metrics` are those of the `table`, or none."""
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            header = json.loads(saved["header"].item())
            check_format(header.get("format"), FORMAT, path)
            arrays = dict(saved)
        sums: SumsByMethod = {}
        station_sums: SumsByMethod = {}
        for key, values in arrays.items():
            method, _, name = key.rpartition("/")
            if name.startswith(_BY_STATION):
                station_sums.setdefault(method, {})[name.removeprefix(_BY_STATION)] = values
            elif method:
                sums.setdefault(method, {})[name] = values
        metrics = {}
        if table:
            metrics = {
                method: {name: table[name] for name in names} for method, names in header["metrics"].items()
            }
        return cls(
            model=header["model"],
            lead_hours=header["lead_hours"],
            calendar=Calendar(header["calendar"]),
            channels=channels_from_json(header["channels"]),
            times=arrays["times"],
            low=arrays["low"],
            high=arrays["high"],
            checksums=arrays["checksums"],
            sums=sums,
            metrics=metrics,
            members=header.get("members", {}),
            station_sums=station_sums,
            interval=header.get("interval", 0),
        )
