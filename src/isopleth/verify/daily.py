"""Daily series at a sample of the places, for the scores that need days in their order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from isopleth.data.calendar import DAY
from isopleth.data.domain import Domain, Points
from isopleth.data.grid import cartesian_km
from isopleth.data.series import Series
from isopleth.data.variables import Channel
from isopleth.verify.metrics_file import MOST_DRAWN, leading_fields

MOST_PLACES = 200
MOST_MEMBERS = 8


def nearest_others(positions: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For positions (place, 3) that are all `among` others, the row of the nearest of the rest."""
    return KDTree(among).query(positions, [2])[1][:, 0]


def sample_places(domain: Domain, usable: np.ndarray) -> np.ndarray:
    """Flat indices of the usable places. Of many, a fixed draw, each with its neighbour."""
    usable = usable.ravel()
    candidates = np.flatnonzero(usable)
    if len(candidates) <= MOST_PLACES:
        return candidates
    order = np.random.default_rng(0).permutation(len(usable))
    drawn = order[usable[order]][: MOST_PLACES // 2]
    if isinstance(domain, Points):
        positions = cartesian_km(domain.latitude, domain.longitude)
        neighbours = candidates[nearest_others(positions[drawn], positions[candidates])]
    else:
        at_east_edge = (drawn + 1) % domain.shape[1] == 0
        neighbours = np.where(at_east_edge, drawn - 1, drawn + 1)
    return np.union1d(drawn, neighbours[usable[neighbours]])


@dataclass(frozen=True)
class DailySeries:
    """One method's daily totals of what adds up, and daily means of the rest. A day that is not whole is NaN."""

    days: np.ndarray  # since 1970, ascending
    values: np.ndarray  # (day, member, channel, place)
    channels: np.ndarray  # their numbers among the scored channels
    places: np.ndarray  # flat indices into the domain
    positions: np.ndarray  # (place, 3), in km

    def then(self, later: "DailySeries") -> "DailySeries":
        """Followed by a later period, at the places and with the members that both have."""
        places, ours, theirs = np.intersect1d(self.places, later.places, return_indices=True)
        members = min(self.values.shape[1], later.values.shape[1])
        values = np.concatenate([self.values[:, :members, :, ours], later.values[:, :members, :, theirs]])
        days, rows = np.unique(np.concatenate([self.days, later.days]), return_index=True)
        return replace(self, days=days, values=values[rows], places=places, positions=self.positions[ours])


@dataclass(frozen=True)
class DailySample:
    """Which channels and places get daily series, and how times make up days."""

    channels: np.ndarray  # their numbers among the scored channels
    steps: np.ndarray  # (channel,): how many values make a whole day
    summed: np.ndarray  # (channel,): whether the values are added up, or else averaged
    shift: int  # seconds from a time to the middle of its interval
    places: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(
        cls, truth: Series, channels: Sequence[Channel], domain: Domain, usable: np.ndarray
    ) -> "DailySample | None":
        """Of rain and the leading fields, if their steps make up days. `usable` marks the places with a truth."""

        def step(channel: Channel) -> int:
            return (channel.over_interval and channel.period) or truth.step or 0

        fitting = [c for c in channels if step(c) and DAY % step(c) == 0 and c.quantity.kind != "angle"]
        leading = leading_fields([channel.name for channel in fitting], MOST_DRAWN)
        chosen = [channel for channel in fitting if channel.rain or channel.name in leading]
        places = sample_places(domain, usable)
        if not chosen or not len(places):
            return None
        lengths = [step(c) for c in sorted(chosen, key=lambda c: not c.rain) if c.method != "point"]
        return cls(
            channels=np.array([channels.index(channel) for channel in chosen]),
            steps=np.array([DAY // step(channel) for channel in chosen]),
            summed=np.array([channel.method == "sum" for channel in chosen]),
            shift=-(lengths[0] // 2) if truth.stamp and lengths else 0,
            places=places,
            positions=cartesian_km(domain.latitude.ravel()[places], domain.longitude.ravel()[places]),
        )


class DailyRecorder:
    """Adds one method's values up to days, as they come."""

    def __init__(self, sample: DailySample) -> None:
        self.sample = sample
        self.totals: dict[int, np.ndarray] = {}  # by day, (member, channel, place)
        self.counts: dict[int, np.ndarray] = {}  # by day, (channel, place)

    def add(self, times: np.ndarray, members: np.ndarray, valid: np.ndarray) -> None:
        """`members` is (member, time, channel, ...), and zero where `valid` (time, channel, ...) is false."""
        sample = self.sample
        chosen = (..., sample.channels[:, None], sample.places)
        members = members[:MOST_MEMBERS]
        values = members.reshape(*members.shape[:3], -1)[chosen]
        known = valid.reshape(*valid.shape[:2], -1)[chosen].astype(np.uint16)
        for row, day in enumerate(((times + sample.shift) // DAY).tolist()):
            self.totals[day] = self.totals.get(day, 0) + values[:, row]
            self.counts[day] = self.counts.get(day, 0) + known[row]

    def series(self) -> DailySeries:
        sample = self.sample
        days = sorted(self.totals)
        whole = np.array([self.counts[day] for day in days]) == sample.steps[:, None]
        divisor = np.where(sample.summed, 1, sample.steps).astype(np.float32)[:, None]
        values = np.array([self.totals[day] for day in days]) / divisor
        values = np.where(whole[:, None], values, np.float32("nan"))
        return DailySeries(np.array(days), values, sample.channels, sample.places, sample.positions)
