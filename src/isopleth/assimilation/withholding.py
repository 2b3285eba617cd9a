"""The folds of stations by which a run with no target is judged. Each is predicted without its own reports."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isopleth.assimilation.observations.base import Backgrounds
from isopleth.assimilation.observations.station_networks import MOST_STATIONS
from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.run import Run
from isopleth.config.sources import STATION_KINDS
from isopleth.data.domain import Points
from isopleth.data.heights import at_stations
from isopleth.data.prediction import LEFT_MISSING, Prediction
from isopleth.data.report_store import ReportStore
from isopleth.data.reports import station_key
from isopleth.data.series import StationSeries, Window, some_of
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.model.predictor import Inputs

FEWEST_TO_TRAIN = 3  # stations
SAMPLED_TIMES = 48  # of a split, at which it is seen whether a station reports
USUAL_FOLDS = 5
MOST_FOLDS = 10
SAME_MAST = 3  # decimals of a degree


@dataclass(frozen=True)
class WithheldStations:
    """The stations of the first source, in folds. A network that is trained once never sees the first fold."""

    stations: Points
    fold: np.ndarray  # of each; -1 for one that cannot be predicted, as outside the grid
    folds: int
    scored_folds: int  # all, or only the first
    channels: tuple[Channel, ...]  # those of the background that they report at the surface

    @property
    def numbers(self) -> np.ndarray:
        """Of the stations that are scored."""
        return np.flatnonzero((self.fold >= 0) & (self.fold < self.scored_folds))

    @property
    def points(self) -> Points:
        return self._take(self.numbers)

    def points_in(self, fold: int) -> Points:
        return self._take(np.flatnonzero(self.fold == fold))

    def _take(self, numbers: np.ndarray) -> Points:
        return Points(*(column[numbers] for column in vars(self.stations).values()))


def station_truth(run: Run, window: Window) -> StationSeries:
    name = run.model.truth()
    if run.data[name].kind not in STATION_KINDS:
        raise IsoplethError(
            f"{run.key}.observations: without a `target`, the first must be stations, and '{name}' is not."
        )
    return StationSeries(ReportStore(run.store(name)), window)


def withheld_stations(
    run: Run, truth: StationSeries, on: Backgrounds, train_times: np.ndarray, validation_times: np.ndarray
) -> WithheldStations:
    """The test period has no say in the folds, since it can change without a new training."""
    config = run.model
    assert isinstance(config, AssimilateConfig)
    stations = truth.domain
    names = {channel.name for channel in truth.channels}
    channels = tuple(c for c in on.channels if c.name in names and c.method != "sum")
    if not channels or len(stations.station) > MOST_STATIONS:
        raise IsoplethError(
            f"{run.key}.observations: without a `target`, the first must be at most {MOST_STATIONS:,} fixed stations "
            f"that report a field of the background at the surface, and '{config.truth()}' is not."
        )
    grid = on.store.grid
    background = on.store.read(some_of(train_times, 4), channels)
    placed = np.isfinite(at_stations(background, channels, grid, np.zeros(grid.shape), stations)).any(0)

    def reporting(times: np.ndarray) -> np.ndarray:
        """(channel, station)."""
        return np.isfinite(truth.read(some_of(times, SAMPLED_TIMES), channels)).any(0) & placed

    in_validation = reporting(validation_times)
    order = _shuffled_masts(stations, placed.all(0), in_validation)
    if isinstance(config.withhold, list):
        first = _listed(run, stations, placed.any(0), config.withhold)
        folds = USUAL_FOLDS
    else:
        masts = [mast for mast in order if in_validation[:, mast].any()]
        first = _first_fold(masts, in_validation, config.withhold)
        folds = min(round(1 / config.withhold), MOST_FOLDS)

    remaining = int(np.delete(reporting(train_times).any(0), first).sum())
    if remaining < FEWEST_TO_TRAIN or not in_validation[:, first].any():
        raise IsoplethError(
            f"{run.key}.withhold: learning without a `target` needs {FEWEST_TO_TRAIN} stations in the grid to "
            "train on, and one more that reports in splits.validation. "
            f"'{config.truth()}' has {remaining} and {len(first)}."
        )
    fold = np.full(len(stations.station), -1)
    withheld = set(first.tolist())
    others = [mast for mast in order if withheld.isdisjoint(mast.tolist())]
    folds = min(folds, 1 + len(others))
    for k, mast in enumerate(others):
        fold[mast] = 1 + k % (folds - 1)
    fold[first] = 0
    scores_all = config.by_folds and not isinstance(config.withhold, list)
    return WithheldStations(stations, fold, folds, folds if scores_all else 1, channels)


def _shuffled_masts(stations: Points, placed: np.ndarray, in_validation: np.ndarray) -> list[np.ndarray]:
    """The numbers of the stations at each position, so that no station is predicted from its own second id.

    Those that report in validation come first, and so are spread evenly over the folds.
    """
    masts: dict[tuple[float, float], list[int]] = {}
    for number in np.random.default_rng(0).permutation(np.flatnonzero(placed)).tolist():
        position = round(stations.latitude[number], SAME_MAST), round(stations.longitude[number], SAME_MAST)
        masts.setdefault(position, []).append(number)
    return sorted(map(np.array, masts.values()), key=lambda mast: not in_validation[:, mast].any())


def _first_fold(masts: list[np.ndarray], in_validation: np.ndarray, fraction: float) -> np.ndarray:
    """So large a fraction of the masts. Each channel gets one that reports it, even if few do."""
    needed = {
        next((k for k, mast in enumerate(masts) if reports[mast].any()), 0) for reports in in_validation
    }
    count = max(round(fraction * len(masts)), len(needed))
    chosen = sorted(range(len(masts)), key=lambda k: k not in needed)[:count]
    return np.array([number for k in chosen for number in masts[k]], int)


def _listed(run: Run, stations: Points, placed: np.ndarray, names: list[str]) -> np.ndarray:
    number_of = {station_key(stations.station[k]): k for k in np.flatnonzero(placed)}
    for name in names:
        if station_key(name) not in number_of:
            raise IsoplethError(
                f"{run.key}.withhold: '{name}' is no station of '{run.model.truth()}' in the grid."
            )
    return np.unique([number_of[station_key(name)] for name in names])


def without_stations(observations: Mapping[str, Any], points: Points, **changes: Any) -> dict[str, Any]:
    stations = observations["stations"]
    blacklist = stations.blacklist | set(points.station)
    return {**observations, "stations": replace(stations, blacklist=blacklist, **changes)}


class AtWithheld:
    """A method's analyses at each scored fold, made without that fold's reports or anything learnt from them."""

    def __init__(self, method: Any, withheld: WithheldStations) -> None:
        self.method = method
        self.withheld = withheld
        self.points = withheld.points
        folds = range(withheld.scored_folds)
        self.sites = [withheld.points_in(fold) for fold in folds]
        self.methods = [
            method.without_fold(fold) if hasattr(method, "without_fold") else method for fold in folds
        ]
        # What quality control remembers of the earlier times, as it does in use.
        self.departures: list[dict[int, np.ndarray]] = [{} for _ in folds]

    def predict(self, inputs: Inputs) -> Prediction:
        parts = []
        for method, sites, departures in zip(self.methods, self.sites, self.departures, strict=True):
            observations = without_stations(inputs.observations, sites, departures=departures)
            parts.append(method.predict_at(replace(inputs, observations=observations), sites))
        first = parts[0]
        channels = tuple(channel for channel in self.withheld.channels if channel in first.channels)
        scored = [first.channels.index(channel) for channel in channels]
        order = np.argsort(np.argsort(self.withheld.fold[self.withheld.numbers], kind="stable"))

        def joined(arrays: list[np.ndarray]) -> np.ndarray:
            return np.concatenate(arrays, -1)[:, :, :, scored][..., order]

        values = joined([part.values for part in parts])
        spread = None if first.spread is None else joined([part.spread for part in parts])
        counts = {**first.counts, LEFT_MISSING: np.isnan(values[:, 0]).any(1).sum((1, 2))}
        return replace(
            first, domain=self.points, channels=channels, values=values, spread=spread, counts=counts
        )

    def notes(self) -> dict[str, Any]:
        notes = self.method.notes()
        left_out = [row for row in notes.pop("left_out", []) if row["reason"] != "blacklisted"]
        return notes | ({"left_out": left_out} if left_out else {})
