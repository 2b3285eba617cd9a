"""From a station's reports to one value for each channel, and from a mast's several ids to one station."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy.spatial import KDTree

from isopleth.assimilation.observations.departures import ranges
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.station_operator import Equivalents
from isopleth.data.grid import Grid, cartesian_km
from isopleth.data.reports import Reports
from isopleth.data.series import Window

MAST_KM = 1.5  # positions that are given to a hundredth of a degree, or to a minute, can differ by this
MAST_CELLS = 0.1  # on a fine grid, stations so close are apart
MAST_HEIGHT_KM = 0.03
MAST_AGREEMENT = 2.0  # standard errors of the difference between two reports


@dataclass(frozen=True)
class Offered:
    """The reports in the window of each background. A group is those of one site for one background.

    A site is a station at one place, or aloft in one cell. In a group, the report nearest in time comes last.
    """

    reports: Reports
    slot: np.ndarray  # the background's number
    site: np.ndarray
    cell: np.ndarray  # (report, 2): fractional row and column in the grid, NaN outside it
    group: np.ndarray
    first: np.ndarray  # (group,): its first report
    position: np.ndarray  # (group, 3), km

    @classmethod
    def of(cls, reports: Reports, scene: Scene, window: Window) -> "Offered":
        rows, slot = ranges(
            np.searchsorted(reports.time, scene.times - window[0]),
            np.searchsorted(reports.time, scene.times + window[1], "right"),
        )
        cell = np.stack(scene.grid.locate(reports.latitude[rows], reports.longitude[rows]), -1)
        if scene.origins is not None:
            inside = _in_tiles(cell, scene.origins[slot], scene.fields.shape[2:], scene.grid)
            rows = rows[inside]
            slot = slot[inside]
            cell = cell[inside]
        codes, names = pd.factorize(reports.station[rows].astype(object))
        on_the_ground = (reports.latitude[rows], reports.longitude[rows])
        y, x = np.where(reports.aloft[rows], cell.T.round(), on_the_ground)
        site = hash_array(names, categorize=False)[codes] + hash_array(y) * 3 + hash_array(x) * 5
        lag = reports.time[rows] - scene.times[slot]
        order = np.lexsort((-2 * np.abs(lag) - (lag > 0), site, slot))

        reports = reports.take(rows[order])
        slot = slot[order]
        site = site[order]
        begins = np.ones(len(slot), bool)
        begins[1:] = (slot[1:] != slot[:-1]) | (site[1:] != site[:-1])
        first = np.flatnonzero(begins)
        position = cartesian_km(reports.latitude[first], reports.longitude[first])
        return cls(reports, slot, site, cell[order], begins.cumsum() - 1, first, position)


def _in_tiles(cell: np.ndarray, origins: np.ndarray, shape: Sequence[int], grid: Grid) -> np.ndarray:
    """Whether a tile holds all the cells that the grid has around each point."""
    ends = np.array(grid.shape) - [1, not grid.periodic]
    return ((cell.clip([0, -grid.periodic], ends) - origins) % grid.shape <= np.array(shape) - 1).all(1)


class Weighed(NamedTuple):
    """Values as an analysis takes them, in background errors."""

    departure: np.ndarray
    bias: np.ndarray
    error: np.ndarray
    usual_error: np.ndarray  # that such a report had in training


def average_aloft(
    chosen: Weighed,
    values: Weighed,
    used: np.ndarray,
    group: np.ndarray,
    operator: Equivalents,
    scale: np.ndarray,
) -> None:
    """Fill `chosen` (group, observed) from the `used` ones among `values` (report, variable), which were made aloft.

    Each speaks for the levels on both sides of it, and the less the further they are. A level takes the weighted
    mean of such departures, and the error of the best: theirs are not independent.
    """
    row, column = np.nonzero(used)
    nearness = np.concatenate([1 - operator.upper_weight[used], operator.upper_weight[used]])
    level = np.concatenate([operator.lower[used], operator.upper[used]])[nearness > 0]
    row = np.tile(row, 2)[nearness > 0]
    column = np.tile(column, 2)[nearness > 0]
    nearness = nearness[nearness > 0]
    to_level = scale[operator.nearest()[row, column]] / scale[level]
    place = (group[row], level)

    def variance_of(error: np.ndarray) -> np.ndarray:
        return (error[row, column] * to_level) ** 2 / nearness + (1 - nearness) ** 2

    precision = 1 / variance_of(values.error)
    key = np.ravel_multi_index(place, chosen.departure.shape)
    total = np.bincount(key, values.departure[row, column] * to_level * precision)
    chosen.departure[place] = total[key] / np.bincount(key, precision)[key]
    chosen.bias[place] = 0
    for least, error in ((chosen.error, values.error), (chosen.usual_error, values.usual_error)):
        least[place] = np.inf
        np.minimum.at(least, place, np.sqrt(variance_of(error)))


def second_ids(
    offered: Offered, height_km: np.ndarray, chosen: Weighed, known: np.ndarray, cell_km: float
) -> np.ndarray:
    """(group, observed): the values that another id gives too, from the same place and height.

    Of those, a station that training knew is kept before a new one, and then the one with the least error.
    """
    copies = np.zeros(chosen.departure.shape, bool)
    surface = np.flatnonzero(~offered.reports.aloft[offered.first])
    site, distinct = pd.factorize(offered.site[offered.first[surface]], sort=True)
    position = np.zeros((len(distinct), 3))
    position[site] = offered.position[surface]
    pairs = KDTree(position).query_pairs(min(MAST_KM, MAST_CELLS * cell_km), output_type="ndarray")
    if not len(pairs):
        return copies

    slot = offered.slot[offered.first[surface]]
    group_at = np.full((slot.max() + 1, len(distinct)), -1)
    group_at[slot, site] = surface
    groups = group_at[:, pairs].reshape(-1, 2)
    one, other = groups[(groups >= 0).all(1)].T
    level = ~(np.abs(height_km[one] - height_km[other]) > MAST_HEIGHT_KM)  # a height may be unknown
    uncorrected = chosen.departure + chosen.bias
    limit = MAST_AGREEMENT * np.hypot(chosen.error[one], chosen.error[other])
    pair, channel = np.nonzero(level[:, None] & (np.abs(uncorrected[one] - uncorrected[other]) <= limit))
    one = one[pair]
    other = other[pair]
    more_exact = chosen.error[other, channel] < chosen.error[one, channel]
    other_is_better = np.where(known[one] == known[other], more_exact, known[other])
    copies[np.where(other_is_better, one, other), channel] = True
    return copies
