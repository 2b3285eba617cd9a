"""An experiment's `result.json`, which the report shows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.files import write_json
from isopleth.verify.metrics_file import Record

FORMAT = 1


def write_result(out: Path, result: Record) -> None:
    write_json(out / "result.json", {"format": FORMAT} | _strict(result))


def _strict(value: Any) -> Any:
    """Plain JSON, with null for what could not be measured."""
    if isinstance(value, Mapping):
        return {key: _strict(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _strict(value.tolist())
    if isinstance(value, list | tuple):
        return [_strict(entry) for entry in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if np.isfinite(value) else None
    return value
