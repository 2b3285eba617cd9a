"""Random numbers that are a function of seed, member and time, whatever else is drawn beside them."""

from collections.abc import Sequence

import numpy as np


def scrambled(keys: np.ndarray) -> np.ndarray:
    """SplitMix64 (Steele et al. 2014): every bit of the result depends on every bit of the key."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(multiplier)
    return keys ^ (keys >> np.uint64(31))


def member_keys(seed: int, members: Sequence[int], times: np.ndarray, use: int = 0) -> np.ndarray:
    """Integers below 2³¹, (*times.shape, member). Each `use` has its own."""
    keys = np.zeros(1, np.uint64)
    for part in (seed, use, members, times[..., None]):
        keys = scrambled(keys ^ np.asarray(part, np.int64).astype(np.uint64))
    return (keys >> np.uint64(33)).astype(np.int64)
