"""Whether two sources cover the same intervals, and whether their times are in step."""

from collections.abc import Callable, Sequence

import numpy as np

from isopleth.data.alignment import Alignment, Timed, align, is_placed
from isopleth.data.calendar import DAY, duration
from isopleth.data.series import some_of
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError

FEWEST_TIMES = 20
CLEARLY = 0.6  # a shift is suspected if it leaves less than this fraction of the misfit
_VALUES = 2**22  # of the input that are compared, at most
_PATTERNS = 10

Side = tuple[str, Timed, Sequence[Channel]]  # a source's name, its times, and the channels that are used


class UnequalStepsError(IsoplethError):
    """Two sources have different steps, and the longer one's values cannot be paired with the shorter one's."""


class ShiftedError(IsoplethError):
    """A target agrees clearly better with its input `steps` later."""

    def __init__(self, message: str, steps: int = 0) -> None:
        super().__init__(message)
        self.steps = steps


class UnstampedError(IsoplethError):
    """The files of some `sources` do not say where a time lies in the interval that its value covers."""

    def __init__(self, message: str, sources: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.sources = sources

    @classmethod
    def of(cls, what: str, sources: Sequence[str]) -> "UnstampedError":
        names = " and ".join(f"'{name}'" for name in sources)
        return cls(
            f"{what}: the files of {names} do not say where a value's time lies in its interval, so the two "
            "cannot be paired. Set `stamp` there: start, middle or end. For instants, set `cell_methods` to point.",
            sources,
        )


def interval(channel: Channel, step: int | None) -> str:
    """What a channel's value covers, in words: `the mean over 1 d`, `an instant`."""
    if channel.method == "point":
        return "an instant"
    if not channel.method:
        return f"given every {duration(step)}" if step else "undescribed"
    length = channel.period or step
    return f"the {channel.method} over {duration(length)}" if length else f"the {channel.method}"


def pair_in_time(source: Side, target: Side, what: str) -> Alignment | None:
    """How a downscaler reads its input for each time of the target. None if it reads the same time."""
    alignment = align(*source[1:], *target[1:])
    if alignment:
        return alignment
    target_name, target_times, targets = target
    finer_input = (source[1].step or 0) < (target_times.step or 0)
    if finer_input and not is_placed(target_times, targets):
        raise UnstampedError.of(what, [target_name])
    refuse_unpaired([source, target], what)
    return None


def refuse_unpaired(sides: Sequence[Side], what: str) -> None:
    """Refuse two named sources whose equal times would not be equal intervals."""
    (_, first, _), (_, second, _) = sides
    if first.calendar != second.calendar:
        raise IsoplethError(
            f"{what}: the calendars differ ({first.calendar.name} and {second.calendar.name}), "
            "so their times cannot be paired."
        )
    _refuse_other_steps(sides, what)
    _refuse_other_totals(sides, what)
    if first.step == second.step and (first.step or 0) >= DAY:
        _refuse_unstamped(sides, what)


def _refuse_other_steps(sides: Sequence[Side], what: str) -> None:
    (short_name, short, _), (long_name, long, channels) = sorted(sides, key=lambda side: side[1].step or 0)
    if not short.step or short.step == long.step:
        return
    for channel in channels:
        covers_step = channel.over_interval and not channel.period
        may_cover_step = not channel.method and (long.step or 0) >= DAY
        if covers_step or may_cover_step:
            remedy = f"Give '{short_name}' the same step with `every`, and say what to take over it with `aggregate`."
            if may_cover_step:
                remedy += f" If they are instants, give '{long_name}' `cell_methods: {{{channel.variable}: point}}`."
            raise UnequalStepsError(
                f"{what}: {channel.name} of '{long_name}' is {interval(channel, long.step)}, and "
                f"'{short_name}' has a step of {duration(short.step)}. {remedy}"
            )


def _refuse_other_totals(sides: Sequence[Side], what: str) -> None:
    (_, first, first_channels), (_, second, second_channels) = sides
    twins = {channel.name: channel for channel in second_channels}
    for channel in first_channels:
        if channel.method != "sum" or channel.name not in twins:
            continue
        one = interval(channel, first.step)
        other = interval(twins[channel.name], second.step)
        if one != other:
            raise IsoplethError(
                f"{what}: {channel.name} is {one} in one and {other} in the other. Give both the same `every`."
            )


def _refuse_unstamped(sides: Sequence[Side], what: str) -> None:
    """Two daily or longer series that both say nothing of their intervals are paired if they have the same hours."""
    (_, first, _), (_, second, _) = sides
    unstamped = [
        (name, times, channels)
        for name, times, channels in sides
        if not times.stamp and any(channel.method != "point" for channel in channels)
    ]
    same_hours = np.isin(first.times[:400] % DAY, second.times[:400] % DAY).any()
    if unstamped and (first.stamp or second.stamp or not same_hours):
        unplaced = [name for name, times, channels in unstamped if not is_placed(times, channels)]
        raise UnstampedError.of(what, unplaced or [name for name, _, _ in unstamped])


def refuse_shifted(
    times: np.ndarray,
    later: Callable[[np.ndarray, int], np.ndarray],
    read: Callable[[np.ndarray], np.ndarray],
    truth: Callable[[np.ndarray], np.ndarray],
    inputs: Sequence[Channel],
    targets: Sequence[Channel],
    key: str,
    most_times: int = 600,
) -> None:
    """Refuse a target that agrees clearly better with the input of one step earlier or later.

    `read` and `truth` give (time, channel, cell) on the same cells. A target that is an input too is correlated
    with that; any other is regressed on the inputs' leading patterns.
    """
    times = times[np.isin(later(times, -1), times) & np.isin(later(times, 1), times)]
    if len(times) < FEWEST_TIMES:
        return
    times = some_of(times, int(np.clip(_VALUES // read(times[:1]).size, FEWEST_TIMES, most_times)))
    names = [channel.name for channel in inputs]
    shifted_times = {shift: later(times, shift) for shift in (-1, 0, 1)}
    needed = np.unique(list(shifted_times.values()))
    fields = read(needed)
    shifted_inputs = {
        shift: _anomalies(fields[np.searchsorted(needed, t)]) for shift, t in shifted_times.items()
    }
    patterns = {}
    if len(times) >= 5 * _PATTERNS and any(channel.name not in names for channel in targets):
        patterns = {shift: _leading_components(fields) for shift, fields in shifted_inputs.items()}
    for channel, observed in zip(targets, _anomalies(truth(times)).swapaxes(0, 1), strict=True):
        if channel.name in names:
            twin = names.index(channel.name)
            misfit = {shift: 1 - np.vdot(x[:, twin], observed) for shift, x in shifted_inputs.items()}
        elif patterns:
            misfit = {shift: 1 - np.square(x.T @ observed).sum() for shift, x in patterns.items()}
        else:
            continue
        best = min(misfit, key=misfit.__getitem__)
        if misfit[best] < CLEARLY * misfit[0] - 1e-4:
            raise ShiftedError(
                f"{key}: the target's {channel.name} agrees clearly better with the input one step "
                f"{'later' if best > 0 else 'earlier'}. If their times are stamped differently, give the sources "
                f"`stamp`, or set {key}.shift to {best}. If they are right as they are, set it to 0.",
                best,
            )


def _leading_components(fields: np.ndarray) -> np.ndarray:
    """The time series (time, pattern) of the leading EOFs of anomalies, each of unit length."""
    rows = fields.reshape(len(fields), -1)
    return np.linalg.eigh(rows @ rows.T)[1][:, -_PATTERNS:]


def _anomalies(fields: np.ndarray) -> np.ndarray:
    """From each cell's mean, zero where missing, and of unit length in each channel."""
    known = np.isfinite(fields)
    fields = np.where(known, fields - np.nansum(fields, 0, float) / known.sum(0).clip(1), 0)
    size = np.sqrt(np.square(fields).sum((0, 2), keepdims=True))
    return fields / np.where(size > 0, size, 1)


def refuse_other_units(channels: Sequence[Channel], wanted: Sequence[Channel], key: str) -> None:
    units = {channel.name: channel.units for channel in wanted}
    for channel in channels:
        if units.get(channel.name, channel.units) != channel.units:
            raise IsoplethError(
                f"{key}: {channel.name} is in '{channel.units}', where '{units[channel.name]}' is needed. "
                "State the right ones under the source's `units`."
            )
