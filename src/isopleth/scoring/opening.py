"""Choosing the reader for what a user gives: gridded files, tables, or a store of ours."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import xarray as xr

from isopleth.config.inputs import expand
from isopleth.data.domain import Points
from isopleth.data.report_store import ReportStore
from isopleth.data.series import Series
from isopleth.data.store import Store, read_header
from isopleth.errors import IsoplethError
from isopleth.ingest.command_inputs import CommandInputs, InputItem, holds_reports, stored_kind
from isopleth.remote import public
from isopleth.scoring.grids import GriddedInput, as_one_method
from isopleth.scoring.inputs import Input, MethodSeries, Terrain, meanings_of
from isopleth.scoring.reports import ReportSeries
from isopleth.scoring.tables import ReportInput, TableInput

Item: TypeAlias = InputItem | xr.DataArray
Data: TypeAlias = Item | Sequence[Item]


class StoredInput(Input):
    """A store that ingest wrote."""

    @cached_property
    def series(self) -> Series:
        path = str(self.items[0])
        if stored_kind(path) == "stations":
            return ReportSeries(ReportStore(path))
        return Store(path)

    @property
    def terrain(self) -> Terrain | None:
        if isinstance(self.series, Store) and "orog" in self.series.static:
            return Terrain(self.series.grid, self.series.static["orog"])
        return None

    def meanings(self) -> dict[str, str]:
        return meanings_of(self.series)

    def open(
        self, held: ExitStack, meanings: Collection[str], lead: int | None, places: Points | None
    ) -> MethodSeries:
        return MethodSeries(str(self), [self.series], terrain=self.terrain)


def as_list(data: Data) -> list[Item]:
    return list(data) if isinstance(data, list | tuple) else [data]


def items_of(data: Data, role: str) -> list[InputItem]:
    """Datasets, DataFrames and single files."""
    items: list[InputItem] = []
    for item in as_list(data):
        if isinstance(item, str | Path):
            items += expand([item])
        elif isinstance(item, xr.DataArray) and item.name is None:
            raise IsoplethError(
                f"The {role} is a DataArray with no name. Name it after its variable, such as t2m."
            )
        elif isinstance(item, xr.DataArray):
            items.append(item.to_dataset())
        elif isinstance(item, xr.Dataset | pd.DataFrame):
            items.append(item)
        else:
            raise IsoplethError(
                f"Give the {role} as a Dataset, a DataFrame or paths, not as {type(item).__name__}."
            )
    if not items:
        raise IsoplethError(f"No {role} was given.")
    return items


def open_input(data: Data, role: str, new: CommandInputs, stamp: str | None) -> Input:
    """The first of several files says whether they are grids or tables."""
    items = items_of(data, role)
    first = items[0]
    kind = stored_kind(first)
    if len(items) == 1 and kind in ("grid", "stations"):
        return StoredInput(items, role, new, stamp)
    on_points = kind == "predictions" and "station" in read_header(Path(str(first)))["grid"]
    if on_points or holds_reports(first):
        reader = ReportInput if role == "truth" and not on_points else TableInput
        return reader(items, role, new, stamp)
    if len(items) > 1 and not all(isinstance(item, str) for item in items):
        raise IsoplethError(f"Give the gridded {role} as one Dataset, or as paths.")
    return GriddedInput(items, role, new, stamp)


def read_terrain(data: Data, new: CommandInputs) -> Terrain:
    opened = open_input(data, "terrain", new, None)
    terrain = opened.terrain if isinstance(opened, GriddedInput | StoredInput) else None
    if terrain is None:
        raise IsoplethError(f"--terrain: {opened} has no grid of heights. `variables` can name one as orog.")
    return terrain


def name_of(data: Data, default: str) -> str:
    """A method's name, from its first file's."""
    first = as_list(data)[0]
    if not isinstance(first, str | Path):
        return default
    unpacked = re.sub(r"(\.(gz|zip|bz2|xz))*$", "", Path(public(str(first))).name)
    return _plain(Path(unpacked).stem) or default


def _plain(name: str) -> str:
    return re.sub(r"[^\w+-]+", "_", name).strip("_-")[:60]


def open_references(
    references: Data | Mapping[str, Data], new: CommandInputs, stamp: str | None
) -> dict[str, Input]:
    """By name. Each is a method of its own, unless they are gridded files of which no two overlap."""
    if isinstance(references, dict):
        named = [
            (_plain(str(name)), open_input(data, "reference", new, stamp))
            for name, data in references.items()
        ]
    else:
        inputs = [open_input(item, "reference", new, stamp) for item in as_list(references)]
        files = [x for x in inputs if isinstance(x, GriddedInput) and isinstance(x.items[0], str)]
        joined = as_one_method(files) if len(files) == len(inputs) > 1 else None
        if joined:
            return {"reference": joined}
        named = [(name_of(opened.items, "reference"), opened) for opened in inputs]
    methods: dict[str, Input] = {}
    for name, opened in named:
        if not name or name in methods or name in ("model", "truth", "network"):
            name = f"{name}_{len(methods) + 1}"
        methods[name] = opened
    return methods
