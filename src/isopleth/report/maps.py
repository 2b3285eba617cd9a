"""The page's maps: cases, errors over the whole period, stations' feedback, and experiments' fields."""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
from matplotlib.figure import Figure

from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.report.atlas import Atlas, Sheet
from isopleth.report.cases import Case
from isopleth.verify.metrics_file import Record

MOST_LABELLED = 3  # of the worst stations


def _limits(*fields: np.ndarray) -> tuple[float, float]:
    known = np.concatenate([field[np.isfinite(field)] for field in fields])
    if not known.size:
        return 0.0, 1.0
    low = float(known.min())
    high = float(known.max())
    return low, high if high > low else low + 1


def _symmetric(field: np.ndarray, share: float = 1) -> tuple[float, float]:
    """Limits that hold that share of the values."""
    known = np.abs(field[np.isfinite(field)])
    size = float(np.quantile(known, share, method="higher")) if known.size else 0
    return -(size or 1), size or 1


def _shown(case: Case, with_input: bool) -> dict[str, np.ndarray | None]:
    """The fields that share a scale, by their titles."""
    shown: dict[str, np.ndarray | None] = {}
    if with_input:
        shown["no such input" if case.input is None else "input"] = case.input
    if not len(case.members):
        return shown | {"prediction": case.predicted, "truth": case.true}
    shown |= {f"member {k}": member for k, member in enumerate(case.members)}
    return shown | {"truth": case.true, "ensemble mean": case.predicted}


def case_maps(atlas: Atlas, cases: Sequence[Case]) -> Figure:
    """A row a case: input, members, prediction and truth on one scale, then the error and its estimate."""
    with_input = any(case.input is not None for case in cases)
    shared = len(_shown(cases[0], with_input))
    sheet = Sheet(len(cases), shared + 1 + (cases[0].spread is not None), atlas.aspect, headed=True)
    for row, case in enumerate(cases):
        shown = _shown(case, with_input)
        channel = case.channel
        units = channel.units
        limits = _limits(*(values for values in shown.values() if values is not None))
        error = case.predicted - case.true
        colours = "YlGnBu" if channel.rain else "viridis"
        if channel.quantity.kind == "angle":
            error = (error + 180) % 360 - 180
            colours = "twilight"
        sheet.heading(row, case.title)
        for column, (title, values) in enumerate(shown.items()):
            values = np.full(error.shape, np.nan) if values is None else values
            image = atlas.draw(sheet.panel(row, column, title), values, colours, limits, row == column == 0)
        sheet.bar(row, 0, image, f"{channel.attrs['long_name']} ({units})", span=shared)
        image = atlas.draw(sheet.panel(row, shared, "error"), error, "RdBu_r", _symmetric(error))
        sheet.bar(row, shared, image, f"prediction - truth ({units})")
        if case.spread is not None:
            axes = sheet.panel(row, shared + 1, "estimated error")
            image = atlas.draw(axes, case.spread, "Oranges", _limits(case.spread))
            sheet.bar(row, shared + 1, image, f"standard deviation ({units})")
    return sheet.figure


def error_maps(
    atlas: Atlas, maps: Mapping[str, np.ndarray], units: Mapping[str, str], judged: Mapping[str, Record]
) -> Figure:
    """A column a field: its mean error, and the gain over the field's best baseline."""
    sheet = Sheet(1 + bool(judged.keys() & maps.keys()), len(maps), atlas.aspect, gap=0.25)
    for column, (field, (_, bias, ours, *theirs)) in enumerate(maps.items()):
        axes = sheet.panel(0, column, f"{field} mean error")
        image = atlas.draw(axes, bias, "RdBu_r", _symmetric(bias, 0.995), column == 0)
        sheet.bar(0, column, image, f"prediction - truth ({units[field]})")
        if theirs:
            gain = 100 * (1 - ours / np.where(theirs[0] > 0, theirs[0], np.nan))
            size = float(np.clip(_symmetric(gain, 0.98)[1], 2, 100))
            axes = sheet.panel(1, column, f"{field} gain over {judged[field]['reference']}")
            label = f"fall in {judged[field]['metric'].upper()} (%)"
            sheet.bar(1, column, atlas.draw(axes, gain, "RdBu", (-size, size)), label)
    return sheet.figure


def feedback_maps(stations: Mapping[str, Sequence[Record]], coasts: np.ndarray) -> Figure:
    """For each variable, its stations' mean departures. They come worst first."""

    def column(rows: Sequence[Record], key: str) -> np.ndarray:
        return np.array([row.get(key) for row in rows], object if key == "station" else float)

    keys = ("station", "latitude", "longitude", "height")
    atlases = [Atlas(Points(*(column(rows, key) for key in keys)), coasts) for rows in stations.values()]
    sheet = Sheet(1, len(stations), atlases[0].aspect, gap=0.45)
    for k, (atlas, (variable, rows)) in enumerate(zip(atlases, stations.items(), strict=True)):
        axes = sheet.panel(0, k, variable)
        bias = column(rows, "background_bias")
        image = atlas.draw(axes, bias, "RdBu_r", _symmetric(bias), ticks=True)
        for row, *place in zip(rows[:MOST_LABELLED], *atlas.stations, strict=False):
            axes.annotate(row["station"][:20], tuple(place), (4, 4), textcoords="offset points", fontsize=8)
        sheet.bar(0, k, image, f"report - background ({rows[0]['units']})")
    return sheet.figure


def _grid_of(record: Record) -> Grid:
    latitude = np.array(record["latitude"], float)
    longitude = np.array(record["longitude"], float)
    if latitude.ndim == 1:
        return Grid(latitude, longitude)
    rows, columns = (np.arange(size, dtype=float) for size in latitude.shape)
    return Grid(rows, columns, centres=np.array([latitude, longitude]))


def experiment_maps(records: Sequence[Record], coasts: np.ndarray) -> Figure:
    """Signed fields, such as increments, with marked points."""
    atlases = [Atlas(_grid_of(record), coasts) for record in records]
    columns = 2 if len(records) == 4 else min(len(records), 3)
    sheet = Sheet(ceil(len(records) / columns), columns, atlases[0].aspect, gap=0.45)
    for k, (atlas, record) in enumerate(zip(atlases, records, strict=True)):
        values = np.array(record["values"], float)
        axes = sheet.panel(*divmod(k, columns), record.get("title", ""))
        image = atlas.draw(axes, values, "RdBu_r", _symmetric(values), ticks=True)
        points = np.array(record.get("points", []), float).reshape(-1, 2)
        axes.plot(*atlas.place(*points.T), "o", color="white", markeredgecolor="black", markersize=5)
        sheet.bar(*divmod(k, columns), image, record.get("units", ""))
    return sheet.figure
