"""A grid of settings, as variants."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import product
from typing import Any

MOST_VARIANTS = 256


def _label(value: Any) -> str:
    return re.sub(r"[^A-Za-z0-9-]+", "_", f"{value:g}" if isinstance(value, float) else str(value)).strip(
        "_"
    )[:30]


def swept(sweep: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each combination's name, such as `width-32_steps-500`, and its settings. A name depends on no other value."""
    count = math.prod(map(len, sweep.values()))
    if count > MOST_VARIANTS:
        raise ValueError(f"it has {count:,} combinations, and the limit is {MOST_VARIANTS}")
    for values in product(*sweep.values()) if sweep else ():
        changes: dict[str, Any] = {}
        for key, value in zip(sweep, values, strict=True):
            *sections, last = key.split(".")
            inner = changes
            for section in sections:
                inner = inner.setdefault(section, {})
            inner[last] = deepcopy(value)
        yield (
            "_".join(
                f"{_label(key.split('.')[-1])}-{_label(x)}" for key, x in zip(sweep, values, strict=True)
            ),
            changes,
        )
