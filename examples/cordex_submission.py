"""Predictions for CORDEX-ML-Bench, of one domain and one experiment. Train with config/cordex-ml-bench.yaml, and then:

python cordex_submission.py results/NZ/models/downscaler/model.safetensors Bench-data/NZ/NZ_domain submission

Zip the folder once it has every domain and experiment. Each file is held in memory: 10 GB for 20 years of 10 members.
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

import isopleth

MEMBERS = 10  # as the benchmark asks of an ensemble


def positions(latitude, longitude):
    """Each cell as a unit vector, on a last axis."""
    latitude, longitude = xr.broadcast(np.radians(latitude), np.radians(longitude))
    parts = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    return xr.concat(parts, "axis", coords="minimal", compat="override").transpose(..., "axis")


def like_target(prediction, target):
    """With the dimensions, the order of cells and the coordinates of the benchmark's own target."""
    ours = positions(prediction.latitude, prediction.longitude)
    theirs = positions(target.lat, target.lon)
    distances, cells = KDTree(ours.values.reshape(-1, 3)).query(theirs.values)
    if distances.max() > 1e-4:  # 600 m
        raise SystemExit("The model does not predict every cell of this domain.")
    variables = {}
    for name in ("pr", "tasmax"):
        field = prediction[name].transpose(..., *ours.dims[:2])
        values = field.values.reshape(*field.shape[:-2], -1)[..., cells]
        variables[name] = ((*field.dims[:-2], *theirs.dims[:2]), values, {"units": field.units})
    return xr.Dataset(variables, target.drop_dims("time").coords)


def main(model_file, domain_folder, submission, experiment="ESD_pseudo_reality"):
    domain_folder = Path(domain_folder)
    model = isopleth.load_model(model_file)
    members = MEMBERS if model.card["ensemble"] else None
    (target_file,) = domain_folder.glob(f"train/{experiment}/target/pr_tasmax_*.nc")
    folder = Path(submission, domain_folder.name.replace("_domain", "_Domain"), experiment)
    for file in sorted(domain_folder.glob("test/*/predictors/*/*.nc")):
        period, _, kind = file.parts[-4:-1]
        # The benchmark asks for warmer climates than training had.
        prediction = isopleth.downscale(model, file, members=members, as_target=True, extrapolate=True)
        with xr.open_dataset(target_file) as target, xr.open_dataset(file) as predictors:
            result = like_target(prediction, target).assign_coords(time=predictors.time.values)
            out = folder / period / kind / f"Predictions_pr_tasmax_{file.name}"
            out.parent.mkdir(parents=True, exist_ok=True)
            result.to_netcdf(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
