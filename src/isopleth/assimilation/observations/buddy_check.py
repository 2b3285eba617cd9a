"""The buddy check: each report against the optimal interpolation of its nearest neighbours at the same time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy.spatial import KDTree

from isopleth.assimilation.observations.quality_control import BUDDY, MISSING, USED

BUDDIES = 8
ROUNDS = 5
MISFIT = 0.02  # variance, in background errors, that the simple correlation below cannot explain
UNREST = 0.2  # the weight of the buddies' median squared departure in the background's local variance
NORMAL_MEDIAN = 0.6745  # of the absolute value of a standard normal variable
AT_ONCE = 2**17  # pairs of a report and a possible buddy, which bounds the memory of a step


def correlation(squared_km: np.ndarray, length_km: float) -> np.ndarray:
    """The rational-quadratic correlation 1 / (1 + r² / 2L²) of background errors."""
    reach = 2 * float(length_km) ** 2
    return reach / (reach + squared_km)


class Neighbourhoods:
    """Finds each report's nearest others of the same time.

    Most stations report at most times, so distances are searched once for each site, and not for each report.
    `slot` numbers each report's time, `site` its place, and `position` is (report, 3) in km.
    """

    def __init__(self, slot: np.ndarray, site: np.ndarray, position: np.ndarray) -> None:
        self.slot = slot
        self.site, distinct = pd.factorize(site, sort=True)
        self.position = np.zeros((len(distinct), 3))
        self.position[self.site] = position
        self._tree = KDTree(self.position)

    def nearest(self, rows: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """The `usable` reports nearest to each of `rows`: (row, BUDDIES), with -1 where there are too few."""
        sites = len(self.position)
        row_at = np.full((self.slot.max() + 1, sites), -1, np.int32)
        row_at[self.slot[usable], self.site[usable]] = np.flatnonzero(usable)
        others = np.bincount(self.slot[usable], minlength=len(row_at))[self.slot[rows]] - usable[rows]
        wanted = np.minimum(others, BUDDIES)

        buddies = np.full((len(rows), BUDDIES), -1, np.int32)
        unfinished = np.flatnonzero(wanted > 0)
        reach = 2 * BUDDIES
        while len(unfinished):
            which, searched = pd.factorize(self.site[rows[unfinished]])
            near_sites = self._nearest_sites(searched, min(reach, sites))
            for part in _parts(len(unfinished), AT_ONCE // reach):
                tried = rows[unfinished[part]]
                candidates = row_at[self.slot[tried, None], near_sites[which[part]]]
                present = (candidates >= 0) & (candidates != tried[:, None])
                rank = present.cumsum(1, dtype=np.int32)
                row, column = np.nonzero(present & (rank <= BUDDIES))
                buddies[unfinished[part][row], rank[row, column] - 1] = candidates[row, column]
            unfinished = unfinished[buddies[unfinished, wanted[unfinished] - 1] < 0]
            reach *= 4
        return buddies

    def _nearest_sites(self, sites: np.ndarray, count: int) -> np.ndarray:
        """(site, count), the nearest first. Those at one distance keep their order, whatever others there are."""
        km, near = self._tree.query(self.position[sites], np.arange(count) + 1)
        return np.take_along_axis(near, np.lexsort((near, km.round(6))), 1)


def _parts(count: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, count, size)]


class Departed(NamedTuple):
    """One channel's reports. Departures and errors are in background errors."""

    position: np.ndarray  # (report, 4) in km: the fourth is the height, stretched to count like a distance
    departure: np.ndarray
    error: np.ndarray
    length_km: float


@dataclass(frozen=True)
class BuddyCheck:
    """Lists have an entry for each channel."""

    length_km: Sequence[float]
    depth_km: Sequence[float]  # the difference in height that counts like `length_km`; infinite if none does
    leniency: float  # the weight of the buddies' own misfit, where it is larger than usual

    def __call__(
        self,
        slot: np.ndarray,
        site: np.ndarray,
        position: np.ndarray,
        height_km: np.ndarray,
        departure: np.ndarray,
        error: np.ndarray,
        limit: np.ndarray,
    ) -> np.ndarray:
        """The verdicts. Departures, errors and limits in standard errors are (report, channel)."""
        verdicts = np.where(np.isnan(departure), MISSING, USED).astype(np.int8)
        if not (np.isfinite(limit) & (verdicts == USED)).any():
            return verdicts
        neighbourhoods = Neighbourhoods(slot, site, position)
        for k, length_km in enumerate(self.length_km):
            stretched = np.column_stack([position, height_km * length_km / self.depth_km[k]])
            reports = Departed(stretched, departure[:, k], error[:, k], length_km)
            verdicts[self._rejected(neighbourhoods, reports, limit[:, k]), k] = BUDDY
        return verdicts

    def _rejected(self, neighbourhoods: Neighbourhoods, reports: Departed, limit: np.ndarray) -> np.ndarray:
        """A wrong report also makes its buddies look wrong.

        So each round rejects only suspects that are worse than all their buddies, and the other suspects are tried
        again without them.
        """
        given = np.isfinite(reports.departure)
        usable = given.copy()
        tried = np.flatnonzero(usable)
        surprise = np.zeros(len(usable) + 1)  # the last is of a buddy that does not exist
        for rounds_left in reversed(range(ROUNDS)):
            if not len(tried):
                break
            buddies = neighbourhoods.nearest(tried, usable)
            surprise[tried] = _surprise(tried, buddies, reports)
            beyond = surprise[tried] > limit[tried]
            tried = tried[beyond]
            buddies = buddies[beyond]

            # Where the buddies disagree among themselves too, as under an inversion, the weather is local.
            usual_misfit = np.median(surprise[buddies], 1) / NORMAL_MEDIAN
            widening = np.sqrt(1 + self.leniency * (usual_misfit**2 - 1).clip(min=0))
            excess = np.zeros_like(surprise)
            excess[tried] = surprise[tried] / limit[tried]
            worst = (excess[tried] >= excess[buddies].max(1)) | (rounds_left == 0)
            usable[tried[worst & (excess[tried] > widening)]] = False
            tried = tried[~worst]
        return given & ~usable


def _surprise(tried: np.ndarray, buddies: np.ndarray, reports: Departed) -> np.ndarray:
    """|departure - the buddies' optimal interpolation to the report| over that difference's standard error."""
    # The weights depend on places and errors alone, which seldom change from one time to the next.
    features = [*reports.position.T, reports.error.astype(float)]
    identity = sum(hash_array(column) * np.uint64(2 * k + 1) for k, column in enumerate(features))
    identity = np.append(identity, np.uint64(0))
    layout = identity[tried]
    for column in buddies.T:
        layout = hash_array(layout) + identity[column]
    which, distinct = pd.factorize(layout)
    example = np.zeros(len(distinct), int)
    example[which] = np.arange(len(tried))

    weights = np.zeros((len(distinct), BUDDIES), np.float32)
    unexplained = np.zeros(len(distinct), np.float32)
    for part in _parts(len(distinct), AT_ONCE // BUDDIES**2):
        weights[part], unexplained[part] = _weights(tried[example[part]], buddies[example[part]], reports)

    theirs = np.append(reports.departure, np.float32(0))[buddies]
    misfit = reports.departure[tried] - np.einsum("nk,nk->n", weights[which], theirs)
    # Where most buddies depart far, as in a misplaced storm, the background's errors are larger than usual.
    unrest = 1 + UNREST * (np.sort(theirs**2)[:, BUDDIES // 2] - 1)
    return np.abs(misfit) / np.sqrt(unrest * unexplained[which] + reports.error[tried] ** 2)


def _weights(tried: np.ndarray, buddies: np.ndarray, reports: Departed) -> tuple[np.ndarray, np.ndarray]:
    """Each buddy's weight in the interpolation to a report, and the background's variance that is left there."""
    real = buddies >= 0
    offset = reports.position[buddies] - reports.position[tried, None]
    squared = np.square(offset).sum(-1)
    between = squared[:, :, None] + squared[:, None] - 2 * offset @ offset.mT
    covariance = correlation(between, reports.length_km) * (real[:, :, None] & real[:, None])
    covariance[:, range(BUDDIES), range(BUDDIES)] += np.where(real, reports.error[buddies] ** 2 + MISFIT, 1)
    with_report = correlation(squared, reports.length_km) * real
    weights = np.linalg.solve(covariance, with_report[..., None])[..., 0]
    return weights, 1 + MISFIT - (weights * with_report).sum(1)
