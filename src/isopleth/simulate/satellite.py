"""The stage that writes a simulated geostationary satellite's images to a store."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from isopleth.config.simulate import SimulatedSatelliteSource
from isopleth.data.grid import EARTH_RADIUS, Grid
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError
from isopleth.progress import track
from isopleth.simulate.plane import Upwind, block_mean
from isopleth.simulate.radiance import BANDS, Imager, cos_zenith

SCALE_HEIGHT = 8000.0  # m


def generate(source: SimulatedSatelliteSource, of: Store, out: Path) -> None:
    if of.origin != "simulated" or not {"t", "r", "u", "v", "t2m"} <= {c.variable for c in of.channels}:
        raise IsoplethError(
            f"A simulated satellite's `of` must name an atmosphere; '{source.of}' is not one."
        )
    rows, columns = of.grid.shape
    if rows % source.factor or columns % source.factor:
        raise IsoplethError(
            f"The simulated satellite's factor, {source.factor}, does not divide the {rows}×{columns} cells "
            f"of '{source.of}'. Change `factor`, or that source's `shape`."
        )
    grid = Grid(*(axis.reshape(-1, source.factor).mean(axis=1) for axis in (of.grid.y, of.grid.x)))
    frames = range(len(source.frames))
    write_store(
        out,
        grid=grid,
        calendar=of.calendar,
        times=of.times,
        channels=[
            *(Channel(f"{band.name}_f{frame}", units="K") for band in BANDS for frame in frames),
            Channel("cos_zenith", units="1"),
        ],
        blocks=_observe(source, of, grid),
        origin="simulated",
        step=of.step,
        notes={"satellite": {"bands": [band.name for band in BANDS], "frame_minutes": source.frames}},
    )


def _observe(source: SimulatedSatelliteSource, of: Store, grid: Grid) -> Iterator[np.ndarray]:
    """Each time's channels: the scene averaged into cells, with bias, noise and gaps."""
    below = float(of.grid.x.mean()) if source.longitude is None else source.longitude
    cosine = cos_zenith(grid.latitude, grid.longitude - below)
    cosine[cosine < np.cos(np.radians(source.max_zenith))] = np.nan
    if np.isnan(cosine).all():
        raise IsoplethError(
            f"The simulated satellite over {below:g}°E sees none of '{source.of}' ({grid}). "
            "Change its `longitude` or `max_zenith`."
        )
    random = np.random.default_rng([source.seed, 1])
    offset, limb = source.bias * random.standard_normal((2, len(BANDS), 1, 1, 1))
    bias = (offset + limb * (1 - cosine)).astype(np.float32)  # NaN beyond the footprint
    noise = source.noise * np.array([band.noise for band in BANDS], np.float32)[:, None, None, None]
    for scene in _scenes(source, of, below):
        seen = block_mean(scene, source.factor) + bias
        seen += noise * random.standard_normal(seen.shape, np.float32)
        seen[:, random.random(seen.shape[1:3]) < source.missing] = np.nan
        yield np.concatenate([seen.reshape(-1, *grid.shape), cosine[None]], dtype=np.float32)[None]


def _scenes(source: SimulatedSatelliteSource, of: Store, below: float) -> Iterator[np.ndarray]:
    """True brightness temperatures (band, frame, y, x). Between frames, each level drifts with its wind."""
    grid = of.grid
    levels = np.array([channel.level for channel in of.select(["t"])])
    slant = 1 / cos_zenith(grid.latitude, grid.longitude - below).clip(min=0.05)
    imager = Imager(levels, 1013.25 * np.exp(-of.static["orog"] / SCALE_HEIGHT), slant, source.cloud)
    dy = float(EARTH_RADIUS * np.radians(grid.y[1] - grid.y[0]))
    dx = (grid.area / dy).astype(np.float32)
    states = (
        state for _, block in of.blocks(of.times, of.select(["t", "r", "u", "v", "t2m"])) for state in block
    )
    for state, _ in zip(states, track(of.times, "Simulating the satellite"), strict=True):
        t, r, u, v = np.split(state[:-1], 4)
        frames = []
        for minutes in source.frames:
            carry = Upwind(v * (60 * minutes / dy), u * (60 * minutes / dx), wrap=(False, grid.periodic))
            frames.append(imager(carry(t), carry(r) / 100, state[-1]))
        yield np.stack(frames, axis=1)
