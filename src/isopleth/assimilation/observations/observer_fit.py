"""What quality control learns of the stations in training: their errors, which stay in place, and their usual days."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from isopleth.assimilation.observations.base import Backgrounds
from isopleth.assimilation.observations.departures import Departures
from isopleth.assimilation.observations.drift import FEWEST_TRAINING_DAYS, WINDOW_DAYS, fit_anomalies
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.observer import Comparison, Observer
from isopleth.assimilation.observations.station_networks import SAME_PLACE_KM, StationNetwork, listed_stations
from isopleth.data.calendar import DAY
from isopleth.data.grid import cartesian_km
from isopleth.data.report_store import ReportStore
from isopleth.data.reports import Reports

MOST_REPORTS = 2**17  # from which the usual departures are taken, unless that is fewer than so many days:
FEWEST_DAYS = 56
MOST_DAYS = 256
TIMES_A_DAY = 8
MOVING_FRACTION = 0.1  # in a network where more stations move, one that was seldom seen may be a ship too


def network_of(store: ReportStore, sample: Reports) -> StationNetwork:
    """From a sample of the store's reports."""
    errors = {
        channel.name: float(np.nanmedian(stated))
        for channel, stated in zip(store.channels, sample.errors.T, strict=True)
        if np.isfinite(stated).any()
    }
    stations = listed_stations(store.stations)
    return StationNetwork(
        name=store.path.stem,
        reading=store.header.get("reading"),
        units={channel.name: channel.units for channel in store.channels},
        errors=errors,
        stations=stations,
        fixed=_fixed(store, sample).tolist() if stations["station"] else [],
    )


def _fixed(store: ReportStore, sample: Reports) -> np.ndarray:
    """Whether each station has nearly all its reports at the place of its last."""
    listed = store.stations
    sample = sample.take(~sample.aloft)
    number = pd.Index(listed.station).get_indexer(pd.Index(sample.station))
    last_place = cartesian_km(listed.latitude, listed.longitude)[number]
    km = np.linalg.norm(cartesian_km(sample.latitude, sample.longitude) - last_place, axis=-1)
    seen = np.bincount(number, minlength=len(listed.station))
    moving = np.bincount(number, km > SAME_PLACE_KM, len(seen)) > MOVING_FRACTION * seen
    if moving.sum() > MOVING_FRACTION * (seen > 0).sum():
        return ~moving & (seen > 1 / MOVING_FRACTION)
    return ~moving


def _some_runs(days: int, most: int) -> np.ndarray:
    """Positions among so many days: all of them, or evenly spread runs as long as a drift's window."""
    if days <= most:
        return np.arange(days)
    starts = np.linspace(0, days, most // WINDOW_DAYS, endpoint=False).astype(int)
    return (starts[:, None] + np.arange(WINDOW_DAYS)).ravel()


def with_usual_departures(
    observer: Observer,
    compare: Callable[[Comparison, Scene], Departures],
    times: np.ndarray,
    on: Backgrounds,
) -> Observer:
    """The observer with what it needs to tell a drift from weather, from a sample of the days of `times`."""
    known = observer.known
    days, starts = np.unique(times // DAY, return_index=True)
    if not observer.quality.drift or not known.station or len(days) < FEWEST_TRAINING_DAYS:
        return observer
    by_day = np.split(times, starts[1:])
    reports_a_day = len(known.station) * min(len(times) // len(days), TIMES_A_DAY)
    chosen = _some_runs(len(days), np.clip(MOST_REPORTS // reports_a_day, FEWEST_DAYS, MOST_DAYS))
    sample = np.concatenate([by_day[k][:: -(-len(by_day[k]) // TIMES_A_DAY)] for k in chosen])

    channels = [on.channels[k] for k in observer.observed]
    unchecked = observer.model_copy(
        update={
            "observed": list(range(len(channels))),
            "quality": observer.quality.model_copy(update={"gross": None, "buddy": None}),
        }
    )
    comparison = Comparison(unchecked, channels)
    total, count = np.zeros((2, len(chosen), len(known.station) + 1, len(channels)))
    for part, fields in on.store.blocks(sample, channels):
        departures = compare(comparison, Scene(part, fields, on.store.grid, on.orog))
        place = np.searchsorted(days[chosen], part // DAY)[departures.slot], departures.number
        np.add.at(total, place, np.nan_to_num(departures.value) * observer.scale)
        np.add.at(count, place, np.isfinite(departures.value))
    usual, scatter = fit_anomalies(known.position, (total / np.where(count > 0, count, np.nan))[:, :-1])

    names = [channel.name for channel in channels]
    observer = observer.changed(networks=known.with_table("usual_departures", names, usual))
    return observer.changed(networks=observer.known.with_table("daily_scatter", names, scatter))
