"""Whether new input is like what a model was trained on."""

import numpy as np

from isopleth.data.calendar import DAY, HOUR, duration, in_months
from isopleth.data.pairing import interval
from isopleth.data.splits import dated
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.model.card import Card, Timing
from isopleth.model.scaling import Scaling

# How far input may leave the training range, by its units: a share of that range, and at least an amount.
# A record storm passes, and so does a climate some degrees warmer. Rain may be ten times as heavy.
LEEWAY = {"K": (0.5, 10.0), "Pa": (1.0, 8000.0), "m s-1": (1.0, 50.0), "%": (1.0, 100.0), "1": (1.0, 1.0)}
OTHER_LEEWAY = (1.0, 0.0)
RAIN_LEEWAY = (9.0, 100.0)
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905


def refuse_unlike_training(card: Card, scaling: Scaling, store: Store, new: CommandInputs) -> None:
    """Refuse input of another interval; and, unless the user allows it, of other times or values than training's.

    A climate projection may have any values: its output marks those that are new.
    """
    timing = card.timing
    for wanted, actual in zip(
        scaling.channels, store.select([c.name for c in scaling.channels]), strict=True
    ):
        if (timing or wanted.method) and not _same_interval(wanted, card.input_step, actual, store.step):
            raise IsoplethError(
                f"{store.path}: {actual.name} is {interval(actual, store.step)}, and in training it was "
                f"{interval(wanted, card.input_step)}. Bring it to that with the settings `every` and `aggregate`, "
                "or correct what the files say with `cell_methods`."
            )
    if timing and not new.other_times:
        _refuse_other_times(timing, scaling.channels, store)
    if not (new.extrapolate or new.by_role.get("historical")):
        _refuse_extrapolation(scaling, store)


def _same_interval(wanted: Channel, step: int | None, actual: Channel, actual_step: int | None) -> bool:
    """A channel of which nothing is said is given the benefit of the doubt, where its step allows."""
    if wanted.method and actual.method and wanted.method != actual.method:
        return False
    length = wanted.period or step
    actual_length = actual.period or actual_step
    if (
        "point" in (wanted.method, actual.method)
        or not length
        or not actual_length
        or length == actual_length
    ):
        return True
    if wanted.method or actual.method:
        return not actual.method and actual_length == step
    return not in_months(length) and not in_months(actual_length) and (length < DAY or actual_length >= DAY)


def _refuse_other_times(timing: Timing, channels: tuple[Channel, ...], store: Store) -> None:
    """A month next to one of training passes. The hour of a daily value counts only where it is more than a stamp."""
    times = store.times
    step = timing.step or 0
    months = store.calendar.months(dated(store, times)) % 12
    hours = times % DAY // HOUR
    new_month = ~np.isin(months, (np.array(timing.months)[:, None] + [-2, -1, 0]) % 12)
    instants = all(
        channel.method == "point" for channel in (*channels, *store.select([c.name for c in channels]))
    )
    new_hour = ~np.isin(hours, timing.hours) & bool(
        step < DAY or instants or (timing.stamped and store.stamp)
    )
    for k in np.flatnonzero(new_month | new_hour)[:1]:
        if new_month[k]:
            fault = f"in {MONTHS[months[k]]}, a season that the model never saw: it knows "
            fault += ", ".join(MONTHS[month - 1] for month in timing.months)
        else:
            fault = f"at an hour that the model never saw: it knows {', '.join(f'{h:02}' for h in timing.hours)} UTC"
            if 0 < step < DAY:
                fault += f" (settings: every: {duration(step).replace(' ', '')} keeps to those)"
        raise IsoplethError(
            f"{store.path} has data for {store.calendar.text(store.labels[k])}, {fault}. To apply the model all the "
            "same, pass --other-times (in Python, other_times=True)."
        )


def _refuse_extrapolation(scaling: Scaling, store: Store) -> None:
    """Refuse a store whose values lie far outside those of training, where a network's answer is arbitrary."""
    floors, ceilings = (ends.flatten().cpu().numpy() for ends in (scaling.minimum, scaling.maximum))
    shares, amounts = np.transpose(
        [
            RAIN_LEEWAY if channel.rain else LEEWAY.get(channel.units, OTHER_LEEWAY)
            for channel in scaling.channels
        ]
    )
    leeway = np.maximum(shares * (ceilings - floors), amounts)
    for times, block in store.blocks(store.times, scaling.channels):
        lows = np.fmin.reduce(block, (2, 3))
        highs = np.fmax.reduce(block, (2, 3))
        for time, k in np.argwhere((lows < floors - leeway) | (highs > ceilings + leeway)):
            channel = scaling.channels[k]
            raise IsoplethError(
                f"{store.path}: {channel.name} runs from {lows[time, k]:.5g} to {highs[time, k]:.5g} "
                f"{channel.units} at {store.calendar.text(times[time])}, far outside the training range of "
                f"{floors[k]:.5g} to {ceilings[k]:.5g}. Check its units. To apply the model all the same, pass "
                "--extrapolate (in Python, extrapolate=True)."
            )
