"""Gaps in a downscaler's input: which were part of training, and which leave its output missing."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import binary_dilation


@dataclass(frozen=True)
class Gaps:
    """What training saw. A block that was mostly missing, such as the sea, is no gap: the model has learnt it."""

    usual: np.ndarray  # (channel, y, x) on the lattice's blocks and their surroundings
    edges_learnt: bool  # it saw gaps come and go, so its values beside one can be trusted

    @classmethod
    def of(cls, missing: Iterable[np.ndarray]) -> "Gaps":
        """From blocks of (time, channel, y, x)."""
        count, times = np.zeros((), int), 0
        for block in missing:
            count, times = count + block.sum(0), times + len(block)
        usual = count >= times / 2
        return cls(usual, bool(count[~usual].any()))

    def unknown(self, missing: np.ndarray, whole: bool) -> np.ndarray:
        """The blocks (time, y, x) at which nothing can be predicted. `missing` may hold several steps' channels.

        A model that reads the `whole` field's patterns can predict nowhere once a tenth of it is new gaps.
        """
        new = (missing.reshape(len(missing), -1, *self.usual.shape) & ~self.usual).any((1, 2))
        new |= whole & (new.mean((1, 2), keepdims=True) > 0.1)
        return new if self.edges_learnt else binary_dilation(new, np.ones((1, 3, 3), bool))

    def to_json(self) -> dict[str, Any]:
        packed = base64.b64encode(zlib.compress(np.packbits(self.usual).tobytes())).decode()
        return {"usual": packed, "shape": self.usual.shape, "edges_learnt": self.edges_learnt}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Gaps":
        bits = np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(saved["usual"])), np.uint8))
        return cls(bits[: np.prod(saved["shape"])].reshape(saved["shape"]) > 0, saved["edges_learnt"])
