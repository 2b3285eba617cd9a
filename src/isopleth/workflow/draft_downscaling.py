"""A downscaling study for a user's own files."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isopleth.config.splits import Period
from isopleth.data.alignment import Alignment
from isopleth.data.grid import Grid
from isopleth.data.proposed_splits import propose_splits
from isopleth.data.regrid import positions
from isopleth.errors import IsoplethError
from isopleth.workflow.draft_sources import Draft, DraftSource, SourceReader, common_times
from isopleth.workflow.sizing import block_mean_settings, downscaler_settings, training_samples

MARGIN = 10  # cells of the input that are kept round the target, where the input is far larger


def draft_downscaling(files: Mapping[str, Sequence[str]], reader: SourceReader, test: Period | None) -> Draft:
    """From an `input` to a `target`, which is a grid or stations."""
    coarse = reader.read_fields("input", files["input"])
    target = reader.read_fields("target", files["target"], ["grid", "stations"])
    terrain = reader.read_terrain(files.get("terrain"))
    if target:
        reader.ask_units_of_rain(target)
    alignment = reader.pair(coarse, target, any_step=True) if coarse and target else None
    reader.finish(files)
    assert coarse and target

    times = (
        _aligned_times(coarse, target, alignment) if alignment else common_times(coarse.extent, target.extent)
    )
    splits = propose_splits(target.extent.calendar, times, test)
    coarse.settings = _needed_part(coarse, target, times) | coarse.settings
    sources = [source for source in (coarse, target, terrain) if source]
    model: dict[str, Any] = {"task": "downscale"} | {source.name: source.name for source in sources}
    model["input_variables"] = coarse.variables
    model["variables"] = _predictable(target)
    if alignment is None and coarse.extent.step:
        model["neighbours"] = [-1, 1]
    model |= downscaler_settings(training_samples(times), coarse.extent, target.extent)
    return Draft(splits, {source.name: source.block() for source in sources}, "downscaler", model)


def draft_block_means(files: Mapping[str, Sequence[str]], reader: SourceReader, test: Period | None) -> Draft:
    """From the block means of a gridded `target` to that target."""
    target = reader.read_fields("target", files["target"], ["grid", "stations"])
    terrain = reader.read_terrain(files.get("terrain"))
    reader.finish(files)
    assert target
    if target.kind != "grid":
        raise IsoplethError(
            "--target alone drafts a study of block means, which needs a grid. Give --input too."
        )
    shortest = min(target.extent.domain.shape)
    if shortest < 4:
        raise IsoplethError(
            f"--target: the grid ({target.extent.domain}) is too small to be averaged into blocks."
        )

    times = target.extent.dates(target.extent.times)
    splits = propose_splits(target.extent.calendar, times, test)
    sources = [source for source in (target, terrain) if source]
    blocks = {"kind": "coarsened", "of": "target", "factor": 4 if shortest >= 16 else 2}
    data = {source.name: source.block() for source in sources} | {"input": blocks}
    model: dict[str, Any] = {"task": "downscale"} | {name: name for name in sorted(data)}
    model["variables"] = target.variables
    model |= block_mean_settings(training_samples(times), target.extent)
    return Draft(splits, data, "downscaler", model)


def _predictable(target: DraftSource) -> list[str]:
    """A table holds a direction in degrees, which cannot be regressed."""
    if target.kind == "grid":
        return target.variables
    return [channel.variable for channel in target.channels if len(channel.components()) == 1]


def _aligned_times(coarse: DraftSource, target: DraftSource, alignment: Alignment) -> np.ndarray:
    """The dates of the target's intervals in which the input has a time."""
    ends = target.extent.times
    starts = target.extent.calendar.shift(ends, alignment.step, -1)
    before, through = (np.searchsorted(coarse.extent.times, times, "right") for times in (starts, ends))
    return target.extent.dates(ends[through > before])


def _needed_part(coarse: DraftSource, target: DraftSource, times: np.ndarray) -> dict[str, Any]:
    """The settings `period` and `region` of an input that is far longer or wider than the target."""
    settings: dict[str, Any] = {}
    calendar = coarse.extent.calendar
    if np.ptp(coarse.extent.times) > 3 * np.ptp(times) + 400 * 86400:
        first, last = calendar.months(times[[0, -1]]) + np.array([-1, 1])
        start, end = (f"{month // 12:04}-{month % 12 + 1:02}" for month in (first, last))
        settings["period"] = {"start": start, "end": end}
    grid = coarse.extent.domain
    assert isinstance(grid, Grid)
    places = target.extent.domain
    inside = ~np.isnan(positions(grid, places)[0])
    if grid.centres is not None or min(grid.shape) < 2 or not inside.any():
        return settings
    latitude = places.latitude[inside]
    longitude = places.longitude[inside]
    longitude = (longitude - longitude[0] + 180) % 360 - 180 + longitude[0]
    dy, dx = (MARGIN * float(np.diff(axis).max()) for axis in (grid.y, grid.x))
    south = max(math.floor(latitude.min() - dy), -90)
    north = min(math.ceil(latitude.max() + dy), 90)
    west = math.floor(longitude.min() - dx)
    east = math.ceil(longitude.max() + dx)
    if east - west < 180 and 4 * (north - south) * (east - west) < np.ptp(grid.y) * np.ptp(grid.x):
        settings["region"] = [south, north, (west + 180) % 360 - 180, (east + 180) % 360 - 180]
    return settings
