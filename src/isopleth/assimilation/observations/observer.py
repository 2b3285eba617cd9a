"""From reports and backgrounds to checked departures, with a verdict on every value."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from isopleth.assimilation.observations import quality_control as qc
from isopleth.assimilation.observations.buddy_check import BuddyCheck
from isopleth.assimilation.observations.departures import Departures
from isopleth.assimilation.observations.drift import KEPT_DAYS, Anomalies, Drift
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.selection import Offered, Weighed, average_aloft, second_ids
from isopleth.assimilation.observations.station_networks import MISPLACED, KnownStations, StationNetwork
from isopleth.assimilation.observations.station_operator import Equivalents, equivalents
from isopleth.assimilation.observations.stuck import Repeats
from isopleth.config.assimilate import Quality
from isopleth.config.base import Section
from isopleth.data.calendar import DAY
from isopleth.data.regrid import interpolate, spacing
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
    # For the buddy check: the depth of a temperature's correlation, and the weight of the buddies' own misfit.
    depth_km: float | None = None
    leniency: float = 0.0

    @cached_property
    def known(self) -> KnownStations:
        return KnownStations(self.networks)

    def changed(self, **settings: object) -> "Observer":
        return Observer.model_validate(self.model_dump() | settings)

    def site_error(self) -> np.ndarray:
        if self.new_error:
            return np.array(self.new_error)
        return USUAL_ERROR * np.array(self.scale)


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
        self.observer = observer
        self.channels = channels
        self.scale = np.array(observer.scale)
        self.names = [channels[k].name for k in observer.observed]
        self.bias = np.nan_to_num(observer.known.table("biases", self.names))
        self.learned = None
        if any(network.learned_errors for network in observer.networks):
            learned = observer.known.table("learned_errors", self.names)
            self.learned = np.where(np.isnan(learned), observer.site_error(), learned)
        depth_km = [(channels[k].lapse_rate and observer.depth_km) or np.inf for k in observer.observed]
        self.buddy_check = BuddyCheck(observer.length_km, depth_km, observer.leniency)

    @cached_property
    def anomalies(self) -> Anomalies | None:
        """What a drift is measured by. None if the model follows none."""
        if not self.observer.quality.drift or np.isnan(self.daily_scatter).all():
            return None
        known = self.observer.known
        return Anomalies(known.position, known.table("usual_departures", self.names)[:-1] / self.scale)

    @cached_property
    def daily_scatter(self) -> np.ndarray:
        return self.observer.known.table("daily_scatter", self.names)[:-1] / self.scale

    def __call__(
        self,
        reports: Reports,
        scene: Scene,
        blacklist: Collection[str] = (),
        find_repeats: Callable[[Reports], Repeats] | None = None,
        earlier: dict[int, np.ndarray] | None = None,
    ) -> tuple[Departures, Matches]:
        """A station gives the value nearest in time. Aloft, it gives all, averaged in each cell and at each level.

        With `earlier`, the known stations' departures by time, biases follow drifts, and the scene's are added to it.
        """
        observer = self.observer
        offered = Offered.of(reports, scene, observer.window)
        reports, number, misplaced = self._identified(offered)
        cell, terrain, operator, background = self._background(reports, offered, scene)
        repeats = Repeats.none(reports.values.shape)
        if find_repeats and observer.quality.stuck:
            repeats = find_repeats(reports)
        verdict = _first_verdicts(reports, offered, operator.fault, repeats.verdict, misplaced, blacklist)

        channel = operator.nearest()
        scale = self.scale[channel]
        bias = self.bias[number[:, None], channel]
        if earlier is not None and self.anomalies:
            drift = Drift(self.anomalies, self.daily_scatter, earlier)
            at_known = ((number >= 0) & ~reports.aloft)[:, None] & np.isfinite(reports.values - background)
            row = np.nonzero(at_known)[0]
            uncorrected = np.where(verdict == qc.USED, reports.values - background, np.nan) / scale
            places = offered.slot[row], number[row], channel[at_known]
            bias[at_known] += _follow(drift, scene.times, *places, uncorrected[at_known]) * scale[at_known]
        departure = (reports.values - bias - background) / scale
        values = Weighed(departure, bias / scale, *self._errors(reports, operator, number))
        gross = np.abs(departure) > (observer.quality.gross or np.inf) * np.hypot(1, values.error)
        verdict[gross & (verdict == qc.USED)] = qc.GROSS

        first = offered.first
        metres = np.where(np.isnan(reports.height) | reports.aloft, terrain, reports.height)[first]
        terrain = terrain[first]
        height = np.nan_to_num(np.stack([metres + 0 * terrain, metres - terrain], -1)) / 1000
        chosen, buddy_limit = self._choose(offered, operator, values, repeats, verdict)
        copies = second_ids(
            offered, reports.height[first] / 1000, chosen, number[first] >= 0, spacing(scene.grid) / 1000
        )
        chosen.departure[copies] = np.nan
        where = offered.slot[first], offered.site[first], offered.position, np.nan_to_num(metres) / 1000
        judged = self.buddy_check(*where, chosen.departure, chosen.error, buddy_limit)
        judged[copies] = qc.SAME_MAST
        verdict = np.where(verdict == qc.USED, judged[offered.group[:, None], channel], verdict)
        verdict[(verdict == qc.BUDDY) & np.isfinite(repeats.buddy_limit)] = qc.STUCK

        where = offered.slot[first], offered.site[first], number[first], offered.cell[first]
        lasting_bias = (self.bias[number[first]] / self.scale * ~reports.aloft[first, None]).astype(
            np.float32
        )
        bias = np.where(np.isnan(background), np.nan, bias)
        error = values.error * scale + 0 * bias
        return (
            Departures(*where, offered.position, height, *chosen._replace(bias=lasting_bias), judged),
            Matches(reports, offered.slot, cell, operator, background, bias, error, verdict),
        )

    def _identified(self, offered: Offered) -> tuple[Reports, np.ndarray, np.ndarray]:
        """The reports with the heights that training knew; each one's station, or -1; and which are misplaced."""
        known = self.observer.known
        reports = offered.reports
        first = offered.first
        number = known.find(offered.site[first], reports.station[first], offered.position)[offered.group]
        misplaced = (number == MISPLACED) & ~reports.aloft
        number = number.clip(min=-1)
        height = np.where(np.isnan(reports.height) & ~reports.aloft, known.height[number], reports.height)
        return replace(reports, height=height), number, misplaced

    def _background(
        self, reports: Reports, offered: Offered, scene: Scene
    ) -> tuple[np.ndarray, np.ndarray, Equivalents, np.ndarray]:
        """At each report: its cell in the scene's fields, the terrain's height, the operator, and the background."""
        grid = scene.grid
        observed = self.observer.observed
        cell = np.nan_to_num(offered.cell)
        terrain = np.full(len(reports), np.nan)
        if scene.orog is not None:
            terrain = interpolate(scene.orog[None, None], 0 * offered.slot, cell, grid.periodic)[:, 0]
        if scene.origins is not None:
            cell = (cell - scene.origins[offered.slot] + 0.5) % grid.shape - 0.5
        columns = interpolate(scene.fields, offered.slot, cell, grid.periodic and scene.origins is None)
        operator = equivalents(reports, columns, self.channels, observed, reports.height - terrain)
        background = operator(columns[:, observed]) + operator.offset
        background[np.isnan(offered.cell[:, 0])] = np.nan
        return cell, terrain, operator, background

    def _errors(
        self, reports: Reports, operator: Equivalents, number: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each value's error, and the one that it would have had in training, in background errors."""
        known = self.observer.known
        nearest = operator.nearest()
        scale = self.scale[nearest]
        usual = known.errors([channel.name for channel in reports.channels])[known.network[number]] / scale
        stated = np.where(np.isnan(reports.errors), usual, reports.errors / scale)
        if self.learned is not None:  # it holds what was stated in training, and what a cell cannot represent
            learned = self.learned[number[:, None], nearest] / scale
            variance = learned**2 + np.nan_to_num(stated) ** 2 - np.nan_to_num(usual) ** 2
            return np.sqrt(np.maximum(variance, learned**2 / 4)), learned

        def with_operator(error: np.ndarray) -> np.ndarray:
            total = np.hypot(np.nan_to_num(error, nan=USUAL_ERROR), operator.error / scale)
            return total.clip(min=SMALLEST_ERROR)

        return with_operator(stated), with_operator(usual if self.observer.networks else stated)

    def _choose(
        self, offered: Offered, operator: Equivalents, values: Weighed, repeats: Repeats, verdict: np.ndarray
    ) -> tuple[Weighed, np.ndarray]:
        """One value for each group and channel, and its limit in the buddy check. Marks the others in `verdict`."""
        shape = (len(offered.first), len(self.scale))
        aloft = offered.reports.aloft[:, None]
        row, column = np.nonzero((verdict == qc.USED) & ~aloft)
        place = (offered.group[row], operator.nearest()[row, column])
        chosen = Weighed(np.full(shape, np.nan, np.float32), *np.ones((3, *shape), np.float32))
        for by_group, by_report in zip(chosen, values, strict=True):
            by_group[place] = by_report[row, column]  # the last is the nearest in time
        buddy_limit = np.full(shape, self.observer.quality.buddy or np.inf, np.float32)
        if self.observer.quality.buddy:
            buddy_limit[place] = repeats.buddy_limit[row, column].clip(max=self.observer.quality.buddy)

        taken = np.zeros(shape, int)
        taken[place] = row
        superseded = taken[place] != row
        verdict[row[superseded], column[superseded]] = qc.SUPERSEDED
        if aloft.any():
            average_aloft(chosen, values, (verdict == qc.USED) & aloft, offered.group, operator, self.scale)
        return chosen, buddy_limit


def _first_verdicts(
    reports: Reports,
    offered: Offered,
    operator_fault: np.ndarray,
    repeat_fault: np.ndarray,
    misplaced: np.ndarray,
    blacklist: Collection[str],
) -> np.ndarray:
    """The verdicts that do not depend on how far a value departs. Each line overrules those before it."""
    verdict = np.where(repeat_fault > 0, repeat_fault, qc.USED).astype(np.int8)
    verdict[operator_fault > 0] = operator_fault[operator_fault > 0]
    assimilated = verdict != qc.NOT_ASSIMILATED
    verdict[misplaced[:, None] & assimilated] = qc.MISPLACED
    verdict[np.isnan(offered.cell[:, :1]) & assimilated] = qc.OUTSIDE
    verdict[np.isnan(reports.values)] = qc.MISSING
    verdict[~np.isnan(reports.rejected)] = qc.IMPOSSIBLE
    if blacklist:
        verdict[reports.among(blacklist)[:, None] & (verdict != qc.MISSING)] = qc.BLACKLISTED
    return verdict


def _follow(
    drift: Drift,
    times: np.ndarray,
    slot: np.ndarray,
    station: np.ndarray,
    channel: np.ndarray,
    departure: np.ndarray,
) -> np.ndarray:
    """Give `drift` the departures that are known, and return its correction for each value."""
    by_time = np.full((len(times), *drift.scatter.shape), np.nan, np.float32)
    known = np.isfinite(departure)
    by_time[slot[known], station[known], channel[known]] = departure[known]
    for time, departures in zip(times.tolist(), by_time, strict=True):
        drift.record(time, departures)
    drift.forget_before(times.min() - KEPT_DAYS * DAY)
    days, day_of_slot = np.unique(times // DAY, return_inverse=True)
    return np.stack([drift.on(day) for day in days.tolist()])[day_of_slot[slot], station, channel]
