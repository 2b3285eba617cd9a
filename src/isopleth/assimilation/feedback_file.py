"""The feedback file: a row for each report and variable, as CSV or NetCDF."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.observations.feedback import Feedback, feedback_rows
from isopleth.assimilation.observations.quality_control import MISSING, UNTIMELY
from isopleth.assimilation.observations.stations import StationReports, timely
from isopleth.data.calendar import Calendar
from isopleth.data.grid import EAST, NORTH
from isopleth.data.prediction_tables import as_text, iso_times
from isopleth.data.reports import Reports
from isopleth.errors import IsoplethError
from isopleth.files import atomic
from isopleth.model.output_form import Output

Sink = Callable[[pd.DataFrame], None]

TIMES = ("time", "analysis_time")
_ATTRS = {"latitude": NORTH, "longitude": EAST, "height": {"units": "m"}, "pressure": {"units": "hPa"}}


def check_name(path: Path, out: Output) -> None:
    if path.suffix not in (".csv", ".nc", ".nc4"):
        raise IsoplethError(f"The feedback file {path} must end in .csv or .nc.")
    if isinstance(out, Path) and path.resolve().is_relative_to(out.resolve()):
        raise IsoplethError(f"The feedback file {path} would write over the output. Choose another name.")


@contextmanager
def recording(
    model: AnalysisModel, feed: AnalysisFeed, times: np.ndarray, path: Path | None
) -> Iterator[None]:
    """While the model analyses `times`, its feedback goes to `path`. The feed's other reports follow."""
    if path and not model.reporting:
        raise IsoplethError("A feedback file lists station reports, and this model reads none.")
    feedback = Feedback()
    for encoder in model.reporting:
        encoder.feedback = feedback
    if path is None:
        yield
        return
    stations = feed.observations.get("stations")  # before any remembered reports are added
    with atomic(path) as scratch, ExitStack() as opened:
        open_sink = _csv if path.suffix == ".csv" else _netcdf
        write = open_sink(scratch, feed.calendar, opened)
        write(_no_rows())
        feedback.sink = write
        try:
            yield
        finally:
            feedback.sink = None
        if isinstance(stations, StationReports):
            for rows in _never_offered(stations, feed, times):
                write(rows)


def _no_rows() -> pd.DataFrame:
    """The columns alone."""
    place = np.zeros(0)
    values = np.zeros((0, 0))
    reports = Reports(np.zeros(0, int), np.zeros(0, object), place, place, place, values, values, ())
    return feedback_rows(reports, np.zeros((0, 0), int))


def _never_offered(stations: StationReports, feed: AnalysisFeed, times: np.ndarray) -> Iterator[pd.DataFrame]:
    """The rows of the values that no analysis saw. Of a store, which is an archive, only those near `times`."""
    for table in stations.tables:
        span = (-np.inf, np.inf)
        if not isinstance(table, Reports):
            span = (times[0] - feed.step, times[-1] + feed.step)
        for block in StationReports([table]).blocks(*span):
            untimely = block.take(~timely(block.time, times, feed.backgrounds.window))
            reported = ~(np.isnan(untimely.values) & np.isnan(untimely.rejected))
            yield feedback_rows(untimely, np.where(reported, UNTIMELY, MISSING))
        if "discarded" in table.notes:
            columns = _no_rows().dtypes
            rows = (
                table.notes["discarded"].rename(columns={"reason": "status"}).reindex(columns=columns.index)
            )
            yield rows.astype(columns.drop("time").to_dict())


def _csv(path: Path, calendar: Calendar, opened: ExitStack) -> Sink:
    file = opened.enter_context(path.open("w", encoding="utf-8", newline=""))

    def write(rows: pd.DataFrame) -> None:
        for name in TIMES:
            known = rows[name].notna().to_numpy()
            texts = np.full(len(rows), "", object)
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
        for name, column in rows.astype(dict.fromkeys(TIMES, float)).items():
            options: dict[str, Any] = {"datatype": str}
            if pd.api.types.is_numeric_dtype(column):
                options = {"datatype": column.dtype, "fill_value": np.nan, "zlib": True}
            if name not in file.variables:
                created = file.createVariable(str(name), dimensions="report", chunksizes=[4096], **options)
                created.setncatts(calendar.attrs if name in TIMES else _ATTRS.get(str(name), {}))
            if len(column):
                file[str(name)][start:] = column.to_numpy()

    return write
