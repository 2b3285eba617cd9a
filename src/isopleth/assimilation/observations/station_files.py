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
from isopleth.ingest.given import NewData
from isopleth.ingest.stations import stage
from isopleth.ingest.stations.files import Tabular

log = logging.getLogger(__name__)

ROLE = "observations"
UNATTENDED = {"impossible": "drop", "duplicates": "drop"}  # one bad report must not stop an analysis


def read_tables(given: Sequence[Tabular], networks: Sequence[StationNetwork], new: NewData) -> list[Reports]:
    """The user's settings are one block for all tables, or a list of blocks that each name their `files`."""
    stated = new.settings.get(ROLE, {})
    blocks = stated if isinstance(stated, list) else [stated]
    if not all(isinstance(block, Mapping) for block in blocks):
        raise IsoplethError(
            f"settings.{ROLE} must hold a source's keys, or a list of such blocks with `files`."
        )
    patterns = [_source(new, {}, block).files for block in blocks]
    for own in filter(None, patterns):
        if not any(_named(table, own) for table in given):
            raise IsoplethError(f"settings.{ROLE}: {', '.join(own)} is none of the observations.")

    lists: list[Tabular] = []
    groups: dict[tuple[Any, ...], list[Tabular]] = {}
    for k, table in enumerate(given):
        block = next((b for b, own in enumerate(patterns) if not own or _named(table, own)), None)
        settings = {} if block is None else blocks[block]
        sources = [_source(new, _remembered(network), settings) for network in networks]
        layouts = [stage.layout(table, source) for source in (*sources, _source(new, {}, settings))]
        if stage.POSITIONS in layouts:
            lists.append(table)
            continue
        alike = [
            n
            for n, network in enumerate(networks)
            if layouts[n] in (network.reading or {}).get("layouts", ())
        ]
        groups.setdefault((block, tuple(alike), k * (len(networks) > 1)), []).append(table)
    if lists and not groups:
        raise IsoplethError(f"The observations hold positions, but no reports{_such_as(lists[0])}.")
    found = [
        _read(tables, lists, networks, alike, new, {} if block is None else blocks[block])
        for (block, alike, _), tables in groups.items()
    ]
    if unasked := dict.fromkeys(label for reports in found for label in reports.notes.get("unasked", ())):
        log.warning("These are reported, but the model does not assimilate them: %s.", ", ".join(unasked))
    return found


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


def _source(new: NewData, remembered: Mapping[str, Any], stated: Mapping[str, Any]) -> StationSource:
    lenient = {key: value for key, value in UNATTENDED.items() if remembered.get(key, "refuse") == "refuse"}
    return replace(new, settings={ROLE: stated}).source(StationSource, ROLE, {**remembered, **lenient})


def _read(
    tables: list[Tabular],
    lists: list[Tabular],
    networks: Sequence[StationNetwork],
    alike: Sequence[int],
    new: NewData,
    stated: Mapping[str, Any],
) -> Reports:
    """As the network that has the tables' layout. Among several, or if none has, the one with most of its stations."""
    read: dict[str, Reports] = {}
    tried, faults = [], []
    for network in [networks[n] for n in alike] or networks:
        source = _source(new, _remembered(network) if alike else {}, stated)
        places = lists
        if not lists and network.stations["station"] and not stage.has_positions(tables[0], source):
            places = [pd.DataFrame(network.stations)]
            source = source.model_copy(update={"position_columns": StationSource().position_columns})
        key = source.model_dump_json() + network.name * (places is not lists)
        try:
            read[key] = read[key] if key in read else stage.read_reports(source, tables, places, partial=True)
            tried.append((int(network.has(read[key].station).sum()), network, read[key]))
        except IsoplethError as error:
            faults.append(error)
    if faults and not tried:
        raise faults[0]
    if not tried:  # the card lists no networks
        return stage.read_reports(_source(new, {}, stated), tables, lists, partial=True)
    known, network, reports = max(tried, key=lambda one: one[0])
    if alike and network.reading:  # as in training, its `errors` override a column of errors
        overridden = network.reading["settings"].get("errors", {}).keys() - stated.get("errors", {}).keys()
        blank = [channel.name in overridden for channel in reports.channels]
        reports = replace(reports, errors=np.where(blank, np.float32("nan"), reports.errors))
    if not known and len(tried) > 1:  # nothing says whose they are
        return reports
    own = network.has(reports.station) | ~np.any([other.has(reports.station) for other in networks], 0)
    errors = np.array([network.errors.get(channel.name, np.nan) for channel in reports.channels], np.float32)
    return replace(reports, errors=np.where(np.isnan(reports.errors) & own[:, None], errors, reports.errors))
