"""How a store's files were read, so that a model can read new ones alike; and what files hold, before any ingest."""

import contextlib
from collections import defaultdict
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
        "originals": {
            name: [fields[0].variable.name, fields[0].stated_units] for name, fields in plan.fields.items()
        },
        "layouts": sorted(set(map(_layout, variables))),
        "stamped_at": sorted(_hours(variables)) if source.stamp else [],  # seconds after midnight
    }


def _scanned(source: GridSource, data: Sequence[str] | xr.Dataset) -> list[FileVariable]:
    with contextlib.closing(InputFiles.of(source, data)) as inputs:
        return inputs.scan(Ledger(), inputs.scan_keys(Ledger(), hashed=False))


def names_in(data: Sequence[str] | xr.Dataset) -> set[str]:
    """The names of the variables that files hold, as the files spell them."""
    return {variable.name for variable in _scanned(GridSource(), data)}


def settings_for(
    reading: Mapping[str, Any],
    data: Sequence[str] | xr.Dataset,
    variables: Sequence[str] = (),
    **access: Any,
) -> dict[str, Any]:
    """The settings in a store's `reading` that hold for new files, of which only `variables` are wanted.

    Those that describe files hold only if the new ones have the same names and units, and `stamp` only if they are
    stamped at the same hours. `access` is what opening them needs, such as `storage_options`.
    """
    settings = dict(reading.get("settings", {}))
    layouts = set(reading.get("layouts", ()))
    names = {layout.rpartition(" [")[0] for layout in layouts}
    namesakes = []
    if settings.keys() - {*_OF_THE_TASK}:
        scanning = {key: settings[key] for key in ("axes", "select") if key in settings}
        namesakes = [v for v in _scanned(GridSource(**scanning | access), data) if v.name in names]
    if not namesakes or not layouts.issuperset(map(_layout, namesakes)):
        settings = {key: settings[key] for key in _OF_THE_TASK if key in settings}
    elif not _hours(namesakes) <= set(reading["stamped_at"]):
        settings.pop("stamp", None)
    if variables:
        return _narrowed(settings, variables, {variable.name for variable in namesakes})
    return settings


def _narrowed(settings: dict[str, Any], variables: Sequence[str], in_files: set[str]) -> dict[str, Any]:
    """The settings for only some variables. One that names any other variable would be refused."""
    entries = {entry.partition("=")[0].strip(): entry for entry in settings.get("variables", ())}
    narrowed = settings | {"variables": [entries.get(name, name) for name in variables]}
    known = {"level", *variables, *in_files}
    allowed_names = {"units": known, "cell_methods": known, "aggregate": set(variables), "levels": known}
    for key, allowed in allowed_names.items():
        if isinstance(settings.get(key), dict):
            narrowed[key] = {name: value for name, value in settings[key].items() if name in allowed}
    return narrowed


@dataclass(frozen=True)
class Contents:
    """The members of files that are an ensemble, and the leads in seconds of those that are forecasts."""

    members: Sequence[int] = ()
    leads: Sequence[int] = ()  # that every forecast variable has
    overlapping: bool = False  # whether two forecasts are valid at one time
    lead_at: Mapping[int, int] = field(default_factory=dict)  # by valid time, if there is only one


def _forecast_records(variable: FileVariable, source: GridSource) -> set[tuple[int, int]]:
    """The valid time and the lead of each record. A total or a mean covers nothing at a lead of zero."""
    assert variable.origins is not None
    ends = _ends(variable, source)
    least = int(variable.bounds is not None or _is_total(variable))
    pairs = zip(ends.tolist(), (ends - variable.origins).tolist(), strict=True)
    return {(end, lead) for end, lead in pairs if lead >= least}


def _is_total(variable: FileVariable) -> bool:
    return variable.method == "sum" or variable.name == "tp"


def _is_averaged(variable: FileVariable, source: GridSource) -> bool:
    return not _is_total(variable) and bool(source.aggregate or source.stamp or variable.bounds is not None)


def members_and_leads(source: GridSource, data: Sequence[str] | xr.Dataset) -> Contents:
    """What is left to choose, after the source's own `member` and `lead`."""
    variables = [variable for variable in _scanned(source, data) if variable.times is not None]
    members = sorted({variable.member for variable in variables if variable.member is not None})
    if source.member is not None or len(members) < 2:
        members = []
    forecasts = [variable for variable in variables if variable.origins is not None]
    if source.lead is not None or not forecasts:
        return Contents(members, [])
    records: dict[str, set[tuple[int, int]]] = defaultdict(set)
    for variable in forecasts:
        records[variable.name] |= _forecast_records(variable, source)
    leads = sorted(set.intersection(*({lead for _, lead in pairs} for pairs in records.values())))
    if not any(leads):
        return Contents(members, [])
    all_records = set().union(*records.values())
    lead_at = dict(all_records)
    if len(lead_at) < len(all_records) or len(records) < len({variable.name for variable in variables}):
        lead_at = {}
    overlapping = any(len(dict(pairs)) < len(pairs) for pairs in records.values())
    if overlapping and source.every and (np.diff(leads) < seconds_in(source.every)).any():
        if any(_is_averaged(variable, source) for variable in forecasts):
            raise IsoplethError(
                f"The input holds forecasts that overlap, with steps shorter than {source.every}. Average each "
                "forecast to that step first, or give one forecast at a time."
            )
        leads = [lead for lead in leads if not lead % seconds_in(source.every)]
        if not any(leads):
            return Contents(members, [])
    return Contents(members, leads, overlapping, lead_at)


def _ends(variable: FileVariable, source: GridSource) -> np.ndarray:
    """A lead counts to the end of the interval that a value covers."""
    assert variable.times is not None
    if variable.bounds is not None:
        return variable.bounds[:, 1]
    if variable.method == "point" or source.stamp in (None, "end"):
        return variable.times
    step = commonest(np.diff(np.unique(variable.times))) or DAY
    return variable.times + (step // 2 if source.stamp == "middle" else step)
