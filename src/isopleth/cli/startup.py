"""Importing what a command needs. On a small input that is most of its time."""

import gc
import importlib
import sys
from importlib import metadata


def import_quickly(*modules: str, with_dask: bool = False) -> None:
    """Spare a new process the collector's passes over its imports, and dask, which xarray loads if it can.

    `with_dask` is for a command that may run code which needs it, such as a user's own.
    """
    if "xarray" in sys.modules:
        return
    release = [int(part) for part in metadata.version("xarray").split(".")[:2]]
    # Later releases load dask only for its arrays, and would trip over this.
    if release <= [2026, 9] and not with_dask:
        sys.modules.setdefault("dask", None)  # type: ignore[arg-type]
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
