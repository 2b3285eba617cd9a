"""The stage that writes a simulated atmosphere to a store."""

from pathlib import Path

import numpy as np

from isopleth.config.simulate import AtmosphereSource
from isopleth.data.calendar import HOUR, Calendar
from isopleth.data.grid import Grid
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store
from isopleth.progress import track
from isopleth.simulate.weather import Weather, centres

UPPER_AIR = ("z", "t", "u", "v", "r")
SURFACE = ("t2m", "u10", "v10", "msl", "sp", "tp")


def channels_of(source: AtmosphereSource) -> tuple[Channel, ...]:
    aloft = [(name, float(level)) for name in UPPER_AIR for level in sorted(source.levels)]
    return tuple(Channel.of(*pair, "point") for pair in [*aloft, *((name, None) for name in SURFACE)])


def generate(source: AtmosphereSource, out: Path) -> None:
    south, north, west, east = source.region
    rows, columns = source.shape
    turns = (west + 180) // 360  # longitudes start in [-180, 180), as in every store
    calendar = Calendar()
    step = source.step_hours * HOUR
    weather = Weather(source)
    write_store(
        out,
        grid=Grid(centres(south, north, rows), centres(west, east, columns) - 360 * turns),
        calendar=calendar,
        times=calendar.seconds(np.datetime64(source.start)) + step * np.arange(source.length),
        channels=channels_of(source),
        blocks=(
            np.concatenate([fields[name].reshape(1, -1, rows, columns) for name in UPPER_AIR + SURFACE], 1)
            for fields, _ in zip(weather, track(range(source.length), "Simulating"), strict=True)
        ),
        static={Channel.of(name): field for name, field in weather.static().items()},
        origin="simulated",
        step=step,
    )
