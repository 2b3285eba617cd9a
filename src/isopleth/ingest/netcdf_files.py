"""Opening a NetCDF file whole, with its groups, and the values that it declares missing."""

import mmap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from isopleth.errors import IsoplethError
from isopleth.ingest.formats import AGAIN


def _is_whole(path: Path, data_model: str) -> bool:
    """From disk, the netCDF library reads the missing end of a classic file as zeros."""
    import netCDF4
    from scipy.io import netcdf_file

    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            if data_model != "NETCDF3_64BIT_DATA":
                netcdf_file(stream, mmap=True).close()
                return True
            # SciPy does not read this format. From memory, the library refuses to read past the end.
            with netCDF4.Dataset(
                path, memory=mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            ) as dataset:
                for variable in dataset.variables.values():
                    variable[(slice(-1, None),) * variable.ndim]
                return True
        except (ValueError, RuntimeError, OSError):
            return False


def _groups(group: Any) -> Iterator[Any]:
    yield group
    for inner in group.groups.values():
        yield from _groups(inner)


def _joined(whole: xr.Dataset, group: xr.Dataset, prefix: str) -> xr.Dataset:
    """A group's variables beside the others. A name that is taken by something else gets the group's as a prefix."""
    shared = {
        n for n in group.sizes if n in group.variables and n in whole.variables and group[n].equals(whole[n])
    }
    taken = {name for name in group.variables if name in whole.variables} - shared
    taken |= {dim for dim, size in group.sizes.items() if whole.sizes.get(dim, size) != size}
    group = group.rename({name: f"{prefix}_{name}" for name in taken})
    return whole.merge(group, compat="override", join="override", combine_attrs="drop_conflicts")


def open_netcdf(path: Path) -> xr.Dataset:
    """Nothing is loaded, so that sizes can be checked first, and times are left as numbers."""
    import netCDF4

    file = netCDF4.Dataset(path)
    try:
        if file.data_model.startswith("NETCDF3") and not _is_whole(path, file.data_model):
            raise IsoplethError(f"{path} is truncated: it is shorter than its header says. {AGAIN}")
        whole = None
        for group in _groups(file):
            # `xr.open_dataset` would first import every backend that is installed, ecCodes among them.
            store = xr.backends.NetCDF4DataStore(file, group=group.path)
            with warnings.catch_warnings(action="ignore"):
                one = xr.backends.StoreBackendEntrypoint().open_dataset(
                    store, decode_times=False, decode_timedelta=False
                )
            whole = one if whole is None else _joined(whole, one, group.name)
        assert whole is not None
        whole.set_close(store.close)
        return whole
    except BaseException:
        file.close()
        raise


def _stated_limits(attrs: dict[str, Any]) -> list[tuple[Any, np.ufunc]]:
    """Each end of a variable's valid range, with the comparison that is true beyond it."""
    ends: Any = np.ravel(attrs.get("valid_range", []))
    if ends.size != 2:
        ends = [attrs.get("valid_min"), attrs.get("valid_max")]
    limits = zip((np.asarray(end).flat[0] for end in ends), (np.less, np.greater), strict=True)
    return [(end, beyond) for end, beyond in limits if isinstance(end, np.number)]


def without_invalid(array: xr.Variable) -> np.ndarray:
    """A decoded variable's values, NaN outside its valid range and at the library's default fill."""
    from netCDF4 import default_fillvals

    values = array.values
    encoding = array.encoding
    stored = np.dtype(encoding.get("dtype", values.dtype))
    if not values.size or values.dtype.kind not in "fiu" or stored.kind not in "fiu":
        return values
    integer = stored.kind in "iu"
    scale = float(np.ravel(encoding.get("scale_factor", 1))[0])
    offset = float(np.ravel(encoding.get("add_offset", 0))[0])
    unsigned = str(encoding.get("_Unsigned")).lower() == "true"
    limits = _stated_limits(array.attrs)
    if integer and stored.itemsize in (2, 4) and encoding.get("_FillValue") is None and not unsigned:
        fill = int(default_fillvals[stored.str[1:]])
        least = float(np.fmin.reduce(values, None))
        most = float(np.fmax.reduce(values, None))
        if least - abs(scale) <= fill * scale + offset <= most + abs(scale):
            limits.append((fill, np.equal))
    if not limits:
        return values
    packed = (values.astype(float) - offset) / scale
    if integer:
        packed = np.round(packed)
    invalid = np.zeros(values.shape, bool)
    for end, beyond in limits:
        if integer and isinstance(
            end, np.floating
        ):  # CF asks for packed units, but a float cannot be in them
            invalid |= beyond(values, end) & (np.abs(values - end) > abs(scale) / 2)
        elif unsigned:
            invalid |= beyond(packed, int(end) % 256**stored.itemsize)
        else:
            invalid |= beyond(packed, end)
    return np.where(invalid, np.nan, values) if invalid.any() else values
