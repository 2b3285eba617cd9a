"""Gaps in a downscaler's input: which were part of training, and which leave its output missing."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter

from isopleth.downscaling.lattice import fill_gaps

MOST_MISSING = 1 / 3  # of a field whose patterns (EOFs) are read


@dataclass(frozen=True)
class Gaps:
    """The gaps of training. A block that was mostly missing, such as the sea, is no gap: the model has learnt it."""

    usual: np.ndarray  # (channel, y, x) on the lattice's blocks and their surroundings
    edges_learnt: (
        bool  # whether it saw gaps come and go, and so knows fields that are filled with the nearest value
    )

    @classmethod
    def of(cls, missing: Iterable[np.ndarray]) -> "Gaps":
        """From blocks of (time, channel, y, x)."""
        count = np.zeros((), int)
        times = 0
        for block in missing:
            count = count + block.sum(0)
            times += len(block)
        usual = count >= times / 2
        return cls(usual, bool(count[~usual].any()))

    def unknown(self, fields: np.ndarray, patterns: bool) -> np.ndarray:
        """The blocks (time, y, x) whose own input is newly missing, from `fields` (time, channel, y, x).

        A model that reads the `patterns` of the whole field predicts nowhere once much of that is missing.
        """
        unknown = (np.isnan(fields) & ~self.usual).any(1)
        if patterns:
            unknown[unknown.mean((1, 2)) > MOST_MISSING] = True
        return unknown

    def bridge(self, fields: np.ndarray, normals: np.ndarray) -> None:
        """Estimate newly missing values of (time, step, channel, y, x), in place, so that the blocks beside them hold.

        A block takes its mean in training, `normals` (channel, y, x), plus the anomaly round it. The nearest value
        would not do, since a valley is not as cold as the mountain beside it.
        """
        new = np.isnan(fields) & ~self.usual
        anomalies = (fields - normals).astype(np.float64)
        known = np.isfinite(anomalies)
        totals = uniform_filter(np.where(known, anomalies, 0), 3, mode="constant", axes=(-2, -1))
        counts = uniform_filter(known.astype(float), 3, mode="constant", axes=(-2, -1))
        beside = new & (counts > 0.01)
        anomalies[beside] = totals[beside] / counts[beside]
        fields[new] = (fill_gaps(anomalies) + normals)[new]

    def to_json(self) -> dict[str, Any]:
        packed = base64.b64encode(zlib.compress(np.packbits(self.usual).tobytes())).decode()
        return {"usual": packed, "shape": self.usual.shape, "edges_learnt": self.edges_learnt}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Gaps":
        bits = np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(saved["usual"])), np.uint8))
        return cls(bits[: np.prod(saved["shape"])].reshape(saved["shape"]) > 0, saved["edges_learnt"])
