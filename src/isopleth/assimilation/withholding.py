"""The stations at which a run with no target is judged. Training never sees them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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

FEWEST = 4  # stations
SAMPLED_TIMES = 48  # of each split, at which a station must report something to be withheld


class WithheldStations(NamedTuple):
    numbers: np.ndarray  # among the stations of the first source
    points: Points
    channels: tuple[Channel, ...]  # those of the background that it reports at the surface


def station_truth(run: Run, window: Window) -> StationSeries:
    name = run.model.truth()
    if run.data[name].kind not in STATION_KINDS:
        raise IsoplethError(
            f"{run.key}.observations: without a `target`, the first must be stations, and '{name}' is not."
        )
    return StationSeries(ReportStore(run.store(name)), window)


def withheld_stations(
    run: Run, truth: StationSeries, on: Backgrounds, times: Sequence[np.ndarray]
) -> WithheldStations:
    """`times` are those of the splits. A share is drawn from the stations that report in validation.

    The test period has no say, since it can change without a new training.
    """
    assert isinstance(run.model, AssimilateConfig)
    key, wanted, stations = f"{run.key}.withhold", run.model.withhold, truth.domain
    names = {channel.name for channel in truth.channels}
    channels = tuple(c for c in on.channels if c.name in names and c.method != "sum")
    if not channels or len(stations.station) > MOST_STATIONS:
        raise IsoplethError(
            f"{run.key}.observations: without a `target`, the first must be at most {MOST_STATIONS:,} fixed stations "
            f"that report a field of the background at the surface, and '{run.model.truth()}' is not."
        )
    background = on.store.read(some_of(times[0], 4), channels)
    placed = np.isfinite(
        at_stations(background, channels, on.store.grid, np.zeros(on.store.grid.shape), stations)
    )
    train, validation = (
        np.isfinite(truth.read(some_of(own, SAMPLED_TIMES), channels)).any(0) & placed.any(0)
        for own in times[:2]
    )
    if isinstance(wanted, list):
        known = {station_key(name): k for k, name in enumerate(stations.station)}
        for name in (
            name
            for name in wanted
            if not placed[..., known.get(station_key(name), 0)].any() or station_key(name) not in known
        ):
            raise IsoplethError(f"{key}: '{name}' is no station of '{run.model.truth()}' in the grid.")
        numbers = np.unique([known[station_key(name)] for name in wanted])
    else:
        candidates = np.flatnonzero(validation.any(0) & placed.any(0).all(0))
        drawn = np.random.default_rng(0).permutation(candidates)
        # Each channel gets a station that reports it, even if few do.
        first = [k for own in validation for k in drawn[own[drawn]][:1]]
        numbers = np.sort(
            list(dict.fromkeys([*first, *drawn]))[: max(round(wanted * len(drawn)), len(set(first)))]
        )
    left = int(np.delete(train.any(0), numbers.astype(int)).sum())
    if left < FEWEST - 1 or not len(numbers) or not validation[:, numbers].any():
        raise IsoplethError(
            f"{key}: learning without a `target` needs {FEWEST - 1} stations in the grid to train on, and one more "
            f"that reports in splits.validation. '{run.model.truth()}' has {left} and {len(numbers)}."
        )
    return WithheldStations(
        numbers, Points(*(column[numbers] for column in vars(stations).values())), channels
    )


@dataclass(frozen=True)
class AtWithheld:
    """A method's analyses at the withheld stations, made without their reports."""

    method: Any
    withheld: WithheldStations
    without: Callable[[Mapping[str, Any]], dict[str, Any]]

    def predict(self, inputs: Inputs) -> Prediction:
        fewer = replace(inputs, observations=self.without(inputs.observations))
        found = self.method.predict_at(fewer, self.withheld.points)
        channels = tuple(channel for channel in self.withheld.channels if channel in found.channels)
        own = [found.channels.index(channel) for channel in channels]
        values, spread = (None if x is None else x[:, :, :, own] for x in (found.values, found.spread))
        counts = {**found.counts, LEFT_MISSING: np.isnan(found.mean()[:, own]).sum((1, 2))}
        return replace(found, channels=channels, values=values, spread=spread, counts=counts)

    def notes(self) -> dict[str, Any]:
        notes = self.method.notes()
        left_out = [row for row in notes.pop("left_out", []) if row["reason"] != "blacklisted"]
        return notes | ({"left_out": left_out} if left_out else {})
