"""Batches and blocks made in threads, ahead of the step that needs them."""

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class Prefetcher(Iterator[Item]):
    """`make(key)` for each key, in order. An error in `make` is raised where its item was due.

    They are threads and not processes because tensorstore does not survive a fork.
    """

    def __init__(self, make: Callable[[Key], Item], keys: Iterable[Key], threads: int = 1) -> None:
        self._pool = ThreadPoolExecutor(threads, "prefetch")
        self._ahead = threads + 2
        self._orders = (self._pool.submit(make, key) for key in keys)
        self._pending: deque[Future[Item]] = deque()

    def top_up(self) -> None:
        """Order the next items now. Best called just before long work that frees the interpreter lock."""
        self._pending.extend(itertools.islice(self._orders, self._ahead - len(self._pending)))

    def __next__(self) -> Item:
        if len(self._pending) < self._ahead - 1:
            self.top_up()
        if not self._pending:
            raise StopIteration
        return self._pending.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def gpu_in_use() -> bool:
    """Most classical methods never import torch, and are spared that here too."""
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()


def beside_gpu(items: Iterator[Item]) -> Iterator[Item]:
    """The same items. Where a GPU computes, a thread makes them ahead, so that reading and writing do not idle it."""
    if not gpu_in_use():
        yield from items
        return
    with closing(Prefetcher(lambda _: list(itertools.islice(items, 1)), itertools.count())) as ahead:
        for one_or_none in itertools.takewhile(len, ahead):
            yield one_or_none[0]
