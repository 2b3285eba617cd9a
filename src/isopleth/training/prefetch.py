"""Batches made in a thread, ahead of the step that needs them."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


def prefetch(make: Callable[[Key], Item], keys: Iterable[Key], ahead: int = 3) -> Generator[Item, None, None]:
    """`make(key)` for each key, in order. An error in `make` is raised where its item was due.

    It is a thread and not a process because tensorstore does not survive a fork, and its reads and
    numpy's copies release the interpreter lock.
    """
    remaining = iter(keys)
    pool = ThreadPoolExecutor(1, "prefetch")
    try:
        pending = deque(pool.submit(make, key) for key in itertools.islice(remaining, ahead))
        while pending:
            item = pending.popleft().result()
            pending.extend(pool.submit(make, key) for key in itertools.islice(remaining, 1))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
