"""What a trained model is given: files, or xarray and pandas objects. Ingest makes stores of them."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import ValidationError

from isopleth.config.base import Section
from isopleth.config.grids import GridSource
from isopleth.config.inputs import is_url
from isopleth.config.intervals import MONTH
from isopleth.config.messages import explain
from isopleth.config.observations import StationSource
from isopleth.config.splits import Period
from isopleth.data.arrays import refusing_damage
from isopleth.data.calendar import in_months
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.store import Store, read_header
from isopleth.errors import IsoplethError
from isopleth.files import read_json
from isopleth.ingest.gridded.reading import Contents, members_and_leads, settings_for
from isopleth.ingest.gridded.stage import ingest_for_a_command
from isopleth.ingest.stations import stage as stations
from isopleth.ingest.stations.files import holds_stations

InputItem: TypeAlias = str | Path | xr.Dataset | pd.DataFrame
S = TypeVar("S", bound=Section)

_READ_LIKE = {"historical": "input"}  # the same variables and, unless it has its own, the same settings


def stored_kind(item: InputItem) -> str | None:
    """`grid` or `stations` for a store that Isopleth wrote, which needs no ingest."""
    if not isinstance(item, str) or is_url(item):
        return None
    root = Path(item) / "zarr.json"
    if not root.is_file():
        return None
    with refusing_damage(root.parent):
        attributes = read_json(root).get("attributes", {})
    if "isopleth" not in attributes:
        return None
    return read_header(root.parent)["kind"]


def holds_reports(item: InputItem) -> bool:
    if isinstance(item, str | Path):
        return stored_kind(item) == "stations" or (not is_url(str(item)) and stations.is_table(Path(item)))
    return isinstance(item, pd.DataFrame) or holds_stations(item)


class InputNeeds(NamedTuple):
    """What a model must have of one input."""

    variables: list[str]
    step: int | None  # seconds, over which rain is summed
    by_label: bool = False  # times are those that the store shows, and not the ends of its intervals
    period: Period | None = None  # the only times that will be used

    def settings(self) -> dict[str, Any]:
        """Those of ingest that sum the rain, and that pass over the times far from the period."""
        settings: dict[str, Any] = {}
        if "tp" in self.variables and self.step:
            settings["every"] = f"{self.step // MONTH}month" if in_months(self.step) else f"{self.step}s"
        if self.period:
            settings["period"] = _with_months_around(self.period)
        return settings


def _with_months_around(period: Period) -> dict[str, str]:
    """A month more on each side, so that it holds the period's intervals however they are dated."""
    start, end = (np.datetime64(f"{year:04}-{month:02}") for year, month, *_ in period.bounds())
    earliest = np.datetime64("0000-01")
    latest = np.datetime64("9999-12")
    return {"start": str(max(start - 1, earliest)), "end": str(min(end + 1, latest))}


@dataclass(frozen=True)
class CommandInputs:
    """A command's inputs by role, the user's settings for reading each, and what the user allows."""

    by_role: Mapping[str, list[InputItem]]
    settings: Mapping[str, Any]
    scratch: Path
    extrapolate: bool = False  # values far from training's
    other_grid: bool = False  # a grid that the model was not trained on
    other_times: bool = False  # seasons and hours that it never saw
    reading: Mapping[str, Any] = field(default_factory=dict)  # by role, how training's files were read

    def source(self, kind: type[S], role: str, defaults: Mapping[str, Any]) -> S:
        settings = {**defaults, **self._settings_of(role)}
        try:
            return kind.model_validate(settings)
        except ValidationError as error:
            raise IsoplethError(
                explain(error, settings, kind.model_json_schema(), f"settings.{role}")
            ) from None

    def main_input(
        self,
        role: str,
        needs: InputNeeds,
        member: int | None = None,
        lead: int | None = None,
        apart: bool = False,
    ) -> Store:
        """The fields that a model `needs` for `role`. Rain is summed over the step that the model knows.

        The store replaces the last one of that role and lead, unless it is kept `apart`.
        """
        name = role
        chosen: dict[str, Any] = {}
        if member is not None:
            chosen["member"] = member
        if lead is not None:
            chosen["lead"] = f"{lead}s"
            name = f"{role}.{lead}"
        if apart:
            name = f"{role}.apart"
        store = self.fields(role, self.by_role[role], needs.variables, name, chosen, **needs.settings())
        if needs.by_label:
            store.times = store.labels
            store.stamp = None
            store.bounds = None
        return store

    def contents(self, role: str, needs: InputNeeds) -> Contents:
        """Every member counts, even if training read only one."""
        if self._is_stored(role, self.by_role[role]):
            return Contents()
        source, data = self._reading(role, self.by_role[role], needs.variables, needs.settings())
        member = self._settings_of(role).get("member")
        return members_and_leads(source.model_copy(update={"member": member}), data)

    def _settings_of(self, role: str) -> Mapping[str, Any]:
        return self.settings.get(role) or self.settings.get(_READ_LIKE.get(role, role)) or {}

    def _is_stored(self, role: str, items: list[InputItem]) -> bool:
        return len(items) == 1 and stored_kind(items[0]) == "grid" and not self._settings_of(role)

    def _reading(
        self, role: str, items: list[InputItem], variables: Sequence[str], defaults: Mapping[str, Any]
    ) -> tuple[GridSource, Any]:
        """The settings under which to read some items, and the items as ingest takes them."""
        files = [item for item in items if isinstance(item, str)]
        is_one_dataset = len(items) == 1 and isinstance(items[0], xr.Dataset)
        if not items or not (is_one_dataset or len(files) == len(items)):
            raise IsoplethError(f"Give the {role} as one xarray Dataset, or as paths.")
        data: Any = files or items[0]
        access = {key: value for key, value in self._settings_of(role).items() if key == "storage_options"}
        in_training = self.reading.get(_READ_LIKE.get(role, role)) or {}
        remembered = settings_for(in_training, data, variables, **access)
        return self.source(GridSource, role, {**defaults, **remembered, "files": files}), data

    def fields(
        self,
        role: str,
        items: list[InputItem],
        variables: Sequence[str],
        name: str = "",
        chosen: Mapping[str, Any] | None = None,
        **defaults: Any,
    ) -> Store:
        if self._is_stored(role, items):
            return Store(str(items[0]))
        source, data = self._reading(role, items, variables, defaults)
        source = source.model_copy(update=chosen)
        out = self.scratch / (name or role)
        if chosen and "lead" in chosen and not out.exists():  # another lead's store knows what the files hold
            other_lead = next(self.scratch.glob(f"{role}.[0-9]*"), None)
            if other_lead:
                shutil.copytree(other_lead, out)
        ingest_for_a_command(source, data, out)
        return Store(out)

    def sites(self, grid: Grid) -> Points | None:
        """Those of the role `at`. One outside the grid gets missing values."""
        tables = [Path(item) if isinstance(item, str) else item for item in self.by_role.get("at", [])]
        if not tables:
            return None
        sites = stations.read_sites(tables, self.source(StationSource, "at", {}))
        if np.isnan(grid.locate(sites.latitude, sites.longitude)[0]).all():
            raise IsoplethError(
                f"--at: no site lies in the grid ({grid}). Are latitude and longitude swapped?"
            )
        return sites
