"""Which fields, places and times are scored, and the refusals of what cannot be paired."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from isopleth.config.splits import Period
from isopleth.data.calendar import DAY, HOUR
from isopleth.data.pairing import refuse_shifted, refuse_unpaired
from isopleth.data.series import Series, StationSeries
from isopleth.data.splits import dated
from isopleth.data.variables import Channel, folded
from isopleth.errors import IsoplethError, suggest
from isopleth.scoring.matching import Matched, MatchedPredictions, length, mover, reached
from isopleth.scoring.opening import Opened
from isopleth.verify.aligned import AlignedPredictions
from isopleth.verify.scorer import in_degrees

NEARBY = 15 * 60  # seconds within which a station's instant verifies a prediction
COMPARED_CELLS = 2**14  # in looking for a shift in time


@dataclass(frozen=True)
class Pairing:
    """The command's options of the same names."""

    variables: Sequence[str] = ()
    period: tuple[str, str] | None = None
    regrid: str | None = None
    skip_missing: bool = False
    as_stamped: bool = False

    def __post_init__(self) -> None:
        try:
            if self.period:
                Period(start=self.period[0], end=self.period[1])
        except ValidationError as error:
            raise IsoplethError(f"--period: {error.errors()[0]['ctx']['error']}.") from None

    def chosen(self, opened: Opened) -> dict[str, Channel]:
        channels = folded(opened.first.channels)
        known = {spelling for channel in channels for spelling in (channel.variable, channel.name)}
        for variable in set(self.variables) - known:
            raise IsoplethError(f"--variables: {opened.name} has no '{variable}'. {suggest(variable, known)}")
        return {c.name: c for c in channels if not self.variables or {c.variable, c.name} & {*self.variables}}

    def _wanted(self, ours: Opened, truth: Opened) -> dict[str, Channel]:
        """The fields that both have, each over the longer of their intervals."""
        own, true, wanted = self.chosen(ours), self.chosen(truth), {}
        for name in (name for name in own if name in true):
            longer = max((own[name], ours.first), (true[name], truth.first), key=lambda side: length(*side))
            wanted[name] = replace(longer[0], period=length(*longer) or None)
        if not wanted:
            raise IsoplethError(
                f"{ours.name} has {', '.join(own)}, and the truth has {', '.join(true)}. "
                "Give them one name with `variables` in --settings."
            )
        return wanted

    def align(self, methods: Mapping[str, Opened], truth: Opened, lead: int) -> AlignedPredictions | None:
        """On the truth's places that the prediction reaches. None if they have no time in common."""
        own, true, wanted = methods["model"].first, truth.first, self._wanted(methods["model"], truth)
        if isinstance(true, StationSeries) and not any(channel.period for channel in wanted.values()):
            true.window = (min(NEARBY, ((own.step or HOUR) - 1) // 2),) * 2
        domain = reached(own.domain, true.domain, methods["model"].name)
        verifying = Matched(true, wanted, domain, mover(true.domain, domain, None, truth.name), truth.name)
        drawn = {}
        for method, found in methods.items():
            move = mover(found.first.domain, domain, self.regrid, found.name)
            drawn[method] = [Matched(member, wanted, domain, move, found.name) for member in found.members]
            _refuse_unpaired(drawn[method][0], verifying)
        if not len(times := self._times(drawn, verifying)):
            return None
        verifying.times = times
        if not (lead or self.as_stamped):
            _refuse_shifted(drawn["model"][0], verifying)
        predictions = {
            method: MatchedPredictions(members, _spread(methods[method], members[0]), times - lead, lead)
            for method, members in drawn.items()
        }
        return AlignedPredictions(predictions, verifying, None)

    def _times(self, drawn: Mapping[str, list[Matched]], truth: Matched) -> np.ndarray:
        first, calendar = drawn["model"][0], truth.calendar
        times = (truth if all(first.steps) else first).times
        if self.period:
            dates, (start, _), (_, end) = dated(first, times), *map(calendar.span, self.period)
            times = times[(dates >= start) & (dates < end)]
        times = times[truth.covers(times) & first.covers(times)]
        for member in (member for members in drawn.values() for member in members):
            if not (has := member.covers(times)).all() and not self.skip_missing:
                raise IsoplethError(
                    f"{member.path} has no prediction at {calendar.text(times[~has][0])}, where the truth and another "
                    "prediction have one. Narrow --period, or pass --skip-missing to score what all have."
                )
            times = times[has]
        return times

    def missing(self, aligned: AlignedPredictions) -> Callable[[np.ndarray], np.ndarray]:
        """Where no method is scored at some times: where one is always missing, as at sea, or if asked, ever."""
        names, shape = [channel.name for channel in aligned.channels], aligned.domain.shape
        methods: Any = [(x, [names.index(c.name) for c in x.channels]) for x in aligned.methods.values()]

        def ever(times: np.ndarray) -> np.ndarray:
            gaps = np.zeros((len(times), len(names), *shape), bool)
            for found, own in methods:
                gaps[:, own] |= np.isnan(found.read(times - found.lead).values[:, 0]).any(1)
            return gaps

        if self.skip_missing:
            return ever
        always = np.zeros((len(names), *shape), bool)
        for found, own in methods:
            never = np.ones((len(own), *shape), bool)
            for _, values in found.drawn[0].blocks(aligned.truth.times):
                if not (never := never & np.isnan(in_degrees(values, found.channels)).all(0)).any():
                    break
            for k in np.flatnonzero(never.reshape(len(own), -1).all(1)):
                raise IsoplethError(f"{found.path}: {names[own[k]]} is missing wherever the truth is known.")
            always[own] |= never
        return lambda _: always


def _spread(opened: Opened, values: Matched) -> Matched | None:
    """A standard deviation says nothing of the error of a sum or a mean of several values."""
    channels = folded(values.series.channels)
    if opened.spread is None or any(values.steps) or len(opened.spread.channels) != len(channels):
        return None
    by_name = dict(zip((channel.name for channel in channels), opened.spread.channels, strict=True))
    wanted = {by_name[c.name].name: replace(by_name[c.name], period=None) for c in folded(values.channels)}
    spread = Matched(opened.spread, wanted, values.domain, values.move, values.path)
    return spread if len(spread.channels) == len(wanted) else None


def _refuse_unpaired(ours: Matched, truth: Matched) -> None:
    if not ours.channels:
        raise IsoplethError(f"{ours.path} has none of {', '.join(c.name for c in truth.channels)}.")
    sides: Any = [(str(series.path), series, series.channels) for series in (ours, truth)]
    try:
        refuse_unpaired(sides, "Nothing is scored")
    except IsoplethError as error:
        longer = max(ours, truth, key=lambda series: series.step or 0)
        if "same step" in str(error) and not longer.stamp and (longer.step or 0) >= DAY:
            raise IsoplethError(
                f"{longer.path} does not say what interval each value covers, so shorter steps cannot be paired with "
                "it. Pass --stamp start, middle or end; or for instants, give `cell_methods` in --settings."
            ) from None
        where = " Such keys go in --settings." * ("`" in str(error))
        raise IsoplethError(
            f"{error}{' Pass it as --stamp.' if '`stamp`' in str(error) else where}"
        ) from None


def _refuse_shifted(ours: Matched, truth: Matched) -> None:
    stride, step = truth.domain.weights.size // COMPARED_CELLS + 1, truth.calendar.step(truth.times) or 1

    def reader(series: Series) -> Callable[[np.ndarray], np.ndarray]:
        return lambda times: np.concatenate(
            [x.reshape(*x.shape[:2], -1)[..., ::stride].copy() for _, x in series.blocks(times)]
        )

    def later(times: np.ndarray, count: int) -> np.ndarray:
        return truth.calendar.shift(times, step, count)

    try:
        refuse_shifted(truth.times, later, reader(ours), reader(truth), ours.channels, truth.channels, "")
    except IsoplethError as error:
        if "agrees clearly better" not in str(error):
            raise
        way = "later" if "step later" in str(error) else "earlier"
        raise IsoplethError(
            f"The truth agrees clearly better with {ours.path} one step {way}. Correct `stamp` or `time_zone` in "
            "--settings. If the times are right, as they are for persistence, pass --as-stamped."
        ) from None
