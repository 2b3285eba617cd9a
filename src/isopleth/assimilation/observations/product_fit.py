"""The observation operator of a gridded product, in whatever units, learnt from backgrounds alone.

What a product says differs from place to place, with the soil or the terrain, so it is read as an anomaly. A
regression that all cells share gives the background's equivalent of that anomaly. At each cell the product is then
given the mean and the variance of its equivalent, as land data assimilation does with retrievals of soil water.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from isopleth.assimilation.observations.base import Backgrounds
from isopleth.assimilation.observations.drift import mean_of_known
from isopleth.data.least_squares import ridge
from isopleth.data.moments import Moments
from isopleth.data.series import in_parts, some_of

MOST_CELLS = 2**21  # cells × times in the fit
FEWEST_TIMES = 128
BLOCK_CELLS = 2**15
SHRINKAGE = 0.95  # of the correlations between products, which keeps their matrix regular
POOLED = 0.3  # the weight of the whole domain's variance in a cell's

Blocks = Callable[
    [], Iterator[tuple[np.ndarray, np.ndarray]]
]  # products and backgrounds, (time, channel, y, x)


def fit_operator(
    images: Callable[[np.ndarray], np.ndarray], frames: Sequence[int], times: np.ndarray, on: Backgrounds
) -> dict[str, np.ndarray]:
    """The buffers of `ProductEncoder`. `images` reads the products, whose channels have so many `frames` each."""
    cells = on.store.grid.area.size
    parts = in_parts(some_of(times, max(FEWEST_TIMES, MOST_CELLS // cells)), cells, BLOCK_CELLS)

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in parts:
            by_channel = np.split(images(part).swapaxes(0, 1), np.cumsum(frames)[:-1])
            products = np.stack(list(map(mean_of_known, by_channel)), 1)
            yield products.astype(float), np.nan_to_num(on.store.read(part, on.channels)).astype(float)

    weights, centre = _regression(blocks)
    gram = np.zeros((len(frames), len(frames)))
    sums = np.zeros((6, len(frames), *on.store.grid.shape))
    for products, backgrounds in blocks():
        seen = np.isfinite(products)
        product = np.nan_to_num(products)
        equivalent = np.einsum("pc,tcyx->tpyx", weights, backgrounds) * seen
        terms = (seen, product, equivalent, product**2, equivalent**2, product * equivalent)
        sums += [term.sum(0) for term in terms]
        departures = ((product - equivalent - centre) * seen).swapaxes(0, 1).reshape(len(frames), -1)
        gram += departures @ departures.T
    scale = _inverse(np.sqrt(gram.diagonal()))
    correlation = SHRINKAGE * gram * scale * scale[:, None]
    np.fill_diagonal(correlation, 1)
    return _matched(sums, weights) | {"correlation": correlation}


def _regression(blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    """The weights (product, background's channel), and the mean (product, y, x) of what they leave."""
    product_moments = background_moments = Moments.empty()
    for products, backgrounds in blocks():
        product_moments += Moments.over_time(products)
        background_moments += Moments.over_time(backgrounds)

    size = len(background_moments.mean) + 1
    gram = np.zeros((len(product_moments.mean), size + 1, size + 1))
    for products, backgrounds in blocks():
        predictors = np.moveaxis(backgrounds - background_moments.mean, 1, -1)
        for total, anomaly in zip(gram, (products - product_moments.mean).swapaxes(0, 1), strict=True):
            seen = np.isfinite(anomaly)
            rows = np.column_stack([np.ones(seen.sum()), predictors[seen], anomaly[seen]])
            total += rows.T @ rows
    weights = ridge(gram[:, :-1, :-1], gram[:, :-1, -1:], 1e-2)[:, 1:, 0]
    return weights, product_moments.mean - np.einsum("pc,cyx->pyx", weights, background_moments.mean)


def _matched(sums: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """From each cell's sums over the times at which a product saw it: of 1, both values, their squares and product."""
    count = sums[0]

    def pooled(per_cell: np.ndarray) -> np.ndarray:
        return (per_cell * count).sum((1, 2), keepdims=True) / count.sum((1, 2), keepdims=True).clip(min=1)

    product, equivalent, *squares, cross = sums[1:] / count.clip(min=1)
    variances = (np.stack(squares) - np.stack([product, equivalent]) ** 2).clip(min=0)
    covariance = cross - product * equivalent
    # A cell that was seldom seen takes the domain's variance.
    weight = (1 - POOLED) * (count - 1).clip(min=0) / (count + 1)
    product_std, equivalent_std = (np.sqrt(weight * x + (1 - weight) * pooled(x)) for x in variances)
    unit = np.sqrt(pooled(variances[1]))
    amplitude = np.where(unit > 0, equivalent_std * _inverse(unit), 1)
    gain = amplitude * _inverse(product_std)

    slope = pooled(covariance * gain) * _inverse(unit)
    left = np.sqrt((pooled(variances[0] * gain**2) - slope**2).clip(min=1e-4))
    return {
        "centre": np.where(count > 0, product, pooled(product)),
        "gain": gain,
        "weights": weights * _inverse(unit[..., 0]),
        "expected": np.where(count > 0, equivalent, pooled(equivalent)) * _inverse(unit),
        "slope": slope,
        "left": left,
    }


def _inverse(values: np.ndarray) -> np.ndarray:
    """Zero for a field that never changes, which says nothing."""
    return (values > 0) / np.where(values > 0, values, 1)
