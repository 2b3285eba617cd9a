"""Stores as xarray Datasets, one variable a field."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from isopleth.data.store import Store, open_array, read_header
from isopleth.data.variables import Channel

LEVEL_ATTRS = {"standard_name": "air_pressure", "units": "hPa", "positive": "down", "axis": "Z"}


def by_variable(channels: Sequence[Channel]) -> tuple[list[float], dict[str, np.ndarray]]:
    """All levels, and each variable's channel: one index, or one a level with -1 where it has none."""
    levels = sorted({channel.level for channel in channels if channel.level is not None})
    position = {(channel.variable, channel.level): k for k, channel in enumerate(channels)}
    return levels, {
        channel.variable: np.array(
            k if channel.level is None else [position.get((channel.variable, level), -1) for level in levels]
        )
        for k, channel in enumerate(channels)
    }


class _LazyVariable(BackendArray):
    """One variable of a store's `fields`, read only where it is indexed."""

    def __init__(self, store: Store, index: np.ndarray) -> None:
        self.store, self.index = store, index
        self.shape = (len(store.times), *index.shape, *store.grid.shape)
        self.dtype = np.dtype(np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        axes = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        time, *level, y, x = axes
        index = np.atleast_1d(self.index[tuple(level)])
        where = (np.atleast_1d(time), index.clip(min=0), np.atleast_1d(y), np.atleast_1d(x))
        values = open_array(self.store.path / "fields").oindex[where].read().result()
        values[:, index < 0] = np.nan
        return values.reshape([size for axis in axes for size in axis.shape])


def open_store(path: Path | str) -> xr.Dataset:
    """Open a store or a prediction, lazily.

    Each field has the dimensions `time`, `level` (hPa, where there is one), `latitude` and `longitude`, both
    ascending. A projected grid has `y`, `x` and 2-D coordinates. Temperature is in K, pressure in Pa, and
    precipitation in mm over the step that ends at its time. Station reports lie along `report`.
    """
    path = Path(path)
    if read_header(path)["kind"] != "grid":
        return xr.open_zarr(path, chunks=None, decode_timedelta=False)
    store = Store(path)
    mapping = {"grid_mapping": "crs"} if store.grid.crs else {}
    dataset = xr.Dataset(coords=store.grid.coords(), attrs={"origin": store.origin})
    levels, variables = by_variable(store.channels)
    if store.channels:
        dataset.coords["time"] = store.calendar.dates(store.times)
    if levels:
        dataset.coords["level"] = ("level", levels, LEVEL_ATTRS)
    for name, index in variables.items():
        dims = ("time", *["level"] * index.ndim, *store.grid.dims)
        lazy = indexing.LazilyIndexedArray(_LazyVariable(store, index))
        dataset[name] = xr.Variable(dims, lazy, store.channels[index.max()].attrs | mapping)
    for channel in store.static_channels:
        dataset[channel.name] = (store.grid.dims, store.static[channel.name], channel.attrs | mapping)
    return dataset
