"""Running means and standard deviations, in float64."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Moments:
    """The count, the mean and the sum of squared deviations of the values that are not NaN.

    The three arrays have one shape, and the mean is zero where the count is. The moments of two sets of values add up
    to those of their union (Chan et al. 1979).
    """

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def empty(cls, *shape: int) -> Self:
        return cls(*np.zeros((3, *shape)))

    @classmethod
    def over_time(cls, values: np.ndarray) -> Self:
        """Of (time, ...), along the first axis."""
        count = np.asarray(np.sum(~np.isnan(values), 0), np.float64)
        mean = np.nansum(values, 0, np.float64) / np.maximum(count, 1)
        return cls(count, mean, np.nansum(np.square(values - mean), 0))

    @classmethod
    def of_channels(cls, block: np.ndarray) -> Self:
        """Of each channel of (time, channel, ...), with only one in float64 at a time."""
        moments = cls.empty(block.shape[1])
        for k in range(block.shape[1]):
            values = block[:, k].astype(np.float64)
            missing = np.isnan(values)
            if missing.any():
                values = values[~missing]
            if values.size:
                moments.count[k] = values.size
                moments.mean[k] = values.mean()
                values -= moments.mean[k]
                moments.squares[k] = np.square(values, out=values).sum()
        return moments

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        divisor = np.maximum(count, 1)
        shift = other.mean - self.mean
        between = shift**2 * self.count * other.count / divisor
        return Moments(
            count, self.mean + shift * other.count / divisor, self.squares + (other.squares + between)
        )

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.squares / np.maximum(self.count, 1))
