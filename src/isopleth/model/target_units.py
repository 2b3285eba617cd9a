"""Predictions under the names and in the units of the target's own files, such as `pr` in kg m-2 s-1."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from isopleth.data.calendar import in_months
from isopleth.data.prediction import Prediction
from isopleth.data.series import Series
from isopleth.data.units import conversion
from isopleth.data.variables import Channel

Originals = Mapping[str, Sequence[str]]  # by variable, its name and its units in the files


def originals_of(store: Series) -> Originals:
    """What ingest recorded of a store's files. A store that was not made from files has nothing."""
    header: Any = getattr(store, "reports", store).header  # type: ignore[union-attr]
    columns = header.get("notes", {}).get("columns", {})
    of_table = {variable: list(headings[0]) for variable, headings in columns.items()}
    return (header.get("reading") or {}).get("originals", of_table)


def _names(originals: Originals) -> dict[str, str]:
    """Headings without their units. Where several variables came under one heading, they keep their own names."""
    names = {}
    for variable, (heading, _) in originals.items():
        names[variable] = re.sub(r"\W+", "_", re.split(r"[(\[]", heading)[0]).strip("_")
    taken = list(names.values())
    return {variable: name for variable, name in names.items() if name and taken.count(name) == 1}


def _as_stated(
    channel: Channel, units: str, block: Prediction, step: int | None
) -> tuple[Channel, Any, float]:
    """The channel in other units, a scale for all times or for each, and an offset. An amount may become a rate."""
    step = channel.period or step
    amount_units = units
    if in_months(step):  # UDUNITS has months of one length
        amount_units = re.sub(r" ?(/|per )? ?(mo|mon|month|yr|year)(\*{0,2}-1)?$", "", units)
    by_mass = "kg" in units
    line = conversion(amount_units, channel.units) if units else None
    if line:
        stated = replace(channel, units=units)
        if channel.rain and by_mass:
            stated = replace(stated, standard_name="precipitation_amount")
        return stated, 1 / line[0], -line[1] / line[0]
    line = conversion(units, "mm s-1") if units and channel.rain else None
    if not line or not step:
        return channel, 1.0, 0.0
    seconds = block.times - block.calendar.shift(block.times, step, -1)
    standard_name = "precipitation_flux" if by_mass else "lwe_precipitation_rate"
    return (
        replace(channel, units=units, method="mean", standard_name=standard_name),
        1 / (line[0] * seconds),
        0.0,
    )


def as_target(block: Prediction, originals: Originals, step: int | None) -> Prediction:
    """`step` is that of the block's times. A variable that the files did not hold stays as it is."""
    block = block.folded()
    names = _names(originals)
    channels = list(block.channels)
    values = block.values.copy()
    spread = None if block.spread is None else block.spread.copy()
    for k, channel in enumerate(block.channels):
        if channel.variable not in originals:
            continue
        stated, scale, offset = _as_stated(channel, originals[channel.variable][1], block, step)
        standard_name = stated.attrs.get("standard_name")
        channels[k] = replace(
            stated, variable=names.get(channel.variable, channel.variable), standard_name=standard_name
        )
        scale = np.reshape(scale, (-1, *[1] * (values.ndim - 2)))
        values[:, :, :, k] = values[:, :, :, k] * scale + offset
        if spread is not None:
            spread[:, :, :, k] *= scale
    return replace(block, channels=tuple(channels), values=values, spread=spread)
