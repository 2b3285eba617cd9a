"""From reports and backgrounds to checked departures, with a verdict on every value."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.util import hash_array

from isopleth.assimilation.observations import quality_control as qc
from isopleth.assimilation.observations.departures import Departures, ranges
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.station_networks import KnownStations, StationNetwork
from isopleth.assimilation.observations.station_operator import Equivalents, equivalents
from isopleth.config.assimilate import Quality
from isopleth.config.base import Section
from isopleth.data.grid import Grid, cartesian_km
from isopleth.data.regrid import interpolate
from isopleth.data.reports import Reports
from isopleth.data.series import Window
from isopleth.data.variables import Channel

USUAL_ERROR = 0.5  # of a report that states none, in background errors
SMALLEST_ERROR = 0.02


class Observer(Section):
    """How reports are compared with backgrounds. Each list of numbers has one for each observed channel."""

    observed: list[int]  # positions among the state's channels, level by level
    scale: list[float]  # the background's error
    length_km: list[float]  # of its correlation
    window: Window
    quality: Quality
    groups: list[int] = []  # how many of the observed channels each level has, if there are several
    networks: list[StationNetwork] = []
    new_error: list[float] = []  # how far a report from a new place lies from the truth in its cell

    @cached_property
    def known(self) -> KnownStations:
        return KnownStations(self.networks)

    def changed(self, **settings: object) -> "Observer":
        return Observer.model_validate(self.model_dump() | settings)

    def site_error(self) -> np.ndarray:
        return np.array(self.new_error) if self.new_error else USUAL_ERROR * np.array(self.scale)


@dataclass(frozen=True)
class Matches:
    """One row for each report in the window of each background. Arrays are (row, reported variable)."""

    reports: Reports
    slot: np.ndarray
    cell: np.ndarray  # (row, 2): fractional row and column in the background
    operator: Equivalents
    background: np.ndarray
    bias: np.ndarray
    error: np.ndarray
    verdict: np.ndarray


class Comparison:
    """Compares reports with the backgrounds of a model that has these channels."""

    def __init__(self, observer: Observer, channels: Sequence[Channel]) -> None:
        self.observer, self.channels, self.scale = observer, channels, np.array(observer.scale)
        names = [channels[k].name for k in observer.observed]
        self.bias = np.nan_to_num(observer.known.table("biases", names))
        self.learned = None
        if any(network.learned_errors for network in observer.networks):
            learned = observer.known.table("learned_errors", names)
            self.learned = np.where(np.isnan(learned), observer.site_error(), learned)

    def __call__(
        self, reports: Reports, scene: Scene, blacklist: Collection[str] = ()
    ) -> tuple[Departures, Matches]:
        """A station gives the value nearest in time. Aloft, it gives all, averaged in each cell and at each level."""
        observer, grid = self.observer, scene.grid
        (before, after), observed = observer.window, len(observer.observed)
        rows, slot = ranges(
            np.searchsorted(reports.time, scene.times - before),
            np.searchsorted(reports.time, scene.times + after, "right"),
        )
        cell = np.stack(grid.locate(reports.latitude[rows], reports.longitude[rows]), -1)
        if scene.origins is not None:
            inside = _in_tiles(cell, scene.origins[slot], scene.fields.shape[2:], grid)
            rows, slot, cell = rows[inside], slot[inside], cell[inside]
        codes, names = pd.factorize(reports.station[rows].astype(object))
        y, x = np.where(
            reports.aloft[rows], cell.T.round(), (reports.latitude[rows], reports.longitude[rows])
        )
        site = hash_array(names, categorize=False)[codes] + hash_array(y) * 3 + hash_array(x) * 5
        lag = reports.time[rows] - scene.times[slot]
        order = np.lexsort(
            (-2 * np.abs(lag) - (lag > 0), site, slot)
        )  # a station's nearest report comes last
        reports, slot, site, cell = reports.take(rows[order]), slot[order], site[order], cell[order]
        new = np.ones(len(slot), bool)
        new[1:] = (slot[1:] != slot[:-1]) | (site[1:] != site[:-1])
        group, position = new.cumsum() - 1, cartesian_km(reports.latitude[new], reports.longitude[new])
        number = observer.known.find(site[new], reports.station[new], position)[group]

        outside, index = np.isnan(cell[:, 0]), np.nan_to_num(cell)
        terrain = np.full(len(slot), np.nan)
        if scene.orog is not None:
            terrain = interpolate(scene.orog[None, None], 0 * slot, index, grid.periodic)[:, 0]
        if scene.origins is not None:
            index = (index - scene.origins[slot] + 0.5) % grid.shape - 0.5
        columns = interpolate(scene.fields, slot, index, grid.periodic and scene.origins is None)
        operator = equivalents(reports, columns, self.channels, observer.observed, reports.height - terrain)
        background, nearest = operator(columns[:, observer.observed]) + operator.offset, operator.nearest()
        background[outside] = np.nan
        scale, bias = self.scale[nearest], self.bias[number[:, None], nearest]
        error, usual = self._errors(reports, operator, number)
        departure = (reports.values - bias - background) / scale

        gross = np.abs(departure) > (observer.quality.gross or np.inf) * np.hypot(1, error)
        verdict = np.where(operator.fault > 0, operator.fault, np.where(gross, qc.GROSS, qc.USED)).astype(
            np.int8
        )
        verdict[outside[:, None] & (verdict != qc.NOT_ASSIMILATED)] = qc.OUTSIDE
        verdict[np.isnan(reports.values)] = qc.MISSING
        verdict[~np.isnan(reports.rejected)] = qc.IMPOSSIBLE
        if blacklist:
            verdict[reports.among(blacklist)[:, None] & (verdict != qc.MISSING)] = qc.BLACKLISTED

        row, column = np.nonzero(verdict == qc.USED)
        key, shape = group[row] * observed + nearest[row, column], (len(position), observed)
        found = np.ones((4, shape[0] * observed), np.float32)
        found[0], last = np.nan, np.zeros(found.shape[1], int)
        found[:, key], last[key] = [x[row, column] for x in (departure, bias / scale, error, usual)], row
        superseded = (last[key] != row) & ~reports.aloft[row]
        if (up := reports.aloft[row]).any():
            given = (row[up], column[up])
            self._at_levels(found, group[given[0]], operator, given, (departure * scale)[given], error, usual)
        value, *rest = found.reshape(4, *shape)
        judged = qc.judge(slot[new], position, value, rest[1], observer.length_km, observer.quality)
        verdict[row, column] = np.where(superseded, qc.SUPERSEDED, judged.ravel()[key])

        metres = np.where(np.isnan(reports.height) | reports.aloft, terrain, reports.height)
        height = np.nan_to_num(np.stack([metres + 0 * terrain, metres - terrain], -1)[new]) / 1000
        where = slot[new], site[new], number[new], cell[new], position, height
        bias = np.where(np.isnan(background), np.nan, bias)
        return (
            Departures(*where, value, rest[0], rest[1], rest[2], judged),
            Matches(reports, slot, index, operator, background, bias, error * scale + 0 * bias, verdict),
        )

    def _errors(
        self, reports: Reports, operator: Equivalents, number: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each value's error, and the one that it would have had in training, in background errors."""
        known, nearest = self.observer.known, operator.nearest()
        scale = self.scale[nearest]
        usual = known.errors([channel.name for channel in reports.channels])[known.network[number]] / scale
        stated = np.where(np.isnan(reports.errors), usual, reports.errors / scale)
        if self.learned is not None:  # it holds what was stated in training, and what a cell cannot represent
            learned = self.learned[number[:, None], nearest] / scale
            variance = learned**2 + np.nan_to_num(stated) ** 2 - np.nan_to_num(usual) ** 2
            return np.sqrt(np.maximum(variance, learned**2 / 4)), learned
        error, usual = (
            np.hypot(np.nan_to_num(own, nan=USUAL_ERROR), operator.error / scale).clip(min=SMALLEST_ERROR)
            for own in (stated, usual if self.observer.networks else stated)
        )
        return error, usual

    def _at_levels(
        self,
        found: np.ndarray,
        group: np.ndarray,
        operator: Equivalents,
        given: tuple[np.ndarray, np.ndarray],
        departure: np.ndarray,
        *errors: np.ndarray,
    ) -> None:
        """Each report aloft speaks for the levels on both sides of it, and the less the further they are.

        A level takes the weighted mean of such departures, and the error of the best: theirs are not independent.
        """
        share = np.concatenate([1 - operator.share[given], operator.share[given]])
        level = np.concatenate([operator.lower[given], operator.upper[given]])[share > 0]
        which = np.tile(np.arange(len(group)), 2)[share > 0]
        key, share = group[which] * len(self.scale) + level, share[share > 0]
        ratio = self.scale[operator.nearest()[given]][which] / self.scale[level]
        variances = [(own[given][which] * ratio) ** 2 / share + (1 - share) ** 2 for own in errors]
        total, weight = (
            np.bincount(key, x / variances[0]) for x in (departure[which] / self.scale[level], 1)
        )
        found[0, key], found[1, key], found[2:, key] = total[key] / weight[key], 0, np.inf
        for least, variance in zip(found[2:], variances, strict=True):
            np.minimum.at(least, key, np.sqrt(variance))


def _in_tiles(cell: np.ndarray, origins: np.ndarray, shape: Sequence[int], grid: Grid) -> np.ndarray:
    """Whether a tile holds all the cells that the grid has around each point."""
    ends = np.array(grid.shape) - [1, not grid.periodic]
    return ((cell.clip([0, -grid.periodic], ends) - origins) % grid.shape <= np.array(shape) - 1).all(1)
