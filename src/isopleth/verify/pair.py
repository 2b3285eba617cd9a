"""A method's values beside the truth, at a few times: what a metric's sums are taken from.

Fields are (time, channel, *domain.shape) and sums are (time, channel), so times can be added in any grouping.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from isopleth.data.statistics import Statistics

Array = NDArray[np.float64]
Field = NDArray[np.floating]

SORTED_AT_ONCE = 2**13  # cells, whose members stay in the processor's cache


class Truth:
    """The true values, with what every method's sums share. NaN marks a missing one."""

    def __init__(
        self, values: Field, area: Field, statistics: Statistics | None = None, climate: Field | None = None
    ):
        self.raw = values
        self.area = np.asarray(area, float)
        self.statistics = statistics
        self.climate = climate
        self.valid = np.isfinite(values)
        self.complete = bool(self.valid.all())
        self.values = self.masked(values)
        self.weight = self.total(self.valid)
        self._subsets: dict[bytes, Truth] = {}

    def masked(self, field: Field) -> Field:
        """The field, with zero wherever the truth is missing."""
        return field if self.complete else np.where(self.valid, field, 0)

    def total(self, field: NDArray) -> Array:
        """Σ area × field in float64, for a field that is already masked."""
        return np.einsum("tck,k->tc", field.reshape(*field.shape[:2], -1), self.area.ravel())

    def by_channel(self, values: NDArray) -> NDArray:
        """One value a channel, shaped to broadcast against the fields."""
        return values.reshape(-1, *[1] * self.area.ndim)

    def only(self, channels: NDArray[np.bool_]) -> "Truth":
        key = channels.tobytes()
        if key not in self._subsets:
            statistics = self.statistics
            if statistics:
                statistics = Statistics(*(column[channels] for column in vars(statistics).values()))
            climate = None if self.climate is None else self.climate[:, channels]
            self._subsets[key] = type(self)(self.raw[:, channels], self.area, statistics, climate)
        return self._subsets[key]

    @cached_property
    def by_station(self) -> "TruthByStation":
        return TruthByStation(self.raw, self.area, self.statistics, self.climate)

    @cached_property
    def centred(self) -> dict[str, Array]:
        """Sums of its departures from the training mean, which keep the digits of its variance."""
        assert self.statistics is not None
        centred = self.masked(self.values - self.by_channel(self.statistics.mean))
        return {"truth_centred": self.total(centred), "truth_centred_squared": self.total(centred**2)}

    @cached_property
    def anomaly_squared(self) -> Array:
        assert self.climate is not None
        return self.total(self.masked(self.values - self.climate) ** 2)


class TruthByStation(Truth):
    """The truth at stations, whose sums run over the times instead: they are (station, channel)."""

    def total(self, field: NDArray) -> Array:
        return field.sum(0, np.float64).T * self.area[:, None]


def fair_crps(members: Field, truth: Field) -> Field:
    """mean|xᵢ − y| − Σᵢ≠ⱼ|xᵢ − xⱼ| / 2M(M − 1) at each cell, which does not favour a larger ensemble (Ferro 2014)."""
    count = len(members)
    predicted = members.reshape(count, -1)
    observed = truth.ravel()
    even = np.full(count, 1 / count, members.dtype)
    by_rank = even * np.arange(1 - count, count, 2, dtype=members.dtype) / (count - 1)
    crps = np.empty(truth.size, members.dtype)
    for start in range(0, truth.size, SORTED_AT_ONCE):
        cells = slice(start, start + SORTED_AT_ONCE)
        errors = (predicted[:, cells] - observed[cells]).T.copy()
        errors.sort()
        crps[cells] = np.einsum("km,m->k", np.abs(errors), even) - np.einsum("km,m->k", errors, by_rank)
    return crps.reshape(truth.shape).clip(min=0)


@dataclass(frozen=True)
class Pair:
    """A method's values and the truth. The method's arrays are zero wherever the truth is missing."""

    truth: Truth
    members: Field  # (member, time, channel, ...); one, unless it is an ensemble
    spread: Field | None = None  # of a normal distribution round a single member
    _chances: dict[float, Field] = field(default_factory=dict)

    @property
    def is_ensemble(self) -> bool:
        return len(self.members) > 1

    @property
    def is_uncertain(self) -> bool:
        return self.is_ensemble or self.spread is not None

    @cached_property
    def mean(self) -> Field:
        if not self.is_ensemble:
            return self.members[0]
        return self.members.mean(0, np.float64).astype(self.members.dtype)

    @cached_property
    def error(self) -> Field:
        return self.mean - self.truth.values

    @cached_property
    def z(self) -> Field:
        """The error in standard deviations."""
        assert self.spread is not None
        return (self.error / np.maximum(self.spread, 1e-20)).clip(-40, 40)

    @cached_property
    def crps(self) -> Field:
        """Of a normal distribution it is σ (z (2Φ(z) − 1) + 2φ(z) − 1/√π) (Gneiting et al. 2005)."""
        if self.spread is None:
            return fair_crps(self.members, self.truth.values)
        density = 2**0.5 * np.exp(-0.5 * np.minimum(self.z**2, 100))
        return self.error * (2 * ndtr(self.z) - 1) + self.spread * (density - 1) / np.pi**0.5

    def share_over(self, threshold: float) -> Field:
        """The share of the members that reach it."""
        if threshold not in self._chances:
            count = (self.members >= threshold).sum(0, np.uint16)
            self._chances[threshold] = self.truth.masked(count / np.float32(len(self.members)))
        return self._chances[threshold]

    def only(self, channels: NDArray[np.bool_]) -> "Pair":
        if channels.all():
            return self
        spread = None if self.spread is None else self.spread[:, channels]
        return Pair(self.truth.only(channels), np.compress(channels, self.members, 2), spread)
