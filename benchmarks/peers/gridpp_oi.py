"""gridpp_oi.py EUROPE: time gridpp's optimal interpolation of the stations into the backgrounds of 2024.

The bias and the error variances come from 2020 to 2022, and the other settings are tuned on 2023.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import gridpp
import numpy as np
import pandas as pd
import xarray as xr

NOISE = {"msl": 50.0, "t2m": 1.0}
NEAREST = (3, 5, 8, 15)  # stations for each cell; more are slower, and no more accurate

folder = Path(sys.argv[1])
background = xr.load_dataset(folder / "background.nc")
years = [xr.load_dataset(file).reset_coords(drop=True) for file in sorted(folder.glob("era5_*.nc"))]
errors = xr.concat(years, "valid_time").rename(valid_time="time") - background
table = pd.read_csv(folder / "stations.csv.gz")
reports = dict(iter(table.groupby(pd.to_datetime(table.time).dt.tz_localize(None))))
longitude, latitude = np.meshgrid(background.longitude, background.latitude)
grid, weights = gridpp.Grid(latitude, longitude), np.cos(np.deg2rad(latitude))
gridpp.set_omp_threads(1)


def analyse(
    name: str, times: np.ndarray, nearest: int, length_km: float, inflation: float
) -> tuple[float, float]:
    """The RMSE, and the seconds that the analyses took."""
    past = errors[name].sel(time=slice("2020", "2022"))
    bias, variance = past.mean("time").values, past.var("time").values * inflation
    priors, wanted = (
        background[name].sel(time=times).values + bias,
        errors[name].sel(time=times).values - bias,
    )
    rows = [reports[pd.Timestamp(when)].dropna(subset=name) for when in times]
    seen = [(row.latitude.to_numpy(), row.longitude.to_numpy(), row[name].to_numpy()) for row in rows]
    structure, increments = gridpp.BarnesStructure(1000 * length_km), []
    started = time.perf_counter()
    for prior, (lat, lon, values) in zip(priors, seen, strict=True):
        points = gridpp.Points(lat, lon)
        ratios = NOISE[name] ** 2 / gridpp.bilinear(grid, points, variance)
        at_points = gridpp.bilinear(grid, points, prior)
        analysis = gridpp.optimal_interpolation(
            grid, prior, points, values, ratios, at_points, structure, nearest
        )
        increments.append(analysis - prior)
    seconds = time.perf_counter() - started
    return float(np.sqrt(((np.array(increments) - wanted) ** 2 * weights).mean() / weights.mean())), seconds


def tuned(name: str) -> tuple[int, float, float]:
    """The best settings with the fewest stations that come within 1% of the lowest RMSE."""
    times = errors.time.sel(time="2023").values[::31]
    candidates = itertools.product(NEAREST, (150, 250, 400, 550), (0.7, 1.5))
    rmse = {settings: analyse(name, times, *settings)[0] for settings in candidates}
    good = [settings for settings in rmse if rmse[settings] <= 1.01 * min(rmse.values())]
    return min(good, key=lambda settings: (settings[0], rmse[settings]))


test = errors.time.sel(time="2024").values
chosen = {name: tuned(name) for name in NOISE}
results = {name: analyse(name, test, *chosen[name]) for name in NOISE}
rmse = {name: result[0] for name, result in results.items()}
seconds = sum(result[1] for result in results.values())
print(json.dumps({"seconds": seconds, "analyses": len(test), "rmse": rmse, "settings": chosen}))
