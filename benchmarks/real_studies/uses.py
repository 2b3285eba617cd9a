"""What is measured by applying a study's models after its run. Each function gives what a table is made from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import isopleth
from benchmarks.real_studies.studies import STUDIES, WORK
from isopleth.files import read_json, write_json

CYCLED = ("2023-01", "2023-03")


def _climate(past: xr.DataArray, future: xr.DataArray, observed: xr.DataArray) -> dict[str, float]:
    """Over land: the RMS error of the cells' means, the spread from day to day, and the change of the mean."""
    climate = observed.mean("time")
    land = np.cos(np.deg2rad(observed.latitude)) * climate.notnull()
    samples = [dim for dim in ("time", "member") if dim in past.dims]

    def over_land(field: xr.DataArray) -> float:
        return float(field.weighted(land).mean())

    bias = over_land((past.mean(samples) - climate) ** 2) ** 0.5
    daily = over_land(past.std(samples)) / over_land(observed.std("time"))
    before = over_land(past.mean(samples))
    change = over_land(future.mean(samples)) - before
    if observed.name == "tp":
        return {"bias": bias / over_land(climate), "daily": daily, "change": change / before}
    return {"bias": bias, "daily": daily, "change": change}


def projection(data: Path) -> dict[str, Any]:
    """CNRM-CM5 over Iberia beside E-OBS, by variable: as it is, and downscaled."""
    study = STUDIES["iberia"]
    observed = isopleth.open_store(study.layout.store("target")).load()
    runs = [data / f"iberia/cmip5_{name}.nc" for name in ("historical", "rcp85")]

    def interpolated(run: Path) -> xr.Dataset:
        store = study.folder / f"{run.stem}.zarr"
        study.isopleth("ingest", run, "--variables", "t2m", "tp", "--set", "stamp=middle", "--out", store)
        return isopleth.open_store(store)[["t2m", "tp"]].interp_like(observed.isel(time=0, drop=True))

    def downscaled(run: Path) -> xr.Dataset:
        return isopleth.downscale(study.layout.model("downscaler"), run, historical=runs[0], members=4)

    versions = {"CNRM-CM5": list(map(interpolated, runs)), "Downscaled": list(map(downscaled, runs))}
    return {
        name: {
            version: _climate(past[name], future[name], observed[name])
            for version, (past, future) in versions.items()
        }
        for name in ("t2m", "tp")
    }


def cycle_spread(data: Path) -> dict[str, Any]:
    """The metrics, against ERA5 on the whole grid, of cycles with simulated stations and with real ones."""
    cycling = STUDIES["cycling"].layout
    french = [data / "france/synop_2023.csv.gz", data / "synop/postesSynop.csv"]
    networks = {
        "65 simulated, all over the grid": (cycling, data / "europe/stations.csv.gz"),
        "Real, in France alone": (STUDIES["france"].layout, french),
    }
    forecast = cycling.model("forecast")
    first = data / "europe/background.nc"
    metrics = {}
    for title, (layout, reports) in networks.items():
        cycled = isopleth.cycle(layout.model("analysis"), forecast, first, reports, period=CYCLED)
        metrics[title] = isopleth.score(cycled, cycling.store("era5"), variables=["msl", "t2m"]).metrics
    return metrics


def quality_control(_: Path) -> list[dict[str, Any]]:
    from benchmarks.quality_control import rejected_shares  # only this needs titanlib

    return list(rejected_shares(STUDIES["france"].layout))


USES: dict[str, Callable[[Path], Any]] = {
    use.__name__: use for use in (projection, cycle_spread, quality_control)
}


def measure(name: str, data: Path) -> None:
    write_json(WORK / f"{name}.json", USES[name](data))


def measured(name: str) -> Any:
    return read_json(WORK / f"{name}.json")
