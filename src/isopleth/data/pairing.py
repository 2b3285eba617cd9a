"""Whether two sources cover the same intervals, and whether their times are in step."""

from collections.abc import Callable, Sequence

import numpy as np

from isopleth.data.calendar import DAY, duration
from isopleth.data.series import Series, some_of
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError

FEWEST_TIMES = 20
CLEARLY = 0.6  # a shift is suspected if it leaves less than this share of the misfit
_VALUES, _PATTERNS = 2**22, 10


class UnequalStepsError(IsoplethError):
    """Two sources have different steps, and the longer one's values cannot be paired with the shorter one's."""


class UnstampedError(IsoplethError):
    """A source does not say where a value's time lies in its interval."""


class ShiftedError(IsoplethError):
    """A target agrees clearly better with its input `steps` later."""

    def __init__(self, message: str, steps: int = 0) -> None:
        super().__init__(message)
        self.steps = steps


def interval(channel: Channel, step: int | None) -> str:
    """In words: `the mean over 1 d`, `an instant`."""
    if not channel.over_interval:
        return "an instant" if channel.method else f"given every {duration(step)}" if step else "undescribed"
    return f"the {channel.method}" + (
        f" over {duration(length)}" if (length := channel.period or step) else ""
    )


def refuse_unpaired(sides: Sequence[tuple[str, Series, Sequence[Channel]]], what: str) -> None:
    """Refuse two named stores whose equal times would not be equal intervals."""
    (_, first, ours), (_, second, theirs) = sides
    if first.calendar != second.calendar:
        raise IsoplethError(
            f"{what}: the calendars differ ({first.calendar.name} and {second.calendar.name}), "
            "so their times cannot be paired."
        )
    (short_name, short, _), (long_name, long, channels) = sorted(sides, key=lambda side: side[1].step or 0)
    daily = (long.step or 0) >= DAY
    if short.step and short.step != long.step:
        for channel in (
            c for c in channels if (c.over_interval and not c.period) or (daily and not c.method)
        ):
            remedy = f"Give '{short_name}' the same step with `every`, and say what to take over it with `aggregate`."
            if not channel.method:
                remedy += f" If they are instants, give '{long_name}' `cell_methods: {{{channel.variable}: point}}`."
            raise UnequalStepsError(
                f"{what}: {channel.name} of '{long_name}' is {interval(channel, long.step)}, and "
                f"'{short_name}' has a step of {duration(short.step)}. {remedy}"
            )
    twins = {channel.name: channel for channel in theirs}
    for channel in (channel for channel in ours if channel.method == "sum" and channel.name in twins):
        if (one := interval(channel, first.step)) != (other := interval(twins[channel.name], second.step)):
            raise IsoplethError(
                f"{what}: {channel.name} is {one} in one and {other} in the other. Give both the same `every`."
            )
    unplaced = [
        name for name, store, own in sides if not store.stamp and any(c.method != "point" for c in own)
    ]
    elsewhere = not np.isin(first.times[:400] % DAY, second.times[:400] % DAY).any()
    if daily and short.step == long.step and unplaced and (first.stamp or second.stamp or elsewhere):
        raise UnstampedError(
            f"{what}: the files of '{unplaced[0]}' do not say where a value's time lies in its interval, so the two "
            "cannot be paired. Give that source `stamp`: start, middle or end."
        )


def refuse_shifted(
    times: np.ndarray,
    later: Callable[[np.ndarray, int], np.ndarray],
    read: Callable[[np.ndarray], np.ndarray],
    truth: Callable[[np.ndarray], np.ndarray],
    inputs: Sequence[Channel],
    targets: Sequence[Channel],
    key: str,
) -> None:
    """Refuse a target that agrees clearly better with the input of one step earlier or later.

    `read` and `truth` give (time, channel, cell) on the same cells. A target that is an input too is correlated
    with that; any other is regressed on the inputs' leading patterns.
    """
    times = times[np.isin(later(times, -1), times) & np.isin(later(times, 1), times)]
    if len(times) < FEWEST_TIMES:
        return
    times = some_of(times, int(np.clip(_VALUES // read(times[:1]).size, FEWEST_TIMES, 600)))
    wanted, names = _anomalies(truth(times)), [channel.name for channel in inputs]
    given = {shift: _anomalies(read(later(times, shift))) for shift in (-1, 0, 1)}
    patterns = {}
    if len(times) >= 5 * _PATTERNS and any(channel.name not in names for channel in targets):
        rows = {shift: x.reshape(len(x), -1) for shift, x in given.items()}
        patterns = {shift: np.linalg.eigh(x @ x.T)[1][:, -_PATTERNS:] for shift, x in rows.items()}
    for channel, y in zip(targets, wanted.swapaxes(0, 1), strict=True):
        if channel.name in names:
            misfit = {shift: 1 - np.vdot(x[:, names.index(channel.name)], y) for shift, x in given.items()}
        else:
            misfit = {shift: 1 - np.square(x.T @ y).sum() for shift, x in patterns.items()}
        if misfit and misfit[best := min(misfit, key=misfit.__getitem__)] < CLEARLY * misfit[0] - 1e-4:
            raise ShiftedError(
                f"{key}: the target's {channel.name} agrees clearly better with the input one step "
                f"{'later' if best > 0 else 'earlier'}. If their times are stamped differently, give the sources "
                f"`stamp`, or set {key}.shift to {best}. If they are right as they are, set it to 0.",
                best,
            )


def _anomalies(fields: np.ndarray) -> np.ndarray:
    """From each cell's mean, zero where missing, and of unit length in each channel."""
    known = np.isfinite(fields)
    fields = np.where(known, fields - np.nansum(fields, 0, float) / known.sum(0).clip(1), 0)
    size = np.sqrt(np.square(fields).sum((0, 2), keepdims=True))
    return fields / np.where(size > 0, size, 1)


def refuse_other_units(found: Sequence[Channel], wanted: Sequence[Channel], key: str) -> None:
    units = {channel.name: channel.units for channel in wanted}
    for channel in found:
        if units.get(channel.name, channel.units) != channel.units:
            raise IsoplethError(
                f"{key}: {channel.name} is in '{channel.units}', where '{units[channel.name]}' is needed. "
                "State the right ones under the source's `units`."
            )
