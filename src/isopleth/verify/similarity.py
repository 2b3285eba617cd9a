"""PSNR and SSIM on a stated range, so that neither depends on a variable's units.

Training imports this module, and no other of the package, to choose checkpoints.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

WINDOW = 7
CACHED_CELLS = 2**13  # that are worked on at once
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
    truth = np.asarray(truth)
    leading = truth.shape[:-2]

    def by_field(values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
        return np.broadcast_to(values, (*leading, *shape)).reshape(-1, *shape)

    fields = [by_field(values, truth.shape[-2:]) for values in (prediction, truth, weights)]
    ranges = [by_field(np.asarray(x, np.float64)[..., None, None], (1, 1)) for x in (low, span(low, high))]
    sums = np.zeros((2, len(fields[0])))
    count = max(CACHED_CELLS // (truth.shape[-2] * truth.shape[-1]), 1)
    for start in range(0, len(fields[0]), count):
        part = slice(start, start + count)
        sums[:, part] = _of_fields(*(values[part] for values in (*fields, *ranges)))
    return sums[0].reshape(leading), sums[1].reshape(leading)


def _window_sum(fields: np.ndarray, size: int) -> np.ndarray:
    """Of (field, y, x), over each window that lies wholly inside."""
    rows, columns = fields.shape[1:]
    along_y = fields[:, : rows - size + 1].copy()
    for shift in range(1, size):
        along_y += fields[:, shift : rows - size + 1 + shift]
    # Along a whole field at once, since its rows may be short. What straddles two rows is cut off.
    running = along_y.reshape(-1)
    total = running.copy()
    for shift in range(1, size):
        total[:-shift] += running[shift:]
    return total.reshape(along_y.shape)[..., : columns - size + 1]


def _of_fields(
    prediction: np.ndarray, truth: np.ndarray, area: np.ndarray, offset: np.ndarray, width: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    x = (prediction - offset) / width
    y = (truth - offset) / width
    rows, columns = y.shape[1:]
    half = (min(WINDOW, rows, columns) - 1) // 2
    size = 2 * half + 1
    count: np.ndarray | int = size**2
    valid = np.isfinite(y) & (area > 0)
    if not valid.all():
        x, y, area = (np.where(valid, values, 0) for values in (x, y, area))
        count = np.maximum(_window_sum(valid.astype(float), size), 1)

    mean_x = _window_sum(x, size) / count
    mean_y = _window_sum(y, size) / count
    squares = mean_x**2 + mean_y**2
    product = mean_x * mean_y
    freedom = np.maximum(count - 1, 1)
    variances = (_window_sum(x * x + y * y, size) - count * squares) / freedom
    covariance = (_window_sum(x * y, size) - count * product) / freedom
    local = (2 * product + C1) * (2 * covariance + C2) / ((squares + C1) * (variances + C2))

    weight = area[:, half : rows - half, half : columns - half].astype(np.float64)
    return np.einsum("fyx,fyx->f", local, weight), weight.sum((1, 2))


def span(low: ArrayLike, high: ArrayLike) -> NDArray[np.float64]:
    """high − low, or 1 for a constant field."""
    width = np.asarray(high, np.float64) - np.asarray(low, np.float64)
    return np.where(width > 0, width, 1.0)
