"""Which samples make a step. They depend on the seed, the step and the place in the global batch alone."""

import functools

import numpy as np

_ORDER, _DRAWS, _VALIDATION = range(3)


def _generator(seed: int, *stream: int) -> np.random.Generator:
    return np.random.default_rng([seed % 2**64, *stream])


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, size: int) -> np.ndarray:
    return _generator(seed, _ORDER, epoch).permutation(size)


def training_samples(seed: int, done: int, batch_size: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices and seeds of the global batch after `done` steps.

    Batches are cut from one shuffled pass after another, so no sample is dropped or padded at a pass's end.
    """
    passes, places = np.divmod(done * batch_size + np.arange(batch_size), size)
    indices = np.concatenate(
        [_order(seed, n, size)[places[passes == n]] for n in range(passes[0], passes[-1] + 1)]
    )
    return indices, _generator(seed, _DRAWS, done).integers(2**63, size=batch_size)


def validation_seeds(seed: int, size: int) -> np.ndarray:
    """The same draws at every validation, so that its scores compare."""
    return _generator(seed, _VALIDATION).integers(2**63, size=size)


def pieces(shares: list[int], rank: int, accumulate: int) -> list[slice]:
    """The places in the global batch that a rank takes, in up to `accumulate` pieces."""
    start = sum(shares[:rank])
    count = min(accumulate, shares[rank])
    return [
        slice(start + shares[rank] * k // count, start + shares[rank] * (k + 1) // count)
        for k in range(count)
    ]
