"""PSNR and SSIM on a stated range, so that neither depends on a variable's units.

Training imports this module, and no other of the package, to choose checkpoints.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import uniform_filter

WINDOW = 7
C1 = 0.01**2
C2 = 0.03**2
PERFECT_PSNR = 200.0  # dB; stands in for infinity, which JSON cannot hold


def psnr(mse: ArrayLike, low: ArrayLike, high: ArrayLike) -> NDArray[np.float64]:
    """10 log10((high − low)² / mse) in dB, at most 200. `mse` is pooled over all cells and times."""
    relative = np.asarray(mse, np.float64) / span(low, high) ** 2
    return -10 * np.log10(np.maximum(relative, 10 ** (-PERFECT_PSNR / 10)))


def ssim_sums(
    prediction: ArrayLike, truth: ArrayLike, weights: ArrayLike, low: ArrayLike, high: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Σ weight × local SSIM, and Σ weight, of each field. Add each over batches, then divide.

    Fields are (..., y, x), and the sums are (...). `weights` broadcasts against the fields; a cell is
    left out where its weight is 0 or its truth is NaN. `low` and `high` broadcast against (...), and are
    mapped to 0 and 1.

    Local SSIM follows Wang et al. (2004), with scikit-image's defaults: a uniform 7 × 7 window (smaller
    on a smaller field) that lies wholly inside the field, and sample covariances. A window that holds
    missing cells uses the others.
    """
    offset = np.asarray(low, np.float64)[..., None, None]
    width = span(low, high)[..., None, None]
    y = (np.asarray(truth) - offset) / width
    area = np.broadcast_to(np.asarray(weights, np.float64), y.shape)
    valid = np.isfinite(y) & (area > 0)
    x = np.where(valid, (np.asarray(prediction) - offset) / width, 0)
    y = np.where(valid, y, 0)

    rows, columns = y.shape[-2:]
    half = (min(WINDOW, rows, columns) - 1) // 2
    size = 2 * half + 1
    inside = np.s_[..., half : rows - half, half : columns - half]

    def window_sum(field: NDArray[np.float64]) -> NDArray[np.float64]:
        return uniform_filter(field, size, axes=(-2, -1))[inside] * size**2

    count = np.float64(size**2) if valid.all() else np.maximum(np.rint(window_sum(valid.astype(float))), 1)
    mean_x = window_sum(x) / count
    mean_y = window_sum(y) / count
    squares = mean_x**2 + mean_y**2
    product = mean_x * mean_y
    freedom = np.maximum(count - 1, 1)
    variances = (window_sum(x * x + y * y) - count * squares) / freedom
    covariance = (window_sum(x * y) - count * product) / freedom
    local = (2 * product + C1) * (2 * covariance + C2) / ((squares + C1) * (variances + C2))

    weight = np.where(valid, area, 0)[inside]
    return (local * weight).sum((-2, -1)), weight.sum((-2, -1))


def span(low: ArrayLike, high: ArrayLike) -> NDArray[np.float64]:
    """high − low, or 1 for a constant field."""
    width = np.asarray(high, np.float64) - np.asarray(low, np.float64)
    return np.where(width > 0, width, 1.0)
