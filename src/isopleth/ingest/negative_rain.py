"""Regressions and learnt forecasts predict rain a little under zero. From a source of forecasts that is no rain."""

from typing import Any

MILDEST_MARKER = -9.0  # mm; from here down, a value may mark a missing one


def is_undershoot(millimetres: Any) -> Any:
    """Which values of an array or a Series are under zero, yet cannot be a marker."""
    return (millimetres < 0) & (millimetres > MILDEST_MARKER)
