"""Each cell's mean daily and yearly cycle."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from isopleth.data.calendar import DAY, Calendar
from isopleth.data.fitted import Fitted
from isopleth.data.series import in_parts

HARMONICS = 2  # of the day, and of the year
HELD_VALUES = 2**28  # in the sums of one pass

Blocks = Iterable[tuple[np.ndarray, np.ndarray]]


class Cycles(NamedTuple):
    """The cycles that training varied. A model is told of no other."""

    daily: bool
    seasonal: bool

    @classmethod
    def of(cls, calendar: Calendar, times: np.ndarray) -> "Cycles":
        """With one hour a day, that hour may be only a stamp. Without every month, the year would be extrapolated."""
        return cls(len(np.unique(times % DAY)) > 1, len(np.unique(calendar.months(times) % 12)) == 12)

    def fields(self, calendar: Calendar, times: np.ndarray, longitude: np.ndarray) -> np.ndarray:
        """Cosine and sine of the local solar time and of the time of year, or zeros: (time, 4, y, x).

        `longitude` is in radians, (y, x) or (time, y, x).
        """
        phases = calendar.phases(times if self.daily else times // DAY * DAY)
        day, year = (2 * np.pi * phases).T[..., None, None].astype(longitude.dtype)
        waves = [
            used * wave(x)
            for used, x in zip(self, (day + longitude, year), strict=True)
            for wave in (np.cos, np.sin)
        ]
        return np.stack(np.broadcast_arrays(*waves), 1, dtype=np.float32)


def _harmonics(calendar: Calendar, times: np.ndarray, daily: bool, seasonal: bool) -> np.ndarray:
    """(..., harmonic): every product of a daily and a yearly wave, starting with the constant."""
    angles = 2 * np.pi * calendar.phases(times)[..., None] * np.arange(1, HARMONICS + 1)
    waves = np.concatenate([np.ones_like(angles[..., :1]), np.cos(angles), np.sin(angles)], axis=-1)
    day = waves[..., 0, :] if daily else waves[..., 0, :1]
    year = waves[..., 1, :] if seasonal else waves[..., 1, :1]
    return (day[..., :, None] * year[..., None, :]).reshape(*np.shape(times), -1)


class Climatology(Fitted):
    """A least-squares fit of harmonics, of those cycles that the record has. NaN where a cell was never seen."""

    calendar: Calendar
    daily: bool
    seasonal: bool
    mean: np.ndarray  # (channel, ...)
    basis: np.ndarray  # (harmonic, wave); fewer waves where harmonics coincide, as with few times a day
    cycles: np.ndarray  # (channel, wave, ...), as fractions of `size`; in 16 bits if they are many
    size: np.ndarray  # (channel,)

    @classmethod
    def of(cls, calendar: Calendar, times: np.ndarray, read: Callable[[np.ndarray], Blocks]) -> Self:
        """`read(times)` gives their (times, fields). A missing value counts as its cell's mean.

        A large state is fitted a few channels at once, in several passes.
        """
        daily, seasonal = Cycles.of(calendar, times)
        left, sizes, right = np.linalg.svd(_harmonics(calendar, times, daily, seasonal), full_matrices=False)
        distinct = sizes > 3e-5 * sizes[0]
        solver = (left[:, distinct] / sizes[distinct]).T
        mean = np.zeros_like(next(iter(read(times[:1])))[1][0], np.float32)
        large = mean.size * len(solver) > HELD_VALUES
        size = np.ones(len(mean), np.float32)
        cycles = np.empty((len(mean), len(solver), *mean.shape[1:]), np.float16 if large else np.float32)
        for channels in in_parts(np.arange(len(mean)), mean[0].size * len(solver), HELD_VALUES):
            blocks = (
                (np.searchsorted(times, part), block[:, channels[0] : channels[-1] + 1])
                for part, block in read(times)
            )
            for k, (channel_mean, terms) in zip(channels, _fitted(solver, blocks), strict=True):
                mean[k] = channel_mean
                size[k] = np.nanmax(np.abs(terms), initial=1e-30)
                cycles[k] = terms / size[k]
        known = {"calendar": calendar, "daily": daily, "seasonal": seasonal}
        return cls(**known, mean=mean, basis=right[distinct].T, cycles=cycles, size=size)

    def everywhere(self, times: np.ndarray) -> np.ndarray:
        """`at`, with the domain's mean in the cells that were never seen."""
        cells = tuple(range(1, self.mean.ndim))
        counts = np.isfinite(self.mean).sum(cells, keepdims=True)
        usual = np.nansum(self.mean, cells, keepdims=True) / counts.clip(1)
        return np.where(np.isnan(self.mean), usual.astype(np.float32), self.at(times))

    def at(self, times: np.ndarray) -> np.ndarray:
        """(*times.shape, channel, ...)."""
        waves = (_harmonics(self.calendar, times, self.daily, self.seasonal) @ self.basis).astype(np.float32)
        terms = [
            np.tensordot(size * waves, cycles.astype(np.float32, copy=False), 1)
            for size, cycles in zip(self.size, self.cycles, strict=True)
        ]
        return self.mean + np.stack(terms, np.ndim(times))


def _fitted(solver: np.ndarray, blocks: Blocks) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each channel's mean and terms, from blocks that come with their rows of `solver`.

    Values count from the first that their cell had, which keeps 32 bits accurate.
    """
    terms: dict[int, np.ndarray] = {}
    gaps: dict[int, np.ndarray] = {}  # the same sums, of 1 where a value is missing
    first = total = count = np.array(np.nan)

    def add(sums: dict[int, np.ndarray], k: int, weights: np.ndarray, values: np.ndarray) -> None:
        more = np.tensordot(weights, values.astype(np.float32, copy=False), 1)
        if k in sums:
            sums[k] += more
        else:
            sums[k] = more

    for rows, block in blocks:
        missing = np.isnan(block)
        if np.isnan(first).any():
            first = np.where(np.isnan(first), np.fmin.reduce(block), first).astype(np.float32)
        block = np.where(missing, 0, block - first)
        weights = solver[:, rows].astype(np.float32)
        total = np.nan_to_num(total) + block.sum(0, np.float64)
        count = np.nan_to_num(count) + (~missing).sum(0, np.float64)
        for k in range(block.shape[1]):
            add(terms, k, weights, block[:, k])
            if missing[:, k].any():
                add(gaps, k, weights, missing[:, k])
    for k, mean in enumerate(total / np.where(count > 0, count, np.nan)):
        constant = solver.sum(1).reshape(-1, *[1] * mean.ndim)
        yield first[k] + mean, terms.pop(k) + (gaps.pop(k, 0) - constant) * mean
