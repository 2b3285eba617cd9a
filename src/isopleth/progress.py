"""Progress as log lines, which read the same in a terminal, a Slurm log and beside other jobs."""

import logging
import time
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10


def track(items: Collection[T], what: str) -> Iterator[T]:
    """Yield the items, and now and then log how many are done and how long the rest will take."""
    started = logged = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - logged >= _SECONDS_BETWEEN_LINES and done < len(items):
            left = timedelta(seconds=round((now - started) * (len(items) - done) / done))
            log.info("%s: %d%%, %s left", what, 100 * done // len(items), left)
            logged = now
