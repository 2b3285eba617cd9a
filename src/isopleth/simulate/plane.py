"""The doubly periodic plane on which the simulated atmosphere moves, and its numerics.

Nothing here calls a threaded library on large arrays, so results do not depend on the thread count.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft


@dataclass(frozen=True)
class Plane:
    rows: int
    columns: int
    dy: float  # metres
    dx: float

    @cached_property
    def kx(self) -> np.ndarray:
        """Eastward wavenumber in 1/m of each coefficient of a real FFT."""
        return np.broadcast_to(2 * np.pi * fft.rfftfreq(self.columns, self.dx), self.spectral_shape)

    @cached_property
    def k(self) -> np.ndarray:
        """Total wavenumber in 1/m."""
        return np.hypot(self.kx, 2 * np.pi * fft.fftfreq(self.rows, self.dy)[:, None])

    @property
    def spectral_shape(self) -> tuple[int, int]:
        return self.rows, self.columns // 2 + 1

    def to_cells(self, spectrum: np.ndarray) -> np.ndarray:
        return fft.irfft2(spectrum, s=(self.rows, self.columns), norm="forward")

    def to_waves(self, field: np.ndarray) -> np.ndarray:
        return fft.rfft2(field, norm="forward")

    def gradient(self, field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Centred differences per metre: northward, eastward."""
        north = np.roll(field, -1, -2) - np.roll(field, 1, -2)
        east = np.roll(field, -1, -1) - np.roll(field, 1, -1)
        return north * (0.5 / self.dy), east * (0.5 / self.dx)


class Noise:
    """Random fields of unit variance whose Fourier amplitudes are proportional to `amplitude`."""

    def __init__(self, plane: Plane, amplitude: np.ndarray) -> None:
        self.plane = plane
        amplitude = np.where(plane.k > 0, amplitude, 0)
        self.active = np.nonzero(amplitude > 1e-4 * amplitude.max())
        # A coefficient stands for two waves, but in the first column, where the transform keeps half of it.
        variance = np.sum(amplitude**2 * np.where(plane.kx > 0, 4, 1))
        self.amplitude = amplitude[self.active] / np.sqrt(variance)

    @classmethod
    def of_wavelength(cls, plane: Plane, metres: float) -> "Noise":
        """A broad band round one wavelength, or round the nearest that the plane can hold."""
        longest = max(plane.rows * plane.dy, plane.columns * plane.dx)
        ratio = plane.k / (2 * np.pi / np.clip(metres, min(6 * max(plane.dx, plane.dy), longest), longest))
        return cls(plane, ratio * np.exp(-(ratio**2)))

    def waves(self, random: np.random.Generator, count: int) -> np.ndarray:
        draws = random.standard_normal((count, 2 * len(self.amplitude)), np.float32).view(np.complex64)
        spectrum = np.zeros((count, *self.plane.spectral_shape), np.complex64)
        spectrum[:, self.active[0], self.active[1]] = draws * self.amplitude
        return spectrum

    def fields(self, random: np.random.Generator, count: int) -> np.ndarray:
        return self.plane.to_cells(self.waves(random, count))


class Upwind:
    """Semi-Lagrangian transport: each cell takes the value found where its air came from.

    `north` and `east`, of shape (layers, rows, columns), are how many cells the air has moved. Bilinear
    interpolation creates no new extremes, so a step of any length is stable.
    """

    def __init__(self, north: np.ndarray, east: np.ndarray, wrap: tuple[bool, bool] = (True, True)) -> None:
        layers, rows, columns = north.shape
        row, self.up = _split(np.arange(rows, dtype=np.float32)[:, None] - north, rows, wrap[0])
        column, self.right = _split(np.arange(columns, dtype=np.float32) - east, columns, wrap[1])
        self.width = columns + 1
        self.index = (np.arange(layers)[:, None, None] * (rows + 1) + row) * self.width + column

    def __call__(self, field: np.ndarray) -> np.ndarray:
        """Carry a field along. One with fewer layers moves with the first ones."""
        index, up, right = (part[: len(field)] for part in (self.index, self.up, self.right))
        field = np.concatenate([field, field[:, :1]], axis=1)
        flat = np.concatenate([field, field[:, :, :1]], axis=2).ravel()
        a, b, c, d = (flat[offset:].take(index) for offset in (0, 1, self.width, self.width + 1))
        below = a + right * (b - a)
        above = c + right * (d - c)
        return below + up * (above - below)


def _split(position: np.ndarray, size: int, wrap: bool) -> tuple[np.ndarray, np.ndarray]:
    """The cell at or before a position, and how far beyond it the position lies."""
    if not wrap:
        position = np.clip(position, 0, size - 1)
    whole = np.floor(position)
    inside = whole - size * np.floor((whole + 0.5) / size)  # much quicker than an integer remainder
    return inside.astype(np.intp), position - whole


def block_mean(field: np.ndarray, factor: int) -> np.ndarray:
    """Means over blocks of the last two axes, whose sizes `factor` divides."""
    if factor == 1:
        return field
    rows = sum((field[..., i::factor, :] for i in range(1, factor)), field[..., ::factor, :])
    return sum((rows[..., i::factor] for i in range(1, factor)), rows[..., ::factor]) / factor**2
