"""Checked departures by station, and from those the arrays of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from isopleth.assimilation.observations.quality_control import USED
from isopleth.data.grid import Grid


class Sites(NamedTuple):
    """The stations of a batch, padded with some that report nothing. Values are in background errors."""

    cell: np.ndarray  # (sample, site, 2): fractional row and column in the tile
    position: np.ndarray  # (sample, site, 3), km
    height: np.ndarray  # (sample, site, 2): km above sea level, and above the grid's terrain
    departure: np.ndarray  # (sample, site, time, observed), zero where missing
    inverse_error: np.ndarray  # likewise: 1 / the report's error, zero where missing


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members of all these ranges, and the range that each belongs to."""
    counts = stops - starts
    which = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(which)) + (starts - (counts.cumsum() - counts))[which], which


@dataclass(frozen=True)
class Departures:
    """Report - background, one row for each station and background, sorted by `slot`, the background's number."""

    slot: np.ndarray
    site: np.ndarray  # the same for one station at one place
    number: np.ndarray  # among the stations that training knew, or -1
    cell: np.ndarray  # (row, 2): fractional row and column in the grid
    position: np.ndarray
    height: np.ndarray
    value: np.ndarray  # (row, observed), in background errors, less the station's `bias` and any drift
    bias: np.ndarray  # the lasting one, from training
    error: np.ndarray
    usual: np.ndarray  # the error that such a report had in training
    verdict: np.ndarray

    @classmethod
    def none(cls, observed: int) -> "Departures":
        kinds = [((), int), ((), np.uint64), ((), int), ((2,), float), ((3,), float), ((2,), float)]
        kinds += [((observed,), kind) for kind in (*[np.float32] * 4, np.int8)]
        return cls(*(np.zeros((0, *shape), kind) for shape, kind in kinds))

    @classmethod
    def join(cls, parts: Sequence["Departures"]) -> "Departures":
        """Each part becomes the slot of its number."""
        whole = cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))
        return replace(whole, slot=np.repeat(np.arange(len(parts)), [len(part.slot) for part in parts]))

    def take(self, rows: np.ndarray | slice) -> "Departures":
        return Departures(*(column[rows] for column in vars(self).values()))

    def sites(
        self, slots: np.ndarray, grid: Grid, origins: np.ndarray, shape: Sequence[int]
    ) -> tuple[Sites, np.ndarray]:
        """The accepted reports in some tiles at the times of `slots` (sample, time), of which -1 has none.

        With them comes each one's row (sample, site, time), or -1.
        """
        rows, pair = ranges(*np.searchsorted(self.slot, [slots.ravel(), slots.ravel() + 1]))
        edge = self.cell[rows] - origins[pair // slots.shape[1]] + 0.5
        if grid.periodic:
            edge[:, 1] %= grid.shape[1]
        used = self.verdict == USED
        inside = np.flatnonzero(((edge >= 0) & (edge <= shape)).all(1) & used.any(1)[rows])
        distinct, number = np.unique(self.site, return_inverse=True)
        sample, time = np.divmod(pair[inside], slots.shape[1])
        _, first, group = np.unique(
            sample * len(distinct) + number[rows[inside]], return_index=True, return_inverse=True
        )
        counts = np.bincount(sample[first], minlength=len(slots))
        starts = counts.cumsum() - counts
        source = np.full((len(slots), counts.max(), slots.shape[1]), -1)
        source[sample, group - starts[sample], time] = rows[inside]

        # Kernels centre their coordinates, so the padding must lie nearby: it repeats a sample's last station.
        padded = starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        example = inside[first[padded.clip(min=0)]]

        def by_site(values: np.ndarray) -> np.ndarray:
            nothing = np.zeros((1, values.shape[1]), np.float32)
            return np.vstack([np.where(used, values, 0), nothing]).take(source, 0)

        places = edge[example] - 0.5, self.position[rows[example]], self.height[rows[example]]
        arrays = *places, by_site(self.value), by_site(1 / self.error)
        return Sites(*(array.astype(np.float32, copy=False) for array in arrays)), source
