"""What a user would write without Isopleth. Each runs in the folder of the inputs, and imports what it needs."""

from typing import Any

import numpy as np
import xarray as xr

WET = 1.0  # mm


def save(result: Any) -> None:
    """As a command does: fields compressed alike, a table as CSV, and for scores a few figures."""
    if isinstance(result, xr.Dataset):
        result.to_netcdf("out.nc", encoding={name: {"zlib": True, "complevel": 1} for name in result})
    elif isinstance(result, tuple):
        _draw(*result)
    elif result is not None:
        result.to_csv("out.csv")


def _draw(prediction: xr.Dataset, truth: xr.Dataset) -> None:
    from matplotlib import pyplot

    for name in truth:
        error = prediction[name] - truth[name]
        for k, shown in enumerate([(prediction[name][0], truth[name][0], error[0]), (error.mean("time"),)]):
            figure, axes = pyplot.subplots(1, len(shown), figsize=(11, 3), squeeze=False)
            for field, panel in zip(shown, axes[0], strict=True):
                field.plot(ax=panel)
            for suffix in ("png", "pdf"):
                figure.savefig(f"out-{name}{k}.{suffix}", dpi=150)


def inspect() -> None:
    with xr.open_dataset("truth.nc", decode_coords="all") as fields:
        print(fields, fields.min().compute(), fields.max().compute(), fields.isnull().mean().compute())


def ingest() -> None:
    with xr.open_dataset("truth.nc", chunks={"time": 16}, decode_coords="all") as fields:
        fields.to_zarr("out.zarr", mode="w")
        print(fields.mean().compute(), fields.std().compute())


def open_store() -> None:
    xr.open_zarr("study/data/truth.zarr", chunks=None).load()


def _errors(prediction: xr.Dataset, truth: xr.Dataset, places: list[str]) -> None:
    """Errors in all, by quarter and by place; correlations; and the quantiles of both."""
    import scores

    for score in (scores.continuous.rmse, scores.continuous.mae, scores.continuous.additive_bias):
        score(prediction, truth, reduce_dims=places).resample(time="QS").mean()
        score(prediction, truth, preserve_dims=places)
    for name in truth:
        scores.continuous.correlation.pearsonr(prediction[name], truth[name])
        for series in (prediction[name], truth[name]):
            series.quantile([0.01, 0.5, 0.95, 0.99])
            xr.corr(series, series.shift(time=1), "time")


def _rain(prediction: xr.DataArray, truth: xr.DataArray) -> None:
    import scores.spatial

    for window in (5, 9):
        scores.spatial.fss_2d(
            prediction, truth, event_threshold=WET, window_size=(window, window), spatial_dims=truth.dims[1:]
        )
    for series in (prediction, truth):
        (series >= WET).mean()
        series.rolling(time=5).sum().resample(time="YS").max()


def score() -> tuple:
    prediction, truth = (xr.load_dataset(f"{name}.nc")[["t2m", "tp"]] for name in ("guess", "truth"))
    _errors(prediction, truth, ["latitude", "longitude"])
    _rain(prediction.tp, truth.tp)
    return prediction, truth


def score_members() -> tuple:
    import scores

    members = xr.load_dataset("members.nc")[["t2m", "tp"]]
    truth = xr.open_dataset("truth.nc")[["t2m", "tp"]].sel(time=members.time).load()
    _errors(members.mean("member"), truth, ["latitude", "longitude"])
    _rain(members.tp.isel(member=0, drop=True), truth.tp)
    members.std("member").mean()
    for name in truth:
        scores.probability.crps_for_ensemble(members[name], truth[name], "member", method="fair")
        scores.probability.rank_histogram(members[name], truth[name], "member")
    return members.isel(member=0), truth


def score_stations() -> tuple:
    truth = xr.load_dataset("stations.nc")[["t2m"]]
    prediction = xr.open_dataset("guess.nc")[["t2m"]].interp(
        latitude=truth.latitude, longitude=truth.longitude
    )
    _errors(prediction, truth, ["station"])
    return prediction, truth


def _unet(inputs: int, outputs: int) -> Any:
    """Of the size of the study's downscaler."""
    import torch
    from torch import nn

    def block(before: int, after: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(before, after, 3, 1, 1), nn.ReLU(), nn.Conv2d(after, after, 3, 1, 1), nn.ReLU()
        )

    down = [block(inputs, 16), block(16, 32), block(32, 64)]
    up = [(nn.ConvTranspose2d(2 * width, width, 2, 2), block(2 * width, width)) for width in (32, 16)]
    head = nn.Conv2d(16, outputs, 1)

    @torch.no_grad()
    def forward(values: np.ndarray) -> np.ndarray:
        skipped = [down[0](torch.from_numpy(values))]
        for layers in down[1:]:
            skipped.append(layers(nn.functional.max_pool2d(skipped[-1], 2)))
        features = skipped.pop()
        for doubling, layers in up:
            features = layers(torch.cat([skipped.pop(), doubling(features)], 1))
        return head(features).numpy()

    return forward


def _downscaled(coarse: xr.Dataset) -> xr.Dataset:
    fine = xr.open_dataset("truth.nc")
    smooth = coarse[["t2m", "tp"]].interp(latitude=fine.latitude, longitude=fine.longitude).fillna(0)
    inputs = ((smooth - smooth.mean()) / smooth.std()).to_dataarray().transpose("time", ...).astype("f4")
    network = _unet(2, 2)
    outputs = [network(inputs.values[start : start + 8]) for start in range(0, len(inputs), 8)]
    return (smooth + inputs.copy(data=np.concatenate(outputs)).to_dataset("variable")).astype("f4")


def downscale() -> xr.Dataset:
    return _downscaled(xr.load_dataset("coarse.nc"))


def downscale_over() -> Any:
    import pyogrio.raw
    import shapely

    fine = _downscaled(xr.load_dataset("coarse.nc"))
    x, y = np.meshgrid(fine.longitude, fine.latitude)
    cells = shapely.box(x - 0.05, y - 0.05, x + 0.05, y + 0.05)
    areas = shapely.from_wkb(pyogrio.raw.read("areas.geojson")[2])
    overlaps = [shapely.area(shapely.intersection(cells, area)) * np.cos(np.deg2rad(y)) for area in areas]
    weights = xr.DataArray(overlaps, dims=("area", "latitude", "longitude"))
    return fine.weighted(weights).mean(["latitude", "longitude"]).to_dataframe()


def downscale_projection() -> xr.Dataset:
    """The past is downscaled too, as it must be to know the change."""
    import xsdba

    past, future = (xr.load_dataset(f"{name}.nc") for name in ("coarse", "future"))
    adjusted = {}
    for name, kind in (("t2m", "+"), ("tp", "*")):
        mapping = xsdba.DetrendedQuantileMapping.train(past[name], past[name], group="time.month", kind=kind)
        adjusted[name] = mapping.adjust(future[name], interp="linear").transpose(*future[name].dims)
    before = _downscaled(past)
    after = _downscaled(xr.Dataset(adjusted))
    print(after.mean() - before.mean())
    return after


def forecast() -> xr.Dataset:
    state = xr.open_dataset("truth.nc").t2m.sel(time="2020-12").load()
    network = _unet(1, 1)
    states = [state]
    for _ in range(4):
        states.append(states[-1] + network(states[-1].values[:, None] / 300)[:, 0])
    return xr.concat(states[1:], "lead").to_dataset()


def assimilate() -> xr.Dataset:
    """gridpp's optimal interpolation, with half as many stations in a solve as ours, and no quality control."""
    import gridpp

    background = xr.open_dataset("guess.nc").t2m.sel(time="2020-12").load()
    reports = xr.open_dataset("stations.nc").t2m.sel(time="2020-12").load()
    longitude, latitude = np.meshgrid(background.longitude, background.latitude)
    grid = gridpp.Grid(latitude, longitude)
    points = gridpp.Points(reports.latitude.values, reports.longitude.values)
    structure = gridpp.BarnesStructure(100_000)
    ratios = np.full(points.size(), 0.1)
    analyses = [
        gridpp.optimal_interpolation(
            grid, field, points, values, ratios, gridpp.bilinear(grid, points, field), structure, 24
        )
        for field, values in zip(background.values, reports.values, strict=True)
    ]
    return background.copy(data=np.array(analyses)).to_dataset()
