"""Geostationary level-1 files → brightness temperatures averaged into the cells of a grid.

satpy decodes and calibrates; it is an optional extra, so it is imported only here, and late.
"""

import functools
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.config.observations import SatelliteSource
from isopleth.data.grid import Grid, unit_vectors
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError, suggest
from isopleth.progress import track

log = logging.getLogger(__name__)

MAX_PIXELS = 12_000**2  # in one band; a full disc at 2 km has 5,500²
_ROWS_AT_ONCE = 256
_VIEWS_HELD = 4  # an imager's full disc, its regional view and two sectors that move


@dataclass(frozen=True)
class Scan:
    """The files of one scene."""

    files: list[str]
    start: float  # seconds since 1970

    def __str__(self) -> str:
        if len(self.files) > 1:
            return f"{self.files[0]} (and {len(self.files) - 1} more files)"
        return self.files[0]


def ingest(source: SatelliteSource, files: Sequence[Path | str], on: Store, out: Path) -> None:
    """Write a store with the grid and times of `on`, NaN wherever and whenever nothing was seen."""
    if on.calendar.name != "standard":
        raise IsoplethError(f"Real images cannot be placed in the {on.calendar.name} calendar of {on.path}.")
    scans = read_scans(source, [str(file) for file in files])
    candidates = _match(scans, on, source)
    averager = CellAverager(on.grid, source.max_zenith)

    def blocks() -> Iterator[np.ndarray]:
        empty = 0
        for frames in track(candidates, "Satellite images"):
            images = np.full((len(source.bands), len(frames), *on.grid.shape), np.nan, np.float32)
            zenith = np.full(on.grid.shape, np.nan, np.float32)
            for frame, nearby in enumerate(frames):
                _fill_frame(images[:, frame], zenith, nearby, source, averager)
            empty += np.isnan(images).all(axis=(0, 2, 3)).sum()
            yield np.concatenate([images.reshape(-1, *on.grid.shape), zenith[None]])[None]
        if not averager.saw_anything:
            raise IsoplethError(
                f"No pixel of {scans[0]} or the other scenes lies in the grid of {on.path} ({on.grid}) within "
                f"`max_zenith` ({source.max_zenith:g}°). Is it the right satellite?"
            )
        if empty:
            total = len(on.times) * len(source.frames)
            log.warning("%d of %d frames have no scene over the grid, and are masked.", empty, total)

    names = [f"{band}_f{frame}" for band in source.bands for frame in range(len(source.frames))]
    write_store(
        out,
        grid=on.grid,
        calendar=on.calendar,
        times=on.times,
        channels=[*(Channel(name, None, "K") for name in names), Channel("cos_zenith", None, "1")],
        blocks=blocks(),
        step=on.step,
        notes={"satellite": {"bands": source.bands, "frame_minutes": source.frames}},
    )


@contextmanager
def _satpy_reading(what: object, source: SatelliteSource) -> Iterator[None]:
    """satpy's readers raise whatever their file libraries do, so any failure is the file's."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # pixels in space have no temperature
            yield
    except IsoplethError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise IsoplethError(
            f"satpy's reader '{source.reader}' cannot read {what} ({cause}). "
            "Check `reader`, and that the files are whole and have their original names."
        ) from None


def read_scans(source: SatelliteSource, files: list[str]) -> list[Scan]:
    try:
        from satpy import Scene
        from satpy.readers.core.grouping import group_files
    except ImportError:
        raise IsoplethError("Satellite files need satpy. Run: pip install 'isopleth[satellite]'") from None
    readers = (
        resources.files("satpy") / "etc" / "readers"
    ).iterdir()  # any other YAML would choose code to run
    if f"{source.reader}.yaml" not in (file.name for file in readers):
        raise IsoplethError(f"'{source.reader}' is not the name of one of satpy's readers. Check `reader`.")
    with _satpy_reading(files[0], source):
        groups = group_files(files, reader=source.reader)
    scans = []
    for group in track(groups, "Satellite headers"):
        names = sorted(group[source.reader])
        with _satpy_reading(names[0], source):
            start = np.datetime64(Scene(filenames=names, reader=source.reader).start_time, "ms")
        scans.append(Scan(names, start.astype(np.int64) / 1000))
    return sorted(scans, key=lambda scan: scan.start)


def _infrared(scene: Any) -> set[str]:
    """The infrared bands of a scene's instrument, whether its files hold them or not."""
    return {
        key["name"] for key in scene.all_dataset_ids() if key.get("calibration") == "brightness_temperature"
    }


def infrared_bands(scan: Scan, source: SatelliteSource) -> list[str]:
    """Those that a scan's files hold."""
    from satpy import Scene

    with _satpy_reading(scan, source):
        scene = Scene(filenames=scan.files, reader=source.reader)
        return sorted(_infrared(scene).intersection(scene.available_dataset_names()))


def _match(scans: list[Scan], on: Store, source: SatelliteSource) -> list[list[list[Scan]]]:
    """For each time and frame, the scans that began within the tolerance, the nearest first."""
    starts = np.array([scan.start for scan in scans])
    tolerance = 60 * source.tolerance_minutes

    def near(time: float) -> list[Scan]:
        first = np.searchsorted(starts, time - tolerance)
        stop = np.searchsorted(starts, time + tolerance, "right")
        return sorted(scans[first:stop], key=lambda scan: abs(scan.start - time))

    candidates = [[near(time + 60 * minutes) for minutes in source.frames] for time in on.times]
    if not any(map(any, candidates)):
        text = on.calendar.text
        held = f"runs from {text(on.times[0])} to {text(on.times[-1])}" if len(on.times) else "has no times"
        raise IsoplethError(
            f"No scene began within {source.tolerance_minutes:g} minutes of a frame. The scenes run from "
            f"{text(starts[0])} to {text(starts[-1])}, and {on.path} {held}. Check `on`, `frames` and "
            "`tolerance_minutes`."
        )
    return candidates


def _fill_frame(
    means: np.ndarray,
    zenith: np.ndarray,
    scans: list[Scan],
    source: SatelliteSource,
    averager: "CellAverager",
) -> None:
    """Give each cell of `means` (band, y, x) its value in the first scan that sees it, and `zenith` that scan's cosine.

    The nearest scan in time may be of a sector that misses the grid, or a part of it. Each view is read only once.
    """
    views_read = set()
    for scan in scans:
        if not np.isnan(means).any():
            return
        with _satpy_reading(scan, source):
            for k, image in _images(scan, source):
                view = k, image.attrs["area"]
                if view in views_read:
                    continue
                views_read.add(view)
                values, cosine = averager(image)
                fresh = np.isnan(means[k]) & np.isfinite(values)
                means[k][fresh] = values[fresh]
                zenith[fresh] = cosine[fresh]


def _images(scan: Scan, source: SatelliteSource) -> Iterator[tuple[int, Any]]:
    """The place in `bands` of each band that a scan has, and its brightness temperatures, which are not read yet."""
    from satpy import Scene

    scene = Scene(filenames=scan.files, reader=source.reader)
    infrared = _infrared(scene)
    for k, band in enumerate(source.bands):
        if band not in infrared:
            raise IsoplethError(
                f"`bands`: '{band}' is not an infrared band of {source.reader}. {suggest(band, infrared)}"
            )
        if band not in scene.available_dataset_names():
            log.warning("%s lacks the band %s.", scan, band)
            continue
        scene.load([band], calibration="brightness_temperature")
        if scene[band].size > MAX_PIXELS:
            raise IsoplethError(f"{scan} has {scene[band].size:,} pixels, and the limit is {MAX_PIXELS:,}.")
        yield k, scene[band]


class CellAverager:
    """Averages images into cells. A geostationary view seldom moves, so its geometry is worked out once."""

    def __init__(self, grid: Grid, max_zenith: float) -> None:
        self.grid = grid
        self.least_cosine = np.cos(np.deg2rad(max_zenith))
        self.saw_anything = False
        self._cells_of = functools.lru_cache(_VIEWS_HELD)(self._locate)

    def __call__(self, image: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the valid pixels whose centres lie in each cell, and the cosine of its zenith angle."""
        from satpy.utils import get_satpos

        cells = self._cells_of(image.attrs["area"])
        cosine = cos_zenith(self.grid, *get_satpos(image))
        if cells.max() < 0:
            return np.full(self.grid.shape, np.nan), cosine
        values = np.asarray(image.values).ravel()
        valid = (cells >= 0) & np.isfinite(values)
        size = self.grid.latitude.size
        count = np.bincount(cells[valid], minlength=size).reshape(self.grid.shape)
        total = np.bincount(cells[valid], values[valid], size).reshape(self.grid.shape)
        seen = (count > 0) & (cosine >= self.least_cosine)
        self.saw_anything |= bool(seen.any())
        return np.where(seen, total / np.maximum(count, 1), np.nan), cosine

    def _locate(self, area: Any) -> np.ndarray:
        """Each pixel's cell as a flat index; -1 outside the grid or in space."""
        height, width = self.grid.shape
        cells = np.full(area.shape, -1, np.int32)
        for start in range(0, area.shape[0], _ROWS_AT_ONCE):
            rows = slice(start, min(start + _ROWS_AT_ONCE, area.shape[0]))
            longitude, latitude = area.get_lonlats(data_slice=(rows, slice(0, area.shape[1])))
            earth = np.isfinite(longitude) & np.isfinite(latitude)
            row, column = self.grid.locate(latitude[earth], longitude[earth])
            flat = np.floor(row + 0.5).clip(0, height - 1) * width + np.floor(column + 0.5).clip(0, width - 1)
            cells[rows][earth] = np.nan_to_num(flat, nan=-1)
        return cells.ravel()


def cos_zenith(grid: Grid, longitude: float, latitude: float, altitude: float) -> np.ndarray:
    """Cosine of the angle between each cell's vertical and its line to a satellite `altitude` metres up."""
    from pyproj import Transformer

    to_space = Transformer.from_crs("EPSG:4979", "EPSG:4978", always_xy=True).transform
    ground = np.stack(to_space(grid.longitude, grid.latitude, np.zeros(grid.shape)), -1)
    sight = np.array(to_space(longitude, latitude, altitude)) - ground
    return (sight * unit_vectors(grid.latitude, grid.longitude)).sum(-1) / np.linalg.norm(sight, axis=-1)
