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
CORRECTION_ERROR = 0.3  # the share of a correction that is counted as error
AT_LEVEL = 0.003  # in ln p: a report this far beyond the outer levels is still at them
STANDARD_ERROR = 0.025  # in ln p, of a level that the standard atmosphere gives for a height


class Equivalents(NamedTuple):
    """What stands for each value (report, variable) in a background: a mean of two observed channels, plus `offset`."""

    lower: np.ndarray  # positions among the observed channels
    upper: np.ndarray
    share: np.ndarray  # of the upper one
    offset: np.ndarray  # NaN where there is no equivalent
    error: np.ndarray  # that the operator adds
    fault: np.ndarray  # why there is none, or zero

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """The means, from the observed channels at each report."""
        lower, upper = (np.take_along_axis(columns, level, 1) for level in (self.lower, self.upper))
        return np.where(self.share > 0, lower + self.share * (upper - lower), lower)

    def nearest(self) -> np.ndarray:
        return np.where(self.share > 0.5, self.upper, self.lower)


def equivalents(
    reports: Reports,
    columns: np.ndarray,
    channels: Sequence[Channel],
    observed: Sequence[int],
    metres: np.ndarray,
) -> Equivalents:
    """From all the background's channels at each report, and the report's height above the terrain."""
    shape, aloft, names = reports.values.shape, reports.aloft, [channels[k].name for k in observed]
    lower, upper, fault = np.zeros((3, *shape), int)
    share, offset, error = np.zeros((3, *shape))
    level, doubt = _levels(reports, columns, channels) if aloft.any() else (np.zeros(0), np.zeros(0))
    for k, reported in enumerate(reports.channels):
        own = _profile(channels, reported.name)
        fault[:, k] = NOT_ASSIMILATED
        if reported.name in names:
            lower[:, k] = upper[:, k] = place = names.index(reported.name)
            channel, value = channels[observed[place]], columns[:, observed[place]]
            offset[:, k] = raised(value, channel, metres) - value
            error[:, k] = CORRECTION_ERROR * np.abs(offset[:, k])
            faults = [aloft & (channel.level is None), np.isnan(value), np.isnan(offset[:, k])]
            fault[:, k] = np.select(faults, [NO_LEVEL, MASKED, NO_HEIGHT])
        elif (own := [c for c in own if c in observed]) and aloft.any():
            heights = -np.log([channels[c].level or 0 for c in own])
            index = np.interp(level, heights, np.arange(len(own)))
            below = np.nan_to_num(index).astype(int)
            above, part = np.minimum(below + (index > below), len(own) - 1), np.nan_to_num(index) - below
            lower[aloft, k], upper[aloft, k] = np.array([observed.index(c) for c in own])[[below, above]]
            ends, depth = (
                columns[np.flatnonzero(aloft), np.array(own)[[below, above]]],
                heights[above] - heights[below],
            )
            bend = np.zeros(len(level))
            if reported.name == "z":  # the lower half of a layer is the warmer, and so the thicker
                bend = (
                    GAS_CONSTANT * _cooling(columns[aloft], channels, heights[below], heights[above]) * depth
                )
                bend *= part * (1 - part) / 2
            share[aloft, k], offset[aloft, k] = part, bend
            error[aloft, k] = np.hypot(
                CORRECTION_ERROR * bend, doubt * (ends[1] - ends[0]) / depth.clip(min=AT_LEVEL)
            )
            within = (level > heights[0] - AT_LEVEL) & (level < heights[-1] + AT_LEVEL)
            within &= np.isfinite(reports.pressure[aloft]) | (
                reported.name != "z"
            )  # a height says nothing of itself
            fault[aloft, k] = np.select([~within, np.isnan(ends).any(0)], [NO_LEVEL, MASKED])
    return Equivalents(lower, upper, share, np.where(fault > 0, np.nan, offset), error, fault)


def _profile(channels: Sequence[Channel], variable: str) -> list[int]:
    """A variable's levels, from the ground up."""
    own = [k for k, channel in enumerate(channels) if channel.variable == variable and channel.level]
    return sorted(own, key=lambda k: -(channels[k].level or 0))


def _levels(
    reports: Reports, columns: np.ndarray, channels: Sequence[Channel]
) -> tuple[np.ndarray, np.ndarray]:
    """-ln p of each report aloft, and its error. A height is placed by the background's z, if that has two levels."""
    pressure, metres = reports.pressure[reports.aloft], reports.height[reports.aloft]
    level, doubt = -np.log(standard_pressure(metres)), STANDARD_ERROR
    if len(own := _profile(channels, "z")) > 1:
        # The background's departure from the standard atmosphere is nearly linear between its levels.
        standard = -np.log(standard_pressure(columns[reports.aloft][:, own] / GRAVITY))
        below = ((level[:, None] > standard).sum(1) - 1).clip(0, len(own) - 2)
        ends = standard[np.arange(len(level)), [below, below + 1]]
        heights = -np.log([channels[k].level or 0 for k in own])[[below, below + 1]]
        level, doubt = heights[0] + (level - ends[0]) / (ends[1] - ends[0]) * (heights[1] - heights[0]), 0
    return np.where(np.isnan(pressure), level, -np.log(pressure)), np.isnan(pressure) * doubt


def _cooling(
    columns: np.ndarray, channels: Sequence[Channel], lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """K from the bottom of each layer to its top: the background's if it has t there, else the standard one."""
    found = {-np.log(channels[k].level or 0): k for k in _profile(channels, "t")}
    ends = []
    for heights in (lower, upper):
        own = np.array([found.get(height, -1) for height in heights], int)
        standard = np.maximum(288.15 * (np.exp(-heights) / 1013.25) ** 0.19026, 216.65)
        ends.append([np.where(own >= 0, columns[np.arange(len(own)), own], np.nan), standard])
    real, standard = np.subtract(ends[0], ends[1])
    return np.where(np.isnan(real), standard, real)
