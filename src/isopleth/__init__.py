"""Isopleth: assimilate observations and downscale weather fields with trained models.

These names are the public interface, beside the command line and the config. Each is imported when it is first
used, so that the command line and the Snakefile start without torch or xarray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isopleth.errors import IsoplethError

if TYPE_CHECKING:
    from isopleth.assimilation.apply import assimilate
    from isopleth.assimilation.cycle import cycle
    from isopleth.data.dataset import open_store
    from isopleth.downscaling.apply import downscale
    from isopleth.forecasting.apply import forecast
    from isopleth.model.geotiff import write_geotiff
    from isopleth.model.loaded import load_model
    from isopleth.model.method import Method
    from isopleth.model.wide_table import wide_table
    from isopleth.scoring.command import score
    from isopleth.workflow.fit import fit
    from isopleth.workflow.samples import samples

__all__ = [
    "IsoplethError",
    "Method",
    "assimilate",
    "cycle",
    "downscale",
    "fit",
    "forecast",
    "load_model",
    "open_store",
    "samples",
    "score",
    "wide_table",
    "write_geotiff",
]

_MODULES = {
    "Method": "model.method",
    "open_store": "data.dataset",
    "assimilate": "assimilation.apply",
    "cycle": "assimilation.cycle",
    "downscale": "downscaling.apply",
    "fit": "workflow.fit",
    "forecast": "forecasting.apply",
    "load_model": "model.loaded",
    "samples": "workflow.samples",
    "score": "scoring.command",
    "wide_table": "model.wide_table",
    "write_geotiff": "model.geotiff",
}


def __dir__() -> list[str]:
    return list(__all__)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'isopleth' has no attribute '{name}'")
    return getattr(import_module(f"isopleth.{_MODULES[name]}"), name)
