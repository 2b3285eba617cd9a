"""Ingest of many small station files, against pandas reading the same files. Both sides' start-up is timed."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Bench, Result, compare, process
from isopleth.data.report_store import read_all_reports
from isopleth.files import remove

STATIONS = 1_000
HOURS = 240

# pandas only reads and sorts: it checks nothing, converts no units and writes no store.
PANDAS = """import json, pathlib, sys, pandas
files = sorted(pathlib.Path(sys.argv[1]).iterdir())
table = pandas.concat(pandas.read_csv(file, parse_dates=["time"]) for file in files).sort_values("time")
print(json.dumps({"reports": len(table), "mean": table["temp (degC)"].mean() + 273.15}))"""


def write_files(folder: Path) -> None:
    """A file for each station, with ten days of hourly reports."""
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-01-01", periods=HOURS, freq="h").strftime("%Y-%m-%d %H:%M")
    for number in range(STATIONS):
        columns = {
            "time": times,
            "station": f"{number:05}",
            "latitude": round(rng.uniform(35, 70), 3),
            "longitude": round(rng.uniform(-10, 30), 3),
            "elevation": int(rng.uniform(0, 900)),
            "temp (degC)": rng.normal(10, 8, HOURS).round(1),
            "slp (hPa)": rng.normal(1013, 9, HOURS).round(1),
        }
        pd.DataFrame(columns).to_csv(folder / f"{number:05}.csv", index=False)


def _in_cpu_seconds(result: Result) -> Result:
    return result | {"seconds": result["cpu_seconds"]}


def ingest_stations(bench: Bench) -> Result:
    tables = bench.folder("station-files/tables")
    store = tables.with_name("reports.zarr")
    if len(list(tables.iterdir())) != STATIONS:
        write_files(tables)

    def with_isopleth() -> Result:
        remove(store)
        return _in_cpu_seconds(process([sys.executable, "-m", "isopleth", "ingest", tables, "--out", store]))

    def with_pandas() -> Result:
        return _in_cpu_seconds(process([sys.executable, "-c", PANDAS, tables]))

    def assert_same_reports(_: Result, by_pandas: Result) -> None:
        reports = read_all_reports(store)
        temperature = reports.values[:, [channel.name for channel in reports.channels].index("t2m")]
        assert len(reports) == by_pandas["reports"]
        np.testing.assert_allclose(temperature.mean(dtype=float), by_pandas["mean"], rtol=1e-6)

    return compare(with_isopleth, with_pandas, assert_same_reports)
