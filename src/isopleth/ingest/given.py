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
from isopleth.data.calendar import in_months
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.store import Store, read_header
from isopleth.errors import IsoplethError
from isopleth.files import read_json
from isopleth.ingest.gridded.reading import Contents, members_and_leads, settings_for
from isopleth.ingest.gridded.stage import ingest, ingest_dataset
from isopleth.ingest.stations import stage as stations
from isopleth.ingest.stations.files import holds_stations

Given: TypeAlias = str | Path | xr.Dataset | pd.DataFrame
S = TypeVar("S", bound=Section)

_READ_LIKE = {"historical": "input"}  # the same variables and, unless it has its own, the same settings


def stored_kind(item: Given) -> str | None:
    """`grid` or `stations` for a store that Isopleth wrote, which needs no ingest."""
    root = Path(item) / "zarr.json" if isinstance(item, str) and not is_url(item) else None
    if root is None or not root.is_file() or "isopleth" not in read_json(root).get("attributes", {}):
        return None
    return read_header(root.parent)["kind"]


def holds_reports(item: Given) -> bool:
    if isinstance(item, str | Path):
        return stored_kind(item) == "stations" or (not is_url(str(item)) and stations.is_table(Path(item)))
    return isinstance(item, pd.DataFrame) or holds_stations(item)


class InputNeeds(NamedTuple):
    """What a model must have of one input."""

    variables: list[str]
    step: int | None  # seconds, over which rain is summed
    by_label: bool = False  # times are those that the store shows, and not the ends of its intervals

    def settings(self) -> dict[str, Any]:
        """The setting of ingest that sums the rain."""
        if "tp" not in self.variables or not self.step:
            return {}
        if in_months(self.step):
            return {"every": f"{self.step // MONTH}month"}
        return {"every": f"{self.step}s"}


@dataclass(frozen=True)
class NewData:
    """A command's inputs by role, the user's settings for reading each, and what the user allows."""

    given: Mapping[str, list[Given]]
    settings: Mapping[str, Any]
    scratch: Path
    extrapolate: bool = False  # values far from training's
    other_grid: bool = False  # a grid that the model was not trained on
    other_times: bool = False  # seasons and hours that it never saw
    reading: Mapping[str, Any] = field(default_factory=dict)  # by role, how training's files were read

    def source(self, kind: type[S], role: str, defaults: Mapping[str, Any]) -> S:
        settings = {**defaults, **self._own(role)}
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
        chosen = {"member": member, "lead": None if lead is None else f"{lead}s"}
        name = f"{role}.apart" if apart else role if lead is None else f"{role}.{lead}"
        store = self.fields(
            role,
            self.given[role],
            needs.variables,
            name,
            {k: v for k, v in chosen.items() if v is not None},
            **needs.settings(),
        )
        if needs.by_label:
            store.times, store.stamp, store.bounds = store.labels, None, None
        return store

    def contents(self, role: str, needs: InputNeeds) -> Contents:
        """Every member counts, even if training read only one."""
        if self._stored(role, self.given[role]):
            return Contents()
        source, given = self._reading(role, self.given[role], needs.variables, needs.settings())
        return members_and_leads(source.model_copy(update={"member": self._own(role).get("member")}), given)

    def _own(self, role: str) -> Mapping[str, Any]:
        return self.settings.get(role) or self.settings.get(_READ_LIKE.get(role, role)) or {}

    def _stored(self, role: str, items: list[Given]) -> bool:
        return len(items) == 1 and stored_kind(items[0]) == "grid" and not self._own(role)

    def _reading(
        self, role: str, items: list[Given], variables: Sequence[str], defaults: Mapping[str, Any]
    ) -> tuple[GridSource, Any]:
        files = [item for item in items if isinstance(item, str)]
        if not items or (
            len(files) < len(items) and (len(items) > 1 or not isinstance(items[0], xr.Dataset))
        ):
            raise IsoplethError(f"Give the {role} as one xarray Dataset, or as paths.")
        given: Any = files or items[0]
        access = {key: value for key, value in self._own(role).items() if key == "storage_options"}
        remembered = settings_for(
            self.reading.get(_READ_LIKE.get(role, role)) or {}, given, variables, **access
        )
        return self.source(GridSource, role, {**defaults, **remembered, "files": files}), given

    def fields(
        self,
        role: str,
        items: list[Given],
        variables: Sequence[str],
        name: str = "",
        chosen: Mapping[str, Any] | None = None,
        **defaults: Any,
    ) -> Store:
        if self._stored(role, items):
            return Store(str(items[0]))
        (source, given), out = self._reading(role, items, variables, defaults), self.scratch / (name or role)
        if chosen and "lead" in chosen and not out.exists():  # another lead's store knows what the files hold
            for other in list(self.scratch.glob(f"{role}.[0-9]*"))[:1]:
                shutil.copytree(other, out)
        source = source.model_copy(update=chosen)
        if isinstance(given, xr.Dataset):
            ingest_dataset(given, source, out)
        else:
            ingest(source, given, out)
        return Store(out)

    def sites(self, grid: Grid) -> Points | None:
        """Those of the role `at`. One outside the grid gets missing values."""
        if not (
            tables := [Path(item) if isinstance(item, str) else item for item in self.given.get("at", [])]
        ):
            return None
        sites = stations.read_sites(tables, self.source(StationSource, "at", {}))
        if np.isnan(grid.locate(sites.latitude, sites.longitude)[0]).all():
            raise IsoplethError(
                f"--at: no site lies in the grid ({grid}). Are latitude and longitude swapped?"
            )
        return sites
