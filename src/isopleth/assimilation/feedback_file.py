"""The feedback file: a row for each report and variable, as CSV or NetCDF."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isopleth.assimilation.analyser import Analyser
from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.observations.feedback import Feedback, feedback_rows
from isopleth.assimilation.observations.quality_control import MISSING, UNTIMELY
from isopleth.assimilation.observations.stations import StationReports, timely
from isopleth.data.calendar import Calendar
from isopleth.data.grid import EAST, NORTH
from isopleth.data.prediction_tables import as_text, iso_times
from isopleth.data.reports import Reports
from isopleth.errors import IsoplethError
from isopleth.files import atomic

Sink = Callable[[pd.DataFrame], None]

TIMES = ("time", "analysis_time")
_ATTRS = {"latitude": NORTH, "longitude": EAST, "height": {"units": "m"}, "pressure": {"units": "hPa"}}


def check_name(path: Path, out: Path) -> None:
    if path.suffix not in (".csv", ".nc", ".nc4"):
        raise IsoplethError(f"The feedback file {path} must end in .csv or .nc.")
    if path.resolve().is_relative_to(out.resolve()):
        raise IsoplethError(f"The feedback file {path} would write over the output. Choose another name.")


@contextmanager
def recording(
    model: Analyser, feed: AnalysisFeed, times: np.ndarray, path: Path | None, span: tuple[float, float]
) -> Iterator[None]:
    """While the model analyses `times`, its feedback goes to `path`. The other reports within `span` follow."""
    if path and not model.reporting:
        raise IsoplethError("A feedback file lists station reports, and this model reads none.")
    feedback = Feedback()
    for encoder in model.reporting:
        encoder.feedback = feedback
    if path is None:
        yield
        return
    with atomic(path) as scratch, ExitStack() as opened:
        feedback.sink = write = (_csv if path.suffix == ".csv" else _netcdf)(scratch, feed.calendar, opened)
        none, nothing = np.zeros(0), np.zeros((0, 0))
        write(
            feedback_rows(
                Reports(np.zeros(0, int), np.zeros(0, object), none, none, none, nothing, nothing, ()),
                nothing.astype(int),
            )
        )
        try:
            yield
        finally:
            feedback.sink = None
        stations = feed.observations.get("stations")
        for block in stations.blocks(*span) if isinstance(stations, StationReports) else ():
            block = block.take(~timely(block.time, times, feed.backgrounds.window))
            given = ~(np.isnan(block.values) & np.isnan(block.rejected))
            write(feedback_rows(block, np.where(given, UNTIMELY, MISSING)))


def _csv(path: Path, calendar: Calendar, opened: ExitStack) -> Sink:
    file = opened.enter_context(path.open("w", encoding="utf-8", newline=""))

    def write(rows: pd.DataFrame) -> None:
        for name in TIMES:
            known, texts = rows[name].notna().to_numpy(), np.full(len(rows), "", object)
            texts[known] = iso_times(calendar, rows[name].to_numpy()[known].astype(np.int64))
            rows[name] = texts
        rows = rows.assign(**{name: as_text(rows[name].to_numpy()) for name in ("station", "variable")})
        rows.to_csv(file, header=not file.tell(), index=False, lineterminator="\n")

    return write


def _netcdf(path: Path, calendar: Calendar, opened: ExitStack) -> Sink:
    import netCDF4

    file = opened.enter_context(netCDF4.Dataset(path, "w"))
    file.setncatts(
        {"Conventions": "CF-1.8", "comment": "Each value is in the units of its variable's analysis."}
    )
    report = file.createDimension("report", None)

    def write(rows: pd.DataFrame) -> None:
        start = len(report)
        for name in rows:
            text = not pd.api.types.is_numeric_dtype(rows[name])
            values: Any = rows[name].to_numpy(object if text else float if name in TIMES else None)
            if name not in file.variables:
                options: Any = {} if text else {"fill_value": np.nan, "zlib": True}
                created = file.createVariable(
                    name, str if text else values.dtype, "report", chunksizes=[4096], **options
                )
                created.setncatts(calendar.attrs if name in TIMES else _ATTRS.get(name, {}))
            if len(values):
                file[name][start:] = values

    return write
