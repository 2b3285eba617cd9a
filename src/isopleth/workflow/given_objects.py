"""Python objects as files that a study can name: Datasets, DataFrames, and classes that a notebook has defined."""

import filecmp
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow.parquet
import xarray as xr
from torch import nn

from isopleth.digests import digest
from isopleth.errors import IsoplethError
from isopleth.files import atomic, scratch_beside
from isopleth.ingest.stations.table import from_frame
from isopleth.scoring.opening import Data, items_of

_MEANINGFUL_ENCODING = (
    "bounds",
    "grid_mapping",
    "calendar",
)  # the rest, such as packing, could change values
_LOADER = '''"""Written by `isopleth.fit`, so that its jobs can build what it was given."""

import pickle
from pathlib import Path


def build(**keywords):
    given = pickle.loads(Path(__file__).with_suffix(".pickle").read_bytes())
    return given(**keywords) if isinstance(given, type) else given
'''


def as_files(data: Data, role: str, folder: Path) -> list[str]:
    """The paths of a role's data. Objects are written into `folder`, where a file of the same content stays."""
    paths = []
    for number, item in enumerate(items_of(data, role), 1):
        if isinstance(item, str | Path):
            paths.append(str(item))
            continue
        suffix = ".nc" if isinstance(item, xr.Dataset) else ".parquet"
        path = folder / f"{role}-{number}{suffix}"
        with scratch_beside(path) as scratch:
            written = scratch / path.name
            _write(item, written, role)
            if not (path.exists() and filecmp.cmp(written, path, shallow=False)):
                written.replace(path)
        paths.append(str(path))
    return paths


def _write(item: xr.Dataset | pd.DataFrame, path: Path, role: str) -> None:
    try:
        if isinstance(item, xr.Dataset):
            _plain(item).to_netcdf(path)
        else:
            pyarrow.parquet.write_table(from_frame(item, "The DataFrame").cells, path)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise IsoplethError(f"The {role} cannot be written to a file: {error}") from None


def _plain(dataset: xr.Dataset) -> xr.Dataset:
    """A copy without the packing of the file that it came from, and without attributes that NetCDF cannot hold."""
    dataset = dataset.copy()
    dataset.encoding = {}
    dataset.attrs = _storable(dataset.attrs)
    for variable in dataset.variables.values():
        variable.attrs = _storable(variable.attrs)
        variable.encoding = {
            key: value for key, value in variable.encoding.items() if key in _MEANINGFUL_ENCODING
        }
        has_bounds = "bounds" in variable.attrs | variable.encoding
        if has_bounds and variable.dtype.kind in "MO":  # times and their bounds must share units
            variable.encoding["units"] = "seconds since 1970-01-01"
    return dataset


def _storable(attributes: dict[Any, Any]) -> dict[Any, Any]:
    return {
        key: value
        for key, value in attributes.items()
        if isinstance(value, str | Real | np.ndarray | list | tuple) and not isinstance(value, bool)
    }


def as_code(given: type | nn.Module, folder: Path) -> str:
    """The `module:name` that builds a class or a module. What a job could not import is pickled into `folder`."""
    if isinstance(given, type) and _source_file(given) and "." not in given.__qualname__:
        return f"{given.__module__}:{given.__name__}"
    try:
        pickled = cloudpickle.dumps(given)
    except (TypeError, cloudpickle.pickle.PicklingError) as error:
        raise IsoplethError(f"Your class cannot be sent to a job: {error}. Define it in a file.") from None
    classes = [type(part) for part in given.modules()] if isinstance(given, nn.Module) else given.__mro__
    sources = sorted({file for file in map(_source_file, classes) if file})
    name = f"given_{digest(pickled, *(file.read_bytes() for file in sources))[:16]}"
    for suffix, content in {".pickle": pickled, ".py": _LOADER.encode()}.items():
        with atomic(folder / f"{name}{suffix}") as scratch:
            scratch.write_bytes(content)
    return f"{name}:build"


def _source_file(kind: type) -> Path | None:
    """None for a class of a notebook or of the running script."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if file is None or kind.__module__ == "__main__":
        return None
    return Path(file)


@contextmanager
def importable(folder: Path) -> Iterator[None]:
    """Within this block, jobs import what this process can, and both import the modules in `folder`."""
    before = os.environ.get("PYTHONPATH")
    sys.path.append(str(folder))
    sys.path_importer_cache.pop(str(folder), None)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        del os.environ["PYTHONPATH"]
        if before is not None:
            os.environ["PYTHONPATH"] = before
