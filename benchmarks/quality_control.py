"""Our checks and titanlib's, on faults that are planted in the real reports of the study `france`.

Both sides read the same departures from the background. Each method's threshold is set for the same rate of false
alarms in the validation period, and its other settings for the most hits there. Then all are scored in the test
period, on other faults.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import titanlib

from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.observations import quality_control as qc
from isopleth.assimilation.observations.base import Backgrounds
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.observer import Comparison, Observer
from isopleth.assimilation.observations.stations import StationReports
from isopleth.config.layout import Layout
from isopleth.data.calendar import DAY
from isopleth.data.report_store import ReportStore
from isopleth.data.reports import Reports
from isopleth.data.store import Store
from isopleth.model.loaded import open_model

PERIODS = {"validation": ("2022-07", "2023-01"), "test": ("2023-01", "2024-01")}
SIZES = {"t2m": (3, 10), "msl": (200, 1000)}  # of a spike or an offset, in K and Pa
SPIKES = 0.02  # of the values
EPISODES = {
    "offset": 3 * DAY,
    "stuck": 3 * DAY,
    "frozen": DAY,
}  # each kind covers as many values as the spikes
FALSE_ALARMS = 0.002
TUNING_TIMES = 240
BISECTIONS = 7


def plant(reports: Reports, rng: np.random.Generator) -> tuple[Reports, np.ndarray]:
    """The reports with faults, and each value's kind of fault."""
    values = reports.values.copy()
    fault = np.full(values.shape, "none", object)
    sizes = np.array([SIZES[channel.name] for channel in reports.channels]).T
    shifts = (rng.uniform(*sizes, values.shape) * rng.choice([-1, 1], values.shape)).round(1)
    stations = np.unique(reports.station)
    for kind, seconds in EPISODES.items():
        count = SPIKES * len(stations) * np.ptp(reports.time) / seconds * (1 if kind == "frozen" else 2)
        for start in rng.choice(reports.time, round(count)):
            during = (reports.time >= start) & (reports.time <= start + seconds)
            rows = np.flatnonzero(during & (reports.station == rng.choice(stations)))
            columns = slice(None) if kind == "frozen" else rng.integers(values.shape[1])
            if len(rows) < 2 or (fault[rows] != "none").any():
                continue
            if kind == "offset":
                values[rows[1:], columns] += shifts[rows[0], columns]
            else:
                values[rows[1:], columns] = values[rows[0], columns]
            fault[rows[1:], columns] = kind
    spiked = (rng.random(values.shape) < SPIKES) & (fault == "none")
    values[spiked] += shifts[spiked]
    fault[spiked] = "spike"
    return replace(reports, values=values), fault


@dataclass
class Trial:
    """A period's reports with their faults, beside the backgrounds."""

    model: AnalysisModel
    stations: StationReports
    scene: Scene
    faults: pd.DataFrame  # by time and station

    @classmethod
    def of(cls, layout: Layout, period: tuple[str, str], seed: int, most_times: int | None = None) -> "Trial":
        model = open_model(layout.model("analysis"))
        assert isinstance(model, AnalysisModel)
        start, end = np.array(period, "M8[s]").astype(int)
        reports, fault = plant(
            ReportStore(layout.store("observations")).between(start, end), np.random.default_rng(seed)
        )
        store = Store(layout.store("background"))
        times = store.times[(store.times >= start) & (store.times < end)]
        if most_times:
            times = np.sort(np.random.default_rng(0).choice(times, most_times, replace=False))
        orog = Store(layout.store("terrain")).static["orog"]
        stations = StationReports([reports]).beside(
            Backgrounds(store, model.channels, (0, 0), model.card.step)
        )
        index = pd.MultiIndex.from_arrays([reports.time, reports.station])
        faults = pd.DataFrame(fault, index, [channel.name for channel in reports.channels])
        return cls(model, stations, Scene(times, store.read(times, model.channels), store.grid, orog), faults)

    @property
    def observer(self) -> Observer:
        return self.model.reporting[0].observer

    def rows(self, variable: str, observer: Observer) -> pd.DataFrame:
        """Each value that has a background: its departure in background errors, its fault, and our verdict."""
        comparison = Comparison(observer, self.model.channels)
        matches = self.stations.compare(comparison, self.scene)[1]
        reports = matches.reports
        column = [channel.name for channel in reports.channels].index(variable)
        usual = observer.known.table("usual_departures", [variable])[:-1, 0]
        usual_here = pd.Series(usual, observer.known.station).reindex(reports.station).fillna(0).to_numpy()
        departure = (reports.values - matches.background)[:, column] - usual_here
        rows = pd.DataFrame(
            {name: getattr(reports, name) for name in ("time", "latitude", "longitude", "height")}
            | {
                "departure": departure / comparison.scale[comparison.names.index(variable)],
                "fault": self.faults[variable]
                .loc[list(zip(reports.time, reports.station, strict=True))]
                .values,
                "rejected": matches.verdict[:, column] != qc.USED,
            }
        )
        return rows.dropna(subset="departure")


def ours(trial: Trial, variable: str, threshold: float, leniency: float, stuck: bool) -> np.ndarray:
    quality = trial.observer.quality.model_copy(update={"buddy": threshold, "stuck": stuck})
    observer = trial.observer.model_copy(update={"quality": quality, "leniency": leniency})
    return trial.rows(variable, observer).rejected.to_numpy()


def buddy_check(points: Any, values: np.ndarray, threshold: float, km: float, least_std: float) -> Any:
    return titanlib.buddy_check(points, values, [1000 * km], [3], threshold, -1, 0, least_std, 3)


def sct(points: Any, values: np.ndarray, threshold: float, km: float, eps2: float) -> Any:
    limit = np.full(len(values), threshold**2 / 2)
    noise = np.full(len(values), eps2)
    return titanlib.sct(points, values, 4, 40, 5e5, 1e6, 3, 100, 1e4, 1000 * km, 1000, limit, limit, noise)[0]


def sct_resistant(points: Any, values: np.ndarray, threshold: float, km: float, eps2: float) -> Any:
    """The background is its first guess. Values within half a background error of the estimate always pass."""
    ones = np.ones(len(values))
    search = (4, 40, 5e5, 1e6, 3, 100, 1e4, 1000 * km, 2000 * km, 3, 1000)
    ranges = (values - 20, values + 20, values - 0.5, values + 0.5)
    limits = (eps2 * ones, threshold / 2 * ones, threshold / 2 * ones)
    first_guess = (0 * ones, titanlib.External)
    checked = ones.astype(int)
    return titanlib.sct_resistant(
        points, values, checked, *first_guess, *search, *ranges, *limits, False, True
    )[0]


def by_time(check: Callable[..., Any], rows: pd.DataFrame) -> Callable[..., np.ndarray]:
    """One of titanlib's checks on each time's stations."""
    times = [
        (
            titanlib.Points(*(part[name].to_numpy() for name in ("latitude", "longitude", "height"))),
            part.departure,
        )
        for _, part in rows.groupby("time")
    ]

    def rejected(threshold: float, *settings: float) -> np.ndarray:
        flags = [check(points, values.to_numpy(), threshold, *settings) for points, values in times]
        return np.concatenate(flags) == 1

    return rejected


def methods(
    trial: Trial, variable: str, rows: pd.DataFrame
) -> Iterator[tuple[str, Callable[..., np.ndarray], list[Any]]]:
    """Each one's name, its function of a threshold and settings, and the settings to try."""
    leniencies = [(weight,) for weight in (0, 0.1, 0.3, 0.6)]
    yield "Isopleth, tuned", partial(ours, trial, variable, stuck=True), leniencies
    yield "Isopleth, tuned with `stuck: false`", partial(ours, trial, variable, stuck=False), leniencies
    yield (
        "titanlib's `buddy_check`",
        by_time(buddy_check, rows),
        list(itertools.product((170, 250, 400), (0.2, 0.5, 1))),
    )
    scales = list(itertools.product((120, 250, 450), (0.05, 0.5)))
    yield "titanlib's `sct`", by_time(sct, rows), scales
    yield "titanlib's `sct_resistant`", by_time(sct_resistant, rows), scales


def tune(method: Callable[..., np.ndarray], candidates: list[Any], sound: np.ndarray) -> tuple[float, ...]:
    """The threshold and the settings with the most hits, among those that give few enough false alarms."""
    hits = {}
    for settings in candidates:
        low, high = np.log([0.5, 32])
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            rejected = method(np.exp(middle), *settings)
            if rejected[sound].mean() > FALSE_ALARMS:
                low = middle
            else:
                high = middle
                hits[float(np.exp(middle)), *settings] = rejected[~sound].mean()
    return max(hits, key=lambda settings: hits[settings])


def rejected_shares(layout: Layout) -> Iterator[dict[str, Any]]:
    """For each variable and method, the share of values that it rejects, by their fault."""
    titanlib.set_omp_threads(1)
    tuning = Trial.of(layout, PERIODS["validation"], seed=0, most_times=TUNING_TIMES)
    test = Trial.of(layout, PERIODS["test"], seed=1)
    for variable in SIZES:
        tuning_rows = tuning.rows(variable, tuning.observer)
        rows = test.rows(variable, test.observer)
        rejected = {"Isopleth, with its default limits": rows.rejected}
        sound = (tuning_rows.fault == "none").to_numpy()
        on_test = {name: method for name, method, _ in methods(test, variable, rows)}
        for name, method, candidates in methods(tuning, variable, tuning_rows):
            rejected[name] = on_test[name](*tune(method, candidates, sound))
        for name, shares in pd.DataFrame(rejected).groupby(rows.fault).mean().items():
            yield {"variable": variable, "method": name, **shares}
