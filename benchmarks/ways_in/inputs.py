"""Made-up files of two sizes, and models that were trained on them for a few steps."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio.raw
import shapely
import xarray as xr
from scipy.ndimage import gaussian_filter

from isopleth.config.study import Config
from isopleth.workflow.execute import execute
from isopleth.workflow.plan import Plan

FACTOR = 4
MEMBERS = 10
MEMBER_DAYS = 60
DIMS = ("time", "latitude", "longitude")


@dataclass(frozen=True)
class Size:
    days: int
    rows: int
    columns: int
    stations: int


SIZES = {"small": Size(730, 32, 40, 60), "large": Size(730, 160, 200, 1000)}


def model_file(folder: Path, name: str) -> Path:
    return folder / f"study/models/{name}/model.safetensors"


def _weather(size: Size, seed: int) -> xr.Dataset:
    rng = np.random.default_rng(seed)

    def noise() -> np.ndarray:
        white = rng.standard_normal((size.days, size.rows, size.columns), np.float32)
        smooth = gaussian_filter(white, (0.5, 3, 3))
        return smooth / smooth.std()

    fields = {
        "t2m": (DIMS, 283 + 4 * noise(), {"units": "K", "cell_methods": "time: mean"}),
        "tp": (DIMS, 6 * (noise() - 0.3).clip(0), {"units": "mm", "cell_methods": "time: sum"}),
    }
    days = pd.date_range("2019-01-01", periods=size.days + 1)
    axes = days[:-1], 40 + 0.1 * np.arange(size.rows), 0.1 * np.arange(size.columns)
    weather = xr.Dataset(fields, dict(zip(DIMS, axes, strict=True)))
    weather.coords["time_bounds"] = ("time", "bounds"), np.column_stack([days[:-1], days[1:]])
    weather.time.encoding |= {"bounds": "time_bounds", "units": "days since 2019-01-01"}
    return weather


def _write_files(size: Size, folder: Path) -> None:
    truth = _weather(size, 0)
    guess = truth.copy(
        data={name: 0.7 * truth[name] + 0.3 * other for name, other in _weather(size, 1).items()}
    )
    coarse = truth.copy().coarsen(latitude=FACTOR, longitude=FACTOR).mean()
    coarse.time.encoding = truth.time.encoding
    future = coarse.copy(data={"t2m": coarse.t2m + 3, "tp": 1.1 * coarse.tp})
    for name, fields in {"truth": truth, "guess": guess, "coarse": coarse, "future": future}.items():
        fields.to_netcdf(folder / f"{name}.nc")

    rng = np.random.default_rng(2)
    first = guess.isel(time=slice(MEMBER_DAYS))
    noise = xr.DataArray(
        rng.normal(1, 0.003, (MEMBERS, *first.t2m.shape)).astype("f4"), dims=("member", *DIMS)
    )
    first.assign({name: first[name] * noise for name in first}).assign_coords(
        member=range(MEMBERS)
    ).to_netcdf(folder / "members.nc")

    at = {axis: ("station", rng.uniform(*truth[axis].values[[0, -1]], size.stations)) for axis in DIMS[1:]}
    reports = (
        truth[["t2m"]]
        .interp(at)
        .assign_coords(station=np.arange(size.stations), time_bounds=truth.time_bounds)
    )
    reports.assign_attrs(featureType="timeSeries").to_netcdf(folder / "stations.nc")

    centres = shapely.points(at["longitude"][1][:50], at["latitude"][1][:50])
    circles = shapely.to_wkb(shapely.buffer(centres, 0.3))
    names = [np.array([f"basin{k}" for k in range(len(circles))], object)]
    pyogrio.raw.write(
        folder / "areas.geojson", circles, names, ["name"], geometry_type="Polygon", crs="EPSG:4326"
    )


def study(folder: Path) -> dict:
    short = {"steps": 3, "batch_size": 2, "export": "latest", "tensorboard": False}
    data = {name: {"files": f"{name}.nc"} for name in ("truth", "guess", "coarse")}
    data["stations"] = {"kind": "stations", "files": "stations.nc"}
    network = {"name": "unet", "width": 16, "depth": 2}
    models = {
        "downscaler": {"task": "downscale", "input": "coarse", "target": "truth", "network": network},
        "forecast": {"task": "forecast", "data": "truth", "variables": ["t2m"], "network": network},
        "analysis": {
            "task": "assimilate",
            "background": "guess",
            "observations": "stations",
            "variables": ["t2m"],
        },
    }
    splits = {
        "train": {"start": "2019", "end": "2019"},
        "validation": {"start": "2020-01-02", "end": "2020-01-12"},
        "test": {"start": "2020-12", "end": "2020-12"},
    }
    return {
        "name": "study",
        "data_dir": str(folder),
        "results_dir": str(folder),
        "splits": splits,
        "data": data,
        "models": {name: model | {"train": short} for name, model in models.items()},
    }


def prepare(size: Size, folder: Path) -> None:
    """Nothing is made again that is there."""
    if not (folder / "areas.geojson").exists():
        _write_files(size, folder)
    plan = Plan(Config.checked(study(folder)))
    written = plan.write()
    untrained = [name for name in plan.config.models if not model_file(folder, name).exists()]
    for stage in dict.fromkeys(stage for name in untrained for stage in plan.stages[f"train/{name}"].chain):
        execute(written, stage, 1)
