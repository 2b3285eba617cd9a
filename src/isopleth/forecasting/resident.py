"""A store that is kept on the device, so that a batch's tiles need be neither decoded nor sent."""

from collections.abc import Sequence
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.gpus import room_for_data

_LOADING = Lock()  # or each loading thread would make a copy of its own


class ResidentStore:
    """Some channels of a store."""

    def __init__(self, store: Store, channels: Sequence[Channel]) -> None:
        self.store = store
        self.channels = channels
        self._fields: dict[torch.device, Tensor | None] = {}

    def tiles(
        self, times: np.ndarray, origins: np.ndarray, shape: tuple[int, int], device: torch.device
    ) -> Tensor | None:
        """As `Store.read_tiles`, on the device. None if the store does not fit there, or has gaps to be masked."""
        with _LOADING:
            if device not in self._fields:
                self._fields[device] = self._load(device)
        fields = self._fields[device]
        if fields is None:
            return None
        height, width = shape
        tiles = fields.new_empty(len(times), len(self.channels), height, width)
        for tile, time, (row, column) in zip(tiles, self.store.index(times), origins.tolist(), strict=True):
            for in_tile, in_grid in self.store.column_runs(column, width):
                tile[..., in_tile] = fields[int(time), :, row : row + height, in_grid]
        return tiles

    def _load(self, device: torch.device) -> Tensor | None:
        store = self.store
        shape = torch.Size([len(store.times), len(self.channels), *store.grid.shape])
        if 4 * shape.numel() > room_for_data(device):
            return None
        fields = torch.empty(shape, device=device)
        for times, block in store.blocks(store.times, self.channels):
            if np.isnan(block.max()):
                return None
            first = int(store.index(times)[0])
            fields[first : first + len(times)] = torch.from_numpy(block)
        return fields
