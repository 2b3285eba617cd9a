"""Single-observation tests: change one value, and subtract the two analyses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.experiments.experiment import Record
from isopleth.assimilation.observations.stations import StationReports
from isopleth.data.grid import Grid, cartesian_km
from isopleth.data.reports import Reports
from isopleth.model.predictor import Inputs, Predictor

CLEAR_TIMES = 8
MAP_REACH = 32  # cells on each side of the observation

Cell = tuple[int, int]


def _site(data: AnalysisData, allowed: np.ndarray) -> Cell:
    """The allowed cell nearest to the configured position, or else to the middle of those cells."""
    cells = cartesian_km(data.grid.latitude, data.grid.longitude)
    position = data.config.diagnostics.position
    point = cartesian_km(*np.array(position)) if position else cells[allowed].mean(0)
    distance = np.where(allowed, np.linalg.norm(cells - point, axis=-1), np.inf)
    row, column = np.unravel_index(distance.argmin(), distance.shape)
    return int(row), int(column)


def station_increments(
    methods: Mapping[str, Any], data: AnalysisData, time: int, scale: np.ndarray
) -> tuple[list[Record], list[Record]]:
    """Records and maps for a lone report that lies `scale`, the background's error, above the background."""
    feed = data.feed
    grid = data.grid
    inputs = feed.inputs(np.array([time]))
    observer = methods["model"].reporting[0].observer
    cell = _site(data, np.isfinite(inputs.fields[0]).all(0))
    records = []
    maps = []
    for k in observer.observed:
        channel = feed.channels[k]
        names = [channel.name, channel.variable]
        error = np.fmax(*observer.known.errors(names)[-1])
        report = Reports(
            time=np.array([time]),
            station=np.array(["single"]),
            latitude=np.array([grid.latitude[cell]]),
            longitude=np.array([grid.longitude[cell]]),
            height=np.array([np.nan]),
            values=inputs.fields[:, [k], *cell],
            errors=np.array([[error]]),
            channels=(channel,),
            calendar=feed.calendar,
        )
        raised = replace(report, values=report.values + scale[k])
        before = replace(inputs, observations={"stations": StationReports([report])})
        after = replace(inputs, observations={"stations": StationReports([raised])})
        label = f"{channel.name} {scale[k]:+.3g} {channel.units}"
        for name in ("model", "oi", "mos_oi"):
            increment = _differences(methods[name], before, after)[0]
            others = _strongest(increment, scale, but=k)
            for j in [k, *others]:
                records.append(_record(label, name, data, j, increment[j], cell))
                if name != "oi":
                    maps.append(_map(records[-1], grid, increment[j], cell))
    return records, maps


def satellite_increments(
    methods: Mapping[str, Predictor], data: AnalysisData, times: np.ndarray, scale: np.ndarray
) -> tuple[list[Record], list[Record], Record]:
    """Records and maps for +1 K in one band at one cell, and what it does to the humidity at each level.

    Each is the mean over the warmest of `times` there, which are the clearest.
    """
    radiances = data.feed.inputs(times).observations["satellite"]
    frames = len(radiances.frames)
    images = radiances.images(times)[:, :-1]
    count = np.isfinite(images).sum(1)
    if not count.any():
        return [], [], {}
    whole = count == count.max()
    cell = _site(data, whole.any(0))
    warmth = np.where(whole[:, *cell], np.nansum(images[:, :, *cell], 1), -np.inf)
    clear = np.sort(np.argsort(-warmth)[: np.clip(whole[:, *cell].sum() // 4, 1, CLEAR_TIMES)])
    before = data.feed.inputs(times[clear])
    humid = [k for k, channel in enumerate(data.channels) if channel.variable in ("r", "q") and channel.level]
    records = []
    maps = []
    profiles = []
    sentences = []
    for b, band in enumerate(radiances.bands):
        warmer = radiances.images(before.times)
        warmer[:, b * frames : (b + 1) * frames, *cell] += 1
        changed = replace(radiances, held=dict(zip(before.times.tolist(), warmer, strict=True)))
        after = replace(before, observations={**before.observations, "satellite": changed})
        label = f"{band} +1 K"
        for name in sorted(methods.keys() & {"model", "regression"}):
            increments = _differences(methods[name], before, after)
            increment = increments.mean(0)
            strongest = _strongest(increment, scale)
            if not strongest:
                continue
            records.append(_record(label, name, data, strongest[0], increment[strongest[0]], cell))
            if name != "model":
                continue
            maps.append(_map(records[-1], data.grid, increment[strongest[0]], cell))
            for k in humid:
                drier = (increments[:, k, *cell] < 0).mean()
                profiles.append(_record(label, name, data, k, increment[k], cell) | {"share_drier": drier})
            if strongest[0] in humid and records[-1]["at_observation"] < 0:
                sentences.append(_drying(records[-1]))
    section: Record = {}
    if sentences:
        section["summary"] = f"Under clear sky, {'; '.join(sentences)}."
    if profiles:
        title = "Humidity at each level, for a warmer radiance under clear sky"
        section["tables"] = [{"title": title, "rows": profiles}]
    return records, maps, section


def _drying(record: Record) -> str:
    where = f"within {record['radius_km']:.0f} km" if record["radius_km"] else "in that one cell"
    amount = f"{-record['at_observation']:.2g} {record['units']}"
    return f"{record['observation']} dries {record['variable']} by {amount}, most of it {where}"


def _differences(method: Predictor, before: Inputs, after: Inputs) -> np.ndarray:
    return np.nan_to_num(method.predict(after).mean().astype(np.float64) - method.predict(before).mean())


def _strongest(increment: np.ndarray, scale: np.ndarray, but: int | None = None) -> list[int]:
    """The channel that moves most for the size of its errors, if any moves."""
    size = np.abs(increment).max((1, 2)) / np.where(scale > 0, scale, np.inf)
    if but is not None:
        size[but] = 0
    return [int(size.argmax())] if size.any() else []


def _record(label: str, method: str, data: AnalysisData, k: int, increment: np.ndarray, cell: Cell) -> Record:
    """`radius_km` is the distance within which half of the squared increment lies."""
    position = cartesian_km(data.grid.latitude, data.grid.longitude)
    distance = np.linalg.norm(position - position[cell], axis=-1).ravel()
    order = distance.argsort()
    within = (increment**2 * data.grid.weights).ravel()[order].cumsum()
    return {
        "observation": label,
        "method": method,
        "variable": data.feed.channels[k].name,
        "at_observation": increment[cell],
        "largest": increment.flat[np.abs(increment).argmax()],
        "units": data.feed.channels[k].units,
        "radius_km": distance[order[np.searchsorted(within, within[-1] / 2)]],
    }


def _map(record: Record, grid: Grid, increment: np.ndarray, cell: Cell) -> Record:
    rows, columns = (slice(max(index - MAP_REACH, 0), index + MAP_REACH + 1) for index in cell)
    shown = grid.crop(rows, columns)
    return {
        "title": f"{record['method']}: change in {record['variable']} for {record['observation']}",
        "units": record["units"],
        "latitude": shown.latitude if grid.projected else shown.y,
        "longitude": shown.longitude if grid.projected else shown.x,
        "values": increment[rows, columns],
        "points": [[grid.latitude[cell], grid.longitude[cell]]],
    }
