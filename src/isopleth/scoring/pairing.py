"""Which fields, places and times are scored, and the refusals of what cannot be paired."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from isopleth.config.splits import Period
from isopleth.data.areas import Polygons
from isopleth.data.calendar import DAY
from isopleth.data.domain import Domain, Points
from isopleth.data.grid import Grid
from isopleth.data.pairing import (
    ShiftedError,
    UnequalStepsError,
    UnstampedError,
    refuse_shifted,
    refuse_unpaired,
)
from isopleth.data.series import Series
from isopleth.data.splits import dated
from isopleth.data.variables import Channel, folded
from isopleth.errors import IsoplethError, suggest
from isopleth.scoring import places
from isopleth.scoring.inputs import MethodSeries, Terrain
from isopleth.scoring.matching import MatchedPredictions, MatchedSeries, length, named_like
from isopleth.scoring.reports import ReportSeries
from isopleth.verify.aligned import AlignedPredictions
from isopleth.verify.scorer import in_degrees

COMPARED_TIMES = 64
COMPARED_CELLS = 2**14  # in looking for a shift in time


@dataclass(frozen=True)
class PairingOptions:
    """The command's options of the same names."""

    variables: Sequence[str] = ()
    period: tuple[str, str] | None = None
    regrid: str | None = None
    skip_missing: bool = False
    as_stamped: bool = False

    def __post_init__(self) -> None:
        if self.regrid not in (None, "bilinear", "nearest", "conservative"):
            raise IsoplethError(f"--regrid is bilinear, nearest or conservative, not '{self.regrid}'.")
        try:
            if self.period:
                Period(start=self.period[0], end=self.period[1])
        except ValidationError as error:
            raise IsoplethError(
                f"--period: {error.errors()[0]['msg'].removeprefix('Value error, ')}."
            ) from None


@dataclass
class Pairing:
    """Pairs methods with the truth, lead by lead."""

    options: PairingOptions
    terrain: Terrain | None = None  # for the methods that have none
    polygons: Polygons | None = None  # over which all are averaged
    without_terrain: list[str] = field(default_factory=list)  # methods that wanted a correction for height

    def _chosen(self, series: Series, name: str) -> dict[str, Channel]:
        """The fields that --variables names, under their own names or their usual ones."""
        spellings = {
            channel: {channel.variable, channel.name, channel.meaning} for channel in folded(series.channels)
        }
        known = set[str]().union(*spellings.values())
        for variable in self.options.variables:
            if variable not in known:
                raise IsoplethError(f"--variables: {name} has no '{variable}'. {suggest(variable, known)}")
        wanted = set(self.options.variables) or known
        return {channel.name: channel for channel, names in spellings.items() if names & wanted}

    def _wanted(self, model: MethodSeries, truth: MethodSeries) -> dict[str, Channel]:
        """The fields that both have, each over the longer of their intervals."""
        predicted = self._chosen(model.first, model.name)
        observed = self._chosen(truth.first, truth.name)
        wanted = {}
        for name in predicted:
            if name in observed:
                sides = [(predicted[name], model.first), (observed[name], truth.first)]
                channel, series = max(sides, key=lambda side: length(*side))
                wanted[name] = replace(channel, period=length(channel, series) or None)
        if not wanted:
            raise IsoplethError(
                f"{model.name} has {', '.join(predicted)}, and the truth has {', '.join(list(observed)[:30])}. "
                "Give them one name with `variables` in --settings."
            )
        return wanted

    def align(
        self, methods: Mapping[str, MethodSeries], truth: MethodSeries, lead: int
    ) -> AlignedPredictions | None:
        """On the truth's places that the model reaches, or on the areas. None if they have no time in common."""
        truth = _renamed(truth, methods["model"].first.channels)
        methods = {name: _renamed(method, truth.first.channels) for name, method in methods.items()}
        model = methods["model"]
        wanted = self._wanted(model, truth)
        if isinstance(truth.first, ReportSeries):
            _fit_reports(truth.first, model.first, wanted)

        domain = self.polygons.areas() if self.polygons else places.reached(model, truth.first)
        observed = MatchedSeries(
            truth.first, wanted, domain, self._move(truth, domain, model, truth), truth.name
        )
        members = {}
        spreads = {}
        for name, method in methods.items():
            move = self._move(method, domain, model, truth)
            corrected = self._height_correction(name, methods, truth.first, domain, wanted) or move
            members[name] = [MatchedSeries(x, wanted, domain, corrected, method.name) for x in method.members]
            spreads[name] = None if self.polygons else _spread(method, members[name][0], move)
            _refuse_unpaired(members[name][0], observed)

        observed.times = self._times(members, observed)
        if not len(observed.times):
            return None
        if not (lead or self.options.as_stamped):
            _refuse_shifted(members["model"][0], observed)
        starts = observed.times - lead
        predictions = {
            name: MatchedPredictions(members[name], spreads[name], starts, lead) for name in methods
        }
        return AlignedPredictions(predictions, observed, None)

    def _move(
        self, method: MethodSeries, domain: Domain, model: MethodSeries, truth: MethodSeries
    ) -> places.Move:
        source = method.first.domain
        if self.polygons:
            return places.over_areas(method.first, method.name, self.polygons, [model.first, truth.first])
        if isinstance(source, Grid) and isinstance(truth.first, ReportSeries) and isinstance(domain, Points):
            return places.AtReports(source, None, truth.first, domain, self.options.regrid == "nearest")
        return places.at_all_times(places.regridding(source, domain, self.options.regrid, method.name))

    def _height_correction(
        self,
        name: str,
        methods: Mapping[str, MethodSeries],
        truth: Series,
        domain: Domain,
        wanted: Mapping[str, Channel],
    ) -> places.Move | None:
        """The move that also takes a grid to the stations' heights, if it matters and both heights are known."""
        grid = methods[name].first.domain
        if not (isinstance(grid, Grid) and isinstance(truth, ReportSeries) and isinstance(domain, Points)):
            return None
        depends_on_height = any(channel.lapse_rate or channel.meaning == "sp" for channel in wanted.values())
        if not depends_on_height or np.isnan(domain.height).all():
            return None
        terrain = places.terrain_under(methods[name], methods, self.terrain)
        if terrain is None:
            if name not in self.without_terrain:
                self.without_terrain.append(name)
            return None
        return places.AtReports(grid, terrain, truth, domain, self.options.regrid == "nearest")

    def _times(self, members: Mapping[str, list[MatchedSeries]], truth: MatchedSeries) -> np.ndarray:
        """The valid times that the model and the truth both have. Every other method must have them too."""
        model = members["model"][0]
        times = truth.times if all(model.steps) else model.times
        if self.options.period:
            first, last = self.options.period
            dates = dated(model, times)
            times = times[(dates >= truth.calendar.span(first)[0]) & (dates < truth.calendar.span(last)[1])]
        times = times[truth.covers(times) & model.covers(times)]
        for member in (member for series in members.values() for member in series):
            present = member.covers(times)
            if not present.all() and not self.options.skip_missing:
                raise IsoplethError(
                    f"{member.path} has no prediction at {truth.calendar.text(times[~present][0])}, where the truth "
                    "and another prediction have one. Narrow --period, or pass --skip-missing to score what all have."
                )
            times = times[present]
        return times

    def missing(self, aligned: AlignedPredictions) -> Callable[[np.ndarray], np.ndarray]:
        """Where no method is scored at some times: where one is always missing, as at sea, or if asked, ever."""
        names = [channel.name for channel in aligned.channels]
        methods: list[Any] = list(aligned.methods.values())
        shape = (len(names), *aligned.domain.shape)

        def columns(method: MatchedPredictions) -> list[int]:
            return [names.index(channel.name) for channel in method.channels]

        def ever(times: np.ndarray) -> np.ndarray:
            gaps = np.zeros((len(times), *shape), bool)
            for method in methods:
                gaps[:, columns(method)] |= np.isnan(method.read(times - method.lead).values[:, 0]).any(1)
            return gaps

        if self.options.skip_missing:
            return ever
        always = np.zeros(shape, bool)
        for method in methods:
            always[columns(method)] |= _always_missing(method, aligned.truth.times)
        return lambda _: always


def _always_missing(method: MatchedPredictions, times: np.ndarray) -> np.ndarray:
    """(channel, ...) of its first member. A first look at a single time settles most."""
    member = method.series[0]
    missing = np.isnan(in_degrees(member.read(times[:1]), method.channels)[0])
    blocks = member.blocks(times[1:])
    while missing.any():
        block = next(blocks, None)
        if block is None:
            break
        missing &= np.isnan(in_degrees(block[1], method.channels)).all(0)
    for channel, cells in zip(method.channels, missing, strict=True):
        if cells.all():
            raise IsoplethError(f"{method.path}: {channel.name} is missing wherever the truth is known.")
    return missing


def _renamed(method: MethodSeries, others: Sequence[Channel]) -> MethodSeries:
    spread = method.spread
    if isinstance(spread, ReportSeries):
        spread = spread.named_like(others)
    return replace(method, members=[named_like(member, others) for member in method.members], spread=spread)


def _fit_reports(truth: ReportSeries, model: Series, wanted: Mapping[str, Channel]) -> None:
    """Settle which reports verify the model. A mean along a ship's track is of no one place, and verifies nothing."""
    if not any(channel.period for channel in wanted.values()):
        truth.allow_nearby_times(model.step)
    if isinstance(model.domain, Grid):
        truth.grid = model.domain
        observed = {channel.name: channel for channel in truth.channels}
        truth.without_travellers = any(
            length(observed[name], truth) < (wanted[name].period or 0) for name in wanted
        )


def _spread(method: MethodSeries, values: MatchedSeries, move: places.Move) -> MatchedSeries | None:
    """None where values are combined over time, since a standard deviation says nothing of a sum's error."""
    channels = folded(values.series.channels)
    if method.spread is None or any(values.steps) or len(method.spread.channels) != len(channels):
        return None
    spread_of = dict(zip((channel.name for channel in channels), method.spread.channels, strict=True))
    scored = folded(values.channels)
    wanted = {spread_of[c.name].name: replace(spread_of[c.name], period=None) for c in scored}

    def as_its_values(spreads: np.ndarray, times: np.ndarray, _: Sequence[Channel]) -> np.ndarray:
        return move(spreads, times, scored)

    spread = MatchedSeries(method.spread, wanted, values.domain, as_its_values, method.name)
    return spread if len(spread.channels) == len(wanted) else None


def _refuse_unpaired(method: MatchedSeries, truth: MatchedSeries) -> None:
    if not method.channels:
        raise IsoplethError(f"{method.path} has none of {', '.join(c.name for c in truth.channels)}.")
    sides: Any = [(str(series.path), series, series.channels) for series in (method, truth)]
    try:
        refuse_unpaired(sides, "Nothing is scored")
    except UnstampedError as error:
        raise IsoplethError(f"{error} Pass it as --stamp.") from None
    except UnequalStepsError as error:
        longer = max(method, truth, key=lambda series: series.step or 0)
        if longer.stamp or (longer.step or 0) < DAY:
            raise IsoplethError(f"{error} Such keys go in --settings.") from None
        raise IsoplethError(
            f"{longer.path} does not say what interval each value covers, so shorter steps cannot be paired with "
            "it. Pass --stamp start, middle or end; or for instants, give `cell_methods` in --settings."
        ) from None


def _refuse_shifted(method: MatchedSeries, truth: MatchedSeries) -> None:
    stride = truth.domain.weights.size // COMPARED_CELLS + 1
    step = truth.calendar.step(truth.times) or 1

    def reader(series: Series) -> Callable[[np.ndarray], np.ndarray]:
        def read(times: np.ndarray) -> np.ndarray:
            blocks = (values.reshape(*values.shape[:2], -1) for _, values in series.blocks(times))
            return np.concatenate([values[..., ::stride].copy() for values in blocks])

        return read

    def later(times: np.ndarray, count: int) -> np.ndarray:
        return truth.calendar.shift(times, step, count)

    try:
        readers = reader(method), reader(truth)
        refuse_shifted(truth.times, later, *readers, method.channels, truth.channels, "", COMPARED_TIMES)
    except ShiftedError as error:
        way = "later" if error.steps > 0 else "earlier"
        raise IsoplethError(
            f"The truth agrees clearly better with {method.path} one step {way}. Correct `stamp` or `time_zone` in "
            "--settings. If the times are right, as they are for persistence, pass --as-stamped."
        ) from None
