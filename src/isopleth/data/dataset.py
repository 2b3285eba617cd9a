"""Stores as xarray Datasets, one variable a field."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from isopleth.data.arrays import refusing_damage
from isopleth.data.calendar import UNITS
from isopleth.data.prediction import Prediction
from isopleth.data.store import Store, read_header
from isopleth.data.variables import Channel, fold_angles, folded

LEVEL_ATTRS = {"standard_name": "air_pressure", "units": "hPa", "positive": "down", "axis": "Z"}


def by_variable(channels: Sequence[Channel]) -> tuple[list[float], dict[str, np.ndarray]]:
    """All levels, and each variable's channel: one index, or one a level with -1 where it has none."""
    levels = sorted({channel.level for channel in channels if channel.level is not None})
    position = {(channel.variable, channel.level): k for k, channel in reversed(list(enumerate(channels)))}
    indices = {}
    for channel in channels:
        if channel.level is None:
            indices[channel.variable] = np.array(position[channel.variable, None])
        else:
            indices[channel.variable] = np.array(
                [position.get((channel.variable, level), -1) for level in levels]
            )
    return levels, indices


class _CheckedVariable(BackendArray):
    """A lazy variable of a store that xarray opened, which names the store if a chunk is damaged."""

    def __init__(self, path: Path, variable: xr.Variable) -> None:
        self.path = path
        self.variable = variable
        self.shape = variable.shape
        self.dtype = variable.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        with refusing_damage(self.path):
            return self.variable[key].values


class _LazyVariable(BackendArray):
    """One variable of a store's `fields`, read only where it is indexed."""

    def __init__(self, store: Store, index: np.ndarray) -> None:
        self.store = store
        self.index = index  # of an angle, its sine: the cosine is the next channel
        self.shape = (len(store.times), *index.shape, *store.grid.shape)
        self.dtype = np.dtype(np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        axes = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        time, *level, y, x = axes
        index = np.atleast_1d(self.index[tuple(level)])
        first = index.clip(min=0)

        def read(channels: np.ndarray) -> np.ndarray:
            return self.store.fields.read(tuple(map(np.atleast_1d, (time, channels, y, x))))

        values = read(first)
        sine_and_cosine = self.store.channels[self.index.max() :][:2]
        if sine_and_cosine[0].component:
            values = fold_angles(np.stack([values, read(first + 1)]), sine_and_cosine, 0)[0][0]
        values[:, index < 0] = np.nan
        return values.reshape([size for axis in axes for size in axis.shape])


def to_dataset(prediction: Prediction) -> xr.Dataset:
    """Values in memory, in the form of `open_store`. An interval stands at its end."""
    prediction = prediction.folded()
    domain = prediction.domain
    levels, variables = by_variable(prediction.channels)
    labels = {
        "time": prediction.calendar.dates(prediction.times),
        "lead_hours": prediction.lead_hours,
        "member": prediction.members,
    }
    leading = {name: np.array(values) for name, values in labels.items() if values is not None}
    dataset = xr.Dataset(coords=domain.coords() | leading)
    if levels:
        dataset.coords["level"] = levels
    for name, index in variables.items():
        values = np.take(prediction.values, index, 3)
        values[:, :, :, index < 0] = np.nan
        dims = (*leading, *["level"] * index.ndim, *domain.dims)
        shape = [dataset.sizes[dim] for dim in dims]
        dataset[name] = (dims, values.reshape(shape), prediction.channels[index.max()].attrs)
    return dataset


def _open_plain_zarr(path: Path) -> xr.Dataset:
    """Reports or a prediction, whose arrays are already one a variable."""
    with refusing_damage(path):
        dataset = xr.open_zarr(path, chunks=None, decode_timedelta=False)
    for name, variable in dataset.variables.items():
        if name not in dataset.indexes:  # those are loaded
            checked = _CheckedVariable(path, variable.copy(deep=False))
            variable.data = indexing.MemoryCachedArray(indexing.LazilyIndexedArray(checked))
    return dataset


def open_store(path: Path | str) -> xr.Dataset:
    """Open a store or a prediction, lazily.

    Each field has the dimensions `time`, `level` (hPa, where there is one), `latitude` and `longitude`, both
    ascending. A projected grid has `y`, `x` and 2-D coordinates. Temperature is in K, pressure in Pa, and
    precipitation in mm over the step that ends at its time. `time_bounds` gives
    the intervals, where they are known. Station reports lie along `report`.
    """
    path = Path(path)
    if read_header(path)["kind"] != "grid":
        return _open_plain_zarr(path)
    store = Store(path)
    mapping = {"grid_mapping": "crs"} if store.grid.crs else {}
    dataset = xr.Dataset(coords=store.grid.coords(), attrs={"origin": store.origin})
    levels, variables = by_variable(store.channels)
    if store.channels:
        dataset.coords["time"] = store.calendar.dates(store.labels)
    if store.bounds is not None:
        dataset.coords["time_bounds"] = ("time", "bounds"), store.calendar.dates(store.bounds)
        dataset.time.attrs["bounds"] = "time_bounds"
        dataset.time.encoding["units"] = UNITS
    if levels:
        dataset.coords["level"] = ("level", levels, LEVEL_ATTRS)
    for name, index in variables.items():
        dims = ("time", *["level"] * index.ndim, *store.grid.dims)
        lazy = indexing.LazilyIndexedArray(_LazyVariable(store, index))
        dataset[name] = xr.Variable(dims, lazy, folded([store.channels[index.max()]])[0].attrs | mapping)
    static, static_channels = fold_angles(np.array([*store.static.values()]), store.static_channels, 0)
    for values, channel in zip(static, static_channels, strict=True):
        dataset[channel.name] = (store.grid.dims, values, channel.attrs | mapping)
    return dataset
