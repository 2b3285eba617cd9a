"""The observation operator of a report: bilinear interpolation, then a correction for height or to its level."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isopleth.assimilation.observations.quality_control import MASKED, NO_HEIGHT, NO_LEVEL, NOT_ASSIMILATED
from isopleth.data.heights import raised
from isopleth.data.reports import Reports
from isopleth.data.units import GRAVITY
from isopleth.data.variables import Channel
from isopleth.ingest.stations.aloft import standard_pressure

GAS_CONSTANT = 287.05
CORRECTION_ERROR = 0.3  # the fraction of a correction that is counted as error
AT_LEVEL = 0.003  # in ln p: a report this far beyond the outer levels is still at them
STANDARD_ERROR = 0.025  # in ln p, of a level that the standard atmosphere gives for a height


class Equivalents(NamedTuple):
    """What stands for each value (report, variable) in a background: a mean of two observed channels, plus `offset`."""

    lower: np.ndarray  # positions among the observed channels
    upper: np.ndarray
    upper_weight: np.ndarray
    offset: np.ndarray  # NaN where there is no equivalent
    error: np.ndarray  # that the operator adds
    fault: np.ndarray  # why there is none, or zero

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """The means, from the observed channels at each report."""
        lower, upper = (np.take_along_axis(columns, level, 1) for level in (self.lower, self.upper))
        return np.where(self.upper_weight > 0, lower + self.upper_weight * (upper - lower), lower)

    def nearest(self) -> np.ndarray:
        return np.where(self.upper_weight > 0.5, self.upper, self.lower)


def equivalents(
    reports: Reports,
    columns: np.ndarray,
    channels: Sequence[Channel],
    observed: Sequence[int],
    metres: np.ndarray,
) -> Equivalents:
    """From all the background's channels at each report, and the report's height above the terrain."""
    lower, upper = np.zeros((2, *reports.values.shape), int)
    upper_weight, offset, error = np.zeros((3, *reports.values.shape))
    fault = np.full(reports.values.shape, NOT_ASSIMILATED)
    names = [channels[k].name for k in observed]
    aloft = reports.aloft
    for k, reported in enumerate(reports.channels):
        profile = [c for c in _profile(channels, reported.name) if c in observed]
        if reported.name in names:
            place = names.index(reported.name)
            channel = channels[observed[place]]
            value = columns[:, observed[place]]
            lower[:, k] = upper[:, k] = place
            offset[:, k] = raised(value, channel, metres) - value
            error[:, k] = CORRECTION_ERROR * np.abs(offset[:, k])
            faults = [aloft & (channel.level is None), np.isnan(value), np.isnan(offset[:, k])]
            fault[:, k] = np.select(faults, [NO_LEVEL, MASKED, NO_HEIGHT])
        elif profile and aloft.any():
            between = _between_levels(reports, columns, channels, profile)
            places = np.array([observed.index(c) for c in profile])
            between = between._replace(lower=places[between.lower], upper=places[between.upper])
            for whole, part in zip((lower, upper, upper_weight, offset, error, fault), between, strict=True):
                whole[aloft, k] = part
    return Equivalents(lower, upper, upper_weight, np.where(fault > 0, np.nan, offset), error, fault)


def _between_levels(
    reports: Reports, columns: np.ndarray, channels: Sequence[Channel], profile: list[int]
) -> Equivalents:
    """Of one variable's reports aloft, linearly in ln p. `lower` and `upper` are positions in its `profile`."""
    level, level_error = _levels(reports, columns, channels)
    columns = columns[reports.aloft]
    heights = -np.log([channels[c].level or 0 for c in profile])
    index = np.interp(level, heights, np.arange(len(profile)))
    below = np.nan_to_num(index).astype(int)
    above = np.minimum(below + (index > below), len(profile) - 1)
    weight = np.nan_to_num(index) - below
    ends = columns[np.arange(len(level)), np.array(profile)[[below, above]]]
    depth = heights[above] - heights[below]
    within = (level > heights[0] - AT_LEVEL) & (level < heights[-1] + AT_LEVEL)
    bend = np.zeros(len(level))
    if channels[profile[0]].variable == "z":  # the lower half of a layer is the warmer, and so the thicker
        bend = GAS_CONSTANT * _cooling(columns, channels, heights[below], heights[above]) * depth
        bend *= weight * (1 - weight) / 2
        within &= np.isfinite(reports.pressure[reports.aloft])  # a height says nothing of itself
    error = np.hypot(CORRECTION_ERROR * bend, level_error * (ends[1] - ends[0]) / depth.clip(min=AT_LEVEL))
    fault = np.select([~within, np.isnan(ends).any(0)], [NO_LEVEL, MASKED])
    return Equivalents(below, above, weight, bend, error, fault)


def _profile(channels: Sequence[Channel], variable: str) -> list[int]:
    """A variable's levels, from the ground up."""
    levels = [k for k, channel in enumerate(channels) if channel.variable == variable and channel.level]
    return sorted(levels, key=lambda k: -(channels[k].level or 0))


def _levels(
    reports: Reports, columns: np.ndarray, channels: Sequence[Channel]
) -> tuple[np.ndarray, np.ndarray]:
    """-ln p of each report aloft, and its error. A height is placed by the background's z, if that has two levels."""
    pressure = reports.pressure[reports.aloft]
    level = -np.log(standard_pressure(reports.height[reports.aloft]))
    error = STANDARD_ERROR
    profile = _profile(channels, "z")
    if len(profile) > 1:
        # The background's departure from the standard atmosphere is nearly linear between its levels.
        standard = -np.log(standard_pressure(columns[reports.aloft][:, profile] / GRAVITY))
        below = ((level[:, None] > standard).sum(1) - 1).clip(0, len(profile) - 2)
        ends = standard[np.arange(len(level)), [below, below + 1]]
        heights = -np.log([channels[k].level or 0 for k in profile])[[below, below + 1]]
        level = heights[0] + (level - ends[0]) / (ends[1] - ends[0]) * (heights[1] - heights[0])
        error = 0
    return np.where(np.isnan(pressure), level, -np.log(pressure)), np.isnan(pressure) * error


def _cooling(
    columns: np.ndarray, channels: Sequence[Channel], lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """K from the bottom of each layer to its top: the background's if it has t there, else the standard one."""
    channel_at = {-np.log(channels[k].level or 0): k for k in _profile(channels, "t")}
    ends = []
    for heights in (lower, upper):
        channel = np.array([channel_at.get(height, -1) for height in heights], int)
        standard = np.maximum(288.15 * (np.exp(-heights) / 1013.25) ** 0.19026, 216.65)
        ends.append([np.where(channel >= 0, columns[np.arange(len(channel)), channel], np.nan), standard])
    real, standard = np.subtract(ends[0], ends[1])
    return np.where(np.isnan(real), standard, real)
