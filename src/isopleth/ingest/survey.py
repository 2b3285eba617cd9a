"""What a source's store would hold, without making it."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from isopleth.config.grids import GridSource
from isopleth.config.observations import StationSource
from isopleth.data.domain import Domain
from isopleth.data.report_store import ReportStore, write_reports
from isopleth.data.series import Series
from isopleth.data.splits import dated
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError


@dataclass(frozen=True, eq=False, kw_only=True)
class Extent(TimeAxis):
    domain: Domain
    channels: tuple[Channel, ...]
    static: tuple[Channel, ...] = ()
    reports: int = 0
    rain_without_units: tuple[str, ...] = ()  # the headings of columns that are left out for that

    def dates(self, times: np.ndarray) -> np.ndarray:
        """Some of its times, as they count for a split."""
        return dated(cast(Series, self), times)  # which reads no values


def survey_grids(source: GridSource, files: Sequence[str]) -> Extent:
    """From the files' headers, and their first and last time."""
    from isopleth.ingest.gridded.inspection import examine

    inspection = examine(source, files)
    if inspection.errors:
        raise inspection.errors[0]
    plan = inspection.plan
    if plan is None:
        raise IsoplethError(f"{files[0]} holds no gridded field.")
    return Extent(**vars(plan.axis), domain=plan.grid, channels=(*plan.channels,), static=(*plan.static,))


def survey_tables(source: StationSource, files: Sequence[str], positions: Sequence[str] = ()) -> Extent:
    """Tables have no header that says their times, so they are read. A variable that they lack is left out."""
    from isopleth.ingest.stations.meanings import RAIN_WITHOUT_UNITS
    from isopleth.ingest.stations.merging import MergedTables

    with tempfile.TemporaryDirectory(prefix="isopleth-") as folder:
        merged = MergedTables(
            source, [*map(Path, files)], [*map(Path, positions)], Path(folder), partial=bool(source.variables)
        )
        if not merged.count:
            raise IsoplethError(f"{files[0]} has no report of {', '.join(source.variables)}.")
        store = Path(folder) / "reports.zarr"
        write_reports(store, merged.blocks())
        extent = of_reports(ReportStore(store))
    channels = tuple(channel for channel in extent.channels if channel.variable in merged.present)
    rain = tuple(label for label, why in merged.account.unread.items() if why.startswith(RAIN_WITHOUT_UNITS))
    return replace(extent, channels=channels, rain_without_units=rain)


def of_reports(store: ReportStore) -> Extent:
    axis = store.calendar, store.times, store.step, store.stamp
    return Extent(*axis, domain=store.stations, channels=store.channels, reports=len(store))
