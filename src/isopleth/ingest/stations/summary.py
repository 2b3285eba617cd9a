"""A store of reports in a few lines, for the user to check."""

import numpy as np

from isopleth.data.calendar import duration
from isopleth.data.report_store import ReportStore
from isopleth.data.variables import Channel
from isopleth.ingest.stations.account import left_out
from isopleth.ingest.table import Row, render


def summarise(store: ReportStore) -> str:
    stations = store.stations
    lines = [
        f"Reports    {len(store):,} from {len(stations.station):,} stations, "
        f"{np.isfinite(stations.height).sum():,} with a height",
        f"Region     {stations.latitude.min():g} to {stations.latitude.max():g}°N, "
        f"{stations.longitude.min():g} to {stations.longitude.max():g}°E",
        *_period_and_gaps(store),
    ]
    if store.notes["producers"]:
        lines.append(f"Read as    {', '.join(store.notes['producers'])}")
    lines += [f"Left out   {line}" for line in left_out(store.notes)]
    return "\n".join([*lines, "", render(_row(store, channel) for channel in store.channels)])


def _period_and_gaps(store: ReportStore) -> list[str]:
    times = store.times
    text = store.calendar.text
    period = f"Period     {text(times[0])} to {text(times[-1])} UTC, {len(times):,} times"
    if not store.step:
        return [period]
    lines = [f"{period}, mostly {duration(store.step)} apart"]
    steps = np.diff(times)
    gap_count = int((steps > 1.5 * store.step).sum())
    if gap_count:
        longest = f"{duration(steps.max())}, after {text(times[steps.argmax()])}"
        lines.append(f"Gaps       {gap_count:,}; the longest is {longest}")
    return lines


def _row(store: ReportStore, channel: Channel) -> Row:
    """Columns and ingredients are each a heading and its units."""
    name = channel.name
    columns = store.notes["columns"].get(name, [])
    ingredients = store.notes["derived"].get(name, [])
    headings = ", ".join(dict.fromkeys(heading for heading, _ in columns + ingredients)) or "its height"
    units = columns[0][1] if columns else channel.units
    remarks = [f"also {other or 'no units'}" for _, other in columns if other != units]
    if ingredients:
        remarks.append(f"from {' and '.join(stated or 'no units' for _, stated in ingredients)}")
    least, most = store.notes["ranges"].get(name, (None, None))
    missing = store.notes["missing"][name] / len(store)
    return Row(
        headings, channel, units, None, least, most, missing, store.notes["stamps"][name], "; ".join(remarks)
    )
