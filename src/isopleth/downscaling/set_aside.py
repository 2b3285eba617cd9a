"""Blocks that were predicted to measure a projection's change, kept so that the output need not predict them again."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from isopleth.data.prediction import Prediction
from isopleth.digests import digest
from isopleth.model.predictor import Inputs

ROOM = 2**32  # bytes on disk; the blocks that do not fit are predicted again


class SetAside:
    """Their values wait in `folder`. A block is known by its times and its members."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._blocks: dict[Path, Prediction] = {}  # without their values
        self._size = 0

    def _path(self, block: Prediction | Inputs) -> Path:
        return self.folder / f"{digest(block.times, block.members)}.npy"

    def add(self, block: Prediction) -> None:
        if block.spread is not None or self._size + block.values.nbytes > ROOM:
            return
        path = self._path(block)
        np.save(path, block.values)
        self._blocks[path] = replace(block, values=np.broadcast_to(np.float32(0), block.values.shape))
        self._size += block.values.nbytes

    def take(self, inputs: Inputs) -> Prediction | None:
        """The block for these inputs, if it is there. Each is given once."""
        path = self._path(inputs)
        if path not in self._blocks:
            return None
        block = replace(self._blocks.pop(path), values=np.load(path))
        path.unlink()
        self._size -= block.values.nbytes
        return block
