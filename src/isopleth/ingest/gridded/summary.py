"""Statistics of everything in a store, merged from those of its shards, and the faults that they show."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from isopleth.data.moments import Moments
from isopleth.data.variables import Channel, folded, variables_of
from isopleth.errors import EmptyFieldError
from isopleth.ingest.gridded.plan import StorePlan
from isopleth.ingest.table import Row, render

log = logging.getLogger(__name__)


def tally(block: np.ndarray) -> list[list[float]]:
    """For each channel of (time, channel, y, x): count, mean, squared deviations, least, most, empty times."""
    moments = Moments.of_channels(block)
    least = np.fmin.reduce(block, (2, 3))
    most = np.fmax.reduce(block, (0, 2, 3))
    empty_times = np.isnan(least).sum(0)
    table = np.stack(
        [moments.count, moments.mean, moments.squares, np.fmin.reduce(least), most, empty_times], 1
    )
    return np.nan_to_num(table).tolist()


def merge(channels: Sequence[Channel], tallies: Iterable[Any], values_each: int) -> dict[str, dict[str, Any]]:
    """Statistics by channel. Those of a channel with no values are None."""
    counts, means, squares, least, most, empty_times = np.moveaxis(np.array(list(tallies)), -1, 0)
    total = sum(map(Moments, counts, means, squares), Moments.empty(len(channels)))
    std = total.std
    merged = {}
    for k, channel in enumerate(channels):
        entry: dict[str, Any] = dict.fromkeys(("mean", "std", "minimum", "maximum"))
        seen = counts[:, k] > 0
        if seen.any():
            entry["mean"] = float(total.mean[k])
            entry["std"] = float(std[k])
            entry["minimum"] = float(least[seen, k].min())
            entry["maximum"] = float(most[seen, k].max())
        entry["missing"] = 1 - float(total.count[k]) / values_each
        entry["empty_times"] = int(empty_times[:, k].sum())
        merged[channel.name] = entry
    return merged


def check(channels: Iterable[Channel], statistics: dict[str, dict[str, Any]], files: str) -> None:
    """Refuse channels that have no value, and warn of those that have none at some times."""
    empty = [channel for channel in channels if statistics[channel.name]["minimum"] is None]
    if empty:
        names = ", ".join(channel.name for channel in empty)
        raise EmptyFieldError(
            f"{files}: {names} is all missing (NaN). Check `region` and `period`, or leave it out with "
            "`variables` or `levels`.",
            variables_of(empty),
        )
    for name, entry in statistics.items():
        if entry["empty_times"]:
            log.warning("%s: %s is all missing (NaN) at %d times.", files, name, entry["empty_times"])


def _rows(plan: StorePlan, statistics: dict[str, dict[str, Any]]) -> Iterator[Row]:
    """One for each variable, over all its levels."""
    turned = {plan.channels[k].variable for rotation in plan.rotations for k in (rotation.x, rotation.y)}
    for name, fields in plan.fields.items():
        channels = [channel for channel in (*plan.channels, *plan.static) if channel.variable == name]
        first = channels[0]
        entries = [statistics[channel.name] for channel in channels]
        least = min(entry["minimum"] for entry in entries)
        most = max(entry["maximum"] for entry in entries)
        if first.component:
            least = 0
            most = 360
        steps = {
            "× time": fields[0].rate,
            "differenced": first in plan.terms and (plan.terms[first]["weight"] < 0).any(),
            "rotated to east and north": name in turned,
        }
        yield Row(
            ", ".join(dict.fromkeys(field.variable.name for field in fields)),
            folded(channels)[0],
            ", ".join(dict.fromkeys(field.stated_units for field in fields)),
            plan.axis.step,
            least,
            most,
            float(np.mean([entry["missing"] for entry in entries])),
            "static" if first in plan.static else plan.axis.stamp,
            "; ".join(step for step, taken in steps.items() if taken),
        )


def describe(plan: StorePlan, statistics: dict[str, dict[str, Any]]) -> str:
    head = str(plan.grid)
    times = plan.axis.shown(plan.channels)
    text = plan.axis.calendar.text
    if len(times) == 1:
        head += f"; {text(times[0])}"
    elif len(times) > 1:
        head += f"; {len(times):,} times, {text(times[0])} to {text(times[-1])}"
    return f"{head}\n{render(_rows(plan, statistics))}"
