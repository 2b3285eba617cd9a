"""What the regression reads at a place and a time: its terrain, the hour and season, and the background's weather."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isopleth.data.calendar import Calendar
from isopleth.data.climatology import Cycles
from isopleth.data.places import EXPOSURE, TERRAIN, smoothed
from isopleth.data.variables import Channel

NEAR_CELLS = 0.8
FAR_CELLS = 2.5
# The weather of one field: five maps of the background, its gradient's size, and five of its tendency.
WEATHER = 11
TENDENCY = slice(6, WEATHER)
TERRAIN_FEATURES = 7
LIMIT = 4.0  # standard deviations, beyond which a predictor is not followed


class Predictors(NamedTuple):
    """Rows of places at times. All but the first are standardised."""

    place: np.ndarray  # (row, column), as in places.py
    terrain: np.ndarray  # (row, TERRAIN_FEATURES)
    cycles: np.ndarray  # (row, wave): a constant, and the waves of the day and the year
    weather: np.ndarray  # (row, field, WEATHER)
    images: np.ndarray  # (row, feature): what observations other than stations say

    def take(self, rows: np.ndarray | slice) -> "Predictors":
        return Predictors(*(part[rows] for part in self))


def companion(channels: Sequence[Channel], channel: int) -> int:
    """The other field whose weather a channel's regression reads: pressure, or temperature for pressure itself."""
    others = [k for k, other in enumerate(channels) if k != channel and other.level is None]
    for meaning in ("msl", "t2m"):
        for k in others:
            if channels[k].meaning == meaning:
                return k
    return others[0] if others else channel


def weather_maps(background: np.ndarray, previous: np.ndarray, periodic: bool) -> np.ndarray:
    """(time, field, WEATHER, y, x), from backgrounds (time, field, y, x) and those one step before them."""
    maps = _patterns(background, periodic)
    maps.append(np.hypot(maps[-2], maps[-1]))
    maps += _patterns(background - previous, periodic)
    return np.stack(maps, 2)


def _patterns(fields: np.ndarray, periodic: bool) -> list[np.ndarray]:
    """The fields, their detail at two scales, and their slopes along the rows and the columns."""
    near = smoothed(fields, NEAR_CELLS, periodic)
    far = smoothed(fields, FAR_CELLS, periodic)
    along_x = np.gradient(fields, axis=-1)
    if periodic:
        along_x = (np.roll(fields, -1, -1) - np.roll(fields, 1, -1)) / 2
    return [fields, fields - near, near - far, np.gradient(fields, axis=-2), along_x]


def terrain_features(place: np.ndarray) -> np.ndarray:
    """Cold air collects in a valley, so its depth is a feature apart from the exposure."""
    return np.column_stack([place[:, TERRAIN], place[:, EXPOSURE].clip(max=0)])


def count_waves(cycles: Cycles) -> int:
    return 1 + 3 * cycles.daily + 3 * cycles.seasonal


def waves(cycles: Cycles, calendar: Calendar, times: np.ndarray, place: np.ndarray) -> np.ndarray:
    """(row, wave), each of unit mean square, for places that each have a time."""
    distinct, inverse = np.unique(times, return_inverse=True)
    day, year = 2 * np.pi * calendar.phases(distinct)[inverse].T.astype(np.float32)
    angles = []
    if cycles.daily:
        angles.append(day + np.arctan2(place[:, 1], place[:, 0]))  # local solar time
    if cycles.seasonal:
        angles.append(year)
    columns = [np.ones(len(times), np.float32)]
    for angle in angles:
        columns += [2**0.5 * wave for wave in (np.cos(angle), np.sin(angle), np.cos(2 * angle))]
    return np.stack(columns, -1)


def standardised(values: np.ndarray, standard: np.ndarray) -> np.ndarray:
    """`standard` is as `measure_standard` gives it. A missing value becomes zero, the mean."""
    mean, deviation, lowest, highest = standard
    return np.nan_to_num((values.clip(lowest, highest) - mean) / deviation, copy=False)


def measure_standard(values: np.ndarray, least_deviation: float = 0.0) -> np.ndarray:
    """(4, ...) of rows of values: the mean, the standard deviation, and the limits within which they are followed."""
    known = np.ma.masked_invalid(values.astype(np.float64))
    mean = known.mean(0).filled(0)
    deviation = np.maximum(known.std(0).filled(0), least_deviation)
    deviation[deviation <= 1e-6 * np.abs(mean)] = 1  # a constant
    lowest = np.maximum(known.min(0).filled(0), mean - LIMIT * deviation)
    highest = np.minimum(known.max(0).filled(0), mean + LIMIT * deviation)
    return np.stack([mean, deviation, lowest, highest]).astype(np.float32)
