"""Tables that are given to a trained model. Each is read as the network of training that it resembles."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isopleth.assimilation.observations.station_networks import StationNetwork
from isopleth.config.observations import StationSource
from isopleth.data.reports import Reports
from isopleth.errors import IsoplethError
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.ingest.stations import stage
from isopleth.ingest.stations.files import Tabular

log = logging.getLogger(__name__)

ROLE = "observations"
UNATTENDED = {"impossible": "drop", "duplicates": "drop"}  # one bad report must not stop an analysis


def read_tables(
    tables: Sequence[Tabular], networks: Sequence[StationNetwork], new: CommandInputs
) -> list[Reports]:
    """The user's settings are one block for all tables, or a list of blocks that each name their `files`."""
    stated = new.settings.get(ROLE, {})
    blocks = stated if isinstance(stated, list) else [stated]
    if not all(isinstance(block, Mapping) for block in blocks):
        raise IsoplethError(
            f"settings.{ROLE} must hold a source's keys, or a list of such blocks with `files`."
        )
    patterns = [_source(new, {}, block).files for block in blocks]
    for files in filter(None, patterns):
        if not any(_named(table, files) for table in tables):
            raise IsoplethError(f"settings.{ROLE}: {', '.join(files)} is none of the observations.")
    blocks = [*blocks, {}]  # the last is for a table that no block names
    patterns.append([])

    position_lists: list[Tabular] = []
    groups: dict[tuple[Any, ...], list[Tabular]] = {}
    for k, table in enumerate(tables):
        block = next(b for b, files in enumerate(patterns) if not files or _named(table, files))
        sources = [_source(new, _remembered(network), blocks[block]) for network in networks]
        layouts = [stage.layout(table, source) for source in (*sources, _source(new, {}, blocks[block]))]
        if stage.POSITIONS in layouts:
            position_lists.append(table)
            continue
        alike = [n for n, network in enumerate(networks) if layouts[n] in _layouts(network)]
        apart = k if len(networks) > 1 else None  # each table may be of another network
        groups.setdefault((block, tuple(alike), apart), []).append(table)
    if position_lists and not groups:
        raise IsoplethError(f"The observations hold positions, but no reports{_such_as(position_lists[0])}.")
    reports = [
        _read(group, position_lists, networks, alike, new, blocks[block])
        for (block, alike, _), group in groups.items()
    ]
    unasked = dict.fromkeys(label for table in reports for label in table.notes.get("unasked", ()))
    if unasked:
        log.warning("These are reported, but the model does not assimilate them: %s.", ", ".join(unasked))
    return reports


def _layouts(network: StationNetwork) -> Sequence[str]:
    return (network.reading or {}).get("layouts", ())


def _such_as(table: Tabular) -> str:
    return f": {table} has no variable whose name is known" if isinstance(table, Path) else ""


def _named(table: Tabular, patterns: Sequence[str]) -> bool:
    return isinstance(table, Path) and any(
        fnmatch(table.name, pattern) or fnmatch(str(table.absolute()), str(Path(pattern).absolute()))
        for pattern in patterns
    )


def _remembered(network: StationNetwork) -> dict[str, Any]:
    return {
        key: value for key, value in (network.reading or {}).get("settings", {}).items() if key != "errors"
    }


def _source(new: CommandInputs, remembered: Mapping[str, Any], stated: Mapping[str, Any]) -> StationSource:
    lenient = {key: value for key, value in UNATTENDED.items() if remembered.get(key, "refuse") == "refuse"}
    return replace(new, settings={ROLE: stated}).source(StationSource, ROLE, {**remembered, **lenient})


def _read(
    tables: list[Tabular],
    lists: list[Tabular],
    networks: Sequence[StationNetwork],
    alike: Sequence[int],
    new: CommandInputs,
    stated: Mapping[str, Any],
) -> Reports:
    """As the network that has the tables' layout. Among several, or if none has, the one with most of its stations."""
    already_read: dict[tuple[str, str], Reports] = {}
    tried = []
    faults = []
    for network in [networks[n] for n in alike] or networks:
        source = _source(new, _remembered(network) if alike else {}, stated)
        positions = lists
        positions_of = ""
        if not lists and network.stations["station"] and not stage.has_positions(tables[0], source):
            positions = [pd.DataFrame(network.stations)]
            positions_of = network.name
            source = source.model_copy(update={"position_columns": StationSource().position_columns})
        key = (source.model_dump_json(), positions_of)
        try:
            if key not in already_read:
                already_read[key] = stage.read_reports(source, tables, positions, partial=True)
            tried.append((int(network.has(already_read[key].station).sum()), network, already_read[key]))
        except IsoplethError as error:
            faults.append(error)
    if faults and not tried:
        raise faults[0]
    if not tried:  # the card lists no networks
        return stage.read_reports(_source(new, {}, stated), tables, lists, partial=True)

    known, network, reports = max(tried, key=lambda attempt: attempt[0])
    if alike and network.reading:  # as in training, its `errors` override a column of errors
        overridden = network.reading["settings"].get("errors", {}).keys() - stated.get("errors", {}).keys()
        blank = [channel.name in overridden for channel in reports.channels]
        reports = replace(reports, errors=np.where(blank, np.float32("nan"), reports.errors))
    if not known and len(tried) > 1:  # nothing says whose they are
        return reports
    is_new = ~np.any([other.has(reports.station) for other in networks], 0)
    takes_default = np.isnan(reports.errors) & (network.has(reports.station) | is_new)[:, None]
    errors = np.array([network.errors.get(channel.name, np.nan) for channel in reports.channels], np.float32)
    return replace(reports, errors=np.where(takes_default, errors, reports.errors))
