"""Arrays that are read many times and may be too large for memory."""

import math
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

_IN_MEMORY = 2**24


def _empty(shape: tuple[int, ...], folder: Path | None) -> np.ndarray:
    if math.prod(shape) <= _IN_MEMORY:
        return np.empty(shape, np.float32)
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(4 * math.prod(shape))
        return np.asarray(np.memmap(file, np.float32, "r+", shape=shape))


def spilled(blocks: Iterable[np.ndarray], length: int, folder: Path | None) -> np.ndarray:
    """Blocks joined along their first axis, `length` in all. A large array lies in a nameless file in `folder`."""
    joined = np.zeros(0, np.float32)
    start = 0
    for block in blocks:
        if not start:
            joined = _empty((length, *block.shape[1:]), folder)
        joined[start : start + len(block)] = block
        start += len(block)
    return joined
