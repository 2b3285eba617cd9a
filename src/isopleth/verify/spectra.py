"""Power by wavelength. RMSE rewards blur, and a spectrum shows it."""

import numpy as np
from scipy import fft

from isopleth.data.grid import Grid, cartesian_km
from isopleth.verify.pair import Array, Field, Truth


def spacing_km(grid: Grid) -> tuple[float, float]:
    """The mean distance between neighbouring rows, and between neighbouring columns."""
    points = cartesian_km(grid.latitude, grid.longitude)
    dy, dx = (float(np.linalg.norm(np.diff(points, axis=axis), axis=-1).mean()) for axis in (0, 1))
    return dy, dx


class Rings:
    """Sums a field's two-dimensional power spectrum over rings of equal wavenumber.

    The domain is taken as flat, with its mean cell size. The field loses its mean, and is tapered by a
    Hann window, so that its edges do not leak into short waves. Missing cells take the mean.
    """

    def __init__(self, shape: tuple[int, int], spacing_km: tuple[float, float]):
        rows, columns = shape
        dy, dx = spacing_km
        self.step = 1 / min(rows * dy, columns * dx)
        count = int(0.5 / max(dy, dx) / self.step + 1e-6)
        self.wavelength_km = 1 / (self.step * np.arange(1, count + 1))

        ring = np.rint(np.hypot(fft.fftfreq(rows, dy)[:, None], fft.rfftfreq(columns, dx)) / self.step)
        self.ring = np.minimum(ring, count + 1).astype(np.intp).ravel()
        self.taper = np.outer(np.hanning(rows + 2)[1:-1], np.hanning(columns + 2)[1:-1]).astype(np.float32)
        mirrored = np.arange(columns // 2 + 1) * 2 % columns != 0
        self.scale = (1 + mirrored) / (rows * columns * (self.taper**2).sum() * self.step)

    def power(self, field: Field, truth: Truth) -> Array:
        """(channel, ring), summed over times: variance per cycle per km."""
        field = truth.masked(field)
        mean = truth.total(field) / np.where(truth.weight > 0, truth.weight, 1)
        waves = fft.rfft2(truth.masked(field - mean[..., None, None].astype(field.dtype)) * self.taper)
        power = (waves.real**2 + waves.imag**2).sum(0, dtype=np.float64) * self.scale
        count = len(self.wavelength_km)
        return np.array([np.bincount(self.ring, plane.ravel(), count + 2)[1:-1] for plane in power])
