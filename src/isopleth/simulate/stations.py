"""The stage that writes simulated station reports of a gridded source, simulated or real."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline

from isopleth.config.simulate import SimulatedStationSource
from isopleth.data.grid import Grid, unit_vectors
from isopleth.data.regrid import bilinear_at
from isopleth.data.report_store import write_reports
from isopleth.data.reports import Reports
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError, suggest

MAX_VALUES = 200_000_000
USUAL_NOISE = {"t2m": 1.0, "msl": 50.0, "sp": 50.0, "u10": 1.0, "v10": 1.0, "tp": 0.2}
USUAL_NOISE |= {"t": 0.5, "z": 50.0, "u": 1.5, "v": 1.5, "r": 5.0}


def generate(source: SimulatedStationSource, of: Store, out: Path) -> None:
    """Bilinear samples of the fields, plus each station's bias, noise and the odd gross error."""
    stored = of.select(source.variables)
    pressures = np.array(source.pressures or [np.nan])
    channels, to_levels = _profiles(source, stored) if source.pressures else (stored, np.eye(len(stored)))
    noise = _noise(source, channels)
    if source.count * len(of.times) * to_levels.shape[1] > MAX_VALUES:
        raise IsoplethError(
            f"{source.count:,} simulated stations would report over {MAX_VALUES:,} values of '{source.of}'. "
            "Lower their `count`."
        )
    random = np.random.default_rng([source.seed, 2])
    sample = _place(of.grid, source.count, random)
    x, y, z = (sample @ unit_vectors(of.grid.latitude, of.grid.longitude).reshape(-1, 3)).T
    latitude = np.degrees(np.arctan2(z, np.hypot(x, y)))
    longitude = np.degrees(np.arctan2(y, x))
    sample = bilinear_at(of.grid, np.stack(of.grid.locate(latitude, longitude), -1)).weights
    height = sample @ of.static["orog"].ravel() if "orog" in of.static else np.full(source.count, np.nan)

    fields = (field for _, block in of.blocks(of.times, stored) for field in block)
    values = np.stack([sample @ field.reshape(len(stored), -1).T for field in fields])
    if source.pressures:
        values = (values @ to_levels).reshape(len(values), -1, len(channels))
    errors = random.standard_normal(values.shape) + source.bias * random.standard_normal(values.shape[1:])
    made = random.random((len(values), source.count)) >= source.missing
    time, row = np.nonzero(made.repeat(len(pressures), 1))
    station, level = np.divmod(row, len(pressures))
    gross = random.random(values.shape) < source.gross
    errors[gross] = np.copysign(random.uniform(10, 30, gross.sum()), errors[gross])
    values = np.maximum(values + noise * errors, [0 if channel.rain else -np.inf for channel in channels])
    reports = Reports(
        time=of.times[time],
        station=np.array([f"S{k + 1:04}" for k in range(source.count)], dtype=object)[station],
        latitude=latitude[station],
        longitude=longitude[station],
        height=np.where(np.isnan(pressures[level]), height[station], np.nan),
        pressure=pressures[level],
        values=values[time, row].astype(np.float32),
        errors=np.tile(noise.astype(np.float32), (len(time), 1)),
        channels=channels,
        calendar=of.calendar,
        origin="simulated",
    )
    write_reports(out, [reports])


def _profiles(
    source: SimulatedStationSource, stored: tuple[Channel, ...]
) -> tuple[tuple[Channel, ...], np.ndarray]:
    """The reported variables, and weights (stored channel, pressure × variable): a cubic spline in ln p."""
    channels = tuple(dict.fromkeys(replace(channel, level=None) for channel in stored))
    weights = np.zeros((len(stored), len(source.pressures), len(channels)))
    for k, channel in enumerate(channels):
        levels, positions = zip(
            *sorted((c.level or 0, j) for j, c in enumerate(stored) if c.variable == channel.variable),
            strict=True,
        )
        if len(levels) < 2 or min(source.pressures) < levels[0] or max(source.pressures) > levels[-1]:
            held = (
                f"is at {', '.join(f'{level:g}' for level in levels)} hPa"
                if levels[0]
                else "is a surface field"
            )
            raise IsoplethError(
                "The simulated soundings' `pressures` must lie between the levels of their `variables`, "
                f"and {channel.variable} of '{source.of}' {held}."
            )
        weights[positions, :, k] = CubicSpline(np.log(levels), np.eye(len(positions)))(
            np.log(source.pressures)
        ).T
    return channels, weights.reshape(len(stored), -1)


def _noise(source: SimulatedStationSource, channels: tuple[Channel, ...]) -> np.ndarray:
    reported = {channel.variable for channel in channels}
    for name in sorted(source.noise.keys() - reported):
        raise IsoplethError(
            f"The simulated stations' `noise` names '{name}', which they do not report. {suggest(name, reported)}"
        )
    noise = USUAL_NOISE | source.noise
    for channel in channels:
        if channel.variable not in noise:
            raise IsoplethError(
                f"Simulated stations have no usual error for {channel.variable}. "
                f"Give one under their `noise`, in {channel.units}."
            )
    return np.array([noise[channel.variable] for channel in channels])


def _place(grid: Grid, count: int, random: np.random.Generator) -> sparse.csr_array:
    """Interpolation to random points, spread evenly by area between the outermost cell centres."""
    rows, columns = grid.shape
    area = grid.area[: max(rows - 1, 1), : columns if grid.periodic else max(columns - 1, 1)]
    row, column = np.unravel_index(random.choice(area.size, count, p=(area / area.sum()).ravel()), area.shape)
    return bilinear_at(
        grid, np.stack([row + random.random(count), column + random.random(count)], -1)
    ).weights
