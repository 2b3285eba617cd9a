"""How a store's files were read, so that a model can read new ones alike; and what files hold, before any ingest."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from isopleth.config.grids import GridSource
from isopleth.config.intervals import seconds_in
from isopleth.data.calendar import DAY, commonest
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded.file_variables import FileVariable
from isopleth.ingest.gridded.inputs import InputFiles
from isopleth.ingest.gridded.ledger import Ledger
from isopleth.ingest.gridded.levels import by_variable
from isopleth.ingest.gridded.plan import StorePlan

_OF_ONE_RUN = {"kind", "files", "period", "storage_options", "origin", "tile"}
_OF_THE_TASK = ("levels", "region", "regrid", "every", "aggregate", "day_start")


def _layout(variable: FileVariable) -> str:
    return f"{variable.name} [{variable.units}]"


def _hours(variables: Iterable[FileVariable]) -> set[int]:
    return {int(second) for v in variables if v.times is not None for second in np.unique(v.times % DAY)}


def _levels_by_variable(channels: Iterable[Channel]) -> dict[str, list[float]]:
    levels: dict[str, list[float]] = {}
    for channel in channels:
        if channel.level is not None:
            levels.setdefault(channel.variable, []).append(channel.level)
    return levels


def reading_of(plan: StorePlan) -> dict[str, Any]:
    variables = [field.variable for fields in plan.fields.values() for field in fields]
    source = by_variable(variables, plan.inputs.source)
    if any(variable.level_supplied for variable in variables):  # new files may not say them either
        source = source.model_copy(update={"levels": _levels_by_variable(plan.channels)})
    return {
        "settings": source.model_dump(mode="json", exclude_defaults=True, exclude=_OF_ONE_RUN),
        "layouts": sorted(set(map(_layout, variables))),
        "stamped_at": sorted(_hours(variables)) if source.stamp else [],  # seconds after midnight
    }


def _scanned(source: GridSource, given: Sequence[str] | xr.Dataset) -> list[FileVariable]:
    with contextlib.closing(InputFiles.of(source, given)) as inputs:
        return inputs.scan(Ledger(), inputs.scan_keys(Ledger(), hashed=False))


def settings_for(
    reading: Mapping[str, Any],
    given: Sequence[str] | xr.Dataset,
    variables: Sequence[str] = (),
    **access: Any,
) -> dict[str, Any]:
    """The settings in a store's `reading` that hold for new files, of which only `variables` are wanted.

    Those that describe files hold only if the new ones have the same names and units, and `stamp` only if they are
    stamped at the same hours. `access` is what opening them needs, such as `storage_options`.
    """
    settings, layouts = dict(reading.get("settings", {})), set(reading.get("layouts", ()))
    names = {layout.rpartition(" [")[0] for layout in layouts}
    found = []
    if settings.keys() - {*_OF_THE_TASK}:
        scanning = {key: settings[key] for key in ("axes", "select") if key in settings}
        found = [v for v in _scanned(GridSource(**scanning | access), given) if v.name in names]
    if not found or not layouts.issuperset(map(_layout, found)):
        settings = {key: settings[key] for key in _OF_THE_TASK if key in settings}
    elif not _hours(found) <= set(reading["stamped_at"]):
        settings.pop("stamp", None)
    if variables:
        entries = {entry.partition("=")[0].strip(): entry for entry in settings.get("variables", ())}
        settings["variables"] = [entries.get(name, name) for name in variables]
        wanted = {"level", *variables, *(variable.name for variable in found)}
        for key in ("units", "cell_methods", "aggregate", "levels"):
            if isinstance(settings.get(key), dict):
                kept = set(variables) if key in ("aggregate", "levels") else wanted
                settings[key] = {name: value for name, value in settings[key].items() if name in kept}
    return settings


@dataclass(frozen=True)
class Contents:
    """The members of files that are an ensemble, and the leads in seconds of those that are forecasts."""

    members: Sequence[int] = ()
    leads: Sequence[int] = ()  # that every forecast variable has
    overlapping: bool = False  # whether two forecasts are valid at one time
    lead_at: Mapping[int, int] = field(default_factory=dict)  # by valid time, if there is only one


def members_and_leads(source: GridSource, given: Sequence[str] | xr.Dataset) -> Contents:
    """What is left to choose, after the source's own `member` and `lead`."""
    members, pairs = set(), dict[str, set[tuple[int, int]]]()
    averaged = False
    variables = [variable for variable in _scanned(source, given) if variable.times is not None]
    for variable in variables:
        if variable.member is not None and source.member is None:
            members.add(variable.member)
        if variable.times is not None and variable.origins is not None and source.lead is None:
            ends, origins = _ends(variable, source), variable.origins
            total = variable.method == "sum" or variable.name == "tp"
            found = zip(ends.tolist(), (ends - origins).tolist(), strict=True)
            least = int(variable.bounds is not None or total)
            pairs.setdefault(variable.name, set()).update(pair for pair in found if pair[1] >= least)
            averaged |= not total and bool(source.aggregate or source.stamp or variable.bounds is not None)
    leads = sorted(set.intersection(*({lead for _, lead in own} for own in pairs.values()))) if pairs else []
    every = set().union(*pairs.values())
    single = any(leads) and len(dict(every)) == len(every) and len(pairs) == len({v.name for v in variables})
    overlapping = any(leads) and any(len(dict(own)) < len(own) for own in pairs.values())
    if overlapping and source.every and (np.diff(leads) < seconds_in(source.every)).any():
        if averaged:
            raise IsoplethError(
                f"The input holds forecasts that overlap, with steps shorter than {source.every}. Average each "
                "forecast to that step first, or give one forecast at a time."
            )
        leads = [lead for lead in leads if not lead % seconds_in(source.every)]
    return Contents(
        sorted(members) if len(members) > 1 else [],
        leads if any(leads) else [],
        overlapping and any(leads),
        dict(every) if single else {},
    )


def _ends(variable: FileVariable, source: GridSource) -> np.ndarray:
    """A lead counts to the end of the interval that a value covers."""
    assert variable.times is not None
    if variable.bounds is not None:
        return variable.bounds[:, 1]
    if variable.method == "point" or source.stamp in (None, "end"):
        return variable.times
    step = commonest(np.diff(np.unique(variable.times))) or DAY
    return variable.times + step // (1 + (source.stamp == "middle"))
